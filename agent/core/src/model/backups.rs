//! What an agent's report says of the backups.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Reason;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupReport {
    /// `backup.enabled` in this agent's config.
    pub enabled: bool,
    /// Only from the agent that writes the backups.
    pub writer: Option<WriterReport>,
    /// Only from an agent that has something to say about proving them.
    pub proof: Option<ProofReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WriterReport {
    /// The newest revision that the bucket can restore. Absent until the epoch has a full snapshot.
    pub saved_revision: Option<i64>,
    /// Every write before this time, by the writer's clock, is in the bucket. It moves on while the cluster is idle.
    pub complete_until: Option<Timestamp>,
    pub last_snapshot: Option<SnapshotReport>,
    /// A full snapshot is being taken.
    pub taking_snapshot: bool,
    pub trouble: Option<Reason>,
    /// Absent without a second bucket.
    pub copy: Option<CopyReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotReport {
    pub revision: i64,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyReport {
    /// The newest revision that the second bucket can restore.
    pub saved_revision: Option<i64>,
    pub trouble: Option<Reason>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProofReport {
    pub running: bool,
    /// Why the last proof was skipped, or could not be finished.
    pub trouble: Option<Reason>,
}

impl BackupReport {
    /// Without the figures that move with every segment.
    pub(super) fn state(&self) -> impl PartialEq {
        let writer = self.writer.as_ref().map(|writer| {
            let copy = writer.copy.as_ref().map(|copy| &copy.trouble);
            (writer.saved_revision.is_some(), writer.last_snapshot, &writer.trouble, copy)
        });
        (self.enabled, writer, &self.proof)
    }
}
