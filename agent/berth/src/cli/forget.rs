//! `berth forget`: frees a name by moving aside all that would keep agents from founding a cluster under it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use berth_core::config::format_duration;
use berth_core::model::{VolumeId, tag};
use berth_core::observe::{BucketRecord, Volume, VolumeState};
use berth_core::record::Record;

use super::args::Consent;
use super::consent::{Proposal, Risk};
use super::output::say;
use super::status::Look;
use super::target::Target;

/// What a cluster that no longer runs has left behind.
#[derive(PartialEq)]
struct Remains {
    keys: Vec<String>,
    used: Vec<VolumeId>,
    /// A pool's ready-made volumes that no cluster has touched. The next one may have them.
    unused: Vec<VolumeId>,
}

pub(super) async fn forget(target: &Target, consent: &Consent) -> Result<()> {
    let (cluster, url) = (&target.cluster, target.bucket.url());
    let look = Look::at(target).await?;
    let remains = survey(target, &look).await?;
    if remains.keys.is_empty() && remains.used.is_empty() {
        say(format_args!("The name {cluster} is free: {url} holds nothing of it, and no used volume has its tag."));
        return Ok(());
    }

    let time = look.listing.now.strftime("%Y%m%dT%H%M%SZ");
    // No cluster's name has a dot, so no agent can ever be configured to claim these.
    let (folder, name) = (format!("forgotten/{time}/"), format!("{cluster}.forgotten-{time}"));
    let mut lines = vec![format!("The next agents that start as {cluster} will found a new, empty cluster.")];
    lines.extend(summary(&remains.keys).map(|what| format!("  move {url}{what} under {folder}")));
    lines.extend(remains.used.iter().map(|volume| format!("  tag {volume} {}={name}", tag::CLUSTER)));
    lines.extend(remains.unused.iter().map(|volume| format!("  leave {volume} as it is: it has never been used")));
    if consent.obtain(target, &Proposal { risk: Risk::Loss, lines }).await?.is_none() {
        return Ok(());
    }
    // The prompt may have been open for long.
    if survey(target, &Look::at(target).await?).await? != remains {
        bail!("{cluster} has changed since this command looked at it; nothing is forgotten, so run it again");
    }

    let (account, unfinished) = (target.account(), || format!("{cluster} is partly forgotten; run this again"));
    // Volumes first, while the record still says which were used.
    for volume in &remains.used {
        account.set_cluster_tag(volume, &name).await.with_context(unfinished)?;
    }
    target.bucket.shelve(&remains.keys, &folder).await.with_context(unfinished)?;
    say(format_args!("The name {cluster} is free. Nothing was destroyed:"));
    say(format_args!("  objects kept in {url}{folder}: {}", remains.keys.len()));
    say(format_args!("  volumes kept, and still billed, as {}={name}: {}", tag::CLUSTER, remains.used.len()));
    Ok(())
}

/// A line for each folder, since the backups alone may be many thousands.
fn summary(keys: &[String]) -> impl Iterator<Item = String> {
    let mut places = BTreeMap::<&str, Vec<&str>>::new();
    for key in keys {
        places.entry(key.split_inclusive('/').next().unwrap_or(key)).or_default().push(key);
    }
    places.into_iter().map(|(place, keys)| match keys[..] {
        [only] => only.to_owned(),
        _ => format!("{place} ({} objects)", keys.len()),
    })
}

/// Fails while anything shows that the cluster may still run.
async fn survey(target: &Target, look: &Look) -> Result<Remains> {
    let cluster = &target.cluster;
    let way_out = "delete its stack or terminate its instances first";
    if let Some(aged) = look.reports(&BTreeSet::new()).iter().find(|aged| aged.is_fresh()) {
        let (instance, age) = (&aged.report.instance, format_duration(aged.age));
        bail!("{cluster} may still run: {instance} reported {age} ago; {way_out}");
    }
    let record = match &look.record {
        BucketRecord::Present { record, .. } => Some(&**record),
        BucketRecord::Absent { .. } | BucketRecord::Unreadable(_) => None,
    };
    let current: Vec<_> =
        record.iter().flat_map(|r| r.berths.values()).filter_map(|berth| berth.volume.clone()).collect();
    let mut volumes = target.account().volumes(&current).await?;
    if let Some((volume, holder)) = volumes.iter().find_map(|volume| Some((&volume.id, volume.holder()?))) {
        bail!("{cluster} may still run: {volume} is attached to {holder}; {way_out}");
    }
    volumes.retain(|volume| volume.has_cluster_tag && volume.state != VolumeState::Gone);
    let (used, unused): (Vec<_>, Vec<_>) = volumes.iter().partition(|volume| may_hold_data(volume, record));
    let ids = |volumes: Vec<&Volume>| volumes.into_iter().map(|volume| volume.id.clone()).collect();
    Ok(Remains { keys: target.bucket.keys_to_shelve().await?, used: ids(used), unused: ids(unused) })
}

fn may_hold_data(volume: &Volume, record: Option<&Record>) -> bool {
    volume.usage.is_some() || volume.from_snapshot || record.is_some_and(|record| record.has_used(&volume.id))
}
