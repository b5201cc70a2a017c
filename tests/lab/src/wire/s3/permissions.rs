//! S3 User Guide, "Required permissions for Amazon S3 API operations".

use berth_cloud::{Access, Cloud, Service};

use super::Call;

const KEY_HEADER: &str = "x-amz-server-side-encryption-aws-kms-key-id";

pub(super) fn needed(cloud: &Cloud, call: &Call, action: &str) -> Vec<Access> {
    [to_objects(cloud, call, action), to_key(cloud, call, action), to_source(cloud, call)].concat()
}

/// A copy reads its source as a GET would.
fn to_source(cloud: &Cloud, call: &Call) -> Vec<Access> {
    let Some((bucket, key)) = super::copy::source_name(call) else { return Vec::new() };
    let source = Call { bucket, key, ..Call::new(call.request) };
    [to_objects(cloud, &source, "GetObject"), to_key(cloud, &source, "GetObject")].concat()
}

/// S3 User Guide, "Using server-side encryption with AWS KMS keys": a write needs `GenerateDataKey`, a read `Decrypt`,
/// and a multipart upload both. Only a key that a write has named counts, since the model has no default encryption.
fn to_key(cloud: &Cloud, call: &Call, action: &str) -> Vec<Access> {
    let named =
        |headers: &[(String, String)]| headers.iter().find(|(name, _)| name == KEY_HEADER).map(|it| it.1.clone());
    let (key, needs) = match action {
        "PutObject" | "CopyObject" | "CreateMultipartUpload" => {
            (call.header(KEY_HEADER).map(str::to_owned), "GenerateDataKey")
        }
        "UploadPart" | "UploadPartCopy" | "CompleteMultipartUpload" => {
            let upload = cloud.bucket(&call.bucket).ok().zip(call.query.get("uploadId"));
            (upload.and_then(|(bucket, id)| named(bucket.upload_headers(id)?)), "Decrypt")
        }
        "GetObject" => {
            (cloud.get_object(&call.bucket, &call.key).ok().and_then(|it| named(&it.attributes.headers)), "Decrypt")
        }
        _ => return Vec::new(),
    };
    key.iter().map(|key| Access::to_key(Service::S3, call.region(), needs, key)).collect()
}

fn to_objects(cloud: &Cloud, call: &Call, action: &str) -> Vec<Access> {
    let on = |permission: &str, key: &str| {
        let slash = if key.is_empty() { "" } else { "/" };
        Access::new(Service::S3, permission, format!("arn:{}:s3:::{}{slash}{key}", cloud.partition(), call.bucket))
    };
    let version = if call.has("versionId") { "Version" } else { "" };
    let mut accesses = match action {
        "ListBuckets" => vec![Access::new(Service::S3, "ListAllMyBuckets", "*")],
        "ListObjectsV2" | "HeadBucket" => vec![on("ListBucket", "").with("s3:prefix", call.query.get("prefix"))],
        "GetObject" | "HeadObject" => {
            // Only who may list is told that a key is missing. AWS does not document that this check has a prefix.
            let is_missing = cloud.get_object(&call.bucket, &call.key).is_err_and(|error| error.code == "NoSuchKey");
            let to_read = on(&format!("GetObject{version}"), &call.key);
            return [to_read].into_iter().chain(is_missing.then(|| on("ListBucket", ""))).collect();
        }
        "DeleteObject" => vec![on(&format!("DeleteObject{version}"), &call.key)],
        // S3 User Guide, "Enforce conditional writes on Amazon S3 buckets".
        "PutObject" | "CompleteMultipartUpload" | "CopyObject" => {
            vec![on("PutObject", &call.key).with("s3:if-none-match", call.header("if-none-match"))]
        }
        "CreateMultipartUpload" | "UploadPart" | "UploadPartCopy" => vec![on("PutObject", &call.key)],
        // S3 would refuse key by key. A body that does not parse deletes nothing.
        "DeleteObjects" => (call.document().iter().flat_map(|root| &root.children))
            .filter_map(|object| {
                let version = if object.child("VersionId").is_some() { "Version" } else { "" };
                Some(on(&format!("DeleteObject{version}"), object.text_of("Key")?))
            })
            .collect(),
        _ => vec![on(super::configuration::permission(action), &call.key)],
    };
    // S3 User Guide, "How to prevent object overwrites with conditional writes".
    accesses.extend(call.header("if-match").map(|_| on("GetObject", &call.key)));
    accesses
}
