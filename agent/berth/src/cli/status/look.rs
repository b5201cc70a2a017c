//! What the bucket held at one moment.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::model::{Etag, Fault};
use berth_core::observe::BucketRecord;
use berth_core::status::{AgedReport, Status};
use tokio::time::{Instant, sleep};

use super::POLL;
use crate::bucket::ReportListing;
use crate::cli::target::Target;

/// Enough for an election, the next probe and its report.
const SECOND_LOOK: Duration = Duration::from_secs(5);

pub struct Look {
    pub record: BucketRecord,
    pub listing: ReportListing,
}

impl Look {
    pub async fn at(target: &Target) -> Result<Self, Fault> {
        // Both are awaited, so that an outage is always told in the same words.
        let (record, listing) = tokio::join!(target.bucket.record(), target.bucket.list_reports());
        Ok(Self { record: record?, listing: listing? })
    }

    /// For a command that refuses, or leaves a step out, when the cluster is unwell. One late probe must not decide that.
    pub async fn steady(target: &Target) -> Result<Self, Fault> {
        repeat_while(SECOND_LOOK, || Self::at(target), |look| look.status(target).may_mend_at_once()).await
    }

    pub fn status(&self, target: &Target) -> Status {
        self.status_after(target, &BTreeSet::new())
    }

    /// `old` holds the versions of the reports that were there when a wait began.
    pub(super) fn status_after(&self, target: &Target, old: &BTreeSet<Etag>) -> Status {
        Status::assess(target.cluster.clone(), &self.record, &self.reports(old), self.listing.now)
    }

    pub fn reports(&self, old: &BTreeSet<Etag>) -> Vec<AgedReport> {
        self.listing.aged(old)
    }
}

async fn repeat_while<T, F: Future<Output = Result<T, Fault>>>(
    patience: Duration,
    mut look: impl FnMut() -> F,
    is_doubtful: impl Fn(&T) -> bool,
) -> Result<T, Fault> {
    let deadline = Instant::now() + patience;
    loop {
        let seen = look().await?;
        if !is_doubtful(&seen) || Instant::now() >= deadline {
            return Ok(seen);
        }
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_doubtful_look_is_repeated_until_the_patience_ends() {
        for (patience, expected) in [(Duration::from_hours(1), 2), (Duration::ZERO, 1)] {
            let mut count = 0;
            let look = || {
                count += 1;
                std::future::ready(Ok(count))
            };
            assert_eq!(repeat_while(patience, look, |seen| *seen < 2).await.unwrap(), expected);
        }
    }
}
