//! The record and the reports, as duties use them.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::last_stamp;
use super::pace::WATCHFUL;
use crate::model::{Etag, InstanceId, Report, Stamp};
use crate::observe::{BucketRecord, Disk, Inventory, Reports, Usage, Volume};
use crate::plan::Blocker;
use crate::plan::engine::{Flow, Halt, Pass, Timer, act, idle, wait};
use crate::record::{Change, Record, Versions, Wiring};
use crate::step::BucketStep;

/// How long a boot that can do without the record waits for S3's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// The record as the bucket has it now.
#[derive(Clone, Copy)]
pub struct Current<'a> {
    pub record: &'a Arc<Record>,
    etag: &'a Etag,
}

impl Deref for Current<'_> {
    type Target = Record;

    fn deref(&self) -> &Record {
        self.record
    }
}

impl Current<'_> {
    /// A change that the record refuses means that there is nothing to do until the record says something else.
    pub fn change<T>(self, change: Change) -> Flow<T> {
        match self.record.apply(&change) {
            Ok(next) => act(BucketStep::ChangeRecord { change, next: Arc::new(next), expect: self.etag.clone() }),
            Err(_) => idle(),
        }
    }
}

pub fn record<'a>(pass: &mut Pass<'a>, pace: Duration) -> Flow<Current<'a>> {
    match pass.look::<BucketRecord>(pace)? {
        BucketRecord::Present { record, etag } => match last_stamp(pass) {
            Some(stamp) if stamp.identity != record.identity => wait(Blocker::ForeignVolume {
                volume: stamp.volume.clone(),
                holds: "an earlier or later cluster of the same name".to_owned(),
            }),
            _ => Ok(Current { record, etag }),
        },
        BucketRecord::Absent { .. } => wait(Blocker::RecordMissing { evidence: "the cluster has existed".to_owned() }),
        BucketRecord::Unreadable(cause) => wait(Blocker::BadDocument { cause: cause.clone() }),
    }
}

/// The last record seen, in the bucket or else on the volume.
pub fn last_record<'a>(pass: &Pass<'a>) -> Option<&'a Record> {
    match (last_in_bucket(pass), pass.last::<Disk>()) {
        (None, Some(Disk::Mounted(mounted))) => mounted.record.as_deref(),
        (record, _) => record,
    }
}

/// What that record says of etcd's versions.
pub fn last_versions<'a>(pass: &Pass<'a>) -> Option<&'a Versions> {
    last_record(pass)?.etcd.as_ref()
}

fn last_in_bucket<'a>(pass: &Pass<'a>) -> Option<&'a Record> {
    let Some(BucketRecord::Present { record, .. }) = pass.last::<BucketRecord>() else { return None };
    last_stamp(pass).is_none_or(|stamp| !is_outlived(pass, record, stamp)).then_some(record)
}

/// An epoch has been opened since this agent could last read the bucket.
pub fn is_outlived(pass: &Pass<'_>, record: &Record, stamp: &Stamp) -> bool {
    pass.is_blind_to::<BucketRecord>() && stamp.identity == record.identity && stamp.epoch.number > record.epoch.number
}

/// For work that must go on while S3 is down: the last record that the bucket showed, if it has shown one.
pub fn record_if_prompt<'a>(pass: &mut Pass<'a>) -> Flow<Option<&'a Record>> {
    let look = pass.look::<BucketRecord>(pass.config.healing.report_interval);
    match (pass.last::<BucketRecord>(), look) {
        (None, Err(Halt::Looking(source))) if !pass.has_passed(pass.started + FIRST_ANSWER) => {
            Err(Halt::Looking(source))
        }
        _ => Ok(last_in_bucket(pass)),
    }
}

/// Promise 3, as far as the bucket and EC2 can tell: with the record missing, nothing says that the cluster existed.
pub fn never_lived(inventory: &Inventory, has_backups: bool) -> Flow {
    let was_used = |volume: &&Volume| volume.from_snapshot || volume.usage.is_some_and(Usage::has_held_data);
    let evidence = match inventory.volumes.iter().filter(|volume| volume.has_cluster_tag).find(was_used) {
        Some(volume) => format!("{} has held its data", volume.id),
        None if has_backups => "it has backups of the cluster".to_owned(),
        None => return Ok(()),
    };
    wait(Blocker::RecordMissing { evidence })
}

/// A member with other ports than its peers' would seem well, until a majority had them.
pub fn wired_alike(pass: &Pass<'_>, record: Option<&Record>) -> Flow {
    let config = Wiring::of(pass.config);
    let differing = record.and_then(|record| record.wiring).filter(|cluster| *cluster != config);
    differing.map_or(Ok(()), |cluster| wait(Blocker::WiringDiffers { cluster, config }))
}

pub fn unpaused(pass: &Pass<'_>, record: &Record) -> Flow {
    record.pause_at(pass.now.wall).map_or(Ok(()), |pause| wait(Blocker::Paused { until: pause.until }))
}

/// The reports that have been seen to change lately.
pub fn live_reports<'a>(pass: &mut Pass<'a>, pace: Duration) -> Flow<Vec<&'a Report>> {
    let reports = pass.look::<Reports>(pace)?.0.iter().map(Arc::as_ref);
    Ok(reports.filter(|report| pass.memory.is_live(report, pass.now.steady)).collect())
}

/// Whether the instance's report has stood still for `span`, during which the bucket took ours.
pub fn report_is_silent(pass: &mut Pass<'_>, instance: &InstanceId, span: Duration) -> Flow<bool> {
    let pace = (span / 10).max(WATCHFUL);
    let report = pass.look_closely::<Reports>(pace)?.0.iter().find(|report| report.instance == *instance);
    if let Some(Err(fault)) = &pass.memory.published {
        return wait(Blocker::Failed { fault: fault.clone() });
    }
    let interval = report.map_or(Duration::ZERO, |report| Duration::from_millis(report.interval_ms));
    let written = report.map(|report| report.written);
    Ok(pass.steady(Timer::ReportSilent, (instance, written), span.max(interval.saturating_mul(3))))
}
