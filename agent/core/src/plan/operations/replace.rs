//! Replacing a berth's member, and retiring a berth.

use super::Operation;
use crate::model::{BerthName, MemberId};
use crate::observe::{MemberStatus, Probe};
use crate::plan::engine::{Flow, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::permit::permit;
use crate::plan::{Blocker, facts};
use crate::record::Purpose;
use crate::step::EtcdStep;

/// Only the removal is done here. A holder whose member has been removed sets its data aside and joins anew.
pub fn replace(pass: &mut Pass<'_>, operation: Operation<'_>, berth: BerthName, old: Option<MemberId>) -> Flow {
    let (claim, record) = (facts::held(pass)?, operation.record);
    if !record.wants(berth) {
        return operation.fail(format!("{berth} is no longer part of the cluster"));
    }
    if claim.berth != berth {
        return idle();
    }
    let Some(member) = facts::last_stamp(pass).and_then(|stamp| stamp.member) else { return idle() };
    if Some(member) != old {
        facts::serving(pass)?;
        return operation.finish();
    }
    if facts::is_defragmenting(pass) {
        return wait(Blocker::Defragmenting);
    }
    if let Some(MemberStatus { members: Some(members), db_bytes, .. }) = pass.look::<Probe>(WATCHFUL)?.status() {
        if facts::voters(members).count() == 1 {
            return operation.fail(format!("{berth} is the only voter, so there is nobody to copy the data from"));
        }
        if facts::mounted(pass)?.1.free_bytes < db_bytes + facts::NEW_LOG_BYTES {
            return wait(Blocker::NoRoom { berth });
        }
        return permit(pass, Purpose::Remove)?.remove_member(pass);
    }
    let quorum = facts::quorum(pass, WATCHFUL)?;
    if quorum.member(member).is_some() && pass.steady(Timer::NotServing, member, SETTLED * 2) {
        return act(EtcdStep::Remove { via: facts::whom_to_ask(pass, quorum.via(), Some(member))?, member });
    }
    idle()
}

/// Filing the request marked the berth as not wanted, and it leaves as in a scale-in.
pub fn await_retirement(pass: &mut Pass<'_>, operation: Operation<'_>, berth: BerthName) -> Flow {
    let (_, quorum) = facts::serving(pass)?;
    let record = operation.record;
    if record.wants(berth) {
        return operation.fail(format!("{berth} had not joined yet, or has joined again on a new volume"));
    }
    let is_gone = quorum.member_at(berth, &record).is_none() && record.volume_of(berth).is_none();
    if is_gone && record.turn.as_ref().is_none_or(|turn| turn.berth != berth) { operation.finish() } else { idle() }
}
