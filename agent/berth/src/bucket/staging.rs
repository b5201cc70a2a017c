//! What a deployment keeps in the bucket, and what its end removes.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::types::ChecksumMode;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_core::model::{Fault, InstanceId, Stored, VolumeId};
use berth_core::software::Digest;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::objects::Expect;
use super::shelve::record_last;
use super::{BACKUPS, Bucket, IMPORTS, RECORD, clients, events, reports};
use crate::aws::fault::{During, shorten};

const LAST_STACK: &str = "deploy/last-stack.json";
const LOAN: &str = "deploy/borrowed.json";
const NOTE_PATIENCE: Duration = Duration::from_secs(3);
const REASON_BYTES_MAX: usize = 2000;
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

/// Why an instance signalled FAILURE. The signal has no room for that, and the instance's report goes when it does.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct FailureNote {
    format: u32,
    reason: String,
}

impl Stored for FailureNote {
    const WHAT: &'static str = "failure note";
    const FORMAT: u32 = 1;
}

/// The stack that `berth destroy` deleted. CloudFormation tells of a deleted stack only to those who know its ID.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastStack {
    format: u32,
    pub id: String,
    /// Its agents' DNS records are gone. Any that have their names since are somebody else's.
    pub records_removed: bool,
}

impl LastStack {
    pub fn new(id: &str, records_removed: bool) -> Self {
        Self { format: Self::FORMAT, id: id.to_owned(), records_removed }
    }
}

impl Stored for LastStack {
    const WHAT: &'static str = "note of the last stack";
    const FORMAT: u32 = 1;
}

/// `berth deploy` has grown a sole member's cluster for the length of a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loan {
    format: u32,
    /// The stack's ID.
    pub stack: String,
    by: String,
    pub epoch: u64,
    /// Those that the cluster had before, which are none of the loan's business.
    pub earlier_volumes: Vec<VolumeId>,
    /// The borrowed members' volumes, once the stack has been told to shrink.
    pub returned: Option<Vec<VolumeId>>,
}

impl Loan {
    pub fn new(stack: &str, by: &str, epoch: u64, earlier_volumes: Vec<VolumeId>) -> Self {
        Self {
            format: Self::FORMAT,
            stack: stack.to_owned(),
            by: by.to_owned(),
            epoch,
            earlier_volumes,
            returned: None,
        }
    }
}

impl Stored for Loan {
    const WHAT: &'static str = "note of borrowed members";
    const FORMAT: u32 = 1;
}

fn failure_key(instance: &InstanceId) -> String {
    format!("failures/{instance}.json")
}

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

    /// The signal matters more, and S3 may be the very reason, so this soon gives up.
    pub(crate) async fn note_failure(&self, instance: &InstanceId, reason: &str) {
        let note = FailureNote { format: FailureNote::FORMAT, reason: shorten(reason, REASON_BYTES_MAX) };
        let _ = timeout(NOTE_PATIENCE, self.objects.put(&failure_key(instance), note.encode(), Expect::Anything)).await;
    }

    pub(crate) async fn failure(&self, instance: &InstanceId) -> anyhow::Result<Option<String>> {
        Ok(self.read::<FailureNote>(&failure_key(instance)).await?.map(|note| note.reason))
    }

    pub(crate) async fn put_last_stack(&self, last: &LastStack) -> Result<(), Fault> {
        self.objects.put(LAST_STACK, last.encode(), Expect::Anything).await
    }

    pub(crate) async fn last_stack(&self) -> anyhow::Result<Option<LastStack>> {
        self.read(LAST_STACK).await
    }

    pub(crate) async fn put_loan(&self, loan: &Loan) -> Result<(), Fault> {
        self.objects.put(LOAN, loan.encode(), Expect::Anything).await
    }

    pub(crate) async fn loan(&self) -> anyhow::Result<Option<Loan>> {
        self.read(LOAN).await
    }

    pub(crate) async fn delete_loan(&self) -> Result<(), Fault> {
        self.objects.delete(LOAN, None).await
    }

    async fn read<T: Stored>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let Some(object) = self.objects.get(key, T::MAX_BYTES).await? else { return Ok(None) };
        T::decode(&object.bytes).map(Some).map_err(|bad| anyhow::anyhow!("{}: {bad}", self.objects.url(key)))
    }

    /// The keys of all that Berth has written for the cluster.
    pub(crate) async fn own_keys(&self) -> Result<Vec<String>, Fault> {
        self.keys_at(&OWN).await
    }

    pub(crate) async fn delete(&self, keys: &[String]) -> Result<(), Fault> {
        record_last(keys, |key| self.objects.delete(key, None)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_formats_are_still_read() {
        let note = FailureNote::decode(br#"{"format":1,"reason":"etcd is missing"}"#).unwrap();
        assert_eq!(note.reason, "etcd is missing");
        let last = LastStack::decode(br#"{"format":1,"id":"arn:stack","records_removed":true}"#).unwrap();
        assert_eq!(last, LastStack::new("arn:stack", true));
        let loan =
            br#"{"format":1,"stack":"arn:stack","by":"me","epoch":2,"earlier_volumes":["vol-0"],"returned":["vol-1"]}"#;
        let begun = Loan::new("arn:stack", "me", 2, vec!["vol-0".into()]);
        assert_eq!(Loan::decode(loan).unwrap(), Loan { returned: Some(vec!["vol-1".into()]), ..begun });
    }
}
