//! What one agent sees and why it waits. Agents and the CLI read each other's from the bucket.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    BackupReport, BerthName, ClusterId, ContactReport, InstanceId, MemberId, SetupReport, Stored, UpkeepReport,
    UsageReport, VolumeId, VolumeReport, Zone,
};
use crate::etcd::EtcdVersion;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub instance: InstanceId,
    pub zone: Zone,
    pub agent_version: String,
    /// By the writer's clock. Readers use it only to see that the report has changed.
    pub written: Timestamp,
    /// The longest that the writer lets pass before its next report.
    pub interval_ms: u64,
    /// The berth that this instance holds.
    pub berth: Option<BerthName>,
    pub volume: Option<VolumeId>,
    /// The member whose data is on that volume, whether or not it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamped: Option<MemberId>,
    /// Absent while the volume is not mounted, or is failing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<VolumeReport>,
    /// The berths that it would claim if they came free. A leaver waits for this.
    pub wants: Vec<BerthName>,
    /// The instance is on its way out.
    pub leaving: bool,
    /// What the local member said of itself, if it answered.
    pub member: Option<MemberReport>,
    /// Every member of the cluster, as this agent last found them.
    pub peers: Vec<PeerReport>,
    /// A digest of the CAs that the running etcd trusts.
    pub trust: Option<String>,
    /// The generation of the CAs that issued its certificates.
    pub keys_generation: Option<u64>,
    pub certificates_expire: Option<Timestamp>,
    /// What keeps this instance from serving, or from leaving.
    pub waiting: Option<Reason>,
    /// Waits that do not: a signal that fails, a repair that is held back.
    pub notices: Vec<Reason>,
    /// Absent from a release that takes no backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupReport>,
    /// Absent from a release that neither upgrades nor defragments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upkeep: Option<UpkeepReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<UsageReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<SetupReport>,
    /// One for each member's address, its own included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contacts: Vec<ContactReport>,
    /// How many committed entries its member had yet to apply, when all members were last asked at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// When the first of the CAs that issued its certificates ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cas_expire: Option<Timestamp>,
    /// What is wrong with its member's data, until that is set aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
    /// Why its last look at EC2 failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ec2_fault: Option<String>,
    /// The berths whose volumes no instance had at that look.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vacancies: BTreeMap<BerthName, Vacancy>,
    /// The actions that IAM has refused it in the last minutes, also those on which nothing waits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
}

/// What has become of a berth's volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vacancy {
    Free,
    Gone,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberReport {
    pub id: MemberId,
    pub cluster_id: ClusterId,
    pub role: Role,
    /// It is a voter at its berth's address, and a linearizable read has just gone through it.
    pub serving: bool,
    pub etcd: EtcdVersion,
    pub revision: i64,
    pub applied_index: u64,
    pub db_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerReport {
    pub id: MemberId,
    pub berth: Option<BerthName>,
    pub learner: bool,
    /// A linearizable read went through it. Absent when it has not been tried yet.
    pub serving: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    Learner,
}

/// A `Blocker` as it is stored. It is text so that any release can show any other's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: String,
    pub message: String,
}

impl Report {
    /// Whether its wait, or one of its notices, has this code.
    pub fn says(&self, code: &str) -> bool {
        self.waiting.iter().chain(&self.notices).any(|reason| reason.code == code)
    }

    /// Whether a reader would act alike on both. Figures that move with every write do not count.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let state = |member: &MemberReport| (member.id, member.role, member.serving, member.etcd);
        (self.berth, &self.volume, self.stamped, &self.wants, self.leaving)
            == (other.berth, &other.volume, other.stamped, &other.wants, other.leaving)
            && self.member.as_ref().map(state) == other.member.as_ref().map(state)
            && (&self.peers, &self.trust, self.keys_generation) == (&other.peers, &other.trust, other.keys_generation)
            && (&self.data, self.free_bytes.is_some()) == (&other.data, other.free_bytes.is_some())
            && (&self.waiting, &self.notices) == (&other.waiting, &other.notices)
            && self.backup.as_ref().map(BackupReport::state) == other.backup.as_ref().map(BackupReport::state)
            && self.upkeep.as_ref().map(UpkeepReport::state) == other.upkeep.as_ref().map(UpkeepReport::state)
    }

    pub fn wanted_etcd(&self) -> Option<EtcdVersion> {
        self.upkeep.as_ref()?.wanted_etcd
    }
}

impl Stored for Report {
    const WHAT: &'static str = "report";
    const FORMAT: u32 = 1;
}
