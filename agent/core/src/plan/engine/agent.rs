//! One agent's whole state, as the daemon and the simulation drive it.

use std::sync::Arc;
use std::time::Duration;

use super::attempts::Attempts;
use super::effects::{refreshes, voids};
use super::looks::Looks;
use super::memory::Memory;
use super::pass::{Halt, Pass};
use super::random::Random;
use super::timers::Timers;
use crate::config::Config;
use crate::model::{BackupReport, ClaimPhase, Fault, Moment, NoteChange, Notes, Now, Report, UsageReport, VolumeId};
use crate::observe::{Focus, Inventory, Me, Observable, Observations, Reading, Source, Unit};
use crate::plan::duty::Duty;
use crate::plan::report::{self, Reporter};
use crate::plan::situation::{self, Situation};
use crate::plan::{Blocker, Lane, facts, holding, operations};
use crate::step::{CloudStep, Outcome, Step};

/// A look or a step that takes longer than this is shown as the reason for waiting.
const SLOW: Duration = Duration::from_secs(5);

/// Waking this much too late means that the process was frozen, so no condition was watched meanwhile.
const OVERSLEPT: Duration = Duration::from_secs(10);

const LONGEST_SLEEP: Duration = Duration::from_secs(5);

/// What to start now. Each step, look and report must come back exactly once.
#[derive(Debug)]
pub struct Plan {
    pub steps: Vec<(Lane, Step)>,
    pub looks: Vec<Source>,
    pub publish: Option<Report>,
    /// When to plan again if nothing comes back sooner.
    pub wake_at: Moment,
    /// The host is shutting down, and all that should be done first is done.
    pub may_exit: bool,
}

#[derive(Default)]
struct DutyState {
    wait: Option<Blocker>,
    timers: Timers,
    progressed: Option<Moment>,
    looking_since: Option<Moment>,
}

struct InFlight {
    duty: Duty,
    step: Step,
    since: Moment,
}

pub struct Agent {
    config: Arc<Config>,
    me: Me,
    notes: Notes,
    seen: Observations,
    focus: Focus,
    looks: Looks,
    attempts: Attempts,
    memory: Memory,
    random: Random,
    duties: [DutyState; Duty::COUNT],
    lanes: [Option<InFlight>; Lane::COUNT],
    reporter: Reporter,
    backup: Option<BackupReport>,
    usage: Option<UsageReport>,
    has_etcd_just_ended: bool,
    started: Option<Moment>,
    wake_at: Moment,
}

impl Agent {
    pub fn new(config: Arc<Config>, me: Me, notes: Notes, seed: [u8; 32]) -> Self {
        Self {
            config,
            me,
            notes,
            seen: Observations::default(),
            focus: Focus::default(),
            looks: Looks::default(),
            attempts: Attempts::default(),
            memory: Memory::default(),
            random: Random::new(seed),
            duties: std::array::from_fn(|_| DutyState::default()),
            lanes: Default::default(),
            reporter: Reporter::default(),
            backup: None,
            usage: None,
            has_etcd_just_ended: false,
            started: None,
            wake_at: Moment::NEVER,
        }
    }

    pub fn plan(&mut self, now: Now) -> Plan {
        if now.steady > self.wake_at + OVERSLEPT {
            self.duties.iter_mut().for_each(|duty| duty.timers.clear());
        }
        self.wake_at = now.steady + LONGEST_SLEEP;
        // A look from before etcd had written its log would have the member rebuilt.
        if std::mem::take(&mut self.has_etcd_just_ended) {
            self.looks.void(Source::Disk, now.steady);
        }
        let focus = self.with_pass(None, now, |pass| {
            facts::keep_watch(pass);
            operations::keep_survey(pass);
            facts::focus(pass)
        });
        self.refocus(focus, now.steady);

        let steps = Duty::ALL.iter().filter_map(|&duty| Some((duty.lane(), self.plan_duty(duty, now)?))).collect();
        let is_busy = [Lane::Holding, Lane::Member].iter().any(|&lane| self.lanes[lane as usize].is_some());
        let may_exit = !is_busy && self.with_pass(None, now, holding::is_ready_for_shutdown);
        let publish = self.report_if_due(now);
        let looks = self.looks.start_due(now.steady, &mut self.random, &mut self.wake_at);
        Plan { steps, looks, publish, wake_at: self.wake_at, may_exit }
    }

