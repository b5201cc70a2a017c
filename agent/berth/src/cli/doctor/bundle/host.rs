//! What only a member has: its config and its journal.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_core::config::{ClusterName, Config, Secret};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::etcd_log;
use super::scrub::MARK;
use crate::config_file;
use crate::host::tool;

const JOURNAL_DEADLINE: Duration = Duration::from_secs(30);
/// Of each unit, so that a talkative etcd does not crowd the agent out.
const LINES_MAX: u32 = 5000;

pub(super) struct Host {
    pub config: Result<Vec<String>>,
    pub journal: Result<Vec<String>>,
    /// What the config has that must appear nowhere.
    pub secrets: Vec<String>,
}

/// `None` unless this machine has a config, which is not another cluster's.
pub(super) async fn read(cluster: &ClusterName, named: Option<&Path>) -> Option<Host> {
    let path = named.or(Some(Path::new(config_file::DEFAULT_PATH)).filter(|default| default.exists()))?;
    // Its problems may quote it.
    let config = config_file::load(path).map_err(|_| anyhow!("it cannot be read; `berth config check` says why"));
    if config.as_ref().is_ok_and(|config| config.cluster != *cluster) {
        return None;
    }
    let secrets = config.iter().flat_map(secrets).collect();
    Some(Host { config: config.map(settings), journal: journal().await, secrets })
}

fn secrets(config: &Config) -> impl Iterator<Item = String> {
    let urls = [&config.etcd.url, &config.signal.handle_url].into_iter().flatten().map(Secret::expose);
    let values = config.etcd.extra_flags.iter().filter_map(|flag| Some(flag.split_once('=')?.1));
    urls.chain(values).map(str::to_owned)
}

/// The settings in effect, and not the files, whose comments may hold anything. A `Secret` shows nothing of itself.
fn settings(mut config: Config) -> Vec<String> {
    for flag in &mut config.etcd.extra_flags {
        if let Some((name, _)) = flag.split_once('=') {
            *flag = format!("{name}={MARK}");
        }
    }
    config.volume.iter_mut().flat_map(|volume| volume.tags.values_mut()).for_each(|value| *value = MARK.into());
    format!("{config:#?}").lines().map(str::to_owned).collect()
}

/// One of `journalctl --output=json`.
#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    micros: String,
    #[serde(rename = "SYSLOG_IDENTIFIER")]
    source: Option<String>,
    /// Null if it is very long, and a list of bytes if it is not text.
    #[serde(rename = "MESSAGE", default)]
    message: Value,
}

async fn journal() -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for unit in ["berth.service", "berth-etcd.service"] {
        let mut command = tool::command("journalctl");
        command.args(["--output=json", "--output-fields=SYSLOG_IDENTIFIER,MESSAGE", "--quiet", "--no-pager"]);
        command.args([format!("--unit={unit}"), format!("--lines={LINES_MAX}")]);
        let output = tool::success("journalctl", &tool::run(command, JOURNAL_DEADLINE).await?)?;
        lines.extend(output.lines().filter_map(|json| line(&serde_json::from_str(json).ok()?)));
    }
    if lines.is_empty() {
        return Err(anyhow!("the journal shows nothing of Berth's; run this on a member, as root"));
    }
    lines.sort_by_key(|(time, _)| *time);
    // A crash dumps every goroutine.
    lines.dedup_by(|(_, next), (_, last)| next == last && next.ends_with(etcd_log::WITHHELD));
    Ok(lines.into_iter().map(|(time, text)| format!("{time:.3} {text}")).collect())
}

/// The agent and systemd log no key and no value. Any other line is taken for etcd's, which may hold both.
fn line(entry: &Entry) -> Option<(Timestamp, String)> {
    let time = Timestamp::from_microsecond(entry.micros.parse().ok()?).ok()?;
    let (source, message) = (entry.source.as_deref().unwrap_or("?"), entry.message.as_str().unwrap_or_default());
    let is_ours = matches!(source, "berth" | "systemd") && !message.starts_with('{');
    let text = if is_ours { message.to_owned() } else { etcd_log::harmless_part(message) };
    Some((time, format!("{source}: {text}")))
}
