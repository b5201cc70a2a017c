//! The instances' journals, merged with the lab's own history.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use berth_cloud::InstanceId;
use jiff::Timestamp;
use serde_json::Value;

use crate::control::JournalEntry;
use crate::kernel::machine::journal_of;
use crate::kernel::run;

/// What the lab has done, and which berth each instance was for.
#[derive(Clone, Default)]
pub struct History {
    entries: Vec<JournalEntry>,
    instances: BTreeMap<InstanceId, Option<String>>,
}

impl History {
    pub fn serves(&mut self, instance: &InstanceId, berth: Option<&String>) {
        let known = self.instances.entry(instance.clone()).or_default();
        *known = berth.cloned().or(known.take());
    }

    pub fn note(&mut self, instance: &InstanceId, message: impl Into<String>) {
        self.push(Some(instance), JournalEntry::LAB, message.into());
    }

    pub fn announce(&mut self, message: impl Into<String>) {
        self.push(None, JournalEntry::LAB, message.into());
    }

    pub fn failure(&mut self, error: &anyhow::Error) {
        self.push(None, JournalEntry::LAB_FAILURE, format!("{error:#}"));
    }

    fn push(&mut self, instance: Option<&InstanceId>, source: &str, message: String) {
        let instance = instance.map(ToString::to_string);
        tracing::info!("{source} {}: {message}", instance.as_deref().unwrap_or("-"));
        self.entries.push(JournalEntry {
            time: Timestamp::now(),
            instance,
            berth: None,
            source: source.into(),
            message,
        });
    }

    pub fn failures(&self) -> Vec<String> {
        let failures = self.entries.iter().filter(|entry| entry.source == JournalEntry::LAB_FAILURE);
        failures.map(|entry| entry.message.clone()).collect()
    }

    /// The entries of one instance, of all instances of one berth, or of the whole lab, in order of time.
    pub fn journal(&self, of: Option<&str>) -> Result<Vec<JournalEntry>> {
        let mut journal: Vec<_> = self.entries.iter().filter(|entry| entry.instance.is_none()).cloned().collect();
        let mut matched = of.is_none();
        for (instance, berth) in &self.instances {
            if of.is_none_or(|name| name == instance.as_str() || Some(name) == berth.as_deref()) {
                matched = true;
                let own = self.entries.iter().filter(|entry| entry.instance.as_deref() == Some(instance.as_str()));
                let entries = own.cloned().chain(read(instance));
                journal.extend(entries.map(|entry| JournalEntry { berth: berth.clone(), ..entry }));
            }
        }
        ensure!(matched, "{:?} is no berth or instance that has booted in this lab", of.unwrap_or_default());
        journal.sort_by_key(|entry| entry.time);
        Ok(journal)
    }
}

fn read(instance: &InstanceId) -> Vec<JournalEntry> {
    let mut journalctl = Command::new("journalctl");
    journalctl.args(["--quiet", "--all", "--output=json", "--directory"]).arg(journal_of(instance));
    // An instance that never booted has no journal.
    let lines = run(&mut journalctl, "").unwrap_or_default();
    lines.lines().filter_map(|line| parse(instance, &serde_json::from_str(line).ok()?)).collect()
}

fn parse(instance: &InstanceId, fields: &Value) -> Option<JournalEntry> {
    // journalctl gives text that is not printable as a list of bytes.
    let text = |value: &Value| match value {
        Value::Array(bytes) => {
            String::from_utf8_lossy(&Vec::from_iter(bytes.iter().filter_map(|byte| Some(byte.as_u64()? as u8)))).into()
        }
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    let mut message = text(&fields["MESSAGE"]);
    // The structured fields of a program that logs through tracing-journald.
    for (name, value) in fields.as_object()? {
        if let Some(name) = name.strip_prefix("F_") {
            message += &format!(" {}={}", name.to_lowercase(), text(value));
        }
    }
    let time = fields.get("_SOURCE_REALTIME_TIMESTAMP").or(fields.get("__REALTIME_TIMESTAMP"))?;
    let received = Timestamp::from_microsecond(time.as_str()?.parse().ok()?).ok()?;
    Some(JournalEntry {
        time: time_by_etcd(&message).unwrap_or(received),
        instance: Some(instance.to_string()),
        berth: None,
        source: text(fields.get("SYSLOG_IDENTIFIER").unwrap_or(&fields["_COMM"])),
        message,
    })
}

/// The journal dates a line from a pipe when it gets round to it, which on a busy machine puts it after its effects.
fn time_by_etcd(message: &str) -> Option<Timestamp> {
    let (_, rest) = message.strip_prefix(r#"{"level":"#)?.split_once(r#""ts":""#)?;
    rest.split_once('"')?.0.parse().ok()
}
