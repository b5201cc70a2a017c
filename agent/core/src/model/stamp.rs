//! The small file that says whose data a volume holds.

use serde::{Deserialize, Serialize};

use super::{BerthName, Identity, MemberId, Stored, Token, Unknown, VolumeId};
use crate::config::ClusterName;
use crate::etcd::EtcdVersion;

/// One life of the etcd cluster. The token is etcd's `initial-cluster-token`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u64,
    pub token: Token,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub format: u32,
    pub cluster: ClusterName,
    pub identity: Identity,
    pub epoch: Epoch,
    pub berth: BerthName,
    /// Differs from the ID of the volume that carries it when that volume is a copy.
    pub volume: VolumeId,
    /// A founder gets this only once the record says `founded`, so data without it has never served a client.
    pub member: Option<MemberId>,
    /// The etcd that the data was last run with.
    pub etcd: Option<EtcdVersion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A promise to a recovery that the member will not start again while that request runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub request: Token,
    /// Of the record that asked for it. Only a later one can lift it.
    pub serial: u64,
}

/// A change of the member's etcd that is not concluded. It lies with the data, so that any holder can take it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Trial {
    Running {
        back_to: EtcdVersion,
    },
    /// The member has gone back, and the record has yet to learn of it.
    Failed {
        version: EtcdVersion,
        why: String,
    },
}

impl Stamp {
    /// A sealed stamp has a later format, so that a release that knows no seals starts nothing from it.
    pub const UNSEALED_FORMAT: u32 = 1;

    pub fn with_seal(&self, seal: Option<Seal>) -> Self {
        Self { format: if seal.is_some() { Self::FORMAT } else { Self::UNSEALED_FORMAT }, seal, ..self.clone() }
    }
}

impl Stored for Stamp {
    const WHAT: &'static str = "stamp";
    const FORMAT: u32 = 2;
}
