//! Takes the local member to the version that its course names.

use super::course::{Course, course};
use super::{change, is_wanted_by_none, last_member, obtain, rehearsal};
use crate::etcd::EtcdVersion;
use crate::model::SignalForm;
use crate::observe::{BucketRecord, HostEtcd, StampFile};
use crate::plan::engine::{Flow, Optional, Pass, idle, wait};
use crate::plan::facts::pace::{RESTING, SOON, WATCHFUL};
use crate::plan::facts::{Current, Quorum};
use crate::plan::permit::{allows_disruption, permit};
use crate::plan::{Blocker, facts, maintenance, member};
use crate::record::{Declined, Purpose, Stage, Upgrade, VersionChange, Versions};

pub fn follow_wish(pass: &mut Pass<'_>) -> Flow {
    let (claim, disk) = facts::mounted(pass).quietly()?;
    let StampFile::Present(stamp) = &disk.stamp else { return idle() };
    let Some(running) = stamp.etcd.filter(|_| stamp.trial.is_none() && !pass.memory.is_leaving()) else {
        return idle();
    };
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let Some(versions) = record.record.etcd.as_ref().filter(|_| record.wants(claim.berth)) else { return idle() };
    let course = course(running, wish(pass, running, versions)?, versions);
    if course == Course::Stay {
        return idle();
    }
    let (_, quorum) = facts::serving(pass)?;
    if quorum.status.version != running || stamp.epoch != record.epoch {
        return idle();
    }
    match course {
        Course::Stay => idle(),
        Course::Held(blocker) => wait(blocker),
        Course::CatchUp(version) => restart_as(pass, version),
        Course::Back(version) => go_back(pass, record, versions, quorum, version),
        Course::Forward(version) => go_forward(pass, record, versions, quorum, version),
    }
}

/// A config that names no version starts no upgrade. But a stack that rolls back to one means the image's etcd.
fn wish(pass: &mut Pass<'_>, running: EtcdVersion, versions: &Versions) -> Flow<Option<EtcdVersion>> {
    let taken = versions.upgrade.as_ref().filter(|upgrade| upgrade.is_taken_by(running));
    let Some(upgrade) = taken.filter(|_| pass.config.etcd.version.is_none()) else {
        return Ok(pass.config.etcd.version);
    };
    Ok(match pass.look::<HostEtcd>(RESTING).optional()? {
        Some(HostEtcd::Found { version, .. })
            if version.series() == upgrade.from.series() && !upgrade.is_taken_by(*version) =>
        {
            Some(upgrade.from)
        }
        _ => None,
    })
}

fn go_forward<'a>(
    pass: &mut Pass<'a>,
    record: Current<'_>,
    versions: &Versions,
    quorum: Quorum<'a>,
    to: EtcdVersion,
) -> Flow {
    if record.adoption.is_some() {
        return wait(Blocker::Adopting);
    }
    allows_disruption(pass, &record)?;
    let upgrade = match &versions.upgrade {
        Some(upgrade) if upgrade.to == to && !upgrade.is_reversed() => upgrade,
        Some(other) if !gives_way(pass, versions, quorum, other, to)? => {
            return wait(Blocker::OtherUpgrade { to: other.to });
        }
        _ => {
            obtain(pass, to)?;
            return change(record, VersionChange::Begin { id: pass.token().into(), to, at: pass.now.wall });
        }
    };
    obtain(pass, to)?;
    if upgrade.stage == Stage::Preparing {
        let pace = pass.eagerly(SOON, WATCHFUL);
        facts::record(pass, pace)?;
        if let Some(version) = [upgrade.from, to].into_iter().find(|version| versions.archive(*version).is_none()) {
            return wait(Blocker::Archiving { version });
        }
        rehearsal::await_success(pass, record, versions, to)?;
        return change(record, VersionChange::Enter(Stage::Rolling));
    }
    if last_member::is_last(pass, quorum, upgrade, quorum.status.id)? {
        last_member::await_crossing(pass, record, quorum, versions, upgrade)?;
    } else {
        await_window(pass, upgrade)?;
    }
    restart_as(pass, to)
}

