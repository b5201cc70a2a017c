//! The settings of the whole bucket.

use aws_sdk_s3::types::{self as sdk, BucketVersioningStatus, ExpirationStatus};
use berth_core::model::Fault;
use serde::Serialize;

use super::Bucket;
use crate::aws::fault::During;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Encryption {
    pub algorithm: String,
    pub kms_key: Option<String>,
    pub bucket_key: bool,
}

/// An enabled one.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct LifecycleRule {
    pub id: String,
    pub prefix: String,
    /// It is only for objects with certain tags, and Berth tags none.
    pub needs_tags: bool,
    /// When it deletes a current object, such as `after 30 days`.
    pub expires: Option<String>,
    /// The storage classes that it moves current objects to.
    pub transitions: Vec<String>,
    pub expires_old_versions: bool,
}

impl Bucket {
    pub(crate) fn name(&self) -> &str {
        &self.objects.bucket
    }

    /// The prefix of all the cluster's keys.
    pub(crate) fn folder(&self) -> String {
        self.objects.full("")
    }

    pub(crate) async fn is_versioned(&self) -> Result<bool, Fault> {
        let answer = self.objects.client.get_bucket_versioning().bucket(self.name()).send().await;
        Ok(answer.during("s3:GetBucketVersioning")?.status == Some(BucketVersioningStatus::Enabled))
    }

    pub(crate) async fn default_encryption(&self) -> Result<Option<Encryption>, Fault> {
        let answer = self.objects.client.get_bucket_encryption().bucket(self.name()).send().await;
        let configuration = match answer.during("s3:GetEncryptionConfiguration") {
            Err(failure) if failure.is("ServerSideEncryptionConfigurationNotFoundError") => None,
            answer => answer?.server_side_encryption_configuration,
        };
        Ok(configuration.into_iter().flat_map(|it| it.rules).find_map(|rule| {
            let (cipher, bucket_key) = (rule.apply_server_side_encryption_by_default?, rule.bucket_key_enabled);
            let algorithm = cipher.sse_algorithm.as_str().to_owned();
            Some(Encryption { algorithm, kms_key: cipher.kms_master_key_id, bucket_key: bucket_key == Some(true) })
        }))
    }

    /// The four settings of the public access block, by name.
    pub(crate) async fn public_access_block(&self) -> Result<[(&'static str, bool); 4], Fault> {
        let answer = self.objects.client.get_public_access_block().bucket(self.name()).send().await;
        let block = match answer.during("s3:GetBucketPublicAccessBlock") {
            Err(failure) if failure.is("NoSuchPublicAccessBlockConfiguration") => None,
            answer => answer?.public_access_block_configuration,
        };
        let block = block.unwrap_or_else(|| sdk::PublicAccessBlockConfiguration::builder().build());
        let settings = [
            ("BlockPublicAcls", block.block_public_acls),
            ("IgnorePublicAcls", block.ignore_public_acls),
            ("BlockPublicPolicy", block.block_public_policy),
            ("RestrictPublicBuckets", block.restrict_public_buckets),
        ];
        Ok(settings.map(|(name, is_on)| (name, is_on == Some(true))))
    }

    /// `None` when the bucket has no rules at all, not even disabled ones.
    pub(crate) async fn lifecycle_rules(&self) -> Result<Option<Vec<LifecycleRule>>, Fault> {
        let answer = self.objects.client.get_bucket_lifecycle_configuration().bucket(self.name()).send().await;
        let answer = match answer.during("s3:GetLifecycleConfiguration") {
            Err(failure) if failure.is("NoSuchLifecycleConfiguration") => return Ok(None),
            answer => answer?,
        };
        Ok(Some(answer.rules().iter().filter(|raw| raw.status == ExpirationStatus::Enabled).map(rule).collect()))
    }
}

fn rule(raw: &sdk::LifecycleRule) -> LifecycleRule {
    let (filter, and) = (raw.filter(), raw.filter().and_then(|filter| filter.and()));
    #[allow(deprecated, reason = "S3 still gives a rule in the form in which it was written")]
    let prefix = and.and_then(|and| and.prefix()).or(filter.and_then(|filter| filter.prefix())).or(raw.prefix());
    let expires = raw.expiration().and_then(|expiration| {
        let after = expiration.days.filter(|days| *days > 0).map(|days| format!("after {days} days"));
        after.or(expiration.date.map(|date| format!("from {date} on")))
    });
    LifecycleRule {
        id: raw.id().unwrap_or_default().into(),
        prefix: prefix.unwrap_or_default().into(),
        needs_tags: filter.is_some_and(|filter| filter.tag.is_some()) || and.is_some_and(|and| !and.tags().is_empty()),
        expires,
        transitions: raw.transitions().iter().filter_map(|it| Some(it.storage_class()?.as_str().into())).collect(),
        expires_old_versions: raw.noncurrent_version_expiration.is_some(),
    }
}
