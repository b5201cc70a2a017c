//! The promises, as checks on what is really so. The simulation knows that, and hands it over as plain values.
//!
//! Nothing here imports the planner or reads what an agent has observed, so that the two cannot share a mistake.

mod cluster;
mod data;
mod disruption;
mod epoch;
mod holder;
mod telling;
mod upgrade;

use std::fmt;

pub use cluster::{Founding, Standing, acknowledged_write_kept, founding, one_cluster_serves};
pub use data::{Discard, Format, Holds, Owner, Run, discard, etcd_on_its_volume, format, member_keeps_its_data, write};
pub use disruption::{Disruption, back_without_aws, disruption, replacement_with_quorum, turn_given, turn_returned};
pub use epoch::{
    Salvage, Unasked, ended_data_set_aside, ended_epoch_stays_ended, recovery_keeps_the_most, restore_can_be_undone,
    restored_as_asked, revisions_grow, unasked_recovery,
};
pub use holder::{Release, address_taken, one_berth, volume_released};
pub use telling::{Idle, success_signal, wait_has_reason};
pub use upgrade::{
    Crossing, Defragmentation, Switch, VersionTaken, crossing, defragmentation, defragmentation_cut_short,
    is_safe_path, switch_keeps_everything, version_taken,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    OneHolder = 1,
    NoDataDestroyedOnAGuess,
    NoSecondCluster,
    MemberIdNeverOutlivesItsData,
    OneDisruptionAtATime,
    EtcdOutlivesAgentAndAws,
    LostQuorumIsWaitedOut,
    SignalsTellTheTruth,
    EveryWaitHasAReason,
    /// The rule of upgrades, which has no number among the promises.
    ChangesAreTriedFirst,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{promise} is broken: {how}")]
pub struct Violation {
    pub promise: Promise,
    pub how: String,
}

pub type Checked = Result<(), Violation>;

impl Promise {
    fn unless(self, broken: bool, how: fmt::Arguments<'_>) -> Checked {
        if broken { Err(Violation { promise: self, how: how.to_string() }) } else { Ok(()) }
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::OneHolder => "one holder",
            Self::NoDataDestroyedOnAGuess => "no data destroyed on a guess",
            Self::NoSecondCluster => "no second cluster",
            Self::MemberIdNeverOutlivesItsData => "a member ID never outlives its data",
            Self::OneDisruptionAtATime => "one disruption at a time",
            Self::EtcdOutlivesAgentAndAws => "etcd outlives the agent and AWS",
            Self::LostQuorumIsWaitedOut => "lost quorum is waited out",
            Self::SignalsTellTheTruth => "signals tell the truth",
            Self::EveryWaitHasAReason => "every wait has a reason",
            Self::ChangesAreTriedFirst => return f.write_str("the rule of upgrades (changes are tried first)"),
        };
        write!(f, "promise {} ({name})", *self as u8)
    }
}
