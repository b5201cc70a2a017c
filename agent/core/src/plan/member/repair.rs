//! Data that can no longer be a member's. It is set aside, never deleted, and only while the others have quorum.

use super::seal::await_jobs;
use super::{Home, ensure_stopped, fresh_stamp, join, launch, write_stamp};
use crate::model::{Claim, MemberId, Stamp};
use crate::observe::{Data, Mounted};
use crate::plan::engine::{Flow, Optional, Pass, act, idle, wait};
use crate::plan::facts::pace::{SOON, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::record::Change;
use crate::step::{EtcdStep, HostStep};

/// The member is removed before its data is touched, so its ID can never be used without that data.
pub fn rebuild(pass: &mut Pass<'_>, home: Home<'_>, member: MemberId, cause: String) -> Flow {
    launch::prepare(pass, home)?;
    let pace = pass.eagerly(SOON, WATCHFUL);
    let Some(quorum) = facts::quorum(pass, pace).optional()? else { return wait(Blocker::DamagedData { cause }) };
    if quorum.member(member).is_none() {
        return disown(pass, home);
    }
    let record = facts::record(pass, WATCHFUL)?;
    facts::unpaused(pass, &record)?;
    act(EtcdStep::Remove { via: quorum.via(), member })
}

/// For a stopped member that a quorum no longer lists.
pub fn disown(pass: &mut Pass<'_>, Home { claim, disk, stamp }: Home<'_>) -> Flow {
    let record = facts::record(pass, WATCHFUL)?;
    if record.has_retired(&claim.volume) {
        return idle();
    }
    match record.volume_of(claim.berth) {
        _ if record.wants(claim.berth) => {}
        // The volume is let go with its data in place.
        Some(current) if *current == claim.volume => {
            return record.change(Change::RetireVolume { berth: claim.berth, volume: claim.volume.clone() });
        }
        // A record that was rebuilt from an old copy must know the volume before it can retire it.
        None => return record.change(join::seat(pass, claim, None)),
        Some(_) => {}
    }
    if disk.data != Data::None {
        return act(HostStep::SetDataAside);
    }
    write_stamp(Stamp { member: None, etcd: None, trial: None, ..stamp.clone() })
}

/// For a copy of another volume, or data from an earlier epoch.
pub fn start_afresh(pass: &mut Pass<'_>, claim: &Claim, disk: &Mounted, stamp: &Stamp) -> Flow {
    ensure_stopped(pass)?;
    let record = facts::record(pass, WATCHFUL)?;
    // Without quorum this may be the best data that is left, unless it never served.
    if stamp.member.is_some() {
        super::certificates::installed_trust(pass, claim)?;
        facts::quorum(pass, WATCHFUL)?;
        facts::unpaused(pass, &record)?;
        await_jobs(pass)?;
    }
    if disk.data != Data::None {
        return act(HostStep::SetDataAside);
    }
    write_stamp(fresh_stamp(claim, &record))
}
