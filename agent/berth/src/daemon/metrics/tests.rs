use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::{Duration, Instant};

use berth_core::plan::Blocker;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::table::GROUPS;
use super::*;
use crate::pki::Validity;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/metrics.md");
const REWRITE: &str = "BERTH_UPDATE_DOCS=1 tests/run --lib daemon::metrics";

/// Of a follower among three that serve, with `changes` made to its report.
fn vitals(changes: Value) -> Vitals {
    let peer = |id| json!({"id": id, "berth": null, "learner": false, "serving": true});
    let mut report = json!({"format": 1, "instance": "i-1", "zone": "eu-west-1a", "agent_version": "0.1.0",
        "written": "2030-01-01T00:00:10Z", "interval_ms": 5000, "berth": "etcd-1", "wants": [], "leaving": false,
        "member": {"id": "a", "cluster_id": "c", "role": "follower", "serving": true, "etcd": "3.5.16",
            "revision": 20, "applied_index": 30, "db_bytes": 4096},
        "peers": [peer("a"), peer("b"), peer("c")], "notices": []});
    report.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let (report, now) = (serde_json::from_value(report).unwrap(), Instant::now());
    Vitals { report, record: None, taken: now, phase_since: now, volumes: None, history: Default::default() }
}

fn hung() -> Vitals {
    Vitals { taken: Instant::now() - Duration::from_secs(31), ..vitals(json!({})) }
}

/// Each series with its value.
fn series(vitals: Option<Vitals>, findings: Findings) -> BTreeMap<String, f64> {
    let text = exposition::encode(Scrape { vitals, findings, calls: BTreeMap::new() }).unwrap();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
    let pairs = lines.iter().map(|line| line.rsplit_once(' ').unwrap());
    let series = BTreeMap::from_iter(pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap())));
    assert_eq!(series.len(), lines.len(), "a series comes twice:\n{text}");
    series
}

fn value(changes: Value, metric: &str) -> Option<f64> {
    series(Some(vitals(changes)), Findings::default()).get(&format!("{metric}{{berth=\"etcd-1\"}}")).copied()
}

#[test]
fn only_voters_that_are_known_to_serve_count_towards_the_failures_tolerated() {
    let tolerated = |peers: &[(bool, Option<bool>)]| {
        let peers = peers.iter().map(|(learner, serving)| json!({"id": "a", "learner": learner, "serving": serving}));
        value(json!({"peers": Vec::from_iter(peers)}), "berth_failures_tolerated")
    };
    let (up, down, untried, learner) = ((false, Some(true)), (false, Some(false)), (false, None), (true, Some(true)));
    assert_eq!(tolerated(&[up, up, up]), Some(1.0));
    assert_eq!(tolerated(&[up, up, untried, learner]), Some(0.0));
    assert_eq!(tolerated(&[up, up, up, up, down]), Some(1.0));
    assert_eq!(tolerated(&[up, up, up, down]), Some(0.0));
    assert_eq!(tolerated(&[]), None);
}

#[test]
fn the_backups_lag_is_the_writers_and_unknown_without_a_chain() {
    let backup = |writer: Value| json!({"backup": {"enabled": true, "writer": writer}});
    let writing = backup(json!({"saved_revision": 17, "complete_until": "2030-01-01T00:00:04Z"}));
    assert_eq!(value(writing.clone(), "berth_backup_unsaved_revisions"), Some(3.0));
    assert_eq!(value(writing, "berth_backup_lag_seconds"), Some(6.0));
    assert_eq!(value(backup(json!({"saved_revision": 17})), "berth_backup_lag_seconds"), None);
    assert_eq!(value(backup(Value::Null), "berth_backup_unsaved_revisions"), None);
}

