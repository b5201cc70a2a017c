//! The instances' operating systems: what they make of EC2's doings, and how they run etcd.

use berth_cloud::{Caller, Effect, InstanceId, Link};
use berth_core::etcd::EtcdDeath;
use berth_core::model::Notes;
use berth_core::observe::{Exit, Me, Source};

use crate::clock::{Millis, SECOND};
use crate::etcd::{Launch, Node};
use crate::site::{Culprit, Machine, MediumId, Mount, Nic, Stall, Symptom, System};
use crate::world::{Event, World};

/// `TimeoutStopSec` of `berth.service`.
const STOP_TIMEOUT: Millis = 30 * SECOND;

fn nic(link: &Link) -> Nic {
    Nic { mac: link.mac.as_str().into(), ip: link.ip, configured: false }
}

impl World<'_> {
    pub fn apply_effects(&mut self) {
        // A loss of power lets a step land, and what that sets off must wait for the effects before it.
        if std::mem::replace(&mut self.is_applying_effects, true) {
            return;
        }
        loop {
            let effects = self.site.cloud.take_effects();
            if effects.is_empty() {
                self.is_applying_effects = false;
                return;
            }
            effects.into_iter().for_each(|effect| self.apply(effect));
            self.site.network.forget_names();
            self.rewire();
        }
    }

    fn apply(&mut self, effect: Effect) {
        let node = |instance: &InstanceId| self.site.node_of(instance.as_str()).expect("it has booted");
        let medium = |volume: &berth_cloud::VolumeId| self.site.medium_of(volume.as_str()).expect("it was created");
        match effect {
            Effect::Boot { instance, disks, links, .. } => {
                let disks: Vec<_> = disks.iter().map(|disk| medium(&disk.volume)).collect();
                self.boot(instance, &disks, &links[1..]);
            }
            Effect::Shutdown { instance } => self.shut_down(node(&instance)),
            Effect::PowerOff { instance } => self.power_off(node(&instance)),
            Effect::DiskPlugged { instance, disk } => self.plug(node(&instance), medium(&disk.volume)),
            Effect::DiskWanted { instance, volume } => {
                let (node, medium) = (node(&instance), medium(&volume));
                self.site.system(node).wanted.push(medium);
                self.release_disks(node);
            }
            Effect::DiskUnplugged { instance, volume, forced } => self.unplug(node(&instance), medium(&volume), forced),
            Effect::LinkPlugged { instance, link } => {
                let node = node(&instance);
                self.site.system(node).nics.push(nic(&link));
                self.site.machines[node].addressed = Some(self.now());
                self.nudge(node, Source::Link);
            }
            Effect::LinkUnplugged { instance, link } => {
                let node = node(&instance);
                self.site.system(node).nics.retain(|nic| nic.ip != link.ip);
                self.nudge(node, Source::Link);
            }
            Effect::ZoneDown { .. } | Effect::ZoneUp { .. } => {
                for machine in &mut self.site.machines {
                    machine.in_lost_zone = self.site.cloud.zone_is_down(&machine.me.zone.as_str().into());
                }
            }
            Effect::InstanceGone { instance } => self.tell(instance.as_str(), format_args!("is terminated")),
            Effect::AddressMapped { private, .. } => {
                for machine in self.site.machines.iter_mut().filter(|machine| Some(machine.me.ip) == private) {
                    machine.addressed = Some(self.site.now);
                }
            }
            Effect::VolumeDeleted { .. } | Effect::VolumeCreated { .. } | Effect::VolumeResized { .. } => {}
        }
    }

    fn boot(&mut self, id: InstanceId, disks: &[MediumId], links: &[Link]) {
        let node = self.site.node_of(id.as_str()).unwrap_or_else(|| self.add_machine(id));
        let booted = self.now();
        self.site.machines[node].system =
            Some(System { booted, nics: links.iter().map(nic).collect(), ..System::default() });
        let zone = self.site.machines[node].me.zone.clone();
        self.tell_of(node, format_args!("boots in {zone}"));
        disks.iter().for_each(|medium| self.plug(node, *medium));
        let delay = self.rng.u64(100..2 * SECOND);
        self.after(delay, Event::StartAgent { node, boot: booted });
    }

    fn add_machine(&mut self, id: InstanceId) -> Node {
        let cloud = &self.site.cloud;
        let instance = cloud.instance(&id).expect("it boots");
        let me = Me {
            instance: id.as_str().into(),
            zone: instance.zone.as_str().into(),
            region: cloud.region().into(),
            domain: cloud.domain().into(),
            interface: instance.primary_interface.as_str().into(),
            ip: instance.private_ip,
        };
        self.site.machines.push(Machine {
            caller: Caller::Instance(id.clone()),
            id,
            notes: Notes::new(me.instance.clone()),
            me,
            setup: self.site.setup.clone(),
            skew: self.rng.i64(-200..200),
            bad_image: self.bad_images > 0,
            held: None,
            addressed: None,
            reported: self.site.now,
            last_member: None,
            of_deleted_stack: false,
            island: 0,
            reaches_aws: true,
            in_lost_zone: false,
            system: None,
        });
        self.bad_images = self.bad_images.saturating_sub(1);
        self.daemons.push(None);
        self.daemons.len() - 1
    }

    fn shut_down(&mut self, node: Node) {
        let system = self.site.system(node);
        system.shutting_down = true;
        let boot = system.booted;
        self.tell_of(node, format_args!("shuts down"));
        let patience = if self.warn_of_shutdown(node) { STOP_TIMEOUT } else { 0 };
        self.after(patience, Event::Halt { node, boot });
    }

    /// The end of a shutdown: systemd stops whatever still runs.
    pub fn halt(&mut self, node: Node) {
        if !self.site.machines[node].is_hung() {
            self.end_agent(node);
            self.etcd.stop(node, self.site.now, &mut self.site);
            self.site.cloud.host_halted(&self.site.machines[node].id);
        }
    }

    fn power_off(&mut self, node: Node) {
        self.end_agent(node);
        self.etcd.kill(node);
        self.site.machines[node].system = None;
        self.tell_of(node, format_args!("is off"));
    }

    fn plug(&mut self, node: Node, medium: MediumId) {
        self.site.system(node).devices.push(medium);
        let (volume, berth) = (self.site.media[medium].volume.clone(), self.site.media[medium].berth);
        self.site.machines[node].held = Some(berth);
        self.tell_of(node, format_args!("has {volume} ({berth})"));
        self.judge_devices(node);
        self.nudge(node, Source::Disk);
    }

    fn unplug(&mut self, node: Node, medium: MediumId, forced: bool) {
        let volume = self.site.media[medium].volume.clone();
        self.tell_of(node, format_args!("no longer has {volume}"));
        if !forced {
            self.site.machines[node].held = None;
        }
        let system = self.site.system(node);
        system.devices.retain(|other| *other != medium);
        system.wanted.retain(|other| *other != medium);
        if system.mount == Some(Mount::Of(medium)) {
            system.mount = Some(Mount::Dangling);
            self.etcd_died(node, EtcdDeath::IoError);
        }
        self.nudge(node, Source::Disk);
    }

    /// Lets go of the disks that EC2 wants and that are not in use.
    pub fn release_disks(&mut self, node: Node) {
        let machine = &self.site.machines[node];
        let Some(system) = machine.system.as_ref().filter(|system| !system.hung) else { return };
        for medium in system.wanted.iter().filter(|medium| machine.mounted() != Some(**medium)) {
            self.site.cloud.host_released(&machine.id, &self.site.media[*medium].volume.as_str().into());
        }
    }

    /// The process has read its flags and its data directory.
    pub fn etcd_up(&mut self, node: Node, pid: u32, launch: Launch) {
        let machine = &self.site.machines[node];
        let is_running = machine.service().is_some_and(|service| service.pid == pid);
        let Some(medium) = machine.mounted().filter(|_| is_running) else { return };
        if machine.is_hung() || self.site.is_stalled(node, medium) {
            return self.after(SECOND, Event::EtcdUp { node, pid, launch: launch.into() });
        } else if self.site.media[medium].full {
            return self.etcd_died(node, EtcdDeath::DiskFull);
        } else if self.site.config.tls.enabled && machine.leaves().is_none() {
            return self.etcd_died(node, EtcdDeath::Unknown);
        }
        let flaw = machine.service().and_then(|it| self.site.flaw_in(&it.with, self.site.media[medium].berth));
        match flaw.map(|flaw| (flaw.shows, flaw.of)) {
            Some((Symptom::Exits, Culprit::Flag(_))) => return self.etcd_died(node, EtcdDeath::BadFlag { name: None }),
            Some((Symptom::Exits, Culprit::Etcd(_))) => return self.etcd_died(node, EtcdDeath::Unknown),
            Some((Symptom::NeverServes { tells_version }, _)) => {
                self.site
                    .system(node)
                    .service
                    .iter_mut()
                    .for_each(|it| it.stall = Some(Stall::Wedged { tells_version }));
            }
            Some(_) => {
                let delay = self.rng.u64(..3 * SECOND);
                self.after(delay, Event::EtcdDown { node, pid });
            }
            None => {}
        }
        let version = launch.version;
        let data = self.site.media[medium].files().and_then(|files| files.wal);
        let started = self.etcd.start(node, data, launch, self.site.now, &mut self.site);
        let files = self.site.media[medium].files_mut().expect("it is mounted");
        (files.has_data, files.defragmenting) = (true, false);
        match started {
            Ok(wal) => {
                files.wal = Some(wal);
                self.judge_run(node, wal);
                self.judge_version_run(self.etcd.wal(wal).member, version);
            }
            Err(death) => self.etcd_died(node, death),
        }
        self.rewire();
    }

    pub fn etcd_died(&mut self, node: Node, death: EtcdDeath) {
        self.etcd.kill(node);
        self.rewire();
        let Some(system) = &mut self.site.machines[node].system else { return };
        if let Some(service) = system.service.take() {
            system.exit = Some(Exit { death: death.clone(), status: "exit status 1".into(), with: service.with });
            self.tally.add("exits for newer data", (death == EtcdDeath::NewerData).into());
            self.tell_of(node, format_args!("etcd dies ({death:?})"));
            self.nudge(node, Source::Unit);
        }
    }
}
