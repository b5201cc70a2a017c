//! The first member of a new epoch, made ready on its volume before that epoch exists.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{BackupPoint, BerthName, ClusterId, Epoch, Host, MemberId, Stored, Token};
use crate::etcd::EtcdVersion;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum DataSource {
    Backup(BackupPoint),
    /// A snapshot that an operator has put in the bucket under this name.
    Import {
        name: Token,
        /// Uncompressed.
        bytes: u64,
    },
    /// The founder's own data with all of its log, unless that turns out to end before `unless_behind`.
    Volume {
        unless_behind: Option<BackupPoint>,
    },
}

impl fmt::Display for DataSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backup(point) => write!(f, "the backup of revision {}", point.revision),
            Self::Import { .. } => write!(f, "the uploaded snapshot"),
            Self::Volume { .. } => write!(f, "the volume's data"),
        }
    }
}

/// What is to be staged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staging {
    pub epoch: Epoch,
    pub berth: BerthName,
    pub host: Host,
    pub etcd: EtcdVersion,
    pub from: DataSource,
    /// The one that opens the volume's own data, if that is not `etcd`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_etcd: Option<EtcdVersion>,
    /// The revision is bumped to this, and marked compacted. Without it the history goes on unbroken, which is right
    /// only for a source that has every write.
    pub first_revision: Option<i64>,
}

/// Written beside the staged data once real etcd has opened that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    pub format: u32,
    pub staging: Staging,
    pub cluster_id: ClusterId,
    pub member: MemberId,
    /// The source's last.
    pub revision: i64,
    pub db_bytes: u64,
}

impl Stored for Staged {
    const WHAT: &'static str = "note of the staged data";
    const FORMAT: u32 = 1;
}
