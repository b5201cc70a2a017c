//! The `berth` binary: the agent, and the operator's commands.

use std::process::ExitCode;

use berth::cli::{self, Invocation};

fn main() -> ExitCode {
    // Each of these builds the runtime that it needs, if any.
    match cli::parse() {
        Invocation::Agent { config } => berth::daemon::run(&config),
        Invocation::LaunchEtcd => {
            let Err(error) = berth::host::launch_etcd();
            cli::fail(&error)
        }
        Invocation::ReloadAgent => {
            berth::daemon::reload_agent().map_or_else(|error| cli::fail(&error), |()| ExitCode::SUCCESS)
        }
        Invocation::Operator(command) => command.run(),
    }
}
