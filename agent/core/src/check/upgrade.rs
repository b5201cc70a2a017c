//! The rules of upgrades and upkeep: nothing new runs untried, and the way back stays open for as long as promised.

use super::Checked;
use super::Promise::{ChangesAreTriedFirst, LostQuorumIsWaitedOut, OneDisruptionAtATime};
use crate::etcd::EtcdVersion;
use crate::model::{BerthName, MemberId};

/// Whether data that `from` has run may be given to `to`, by etcd's upgrade guides and its minimum for production.
pub fn is_safe_path(from: EtcdVersion, to: EtcdVersion) -> bool {
    let is_sound = !matches!((to.minor, to.patch), (4, ..22) | (5, ..6));
    let is_too_early = matches!((from.minor, from.patch), (5, ..26) | (6, ..11));
    is_sound && (to.minor <= from.minor || (to.minor == from.minor + 1 && !is_too_early))
}

/// A member starts on its data with another version than that data last ran with.
#[derive(Clone, Copy, Debug)]
pub struct VersionTaken {
    pub member: MemberId,
    pub from: EtcdVersion,
    pub to: EtcdVersion,
    /// The cluster has had it from the start, a rehearsal of it has passed, or an operator has waived that.
    pub proven: bool,
    /// One that has failed on it and gone back, if nobody has asked for another try since.
    pub failed_on: Option<MemberId>,
}

pub fn version_taken(VersionTaken { member, from, to, proven, failed_on }: VersionTaken) -> Checked {
    ChangesAreTriedFirst
        .unless(!is_safe_path(from, to), format_args!("{member} takes an unsafe path, {from} to {to}"))?;
    ChangesAreTriedFirst.unless(!proven, format_args!("{member} takes etcd {to} before a rehearsal has passed"))?;
    failed_on.map_or(Ok(()), |failed| {
        ChangesAreTriedFirst.unless(true, format_args!("{member} takes etcd {to} after {failed} has failed on it"))
    })
}

/// A planned step leaves no member on the old minor, so that etcd will raise the cluster's version.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    pub to: EtcdVersion,
    /// The others have had the new minor for the whole soak, or an operator has waived that.
    pub soaked: bool,
    /// A backup has been proven since they took it, or an operator has waived that.
    pub proven_again: bool,
}

pub fn crossing(Crossing { to, soaked, proven_again }: Crossing) -> Checked {
    ChangesAreTriedFirst.unless(!soaked, format_args!("the cluster crosses to etcd {to} before the soak is over"))?;
    ChangesAreTriedFirst.unless(!proven_again, format_args!("the cluster crosses to etcd {to} with no fresh proof"))
}

/// Revisions, at the moment when a switch opens its epoch.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub acknowledged: i64,
    /// The last acknowledged one that the new epoch has.
    pub kept: i64,
    /// Where the source's log ends.
    pub last: i64,
    pub first: i64,
}

pub fn switch_keeps_everything(Switch { acknowledged, kept, last, first }: Switch) -> Checked {
    let how = format_args!("a switch ends at {kept}, and {acknowledged} was acknowledged");
    LostQuorumIsWaitedOut.unless(kept < acknowledged, how)?;
    LostQuorumIsWaitedOut.unless(first != last, format_args!("a switch takes revision {last} to {first}"))
}

/// A member at the moment when it begins to defragment.
#[derive(Clone, Copy, Debug)]
pub struct Defragmentation {
    pub berth: BerthName,
    pub turn: Option<BerthName>,
    /// It has led other voters since before its agent can have looked.
    pub leads_others: bool,
}

pub fn defragmentation(Defragmentation { berth, turn, leads_others }: Defragmentation) -> Checked {
    OneDisruptionAtATime.unless(turn != Some(berth), format_args!("{berth} is defragmented without the turn"))?;
    OneDisruptionAtATime.unless(leads_others, format_args!("{berth} is defragmented while it leads"))
}

/// An agent takes down a member that is defragmenting. `has_cause`: it would do so to one that serves, too.
pub fn defragmentation_cut_short(berth: BerthName, has_cause: bool) -> Checked {
    OneDisruptionAtATime.unless(!has_cause, format_args!("{berth}'s defragmentation is taken for a hang"))
}
