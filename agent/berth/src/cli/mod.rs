//! The operator's commands. They reach a cluster through its bucket and AWS's APIs, and but for
//! `migrate` never through its members.

mod advise;
mod args;
mod backup;
mod cert;
mod cert_request;
mod clients;
mod config;
mod consent;
mod defrag;
mod deploy;
mod doctor;
mod endpoints;
mod etcdctl;
mod events;
mod forget;
mod help;
mod iam;
mod install;
mod locate;
mod migrate;
mod orders;
mod output;
mod pause;
mod point;
mod recover;
mod render;
mod request;
mod status;
mod survey;
mod target;
mod upgrade;
mod when;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::FromArgMatches;
use clap::error::ErrorKind;
use clap::parser::ValueSource;

use crate::config_file;
use args::{CertCommand, Choice, Cli, Command, ConfigCommand, MemberCommand, RequestCommand, TopCommand};
use orders::Wish;
pub use output::fail;
use target::Target;

/// What the process was started for.
pub enum Invocation {
    Agent { config: PathBuf },
    LaunchEtcd,
    ReloadAgent,
    Operator(Box<OperatorCommand>),
}

pub struct OperatorCommand {
    choice: Choice,
    command: Command,
}

/// Exits on bad usage, and after printing the help or the version.
pub fn parse() -> Invocation {
    let matches = help::command().try_get_matches().unwrap_or_else(|error| exit(&error));
    let Cli { choice, command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit(&error));
    match command {
        TopCommand::Run => {
            let is_given = |flag: &&str| matches.value_source(flag) == Some(ValueSource::CommandLine);
            if let Some(flag) = ["cluster", "bucket", "prefix", "region", "profile"].into_iter().find(is_given) {
                let message = format!("the agent takes no --{flag}; it reads its config file and instance metadata");
                exit(&help::command().error(ErrorKind::ArgumentConflict, message));
            }
            Invocation::Agent { config: choice.config.unwrap_or_else(|| config_file::DEFAULT_PATH.into()) }
        }
        TopCommand::LaunchEtcd => Invocation::LaunchEtcd,
        TopCommand::ReloadAgent => Invocation::ReloadAgent,
        TopCommand::Operator(command) => Invocation::Operator(Box::new(OperatorCommand { choice, command })),
    }
}

/// A usage error repeats the argument, which a script may have taken from a tag.
fn exit(error: &clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    error.to_string().lines().for_each(output::note);
    std::process::exit(error.exit_code())
}

impl OperatorCommand {
    pub fn run(self) -> ExitCode {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime
            .map_err(Into::into)
            .and_then(|runtime| runtime.block_on(self.dispatch()))
            .unwrap_or_else(|error| fail(&error))
    }

    async fn dispatch(self) -> Result<ExitCode> {
        let Self { choice, command } = self;
        let target = async || Target::connect(&choice).await;
        let order = async |wish, filing| request::carry_out(&target().await?, wish, &filing).await;
        match command {
            Command::Deploy(args) => deploy::deploy(&choice, &args).await,
            Command::Upload(args) => deploy::upload(&choice, &args).await,
            Command::Destroy(args) => deploy::destroy(&choice, &args).await,
            Command::Status(args) => return Ok(status::show(target().await?, &args).await),
            Command::Etcdctl(args) => return etcdctl::run(&choice, &args).await,
            Command::Events(args) => events::show(&target().await?, args).await,
            Command::Doctor(args) => return doctor::run(&choice, &args).await,
            Command::Endpoints(wish) => endpoints::show(&target().await?, wish).await,
            Command::Backup(command) => backup::run(&target().await?, command).await,
            Command::Config(ConfigCommand::Check { file, json }) => config::check(file.or(choice.config.clone()), json),
            Command::Config(ConfigCommand::Retry(filing)) => config::retry(&target().await?, &filing).await,
            Command::Upgrade(command) => upgrade::run(&target().await?, command).await,
            Command::Defrag(args) => defrag::defrag(&target().await?, &args).await,
            Command::Advise(args) => advise::run(&target().await?, &args).await,
            Command::Migrate(args) => migrate::run(&choice, *args).await,
            Command::Cert(CertCommand::Issue(issue)) => cert::issue(&choice, issue).await,
            Command::Cert(CertCommand::Request(wish)) => cert_request::request(&target().await?, wish).await,
            Command::Cert(CertCommand::RotateCa { drop_old, filing }) => {
                order(if drop_old { Wish::DropOldCa } else { Wish::RotateCa }, filing).await
            }
            Command::Restore(args) => recover::restore(&target().await?, choice.load_config()?.as_ref(), &args).await,
            Command::Recover(args) => recover::recover(&target().await?, &args).await,
            Command::Pause { duration, consent } => pause::pause(&target().await?, duration, &consent).await,
            Command::Resume(consent) => pause::resume(&target().await?, &consent).await,
            Command::Roll(filing) => order(Wish::Roll, filing).await,
            Command::Member(MemberCommand::Replace { berth, reformat, filing }) => {
                order(Wish::Replace { berth, reformat }, filing).await
            }
            Command::Member(MemberCommand::Retire { berth, filing }) => order(Wish::Retire { berth }, filing).await,
            Command::Member(MemberCommand::Move { berth, subnet, filing }) => {
                order(Wish::Move { berth, subnet: subnet.into() }, filing).await
            }
            Command::Request(RequestCommand::Cancel(consent)) => request::cancel(&target().await?, &consent).await,
            Command::Install { root, dry_run } => install::install(root.as_deref(), dry_run),
            Command::Completions { shell } => install::print_completions(shell),
            Command::Iam(wanted) => iam::print(&choice, wanted).await,
            Command::Forget(consent) => forget::forget(&target().await?, &consent).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
