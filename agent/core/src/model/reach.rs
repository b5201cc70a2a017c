//! How far a copy of the data goes, so that copies can be ranked without starting etcd on any.

use serde::{Deserialize, Serialize};

use super::{ClusterId, Epoch, Host, Identity, MemberId, Token};

/// One revision of one epoch in the backups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupPoint {
    pub epoch: Epoch,
    pub revision: i64,
    /// For a point that was named by a time: take users and roles from a full snapshot that is no later than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    pub epoch: u64,
    /// The last that is surely there, and was committed.
    pub revision: i64,
    /// Raft's: of a log's last entry, or as the backups last saw it.
    pub term: u64,
    /// Absent for the backups.
    pub log: Option<LogEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    pub index: u64,
    /// Requests in the log that the database has not taken in. Each makes one revision at most.
    pub unapplied: u64,
}

impl Reach {
    /// The last revision that it may turn out to hold.
    pub fn at_most(self) -> i64 {
        self.revision.saturating_add_unsigned(self.log.map_or(0, |log| log.unapplied))
    }

    /// Whether it may hold an acknowledged write that `other` lacks, and holds no history that lost against `other`'s.
    pub fn may_exceed(self, other: Self) -> bool {
        match (self.log, other.log) {
            _ if self.epoch != other.epoch => self.epoch > other.epoch,
            (Some(ours), Some(theirs)) => (self.term, ours.index) > (other.term, theirs.index),
            // The end of a deposed leader's log was never committed, and the revisions went to other writes.
            (Some(_), None) if self.term >= other.term => self.at_most() > other.revision,
            (None, Some(_)) => self.revision > other.revision && !other.may_exceed(self),
            _ => self.revision > other.revision,
        }
    }
}

/// What a holder says of its volume while the cluster lacks quorum or is being recovered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeReport {
    pub identity: Identity,
    pub epoch: Epoch,
    /// Where the berth is now, which the record may not know.
    pub host: Host,
    /// Where the volume's copy of the record has the berth. It tells of a move when the record itself is lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_host: Option<Host>,
    /// The stamp names another volume.
    pub is_copy: bool,
    /// The request that the stamp is sealed for. etcd had stopped before `survey` was taken.
    pub sealed: Option<Token>,
    pub survey: Survey,
}

/// What etcd's data directory holds, by its files alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "holds", rename_all = "lowercase")]
pub enum Survey {
    Nothing,
    Damage { cause: String },
    Data(DataSurvey),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataSurvey {
    pub cluster_id: ClusterId,
    pub revision: i64,
    pub term: u64,
    pub log: LogEnd,
    /// The voters as last committed, and then after each later change in the log.
    pub voters: Vec<Vec<MemberId>>,
    pub db_bytes: u64,
}

impl VolumeReport {
    pub fn data(&self) -> Option<&DataSurvey> {
        if let Survey::Data(data) = &self.survey { Some(data) } else { None }
    }

    pub fn reach(&self) -> Option<Reach> {
        let DataSurvey { revision, term, log, .. } = *self.data()?;
        Some(Reach { epoch: self.epoch.number, revision, term, log: Some(log) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(revision: i64, term: u64, index: u64, unapplied: u64) -> Reach {
        Reach { epoch: 1, revision, term, log: Some(LogEnd { index, unapplied }) }
    }

    fn backups(revision: i64, term: u64) -> Reach {
        Reach { epoch: 1, revision, term, log: None }
    }

    #[track_caller]
    fn assert_ahead(better: Reach, worse: Reach) {
        assert!(better.may_exceed(worse) && !worse.may_exceed(better));
    }

    #[test]
    fn logs_rank_as_raft_ranks_them_and_a_later_epoch_wins() {
        assert_ahead(volume(10, 3, 20, 5), volume(14, 3, 19, 0));
        assert_ahead(volume(10, 4, 20, 0), volume(10, 3, 90, 70));
        assert_ahead(Reach { epoch: 2, ..backups(5, 1) }, volume(99, 9, 99, 0));
    }

    #[test]
    fn a_log_counts_against_the_backups_unless_its_leader_was_deposed() {
        assert_ahead(volume(10, 3, 20, 5), backups(12, 3));
        assert_ahead(backups(12, 4), volume(10, 3, 20, 5));
        assert_ahead(volume(13, 3, 20, 0), backups(12, 4));
        assert_ahead(backups(16, 3), volume(10, 3, 20, 5));
    }

    #[test]
    fn equal_copies_exceed_neither() {
        let (volume, backups) = (volume(12, 3, 20, 0), backups(12, 3));
        assert!(!volume.may_exceed(backups) && !backups.may_exceed(volume) && !volume.may_exceed(volume));
    }
}
