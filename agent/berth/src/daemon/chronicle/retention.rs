//! The leader's agent deletes the events that are older than `events.keep`.

use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::plan::Situation;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::bucket::Bucket;

/// A round is one listing, and deletes up to a thousand.
const EVERY: Duration = Duration::from_hours(1);

pub async fn prune(bucket: Bucket, keep: Duration, mut situation: watch::Receiver<Situation>) {
    let leads = |situation: &Situation| situation.serving.as_ref().is_some_and(|serving| serving.leads);
    let mut failure = None;
    while situation.wait_for(leads).await.is_ok() {
        let outcome = bucket.prune_events(keep).await;
        match &outcome {
            Ok(0) => {}
            Ok(count) => info!("deleted the events older than {}: {count}", format_duration(keep)),
            Err(fault) if failure.as_ref() == Some(fault) => {}
            Err(fault) => warn!("cannot delete old events: {}", fault.detail),
        }
        failure = outcome.err();
        tokio::time::sleep(EVERY).await;
    }
}
