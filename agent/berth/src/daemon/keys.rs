//! Moves the CAs between the bucket and the volume, and installs the certificates that come from them.

use std::sync::{Arc, Mutex, PoisonError};

use berth_core::config::{Config, TlsConfig};
use berth_core::etcd::TlsPaths;
use berth_core::model::{Etag, Fault, FaultKind, Stored};
use berth_core::observe::{BucketKeys, KeyFacts, Tls};
use berth_core::step::{Done, KeyOrigin, KeyStep, Outcome};
use jiff::Timestamp;

use crate::bucket::Bucket;
use crate::etcd::Credentials;
use crate::host::{Machine, Owner};
use crate::pki::{self, AgentCredentials, Authorities, LeafDir};

const FROM_BUCKET: &str = "reading the CAs in the bucket";
const FROM_VOLUME: &str = "reading the CAs on the volume";
const FROM_CONFIG: &str = "reading the files that [tls] names";

pub struct Keys {
    config: Arc<Config>,
    /// The config's, with the cluster-wide name among the extra ones.
    tls: Arc<TlsConfig>,
    machine: Machine,
    bucket: Bucket,
    leaves: LeafDir,
    etcd_gid: u32,
}

impl Keys {
    pub fn new(config: Arc<Config>, machine: Machine, bucket: Bucket, etcd_owner: Owner) -> Self {
        let mut tls = config.tls.clone();
        tls.extra_names.extend(config.address.service_name.clone());
        let leaves = LeafDir::new(LeafDir::DEFAULT_PATH);
        Self { config, tls: tls.into(), machine, bucket, leaves, etcd_gid: etcd_owner.gid }
    }

    /// What etcd is started with.
    pub fn paths(&self) -> Option<TlsPaths> {
        self.config.tls.enabled.then(|| self.leaves.paths())
    }

    /// Reads the agent's own certificate afresh after each install. It lies in memory, under /run, so that cannot hang.
    pub fn credentials(&self) -> impl Fn() -> Option<Credentials> + Send + Sync + use<> {
        let (tls, leaves, known) = (self.tls.clone(), self.leaves.clone(), Mutex::new(None));
        move || {
            let install = leaves.last_install()?;
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            if known.as_ref().is_none_or(|(of, _)| *of != install) {
                let own_host = leaves.installed(&tls)?.host;
                let AgentCredentials { ca, cert, key } = leaves.agent_credentials().ok()?;
                *known = Some((install, Credentials { ca: ca.into(), cert: cert.into(), key: key.into(), own_host }));
            }
            known.as_ref().map(|(_, credentials)| credentials.clone())
        }
    }

    pub async fn on_host(&self) -> Result<Tls, Fault> {
        if !self.config.tls.enabled {
            return Ok(Tls::default());
        }
        let configured = self.configured().await?.map(|keys| keys.facts().clone());
        Ok(Tls { installed: self.leaves.installed(&self.tls), configured })
    }

    pub async fn in_bucket(&self) -> Result<BucketKeys, Fault> {
        let stored = self.bucket.get_keys().await?;
        let authorities = stored.map(|(bytes, _)| decode(FROM_BUCKET, &bytes)).transpose()?;
        Ok(BucketKeys(authorities.map(|authorities| authorities.facts())))
    }

    /// The version of the CAs that the installed certificates are from.
    pub fn installed(&self) -> Option<KeyFacts> {
        self.tls.enabled.then(|| self.leaves.installed(&self.tls)).flatten().map(|leaves| leaves.keys)
    }

    /// That version, unless the agent has no CA key. Never from the volume, whose thread supervision needs.
    pub async fn for_signing(&self, version: Option<&KeyFacts>) -> Result<Option<Authorities>, Fault> {
        if !self.tls.enabled {
            return Ok(None);
        }
        let version = version.ok_or_else(|| changed("reading the installed certificates"))?;
        match self.configured().await? {
            Some(keys) if keys.facts() == version => Ok(keys.authorities().cloned()),
            Some(_) => Err(changed(FROM_CONFIG)),
            None => Ok(Some(self.bucket_version(version).await?.0)),
        }
    }

