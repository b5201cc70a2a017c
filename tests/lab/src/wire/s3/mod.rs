//! S3's REST protocol with path-style addresses, and the names of the S3 API Reference.

mod buckets;
mod configuration;
mod copy;
mod multipart;
mod objects;
mod payload;
mod permissions;

use berth_cloud::{ApiError, ApiResult, Caller, Cloud, Service};
use percent_encoding::percent_decode_str;

use super::params::Params;
use super::xml::{Node, Xml};
use super::{Credential, REQUEST_ID, Reply, Request, Response, header_of, set_header};

/// Headers that change what a call means, in ways that the model does not know.
const UNKNOWN_HEADERS: [&str; 5] = [
    "x-amz-write-offset-bytes",
    "x-amz-object-lock-mode",
    "x-amz-server-side-encryption-customer-key",
    "if-modified-since",
    "if-unmodified-since",
];

/// A request, with its address taken apart.
struct Call<'a> {
    request: &'a Request,
    bucket: String,
    key: String,
    query: Params,
}

type Handler = fn(&mut Cloud, &Call) -> ApiResult<Response>;

impl<'a> Call<'a> {
    fn new(request: &'a Request) -> Self {
        let path = request.uri().path().strip_prefix('/').unwrap_or_default();
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        let form = request.uri().query().unwrap_or_default().as_bytes();
        let mut query = Params::parse(form, ["InvalidArgument", "InvalidArgument", "NotImplemented"]);
        // Some SDKs name the operation in the query, where S3 ignores it.
        query.take("x-id");
        Self { request, bucket: bucket.into(), key: percent_decode_str(key).decode_utf8_lossy().into(), query }
    }

    fn header(&self, name: &str) -> Option<&'a str> {
        header_of(self.request, name)
    }

    /// The lab has one endpoint, so only the signature tells which region's the caller meant.
    fn region(&self) -> &'a str {
        Credential::of(self.request).map_or("", |credential| credential.region)
    }

    fn has(&self, parameter: &str) -> bool {
        self.query.get(parameter).is_some()
    }

    fn document(&self) -> ApiResult<Node> {
        Node::parse(&payload::read(self)?.body).ok_or_else(malformed_xml)
    }

    /// The action's name, its handler, and the query parameters that it takes.
    fn route(&self) -> (&'static str, Handler, &'static [&'static str]) {
        if let Some(route) = configuration::route(self) {
            return route;
        }
        let (method, is_copy) = (self.request.method().as_str(), self.header(copy::SOURCE).is_some());
        match (self.bucket.is_empty(), self.key.is_empty(), method) {
            (true, _, "GET") => ("ListBuckets", buckets::list, &[]),
            (_, true, "GET") if self.has("list-type") => ("ListObjectsV2", buckets::list_objects, &buckets::LISTING),
            (_, true, "GET") if self.has("location") => ("GetBucketLocation", buckets::location, &["location"]),
            (_, true, "GET") if self.has("versioning") => ("GetBucketVersioning", buckets::versioning, &["versioning"]),
            (_, true, "PUT") if self.has("versioning") => {
                ("PutBucketVersioning", buckets::set_versioning, &["versioning"])
            }
            (_, true, "PUT") => ("CreateBucket", buckets::create, &[]),
            (_, true, "HEAD") => ("HeadBucket", buckets::head, &[]),
            (_, true, "DELETE") => ("DeleteBucket", buckets::delete, &[]),
            (_, true, "POST") if self.has("delete") => ("DeleteObjects", objects::delete_many, &["delete"]),
            (_, false, "POST") if self.has("uploads") => ("CreateMultipartUpload", multipart::create, &["uploads"]),
            (_, false, "POST") if self.has("uploadId") => {
                ("CompleteMultipartUpload", multipart::complete, &["uploadId"])
            }
            (_, false, "PUT") if is_copy && self.has("uploadId") => {
                ("UploadPartCopy", copy::part, &["uploadId", "partNumber"])
            }
            (_, false, "PUT") if is_copy => ("CopyObject", copy::object, &[]),
            (_, false, "PUT") if self.has("uploadId") => ("UploadPart", multipart::upload, &["uploadId", "partNumber"]),
            (_, false, "DELETE") if self.has("uploadId") => ("AbortMultipartUpload", multipart::abort, &["uploadId"]),
            (_, false, "PUT") => ("PutObject", objects::put, &[]),
            (_, false, "GET") => ("GetObject", objects::get, &["versionId"]),
            (_, false, "HEAD") => ("HeadObject", objects::get, &["versionId"]),
            (_, false, "DELETE") => ("DeleteObject", objects::delete, &[]),
            _ => ("Unknown", |_, _| Err(not_implemented("this operation")), &[]),
        }
    }
}

pub(super) fn serve(cloud: &mut Cloud, caller: &Caller, request: &Request) -> Reply {
    let call = Call::new(request);
    let (action, handler, parameters) = call.route();
    let outcome = cloud.call(caller, Service::S3, action, |cloud| {
        // Every region answers these.
        if !matches!(action, "CreateBucket" | "GetBucketLocation") {
            cloud.check_bucket_region(&call.bucket, call.region())?;
        }
        cloud.authorize(caller, &permissions::needed(cloud, &call, action))?;
        call.query.only(parameters).map_err(|error| error.with_status(501))?;
        match UNKNOWN_HEADERS.into_iter().find(|name| call.header(name).is_some()) {
            Some(name) => Err(not_implemented(name)),
            None => handler(cloud, &call),
        }
    });
    let mut reply = Reply::new(outcome, error_response);
    // S3 API Reference, "HeadBucket": even a refusal names the bucket's region.
    if let (Some(response), Ok(bucket), "HeadBucket") = (&mut reply.response, cloud.bucket(&call.bucket), action) {
        set_header(response, "x-amz-bucket-region", bucket.region.as_deref().unwrap_or(cloud.region()));
    }
    reply
}

/// No bucket is public, so all that goes through without credentials is a PUT to a presigned URL.
pub(super) fn serve_unsigned(cloud: &mut Cloud, caller: &Caller, request: &Request) -> Reply {
    let call = Call::new(request);
    let (action, handler, _) = call.route();
    let outcome = cloud.call(caller, Service::S3, action, |cloud| {
        let (Some(signature), "PutObject") = (call.query.get("Signature"), action) else {
            return Err(ApiError::new("AccessDenied", "Access Denied").with_status(403));
        };
        let (content_type, expires) =
            (call.header("content-type").unwrap_or_default(), call.query.parse_required("Expires")?);
        cloud.check_presigned_put(&call.bucket, &call.key, content_type, expires, signature)?;
        handler(cloud, &call)
    });
    Reply::new(outcome, error_response)
}

fn not_implemented(what: &str) -> ApiError {
    ApiError::new("NotImplemented", format!("The lab does not model {what}.")).with_status(501)
}

fn malformed_xml() -> ApiError {
    ApiError::new("MalformedXML", "The XML you provided was not well-formed or did not match the schema.")
}

fn document(root: &str, fill: impl FnOnce(&mut Xml)) -> Response {
    Xml::response(200, root, "http://s3.amazonaws.com/doc/2006-03-01/", fill)
}

fn error_response(error: &ApiError) -> Response {
    let mut response = Xml::response(error.status, "Error", "", |xml| {
        xml.text("Code", error.code).text("Message", &error.message).text("RequestId", REQUEST_ID);
    });
    set_header(&mut response, "x-amz-request-id", REQUEST_ID);
    response
}
