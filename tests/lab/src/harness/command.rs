//! Running commands in the lab, through `berth-lab exec` as a user would.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Lab, lab_binary, must, poll};

const DEPLOYING: [&str; 3] = ["deploy", "destroy", "upload"];

#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts success, and returns the standard output without the space around it.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.succeeded(), "`{}` ended with {:?}\n{}{}", self.command, self.code, self.stdout, self.stderr);
        self.stdout.trim().into()
    }

    /// Asserts failure, and returns all that it said.
    #[track_caller]
    pub fn failed(&self) -> String {
        assert!(!self.succeeded(), "`{}` should have failed\n{}{}", self.command, self.stdout, self.stderr);
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// A command in the background. It is ended when this value is dropped.
#[derive(Debug)]
pub struct Running {
    command: String,
    child: Child,
    streams: [File; 2],
    patience: Duration,
}

impl Running {
    fn start(mut command: Command, patience: Duration) -> Result<Self> {
        let streams = [tempfile::tempfile()?, tempfile::tempfile()?];
        let child =
            command.stdin(Stdio::null()).stdout(streams[0].try_clone()?).stderr(streams[1].try_clone()?).spawn()?;
        let command = Vec::from_iter(command.get_args().map(|argument| argument.to_string_lossy())).join(" ");
        Ok(Self { command, child, streams, patience })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let status = poll(self.patience, || self.child.try_wait().ok()?);
        let [stdout, stderr] = self.streams.each_mut().map(|stream| {
            let mut bytes = Vec::new();
            let _ = stream.rewind().and_then(|()| stream.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let Some(status) = status else {
            panic!("`{}` still ran after {:?}\n{stdout}{stderr}", self.command, self.patience)
        };
        Output { command: self.command.clone(), code: status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
            poll(Duration::from_secs(2), || (!self.is_running()).then_some(()));
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Lab {
    /// `berth-lab` with these arguments, for this lab.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(lab_binary());
        command.env("BERTH_LAB_DIR", self.control.dir.path()).args(arguments);
        command
    }

    /// Runs `berth-lab` with these arguments.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Output {
        must(Running::start(self.command(arguments), self.patience)).wait()
    }

    /// Starts a program on the client host. `berth` runs under the operator's policy, except for the commands that
    /// this leaves to an administrator.
    #[track_caller]
    pub fn spawn(&self, command: &[&str]) -> Running {
        let is_operator = command.starts_with(&["berth"]) && !command.iter().any(|word| DEPLOYING.contains(word));
        let exec: &[&str] = if is_operator { &["exec", "--as", "operator", "--"] } else { &["exec", "--"] };
        must(Running::start(self.command(&[exec, command].concat()), self.patience))
    }

    /// Runs a program on the client host.
    #[track_caller]
    pub fn exec(&self, command: &[&str]) -> Output {
        self.spawn(command).wait()
    }

    #[track_caller]
    pub fn berth(&self, arguments: &[&str]) -> Output {
        self.exec(&[&["berth"], arguments].concat())
    }

    #[track_caller]
    pub fn etcdctl(&self, arguments: &[&str]) -> Output {
        self.exec(&[&["etcdctl"], arguments].concat())
    }

    /// For a write that may be repeated, since an election fails it.
    #[track_caller]
    pub fn etcdctl_ok(&self, arguments: &[&str]) -> String {
        let is_passing = |said: &Output| ["leader", "timed out", "deadline"].iter().any(|it| said.stderr.contains(it));
        let decided = || Some(self.etcdctl(arguments)).filter(|said| said.succeeded() || !is_passing(said));
        self.wait_for("etcdctl's answer", decided).ok()
    }

    /// Runs a bash script on the client host. It stops at the first command that fails.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        self.exec(&["bash", "-ec", script])
    }

    /// Runs a bash script on this machine, where `berth-lab` means this lab.
    #[track_caller]
    pub fn outside(&self, script: &str) -> Output {
        let mut bash = Command::new("bash");
        bash.env("BERTH_LAB_DIR", self.control.dir.path()).args(["-ec", script]);
        must(Running::start(bash, self.patience)).wait()
    }

    /// Runs a bash script as root on a host, even a hung one.
    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> Output {
        self.cli(&["exec", "--on", host, "--", "bash", "-ec", script])
    }

    /// Waits until the host has booted and its user data has ended.
    #[track_caller]
    pub fn wait_for_boot(&self, host: &str) {
        let booted = || self.on(host, "systemctl is-active multi-user.target").succeeded();
        self.wait_until(&format!("{host} to boot"), booted);
    }

    /// The PID of a unit's main process, such as `berth` or `berth-etcd`, as the host sees it.
    #[track_caller]
    pub fn pid_of(&self, host: &str, unit: &str) -> Option<u32> {
        let shown = self.cli(&["exec", "--on", host, "--", "systemctl", "show", "--value", "--property=MainPID", unit]);
        shown.stdout.trim().parse().ok().filter(|pid| *pid != 0)
    }
}
