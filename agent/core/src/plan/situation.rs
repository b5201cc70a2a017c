//! What the jobs beside the loop need to know of it.

use std::sync::Arc;

use super::engine::Pass;
use super::facts;
use crate::etcd::EtcdVersion;
use crate::model::{BerthName, ClusterId, Epoch, Identity, MemberId};
use crate::observe::{BucketRecord, Probe, Unit};
use crate::record::Record;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Situation {
    pub serving: Option<Serving>,
    /// The last that the bucket showed.
    pub record: Option<Arc<Record>>,
    /// The instance is on its way out, or the host is shutting down.
    pub leaving: bool,
}

/// The local member is a caught-up voter with quorum. It is the member that the stamp names, and of the record's
/// identity and epoch if the bucket has shown a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Serving {
    pub berth: BerthName,
    pub member: MemberId,
    pub leads: bool,
    pub voters: usize,
    pub identity: Identity,
    pub epoch: Epoch,
    pub cluster_id: ClusterId,
    pub etcd: EtcdVersion,
}

pub(super) fn of(pass: &mut Pass<'_>) -> Situation {
    let record = match pass.last::<BucketRecord>() {
        Some(BucketRecord::Present { record, .. }) => Some(record.clone()),
        _ => None,
    };
    let leaving = pass.memory.is_leaving() || pass.memory.shutting_down;
    Situation { serving: serving(pass, record.as_deref()), record, leaving }
}

fn serving(pass: &Pass<'_>, record: Option<&Record>) -> Option<Serving> {
    let berth = facts::held(pass).ok()?.berth;
    let Unit::Running { with: running, .. } = pass.last::<Unit>()? else { return None };
    let status = pass.last::<Probe>()?.status().filter(|status| facts::is_serving(pass, status, running))?;
    let stamp = facts::last_stamp(pass).filter(|stamp| stamp.member == Some(status.id))?;
    let is_current = record.is_none_or(|record| {
        (&record.identity, &record.epoch, record.cluster_id())
            == (&stamp.identity, &stamp.epoch, Some(status.cluster_id))
    });
    is_current.then(|| Serving {
        berth,
        member: status.id,
        leads: status.leader == Some(status.id),
        voters: status.members.iter().flat_map(|members| members.iter()).filter(|member| !member.learner).count(),
        identity: stamp.identity.clone(),
        epoch: stamp.epoch.clone(),
        cluster_id: status.cluster_id,
        etcd: status.version,
    })
}
