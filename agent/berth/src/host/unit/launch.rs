//! How a command line gets from the agent to berth-etcd.service: as JSON in a file, so that no flag ever meets a shell
//! or a unit's syntax.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::observe::{Data, Running};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::host::disk::{DATA, DeviceNumber, programs_of};
use crate::host::{Paths, data, files, programs};

/// The first line of every run in the journal.
pub const BANNER: &str = "Berth starts etcd";
/// Flags that found or join a cluster must not act again when a person restarts the unit over a wiped directory.
const BLANK_START_WINDOW: Duration = Duration::from_secs(60);
/// The oldest release that is known to listen on a socket's path, and to dial one from its JSON gateway.
const SOCKET_FROM: EtcdVersion = EtcdVersion::new(3, 5, 16);

/// The last start in this boot. It outlives the agent, whose next release may be the one to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchFile {
    pub with: Running,
    pub arguments: Vec<String>,
    pub device: DeviceNumber,
    /// On the monotonic clock, which systemd's timestamps use too.
    pub written: Duration,
    /// The agent wants this run over, so its end is no news.
    pub withdrawn: bool,
}

pub fn monotonic_now() -> Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into())
}

impl LaunchFile {
    fn path(paths: &Paths) -> PathBuf {
        paths.run.join("launch.json")
    }

    pub fn read(paths: &Paths) -> Result<Option<Self>> {
        let path = Self::path(paths);
        let read = || anyhow::Ok(files::read(&path)?.as_deref().map(serde_json::from_slice).transpose()?);
        read().with_context(|| format!("reading {}", path.display()))
    }

    /// Anyone may read it, as anyone may read etcd's command line.
    pub fn write(&self, paths: &Paths) -> Result<()> {
        let (path, bytes) = (Self::path(paths), serde_json::to_vec_pretty(self)?);
        let written = files::ensure_directory(&paths.run, 0o755).and_then(|()| files::replace(&path, &bytes, 0o644));
        written.with_context(|| format!("writing {}", path.display()))
    }

    fn command(&self, paths: &Paths) -> Result<Command> {
        let data = paths.mount_point().join(DATA);
        let found = std::fs::metadata(&data).with_context(|| format!("cannot reach {}", data.display()))?;
        ensure!(found.dev() == self.device.0, "{} is not on the berth's volume, so etcd stays down", data.display());
        let is_recent = monotonic_now()?.saturating_sub(self.written) < BLANK_START_WINDOW;
        ensure!(
            is_recent || data::presence(&data)? == Data::Wal,
            "{} holds no member; leave starting etcd to berth.service",
            data.display()
        );

        let mut command = Command::new(paths.mount_point().join(programs_of(self.with.version)).join(programs::SERVER));
        // etcd dies of a variable that repeats a flag.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_")) {
            command.env_remove(name);
        }
        command.env_remove("NOTIFY_SOCKET").envs(programs::consent_to_architecture()).args(self.with_socket(paths));
        Ok(command)
    }

    /// The socket is not in the file, whose arguments must also do for an etcd outside this unit.
    fn with_socket(&self, paths: &Paths) -> impl Iterator<Item = String> {
        self.arguments.iter().map(|argument| {
            if self.with.version >= SOCKET_FROM && argument.starts_with("--listen-client-urls=") {
                format!("{argument},unix://{}", paths.etcd_socket().display())
            } else {
                argument.clone()
            }
        })
    }
}

/// The body of `berth launch-etcd`. It becomes etcd, or says why not.
pub fn launch_etcd() -> Result<Infallible> {
    eprintln!("{BANNER}");
    let paths = Paths::default();
    let launch = LaunchFile::read(&paths)?.filter(|launch| !launch.withdrawn);
    let mut command = launch.context("only the agent starts etcd; run `systemctl start berth`")?.command(&paths)?;
    let error = command.exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}
