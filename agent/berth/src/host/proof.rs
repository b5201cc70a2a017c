//! The place on the volume where the backups are proven.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::etcd::EtcdVersion;

use super::disk::{BULK_DEADLINE, Queue, Volume, programs_of};
use super::{Machine, files};
use crate::scratch::Programs;

const PROOF: &str = "proof";
/// What has just been killed or cancelled may still make a file or two.
const REMOVAL_TRIES: u32 = 10;
const REMOVAL_GAP: Duration = Duration::from_millis(20);

impl Machine {
    /// An empty directory that etcd's user can enter, and the member's own programs.
    pub async fn make_proof_place(&self, version: EtcdVersion) -> Result<(PathBuf, Programs)> {
        let make = move |volume: &Volume| {
            ensure!(volume.has_programs(version), "the volume has no etcd {version}");
            clear(volume)?;
            files::ensure_directory(&volume.path(PROOF), 0o711).context("making a directory on the volume")
        };
        self.0.disks.on_volume(Queue::Proof, BULK_DEADLINE, make).await?;
        // By name, so that nothing holds the volume open. Once it is unmounted, these lead nowhere.
        let root = self.0.paths.mount_point();
        let programs =
            Programs { directory: root.join(programs_of(version)), owner: Some(self.0.owner()?), limits: None };
        Ok((root.join(PROOF), programs))
    }

    pub async fn clear_proof_place(&self) -> Result<()> {
        self.0.disks.on_volume(Queue::Proof, BULK_DEADLINE, clear).await
    }
}

pub(super) fn clear(volume: &Volume) -> Result<()> {
    let remove = || files::if_present(fs::remove_dir_all(volume.path(PROOF))).map(drop);
    for _ in 1..REMOVAL_TRIES {
        match remove() {
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => std::thread::sleep(REMOVAL_GAP),
            _ => break,
        }
    }
    remove().context("removing the files of a proof")
}
