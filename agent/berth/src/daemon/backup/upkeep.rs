//! Checks that the bucket still holds what was written, merges small segments, and prunes.

use std::sync::Arc;
use std::time::Duration;

use berth_backup::{merge, retention};
use berth_core::model::Fault;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::ledger::{Ledger, Part};
use super::tenure::Tenure;
use crate::backups::{Damage, Listing};

/// While nothing is written there is nothing to merge or prune, but somebody may still delete a backup.
const IDLE_INTERVAL: Duration = Duration::from_hours(1);
/// The last segments can be merged only a round later.
const ROUNDS_AFTER_A_CHANGE: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub async fn run(tenure: Arc<Tenure>) {
    tenure.until(Ledger::has_begun).await;
    let interval = tenure.config().upkeep_interval;
    let mut tries = tenure.tries(Part::Upkeep, interval.min(LONGEST_PAUSE));
    let (mut damaged, mut seen, mut rounds_owed, mut last) = (Vec::new(), None, 0, Instant::now());
    loop {
        sleep(interval).await;
        // A record that was put back may be all that is left of the bucket.
        let state = Some((tenure.ledger().writes, tenure.record().map(|record| record.serial)));
        if std::mem::replace(&mut seen, state) != state {
            rounds_owed = ROUNDS_AFTER_A_CHANGE;
        }
        if rounds_owed > 0 || last.elapsed() >= IDLE_INTERVAL {
            while tries.judge(round(&tenure, &mut damaged).await).await.is_none() {}
            (rounds_owed, last) = (rounds_owed.saturating_sub(1), Instant::now());
        }
    }
}

async fn round(tenure: &Tenure, damaged: &mut Vec<Damage>) -> Result<(), Fault> {
    let (store, config, serving) = (&tenure.backups.store, tenure.config(), &tenure.serving);
    let saved = tenure.ledger().saved();
    let mut listing = store.listing().await?;
    if !check(tenure, &listing, damaged, saved) || !store.may_prune(&listing, &serving.identity, &serving.epoch).await?
    {
        return Ok(());
    }
    let (known, policy) = (damaged.len(), merge::Policy { span: config.upkeep_interval, ..merge::Policy::default() });
    let merged = store.merge(&mut listing, damaged, &policy, Timestamp::now()).await;
    damaged[known..].iter().for_each(|damage| warn!("{damage}"));
    // Merging takes time, in which an epoch can end.
    if check(tenure, &listing, damaged, saved) && store.may_prune(&listing, &serving.identity, &serving.epoch).await? {
        let policy = retention::Policy {
            window: config.window,
            hourly: config.keep_hourly as usize,
            daily: config.keep_daily as usize,
            weekly: config.keep_weekly as usize,
        };
        let deleted = store.prune(&mut listing, damaged, &policy, Timestamp::now()).await?;
        debug!(?merged, deleted, "tidied the backups");
        store.sweep_imports().await?;
        tenure.copy.iter().for_each(|copy| copy.prune(listing.clone(), policy));
    }
    Ok(merged.map(drop)?)
}

/// Whether the bucket restores `saved`, which was read before the listing. If not, a snapshot is due.
fn check(tenure: &Tenure, listing: &Listing, damaged: &[Damage], saved: Option<i64>) -> bool {
    let catalog = listing.catalog_without(damaged).only(|epoch| *epoch == tenure.epoch);
    let reachable = catalog.furthest().map(|chain| chain.point.revision);
    if let Some(saved) = saved.filter(|_| reachable < saved) {
        warn!("the bucket can no longer restore revision {saved}, as a backup is missing or damaged");
        tenure.note(|ledger| ledger.lose(reachable));
    }
    reachable >= saved
}
