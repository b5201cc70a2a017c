//! One client for each member. A client with several endpoints would hide which member answered.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_core::config::Config;
use berth_core::model::Host;
use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use tonic::transport::Channel;

use super::error::CallError;
use super::route;

/// What the agent shows to members and trusts them by, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub ca: Vec<u8>,
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
    /// The name that the local member is checked against: a ready certificate need not name the loopback address.
    pub own_host: Host,
}

type CredentialSource = Box<dyn Fn() -> Option<Credentials> + Send + Sync>;

pub(super) struct Clients {
    config: Arc<Config>,
    credentials: CredentialSource,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// What every one of `clients` was built with.
    credentials: Option<Credentials>,
    clients: BTreeMap<Option<Host>, Client>,
}

pub(super) fn address_of(via: Option<&Host>) -> Host {
    via.cloned().unwrap_or_else(|| Ipv4Addr::LOCALHOST.into())
}

impl Clients {
    pub fn new(config: Arc<Config>, credentials: CredentialSource) -> Self {
        Self { config, credentials, cache: Mutex::default() }
    }

    /// The client that this member last answered, unless the agent's certificate has changed since.
    pub fn kept(&self, via: Option<&Host>) -> Option<Client> {
        self.current().clients.get(&via.cloned()).cloned()
    }

    /// A client that resolves the member's name and connects when it is first used.
    pub async fn fresh(&self, via: Option<&Host>) -> Result<Fresh, CallError> {
        let credentials = self.current().credentials.clone();
        let options = ConnectOptions::default();
        let options = self.tls(via, credentials.as_ref())?.into_iter().fold(options, ConnectOptions::with_tls);
        let client = Client::connect([address_of(via).client_url(&self.config)], Some(options)).await?;
        Ok(Fresh { client, credentials })
    }

    /// A bare connection to the local member, made when it is first used.
    pub fn local_channel(&self) -> Result<Channel, CallError> {
        let credentials = self.current().credentials.clone();
        let url = address_of(None).client_url(&self.config);
        let mut endpoint = Channel::from_shared(url).map_err(etcd_client::Error::from)?;
        if let Some(tls) = self.tls(None, credentials.as_ref())? {
            endpoint = endpoint.tls_config(tls).map_err(etcd_client::Error::from)?;
        }
        Ok(route::by_port(&endpoint, (Ipv4Addr::LOCALHOST, self.config.etcd.client_port).into()))
    }

    fn tls(&self, via: Option<&Host>, credentials: Option<&Credentials>) -> Result<Option<TlsOptions>, CallError> {
        if !self.config.tls.enabled {
            return Ok(None);
        }
        let Credentials { ca, cert, key, own_host } = credentials.ok_or(CallError::NoCertificate)?;
        let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(ca)).identity(Identity::from_pem(cert, key));
        Ok(Some(tls.domain_name(via.unwrap_or(own_host).as_str())))
    }

    pub fn keep(&self, via: Option<&Host>, Fresh { client, credentials }: Fresh) {
        let mut cache = self.cache();
        if cache.credentials == credentials {
            cache.clients.insert(via.cloned(), client);
        }
    }

    pub fn forget(&self, via: Option<&Host>) {
        self.cache().clients.remove(&via.cloned());
    }

    /// Closes the connections to every other peer.
    pub fn retain_peers(&self, hosts: &[Host]) {
        self.cache().clients.retain(|via, _| via.as_ref().is_none_or(|host| hosts.contains(host)));
    }

    fn current(&self) -> MutexGuard<'_, Cache> {
        let credentials = self.config.tls.enabled.then(&self.credentials).flatten();
        let mut cache = self.cache();
        if cache.credentials != credentials {
            *cache = Cache { credentials, clients: BTreeMap::new() };
        }
        cache
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Fresh {
    pub client: Client,
    credentials: Option<Credentials>,
}
