//! The one JSON object in the bucket that agents and the CLI agree through.

mod adoption;
mod ask;
mod change;
mod recovery;
mod request;
mod version_change;
mod versions;
mod wiring;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use adoption::{Adoption, OldMember};
pub use ask::{Answer, Ask, Errand};
pub use change::{Change, Refusal};
pub use recovery::{Advance, Goal, LastBackup, Origin, Phase, Recovery};
pub use request::{Defrag, Finished, Order, Request};
pub use version_change::VersionChange;
pub use versions::{Allowed, Declined, Rehearsal, Stage, Upgrade, Versions};
pub use wiring::Wiring;

use crate::config::ClusterName;
use crate::model::{
    BerthName, ClusterId, Epoch, Host, Identity, InstanceId, MemberId, Size, Stamp, Stored, Token, Unknown, VolumeId,
    Zone,
};
use crate::software::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub cluster: ClusterName,
    pub identity: Identity,
    /// Grows with each write, so that two versions never share an ETag and the newer of two copies is plain.
    pub serial: u64,
    pub epoch: Epoch,
    pub life: Life,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wiring: Option<Wiring>,
    pub size: Size,
    /// The value of the size tag that was last acted on. Only a change of the tag changes the size.
    pub size_tag: Option<Size>,
    pub berths: BTreeMap<BerthName, Berth>,
    pub turn: Option<Turn>,
    pub pause: Option<Pause>,
    pub last_fence: Option<Fence>,
    pub request: Option<Request>,
    pub last_request: Option<Finished>,
    /// The last restore or recovery of this epoch, which stopped short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_recovery: Option<Finished>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_ask: Option<Ask>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof_ask: Option<Ask>,
    /// Absent until an agent that knows upgrades has heard from every member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Versions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_settings: Option<FailedSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Adoption>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Life {
    /// The holder of this volume is starting the first member, which serves no client yet.
    Founding {
        berth: BerthName,
        volume: VolumeId,
    },
    Founded {
        cluster_id: ClusterId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Berth {
    /// The current volume. Only its holder may join as this berth.
    pub volume: Option<VolumeId>,
    pub member: Option<MemberId>,
    /// The member of an earlier epoch whose data is on the volume, until the berth has joined this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_member: Option<MemberId>,
    pub zone: Zone,
    pub host: Host,
    /// The client URL.
    pub endpoint: String,
    /// The latest volumes that were once current. They are never claimed or formatted again.
    pub former_volumes: Vec<VolumeId>,
    /// Taken out by request, whatever the size says.
    pub retired: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// The right to take one healthy member out of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub berth: BerthName,
    /// Who took it. It outlives this instance.
    pub instance: InstanceId,
    pub purpose: Purpose,
    pub since: Timestamp,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// The member moves to another instance.
    Leave,
    /// The member restarts in place.
    Restart,
    /// The member leaves the cluster.
    Remove,
    /// One that a later release knows.
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub until: Timestamp,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub berth: BerthName,
    pub instance: InstanceId,
    pub at: Timestamp,
}

/// A member did not serve with these settings of etcd, so no other restarts for them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedSettings {
    pub digest: Digest,
    pub why: String,
}

impl Stored for Record {
    const WHAT: &'static str = "record";
    const FORMAT: u32 = 1;
}

/// What the founder of a cluster brings.
#[derive(Clone, Debug)]
pub struct Founding {
    pub cluster: ClusterName,
    pub identity: Identity,
    pub token: Token,
    pub berth: BerthName,
    pub volume: VolumeId,
    pub size: Size,
    pub size_tag: Option<Size>,
}

impl Record {
    pub fn founding(Founding { cluster, identity, token, berth, volume, size, size_tag }: Founding) -> Self {
        Self {
            format: Self::FORMAT,
            cluster,
            identity,
            serial: 1,
            epoch: Epoch { number: 1, token },
            life: Life::Founding { berth, volume },
            size,
            size_tag,
            wiring: None,
            berths: BTreeMap::new(),
            turn: None,
            pause: None,
            last_fence: None,
            request: None,
            last_request: None,
            failed_recovery: None,
            origin: None,
            snapshot_ask: None,
            proof_ask: None,
            etcd: None,
            failed_settings: None,
            adoption: None,
            unknown: Unknown::new(),
        }
    }

    /// For a recovery when the record is lost. It names no berth, so every volume that was used must be accounted for.
    pub fn bare(cluster: ClusterName, identity: Identity, epoch: Epoch, cluster_id: ClusterId, size: Size) -> Self {
        let (token, berth, volume) = (epoch.token.clone(), BerthName::FIRST, "".into());
        let founding = Founding { cluster, identity, token, berth, volume, size, size_tag: None };
        Self { epoch, life: Life::Founded { cluster_id }, ..Self::founding(founding) }
    }

    /// The least that can be rebuilt, for a volume that has no copy of the record.
    pub fn from_stamp(stamp: &Stamp) -> Self {
        let founding = Founding {
            cluster: stamp.cluster.clone(),
            identity: stamp.identity.clone(),
            token: stamp.epoch.token.clone(),
            berth: stamp.berth,
            volume: stamp.volume.clone(),
            size: Size::fitting(stamp.berth),
            size_tag: None,
        };
        Self { epoch: stamp.epoch.clone(), ..Self::founding(founding) }
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        match self.life {
            Life::Founding { .. } => None,
            Life::Founded { cluster_id } => Some(cluster_id),
        }
    }

    /// Whether this berth should have a member.
    pub fn wants(&self, berth: BerthName) -> bool {
        self.size.includes(berth) && !self.berths.get(&berth).is_some_and(|entry| entry.retired)
    }

    pub fn wanted_berths(&self) -> impl Iterator<Item = BerthName> {
        self.size.berths().filter(|berth| self.wants(*berth))
    }

    pub fn volume_of(&self, berth: BerthName) -> Option<&VolumeId> {
        self.berths.get(&berth)?.volume.as_ref()
    }

    pub fn member_of(&self, berth: BerthName) -> Option<MemberId> {
        self.berths.get(&berth)?.member
    }

    pub fn has_retired(&self, volume: &VolumeId) -> bool {
        self.berths.values().any(|entry| entry.former_volumes.contains(volume))
    }

    pub fn has_used(&self, volume: &VolumeId) -> bool {
        self.has_retired(volume) || self.berths.values().any(|entry| entry.volume.as_ref() == Some(volume))
    }

    /// No request runs, and nobody has the turn.
    pub fn is_calm(&self) -> bool {
        self.request.is_none() && self.turn.is_none()
    }

    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| now < pause.until)
    }
}
