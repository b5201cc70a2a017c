//! The part of the config that etcd reads only when it starts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::EtcdConfig;
use crate::software::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub metrics_port: u16,
    pub quota: u64,
    pub heartbeat_interval: Duration,
    pub election_timeout: Duration,
    pub extra_flags: Vec<String>,
}

impl Settings {
    pub fn of(config: &EtcdConfig) -> Self {
        let EtcdConfig { metrics_port, quota, heartbeat_interval, election_timeout, .. } = *config;
        Self { metrics_port, quota, heartbeat_interval, election_timeout, extra_flags: config.extra_flags.clone() }
    }

    /// The config that would give these.
    pub fn over(&self, config: &EtcdConfig) -> EtcdConfig {
        let Self { metrics_port, quota, heartbeat_interval, election_timeout, extra_flags } = self.clone();
        EtcdConfig { metrics_port, quota, heartbeat_interval, election_timeout, extra_flags, ..config.clone() }
    }

    /// What the record knows them by, since a flag may hold a secret.
    pub fn digest(&self) -> Digest {
        Digest::of(&serde_json::to_vec(self).expect("numbers and text always encode"))
    }
}
