//! The rest of the instance: its links, its resolver, and etcd as a process.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::etcd::{EtcdDeath, EtcdVersion, Settings};
use crate::model::Host;

/// The link in focus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// No link has its MAC, or none is in focus.
    Absent,
    /// It is down, or its address, a route or a rule is missing.
    Incomplete,
    Ready,
}

/// What the instance's resolver gives for the name in focus. Empty when it has no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolution(pub Vec<Ipv4Addr>);

/// The etcd that `etcd.sha256` names, or else the one in `etcd.bin_dir` or on the PATH.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostEtcd {
    Found {
        version: EtcdVersion,
        directory: PathBuf,
    },
    /// `cause` says where it was looked for, or why it does not run.
    Missing {
        cause: String,
    },
    Fetching {
        version: EtcdVersion,
        from: String,
    },
    /// The archive is not there, or will not do. `cause` gives the way out.
    Unfetched {
        version: EtcdVersion,
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    /// `exit` is set when etcd's last run in this boot ended without the agent's asking.
    Stopped {
        exit: Option<Exit>,
    },
    Running {
        pid: u32,
        with: Running,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub death: EtcdDeath,
    /// Such as `exit status 2` or `signal 9`.
    pub status: String,
    pub with: Running,
}

/// What a running etcd was started with, as far as a restart could change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Running {
    pub version: EtcdVersion,
    pub host: Host,
    /// Its client port listens on the loopback address only.
    pub private: bool,
    pub trust: Option<Arc<str>>,
    /// Absent if an earlier release started it.
    #[serde(default)]
    pub settings: Option<Settings>,
}
