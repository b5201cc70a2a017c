//! One run's whole state, and the passing of its time.

use std::fmt;
use std::sync::Arc;

use berth_cloud::{Cloud, Hosts, Settings, Time};
use berth_core::check::Checked;
use berth_core::etcd::EtcdDeath;
use fastrand::Rng;

use crate::agent::{Act, Daemon, Work};
use crate::clock::{DAWN, Millis, Queue, SECOND, millis};
use crate::deployment::{Deployment, ZONES};
use crate::etcd::{Call, Etcd, Launch, News, Node, Reply};
use crate::judge::Judge;
use crate::layout::{Layout, Pin, weighted};
use crate::site::{Backup, Bucket, Network, Setup, Site};
use crate::story::Story;
use crate::trouble::{Desk, Mend, Mishap, Rescuer, Weather};
use crate::{Failure, Saboteur, Tally};

pub struct World<'a> {
    pub site: Site,
    pub etcd: Etcd,
    pub deployment: Deployment,
    /// By node.
    pub daemons: Vec<Option<Daemon>>,
    pub weather: Weather,
    /// The faults that have yet to end.
    pub mends: Vec<Option<Mend>>,
    /// How many of the next instances come from an image that does not start the agent.
    pub bad_images: u32,
    /// Agents' timers fire at multiples of this.
    pub timer_slack: Millis,
    pub passes: u64,
    pub looks: u64,
    pub is_applying_effects: bool,
    pub judge: Judge,
    pub rescuer: Option<Rescuer>,
    pub desk: Desk,
    pub saboteur: Option<&'a dyn Saboteur>,
    pub rng: Rng,
    pub story: Story,
    pub tally: Tally,
    pub failure: Option<Failure>,
    queue: Queue<Event>,
    /// When raft next has something to do.
    raft_due: Option<Millis>,
    serial: u32,
}

pub enum Event {
    /// `boot` is the time at which the machine booted, and voids the event if it has lost power since.
    StartAgent {
        node: Node,
        boot: Millis,
    },
    Halt {
        node: Node,
        boot: Millis,
    },
    Agent {
        node: Node,
        life: u32,
        work: Work,
    },
    /// A call that was on its way when its agent died.
    Straggler(Box<Act>),
    EtcdUp {
        node: Node,
        pid: u32,
        launch: Box<Launch>,
    },
    /// Of a flaw that takes a moment to show.
    EtcdDown {
        node: Node,
        pid: u32,
    },
    Defragmented {
        node: Node,
        pid: u32,
    },
    /// The operator looks at how an update or a rollback is going.
    Desk,
    ClientWrite,
    CutSegments,
    Upload(Node, Box<Backup>),
    Strike(Mishap),
    Mend(usize),
}

