//! Taking over a cluster that another tool made. The berths join as any new ones do; this is what comes after.

use super::Operation;
use crate::observe::Member;
use crate::plan::engine::{Flow, Optional, Pass, act, idle};
use crate::plan::facts::{self, Quorum};
use crate::plan::permit::remove_old_member;
use crate::record::{Change, Record};
use crate::step::EtcdStep;

fn old_members<'a>(quorum: Quorum<'a>, record: &'a Record) -> impl Iterator<Item = &'a Member> {
    quorum.members.iter().filter(|member| facts::berth_of(member, Some(record)).is_none())
}

/// The leader's agent does the cluster's chores, so a berth must lead.
pub fn take_over(pass: &mut Pass<'_>) -> Flow {
    if facts::last_record(pass).is_none_or(|record| record.adoption.is_none()) {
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
    let has_joined = |berth| quorum.member_at(berth, record).is_some_and(|member| !member.learner);
    if first != Some(claim.berth) || !record.wanted_berths().all(has_joined) {
        return idle();
    }
    facts::unpaused(pass, record)?;
    act(EtcdStep::MoveLeader { via: Some(leader.host.clone()), to: quorum.status.id })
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
