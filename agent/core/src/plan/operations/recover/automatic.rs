//! The recoveries that nobody has to ask for: the one that loses nothing, and the one that the user has opted in to.

use std::time::Duration;

use super::view::{View, lacks_quorum};
use crate::model::Unknown;
use crate::plan::engine::{Flow, Optional, Pass, Timer, idle, wait};
use crate::plan::facts::pace::{PATIENT, SETTLED, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::prospects::Prospects;
use crate::record::{Change, Goal, Order, Recovery, Request};

/// After a recovery has failed or was cancelled, a person gets this long to look.
const RETRY_AFTER: Duration = Duration::from_mins(10);

pub fn recover_unasked(pass: &mut Pass<'_>) -> Flow {
    let claim = facts::held(pass)?;
    if !lacks_quorum(pass) {
        return idle();
    }
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let has_moved = record.berths.get(&claim.berth).is_some_and(|entry| entry.host != *claim.address.host());
    if record.recovery().is_some() || !(has_moved || pass.config.recovery.automatic) {
        return idle();
    }
    let pace = pass.eagerly(WATCHFUL, PATIENT);
    let view = View::take(pass, &record, pace).quietly()?;
    let prospects = Prospects::new(&record, &view.inventory.volumes, &view.reports, &[]);
    view.confirm_losses(pass, &prospects).quietly()?;
    // Only a member with quorum lists its peers.
    let (why, patience) = match view.reports.iter().all(|report| report.peers.is_empty()) {
        // Members that have moved dial the others themselves, and often find a quorum so.
        true if prospects.has_moved() => ("most berths have new addresses", SETTLED * 3),
        true if pass.config.recovery.automatic && prospects.is_majority_gone(&pass.me.region) => {
            ("most volumes are gone, and recovery.automatic is on", SETTLED * 2)
        }
        _ => return idle(),
    };
    let is_settled = pass.steady(Timer::VolumeGone, why, patience);
    let held_back = |why: &str| wait(Blocker::RecoveryHeldBack { why: why.to_owned() });
    if let Some(failed) = record.failed_recovery.as_ref().filter(|it| !pass.steady(Timer::Request, &it.id, RETRY_AFTER))
    {
        return held_back(&format!("the last one stopped short ({})", failed.failure.as_deref().unwrap_or_default()));
    }
    if !is_settled {
        return idle();
    }
    facts::unpaused(pass, &record)?;
    if let Some(unread) = prospects.unread().next() {
        return wait(Blocker::VolumeUnread { berth: unread.berth, volume: unread.volume.clone() });
    }
    let best = match prospects.sources(view.backups).into_iter().next() {
        None => return held_back("neither a volume nor a backup has the data"),
        Some(best) if best.reach.epoch != record.epoch.number => {
            return held_back("only an earlier epoch's data is left");
        }
        Some(best) if best.reach.at_most() < view.backups.highest_revision => {
            return held_back("the backups have a gap");
        }
        Some(best) => best,
    };
    record.change(Change::File(Request {
        id: pass.token().into(),
        by: format!("{}, because {why}", pass.me.instance),
        at: pass.now.wall,
        order: Order::Recover(Recovery::new(Goal::Best { at_least: best.reach }, Vec::new())),
        unknown: Unknown::new(),
    }))
}
