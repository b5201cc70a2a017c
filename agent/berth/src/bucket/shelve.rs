//! Moves a cluster's objects out of its agents' sight, which frees its name. S3 does the copying.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use berth_core::model::Fault;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{BACKUPS, Bucket, IMPORTS, KEYS, RECORD, clients, events, reports};
use crate::aws::fault::{During, Failure, incomplete};

/// A larger object is copied in parts, since one call takes 5 GB at most, and tells nothing until it is done.
const PART_BYTES: u64 = 32 << 20;
const PARTS_MAX: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
const OBJECTS_AT_ONCE: usize = 16;
const COPY_TIMEOUT: Duration = Duration::from_mins(5);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
const PUT: &str = "s3:PutObject";

/// One version of an object, and where it is to go.
struct Move<'a> {
    found: &'a HeadObjectOutput,
    source: String,
    target: String,
}

impl Bucket {
    /// The keys of all that agents read, and of the history.
    pub async fn keys_to_shelve(&self) -> Result<Vec<String>, Fault> {
        self.keys_at(&[reports::FOLDER, clients::FOLDER, events::FOLDER, BACKUPS, IMPORTS, KEYS, RECORD]).await
    }

    /// However many there are. By folder or by name, since another cluster's prefix may lie inside this one's folder.
    pub(super) async fn keys_at(&self, places: &[&str]) -> Result<Vec<String>, Fault> {
        let (objects, mut keys) = (&self.objects, Vec::new());
        let root = objects.full("");
        for place in places {
            let call = objects.client.list_objects_v2().bucket(&*objects.bucket).prefix(objects.full(place));
            let mut pages = call.into_paginator().send();
            while let Some(page) = pages.next().await {
                let page = page.during("s3:ListBucket").map_err(|failure| objects.fault(place, failure))?;
                let found = page.contents().iter().filter_map(|object| object.key()?.strip_prefix(&root));
                let found = found.filter(|key| *place != events::FOLDER || events::is_event(key));
                keys.extend(found.filter(|key| place.ends_with('/') || key == place).map(str::to_owned));
            }
        }
        Ok(keys)
    }

    /// Moves objects under `folder`.
    pub async fn shelve(&self, keys: &[String], folder: &str) -> Result<(), Fault> {
        record_last(keys, |key| self.shelve_one(key, folder)).await
    }

    /// The original goes only once the copy is stored, and only if it is unchanged.
    async fn shelve_one(&self, key: &str, folder: &str) -> Result<(), Fault> {
        let objects = &self.objects;
        let head = objects.client.head_object().bucket(&*objects.bucket).key(objects.full(key));
        let found = match head.send().await.during("s3:GetObject") {
            Err(failure) if failure.is("NotFound") => return Ok(()),
            found => found.map_err(|failure| objects.fault(key, failure))?,
        };
        let described = found.e_tag().zip(found.content_length().and_then(|bytes| u64::try_from(bytes).ok()));
        let (etag, bytes) = described.ok_or_else(|| incomplete("s3:GetObject", "ETag or size"))?;
        let source = format!("{}/{}", objects.bucket, utf8_percent_encode(&objects.full(key), ESCAPED));
        let what = Move { found: &found, source, target: objects.full(&format!("{folder}{key}")) };
        let copied = if bytes <= PART_BYTES { self.copy(&what).await } else { self.copy_parts(&what, bytes).await };
        copied.map_err(|failure| objects.fault(key, failure))?;
        objects.delete(key, Some(&etag.into())).await
    }

    async fn copy(&self, Move { found, source, target }: &Move<'_>) -> Result<(), Failure> {
        let call = self.objects.client.copy_object().bucket(&*self.objects.bucket).key(target).copy_source(source);
        // Without these, the copy would lose the original's key.
        let call = call
            .set_copy_source_if_match(found.e_tag.clone())
            .set_server_side_encryption(found.server_side_encryption.clone())
            .set_ssekms_key_id(found.ssekms_key_id.clone());
        call.customize().config_override(self.unhurried()).send().await.during(PUT).map(drop)
    }

    async fn copy_parts(&self, Move { found, source, target }: &Move<'_>, bytes: u64) -> Result<(), Failure> {
        let (client, bucket) = (&self.objects.client, &*self.objects.bucket);
        let create = (client.create_multipart_upload().bucket(bucket).key(target))
            .set_server_side_encryption(found.server_side_encryption.clone())
            .set_ssekms_key_id(found.ssekms_key_id.clone());
        let id = &create.send().await.during(PUT)?.upload_id.unwrap_or_default();
        let copy_part = |(number, range): (i32, String)| async move {
            let call = client.upload_part_copy().bucket(bucket).key(target).upload_id(id).part_number(number);
            let call = call.copy_source(source).set_copy_source_if_match(found.e_tag.clone()).copy_source_range(range);
            let answer = call.customize().config_override(self.unhurried()).send().await.during(PUT)?;
            let etag = answer.copy_part_result.and_then(|part| part.e_tag);
            Ok::<_, Failure>(CompletedPart::builder().part_number(number).set_e_tag(etag).build())
        };
        let copied = async {
            let parts = stream::iter((1..).zip(ranges(bytes))).map(copy_part).buffered(PARTS_AT_ONCE).try_collect();
            let parts = CompletedMultipartUpload::builder().set_parts(Some(parts.await?)).build();
            let call = client.complete_multipart_upload().bucket(bucket).key(target).upload_id(id);
            call.multipart_upload(parts).customize().config_override(self.unhurried()).send().await.during(PUT)
        };
        let copied = copied.await.map(drop);
        if copied.is_err() {
            let _ = client.abort_multipart_upload().bucket(bucket).key(target).upload_id(id).send().await;
        }
        copied
    }

    fn unhurried(&self) -> aws_sdk_s3::config::Builder {
        let timeouts = self.objects.client.config().timeout_config().map(TimeoutConfig::to_builder).unwrap_or_default();
        aws_sdk_s3::Config::builder().timeout_config(timeouts.operation_attempt_timeout(COPY_TIMEOUT).build())
    }
}

fn ranges(bytes: u64) -> impl Iterator<Item = String> {
    let each = PART_BYTES.max(bytes.div_ceil(PARTS_MAX));
    (0..bytes.div_ceil(each)).map(move |part| format!("bytes={}-{}", part * each, bytes.min((part + 1) * each) - 1))
}

/// Takes several objects at once, and the record when all others are done: while it stays, nobody founds a cluster.
pub(super) async fn record_last<'a, Work: Future<Output = Result<(), Fault>>>(
    keys: &'a [String],
    work: impl Fn(&'a str) -> Work,
) -> Result<(), Fault> {
    for is_record in [false, true] {
        let keys = stream::iter(keys.iter().filter(|key| (*key == RECORD) == is_record));
        keys.map(|key| work(key)).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_object_fits_s3s_limits_on_parts() {
        let bytes = 5 << 40;
        assert_eq!(ranges(bytes).count() as u64, PARTS_MAX);
        assert!(ranges(bytes).last().unwrap().ends_with(&format!("-{}", bytes - 1)));
        assert_eq!(Vec::from_iter(ranges(PART_BYTES + 1)), ["bytes=0-33554431", "bytes=33554432-33554432"]);
    }
}
