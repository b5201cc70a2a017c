//! S3 User Guide, "Uploading and copying objects using multipart upload", and its page of limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Attributes, ChecksumAlgorithm, Condition, Object, digest};
use crate::{ApiError, ApiResult, Cloud, Time};

const SMALLEST_PART: usize = 5 << 20;
const MOST_PARTS: u32 = 10_000;

#[derive(Debug)]
pub(super) struct Upload {
    pub(super) key: String,
    started: Time,
    pub(super) headers: Vec<(String, String)>,
    algorithm: Option<ChecksumAlgorithm>,
    parts: BTreeMap<u32, Part>,
}

#[derive(Debug)]
struct Part {
    body: Arc<[u8]>,
    etag: String,
    checksum: Option<String>,
}

/// A part as CompleteMultipartUpload names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompletedPart {
    pub number: u32,
    pub etag: String,
    /// Required when the upload was created with an algorithm.
    pub checksum: Option<String>,
}

impl Upload {
    fn assemble(&self, listed: &[CompletedPart]) -> ApiResult<Object> {
        if listed.is_empty() {
            return Err(ApiError::new("MalformedXML", "The request must list at least one part."));
        }
        if !listed.is_sorted_by(|a, b| a.number < b.number) {
            return Err(ApiError::new("InvalidPartOrder", "The list of parts was not in ascending order."));
        }
        let parts = listed.iter().map(|named| self.part(named)).collect::<ApiResult<Vec<_>>>()?;
        if parts.iter().rev().skip(1).any(|part| part.body.len() < SMALLEST_PART) {
            return Err(ApiError::new("EntityTooSmall", "Every part but the last must have at least 5 MiB."));
        }
        let bodies: Vec<&[u8]> = parts.iter().map(|part| &*part.body).collect();
        let body: Arc<[u8]> = bodies.concat().into();
        let checksum = self.algorithm.map(|algorithm| match algorithm {
            ChecksumAlgorithm::Crc64Nvme => algorithm.checksum(&body),
            _ => algorithm.composite(bodies.into_iter()),
        });
        let etags: String = parts.iter().map(|part| part.etag.as_str()).collect();
        Ok(Object {
            key: self.key.clone(),
            body,
            etag: format!("\"{}-{}\"", digest(etags.as_bytes()), parts.len()),
            // S3 User Guide, "Working with object metadata": the time at which the upload began.
            modified: self.started,
            version: None,
            attributes: Attributes { headers: self.headers.clone(), checksum },
        })
    }

    fn part(&self, named: &CompletedPart) -> ApiResult<&Part> {
        let number = named.number;
        if self.algorithm.is_some_and(|it| it != ChecksumAlgorithm::Crc64Nvme) && named.checksum.is_none() {
            return Err(ApiError::new("InvalidRequest", format!("The checksum of part {number} is missing.")));
        }
        let matches = |part: &&Part| {
            part.etag.trim_matches('"') == named.etag.trim_matches('"')
                && (named.checksum.is_none() || named.checksum == part.checksum)
        };
        let invalid = || ApiError::new("InvalidPart", format!("Part {number} is missing or is not as described."));
        self.parts.get(&number).filter(matches).ok_or_else(invalid)
    }
}

impl Cloud {
    /// Returns the upload's ID.
    pub fn create_upload(
        &mut self,
        bucket: &str,
        key: &str,
        headers: Vec<(String, String)>,
        algorithm: Option<ChecksumAlgorithm>,
    ) -> ApiResult<String> {
        self.check_write(bucket, key, &Condition::None)?;
        let id = self.random_hex(32);
        let upload = Upload { key: key.into(), started: self.now, headers, algorithm, parts: BTreeMap::new() };
        self.bucket_mut(bucket)?.uploads.insert(id.clone(), upload);
        Ok(id)
    }

    /// Returns the part's ETag. `algorithm` is that of the checksum that came with the part.
    pub fn upload_part(
        &mut self,
        bucket: &str,
        upload: &str,
        number: u32,
        body: Arc<[u8]>,
        algorithm: Option<ChecksumAlgorithm>,
    ) -> ApiResult<String> {
        let upload = self.upload(bucket, upload)?;
        if !(1..=MOST_PARTS).contains(&number) {
            return Err(ApiError::new("InvalidArgument", format!("Part numbers are from 1 to {MOST_PARTS}.")));
        }
        if upload.algorithm.is_some() && algorithm != upload.algorithm {
            return Err(ApiError::new("InvalidRequest", "The part's checksum type is not that of its upload."));
        }
        let etag = format!("\"{}\"", digest(&body));
        let checksum = upload.algorithm.map(|algorithm| algorithm.checksum(&body).value);
        upload.parts.insert(number, Part { body, etag: etag.clone(), checksum });
        Ok(etag)
    }

    /// S3 API Reference, "CompleteMultipartUpload": after a 409 the upload must be made again from its start.
    pub fn complete_upload(
        &mut self,
        bucket: &str,
        upload: &str,
        parts: &[CompletedPart],
        condition: &Condition,
    ) -> ApiResult<Arc<Object>> {
        let object = self.upload(bucket, upload)?.assemble(parts)?;
        let allowed = self.check_write(bucket, &object.key, condition);
        if allowed.as_ref().err().is_none_or(|error| error.status == 409) {
            self.abort_upload(bucket, upload)?;
        }
        allowed.and_then(|()| self.store(bucket, object))
    }

    pub fn abort_upload(&mut self, bucket: &str, upload: &str) -> ApiResult<()> {
        self.upload(bucket, upload)?;
        self.bucket_mut(bucket)?.uploads.remove(upload);
        Ok(())
    }

    fn upload(&mut self, bucket: &str, id: &str) -> ApiResult<&mut Upload> {
        let missing = || ApiError::new("NoSuchUpload", "The specified upload does not exist.").with_status(404);
        self.bucket_mut(bucket)?.uploads.get_mut(id).ok_or_else(missing)
    }
}