impl<'a> World<'a> {
    pub fn new(seed: u64, layout: Layout, story: Story, saboteur: Option<&'a dyn Saboteur>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut cloud = Cloud::new(Settings {
            seed: rng.u64(..),
            region: weighted(&mut rng, &[(1, "us-east-1"), (1, "eu-west-1"), (1, "cn-north-1")]).into(),
            zones: ZONES,
            delays: layout.delays(),
            start: Time::from_millis(DAWN),
            hosts: Hosts::Reporting,
            log_calls: false,
            address_quota: 7,
            ..Settings::default()
        });
        let mut config = layout.config();
        let deployment = Deployment::new(layout, &mut cloud);
        config.address.hosted_zone_id =
            config.address.manages_berth_names().then(|| deployment.hosted_zone.to_string());
        let catch_up = weighted(&mut rng, &[(6, 300), (3, 2 * SECOND), (1, 7 * SECOND)]);
        let etcd = Etcd::new(millis(config.etcd.election_timeout), catch_up, rng.fork());
        let (bucket, network) = (Bucket::default(), Network::default());
        let config = Arc::new(config);
        let setup = Setup { config: config.clone(), etcd: deployment.layout.etcd };
        let (flaws, machines, media) = Default::default();
        let site = Site { now: 0, config, setup, flaws, cloud, bucket, machines, media, network };
        let mut world = Self {
            site,
            etcd,
            deployment,
            daemons: Vec::new(),
            weather: Weather::default(),
            mends: Vec::new(),
            bad_images: 0,
            timer_slack: weighted(&mut rng, &[(1, 20), (4, 250), (15, 500)]),
            passes: 0,
            looks: 0,
            is_applying_effects: false,
            judge: Judge::new(),
            rescuer: None,
            desk: Desk::default(),
            saboteur,
            rng,
            story,
            tally: Tally::default(),
            failure: None,
            queue: Queue::new(),
            raft_due: None,
            serial: 0,
        };
        world.deployment.grow(&mut world.site);
        if world.deployment.layout.pin == Pin::Digest {
            world.upload_etcd(world.site.setup.etcd);
        }
        world.after(SECOND, Event::ClientWrite);
        if world.site.config.backup.enabled {
            world.after(SECOND, Event::CutSegments);
        }
        world
    }

    pub fn now(&self) -> Millis {
        self.site.now
    }

    pub fn after(&mut self, delay: Millis, event: Event) {
        self.queue.push(self.now() + delay, event);
    }

    /// A number that has not been given out before.
    pub fn serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.f64() < chance
    }

    pub fn tell(&mut self, who: &str, what: fmt::Arguments<'_>) {
        if self.failure.is_none() {
            self.story.add(self.site.now, &who, what);
        }
    }

    pub fn tell_of(&mut self, node: Node, what: fmt::Arguments<'_>) {
        if self.failure.is_none() {
            self.story.add(self.site.now, &self.site.machines[node].id, what);
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() {
            self.tell("FAILED", format_args!("{failure}"));
            self.failure = Some(failure);
        }
    }

    pub fn demand(&mut self, checked: Checked) {
        if let Err(violation) = checked {
            self.fail(Failure::Broken(violation));
        }
    }

    /// Lets time pass, unless the run fails first.
    pub fn run_for(&mut self, span: Millis) {
        let end = self.now() + span;
        while self.failure.is_none() {
            let cloud_due = self.site.cloud.next_due().map(|time| time.as_millis() - DAWN);
            let due = [cloud_due, self.raft_due, self.queue.next_due()].into_iter().flatten().min();
            let now = due.unwrap_or(end).clamp(self.now(), end);
            self.site.now = now;
            self.site.cloud.advance(Time::from_millis(DAWN + now));
            if cloud_due.is_some_and(|due| due <= now) {
                self.site.network.forget_names();
                self.rewire();
            } else if self.raft_due.is_some_and(|due| due <= now) {
                self.settle_raft();
            } else if self.queue.next_due().is_some_and(|due| due <= now) {
                let event = self.queue.pop().expect("one is due");
                self.handle(event);
            } else {
                break;
            }
            self.apply_effects();
        }
    }

    fn handle(&mut self, event: Event) {
        let is_same_boot =
            |node: Node, boot| self.site.machines[node].system.as_ref().is_some_and(|system| system.booted == boot);
        match event {
            Event::StartAgent { node, boot } if is_same_boot(node, boot) => self.start_agent(node),
            Event::Halt { node, boot } if is_same_boot(node, boot) => self.halt(node),
            Event::StartAgent { .. } | Event::Halt { .. } => {}
            Event::Agent { node, life, work } => self.work(node, life, work),
            Event::Straggler(act) => drop(self.execute(&act)),
            Event::EtcdUp { node, pid, launch } => self.etcd_up(node, pid, *launch),
            Event::EtcdDown { node, pid } if self.site.machines[node].pid() == Some(pid) => {
                self.etcd_died(node, EtcdDeath::Unknown);
            }
            Event::EtcdDown { .. } => {}
            Event::Defragmented { node, pid } => self.end_defragmenting(node, pid),
            Event::Desk => self.watch_desk(),
            Event::ClientWrite => self.client_write(),
            Event::CutSegments => self.cut_segments(),
            Event::Upload(node, backup) => drop(self.upload(node, *backup)),
            Event::Strike(mishap) => self.strike(&mishap),
            Event::Mend(at) => self.mend(at),
        }
    }

    /// Something has changed that bears on who reaches whom.
    pub fn rewire(&mut self) {
        self.etcd.rewire();
        self.raft_due = Some(self.now());
    }

    pub fn settle_raft(&mut self) {
        self.raft_due = self.etcd.settle(self.site.now, &mut self.site);
        for news in std::mem::take(&mut self.etcd.news) {
            match news {
                News::Died(node, death) => self.etcd_died(node, death),
                News::Elected(node) => {
                    self.tally.count("elections");
                    self.judge.elected = self.site.now;
                    self.tell_of(node, format_args!("etcd leads"));
                }
            }
        }
        self.judge_cluster();
    }

    fn client_write(&mut self) {
        let pause = self.rng.u64(500..4 * SECOND);
        self.after(pause, Event::ClientWrite);
        // Certificates expire, and resolvers' caches run out, with no event to say so.
        if self.etcd.processes.iter().any(|process| !process.current) {
            self.site.network.forget_names();
            self.rewire();
        }
        // etcd does this every four seconds, which is the longest pause here.
        if self.judge.versions.is_in_play {
            self.etcd.monitor_versions(|from, host| self.site.tells_version(from, host));
            self.settle_raft();
            self.follow_versions();
        }
        let open: Vec<_> = self.etcd.processes.iter().filter(|it| it.ready && !it.private).map(|it| it.node).collect();
        let Some(node) = self.rng.choice(open) else { return };
        if let Reply::Committed(entry) = self.etcd.call(node, Call::Write, self.site.now, &mut self.site) {
            self.tally.count("acknowledged writes");
            self.judge_acknowledgement(entry);
        }
        self.settle_raft();
    }
}
