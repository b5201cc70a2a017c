//! Where a holder's certificates come from: CAs that can sign, or ready ones that the config names.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::{Config, TlsConfig};
use berth_core::model::{Host, Unknown};
use berth_core::observe::{KeyFacts, Rotation};
use jiff::Timestamp;

use super::Authorities;
use super::authorities::Role;
use super::issue::{Ca, ROOT, Subject};
use super::pem::{Cert, Key, Leaf, bundle, digest, trust_digest};
use super::verify::verify;
use crate::config_file::read_small_file;

/// With a colon, which no client's name has, so that neither is ever a user of etcd.
pub(super) const PEER_NAME: &str = "berth:peer";
const SERVER_NAME: &str = "berth:server";

/// What a holder can install certificates from.
#[derive(Clone, Debug)]
pub struct Keys {
    facts: KeyFacts,
    pub(super) source: Source,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Authorities(Box<Authorities>),
    Ready(Box<LeafSet>),
}

/// All that one holder needs.
#[derive(Clone, Debug)]
pub(super) struct LeafSet {
    pub peer_anchors: Vec<Cert>,
    pub client_anchors: Vec<Cert>,
    pub peer: Leaf,
    pub server: Leaf,
    pub agent: Leaf,
}

impl LeafSet {
    /// When the first of the CAs that issued these ends. One that is only still trusted does not count.
    pub fn cas_expire(&self) -> Option<Timestamp> {
        let issuer_ends = |leaf: &Leaf, anchors: &[Cert]| {
            let issuers = anchors.iter().chain(leaf.certs()).filter(|ca| leaf.cert.is_issued_by(ca));
            issuers.map(Cert::not_after).max()
        };
        let ports = [issuer_ends(&self.peer, &self.peer_anchors), issuer_ends(&self.server, &self.client_anchors)];
        ports.into_iter().flatten().min()
    }
}

impl From<Authorities> for Keys {
    fn from(authorities: Authorities) -> Self {
        Self { facts: authorities.facts(), source: Source::Authorities(Box::new(authorities)) }
    }
}

impl Keys {
    /// The user's own CAs or ready certificates, as their files are now. `None` if `[tls]` names no files.
    pub fn configured(config: &Config) -> Result<Option<Self>> {
        let tls = &config.tls;
        if tls.peer_ca_cert.is_none() {
            return Ok(None);
        }
        let peer_file = load("peer_ca_cert", &tls.peer_ca_cert, Cert::parse_all)?;
        let client_file = load("client_ca_cert", &tls.client_ca_cert, Cert::parse_all)?;
        let mut texts = vec![bundle(&peer_file), bundle(&client_file)];

        let (source, peer_anchors, client_anchors) = if tls.peer_cert.is_some() {
            let set = LeafSet {
                peer: ready_leaf("peer", &tls.peer_cert, &tls.peer_key)?,
                server: ready_leaf("server", &tls.server_cert, &tls.server_key)?,
                agent: ready_leaf("agent", &tls.agent_cert, &tls.agent_key)?,
                peer_anchors: peer_file.clone(),
                client_anchors: client_file.clone(),
            };
            texts.extend([&set.peer, &set.server, &set.agent].map(|leaf| bundle(leaf.certs())));
            (Source::Ready(Box::new(set)), peer_file, client_file)
        } else {
            let peer = own_role("peer", peer_file, &tls.peer_ca_key)?;
            let client = own_role("client", client_file, &tls.client_ca_key)?;
            texts.extend([&peer, &client].map(|role| role.signing.cert.pem()));
            let (peer_anchors, client_anchors) = (peer.anchors(), client.anchors());
            let authorities = Authorities::new(digest(&texts).into(), 0, peer, client);
            (Source::Authorities(Box::new(authorities)), peer_anchors, client_anchors)
        };
        ensure_clients_are_no_peers(&peer_anchors, &client_anchors, &config.etcd.extra_flags)?;

        let trust = trust_digest(&peer_anchors, &client_anchors).into();
        let facts = KeyFacts { lineage: digest(texts).into(), generation: 0, rotation: Rotation::Settled, trust };
        Ok(Some(Self { facts, source }))
    }

    pub fn facts(&self) -> &KeyFacts {
        &self.facts
    }

    /// The CAs, unless these are ready certificates.
    pub fn authorities(&self) -> Option<&Authorities> {
        match &self.source {
            Source::Authorities(authorities) => Some(authorities),
            Source::Ready(_) => None,
        }
    }

    /// Certificates that are checked to work for `host` at `now`.
    pub(super) fn leaves(&self, tls: &TlsConfig, host: &Host, ips: &[Ipv4Addr], now: Timestamp) -> Result<LeafSet> {
        let set = match &self.source {
            Source::Authorities(authorities) => issue_leaves(authorities, tls, host, ips, now)?,
            Source::Ready(set) => (**set).clone(),
        };
        for (role, leaf, anchors, host) in [
            ("peer", &set.peer, &set.peer_anchors, Some(host.as_str())),
            ("server", &set.server, &set.client_anchors, Some(host.as_str())),
            ("agent", &set.agent, &set.client_anchors, None),
        ] {
            verify(leaf, anchors, host, now).with_context(|| match self.source {
                Source::Authorities(_) => format!("the CA cannot issue a usable {role} certificate"),
                Source::Ready(_) => format!("the certificate in `tls.{role}_cert` cannot be used"),
            })?;
        }
        // With ready certificates, the only one is the cluster-wide name.
        for name in tls.extra_names.iter().filter(|_| self.authorities().is_none()) {
            verify(&set.server, &set.client_anchors, Some(name), now)
                .context("the certificate in `tls.server_cert` does not cover `address.service_name`")?;
        }
        Ok(set)
    }
}

