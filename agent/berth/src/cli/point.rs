//! The point in the backups that a command is about.

use std::time::Duration;

use anyhow::Result;
use berth_backup::{Chain, Unrestorable};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::backup::{Obstacle, writer_trouble};
use super::output::note;
use super::status::{Look, POLL};
use super::target::Target;
use super::when::parse_time;
use crate::backups::{Store, StoreError, Wanted};

/// A segment's interval and a report's, and as much again.
const CATCH_UP: Duration = Duration::from_secs(15);
/// S3's clock is rounded down to a second, and is read a moment after the command began.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// Kubernetes writes every few seconds, so a longer silence is more likely the backups' than the cluster's.
const QUIET: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Default, Args)]
pub struct PointArgs {
    /// The state at this time: 2026-03-01T14:05:00Z, '2026-03-01 15:05 +01:00', '10m ago' or @1772373900
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "to_revision")]
    pub to_time: Option<Timestamp>,
    /// The state at this revision
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    pub to_revision: Option<i64>,
}

impl PointArgs {
    pub(super) fn is_given(&self) -> bool {
        self.wanted() != Wanted::Newest
    }

    pub(super) fn wanted(&self) -> Wanted {
        self.to_time.map(Wanted::Time).or(self.to_revision.map(Wanted::Revision)).unwrap_or(Wanted::Newest)
    }

    /// Needs neither a record nor a member. If the cluster runs, its backups are first given a moment to catch up.
    pub(super) async fn resolve(&self, target: &Target) -> Result<Chain> {
        let (store, began) = (Store::new(target.bucket.clone()), Timestamp::now());
        let resolve = async || store.resolve(&store.catalog().await?, &self.wanted()).await;
        if self.to_revision.is_some()
            && let Ok(chain) = resolve().await
        {
            return Ok(chain);
        }
        catch_up(target, self.to_time.unwrap_or(began)).await;
        let chain = resolve().await.map_err(|error| explain(error, &store))?;
        if let Some(time) = self.to_time.filter(|time| time.duration_since(chain.point.time) > QUIET) {
            note(format_args!(
                "note: the backups saw no write from {} to {time:.0}. If they were failing then, the writes of that \
                 time are missing or carry a later time; `--to-revision` reaches those that were saved",
                chain.point.second()
            ));
        }
        Ok(chain)
    }

    /// Changes to users and roles use no revision, so a time also bounds the snapshot to start from.
    pub(super) fn as_of(&self, chain: &Chain) -> Option<Timestamp> {
        self.to_time.map(|_| chain.snapshot.name.time)
    }
}

/// Says where it looked, when it found nothing there.
pub(super) fn explain(error: StoreError, store: &Store) -> anyhow::Error {
    match &error {
        StoreError::Unrestorable { why, damaged } if **why == Unrestorable::NoSnapshot && damaged.is_empty() => {
            anyhow::anyhow!("{} has no full snapshot; check the cluster's name and the prefix", store.url())
        }
        _ => error.into(),
    }
}

/// Waits until the writer's report vouches for every write before `time`, and warns if it does not.
async fn catch_up(target: &Target, mut time: Timestamp) {
    let began = Instant::now();
    while let Ok(look) = Look::at(target).await {
        let status = look.status(target);
        // This machine's clock may be ahead of AWS's.
        time = time.min(look.listing.now + CLOCK_SLACK);
        let until = status.backup.complete_until;
        let why = match (Obstacle::in_the_way(&status), writer_trouble(&status)) {
            (Some(Obstacle::NothingRuns), _) => return,
            _ if until.is_some_and(|until| until >= time) => return,
            (Some(obstacle), _) => obstacle.to_string(),
            (None, Some(trouble)) => trouble.to_owned(),
            (None, None) if began.elapsed() > CATCH_UP => "they have not caught up".to_owned(),
            (None, None) => {
                sleep(POLL).await;
                continue;
            }
        };
        let which = until.map_or_else(|| "the last writes".to_owned(), |until| format!("writes after {until:.0}"));
        return note(format_args!("warning: the backups may lack {which}: {why}"));
    }
}
