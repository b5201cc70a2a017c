//! Mishaps of hosts, networks and AWS, and the ending of every fault that can end.

use std::time::Duration;

use berth_cloud::{Afterwards, CallFault, Fault, InstanceState};
use berth_core::etcd::EtcdDeath;
use berth_core::model::{BerthName, Trial, tag};

use super::{Blow, Mishap, Weather};
use crate::clock::{Millis, SECOND};
use crate::etcd::Node;
use crate::site::{Medium, MediumId, Stall};
use crate::world::{Event, World};

/// What happens when a lasting mishap ends.
#[derive(Debug)]
pub enum Mend {
    Lift(Fault),
    Unpause(Node),
    Unhang(Node),
    UnstallIo(Node),
    Reconnect(Vec<Node>),
    Uncut((Node, Node)),
    Volume(MediumId),
    /// A copy, taken earlier, becomes a volume.
    Restore {
        copy: Box<Medium>,
        original: MediumId,
        keep: bool,
    },
    CleanUp,
    Redeploy,
    Readdress,
}

impl World<'_> {
    pub fn set_weather(&mut self, weather: Weather) {
        self.site.cloud.set_rates(weather.aws);
        self.weather = weather;
    }

    pub(super) fn until(&mut self, lasts: Millis, mend: Mend) {
        self.mends.push(Some(mend));
        self.after(lasts, Event::Mend(self.mends.len() - 1));
    }

    pub fn inject(&mut self, fault: Fault, lasts: Millis) {
        self.site.cloud.inject(fault.clone());
        self.until(lasts, Mend::Lift(fault));
    }

    fn target(&mut self, berth: u8) -> Option<Node> {
        let holder = BerthName::new(berth).and_then(|berth| self.site.holder(berth));
        holder.or_else(|| self.rng.choice(self.site.powered().collect::<Vec<_>>()))
    }

    pub fn strike(&mut self, mishap: &Mishap) {
        self.tell("TROUBLE", format_args!("{mishap:?}"));
        let zone = |zone: u8| self.site.cloud.subnets()[usize::from(zone)].zone.clone();
        match *mishap {
            Mishap::Host(berth, blow) => self.target(berth).into_iter().for_each(|node| self.hit(node, blow)),
            Mishap::AllHosts(blow) => {
                self.site.powered().collect::<Vec<_>>().into_iter().for_each(|node| self.hit(node, blow))
            }
            Mishap::Volume(berth, harm) => self.harm(berth, harm),
            Mishap::TurnHolder(harm) => {
                let berth = self.site.record().and_then(|record| Some(record.turn.as_ref()?.berth));
                berth.into_iter().for_each(|berth| self.harm(berth.number(), harm));
            }
            Mishap::Outage { service, failure, lasts } => {
                self.tally.count("outages of AWS");
                self.inject(CallFault::new(service, failure).into(), lasts);
            }
            Mishap::Partition { berths, lasts } => {
                let side = (0..7).filter(|berth| berths >> berth & 1 == 1).filter_map(BerthName::new);
                self.isolate(side.filter_map(|berth| self.site.holder(berth)).collect(), lasts);
            }
            Mishap::Cut { between: (a, b), lasts } => {
                if let Some(cut) = self.target(a).zip(self.target(b)) {
                    self.site.network.cuts.push(cut);
                    self.until(lasts, Mend::Uncut(cut));
                }
            }
            Mishap::DnsFrozen { lasts } => self.inject(Fault::DnsFrozen, lasts),
            Mishap::DnsCaching { lasts } => self.inject(Fault::DnsCaching, lasts),
            Mishap::StuckAttach => self.site.cloud.inject(Fault::StuckAttaches(1)),
            Mishap::NoCapacity { zone: number, lasts } => self.inject(Fault::NoCapacity(zone(number)), lasts),
            Mishap::ZoneDown { zone: number, lasts } => {
                self.inject(Fault::ZoneDown(zone(number)), lasts);
                self.tally.count("outages of a zone");
            }
            Mishap::StripTags if self.site.record().is_none() && !self.all_serve() => {}
            Mishap::StripTags => {
                // A tool that strips `superseded` takes away the only guard of a volume that could not be sealed.
                for medium in &self.site.media {
                    if self.site.is_superseded(medium) {
                        continue;
                    }
                    self.site.cloud.delete_tags(medium.volume.as_str(), &[tag::STATE.into()]).ok();
                }
            }
            Mishap::BadImage => self.bad_images += 1,
            Mishap::LoseRecord { everything } => self.lose_record(everything),
            Mishap::DamageBackup => {
                let newest = self.site.bucket.newest_backup().map(|backup| backup.point.clone());
                let backups = self.site.bucket.backups.iter_mut();
                backups.filter(|it| Some(&it.point) == newest.as_ref()).for_each(|it| it.damaged = true);
            }
            Mishap::Bloat { no_space, takes } => {
                (self.etcd.no_space, self.etcd.defragmenting_takes) = (no_space, takes);
                for wal in self.site.media.iter().filter_map(Medium::own_wal) {
                    self.etcd.wal_mut(wal).unused_bytes = 500 << 20;
                }
            }
            Mishap::Flaw(flaw) => self.site.flaws.push(flaw),
            Mishap::Operator(deed) => self.operate(deed),
            Mishap::Upkeep(upkeep) => self.keep_up(upkeep),
        }
        self.rewire();
    }

    pub(super) fn all_serve(&self) -> bool {
        let standing = self.judge.standing();
        standing.serving == standing.voters
    }

    /// No agent can know of a cluster that has no record, no tag in EC2's descriptions and no member that answers. So
    /// the record and the tags are not both taken from one that is very young, or has a member down.
    fn lose_record(&mut self, everything: bool) {
        let Some(record) =
            self.site.record().filter(|_| self.judge.origin.is_some() && self.now() > 5 * SECOND + self.judge.founded)
        else {
            return;
        };
        let is_tagged = |medium: &Medium| {
            let state = self.site.state_tag(&medium.volume);
            !medium.gone && state.is_some_and(|state| state == "used")
        };
        let keeps_backups = !everything && !self.site.bucket.backups.is_empty();
        if !self.site.media.iter().any(is_tagged) && !self.all_serve() && !keeps_backups {
            return;
        }
        self.judge.lost_turn = record.turn.as_ref().map(|turn| (turn.berth, self.now()));
        self.judge.epochs.note_sealing(record, self.site.now);
        self.judge.epochs.has_lost_record = true;
        self.tally.count("records lost");
        self.site.bucket.lose_record(&mut self.site.cloud);
        if everything {
            self.site.bucket = Default::default();
            self.upload_etcd_again();
        }
    }

    fn isolate(&mut self, nodes: Vec<Node>, lasts: Millis) {
        self.tally.add("partitions", (!nodes.is_empty()).into());
        let island = self.serial();
        nodes.iter().for_each(|node| self.site.machines[*node].island = island);
        self.until(lasts, Mend::Reconnect(nodes));
    }

    pub fn hit(&mut self, node: Node, blow: Blow) {
        let (id, cloud) = (self.site.machines[node].id.clone(), &mut self.site.cloud);
        let span = Duration::from_millis;
        // AWS refuses some of these for an instance that is already on its way out, and then they do nothing.
        match blow {
            Blow::Reboot => drop(cloud.reboot_instance(&id)),
            Blow::PowerLoss(afterwards) => drop(cloud.cut_power(&id, afterwards)),
            Blow::Replace => drop(cloud.terminate_in_group(&id, false)),
            Blow::Terminate => drop(cloud.terminate_instance(&id)),
            Blow::Spot { notice } => drop(cloud.interrupt_spot(&id, span(notice))),
            Blow::Maintenance { after } => drop(cloud.schedule_event(&id, "instance-retirement", span(after))),
            Blow::CrashAgent { down_for } => self.crash_agent(node, down_for),
            Blow::PauseAgent { lasts } => {
                self.tell_of(node, format_args!("the agent is paused"));
                self.tally.add("agents paused for over 10 s", (lasts > 10 * SECOND).into());
                self.daemons[node].iter_mut().for_each(|daemon| daemon.paused = true);
                self.until(lasts, Mend::Unpause(node));
            }
            Blow::KillEtcd => self.etcd_died(node, EtcdDeath::Unknown),
            Blow::MisjudgePeer => self.etcd.misjudge_peer(node),
            Blow::Hang { lasts } => {
                self.tell_of(node, format_args!("hangs"));
                self.site.system(node).hung = true;
                self.until(lasts, Mend::Unhang(node));
            }
            Blow::StallIo { lasts } => {
                self.site.system(node).io_stalled = true;
                self.until(lasts, Mend::UnstallIo(node));
            }
            Blow::Isolate { from_peers, from_aws, lasts } => {
                self.site.machines[node].reaches_aws &= !from_aws;
                if from_peers {
                    self.isolate(vec![node], lasts)
                } else {
                    self.until(lasts, Mend::Reconnect(vec![node]))
                }
            }
            Blow::SkewClock { by } => {
                self.tally.count("clocks skewed");
                self.judge.versions.is_soak_waived = true;
                self.site.machines[node].skew = by;
            }
            Blow::DropRoutes => self.site.system(node).nics.iter_mut().for_each(|nic| nic.configured = false),
        }
        self.apply_effects();
    }

    /// Comes between a step's effect and its reply.
    pub fn trip(&mut self, node: Node) {
        if self.chance(self.weather.trips) && self.daemons[node].is_some() {
            self.tally.count("agents struck between an effect and its reply");
            let blow = match self.rng.u8(..10) {
                0 => Blow::PowerLoss(Afterwards::Restart),
                1..3 => Blow::PauseAgent { lasts: self.rng.u64(..30 * SECOND) },
                _ => Blow::CrashAgent { down_for: self.rng.u64(..SECOND) },
            };
            self.hit(node, blow);
        }
    }

    pub fn mend(&mut self, at: usize) {
        let Some(mend) = self.mends[at].take() else { return };
        match &mend {
            Mend::Unpause(node) | Mend::Unhang(node) | Mend::UnstallIo(node) => {
                let id = self.site.machines[*node].id.clone();
                self.tell("MENDED", format_args!("{mend:?}, which is {id}"));
            }
            Mend::Restore { .. } => {}
            _ => self.tell("MENDED", format_args!("{mend:?}")),
        }
        match mend {
            Mend::Lift(fault) => self.site.cloud.lift(&fault),
            Mend::Unpause(node) => {
                self.daemons[node].iter_mut().for_each(|daemon| daemon.paused = false);
                self.thaw(node);
            }
            Mend::Unhang(node) => {
                self.site.machines[node].system.iter_mut().for_each(|system| system.hung = false);
                self.release_disks(node);
                self.thaw(node);
            }
            Mend::UnstallIo(node) => {
                self.site.machines[node].system.iter_mut().for_each(|system| system.io_stalled = false)
            }
            Mend::Reconnect(nodes) => {
                for node in nodes {
                    (self.site.machines[node].island, self.site.machines[node].reaches_aws) = (0, true);
                }
            }
            Mend::Uncut(cut) => {
                self.site.network.cuts.retain(|other| *other != cut);
                self.judge.mended_cuts.push((cut, self.site.now));
            }
            Mend::Volume(medium) => {
                let medium = &mut self.site.media[medium];
                (medium.stalled, medium.full, medium.unreadable) = (false, false, false);
            }
            Mend::Restore { copy, original, keep } => self.restore(*copy, original, keep),
            Mend::CleanUp => self.deployment.clean_up(&mut self.site.cloud),
            Mend::Readdress if self.is_stack_still_there() => {
                self.until(2 * SECOND, Mend::Readdress);
            }
            Mend::Redeploy | Mend::Readdress => {
                if matches!(mend, Mend::Readdress) {
                    self.judge.epochs.is_readdressed = true;
                    self.deployment.replace_addresses(&mut self.site.cloud);
                }
                self.deployment.being_deleted = false;
                self.deployment.grow(&mut self.site);
            }
        }
        self.site.network.forget_names();
        self.rewire();
        self.apply_effects();
    }

    fn is_stack_still_there(&self) -> bool {
        let cloud = &self.site.cloud;
        cloud.instances().any(|instance| instance.state != InstanceState::Terminated)
            || cloud.interfaces().any(|interface| interface.attachment.is_some())
            || cloud.addresses().any(|address| address.association.is_some())
    }

    /// A member on trial is left as it is, since its agent must get it out of that.
    fn end_flaws(&mut self) {
        self.site.flaws.clear();
        for node in self.site.powered().collect::<Vec<_>>() {
            let machine = &self.site.machines[node];
            let stamp = machine.mounted().and_then(|medium| self.site.media[medium].stamp());
            if stamp.is_none_or(|stamp| !matches!(stamp.trial, Some(Trial::Running { .. })))
                && machine.service().is_some_and(|service| matches!(service.stall, Some(Stall::Wedged { .. })))
            {
                self.etcd_died(node, EtcdDeath::Unknown);
            }
        }
    }

    pub fn heal(&mut self) {
        self.tell("HEALED", format_args!("every fault that can end has ended"));
        self.set_weather(Weather::default());
        (0..self.mends.len()).for_each(|at| self.mend(at));
        self.site.cloud.heal();
        self.bad_images = 0;
        self.end_flaws();
        for node in 0..self.site.machines.len() {
            (self.site.machines[node].bad_image, self.site.machines[node].skew) = (false, 0);
            self.start_agent(node);
        }
        self.resume();
        self.apply_effects();
    }
}
