//! How long each phase of a boot took.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{ClaimPhase, Moment, NoteChange};
use berth_core::step::{CloudStep, HostStep, Step};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{SysconfVar, sysconf};

use crate::events::{Event, Kind, Phase};

/// Each ends the phase of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Milestone {
    Claim,
    Attach,
    Address,
    Mount,
    EtcdStart,
    Serving,
}

pub struct Boot {
    /// From the host's start to `began`. Only the first agent since then has it.
    agent_start: Option<Duration>,
    began: Moment,
    reached: BTreeMap<Milestone, Moment>,
}

impl Milestone {
    fn of(step: &Step) -> Option<Self> {
        Some(match step {
            Step::Note(NoteChange::Claim(claim)) if claim.phase == ClaimPhase::Attaching => Self::Claim,
            Step::Note(NoteChange::Claim(claim)) if claim.phase == ClaimPhase::Held => Self::Attach,
            Step::Host(HostStep::ConfigureLink(_))
            | Step::Cloud(CloudStep::AssociateEip { .. } | CloudStep::UpsertName { .. }) => Self::Address,
            Step::Host(HostStep::Mount { .. }) => Self::Mount,
            Step::Host(HostStep::StartEtcd { .. }) => Self::EtcdStart,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Claim => "claim",
            Self::Attach => "attach",
            Self::Address => "address",
            Self::Mount => "mount",
            Self::EtcdStart => "etcd_start",
            Self::Serving => "serving",
        }
    }
}

impl Boot {
    pub fn new(began: Moment, agent_start: Option<Duration>) -> Self {
        Self { agent_start, began, reached: BTreeMap::new() }
    }

    /// The step has succeeded.
    pub fn stepped(&mut self, step: &Step, now: Moment) {
        match Milestone::of(step) {
            // A race that was lost, or a volume that was given up, counts as time spent on the claim.
            Some(Milestone::Claim) => self.reached = [(Milestone::Claim, now)].into(),
            // A founder starts etcd twice, and all that follows the first start belongs to the last phase.
            Some(milestone) if !self.has_started_etcd() => drop(self.reached.insert(milestone, now)),
            _ => {}
        }
    }

    /// An agent that is restarted beside its etcd has no boot to tell of.
    pub fn has_begun(&self) -> bool {
        self.agent_start.is_some() || !self.reached.is_empty()
    }

    pub fn has_started_etcd(&self) -> bool {
        self.reached.contains_key(&Milestone::EtcdStart)
    }

    pub fn served(mut self, now: Moment) -> Event {
        self.reached.insert(Milestone::Serving, now);
        self.event(format!("serving after {}", self.total(now)))
    }

    /// With the phases that have ended.
    pub fn fell_short(&self, now: Moment, why: &str) -> Event {
        self.event(format!("not serving after {}: {why}", self.total(now)))
    }

    fn total(&self, now: Moment) -> String {
        format_duration(self.agent_start.unwrap_or_default() + now.since(self.began))
    }

    fn event(&self, message: String) -> Event {
        // A blank volume gets its address before it is mounted, and any other afterwards.
        let mut reached = Vec::from_iter(&self.reached);
        reached.sort_by_key(|(_, at)| **at);
        let mut last = self.began;
        let later = reached.into_iter().map(|(it, &at)| (it.name(), at.since(std::mem::replace(&mut last, at))));
        let phases = self.agent_start.map(|took| ("agent_start", took)).into_iter().chain(later);
        let phase = |(name, took): (&str, Duration)| Phase {
            name: name.to_owned(),
            took_ms: took.as_millis().try_into().unwrap_or(u64::MAX),
        };
        Event { phases: phases.map(phase).collect(), ..Event::new(Kind::Boot, message) }
    }
}

/// Since process 1 started.
pub fn host_age() -> Option<Duration> {
    let stat = std::fs::read_to_string("/proc/1/stat").ok()?;
    // Field 22 in proc_pid_stat(5). The name, which may hold spaces, ends field 2.
    let ticks: u32 = stat.rsplit_once(')')?.1.split_whitespace().nth(22 - 3)?.parse().ok()?;
    let ticks_a_second = u32::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
    let started = Duration::from_secs(ticks.into()).checked_div(ticks_a_second)?;
    Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).checked_sub(started)
}
