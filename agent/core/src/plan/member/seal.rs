//! A member's part in the end of its epoch, and the founder's in the start of the next.

use std::sync::Arc;

use super::{ensure_stopped, fresh_stamp, write_stamp};
use crate::model::{Claim, NoteChange, Seal, Stamp};
use crate::observe::{BucketRecord, Inventory, Source, StagedData, Unit, Usage};
use crate::plan::engine::{Flow, Optional, Pass, act, wait};
use crate::plan::facts::pace::{SOON, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::record::{Origin, Record};
use crate::step::RecoveryStep;

/// The epoch was opened on this volume, whose staged data is not in place yet.
pub fn unfinished_origin<'a>(record: &'a Record, claim: &Claim, stamp: &Stamp) -> Option<&'a Origin> {
    let origin = record.origin.as_ref().filter(|origin| origin.volume == claim.volume)?;
    (stamp.epoch.number < record.epoch.number && record.member_of(claim.berth) == Some(origin.member)).then_some(origin)
}

pub fn install(pass: &mut Pass<'_>, claim: &Claim, record: &Record, origin: &Origin) -> Flow {
    ensure_stopped(pass)?;
    match pass.look::<StagedData>(WATCHFUL)? {
        StagedData::Ready(staged) if staged.staging.epoch == record.epoch => {
            let stamp =
                Stamp { member: Some(origin.member), etcd: Some(staged.staging.etcd), ..fresh_stamp(claim, record) };
            act(RecoveryStep::Install(Arc::new(stamp)))
        }
        // It has served nobody, so a recovery from the old epoch's data loses nothing more.
        _ if record.sealing().is_some() => Ok(()),
        _ => wait(Blocker::DamagedData { cause: "the data that was staged for this epoch is missing".to_owned() }),
    }
}

/// Returns only if no seal holds the member back. The stamp comes first, so that no crash lets etcd start again.
pub fn obey_seal(pass: &mut Pass<'_>, stamp: &Stamp, record: Option<&Record>) -> Flow {
    if let Some((record, request)) = record.and_then(|record| Some((record, record.sealing()?))) {
        if stamp.seal.as_ref().is_none_or(|seal| seal.request != *request) {
            return write_stamp(stamp.with_seal(Some(Seal { request: request.clone(), serial: record.serial })));
        }
    } else if let Some(seal) = &stamp.seal {
        match record {
            // No member of an earlier epoch is ever started, sealed or not.
            Some(record) if record.epoch != stamp.epoch => return Ok(()),
            // The request has ended and the epoch has not, so it never will by that request.
            Some(record) if record.serial > seal.serial && record.knows_members() => return unseal(pass, stamp),
            // A record that was rebuilt counts from an old copy. An epoch that has quorum has not ended, though.
            Some(_) if facts::quorum(pass, WATCHFUL).is_ok() => return unseal(pass, stamp),
            _ => {}
        }
    } else {
        return Ok(());
    }
    ensure_stopped(pass)?;
    let pace = pass.eagerly(SOON, WATCHFUL);
    pass.watch(Source::Record, pace);
    wait(Blocker::Sealed)
}

/// A job that reads the member's data may outlast its request, and keeps this look from coming back.
pub fn await_jobs(pass: &mut Pass<'_>) -> Flow {
    pass.look::<StagedData>(WATCHFUL).map(drop)
}

fn unseal(pass: &mut Pass<'_>, stamp: &Stamp) -> Flow {
    await_jobs(pass)?;
    write_stamp(stamp.with_seal(None))
}

/// A recovery may have counted this volume out while nobody held it. Only the record can say that it did not.
pub fn check_superseded(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    let volume = pass.last::<Inventory>().and_then(|inventory| inventory.volume(&claim.volume));
    let is_tagged = volume.is_some_and(|volume| volume.usage == Some(Usage::Superseded));
    if !claim.superseded && (!is_tagged || matches!(pass.last::<Unit>(), Some(Unit::Running { .. }))) {
        return Ok(());
    }
    match pass.look_closely::<BucketRecord>(WATCHFUL).optional()? {
        Some(BucketRecord::Present { record, .. }) if record.knows_members() => facts::record(pass, WATCHFUL)?,
        _ if claim.superseded => return wait(Blocker::Superseded { volume: claim.volume.clone() }),
        _ => return act(NoteChange::Claim(Claim { superseded: true, ..claim.clone() })),
    };
    if claim.superseded { act(NoteChange::Claim(Claim { superseded: false, ..claim.clone() })) } else { Ok(()) }
}
