//! What monitoring/ ships, against the metrics of a living cluster, and the two ports that give them.

use std::collections::BTreeSet;

use berth_lab::harness::{Lab, Prometheus, Setup};
use regex_lite::Regex;
use serde_json::Value;

const RULES: &str = include_str!("../../../../../monitoring/alerts.yml");
const RULE_TESTS: &str = include_str!("../../../../../monitoring/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../../../../monitoring/dashboard.json");
const PAGE: &str = include_str!("../../../../../docs/monitoring.md");

const AGENT_PORT: u16 = 2382;
const ETCD_PORT: u16 = 2381;
/// With holds of two seconds, a starved machine can set these off for a moment.
const OF_STARVATION: &str =
    "NoQuorum|Silent|AgentDown|NoFailureTolerated|MemberDown|BackupChainBroken|Waiting|AwsFailing|DiskSlow|Elections";
const SECRET: &str = "only-for-clients";

/// Each alert's name, and the text of its rule.
pub fn rules() -> impl Iterator<Item = (&'static str, &'static str)> {
    RULES.split("- alert: ").skip(1).map(|rule| rule.split_once('\n').unwrap())
}

/// With its variables filled in, as Grafana would.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
        let targets = panel["targets"].as_array().unwrap().iter().map(|target| target["expr"].as_str().unwrap());
        queries.extend(targets.map(|query| query.replace("$cluster", "lab").replace("$__rate_interval", "1m")));
    }
    assert_eq!(queries.len(), DASHBOARD.matches("\"expr\"").count());
    let (metric, label) = DASHBOARD.split_once("label_values(").unwrap().1.split_once(", ").unwrap();
    queries.push(format!("{metric}{{{}=\"lab\"}}", label.split_once(')').unwrap().0));
    queries
}

/// A rule that names a metric which nobody gives would never fire.
fn metrics_of_rules() -> BTreeSet<String> {
    let name = Regex::new(r"\b(berth|etcd)_[a-z_]+").unwrap();
    let names = name.find_iter(RULES).map(|name| name.as_str());
    names.filter(|name| !["berth_cluster", "etcd_version"].contains(name)).map(str::to_owned).collect()
}

/// The status code and the body, asked from the client host.
fn http(lab: &Lab, berth: &str, port: u16, path: &str, more: &[&str]) -> (u16, String) {
    let url = format!("http://{}:{port}{path}", lab.instance(&lab.holder(berth).unwrap()).private_ip);
    let said = lab.exec(&[&["curl", "-s", "--max-time", "60", "-w", "\n%{http_code}", &url], more].concat()).stdout;
    let (body, code) = said.rsplit_once('\n').unwrap();
    (code.parse().unwrap(), body.to_owned())
}

fn wait_for_answer(lab: &Lab, port: u16, path: &str, code: u16, text: &str) {
    lab.wait_until(&format!("{code} and {text:?} from {path} on {port}"), || {
        let answer = http(lab, "etcd-2", port, path, &[]);
        answer.0 == code && answer.1.contains(text)
    });
}

