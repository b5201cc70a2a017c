//! S3 API Reference, "CopyObject" and "UploadPartCopy".

use std::sync::Arc;

use berth_cloud::{ApiError, ApiResult, Attributes, Cloud, Object, precondition_failed};
use percent_encoding::percent_decode_str;

use super::objects::{condition, set_identity, stored_headers};
use super::{Call, document, not_implemented};
use crate::wire::Response;

pub(super) const SOURCE: &str = "x-amz-copy-source";
const ENCRYPTION: &str = "x-amz-server-side-encryption";
const LARGEST: usize = 5 << 30;

/// The bucket and the key.
pub(super) fn source_name(call: &Call) -> Option<(String, String)> {
    let path = percent_decode_str(call.header(SOURCE)?).decode_utf8_lossy();
    path.trim_start_matches('/').split_once('/').map(|(bucket, key)| (bucket.to_owned(), key.to_owned()))
}

fn source(cloud: &Cloud, call: &Call) -> ApiResult<Arc<Object>> {
    if call.header(SOURCE).is_some_and(|source| source.contains('?')) {
        return Err(not_implemented("copying a version"));
    }
    let malformed = || ApiError::new("InvalidArgument", "Copy Source must mention the source bucket and key.");
    let (bucket, key) = source_name(call).ok_or_else(malformed)?;
    let object = cloud.get_object(&bucket, &key)?;
    match call.header("x-amz-copy-source-if-match") {
        Some(etag) if !object.has_etag(etag) => Err(precondition_failed()),
        _ => Ok(object),
    }
}

fn within_limit(bytes: usize) -> ApiResult<()> {
    let refusal = || ApiError::new("InvalidRequest", "The copy source is larger than the maximum allowable size.");
    (bytes <= LARGEST).then_some(()).ok_or_else(refusal)
}

/// The copy has the source's metadata, and the request's encryption.
pub(super) fn object(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    if call.header("x-amz-metadata-directive").is_some_and(|directive| directive != "COPY") {
        return Err(not_implemented("replacing a copy's metadata"));
    }
    let source = source(cloud, call)?;
    within_limit(source.body.len())?;
    let mut headers = stored_headers(call);
    headers.retain(|(name, _)| name.starts_with(ENCRYPTION));
    headers.extend(source.attributes.headers.iter().filter(|(name, _)| !name.starts_with(ENCRYPTION)).cloned());
    let attributes = Attributes { headers, checksum: None };
    let copy = cloud.put_object_with(&call.bucket, &call.key, source.body.clone(), &condition(call)?, attributes)?;
    let mut response = document("CopyObjectResult", |xml| {
        xml.text("ETag", &copy.etag);
    });
    set_identity(&mut response, &copy);
    Ok(response)
}

pub(super) fn part(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let source = source(cloud, call)?;
    let cut = |range: &str| {
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        source.body.get(first.parse().ok()?..=last.parse().ok()?)
    };
    let body = call.header("x-amz-copy-source-range").map_or(Some(&*source.body), cut);
    let body = body.ok_or_else(|| ApiError::new("InvalidArgument", "The range is not valid for the source object."))?;
    within_limit(body.len())?;
    let (id, number) = (call.query.required("uploadId")?, call.query.parse_required("partNumber")?);
    let etag = cloud.upload_part(&call.bucket, id, number, body.into(), None)?;
    Ok(document("CopyPartResult", |xml| {
        xml.text("ETag", etag);
    }))
}
