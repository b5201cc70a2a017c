//! `berth etcdctl`: etcd's own client, with the cluster's endpoints and a certificate that lasts for one run.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::config::parse_duration;
use berth_core::model::BerthName;
use berth_core::record::Record;
use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use super::args::Choice;
use super::cert::{own_authorities, stored_authorities};
use super::output::note;
use super::target::Target;
use crate::pki::{ClientName, ClientRequest};

pub(super) const ETCDCTL_HELP: &str = "\
Examples:
  berth etcdctl -- endpoint status --write-out table
  berth etcdctl --berth etcd-0 -- snapshot save etcd.db

Exit codes:
  0  etcdctl succeeded; when it fails, its own code is passed on
  126  etcdctl cannot be run
  127  etcdctl is not installed";

/// They would lead etcdctl to another cluster, or to an API that Berth does not serve.
const OVERRIDDEN: [&str; 6] = ["API", "ENDPOINTS", "DISCOVERY_SRV", "CACERT", "CERT", "KEY"];

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Call only this berth's member [default: all]
    #[arg(long)]
    berth: Option<BerthName>,
    /// The certificate's name, which is its user if etcd's auth is on
    #[arg(long, default_value = "root")]
    name: ClientName,
    /// How long the certificate can open new connections
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    lifetime: Duration,
    /// The etcdctl to run
    #[arg(long, value_name = "PATH", default_value = "etcdctl")]
    program: PathBuf,
    /// etcdctl's own command and flags
    #[arg(required = true, trailing_var_arg = true, value_name = "ARGUMENT")]
    arguments: Vec<OsString>,
}

impl Args {
    fn has_flag(&self, flag: &str) -> bool {
        let flags = self.arguments.iter().filter_map(|word| word.to_str()).take_while(|word| *word != "--");
        flags.filter_map(|word| word.strip_prefix("--")?.split('=').next()).any(|name| name == flag)
    }
}

pub(super) async fn run(choice: &Choice, args: &Args) -> Result<ExitCode> {
    let target = Target::connect(choice).await?;
    let way_out = "cannot learn the endpoints (without the bucket, run plain etcdctl with a client's certificate)";
    let (record, _) = target.record().await.context(way_out)?;
    let endpoints = endpoints(&record, args.berth)?;
    let authorities = match endpoints.starts_with("https:") && !args.has_flag("cert") {
        false => None,
        true => {
            let read = async {
                match own_authorities(choice)? {
                    Some(own) => Ok(own),
                    None => stored_authorities(&target).await,
                }
            };
            let way_out =
                "cannot issue a certificate (to use one of your own, give etcdctl --cacert, --cert and --key)";
            Some(read.await.context(way_out)?)
        }
    };

    // From here on a signal must not end this process before it has removed the key.
    let mut signals = Signals::catch().context("cannot catch signals")?;
    let mut settings = vec![("endpoints", OsString::from(endpoints))];
    let directory = authorities.as_ref().map(|_| private_directory()).transpose()?;
    if let Some((authorities, directory)) = authorities.zip(directory.as_ref()) {
        let request =
            ClientRequest { lifetime: args.lifetime, allow_root: true, ..ClientRequest::new(args.name.clone()) };
        let files = authorities.issue_client(&request, directory.path(), Timestamp::now())?;
        settings.extend([("cacert", files.ca.into()), ("cert", files.cert.into()), ("key", files.key.into())]);
    }

    let mut command = Command::new(&args.program);
    for name in OVERRIDDEN {
        command.env_remove(format!("ETCDCTL_{name}"));
    }
    // etcdctl refuses a setting that comes both as a flag and as a variable.
    let settings = settings.into_iter().filter(|(flag, _)| !args.has_flag(flag));
    command.envs(settings.map(|(flag, value)| (format!("ETCDCTL_{}", flag.to_uppercase()), value)));
    match command.args(&args.arguments).spawn() {
        Ok(child) => signals.relay_to(child).await.context("cannot wait for etcdctl"),
        Err(error) => {
            let program = args.program.display();
            note(format_args!(
                "error: cannot run {program}: {error}; install etcd's client, or name it with --program"
            ));
            Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
        }
    }
}

fn endpoints(record: &Record, only: Option<BerthName>) -> Result<String> {
    ensure!(
        record.cluster_id().is_some(),
        "the cluster is still being founded; `berth status --wait 10m` waits for it"
    );
    let members = record.berths.iter().filter(|(_, entry)| entry.member.is_some());
    let chosen = members.filter(|(berth, _)| only.is_none_or(|only| only == **berth));
    let endpoints = Vec::from_iter(chosen.map(|(_, entry)| entry.endpoint.as_str())).join(",");
    let whose = only.map_or_else(|| "the cluster".to_owned(), |berth| berth.to_string());
    ensure!(!endpoints.is_empty(), "{whose} has no member; see `berth status`");
    Ok(endpoints)
}

/// In the session's own memory if it has any, so that the key reaches no disk.
fn private_directory() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("berth-etcdctl-").permissions(Permissions::from_mode(0o700));
    let in_memory = std::env::var_os("XDG_RUNTIME_DIR").filter(|path| !path.is_empty());
    let in_memory = in_memory.and_then(|path| builder.tempdir_in(path).ok());
    in_memory.map_or_else(|| builder.tempdir(), Ok).context("cannot make a directory for the key; check TMPDIR")
}

struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    fn catch() -> io::Result<Self> {
        let catch = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        let caught = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].map(catch);
        caught.into_iter().collect::<io::Result<_>>().map(Self)
    }

    /// Gives the child's exit code, as a shell would.
    async fn relay_to(&mut self, mut child: Child) -> io::Result<ExitCode> {
        loop {
            let arrivals =
                self.0.iter_mut().map(|(signal, stream)| Box::pin(async { stream.recv().await.map(|()| *signal) }));
            tokio::select! {
                status = child.wait() => {
                    let status = status?;
                    let code = status.code().or(status.signal().map(|signal| 128 + signal));
                    return Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from));
                }
                (signal, ..) = futures::future::select_all(arrivals) => {
                    if let Some(pid) = child.id().and_then(|pid| i32::try_from(pid).ok()) {
                        let _ = kill(Pid::from_raw(pid), signal);
                    }
                }
            }
        }
    }
}
