//! Objects that are many or large: the backups. They are written once, and pass through memory in pieces.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, ServerSideEncryption};
use berth_core::model::{Fault, FaultKind};
use jiff::Timestamp;
use prost::bytes::Bytes;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Bucket;
use super::objects::Objects;
use crate::aws::ATTEMPT_TIMEOUT;
use crate::aws::fault::{During, Failure, incomplete, root_cause};

const GET: &str = "s3:GetObject";
const PUT: &str = "s3:PutObject";

/// S3 takes 10,000 parts, so this allows 80 GiB.
const PART_BYTES: usize = 8 << 20;
const PIECE_BYTES: usize = 256 << 10;
const PARTS_AT_ONCE: usize = 2;
/// A link that is slower than this, in bytes a second, counts as dead.
const SLOWEST_LINK: u64 = 50_000;
/// S3 may take minutes to put the parts together.
const COMPLETE_TIMEOUT: Duration = Duration::from_mins(5);
/// In a versioned bucket, S3 has to pass every delete marker that merging has left.
const LIST_TIMEOUT: Duration = Duration::from_mins(2);
const SILENCE_MAX: Duration = Duration::from_secs(20);
/// For a piece of a long transfer, which one lost connection must not undo.
const ATTEMPTS: u32 = 3;
const RETRY_GAP: Duration = Duration::from_millis(300);
/// A month of segments that were never merged.
const PAGES_MAX: usize = 1500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub key: String,
    pub bytes: u64,
    pub modified: Timestamp,
}

impl Bucket {
    /// The same bucket, with this KMS key for what the methods of this file write.
    pub fn encrypting(mut self, key: Option<&str>) -> Self {
        self.objects.kms_key = key.map(Into::into);
        self
    }

    pub(crate) fn has_kms_key(&self) -> bool {
        self.objects.kms_key.is_some()
    }

    pub(crate) fn url_of(&self, key: &str) -> String {
        self.objects.url(key)
    }

    /// Also gives S3's clock.
    pub(crate) async fn list_many(&self, folder: &str) -> Result<(Vec<Listed>, Timestamp), Fault> {
        let listing = self.objects.patient(LIST_TIMEOUT).list_some(folder, None, PAGES_MAX).await?;
        let listed = listing.entries.into_iter().map(|entry| Listed {
            key: entry.key,
            bytes: entry.bytes as u64,
            modified: entry.modified,
        });
        Ok((listed.collect(), listing.date.unwrap_or_else(Timestamp::now)))
    }

    /// Writes the object unless there is one. A key names its content, so one that is there does as well.
    pub(crate) async fn create(&self, key: &str, bytes: impl Into<Bytes>) -> Result<(), Fault> {
        let bytes = bytes.into();
        self.create_from(key, bytes.len(), bytes.into()).await
    }

    /// As `create`, in one call, and without holding the file in memory.
    pub async fn create_from_file(&self, key: &str, path: &Path) -> Result<(), Fault> {
        let unreadable = |error| Fault::new(FaultKind::Host, PUT, format!("cannot read the file: {error}"));
        let body = ByteStream::read_from().path(path).buffer_size(PIECE_BYTES).build().await.map_err(unreadable)?;
        self.create_from(key, body.size_hint().0.try_into().unwrap_or(usize::MAX), body).await
    }

    async fn create_from(&self, key: &str, length: usize, body: ByteStream) -> Result<(), Fault> {
        let objects = &self.objects;
        let patience = objects.allowing(time_for(length));
        let call = objects.client.put_object().bucket(&*objects.bucket).key(objects.full(key)).if_none_match("*");
        let call = match &objects.kms_key {
            Some(kms_key) => call
                .server_side_encryption(ServerSideEncryption::AwsKms)
                .ssekms_key_id(&**kms_key)
                .bucket_key_enabled(true),
            None => call,
        };
        let call = call.set_content_type(key.ends_with(".json").then(|| "application/json".to_owned()));
        // The checksum is signed, so hashing the body once more would add nothing.
        let call = call.checksum_algorithm(ChecksumAlgorithm::Crc32).body(body).customize();
        let result = call.config_override(patience).disable_payload_signing().send().await;
        objects.unless_there(key, result.during(PUT).map(drop))
    }

    pub(crate) async fn delete_one(&self, key: &str) -> Result<(), Fault> {
        self.objects.delete(key, None).await
    }

    /// As `create`, for content of any size.
    pub(crate) fn start_upload(&self, key: &str) -> Upload {
        Upload {
            bucket: self.clone(),
            key: key.to_owned(),
            id: None,
            filling: Vec::new(),
            flying: VecDeque::new(),
            parts: Vec::new(),
        }
    }

