//! Every reason to wait. One value feeds the log, the report, `berth status` and a FAILURE signal.

use std::time::Duration;

use jiff::Timestamp;

use crate::config::AddressKind;
use crate::etcd::{EtcdDeath, EtcdVersion};
use crate::model::{
    BadBerthName, BadDocument, BadSize, BerthName, Fault, FaultKind, GroupName, Host, InstanceId, InterfaceId,
    MemberId, Reason, Size, VolumeId, Zone,
};
use crate::observe::Source;
use crate::record::Wiring;

macro_rules! blockers {
    ($($code:literal $variant:ident $({ $($field:ident: $type:ty),* })? => $message:literal;)*) => {
        /// A message gives the cause and, where a person must act, the way out. It holds no running time or count, so
        /// that an unchanged wait is logged once.
        #[derive(Clone, Debug, PartialEq, thiserror::Error)]
        pub enum Blocker {
            $(#[error($message)] $variant $({ $($field: $type),* })?),*
        }

        impl Blocker {
            /// Each code, with the pattern of its message.
            pub const PATTERNS: &[(&str, &str)] = &[$(($code, $message)),*];

            /// A stable name for scripts and metrics.
            pub fn code(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $code),* }
            }
        }
    };
}

blockers! {
    "looking" Looking { at: Source } => "no answer yet about {at}";
    "working" Working { step: String } => "still working to {step}";
    "failed" Failed { fault: Fault } => "{fault}";
    "no_effect_yet" NoEffectYet { step: String } => "asked to {step}, and the effect does not show yet";

    "instance_unknown" InstanceUnknown => "EC2 does not list this instance yet";
    "bad_name_tag" BadNameTag { resource: String, cause: BadBerthName }
        => "the berth:name tag of {resource} is wrong: {cause}";
    "bad_size_tag" BadSizeTag { group: GroupName, cause: BadSize }
        => "the berth:size tag of the group {group} is wrong: {cause}";
    "no_volume" NoVolume { zone: Zone }
        => "no volume in {zone} is tagged for this cluster and berth; tag one with berth:cluster and berth:name, or tag the instance with berth:name and add a [volume] table to the config";
    "wrong_zone" WrongZone { berth: BerthName, volume: VolumeId, there: Zone, here: Zone }
        => "{berth}'s volume {volume} is in {there}, but this instance is in {here}; launch it in {there}";
    "two_volumes" TwoVolumes { berth: BerthName, first: VolumeId, second: VolumeId }
        => "{first} and {second} are both tagged as {berth}; remove the berth tags from the one that is not wanted";
    "shared_volume" SharedVolume { volume: VolumeId }
        => "{volume} has Multi-Attach or multi-zone replication on, so attaching it is no lock; turn that off or use another volume";
    "no_address" NoAddress { berth: BerthName, kind: AddressKind, zone: Zone }
        => "{berth} has no {kind} to pair with in {zone}; tag one with berth:cluster and berth:name={berth}, or change address.kind";
    "two_addresses" TwoAddresses { berth: BerthName, first: String, second: String }
        => "{first} and {second} are both tagged as {berth}; remove the tags from one";
    "volume_in_use" VolumeInUse { berth: BerthName, volume: VolumeId, holder: InstanceId }
        => "{berth}'s volume {volume} is still attached to {holder}";
    "spare" Spare { zone: Zone } => "every berth in {zone} is held; waiting as a spare";
    "leaving" Leaving => "this instance is on its way out, and takes no berth";
    "volume_creating" VolumeCreating { volume: VolumeId } => "{volume} is being created";
    "volume_missing" VolumeMissing { berth: BerthName, volume: VolumeId }
        => "EC2 no longer has {berth}'s volume {volume}; confirming that it is gone";
    "group_moved" GroupMoved { berth: BerthName, zone: Zone } => "{berth}'s group has moved to {zone}; confirming that";
    "not_wanted" NotWanted { berth: BerthName, size: Size }
        => "{berth} is retired or beyond the cluster's size of {size}; the tag berth:size on the lowest berth's group sets the size";
    "attaching" Attaching { volume: VolumeId } => "the device of {volume} has not appeared yet";
    "detaching" Detaching { volume: VolumeId } => "{volume} is still detaching from this instance";

    "foreign_volume" ForeignVolume { volume: VolumeId, holds: String }
        => "{volume} holds {holds}, and is left untouched; remove its tags berth:name and berth:state, and supply an empty volume";
    "foreign_volume" Remains { volume: VolumeId }
        => "{volume} holds the remains of a filesystem, and is left untouched; remove its tags berth:name and berth:state, and supply an empty volume";
    "damaged_volume" DamagedVolume { berth: BerthName, volume: VolumeId, cause: String }
        => "{volume} cannot be mounted ({cause}), and is left untouched; repair it, supply a new volume, or run `berth member replace {berth} --reformat`";
    "bad_document" BadDocument { cause: BadDocument } => "{cause}";
    "disk_full" DiskFull
        => "the volume is full; delete what is under aside/ on it, or enlarge it by volume.size or disk.max_size, and the filesystem follows";
    "disk_failing" DiskFailing { cause: String } => "the volume is failing: {cause}";

    "address_in_use" AddressInUse { address: String, holder: String }
        => "the berth's address {address} is still with {holder}";
    "address_undecided" AddressUndecided { volume: VolumeId }
        => "a call for the berth's address may still be on its way; keeping {volume} for a few seconds";
    "link_missing" LinkMissing { interface: InterfaceId } => "the link of {interface} has not appeared yet";
    "link_detaching" LinkDetaching { interface: InterfaceId } => "{interface} is still detaching from this instance";
    "not_resolving" NotResolving { host: Host }
        => "{host} does not resolve to this berth's address yet; if that lasts, check its DNS record and the VPC's DNS settings";

    "etcd_missing" EtcdMissing { cause: String }
        => "there is no etcd to run: {cause}; install etcd in the image, or set etcd.bin_dir, or etcd.version and etcd.sha256";
    "etcd_fetching" EtcdFetching { version: EtcdVersion, from: String } => "fetching etcd {version} from {from}";
    "etcd_unfetched" EtcdUnfetched { version: EtcdVersion, cause: String } => "cannot fetch etcd {version}: {cause}";
    "etcd_unfit" EtcdUnfit { version: EtcdVersion, why: String } => "this host's etcd {version} will not do: {why}";
    "keys_missing" KeysMissing
        => "the bucket has no CAs for this cluster; a member that is serving puts them back from its volume";
    "keys_differ" KeysDiffer => "the CAs in the bucket are not those that this member uses; delete them there, and they are put back";
    "keys_spreading" KeysSpreading { member: String } => "{member} has not taken up the current CAs yet";
    "record_missing" RecordMissing { evidence: String }
        => "the bucket has no record, but {evidence}, so no new cluster is founded; a member with quorum rebuilds the record, `berth recover` brings the cluster back without one, and `berth forget` frees the name";
    "record_outdated" RecordOutdated { evidence: String }
        => "the record says that the cluster is still being founded, but {evidence}, so no new cluster is founded; delete record.json, and a member with quorum rebuilds it";
    "wiring_differs" WiringDiffers { cluster: Wiring, config: Wiring }
        => "the cluster was founded with {cluster}, which cannot change, but the config has {config}; put the config back";
    "founding" Founding { berth: BerthName } => "{berth} is founding the cluster";
    "no_quorum" NoQuorum { silent: String }
        => "the cluster has no quorum that this instance can reach ({silent}); nothing is changed until enough members are back, and if they are gone for good, `berth recover --dry-run` shows what is left";
    "old_member_alive" OldMemberAlive { berth: BerthName, member: MemberId }
        => "{berth}'s old member {member} may still be serving; waiting for it to stop";
    "sole_member" SoleMember { berth: BerthName }
        => "{berth} has the only copy of the data, and cannot move to a new volume; move its group back, or grow the cluster first";
    "no_room" NoRoom { berth: BerthName }
        => "{berth}'s volume has no room for a second copy of the data; delete what is under aside/ on it, or enlarge it";
    "other_learner" OtherLearner { member: MemberId } => "learner {member} is joining first";
    "catching_up" CatchingUp => "the new member is catching up as a learner";
    "starting" Starting => "etcd is starting";
    "stalled" Stalled => "etcd runs, and has stopped serving";
    "etcd_exited" EtcdExited { death: EtcdDeath, status: String }
        => "etcd ended with {status} ({death}); see `journalctl -u berth-etcd`";
    "etcd_rejects" EtcdRejects { cause: String } => "the local etcd rejects the agent: {cause}";
    "damaged_data" DamagedData { cause: String }
        => "this member's data is damaged ({cause}); it is left as it is until the other members have quorum, and then rebuilt";

    "sealed" Sealed
        => "this member is sealed for a restore or a recovery; it starts again if that fails, and if none is running, `berth recover` goes on from here";
    "superseded" Superseded { volume: VolumeId }
        => "a recovery has tagged {volume} as superseded, so its member starts only once the record has been read";
    "recovering" Recovering => "a restore or a recovery is under way";
    "staging" Staging { volume: VolumeId } => "the new epoch's first member is being prepared on {volume}";
    "volume_unread" VolumeUnread { berth: BerthName, volume: VolumeId }
        => "{berth}'s volume {volume} may hold the latest data, and no holder has read it; `berth recover --give-up {berth}` does without it";
    "source_missing" SourceMissing => "the source that the recovery was asked for with does not show; confirming that";
    "unsealed" Unsealed { berth: BerthName, volume: VolumeId, next: String }
        => "{berth}'s member could still start from {volume}, so the new epoch waits; {next}";
    "last_backup" LastBackup { berth: BerthName } => "{berth} is taking the old epoch's last backup";
    "recovery_held_back" RecoveryHeldBack { why: String }
        => "the cluster would recover by itself, but {why}; see `berth recover --dry-run`";

    "upgrade_refused" UpgradeRefused { why: String } => "this member keeps its etcd: {why}";
    "upgrade_unconfirmed" UpgradeUnconfirmed { version: EtcdVersion }
        => "Berth has never been run with the minor version of etcd {version}; `berth upgrade allow {version}` takes it all the same";
    "upgrade_halted" UpgradeHalted { version: EtcdVersion, why: String }
        => "the change to etcd {version} has halted, since {why}; put etcd.version back, or run `berth upgrade rollback`, or `berth upgrade allow {version}` to try again";
    "rollback_halted" RollbackHalted { version: EtcdVersion, why: String }
        => "the way back to etcd {version} has halted, since {why}; `berth upgrade switch {version}` goes there with a short stop of writes";
    "upgrade_declined" UpgradeDeclined { version: EtcdVersion, why: String }
        => "the config wants etcd {version}, but {why}; put etcd.version back, or run `berth upgrade allow {version}`";
    "data_needs_newer" DataNeedsNewer { wanted: EtcdVersion, running: EtcdVersion }
        => "the config wants etcd {wanted}, but the data has moved on, so this member stays on {running}; `berth upgrade rollback` goes back and loses no write";
    "other_upgrade" OtherUpgrade { to: EtcdVersion } => "the upgrade to etcd {to} comes first";
    "archiving" Archiving { version: EtcdVersion } => "etcd {version} is being put in the bucket";
    "etcd_wanted" EtcdWanted { version: EtcdVersion }
        => "this host lacks etcd {version}; a holder whose volume has it puts it in the bucket, and if there is none, give the instances that version";
    "rehearsing" Rehearsing { version: EtcdVersion } => "the newest backup is being proven, and etcd {version} rehearsed on it";
    "soaking" Soaking { version: EtcdVersion, until: Timestamp }
        => "this last member takes etcd {version} after the soak, which ends at {until:.0}; `berth upgrade finish` ends it now, and `berth upgrade rollback` takes the others back";
    "old_etcd_wanted" OldEtcdWanted { instance: InstanceId, version: EtcdVersion }
        => "this last member stays on the old minor version while the config of {instance} wants etcd {version}";
    "downgrading" Downgrading { version: EtcdVersion }
        => "etcd admits no member until its downgrade is over; if the others cannot restart without this one, `berth upgrade switch {version}` ends it";
    "on_trial" OnTrial => "this member is on trial after a change of its etcd or its settings";
    "settings_failed" SettingsFailed { why: String }
        => "etcd keeps its earlier settings, since {why}; mend [etcd] in the config and reload, or run `berth config retry`";
    "switch_unready" SwitchUnready { member: String, version: EtcdVersion }
        => "the switch begins once {member} serves and has etcd {version} on its volume; `berth request cancel` gives it up";
    "outside_window" OutsideWindow { work: &'static str, opens: Timestamp }
        => "{work} waits for the maintenance window, which opens at {opens:.0}";
    "defragmenting" Defragmenting => "etcd is defragmenting its database, and answers nothing until that ends";
    "volume_at_ceiling" VolumeAtCeiling { volume: VolumeId }
        => "{volume} is short of room, and as large as disk.max_size allows; raise that, or delete what is under aside/ on it";
    "quota_too_low" QuotaTooLow => "the cluster's database is larger than etcd.quota, so starting with that would stop all writes; raise it";
    "adopting" Adopting => "the cluster still has members of another tool; `berth migrate finish` removes them";

    "paused" Paused { until: Timestamp } => "automatic changes are paused until {until}; `berth resume` ends the pause";
    "unknown_operation" UnknownOperation => "the record holds an operation of a later release";
    "turn_taken" TurnTaken { berth: BerthName } => "{berth} has the turn";
    "quorum_at_risk" QuorumAtRisk { why: String } => "this member cannot be spared: {why}";
    "no_successor" NoSuccessor { berth: BerthName } => "still serving as {berth} until a successor is waiting";
    "size_changing" SizeChanging { size: Size } => "the size tag says {size}; waiting for it to be steady";
    "departing" Departing { berth: BerthName } => "{berth} is leaving the cluster first";
    "fence_held_back" FenceHeldBack { berth: BerthName, instance: InstanceId, why: String }
        => "{berth}'s holder {instance} should be replaced, but {why}";
    "voter_unresolved" VoterUnresolved { name: Host, host: Host }
        => "{name} is left as it is, because the serving member {host} does not resolve; check the VPC's DNS";
    "hashes_differ" HashesDiffer => "the members' data differs, and no one member is the odd one out";
}

impl Blocker {
    pub fn reason(&self) -> Reason {
        Reason { code: self.code().to_owned(), message: self.to_string() }
    }

    /// How long this must last before it is plain that the boot cannot succeed unaided. What comes from tags and IAM
    /// gets longer, because AWS shows changes to those late.
    pub(super) fn fatal_after(&self) -> Option<Duration> {
        let seconds = match self {
            // They may be of our own interrupted mkfs, whose tag EC2 is late in showing.
            Self::Remains { .. } => 30,
            Self::ForeignVolume { .. }
            | Self::BadDocument { .. }
            | Self::WiringDiffers { .. }
            | Self::SoleMember { .. }
            | Self::QuotaTooLow
            | Self::EtcdMissing { .. }
            | Self::EtcdUnfetched { .. }
            | Self::EtcdUnfit { .. } => 2,
            Self::EtcdExited { death: EtcdDeath::BadFlag { .. } | EtcdDeath::NewerData, .. } => 0,
            Self::BadNameTag { .. } | Self::BadSizeTag { .. } | Self::SharedVolume { .. } => 10,
            Self::NoVolume { .. } | Self::WrongZone { .. } | Self::TwoVolumes { .. } => 30,
            Self::NoAddress { .. } | Self::TwoAddresses { .. } => 30,
            Self::Failed { fault } if matches!(fault.kind, FaultKind::Denied | FaultKind::Host) => 60,
            Self::DamagedVolume { .. } => 120,
            _ => return None,
        };
        Some(Duration::from_secs(seconds))
    }
}
