//! Buckets and their listings.

use berth_cloud::{ApiResult, Cloud, Listing};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Call, document, malformed_xml};
use crate::wire::{Response, respond, set_header};

pub(super) const LISTING: [&str; 7] =
    ["list-type", "prefix", "delimiter", "start-after", "continuation-token", "max-keys", "encoding-type"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

pub(super) fn list(cloud: &mut Cloud, _: &Call) -> ApiResult<Response> {
    Ok(document("ListAllMyBucketsResult", |xml| {
        xml.list("Buckets", "Bucket", cloud.buckets(), |xml, (name, bucket)| {
            xml.text("Name", name).text("CreationDate", bucket.created);
        });
    }))
}

pub(super) fn create(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    match call.document().ok().as_ref().and_then(|root| root.text_of("LocationConstraint")) {
        Some(region) => cloud.create_bucket_in(&call.bucket, region)?,
        None => cloud.create_bucket(&call.bucket)?,
    }
    let mut response = respond(200, "");
    set_header(&mut response, "location", format!("/{}", call.bucket));
    Ok(response)
}

pub(super) fn head(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    cloud.bucket(&call.bucket)?;
    let mut response = respond(200, "");
    set_header(&mut response, "x-amz-bucket-region", call.region());
    Ok(response)
}

pub(super) fn delete(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    cloud.delete_bucket(&call.bucket).map(|()| respond(204, ""))
}

/// The oldest region is spelled as nothing.
pub(super) fn location(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let region = cloud.bucket(&call.bucket)?.region.as_deref().unwrap_or(cloud.region());
    let region = if region == "us-east-1" { "" } else { region };
    Ok(document("LocationConstraint", |xml| xml.content(region)))
}

pub(super) fn versioning(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let versioned = cloud.bucket(&call.bucket)?.versioned;
    Ok(document("VersioningConfiguration", |xml| {
        xml.optional("Status", versioned.then_some("Enabled"));
    }))
}

pub(super) fn set_versioning(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let enabled = match call.document()?.text_of("Status") {
        Some("Enabled") => true,
        Some("Suspended") => false,
        _ => return Err(malformed_xml()),
    };
    cloud.set_versioning(&call.bucket, enabled).map(|()| respond(200, ""))
}

pub(super) fn list_objects(cloud: &mut Cloud, call: &Call) -> ApiResult<Response> {
    let query = &call.query;
    let listing = Listing {
        prefix: query.owned("prefix").unwrap_or_default(),
        delimiter: query.owned("delimiter"),
        start_after: query.owned("start-after"),
        continuation: query.owned("continuation-token"),
        max_keys: query.parsed("max-keys")?,
    };
    let page = cloud.list_objects(&call.bucket, &listing)?;
    let encoding = query.get("encoding-type");
    let encode =
        |text: &String| if encoding.is_some() { utf8_percent_encode(text, ESCAPED).to_string() } else { text.clone() };
    Ok(document("ListBucketResult", |xml| {
        xml.text("Name", &call.bucket).text("Prefix", encode(&listing.prefix)).optional("EncodingType", encoding);
        xml.optional("Delimiter", listing.delimiter.as_ref().map(encode));
        xml.optional("StartAfter", listing.start_after.as_ref().map(encode));
        xml.text("MaxKeys", listing.max_keys.unwrap_or(1000))
            .optional("ContinuationToken", listing.continuation.as_ref());
        xml.text("KeyCount", page.objects.len() + page.common_prefixes.len());
        xml.text("IsTruncated", page.next.is_some()).optional("NextContinuationToken", page.next.as_ref());
        xml.each("Contents", &page.objects, |xml, object| {
            xml.text("Key", encode(&object.key)).text("ETag", &object.etag).text("Size", object.body.len());
            // S3 keeps whole seconds.
            xml.text("LastModified", object.modified.format("%Y-%m-%dT%H:%M:%S.000Z")).text("StorageClass", "STANDARD");
        });
        xml.each("CommonPrefixes", &page.common_prefixes, |xml, prefix| {
            xml.text("Prefix", encode(prefix));
        });
    }))
}
