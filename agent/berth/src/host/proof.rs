//! The place on the volume where the backups are proven.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::etcd::EtcdVersion;

use super::disk::{BULK_DEADLINE, DATA, Queue, Volume, programs_of};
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
        Ok((self.0.paths.mount_point().join(PROOF), self.programs_on_volume(version)?))
    }

    /// By name, so that nothing holds the volume open. Once it is unmounted, they lead nowhere.
    pub fn programs_on_volume(&self, version: EtcdVersion) -> Result<Programs> {
        let directory = self.0.paths.mount_point().join(programs_of(version));
        Ok(Programs { directory, owner: Some(self.0.owner()?), limits: None })
    }

    /// Makes the place, with hard links to the running member's log and raft snapshots. etcd's tool tidies the
    /// directory that it reads, and so must not be given the member's own.
    pub async fn link_log(&self, version: EtcdVersion) -> Result<(PathBuf, Programs)> {
        let place = self.make_proof_place(version).await?;
        let link = |volume: &Volume| {
            for (folder, ending) in [("member/wal", ".wal"), ("member/snap", ".snap")] {
                let (from, to) = (volume.path(DATA).join(folder), volume.path(PROOF).join(folder));
                fs::create_dir_all(&to)?;
                for name in files::names(&from)?.iter().filter(|name| name.ends_with(ending)) {
                    files::if_present(fs::hard_link(from.join(name), to.join(name)))?;
                }
            }
            Ok(())
        };
        self.0.disks.on_volume(Queue::Proof, BULK_DEADLINE, link).await.map(|()| place)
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
