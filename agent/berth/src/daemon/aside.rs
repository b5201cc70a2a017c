//! Promise 2: data that was set aside is deleted only after a later backup has been proven.

use anyhow::Result;
use berth_core::plan::{Serving, Situation};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::proving::Proving;
use crate::backups::backup_epoch;

/// While a request runs or a member is out, somebody may have use for old data.
fn serving_calmly(situation: &Situation) -> Option<Serving> {
    let record = situation.record.as_ref().filter(|_| !situation.leaving)?;
    let is_calm = record.is_calm() && record.pause_at(Timestamp::now()).is_none();
    situation.serving.clone().filter(|_| is_calm)
}

pub async fn prune(job: Proving, situation: watch::Receiver<Situation>) {
    if !job.config.backup.enabled {
        return;
    }
    let mut failure = None;
    loop {
        sleep(job.config.backup.upkeep_interval).await;
        let now = round(&job, &situation).await.err().map(|error| format!("{error:#}"));
        if let Some(why) = now.as_ref().filter(|_| now != failure) {
            warn!("cannot delete old data under aside/: {why}");
        }
        failure = now;
    }
}

async fn round(Proving { config, machine, store, .. }: &Proving, situation: &watch::Receiver<Situation>) -> Result<()> {
    let serving_now = || serving_calmly(&situation.borrow());
    let Some(serving) = serving_now() else { return Ok(()) };
    let old_enough = Timestamp::now().checked_sub(config.disk.keep_aside).unwrap_or(Timestamp::MIN);
    if machine.set_aside_before(old_enough).await?.is_empty() {
        return Ok(());
    }
    let epoch = backup_epoch(&serving.epoch);
    let catalog = store.catalog().await?.only(|other| *other == epoch);
    // The proof's own time would not do: a chain that ended long ago passes one too.
    let Some(taken) = catalog.proven().map(|proof| proof.snapshot.time) else { return Ok(()) };
    for name in machine.set_aside_before(old_enough.min(taken)).await? {
        if serving_now().as_ref() != Some(&serving) {
            break;
        }
        machine.delete_set_aside(name.clone()).await?;
        info!("deleted {name:?} under aside/, since a later backup is proven: that of {taken:.0}");
    }
    Ok(())
}
