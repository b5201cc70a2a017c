//! A seeded simulation that holds Berth's planner to its promises. docs/simulation.md says what it models.
//!
//! The real planner runs on many simulated instances. A run lets trouble loose, checks the promises at every effect,
//! then ends the trouble and demands a whole cluster. The same scenario and seed always give the same run.

mod agent;
mod batch;
mod clock;
mod deployment;
mod etcd;
pub mod fleet;
mod hosts;
mod judge;
mod keys;
mod layout;
mod site;
mod story;
mod tally;
mod trouble;
mod world;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_core::check::Violation;
use berth_core::etcd::EtcdVersion;
use berth_core::model::Report;
use berth_core::observe::{Me, Reading};
use berth_core::step::{Outcome, Step};

pub use batch::{Batch, run_seeds};
pub use clock::{Millis, SECOND};
pub use judge::{Encore, Ending};
pub use layout::{Layout, Pace, Pin, Shape, Tls};
pub use site::{Culprit, Flaw, Symptom};
pub use tally::Tally;
pub use trouble::{
    Blow, Deed, FIRST_RECOVERY_SEED, FIRST_UPGRADE_SEED, Harm, Mishap, Rollout, Stranger, Upkeep, Weather, Wish,
};

use story::Story;
use trouble::Rescuer;
use world::{Event, World};

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub layout: Layout,
    /// The trouble begins with the first boot, and not once the cluster is whole.
    pub from_birth: bool,
    pub weather: Weather,
    /// Each with its time from the trouble's beginning.
    pub mishaps: Vec<(Millis, Mishap)>,
    /// When everything is healed.
    pub lasts: Millis,
    pub encore: Option<Encore>,
    /// Once all is healed, the operator recovers a cluster that cannot come back by itself.
    pub rescues: bool,
}

/// Stands between an agent and the world, to show that the checks catch an agent whose guard is gone.
pub trait Saboteur {
    fn falsify(&self, _me: &Me, _reading: &mut Reading) {}

    fn censor(&self, _report: &mut Report) {}

    /// An outcome to report in place of taking the step.
    fn intercept(&self, _step: &Step) -> Option<Outcome> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Broken(Violation),
    Unsettled(String),
    Panicked(String),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub result: Result<Ending, Failure>,
    pub tally: Tally,
    /// What every member runs at the end, if they all run the same.
    pub etcd: Option<EtcdVersion>,
    /// Empty unless it was asked for.
    pub story: String,
}

impl Scenario {
    pub fn run(&self, seed: u64) -> Run {
        self.run_with(seed, Story::default(), None)
    }

    pub fn tell(&self, seed: u64) -> Run {
        self.run_with(seed, Story::kept(), None)
    }

    pub fn sabotage(&self, seed: u64, saboteur: &dyn Saboteur) -> Run {
        self.run_with(seed, Story::kept(), Some(saboteur))
    }

    fn run_with(&self, seed: u64, story: Story, saboteur: Option<&dyn Saboteur>) -> Run {
        let mut world = World::new(seed, self.layout.clone(), story, saboteur);
        world.rescuer = self.rescues.then(Rescuer::default);
        world.tell("layout", format_args!("{:?}", self.layout));
        let ending = catch_unwind(AssertUnwindSafe(|| self.play(&mut world))).unwrap_or_else(|panic| {
            let message =
                panic.downcast_ref::<String>().cloned().or(panic.downcast_ref::<&str>().map(|it| it.to_string()));
            world.fail(Failure::Panicked(message.unwrap_or_default()));
            None
        });
        let result = world.failure.take().map_or_else(|| Ok(ending.expect("a run ends or fails")), Err);
        match result {
            Ok(Ending::Whole) => world.tally.count("runs that ended whole"),
            Ok(Ending::Waiting) => world.tally.count("runs that ended waiting for a recovery"),
            Err(_) => {}
        }
        world.tally.add("passes of the planner", world.passes);
        world.tally.add("seconds simulated", world.now() / SECOND);
        Run { result, etcd: world.common_version(), tally: world.tally, story: world.story.told() }
    }

    fn play(&self, world: &mut World<'_>) -> Option<Ending> {
        if !self.from_birth {
            world.converge()?;
        }
        world.tell("TROUBLE", format_args!("{:.2?}", self.weather));
        world.set_weather(self.weather);
        for (after, mishap) in &self.mishaps {
            world.after(*after, Event::Strike(mishap.clone()));
        }
        world.run_for(self.lasts);
        world.heal();
        let ending = world.converge()?;
        if let Some(encore) = self.encore.filter(|_| ending == Ending::Whole) {
            world.play(encore);
        }
        Some(ending)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(violation) => violation.fmt(f),
            Self::Unsettled(flaw) => write!(f, "the cluster does not become whole: {flaw}"),
            Self::Panicked(message) => write!(f, "a panic: {message}"),
        }
    }
}
