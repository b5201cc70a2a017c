//! The holder that makes the new epoch's first member.

use super::Attempt;
use crate::etcd::EtcdVersion;
use crate::model::{DataSource, Report, Staged, Staging};
use crate::observe::{Inventory, StagedData};
use crate::plan::engine::{Flow, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::holding::{Succession, succession};
use crate::plan::operations::no_room;
use crate::plan::{Blocker, facts, member, upgrade};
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
            let needed = room_to_salvage(report.data().map_or(0, |data| data.db_bytes));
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

/// A copy of the data is salvaged and then restored, beside the data itself.
pub fn room_to_salvage(db_bytes: u64) -> u64 {
    (db_bytes + facts::NEW_LOG_BYTES) * 2
}

/// In the middle of an upgrade that is the old version, whatever this member runs: only a soak leads past it.
fn etcd_of_the_epoch(pass: &mut Pass<'_>, attempt: Attempt<'_>, own: EtcdVersion) -> Flow<EtcdVersion> {
    let version = match (&attempt.recovery.goal, &attempt.operation.record.etcd) {
        (Goal::Switch { etcd }, _) => *etcd,
        (_, Some(versions)) => match versions.upgrade.as_ref().filter(|upgrade| upgrade.hurried) {
            None if versions.needed().series() != own.series() && versions.archive(versions.needed()).is_some() => {
                versions.needed()
            }
            _ => own,
        },
        (_, None) => own,
    };
    upgrade::obtain(pass, version).map(|()| version)
}

fn stage<'a>(pass: &mut Pass<'a>, attempt: Attempt<'_>, from: DataSource) -> Flow<&'a Staged> {
    let Attempt { operation, recovery, claim, view, .. } = attempt;
    let asked = match &recovery.goal {
        Goal::Backup(point) => Some(point.revision),
        Goal::Import { revision, .. } => Some(*revision),
        Goal::Best { at_least } => Some(at_least.at_most()),
        // Nothing that was served is lost, so watches can go on where they were.
        Goal::Switch { .. } => None,
    };
    let highest = asked.map(|asked| view.highest_revision(&operation.record).max(asked));
    let own = member::etcd_on_volume(pass)?;
    let etcd = etcd_of_the_epoch(pass, attempt, own)?;
    let is_own_data = matches!(from, DataSource::Volume { .. });
    // A record that was lost may have told of epochs of which nothing else is left.
    let strides = if operation.record.knows_members() { 2 } else { 10 };
    let wanted = Staging {
        epoch: operation.record.epoch_after(operation.request),
        berth: claim.berth,
        host: claim.address.host().clone(),
        etcd,
        from,
        source_etcd: Some(own).filter(|own| is_own_data && *own != etcd),
        first_revision: highest.map(|highest| (highest / STRIDE + strides).saturating_mul(STRIDE)),
    };
    if let StagedData::Ready(staged) = pass.look::<StagedData>(WATCHFUL)? {
        // The old epoch has gone on writing since, which is no reason to start over.
        let first_revision = staged.staging.first_revision;
        if highest.is_none_or(|highest| first_revision > Some(highest.saturating_add(STRIDE / 2)))
            && staged.staging == (Staging { first_revision, ..wanted.clone() })
        {
            return Ok(staged);
        }
    }
    let step = RecoveryStep::Stage(Box::new(wanted));
    match pass.memory.refusal_of(&step) {
        Some(why) if is_own_data && asked.is_some() => {
            operation.fail(format!("{why}; `berth recover --give-up {}` does without it", claim.berth))
        }
        Some(why) => operation.fail(why.to_owned()),
        None => act(step),
    }
}

/// The old data stays on each volume. After a loss, though, one member is better than none.
fn ensure_others_have_room(Attempt { operation, recovery, claim, view, .. }: Attempt<'_>, staged: &Staged) -> Flow {
    let needed = staged.db_bytes + facts::NEW_LOG_BYTES;
    // Staging may take less time than it takes to see that a report is live.
    let is_holders = |report: &Report| {
        let volume = report.volume.as_ref().and_then(|volume| view.inventory.volume(volume));
        volume.is_some_and(|volume| volume.holder() == Some(&report.instance))
    };
    for report in view.every_report.iter().filter(|it| is_holders(it) && recovery.goal.is_restore()) {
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
