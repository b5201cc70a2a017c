//! The backups, reduced to the points that they can restore.

use berth_core::model::{BackupPoint, ClusterId, Identity, Size};
use berth_core::observe::{Backups, NewestBackup};

use super::{Bucket, timestamp};
use crate::clock::Millis;
use crate::etcd::EntryId;

#[derive(Clone, Debug)]
pub struct Backup {
    pub point: BackupPoint,
    /// What it really holds.
    pub log: EntryId,
    pub term: u64,
    pub identity: Identity,
    pub cluster_id: ClusterId,
    pub size: Size,
    pub saved: Millis,
    /// A listing does not show that.
    pub damaged: bool,
}

impl Bucket {
    pub fn newest_backup(&self) -> Option<&Backup> {
        self.backups.iter().max_by_key(|backup| (backup.point.epoch.number, backup.point.revision))
    }

    pub fn backup_of(&self, point: &BackupPoint) -> Option<&Backup> {
        self.backups.iter().rfind(|backup| backup.point == *point)
    }

    pub fn list_backups(&self) -> Backups {
        let listed =
            |it: &Backup| NewestBackup { point: it.point.clone(), term: it.term, time: timestamp(it.saved, 0) };
        Backups {
            newest: self.newest_backup().map(listed),
            highest_revision: self.backups.iter().map(|backup| backup.point.revision).max().unwrap_or(0),
        }
    }
}
