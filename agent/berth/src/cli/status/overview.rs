//! All that `berth status` shows, read within a bounded time.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{Etag, Fault, FaultKind};
use berth_core::status::{BackupStatus, ClientCertificate, Health, Status};
use futures::FutureExt;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::next::{self, Next};
use super::{Look, page, why};
use crate::cli::backup::overview;
use crate::cli::clients;
use crate::cli::output::{Tone, note};
use crate::cli::target::Target;

/// Longer than is promised, since over a slow link a late answer is worth more than none.
const LOOK_PATIENCE: Duration = Duration::from_secs(10);
const LOOK_IS_SLOW: Duration = Duration::from_secs(2);
const LISTINGS_PATIENCE: Duration = Duration::from_secs(5);
/// The same while the cluster is in trouble, when the answer is due within 2 s.
const LISTINGS_HASTE: Duration = Duration::from_millis(1500);

/// Its serialised form is the output of `berth status --json`, and so a public format.
#[derive(Serialize)]
pub(in crate::cli) struct Overview {
    #[serde(flatten)]
    pub status: Status,
    pub region: String,
    /// By the bucket's clock, if that could be read.
    pub now: Timestamp,
    pub running: Vec<String>,
    pub why: Vec<String>,
    pub next: Vec<Next>,
}

/// The record and the reports, or why they could not be read.
pub(super) struct Sight {
    pub look: Result<Look, Fault>,
    pub status: Status,
}

/// What the status can do without. It changes seldom, and can take many requests.
#[derive(Clone, Default)]
pub(super) struct Listings {
    clients: Option<Vec<ClientCertificate>>,
    backups: BackupStatus,
}

impl Sight {
    /// `old` holds the versions of the reports that were there when a wait began.
    pub(super) fn of(target: &Target, look: Result<Look, Fault>, old: &BTreeSet<Etag>) -> Self {
        let status = match &look {
            Ok(look) => look.status_after(target, old),
            Err(fault) => Status::unreachable(target.cluster.clone(), fault.to_string()),
        };
        Self { look, status }
    }

    pub(super) async fn take(target: &Target) -> Self {
        Self::of(target, bounded_look(target).await, &BTreeSet::new())
    }

    pub(super) fn warn_of_bad_reports(&self, target: &Target) {
        for stored in self.look.iter().flat_map(|look| &look.listing.reports) {
            if let Err(cause) = &stored.report {
                note(format_args!("warning: {}{} is ignored: {cause}", target.bucket.url(), stored.key));
            }
        }
    }

    /// Reads both at once.
    pub(super) async fn with_listings(target: &Target) -> (Self, Listings) {
        let (began, (tell, told)) = (Instant::now(), oneshot::channel());
        let sight = async {
            let sight = Self::take(target).await;
            let patience = match sight.status.health {
                Health::Healthy => LISTINGS_PATIENCE,
                _ => LISTINGS_HASTE,
            };
            // On a slow link the listings are slow too.
            let _ = tell.send(began + patience.max(began.elapsed() * 3).min(LOOK_PATIENCE));
            sight
        };
        let cutoff = async { sleep_until(told.await.unwrap_or(began)).await };
        let (mut sight, mut listings) = (pin!(sight), pin!(Listings::read(target, cutoff)));
        tokio::select! {
            listings = &mut listings => (sight.await, listings),
            sight = &mut sight => match sight.look {
                Ok(_) => (sight, listings.await),
                Err(_) => (sight, Listings::default()),
            },
        }
    }
}

pub(super) async fn bounded_look(target: &Target) -> Result<Look, Fault> {
    let mut look = pin!(Look::at(target));
    if let Ok(look) = timeout(LOOK_IS_SLOW, &mut look).await {
        return look;
    }
    note(format_args!("still waiting for {}", target.bucket.url()));
    timeout(LOOK_PATIENCE - LOOK_IS_SLOW, look).await.unwrap_or_else(|_| {
        Err(Fault::new(FaultKind::Undecided, "S3", format!("timed out after {}", format_duration(LOOK_PATIENCE))))
    })
}

impl Listings {
    pub(super) async fn take(target: &Target) -> Self {
        Self::read(target, tokio::time::sleep(LISTINGS_PATIENCE)).await
    }

    /// What has not come by `cutoff` is left out, with a warning.
    async fn read(target: &Target, cutoff: impl Future<Output = ()>) -> Self {
        let cutoff = cutoff.shared();
        let clients = async {
            let read = unless(cutoff.clone(), clients::certificates(target)).await;
            read.unwrap_or_else(|| {
                note("warning: the clients' certificates are left out: reading them takes too long");
                None
            })
        };
        let (clients, catalog) = tokio::join!(clients, unless(cutoff.clone(), overview::catalog(target)));
        let mut backups = BackupStatus::default();
        let late = || Err(anyhow::anyhow!("it takes too long; see `berth backup list`"));
        overview::complete(&mut backups, catalog.unwrap_or_else(late));
        Self { clients, backups }
    }
}

async fn unless<T>(cutoff: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = cutoff => None,
    }
}

impl Overview {
    /// A bucket that cannot be read gives a status too.
    pub(in crate::cli) async fn take(target: &Target) -> Self {
        let (sight, listings) = Sight::with_listings(target).await;
        sight.warn_of_bad_reports(target);
        Self::new(target, sight, listings)
    }

    pub(super) fn new(target: &Target, Sight { look, mut status }: Sight, listings: Listings) -> Self {
        let now = look.as_ref().map_or_else(|_| Timestamp::now(), |look| look.listing.now);
        let next = match &look {
            Ok(look) => {
                let Listings { clients, backups: BackupStatus { restorable, last_proof, notices, .. } } = listings;
                (status.clients, status.backup.restorable, status.backup.last_proof) =
                    (clients, restorable, last_proof);
                status.backup.notices.extend(notices);
                next::steps(&status, leaf_lifetime(look), now)
            }
            Err(fault) => vec![next::without_bucket(fault)],
        };
        let (running, why) = (why::running(&status, now), why::causes(&status));
        Self { status, region: target.region.clone(), now, running, why, next }
    }

    /// Without colour.
    pub(in crate::cli) fn page(&self) -> Vec<String> {
        self.toned_page().into_iter().map(|(_, line)| line).collect()
    }

    pub(super) fn toned_page(&self) -> Vec<(Tone, String)> {
        page::lines(self)
    }
}

/// Of the certificates that the holders renew by themselves.
fn leaf_lifetime(look: &Look) -> Option<Duration> {
    let reports = look.listing.reports.iter().filter_map(|stored| stored.report.as_ref().ok());
    reports.filter_map(|report| report.setup.as_ref()?.leaf_lifetime_seconds).min().map(Duration::from_secs)
}
