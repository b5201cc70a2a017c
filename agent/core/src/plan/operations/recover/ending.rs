//! Promise 3: the new epoch opens only once the old one can never regain quorum.

use super::Attempt;
use crate::observe::{InstanceState, Source, Usage};
use crate::plan::engine::{Flow, Halt, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::SETTLED;
use crate::plan::{Blocker, facts, member};
use crate::prospects::{Candidate, Fate, Place, Remnant};
use crate::record::{Advance, LastBackup};
use crate::step::{CloudStep, RecoveryStep};

pub fn await_end(pass: &mut Pass<'_>, attempt: Attempt<'_>) -> Flow {
    let (prospects, request) = (attempt.prospects, &attempt.operation.request.id);
    if prospects.is_ended_by_seals(request) {
        return Ok(());
    }
    // Otherwise nobody can tell who the voters were, so every volume that could hold one must be out.
    let mut foremost = Ok(());
    for remnant in prospects.still_in(request) {
        let verdict = put_out(pass, attempt, remnant);
        if foremost.is_ok() || matches!(verdict, Err(Halt::Do(_))) {
            foremost = verdict;
        }
    }
    foremost?;
    let mut foremost = Ok(());
    // Without the record, only EC2 lists the volumes, and its answer may be from before the last voters joined.
    let may_lack_volumes = !attempt.operation.record.knows_members() && !prospects.accounts_for_voters();
    if may_lack_volumes && !pass.steady(Timer::VolumeGone, request, SETTLED * 3) {
        foremost = wait(Blocker::Looking { at: Source::Inventory });
    }
    // EC2's answers go back in time, and so do those that a claimant gets.
    for remnant in prospects.remnants.iter().filter(|it| it.may_vote && !it.is_sealed_for(request)) {
        let is_gone = matches!(remnant.fate, Fate::Gone);
        if !pass.steady(Timer::VolumeGone, remnant.volume, if is_gone { SETTLED } else { SETTLED * 3 }) {
            foremost = match is_gone {
                true => wait(Blocker::VolumeMissing { berth: remnant.berth, volume: remnant.volume.clone() }),
                false => unsealed(remnant, "confirming with EC2 that it is out"),
            };
        }
    }
    foremost
}

fn unsealed(remnant: &Remnant<'_>, next: &str) -> Flow {
    wait(Blocker::Unsealed { berth: remnant.berth, volume: remnant.volume.clone(), next: next.to_owned() })
}

/// A restore gives the old data up anyway. A recovery waits for a volume that may be its best source.
fn put_out(pass: &mut Pass<'_>, attempt: Attempt<'_>, remnant: &Remnant<'_>) -> Flow {
    let patience = pass.config.healing.fence_after;
    let is_restore = attempt.recovery.goal.is_restore();
    // A holder that reports gets the time to seal, even if it has been given up.
    let is_overdue = pass.steady(Timer::MemberSilent, remnant.volume, patience);
    let waits = || match is_overdue && !remnant.is_given_up {
        true => unsealed(remnant, "if its holder stays away, cancel the request and run it again with --give-up"),
        false => unsealed(remnant, "its holder has yet to seal it"),
    };
    if !attempt.is_founder() || !(is_restore || remnant.is_given_up) || remnant.holder == Some(&pass.me.instance) {
        return waits();
    }
    let is_silent = match remnant.holder {
        Some(holder) => facts::report_is_silent(pass, holder, patience)?,
        None => true,
    };
    if !is_overdue || !(is_silent || remnant.is_given_up) {
        return waits();
    }
    // The tag comes first, so that the holder's successor sees it.
    if !remnant.is_superseded {
        return act(CloudStep::TagVolume { volume: remnant.volume.clone(), usage: Usage::Superseded });
    }
    match remnant.holder.map(|holder| (holder, attempt.view.inventory.instance(holder))) {
        Some((_, Some(instance))) if instance.state == InstanceState::Terminated => {
            unsealed(remnant, "its holder is terminated, and has yet to let it go")
        }
        Some((holder, _)) if pass.config.healing.fencing => act(CloudStep::Fence { instance: holder.clone() }),
        _ => unsealed(remnant, "healing.fencing is off, so terminate its holder yourself"),
    }
}

/// The stream of backups may lack the last seconds. Without them, a restore could not be undone whole.
pub fn back_up_the_end(pass: &mut Pass<'_>, attempt: Attempt<'_>) -> Flow {
    let Attempt { operation, recovery, claim, view, .. } = attempt;
    let record = operation.record;
    if !pass.config.backup.enabled || !recovery.goal.is_restore() || recovery.last_backup.is_some() {
        return Ok(());
    }
    let Some(Candidate { place: Place::Volume { remnant, report }, reach }) = attempt.best() else { return Ok(()) };
    let newest = view.backups.newest.as_ref().map(|newest| &newest.point);
    let is_saved = newest.is_some_and(|point| point.epoch == record.epoch && point.revision >= reach.at_most());
    let Some(data) = report.data().filter(|_| !is_saved && report.epoch == record.epoch) else { return Ok(()) };
    if *remnant.volume != claim.volume {
        let is_away = match remnant.holder {
            Some(holder) => facts::report_is_silent(pass, holder, pass.config.healing.fence_after)?,
            None => pass.steady(Timer::NotOurs, remnant.volume, pass.config.healing.fence_after),
        };
        if !is_away {
            return wait(Blocker::LastBackup { berth: remnant.berth });
        }
        return attempt.advance(Advance::NoteLastBackup(LastBackup::Failed(format!("{} went away", remnant.berth))));
    }
    if !remnant.is_sealed_for(&operation.request.id) {
        return idle();
    }
    let step = RecoveryStep::BackUpVolume {
        request: operation.request.id.clone(),
        identity: record.identity.clone(),
        epoch: record.epoch.clone(),
        cluster_id: data.cluster_id,
        size: record.size,
        term: data.term,
        etcd: member::etcd_on_volume(pass)?,
    };
    let outcome = match pass.memory.refusal_of(&step) {
        Some(why) => LastBackup::Failed(why.to_owned()),
        None => pass.once(step).map(|()| LastBackup::Taken)?,
    };
    attempt.advance(Advance::NoteLastBackup(outcome))
}
