//! S3's calls, on keys relative to the cluster's folder.

use std::env;
use std::sync::{Arc, Mutex, PoisonError};

use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::{DateTime, DateTimeFormat};
use berth_core::model::{Etag, Fault, FaultKind};
use jiff::Timestamp;
use tokio::time::timeout;

use crate::aws::fault::{During, Failure, incomplete};
use crate::aws::{ATTEMPT_TIMEOUT, read_body};

const GET: &str = "s3:GetObject";
const LIST: &str = "s3:ListBucket";
const NO_SUCH_KEY: &str = "NoSuchKey";

/// At a thousand keys a page.
const PAGES_MAX: usize = 100;

#[derive(Clone)]
pub(super) struct Objects {
    pub(super) client: Client,
    pub(super) bucket: Arc<str>,
    root: Arc<str>,
    pub(super) kms_key: Option<Arc<str>>,
}

pub(super) struct Object {
    pub bytes: Vec<u8>,
    pub etag: Etag,
    pub modified: Timestamp,
}

pub(super) struct Entry {
    pub key: String,
    pub bytes: usize,
    pub etag: Etag,
    pub modified: Timestamp,
}

pub(super) struct Listing {
    pub entries: Vec<Entry>,
    /// S3's clock when it answered.
    pub date: Option<Timestamp>,
}

pub(super) enum Expect {
    Anything,
    Absent,
    Version(Etag),
}

impl Objects {
    pub(super) fn new(sdk: &SdkConfig, bucket: &str, root: &str) -> Self {
        // Only AWS's own endpoints have a DNS name for every bucket.
        let custom_endpoint = sdk.endpoint_url().is_some() || env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let config = aws_sdk_s3::config::Builder::from(sdk).force_path_style(custom_endpoint);
        Self { client: Client::from_conf(config.build()), bucket: bucket.into(), root: root.into(), kms_key: None }
    }

    pub(super) fn url(&self, key: &str) -> String {
        format!("s3://{}/{}", self.bucket, self.full(key))
    }

    /// `None` only when S3 says `NoSuchKey`. The body is still to be read.
    pub(super) async fn open(&self, key: &str) -> Result<Option<GetObjectOutput>, Fault> {
        match self.client.get_object().bucket(&*self.bucket).key(self.full(key)).send().await.during(GET) {
            Err(failure) if failure.is(NO_SUCH_KEY) => Ok(None),
            answer => answer.map(Some).map_err(|failure| self.fault(key, failure)),
        }
    }

    /// Reading stops once it is past `bytes_max`.
    pub(super) async fn get(&self, key: &str, bytes_max: usize) -> Result<Option<Object>, Fault> {
        let Some(answer) = self.open(key).await? else { return Ok(None) };
        let etag = answer.e_tag().ok_or_else(|| incomplete(GET, "ETag"))?.into();
        let modified = timestamp(answer.last_modified()).ok_or_else(|| incomplete(GET, "time"))?;
        let bytes =
            timeout(ATTEMPT_TIMEOUT, read_body(answer.body, bytes_max)).await.unwrap_or(Err("timed out".into()));
        let bytes =
            bytes.map_err(|cause| Fault::new(FaultKind::Undecided, GET, format!("{}: {cause}", self.url(key))))?;
        Ok(Some(Object { bytes, etag, modified }))
    }

    pub(super) async fn put(&self, key: &str, bytes: Vec<u8>, expect: Expect) -> Result<(), Fault> {
        let call = self.client.put_object().bucket(&*self.bucket).key(self.full(key));
        let call =
            call.set_content_type(key.ends_with(".json").then(|| "application/json".to_owned())).body(bytes.into());
        let call = match expect {
            Expect::Anything => call,
            Expect::Absent => call.if_none_match("*"),
            Expect::Version(etag) => call.if_match(etag.as_str()),
        };
        call.send().await.during("s3:PutObject").map(drop).map_err(|failure| self.fault(key, failure))
    }

