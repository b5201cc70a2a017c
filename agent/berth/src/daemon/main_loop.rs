//! The loop: plan, start what the plan says, and hand each result back to the planner. It never waits for any one of
//! them, so a slow API or a hung disk holds up only what needs it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use berth_core::model::{BackupReport, BerthName, Fault, Moment};
use berth_core::observe::{Reading, Source, Unit};
use berth_core::plan::{Agent, Lane, Plan, Situation};
use berth_core::step::{CloudStep, HostStep, Outcome, Step};
use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinHandle, JoinSet};
use tracing::{debug, info, trace, warn};

use super::backup::Wires;
use super::chronicle::{self, Chronicle};
use super::clock::Clock;
use super::metrics::Meter;
use super::reload::Handover;
use super::signing::is_signer;
use super::stop::{Stop, StopSignals};
use super::story::Story;
use super::systemd::Systemd;
use super::world::World;
use super::{aside, log};
use crate::events::Recorder;

/// Less than `TimeoutStopSec` in berth.service, so that the agent can say why it gave up.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(25);
/// How long a reload waits for the steps on the host to end. The next run would finish them, but less gently.
const RELOAD_PATIENCE: Duration = Duration::from_secs(15);
/// How long an agent that is about to go waits for S3 to take its events. `TimeoutStopSec` leaves room for it.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

#[allow(clippy::large_enum_variant, reason = "each is moved once")]
enum Event {
    Looked(Source, Result<Reading, Fault>),
    Stepped(Lane, Step, Outcome),
    Published(Result<(), Fault>),
    EtcdExited,
    Signalled,
    Stop(Stop),
    ShutdownOverdue,
    ConfigChanged(Handover),
    Reload(Handover),
    ReloadOverdue,
}

pub struct MainLoop {
    agent: Agent,
    world: Arc<World>,
    systemd: Systemd,
    clock: Clock,
    story: Story,
    chronicle: Chronicle,
    recorder: Recorder,
    meter: Meter,
    tasks: JoinSet<Event>,
    busy: BTreeSet<Lane>,
    /// Those of them whose step works on the host.
    busy_on_host: BTreeSet<Lane>,
    /// The last etcd process that a task was set to watch.
    watched: Option<u32>,
    is_signalled: bool,
    shutting_down: bool,
    reload: Option<Handover>,
    /// Whether this agent is the one to sign clients' requests.
    signs: watch::Sender<bool>,
    situation: watch::Sender<Situation>,
    /// A step is stopping etcd, which would wait for any stream that is open.
    stopping_etcd: watch::Sender<bool>,
    /// What the jobs beside the loop want in the report.
    backups: watch::Sender<BackupReport>,
}

impl MainLoop {
    pub fn new(agent: Agent, world: World, systemd: Systemd, meter: Meter) -> Self {
        let (mut clock, situation) = (Clock::start(), watch::Sender::default());
        let recorder = world.recorder(agent.notes().instance.clone(), situation.subscribe());
        Self {
            chronicle: Chronicle::start(clock.steady()),
            recorder,
            agent,
            world: Arc::new(world),
            systemd,
            clock,
            story: Story::default(),
            meter,
            tasks: JoinSet::new(),
            busy: BTreeSet::new(),
            busy_on_host: BTreeSet::new(),
            watched: None,
            is_signalled: false,
            shutting_down: false,
            reload: None,
            signs: watch::Sender::new(false),
            situation,
            stopping_etcd: watch::Sender::new(false),
            backups: watch::Sender::default(),
        }
    }

    /// Gives the handover if the agent is to start over.
    pub async fn run(mut self, signals: StopSignals, changed: JoinHandle<Handover>) -> Option<Handover> {
        log::set_subject("berth", self.berth());
        chronicle::resume(&self.recorder);
        let handover = self.turn(signals, changed).await;
        // A reload has had its flush, inside the loop, where an order to stop is still heard.
        if handover.is_none() {
            self.note_end(if self.shutting_down { "the host shut down" } else { "the agent was stopped" });
            // Peers give a holder that said so more time before they fence it.
            let farewell = self.shutting_down.then(|| self.world.clone().publish(self.agent.report(self.clock.now())));
            let farewell = tokio::time::timeout(FLUSH_PATIENCE, OptionFuture::from(farewell));
            let _ = tokio::join!(self.recorder.flush(FLUSH_PATIENCE), farewell);
        }
        chronicle::leave(&self.recorder);
        handover
    }

