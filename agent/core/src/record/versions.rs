//! Which etcd the data needs, and how far a change of it has come.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Answer, Record};
use crate::etcd::EtcdVersion;
use crate::model::{InstanceId, Token, Unknown};
use crate::software::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    /// The oldest that a member ran when no upgrade was open. The data needs its series.
    pub settled: EtcdVersion,
    /// What the last upgrade came from.
    pub previous: Option<EtcdVersion>,
    pub upgrade: Option<Upgrade>,
    /// The latest.
    pub rehearsal: Option<Rehearsal>,
    /// No member takes these, whatever its config wants.
    pub declined: Vec<Declined>,
    pub allowed: Option<Allowed>,
    /// The archives in the bucket. One without a digest is wanted there, from any volume that has it.
    pub archives: BTreeMap<EtcdVersion, Option<Digest>>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    pub id: Token,
    pub from: EtcdVersion,
    pub to: EtcdVersion,
    pub since: Timestamp,
    pub stage: Stage,
    /// An operator has waived the soak and the maintenance window.
    pub hurried: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Stage {
    /// Both versions go into the bucket, and the new one is rehearsed. No member has been touched.
    Preparing,
    /// Each member whose config wants the new version takes it, but for the last of the old minor.
    Rolling,
    Soaking {
        until: Timestamp,
    },
    /// The last member is taking the new minor, after which etcd raises the cluster's version by itself.
    Crossing,
    /// etcd is asked to lower the cluster's version.
    Downgrading,
    /// Every member returns to the old version, whatever its config wants.
    GoingBack {
        downgraded: bool,
    },
    /// One that a later release knows.
    #[serde(untagged)]
    Other(serde_json::Value),
}

/// The newest backup is proven, and a version is tried on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rehearsal {
    pub id: Token,
    pub etcd: EtcdVersion,
    /// On the data directory of the running version, as in a roll. Otherwise by a restore, as in a switch.
    pub in_place: bool,
    pub by: String,
    /// When it was asked for, and then when it was answered.
    pub at: Timestamp,
    /// Who has taken it on.
    pub instance: Option<InstanceId>,
    pub answer: Option<Answer>,
    /// How long restoring and opening the data took.
    pub took_ms: Option<u64>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declined {
    pub version: EtcdVersion,
    pub why: String,
    /// The version is to blame, and not somebody's change of mind.
    pub failed: bool,
}

/// An operator's word for a version, which a minor that Berth has never run needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub version: EtcdVersion,
    pub without_rehearsal: bool,
}

impl Upgrade {
    pub fn is_minor(&self) -> bool {
        self.from.series() != self.to.series()
    }

    /// Whether a member that runs this version has taken the upgrade.
    pub fn is_taken_by(&self, running: EtcdVersion) -> bool {
        if self.is_minor() { running.series() == self.to.series() } else { running == self.to }
    }

    /// etcd's own downgrade is enabled, or about to be.
    pub fn is_downgrade(&self) -> bool {
        matches!(self.stage, Stage::Downgrading | Stage::GoingBack { downgraded: true })
    }

    pub fn is_reversed(&self) -> bool {
        matches!(self.stage, Stage::Downgrading | Stage::GoingBack { .. })
    }
}

impl Rehearsal {
    pub fn new(id: Token, etcd: EtcdVersion, in_place: bool, by: impl Into<String>, at: Timestamp) -> Self {
        let (by, unknown) = (by.into(), Unknown::new());
        Self { id, etcd, in_place, by, at, instance: None, answer: None, took_ms: None, unknown }
    }
}

impl Versions {
    pub fn new(settled: EtcdVersion) -> Self {
        Self {
            settled,
            previous: None,
            upgrade: None,
            rehearsal: None,
            declined: Vec::new(),
            allowed: None,
            archives: BTreeMap::new(),
            unknown: Unknown::new(),
        }
    }

    /// What a new member, or a new epoch, starts on.
    pub fn needed(&self) -> EtcdVersion {
        let crossing = self.upgrade.as_ref().filter(|upgrade| upgrade.stage == Stage::Crossing);
        crossing.map_or(self.settled, |upgrade| upgrade.to)
    }

    pub fn declined(&self, version: EtcdVersion) -> Option<&Declined> {
        self.declined.iter().find(|declined| declined.version == version)
    }

    pub fn allowed(&self, version: EtcdVersion) -> Option<&Allowed> {
        self.allowed.as_ref().filter(|allowed| allowed.version == version)
    }

    pub fn archive(&self, version: EtcdVersion) -> Option<Digest> {
        *self.archives.get(&version)?
    }
}

impl Record {
    pub fn upgrade(&self) -> Option<&Upgrade> {
        self.etcd.as_ref()?.upgrade.as_ref()
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preparing => write!(f, "being prepared"),
            Self::Rolling => write!(f, "rolling"),
            Self::Soaking { until } => write!(f, "soaking until {until:.0}"),
            Self::Crossing => write!(f, "at its last member"),
            Self::Downgrading => write!(f, "being undone by etcd's downgrade"),
            Self::GoingBack { .. } => write!(f, "being rolled back"),
            Self::Other(_) => write!(f, "at a stage that this release does not know"),
        }
    }
}
