//! What the planner may know about keys and certificates. The keys themselves stay with the executor.

use std::net::Ipv4Addr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Host;

/// One version of the cluster's CAs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyFacts {
    /// Stays the same through rotations, and tells these CAs from another cluster's.
    pub lineage: Arc<str>,
    pub generation: u64,
    pub rotation: Rotation,
    /// A digest of the trusted CAs. etcd reads those only when it starts.
    pub trust: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rotation {
    /// Only the issuing CAs are trusted.
    Settled,
    /// New CAs are trusted, and the old ones still issue.
    TrustingNext,
    /// The new CAs issue, and the old ones are still trusted.
    TrustingOld,
}

/// The certificates that are installed for etcd and the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leaves {
    pub keys: KeyFacts,
    /// As given to the step that issued them.
    pub host: Host,
    pub ips: Vec<Ipv4Addr>,
    /// When they were issued or installed, without any back-dating.
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// When the first of the CAs that issued them ends. An earlier release did not note it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cas_expire: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    pub installed: Option<Leaves>,
    /// The CAs or ready certificates that the configuration names, as those files are now.
    pub configured: Option<KeyFacts>,
}
