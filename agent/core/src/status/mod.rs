//! How a cluster is doing, judged from its record and its agents' reports alone.
//!
//! The serialised form of `Status` is the output of `berth status --json`, and so a public format.

mod assess;
mod backups;
mod holders;
mod old_members;
mod quorum;
#[cfg(test)]
mod tests;
mod versions;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::config::ClusterName;
use crate::etcd::EtcdVersion;
use crate::model::{
    BerthName, ClusterId, Contact, InstanceId, MemberId, Reason, Report, Role, Size, Vacancy, VolumeId, Zone,
};
use crate::record::{Finished, Pause, Request, Turn};

pub use backups::{BackupMode, BackupStatus, Point, Restorable};
pub use old_members::OldMemberStatus;
pub use quorum::majority;
pub use versions::{RehearsalStatus, UpgradeStage, UpgradeStatus, VersionStatus};

const FORMAT: u32 = 1;

/// S3 gives times in whole seconds, so an age can be off by one, and a write takes a moment more.
const AGE_SLACK: Duration = Duration::from_secs(2);
const INTERVALS_UNTIL_STALE: u32 = 3;

#[derive(Clone, Debug)]
pub struct AgedReport {
    pub report: Arc<Report>,
    /// By the bucket's clock.
    pub age: Duration,
    /// It was already there when the reader began to wait, so it cannot vouch for what has happened since.
    pub predates_wait: bool,
}

impl AgedReport {
    pub fn is_fresh(&self) -> bool {
        self.age <= self.interval().saturating_mul(INTERVALS_UNTIL_STALE).max(self.due_after())
    }

    /// Its successor should have come by now.
    fn is_overdue(&self) -> bool {
        self.age > self.due_after()
    }

    fn due_after(&self) -> Duration {
        self.interval().saturating_add(AGE_SLACK)
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(self.report.interval_ms)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Status {
    pub format: u32,
    pub cluster: ClusterName,
    pub health: Health,
    pub summary: String,
    /// All that stands between the cluster and `healthy`.
    pub problems: Vec<String>,
    /// What one more failure would do, or what brings writes back.
    pub outlook: Option<String>,
    pub epoch: Option<u64>,
    pub cluster_id: Option<ClusterId>,
    pub size: Option<Size>,
    pub voters: usize,
    pub voters_serving: usize,
    /// Absent without a quorum.
    pub failures_tolerated: Option<usize>,
    pub berths: Vec<BerthStatus>,
    pub zones: Vec<ZoneStatus>,
    /// Instances that report and hold no berth.
    pub spares: Vec<Spare>,
    pub turn: Option<Turn>,
    /// Only while it lasts.
    pub pause: Option<Pause>,
    pub request: Option<Request>,
    pub last_request: Option<Finished>,
    /// Absent when they were not, or could not be, read. They have no say in the health.
    pub clients: Option<Vec<ClientCertificate>>,
    pub backup: BackupStatus,
    /// Absent until the record knows them.
    pub versions: Option<VersionStatus>,
    /// The NOSPACE alarm is raised.
    pub no_space: bool,
    /// Why the members keep their earlier settings of etcd, while a config still has the ones that failed.
    pub failed_settings: Option<String>,
    pub old_members: Vec<OldMemberStatus>,
    pub writes: Writes,
    /// Whether peers replace a silent holder. Absent while no agent says.
    pub fencing: Option<bool>,
    pub fence_after_seconds: Option<u64>,
    /// Whether the agents replace a lost volume.
    pub creates_volumes: Option<bool>,
    /// The CORRUPT alarm is raised.
    pub corrupt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Writes {
    Work,
    /// Under one of etcd's alarms. Reads work.
    Refused,
    Fail,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClientCertificate {
    pub name: String,
    /// Who asked for it. Absent for one from `berth cert issue`.
    pub host: Option<String>,
    pub serial: String,
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// Absent while no agent has published the CAs.
    pub issuer: Option<Issuer>,
}

/// How the CA that signed a certificate stands now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Issuer {
    Current,
    /// It is trusted, and no longer signs.
    Old,
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    /// There is a quorum, and something is amiss.
    Degraded,
    Unavailable,
    Unknown,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Unavailable => "unavailable",
            Self::Unknown => "unknown",
        })
    }
}

