//! The directory where etcd and the agent find their certificates.

use std::fs::{self, File, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result};
use berth_core::config::TlsConfig;
use berth_core::etcd::{Identity, TlsPaths};
use berth_core::model::Host;
use berth_core::observe::Leaves;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Keys;
use super::files::{Readers, replace};
use super::issue::SKEW;
use super::pem::{Cert, Key, bundle, digest};

// etcd reads a certificate and its key again for each handshake. They share a file, so one rename replaces both.
const PEER: &str = "peer.pem";
const SERVER: &str = "server.pem";
const AGENT: &str = "agent.pem";
const PEER_CA: &str = "peer-ca.crt";
const CLIENT_CA: &str = "client-ca.crt";
const FILES: [&str; 5] = [PEER_CA, CLIENT_CA, PEER, SERVER, AGENT];
const MANIFEST: &str = "leaves.json";

#[derive(Clone, Debug)]
pub struct LeafDir {
    path: PathBuf,
}

/// What the files were issued for. Written last.
#[derive(Serialize, Deserialize)]
struct Manifest {
    leaves: Leaves,
    /// Of the files, and of the settings that shaped them.
    digest: String,
}

/// What the agent needs to call any member, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct AgentCredentials {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

impl fmt::Debug for AgentCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentCredentials").finish_non_exhaustive()
    }
}

/// A certificate's span, without any back-dating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    fn of(cert: &Cert) -> Self {
        Self { from: cert.not_before().checked_add(SKEW).unwrap_or(Timestamp::MAX), until: cert.not_after() }
    }

    pub fn lifetime(&self) -> Duration {
        self.until.duration_since(self.from).try_into().unwrap_or_default()
    }
}

impl LeafDir {
    pub const DEFAULT_PATH: &str = "/run/berth/tls";

    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// The same for every install, so a renewal changes none of etcd's flags.
    pub fn paths(&self) -> TlsPaths {
        let identity = |name| Identity { cert: self.path.join(name), key: self.path.join(name) };
        TlsPaths {
            peer: identity(PEER),
            peer_ca: self.path.join(PEER_CA),
            server: identity(SERVER),
            client_ca: self.path.join(CLIENT_CA),
        }
    }

    /// Issues certificates for `host` and `ips`, or copies the ready ones, and changes nothing unless they verify.
    /// `etcd_gid` may read those of etcd's two ports, and not the agent's.
    pub fn install(
        &self,
        keys: &Keys,
        tls: &TlsConfig,
        host: &Host,
        ips: &[Ipv4Addr],
        etcd_gid: u32,
        now: Timestamp,
    ) -> Result<Leaves> {
        let set = keys.leaves(tls, host, ips, now)?;
        let expires = set.peer.cert.not_after().min(set.server.cert.not_after()).min(set.agent.cert.not_after());
        let (keys, cas_expire) = (keys.facts().clone(), set.cas_expire());
        let leaves = Leaves { keys, host: host.clone(), ips: ips.to_vec(), issued: now, expires, cas_expire };
        let contents = [
            (bundle(&set.peer_anchors), Readers::Everyone),
            (bundle(&set.client_anchors), Readers::Everyone),
            (set.peer.pem(), Readers::Group(etcd_gid)),
            (set.server.pem(), Readers::Group(etcd_gid)),
            (set.agent.pem(), Readers::Owner),
        ];

        let _lock = self.create().with_context(|| format!("cannot prepare {:?}", self.path))?;
        for (name, (text, readers)) in FILES.iter().zip(&contents) {
            replace(&self.path, name, text, *readers)?;
        }
        let manifest = Manifest { leaves, digest: digest_of(contents.map(|(text, _)| text), tls) };
        replace(&self.path, MANIFEST, &serde_json::to_string_pretty(&manifest)?, Readers::Everyone)?;
        Ok(manifest.leaves)
    }

    /// `None` unless a whole install is there, made under these settings. The cure for that is to install again.
    pub fn installed(&self, tls: &TlsConfig) -> Option<Leaves> {
        let _lock = self.lock(File::lock_shared).ok()?;
        let read = |name: &str| fs::read_to_string(self.path.join(name)).ok();
        let manifest: Manifest = serde_json::from_str(&read(MANIFEST)?).ok()?;
        let texts: Vec<_> = FILES.into_iter().map(read).collect::<Option<_>>()?;
        (manifest.digest == digest_of(texts, tls)).then_some(manifest.leaves)
    }

    /// Differs after each install, and is far cheaper than reading the files.
    pub fn last_install(&self) -> Option<Vec<u8>> {
        fs::read(self.path.join(MANIFEST)).ok()
    }

    /// A client that is built from these must be built again after each install.
    pub fn agent_credentials(&self) -> Result<AgentCredentials> {
        let read = || -> Result<_> {
            let _lock = self.lock(File::lock_shared)?;
            let agent = fs::read(self.path.join(AGENT))?;
            let ca = fs::read_to_string(self.path.join(CLIENT_CA))?;
            Ok(AgentCredentials { ca, cert: bundle(&Cert::parse_all(&agent)?), key: Key::parse(&agent)?.pem() })
        };
        read().with_context(|| format!("cannot read the agent's certificate in {:?}", self.path))
    }

    /// Of the installed certificates and of the CAs that issued them, by role.
    pub fn validities(&self) -> Result<Vec<(&'static str, Validity)>> {
        let _lock = self.lock(File::lock_shared)?;
        let read = |name| Cert::parse_all(&fs::read(self.path.join(name))?);
        let mut found = Vec::new();
        for (role, file, ca) in [
            ("peer", PEER, Some(("peer_ca", PEER_CA))),
            ("server", SERVER, None),
            ("agent", AGENT, Some(("client_ca", CLIENT_CA))),
        ] {
            let chain = read(file)?;
            let Some((leaf, above)) = chain.split_first() else { continue };
            found.push((role, Validity::of(leaf)));
            if let Some((role, file)) = ca {
                let trusted = read(file)?;
                let issuers = above.iter().chain(&trusted).filter(|ca| leaf.is_issued_by(ca));
                found.extend(issuers.max_by_key(|ca| ca.not_after()).map(|ca| (role, Validity::of(ca))));
            }
        }
        Ok(found)
    }

    fn create(&self) -> io::Result<File> {
        fs::create_dir_all(&self.path)?;
        // Whatever the umask, etcd's user must get in.
        fs::set_permissions(&self.path, Permissions::from_mode(0o755))?;
        self.lock(File::lock)
    }

    /// Keeps the agent's own readers out of an install that is half done.
    fn lock(&self, how: fn(&File) -> io::Result<()>) -> io::Result<File> {
        // A file of its own, which etcd's user cannot open and so cannot hold.
        let lock = File::options().create(true).append(true).mode(0o600).open(self.path.join("lock"))?;
        how(&lock)?;
        Ok(lock)
    }
}

fn digest_of(texts: impl IntoIterator<Item = String>, tls: &TlsConfig) -> String {
    digest(texts.into_iter().chain([tls.leaf_lifetime.as_secs().to_string()]).chain(tls.extra_names.iter().cloned()))
}
