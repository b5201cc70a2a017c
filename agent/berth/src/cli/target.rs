//! The cluster that a command is about, and the way to its record.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_config::SdkConfig;
use berth_core::config::{ClusterName, Config};
use berth_core::model::{Etag, FaultKind};
use berth_core::observe::BucketRecord;
use berth_core::record::{Change, Record};
use berth_core::step::BucketStep;

use super::args::Choice;
use super::locate::{self, Home};
use crate::aws::{self, Account};
use crate::bucket::Bucket;
use crate::config_file;
use crate::events::Event;

/// Agents write the record a few times for each event, so a lost race is soon won.
const WRITE_ATTEMPTS: u32 = 8;
const WRITE_BACKOFF_MS: u64 = 100;

pub(super) struct Target {
    pub cluster: ClusterName,
    pub region: String,
    pub bucket: Bucket,
    pub sdk: SdkConfig,
}

impl Choice {
    /// The file that `--config` names. Without that flag, this instance's own, if the others leave something out.
    pub(super) fn load_config(&self) -> Result<Option<Config>> {
        let default = Path::new(config_file::DEFAULT_PATH);
        let is_needed = self.cluster.is_none() || self.bucket.is_none();
        let path = self.config.as_deref().or((is_needed && default.exists()).then_some(default));
        Ok(path.map(config_file::load).transpose()?)
    }

    /// The cluster, the bucket and the prefix.
    pub(super) fn resolve(&self, config: Option<&Config>) -> Result<(ClusterName, String, String)> {
        let cluster = self.cluster(config)?;
        let bucket = self.bucket.as_ref().or(config.map(|config| &config.bucket));
        let bucket = bucket.context("no bucket is named; pass --bucket or --config, or set BERTH_BUCKET")?;
        // The file's prefix means nothing in another bucket.
        let prefix = self.prefix.as_ref().or(config.filter(|config| config.bucket == *bucket).map(|c| &c.prefix));
        Ok((cluster, bucket.clone(), prefix.cloned().unwrap_or_default()))
    }

    fn cluster(&self, config: Option<&Config>) -> Result<ClusterName> {
        let cluster = self.cluster.as_ref().or(config.map(|config| &config.cluster));
        cluster.cloned().context("no cluster is named; pass --cluster or --config, or set BERTH_CLUSTER")
    }

    pub(super) async fn sdk(&self) -> Result<SdkConfig> {
        Ok(match &self.profile {
            Some(name) => aws::Profile::find(name).await?.load_sdk_config(self.region.clone()).await,
            None => aws::load_patient_sdk_config(self.region.clone()).await,
        })
    }
}

impl Target {
    pub(super) async fn connect(choice: &Choice) -> Result<Self> {
        let config = choice.load_config()?;
        if config.is_some() || choice.bucket.is_some() {
            let (cluster, bucket, prefix) = choice.resolve(config.as_ref())?;
            return Self::new(choice.sdk().await?, cluster, &bucket, &prefix);
        }
        let (cluster, sdk) = (choice.cluster(None)?, choice.sdk().await?);
        let Home { bucket, prefix } = locate::find(&sdk, &cluster, choice.prefix.as_deref()).await?;
        Self::new(sdk, cluster, &bucket, &prefix)
    }

    pub(super) fn new(sdk: SdkConfig, cluster: ClusterName, bucket: &str, prefix: &str) -> Result<Self> {
        Ok(Self { bucket: Bucket::new(&sdk, bucket, prefix, &cluster), cluster, region: Self::region_of(&sdk)?, sdk })
    }

    pub(super) fn region_of(sdk: &SdkConfig) -> Result<String> {
        Ok(sdk.region().context("no AWS region is set; pass --region, or set AWS_REGION")?.to_string())
    }

    pub(super) fn account(&self) -> Account {
        Account::new(&self.sdk, self.cluster.clone())
    }

    pub(super) async fn record(&self) -> Result<(Arc<Record>, Etag)> {
        let url = self.bucket.url();
        match self.bucket.record().await? {
            BucketRecord::Present { record, etag } => Ok((record, etag)),
            BucketRecord::Absent { .. } => bail!("{url} has no record; check the cluster's name and the prefix"),
            BucketRecord::Unreadable(bad) => Err(bad).with_context(|| format!("cannot use the record in {url}")),
        }
    }

    /// Writes the change that `decide` gives for the current record, until one is stored or it gives none. It is asked
    /// again after a lost race and after a lost reply, so it must give none for a record that already has its change.
    pub(super) async fn change(&self, decide: impl Fn(&Record) -> Result<Option<Change>>) -> Result<Arc<Record>> {
        let (mut attempt, mut unanswered) = (0, None);
        loop {
            let (record, expect) = self.record().await?;
            if let Some((_, Some(event))) = unanswered.take().filter(|(written, _)| *written == record) {
                self.record_event(event).await;
            }
            let Some(change) = decide(&record)? else { return Ok(record) };
            let event = Event::of_change(&change, record.request.as_ref());
            let next = Arc::new(record.apply(&change)?);
            let step = BucketStep::ChangeRecord { change, next: next.clone(), expect };
            let Err(fault) = self.bucket.execute(step).await else {
                if let Some(event) = event {
                    self.record_event(event).await;
                }
                return Ok(next);
            };
            unanswered = Some((next, event));
            attempt += 1;
            if matches!(fault.kind, FaultKind::Denied | FaultKind::Refused) {
                return Err(fault.into());
            } else if attempt == WRITE_ATTEMPTS {
                return Err(fault).context("the record may or may not have changed; see `berth status`");
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..WRITE_BACKOFF_MS * u64::from(attempt)))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_win_over_the_file_and_its_prefix_stays_with_its_bucket() {
        let config = Config { prefix: "team/".into(), ..Config::new("prod".parse().unwrap(), "ours") };
        let resolve = |choice: Choice| {
            let (cluster, bucket, prefix) = choice.resolve(Some(&config)).unwrap();
            format!("{bucket}/{prefix}{cluster}")
        };
        assert_eq!(resolve(Choice::default()), "ours/team/prod");
        assert_eq!(resolve(Choice { cluster: "events".parse().ok(), ..Choice::default() }), "ours/team/events");
        assert_eq!(resolve(Choice { bucket: Some("theirs".into()), ..Choice::default() }), "theirs/prod");
    }
}
