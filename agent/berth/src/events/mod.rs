//! The cluster's lasting history: one small object in the bucket for each thing that happened. Whoever did it writes
//! it, an agent or a command. Nothing decides by it.

mod changes;
mod recorder;

use std::fmt;
use std::time::Duration;

use berth_core::model::{BerthName, InstanceId, Stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::recorder::Recorder;
use crate::aws::fault::shorten;

/// A message may quote AWS or etcd at any length.
const MESSAGE_BYTES_MAX: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub format: u32,
    /// By the writer's clock.
    pub time: Timestamp,
    /// Tells it from another of the same moment.
    pub id: u32,
    pub kind: Kind,
    /// The berth that it is about.
    pub berth: Option<BerthName>,
    /// Whose agent wrote it. A command's has none.
    pub instance: Option<InstanceId>,
    /// Who asked: a caller's ARN, or the agent that filed a request unasked.
    pub by: Option<String>,
    pub message: String,
    /// A boot's, in the order in which they ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<Phase>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Agent,
    Backup,
    Boot,
    Certificate,
    Claim,
    Cluster,
    Deploy,
    Etcd,
    Fence,
    Member,
    Pause,
    Recovery,
    Request,
    Upgrade,
    Volume,
    /// One that a later release knows.
    #[serde(untagged)]
    #[value(skip)]
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    /// From the end of the one before.
    pub took_ms: u64,
}

/// Which events to read. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub since: Option<Timestamp>,
    /// Only the newest so many.
    pub last: Option<usize>,
    /// Empty for any.
    pub kinds: Vec<Kind>,
    pub berth: Option<BerthName>,
}

/// What a query has found. Its JSON is a public format.
#[derive(Debug, Serialize)]
pub struct History {
    format: u32,
    /// The oldest first.
    pub events: Vec<Event>,
    pub skipped: Vec<Skipped>,
    /// `Query::last` has left some out.
    pub has_older: bool,
}

/// An object that cannot be used.
#[derive(Debug, Serialize)]
pub struct Skipped {
    pub url: String,
    pub why: String,
}

impl Stored for Event {
    const WHAT: &'static str = "event";
    const FORMAT: u32 = 1;
}

impl Event {
    /// Of this moment.
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self {
            format: Self::FORMAT,
            time: Timestamp::now(),
            id: fastrand::u32(..),
            kind,
            berth: None,
            instance: None,
            by: None,
            message: shorten(&message.to_string(), MESSAGE_BYTES_MAX),
            phases: Vec::new(),
        }
    }

    pub fn about(self, berth: impl Into<Option<BerthName>>) -> Self {
        Self { berth: berth.into(), ..self }
    }

    pub fn by(self, who: &str) -> Self {
        Self { by: Some(who.to_owned()), ..self }
    }
}

impl Phase {
    pub fn took(&self) -> Duration {
        Duration::from_millis(self.took_ms)
    }
}

impl Query {
    pub fn admits(&self, event: &Event) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&event.kind))
            && self.berth.is_none_or(|berth| event.berth == Some(berth))
    }
}

impl Default for History {
    fn default() -> Self {
        Self { format: 1, events: Vec::new(), skipped: Vec::new(), has_older: false }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_still_read_and_written() {
        let sample = include_str!("../../tests/data/event-1.json");
        let event = Event::decode(sample.as_bytes()).unwrap();
        assert_eq!((&event.kind, event.berth, event.phases.len()), (&Kind::Boot, "etcd-1".parse().ok(), 7));
        assert_eq!(String::from_utf8(event.encode()).unwrap(), sample);
    }

    #[test]
    fn a_later_releases_kinds_and_fields_are_no_obstacle() {
        let json = r#"{"format": 1, "time": "2026-03-01T14:05:00Z", "id": 7, "kind": "novel", "message": "m", "x": 1}"#;
        assert_eq!(Event::decode(json.as_bytes()).unwrap().kind.to_string(), "novel");
        assert_eq!(Kind::Fence.to_string(), "fence");
    }
}
