//! S3: buckets and objects. Error codes follow S3 API Reference, "Error responses".

mod checksum;
mod configuration;
mod listing;
mod multipart;
mod presign;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

pub use checksum::{Checksum, ChecksumAlgorithm, content_md5};
pub use configuration::{BucketConfiguration, BucketEncryption, LifecycleRule, PUBLIC_ACCESS_SETTINGS};
pub use listing::{Listing, Page};
pub use multipart::CompletedPart;

use crate::{ApiError, ApiResult, Cloud, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub key: String,
    pub body: Arc<[u8]>,
    /// With its quotes. It depends on the content alone, so writing old content again brings an old ETag back.
    pub etag: String,
    pub modified: Time,
    /// Only in a bucket with versioning.
    pub version: Option<String>,
    pub attributes: Attributes,
}

/// What is stored beside an object's content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// Headers that a read gives back, such as `content-type` and `x-amz-meta-*`.
    pub headers: Vec<(String, String)>,
    pub checksum: Option<Checksum>,
}

/// S3 User Guide, "How to prevent object overwrites with conditional writes".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    None,
    /// `If-None-Match: *`
    Absent,
    /// `If-Match`
    Matches(String),
}

#[derive(Debug, Default)]
pub struct Bucket {
    pub created: Time,
    pub versioned: bool,
    pub configuration: BucketConfiguration,
    drops_old_versions: bool,
    /// Set for a bucket that is not in the cloud's own region.
    pub region: Option<String>,
    /// A key whose latest version is a delete marker is not here.
    current: BTreeMap<String, Arc<Object>>,
    /// Versions that were overwritten or deleted, oldest first.
    noncurrent: BTreeMap<String, Vec<Arc<Object>>>,
    uploads: BTreeMap<String, multipart::Upload>,
}

#[derive(Debug, Default)]
pub(crate) struct S3 {
    buckets: BTreeMap<String, Bucket>,
}

impl Object {
    /// Quotes are optional, and `*` matches any object.
    pub fn has_etag(&self, etag: &str) -> bool {
        etag == "*" || self.etag.trim_matches('"') == etag.trim_matches('"')
    }
}

impl Bucket {
    /// The keys of the multipart uploads that were neither completed nor aborted.
    pub fn open_uploads(&self) -> Vec<String> {
        self.uploads.values().map(|upload| upload.key.clone()).collect()
    }

    /// The headers that an open upload's object will have.
    pub fn upload_headers(&self, id: &str) -> Option<&[(String, String)]> {
        self.uploads.get(id).map(|upload| upload.headers.as_slice())
    }

    fn retire(&mut self, old: Option<Arc<Object>>) {
        if let Some(old) = old.filter(|old| (self.versioned || old.version.is_some()) && !self.drops_old_versions) {
            self.noncurrent.entry(old.key.clone()).or_default().push(old);
        }
    }
}

/// Shaped like an MD5 but much cheaper. S3 API Reference, "Object", warns that an ETag need not be one.
fn digest(body: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    let first = hasher.finish();
    hasher.write_u64(first);
    format!("{first:016x}{:016x}", hasher.finish())
}

fn no_such_bucket(name: &str) -> ApiError {
    ApiError::new("NoSuchBucket", format!("The specified bucket does not exist: {name}")).with_status(404)
}

fn no_such_key() -> ApiError {
    ApiError::new("NoSuchKey", "The specified key does not exist.").with_status(404)
}

pub fn precondition_failed() -> ApiError {
    ApiError::new("PreconditionFailed", "At least one of the pre-conditions you specified did not hold")
        .with_status(412)
}

impl Cloud {
    pub fn buckets(&self) -> impl Iterator<Item = (&str, &Bucket)> {
        self.s3.buckets.iter().map(|(name, bucket)| (name.as_str(), bucket))
    }

    pub fn bucket(&self, name: &str) -> ApiResult<&Bucket> {
        self.s3.buckets.get(name).ok_or_else(|| no_such_bucket(name))
    }

    fn bucket_mut(&mut self, name: &str) -> ApiResult<&mut Bucket> {
        self.s3.buckets.get_mut(name).ok_or_else(|| no_such_bucket(name))
    }

