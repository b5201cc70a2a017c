//! Whether a scratch copy fits on a disk and in memory, with room to spare for whatever else runs there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::config::format_size;

use crate::scratch::on_thread;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// etcd sets two files of its log aside as it starts, and its database grows in steps.
pub const LOG_BYTES: u64 = 160 << 20;
/// What a member's volume keeps free: a tenth, and at least this.
const RESERVE_MIN: u64 = 256 << 20;
/// What the host keeps for the member and the agent.
const MEMORY_RESERVE: u64 = 256 << 20;
/// An empty etcd starts in this.
const MEMORY_MIN: u64 = 96 << 20;

/// The work was not tried, or was given up, and that says nothing about the backups.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(pub String);

#[derive(Clone)]
pub struct Disk {
    pub directory: PathBuf,
    /// A member lives on it.
    pub is_shared: bool,
}

struct Space {
    free: u64,
    reserve: u64,
}

impl Disk {
    pub fn private(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), is_shared: false }
    }

    pub async fn reserve(&self) -> Result<u64> {
        Ok(self.space().await?.reserve)
    }

    async fn space(&self) -> Result<Space> {
        let (directory, is_shared) = (self.directory.clone(), self.is_shared);
        on_thread(move || {
            let (free, size) = free_and_size(&directory)?;
            Ok(Space { free, reserve: if is_shared { RESERVE_MIN.max(size / 10) } else { 0 } })
        })
        .await
    }

    pub async fn require(&self, bytes: u64) -> Result<()> {
        let Space { free, reserve } = self.space().await?;
        let needed = bytes.saturating_add(reserve);
        if free >= needed { Ok(()) } else { Err(self.lacks(needed, free).into()) }
    }

    /// `needed` includes the reserve.
    pub fn lacks(&self, needed: u64, free: u64) -> NoRoom {
        let [needed, free] = [needed, free].map(format_size);
        NoRoom(match self.is_shared {
            true => format!("with room for etcd to grow, it needs {needed} on the volume, which has {free} free"),
            false => format!("it needs {needed} on the disk, which has {free} free"),
        })
    }

    /// Returns when half of the reserve has gone: sizes are estimates, and the member's data grows too.
    pub async fn runs_low(&self) -> NoRoom {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Some(space) = self.space().await.ok().filter(|space| space.free < space.reserve / 2) {
                return NoRoom(format!("only {} of the volume was left for etcd", format_size(space.free)));
            }
        }
    }
}

fn free_and_size(directory: &Path) -> Result<(u64, u64)> {
    let space = nix::sys::statvfs::statvfs(directory).with_context(|| format!("cannot use {}", directory.display()))?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.fragment_size());
    Ok((bytes(space.blocks_available()), bytes(space.blocks())))
}

/// The limit for a scratch etcd: what the config allows, or what the host can spare if that is less.
pub fn memory_limit(allowed: u64) -> Result<u64> {
    let info = std::fs::read_to_string("/proc/meminfo").context("reading /proc/meminfo")?;
    let kibibytes = |line: &str| line.strip_prefix("MemAvailable:")?.trim_end_matches("kB").trim().parse::<u64>().ok();
    let available = info.lines().find_map(kibibytes).context("/proc/meminfo lacks MemAvailable")? << 10;
    Ok(limit(allowed, available)?)
}

fn limit(allowed: u64, available: u64) -> Result<u64, NoRoom> {
    let (spare, least) = (available.saturating_sub(MEMORY_RESERVE), format_size(MEMORY_MIN));
    if allowed < MEMORY_MIN {
        Err(NoRoom(format!("it needs {least} of memory or more; raise `backup.proof_memory`")))
    } else if spare < MEMORY_MIN {
        Err(NoRoom(format!("it needs {least} of memory or more, and the host can spare {}", format_size(spare))))
    } else {
        Ok(allowed.min(spare))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_gets_only_the_memory_that_the_host_can_spare() {
        assert_eq!(limit(1 << 30, 8 << 30).unwrap(), 1 << 30);
        assert_eq!(limit(1 << 30, 512 << 20).unwrap(), 256 << 20);
        assert!(limit(1 << 30, 300 << 20).unwrap_err().0.ends_with("the host can spare 44MiB"));
        assert!(limit(16 << 20, 8 << 30).unwrap_err().0.contains("backup.proof_memory"));
    }
}
