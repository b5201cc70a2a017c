//! Decides what of an agent's life goes into the cluster's history. No call here waits.

mod boot;
mod retention;
mod steps;
#[cfg(test)]
mod tests;
mod unsent;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{BerthName, FaultKind, Moment, NoteChange, Verdict};
use berth_core::observe::{Exit, Unit};
use berth_core::plan::Situation;
use berth_core::record::{Record, Request};
use berth_core::step::{BucketStep, CloudStep, Done, EtcdStep, Outcome, Step};

use self::boot::Boot;
pub use self::retention::prune;
use self::steps::Scene;
pub use self::unsent::{leave, resume};
use crate::events::{Event, Kind};

/// An election or a slow probe is over sooner, and is no news.
const OUTAGE: Duration = Duration::from_secs(10);
/// The planner repeats some steps until their effect shows, and one event does for all those.
const ECHO: Duration = Duration::from_secs(30);
/// So that a crash loop does not bury the history.
const REPEATS_MAX: usize = 5;
const REPEATS_WINDOW: Duration = Duration::from_hours(1);
const REMEMBERED_MAX: usize = 256;

pub struct Chronicle {
    /// Until the member serves.
    boot: Option<Boot>,
    /// A FAILURE may go to several resources of the stack.
    has_failed: bool,
    service: Service,
    /// When it last served.
    leads: bool,
    record: Option<Arc<Record>>,
    request: Option<Request>,
    /// A write of the record that got no answer, and its event if the record turns out to be this.
    undecided: Option<(Arc<Record>, Event)>,
    etcd_exit: Option<Exit>,
    lately: VecDeque<(Moment, String)>,
    news: Vec<Event>,
}

#[derive(Clone, Copy)]
enum Service {
    NotYet,
    Serving,
    Interrupted { since: Moment, is_told: bool },
}

impl Chronicle {
    pub fn start(now: Moment) -> Self {
        Self::new(Boot::new(now, unsent::is_first_run().then(boot::host_age).flatten()))
    }

    fn new(boot: Boot) -> Self {
        Self {
            boot: Some(boot),
            has_failed: false,
            service: Service::NotYet,
            leads: false,
            record: None,
            request: None,
            undecided: None,
            etcd_exit: None,
            lately: VecDeque::new(),
            news: Vec::new(),
        }
    }

