//! The shipped templates, and the engine that runs them, with stand-ins for the agents.

mod alarms;
mod create;
mod delete;
mod language;
mod shipped;
mod update;
mod world;
