//! The commands of `berth-lab`.

mod bench;
mod demo;
mod exec;
mod up;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::control::{Call, Control, FaultKind, Request};
use crate::place::LabDir;
use crate::{daemon, kernel, lifecycle, torture};

/// A small AWS on this machine, which runs Berth and real etcd. It needs root.
#[derive(Parser)]
#[command(name = "berth-lab", version)]
struct Cli {
    /// The lab's directory. Labs in different directories run side by side
    #[arg(long, env = "BERTH_LAB_DIR", default_value = LabDir::DEFAULT, global = true)]
    dir: PathBuf,
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Start the cluster `lab` in the background, and return once every member is a voter
    Up(up::Options),
    /// Run a command on the client host, or on an instance
    Exec {
        /// Run it on this berth's holder, or on the instance with this ID
        #[arg(long, value_name = "BERTH")]
        on: Option<String>,
        /// Run it on the client host under what `berth iam ROLE` prints: operator, reader or client [default: as an
        /// administrator]
        #[arg(long = "as", value_name = "ROLE", conflicts_with = "on")]
        role: Option<String>,
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Break something
    Fault {
        kind: FaultKind,
        /// Berths or instance IDs; zones for zone-down; for api-down and throttle any of ec2, s3, autoscaling,
        /// route53 and cloudformation
        #[arg(required = true, value_name = "TARGET")]
        targets: Vec<String>,
    },
    /// End every fault that can end
    Heal,
    /// Print the API calls so far, as JSON lines
    Calls,
    /// Print the journals of all instances, past and present, in order of time
    Logs {
        /// Only this berth's instances, or the instance with this ID
        berth: Option<String>,
    },
    /// Remove everything
    Down,
    /// Measure the agent, in a lab of its own
    Bench(bench::Options),
    /// Mix faults and operations at random under load and check what the clients saw, in a lab of its own
    Torture(torture::Options),
    /// Destroy the leader's instance under load and narrate what follows, in a lab of its own
    Demo,
    #[command(hide = true)]
    InternalKeeper { setup: String },
    #[command(hide = true)]
    InternalInit { setup: String },
    #[command(hide = true)]
    InternalDaemon { setup: String },
    #[command(hide = true)]
    InternalBoot { plan: PathBuf },
    #[command(hide = true)]
    InternalUnreadable { switch: PathBuf },
}

pub fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    lifecycle::require_root()?;
    let control = Control::new(LabDir::new(&cli.dir)?);
    let dir = &control.dir;
    match cli.command {
        Action::Up(options) => up::run(&control, options)?,
        Action::Exec { on, role, command } => return exec::run(&control, on.as_deref(), role.as_deref(), &command),
        Action::Fault { kind, targets } => control.tell(&Request::Fault(kind, targets))?,
        Action::Heal => control.tell(&Request::Heal)?,
        Action::Calls => {
            let calls: Vec<Call> = control.ask(&Request::Calls)?;
            print_lines(calls.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?)?;
        }
        Action::Logs { berth } => print_lines(control.journal(berth.as_deref())?)?,
        Action::Down => {
            if !lifecycle::stop(dir)? {
                eprintln!("No lab was running in {}.", dir.path().display());
            }
        }
        Action::Bench(options) => return scripted(|| bench::run(&options)),
        Action::Torture(options) => return scripted(|| torture::run(&options)),
        Action::Demo => return scripted(demo::run),
        Action::InternalKeeper { setup } => daemon::keeper::keep(dir, &setup)?,
        Action::InternalInit { setup } => daemon::keeper::init(dir, &setup)?,
        Action::InternalDaemon { setup } => daemon::serve(dir, &serde_json::from_str(&setup)?)?,
        Action::InternalBoot { plan } => match kernel::boot::boot(&plan)? {},
        Action::InternalUnreadable { switch } => kernel::unreadable::serve(&switch)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A reader that has seen enough, such as `head`, is no error.
fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    match lines.into_iter().try_for_each(|line| writeln!(out, "{line}")).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Runs a script on the scenarios' harness, which reports a failure by panicking.
fn scripted(script: impl FnOnce() + std::panic::UnwindSafe) -> Result<ExitCode> {
    std::panic::set_hook(Box::new(|panic| eprintln!("berth-lab: {}", panic.payload_as_str().unwrap_or("failed"))));
    Ok(std::panic::catch_unwind(script).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
