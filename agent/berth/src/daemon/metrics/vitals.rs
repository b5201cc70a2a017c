//! What the main loop knows, as one plain value for whatever reports on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::model::{MemberReport, Moment, Now, Reason, Report, Role, UpkeepReport, WriterReport};
use berth_core::observe::{BucketRecord, Inventory, Usage, VolumeState};
use berth_core::plan::Agent;
use berth_core::record::Record;
use berth_core::step::{Done, EtcdStep, HostStep, MemberHash, Outcome, Step};
use jiff::Timestamp;
use tokio::sync::watch;

/// `WatchdogSec` in berth.service. The loop runs at least every five seconds.
const LIVE_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Vitals {
    /// As of the loop's last pass, whether or not the bucket has it.
    pub report: Report,
    /// The last that the bucket showed.
    pub record: Option<Arc<Record>>,
    pub(super) taken: Instant,
    pub(super) phase_since: Instant,
    pub(super) volumes: Option<Volumes>,
    pub(super) history: History,
}

/// Where EC2's volumes and the record disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Volumes {
    pub missing: usize,
    pub stray: usize,
}

/// What has happened since this run of the agent began.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    pub etcd_starts: u64,
    pub hash_mismatches: u64,
    pub defrag_took: Option<Duration>,
    pub restore_took: Option<Duration>,
}

impl Vitals {
    /// Whether the loop still runs, so that the rest may be believed.
    pub fn is_live(&self) -> bool {
        self.taken.elapsed() < LIVE_FOR
    }

    pub fn is_serving(&self) -> bool {
        self.member().is_some_and(|member| member.serving)
    }

    pub fn leads(&self) -> bool {
        self.member().is_some_and(|member| member.role == Role::Leader)
    }

    /// Absent without quorum.
    pub fn failures_tolerated(&self) -> Option<u64> {
        self.voters().map(|(all, serving)| serving.saturating_sub(all / 2 + 1))
    }

    pub fn no_space(&self) -> bool {
        self.upkeep().is_some_and(|upkeep| upkeep.no_space)
    }

    pub fn is_corrupt(&self) -> bool {
        self.upkeep().is_some_and(|upkeep| upkeep.corrupt)
    }

    /// Only from the writer, and only while its chain is whole.
    pub fn backup_lag(&self) -> Option<Duration> {
        self.writer()?.complete_until.map(|until| between(until, self.report.written))
    }

    /// From 0 to 1.
    pub fn quota_used(&self) -> Option<f64> {
        share(self.member()?.db_bytes, self.upkeep()?.quota?)
    }

    /// From 0 to 1.
    pub fn disk_used(&self) -> Option<f64> {
        share(self.report.free_bytes?, self.upkeep()?.filesystem_bytes?).map(|free| 1.0 - free)
    }

    pub(super) fn member(&self) -> Option<&MemberReport> {
        self.report.member.as_ref()
    }

    pub(super) fn upkeep(&self) -> Option<&UpkeepReport> {
        self.report.upkeep.as_ref()
    }

    pub(super) fn writer(&self) -> Option<&WriterReport> {
        self.report.backup.as_ref()?.writer.as_ref()
    }

    /// All, and those that serve. Only a member with quorum lists its peers.
    pub(super) fn voters(&self) -> Option<(u64, u64)> {
        let voters = || self.report.peers.iter().filter(|peer| !peer.learner);
        let serving = voters().filter(|peer| peer.serving == Some(true)).count();
        (serving > 0).then(|| (voters().count() as u64, serving as u64))
    }

    /// The waits that do not keep the instance from serving, with the backups' troubles.
    pub(super) fn notices(&self) -> impl Iterator<Item = &Reason> {
        let (writer, proof) = (self.writer(), self.report.backup.as_ref().and_then(|backup| backup.proof.as_ref()));
        let copy = writer.and_then(|writer| writer.copy.as_ref());
        let troubles = [writer.map(|it| &it.trouble), copy.map(|it| &it.trouble), proof.map(|it| &it.trouble)];
        self.report.notices.iter().chain(troubles.into_iter().flatten().flatten())
    }

    pub(super) fn phase(&self) -> &'static str {
        phase(&self.report)
    }
}

fn phase(report: &Report) -> &'static str {
    match (report.berth, &report.member) {
        _ if report.leaving => "leaving",
        (None, _) => "claiming",
        (_, None) => "holding",
        (_, Some(member)) if member.serving => "serving",
        (_, Some(member)) if member.role == Role::Learner => "learning",
        (_, Some(_)) => "running",
    }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// Zero if a clock was set back.
