//! What a change of version needs before the stack's update, and after it.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::record::{Change, Record, VersionChange};
use tokio::time::{Instant, sleep};

use super::{Rehearsal, Shift, Way};
use crate::cli::output::say;
use crate::cli::status::POLL;
use crate::cli::target::Target;
use crate::cli::upgrade::{allow_version, follow_upgrade, rehearse};

/// An agent that has the wish opens the upgrade within a few report intervals.
const OPENING_PATIENCE: Duration = Duration::from_mins(1);

impl Shift {
    pub async fn rehearse(&self, target: &Target, caller: &str) -> Result<()> {
        let Rehearsal::First(archive) = self.rehearsal else { return Ok(()) };
        rehearse(target, caller, self.to, Some(archive)).await.context("the stack has not been changed")
    }

    /// From here on, an agent whose config has the wish follows it.
    pub async fn allow(&self, target: &Target) -> Result<()> {
        if self.needs_word() {
            allow_version(target, self.to, matches!(self.rehearsal, Rehearsal::Waived { .. })).await?;
        }
        Ok(())
    }

    /// Returns at the end, or at a soak or a closed window. It is an error if the upgrade has halted.
    pub async fn follow(&self, target: &Target, hurries: bool) -> Result<()> {
        if self.way == Way::Barred {
            say(self.barred());
            return Ok(());
        }
        if hurries && self.way == Way::Forward {
            self.hurry(target).await.context("cannot end the soak; run this again, or `berth upgrade finish`")?;
        }
        follow_upgrade(target, self.to).await
    }

    async fn hurry(&self, target: &Target) -> Result<()> {
        let began = Instant::now();
        let is_open = |record: &Record| record.upgrade().is_some_and(|it| it.to == self.to && !it.is_reversed());
        let decide = |record: &Record| {
            let is_due = is_open(record) && record.upgrade().is_some_and(|upgrade| !upgrade.hurried);
            Ok(is_due.then_some(Change::Versions(VersionChange::Hurry)))
        };
        loop {
            let record = target.change(decide).await?;
            let is_over =
                record.etcd.as_ref().is_some_and(|it| it.settled == self.to || it.declined(self.to).is_some());
            if is_open(&record) || is_over || began.elapsed() > OPENING_PATIENCE {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }
}
