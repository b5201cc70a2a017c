//! The agent's AWS calls and the operator's commands, through the real SDK, against the lab's AWS with no hosts on it.
//! Each test needs root, for a network namespace of its own.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod backup_commands;
mod bucket;
mod calls;
mod clients;
mod commands;
mod deploy;
mod doctor;
mod etcdctl;
mod events;
mod fake;
mod forget;
mod iam;
mod imports;
mod migrate;
mod moto;
mod orders;
mod scene;
mod software;
mod status;
mod status_page;
mod store;
mod tour;
mod upkeep;
