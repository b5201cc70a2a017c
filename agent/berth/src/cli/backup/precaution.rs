//! The full snapshot that a risky command takes first.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_core::record::Errand;
use clap::Args;

use super::ask::{Obstacle, Patience, ask, writer_trouble};
use super::overview;
use crate::cli::output::{note, say};
use crate::cli::status::Look;
use crate::cli::target::Target;

/// An agent sees the ask within one report interval, and says so within another.
const BEFORE_A_RISK: Patience = Patience { idle: Duration::from_secs(20), total: Duration::from_mins(10) };
const BEFORE_THE_END: Patience = Patience { idle: Duration::from_secs(45), total: Duration::from_mins(30) };

#[derive(Debug, Default, Args)]
pub struct Precaution {
    /// Take no full snapshot first
    #[arg(long)]
    pub no_backup: bool,
}

impl Precaution {
    /// Never stands in the way: the command may be what mends the backups, and the data stays on the volumes.
    pub async fn take(&self, target: &Target, caller: &str) {
        if self.no_backup {
            return;
        }
        let snapshot = async {
            let status = Look::steady(target).await?.status(target);
            Obstacle::in_the_way(&status).map_or(Ok(()), Err)?;
            if let Some(trouble) = writer_trouble(&status) {
                bail!("{trouble}");
            }
            note("Taking a full snapshot first; --no-backup skips that.");
            ask(target, Errand::Snapshot, caller, BEFORE_A_RISK).await
        };
        match snapshot.await {
            Ok(revision) => say(format_args!("Backed up to revision {revision}.")),
            Err(error) => note(format_args!("warning: going on without a new snapshot: {error:#}")),
        }
    }

    /// The backups' log comes from a watch, and a compaction would leave a gap where that lags.
    pub async fn take_before_compaction(&self, target: &Target, caller: &str) -> Result<()> {
        const KEPT: &str =
            "no history is dropped, since no snapshot can be taken first (--no-backup goes on without one)";
        if self.no_backup {
            return Ok(());
        }
        match Obstacle::in_the_way(&Look::steady(target).await.context(KEPT)?.status(target)) {
            Some(Obstacle::Off | Obstacle::Unsupported) => return Ok(()),
            Some(obstacle) => return Err(obstacle).context(KEPT),
            None => note("Taking a full snapshot first; --no-backup skips that."),
        }
        let revision = ask(target, Errand::Snapshot, caller, BEFORE_THE_END).await.context(KEPT)?;
        say(format_args!("Backed up to revision {revision}."));
        Ok(())
    }

    /// Decides on the last backup of a cluster that is to be destroyed, before anybody is asked to agree.
    pub async fn plan_last(&self, target: &Target) -> Result<LastBackup> {
        let why_not = match self.no_backup {
            true => "--no-backup is given".to_owned(),
            false => match Obstacle::in_the_way(&Look::steady(target).await.context(REFUSAL)?.status(target)) {
                None => return Ok(LastBackup::Take),
                Some(obstacle @ Obstacle::NoQuorum) => return Err(obstacle).context(REFUSAL),
                Some(Obstacle::Off) => "backups are off".to_owned(),
                Some(Obstacle::Unsupported) => "the agents are of a release that takes none".to_owned(),
                Some(obstacle @ Obstacle::NothingRuns) => obstacle.to_string(),
            },
        };
        let newest = match overview::catalog(target).await.map(|catalog| catalog.furthest()) {
            Ok(Some(chain)) => format!("The newest backup is of {}.", chain.point),
            Ok(None) => "The bucket has no backup.".to_owned(),
            Err(error) => format!("The backups cannot be listed: {error:#}."),
        };
        Ok(LastBackup::Skip(format!("Take no final backup: {why_not}. {newest}")))
    }
}

const REFUSAL: &str = "nothing is destroyed, since no final backup can be taken (--no-backup goes on without one)";

pub enum LastBackup {
    Take,
    /// With the reason, and what there is instead.
    Skip(String),
}

impl LastBackup {
    pub fn line(&self) -> String {
        match self {
            Self::Take => "Take a final backup.".to_owned(),
            Self::Skip(line) => line.clone(),
        }
    }

    pub async fn take(&self, target: &Target, caller: &str) -> Result<()> {
        if let Self::Take = self {
            let revision = ask(target, Errand::Snapshot, caller, BEFORE_THE_END).await.context(REFUSAL)?;
            say(format_args!("Took a final backup, at revision {revision}."));
        }
        Ok(())
    }
}
