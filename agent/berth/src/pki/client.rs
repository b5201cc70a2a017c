//! The files that `berth cert issue` hands to a client.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::files::{Readers, replace};
use super::issue::{ROOT, Subject};
use super::pem::{Cert, bundle};
use super::{Authorities, Issued};

/// X.509's limit on a common name.
const NAME_LENGTH_MAX: usize = 64;
const CA_STEM: &str = "ca";

/// A client's user name in etcd, and the stem of its files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientName(String);

impl FromStr for ClientName {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        ensure!(
            name.len() <= NAME_LENGTH_MAX
                && name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte)),
            "a client's name is 1 to {NAME_LENGTH_MAX} letters, digits and - _ . @, and starts with a letter or digit"
        );
        ensure!(!name.eq_ignore_ascii_case(CA_STEM), "{CA_STEM}.crt is the CA's file; choose another name");
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for ClientName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct ClientRequest {
    pub name: ClientName,
    pub lifetime: Duration,
    pub allow_root: bool,
    /// Leaves the common name out. With etcd's auth on, the JSON gateway refuses a certificate that has one.
    pub for_gateway: bool,
}

impl ClientRequest {
    pub const DEFAULT_LIFETIME: Duration = Duration::from_hours(365 * 24);

    pub fn new(name: ClientName) -> Self {
        Self { name, lifetime: Self::DEFAULT_LIFETIME, allow_root: false, for_gateway: false }
    }

    pub fn ensure_allowed(&self) -> Result<()> {
        ensure!(
            self.name.0 != ROOT || self.allow_root,
            "etcd's auth lets a certificate named {ROOT} do everything; choose another name, or pass --allow-root"
        );
        ensure!(self.lifetime.as_secs() > 0, "a certificate must last at least a second");
        Ok(())
    }
}

/// Where a client's files belong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientPaths {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl ClientPaths {
    pub fn new(directory: &Path, name: &ClientName) -> Self {
        let [ca, cert, key] = [format!("{CA_STEM}.crt"), format!("{name}.crt"), format!("{name}.key")];
        Self { ca: directory.join(ca), cert: directory.join(cert), key: directory.join(key) }
    }
}

/// Where a client's files were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientFiles {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Sooner than was asked for, if the CA ends first.
    pub expires: Timestamp,
    pub note: Issued,
}

impl Authorities {
    /// Writes `ca.crt`, `NAME.crt` and `NAME.key`, in place of any that are there. Creates `directory` if need be.
    pub fn issue_client(&self, request: &ClientRequest, directory: &Path, now: Timestamp) -> Result<ClientFiles> {
        let name = request.name.0.as_str();
        request.ensure_allowed()?;
        let subject = if request.for_gateway { Subject::Gateway(name) } else { Subject::User(name) };
        let leaf = self.client.signing.issue(&subject, request.lifetime, now)?;

        fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))?;
        let write = |name: String, text: String, readers| {
            replace(directory, &name, &text, readers).map(|()| directory.join(name))
        };
        Ok(ClientFiles {
            key: write(format!("{name}.key"), leaf.key.pem(), Readers::Owner)?,
            cert: write(format!("{name}.crt"), bundle(leaf.certs()), Readers::Everyone)?,
            ca: write(format!("{CA_STEM}.crt"), bundle(&self.cas_for_clients()), Readers::Everyone)?,
            expires: leaf.cert.not_after(),
            note: Issued::new(&request.name, None, &leaf.cert, &self.client.signing.cert, now),
        })
    }

    pub(super) fn cas_for_clients(&self) -> Vec<Cert> {
        // OpenSSL's default is to follow a chain up to a root, even past a CA that it trusts.
        let mut cas = self.client.anchors();
        cas.extend(self.client.signing.chain.iter().skip(1).filter(|cert| cert.is_root()).cloned());
        cas
    }
}
