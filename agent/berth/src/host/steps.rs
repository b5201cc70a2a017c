//! Carrying out the planner's steps on the host.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::etcd::{Bootstrap, EtcdVersion, Launch, TlsPaths, flags};
use berth_core::model::BerthName;
use berth_core::observe::{Data, Running};
use berth_core::step::{Done, HostStep, Start};

use super::data::{self, Trouble};
use super::disk::{BULK_DEADLINE, DATA, Queue, Volume, programs_of};
use super::worker::within;
use super::{Inner, NETLINK_DEADLINE, files, link, programs};

/// A stop must not wait for a hung disk. If the mark stays, that costs one needless check.
const MARK_DEADLINE: Duration = Duration::from_secs(1);

/// What a fault says had failed.
pub fn action(step: &HostStep) -> String {
    match step {
        HostStep::Format { volume, device, .. } => format!("formatting {volume} ({})", device.display()),
        HostStep::Mount { volume, device, .. } => format!("mounting {volume} ({})", device.display()),
        HostStep::Unmount { .. } => "unmounting the volume".into(),
        HostStep::WriteStamp(_) => "writing the stamp".into(),
        HostStep::SaveRecord(_) => "saving the record on the volume".into(),
        HostStep::SetDataAside => "setting etcd's data aside".into(),
        HostStep::KeepBinaries { version, .. } => format!("copying etcd {version} to the volume"),
        HostStep::CheckData { .. } => "checking etcd's data".into(),
        HostStep::GrowFilesystem { .. } => "growing the filesystem".into(),
        HostStep::ConfigureLink(link) => format!("routing through {}", link.ip),
        HostStep::UnconfigureLink(link) => format!("removing the routes through {}", link.ip),
        HostStep::StartEtcd { .. } => "starting berth-etcd.service".into(),
        HostStep::StopEtcd => "stopping etcd".into(),
    }
}

impl Inner {
    pub(super) async fn execute(&self, step: HostStep, tls: Option<TlsPaths>) -> Result<Done> {
        match step {
            HostStep::Format { volume, device, filesystem } => self.disks.format(&volume, &device, filesystem).await,
            HostStep::Mount { volume, device, filesystem } => {
                // How etcd died on an earlier volume must not condemn the data on this one.
                if !self.disks.has_mount()? {
                    self.unit.withdraw().await?;
                }
                self.disks.mount(&volume, &device, filesystem).await
            }
            HostStep::Unmount { lazy } => self.disks.unmount(lazy).await,
            HostStep::WriteStamp(stamp) => self.write(move |it| it.write_stamp(&stamp).map(|()| Done::Plain)).await,
            HostStep::SaveRecord(record) => self.write(move |it| it.save_record(&record).map(|()| Done::Plain)).await,
            HostStep::SetDataAside => {
                self.require_stopped().await?;
                self.write(Volume::set_data_aside).await
            }
            HostStep::KeepBinaries { version, from } => {
                let keep = move |it: &Volume| it.keep_programs(version, |to| programs::copy(&from, version, to));
                self.disks.on_volume(Queue::Bulk, BULK_DEADLINE, keep).await
            }
            HostStep::GrowFilesystem { .. } => self.disks.grow().await,
            HostStep::CheckData { version } => match self.check_data(version).await.map_err(|error| error.downcast()) {
                Ok(()) => Ok(Done::Plain),
                Err(Ok(Trouble::Damage(what))) => Ok(Done::Damaged(what)),
                Err(Ok(Trouble::Io(error))) => Err(error.into()),
                Err(Err(error)) => Err(error),
            },
            HostStep::ConfigureLink(link) => {
                within(NETLINK_DEADLINE, link::configure(&link, self.config.etcd.peer_port)).await
            }
            HostStep::UnconfigureLink(link) => within(NETLINK_DEADLINE, link::unconfigure(&link)).await,
            HostStep::StartEtcd { berth, bootstrap, with } => self.start_etcd(berth, bootstrap, with, tls).await,
            HostStep::StopEtcd => self.stop_etcd().await,
        }
    }

