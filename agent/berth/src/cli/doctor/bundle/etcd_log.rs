//! etcd logs slow requests with their keys, users' names, and its own flags. Only what is listed here is passed on.

use serde_json::{Map, Value};

pub(super) const WITHHELD: &str = "[lines that are not JSON]";

/// Those of its fields of text that hold a duration, an ID, a version or a peer's address.
const FIELDS: [&str; 14] = [
    "caller",
    "cluster-id",
    "cluster-version",
    "duration",
    "etcd-version",
    "exceeded-duration",
    "expected-duration",
    "heartbeat-interval",
    "local-member-id",
    "member-id",
    "remote-addr",
    "remote-peer-id",
    "to",
    "took",
];

/// What an error may be said to contain.
const CAUSES: [&str; 24] = [
    "address already in use",
    "bad certificate",
    "certificate has expired",
    "certificate is valid for",
    "cluster ID mismatch",
    "connection refused",
    "connection reset",
    "context canceled",
    "context deadline exceeded",
    "crc mismatch",
    "database space exceeded",
    "didn't provide a certificate",
    "EOF",
    "i/o timeout",
    "input/output error",
    "leader changed",
    "no route to host",
    "no space left on device",
    "no such host",
    "permanently removed",
    "permission denied",
    "request timed out",
    "too many open files",
    "unknown authority",
];

/// A message is a constant, but for those of raft, gRPC and the tracer. Whatever they quote begins with one of these.
const QUOTES: [&str; 6] = ["\"", "'", "{", "key:", "value:", " /"];

pub(super) fn harmless_part(line: &str) -> String {
    let Ok(fields) = serde_json::from_str::<Map<String, Value>>(line) else { return WITHHELD.to_owned() };
    let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default();
    let message = match QUOTES.iter().filter_map(|quote| text("msg").find(quote)).min() {
        Some(end) => format!("{}...", &text("msg")[..end]),
        None => text("msg").to_owned(),
    };
    let mut words = vec![text("level").to_owned(), message];
    for (name, value) in &fields {
        match value {
            Value::Bool(_) | Value::Number(_) => words.push(format!("{name}={value}")),
            Value::String(text) if FIELDS.contains(&name.as_str()) => words.push(format!("{name}={text}")),
            _ => {}
        }
    }
    words.extend(CAUSES.iter().filter(|cause| text("error").contains(*cause)).map(|cause| format!("error={cause:?}")));
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_request_keeps_its_time_and_loses_its_key() {
        let line = r#"{"level":"warn","msg":"apply request took too long","took":"1.2s","size":7,
            "request":"key:\"/registry/secrets/db\"","error":"context canceled at /registry/secrets/db"}"#;
        let part = harmless_part(line);
        let mut words = Vec::from_iter(part.strip_prefix("warn apply request took too long ").unwrap().splitn(3, ' '));
        words.sort_unstable();
        assert_eq!(words, ["error=\"context canceled\"", "size=7", "took=1.2s"]);
        assert_eq!(harmless_part(r#"{"level":"info","msg":"trace[1] range key:/a"}"#), "info trace[1] range ...");
        assert_eq!(harmless_part("panic: key /registry/secrets/db"), WITHHELD);
    }
}
