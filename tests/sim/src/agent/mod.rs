//! The daemon around the real planner. Looks and steps take time here, and a crash or a pause can come between any
//! two events.

mod backups;
mod bucket;
mod cloud;
mod etcd;
mod gate;
mod host;
mod inventory;
mod recovery;
mod upkeep;

use std::sync::Arc;

use berth_core::model::{Fault, Moment, Notes, Now, Report};
use berth_core::observe::{BucketRecord, DiskHealth, Focus, Reading, Source};
use berth_core::plan::{Agent, Lane, Plan};
use berth_core::step::{CloudStep, Done, EtcdStep, HostStep, Outcome, RecoveryStep, Step};

pub use inventory::volume as described;
pub use recovery::IMPORTED_REVISION;

use crate::Failure;
use crate::clock::{Millis, SECOND};
use crate::etcd::Node;
use crate::site::MediumId;
use crate::world::{Event, World};

const NANOS_PER_MILLI: u64 = 1_000_000;
/// A planner that is still busy after this many passes in one millisecond is spinning.
const MOST_PASSES_AT_ONCE: u32 = 500;

/// For this long after a step, an agent plans as soon as anything comes back.
const ALERT: Millis = 200;

/// A result, and how much longer it takes to reach the agent.
pub type Timed<T> = (Result<T, Fault>, Millis);

pub struct Daemon {
    pub agent: Agent,
    life: u32,
    started: Millis,
    /// Keeps the steady clock growing within one millisecond.
    ticks: u64,
    passes_at_once: (Millis, u32),
    wake_at: Option<Millis>,
    alert_until: Millis,
    /// Steps that have begun and have not had their effect.
    underway: Vec<(Lane, Act)>,
    pub paused: bool,
    /// A look has shown it the record.
    pub knows_record: bool,
    /// Its latest look at the record has failed.
    is_blind: bool,
    /// What has fallen due during a pause.
    backlog: Vec<Work>,
    /// When it last started, woke from a pause, served, got somewhere with its berth, or said why it could not.
    pub explained_at: Millis,
    pub latest_report: Option<Arc<Report>>,
}

pub enum Work {
    Wake,
    Look(Vec<Source>, Box<Focus>),
    Looked(Box<(Source, Result<Reading, Fault>)>),
    /// A probe of the disk hangs, until the stall ends or this deadline comes.
    Probe(Millis, Box<Focus>),
    Land(Lane),
    /// The call to the etcd that has this PID has yet to return.
    Defragmenting(Lane, u32),
    Stepped(Lane, Box<Outcome>),
    Publish(Arc<Report>),
    Published(Box<Result<(), Fault>>),
}

/// A step, with who planned it and when.
pub struct Act {
    pub node: Node,
    pub step: Step,
    pub planned: Millis,
    pub knew_record: bool,
    pub was_blind: bool,
    /// What was mounted then.
    mounted: Option<MediumId>,
    /// What a `Step::Note` writes.
    notes: Option<Notes>,
}

impl Daemon {
    fn looked(&mut self, source: Source, result: Result<Reading, Fault>) {
        if let Ok(Reading::Record(record)) = &result {
            self.knows_record = matches!(record, BucketRecord::Present { .. });
        }
        if source == Source::Record {
            self.is_blind = result.is_err();
        }
        self.agent.looked(source, result);
    }

    fn steady(&mut self, now: Millis) -> Moment {
        self.ticks += 1;
        Moment((now - self.started) * NANOS_PER_MILLI + self.ticks)
    }
}

/// A story shows these only when they go wrong.
fn is_routine(step: &Step) -> bool {
    matches!(
        step,
        Step::Host(HostStep::SaveRecord(_))
            | Step::Etcd(EtcdStep::Hash { .. })
            | Step::Cloud(CloudStep::Heartbeat { .. })
    )
}