    /// The events since the last call.
    pub fn news(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.news)
    }

    /// `berth` is the one that was claimed when the step began.
    pub fn stepped(&mut self, now: Moment, berth: Option<BerthName>, step: &Step, outcome: &Outcome) {
        let scene = Scene { berth, record: self.record.as_deref(), request: self.request.as_ref() };
        let event = match outcome {
            Ok(done) => scene.event(step, done),
            Err(fault) if fault.kind == FaultKind::Undecided => match (step, scene.event(step, &Done::Plain)) {
                (Step::Bucket(BucketStep::ChangeRecord { next, .. }), Some(event)) => {
                    self.undecided = Some((next.clone(), event));
                    None
                }
                // These cannot be undone, and if they did happen, no later step will tell.
                (Step::Cloud(CloudStep::Fence { .. }) | Step::Etcd(EtcdStep::Remove { .. }), Some(event)) => {
                    Some(Event { message: format!("may have {}: the call got no answer", event.message), ..event })
                }
                _ => None,
            },
            Err(_) => None,
        };
        event.into_iter().for_each(|event| self.add(now, event));
        if outcome.is_ok() {
            self.follow_boot(now, berth, step);
        }
    }

    fn follow_boot(&mut self, now: Moment, berth: Option<BerthName>, step: &Step) {
        match (step, &mut self.boot) {
            (Step::Note(NoteChange::DropClaim), None) => {
                (self.boot, self.service) = (Some(Boot::new(now, None)), Service::NotYet);
            }
            (Step::Cloud(CloudStep::Signal { verdict: Verdict::Failure, reason, .. }), Some(boot))
                if !self.has_failed =>
            {
                let event = boot.fell_short(now, reason);
                self.has_failed = true;
                self.add(now, event.about(berth));
            }
            (_, Some(boot)) => boot.stepped(step, now),
            (_, None) => {}
        }
    }

    pub fn saw_etcd(&mut self, now: Moment, berth: Option<BerthName>, unit: &Unit) {
        let exit = if let Unit::Stopped { exit } = unit { exit.as_ref() } else { None };
        if let Some(Exit { death, status, .. }) = exit.filter(|exit| self.etcd_exit.as_ref() != Some(exit)) {
            self.add(now, Event::new(Kind::Etcd, format!("etcd ended with {status} ({death})")).about(berth));
        }
        self.etcd_exit = exit.cloned();
    }

    /// `summary` says what the agent is waiting for.
    pub fn saw(&mut self, now: Moment, berth: Option<BerthName>, situation: &Situation, summary: &str) {
        if let Some(record) = &situation.record {
            if let Some(request) = record.request.as_ref().filter(|it| self.request.as_ref() != Some(it)) {
                self.request = Some(request.clone());
            }
            if let Some((next, event)) = self.undecided.take_if(|(next, _)| record.serial >= next.serial)
                && next == *record
            {
                self.add(now, event);
            }
            self.record = Some(record.clone());
        }
        let mut tell = |message: String| self.news.push(Event::new(Kind::Etcd, message).about(berth));
        match (&situation.serving, self.service) {
            (None, Service::Serving) => self.service = Service::Interrupted { since: now, is_told: false },
            (None, Service::Interrupted { since, is_told: false }) if now.since(since) >= OUTAGE => {
                self.service = Service::Interrupted { since, is_told: true };
                if !situation.leaving {
                    tell(format!("has not served for {}; {summary}", format_duration(now.since(since))));
                }
            }
            (None, _) => {}
            (Some(serving), before) => {
                self.service = Service::Serving;
                if let Service::Interrupted { since, is_told: true } = before {
                    tell(format!("serves again after {}", format_duration(now.since(since))));
                }
                if let Some(boot) = self.boot.take() {
                    self.end_boot(now, serving.berth, boot);
                }
                if !std::mem::replace(&mut self.leads, serving.leads) && serving.leads {
                    self.add(now, Event::new(Kind::Etcd, "leads the cluster").about(serving.berth));
                }
            }
        }
    }

    fn end_boot(&mut self, now: Moment, berth: BerthName, boot: Boot) {
        let event = if boot.has_started_etcd() {
            boot.served(now)
        } else {
            Event::new(Kind::Agent, format!("Berth {} started beside a running etcd", env!("CARGO_PKG_VERSION")))
        };
        self.add(now, event.about(berth));
    }

    /// The agent is about to go, for this reason.
    pub fn end(&mut self, now: Moment, berth: Option<BerthName>, why: &str) {
        let unfinished = self.boot.as_ref().filter(|boot| boot.has_begun());
        let event = unfinished.map_or_else(|| Event::new(Kind::Agent, why), |boot| boot.fell_short(now, why));
        self.add(now, event.about(berth));
    }

    fn add(&mut self, now: Moment, event: Event) {
        self.lately.retain(|(at, _)| now.since(*at) < REPEATS_WINDOW);
        let is_same = |(_, message): &&(Moment, String)| *message == event.message;
        let is_echo = self.lately.back().filter(is_same).is_some_and(|(at, _)| now.since(*at) < ECHO);
        let is_asked_for = matches!(event.kind, Kind::Request | Kind::Recovery);
        if is_echo || (!is_asked_for && self.lately.iter().filter(is_same).count() >= REPEATS_MAX) {
            return;
        }
        if self.lately.len() == REMEMBERED_MAX {
            self.lately.pop_front();
        }
        self.lately.push_back((now, event.message.clone()));
        self.news.push(event);
    }
}