    pub fn looked(&mut self, source: Source, result: Result<Reading, Fault>) {
        let began = self.looks.came_back(source, result.is_ok());
        if let Ok(Reading::Reports(reports)) = &result {
            self.memory.hear(reports, began);
        }
        if let Ok(Reading::Unit(Unit::Stopped { exit })) = &result {
            self.has_etcd_just_ended |= match &Unit::within(&self.seen).value {
                Some((_, Unit::Running { .. })) => true,
                Some((earlier, _)) if self.looks.still_holds(Source::Unit, *earlier) => false,
                _ => exit.is_some(),
            };
        }
        self.seen.accept(source, began, result);
    }

    pub fn stepped(&mut self, lane: Lane, now: Moment, outcome: Outcome) {
        let Some(InFlight { duty, step, .. }) = self.lanes[lane as usize].take() else { return };
        voids(&step).iter().for_each(|&source| self.looks.end_change(source, now));
        refreshes(&step).iter().for_each(|&source| self.looks.nudge(source));
        self.memory.learn(&step, &outcome, now);
        if duty == Duty::Claim && self.notes.claim.as_ref().is_some_and(|claim| claim.phase == ClaimPhase::Releasing) {
            self.memory.learn_from_release(&step, &outcome);
        }
        if let (Step::Note(change), Ok(_)) = (&step, &outcome) {
            self.notes = self.notes.with(change);
            if *change == NoteChange::DropClaim {
                // What was done for one claim says nothing about the next. A refused attach still backs off.
                self.attempts.forget(|step| !matches!(step, Step::Cloud(CloudStep::AttachVolume { .. })));
            }
        }
        let is_repeat = self.attempts.of(&step).is_some();
        let state = &mut self.duties[duty as usize];
        match &outcome {
            Ok(_) if !is_repeat => (state.progressed, state.wait) = (Some(now), None),
            // The looks that follow a step may outlast its back-off, and the failure would then never be shown.
            Err(fault) if is_repeat && duty.is_on_main_path() => {
                state.wait = Some(Blocker::Failed { fault: fault.clone() })
            }
            _ => {}
        }
        self.attempts.record(step, outcome, now, &mut self.random);
    }

    pub fn published(&mut self, result: Result<(), Fault>) {
        self.reporter.came_back(result.is_ok());
        self.memory.published = Some(result);
    }

    /// Something suggests that the source has changed.
    pub fn nudge(&mut self, source: Source) {
        self.looks.nudge(source);
    }

    pub fn host_is_shutting_down(&mut self) {
        self.memory.shutting_down = true;
        self.looks.nudge(Source::Notices);
    }

    /// For the next report.
    pub fn hear_of_backups(&mut self, backup: BackupReport) {
        self.backup = Some(backup);
    }

    /// For the next report.
    pub fn hear_of_usage(&mut self, usage: UsageReport) {
        self.usage = Some(usage);
    }

    pub fn situation(&mut self, now: Now) -> Situation {
        self.with_pass(None, now, situation::of)
    }

    pub fn focus(&self) -> &Focus {
        &self.focus
    }

    /// What the source last showed, however long ago.
    pub fn last<T: Observable>(&self) -> Option<&T> {
        T::within(&self.seen).value.as_ref().map(|(_, value)| value)
    }

    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Each lane's foremost reason to wait.
    pub fn waits(&self) -> impl Iterator<Item = (Lane, &Blocker)> {
        let mut last = None;
        self.all_waits()
            .map(|(duty, wait)| (duty.lane(), wait))
            .filter(move |(lane, _)| last.replace(*lane) != Some(*lane))
    }

    pub fn summary(&self) -> String {
        report::summary(self.reporter.latest())
    }

    fn all_waits(&self) -> impl Iterator<Item = (Duty, &Blocker)> {
        Duty::ALL.iter().zip(&self.duties).filter_map(|(&duty, state)| Some((duty, state.wait.as_ref()?)))
    }

    fn plan_duty(&mut self, duty: Duty, now: Now) -> Option<Step> {
        if let Some(running) = &self.lanes[duty.lane() as usize] {
            if running.duty == duty && now.steady > running.since + SLOW {
                self.duties[duty as usize]
                    .wait
                    .get_or_insert_with(|| Blocker::Working { step: running.step.to_string() });
            }
            return None;
        }
        // Every duty decides by the notes, so none may run while they are changing.
        if self.lanes.iter().flatten().any(|running| matches!(running.step, Step::Note(_))) {
            return None;
        }
        let halt = self.with_pass(Some(duty), now, |pass| duty.plan(pass)).err().unwrap_or(Halt::Idle);
        let state = &mut self.duties[duty as usize];
        state.timers.sweep(!matches!(halt, Halt::Looking(_)));
        let looking_since = state.looking_since.take().unwrap_or(now.steady);
        match halt {
            Halt::Idle => (state.wait, state.progressed) = (None, Some(now.steady)),
            Halt::Wait(blocker) => state.wait = Some(*blocker),
            Halt::Looking(at) => {
                state.looking_since = Some(looking_since);
                if now.steady > looking_since + SLOW && duty.is_on_main_path() {
                    state.wait = Some(Blocker::Looking { at });
                }
            }
            Halt::Do(step) => return self.begin(duty, *step, now.steady),
        }
        None
    }

