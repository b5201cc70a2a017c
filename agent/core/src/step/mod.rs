//! Everything that an agent can do. A step names all its targets, and leaves the executor no choice.

mod words;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::config::Filesystem;
use crate::etcd::EtcdVersion;
use crate::model::{
    AllocationId, AssociationId, AttachmentId, BerthName, ClusterId, DeviceName, Epoch, Etag, Fault, GroupName, Host,
    Identity, InstanceId, InterfaceId, Link, MemberId, NoteChange, SignalForm, Size, Staging, Stamp, SubnetId, Token,
    Verdict, VolumeId, Zone,
};
use crate::observe::{Capacity, KeyFacts, Running, Usage};
use crate::record::{Change, Record};
use crate::software::Digest;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Change the notes on the root disk, durably.
    Note(NoteChange),
    Cloud(CloudStep),
    Bucket(BucketStep),
    Keys(KeyStep),
    Host(HostStep),
    Etcd(EtcdStep),
    Recovery(RecoveryStep),
    Upgrade(UpgradeStep),
}

/// One AWS call each, made once: the planner does the retrying, and must know whether a call may have had its effect.
#[derive(Clone, Debug, PartialEq)]
pub enum CloudStep {
    /// As the `[volume]` table says, with the cluster's and the berth's tags. Gives `Done::Created`, or
    /// `FaultKind::Conflict` when the token is spent: on other parameters, or on a volume that is gone.
    CreateVolume {
        berth: BerthName,
        zone: Zone,
        token: Token,
    },
    AttachVolume {
        volume: VolumeId,
        device: DeviceName,
    },
    /// From this instance only, and never forced. Gives `Done::NothingToDo` when EC2 says that it is not attached
    /// here or does not exist.
    DetachVolume {
        volume: VolumeId,
    },
    TagVolume {
        volume: VolumeId,
        usage: Usage,
    },
    /// EBS's limits on modifications give `FaultKind::Refused`.
    ModifyVolume {
        volume: VolumeId,
        to: Capacity,
    },
    AttachInterface {
        interface: InterfaceId,
        index: u32,
    },
    DetachInterface {
        interface: InterfaceId,
        attachment: AttachmentId,
    },
    /// To this instance's primary ENI. `steal` is EC2's `AllowReassociation`.
    AssociateEip {
        allocation: AllocationId,
        steal: bool,
    },
    DisassociateEip {
        allocation: AllocationId,
        association: AssociationId,
    },
    /// With `await_sync` it returns only when Route 53 serves the record, so that no resolver caches its absence.
    UpsertName {
        name: Host,
        ip: Ipv4Addr,
        await_sync: bool,
    },
    /// Makes these, of which there is at least one, the addresses of the cluster-wide name.
    PointService {
        name: Host,
        ips: Vec<Ipv4Addr>,
    },
    /// To a stack's resource or handle; never `SignalForm::LaunchHook`. Gives `Done::NothingToDo` when the stack is
    /// not in progress or is gone, and `FaultKind::Refused` when it is, but the resource is not waiting.
    Signal {
        form: SignalForm,
        verdict: Verdict,
        reason: String,
    },
    /// Gives `Done::NothingToDo` when no such action is pending, as does `CompleteHook`.
    Heartbeat {
        group: GroupName,
        hook: String,
    },
    /// `Verdict::Success` is CONTINUE, and `Verdict::Failure` is ABANDON.
    CompleteHook {
        group: GroupName,
        hook: String,
        instance: InstanceId,
        verdict: Verdict,
    },
    /// EC2's `TerminateInstances` without a shutdown, which no hook holds back.
    Fence {
        instance: InstanceId,
    },
    /// `TerminateInstanceInAutoScalingGroup` with the capacity kept, which starts the termination hook.
    AskReplacement {
        instance: InstanceId,
    },
    MoveGroup {
        group: GroupName,
        subnet: SubnetId,
    },
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "steps are few, and boxed where they travel")]
pub enum BucketStep {
    /// Only if the bucket has no record. `FaultKind::Conflict` otherwise, as for `ChangeRecord`.
    CreateRecord {
        record: Arc<Record>,
    },
    ChangeRecord {
        change: Change,
        next: Arc<Record>,
        expect: Etag,
    },
    DeleteReport {
        instance: InstanceId,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeyStep {
    /// Make CAs, and put them in the bucket if it has none.
    Create,
    /// Copy this version of the CAs from the bucket to the volume.
    Save(KeyFacts),
    /// Copy this version of the CAs from the volume to the bucket, if that has none, or has the version `over`.
    Publish {
        keys: KeyFacts,
        over: Option<KeyFacts>,
    },
    /// Take the bucket's CAs from this version to the next stage of their rotation, by conditional write.
    Advance(KeyFacts),
    IssueLeaves {
        from: KeyOrigin,
        keys: KeyFacts,
        host: Host,
        ips: Vec<Ipv4Addr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOrigin {
    Config,
    Volume,
    Bucket,
}

/// Steps on the volume's files fail unless that very volume is mounted, and are durable when they return.
#[derive(Clone, Debug, PartialEq)]
pub enum HostStep {
    Format {
        volume: VolumeId,
        device: PathBuf,
        filesystem: Filesystem,
    },
    /// Check the filesystem, making only repairs that are always safe, and mount it.
    Mount {
        volume: VolumeId,
        device: PathBuf,
        filesystem: Filesystem,
    },
    /// `lazy` is for a device that is gone or stalled.
    Unmount {
        lazy: bool,
    },
    WriteStamp(Arc<Stamp>),
    SaveRecord(Arc<Record>),
    /// Rename etcd's data directory to a new name under `aside/`.
    SetDataAside,
    /// Copy etcd and its tools from the host to the volume.
    KeepBinaries {
        version: EtcdVersion,
        from: PathBuf,
    },
    /// Verify the WAL and the database of a stopped member. If they are sound, the data is no longer `unclean` and the
    /// outcome is `Done::Plain`; otherwise it is `Done::Damaged`.
    CheckData {
        version: EtcdVersion,
    },
    /// While it is mounted, to fill a device of this size.
    GrowFilesystem {
        device_bytes: u64,
    },
    ConfigureLink(Link),
    UnconfigureLink(Link),
    /// Returns once the process exists.
    StartEtcd {
        berth: BerthName,
        bootstrap: Start,
        with: Running,
    },
    /// SIGTERM, then SIGKILL within a second. Returns once the process is gone.
    StopEtcd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Found {
        token: Token,
    },
    /// Every member's name and peer URL, this one's included.
    Join {
        members: Vec<(String, String)>,
    },
    Resume,
}

/// `via` is the member that is asked; `None` is the local one. etcd's refusals give `FaultKind::Refused`, but an
/// effect that is already there gives `Done::NothingToDo`.
#[derive(Clone, Debug, PartialEq)]
pub enum EtcdStep {
    AddLearner {
        via: Option<Host>,
        peer_url: String,
    },
    Promote {
        via: Option<Host>,
        member: MemberId,
    },
    Remove {
        via: Option<Host>,
        member: MemberId,
    },
    UpdatePeerUrl {
        via: Option<Host>,
        member: MemberId,
        peer_url: String,
    },
    /// `via` must be the leader.
    MoveLeader {
        via: Option<Host>,
        to: MemberId,
    },
    /// Ask each for its HashKV at one revision. Gives `Done::Hashes`.
    Hash {
        members: Vec<(MemberId, Host)>,
        revision: i64,
    },
    /// Of the local member, which answers nothing meanwhile. It takes as long as it takes.
    Defragment {
        request: Option<Token>,
    },
    /// Drop the history before this revision.
    Compact {
        revision: i64,
    },
    /// Clear every member's NOSPACE alarm.
    Disarm {
        request: Token,
    },
    /// Read every key. Gives `Done::Measured`.
    Measure {
        revision: i64,
    },
    /// Have etcd validate a downgrade to this version's series, and enable it. Gives `Done::Damaged` if it will not.
    Downgrade {
        upgrade: Token,
        to: EtcdVersion,
    },
}

/// Work with etcd's binaries, which may take minutes. It is given up when the volume is unmounted.
#[derive(Clone, Debug, PartialEq)]
pub enum UpgradeStep {
    /// Put an archive of the volume's binaries in the bucket. Gives `Done::Archived`.
    Archive { version: EtcdVersion },
    /// Put the binaries of an archive in the bucket on the volume.
    Fetch { version: EtcdVersion, digest: Digest },
    /// Prove the newest backup with the running etcd, and then try `etcd` on it. Both are on the volume. Gives
    /// `Done::Rehearsed`, or `Done::Damaged` with why it failed or cannot be done, or a fault if it may be tried again.
    Rehearse { id: Token, running: EtcdVersion, etcd: EtcdVersion, in_place: bool },
}

/// Work on the volume that may take as long as the data is large. It is given up when the volume is unmounted.
/// `Done::Damaged` says why it cannot be done at all, and a fault that it may be tried again.
#[derive(Clone, Debug, PartialEq)]
pub enum RecoveryStep {
    /// Make a data directory beside the member's, in place of any staged before, and have etcd open it.
    Stage(Box<Staging>),
    /// Upload the stopped member's data, with all of its log, as a full snapshot of this epoch.
    BackUpVolume {
        request: Token,
        identity: Identity,
        epoch: Epoch,
        cluster_id: ClusterId,
        size: Size,
        term: u64,
        etcd: EtcdVersion,
    },
    /// Set the member's data aside, put the staged data in its place, and write this stamp. A repeat finishes that.
    Install(Arc<Stamp>),
    Discard,
}

pub type Outcome = Result<Done, Fault>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Done {
    Plain,
    NothingToDo,
    Created(VolumeId),
    /// What is wrong, in words that hold no key or value.
    Damaged(String),
    Hashes(Vec<MemberHash>),
    /// About how large a database with only the current keys would be.
    Measured(u64),
    Archived(Digest),
    /// `took` is what restoring and opening the data took.
    Rehearsed {
        revision: i64,
        took: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberHash {
    pub member: MemberId,
    pub hash: u32,
    /// Hashes are comparable only where this is equal.
    pub compact_revision: i64,
}

macro_rules! steps_from {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Step {
            fn from(step: $type) -> Self {
                Self::$variant(step)
            }
        }
    )*};
}

steps_from!(
    Note(NoteChange),
    Cloud(CloudStep),
    Bucket(BucketStep),
    Keys(KeyStep),
    Host(HostStep),
    Etcd(EtcdStep),
    Recovery(RecoveryStep),
    Upgrade(UpgradeStep)
);
