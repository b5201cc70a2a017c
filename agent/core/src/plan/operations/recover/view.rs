//! What a recovery is judged by, and what this holder adds to that.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Report, Survey, VolumeReport};
use crate::observe::{Backups, Disk, Inventory, Reports, Source, Unit};
use crate::plan::engine::{Flow, Optional, Pass, wait};
use crate::plan::facts::pace::WATCHFUL;
use crate::plan::{Blocker, facts, member};
use crate::prospects::{Fate, Prospects, is_sealed_now};
use crate::record::{Goal, Record};

const NO_BACKUPS: &Backups = &Backups { newest: None, highest_revision: 0 };

pub struct View<'a> {
    pub inventory: &'a Inventory,
    /// The live ones, and those that tell of a seal.
    pub reports: Vec<&'a Report>,
    /// Also those that have not been seen to change. They may be a reason for caution, and never for a step.
    pub every_report: &'a [Arc<Report>],
    pub backups: &'a Backups,
}

impl<'a> View<'a> {
    pub fn take(pass: &mut Pass<'a>, record: &Record, pace: Duration) -> Flow<Self> {
        let slower = pace.max(WATCHFUL) * 2;
        let (inventory, reports, backups) =
            (pass.look::<Inventory>(slower), pass.look::<Reports>(pace), pass.look::<Backups>(slower));
        let is_believed = |it: &&Report| pass.memory.is_live(it, pass.now.steady) || is_sealed_now(record, it);
        let (inventory, Reports(every_report)) = (inventory?, reports?);
        Ok(Self {
            inventory,
            reports: every_report.iter().map(Arc::as_ref).filter(is_believed).collect(),
            every_report,
            // With backups off, the instance may have no right to look for any.
            backups: if pass.config.backup.enabled { backups? } else { backups.optional()?.unwrap_or(NO_BACKUPS) },
        })
    }

    /// EC2's answers go back in time, even to before a volume was made. One that a live holder has mounted is not gone.
    pub fn confirm_losses(&self, pass: &Pass<'_>, prospects: &Prospects<'_>) -> Flow {
        let is_mounted = |volume| {
            let mut claimants = self.reports.iter().filter(|it| it.volume.as_ref() == Some(volume));
            claimants.any(|it| it.free_bytes.is_some() && pass.memory.is_live(it, pass.now.steady))
        };
        match prospects.remnants.iter().find(|it| matches!(it.fate, Fate::Gone) && is_mounted(it.volume)) {
            Some(it) => wait(Blocker::VolumeMissing { berth: it.berth, volume: it.volume.clone() }),
            None => Ok(()),
        }
    }

    /// The last revision that anybody is known to have, or may have, served.
    pub fn highest_revision(&self, record: &Record) -> i64 {
        let running = self.every_report.iter().filter_map(|report| Some(report.member.as_ref()?.revision));
        let surveyed = self.every_report.iter().filter_map(|report| Some(report.data.as_ref()?.reach()?.at_most()));
        let first = record.origin.as_ref().map(|origin| origin.first_revision);
        running.chain(surveyed).chain(first).fold(self.backups.highest_revision, i64::max)
    }
}

pub fn lacks_quorum(pass: &Pass<'_>) -> bool {
    matches!(pass.member_wait, Some(Blocker::NoQuorum { .. } | Blocker::DamagedData { .. }))
}

/// A survey reads the whole log, so it is taken only when somebody may have to choose a source.
fn is_survey_wanted(pass: &Pass<'_>) -> bool {
    let Some(stamp) = facts::last_stamp(pass) else { return false };
    let goal = facts::last_record(pass).and_then(Record::recovery).map(|(_, recovery)| &recovery.goal);
    // These keep a member from starting, and so from finding that there is no quorum.
    let is_held_back = matches!(
        pass.member_wait,
        Some(Blocker::RecordMissing { .. } | Blocker::Superseded { .. } | Blocker::ForeignVolume { .. })
    );
    stamp.seal.is_some()
        || lacks_quorum(pass)
        || is_held_back
        || goal.is_some_and(|goal| stamp.member.is_none() || matches!(goal, Goal::Best { .. }))
}

pub fn keep_survey(pass: &mut Pass<'_>) {
    if is_survey_wanted(pass) {
        pass.watch(Source::Survey, WATCHFUL);
    }
}

pub fn volume_report(pass: &mut Pass<'_>) -> Option<VolumeReport> {
    let (claim, stamp) = (facts::held(pass).ok()?, facts::last_stamp(pass)?);
    if !is_survey_wanted(pass) || stamp.cluster != pass.config.cluster {
        return None;
    }
    // Starting or stopping etcd voids both, so a survey beside a stopped unit was taken after the stop.
    let (unit, survey) = (pass.look::<Unit>(WATCHFUL).ok()?, pass.look::<Survey>(WATCHFUL).ok()?);
    let (exit, is_stopped) = if let Unit::Stopped { exit } = unit { (exit.as_ref(), true) } else { (None, false) };
    let copy = if let Some(Disk::Mounted(disk)) = pass.last::<Disk>() { disk.record.as_deref() } else { None };
    Some(VolumeReport {
        identity: stamp.identity.clone(),
        epoch: stamp.epoch.clone(),
        host: claim.address.host().clone(),
        recorded_host: copy.and_then(|copy| copy.berths.get(&claim.berth)).map(|entry| entry.host.clone()),
        is_copy: stamp.volume != claim.volume,
        sealed: stamp.seal.as_ref().filter(|_| is_stopped).map(|seal| seal.request.clone()),
        survey: match member::known_damage(pass, exit) {
            _ if stamp.member.is_none() => Survey::Nothing,
            Some(cause) => Survey::Damage { cause },
            None => survey.clone(),
        },
    })
}