    pub(super) async fn write<T, F>(&self, job: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Volume) -> Result<T> + Send + 'static,
    {
        self.disks.on_volume(Queue::Write, self.config.disk.probe_deadline, job).await
    }

    pub(super) async fn require_stopped(&self) -> Result<()> {
        ensure!(!self.unit.is_running().await?, "etcd is running");
        Ok(())
    }

    async fn check_data(&self, version: EtcdVersion) -> Result<()> {
        self.require_stopped().await?;
        let owner = self.owner()?;
        let check_files = move |volume: &Volume| {
            if volume.data()? == Data::None {
                return Ok(false);
            }
            volume.give_data_to(owner)?;
            Ok(data::check_files(&volume.path(DATA), version)?)
        };
        if self.disks.on_volume(Queue::Bulk, BULK_DEADLINE, check_files).await? {
            let root = self.paths.mount_point();
            let runtime = tokio::runtime::Handle::current();
            // On the worker too, since even starting a program from a hung volume blocks.
            let check_database = move |_: &Volume| {
                let (data, programs) = (root.join(DATA), root.join(programs_of(version)));
                Ok(runtime.block_on(data::check_database(&data, &programs, owner))?)
            };
            self.disks.on_volume(Queue::Bulk, BULK_DEADLINE, check_database).await?;
        }
        self.write(Volume::mark_clean).await
    }

    async fn start_etcd(&self, berth: BerthName, start: Start, with: Running, tls: Option<TlsPaths>) -> Result<Done> {
        if self.unit.is_running().await? {
            return Ok(Done::NothingToDo);
        }
        ensure!(tls.is_some() || !self.config.tls.enabled, "TLS is on, but no certificates are installed");
        let (owner, version, resumes) = (self.owner()?, with.version, start == Start::Resume);
        let prepare = move |volume: &Volume| {
            ensure!(volume.has_programs(version), "the volume has no etcd {version}");
            ensure!(!resumes || volume.data()? == Data::Wal, "the volume holds no member to resume");
            // What a crash has left may take the room that etcd needs.
            let _ = super::proof::clear(volume);
            let _ = data::remove_temporary_files(&volume.path(DATA));
            if volume.data()? != Data::Wal {
                // It would die halfway, and each try would leave one more directory to set aside.
                files::ensure_room(&volume.path("."), 0).context("a new member cannot start")?;
            }
            volume.give_data_to(owner)?;
            volume.mark_unclean()?;
            Ok(volume.device)
        };
        let device = self.write(prepare).await?;

        let launch = Launch {
            name: berth.to_string(),
            data_dir: self.paths.mount_point().join(DATA),
            peer_url: with.host.peer_url(&self.config),
            client_url: with.host.client_url(&self.config),
            bootstrap: match start {
                Start::Found { token } => Bootstrap::Found { token: token.to_string() },
                Start::Join { members } => Bootstrap::Join { initial_cluster: members },
                Start::Resume => Bootstrap::Resume,
            },
            tls: tls.filter(|_| self.config.tls.enabled),
            private: with.private,
        };
        let config = &self.config.etcd;
        let config = with.settings.as_ref().map_or_else(|| config.clone(), |settings| settings.over(config));
        self.unit.start(with, flags(version, &config, &launch), device).await?;
        Ok(Done::Plain)
    }

    async fn stop_etcd(&self) -> Result<Done> {
        let done = self.unit.stop().await?;
        // An etcd that had died by itself leaves data that still needs its check.
        if done == Done::Plain
            && let Err(error) = self.disks.on_volume(Queue::Write, MARK_DEADLINE, Volume::mark_clean).await
        {
            tracing::warn!("etcd has stopped, but its data stays marked for a check: {error:#}");
        }
        Ok(done)
    }
}
