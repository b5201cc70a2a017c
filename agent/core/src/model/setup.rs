//! What `berth doctor` cannot see from outside: how an agent is configured, and whom it reaches.

use serde::{Deserialize, Serialize};

use super::Host;
use crate::config::{AddressKind, Config};
use crate::observe::Probe;

/// The keys of an agent's config that say what must exist in AWS. None is secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetupReport {
    pub address: AddressKind,
    pub hosted_zone: Option<String>,
    pub service_name: Option<String>,
    pub termination_hook: String,
    pub launch_hook: Option<String>,
    pub creates_volumes: bool,
    /// Absent without TLS, and for ready certificates, which the agent cannot renew.
    pub leaf_lifetime_seconds: Option<u64>,
    /// The CAs or the certificates are files of the user's.
    pub own_keys: bool,
    /// Absent when fencing is off.
    pub fence_after_seconds: Option<u64>,
}

impl SetupReport {
    pub fn of(config: &Config) -> Self {
        let Config { address, lifecycle, tls, healing, .. } = config;
        let issues_leaves = tls.enabled && tls.peer_cert.is_none();
        Self {
            address: address.kind,
            hosted_zone: address.hosted_zone_id.clone(),
            service_name: address.service_name.clone(),
            termination_hook: lifecycle.termination_hook.clone(),
            launch_hook: lifecycle.launch_hook.clone(),
            creates_volumes: config.volume.is_some(),
            leaf_lifetime_seconds: issues_leaves.then_some(tls.leaf_lifetime.as_secs()),
            own_keys: tls.peer_ca_cert.is_some() || tls.peer_cert.is_some(),
            fence_after_seconds: healing.fencing.then_some(healing.fence_after.as_secs()),
        }
    }
}

/// How the agent's last call on another member went. It needs no quorum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContactReport {
    pub host: Host,
    pub contact: Contact,
    /// Of a rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// The cases of a `Probe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contact {
    Unreachable,
    Refused,
    Mute,
    Rejected,
    Answered,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

impl ContactReport {
    pub fn of(host: &Host, probe: &Probe) -> Self {
        let (contact, cause) = match probe {
            Probe::Unreachable => (Contact::Unreachable, None),
            Probe::Refused => (Contact::Refused, None),
            Probe::Mute => (Contact::Mute, None),
            Probe::Rejected { cause } => (Contact::Rejected, Some(cause.clone())),
            Probe::Answered(_) => (Contact::Answered, None),
        };
        Self { host: host.clone(), contact, cause }
    }
}
