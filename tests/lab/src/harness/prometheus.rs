//! A real Prometheus on the client host, with the shipped scrape config and rules. It finds the instances through the
//! lab's EC2. Only the durations are rewritten, so that what takes minutes takes seconds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::etcd::as_client;
use super::{Lab, Running, must, poll};
use crate::kernel::on_own_thread;
use crate::place::SERVICES_IP;

/// Where tests/setup puts it.
const PROGRAM: &str = "/var/cache/berth/prometheus/prometheus";
const CONFIG: &str = include_str!("../../assets/monitoring/prometheus.yml");
const RULES: &str = include_str!("../../assets/monitoring/alerts.yml");
const ADDRESS: &str = "127.0.0.1:9090";
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

const INTERVAL: &str = "2s";
const HOLD: &str = "2s";
/// Twice an agent's longest back-off, so that it always holds a failed call.
const WINDOW: &str = "20s";

/// They measure the machine that the lab shares with other work.
const OF_SPEED: [&str; 2] = ["BerthDiskSlow", "BerthElections"];

/// It ends when this value is dropped.
pub struct Prometheus<'a> {
    lab: &'a Lab,
    _server: Running,
    /// What fired before this is not counted.
    since: Mutex<Timestamp>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    name: String,
    /// `inactive`, `pending` or `firing`.
    state: String,
    health: String,
    last_evaluation: Timestamp,
    alerts: Vec<Value>,
}

impl Lab {
    /// Starts Prometheus, and waits until it hears the agents and no alert is pending or firing.
    #[track_caller]
    pub fn prometheus(&self) -> Prometheus<'_> {
        let directory = must(self.configure_prometheus());
        let at = |name: &str| directory.join(name).display().to_string();
        let script = format!(
            "exec {PROGRAM} --config.file={} --storage.tsdb.path={} --web.listen-address={ADDRESS} 2>{}",
            at("prometheus.yml"),
            at("data"),
            at("log")
        );
        let mut server = self.spawn(&["bash", "-c", &script]);
        self.wait_until("Prometheus to start", || {
            assert!(
                server.is_running(),
                "Prometheus ended: {}",
                std::fs::read_to_string(at("log")).unwrap_or_default()
            );
            self.ask_prometheus("rules", &[]).is_ok()
        });
        let since = Mutex::new(Timestamp::now());
        let prometheus = Prometheus { lab: self, _server: server, since };
        prometheus.wait_quiet();
        prometheus
    }

    fn configure_prometheus(&self) -> Result<PathBuf> {
        ensure!(Path::new(PROGRAM).exists(), "there is no {PROGRAM}. Run tests/setup");
        let place = format!("${{1}}- region: {}\n${{1}}  endpoint: http://{SERVICES_IP}", self.spec.cloud.region);
        let config =
            rewrite(CONFIG, &[(r"( +)- region: \S+", &place), (r"(_interval:) \S+", &format!("$1 {INTERVAL}"))])?;
        let rules = rewrite(
            RULES,
            &[(r"( for:) \w+", &format!("$1 {HOLD}")), (r"(\[|offset )\d+[mhd]\b", &format!("${{1}}{WINDOW}"))],
        )?;
        // It goes with the lab.
        let directory = tempfile::TempDir::with_prefix_in("prometheus-", self.control.dir.client())?.keep();
        std::fs::write(directory.join("prometheus.yml"), config)?;
        std::fs::write(directory.join("alerts.yml"), rules)?;
        Ok(directory)
    }

    /// The `data` of its API's answer.
    fn ask_prometheus(&self, path: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let url = reqwest::Url::parse_with_params(&format!("http://{ADDRESS}/api/v1/{path}"), parameters)?;
        let control = &self.control;
        let text = on_own_thread(|| {
            as_client(control, async |_| {
                let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(REQUEST_LIMIT).build()?;
                Ok(client.get(url).send().await?.text().await?)
            })
        })?;
        let mut answer: Value = serde_json::from_str(&text).with_context(|| format!("Prometheus said {text:?}"))?;
        ensure!(answer["status"] == "success", "Prometheus refused {parameters:?}: {}", answer["error"]);
        Ok(answer["data"].take())
    }
}

