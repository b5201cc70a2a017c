//! Promises 3 and 7 where one epoch ends and the next begins.
//!
//! Revisions grow across epochs, so one revision says how much of all that was ever acknowledged a copy holds.

use super::Promise::{LostQuorumIsWaitedOut, NoDataDestroyedOnAGuess, NoSecondCluster};
use super::{Checked, Standing};
use crate::model::MemberId;

/// For a member of an epoch that has been succeeded.
pub fn ended_epoch_stays_ended(member: MemberId, has_quorum: bool) -> Checked {
    NoSecondCluster.unless(has_quorum, format_args!("member {member} has quorum in an epoch that has ended"))
}

pub fn revisions_grow(first_revision: i64, highest_served: i64) -> Checked {
    let how = format_args!("an epoch begins at revision {first_revision}, and {highest_served} has been served");
    NoSecondCluster.unless(first_revision <= highest_served, how)
}

/// `Point` names some data exactly.
pub fn restored_as_asked<Point: PartialEq>(asked: Point, restored: Point) -> Checked {
    LostQuorumIsWaitedOut.unless(asked != restored, format_args!("a restore gives other data than was asked for"))
}

/// The last acknowledged revision in each.
#[derive(Clone, Copy, Debug)]
pub struct Salvage {
    /// What the new epoch begins with.
    pub kept: i64,
    /// What the request promised.
    pub shown: i64,
    /// The best source that could be read, and was not given up.
    pub at_hand: i64,
}

pub fn recovery_keeps_the_most(Salvage { kept, shown, at_hand }: Salvage) -> Checked {
    LostQuorumIsWaitedOut.unless(kept < shown, format_args!("a recovery ends at {kept}, and promised {shown}"))?;
    LostQuorumIsWaitedOut.unless(kept < at_hand, format_args!("a recovery ends at {kept}, and a source has {at_hand}"))
}

pub fn restore_can_be_undone(backed_up: i64, acknowledged: i64) -> Checked {
    let how = format_args!("the old epoch's backups end at {backed_up}, and it acknowledged {acknowledged}");
    NoDataDestroyedOnAGuess.unless(backed_up < acknowledged, how)
}

/// The record's members at the moment when an agent files a recovery that nobody has asked for.
#[derive(Clone, Copy, Debug)]
pub struct Unasked {
    pub members: usize,
    /// Those whose volume no longer exists.
    pub gone: usize,
    /// Those that are no longer at the address that the record has.
    pub moved: usize,
    pub opted_in: bool,
}

pub fn unasked_recovery(Unasked { members, gone, moved, opted_in }: Unasked) -> Checked {
    let has_cause = (opted_in && gone * 2 > members) || (members > 1 && moved * 2 >= members);
    let how = format_args!("a recovery is filed unasked with {gone} of {members} volumes gone, and {moved} moved");
    LostQuorumIsWaitedOut.unless(!has_cause, how)
}

/// An ended epoch's data may be the best there is, until the new one has served.
pub fn ended_data_set_aside(member: MemberId, since_the_end: &[Standing]) -> Checked {
    let has_served = since_the_end.iter().any(Standing::has_quorum);
    LostQuorumIsWaitedOut.unless(!has_served, format_args!("{member}'s data goes before the new epoch has served"))
}