    /// `None` only when S3 says `NoSuchKey`.
    pub(crate) async fn download(&self, key: &str) -> Result<Option<Download>, Fault> {
        let Some(answer) = with_retries(|| self.objects.open(key)).await? else { return Ok(None) };
        let etag = answer.e_tag.ok_or_else(|| incomplete(GET, "ETag"))?;
        let objects = self.objects.clone();
        Ok(Some(Download {
            objects,
            key: key.to_owned(),
            etag,
            kms_key: answer.ssekms_key_id,
            body: answer.body,
            received: 0,
        }))
    }

    /// False if there is no such object. It passes through this process, so `to` may be of any region or key.
    pub(crate) async fn copy_object(&self, key: &str, to: &Bucket, to_key: &str) -> Result<bool, Fault> {
        let Some(mut download) = self.download(key).await? else { return Ok(false) };
        let mut upload = to.start_upload(to_key);
        while let Some(piece) = download.next().await? {
            upload.write(&piece).await?;
        }
        upload.finish().await.map(|()| true)
    }
}

impl Objects {
    fn allowing(&self, time: Duration) -> aws_sdk_s3::config::Builder {
        let timeouts = self.client.config().timeout_config().map(TimeoutConfig::to_builder).unwrap_or_default();
        aws_sdk_s3::Config::builder().timeout_config(timeouts.operation_attempt_timeout(time).build())
    }

    fn patient(&self, time: Duration) -> Self {
        let (mut patient, config) = (self.clone(), self.client.config());
        let timeouts = config.timeout_config().map(TimeoutConfig::to_builder).unwrap_or_default();
        let config = config.to_builder().timeout_config(timeouts.operation_attempt_timeout(time).build());
        patient.client = aws_sdk_s3::Client::from_conf(config.build());
        patient
    }

    fn unless_there(&self, key: &str, result: Result<(), Failure>) -> Result<(), Fault> {
        match result {
            Err(failure) if !failure.is("PreconditionFailed") => Err(self.fault(key, failure)),
            _ => Ok(()),
        }
    }

    async fn begin_upload(&self, key: &str) -> Result<String, Fault> {
        let call = self.client.create_multipart_upload().bucket(&*self.bucket).key(self.full(key));
        let call = match &self.kms_key {
            Some(kms_key) => call
                .server_side_encryption(ServerSideEncryption::AwsKms)
                .ssekms_key_id(&**kms_key)
                .bucket_key_enabled(true),
            None => call,
        };
        let answer = call.checksum_algorithm(ChecksumAlgorithm::Crc32).send().await.during(PUT);
        answer.map_err(|failure| self.fault(key, failure))?.upload_id.ok_or_else(|| incomplete(PUT, "upload ID"))
    }

    async fn upload_part(&self, key: &str, id: &str, number: i32, bytes: Bytes) -> Result<CompletedPart, Fault> {
        let patience = self.allowing(time_for(bytes.len()));
        let call = self.client.upload_part().bucket(&*self.bucket).key(self.full(key)).upload_id(id);
        let call = call.part_number(number).checksum_algorithm(ChecksumAlgorithm::Crc32).body(bytes.into());
        let answer = call.customize().config_override(patience).disable_payload_signing().send().await;
        let answer = answer.during(PUT).map_err(|failure| self.fault(key, failure))?;
        let part = CompletedPart::builder().part_number(number).set_e_tag(answer.e_tag);
        Ok(part.set_checksum_crc32(answer.checksum_crc32).build())
    }
}

fn time_for(bytes: usize) -> Duration {
    ATTEMPT_TIMEOUT + Duration::from_secs(bytes as u64 / SLOWEST_LINK)
}

/// Only for calls that may be repeated without harm.
async fn with_retries<T, F: Future<Output = Result<T, Fault>>>(call: impl Fn() -> F) -> Result<T, Fault> {
    for attempt in 1..ATTEMPTS {
        match call().await {
            Err(fault) if matches!(fault.kind, FaultKind::Undecided | FaultKind::Throttled) => {
                sleep(RETRY_GAP * attempt).await;
            }
            result => return result,
        }
    }
    call().await
}

/// The object appears only at `finish`. Dropped before that, the upload is aborted.
pub(crate) struct Upload {
    bucket: Bucket,
    key: String,
    /// Set while a multipart upload is open.
    id: Option<String>,
    filling: Vec<u8>,
    flying: VecDeque<JoinHandle<Result<CompletedPart, Fault>>>,
    parts: Vec<CompletedPart>,
}