    pub(super) async fn delete(&self, key: &str, expect: Option<&Etag>) -> Result<(), Fault> {
        let call = self.client.delete_object().bucket(&*self.bucket).key(self.full(key));
        match call.set_if_match(expect.map(Etag::to_string)).send().await.during("s3:DeleteObject") {
            Err(failure) if !failure.is(NO_SUCH_KEY) => Err(self.fault(key, failure)),
            _ => Ok(()),
        }
    }

    pub(super) async fn any_under(&self, folder: &str) -> Result<bool, Fault> {
        Ok(!self.list_some(folder, Some(1), PAGES_MAX).await?.entries.is_empty())
    }

    pub(super) async fn list(&self, folder: &str) -> Result<Listing, Fault> {
        self.list_some(folder, None, PAGES_MAX).await
    }

    pub(super) async fn list_some(
        &self,
        folder: &str,
        enough: Option<u16>,
        pages_max: usize,
    ) -> Result<Listing, Fault> {
        self.list_after(folder, None, enough, pages_max).await
    }

    /// A page may be short, or even empty, and not be the last.
    pub(super) async fn list_after(
        &self,
        folder: &str,
        after: Option<String>,
        enough: Option<u16>,
        pages_max: usize,
    ) -> Result<Listing, Fault> {
        let (clock, mut entries, mut token) = (Clock::default(), Vec::new(), None);
        for _ in 0..pages_max {
            let call = self.client.list_objects_v2().bucket(&*self.bucket).prefix(self.full(folder));
            let call = call.set_max_keys(enough.map(i32::from)).set_continuation_token(token);
            let call = call.set_start_after(after.as_deref().map(|key| self.full(key)));
            let page = call.customize().interceptor(clock.clone()).send().await;
            let page = page.during(LIST).map_err(|failure| self.fault(folder, failure))?;
            for raw in page.contents() {
                entries.push(self.entry(raw).ok_or_else(|| incomplete(LIST, "key, size, ETag or time"))?);
            }
            token = page.next_continuation_token;
            if token.is_none() || enough.is_some_and(|enough| entries.len() >= enough.into()) {
                return Ok(Listing { entries, date: clock.read() });
            }
        }
        let detail = format!("{} holds too many objects; delete those that are not Berth's", self.url(folder));
        Err(Fault::new(FaultKind::Refused, LIST, detail))
    }

    fn entry(&self, raw: &aws_sdk_s3::types::Object) -> Option<Entry> {
        let key = raw.key()?.strip_prefix(&*self.root)?.to_owned();
        let bytes = raw.size()?.try_into().unwrap_or(usize::MAX);
        Some(Entry { key, bytes, etag: raw.e_tag()?.into(), modified: timestamp(raw.last_modified())? })
    }

    pub(super) fn full(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    pub(super) fn fault(&self, key: &str, failure: Failure) -> Fault {
        // A read never brings this code here, and a write gets it only when the version that it expects is gone.
        let kind = if failure.is(NO_SUCH_KEY) { FaultKind::Conflict } else { failure.fault.kind };
        Fault::new(kind, failure.fault.action, format!("{}: {}", self.url(key), failure.fault.detail))
    }
}

fn timestamp(time: Option<&DateTime>) -> Option<Timestamp> {
    Timestamp::from_nanosecond(time?.as_nanos()).ok()
}

/// Keeps the `Date` header, which the SDK's answers leave out.
#[derive(Clone, Debug, Default)]
struct Clock(Arc<Mutex<Option<Timestamp>>>);

impl Clock {
    fn read(&self) -> Option<Timestamp> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "Clock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let header = context.response().headers().get("date");
        let date = header.and_then(|text| DateTime::from_str(text, DateTimeFormat::HttpDate).ok());
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = timestamp(date.as_ref());
        Ok(())
    }
}
