//! `berth status`, and the look at a cluster that other commands share.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use berth_core::model::{Etag, Fault};
use berth_core::observe::BucketRecord;
use berth_core::status::{AgedReport, Health, Status};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::backup::overview;
use super::output::{Progress, note, say, say_json};
use super::target::Target;
use super::{clients, render};
use crate::bucket::ReportListing;

/// Two small requests each time.
pub(super) const POLL: Duration = Duration::from_millis(400);

/// What the bucket held at one moment.
pub(super) struct Look {
    pub record: BucketRecord,
    pub listing: ReportListing,
}

impl Look {
    pub(super) async fn at(target: &Target) -> Result<Self, Fault> {
        // Both are awaited, so that an outage is always told in the same words.
        let (record, listing) = tokio::join!(target.bucket.record(), target.bucket.list_reports());
        Ok(Self { record: record?, listing: listing? })
    }

    pub(super) fn status(&self, target: &Target) -> Status {
        self.status_after(target, &BTreeSet::new())
    }

    /// `old` holds the versions of the reports that were there when a wait began.
    fn status_after(&self, target: &Target, old: &BTreeSet<Etag>) -> Status {
        Status::assess(target.cluster.clone(), &self.record, &self.reports(old), self.listing.now)
    }

    pub(super) fn reports(&self, old: &BTreeSet<Etag>) -> Vec<AgedReport> {
        self.listing.aged(old)
    }
}

/// In whole seconds, which is all that S3's clock gives.
pub(super) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    Duration::from_secs((to.as_second() - from.as_second()).try_into().unwrap_or(0))
}

pub(super) async fn show(target: &Target, json: bool, wait: Option<Duration>) -> ExitCode {
    let (began, wait) = (Instant::now(), wait.unwrap_or_default());
    let (mut old, mut progress) = (wait.is_zero().then(BTreeSet::new), Progress::default());
    let (look, mut status) = loop {
        let look = Look::at(target).await;
        let status = match &look {
            Ok(look) => {
                let versions = || look.listing.reports.iter().map(|stored| stored.etag.clone()).collect();
                look.status_after(target, old.get_or_insert_with(versions))
            }
            Err(fault) => Status::unreachable(target.cluster.clone(), fault.to_string()),
        };
        let left = wait.saturating_sub(began.elapsed());
        if status.health == Health::Healthy || left.is_zero() {
            break (look.ok(), status);
        }
        if !json {
            progress.show(render::progress(&status));
        }
        sleep(POLL.min(left)).await;
    };

    for stored in look.iter().flat_map(|look| &look.listing.reports) {
        if let Err(cause) = &stored.report {
            note(format_args!("warning: {}{} is ignored: {cause}", target.bucket.url(), stored.key));
        }
    }
    if look.is_some() {
        let (clients, catalog) = tokio::join!(clients::certificates(target), overview::catalog(target));
        status.clients = clients;
        overview::complete(&mut status.backup, catalog);
    }
    if json {
        say_json(&status);
    } else {
        let now = look.map_or_else(Timestamp::now, |look| look.listing.now);
        render::page(&status, &target.region, now).iter().for_each(say);
    }
    ExitCode::from(match status.health {
        Health::Healthy => 0,
        Health::Degraded => 3,
        Health::Unavailable => 4,
        Health::Unknown => 5,
    })
}