fn issue_leaves(cas: &Authorities, tls: &TlsConfig, host: &Host, ips: &[Ipv4Addr], now: Timestamp) -> Result<LeafSet> {
    let mut peer_names = BTreeSet::from([host.to_string(), "localhost".to_owned(), Ipv4Addr::LOCALHOST.to_string()]);
    peer_names.extend(ips.iter().map(Ipv4Addr::to_string));
    let server_names = peer_names.iter().chain(&tls.extra_names).cloned().collect();
    let member = |role: &Role, common_name, names: BTreeSet<String>| {
        role.signing.issue(&Subject::Member { common_name, names: &Vec::from_iter(names) }, tls.leaf_lifetime, now)
    };
    Ok(LeafSet {
        peer_anchors: cas.peer.anchors(),
        client_anchors: cas.client.anchors(),
        peer: member(&cas.peer, PEER_NAME, peer_names)?,
        server: member(&cas.client, SERVER_NAME, server_names)?,
        agent: cas.client.signing.issue(&Subject::User(ROOT), tls.leaf_lifetime, now)?,
    })
}

fn load<T>(key: &str, path: &Option<PathBuf>, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let path = path.as_ref().with_context(|| format!("`tls.{key}` is not set"))?;
    let loaded = read_small_file(path).map_err(anyhow::Error::from).and_then(|bytes| parse(&bytes));
    loaded.with_context(|| format!("cannot load `tls.{key}` from {path:?}"))
}

/// Takes the certificate of this key out of `certs`, wherever in the file it stood.
fn take_certificate_of(key: &Key, certs: &mut Vec<Cert>, name: &str) -> Result<Cert> {
    let place = certs.iter().position(|cert| key.belongs_to(cert));
    let place =
        place.with_context(|| format!("`tls.{name}_key` is not the key of any certificate in `tls.{name}_cert`"))?;
    Ok(certs.remove(place))
}

fn ready_leaf(role: &str, cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Leaf> {
    let mut chain = load(&format!("{role}_cert"), cert, Cert::parse_all)?;
    let key = load(&format!("{role}_key"), key, Key::parse)?;
    Ok(Leaf { cert: take_certificate_of(&key, &mut chain, role)?, chain, key })
}

fn own_role(port: &str, mut certs: Vec<Cert>, key: &Option<PathBuf>) -> Result<Role> {
    let key = load(&format!("{port}_ca_key"), key, Key::parse)?;
    let cert = take_certificate_of(&key, &mut certs, &format!("{port}_ca"))?;
    let unfit = format!("{cert:?} in `tls.{port}_ca_cert` cannot be the {port} CA");
    role_of(cert, key, certs).context(unfit)
}

/// `certs` are the others in the file of the CA that signs. Those above it are its chain, and are not trusted: a
/// company's root would let in all that the company has ever signed. The rest are trusted.
pub(super) fn role_of(cert: Cert, key: Key, mut certs: Vec<Cert>) -> Result<Role> {
    ensure_can_sign(&cert)?;
    let mut chain = vec![cert.clone()];
    while let Some(parent) = certs.iter().position(|other| chain.last().is_some_and(|last| last.is_issued_by(other))) {
        chain.push(certs.remove(parent));
    }
    Ok(Role::new(Ca { cert, key, chain, unknown: Unknown::new() }, certs))
}

fn ensure_can_sign(cert: &Cert) -> Result<()> {
    let x509 = cert.x509();
    ensure!(x509.is_ca(), "it lacks the basic constraint CA:TRUE");
    ensure!(x509.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign()), "it lacks the key usage keyCertSign");
    // rcgen writes the issuer's name afresh, with one value for each attribute and one attribute for each part.
    let parts: Vec<Vec<_>> = x509.subject().iter().map(|part| part.iter().collect()).collect();
    let attributes: BTreeSet<_> = parts.iter().flatten().map(|value| value.attr_type().as_bytes()).collect();
    ensure!(
        parts.iter().all(|part| part.len() == 1) && attributes.len() == parts.len(),
        "its name repeats an attribute or joins two; use an intermediate with a plainer name, or ready certificates"
    );
    Ok(())
}

/// A peer can rewrite the whole database, whatever etcd's auth says, and only its certificate marks it as one.
fn ensure_clients_are_no_peers(peer: &[Cert], client: &[Cert], extra_flags: &[String]) -> Result<()> {
    let is_restricted = extra_flags.iter().any(|flag| flag.trim_start_matches('-').starts_with("peer-cert-allowed-"));
    let covers = |peer: &&Cert| client.iter().any(|ca| ca == *peer || ca.is_issued_by(peer));
    if let Some(ca) = peer.iter().find(covers).filter(|_| !is_restricted) {
        bail!(
            "the peer CA {ca:?} also vouches for clients, so any client could act as a member; use separate CAs, or \
             add `--peer-cert-allowed-cn` to `etcd.extra_flags` (the agent names its peers {PEER_NAME})"
        );
    }
    Ok(())
}