fn neither_port_gives_access_to_keys(lab: &Lab) {
    lab.wait_until("a write", || lab.etcdctl(&["put", SECRET, SECRET]).succeeded());
    let range = ["-d", r#"{"key": "AA==", "range_end": "AA=="}"#];
    for (port, refusal) in [(ETCD_PORT, 404), (AGENT_PORT, 405)] {
        let (code, metrics) = http(lab, "etcd-2", port, "/metrics", &[]);
        assert!(code == 200 && !metrics.contains(SECRET), "{code} {metrics}");
        assert_eq!(http(lab, "etcd-2", port, "/v3/kv/range", &range).0, refusal);
        assert_eq!(http(lab, "etcd-2", port, "/v2/keys/", &[]).0, 404);
        lab.on("etcd-2", &format!("etcdctl version; ! etcdctl --endpoints http://127.0.0.1:{port} get {SECRET}")).ok();
    }
    // So it was not the requests that were wrong.
    let tls = "--cacert $ETCDCTL_CACERT --cert $ETCDCTL_CERT --key $ETCDCTL_KEY";
    let keys = lab.sh(&format!("curl -fsS {tls} ${{ETCDCTL_ENDPOINTS%%,*}}/v3/kv/range -d '{}'", range[1])).ok();
    assert!(keys.contains("\"kvs\""), "{keys}");
    wait_for_answer(lab, ETCD_PORT, "/health", 200, "true");
}

/// Causes what an idle cluster has no series for.
fn give_every_panel_something(lab: &Lab, prometheus: &Prometheus<'_>) {
    lab.berth(&["backup", "verify"]).ok();
    // Some are refused at any moment at which a member is slow.
    for line in ["defrag etcd-2 --yes", "pause --for 1h", "member replace etcd-2 --yes --no-wait --no-backup"] {
        lab.wait_healthy();
        lab.wait_until(line, || lab.berth(&Vec::from_iter(line.split(' '))).succeeded());
    }
    prometheus.wait_value(r#"max(berth_waiting{reason="paused"})"#, 1.0);
    prometheus.wait_firing("BerthPaused");
}

fn the_port_follows_a_reload_and_waits_while_it_is_taken(lab: &Lab) {
    let pids = || ["berth", "berth-etcd"].map(|unit| lab.pid_of("etcd-2", unit));
    let before = pids();
    let reload = |line: &str| {
        lab.on("etcd-2", &format!("echo '{line}' >/etc/berth/config.d/99-test.toml; systemctl reload berth")).ok()
    };
    reload("healing.fence_interval = \"11m\"");
    wait_for_answer(lab, AGENT_PORT, "/readyz", 200, "ok");

    // A socket unit listens, and starts its service only when someone connects.
    let units = "cd /run/systemd/system; printf '[Socket]\\nListenStream=0.0.0.0:9382\\n' >taker.socket
        printf '[Service]\\nExecStart=/bin/sleep infinity\\n' >taker.service; systemctl daemon-reload";
    lab.on("etcd-2", &format!("{units}; systemctl start taker.socket")).ok();
    reload("metrics.port = 9382");
    lab.wait_for_log("etcd-2", "cannot serve the metrics on port 9382");
    lab.berth(&["status", "--wait", "5m"]).ok();
    lab.on("etcd-2", "systemctl stop taker.socket; ! curl -s localhost:2382/livez").ok();
    lab.wait_until("the new port", || lab.on("etcd-2", "curl -fsS localhost:9382/readyz").succeeded());
    assert_eq!(pids(), before);
}

#[test]
#[ignore = "long: tests/run --full"]
fn an_idle_cluster_raises_no_alert_and_every_query_of_the_dashboard_finds_live_metrics() {
    let lab = Setup::new().set("backup.upkeep_interval", "2s").set("healing.report_interval", "2s").up();
    let prometheus = lab.prometheus();
    for job in ["berth", "berth-etcd"] {
        prometheus.wait_value(&format!(r#"sum(up{{job="{job}", berth_cluster="lab"}})"#), 3.0);
    }
    prometheus.wait_value("count(berth_certificate_expiry_timestamp_seconds{role=~'.+_ca'})", 6.0);
    prometheus.wait_value("count(berth_backup_unproven_seconds)", 3.0);
    prometheus.wait_value("sum(berth_failures_tolerated)", 3.0);
    prometheus.wait_value("sum(berth_member_leader)", 1.0);
    // The rule for the backups looks one window back.
    prometheus.wait_value("count(berth_member_revision offset 20s)", 3.0);
    prometheus.wait_quiet();
    let fired = format!(r#"count_over_time(ALERTS{{alertstate="firing", alertname!~"Berth({OF_STARVATION})"}}[1h])"#);
    assert!(prometheus.query(&fired).is_empty(), "an alert has fired");
    wait_for_answer(&lab, AGENT_PORT, "/readyz", 200, "ok");
    neither_port_gives_access_to_keys(&lab);

    give_every_panel_something(&lab, &prometheus);
    for query in dashboard_queries().into_iter().chain(metrics_of_rules()) {
        lab.wait_until(&format!("data for {query}"), || !prometheus.query(&query).is_empty());
    }
    lab.berth(&["request", "cancel", "--yes"]).ok();
    lab.berth(&["resume"]).ok();
    prometheus.wait_cleared("BerthPaused");

    // Without quorum the agent lives, and its member is not ready.
    let peers = "systemctl kill --signal STOP berth-etcd";
    ["etcd-0", "etcd-1"].iter().for_each(|berth| drop(lab.on(berth, peers).ok()));
    wait_for_answer(&lab, AGENT_PORT, "/readyz", 503, "no_quorum");
    wait_for_answer(&lab, AGENT_PORT, "/livez", 200, "ok");
    wait_for_answer(
        &lab,
        AGENT_PORT,
        "/metrics",
        200,
        r#"berth_waiting{berth="etcd-2",reason="no_quorum",blocking="true"} 1"#,
    );
    ["etcd-0", "etcd-1"].iter().for_each(|berth| drop(lab.on(berth, &peers.replace("STOP", "CONT")).ok()));

    the_port_follows_a_reload_and_waits_while_it_is_taken(&lab);
}

#[test]
fn every_alert_has_a_test_in_which_it_fires_and_clears_and_a_row_in_the_manual() {
    for (alert, rule) in rules() {
        let tests = RULE_TESTS.split("  - name: ").filter(|test| test.contains(&format!("alertname=\"{alert}\"")));
        let fires_and_clears = |test: &str| {
            let fires =
                Vec::from_iter(test.lines().filter(|it| it.contains("{eval_time")).map(|it| it.contains("exp_")));
            fires.contains(&true) && fires.last() == Some(&false)
        };
        assert!(tests.into_iter().any(fires_and_clears), "monitoring/alerts.test.yml does not test {alert}");

        let field = |name| rule.lines().find_map(|line| line.trim().strip_prefix(name));
        let level = field("labels: {severity: ").unwrap().trim_end_matches('}');
        let row = format!("| `{alert}` | {level} | {} |", field("for: ").unwrap_or("0"));
        assert!(PAGE.contains(&row), "docs/monitoring.md has no row that starts with {row}");
    }
}
