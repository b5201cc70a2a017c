//! Calls on etcd members: probes, and changes of membership and leadership.

mod addresses;
mod clients;
mod error;
mod feed;
mod knock;
mod probe;
mod steps;
mod watch;

use std::sync::Arc;

use berth_core::config::Config;

pub use addresses::addresses_of;
use clients::Clients;
pub use clients::Credentials;
pub use feed::{Feed, Progress, SnapshotStream};
pub use watch::{Event, KeyValue, Revision, Watch, WatchEnd};

/// The members of one cluster, as this agent reaches them. Wherever a method takes an optional host, `None` is the
/// local member, on the loopback address.
pub struct Members {
    config: Arc<Config>,
    clients: Clients,
}

impl Members {
    /// `credentials` is asked before each call, so a new certificate is used at once. It gives `None` while the agent
    /// has none, and is never asked when TLS is off.
    pub fn new(config: Arc<Config>, credentials: impl Fn() -> Option<Credentials> + Send + Sync + 'static) -> Self {
        Self { clients: Clients::new(config.clone(), Box::new(credentials)), config }
    }
}
