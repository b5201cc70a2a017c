//! An operator's order, kept in the record so that it goes on when the laptop closes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Recovery;
use crate::model::{BerthName, InstanceId, MemberId, SubnetId, Token, Unknown, VolumeId, Zone};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: Token,
    /// The caller's ARN, or the agent that filed it unasked and why.
    pub by: String,
    pub at: Timestamp,
    pub order: Order,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Order {
    /// Replace each of these instances, in this order.
    Roll {
        instances: Vec<(BerthName, InstanceId)>,
    },
    /// Remove this member, and let its berth join again as a new learner.
    Replace {
        berth: BerthName,
        member: Option<MemberId>,
        /// The operator has confirmed that this volume, which does not mount, may be formatted.
        reformat: Option<VolumeId>,
    },
    /// Remove the berth's member and retire its volume.
    Retire {
        berth: BerthName,
    },
    /// Point the berth's group at a subnet in another zone.
    Move {
        berth: BerthName,
        subnet: SubnetId,
        zone: Zone,
    },
    /// Trust new CAs beside the old, then issue from the new. `from` is the keys' generation before the request.
    RotateCa {
        from: u64,
    },
    /// Stop trusting the CAs that no longer issue.
    DropOldCa {
        from: u64,
    },
    /// Open a new epoch: a restore, or a recovery from lost quorum.
    Recover(Recovery),
    Defrag(Defrag),
    /// Remove the members that another tool made.
    DropOldMembers,
    /// An order of a later release. It is kept as it is, and nothing is disrupted while it stands.
    #[serde(untagged)]
    Other(serde_json::Value),
}

/// What is still to be done. When that is nothing, the NOSPACE alarm is cleared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defrag {
    /// The operator has confirmed that the history before this revision may go.
    pub compact_to: Option<i64>,
    /// In this order.
    pub berths: Vec<BerthName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub id: Token,
    /// Why it stopped short, if it did.
    pub failure: Option<String>,
}

impl Order {
    pub fn displaces(&self, running: &Self) -> bool {
        matches!(self, Self::Recover(_)) && !matches!(running, Self::Recover(_) | Self::Other(_))
    }
}

impl std::fmt::Display for Order {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Roll { .. } => write!(f, "a roll of every instance"),
            Self::Replace { berth, .. } => write!(f, "the replacement of {berth}'s member"),
            Self::Retire { berth } => write!(f, "the retirement of {berth}"),
            Self::Move { berth, zone, .. } => write!(f, "the move of {berth} to {zone}"),
            Self::RotateCa { .. } => write!(f, "a rotation of the CAs"),
            Self::DropOldCa { .. } => write!(f, "the dropping of the old CAs"),
            Self::Recover(recovery) => recovery.goal.fmt(f),
            Self::Defrag(_) => write!(f, "a defragmentation"),
            Self::DropOldMembers => write!(f, "the removal of the old members"),
            Self::Other(_) => write!(f, "an operation that this release does not know"),
        }
    }
}