pub(super) fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// The main loop's end. Nothing that it does can wait.
#[derive(Default)]
pub struct Meter {
    vitals: watch::Sender<Option<Vitals>>,
    history: History,
    defrag_began: Option<Moment>,
    /// When the recovery that the record showed last was asked for. The record drops that when the epoch opens.
    recovery_asked: Option<Timestamp>,
}

impl Meter {
    /// It has no value until the loop's first pass.
    pub fn subscribe(&self) -> watch::Receiver<Option<Vitals>> {
        self.vitals.subscribe()
    }

    pub fn take_vitals(&mut self, agent: &mut Agent, now: Now) {
        let report = agent.report(now);
        let record = match agent.last::<BucketRecord>() {
            Some(BucketRecord::Present { record, .. }) => Some(record.clone()),
            _ => None,
        };
        record.iter().for_each(|record| self.time_recovery(record));
        let volumes = record.as_deref().zip(agent.last::<Inventory>()).map(|(record, seen)| volumes(record, seen));
        let taken = Instant::now();
        let unchanged = |last: &Vitals| (last.phase() == phase(&report)).then_some(last.phase_since);
        let phase_since = self.vitals.borrow().as_ref().and_then(unchanged).unwrap_or(taken);
        self.vitals.send_replace(Some(Vitals { report, record, taken, phase_since, volumes, history: self.history }));
    }

    pub fn began(&mut self, step: &Step, now: Moment) {
        if matches!(step, Step::Etcd(EtcdStep::Defragment { .. })) {
            self.defrag_began = Some(now);
        }
    }

    pub fn stepped(&mut self, step: &Step, outcome: &Outcome, now: Moment) {
        match (step, outcome) {
            (Step::Host(HostStep::StartEtcd { .. }), Ok(_)) => self.history.etcd_starts += 1,
            (Step::Etcd(EtcdStep::Defragment { .. }), Ok(_)) => {
                self.history.defrag_took = self.defrag_began.map(|began| now.since(began));
            }
            (_, Ok(Done::Hashes(hashes))) if any_differ(hashes) => self.history.hash_mismatches += 1,
            _ => {}
        }
    }

    fn time_recovery(&mut self, record: &Record) {
        let asked = std::mem::replace(&mut self.recovery_asked, record.recovery().map(|(request, _)| request.at));
        if let Some((asked, origin)) = asked.zip(record.origin.as_ref()).filter(|(asked, origin)| origin.at > *asked) {
            self.history.restore_took = Some(between(asked, origin.at));
        }
    }
}

fn any_differ(hashes: &[MemberHash]) -> bool {
    let differ =
        |one: &MemberHash, other: &MemberHash| one.compact_revision == other.compact_revision && one.hash != other.hash;
    hashes.iter().any(|one| hashes.iter().any(|other| differ(one, other)))
}

fn volumes(record: &Record, inventory: &Inventory) -> Volumes {
    let existing = || inventory.volumes.iter().filter(|volume| volume.state != VolumeState::Gone);
    let current = record.wanted_berths().filter_map(|berth| record.volume_of(berth));
    let used = existing().filter(|volume| volume.has_cluster_tag && volume.usage == Some(Usage::Used));
    Volumes {
        missing: current.filter(|id| !existing().any(|volume| volume.id == **id)).count(),
        stray: used.filter(|volume| !record.has_used(&volume.id)).count(),
    }
}

#[cfg(test)]
mod tests {
    use berth_core::model::{Fault, FaultKind, MemberId};

    use super::*;

    #[test]
    fn only_hashes_of_one_history_can_differ() {
        let mut meter = Meter::default();
        let mut compare = |hashes: &[(u32, i64)]| {
            let hash = |&(hash, compact_revision)| MemberHash { member: MemberId(1), hash, compact_revision };
            let step = EtcdStep::Hash { members: Vec::new(), revision: 1 }.into();
            meter.stepped(&step, &Ok(Done::Hashes(hashes.iter().map(hash).collect())), Moment(0));
            meter.stepped(&step, &Err(Fault::new(FaultKind::Undecided, "hashing", "timed out")), Moment(0));
            meter.history.hash_mismatches
        };
        assert_eq!(compare(&[(7, 1), (7, 1), (8, 2)]), 0);
        assert_eq!(compare(&[(7, 1), (9, 2), (8, 1)]), 1);
    }
}
