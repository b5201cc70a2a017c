//! [CloudFormation: AWS::S3::Bucket]. Only the name and the versioning have an effect. The rest is stored and told.

use super::properties::{Parsed, properties, read};
use super::{Context, Failure, Resolved};
use crate::{BucketConfiguration, BucketEncryption};

properties! {
    struct Bucket {
        bucket_name: String,
        versioning_configuration: Option<Versioning>,
        bucket_encryption: Option<Encryption>,
        ownership_controls: Option<Ownership>,
        public_access_block_configuration: Option<PublicAccessBlock>,
        lifecycle_configuration: Option<Lifecycle>,
    }

    struct Versioning {
        status: String,
    }

    struct Encryption {
        server_side_encryption_configuration: [EncryptionRule; 1],
    }

    struct EncryptionRule {
        bucket_key_enabled: Option<Parsed<bool>>,
        server_side_encryption_by_default: Cipher,
    }

    struct Cipher {
        #[serde(rename = "SSEAlgorithm")]
        algorithm: String,
        #[serde(rename = "KMSMasterKeyID")]
        key: Option<String>,
    }

    struct Ownership {
        rules: [OwnershipRule; 1],
    }

    struct OwnershipRule {
        object_ownership: String,
    }

    struct PublicAccessBlock {
        block_public_acls: Parsed<bool>,
        block_public_policy: Parsed<bool>,
        ignore_public_acls: Parsed<bool>,
        restrict_public_buckets: Parsed<bool>,
    }

    struct Lifecycle {
        rules: Vec<LifecycleRule>,
    }

    struct LifecycleRule {
        id: Option<String>,
        status: String,
        noncurrent_version_expiration: Option<NoncurrentExpiration>,
        expired_object_delete_marker: Option<Parsed<bool>>,
        abort_incomplete_multipart_upload: Option<UploadExpiration>,
    }

    struct NoncurrentExpiration {
        noncurrent_days: Parsed<u32>,
    }

    struct UploadExpiration {
        days_after_initiation: Parsed<u32>,
    }
}

pub fn create(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let bucket: Bucket = read(&wanted.properties)?;
    context.cloud.create_bucket(&bucket.bucket_name)?;
    context.resource.physical_id = bucket.bucket_name;
    update(context, wanted)
}

pub fn update(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let bucket: Bucket = read(&wanted.properties)?;
    let is_versioned = bucket.versioning_configuration.is_some_and(|versioning| versioning.status == "Enabled");
    let mut configuration = BucketConfiguration::default();
    if let Some(Encryption { server_side_encryption_configuration: [rule] }) = bucket.bucket_encryption {
        let Cipher { algorithm, key } = rule.server_side_encryption_by_default;
        let bucket_key = rule.bucket_key_enabled.is_some_and(|enabled| enabled.0);
        configuration.encryption = BucketEncryption { algorithm, key, bucket_key };
    }
    if let Some(it) = bucket.public_access_block_configuration {
        let block = [it.block_public_acls, it.ignore_public_acls, it.block_public_policy, it.restrict_public_buckets];
        configuration.public_access_block = Some(block.map(|is_on| is_on.0));
    }
    let rules = bucket.lifecycle_configuration.into_iter().flat_map(|lifecycle| lifecycle.rules);
    configuration.lifecycle.extend(rules.map(|rule| crate::LifecycleRule {
        id: rule.id,
        enabled: rule.status == "Enabled",
        expires_delete_markers: rule.expired_object_delete_marker.is_some_and(|expires| expires.0),
        noncurrent_days: rule.noncurrent_version_expiration.map(|after| after.noncurrent_days.0),
        abort_upload_days: rule.abort_incomplete_multipart_upload.map(|after| after.days_after_initiation.0),
        ..crate::LifecycleRule::default()
    }));
    *context.cloud.bucket_configuration_mut(&bucket.bucket_name)? = configuration;
    Ok(context.cloud.set_versioning(&bucket.bucket_name, is_versioned)?)
}
