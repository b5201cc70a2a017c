//! What the members' reports say of their space, and whether a defragmentation can work.

use anyhow::{Context, Result, bail};
use berth_core::config::format_size;
use berth_core::model::{BerthName, Role};
use berth_core::plan::room_to_defragment;
use berth_core::status::{BerthStatus, Status};

/// A little more than etcd's largest request.
const LARGEST_WRITE: u64 = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub berth: BerthName,
    pub file: u64,
    /// What a defragmentation would leave of the file.
    pub used: u64,
    pub quota: u64,
    /// On the volume.
    pub free: u64,
}

impl Space {
    /// The leader's comes last, so that leadership moves once only.
    pub fn of_members(status: &Status) -> Result<Vec<Self>> {
        let mut rows: Vec<_> = status.berths.iter().filter(|row| row.wanted).collect();
        rows.sort_by_key(|row| (row.role == Some(Role::Leader), row.name));
        let unknown = |berth| format!("{berth}'s report does not tell how much room it has; see `berth status`");
        rows.into_iter().map(|row| Self::of(row).with_context(|| unknown(row.name))).collect()
    }

    fn of(row: &BerthStatus) -> Option<Self> {
        let (file, used, quota, free) = (row.db_bytes?, row.db_used_bytes?, row.quota_bytes?, row.free_bytes?);
        Some(Self { berth: row.name, file, used, quota, free })
    }

    /// Whether a file of this size leaves so much of the quota that the next writes do not raise the alarm again.
    pub fn has_quota_for(&self, bytes: u64) -> bool {
        let headroom = (self.quota / 10).max(LARGEST_WRITE).min(self.quota / 2);
        bytes <= self.quota - headroom
    }

    /// After a defragmentation.
    pub fn stays_nearly_full(&self) -> bool {
        self.used > self.quota / 3 * 2
    }

    pub fn ensure_room(&self) -> Result<()> {
        let needed = room_to_defragment(self.used);
        if self.free < needed {
            bail!(
                "{}'s volume has {} free, and etcd would crash with less than {}; delete what is under aside/ on it, or \
                 enlarge it by volume.size or disk.max_size",
                self.berth,
                format_size(self.free),
                format_size(needed)
            );
        }
        Ok(())
    }

    /// One that is worth moving to.
    pub fn larger_quota(&self) -> u64 {
        self.quota.max(self.used).saturating_mul(3).div_ceil(2).checked_next_power_of_two().unwrap_or(u64::MAX)
    }
}
