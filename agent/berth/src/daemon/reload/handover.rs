//! From one run of the agent to the next, in one process: systemd cannot restart a unit while it reloads it.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::net::UnixStream;

use crate::config_file::Files;
use crate::host::{Paths, files};

/// Set for a run that follows a reload.
const MARK: &str = "BERTH_RELOADED";

/// The next run gets the very bytes that were checked, whatever has become of the config's files since. It is the same
/// binary, so their form is no stored format.
pub struct Handover {
    /// It waits for the connection to end.
    _asker: Option<UnixStream>,
}

fn path() -> PathBuf {
    Paths::default().run.join("reloaded.json")
}

impl Handover {
    pub(super) fn leave(config: &Files) -> Result<Self> {
        let written = files::replace(&path(), &serde_json::to_vec(config)?, 0o600);
        written.with_context(|| format!("writing {}", path().display()))?;
        Ok(Self { _asker: None })
    }

    pub(super) fn ending(self, asker: Option<UnixStream>) -> Self {
        Self { _asker: asker }
    }

    /// Nothing handles signals from here until the next run does. One to stop must not be lost, nor SIGHUP kill.
    pub fn release_signals(&self) {
        let actions = [
            (Signal::SIGTERM, SigHandler::SigDfl),
            (Signal::SIGINT, SigHandler::SigDfl),
            (Signal::SIGHUP, SigHandler::SigIgn),
        ];
        for (which, action) in actions {
            // SAFETY: neither action runs any code.
            let _ = unsafe { signal(which, action) };
        }
    }

    /// Returns only if it fails. It runs this very binary, even if a package has put another in its place.
    pub fn start_over(self) -> io::Error {
        let mut arguments = env::args_os();
        Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).env(MARK, "1").exec()
    }
}

pub(super) fn has_started_over() -> bool {
    env::var_os(MARK).is_some()
}

/// After a reload: takes the process over from the last run, and gives the config that it left. Call it before this run
/// starts a thread or a child.
pub fn inherited() -> Option<Files> {
    if !has_started_over() {
        return None;
    }
    // The kernel has named it `exe`.
    let _ = nix::sys::prctl::set_name(c"berth");
    end_children();
    let bytes = fs::read(path()).ok()?;
    let _ = fs::remove_file(path());
    serde_json::from_slice(&bytes).ok()
}

/// As systemd does at a restart. Nobody is left who waits for them.
fn end_children() {
    let this = std::process::id().to_string();
    let is_child = |pid: &String| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line.strip_prefix("PPid:").is_some_and(|parent| parent.trim() == this))
    };
    let processes = files::names("/proc".as_ref()).unwrap_or_default().into_iter();
    for child in processes.filter(is_child).filter_map(|pid| pid.parse().ok()).map(Pid::from_raw) {
        let _ = kill(child, Signal::SIGKILL);
        // One that waits for a hung disk outlasts the signal.
        std::thread::spawn(move || waitpid(child, None));
    }
}
