//! A bucket's settings. They are stored and told, and have no effect: the model neither encrypts nor expires, and none
//! of its buckets is public.

use crate::{ApiResult, Cloud};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketConfiguration {
    pub encryption: BucketEncryption,
    pub public_access_block: Option<PublicAccessBlock>,
    pub lifecycle: Vec<LifecycleRule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketEncryption {
    pub algorithm: String,
    pub key: Option<String>,
    pub bucket_key: bool,
}

/// In the order of [`PUBLIC_ACCESS_SETTINGS`].
pub type PublicAccessBlock = [bool; 4];
pub const PUBLIC_ACCESS_SETTINGS: [&str; 4] =
    ["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"];

/// S3 API Reference, "LifecycleRule".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LifecycleRule {
    pub id: Option<String>,
    pub enabled: bool,
    pub prefix: String,
    pub tag: Option<(String, String)>,
    pub expiration_days: Option<u32>,
    pub expires_delete_markers: bool,
    /// The days, and the storage class.
    pub transitions: Vec<(u32, String)>,
    pub noncurrent_days: Option<u32>,
    pub abort_upload_days: Option<u32>,
}

/// S3 User Guide, "Default encryption FAQ" and "Blocking public access to your Amazon S3 storage": a new bucket has both.
impl Default for BucketConfiguration {
    fn default() -> Self {
        let encryption = BucketEncryption { algorithm: "AES256".into(), key: None, bucket_key: false };
        Self { encryption, public_access_block: Some([true; 4]), lifecycle: Vec::new() }
    }
}

impl Cloud {
    pub fn bucket_configuration_mut(&mut self, name: &str) -> ApiResult<&mut BucketConfiguration> {
        self.bucket_mut(name).map(|bucket| &mut bucket.configuration)
    }

    /// Turns versioning on, with a rule that expires old versions. They go at once and not after its day, since the
    /// model holds every object in memory.
    pub fn version_without_history(&mut self, name: &str) -> ApiResult<()> {
        let bucket = self.bucket_mut(name)?;
        (bucket.versioned, bucket.drops_old_versions) = (true, true);
        let id = Some("ExpireOldVersions".into());
        let rule = LifecycleRule { id, enabled: true, noncurrent_days: Some(1), ..LifecycleRule::default() };
        bucket.configuration.lifecycle = vec![LifecycleRule { expires_delete_markers: true, ..rule }];
        Ok(())
    }
}