impl Upload {
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            if self.filling.len() == PART_BYTES {
                self.send_part().await?;
                self.filling.reserve_exact(PART_BYTES);
            }
            let (now, later) = bytes.split_at(bytes.len().min(PART_BYTES - self.filling.len()));
            self.filling.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), Fault> {
        let result = self.complete().await;
        self.abort().await;
        result
    }

    async fn complete(&mut self) -> Result<(), Fault> {
        let Some(id) = self.id.clone() else {
            let bytes = Bytes::from(std::mem::take(&mut self.filling));
            return with_retries(|| self.bucket.create(&self.key, bytes.clone())).await;
        };
        self.send_part().await?;
        self.land_until(0).await?;
        let objects = &self.bucket.objects;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(std::mem::take(&mut self.parts))).build();
        let call = objects.client.complete_multipart_upload().bucket(&*objects.bucket).key(objects.full(&self.key));
        let call = call.upload_id(id).multipart_upload(parts).if_none_match("*");
        let result = call.customize().config_override(objects.allowing(COMPLETE_TIMEOUT)).send().await.during(PUT);
        self.id.take_if(|_| result.is_ok());
        objects.unless_there(&self.key, result.map(drop))
    }

    /// For a process that may end before the abort that dropping starts.
    pub async fn abort(&mut self) {
        if let Some(abort) = self.aborting() {
            abort.await;
        }
    }

    async fn send_part(&mut self) -> Result<(), Fault> {
        let id = match &self.id {
            Some(id) => id.clone(),
            None => self.id.insert(with_retries(|| self.bucket.objects.begin_upload(&self.key)).await?).clone(),
        };
        self.land_until(PARTS_AT_ONCE - 1).await?;
        let number = i32::try_from(self.parts.len() + self.flying.len() + 1).unwrap_or(i32::MAX);
        let bytes = Bytes::from(std::mem::take(&mut self.filling));
        let (objects, key) = (self.bucket.objects.clone(), self.key.clone());
        let part = async move { with_retries(|| objects.upload_part(&key, &id, number, bytes.clone())).await };
        self.flying.push_back(tokio::spawn(part));
        Ok(())
    }

    async fn land_until(&mut self, flying_max: usize) -> Result<(), Fault> {
        while self.flying.len() > flying_max {
            let landed = (&mut self.flying[0]).await;
            self.flying.pop_front();
            self.parts.push(landed.map_err(|error| Fault::new(FaultKind::Undecided, PUT, error.to_string()))??);
        }
        Ok(())
    }

    /// What a failed abort leaves, the bucket's lifecycle rule removes.
    fn aborting(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        self.flying.drain(..).for_each(|part| part.abort());
        let (id, objects) = (self.id.take()?, &self.bucket.objects);
        let call = objects.client.abort_multipart_upload().bucket(&*objects.bucket).key(objects.full(&self.key));
        Some(async move { drop(call.upload_id(id).send().await) })
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(abort), Ok(runtime)) = (self.aborting(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(abort);
        }
    }
}

pub(crate) struct Download {
    objects: Objects,
    key: String,
    etag: String,
    kms_key: Option<String>,
    body: ByteStream,
    received: u64,
}

impl Download {
    /// A connection that breaks or falls silent is made again, from where it stopped.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let mut attempt = 1;
        loop {
            let cause = match timeout(SILENCE_MAX, self.body.try_next()).await {
                Ok(Ok(piece)) => {
                    self.received += piece.as_ref().map_or(0, |piece| piece.len() as u64);
                    return Ok(piece);
                }
                Ok(Err(error)) => root_cause(&error),
                Err(_) => "timed out".to_owned(),
            };
            let objects = &self.objects;
            let broken = Fault::new(FaultKind::Undecided, GET, format!("{}: {cause}", objects.url(&self.key)));
            if attempt == ATTEMPTS {
                return Err(broken);
            }
            attempt += 1;
            let call = objects.client.get_object().bucket(&*objects.bucket).key(objects.full(&self.key));
            let call = call.if_match(&self.etag).range(format!("bytes={}-", self.received));
            self.body = call.send().await.map_err(|_| broken)?.body;
        }
    }

    pub fn kms_key(&self) -> Option<&str> {
        self.kms_key.as_deref()
    }

    pub async fn whole(mut self, bytes_max: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        while bytes.len() <= bytes_max
            && let Some(piece) = self.next().await?
        {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}
