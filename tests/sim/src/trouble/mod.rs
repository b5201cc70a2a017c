//! Everything that can befall a cluster, operators included.

mod chores;
mod draw;
mod operator;
mod plots;
mod rescue;
mod strike;
mod update;
mod upgrade_plots;
mod upkeep;
mod volumes;

use berth_cloud::{Afterwards, Failure, Rates, Service};
use berth_core::etcd::EtcdVersion;

pub use plots::FIRST_RECOVERY_SEED;
pub use rescue::Rescuer;
pub use strike::Mend;
pub use upgrade_plots::FIRST_UPGRADE_SEED;
pub use upkeep::Desk;
pub use volumes::ANOTHER;

use crate::clock::Millis;
use crate::site::Flaw;

/// Faults that strike at random for as long as a run's trouble lasts. Each is a chance from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub aws: Rates,
    /// That a look or a step is held up for a second or two.
    pub lag: f64,
    pub lost_etcd_replies: f64,
    /// That the agent crashes, pauses or loses power between a step's effect and its reply.
    pub trips: f64,
}

/// Berths and zones are given by number. A mishap whose target does not exist just then does nothing.
#[derive(Clone, Debug)]
pub enum Mishap {
    /// To the berth's holder, or to any instance while it has none.
    Host(u8, Blow),
    /// To every instance at once.
    AllHosts(Blow),
    Volume(u8, Harm),
    /// To the volume of the berth that has the turn.
    TurnHolder(Harm),
    Outage {
        service: Service,
        failure: Failure,
        lasts: Millis,
    },
    /// The holders of the berths whose bits are set reach only each other.
    Partition {
        berths: u8,
        lasts: Millis,
    },
    /// Two holders cannot reach each other, though both reach the rest.
    Cut {
        between: (u8, u8),
        lasts: Millis,
    },
    DnsFrozen {
        lasts: Millis,
    },
    /// The resolver keeps each answer for its TTL, which is 15 minutes for "no such name".
    DnsCaching {
        lasts: Millis,
    },
    StuckAttach,
    NoCapacity {
        zone: u8,
        lasts: Millis,
    },
    ZoneDown {
        zone: u8,
        lasts: Millis,
    },
    /// The next instance never starts its agent.
    BadImage,
    /// As Terraform does with tags that it does not know.
    StripTags,
    /// With `everything`, the keys and the reports go too.
    LoseRecord {
        everything: bool,
    },
    /// The newest point no longer restores.
    DamageBackup,
    /// Every member's database is mostly free pages, and defragmenting one takes up to this long.
    Bloat {
        no_space: bool,
        takes: Millis,
    },
    Flaw(Flaw),
    Operator(Deed),
    Upkeep(Upkeep),
}

#[derive(Clone, Copy, Debug)]
pub enum Blow {
    CrashAgent {
        down_for: Millis,
    },
    PauseAgent {
        lasts: Millis,
    },
    KillEtcd,
    /// Its etcd takes the peer that connected last for inactive, until that connects anew.
    MisjudgePeer,
    Reboot,
    PowerLoss(Afterwards),
    /// Through Auto Scaling, and so through the hook.
    Replace,
    /// Through EC2, which no hook holds back.
    Terminate,
    Spot {
        notice: Millis,
    },
    Maintenance {
        after: Millis,
    },
    Hang {
        lasts: Millis,
    },
    /// The disks hang, through the host's fault.
    StallIo {
        lasts: Millis,
    },
    Isolate {
        from_peers: bool,
        from_aws: bool,
        lasts: Millis,
    },
    SkewClock {
        by: i64,
    },
    /// A restart of the network takes the ENI's routes away.
    DropRoutes,
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Delete,
    /// It stays listed, in the `error` state.
    Fail,
    ForceDetach,
    SwapForBlank,
    /// For a copy that is taken now. With `keep`, the original stays as well.
    SwapForCopy {
        after: Millis,
        keep: bool,
    },
    SwapForStranger(Stranger),
    Stall {
        lasts: Millis,
    },
    Fill {
        lasts: Millis,
    },
    /// The harms from here on come with a loss of power.
    ReadErrors {
        lasts: Millis,
    },
    Wipe,
    ZeroSuperblock,
    BreakFilesystem,
    LoseWal,
    DamageWal,
    DamageDatabase,
    CutWalShort,
    ChangeValue,
}

#[derive(Clone, Copy, Debug)]
pub enum Stranger {
    OtherIdentity,
    LaterEpoch,
    OtherFilesystem,
    PartitionTable,
}

#[derive(Clone, Copy, Debug)]
pub enum Deed {
    /// The groups that are no longer needed are emptied after `clean_up`.
    Resize {
        size: u8,
        clean_up: Millis,
    },
    MoveGroup {
        berth: u8,
        zone: u8,
    },
    /// Deletes the stack, and later makes it again over the same volumes and addresses.
    Redeploy {
        after: Millis,
    },
    /// The same, with new addresses.
    Readdress {
        after: Millis,
    },
    Pause {
        lasts: Millis,
    },
    Roll,
    Replace(u8),
    Retire(u8),
    RequestMove {
        berth: u8,
        zone: u8,
    },
    /// The next of `rotate-ca`'s two commands.
    RotateCa,
    /// To the point that is this many before the newest.
    Restore {
        back: u8,
    },
    Import,
    /// Restores the end of the epoch before this one.
    Undo,
    /// Tries again every few seconds while it is refused for lack of news. With `give_up`, it does without the
    /// volumes that nobody has read.
    Recover {
        give_up: bool,
        tries: u8,
    },
    /// Whatever request is running.
    Cancel,
}

#[derive(Clone, Copy, Debug)]
pub enum Upkeep {
    Deploy(Wish, Rollout),
    /// To the config before the last deployment, as a stack's rollback does.
    Revert(Rollout),
    Finish,
    Allow {
        version: EtcdVersion,
        without_rehearsal: bool,
    },
    Check(EtcdVersion),
    /// By a roll, or else by a switch.
    RollBack,
    Switch(EtcdVersion),
    RetrySettings,
    Defrag {
        compact: bool,
    },
}

/// What a new config asks of etcd.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub etcd: EtcdVersion,
    /// The hosts get that version along with the config.
    pub is_installed: bool,
    pub flag: Option<u8>,
}

/// How a new config reaches the instances, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollout {
    Reload {
        gap: Millis,
    },
    /// As a stack's update: it waits for each successor's signal, and a FAILURE reverts it.
    Replace,
}
