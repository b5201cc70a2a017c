//! `berth backup`, and the backups that other commands take.

mod args;
mod ask;
mod export;
mod list;
mod local;
pub(super) mod overview;
mod precaution;
pub(super) mod progress;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_core::config::format_duration;
use berth_core::record::Errand;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

pub(super) use self::args::BackupCommand;
use self::args::Mode;
use self::ask::Patience;
pub(super) use self::ask::{Obstacle, writer_trouble};
pub(super) use self::precaution::{LastBackup, Precaution};
use super::output::{DRY_RUN, counted, say, say_json};
use super::status::Look;
use super::target::Target;

/// It outlasts an election, and an agent's restart.
const IDLE_PATIENCE: Duration = Duration::from_mins(1);

/// What `now` and `verify` have achieved. Its JSON is a public format.
#[derive(Serialize)]
struct Achieved {
    format: u32,
    revision: i64,
    /// Only a proof on this machine counts them.
    keys: Option<u64>,
    took_ms: u64,
}

impl Achieved {
    fn new(revision: i64, keys: Option<u64>, took: Duration) -> Self {
        Self { format: 1, revision, keys, took_ms: took.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    fn tell(&self, errand: Errand, mode: &Mode) {
        if mode.json {
            return say_json(self);
        }
        let what = match errand {
            Errand::Snapshot => "Took a full snapshot at",
            Errand::Proof => "Proved the backups to",
        };
        let keys = self.keys.map(|keys| format!(", with {}", counted(keys, "key"))).unwrap_or_default();
        let took = format_duration(Duration::from_millis(self.took_ms));
        say(format_args!("{what} revision {}{keys}, in {took}.", self.revision));
    }
}

pub(super) async fn run(target: &Target, command: BackupCommand) -> Result<()> {
    match command {
        BackupCommand::Now { wait, mode } => {
            have_done(target, Errand::Snapshot, wait.timeout, &mode).await.context("no snapshot is taken")
        }
        BackupCommand::List { json } => list::list(target, json).await,
        BackupCommand::Verify { local, mode, .. } if local.local => tidily(local::verify(target, &local, &mode)).await,
        BackupCommand::Verify { wait, mode, .. } => {
            have_done(target, Errand::Proof, wait.timeout, &mode).await.context("the backups are not proven")
        }
        BackupCommand::Export(export) => tidily(export::export(target, &export)).await,
    }
}

async fn have_done(target: &Target, errand: Errand, total: Duration, mode: &Mode) -> Result<()> {
    let began = Instant::now();
    let look = Look::steady(target).await?;
    if let Some(obstacle) = Obstacle::in_the_way(&look.status(target)) {
        // A wrong name or prefix is the better explanation, if it is one.
        let obstacle = target.record().await.map_or_else(|error| format!("{error:#}"), |_| obstacle.to_string());
        match errand {
            Errand::Snapshot => bail!(obstacle),
            Errand::Proof => bail!("{obstacle}. With --local, this command needs only the bucket"),
        }
    }
    if mode.dry_run {
        say(match errand {
            Errand::Snapshot => "Ask the leader's agent for a full snapshot. Every member goes on serving.",
            Errand::Proof => {
                "Ask an agent to restore the newest backup into a scratch etcd. Every member goes on serving."
            }
        });
        say(DRY_RUN);
        return Ok(());
    }
    let caller = target.account().caller().await?;
    let revision = ask::ask(target, errand, &caller, Patience { idle: IDLE_PATIENCE, total }).await?;
    Achieved::new(revision, None, began.elapsed()).tell(errand, mode);
    Ok(())
}

/// Drops `work` when the command is stopped, so that no copy of the data is left lying about.
async fn tidily(work: impl Future<Output = Result<()>>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = work => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    }
}
