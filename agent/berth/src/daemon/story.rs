//! Decides what is worth a line in the log: each step that is done, and each wait, failure or role when it is new.

use std::collections::BTreeMap;

use berth_core::config::{format_duration, format_size};
use berth_core::model::{Fault, FaultKind, MemberId, Reason};
use berth_core::observe::Source;
use berth_core::plan::{Lane, Serving};
use berth_core::step::{Done, Outcome, Step};
use tracing::{debug, info, trace, warn};

/// A step that the planner gives up never succeeds, and so is never forgotten by itself.
const FAILURES_KEPT: usize = 64;

#[derive(Default)]
pub struct Story {
    waits: BTreeMap<Lane, Reason>,
    /// By the step's words, until it succeeds.
    failed_steps: BTreeMap<String, Fault>,
    failed_looks: BTreeMap<Source, Fault>,
    failed_report: Option<Fault>,
    /// Failures that are over. Each stays the planner's wait until it plans that duty again, which is no news.
    past: Vec<Fault>,
    /// The member that serves, and whether it leads.
    serving: Option<(MemberId, bool)>,
}

impl Story {
    /// `busy` says whether a lane has a step in flight. Such a lane may be trying again, and keeps its wait.
    pub fn waits(&mut self, waits: impl Iterator<Item = (Lane, Reason)>, busy: impl Fn(Lane) -> bool) {
        let mut now: BTreeMap<_, _> = waits.collect();
        for (lane, reason) in &now {
            if !self.has_told(reason) && now.range(..lane).all(|(_, earlier)| earlier != reason) {
                info!(outcome = "waiting", code = reason.code, %lane, "waiting: {}", reason.message);
            }
        }
        self.past.retain(|fault| now.values().any(|reason| reason.message == fault.to_string()));
        for (lane, reason) in std::mem::take(&mut self.waits) {
            if now.get(&lane).map_or(busy(lane), |new| self.has_told_as_failure(new)) {
                now.insert(lane, reason);
            }
        }
        self.waits = now;
    }

    /// One cause gets one line, even if it holds up several lanes or has been told as a failure.
    fn has_told(&self, reason: &Reason) -> bool {
        self.waits.values().any(|told| told == reason) || self.has_told_as_failure(reason)
    }

    fn has_told_as_failure(&self, reason: &Reason) -> bool {
        let mut faults = self.failed_steps.values().chain(&self.failed_report).chain(&self.past);
        faults.any(|fault| fault.to_string() == reason.message)
    }

    pub fn stepped(&mut self, lane: Lane, step: &Step, outcome: &Outcome) {
        let kind = step.kind();
        match outcome {
            Ok(done) => {
                self.past.extend(self.failed_steps.remove(&step.to_string()));
                let result = match done {
                    Done::Plain | Done::Hashes(_) => String::new(),
                    Done::NothingToDo => " (nothing to do)".to_owned(),
                    Done::Created(volume) => format!(" ({volume})"),
                    Done::Measured(bytes) => format!(" ({})", format_size(*bytes)),
                    Done::Archived(digest) => format!(" (SHA-256 {digest})"),
                    Done::Rehearsed { revision, took } => {
                        format!(" (revision {revision}, in {})", format_duration(*took))
                    }
                    Done::Damaged(damage) => {
                        return warn!(outcome = "damaged", step = kind, %lane, "done: {step} (damaged: {damage})");
                    }
                };
                info!(outcome = "done", step = kind, %lane, "done: {step}{result}");
            }
            Err(fault) => {
                if self.failed_steps.len() >= FAILURES_KEPT {
                    self.failed_steps.clear();
                }
                let earlier = self.failed_steps.insert(step.to_string(), fault.clone());
                let is_news = earlier.as_ref() != Some(fault);
                self.past.extend(earlier.filter(|_| is_news));
                match fault.kind {
                    _ if !is_news => {}
                    // Every healthy first boot has these: agents race, and etcd and the stack say "not now".
                    FaultKind::Conflict | FaultKind::Refused => {
                        info!(outcome = "failed", step = kind, %lane, "failed: {step}: {fault}")
                    }
                    _ => warn!(outcome = "failed", step = kind, %lane, "failed: {step}: {fault}"),
                }
            }
        }
    }

    /// A failed look that holds anything up is told as a wait.
    pub fn looked(&mut self, source: Source, fault: Option<&Fault>) {
        trace!("looked at {source}");
        match fault {
            Some(fault) if self.failed_looks.insert(source, fault.clone()).as_ref() != Some(fault) => {
                debug!("cannot look at {source}: {fault}");
            }
            Some(_) => {}
            None => drop(self.failed_looks.remove(&source)),
        }
    }

