//! What only a restore or a recovery looks at.

use jiff::Timestamp;

use crate::model::{BackupPoint, Staged};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backups {
    /// The last point that an unbroken chain reaches, in the latest epoch that has one.
    pub newest: Option<NewestBackup>,
    /// The last revision in any object, restorable or not.
    pub highest_revision: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewestBackup {
    pub point: BackupPoint,
    pub term: u64,
    pub time: Timestamp,
}

/// The volume's folder for the first member of a new epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StagedData {
    /// Also when no volume is mounted.
    Absent,
    /// What a job left unfinished.
    Partial,
    Ready(Box<Staged>),
}
