//! How the backups stand. They have no say in the health: a cluster whose backups fail still serves.

use jiff::Timestamp;
use serde::Serialize;

use super::AgedReport;
use super::holders::Holders;
use crate::model::{BackupReport, BerthName, Reason, Report, Role, SnapshotReport};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct BackupStatus {
    /// Absent while no holder reports.
    pub mode: Option<BackupMode>,
    /// The berth whose agent writes the backups. The figures up to `copy_revision` are from its report.
    pub writer: Option<BerthName>,
    pub saved_revision: Option<i64>,
    pub behind_revisions: Option<u64>,
    /// Every write before this time is in the bucket.
    pub complete_until: Option<Timestamp>,
    /// From then to that report.
    pub behind_seconds: Option<u64>,
    pub last_snapshot: Option<SnapshotReport>,
    pub taking_snapshot: bool,
    /// The newest that the second bucket has.
    pub copy_revision: Option<i64>,
    /// The one berth whose agent may prove the backups now.
    pub prover: Option<BerthName>,
    pub proving: bool,
    pub notices: Vec<Reason>,
    /// Oldest first. Absent when the backups were not, or could not be, listed.
    pub restorable: Option<Vec<Restorable>>,
    pub last_proof: Option<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BackupMode {
    /// The agents are of a release without backups.
    Unsupported,
    Off,
    On,
}

/// Every revision from one point to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Restorable {
    pub epoch: u64,
    pub from: Point,
    pub to: Point,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Point {
    pub revision: i64,
    pub time: Timestamp,
}

impl BackupMode {
    fn of(report: &Report) -> Self {
        match report.backup {
            None => Self::Unsupported,
            Some(BackupReport { enabled: false, .. }) => Self::Off,
            Some(_) => Self::On,
        }
    }
}

fn role(report: &Report) -> Option<Role> {
    report.member.as_ref().map(|member| member.role)
}

impl BackupStatus {
    pub(super) fn assess(holders: &Holders<'_>) -> Self {
        let serving = holders.fresh().filter(|(_, aged)| holders.says_it_serves(aged));
        // A leader that has just been replaced may still have a fresh report.
        let leaders = serving.clone().filter(|(_, aged)| role(&aged.report) == Some(Role::Leader));
        let leader = leaders.min_by_key(|(_, aged)| aged.age);
        let best = holders.fresh().map(|(_, aged)| BackupMode::of(&aged.report)).max();
        let mut status =
            Self { mode: leader.map(|(_, aged)| BackupMode::of(&aged.report)).or(best), ..Self::default() };
        let writes = |aged: &AgedReport| aged.report.backup.as_ref()?.writer.as_ref().map(|it| it.trouble.is_none());
        let stand_in =
            serving.clone().find(|(_, aged)| role(&aged.report) == Some(Role::Follower) && writes(aged) == Some(true));
        if let Some((berth, aged)) = stand_in.filter(|_| leader.is_none_or(|(_, aged)| writes(aged) != Some(true))) {
            status.mode = Some(BackupMode::On);
            status.hear_writer(berth, &aged.report);
            let message = format!("{berth} writes the backups in place of the leader's agent");
            status.notices.push(Reason { code: "backup_stand_in".into(), message });
        } else if let Some((berth, aged)) = leader {
            status.hear_writer(berth, &aged.report);
            if best == Some(BackupMode::On) && status.mode != best {
                let message = format!("none are written while {berth} leads, since its agent takes none");
                status.notices.push(Reason { code: "leader_takes_no_backups".into(), message });
            }
        }

        let proof = |aged: &AgedReport| aged.report.backup.as_ref()?.proof.clone();
        let may_prove = |report: &Report| {
            let is_alone = report.peers.iter().filter(|peer| !peer.learner).count() <= 1;
            BackupMode::of(report) == BackupMode::On
                && !report.leaving
                && (role(report) == Some(Role::Follower) || is_alone)
        };
        let is_proving = |aged: &AgedReport| proof(aged).is_some_and(|proof| proof.running);
        let able = serving.filter(|(_, aged)| may_prove(&aged.report));
        if let Some((berth, aged)) = able.min_by_key(|(berth, aged)| (!is_proving(aged), *berth)) {
            (status.prover, status.proving) = (Some(berth), is_proving(aged));
        }
        status.notices.extend(holders.fresh().filter_map(|(berth, aged)| Some(from(berth, &proof(aged)?.trouble?))));
        status
    }

    fn hear_writer(&mut self, berth: BerthName, report: &Report) {
        let Some(writer) = report.backup.as_ref().and_then(|backup| backup.writer.as_ref()) else { return };
        let lag = |newest: i64, saved: i64| u64::try_from(newest.saturating_sub(saved)).unwrap_or(0);
        self.writer = Some(berth);
        (self.saved_revision, self.complete_until) = (writer.saved_revision, writer.complete_until);
        self.behind_revisions =
            report.member.as_ref().zip(writer.saved_revision).map(|(own, at)| lag(own.revision, at));
        // Both times are by the writer's clock.
        self.behind_seconds = writer.complete_until.map(|until| lag(report.written.duration_since(until).as_secs(), 0));
        (self.last_snapshot, self.taking_snapshot) = (writer.last_snapshot, writer.taking_snapshot);
        self.copy_revision = writer.copy.as_ref().and_then(|copy| copy.saved_revision);
        let troubles = writer.trouble.iter().chain(writer.copy.iter().filter_map(|copy| copy.trouble.as_ref()));
        self.notices.extend(troubles.map(|trouble| from(berth, trouble)));
    }
}

fn from(berth: BerthName, trouble: &Reason) -> Reason {
    Reason { code: trouble.code.clone(), message: format!("{berth}: {}", trouble.message) }
}
