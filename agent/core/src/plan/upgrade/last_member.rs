//! The point of no easy return: once no member runs the old minor, etcd raises the cluster's version within seconds.

use super::course::held_by;
use super::follow::await_window;
use super::{change, rehearsal, unreported};
use crate::model::MemberId;
use crate::plan::engine::{Flow, Halt, Pass, wait};
use crate::plan::facts::pace::WATCHFUL;
use crate::plan::facts::{Current, Quorum};
use crate::plan::permit::permit;
use crate::plan::{Blocker, facts};
use crate::record::{Purpose, Stage, Upgrade, VersionChange, Versions};

/// Whether this member runs the old minor, and no other voter does. One that does not answer may run either.
pub fn is_last<'a>(pass: &mut Pass<'a>, quorum: Quorum<'a>, upgrade: &Upgrade, member: MemberId) -> Flow<bool> {
    let mut silent = None;
    for voter in facts::voters(quorum.members).filter(|_| upgrade.is_minor()) {
        match facts::status_of(pass, quorum, voter)? {
            Some(status) if upgrade.is_taken_by(status.version) == (voter.id == member) => return Ok(false),
            Some(_) => {}
            None => silent = Some(voter),
        }
    }
    match silent {
        Some(voter) => wait(Blocker::QuorumAtRisk { why: format!("{} is not serving", voter.name) }),
        None => Ok(upgrade.is_minor()),
    }
}

pub fn await_crossing(
    pass: &mut Pass<'_>,
    record: Current<'_>,
    quorum: Quorum<'_>,
    versions: &Versions,
    upgrade: &Upgrade,
) -> Flow {
    let until = match upgrade.stage {
        Stage::Crossing => return Ok(()),
        Stage::Soaking { until } => until,
        // It joins on the old minor, and then this member is not the last.
        _ if quorum.members.iter().any(|member| member.learner) => {
            return wait(Blocker::QuorumAtRisk { why: "a new member is joining".to_owned() });
        }
        _ => {
            let until = pass.now.wall.saturating_add(pass.config.upgrade.soak).unwrap_or(pass.now.wall);
            return change(record, VersionChange::Enter(Stage::Soaking { until }));
        }
    };
    let reports = facts::live_reports(pass, pass.config.healing.report_interval);
    if pass.now.wall < until && !upgrade.hurried {
        return wait(Blocker::Soaking { version: upgrade.to, until });
    }
    let reports = reports?;
    if let Some(member) = unreported(quorum, &reports) {
        return wait(Blocker::QuorumAtRisk { why: format!("{}'s agent has not been heard from", member.name) });
    }
    // A stack that has begun to roll back shows in its new instance's report.
    for report in reports {
        if let Some(version) = report.wanted_etcd().filter(|wanted| wanted.series() < upgrade.to.series()) {
            return wait(Blocker::OldEtcdWanted { instance: report.instance.clone(), version });
        }
    }
    await_window(pass, upgrade)?;
    facts::record(pass, WATCHFUL)?;
    rehearsal::await_success(pass, record, versions, upgrade.to)?;
    permit(pass, Purpose::Restart)?;
    change(record, VersionChange::Enter(Stage::Crossing))
}

/// Removing the last member of the old minor crosses the point too, so a proven backup comes first.
pub fn allows_removal<'a>(pass: &mut Pass<'a>, record: Current<'_>, quorum: Quorum<'a>, member: MemberId) -> Flow {
    let Some((versions, upgrade)) = record.record.etcd.as_ref().zip(record.record.upgrade()) else { return Ok(()) };
    if upgrade.stage == (Stage::GoingBack { downgraded: true })
        || !(is_last(pass, quorum, upgrade, member)? || scale_in_crosses(pass, record, quorum, upgrade)?)
    {
        return Ok(());
    }
    let allowed = match versions.declined(upgrade.to) {
        // Its instance ends whatever it waits for, and a dead voter is worse than the new minor.
        Some(_) if pass.memory.is_leaving() => Ok(()),
        Some(declined) => wait(held_by(declined)),
        None => rehearsal::await_success(pass, record, versions, upgrade.to),
    };
    // The others need the turn to go back.
    if let Err(Halt::Wait(_)) = allowed {
        pass.memory.turn_wanted = None;
    }
    allowed
}

/// No berth that stays runs the old minor. That is settled before the first member leaves, since of the last two
/// voters neither could go back.
fn scale_in_crosses<'a>(pass: &mut Pass<'a>, record: Current<'_>, quorum: Quorum<'a>, upgrade: &Upgrade) -> Flow<bool> {
    if !upgrade.is_minor() || pass.memory.is_leaving() || record.wants(facts::held(pass)?.berth) {
        return Ok(false);
    }
    let mut has_old_minor = false;
    for voter in facts::voters(quorum.members) {
        let may_be_old = facts::status_of(pass, quorum, voter)?.is_none_or(|it| !upgrade.is_taken_by(it.version));
        if may_be_old && record.wanted_berths().any(|berth| quorum.member_at(berth, &record) == Some(voter)) {
            return Ok(false);
        }
        has_old_minor |= may_be_old;
    }
    Ok(has_old_minor)
}