    pub fn published(&mut self, fault: Option<&Fault>) {
        match fault {
            _ if fault == self.failed_report.as_ref() => {}
            Some(fault) => warn!("cannot write this agent's report, so status and peers will not hear of it: {fault}"),
            None => info!("this agent's report is written again"),
        }
        self.past.extend(std::mem::replace(&mut self.failed_report, fault.cloned()));
    }

    pub fn serves(&mut self, serving: Option<&Serving>) {
        let now = serving.map(|serving| (serving.member, serving.leads));
        match serving {
            _ if std::mem::replace(&mut self.serving, now) == now => {}
            Some(Serving { berth, member, leads, .. }) => {
                let role = if *leads { "leader" } else { "follower" };
                info!(role, "serving as {berth}, member {member}, {role}");
            }
            None => info!(role = "none", "the member no longer serves"),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_core::plan::Blocker;
    use berth_core::step::HostStep;

    use super::super::log::messages;
    use super::*;

    #[test]
    fn a_wait_is_told_once_even_across_retries_and_again_when_it_returns() {
        let mut story = Story::default();
        let mut pass = |wait: Option<Blocker>, busy| {
            messages(|| story.waits(wait.iter().map(|wait| (Lane::Member, wait.reason())), |_| busy)).len()
        };
        assert_eq!(pass(Some(Blocker::Starting), false), 1);
        assert_eq!(pass(Some(Blocker::Starting), false), 0);
        assert_eq!(pass(None, true), 0);
        assert_eq!(pass(Some(Blocker::Starting), false), 0);
        assert_eq!(pass(Some(Blocker::CatchingUp), false), 1);
        assert_eq!(pass(None, false), 0);
        assert_eq!(pass(Some(Blocker::CatchingUp), false), 1);
    }

    #[test]
    fn one_cause_is_told_once_whatever_it_holds_up() {
        let (mut story, fault) = (Story::default(), Fault::new(FaultKind::Denied, "ec2:CreateTags", "no"));
        let on_two_lanes = |wait: Blocker| [Lane::Holding, Lane::Member].map(|lane| (lane, wait.reason())).into_iter();
        assert_eq!(messages(|| story.waits(on_two_lanes(Blocker::DiskFull), |_| false)).len(), 1);
        let told = messages(|| {
            story.stepped(Lane::Holding, &HostStep::StopEtcd.into(), &Err(fault.clone()));
            story.waits(on_two_lanes(Blocker::Failed { fault }), |_| false);
        });
        assert_eq!(told.len(), 1);
    }

    #[test]
    fn a_retry_that_fails_as_before_does_not_make_its_wait_new() {
        let (mut story, fault) = (Story::default(), Fault::new(FaultKind::Volume, "mount", "no"));
        story.stepped(Lane::Holding, &HostStep::StopEtcd.into(), &Err(fault.clone()));
        let waits = [Blocker::DiskFull, Blocker::Failed { fault }, Blocker::DiskFull];
        let told = messages(|| {
            waits.iter().for_each(|wait| story.waits([(Lane::Holding, wait.reason())].into_iter(), |_| false));
        });
        assert_eq!(told.len(), 1);
    }

    #[test]
    fn a_failure_that_is_over_is_not_told_as_a_wait() {
        let (mut story, step) = (Story::default(), Step::from(HostStep::StopEtcd));
        let fault = Fault::new(FaultKind::Refused, "MemberAdd", "unhealthy cluster");
        let wait = || [(Lane::Member, Blocker::Failed { fault: fault.clone() }.reason())].into_iter();
        let told = messages(|| {
            for outcome in [Err(fault.clone()), Ok(Done::Plain)] {
                story.stepped(Lane::Member, &step, &outcome);
                story.waits(wait(), |_| false);
                story.waits(wait(), |_| false);
            }
        });
        assert_eq!(told, [format!("failed: {step}: {fault}"), format!("done: {step}")]);

        // The same cause is news when it comes back, as that of a look.
        story.waits([].into_iter(), |_| false);
        assert_eq!(messages(|| story.waits(wait(), |_| false)), [format!("waiting: {fault}")]);
    }

    #[test]
    fn a_failure_is_told_once_for_each_cause() {
        let (mut story, step) = (Story::default(), Step::from(HostStep::StopEtcd));
        let failure = |detail| Err(Fault::new(FaultKind::Host, "kill", detail));
        let outcomes = [failure("a"), failure("a"), failure("b"), Ok(Done::Plain), failure("b")];
        let told = messages(|| outcomes.iter().for_each(|outcome| story.stepped(Lane::Member, &step, outcome)));
        let failed = |detail| format!("failed: {step}: kill failed ({detail})");
        assert_eq!(told, [failed("a"), failed("b"), format!("done: {step}"), failed("b")]);
    }
}