    /// S3 User Guide, "General purpose bucket naming rules".
    pub fn create_bucket(&mut self, name: &str) -> ApiResult<()> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let valid =
            name.chars().all(|c| plain(c) || c == '-' || c == '.') && name.starts_with(plain) && name.ends_with(plain);
        if !valid || !(3..=63).contains(&name.len()) || name.contains("..") {
            return Err(ApiError::new("InvalidBucketName", format!("The specified bucket is not valid: {name}")));
        }
        if self.s3.buckets.contains_key(name) {
            return Err(ApiError::new("BucketAlreadyOwnedByYou", format!("You already own {name}.")).with_status(409));
        }
        self.s3.buckets.insert(name.into(), Bucket { created: self.now, ..Bucket::default() });
        Ok(())
    }

    pub fn create_bucket_in(&mut self, name: &str, region: &str) -> ApiResult<()> {
        self.create_bucket(name)?;
        self.bucket_mut(name).map(|bucket| bucket.region = Some(region.into()))
    }

    /// S3 User Guide, "Request routing": another region's endpoint answers 301.
    pub fn check_bucket_region(&self, name: &str, region: &str) -> ApiResult<()> {
        if self.bucket(name).is_ok_and(|bucket| bucket.region.as_deref().unwrap_or(self.region()) != region) {
            let message = "The bucket you are attempting to access must be addressed using the specified endpoint.";
            return Err(ApiError::new("PermanentRedirect", message).with_status(301));
        }
        Ok(())
    }

    pub fn set_versioning(&mut self, name: &str, enabled: bool) -> ApiResult<()> {
        self.bucket_mut(name).map(|bucket| bucket.versioned = enabled)
    }

    /// S3 API Reference, "DeleteBucket": old versions count as content.
    pub fn delete_bucket(&mut self, name: &str) -> ApiResult<()> {
        let bucket = self.bucket(name)?;
        if !bucket.current.is_empty() || !bucket.noncurrent.is_empty() {
            return Err(ApiError::new("BucketNotEmpty", "The bucket you tried to delete is not empty").with_status(409));
        }
        self.s3.buckets.remove(name);
        Ok(())
    }

    pub fn put_object(
        &mut self,
        bucket: &str,
        key: &str,
        body: impl Into<Arc<[u8]>>,
        condition: &Condition,
    ) -> ApiResult<Arc<Object>> {
        self.put_object_with(bucket, key, body.into(), condition, Attributes::default())
    }

    pub fn put_object_with(
        &mut self,
        bucket: &str,
        key: &str,
        body: Arc<[u8]>,
        condition: &Condition,
        attributes: Attributes,
    ) -> ApiResult<Arc<Object>> {
        self.check_write(bucket, key, condition)?;
        let etag = format!("\"{}\"", digest(&body));
        self.store(bucket, Object { key: key.into(), body, etag, modified: self.now, version: None, attributes })
    }

    fn store(&mut self, bucket: &str, mut object: Object) -> ApiResult<Arc<Object>> {
        if self.bucket(bucket)?.versioned {
            object.version = Some(self.random_hex(32));
            // CloudFormation reads its wait conditions' signals from a bucket's versions.
            if !self.bucket(bucket)?.drops_old_versions {
                self.touch();
            }
        }
        let object = Arc::new(object);
        let bucket = self.bucket_mut(bucket)?;
        let old = bucket.current.insert(object.key.clone(), object.clone());
        bucket.retire(old);
        Ok(object)
    }

    /// `If-Match` on a key that is missing or deleted gives 404, not 412. A 409 decides nothing.
    fn check_write(&mut self, bucket: &str, key: &str, condition: &Condition) -> ApiResult<()> {
        if key.len() > 1024 {
            return Err(ApiError::new("KeyTooLongError", "Your key is too long"));
        }
        if *condition != Condition::None && std::mem::take(&mut self.in_flight.conflict) {
            let message = "A conflicting conditional operation is in progress against this resource. Try again.";
            return Err(ApiError::new("ConditionalRequestConflict", message).with_status(409));
        }
        match (condition, self.bucket(bucket)?.current.get(key)) {
            (Condition::Absent, Some(_)) => Err(precondition_failed()),
            (Condition::Matches(_), None) => Err(no_such_key()),
            (Condition::Matches(etag), Some(object)) if !object.has_etag(etag) => Err(precondition_failed()),
            _ => Ok(()),
        }
    }

    pub fn get_object(&self, bucket: &str, key: &str) -> ApiResult<Arc<Object>> {
        self.bucket(bucket)?.current.get(key).cloned().ok_or_else(no_such_key)
    }

    /// Every version that a key has had while versioning was on, and its current one, oldest first.
    pub fn object_versions(&self, bucket: &str, key: &str) -> ApiResult<Vec<Arc<Object>>> {
        let bucket = self.bucket(bucket)?;
        Ok(bucket.noncurrent.get(key).into_iter().flatten().chain(bucket.current.get(key)).cloned().collect())
    }

    /// S3 API Reference, "DeleteObject": a missing key is no error unless there is a condition.
    pub fn delete_object(&mut self, bucket: &str, key: &str, condition: &Condition) -> ApiResult<()> {
        self.check_write(bucket, key, condition)?;
        let bucket = self.bucket_mut(bucket)?;
        let old = bucket.current.remove(key);
        bucket.retire(old);
        Ok(())
    }
}
