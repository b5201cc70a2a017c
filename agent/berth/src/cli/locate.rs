//! Finds a cluster's bucket from its name. A wrong one would show, or restore, some other cluster of that name, so
//! anything short of one clear answer is an error.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_config::SdkConfig;
use berth_core::config::{ClusterName, parse_bucket, parse_prefix};
use berth_core::observe::BucketRecord;

use super::deploy::home_of_stack;
use super::target::Target;
use crate::aws::{Account, BUCKET_TAG, Signs, Stacks};
use crate::bucket::Bucket;

/// Where a cluster's folder is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Home {
    pub bucket: String,
    pub prefix: String,
}

impl Home {
    pub(super) fn new(bucket: &str, prefix: &str) -> Result<Self> {
        let parsed = parse_bucket(bucket).and_then(|bucket| Ok(Self { bucket, prefix: parse_prefix(prefix)? }));
        parsed.map_err(anyhow::Error::msg)
    }

    fn of_tag(value: &str) -> Result<Self> {
        let (bucket, prefix) = value.split_once('/').unwrap_or((value, ""));
        Self::new(bucket, prefix).with_context(|| format!("a group's tag {BUCKET_TAG}={value} is not BUCKET/PREFIX"))
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.prefix)
    }
}

/// What `berth deploy` makes when it is given no bucket.
pub(super) fn default_bucket(account_id: &str, region: &str) -> String {
    format!("berth-{account_id}-{region}")
}

/// `prefix` is the operator's, and outranks the one that is found.
pub(super) async fn find(sdk: &SdkConfig, cluster: &ClusterName, prefix: Option<&str>) -> Result<Home> {
    let region = Target::region_of(sdk)?;
    let search = async {
        let account = Account::new(sdk, cluster.clone());
        let signs = account.signs().await?;
        if let Some(home) = named_by(&signs, sdk, cluster).await? {
            return anyhow::Ok(Home { prefix: prefix.map_or(home.prefix, str::to_owned), ..home });
        }
        let id = account.id().await?;
        let home = Home::new(&default_bucket(&id, &region), prefix.unwrap_or_default())?;
        ensure_in_default(&Bucket::new(sdk, &home.bucket, &home.prefix, cluster), &id, &signs).await?;
        Ok(home)
    };
    search.await.map_err(|why| {
        anyhow!(
            "cannot find the bucket of {cluster} in {region}: {why:#}; pass --bucket or --config, or set BERTH_BUCKET"
        )
    })
}

/// What the groups' tags say, or else the parameters of their stack.
pub(super) async fn named_by(signs: &Signs, sdk: &SdkConfig, cluster: &ClusterName) -> Result<Option<Home>> {
    let mut homes = signs.buckets.iter().map(|value| Home::of_tag(value)).collect::<Result<BTreeSet<_>>>()?;
    // One stack's tag says nothing of a second stack from before there were such tags.
    if homes.is_empty() || signs.stacks.len() > 1 {
        let stacks = Stacks::new(sdk);
        for id in &signs.stacks {
            homes.extend(stacks.find(id).await?.and_then(|stack| home_of_stack(cluster, &stack)).transpose()?);
        }
    }
    if homes.len() > 1 {
        bail!("its groups name several: {}", Vec::from_iter(homes.iter().map(Home::to_string)).join(" and "));
    }
    Ok(homes.pop_first())
}

async fn ensure_in_default(bucket: &Bucket, owner: &str, signs: &Signs) -> Result<()> {
    let url = bucket.url();
    // Anybody can guess the name, and so take it first.
    let exists = bucket.exists(Some(owner)).await.with_context(|| format!("cannot use the default, {url}"))?;
    let holds_it = exists && !matches!(bucket.record().await?, BucketRecord::Absent { has_backups: false });
    let untagged = format!("its groups have no tag {BUCKET_TAG}");
    if !signs.has_groups {
        ensure!(holds_it, "no group has that name in its tags, and {url} holds no cluster. Check the name and region");
        return Ok(());
    }
    ensure!(holds_it, "{untagged}, and {url} holds no cluster");
    let reports = bucket.list_reports().await?.aged(&BTreeSet::new());
    let is_theirs = reports.iter().any(|aged| signs.instances.contains(&aged.report.instance));
    ensure!(is_theirs, "{untagged}, and none of their instances reports to {url}, which may be an earlier cluster's");
    Ok(())
}
