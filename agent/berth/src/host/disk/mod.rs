//! The claimed volume, from its block device to its files, with a deadline on everything that touches it.

pub mod aside;
mod device;
mod filesystem;
mod growth;
mod inspect;
mod peek;
mod volume;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::{Config, Filesystem};
use berth_core::model::{DeviceName, VolumeId};
use berth_core::observe::{Content, Disk, DiskHealth};
use berth_core::step::Done;

use self::device::Device;
pub use self::device::DeviceNumber;
pub use self::filesystem::Broken;
use self::volume::KnownKeys;
pub use self::volume::{DATA, Volume, programs_of};
use super::Paths;
use super::worker::{Overdue, Worker};

const LOOK_DEADLINE: Duration = Duration::from_secs(5);
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(30);
const DETACH_DEADLINE: Duration = Duration::from_secs(1);
/// For work that grows with the volume or its data.
pub const BULK_DEADLINE: Duration = Duration::from_secs(600);

/// Each device has one worker for each of these, so that a hung device blocks no other, and a copy no look.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Inspecting, formatting, mounting, growing and unmounting, which must not overlap.
    Device,
    Detach,
    Read,
    Write,
    Bulk,
    Probe,
    Proof,
    Survey,
}

struct Inspection {
    device: Device,
    content: Content,
    at: Instant,
}

impl Inspection {
    /// Only a person changes an unmounted device behind the agent's back, but a read error may pass at any moment.
    fn is_fresh(&self) -> bool {
        let seconds = if matches!(self.content, Content::Unreadable { .. }) { 1 } else { 10 };
        self.at.elapsed() < Duration::from_secs(seconds)
    }
}

pub struct Disks {
    paths: Paths,
    label: String,
    probe_deadline: Duration,
    /// As of the last look. Steps name no volume, or not the device name that Xen needs.
    focus: Mutex<Option<(VolumeId, DeviceName)>>,
    inspection: Mutex<Option<Inspection>>,
    keys: Mutex<KnownKeys>,
    workers: Mutex<HashMap<(DeviceNumber, Queue), Worker>>,
}

