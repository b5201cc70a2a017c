//! What a deployment uploads to the bucket, and what its end removes.

use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::types::ChecksumMode;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_core::model::Fault;
use berth_core::software::Digest;

use super::shelve::record_last;
use super::{BACKUPS, Bucket, IMPORTS, RECORD, clients, events, reports};
use crate::aws::fault::During;

/// Only these are Berth's. The cluster's folder may also hold another cluster, or somebody's own files.
const OWN: [&str; 10] = [
    reports::FOLDER,
    BACKUPS,
    IMPORTS,
    clients::FOLDER,
    events::FOLDER,
    "deploy/",
    "failures/",
    "pki/",
    "software/",
    RECORD,
];

fn checksum(digest: &Digest) -> String {
    BASE64_STANDARD.encode(hex::decode(digest.to_string()).expect("a digest prints as hex"))
}

impl Bucket {
    /// With an `owner`, another account's bucket is an error.
    pub(crate) async fn exists(&self, owner: Option<&str>) -> Result<bool, Fault> {
        let objects = &self.objects;
        let call = objects.client.list_objects_v2().bucket(&*objects.bucket).prefix(objects.full("")).max_keys(1);
        match call.set_expected_bucket_owner(owner.map(Into::into)).send().await.during("s3:ListBucket") {
            Ok(_) => Ok(true),
            Err(failure) if failure.is("NoSuchBucket") => Ok(false),
            Err(failure) => Err(objects.fault("", failure)),
        }
    }

    /// With a `digest`, only if S3 vouches for that content.
    pub(crate) async fn holds(&self, key: &str, digest: Option<&Digest>) -> Result<bool, Fault> {
        let objects = &self.objects;
        let call = objects.client.head_object().bucket(&*objects.bucket).key(objects.full(key));
        match call.set_checksum_mode(digest.map(|_| ChecksumMode::Enabled)).send().await.during("s3:GetObject") {
            Ok(answer) => Ok(digest.is_none_or(|digest| answer.checksum_sha256 == Some(checksum(digest)))),
            Err(failure) if failure.is("NotFound") => Ok(false),
            Err(failure) => Err(objects.fault(key, failure)),
        }
    }

    /// It takes as long as the link needs. The SDK still gives up on one that stalls.
    pub(crate) async fn upload(&self, key: &str, bytes: Vec<u8>, digest: &Digest) -> Result<(), Fault> {
        let objects = &self.objects;
        let timeouts = objects.client.config().timeout_config().map(TimeoutConfig::to_builder).unwrap_or_default();
        let unhurried =
            aws_sdk_s3::Config::builder().timeout_config(timeouts.disable_operation_attempt_timeout().build());
        let call = objects.client.put_object().bucket(&*objects.bucket).key(objects.full(key));
        let call = call.checksum_sha256(checksum(digest)).body(bytes.into()).customize().config_override(unhurried);
        // The checksum is signed, so hashing the body once more would add nothing.
        let call = call.disable_payload_signing();
        call.send().await.during("s3:PutObject").map(drop).map_err(|failure| objects.fault(key, failure))
    }

    /// The form of an object's address that CloudFormation takes. By path, since a bucket's name may have dots.
    pub(crate) fn https_url(&self, key: &str, region: &str) -> String {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        format!("https://s3.{region}.{domain}/{}/{}", self.objects.bucket, self.objects.full(key))
    }

    /// The keys of all that Berth has written for the cluster.
    pub(crate) async fn own_keys(&self) -> Result<Vec<String>, Fault> {
        self.keys_at(&OWN).await
    }

    pub(crate) async fn delete(&self, keys: &[String]) -> Result<(), Fault> {
        record_last(keys, |key| self.objects.delete(key, None)).await
    }
}
