//! Letting go of a volume that is no longer, or never was, its berth's.

use super::choose::first_size;
use super::pairing::{Succession, copy_among, succession, tagged_volumes};
use crate::model::Claim;
use crate::observe::{Disk, Inventory, Probe, StampFile, Unit};
use crate::plan::engine::{Flow, Optional, Pass, Timer, idle};
use crate::plan::facts;
use crate::plan::facts::pace::{PATIENT, SETTLED};

pub fn stand_down(pass: &mut Pass<'_>) -> Flow {
    let claim = facts::held(pass)?;
    if is_swapped_out(pass, claim) && pass.steady(Timer::VolumeGone, &claim.volume, SETTLED) {
        return facts::release(claim);
    }
    if could_found_elsewhere(pass, claim) && pass.steady(Timer::NotOurs, &claim.volume, SETTLED * 2) {
        return facts::release(claim);
    }
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let current = record.volume_of(claim.berth);
    if current == Some(&claim.volume) {
        return idle();
    }
    // The record can be the one that is wrong, if it was rebuilt from an old copy. Quorum is the better witness.
    if pass.last::<Probe>().and_then(Probe::status).is_some_and(|status| status.members.is_some()) {
        return idle();
    }
    if record.has_retired(&claim.volume) {
        return facts::release(claim);
    }
    if facts::last_stamp(pass).is_some_and(|stamp| stamp.member.is_some() && stamp.volume == claim.volume) {
        return idle();
    }
    let is_in_the_way = match current {
        None => !record.size.includes(claim.berth),
        Some(current) => {
            let inventory = pass.look::<Inventory>(PATIENT).quietly()?;
            let mut offered = tagged_volumes(inventory, Some(&record), claim.berth);
            offered.retain(|volume| volume.id != *current && volume.zone == pass.me.zone);
            matches!(succession(pass, inventory, claim.berth, current).quietly()?, Succession::Stands(_))
                || copy_among(&offered).is_some_and(|copy| copy.id != claim.volume)
        }
    };
    if is_in_the_way && pass.steady(Timer::NotOurs, &claim.volume, SETTLED * 2) {
        facts::release(claim)
    } else {
        idle()
    }
}

/// A person has replaced a volume that could not be used. Tools strip tags, but do not hand them to another volume.
fn is_swapped_out(pass: &mut Pass<'_>, claim: &Claim) -> bool {
    let is_unusable = match pass.last::<Disk>() {
        Some(Disk::Unmounted { .. }) => true,
        Some(Disk::Mounted(mounted)) => !matches!(mounted.stamp, StampFile::Present(_)) && !is_running(pass),
        Some(Disk::Absent { .. }) | None => false,
    };
    is_unusable
        && pass.look::<Inventory>(PATIENT).is_ok_and(|inventory| {
            let offered = tagged_volumes(inventory, None, claim.berth);
            inventory.volume(&claim.volume).is_some()
                && !offered.is_empty()
                && offered.iter().all(|volume| volume.id != claim.volume)
        })
}

/// Before the founding, a pool's instance has taken a berth beyond the size, and one within it lies free.
fn could_found_elsewhere(pass: &Pass<'_>, claim: &Claim) -> bool {
    let Some(size) = first_size(pass).filter(|size| !size.includes(claim.berth)) else { return false };
    let is_blank = matches!(pass.last::<Disk>(), Some(Disk::Mounted(it)) if matches!(it.stamp, StampFile::Absent));
    let Some(inventory) = pass.last::<Inventory>().filter(|_| is_blank) else { return false };
    let is_free = |berth| {
        let offered = tagged_volumes(inventory, None, berth);
        matches!(offered[..], [volume] if volume.attachment.is_none() && volume.zone == pass.me.zone)
    };
    inventory.instance(&pass.me.instance).is_some_and(|me| me.name.is_none()) && size.berths().any(is_free)
}

fn is_running(pass: &Pass<'_>) -> bool {
    !matches!(pass.last::<Unit>(), Some(Unit::Stopped { .. }))
}