impl World<'_> {
    pub fn start_agent(&mut self, node: Node) {
        let machine = &self.site.machines[node];
        let is_up = machine.system.as_ref().is_some_and(|system| !system.shutting_down);
        if !is_up || machine.bad_image || self.daemons[node].is_some() {
            return;
        }
        let mut seed = [0; 32];
        self.rng.fill(&mut seed);
        let agent = Agent::new(machine.setup.config.clone(), machine.me.clone(), machine.notes.clone(), seed);
        self.daemons[node] = Some(Daemon {
            agent,
            life: self.serial(),
            started: self.now(),
            ticks: 0,
            passes_at_once: (0, 0),
            wake_at: None,
            alert_until: self.now() + ALERT,
            underway: Vec::new(),
            paused: false,
            knows_record: false,
            is_blind: false,
            backlog: Vec::new(),
            explained_at: self.now(),
            latest_report: None,
        });
        self.tell_of(node, format_args!("the agent starts"));
        self.wake(node, 0);
    }

    /// The process is gone. What it had begun may still happen, and `mkfs` may stop halfway.
    pub fn end_agent(&mut self, node: Node) {
        let Some(daemon) = self.daemons[node].take() else { return };
        for (_, act) in daemon.underway.into_iter().filter(|_| !daemon.paused) {
            match &act.step {
                _ if self.rng.bool() => {}
                Step::Host(HostStep::Format { volume, filesystem, .. }) => {
                    self.judge_before(&act);
                    self.format_halfway(node, volume, *filesystem);
                }
                Step::Cloud(_) | Step::Bucket(_) | Step::Etcd(_) => {
                    self.tally.count("calls that landed after their agent died");
                    let delay = self.rng.u64(..SECOND / 2);
                    self.after(delay, Event::Straggler(act.into()));
                }
                Step::Recovery(step) => self.recovery_step_halfway(&act, step),
                Step::Note(_) | Step::Keys(_) | Step::Host(_) | Step::Upgrade(_) => drop(self.execute(&act)),
            }
        }
    }

    pub fn crash_agent(&mut self, node: Node, down_for: Millis) {
        let Some(boot) = self.site.machines[node].system.as_ref().map(|system| system.booted) else { return };
        self.tell_of(node, format_args!("the agent crashes"));
        self.tally.count("agent crashes");
        self.end_agent(node);
        self.after(down_for, Event::StartAgent { node, boot });
    }

    /// Lets the agent go on, unless something else still holds it.
    pub fn thaw(&mut self, node: Node) {
        let now = self.now();
        let Some(daemon) = &mut self.daemons[node] else { return };
        daemon.explained_at = now;
        let life = daemon.life;
        let mut backlog = std::mem::take(&mut daemon.backlog);
        self.rng.shuffle(&mut backlog);
        backlog.into_iter().for_each(|work| self.after(0, Event::Agent { node, life, work }));
    }

    /// Returns whether there is an agent to hear of it.
    pub fn warn_of_shutdown(&mut self, node: Node) -> bool {
        let Some(daemon) = &mut self.daemons[node] else { return false };
        daemon.agent.host_is_shutting_down();
        self.wake(node, 0);
        true
    }

    /// The host's hints are a convenience, so some are lost.
    pub fn nudge(&mut self, node: Node, source: Source) {
        if let Some(daemon) = self.daemons[node].as_mut().filter(|_| self.rng.u8(..8) > 0) {
            daemon.agent.nudge(source);
            daemon.alert_until = self.site.now + ALERT;
            self.wake(node, 0);
        }
    }

    fn wake(&mut self, node: Node, delay: Millis) {
        let at = self.now() + delay;
        if let Some(daemon) = self.daemons[node].as_mut().filter(|daemon| daemon.wake_at.is_none_or(|due| at < due)) {
            daemon.wake_at = Some(at);
            self.later(node, delay, Work::Wake);
        }
    }

    /// An agent that is idle is scheduled late, like its timers. So one pass serves many looks, and acts on older ones.
    fn wake_for_news(&mut self, node: Node) {
        let Some(daemon) = &self.daemons[node] else { return };
        let (age, is_alert) = (self.now() - daemon.started, self.now() < daemon.alert_until);
        self.wake(node, if is_alert { 0 } else { age.next_multiple_of(self.timer_slack) - age });
    }

    fn later(&mut self, node: Node, delay: Millis, work: Work) {
        if let Some(daemon) = &self.daemons[node] {
            self.after(delay, Event::Agent { node, life: daemon.life, work });
        }
    }

    pub fn work(&mut self, node: Node, life: u32, work: Work) {
        let now = self.now();
        let Some(daemon) = self.daemons[node].as_mut().filter(|daemon| daemon.life == life) else { return };
        if daemon.paused || self.site.machines[node].is_hung() {
            return daemon.backlog.push(work);
        }
        match work {
            Work::Wake if daemon.wake_at.is_some_and(|due| due <= now) => {
                daemon.wake_at = None;
                self.plan(node);
            }
            Work::Wake => {}
            Work::Look(sources, focus) => self.look_at_all(node, &sources, &focus),
            Work::Looked(seen) => {
                daemon.looked(seen.0, seen.1);
                self.wake_for_news(node);
            }
            Work::Probe(deadline, focus) => match self.disk_health(node, &focus).0 {
                Ok(DiskHealth::Stalled) if now < deadline => {
                    self.later(node, (deadline - now).min(SECOND / 2), Work::Probe(deadline, focus));
                }
                health => self.later(node, 0, Work::Looked((Source::DiskHealth, health.map(Into::into)).into())),
            },
            Work::Land(lane) => {
                let at = daemon.underway.iter().position(|(other, _)| *other == lane).expect("it is under way");
                let (_, act) = daemon.underway.swap_remove(at);
                let (outcome, delay) = self.execute(&act);
                let goes_on = matches!(act.step, Step::Etcd(EtcdStep::Defragment { .. })) && outcome.is_ok();
                match self.site.machines[node].pid().filter(|_| goes_on) {
                    Some(pid) => self.later(node, delay, Work::Defragmenting(lane, pid)),
                    None => self.later(node, delay, Work::Stepped(lane, outcome.into())),
                }
                self.trip(node);
            }
            Work::Defragmenting(lane, pid) => self.await_defragmenting(node, lane, pid),
            Work::Stepped(lane, outcome) => {
                if outcome.is_ok() && matches!(lane, Lane::Holding | Lane::Member) {
                    daemon.explained_at = now;
                }
                daemon.alert_until = now + ALERT;
                let now = daemon.steady(now);
                daemon.agent.stepped(lane, now, *outcome);
                self.wake(node, 0);
            }
            Work::Publish(report) => {
                let (result, delay) = self.publish(node, report);
                self.later(node, delay, Work::Published(result.into()));
            }
            Work::Published(result) => {
                daemon.agent.published(*result);
                self.wake_for_news(node);
            }
        }
    }

    fn plan(&mut self, node: Node) {
        let (now, wall) = (self.now(), self.site.wall_clock(node));
        let Some(daemon) = &mut self.daemons[node] else { return };
        daemon.passes_at_once = (now, if daemon.passes_at_once.0 == now { daemon.passes_at_once.1 + 1 } else { 1 });
        if daemon.passes_at_once.1 > MOST_PASSES_AT_ONCE {
            return self.fail(Failure::Unsettled("an agent plans without end".into()));
        }
        let steady = daemon.steady(now);
        let Plan { steps, looks, publish, wake_at, may_exit } = daemon.agent.plan(Now { steady, wall });
        // Timers fire late, on a grid of their own machine's, which also lets one pass serve several.
        let wake_at = daemon.started
            + (wake_at.0 / NANOS_PER_MILLI).max(now - daemon.started + 1).next_multiple_of(self.timer_slack);
        let look = (!looks.is_empty()).then(|| Work::Look(looks, daemon.agent.focus().clone().into()));
        self.passes += 1;
        self.wake(node, wake_at - now);
        if let Some(look) = look {
            let delay = self.lag();
            self.later(node, delay, look);
        }
        steps.into_iter().for_each(|(lane, step)| self.begin(node, lane, step));
        if let Some(mut report) = publish {
            self.saboteur.inspect(|saboteur| saboteur.censor(&mut report));
            self.offer(node, report.into());
        }
        if may_exit && self.site.system(node).shutting_down {
            self.halt(node);
        }
    }

    /// How long something waits for the scheduler and the network.
    fn lag(&mut self) -> Millis {
        if self.chance(self.weather.lag) { self.rng.u64(..2 * SECOND) } else { self.rng.u64(1..20) }
    }

    fn begin(&mut self, node: Node, lane: Lane, step: Step) {
        let delay = match step {
            Step::Host(HostStep::Format { .. } | HostStep::CheckData { .. }) => self.rng.u64(100..SECOND),
            Step::Host(HostStep::StopEtcd) => self.rng.u64(10..300) + self.lag(),
            Step::Recovery(RecoveryStep::Discard) => self.lag(),
            Step::Recovery(_) | Step::Upgrade(_) => self.rng.u64(100..3 * SECOND),
            _ => self.lag(),
        };
        let mounted = self.site.machines[node].mounted();
        let Some(daemon) = &mut self.daemons[node] else { return };
        let notes = if let Step::Note(change) = &step { Some(daemon.agent.notes().with(change)) } else { None };
        daemon.underway.push((
            lane,
            Act {
                node,
                step,
                planned: self.site.now,
                knew_record: daemon.knows_record,
                was_blind: daemon.is_blind,
                mounted,
                notes,
            },
        ));
        self.later(node, delay, Work::Land(lane));
    }

    fn offer(&mut self, node: Node, report: Arc<Report>) {
        let Some(daemon) = &mut self.daemons[node] else { return };
        let earlier = daemon.latest_report.replace(report.clone());
        if self.story.is_kept() {
            let reasons = |report: &Report| report.waiting.iter().chain(&report.notices).cloned().collect::<Vec<_>>();
            let known = earlier.as_deref().map(reasons).unwrap_or_default();
            for reason in reasons(&report).iter().filter(|reason| !known.contains(reason)) {
                self.tell_of(node, format_args!("  waits: {}", reason.message));
            }
        }
        self.judge_report(node, &report);
        let delay = self.lag();
        self.later(node, delay, Work::Publish(report));
    }

    fn look_at_all(&mut self, node: Node, sources: &[Source], focus: &Focus) {
        self.looks += sources.len() as u64;
        for &source in sources {
            let (mut result, mut delay) = self.look(node, source, focus);
            if let (Some(saboteur), Ok(reading)) = (self.saboteur, &mut result) {
                saboteur.falsify(&self.site.machines[node].me, reading);
            }
            if let Ok(Reading::DiskHealth(DiskHealth::Stalled)) = result {
                self.later(node, 0, Work::Probe(self.now() + delay, focus.clone().into()));
                continue;
            }
            if self.chance(self.weather.lag) {
                delay += self.rng.u64(..2 * SECOND);
            }
            match self.daemons[node].as_mut().filter(|_| delay == 0) {
                Some(daemon) => {
                    daemon.looked(source, result);
                    self.wake_for_news(node);
                }
                None => self.later(node, delay, Work::Looked((source, result).into())),
            }
        }
    }

    fn look(&mut self, node: Node, source: Source, focus: &Focus) -> Timed<Reading> {
        fn reading<T: Into<Reading>>((result, delay): Timed<T>) -> Timed<Reading> {
            (result.map(Into::into), delay)
        }
        match source {
            Source::Notices => reading(self.notices(node)),
            Source::Inventory => reading(self.inventory(node)),
            Source::Groups => reading(self.groups(node)),
            Source::Stack => reading(self.stack(node)),
            Source::ZoneEntry => reading(self.zone_entry(node, focus)),
            Source::ServiceEntry => reading(self.service_entry(node)),
            Source::PeerAddresses => (Ok(self.peer_addresses(focus).into()), 0),
            Source::Record => reading(self.read_record(node)),
            Source::Reports => reading(self.read_reports(node)),
            Source::BucketKeys => reading(self.read_keys(node)),
            Source::Disk => reading(self.disk(node, focus)),
            Source::DiskHealth => reading(self.disk_health(node, focus)),
            Source::Link => (Ok(self.link(node, focus).into()), 0),
            Source::Resolution => (Ok(self.resolution(focus).into()), 0),
            Source::Tls => (Ok(self.tls(node).into()), 0),
            Source::HostEtcd => (Ok(self.host_etcd(node).into()), 0),
            Source::Unit => (Ok(self.unit(node).into()), 0),
            Source::Local => reading(self.local(node)),
            Source::Peers => reading(self.peers(node, focus)),
            Source::Backups => reading(self.list_backups(node)),
            Source::Survey => reading(self.survey(node)),
            Source::Staged => reading(self.staged(node)),
        }
    }

    /// The moment of a step's effect.
    pub fn execute(&mut self, act: &Act) -> Timed<Done> {
        let node = act.node;
        if let Some(outcome) = self.saboteur.and_then(|saboteur| saboteur.intercept(&act.step)) {
            self.tell_of(node, format_args!("{} (intercepted)", act.step));
            return (outcome, 0);
        }
        let is_told = !is_routine(&act.step);
        if is_told {
            self.tell_of(node, format_args!("{}", act.step));
        }
        self.judge_before(act);
        let (outcome, delay) = match &act.step {
            Step::Note(_) => {
                self.site.machines[node].notes = act.notes.clone().expect("they were worked out when the step began");
                (Ok(Done::Plain), 0)
            }
            Step::Cloud(step) => self.cloud_step(act, step),
            Step::Bucket(step) => self.bucket_step(act, step),
            Step::Keys(step) => self.key_step(node, step),
            Step::Host(step) => self.host_step(node, step),
            Step::Etcd(step) => self.etcd_step(act, step),
            Step::Recovery(step) => self.recovery_step(act, step),
            Step::Upgrade(step) => self.upgrade_step(act, step),
        };
        match &outcome {
            Ok(Done::Plain) => {}
            Ok(Done::Hashes(hashes)) if hashes.iter().all(|it| it.hash == hashes[0].hash) => {}
            Err(fault) if !is_told => self.tell_of(node, format_args!("fails to {}: {fault}", act.step)),
            Ok(done) if !is_told => self.tell_of(node, format_args!("{} gives {done:?}", act.step)),
            Ok(done) => self.tell_of(node, format_args!("  gives {done:?}")),
            Err(fault) => self.tell_of(node, format_args!("  but {fault}")),
        }
        self.apply_effects();
        self.settle_raft();
        (outcome, delay)
    }
}
