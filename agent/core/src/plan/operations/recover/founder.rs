//! The holder that makes the new epoch's first member.

use super::Attempt;
use crate::config::format_size;
use crate::model::{BerthName, DataSource, Report, Staged, Staging};
use crate::observe::{Inventory, StagedData};
use crate::plan::engine::{Flow, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::holding::{Succession, succession};
use crate::plan::operations::NEW_LOG_BYTES;
use crate::plan::{Blocker, facts, member};
use crate::prospects::{Candidate, Place};
use crate::record::{Advance, Goal, Phase};
use crate::step::RecoveryStep;

/// A new epoch starts at a multiple of this, and at least this far above any known revision. That is a week of
/// 1,500 writes a second that nobody knows of.
const STRIDE: i64 = 1_000_000_000;

/// Returns if this holder is the founder. With `source`, only that volume can be.
pub fn appoint(pass: &mut Pass<'_>, attempt: Attempt<'_>, source: Option<Candidate<'_>>) -> Flow {
    let Attempt { operation, recovery, claim, view, .. } = attempt;
    let record = operation.record;
    if let Some(Place::Volume { remnant, .. }) = source.map(|source| source.place) {
        if *remnant.volume != claim.volume {
            return wait(Blocker::Staging { volume: remnant.volume.clone() });
        }
    } else if let Some(founder) = recovery.founder.as_ref().filter(|_| !attempt.is_founder()) {
        let tends = |it: &&Report| {
            it.volume.as_ref() == Some(founder) && it.free_bytes.is_some() && pass.memory.is_live(it, pass.now.steady)
        };
        if view.reports.iter().any(tends) || !pass.steady(Timer::Founding, founder, pass.config.healing.fence_after) {
            return wait(Blocker::Staging { volume: founder.clone() });
        }
    }
    if attempt.is_founder() {
        return Ok(());
    }
    let is_willing = record.wants(claim.berth) && facts::free_bytes(pass).is_some();
    if (source.is_none() && !is_willing) || record.has_retired(&claim.volume) {
        return idle();
    }
    // These come last, but may be all there is: a leaver gets no turn until the request is over.
    let is_reluctant = recovery.given_up.contains(&claim.berth) || (source.is_none() && pass.memory.is_leaving());
    if is_reluctant && !pass.steady(Timer::NotOurs, claim.berth, SETTLED) {
        return idle();
    }
    if let Some(current) = record.volume_of(claim.berth).filter(|current| **current != claim.volume) {
        let inventory = pass.look::<Inventory>(WATCHFUL * 2)?;
        if let Succession::Stands(_) = succession(pass, inventory, claim.berth, current)? {
            return wait(Blocker::TwoVolumes {
                berth: claim.berth,
                first: current.clone(),
                second: claim.volume.clone(),
            });
        }
    }
    member::etcd_on_volume(pass)?;
    attempt.advance(Advance::Appoint(claim.volume.clone()))
}

pub fn found(pass: &mut Pass<'_>, attempt: Attempt<'_>, (from, source): (DataSource, Option<Candidate<'_>>)) -> Flow {
    appoint(pass, attempt, source)?;
    let Attempt { operation, recovery, claim, .. } = attempt;
    if let Some(Place::Volume { remnant, report }) = source.map(|source| source.place) {
        if recovery.phase == Phase::Preparing {
            // A copy of the data is salvaged and then folded, beside the data itself.
            let needed = report.data().map_or(0, |data| data.db_bytes * 2) + NEW_LOG_BYTES * 2;
            return match facts::free_bytes(pass).filter(|free| *free < needed) {
                Some(free) => operation.fail(no_room(claim.berth, free, needed)),
                None => attempt.advance(Advance::Seal),
            };
        }
        if !remnant.is_sealed_for(&operation.request.id) {
            return idle();
        }
    }
    let staged = stage(pass, attempt, from)?;
    match recovery.phase {
        Phase::Preparing => {
            ensure_others_have_room(attempt, staged)?;
            attempt.advance(Advance::Seal)
        }
        Phase::Sealing => {
            // Should the record be lost next, the seal keeps half-installed data from starting, and the tag tells
            // the next recovery that this volume may have a voter.
            let seal = facts::last_stamp(pass).and_then(|stamp| stamp.seal.as_ref());
            if seal.is_none_or(|seal| seal.request != operation.request.id) {
                return idle();
            }
            member::mark_used(pass, claim)?;
            attempt.advance(Advance::Open {
                volume: claim.volume.clone(),
                zone: pass.me.zone.clone(),
                endpoint: claim.address.host().client_url(pass.config),
                staged: Box::new(staged.clone()),
                at: pass.now.wall,
            })
        }
    }
}

fn stage<'a>(pass: &mut Pass<'a>, attempt: Attempt<'_>, from: DataSource) -> Flow<&'a Staged> {
    let Attempt { operation, recovery, claim, view, .. } = attempt;
    let asked = match &recovery.goal {
        Goal::Backup(point) => point.revision,
        Goal::Import { revision, .. } => *revision,
        Goal::Best { at_least } => at_least.at_most(),
    };
    let highest = view.highest_revision(&operation.record).max(asked);
    // A record that was lost may have told of epochs of which nothing else is left.
    let strides = if operation.record.knows_members() { 2 } else { 10 };
    let wanted = Staging {
        epoch: operation.record.epoch_after(operation.request),
        berth: claim.berth,
        host: claim.address.host().clone(),
        etcd: member::etcd_on_volume(pass)?,
        from,
        first_revision: (highest / STRIDE + strides).saturating_mul(STRIDE),
    };
    if let StagedData::Ready(staged) = pass.look::<StagedData>(WATCHFUL)? {
        // The old epoch has gone on writing since, which is no reason to start over.
        let first_revision = staged.staging.first_revision;
        if first_revision > highest.saturating_add(STRIDE / 2)
            && staged.staging == (Staging { first_revision, ..wanted.clone() })
        {
            return Ok(staged);
        }
    }
    let is_own_data = matches!(wanted.from, DataSource::Volume { .. });
    let step = RecoveryStep::Stage(Box::new(wanted));
    match pass.memory.refusal_of(&step) {
        Some(why) if is_own_data => {
            operation.fail(format!("{why}; `berth recover --give-up {}` does without it", claim.berth))
        }
        Some(why) => operation.fail(why.to_owned()),
        None => act(step),
    }
}

/// The old data stays on each volume. After a loss, though, one member is better than none.
fn ensure_others_have_room(Attempt { operation, recovery, claim, view, .. }: Attempt<'_>, staged: &Staged) -> Flow {
    let needed = staged.db_bytes + NEW_LOG_BYTES;
    // Staging may take less time than it takes to see that a report is live.
    let is_holders = |report: &Report| {
        let volume = report.volume.as_ref().and_then(|volume| view.inventory.volume(volume));
        volume.is_some_and(|volume| volume.holder() == Some(&report.instance))
    };
    for report in view.every_report.iter().filter(|it| is_holders(it) && !matches!(recovery.goal, Goal::Best { .. })) {
        if let (Some(berth), Some(free)) = (report.berth, report.free_bytes)
            && berth != claim.berth
            && !recovery.given_up.contains(&berth)
            && free < needed
        {
            let goal = &recovery.goal;
            return operation.fail(format!("{}; {goal} is possible then", no_room(berth, free, needed)));
        }
    }
    Ok(())
}

fn no_room(berth: BerthName, free: u64, needed: u64) -> String {
    let (free, needed) = (format_size(free), format_size(needed));
    format!("{berth}'s volume has {free} free, and needs {needed}; delete what is under aside/ on it, or enlarge it")
}
