//! Keeps the record's versions in line with what the members run.

use super::{change, is_wanted_by_none};
use crate::etcd::EtcdVersion;
use crate::observe::MemberStatus;
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle};
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::facts::{self, Current, Quorum};
use crate::record::{Purpose, Stage, Upgrade, VersionChange, Versions};
use crate::step::{Done, EtcdStep};

/// The leader's agent does it. It may be of a release that does not, so those whom it concerns do it too.
pub fn track(pass: &mut Pass<'_>) -> Flow {
    let (_, quorum) = facts::serving(pass)?;
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let has_wish = pass.config.etcd.version.is_some_and(|wanted| wanted != quorum.status.version);
    let is_concerned = quorum.is_leader() || has_wish || record.upgrade().is_some();
    if !is_concerned || record.cluster_id() != Some(quorum.status.cluster_id) {
        return idle();
    }
    // It cannot join during a downgrade, and etcd would never end one while it is listed.
    if record.upgrade().is_some_and(Upgrade::is_downgrade)
        && let Some(learner) = quorum.members.iter().find(|member| member.learner && member.name.is_empty())
    {
        return if quorum.is_leader() { act(EtcdStep::Remove { via: None, member: learner.id }) } else { idle() };
    }
    // A member that has never started has no version, and etcd's own decision waits for it too.
    let mut members = Vec::new();
    for member in quorum.members.iter().filter(|member| !member.name.is_empty()) {
        let Some(status) = facts::status_of(pass, quorum, member)? else { return idle() };
        members.push(status);
    }
    let Some(oldest) = members.iter().map(|status| status.version).min() else { return idle() };
    let Some(versions) = &record.record.etcd else { return change(record, VersionChange::Settle(oldest)) };
    let is_over = match &versions.upgrade {
        Some(upgrade) if upgrade.stage == Stage::Downgrading => return downgrade(pass, record, upgrade, &members),
        Some(upgrade) => is_over(pass, quorum, versions, upgrade, &members)?,
        None => oldest != versions.settled && oldest.series() >= versions.settled.series(),
    };
    if is_over {
        return settle(pass, record, quorum, oldest);
    }
    for declined in versions.declined.iter().filter(|_| versions.upgrade.is_none()) {
        // Its reason stays for a while, for whoever comes to look at a stack that has rolled back.
        if is_wanted_by_none(pass, quorum, declined.version)?
            && pass.steady(Timer::Versions, declined.version, SETTLED * 6)
        {
            return change(record, VersionChange::Forget(declined.version));
        }
    }
    idle()
}

fn is_over(
    pass: &mut Pass<'_>,
    quorum: Quorum<'_>,
    versions: &Versions,
    upgrade: &Upgrade,
    members: &[&MemberStatus],
) -> Flow<bool> {
    let taken = members.iter().filter(|status| upgrade.is_taken_by(status.version)).count();
    Ok(match upgrade.stage {
        Stage::Other(_) => false,
        Stage::GoingBack { .. } if taken == 0 => true,
        Stage::GoingBack { downgraded } if downgraded || !upgrade.is_minor() => false,
        _ if taken == 0 => versions.declined(upgrade.to).is_some() || is_wanted_by_none(pass, quorum, upgrade.to)?,
        _ => taken == members.len(),
    })
}

/// A member that has the turn may yet go back. And the record may be newer than our looks, so those must outlast it.
fn settle(pass: &mut Pass<'_>, record: Current<'_>, quorum: Quorum<'_>, version: EtcdVersion) -> Flow {
    facts::record(pass, WATCHFUL)?;
    let has_voter = |berth| quorum.has_voter_at(berth, &record);
    let is_quiet = record.turn.as_ref().is_none_or(|turn| turn.purpose != Purpose::Restart || !has_voter(turn.berth));
    // etcd looks every five seconds whether its downgrade is over, and no learner may be added before that.
    let span = if record.upgrade().is_some_and(Upgrade::is_downgrade) { SETTLED * 2 } else { SETTLED };
    if is_quiet && pass.steady(Timer::Versions, (record.serial, version), span) {
        return change(record, VersionChange::Settle(version));
    }
    idle()
}

/// From 3.6 on. The old binaries open the data only once every member has rewritten it in their format.
fn downgrade(pass: &mut Pass<'_>, record: Current<'_>, upgrade: &Upgrade, members: &[&MemberStatus]) -> Flow {
    facts::leading(pass)?;
    if members.iter().all(|status| status.storage == Some(upgrade.from.series())) {
        return change(record, VersionChange::Enter(Stage::GoingBack { downgraded: true }));
    }
    facts::unpaused(pass, &record)?;
    match pass.result_of(EtcdStep::Downgrade { upgrade: upgrade.id.clone(), to: upgrade.from })? {
        Done::Damaged(why) => change(record, VersionChange::GiveUpDowngrade(format!("etcd refused it: {why}"))),
        _ => idle(),
    }
}
