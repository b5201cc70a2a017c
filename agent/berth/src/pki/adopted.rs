//! The CAs of a cluster that another tool made, and the certificates with which a command calls on its members.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::authorities::Role;
use super::configured::{PEER_NAME, Source, role_of};
use super::issue::{ROOT, Subject};
use super::pem::{Cert, Key, Leaf, bundle};
use super::{AgentCredentials, Authorities, Keys};
use crate::config_file::read_small_file;

/// For one run of a command. The keys never leave its memory.
const VISIT: Duration = Duration::from_hours(1);
/// A CA that ends sooner than this leaves little time for the takeover and a rotation.
const ENDING: Duration = Duration::from_hours(60 * 24);
/// What kubeadm and kube-aws call the CA of the Kubernetes cluster itself.
const KUBERNETES_CAS: [&str; 2] = ["kubernetes", "kube-ca"];

#[derive(Clone, Copy, Debug)]
pub struct CaFiles<'a> {
    pub cert: &'a Path,
    pub key: &'a Path,
}

/// What a berth would show at each port, and trust there.
#[derive(Clone, Debug)]
pub struct Visitor {
    pub client: AgentCredentials,
    pub peer: AgentCredentials,
    /// The peer certificate is a ready one. It names a berth's address, so a member may refuse it from another.
    pub is_bound_to_address: bool,
}

impl CaFiles<'_> {
    fn load(self) -> Result<Role> {
        let mut certs = parse(self.cert, Cert::parse_all)?;
        let key = parse(self.key, Key::parse)?;
        let place = certs.iter().position(|cert| key.belongs_to(cert));
        let place =
            place.with_context(|| format!("{:?} is not the key of a certificate in {:?}", self.key, self.cert))?;
        role_of(certs.remove(place), key, certs).with_context(|| format!("{:?} cannot serve as a CA", self.cert))
    }
}

fn parse<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = read_small_file(path).map_err(anyhow::Error::from).and_then(|bytes| parse(&bytes));
    parsed.with_context(|| format!("cannot load {path:?}"))
}

impl Authorities {
    /// The document for the bucket. From there on these CAs are rotated as if an agent had made them.
    pub fn adopt(peer: CaFiles<'_>, client: CaFiles<'_>) -> Result<Self> {
        Self::first(peer.load()?, client.load()?)
    }

    /// Whether both sign with and trust the same CAs, whatever their lineage.
    pub fn is_alike(&self, other: &Self) -> bool {
        self.peer == other.peer && self.client == other.client
    }

    /// What is worse about these CAs than about a cluster's own. Each is a whole clause.
    pub fn cautions(&self, now: Timestamp) -> Vec<String> {
        let (peer, client) = (&self.peer.signing.cert, &self.client.signing.cert);
        let mut cautions = Vec::new();
        if peer == client {
            cautions.push(format!("{peer:?} signs both clients and peers, so any client could act as a member"));
        }
        for ca in [Some(client), (peer != client).then_some(peer)].into_iter().flatten() {
            let x509 = ca.x509();
            let mut names = x509.subject().iter_common_name().filter_map(|name| name.as_str().ok());
            if names.any(|name| KUBERNETES_CAS.contains(&name)) {
                cautions.push(format!(
                    "{ca:?} seems to sign kubelets too, so every node could reach etcd, and whoever reads its key in \
                     the bucket or on a volume controls Kubernetes"
                ));
            }
            if x509.basic_constraints().ok().flatten().is_some_and(|it| it.value.path_len_constraint == Some(0)) {
                cautions.push(format!(
                    "{ca:?} allows no CA below it, so in a rotation clients need the new CA before it signs"
                ));
            }
            if ca.not_after().duration_since(now).unsigned_abs() < ENDING {
                cautions.push(format!("{ca:?} ends at {:.0}", ca.not_after()));
            }
        }
        cautions
    }
}

impl Keys {
    pub fn visitor(&self, now: Timestamp) -> Result<Visitor> {
        Ok(match &self.source {
            Source::Ready(set) => Visitor {
                client: credentials(&set.agent, &set.client_anchors),
                peer: credentials(&set.peer, &set.peer_anchors),
                is_bound_to_address: true,
            },
            Source::Authorities(cas) => {
                let issue = |role: &Role, subject| {
                    role.signing.issue(&subject, VISIT, now).map(|leaf| credentials(&leaf, &role.anchors()))
                };
                Visitor {
                    client: issue(&cas.client, Subject::User(ROOT))?,
                    // etcd checks a peer's source address only against a certificate that names some.
                    peer: issue(&cas.peer, Subject::Member { common_name: PEER_NAME, names: &[] })?,
                    is_bound_to_address: false,
                }
            }
        })
    }
}

fn credentials(leaf: &Leaf, anchors: &[Cert]) -> AgentCredentials {
    AgentCredentials { ca: bundle(anchors), cert: bundle(leaf.certs()), key: leaf.key.pem() }
}
