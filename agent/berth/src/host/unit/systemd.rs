//! What systemd and its journal say about berth-etcd.service.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::etcd::EtcdDeath;
use berth_core::observe::{Exit, Running};

use super::launch::BANNER;
use crate::host::tool;

const UNIT: &str = "berth-etcd.service";
const SYSTEMCTL_DEADLINE: Duration = Duration::from_secs(20);
const JOURNAL_DEADLINE: Duration = Duration::from_secs(3);

async fn run(program: &str, arguments: &[&str], deadline: Duration) -> Result<String> {
    let mut command = tool::command(program);
    command.args(arguments);
    tool::success(program, &tool::run(command, deadline).await?)
}

/// A restart, because systemd ignores a start while it has not yet noticed that the last process is gone.
pub async fn start() -> Result<()> {
    run("systemctl", &["restart", UNIT], SYSTEMCTL_DEADLINE).await.map(drop)
}

pub async fn reset_failed() -> Result<()> {
    run("systemctl", &["reset-failed", UNIT], JOURNAL_DEADLINE).await.map(drop)
}

pub async fn is_shutting_down() -> bool {
    let mut command = tool::command("systemctl");
    command.arg("is-system-running");
    tool::run(command, JOURNAL_DEADLINE).await.is_ok_and(|output| output.stdout.trim_ascii() == b"stopping")
}

pub struct Status {
    pub is_starting: bool,
    pub main_pid: Option<u32>,
    /// The rest is about the last process, which may have ended.
    pub started: Duration,
    last_pid: u32,
    code: i32,
    status: i32,
}

impl Status {
    pub async fn ask() -> Result<Self> {
        let properties = "ActiveState,MainPID,ExecMainPID,ExecMainCode,ExecMainStatus,ExecMainStartTimestampMonotonic";
        let said = run("systemctl", &["show", "--property", properties, UNIT], SYSTEMCTL_DEADLINE).await?;
        let text = |key: &str| said.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        let number = |key: &str| {
            text(key).and_then(|text| text.parse::<u64>().ok()).with_context(|| format!("systemctl shows no {key}"))
        };
        Ok(Self {
            is_starting: text("ActiveState") == Some("activating"),
            main_pid: Some(number("MainPID")? as u32).filter(|pid| *pid != 0),
            started: Duration::from_micros(number("ExecMainStartTimestampMonotonic")?),
            last_pid: number("ExecMainPID")? as u32,
            code: number("ExecMainCode")? as i32,
            status: number("ExecMainStatus")? as i32,
        })
    }

    pub async fn exit(&self, with: Running) -> Exit {
        let exited = self.code == libc::CLD_EXITED;
        let status = format!("{} {}", if exited { "exit status" } else { "signal" }, self.status);
        // A killed process has no last words, and the restart should not wait for the journal.
        if !exited && self.status == libc::SIGKILL {
            return Exit { death: EtcdDeath::Unknown, status, with };
        }
        let log = self.log().await.inspect_err(|error| tracing::warn!("reading etcd's journal failed: {error:#}"));
        let log = log.unwrap_or_default();
        Exit { death: EtcdDeath::classify(last_run(&log)), status, with }
    }

    /// By PID, since the journal cannot always tell the invocation of a process that died at once.
    async fn log(&self) -> Result<String> {
        if let Err(error) = run("journalctl", &["--sync"], JOURNAL_DEADLINE).await {
            tracing::debug!("etcd's last lines may not be in the journal yet: {error:#}");
        }
        let process = format!("_PID={}", self.last_pid);
        let arguments = ["--boot", "--quiet", "--all", "--output=cat", "--lines=10000", "-t", "berth-etcd", &process];
        run("journalctl", &arguments, JOURNAL_DEADLINE).await
    }
}

/// An earlier run may have had the same PID.
fn last_run(log: &str) -> &str {
    log.rsplit_once(&format!("\n{BANNER}\n")).map_or(log, |(_, run)| run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_run_with_the_same_pid_is_left_out() {
        let log = format!("{BANNER}\npanic: invalid database\n{BANNER}\n{{\"key\":\"{BANNER}\"}}\nlast\n");
        assert_eq!(last_run(&log), format!("{{\"key\":\"{BANNER}\"}}\nlast\n"));
    }
}