fn rewrite(text: &str, changes: &[(&str, &str)]) -> Result<String> {
    changes.iter().try_fold(text.to_owned(), |text, (pattern, replacement)| {
        let regex = Regex::new(pattern)?;
        ensure!(regex.is_match(&text), "nothing under monitoring/ matches {pattern} any more");
        Ok(regex.replace_all(&text, *replacement).into_owned())
    })
}

impl Prometheus<'_> {
    /// The values of an expression now.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let data = must(self.lab.ask_prometheus("query", &[("query", expression)]));
        let series = data["result"].as_array().into_iter().flatten();
        series.filter_map(|series| series["value"][1].as_str()?.parse().ok()).collect()
    }

    /// Waits until the expression has this one value.
    #[track_caller]
    pub fn wait_value(&self, expression: &str, value: f64) {
        let mut found = Vec::new();
        let met = poll(self.lab.patience, || {
            found = self.query(expression);
            (found == [value]).then_some(())
        });
        assert!(met.is_some(), "waited {:?} for {expression} to be {value}; it is {found:?}", self.lab.patience);
    }

    /// Waits until the alert fires, unless it has fired since the last wait for any to end. `A|B` means either.
    #[track_caller]
    pub fn wait_firing(&self, alert: &str) {
        let since = *self.since.lock().unwrap_or_else(PoisonError::into_inner);
        self.wait_rules(&format!("{alert} to fire"), |rules| {
            let span = Timestamp::now().duration_since(since).as_millis().max(1);
            let fired = format!(r#"count_over_time(ALERTS{{alertname=~"{alert}", alertstate="firing"}}[{span}ms])"#);
            alert.split('|').any(|alert| named(rules, alert).state == "firing") || !self.query(&fired).is_empty()
        });
    }

    /// Waits until the alert is neither pending nor firing, and not for want of agents to hear.
    #[track_caller]
    pub fn wait_cleared(&self, alert: &str) {
        self.wait_inactive(&format!("{alert} to clear"), |rules| {
            alert.split('|').chain(["BerthSilent"]).map(|alert| named(rules, alert)).collect()
        });
    }

    /// The same for all at once, except those that measure the machine's speed.
    #[track_caller]
    pub fn wait_quiet(&self) {
        self.wait_inactive("every alert to clear", |rules| {
            rules.iter().filter(|rule| !OF_SPEED.contains(&rule.name.as_str())).collect()
        });
    }

    #[track_caller]
    fn wait_inactive(&self, what: &str, pick: impl Fn(&[Rule]) -> Vec<&Rule>) {
        let began = Timestamp::now();
        self.wait_rules(what, |rules| {
            pick(rules)
                .iter()
                .all(|rule| rule.state == "inactive" && rule.health == "ok" && rule.last_evaluation > began)
        });
        *self.since.lock().unwrap_or_else(PoisonError::into_inner) = Timestamp::now();
    }

    #[track_caller]
    fn wait_rules(&self, what: &str, condition: impl Fn(&[Rule]) -> bool) {
        let mut rules = Vec::new();
        let met = poll(self.lab.patience, || {
            rules = self.rules().ok().filter(|rules| !rules.is_empty())?;
            condition(&rules).then_some(())
        });
        let astir = rules.iter().filter(|rule| rule.state != "inactive" || rule.health != "ok");
        let describe = |rule: &Rule| {
            let labels = BTreeSet::from_iter(rule.alerts.iter().map(|alert| alert["labels"].to_string()));
            format!("{} is {} ({}): {}\n", rule.name, rule.state, rule.health, Vec::from_iter(labels).join(" "))
        };
        assert!(met.is_some(), "waited {:?} for {what}\n{}", self.lab.patience, String::from_iter(astir.map(describe)));
    }

    fn rules(&self) -> Result<Vec<Rule>> {
        let data = self.lab.ask_prometheus("rules", &[])?;
        let groups = data["groups"].as_array().into_iter().flatten();
        let rules = groups.filter_map(|group| group["rules"].as_array()).flatten();
        Ok(rules.map(Rule::deserialize).collect::<Result<_, _>>()?)
    }
}

fn named<'a>(rules: &'a [Rule], alert: &str) -> &'a Rule {
    rules.iter().find(|rule| rule.name == alert).unwrap_or_else(|| panic!("monitoring/alerts.yml has no {alert}"))
}
