//! What a duty is given, and the ways in which it can stop.

use std::hash::Hash;
use std::time::Duration;

use super::attempts::Attempts;
use super::looks::Looks;
use super::memory::Memory;
use super::random::Random;
use super::timers::{Timer, Timers};
use crate::config::Config;
use crate::model::{Fault, FaultKind, Moment, Notes, Now};
use crate::observe::{Me, Observable, Observations, Source};
use crate::plan::Blocker;
use crate::step::{Done, Outcome, Step};

/// How much older than its pace a look may be: enough for a slow API to answer.
const USUAL_SLACK: Duration = Duration::from_secs(15);
/// The same before a step that could cost quorum. It is over twice the deadline of a probe.
const TIGHT_SLACK: Duration = Duration::from_secs(3);

pub enum Halt {
    Do(Box<Step>),
    Wait(Box<Blocker>),
    /// The source is being looked at. That is too brief to count as a wait, unless it lasts.
    Looking(Source),
    /// The duty does not apply just now.
    Idle,
}

pub type Flow<T = ()> = Result<T, Halt>;

pub fn act<T>(step: impl Into<Step>) -> Flow<T> {
    Err(Halt::Do(Box::new(step.into())))
}

pub fn wait<T>(blocker: Blocker) -> Flow<T> {
    Err(Halt::Wait(Box::new(blocker)))
}

pub fn idle<T>() -> Flow<T> {
    Err(Halt::Idle)
}

pub trait Optional<T> {
    /// Goes on without what cannot be had, but still stops for a look that is on its way.
    fn optional(self) -> Flow<Option<T>>;

    /// For what another duty provides, and explains the lack of.
    fn quietly(self) -> Flow<T>;
}

impl<T> Optional<T> for Flow<T> {
    fn optional(self) -> Flow<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(Halt::Wait(_) | Halt::Idle) => Ok(None),
            Err(halt) => Err(halt),
        }
    }

    fn quietly(self) -> Flow<T> {
        self.optional()?.ok_or(Halt::Idle)
    }
}

pub struct Pass<'a> {
    pub config: &'a Config,
    pub me: &'a Me,
    pub notes: &'a Notes,
    pub now: Now,
    /// When this agent began to plan.
    pub started: Moment,
    pub memory: &'a mut Memory,
    /// What keeps the instance from serving, as the duties before this one left it.
    pub main_wait: Option<&'a Blocker>,
    /// What keeps the member from running, whatever else is amiss.
    pub member_wait: Option<&'a Blocker>,
    /// What keeps the member from the version that the config wants.
    pub upgrade_wait: Option<&'a Blocker>,
    pub(super) seen: &'a Observations,
    pub(super) looks: &'a mut Looks,
    pub(super) attempts: &'a mut Attempts,
    pub(super) random: &'a mut Random,
    pub(super) timers: &'a mut Timers,
    /// When this duty last had nothing to do, or last got somewhere.
    pub(super) progressed: Moment,
    pub(super) wake_at: &'a mut Moment,
}

