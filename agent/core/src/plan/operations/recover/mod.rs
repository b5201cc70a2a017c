//! A restore or a recovery. One holder, the founder, stages the new epoch's first member; the old epoch is ended;
//! and one write of the record opens the new. Until that write, giving the request up changes nothing.

mod automatic;
mod ending;
mod founder;
mod switch;
mod unsealable;
mod view;

pub use automatic::recover_unasked;
pub use unsealable::stay_out;
pub use view::{keep_survey, volume_report};

use super::Operation;
use crate::model::{Claim, DataSource, Epoch};
use crate::observe::{BucketKeys, Mounted, StagedData, Tls};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, RESTING, SETTLED, SOON, WATCHFUL};
use crate::plan::{Blocker, facts, member};
use crate::prospects::{Candidate, Fate, Place, Prospects, Remnant};
use crate::record::{Advance, Change, Goal, Phase, Record, Recovery};
use crate::step::{KeyStep, RecoveryStep};
use view::View;

/// The running recovery, as this holder sees it.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    operation: Operation<'a>,
    recovery: &'a Recovery,
    claim: &'a Claim,
    view: &'a View<'a>,
    prospects: &'a Prospects<'a>,
}

impl<'a> Attempt<'a> {
    fn advance<T>(self, advance: Advance) -> Flow<T> {
        self.operation.record.change(Change::Recovery { id: self.operation.request.id.clone(), advance })
    }

    fn best(self) -> Option<Candidate<'a>> {
        self.prospects.sources(self.view.backups).into_iter().next()
    }

    fn is_founder(self) -> bool {
        self.recovery.founder.as_ref() == Some(&self.claim.volume)
    }
}

pub fn recover(pass: &mut Pass<'_>) -> Flow {
    let (claim, disk) = facts::mounted(pass).quietly()?;
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let Some(stamp) = facts::last_stamp(pass) else { return idle() };
    facts::judge(pass, claim, stamp, Some(&record)).quietly()?;
    let is_installing = member::unfinished_origin(&record, claim, stamp).is_some()
        && matches!(pass.look::<StagedData>(WATCHFUL)?, StagedData::Ready(it) if it.staging.epoch == record.epoch);
    if pass.memory.shutting_down || is_installing {
        return idle();
    }
    let Some((request, recovery)) = record.record.recovery() else {
        return match pass.look::<StagedData>(RESTING).quietly()? {
            StagedData::Absent => idle(),
            // It may be of a request that is newer than our look at the record.
            StagedData::Ready(staged) if !is_spent(pass, &record, &staged.staging.epoch) => idle(),
            StagedData::Partial | StagedData::Ready(_) => act(RecoveryStep::Discard),
        };
    };
    let pace = pass.eagerly(SOON, WATCHFUL);
    facts::record(pass, pace)?;
    let operation = Operation { record, request };
    if recovery.phase == Phase::Preparing {
        if matches!(recovery.goal, Goal::Best { .. }) && facts::voting(pass).is_ok() {
            return operation.fail("the cluster has quorum again, so nothing was changed".to_owned());
        }
        facts::unpaused(pass, &record)?;
    }
    let view = View::take(pass, &record, pace)?;
    let prospects = Prospects::new(&record, &view.inventory.volumes, &view.reports, &recovery.given_up);
    let attempt = Attempt { operation, recovery, claim, view: &view, prospects: &prospects };
    if prospects.is_behind(view.backups) {
        return operation.fail(
            "the backups are of an epoch that the record does not know; delete record.json, and run this again"
                .to_owned(),
        );
    }
    if let Some(Remnant { berth, .. }) = prospects.ahead_of_the_record() {
        return operation.fail(format!(
            "{berth} has the data of an epoch that the record does not know; delete record.json, and run this again"
        ));
    }
    view.confirm_losses(pass, &prospects)?;
    provide_keys(pass, disk, &prospects)?;

    if let Goal::Switch { etcd } = recovery.goal {
        return switch::switch(pass, attempt, etcd);
    }
    if recovery.phase == Phase::Sealing {
        // Whoever is to found, somebody must be able to end the old epoch.
        founder::appoint(pass, attempt, None).optional()?;
        ending::await_end(pass, attempt)?;
    }
    let from = source(pass, attempt)?;
    if recovery.phase == Phase::Sealing {
        ending::back_up_the_end(pass, attempt)?;
    }
    founder::found(pass, attempt, from)
}

fn is_spent(pass: &mut Pass<'_>, record: &Record, staged: &Epoch) -> bool {
    staged.number <= record.epoch.number
        || record.failed_recovery.as_ref().is_some_and(|failed| failed.id == staged.token)
        || pass.steady(Timer::Request, &staged.token, SETTLED * 6)
}

/// Where the data is to come from, with the volume that has it if it is on one.
fn source<'a>(pass: &mut Pass<'_>, attempt: Attempt<'a>) -> Flow<(DataSource, Option<Candidate<'a>>)> {
    let Attempt { operation, recovery, view, prospects, .. } = attempt;
    let at_least = match &recovery.goal {
        Goal::Backup(point) => return Ok((DataSource::Backup(point.clone()), None)),
        Goal::Import { name, bytes, .. } => {
            return Ok((DataSource::Import { name: name.clone(), bytes: *bytes }, None));
        }
        Goal::Best { at_least } => *at_least,
        Goal::Switch { .. } => return idle(),
    };
    if let Some(unread) =
        prospects.unread().next().filter(|_| !prospects.sealed_hold_every_write(&operation.request.id))
    {
        return wait(Blocker::VolumeUnread { berth: unread.berth, volume: unread.volume.clone() });
    }
    match attempt.best().filter(|best| !at_least.may_exceed(best.reach)) {
        // A source drops out of sight while its member stops, and an agent that has just started believes no report.
        None if !pass.steady(Timer::Request, &operation.request.id, pass.config.healing.fence_after) => {
            wait(Blocker::SourceMissing)
        }
        None => operation.fail("more would be lost than when it was asked for; run `berth recover` again".to_owned()),
        Some(Candidate { place: Place::Backups(point), .. }) => Ok((DataSource::Backup(point.clone()), None)),
        Some(best) => {
            let newest = view.backups.newest.as_ref().map(|newest| &newest.point);
            let further = newest.filter(|it| it.epoch.number == best.reach.epoch && it.revision > best.reach.revision);
            Ok((DataSource::Volume { unless_behind: further.cloned() }, Some(best)))
        }
    }
}

/// A bucket's copy holds no CAs. New ones are made only when no volume can have the old.
fn provide_keys(pass: &mut Pass<'_>, disk: &Mounted, prospects: &Prospects<'_>) -> Flow {
    if !pass.config.tls.enabled
        || pass.look::<Tls>(PATIENT)?.configured.is_some()
        || pass.look::<BucketKeys>(PATIENT)?.0.is_some()
    {
        return Ok(());
    }
    let may_have_keys = |fate| matches!(fate, Fate::Unread | Fate::Read(_));
    match &disk.keys {
        Some(keys) => act(KeyStep::Publish { keys: keys.clone(), over: None }),
        None if prospects
            .remnants
            .iter()
            .any(|it| it.member.is_some() && !it.is_given_up && may_have_keys(it.fate)) =>
        {
            wait(Blocker::KeysMissing)
        }
        None if prospects.unread().next().is_some() => wait(Blocker::KeysMissing),
        None => act(KeyStep::Create),
    }
}