#[test]
fn every_wait_shows_once_by_its_code_and_never_by_its_message() {
    let reason = |code, message| json!({"code": code, "message": message});
    let vitals = vitals(json!({"waiting": reason("no_quorum", "words"),
        "notices": [reason("failed", "words"), reason("failed", "other words")],
        "backup": {"proof": {"trouble": reason("proof_failed", "words")}}}));
    let series = series(Some(vitals), Findings::default());
    let waits = series.keys().filter_map(|name| name.strip_prefix("berth_waiting{berth=\"etcd-1\",reason="));
    assert_eq!(
        Vec::from_iter(waits),
        [r#""failed",blocking="false"}"#, r#""no_quorum",blocking="true"}"#, r#""proof_failed",blocking="false"}"#]
    );
}

#[test]
fn a_clients_name_stays_within_its_label() {
    let validity = Validity { from: Timestamp::UNIX_EPOCH, until: Timestamp::from_second(60).unwrap() };
    let findings = Findings { clients: vec![("a\"} 1\nup{b=\"\\".to_owned(), validity)], ..Findings::default() };
    let name = r#"berth_certificate_lifetime_seconds{berth="etcd-1",role="client",name="a\"} 1\nup{b=\"\\"}"#;
    assert_eq!(series(Some(vitals(json!({}))), findings)[name], 60.0);
}

#[test]
fn a_loop_that_hangs_says_nothing_more_of_its_member() {
    let series = series(Some(hung()), Findings::default());
    let names = Vec::from_iter(series.keys().map(|name| name.split_once('{').unwrap().0));
    assert_eq!(names, ["berth_agent_heartbeat_timestamp_seconds", "berth_agent_info", "berth_agent_live"]);
    assert_eq!(series["berth_agent_live{berth=\"etcd-1\"}"], 0.0);
}

#[tokio::test]
async fn the_health_checks_follow_the_loop_and_idle_connections_do_not_block_them() {
    let (sender, listener) = (watch::Sender::new(None), server::listen(0).await);
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(server::serve(listener, Exporter::start(None, sender.subscribe())));
    let _idle = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let url = |path| format!("http://127.0.0.1:{port}{path}");
    let get = async |path| {
        let answer = client.get(url(path)).send().await.unwrap();
        format!("{} {}", answer.status().as_u16(), answer.text().await.unwrap().trim())
    };

    let waiting = json!({"member": null, "waiting": {"code": "etcd_exited", "message": "words"}});
    let stopped = "503 the agent's loop has stopped";
    for (vitals, live, ready) in [
        (None, "200 ok", "503 starting"),
        (Some(vitals(waiting)), "200 ok", "503 holding: etcd_exited"),
        (Some(vitals(json!({}))), "200 ok", "200 ok"),
        (Some(hung()), stopped, stopped),
    ] {
        sender.send_replace(vitals);
        assert_eq!([get("/livez").await, get("/readyz?verbose").await], [live, ready]);
        assert!(get("/metrics").await.ends_with("# EOF"));
    }
    assert!(get("/").await.starts_with("404"));
    assert_eq!(client.post(url("/metrics")).send().await.unwrap().status(), 405);
}

fn reference() -> Result<String, std::fmt::Error> {
    let mut page = format!(
        "# Metrics\n\n<!-- Generated from the agent's table of metrics. To rewrite it: {REWRITE} -->\n\n\
         The agent gives these at `/metrics` on port 2382. [Monitoring](monitoring.md) has the alerts and the dashboard.\n\n\
         - What is not known is left out, and never shown as 0.\n\
         - Every series has the label `berth` while its instance holds one.\n\
         - A name that ends in `_total` is a counter, which starts anew at a restart or a reload. The rest are gauges.\n\
         - The certificates, the proofs and the damaged objects are looked up after a scrape, and show from\n  \
           the next one on. The bucket is read for that every five minutes, or every `backup.upkeep_interval` if that is less.\n"
    );
    for (title, metrics) in GROUPS {
        writeln!(page, "\n## {title}\n\n| Metric | Labels | Meaning |\n|---|---|---|")?;
        for metric in *metrics {
            let labels = Vec::from_iter(metric.labels.iter().map(|label| format!(" `{label}`"))).join(",");
            writeln!(page, "| `{}` |{labels} | {} |", metric.name, metric.help)?;
        }
    }
    page += "\n## Reasons to wait\n\n\
        These are the values of `reason`, with the message that the log and `berth status` show. The backups add\n\
        `backup_failing`, `backup_copy_failing` and the [notices of a proof](backups.md#proof).\n\n\
        | Reason | Message |\n|---|---|\n";
    let field = regex_lite::Regex::new(r"\{(\w+)[^}]*\}").unwrap();
    for (code, pattern) in Blocker::PATTERNS {
        writeln!(
            page,
            "| `{code}` | {} |",
            field.replace_all(pattern, |it: &regex_lite::Captures| it[1].to_uppercase())
        )?;
    }
    Ok(page)
}

#[test]
fn the_reference_is_current_and_names_each_metric_once() {
    let names = Vec::from_iter(GROUPS.iter().flat_map(|(_, metrics)| *metrics).map(|metric| metric.name));
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
    let page = reference().unwrap();
    if std::env::var_os("BERTH_UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).is_ok_and(|it| it == page), "docs/metrics.md is stale; run: {REWRITE}");
}
