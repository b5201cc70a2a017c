//! Calls on etcd members: probes, changes of membership and leadership, and upkeep.

mod addresses;
mod batching;
mod clients;
mod downgrade;
mod error;
mod feed;
mod knock;
mod local;
mod measure;
mod pages;
mod probe;
mod route;
mod space;
mod steps;
mod watch;

use std::sync::{Arc, Mutex};

use berth_core::config::Config;
use berth_core::etcd::Settings;

pub use addresses::addresses_of;
use clients::Clients;
pub use clients::Credentials;
pub use feed::{Feed, Progress, SnapshotStream};
pub use pages::KeyPages;
pub use steps::UNHURRIED;
pub use watch::{Event, KeyValue, Revision, Watch, WatchEnd};

/// The members of one cluster, as this agent reaches them. Wherever a method takes an optional host, `None` is the
/// local member, on the loopback address.
pub struct Members {
    config: Arc<Config>,
    clients: Clients,
    /// Those of the local member, if they are known.
    settings: Mutex<Option<Settings>>,
}

impl Members {
    /// `credentials` is asked before each call, so a new certificate is used at once. It gives `None` while the agent
    /// has none, and is never asked when TLS is off.
    pub fn new(config: Arc<Config>, credentials: impl Fn() -> Option<Credentials> + Send + Sync + 'static) -> Self {
        Self { clients: Clients::new(config.clone(), Box::new(credentials)), config, settings: Mutex::default() }
    }
}
