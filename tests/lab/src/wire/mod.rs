//! AWS's wire protocols over the model, as functions from a request to a reply. The servers are elsewhere.
//!
//! One endpoint serves every API. Signatures are not verified: the credential scope only picks the service, and the
//! access key the caller, whose policies then decide.
//! An action or a parameter that the model does not know is refused, never ignored.

mod autoscaling;
mod cloudformation;
mod cloudwatch;
mod ec2;
mod imds;
mod params;
mod permissions;
mod query;
mod route53;
mod s3;
mod xml;

use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use berth_cloud::{ApiError, CallError, Caller, Cloud, Outcome, Service, Time};

pub use imds::metadata;

pub type Request = axum::http::Request<Bytes>;
pub type Response = axum::http::Response<Bytes>;

/// What to do once `delay` has passed: send the response, or close the connection if there is none.
#[derive(Debug)]
pub struct Reply {
    pub delay: Duration,
    pub response: Option<Response>,
}

/// Answers a call to any service. `source` is the caller, unless the access key is an instance's or a role's.
pub fn api(cloud: &mut Cloud, source: &Caller, request: &Request) -> Reply {
    let credential = Credential::of(request);
    let holder = credential.as_ref().and_then(|credential| cloud.holder_of_access_key(credential.access_key));
    let caller = holder.unwrap_or_else(|| source.clone());
    let mut reply = match credential.map(|credential| credential.service.parse().map_err(|_| credential.service)) {
        None => s3::serve_unsigned(cloud, &caller, request),
        Some(Ok(Service::S3)) => s3::serve(cloud, &caller, request),
        Some(Ok(Service::Route53)) => route53::serve(cloud, &caller, request),
        Some(Ok(Service::CloudWatch)) => cloudwatch::serve(cloud, &caller, request),
        Some(Ok(service)) => query::serve(cloud, &caller, service, request),
        Some(Err(name)) => {
            let error = ApiError::new("InvalidAction", format!("The lab has no service named {name}."));
            Reply { delay: Duration::ZERO, response: Some(query::error_response(&error)) }
        }
    };
    if let Some(response) = &mut reply.response {
        finish(response, request, cloud.now());
    }
    reply
}

/// IAM User Guide, "Authentication methods": `Credential=KEY/DATE/REGION/SERVICE/aws4_request`.
struct Credential<'a> {
    access_key: &'a str,
    region: &'a str,
    service: &'a str,
}

impl<'a> Credential<'a> {
    fn of(request: &'a Request) -> Option<Self> {
        let (_, scope) = header_of(request, "authorization")?.split_once("Credential=")?;
        let mut fields = scope.split('/');
        Some(Self { access_key: fields.next()?, region: fields.nth(1)?, service: fields.next()? })
    }
}

impl Reply {
    fn new(outcome: Outcome<Response>, render_error: impl FnOnce(&ApiError) -> Response) -> Self {
        let response = match outcome.result {
            Ok(response) => Some(response),
            Err(CallError::Api(error)) => Some(render_error(&error)),
            Err(CallError::NoReply) => None,
        };
        Self { delay: outcome.delay, response }
    }
}

/// The model has no use for request IDs, but clients expect one.
const REQUEST_ID: &str = "00000000-0000-0000-0000-000000000000";

fn finish(response: &mut Response, request: &Request, now: Time) {
    set_header(response, "date", http_date(now));
    if request.method() == Method::HEAD {
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
}

fn http_date(time: Time) -> String {
    time.format("%a, %d %b %Y %H:%M:%S GMT")
}

fn header_of<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn respond(status: u16, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

/// Every name and value given here is the model's own or came in a header, so none fails to parse.
fn set_header(response: &mut Response, name: &str, value: impl AsRef<str>) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.as_ref())) {
        response.headers_mut().insert(name, value);
    }
}

/// Splits off one page. A token is the number of items before its page.
fn page<T>(mut items: Vec<T>, token: Option<usize>, size: usize) -> (Vec<T>, Option<usize>) {
    let start = token.unwrap_or(0).min(items.len());
    let end = start.saturating_add(size);
    let next = (end < items.len()).then_some(end);
    items.truncate(end);
    (items.split_off(start), next)
}