/// Two configs that want different versions must not take turns at replacing each other's upgrade.
fn gives_way(
    pass: &mut Pass<'_>,
    versions: &Versions,
    quorum: Quorum<'_>,
    open: &Upgrade,
    to: EtcdVersion,
) -> Flow<bool> {
    let is_alike = !open.is_minor() || open.to.series() == to.series();
    let has_crossed = match open.stage {
        Stage::Preparing | Stage::Rolling | Stage::Soaking { .. } => false,
        // Only the last member knows that it has yet to restart.
        Stage::Crossing => open.is_taken_by(quorum.status.version),
        _ => return Ok(false),
    };
    if !is_alike || has_crossed {
        return Ok(false);
    }
    Ok(to > open.to || versions.declined(open.to).is_some() || is_wanted_by_none(pass, quorum, open.to)?)
}

fn go_back<'a>(
    pass: &mut Pass<'a>,
    record: Current<'_>,
    versions: &Versions,
    quorum: Quorum<'a>,
    to: EtcdVersion,
) -> Flow {
    let running = quorum.status.version;
    let upgrade = versions.upgrade.as_ref();
    // Otherwise the member that was last would no longer be, and would go forward.
    if let Some(upgrade) = upgrade.filter(|it| it.is_taken_by(running) && versions.declined(it.to).is_none()) {
        let why = format!("{}'s config has gone back to an earlier one", facts::held(pass)?.berth);
        return change(record, VersionChange::Decline(Declined { version: upgrade.to, why, failed: false }));
    }
    // While a member runs the old minor, etcd cannot have raised the cluster's version.
    let mut is_open = to.series() == running.series()
        || upgrade.is_some_and(|upgrade| upgrade.stage == Stage::GoingBack { downgraded: true });
    for member in quorum.members {
        is_open |= facts::status_of(pass, quorum, member)?.is_some_and(|it| it.version.series() == to.series());
    }
    if !is_open {
        return wait(Blocker::QuorumAtRisk { why: format!("no member that answers still runs the minor of {to}") });
    }
    restart_as(pass, to)
}

/// An update that a stack is waiting for has had its instance replaced already.
pub(super) fn await_window(pass: &Pass<'_>, upgrade: &Upgrade) -> Flow {
    let is_awaited = pass.config.signal.group.is_some()
        && !pass.notes.signalled.contains_key(&SignalForm::Group)
        && pass.now.steady < pass.started + pass.config.signal.failure_after;
    if upgrade.hurried || is_awaited { Ok(()) } else { maintenance::await_window(pass, "the upgrade") }
}

fn restart_as(pass: &mut Pass<'_>, version: EtcdVersion) -> Flow {
    obtain(pass, version)?;
    member::note_way_back(pass)?;
    let permit = permit(pass, Purpose::Restart)?;
    // The stamp changes only once etcd has stopped, so that a crash before that leaves nothing behind.
    pass.memory.next_etcd = Some(version);
    permit.stop_etcd()
}

/// What a stack's update is to hear of a member that serves.
pub enum Update {
    Done,
    /// Its version is about to change, and the next instance should be replaced only after that.
    Pending,
    Failed(String),
}

pub fn update(pass: &mut Pass<'_>) -> Update {
    let Some((stamp, wanted)) = facts::last_stamp(pass).zip(pass.config.etcd.version) else { return Update::Done };
    let has_arrived = stamp.etcd == Some(wanted) && stamp.trial.is_none();
    let is_blind = pass.is_blind_to::<BucketRecord>();
    if has_arrived || is_blind || pass.has_passed(pass.started + pass.config.signal.failure_after) {
        return Update::Done;
    }
    match pass.upgrade_wait {
        // The stack's last good state may want this version too, and then its rollback would fail as well.
        Some(Blocker::UpgradeHalted { .. }) if pass.memory.found_wish_declined == Some(true) => Update::Done,
        // A stack that is rolling back must be able to finish, whatever becomes of its version.
        Some(
            blocker @ (Blocker::UpgradeRefused { .. }
            | Blocker::UpgradeUnconfirmed { .. }
            | Blocker::UpgradeHalted { .. }
            | Blocker::EtcdMissing { .. }
            | Blocker::EtcdUnfetched { .. }
            | Blocker::EtcdUnfit { .. }),
        ) if Some(wanted) > stamp.etcd => Update::Failed(blocker.to_string()),
        None
        | Some(
            Blocker::Archiving { .. }
            | Blocker::EtcdFetching { .. }
            | Blocker::NoEffectYet { .. }
            | Blocker::QuorumAtRisk { .. }
            | Blocker::Rehearsing { .. }
            | Blocker::TurnTaken { .. }
            | Blocker::Working { .. }
            | Blocker::Failed { .. },
        ) => Update::Pending,
        Some(_) => Update::Done,
    }
}