    async fn turn(&mut self, mut signals: StopSignals, changed: JoinHandle<Handover>) -> Option<Handover> {
        tokio::spawn(self.world.signing().run(self.signs.subscribe()));
        tokio::spawn(self.world.publisher().run(self.meter.subscribe()));
        self.tasks.spawn(async move {
            signals.arrive().await;
            Event::Signalled
        });
        self.tasks.spawn(async { Event::ConfigChanged(rejoin(changed.await)) });
        let (situation, stopping_etcd) = (self.situation.subscribe(), self.stopping_etcd.subscribe());
        let wires = Wires { situation, stopping_etcd, report: self.backups.clone() };
        tokio::spawn(self.world.proving.clone().run(wires.clone()));
        tokio::spawn(aside::prune(self.world.proving.clone(), self.situation.subscribe()));
        self.world.backups.clone().start(wires);
        let (mut backups, usage) = (self.backups.subscribe(), self.world.usage());
        loop {
            if self.reload.is_some() && self.busy_on_host.is_empty() && !self.is_signalled {
                return self.reload.take();
            }
            self.agent.hear_of_backups(backups.borrow_and_update().clone());
            self.agent.hear_of_usage(usage.borrow().clone());
            let plan = self.agent.plan(self.clock.now());
            if self.shutting_down && plan.may_exit {
                info!("berth agent stopped, as the host is shutting down");
                return None;
            }
            let wake_at = self.start(plan);
            self.tell();

            let wait = async {
                tokio::select! {
                    Some(joined) = self.tasks.join_next() => Some(joined),
                    () = self.clock.sleep_until(wake_at) => None,
                    _ = backups.changed() => None,
                }
            };
            let mut next = self.systemd.alive_during(wait).await;
            while let Some(joined) = next {
                if self.take(rejoin(joined)).is_break() {
                    return None;
                }
                next = self.tasks.try_join_next();
            }
        }
    }

    fn start(&mut self, Plan { steps, looks, publish, wake_at, .. }: Plan) -> Moment {
        for (lane, step) in steps {
            debug!(%lane, "starting: {step}");
            self.busy.insert(lane);
            if matches!(step, Step::Host(_) | Step::Note(_)) {
                self.busy_on_host.insert(lane);
            }
            self.mind_stop(&step, true);
            self.meter.began(&step, self.clock.steady());
            let outcome = self.world.clone().execute(step.clone(), self.agent.notes().clone());
            let recorder = self.ends_this_instance(&step).then(|| self.recorder.clone());
            self.tasks.spawn(async move {
                if let Some(recorder) = recorder {
                    recorder.flush(FLUSH_PATIENCE).await;
                }
                Event::Stepped(lane, step, outcome.await)
            });
        }
        for source in looks {
            trace!("looking at {source}");
            let reading = self.world.clone().look(source, self.agent.focus().clone());
            self.tasks.spawn(async move { Event::Looked(source, reading.await) });
        }
        if let Some(report) = publish {
            self.signs.send_replace(is_signer(&report));
            let result = self.world.clone().publish(report);
            self.tasks.spawn(async move { Event::Published(result.await) });
        }
        wake_at
    }

    fn ends_this_instance(&self, step: &Step) -> bool {
        let is_leaving = self.situation.borrow().leaving;
        matches!(step, Step::Cloud(CloudStep::CompleteHook { instance, .. })
            if is_leaving && *instance == self.agent.notes().instance)
    }

    fn berth(&self) -> Option<BerthName> {
        self.agent.notes().claim.as_ref().map(|claim| claim.berth)
    }

    fn chronicle(&mut self, tell: impl FnOnce(&mut Chronicle, Moment, Option<BerthName>)) {
        let (now, berth) = (self.clock.steady(), self.berth());
        tell(&mut self.chronicle, now, berth);
        self.chronicle.news().into_iter().for_each(|event| self.recorder.record(event));
    }