/// What only the holder can know is absent once its report is stale.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BerthStatus {
    pub name: BerthName,
    pub wanted: bool,
    pub zone: Option<Zone>,
    /// The last instance to report that it holds the berth.
    pub instance: Option<InstanceId>,
    pub volume: Option<VolumeId>,
    pub endpoint: Option<String>,
    pub member_id: Option<MemberId>,
    pub role: Option<Role>,
    /// Absent when no fresh report says.
    pub serving: Option<bool>,
    pub leaving: bool,
    /// The holder's reason, or, without a holder, that of an instance that wants the berth.
    pub waiting: Option<String>,
    pub waiting_code: Option<String>,
    pub notices: Vec<Reason>,
    pub etcd: Option<EtcdVersion>,
    /// By its holder's config.
    pub wanted_etcd: Option<EtcdVersion>,
    pub revision: Option<i64>,
    pub db_bytes: Option<u64>,
    /// What a defragmentation would leave of that.
    pub db_used_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    /// On its volume.
    pub free_bytes: Option<u64>,
    pub certificates_expire: Option<Timestamp>,
    pub report_age_seconds: Option<u64>,
    pub stale: bool,
    /// Committed entries that its member has yet to apply.
    pub lag: Option<u64>,
    pub filesystem_bytes: Option<u64>,
    /// Of the write-ahead log, in the last five minutes.
    pub fsync_p99_micros: Option<u64>,
    pub cas_expire: Option<Timestamp>,
    /// What is wrong with its member's data.
    pub damage: Option<String>,
    /// Why its holder's last look at EC2 failed.
    pub ec2_fault: Option<String>,
    /// The best that another holder's last call on its member got.
    pub contact: Option<Contact>,
    /// What EC2 tells the serving holders of its volume, while its member is silent and no instance has that.
    pub vacancy: Option<Vacancy>,
    /// Its holder's last report, however old, said that the instance was going down.
    pub said_leaving: bool,
    /// What its holder has in place of `volume`, which the record still names.
    pub other_volume: Option<VolumeId>,
}

/// So many are said to have lost their data that the rest can make no quorum of `voters`.
pub fn too_few_have_data(berths: &[BerthStatus], old: &[OldMemberStatus], voters: usize) -> bool {
    let with_data = berths.iter().filter(|row| row.other_volume.is_none() && row.damage.is_none());
    with_data.count() + old.len() < majority(voters)
}

impl BerthStatus {
    pub fn is_defragmenting(&self) -> bool {
        self.waiting_code.as_deref() == Some("defragmenting")
    }

    /// Its holder's notice with one of these codes.
    pub fn notice(&self, codes: &[&str]) -> Option<&Reason> {
        self.notices.iter().find(|notice| codes.contains(&notice.code.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ZoneStatus {
    pub name: Zone,
    pub voters: usize,
    pub voters_serving: usize,
    /// The voters that serve elsewhere make a quorum.
    pub loss_tolerated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Spare {
    pub instance: InstanceId,
    pub zone: Zone,
    pub wants: Vec<BerthName>,
    pub leaving: bool,
    pub waiting: Option<String>,
    pub waiting_code: Option<String>,
    pub notices: Vec<Reason>,
    pub report_age_seconds: u64,
}

impl Status {
    /// When the bucket cannot be read. That says nothing of etcd, which does not need it.
    pub fn unreachable(cluster: ClusterName, cause: String) -> Self {
        Self {
            format: FORMAT,
            cluster,
            health: Health::Unknown,
            summary: "the bucket cannot be read; etcd may well be serving".to_owned(),
            problems: vec![cause],
            outlook: None,
            epoch: None,
            cluster_id: None,
            size: None,
            voters: 0,
            voters_serving: 0,
            failures_tolerated: None,
            berths: Vec::new(),
            zones: Vec::new(),
            spares: Vec::new(),
            turn: None,
            pause: None,
            request: None,
            last_request: None,
            clients: None,
            backup: BackupStatus::default(),
            versions: None,
            no_space: false,
            failed_settings: None,
            old_members: Vec::new(),
            writes: Writes::Unknown,
            fencing: None,
            fence_after_seconds: None,
            creates_volumes: None,
            corrupt: false,
        }
    }

    /// Healthy, or it would be without the NOSPACE alarm. That must not stand in the way of what may mend it.
    pub fn is_sound(&self) -> bool {
        self.health == Health::Healthy || (self.health == Health::Degraded && self.no_space && self.problems.len() == 1)
    }

    /// One probe that timed out looks like this until the next: something is amiss, and yet every berth has a holder
    /// that reports and stays, and no work is under way.
    pub fn may_mend_at_once(&self) -> bool {
        let is_held = |row: &BerthStatus| row.wanted && row.instance.is_some() && !row.stale && !row.leaving;
        let is_at_work = self.turn.is_some() || self.request.is_some();
        self.cluster_id.is_some() && !self.is_sound() && !is_at_work && self.berths.iter().all(is_held)
    }

    pub fn berth(&self, name: BerthName) -> Option<&BerthStatus> {
        self.berths.iter().find(|berth| berth.name == name)
    }
}
