//! The volume and its filesystem grow while the member serves. Neither ever shrinks.

use std::time::Duration;

use bytesize::GIB;

use crate::model::FaultKind;
use crate::observe::{Capacity, Inventory, Mounted, Probe, UNUSABLE_TAIL};
use crate::plan::engine::{Flow, Optional, Pass, idle, wait};
use crate::plan::facts::pace::RESTING;
use crate::plan::{Blocker, facts};
use crate::step::{CloudStep, HostStep};

/// Two write-ahead logs: the member's next files, and a restore's.
const SPARE_BYTES: u64 = 256 << 20;
/// EBS takes one modification at a time, and four a day. So its refusal lasts, and a description may lag as long.
const MODIFY_GAP: Duration = Duration::from_mins(5);

pub fn grow_filesystem(pass: &mut Pass<'_>) -> Flow {
    let disk = own_disk(pass)?;
    if disk.device_bytes <= disk.filesystem_bytes + UNUSABLE_TAIL {
        return idle();
    }
    pass.once(HostStep::GrowFilesystem { device_bytes: disk.device_bytes })
}

pub fn grow_volume(pass: &mut Pass<'_>) -> Flow {
    let (disk, volume) = (own_disk(pass)?, &facts::held(pass)?.volume);
    let Some(described) = pass.look::<Inventory>(RESTING).quietly()?.volume(volume) else { return idle() };
    let now = described.capacity;
    let mut to = now;
    if let Some(wanted) = &pass.config.volume {
        to.size_gib = now.size_gib.max(wanted.size_gib());
        to.iops = now.iops.map(|iops| iops.max(wanted.iops.unwrap_or_default()));
        to.throughput = now.throughput.map(|throughput| throughput.max(wanted.throughput.unwrap_or_default()));
    }
    // Until the filesystem has the last step's room, its being short says nothing.
    let has_caught_up = disk.filesystem_bytes + UNUSABLE_TAIL >= disk.device_bytes.max(now.size_gib * GIB);
    let is_described = now.size_gib * GIB >= disk.device_bytes;
    let ceiling = pass.config.disk.max_size.filter(|_| has_caught_up && is_described && is_short(pass, disk));
    if let Some(ceiling) = ceiling {
        to.size_gib = to.size_gib.max(next_size(now).min(ceiling / GIB));
    }
    if to == now {
        return if ceiling.is_some() { wait(Blocker::VolumeAtCeiling { volume: volume.clone() }) } else { idle() };
    }
    facts::last_record(pass).map_or(Ok(()), |record| facts::unpaused(pass, record))?;
    let step = CloudStep::ModifyVolume { volume: volume.clone(), to };
    match pass.at_most_every(MODIFY_GAP, step.clone())? {
        Ok(_) => idle(),
        Err(fault) if matches!(fault.kind, FaultKind::Refused | FaultKind::Denied) => wait(Blocker::Failed { fault }),
        Err(_) => pass.once(step),
    }
}

/// Large steps, since there are only four a day.
fn next_size(now: Capacity) -> u64 {
    now.size_gib + now.size_gib.div_ceil(2)
}

/// It has less than a fifth free, or no room for a second copy of the data.
fn is_short(pass: &Pass<'_>, disk: &Mounted) -> bool {
    let db_bytes = pass.last::<Probe>().and_then(Probe::status).map_or(0, |status| status.db_bytes);
    disk.free_bytes < (disk.filesystem_bytes / 5).max(db_bytes + SPARE_BYTES)
}

/// A volume that must be left untouched is not grown either.
fn own_disk<'a>(pass: &mut Pass<'a>) -> Flow<&'a Mounted> {
    let (claim, disk) = facts::mounted(pass).quietly()?;
    let Some(stamp) = facts::last_stamp(pass).filter(|_| !pass.memory.shutting_down) else { return idle() };
    facts::judge(pass, claim, stamp, facts::last_record(pass)).quietly()?;
    Ok(disk)
}