/// These locks guard plain values, which a panic cannot leave half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Disks {
    pub fn new(paths: Paths, config: &Config) -> Self {
        Self {
            paths,
            label: filesystem::label(&config.cluster),
            probe_deadline: config.disk.probe_deadline,
            focus: Mutex::default(),
            inspection: Mutex::default(),
            keys: Mutex::default(),
            workers: Mutex::default(),
        }
    }

    fn worker(&self, device: DeviceNumber, queue: Queue) -> Worker {
        locked(&self.workers).entry((device, queue)).or_default().clone()
    }

    fn mounted(&self) -> Result<Option<DeviceNumber>> {
        device::mounted_at(&self.paths.mount_point())
    }

    pub fn has_mount(&self) -> Result<bool> {
        Ok(self.mounted()?.is_some())
    }

    fn device_in_focus(&self) -> Result<Option<Device>> {
        let focus = locked(&self.focus).clone();
        focus.map_or(Ok(None), |(volume, requested)| device::find(&self.paths, &volume, &requested))
    }

    pub async fn look(self: &Arc<Self>, focus: Option<(VolumeId, DeviceName)>) -> Result<Disk> {
        locked(&self.focus).clone_from(&focus);
        let mounted = self.mounted()?;
        // A volume that was torn away may come back as a new device. It is of no use until the stale mount has gone.
        let device = self.device_in_focus()?.filter(|device| mounted.is_none_or(|number| number == device.number));
        let Some(device) = device else {
            self.forget_content();
            let mut others: Vec<_> = device::ebs_volumes(&self.paths)?.into_iter().map(|(volume, _)| volume).collect();
            others.retain(|other| focus.as_ref().is_none_or(|(volume, _)| volume != other));
            return Ok(Disk::Absent { still_mounted: mounted.is_some(), others });
        };
        if mounted.is_none()
            && let Some(content) = self.content(&device).await?
        {
            return Ok(Disk::Unmounted { device: device.path, content });
        }
        self.forget_content();
        let (this, path) = (self.clone(), device.path);
        let describe = move |volume: &Volume| {
            let mut keys = locked(&this.keys).take();
            let mounted = volume.describe(&path, &mut keys);
            *locked(&this.keys) = keys;
            mounted
        };
        self.on_device(device.number, Queue::Read, LOOK_DEADLINE, describe).await.map(Disk::Mounted)
    }

    /// `None` when the device was mounted while this waited.
    async fn content(self: &Arc<Self>, device: &Device) -> Result<Option<Content>> {
        if let Some(known) = locked(&self.inspection).as_ref().filter(|it| it.device == *device && it.is_fresh()) {
            return Ok(Some(known.content.clone()));
        }
        let (this, worker, device) = (self.clone(), self.worker(device.number, Queue::Device), device.clone());
        let inspect = move || {
            if this.mounted()? == Some(device.number) {
                return Ok(None);
            }
            let content = inspect::inspect(&device.path, &this.label)?;
            this.confirm(&device)?;
            *locked(&this.inspection) = Some(Inspection { device, content: content.clone(), at: Instant::now() });
            Ok(Some(content))
        };
        match worker.run(LOOK_DEADLINE, inspect).await {
            Err(error) if error.is::<Overdue>() => Ok(Some(Content::Unreadable { cause: error.to_string() })),
            result => result,
        }
    }

    fn forget_content(&self) {
        *locked(&self.inspection) = None;
    }

    fn confirm(&self, device: &Device) -> Result<()> {
        let is_same = self.device_in_focus()?.as_ref() == Some(device);
        ensure!(is_same, "{} is no longer {}", device.path.display(), device.volume);
        Ok(())
    }

    /// Runs `job` alone on the device, if `path` is still that volume when its time comes.
    async fn change_device<F>(self: &Arc<Self>, volume: &VolumeId, path: &Path, job: F) -> Result<Done>
    where
        F: FnOnce(&Self, &Device) -> Result<Done> + Send + 'static,
    {
        let device = self.device_in_focus()?.filter(|device| device.volume == *volume && device.path == path);
        let device = device.with_context(|| format!("{} is not {volume}", path.display()))?;
        let (this, worker) = (self.clone(), self.worker(device.number, Queue::Device));
        let change = move || {
            this.forget_content();
            this.confirm(&device)?;
            job(&this, &device)
        };
        worker.run(BULK_DEADLINE, change).await
    }

    pub async fn format(self: &Arc<Self>, volume: &VolumeId, path: &Path, kind: Filesystem) -> Result<Done> {
        self.change_device(volume, path, move |this, device| {
            ensure!(this.mounted()? != Some(device.number), "it is mounted");
            filesystem::format(&device.path, kind, &this.label)?;
            Ok(Done::Plain)
        })
        .await
    }

    pub async fn mount(self: &Arc<Self>, volume: &VolumeId, path: &Path, kind: Filesystem) -> Result<Done> {
        self.change_device(volume, path, move |this, device| {
            let point = this.paths.mount_point();
            match this.mounted()? {
                Some(number) if number == device.number => return Ok(Done::NothingToDo),
                Some(_) => bail!("another device is mounted at {}", point.display()),
                None => {}
            }
            filesystem::check(&device.path, kind)?;
            if kind == Filesystem::Ext4
                && let Err(error) = growth::grow_unmounted_ext4(&device.path)
            {
                tracing::warn!("the filesystem keeps its size: {error:#}");
                filesystem::check(&device.path, kind)?;
            }
            this.confirm(device)?;
            filesystem::mount(&device.path, kind, &point)?;
            Ok(Done::Plain)
        })
        .await
    }

    pub async fn grow(&self) -> Result<Done> {
        let device = self.device_in_focus()?.context("the berth's volume is not attached")?;
        let point = self.paths.mount_point();
        self.on_volume(Queue::Device, BULK_DEADLINE, move |volume| volume.grow(&device.path, &point)).await
    }

    pub async fn unmount(&self, lazy: bool) -> Result<Done> {
        let Some(number) = self.mounted()? else { return Ok(Done::NothingToDo) };
        let point = self.paths.mount_point();
        self.forget_content();
        if !lazy {
            self.worker(number, Queue::Device).run(UNMOUNT_DEADLINE, move || filesystem::unmount(&point)).await?;
            return Ok(Done::Plain);
        }
        // The mount goes at once, but the call then waits for the disk if it was the filesystem's last user.
        let detached =
            self.worker(number, Queue::Detach).run(DETACH_DEADLINE, move || filesystem::detach(&point)).await;
        if self.mounted()? == Some(number) {
            detached?;
        }
        Ok(Done::Plain)
    }

    pub async fn health(&self) -> Result<DiskHealth> {
        let Some(number) = self.mounted()? else { return Ok(DiskHealth::NotMounted) };
        let probed = self.on_device(number, Queue::Probe, self.probe_deadline, |volume| Ok(volume.probe())).await;
        Ok(match probed {
            _ if self.mounted()? != Some(number) => DiskHealth::NotMounted,
            Ok(health) => health,
            Err(error) if error.is::<Overdue>() => DiskHealth::Stalled,
            Err(error) => DiskHealth::Failing { cause: format!("{error:#}") },
        })
    }

    /// Runs `job` on the volume in focus, if that very volume is mounted.
    pub async fn on_volume<T, F>(&self, queue: Queue, deadline: Duration, job: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Volume) -> Result<T> + Send + 'static,
    {
        let mounted = self.mounted()?;
        let device = self.device_in_focus()?.filter(|device| Some(device.number) == mounted);
        self.on_device(device.context("the berth's volume is not mounted")?.number, queue, deadline, job).await
    }

    async fn on_device<T, F>(&self, number: DeviceNumber, queue: Queue, deadline: Duration, job: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Volume) -> Result<T> + Send + 'static,
    {
        let point = self.paths.mount_point();
        self.worker(number, queue).run(deadline, move || job(&Volume::open(&point, number)?)).await
    }
}
