//! Turns the model's effects into machines, disks and links, and tells the model what the guests do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_cloud::{Disk, Effect, InstanceId, Link, VolumeId, Zone};
use ipnet::Ipv4Net;

use super::firewall;
use super::hub::{Hub, Job};
use super::journal::History;
use super::lookup;
use super::volumes::Volumes;
use crate::kernel::cgroup::LabGroups;
use crate::kernel::image::Image;
use crate::kernel::machine::{FirstBoot, Machine};
use crate::kernel::network::{Namespace, Port, Router, Rules};
use crate::kernel::shelf::EtcdShelf;
use crate::place::{CLIENT_IP, SERVICES_IP};

/// How often to look at a disk that is late or waits for its unmount. The kernel has no event for the latter.
const DISK_POLL: Duration = Duration::from_millis(25);
const ROOT_DISK_GIB: u32 = 8;

/// The faults of the network that healing ends.
#[derive(Default)]
pub struct NetworkFaults {
    pub isolated: BTreeSet<InstanceId>,
    pub partitions: Vec<[Vec<InstanceId>; 2]>,
    /// By berth, so that it also hits a successor.
    pub slowed: BTreeMap<String, u32>,
}

pub struct Hosts {
    pub hub: Hub,
    pub groups: LabGroups,
    pub client: Namespace,
    pub machines: BTreeMap<InstanceId, Machine>,
    pub images: BTreeMap<String, Image>,
    pub volumes: Volumes,
    pub network_faults: NetworkFaults,
    pub history: History,
    /// The members' client URLs, as last known.
    pub endpoints: Vec<String>,
    /// Attached disks whose devices appear later.
    pub late_disks: Vec<(Instant, InstanceId, Disk)>,
    /// Disks that EC2 detaches once they are unmounted.
    wanted_disks: Vec<(InstanceId, VolumeId)>,
    zones_down: BTreeSet<Zone>,
    public: BTreeMap<Ipv4Addr, Ipv4Addr>,
    router: Router,
    pub shelf: EtcdShelf,
    etcd: String,
}

impl Hosts {
    pub fn new(
        hub: Hub,
        groups: LabGroups,
        mut router: Router,
        shelf: EtcdShelf,
        etcd: String,
        volume_dir: PathBuf,
    ) -> Result<Self> {
        let client = Namespace::create()?;
        router.plug(&client, "eth0", "02:00:00:00:00:10", CLIENT_IP)?;
        client.configure_primary(Ipv4Net::new(CLIENT_IP, 24)?, SERVICES_IP)?;
        Ok(Self {
            hub,
            groups,
            client,
            machines: BTreeMap::new(),
            images: BTreeMap::new(),
            volumes: Volumes::new(volume_dir),
            network_faults: NetworkFaults::default(),
            history: History::default(),
            endpoints: Vec::new(),
            late_disks: Vec::new(),
            wanted_disks: Vec::new(),
            zones_down: BTreeSet::new(),
            public: BTreeMap::new(),
            router,
            shelf,
            etcd,
        })
    }

    /// The loop of the one thread that touches the kernel. It is also the model's timer.
    pub fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            let polling = !(self.late_disks.is_empty() && self.wanted_disks.is_empty());
            let timeout = self.hub.until_due().into_iter().chain(polling.then_some(DISK_POLL)).min();
            match timeout.map_or_else(|| Ok(jobs.recv()?), |timeout| jobs.recv_timeout(timeout)) {
                Ok(Job::Effects(effects)) => {
                    effects.into_iter().for_each(|effect| self.attempt(|hosts| hosts.apply(effect)))
                }
                Ok(Job::Run(work)) => work(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.attempt(Self::poll_disks);
            self.attempt(Self::apply_rules);
        }
    }

