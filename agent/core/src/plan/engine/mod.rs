//! Runs the duties. It knows about pacing, back-off and what is in flight, and nothing about etcd or volumes.

mod agent;
mod attempts;
mod effects;
mod looks;
mod memory;
mod pass;
mod random;
mod timers;

pub use agent::{Agent, Plan};
pub(super) use memory::{Attach, Defragmented};
pub(super) use pass::{Flow, Halt, Optional, Pass, act, idle, wait};
pub(super) use timers::Timer;
