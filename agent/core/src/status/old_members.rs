//! The members that another tool made, while an adoption lasts. Only a berth's report can tell of them.

use serde::Serialize;

use super::holders::Holders;
use crate::model::{Host, MemberId};
use crate::record::{OldMember, Record};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OldMemberStatus {
    pub id: MemberId,
    pub name: String,
    pub host: Host,
    /// Absent when no fresh report says.
    pub serving: Option<bool>,
}

/// Without those that a berth has seen to be removed.
pub(super) fn old_members(record: Option<&Record>, holders: &Holders<'_>) -> Vec<OldMemberStatus> {
    let remains = |old: &&OldMember| holders.member_list().is_none_or(|peers| peers.iter().any(|it| it.id == old.id));
    let status = |old: &OldMember| OldMemberStatus {
        id: old.id,
        name: old.name.clone(),
        host: old.host.clone(),
        serving: holders.is_serving(None, Some(old.id)),
    };
    let adopted = record.and_then(|record| record.adoption.as_ref());
    adopted.into_iter().flat_map(|adoption| &adoption.members).filter(remains).map(status).collect()
}
