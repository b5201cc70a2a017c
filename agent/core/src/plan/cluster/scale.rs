//! The size follows its tag, and berths beyond the size leave the cluster. Nothing else shrinks it.

use crate::model::{BerthName, Report, Size};
use crate::observe::{Group, Groups, Reports};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, SOON, WATCHFUL};
use crate::plan::permit::{allows_disruption, permit};
use crate::plan::{Blocker, facts, maintenance};
use crate::record::{Change, Purpose, Record};
use crate::step::EtcdStep;

/// The tag on the lowest-numbered berth's group, or on a pool's.
pub fn size_tag(groups: &Groups) -> Flow<Option<Size>> {
    let speaks_for_cluster = |group: &&Group| match &group.berth {
        Some(Ok(berth)) => berth.number() == 0,
        Some(Err(_)) => false,
        None => group.size_tag.is_some(),
    };
    let group = groups.0.iter().filter(speaks_for_cluster).min_by_key(|group| (group.berth.is_none(), &group.name));
    match group.and_then(|group| Some((group, group.size_tag.clone()?))) {
        Some((_, Ok(size))) => Ok(Some(size)),
        Some((group, Err(cause))) => wait(Blocker::BadSizeTag { group: group.name.clone(), cause }),
        None => Ok(None),
    }
}

pub fn pending_size(groups: &Groups, record: &Record) -> Option<Size> {
    size_tag(groups).ok().flatten().filter(|size| Some(*size) != record.size_tag)
}

/// The leader's agent looks now and then. Those whom a change concerns, newcomers and leavers, look often.
pub fn follow_size_tag(pass: &mut Pass<'_>) -> Flow {
    let steady_for = pass.config.healing.size_steady_for;
    let is_concerned = pass.memory.is_leaving() || matches!(pass.main_wait, Some(Blocker::NotWanted { .. }));
    // The leader may be another tool's member.
    if !is_concerned && facts::last_record(pass).is_none_or(|record| record.adoption.is_none()) {
        facts::leading(pass)?;
    }
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let pace = if is_concerned { pass.eagerly(WATCHFUL, PATIENT).min(steady_for) } else { steady_for * 6 };
    let groups = pass.look::<Groups>(pace.max(WATCHFUL)).quietly()?;
    size_tag(groups)?;
    let Some(size) = pending_size(groups, &record) else { return idle() };
    pass.look::<Groups>((steady_for / 4).max(SOON))?;
    if !pass.steady(Timer::SizeTag, size, steady_for) {
        return wait(Blocker::SizeChanging { size });
    }
    facts::unpaused(pass, &record)?;
    record.change(Change::FollowSizeTag(size))
}

/// A voter of a berth that is no longer wanted removes itself, in its turn.
pub fn depart(pass: &mut Pass<'_>) -> Flow {
    let claim = facts::held(pass)?;
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    if record.wants(claim.berth) {
        return idle();
    }
    let quorum = facts::voting(pass)?;
    let votes = |berth| quorum.has_voter_at(berth, &record);
    if let Some(berth) = record.wanted_berths().find(|berth| !votes(*berth)) {
        return wait(Blocker::QuorumAtRisk { why: format!("{berth}, which is to stay, has no voter yet") });
    }
    // An instance that is already terminating would not live to see the window.
    if pass.config.maintenance.hold_scale_in && !record.size.includes(claim.berth) && !pass.memory.is_leaving() {
        maintenance::await_window(pass, "leaving the cluster")?;
    }
    permit(pass, Purpose::Remove)?.remove_member(pass)
}

/// The leader's agent removes the unwanted members that cannot remove themselves, and retires their volumes.
pub fn remove_dead_unwanted(pass: &mut Pass<'_>) -> Flow {
    let quorum = facts::voting(pass)?;
    if !quorum.is_leader() {
        return idle();
    }
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    // A record that was rebuilt from an old copy may have no entry for a berth that has a member.
    for berth in Size::LARGEST.berths().filter(|berth| !record.wants(*berth)) {
        match (quorum.member_at(berth, &record), record.volume_of(berth)) {
            (None, Some(volume)) => return record.change(Change::RetireVolume { berth, volume: volume.clone() }),
            (Some(member), _) => {
                let is_dead = member.id != quorum.status.id
                    && !facts::may_be_alive(pass, member)?
                    && facts::reported_voter(pass, berth)? != Some(member.id)
                    && !reports_defragmenting(pass, berth)?;
                let healing = &pass.config.healing;
                // A learner may have seen a larger size, in a record that this agent has yet to read.
                let patience = if member.learner { healing.report_interval * 2 } else { healing.size_steady_for };
                if (member.learner || is_dead)
                    && pass.steady(Timer::MemberSilent, (member.id, member.learner), patience)
                {
                    allows_disruption(pass, &record)?;
                    return act(EtcdStep::Remove { via: None, member: member.id });
                }
            }
            (None, None) => {}
        }
    }
    Ok(())
}

/// Such a member answers nothing, and its holder cannot tell its role.
fn reports_defragmenting(pass: &mut Pass<'_>, berth: BerthName) -> Flow<bool> {
    let is_busy = |report: &Report| report.berth == Some(berth) && report.says(Blocker::Defragmenting.code());
    let Some(report) = pass.look::<Reports>(WATCHFUL)?.0.iter().find(|report| is_busy(report)) else {
        return Ok(false);
    };
    Ok(!facts::report_is_silent(pass, &report.instance, pass.config.healing.fence_after)?)
}
