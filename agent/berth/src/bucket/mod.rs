//! The cluster's objects in S3: the record, the reports, the CAs, and what clients ask and are told.

mod asks;
mod bulk;
mod clients;
mod deploy_notes;
mod events;
mod foreign;
mod objects;
mod reports;
mod settings;
mod shelve;
mod staging;

use std::sync::Arc;

use aws_config::SdkConfig;
use aws_sdk_s3::primitives::ByteStream;
use berth_core::config::ClusterName;
use berth_core::model::{Etag, Fault, Stored};
use berth_core::observe::BucketRecord;
use berth_core::record::Record;
use berth_core::step::{BucketStep, Done, Outcome};

pub use bulk::Listed;
pub(crate) use bulk::{Download, Upload};
pub use clients::{RequestPath, StoredIssued};
pub(crate) use deploy_notes::{LastStack, Loan};
use objects::{Expect, Objects};
pub use reports::{ReportListing, StoredReport};
pub(crate) use settings::{Encryption, LifecycleRule};

const RECORD: &str = "record.json";
const KEYS: &str = "pki/authorities.json";
pub(crate) const BACKUPS: &str = "backups/";
pub(crate) const IMPORTS: &str = "imports/";

/// A few keys and certificates take some kilobytes.
const KEYS_BYTES_MAX: usize = 256 << 10;

/// Clones share connections and the cache of reports.
#[derive(Clone)]
pub struct Bucket {
    objects: Objects,
    reports: Arc<reports::Cache>,
}

impl Bucket {
    /// `prefix` is empty or ends with a slash.
    pub fn new(sdk: &SdkConfig, bucket: impl AsRef<str>, prefix: impl AsRef<str>, cluster: &ClusterName) -> Self {
        let root = format!("{}{cluster}/", prefix.as_ref());
        Self { objects: Objects::new(sdk, bucket.as_ref(), &root), reports: Arc::default() }
    }

    /// For a reader to whom a prompt word of an outage is worth more than outlasting it.
    pub fn with_quick_retries(&self) -> Self {
        let retry = aws_config::retry::RetryConfig::standard().with_max_backoff(std::time::Duration::from_millis(200));
        let mut quick = self.clone();
        let config = self.objects.client.config().to_builder().retry_config(retry);
        quick.objects.client = aws_sdk_s3::Client::from_conf(config.build());
        quick
    }

    /// Where the cluster's objects lie, as an `s3://` URL that ends with a slash.
    pub fn url(&self) -> String {
        self.objects.url("")
    }

    pub async fn record(&self) -> Result<BucketRecord, Fault> {
        let Some(object) = self.objects.get(RECORD, Record::MAX_BYTES).await? else {
            return Ok(BucketRecord::Absent { has_backups: self.objects.any_under(BACKUPS).await? });
        };
        Ok(match Record::decode(&object.bytes) {
            Ok(record) => BucketRecord::Present { record: Arc::new(record), etag: object.etag },
            Err(bad) => BucketRecord::Unreadable(bad),
        })
    }

    pub async fn execute(&self, step: BucketStep) -> Outcome {
        match step {
            BucketStep::CreateRecord { record } => self.objects.put(RECORD, record.encode(), Expect::Absent).await,
            BucketStep::ChangeRecord { next, expect, .. } => {
                self.objects.put(RECORD, next.encode(), Expect::Version(expect)).await
            }
            BucketStep::DeleteReport { instance } => self.objects.delete(&reports::key(&instance), None).await,
        }
        .map(|()| Done::Plain)
    }

    /// An object that is too large to hold in memory. The caller bounds the reading.
    pub(crate) async fn open(&self, key: &str) -> Result<Option<ByteStream>, Fault> {
        Ok(self.objects.open(key).await?.map(|answer| answer.body))
    }

    /// The CAs' document. One that is too large comes back cut, and so fails to decode.
    pub async fn get_keys(&self) -> Result<Option<(Vec<u8>, Etag)>, Fault> {
        Ok(self.objects.get(KEYS, KEYS_BYTES_MAX).await?.map(|object| (object.bytes, object.etag)))
    }

    /// Writes the CAs' document over the version `expect`, or, without one, only if there is none.
    pub async fn put_keys(&self, bytes: Vec<u8>, expect: Option<Etag>) -> Outcome {
        self.objects.put(KEYS, bytes, expect.map_or(Expect::Absent, Expect::Version)).await.map(|()| Done::Plain)
    }
}
