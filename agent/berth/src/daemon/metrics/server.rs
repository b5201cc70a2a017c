//! The port. It reads nothing but a request's method and path.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Exporter, exposition};

/// With the deadline, this keeps clients from taking the descriptors and the memory that supervision needs.
const CONNECTIONS_MAX: usize = 32;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
const REQUEST_BYTES_MAX: usize = 16 << 10;
const RETRY_GAP: Duration = Duration::from_secs(2);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Waits for as long as the port is taken.
pub(super) async fn listen(port: u16) -> TcpListener {
    let mut has_warned = false;
    loop {
        match TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await {
            Ok(listener) if has_warned => {
                info!("the metrics are served on port {port} now");
                return listener;
            }
            Ok(listener) => return listener,
            Err(_) if has_warned => {}
            Err(error) => warn!("cannot serve the metrics on port {port}: {error}; free it, or change metrics.port"),
        }
        has_warned = true;
        sleep(RETRY_GAP).await;
    }
}

pub(super) async fn serve(listener: TcpListener, exporter: Arc<Exporter>) {
    let places = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY_GAP).await;
            continue;
        };
        let exporter = exporter.clone();
        let service = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(&exporter, request.method(), request.uri().path())))
        });
        let mut http = http1::Builder::new();
        let connection =
            http.keep_alive(false).max_buf_size(REQUEST_BYTES_MAX).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = timeout(CONNECTION_DEADLINE, connection).await;
            drop(place);
        });
    }
}

fn answer(exporter: &Exporter, method: &Method, path: &str) -> Response<String> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut refusal = respond(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "this port is read-only\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    let (status, words) = match path {
        "/metrics" => match exposition::encode(exporter.scrape()) {
            Ok(text) => return respond(StatusCode::OK, exposition::CONTENT_TYPE, text),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be written".into()),
        },
        "/livez" | "/readyz" => match exporter.objection(path == "/readyz") {
            None => (StatusCode::OK, "ok".into()),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        },
        _ => (StatusCode::NOT_FOUND, "this port has /metrics, /livez and /readyz".into()),
    };
    respond(status, PLAIN_TEXT, words + "\n")
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
