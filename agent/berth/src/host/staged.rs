//! The volume's folder for the first member of a new epoch, and the rest of what a recovery does on the volume.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{Fault, Staged, Stamp, Stored, Survey};
use berth_core::observe::StagedData;
use berth_core::step::{Done, Outcome};

use super::data::{self, Trouble};
use super::disk::{BULK_DEADLINE, DATA, Queue, Volume, programs_of};
use super::{FILE_DEADLINE, Machine, fault, files};

const STAGED: &str = "staged";
const NOTE: &str = "staged/staged.json";
const STAGED_DATA: &str = "staged/data";
/// Under a look's own deadline.
const SURVEY_DEADLINE: Duration = Duration::from_secs(50);

/// An empty folder for one job's files. The paths are the mount's own, so that other processes can follow them.
pub struct Workshop {
    pub directory: PathBuf,
    /// Where the new member's data is to be left.
    pub staged_data: PathBuf,
    pub programs: PathBuf,
    /// Of the member that is on the volume now.
    pub database_bytes: u64,
}

impl Machine {
    pub async fn survey(&self) -> Result<Survey, Fault> {
        let look = async {
            if !self.0.disks.has_mount()? {
                return Ok(Survey::Nothing);
            }
            let (this, is_running) = (self.0.clone(), self.0.unit.is_running().await?);
            let survey = move |volume: &Volume| Ok(this.surveys.of(&volume.path(DATA), is_running)?);
            self.0.disks.on_volume(Queue::Survey, SURVEY_DEADLINE, survey).await
        };
        look.await.map_err(fault("reading how far etcd's data goes"))
    }

    pub async fn staged(&self) -> Result<StagedData, Fault> {
        let look = async {
            if !self.0.disks.has_mount()? {
                return Ok(StagedData::Absent);
            }
            self.0.disks.on_volume(Queue::Read, FILE_DEADLINE, read_staged).await
        };
        look.await.map_err(fault("looking for staged data"))
    }

    /// Clears away what earlier jobs left. Data that is staged stays, unless `replaces_staged`.
    pub async fn open_workshop(&self, etcd: EtcdVersion, replaces_staged: bool) -> Result<Workshop> {
        // A job that was given up may still have a thread at work in its own folder.
        let name = format!("{STAGED}/work-{:08x}", fastrand::u32(..));
        let root = self.0.paths.mount_point();
        let open = move |volume: &Volume| {
            if replaces_staged {
                discard(volume)?;
            }
            remove_workshops(volume)?;
            // etcd's user must pass through both.
            files::ensure_directory(&volume.path(STAGED), 0o711)?;
            files::ensure_directory(&volume.path(&name), 0o711)?;
            let (staged_data, programs) = (root.join(STAGED_DATA), root.join(programs_of(etcd)));
            let database_bytes = data::database_bytes(&volume.path(DATA))?;
            Ok(Workshop { directory: root.join(name), staged_data, programs, database_bytes })
        };
        self.0.disks.on_volume(Queue::Bulk, BULK_DEADLINE, open).await
    }

    pub async fn free_bytes(&self) -> Result<u64> {
        self.0.disks.on_volume(Queue::Read, FILE_DEADLINE, |volume| Ok(volume.free_bytes()?)).await
    }

    /// With `staged`, the data that the job has left counts from now on.
    pub async fn close_workshop(&self, staged: Option<Staged>) -> Result<()> {
        let close = move |volume: &Volume| {
            remove_workshops(volume)?;
            Ok(staged.map_or(Ok(()), |staged| files::replace(&volume.path(NOTE), &staged.encode(), 0o644))?)
        };
        self.0.disks.on_volume(Queue::Bulk, BULK_DEADLINE, close).await
    }

    /// Copies the stopped member's data to `target`, so that etcd takes all of its log. The inner error is damage.
    pub async fn salvage(&self, target: PathBuf) -> Result<Result<(), String>> {
        self.0.require_stopped().await?;
        let copy = move |volume: &Volume| match data::copy_with_log_committed(&volume.path(DATA), &target) {
            Err(Trouble::Io(error)) => Err(error).context("copying etcd's data"),
            Err(Trouble::Damage(what)) => Ok(Err(what)),
            Ok(()) => Ok(Ok(())),
        };
        self.0.disks.on_volume(Queue::Bulk, BULK_DEADLINE, copy).await
    }

    pub async fn install_staged(&self, stamp: Arc<Stamp>) -> Outcome {
        let work = async {
            self.0.require_stopped().await?;
            // How the old member died says nothing of the new.
            self.0.unit.withdraw().await?;
            self.0.write(move |volume| install(volume, &stamp)).await
        };
        work.await.map(|()| Done::Plain).map_err(fault("putting the staged data in place"))
    }

    pub async fn discard_staged(&self) -> Outcome {
        let discarded = self.0.disks.on_volume(Queue::Bulk, BULK_DEADLINE, discard).await;
        discarded.map(|()| Done::Plain).map_err(fault("discarding the staged data"))
    }
}

fn read_staged(volume: &Volume) -> Result<StagedData> {
    Ok(match files::read(&volume.path(NOTE))?.map(|bytes| Staged::decode(&bytes)) {
        Some(Ok(staged)) => StagedData::Ready(Box::new(staged)),
        _ if volume.path(STAGED).try_exists()? => StagedData::Partial,
        _ => StagedData::Absent,
    })
}

/// The note outlasts the move, so a repeat after a crash can tell the new data from the old.
fn install(volume: &Volume, stamp: &Stamp) -> Result<()> {
    let is_ready = matches!(read_staged(volume)?, StagedData::Ready(it) if it.staging.epoch == stamp.epoch);
    ensure!(is_ready, "nothing is staged for epoch {}", stamp.epoch.number);
    if volume.path(STAGED_DATA).try_exists()? {
        volume.set_data_aside()?;
        fs::rename(volume.path(STAGED_DATA), volume.path(DATA))?;
        files::sync_parent(&volume.path(STAGED_DATA))?;
        files::sync_parent(&volume.path(DATA))?;
    }
    // Without the staged data, the old member's must not pass for it.
    ensure!(data::member_of(&volume.path(DATA))? == stamp.member, "the staged data is gone");
    volume.write_stamp(stamp)
}

/// The note goes first, so that half a folder never counts.
fn discard(volume: &Volume) -> Result<()> {
    files::remove(&volume.path(NOTE))?;
    files::if_present(fs::remove_dir_all(volume.path(STAGED)))?;
    Ok(())
}

fn remove_workshops(volume: &Volume) -> Result<()> {
    let folder = volume.path(STAGED);
    for name in files::names(&folder)?.iter().filter(|name| name.starts_with("work-")) {
        fs::remove_dir_all(folder.join(name))?;
    }
    Ok(())
}
