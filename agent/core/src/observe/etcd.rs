//! What members say.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use crate::etcd::EtcdVersion;
use crate::model::{ClusterId, Host, MemberId};

/// The result of calling on one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    /// No name, no route, or no reply to the connection attempt.
    Unreachable,
    /// The host is up, and nothing listens on the client port or the peer port.
    Refused,
    /// A port accepts connections and nothing more: a frozen host, or a member that restarted without quorum. Also
    /// the result for any open port while the agent has no certificate yet.
    Mute,
    /// Something answered, with an error: a failed TLS handshake, say.
    Rejected {
        cause: String,
    },
    Answered(MemberStatus),
}

impl Probe {
    pub fn status(&self) -> Option<&MemberStatus> {
        match self {
            Self::Answered(status) => Some(status),
            _ => None,
        }
    }

    /// A refusal is not silence.
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Unreachable | Self::Mute)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub id: MemberId,
    pub cluster_id: ClusterId,
    pub leader: Option<MemberId>,
    pub learner: bool,
    pub version: EtcdVersion,
    pub raft_index: u64,
    pub applied_index: u64,
    pub revision: i64,
    pub db_bytes: u64,
    /// Without the free pages.
    pub db_used_bytes: u64,
    /// Some member has raised the NOSPACE alarm.
    pub no_space: bool,
    /// The same for CORRUPT, under which reads work and writes do not.
    pub corrupt: bool,
    /// The series whose format its database has. etcd tells that from 3.6 on.
    pub storage: Option<(u32, u32)>,
    /// The member list, fetched after a linearizable read went through this member. So its presence proves that the
    /// cluster has quorum, that this member is a caught-up voter, and that the list is current.
    pub members: Option<Arc<[Member]>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// Empty until the member has started.
    pub name: String,
    pub peer_url: String,
    /// The host in `peer_url`.
    pub host: Host,
    pub learner: bool,
}

/// One probe for each host in focus.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers(pub BTreeMap<Host, Probe>);

/// What each host in focus resolves to. Empty for one that does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerAddresses(pub BTreeMap<Host, Vec<Ipv4Addr>>);
