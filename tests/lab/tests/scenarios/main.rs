//! Scenarios in the lab. They are one test binary, because linking one takes longer than most of them.

#![allow(clippy::unwrap_used, reason = "a scenario's helpers fail by panicking, as the scenario does")]

mod access;
mod addresses;
mod api_server;
mod backups;
mod checks;
mod claiming;
mod clients;
mod deploy;
mod first_boot;
mod formatting;
mod founding;
mod growth;
mod healing;
mod imports;
mod installing;
mod lab;
mod migration;
mod on_call;
mod options;
mod planned;
mod power;
mod recovery;
mod refusals;
mod signals;
mod supervision;
mod torture;
mod upgrades;
mod upkeep;