    fn begin(&mut self, duty: Duty, step: Step, now: Moment) -> Option<Step> {
        if let Some(attempt) = self.attempts.of(&step).filter(|attempt| now < attempt.retry_at) {
            let wait = &mut self.duties[duty as usize].wait;
            match &attempt.outcome {
                Err(fault) => *wait = Some(Blocker::Failed { fault: fault.clone() }),
                Ok(_) if attempt.tries > 2 => *wait = Some(Blocker::NoEffectYet { step: step.to_string() }),
                Ok(_) => {}
            }
            self.wake_at = self.wake_at.min(attempt.retry_at);
            return None;
        }
        voids(&step).iter().for_each(|&source| self.looks.begin_change(source));
        self.memory.begin(&step);
        self.lanes[duty.lane() as usize] = Some(InFlight { duty, step: step.clone(), since: now });
        Some(step)
    }

    fn with_pass<T>(&mut self, duty: Option<Duty>, now: Now, work: impl FnOnce(&mut Pass<'_>) -> T) -> T {
        let mut no_duty = DutyState::default();
        let (earlier, rest) = self.duties.split_at_mut(duty.map_or(Duty::COUNT, |duty| duty as usize));
        let state = rest.first_mut().unwrap_or(&mut no_duty);
        let mut main_path = Duty::ALL.iter().take_while(|duty| duty.lane() <= Lane::Member).zip(&*earlier);
        work(&mut Pass {
            config: &self.config,
            me: &self.me,
            notes: &self.notes,
            now,
            started: *self.started.get_or_insert(now.steady),
            memory: &mut self.memory,
            main_wait: main_path.find_map(|(duty, state)| state.wait.as_ref().filter(|_| duty.is_on_main_path())),
            member_wait: earlier.get(Duty::Run as usize).and_then(|state| state.wait.as_ref()),
            upgrade_wait: earlier.get(Duty::Upgrade as usize).and_then(|state| state.wait.as_ref()),
            seen: &self.seen,
            looks: &mut self.looks,
            attempts: &mut self.attempts,
            random: &mut self.random,
            timers: &mut state.timers,
            progressed: *state.progressed.get_or_insert(now.steady),
            wake_at: &mut self.wake_at,
        })
    }

    fn refocus(&mut self, focus: Focus, now: Moment) {
        let has_new_peer = focus.peers.iter().any(|host| !self.focus.peers.contains(host));
        let changes: [(bool, &[Source]); 5] = [
            (
                focus.disk != self.focus.disk,
                &[Source::Disk, Source::DiskHealth, Source::Local, Source::Unit, Source::Survey, Source::Staged],
            ),
            (focus.volumes.iter().any(|volume| self.is_undescribed(volume)), &[Source::Inventory]),
            (focus.link != self.focus.link, &[Source::Link]),
            (focus.name != self.focus.name, &[Source::Resolution, Source::ZoneEntry]),
            (has_new_peer, &[Source::Peers, Source::PeerAddresses]),
        ];
        for (_, sources) in changes.iter().filter(|(changed, _)| *changed) {
            sources.iter().for_each(|&source| self.looks.void(source, now));
        }
        self.focus = focus;
    }

    /// A volume's absence from the inventory means something only if it was asked for by ID.
    fn is_undescribed(&self, volume: &VolumeId) -> bool {
        let inventory = Inventory::within(&self.seen).value.as_ref();
        !self.focus.volumes.contains(volume)
            && inventory.is_none_or(|(_, inventory)| inventory.volume(volume).is_none())
    }

    fn report_if_due(&mut self, now: Now) -> Option<Report> {
        if !self.reporter.may_send(now.steady, &mut self.wake_at) {
            return None;
        }
        let report = self.report(now);
        self.reporter.offer(report, now.steady, self.config.healing.report_interval, &mut self.wake_at)
    }

    /// What a report would say now, whether or not the bucket takes one.
    pub fn report(&mut self, now: Now) -> Report {
        let main = self.all_waits().find(|(duty, _)| duty.is_on_main_path()).map(|(duty, _)| duty);
        let others = self.all_waits().filter(|(duty, _)| Some(*duty) != main);
        let notices = others.map(|(_, wait)| wait.reason()).collect();
        let report = self.with_pass(None, now, |pass| report::compose(pass, notices));
        Report { backup: self.backup.clone(), usage: self.usage.clone(), ..report }
    }
}
