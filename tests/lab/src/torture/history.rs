//! What the clients asked and were told, and what the cluster says has happened.

use std::collections::BTreeMap;
use std::time::Duration;

/// The keys under this are put with a lease, and no others are ever deleted.
pub const LEASED: &str = "/torture/leased/";

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// What each watcher saw, from the first revision on.
    pub watches: Vec<Vec<Change>>,
    /// Every change up to the last revision, as the healed cluster tells it.
    pub log: Vec<Change>,
    /// The keys and values that real etcd found in the backups, by the revision that was restored.
    pub exports: BTreeMap<i64, BTreeMap<String, String>>,
    /// How many the record has counted.
    pub epochs: usize,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub key: String,
    pub action: Action,
    /// Since the clients' start.
    pub began: Duration,
    /// A call without one may have taken effect at any time after it began, or never.
    pub answer: Option<Answer>,
    /// The earliest that its lease may end: a TTL after the grant was asked for, or when the revocation was.
    pub leased_until: Option<Duration>,
}

/// No two calls write the same value.
#[derive(Clone, Debug)]
pub enum Action {
    Get,
    Put {
        value: String,
    },
    /// Writes only if the key was last modified at `expected`, which is 0 for one that does not exist.
    Swap {
        expected: i64,
        value: String,
    },
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub ended: Duration,
    pub cluster: u64,
    pub revision: i64,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Written,
    /// The comparison of a swap failed.
    Refused,
    Found(Option<Change>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub revision: i64,
    pub key: String,
    /// None for a deletion.
    pub value: Option<String>,
}

impl Call {
    pub fn value(&self) -> Option<&str> {
        match &self.action {
            Action::Get => None,
            Action::Put { value } | Action::Swap { value, .. } => Some(value),
        }
    }
}

impl History {
    pub fn answered(&self) -> impl Iterator<Item = (&Call, &Answer)> {
        self.calls.iter().filter_map(|call| Some((call, call.answer.as_ref()?)))
    }
}
