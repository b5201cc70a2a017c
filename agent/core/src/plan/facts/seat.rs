//! The berth that this instance holds, and whose data its volume carries.

use super::pace::WATCHFUL;
use crate::model::{Claim, ClaimPhase, NoteChange, Stamp};
use crate::observe::{Disk, DiskHealth, Mounted, StampFile, Unit};
use crate::plan::Blocker;
use crate::plan::engine::{Flow, Halt, Pass, act, idle, wait};
use crate::record::Record;

/// etcd allocates two files of 64 MB for a new write-ahead log.
pub const NEW_LOG_BYTES: u64 = 128_000_000;

pub fn held<'a>(pass: &Pass<'a>) -> Flow<&'a Claim> {
    pass.notes.claim.as_ref().filter(|claim| claim.phase == ClaimPhase::Held).ok_or(Halt::Idle)
}

pub fn mounted<'a>(pass: &mut Pass<'a>) -> Flow<(&'a Claim, &'a Mounted)> {
    let claim = held(pass)?;
    match pass.look::<Disk>(WATCHFUL)? {
        Disk::Mounted(mounted) => Ok((claim, mounted)),
        Disk::Absent { .. } | Disk::Unmounted { .. } => idle(),
    }
}

pub fn last_stamp<'a>(pass: &Pass<'a>) -> Option<&'a Stamp> {
    match pass.last::<Disk>() {
        Some(Disk::Mounted(Mounted { stamp: StampFile::Present(stamp), .. })) if pass.notes.claim.is_some() => {
            Some(stamp)
        }
        _ => None,
    }
}

/// Of the held volume, if it is mounted and works.
pub fn free_bytes(pass: &Pass<'_>) -> Option<u64> {
    match (held(pass).ok().and(pass.last::<Disk>()), pass.last::<DiskHealth>()) {
        (_, Some(DiskHealth::Stalled | DiskHealth::Failing { .. })) => None,
        (Some(Disk::Mounted(mounted)), _) => Some(mounted.free_bytes),
        _ => None,
    }
}

/// A member that does so looks hung. The disk tells of it when another agent, or a person, made the call.
pub fn is_defragmenting(pass: &Pass<'_>) -> bool {
    let shows = matches!(pass.last::<Disk>(), Some(Disk::Mounted(Mounted { defragmenting: true, .. })));
    matches!(pass.last::<Unit>(), Some(Unit::Running { .. })) && (shows || pass.memory.defragmenting)
}

/// Begins to give the berth up. The claim duty does the rest.
pub fn release<T>(claim: &Claim) -> Flow<T> {
    act(NoteChange::Claim(Claim { phase: ClaimPhase::Releasing, ..claim.clone() }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ours,
    /// A copy of another volume, or from an earlier epoch: its member must never run again.
    Outdated,
}

/// Promise 4. Waits for good on a volume that must be left untouched.
pub fn judge(pass: &Pass<'_>, claim: &Claim, stamp: &Stamp, record: Option<&Record>) -> Flow<Standing> {
    let foreign = |holds: String| wait(Blocker::ForeignVolume { volume: claim.volume.clone(), holds });
    let record = record.filter(|record| !super::record::is_outlived(pass, record, stamp));
    if stamp.cluster != pass.config.cluster {
        return foreign(format!("data of the cluster \"{}\", not \"{}\"", stamp.cluster, pass.config.cluster));
    }
    if let Some(record) = record {
        if stamp.identity != record.identity {
            return foreign("an earlier or later cluster of the same name".to_owned());
        }
        // Only a founding that was taken over leaves another token under the same number, and it had no member.
        let is_rival =
            stamp.epoch.number == record.epoch.number && stamp.epoch != record.epoch && stamp.member.is_some();
        if stamp.epoch.number > record.epoch.number || is_rival {
            return foreign(format!("data of an epoch {} that the record does not know", stamp.epoch.number));
        }
    }
    if stamp.volume == claim.volume && stamp.berth != claim.berth {
        return foreign(format!("the data of {}, though it is tagged as {}", stamp.berth, claim.berth));
    }
    let is_outdated = stamp.volume != claim.volume || record.is_some_and(|record| stamp.epoch != record.epoch);
    Ok(if is_outdated { Standing::Outdated } else { Standing::Ours })
}