impl<'a> Pass<'a> {
    /// What the source shows, from a look that began after our last effect on it. Keeps it looked at every `pace`.
    pub fn look<T: Observable>(&mut self, pace: Duration) -> Flow<&'a T> {
        self.look_within(pace, USUAL_SLACK)
    }

    pub fn look_closely<T: Observable>(&mut self, pace: Duration) -> Flow<&'a T> {
        self.look_within(pace, TIGHT_SLACK)
    }

    fn look_within<T: Observable>(&mut self, pace: Duration, slack: Duration) -> Flow<&'a T> {
        self.looks.want(T::SOURCE, pace);
        let seen = T::within(self.seen);
        if let Some(fault) = &seen.fault {
            return wait(Blocker::Failed { fault: fault.clone() });
        }
        match &seen.value {
            Some((began, value))
                if self.looks.still_holds(T::SOURCE, *began) && self.now.steady <= *began + pace + slack =>
            {
                Ok(value)
            }
            _ => Err(Halt::Looking(T::SOURCE)),
        }
    }

    /// Has the source looked at every `pace` without needing it yet.
    pub fn watch(&mut self, source: Source, pace: Duration) {
        self.looks.want(source, pace);
    }

    /// What the source last showed, however long ago. Never the ground for a step.
    pub fn last<T: Observable>(&self) -> Option<&'a T> {
        T::within(self.seen).value.as_ref().map(|(_, value)| value)
    }

    /// Whether the latest look has failed, so that what it last showed may be of any age.
    pub fn is_blind_to<T: Observable>(&self) -> bool {
        T::within(self.seen).fault.is_some()
    }

    /// A pace that is quick while this duty is getting somewhere, and slackens the longer it waits.
    pub fn eagerly(&self, quickest: Duration, slowest: Duration) -> Duration {
        (self.now.steady.since(self.progressed) / 16).clamp(quickest, slowest.max(quickest))
    }

    /// For how long the duty has come by here, with this subject, in every pass.
    pub fn elapsed(&mut self, timer: Timer, subject: impl Hash) -> Duration {
        self.now.steady.since(self.timers.start(timer, subject, self.now.steady))
    }

    pub fn steady(&mut self, timer: Timer, subject: impl Hash, span: Duration) -> bool {
        let since = self.timers.start(timer, subject, self.now.steady);
        self.has_passed(since + span)
    }

    pub fn has_passed(&mut self, moment: Moment) -> bool {
        if self.now.steady < moment {
            *self.wake_at = moment.min(*self.wake_at);
        }
        self.now.steady >= moment
    }

    /// Takes the step unless it has lately succeeded. For effects that a description may be slow to show.
    pub fn once(&self, step: impl Into<Step>) -> Flow {
        self.result_of(step).map(drop)
    }

    /// Takes the step unless it has lately succeeded, and gives what came of it.
    pub fn result_of(&self, step: impl Into<Step>) -> Flow<Done> {
        let step = step.into();
        self.attempts.of(&step).and_then(|attempt| attempt.outcome.clone().ok()).map_or_else(|| act(step), Ok)
    }

    /// Takes the step unless it has ended within `span`, however it ended. For what is costly or rationed.
    pub fn at_most_every(&mut self, span: Duration, step: impl Into<Step>) -> Flow<Outcome> {
        let step = step.into();
        match self.attempts.of(&step).map(|attempt| (attempt.ended, attempt.outcome.clone())) {
            Some((ended, outcome)) if !self.has_passed(ended + span) => Ok(outcome),
            _ => act(step),
        }
    }

    /// Whether the step failed when it was last taken.
    pub fn has_failed(&self, step: &Step) -> bool {
        self.attempts.of(step).is_some_and(|attempt| attempt.outcome.is_err())
    }

    /// Whether the step was turned down when it was last taken.
    pub fn was_refused(&self, step: &Step) -> bool {
        self.attempts
            .of(step)
            .is_some_and(|it| it.outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Refused))
    }

    /// Why the step failed, while it is too soon to repeat it.
    pub fn recent_failure(&mut self, step: &Step) -> Option<Fault> {
        let attempt = self.attempts.of(step)?;
        let (fault, retry_at) = (attempt.outcome.clone().err()?, attempt.retry_at);
        (!self.has_passed(retry_at)).then_some(fault)
    }

    /// Whether a repeat of this step would have to wait.
    pub fn is_backing_off(&mut self, step: &Step) -> bool {
        let retry_at = self.attempts.of(step).map(|attempt| attempt.retry_at);
        retry_at.is_some_and(|retry_at| !self.has_passed(retry_at))
    }

    pub fn forget_attempts(&mut self, which: impl Fn(&Step) -> bool) {
        self.attempts.forget(which);
    }

    pub fn token(&mut self) -> String {
        self.random.token()
    }
}
