//! Looks at the instance itself, and the steps on its disk, its link and its etcd service.

use berth_core::config::Filesystem;
use berth_core::model::{Fault, FaultKind, Link, VolumeId};
use berth_core::observe::{Content, Disk, DiskHealth, Focus, HostEtcd, LinkState, Resolution, Running, Unit};
use berth_core::step::{Done, HostStep, Start};

use super::Timed;
use crate::clock::{Millis, SECOND, millis};
use crate::etcd::{Launch, Node};
use crate::site::{Files, MediumId, Mount, Service, Structure, Surface};
use crate::world::{Event, World};

/// How long a command on a stalled disk is waited for.
const COMMAND_DEADLINE: Millis = 5 * SECOND;
const DONE: Timed<Done> = (Ok(Done::Plain), 0);

/// A fault, and how long it takes to show.
pub(super) type Setback = (Fault, Millis);

pub(super) fn failure(action: &str, detail: &str) -> Setback {
    (Fault::new(FaultKind::Host, action, detail), 0)
}

pub(super) fn timed<T>(result: Result<T, Setback>) -> Timed<T> {
    result.map_or_else(|(fault, delay)| (Err(fault), delay), |value| (Ok(value), 0))
}

impl World<'_> {
    pub(super) fn host_etcd(&self, node: Node) -> HostEtcd {
        HostEtcd::Found { version: self.site.machines[node].setup.etcd, directory: "/usr/bin".into() }
    }

    fn focused_device(&self, node: Node, focus: &Focus) -> Option<MediumId> {
        self.site.device(node, &focus.disk.as_ref()?.0)
    }

    fn responsive(&self, node: Node, medium: MediumId, action: &str) -> Result<MediumId, Setback> {
        let timed_out = || (Fault::new(FaultKind::Undecided, action, "timed out"), COMMAND_DEADLINE);
        if self.site.is_stalled(node, medium) { Err(timed_out()) } else { Ok(medium) }
    }

    pub(super) fn disk(&mut self, node: Node, focus: &Focus) -> Timed<Disk> {
        let machine = &self.site.machines[node];
        let still_mounted = machine.system.as_ref().is_some_and(|system| system.mount.is_some());
        let device = self.focused_device(node, focus).filter(|id| !still_mounted || machine.mounted() == Some(*id));
        let Some(id) = device else {
            let volumes = machine.devices().iter().map(|medium| self.site.media[*medium].volume.clone());
            let others =
                volumes.filter(|volume| focus.disk.as_ref().is_none_or(|(wanted, _)| wanted != volume)).collect();
            return (Ok(Disk::Absent { still_mounted, others }), 0);
        };
        let (medium, device) = (&self.site.media[id], || "/dev/nvme1n1".into());
        match (self.responsive(node, id, "read the disk"), medium.as_mounted().filter(|_| still_mounted)) {
            (Ok(_), Some(mounted)) => (Ok(Disk::Mounted(mounted)), 0),
            (Ok(_), None) => (Ok(Disk::Unmounted { device: device(), content: medium.content() }), 0),
            (Err(setback), Some(_)) => timed(Err(setback)),
            (Err((fault, delay)), None) => {
                (Ok(Disk::Unmounted { device: device(), content: Content::Unreadable { cause: fault.detail } }), delay)
            }
        }
    }

    pub(super) fn disk_health(&mut self, node: Node, focus: &Focus) -> Timed<DiskHealth> {
        let mounted = self.focused_device(node, focus).filter(|id| self.site.machines[node].mounted() == Some(*id));
        match mounted {
            None => (Ok(DiskHealth::NotMounted), 0),
            Some(id) if self.site.is_stalled(node, id) => {
                let deadline = millis(self.site.config.disk.probe_deadline);
                (Ok(DiskHealth::Stalled), deadline)
            }
            Some(id) if self.site.media[id].full => (Ok(DiskHealth::Full), 0),
            Some(_) => (Ok(DiskHealth::Sound), 0),
        }
    }

    pub(super) fn link(&mut self, node: Node, focus: &Focus) -> LinkState {
        let mac = focus.link.as_ref().map(|link| &link.mac);
        match self.site.system(node).nics.iter().find(|nic| Some(&nic.mac) == mac) {
            None => LinkState::Absent,
            Some(nic) if nic.configured => LinkState::Ready,
            Some(_) => LinkState::Incomplete,
        }
    }

    pub(super) fn resolution(&mut self, focus: &Focus) -> Resolution {
        Resolution(focus.name.as_ref().and_then(|name| self.site.resolve(name)).into_iter().collect())
    }

    pub(super) fn unit(&mut self, node: Node) -> Unit {
        let system = self.site.system(node);
        match &system.service {
            Some(service) => Unit::Running { pid: service.pid, with: service.with.clone() },
            None => Unit::Stopped { exit: system.exit.clone() },
        }
    }

    pub(super) fn files(&mut self, node: Node, action: &str) -> Result<&mut Files, Setback> {
        let mounted = self.site.machines[node].mounted().ok_or_else(|| failure(action, "the volume is not mounted"))?;
        let medium = self.responsive(node, mounted, action)?;
        Ok(self.site.media[medium].files_mut().expect("only a filesystem is mounted"))
    }

    pub(super) fn write(&mut self, node: Node, action: &str, change: impl FnOnce(&mut Files)) -> Timed<Done> {
        if self.site.machines[node].mounted().is_some_and(|medium| self.site.media[medium].full) {
            return timed(Err(failure(action, "no space left on device")));
        }
        timed(self.files(node, action).map(change).map(|()| Done::Plain))
    }

    pub(super) fn host_step(&mut self, node: Node, step: &HostStep) -> Timed<Done> {
        match step {
            HostStep::Format { volume, filesystem, .. } => {
                timed(self.format(node, volume, *filesystem, Structure::Sound))
            }
            HostStep::Mount { volume, .. } => timed(self.mount(node, volume)),
            HostStep::Unmount { lazy } => timed(self.unmount(node, *lazy)),
            HostStep::WriteStamp(stamp) => {
                self.write(node, "write the stamp", |files| files.stamp = Some(stamp.clone()))
            }
            HostStep::SaveRecord(record) => {
                self.write(node, "save the record", |files| files.record = Some(record.clone()))
            }
            HostStep::KeepBinaries { version, .. } => {
                self.write(node, "copy etcd", |files| files.binaries.push(*version))
            }
            HostStep::SetDataAside | HostStep::CheckData { .. } if self.site.machines[node].service().is_some() => {
                timed(Err(failure("touch the data", "etcd is running")))
            }
            HostStep::SetDataAside => self.write(node, "set the data aside", Files::set_data_aside),
            HostStep::CheckData { .. } => timed(self.check_data(node)),
            HostStep::GrowFilesystem { .. } => unreachable!("no volume grows here"),
            HostStep::ConfigureLink(link) if !self.set_link(node, link, true) => {
                timed(Err(failure("configure the link", "no link has that MAC")))
            }
            HostStep::ConfigureLink(_) => DONE,
            HostStep::UnconfigureLink(link) => {
                self.set_link(node, link, false);
                DONE
            }
            HostStep::StartEtcd { berth, bootstrap, with } => {
                timed(self.start_etcd(node, berth.to_string(), bootstrap, with))
            }
            HostStep::StopEtcd => self.stop_etcd(node),
        }
    }

    /// The block device, if it is there, answers, and is not mounted.
    fn idle_device(&self, node: Node, volume: &VolumeId, action: &str) -> Result<MediumId, Setback> {
        let medium = self.site.device(node, volume).ok_or_else(|| failure(action, "no such device"))?;
        if self.site.machines[node].system.as_ref().is_some_and(|system| system.mount.is_some()) {
            return Err(failure(action, "something is mounted"));
        } else if self.site.media[medium].unreadable {
            return Err(failure(action, "input/output error"));
        }
        self.responsive(node, medium, action)
    }

    fn format(
        &mut self,
        node: Node,
        volume: &VolumeId,
        kind: Filesystem,
        structure: Structure,
    ) -> Result<Done, Setback> {
        let medium = self.idle_device(node, volume, "mkfs")?;
        self.site.media[medium].surface = Surface::Filesystem(Files::new(kind, structure).into());
        Ok(Done::Plain)
    }

    pub(super) fn format_halfway(&mut self, node: Node, volume: &VolumeId, kind: Filesystem) {
        let structure = [Structure::Headless, Structure::Unmountable, Structure::Sound][self.rng.usize(..3)];
        if self.format(node, volume, kind, structure).is_ok() {
            self.tally.count("formats cut short");
            self.tell_of(node, format_args!("mkfs is cut short on {volume}, leaving it {structure:?}"));
        }
    }

    fn mount(&mut self, node: Node, volume: &VolumeId) -> Result<Done, Setback> {
        let medium = self.idle_device(node, volume, "mount")?;
        if !self.site.media[medium].is_mountable() {
            return Err((Fault::new(FaultKind::Volume, "mount", "the filesystem needs repair"), 0));
        }
        let system = self.site.system(node);
        (system.mount, system.exit) = (Some(Mount::Of(medium)), None);
        self.checkpoint(node);
        Ok(Done::Plain)
    }

    fn checkpoint(&mut self, node: Node) {
        if let Ok(files) = self.files(node, "sync") {
            files.checkpointed_stamp = files.stamp.clone();
        }
    }

    fn unmount(&mut self, node: Node, lazy: bool) -> Result<Done, Setback> {
        if let Some(medium) = self.site.machines[node].mounted().filter(|_| !lazy) {
            self.responsive(node, medium, "unmount")?;
            if self.site.machines[node].service().is_some() {
                return Err(failure("unmount", "the target is busy"));
            }
        }
        self.checkpoint(node);
        self.site.system(node).mount = None;
        self.release_disks(node);
        Ok(Done::Plain)
    }

    fn check_data(&mut self, node: Node) -> Result<Done, Setback> {
        let Files { wal, has_data, .. } = *self.files(node, "check the data")?;
        match wal.and_then(|wal| self.etcd.wal(wal).damage) {
            Some(damage) => Ok(Done::Damaged(format!("{damage:?}"))),
            None if has_data && wal.is_none() => Ok(Done::Damaged("there is no WAL".into())),
            None => self.files(node, "check the data").map(|files| files.unclean = false).map(|()| Done::Plain),
        }
    }

    /// Returns whether the link exists.
    fn set_link(&mut self, node: Node, link: &Link, configured: bool) -> bool {
        self.rewire();
        let nic = self.site.system(node).nics.iter_mut().find(|nic| nic.mac == link.mac);
        nic.map(|nic| nic.configured = configured).is_some()
    }

    fn start_etcd(&mut self, node: Node, name: String, bootstrap: &Start, with: &Running) -> Result<Done, Setback> {
        if self.site.machines[node].service().is_some() {
            return Ok(Done::NothingToDo);
        }
        let files = self.files(node, "start etcd")?;
        if !files.binaries.contains(&with.version) || (*bootstrap == Start::Resume && files.wal.is_none()) {
            return Err(failure("start etcd", "its binary or its WAL is missing"));
        }
        files.unclean = true;
        let (pid, system) = (self.serial(), self.site.system(node));
        let trusts = system.leaves.as_ref().map(|leaves| leaves.keys.clone());
        (system.service, system.exit) = (Some(Service { pid, with: with.clone(), trusts, stall: None }), None);
        let peer_url = with.host.peer_url(&self.site.config);
        let launch =
            Launch { name, peer_url, bootstrap: bootstrap.clone(), version: with.version, private: with.private };
        let delay = self.rng.u64(20..400);
        self.after(delay, Event::EtcdUp { node, pid, launch: launch.into() });
        Ok(Done::Plain)
    }

    /// No signal ends a process that waits for a stalled disk.
    fn stop_etcd(&mut self, node: Node) -> Timed<Done> {
        let machine = &self.site.machines[node];
        if machine.service().is_none() {
            return (Ok(Done::NothingToDo), 0);
        }
        if let Some(medium) = machine.mounted() {
            if let Err(setback) = self.responsive(node, medium, "stop etcd") {
                return timed(Err(setback));
            }
            self.site.media[medium].files_mut().expect("it is mounted").unclean = false;
        }
        self.etcd.stop(node, self.site.now, &mut self.site);
        let system = self.site.system(node);
        (system.service, system.exit) = (None, None);
        (Ok(Done::Plain), self.rng.u64(..SECOND))
    }
}
