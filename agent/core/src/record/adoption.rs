//! A cluster that another tool made, while it still has members that are no berth's.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::model::{Host, MemberId, Unknown};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    pub by: String,
    pub at: Timestamp,
    /// As they were then. The first berth joins through them.
    pub members: Vec<OldMember>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldMember {
    pub id: MemberId,
    pub name: String,
    /// The host in its peer URL, where it serves clients too.
    pub host: Host,
}

impl Record {
    pub fn is_old_member(&self, member: MemberId) -> bool {
        self.adoption.iter().flat_map(|adoption| &adoption.members).any(|old| old.id == member)
    }
}
