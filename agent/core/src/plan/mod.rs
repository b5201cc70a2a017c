//! The planner: from what has been seen to steps and reasons to wait.
//!
//! The work is cut into duties (`duty.rs`). Each is a plain function that reads from top to bottom, and stops with `?`
//! at the first thing that is missing: a step to take, a reason to wait, or a look that has not come back. `engine/`
//! runs them, and does all pacing and back-off. `facts/` holds the conclusions that several duties share.

mod blocker;
mod cluster;
mod duty;
mod engine;
mod facts;
mod holding;
mod maintenance;
mod member;
mod operations;
mod permit;
mod report;
mod situation;
mod upgrade;

pub use blocker::Blocker;
pub use duty::Lane;
pub use engine::{Agent, Plan};
pub use maintenance::room_to_defragment;
pub use situation::{Serving, Situation};