    pub async fn execute(&self, step: KeyStep) -> Outcome {
        let (cluster, tls, now) = (&self.config.cluster, &self.config.tls, Timestamp::now());
        match step {
            KeyStep::Create => {
                let created = Authorities::create(cluster, tls.ca_lifetime, now).map_err(failed("creating the CAs"))?;
                self.bucket.put_keys(created.encode(), None).await
            }
            KeyStep::Save(version) => {
                let (authorities, _) = self.bucket_version(&version).await?;
                self.machine.write_keys(authorities.encode()).await
            }
            KeyStep::Publish { keys: version, over } => {
                let etag = match &over {
                    Some(earlier) => Some(self.bucket_version(earlier).await?.1),
                    None => None,
                };
                self.bucket.put_keys(self.volume_version(&version).await?.encode(), etag).await
            }
            KeyStep::Advance(version) => {
                let (authorities, etag) = self.bucket_version(&version).await?;
                let next = authorities.advance(cluster, tls.ca_lifetime, now).map_err(failed("rotating the CAs"))?;
                self.bucket.put_keys(next.encode(), Some(etag)).await
            }
            KeyStep::IssueLeaves { from, keys: version, host, ips } => {
                let keys = match from {
                    KeyOrigin::Bucket => self.bucket_version(&version).await?.0.into(),
                    KeyOrigin::Volume => self.volume_version(&version).await?.into(),
                    KeyOrigin::Config => {
                        let keys = self.configured().await?.filter(|keys| *keys.facts() == version);
                        keys.ok_or_else(|| changed(FROM_CONFIG))?
                    }
                };
                let (tls, leaves, etcd_gid) = (self.tls.clone(), self.leaves.clone(), self.etcd_gid);
                let install = move || leaves.install(&keys, &tls, &host, &ips, etcd_gid, Timestamp::now());
                off_the_runtime("installing certificates", install).await.map(|_| Done::Plain)
            }
        }
    }

    async fn bucket_version(&self, version: &KeyFacts) -> Result<(Authorities, Etag), Fault> {
        let (bytes, etag) = self.bucket.get_keys().await?.ok_or_else(|| changed(FROM_BUCKET))?;
        Ok((decode_version(FROM_BUCKET, &bytes, version)?, etag))
    }

    async fn volume_version(&self, version: &KeyFacts) -> Result<Authorities, Fault> {
        let bytes = self.machine.read_keys().await?.ok_or_else(|| changed(FROM_VOLUME))?;
        decode_version(FROM_VOLUME, &bytes, version)
    }

    async fn configured(&self) -> Result<Option<pki::Keys>, Fault> {
        let config = self.config.clone();
        off_the_runtime(FROM_CONFIG, move || pki::Keys::configured(&config)).await
    }
}

/// For signing, which takes a while, and for the user's files, which may lie on any filesystem.
async fn off_the_runtime<T: Send + 'static>(
    action: &'static str,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from).flatten().map_err(failed(action))
}

fn decode(action: &'static str, bytes: &[u8]) -> Result<Authorities, Fault> {
    Authorities::decode(bytes).map_err(anyhow::Error::from).map_err(failed(action))
}

fn decode_version(action: &'static str, bytes: &[u8], version: &KeyFacts) -> Result<Authorities, Fault> {
    Some(decode(action, bytes)?).filter(|found| found.facts() == *version).ok_or_else(|| changed(action))
}

fn changed(action: &str) -> Fault {
    Fault::new(FaultKind::Conflict, action, "they have changed since the last look")
}

fn failed(action: &'static str) -> impl Fn(anyhow::Error) -> Fault {
    move |error| Fault::new(FaultKind::Host, action, format!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_gets_only_the_version_that_it_names() {
        let Config { cluster, tls, .. } = Config::new("test".parse().unwrap(), "bucket");
        let create = || Authorities::create(&cluster, tls.ca_lifetime, Timestamp::now()).unwrap();
        let named = create();
        let read = |bytes: &[u8]| decode_version(FROM_BUCKET, bytes, &named.facts()).map_err(|fault| fault.kind);

        assert_eq!(read(&named.encode()), Ok(named.clone()));
        let rotated = named.advance(&cluster, tls.ca_lifetime, Timestamp::now()).unwrap();
        assert_eq!(read(&rotated.encode()), Err(FaultKind::Conflict));
        assert_eq!(read(&create().encode()), Err(FaultKind::Conflict));
        assert_eq!(read(b"{}"), Err(FaultKind::Host));
    }
}
