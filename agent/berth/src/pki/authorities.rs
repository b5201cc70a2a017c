//! The cluster's two CAs, as the document that the bucket and each volume keep, and the stages of their rotation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::ClusterName;
use berth_core::model::{Stored, Unknown};
use berth_core::observe::{KeyFacts, Rotation};
use jiff::Timestamp;
use rcgen::DnType;
use serde::{Deserialize, Serialize};

use super::issue::{Ca, distinguished_name};
use super::pem::{Cert, trust_digest};

/// Holds private keys: whoever reads it can be any member and any client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authorities {
    format: u32,
    /// Random, and the same through every rotation.
    lineage: Arc<str>,
    generation: u64,
    pub(super) peer: Role,
    pub(super) client: Role,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Stored for Authorities {
    const WHAT: &'static str = "document of the CAs";
    const FORMAT: u32 = 1;
}

/// The CAs of one port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Role {
    pub signing: Ca,
    /// Trusted already, and signing after the switch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<Ca>,
    /// Trusted, with no key kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    trusted: Vec<Cert>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Role {
    pub fn new(signing: Ca, trusted: Vec<Cert>) -> Self {
        Self { signing, next: None, trusted, unknown: Unknown::new() }
    }

    /// Every CA whose leaves the port accepts.
    pub fn anchors(&self) -> Vec<Cert> {
        let with_keys = std::iter::once(&self.signing).chain(&self.next).map(|ca| &ca.cert);
        with_keys.chain(&self.trusted).cloned().collect()
    }
}

impl Authorities {
    pub fn create(cluster: &ClusterName, lifetime: Duration, now: Timestamp) -> Result<Self> {
        let role = |port| create_ca(cluster, port, 1, lifetime, now, None).map(|ca| Role::new(ca, Vec::new()));
        Self::first(role("peer")?, role("client")?)
    }

    /// The first generation of a new lineage.
    pub(super) fn first(peer: Role, client: Role) -> Result<Self> {
        let mut random = [0; 12];
        getrandom::fill(&mut random).context("cannot get random bytes for the CAs")?;
        Ok(Self::new(hex::encode(random).into(), 1, peer, client))
    }

    pub(super) fn new(lineage: Arc<str>, generation: u64, peer: Role, client: Role) -> Self {
        Self { format: Self::FORMAT, lineage, generation, peer, client, unknown: Unknown::new() }
    }

    pub fn facts(&self) -> KeyFacts {
        KeyFacts {
            lineage: self.lineage.clone(),
            generation: self.generation,
            rotation: self.rotation(),
            trust: trust_digest(&self.peer.anchors(), &self.client.anchors()).into(),
        }
    }

    /// When the first of the two signing CAs ends.
    pub fn expires(&self) -> Timestamp {
        self.peer.signing.cert.not_after().min(self.client.signing.cert.not_after())
    }

    fn rotation(&self) -> Rotation {
        let roles = [&self.peer, &self.client];
        if roles.iter().any(|role| role.next.is_some()) {
            Rotation::TrustingNext
        } else if roles.iter().any(|role| !role.trusted.is_empty()) {
            Rotation::TrustingOld
        } else {
            Rotation::Settled
        }
    }

    /// The next stage of the rotation, whichever that is.
    pub fn advance(&self, cluster: &ClusterName, lifetime: Duration, now: Timestamp) -> Result<Self> {
        match self.rotation() {
            Rotation::Settled => self.add_next(cluster, lifetime, now),
            Rotation::TrustingNext => self.switch_signing(),
            Rotation::TrustingOld => self.drop_old(),
        }
    }

    /// Trusts a new CA for each port, beside the one that signs.
    pub fn add_next(&self, cluster: &ClusterName, lifetime: Duration, now: Timestamp) -> Result<Self> {
        let mut next = self.successor_from(Rotation::Settled)?;
        for (port, role) in [("peer", &mut next.peer), ("client", &mut next.client)] {
            role.next = Some(create_ca(cluster, port, next.generation, lifetime, now, Some(&role.signing))?);
        }
        Ok(next)
    }

    /// Signs with the new CAs and forgets the old keys. What is trusted stays the same, so etcd needs no restart.
    pub fn switch_signing(&self) -> Result<Self> {
        let mut next = self.successor_from(Rotation::TrustingNext)?;
        for role in [&mut next.peer, &mut next.client] {
            if let Some(new) = role.next.take() {
                role.trusted.push(std::mem::replace(&mut role.signing, new).cert);
            }
        }
        Ok(next)
    }

    /// Trusts the signing CAs alone.
    pub fn drop_old(&self) -> Result<Self> {
        let mut next = self.successor_from(Rotation::TrustingOld)?;
        for role in [&mut next.peer, &mut next.client] {
            role.trusted.clear();
            role.signing.chain.clear();
        }
        Ok(next)
    }

    fn successor_from(&self, stage: Rotation) -> Result<Self> {
        ensure!(self.generation > 0, "these CAs come from the config; rotate them by changing their files");
        match self.rotation() {
            now if now == stage => Ok(Self { generation: self.generation.saturating_add(1), ..self.clone() }),
            Rotation::Settled => bail!("no rotation of the CAs is under way"),
            Rotation::TrustingNext => bail!("a rotation is under way, and the new CAs do not sign yet"),
            Rotation::TrustingOld => bail!("a rotation is under way, and the old CAs have yet to be dropped"),
        }
    }
}

fn create_ca(
    cluster: &ClusterName,
    port: &str,
    generation: u64,
    lifetime: Duration,
    now: Timestamp,
    predecessor: Option<&Ca>,
) -> Result<Ca> {
    let common_name = format!("Berth {port} CA {generation}");
    let name = distinguished_name([(DnType::OrganizationName, cluster.as_str()), (DnType::CommonName, &common_name)]);
    Ca::create(name, lifetime, now, predecessor).with_context(|| format!("cannot create the {port} CA"))
}