    /// A failure here is the lab's own. It goes into the history, where `logs` and the scenarios find it.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = work(self) {
            self.history.failure(&error);
        }
    }

    pub fn machine(&mut self, instance: &InstanceId) -> Result<&mut Machine> {
        self.machines.get_mut(instance).with_context(|| format!("{instance} has not booted, or is terminated"))
    }

    fn apply(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::Boot { instance, first, disks, links } => self.boot(&instance, first, disks, &links)?,
            Effect::Shutdown { instance } => {
                self.history.note(&instance, "shutting down");
                let machine = self.machine(&instance)?;
                machine.press_power_button()?;
                if machine.powered()?.init.is_none() {
                    self.hub.with(|cloud| cloud.host_halted(&instance));
                }
            }
            Effect::PowerOff { instance } => {
                self.history.note(&instance, "power off");
                self.late_disks.retain(|(_, host, _)| *host != instance);
                self.wanted_disks.retain(|(host, _)| *host != instance);
                self.machines.get_mut(&instance).map(|machine| machine.power_off(&self.router)).transpose()?;
            }
            Effect::InstanceGone { instance } => {
                self.history.note(&instance, "terminated");
                self.machines.remove(&instance).inspect(Machine::scrap);
            }
            Effect::VolumeCreated { volume, size_gib, .. } => self.volumes.create(&volume, size_gib)?,
            Effect::VolumeResized { volume, size_gib } => {
                self.volumes.image(&volume)?.resize(size_gib)?;
                self.plugged(&volume).map(|disk| disk.follow_resize(u64::from(size_gib) << 30)).transpose()?;
            }
            Effect::VolumeDeleted { volume } => self.volumes.delete(&volume),
            Effect::DiskPlugged { instance, disk } => self.attach(&instance, disk)?,
            Effect::DiskWanted { instance, volume } => self.wanted_disks.push((instance, volume)),
            Effect::DiskUnplugged { instance, volume, forced } => {
                self.history.note(&instance, format!("{volume} {}", if forced { "torn away" } else { "detached" }));
                self.late_disks.retain(|(_, host, disk)| (host, &disk.volume) != (&instance, &volume));
                self.wanted_disks.retain(|(host, wanted)| (host, wanted) != (&instance, &volume));
                self.machine(&instance)?.unplug_disk(&volume)?;
            }
            Effect::LinkPlugged { instance, link } => {
                self.history.note(&instance, format!("{} attached, with address {}", link.interface, link.ip));
                self.machines.get_mut(&instance).map(|host| host.plug_link(&mut self.router, &link)).transpose()?;
            }
            Effect::LinkUnplugged { instance, link } => {
                self.history.note(&instance, format!("{} detached", link.interface));
                self.machines.get_mut(&instance).map(|host| host.unplug_link(&self.router, &link)).transpose()?;
            }
            Effect::AddressMapped { public, private: Some(private) } => drop(self.public.insert(public, private)),
            Effect::AddressMapped { public, private: None } => drop(self.public.remove(&public)),
            Effect::ZoneDown { zone } => drop(self.zones_down.insert(zone)),
            Effect::ZoneUp { zone } => drop(self.zones_down.remove(&zone)),
        }
        Ok(())
    }

    fn boot(&mut self, id: &InstanceId, first: bool, disks: Vec<Disk>, links: &[Link]) -> Result<()> {
        let (instance, root) = self.hub.with(|cloud| (cloud.instance(id).cloned(), lookup::root_volume(cloud, id)));
        let instance = instance.with_context(|| format!("the model boots {id}, which it does not know"))?;
        self.history.serves(id, instance.tags.get(lookup::NAME_TAG));
        self.history.note(id, format!("booting in {} with address {}", instance.zone, instance.private_ip));

        let image = self.images.get(&instance.image.to_string()).cloned().unwrap_or_default();
        let machine = self.machines.entry(id.clone()).or_insert_with(|| Machine::new(id, image, self.groups.clone()));
        machine.power_on()?;
        for link in links {
            machine.plug_link(&mut self.router, link)?;
        }
        // The root filesystem is an overlay, so the root volume is a decoy: blank, and not the agent's to touch.
        let root = root.unwrap_or_else(|| id.as_str().replace("i-", "vol-").as_str().into());
        if self.volumes.image(&root).is_err() {
            self.volumes.create(&root, ROOT_DISK_GIB)?;
        }
        self.plug(id, &Disk { volume: root, device: "/dev/xvda".into() })?;
        for disk in disks {
            self.attach(id, disk)?;
        }
        self.apply_rules()?;

        let (hub, shelf, default_etcd) = (self.hub.clone(), self.shelf.clone(), self.etcd.clone());
        let machine = self.machine(id)?;
        if machine.image.never_boots {
            return Ok(());
        }
        let etcd =
            (!machine.image.without_etcd).then(|| shelf.newest(machine.image.etcd.as_ref().unwrap_or(&default_etcd)));
        let first = first.then_some(FirstBoot { etcd: etcd.transpose()?, user_data: &instance.user_data });
        let (id, boot) = (id.clone(), machine.boots);
        machine.boot(instance.private_ip, &shelf, first, move || hub.post(move |hosts| hosts.halted(&id, boot)))
    }

    /// The operating system of that boot has ended, by itself or because the power was cut.
    fn halted(&mut self, id: &InstanceId, boot: u32) {
        let Some(machine) = self.machines.get_mut(id).filter(|machine| machine.boots == boot) else { return };
        let Some(powered) = &mut machine.powered else { return };
        powered.init = None;
        let reboot = machine.wants_reboot();
        self.history.note(id, if reboot { "the guest reboots" } else { "the guest has halted" });
        self.hub.with(|cloud| if reboot { cloud.host_rebooted(id) } else { cloud.host_halted(id) });
    }

    fn attach(&mut self, instance: &InstanceId, disk: Disk) -> Result<()> {
        let berth = self.hub.with(|cloud| cloud.volume(&disk.volume)?.tags.get(lookup::NAME_TAG).cloned());
        self.history.serves(instance, berth.as_ref());
        self.history.note(instance, format!("{} attached as {}", disk.volume, disk.device));
        match self.volumes.late.get(&disk.volume) {
            Some(delay) => self.late_disks.push((Instant::now() + *delay, instance.clone(), disk)),
            None => self.plug(instance, &disk)?,
        }
        Ok(())
    }

    fn plug(&mut self, instance: &InstanceId, disk: &Disk) -> Result<()> {
        let (device, bytes) = self.volumes.attach(&disk.volume)?;
        self.machine(instance)?.plug_disk(&disk.volume, &disk.device, device, bytes)
    }

    fn poll_disks(&mut self) -> Result<()> {
        for (instance, volume) in std::mem::take(&mut self.wanted_disks) {
            if self.plugged(&volume).is_some_and(|disk| disk.device.is_busy()) {
                self.wanted_disks.push((instance, volume));
            } else {
                self.hub.with(|cloud| cloud.host_released(&instance, &volume));
            }
        }
        let arrived: Vec<_> = self.late_disks.extract_if(.., |(due, ..)| *due <= Instant::now()).collect();
        arrived.iter().try_for_each(|(_, instance, disk)| self.plug(instance, disk))
    }

    pub fn apply_rules(&mut self) -> Result<()> {
        let faults = &self.network_faults;
        let ports = |hosts: &[InstanceId]| -> Vec<Port> {
            hosts.iter().filter_map(|host| self.machines.get(host)).flat_map(Machine::ports).collect()
        };
        let rules = self.hub.with(|cloud| {
            let in_dead_zone = cloud.instances().filter(|instance| self.zones_down.contains(&instance.zone));
            let isolated: Vec<_> = in_dead_zone.map(|instance| &instance.id).chain(&faults.isolated).cloned().collect();
            let slowed =
                faults.slowed.iter().map(|(berth, rate)| (ports(lookup::holder(cloud, berth).as_slice()), *rate));
            Rules {
                isolated: ports(&isolated),
                partitions: faults.partitions.iter().map(|[one, other]| [ports(one), ports(other)]).collect(),
                slowed: slowed.collect(),
                public: self.public.clone(),
                openings: firewall::openings(cloud),
            }
        });
        self.router.apply(&rules)
    }
}
