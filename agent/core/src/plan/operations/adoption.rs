//! Taking over a cluster that another tool made. The berths join as any new ones do; this is what comes after.

use std::time::Duration;

use super::Operation;
use crate::observe::Member;
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle};
use crate::plan::facts::pace::SOON;
use crate::plan::facts::{self, Quorum};
use crate::plan::permit::remove_old_member;
use crate::record::{Change, Record};
use crate::step::EtcdStep;

/// Less than the shortest timeout of a termination hook that the templates allow.
const WITHDRAWAL_PATIENCE: Duration = Duration::from_secs(45);

fn old_members<'a>(quorum: Quorum<'a>, record: &'a Record) -> impl Iterator<Item = &'a Member> {
    quorum.members.iter().filter(|member| facts::berth_of(member, Some(record)).is_none())
}

/// The leader's agent does the cluster's chores, so a berth must lead.
pub fn take_over(pass: &mut Pass<'_>) -> Flow {
    if facts::last_record(pass).is_none_or(|record| record.adoption.is_none()) || pass.memory.is_leaving() {
        return idle();
    }
    let (claim, quorum) = facts::serving(pass)?;
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?.record;
    if record.adoption.is_some() && old_members(quorum, record).next().is_none() {
        return facts::record(pass, pass.config.healing.report_interval)?.change(Change::EndAdoption);
    }
    let Some(leader) = old_members(quorum, record).find(|member| Some(member.id) == quorum.status.leader) else {
        return idle();
    };
    let serving = facts::serving_voters_besides(pass, quorum, None)?;
    let first = serving.iter().filter_map(|member| facts::berth_of(member, Some(record))).min();
    let has_joined = |berth| quorum.has_voter_at(berth, record);
    if first != Some(claim.berth) || !record.wanted_berths().all(has_joined) {
        return idle();
    }
    facts::unpaused(pass, record)?;
    act(EtcdStep::MoveLeader { via: Some(leader.host.clone()), to: quorum.status.id })
}

/// For a stack that is being deleted. Berths that merely stopped would leave the old members without quorum.
pub fn withdraw(pass: &mut Pass<'_>) -> Flow {
    let record = facts::last_record(pass).filter(|record| record.adoption.is_some());
    let Some((record, member)) = record.zip(facts::last_stamp(pass).and_then(|stamp| stamp.member)) else {
        return Ok(());
    };
    if pass.steady(Timer::Withdrawing, (), WITHDRAWAL_PATIENCE) {
        return Ok(());
    }
    let quorum = facts::quorum(pass, SOON)?;
    let serving = facts::serving_voters_besides(pass, quorum, Some(member))?;
    match old_members(quorum, record).find(|old| serving.contains(old)) {
        Some(old) if quorum.status.leader == Some(member) => act(EtcdStep::MoveLeader { via: None, to: old.id }),
        Some(old) if quorum.member(member).is_some() => {
            act(EtcdStep::Remove { via: facts::whom_to_ask(pass, Some(old.host.clone()), Some(member))?, member })
        }
        _ => Ok(()),
    }
}

pub fn drop_old_members(pass: &mut Pass<'_>, operation: Operation<'_>) -> Flow {
    let (quorum, record) = (facts::leading(pass)?, operation.record);
    let serving = facts::serving_voters_besides(pass, quorum, None)?;
    // The dead go first, since each of them makes the quorum larger.
    match old_members(quorum, &record).min_by_key(|member| serving.contains(member)) {
        Some(old) => remove_old_member(pass, quorum, old),
        None if record.adoption.is_some() => record.change(Change::EndAdoption),
        None => operation.finish(),
    }
}
