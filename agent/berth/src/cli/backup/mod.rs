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
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

pub(super) use self::args::BackupCommand;
use self::ask::Patience;
pub(super) use self::ask::{Obstacle, writer_trouble};
pub(super) use self::precaution::{LastBackup, Precaution};
use super::output::say;
use super::status::Look;
use super::target::Target;

/// It outlasts an election, and an agent's restart.
const IDLE_PATIENCE: Duration = Duration::from_mins(1);

pub(super) async fn run(target: &Target, command: BackupCommand) -> Result<()> {
    let began = Instant::now();
    match command {
        BackupCommand::Now(wait) => {
            let revision = have_done(target, Errand::Snapshot, wait.timeout).await.context("no snapshot is taken")?;
            say(format_args!("Took a full snapshot at revision {revision}, in {}.", format_duration(began.elapsed())));
        }
        BackupCommand::List { json } => list::list(target, json).await?,
        BackupCommand::Verify { local, .. } if local.local => tidily(local::verify(target, &local)).await?,
        BackupCommand::Verify { wait, .. } => {
            let revision =
                have_done(target, Errand::Proof, wait.timeout).await.context("the backups are not proven")?;
            say(format_args!("Proved the backups to revision {revision}, in {}.", format_duration(began.elapsed())));
        }
        BackupCommand::Export(export) => tidily(export::export(target, &export)).await?,
    }
    Ok(())
}

async fn have_done(target: &Target, errand: Errand, total: Duration) -> Result<i64> {
    let look = Look::at(target).await?;
    if let Some(obstacle) = Obstacle::in_the_way(&look.status(target)) {
        // A wrong name or prefix is the better explanation, if it is one.
        let obstacle = target.record().await.map_or_else(|error| format!("{error:#}"), |_| obstacle.to_string());
        match errand {
            Errand::Snapshot => bail!(obstacle),
            Errand::Proof => bail!("{obstacle}. With --local, this command needs only the bucket"),
        }
    }
    let caller = target.account().caller().await?;
    ask::ask(target, errand, &caller, Patience { idle: IDLE_PATIENCE, total }).await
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
