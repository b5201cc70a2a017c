//! What an agent's report says of versions, space and the maintenance window.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::etcd::EtcdVersion;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UpkeepReport {
    /// `etcd.version` in this agent's config.
    pub wanted_etcd: Option<EtcdVersion>,
    /// The binaries on its volume.
    pub kept_etcd: Vec<EtcdVersion>,
    /// The one that the member runs with.
    pub quota: Option<u64>,
    /// What a defragmentation would leave of the database.
    pub db_used_bytes: Option<u64>,
    /// The NOSPACE alarm is raised.
    pub no_space: bool,
    /// About what a compaction would leave too. Only the leader's agent measures it, and only under that alarm.
    pub live_bytes: Option<u64>,
    /// The revision at which it did.
    pub live_revision: Option<i64>,
    pub filesystem_bytes: Option<u64>,
    /// Absent while the maintenance window is open, or there is none.
    pub window_opens: Option<Timestamp>,
    pub holds_scale_in: bool,
    /// The CORRUPT alarm is raised.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub corrupt: bool,
}

impl UpkeepReport {
    /// Without the figures that move with every write.
    pub(super) fn state(&self) -> impl PartialEq {
        let alarms = (self.no_space, self.corrupt);
        (self.wanted_etcd, &self.kept_etcd, self.quota, alarms, self.live_revision, self.filesystem_bytes)
    }
}
