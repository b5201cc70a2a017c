//! The instance itself: its disk, its links, and etcd as a process. Every call has a deadline, and returns even when
//! the volume hangs for ever.

mod data;
mod disk;
mod fetch;
pub(crate) mod files;
mod link;
mod owner;
mod paths;
pub(crate) mod programs;
mod proof;
mod staged;
mod state;
mod steps;
pub(crate) mod tool;
mod unit;
mod worker;

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use berth_core::config::Config;
use berth_core::etcd::TlsPaths;
use berth_core::model::{DeviceName, Fault, FaultKind, Host, InstanceId, Link, Notes, VolumeId};
use berth_core::observe::{Disk, DiskHealth, HostEtcd, LinkState, Mounted, Resolution, Unit};
use berth_core::step::{Done, HostStep, Outcome};
use jiff::Timestamp;

use self::disk::aside::{self, ASIDE};
use self::disk::{BULK_DEADLINE, Disks, Queue, Volume};
pub use self::fetch::Fetcher;
pub use self::owner::Owner;
pub use self::paths::Paths;
pub use self::staged::Workshop;
pub use self::state::Lock;
use self::unit::EtcdUnit;
pub use self::unit::launch_etcd;
use self::worker::{Overdue, Worker, within};

const NETLINK_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than glibc's two tries of five seconds.
const RESOLVER_DEADLINE: Duration = Duration::from_secs(15);
const FILE_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Machine(Arc<Inner>);

struct Inner {
    config: Arc<Config>,
    paths: Paths,
    /// In place of the user berth-etcd.
    owner: Option<Owner>,
    disks: Arc<Disks>,
    unit: EtcdUnit,
    programs: programs::Finder,
    surveys: data::Surveys,
    resolver: Worker,
    root_disk: Worker,
}

impl Inner {
    fn owner(&self) -> anyhow::Result<Owner> {
        self.owner.map_or_else(Owner::of_etcd, Ok)
    }
}

fn fault(action: impl Into<String>) -> impl FnOnce(anyhow::Error) -> Fault {
    |error| {
        let kind = match &error {
            error if error.is::<Overdue>() => FaultKind::Undecided,
            error if error.is::<disk::Broken>() => FaultKind::Volume,
            _ => FaultKind::Host,
        };
        Fault::new(kind, action, format!("{error:#}"))
    }
}

impl Machine {
    pub fn new(config: Arc<Config>) -> Self {
        Self::with_paths(config, Paths::default(), None)
    }

    pub fn with_paths(config: Arc<Config>, paths: Paths, owner: Option<Owner>) -> Self {
        Self(Arc::new(Inner {
            disks: Arc::new(Disks::new(paths.clone(), &config)),
            unit: EtcdUnit::new(paths.clone()),
            programs: programs::Finder::default(),
            surveys: data::Surveys::default(),
            resolver: Worker::default(),
            root_disk: Worker::default(),
            config,
            paths,
            owner,
        }))
    }

    pub fn etcd_owner() -> anyhow::Result<Owner> {
        Owner::of_etcd()
    }

    /// Fails if another agent runs on this host.
    pub fn lock(&self) -> anyhow::Result<Lock> {
        state::lock(&self.0.paths)
    }

    /// Steps, and the calls for the keys, act on the volume of the latest `focus`.
    pub async fn disk(&self, focus: Option<(VolumeId, DeviceName)>) -> Result<Disk, Fault> {
        let mut disk = self.0.disks.look(focus).await.map_err(fault("looking at the volume"))?;
        // A defragmentation that fails early leaves its file until etcd's next start.
        if let Disk::Mounted(Mounted { defragmenting: shows @ true, .. }) = &mut disk {
            *shows = self.0.unit.has_open(data::is_defragmentation_file).await;
        }
        Ok(disk)
    }

    pub async fn disk_health(&self) -> Result<DiskHealth, Fault> {
        self.0.disks.health().await.map_err(fault("probing the volume"))
    }

    pub async fn link(&self, link: Option<Link>) -> Result<LinkState, Fault> {
        let Some(link) = link else { return Ok(LinkState::Absent) };
        let state = link::state(&link, self.0.config.etcd.peer_port);
        within(NETLINK_DEADLINE, state).await.map_err(fault("looking at the network interface"))
    }

    pub async fn resolve(&self, name: Option<Host>) -> Result<Resolution, Fault> {
        let Some(name) = name else { return Ok(Resolution(Vec::new())) };
        let failed = fault(format!("resolving {name}"));
        let resolve = move || {
            let answers = (name.as_str(), 0).to_socket_addrs().into_iter().flatten();
            let mut ips: Vec<_> =
                answers.filter_map(|answer| if let IpAddr::V4(ip) = answer.ip() { Some(ip) } else { None }).collect();
            ips.sort();
            ips.dedup();
            Ok(Resolution(ips))
        };
        self.0.resolver.run(RESOLVER_DEADLINE, resolve).await.map_err(failed)
    }

    pub async fn host_etcd(&self) -> Result<HostEtcd, Fault> {
        self.0.programs.find(self.0.config.etcd.bin_dir.as_deref()).await.map_err(fault("running `etcd --version`"))
    }

    pub async fn unit(&self) -> Result<Unit, Fault> {
        self.0.unit.look().await.map_err(fault("looking at berth-etcd.service"))
    }

    /// Resolves when that process has ended.
    pub async fn etcd_exited(&self, pid: u32) {
        unit::exited(pid).await;
    }

    /// `tls` is for `StartEtcd`.
    pub async fn execute(&self, step: HostStep, tls: Option<TlsPaths>) -> Outcome {
        let failed = fault(steps::action(&step));
        self.0.execute(step, tls).await.map_err(failed)
    }

    /// Empty notes when there are none, or only another instance's.
    pub fn load_notes(&self, instance: &InstanceId) -> anyhow::Result<Notes> {
        state::load_notes(&self.0.paths, instance)
    }

    pub async fn save_notes(&self, notes: Notes) -> Outcome {
        let paths = self.0.paths.clone();
        let failed = fault(format!("saving the notes in {}", paths.state.display()));
        self.0.root_disk.run(FILE_DEADLINE, move || state::save_notes(&paths, &notes)).await.map_err(failed)?;
        Ok(Done::Plain)
    }

    pub async fn read_keys(&self) -> Result<Option<Vec<u8>>, Fault> {
        let read = self.0.disks.on_volume(Queue::Read, FILE_DEADLINE, Volume::read_keys);
        read.await.map_err(fault("reading the CAs on the volume"))
    }

    pub async fn write_keys(&self, bytes: Vec<u8>) -> Outcome {
        self.0.write(move |volume| volume.write_keys(&bytes)).await.map_err(fault("saving the CAs on the volume"))?;
        Ok(Done::Plain)
    }

    /// The names under `aside/` that Berth may delete, of those from before `time`.
    pub async fn set_aside_before(&self, time: Timestamp) -> anyhow::Result<Vec<String>> {
        let list = move |volume: &Volume| Ok(aside::marked_before(&volume.path(ASIDE), time)?);
        self.0.disks.on_volume(Queue::Proof, FILE_DEADLINE, list).await
    }

    pub async fn delete_set_aside(&self, name: String) -> anyhow::Result<()> {
        let delete = move |volume: &Volume| Ok(aside::delete(&volume.path(ASIDE).join(name))?);
        self.0.disks.on_volume(Queue::Proof, BULK_DEADLINE, delete).await
    }

    pub async fn is_shutting_down(&self) -> bool {
        unit::is_shutting_down().await
    }
}
