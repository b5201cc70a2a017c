//! A new epoch on another version of etcd, for where no roll leads. Writes stop, and none is lost.

use super::{Attempt, founder};
use crate::etcd::EtcdVersion;
use crate::model::{DataSource, Report};
use crate::plan::engine::{Flow, Pass, idle, wait};
use crate::plan::operations::no_room;
use crate::plan::{Blocker, facts, upgrade};
use crate::prospects::{Candidate, Place};
use crate::record::{Advance, Phase};

pub fn switch(pass: &mut Pass<'_>, attempt: Attempt<'_>, etcd: EtcdVersion) -> Flow {
    let Attempt { operation, recovery, view, prospects, .. } = attempt;
    if recovery.phase == Phase::Preparing {
        upgrade::obtain(pass, etcd)?;
        return seal_when_all_are_ready(pass, attempt, etcd);
    }
    // Nobody is fenced and no volume is done without. The way out is to cancel, which loses nothing.
    let request = &operation.request.id;
    if !prospects.sealed_hold_every_write(request) {
        let Some(unsealed) = prospects.remnants.iter().find(|it| it.may_vote && !it.is_sealed_for(request)) else {
            return wait(Blocker::SourceMissing);
        };
        let next = "if its holder stays away, `berth request cancel` starts the members again".to_owned();
        return wait(Blocker::Unsealed { berth: unsealed.berth, volume: unsealed.volume.clone(), next });
    }
    let volume = |source: &Candidate<'_>| match source.place {
        Place::Volume { remnant, report }
            if remnant.is_sealed_for(request) && !report.is_copy && report.epoch == operation.record.epoch =>
        {
            Some(remnant.volume.clone())
        }
        _ => None,
    };
    let sealed: Vec<_> = prospects.sources(view.backups).into_iter().filter(|it| volume(it).is_some()).collect();
    // The founder was the best of a set that had every write. A log that is sealed later can only add what was never
    // acknowledged, and is not worth starting over for.
    let Some(source) = sealed.iter().find(|it| volume(it) == recovery.founder).or(sealed.first()) else {
        return idle();
    };
    founder::found(pass, attempt, (DataSource::Volume { unless_behind: None }, Some(*source)))
}

/// Any voter may turn out to have the longest log, so each must be able to found before writes stop.
fn seal_when_all_are_ready(pass: &mut Pass<'_>, attempt: Attempt<'_>, version: EtcdVersion) -> Flow {
    let quorum = facts::leading(pass)?;
    for member in facts::voters(quorum.members) {
        let is_ready = |report: &Report| {
            report.member.as_ref().is_some_and(|it| it.id == member.id && it.serving)
                && report.upkeep.as_ref().is_some_and(|upkeep| upkeep.kept_etcd.contains(&version))
        };
        let Some(report) = attempt.view.reports.iter().find(|report| is_ready(report)) else {
            return wait(Blocker::SwitchUnready { member: member.name.clone(), version });
        };
        let needed = founder::room_to_salvage(report.member.as_ref().map_or(0, |it| it.db_bytes));
        if let Some((berth, free)) = report.berth.zip(report.free_bytes).filter(|(_, free)| *free < needed) {
            return attempt.operation.fail(no_room(berth, free, needed));
        }
    }
    attempt.advance(Advance::Seal)
}