    fn note_end(&mut self, why: &str) {
        self.chronicle(|chronicle, now, berth| chronicle.end(now, berth, why));
    }

    fn mind_stop(&self, step: &Step, is_running: bool) {
        if matches!(step, Step::Host(HostStep::StopEtcd)) {
            self.stopping_etcd.send_replace(is_running);
        }
    }

    fn tell(&mut self) {
        let (situation, summary) = (self.agent.situation(self.clock.now()), self.agent.summary());
        self.story.serves(situation.serving.as_ref());
        self.chronicle(|chronicle, now, berth| chronicle.saw(now, berth, &situation, &summary));
        self.situation.send_if_modified(|known| std::mem::replace(known, situation) != *known);
        let waits = self.agent.waits().map(|(lane, blocker)| (lane, blocker.reason()));
        self.story.waits(waits, |lane| self.busy.contains(&lane));
        self.meter.take_vitals(&mut self.agent, self.clock.now());
        self.systemd.status(summary);
    }

    fn take(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::Looked(source, result) => {
                if let Ok(Reading::Unit(Unit::Running { pid, .. })) = &result {
                    self.watch_etcd(*pid);
                }
                if let Ok(Reading::Unit(unit)) = &result {
                    self.chronicle(|chronicle, now, berth| chronicle.saw_etcd(now, berth, unit));
                }
                self.story.looked(source, result.as_ref().err());
                self.agent.looked(source, result);
            }
            Event::Stepped(lane, step, outcome) => {
                self.busy.remove(&lane);
                self.busy_on_host.remove(&lane);
                self.mind_stop(&step, false);
                self.meter.stepped(&step, &outcome, self.clock.steady());
                self.chronicle(|chronicle, now, berth| chronicle.stepped(now, berth, &step, &outcome));
                self.agent.stepped(lane, self.clock.steady(), outcome.clone());
                log::set_subject("berth", self.berth());
                self.story.stepped(lane, &step, &outcome);
            }
            Event::Published(result) => {
                self.story.published(result.as_ref().err());
                self.agent.published(result);
            }
            Event::EtcdExited => {
                self.agent.nudge(Source::Unit);
                self.agent.nudge(Source::Local);
            }
            Event::ConfigChanged(handover) => {
                self.note_end("the agent started over with a changed config");
                let recorder = self.recorder.clone();
                self.tasks.spawn(async move {
                    recorder.flush(FLUSH_PATIENCE).await;
                    Event::Reload(handover)
                });
            }
            Event::Reload(handover) => {
                self.reload = Some(handover);
                self.after(RELOAD_PATIENCE, Event::ReloadOverdue);
            }
            Event::ReloadOverdue => self.busy_on_host.clear(),
            Event::Signalled => {
                self.is_signalled = true;
                let world = self.world.clone();
                self.tasks.spawn(async move { Event::Stop(Stop::of(&world.machine).await) });
            }
            Event::Stop(Stop::Agent) => {
                info!("berth agent stopped; etcd is left as it is");
                return ControlFlow::Break(());
            }
            Event::Stop(Stop::Host) => {
                info!("the host is shutting down");
                self.systemd.stopping();
                self.shutting_down = true;
                self.agent.host_is_shutting_down();
                self.after(SHUTDOWN_DEADLINE, Event::ShutdownOverdue);
            }
            Event::ShutdownOverdue => {
                warn!("berth agent stopped with its work unfinished, as the host is shutting down");
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.tasks.spawn(async move {
            tokio::time::sleep(delay).await;
            event
        });
    }

    fn watch_etcd(&mut self, pid: u32) {
        if self.watched.replace(pid) != Some(pid) {
            let world = self.world.clone();
            self.tasks.spawn(async move {
                world.machine.etcd_exited(pid).await;
                Event::EtcdExited
            });
        }
    }
}

/// A result that never came back would leave the planner waiting for ever. A restart mends that.
fn rejoin<T>(joined: Result<T, JoinError>) -> T {
    joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
