//! Promise 2: from a block device to a mounted filesystem, destroying nothing on a guess.

use std::path::Path;

use crate::config::Filesystem;
use crate::model::Claim;
use crate::observe::{
    BucketRecord, Content, Disk, DiskHealth, Groups, Inventory, StampFile, Unit, Usage, Volume, VolumeState,
};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::Current;
use crate::plan::facts::pace::{IMMINENT, PATIENT, SETTLED, SOON, WATCHFUL};
use crate::plan::{Blocker, facts, member};
use crate::record::{Change, Order};
use crate::step::{CloudStep, HostStep};

const MOUNT_TRIES: u32 = 3;

pub fn prepare_disk(pass: &mut Pass<'_>) -> Flow {
    let claim = facts::held(pass)?;
    if pass.memory.shutting_down {
        return Ok(());
    }
    // Only a late device is worth a quick pace. Once this duty has nothing to do, that pace would never slacken.
    let is_late = matches!(pass.last::<Disk>(), Some(Disk::Absent { .. }));
    let pace = if is_late { pass.eagerly(IMMINENT, WATCHFUL) } else { WATCHFUL };
    let (device, content) = match pass.look::<Disk>(pace)? {
        Disk::Mounted(_) => return check_health(pass),
        Disk::Absent { still_mounted, .. } => return miss_device(pass, claim, *still_mounted),
        Disk::Unmounted { device, content } => (device, content),
    };
    let volume = claim.volume.clone();
    match content {
        Content::Foreign { kind } => wait(Blocker::ForeignVolume { volume, holds: kind.clone() }),
        Content::Filesystem { stamp: StampFile::Unreadable(cause), .. } => {
            wait(Blocker::BadDocument { cause: cause.clone() })
        }
        Content::Filesystem { kind, labelled: false, stamp: StampFile::Absent } => {
            wait(Blocker::ForeignVolume { volume, holds: format!("an {kind} filesystem that is not this cluster's") })
        }
        Content::Filesystem { kind, stamp, .. } => {
            if let StampFile::Present(stamp) = stamp {
                let record = facts::record_if_prompt(pass)?;
                facts::judge(pass, claim, stamp, record)?;
            }
            mount(pass, claim, device, *kind, *stamp == StampFile::Absent)
        }
        Content::Unreadable { cause } => give_up_on(pass, claim, device, cause),
        Content::Blank | Content::Remnant => match history(pass, claim)? {
            History::Interrupted => format(pass, claim, device),
            History::New if *content == Content::Blank => format(pass, claim, device),
            History::New => wait(Blocker::Remains { volume }),
            History::Used => give_up_on(pass, claim, device, "it has been used, but shows no filesystem"),
        },
    }
}

/// It stays so through each further try, whose own failure is then the reason shown.
pub fn is_unmountable(pass: &Pass<'_>) -> bool {
    matches!(pass.main_wait, Some(Blocker::DamagedVolume { .. }))
        || matches!(pass.memory.mount_failures, Some((MOUNT_TRIES.., _)))
}

fn check_health(pass: &mut Pass<'_>) -> Flow {
    match pass.last::<DiskHealth>() {
        Some(DiskHealth::Full) => wait(Blocker::DiskFull),
        Some(DiskHealth::Stalled) => wait(Blocker::DiskFailing { cause: "a write did not return in time".to_owned() }),
        Some(DiskHealth::Failing { cause }) => wait(Blocker::DiskFailing { cause: cause.clone() }),
        Some(DiskHealth::Sound | DiskHealth::NotMounted) | None => Ok(()),
    }
}

/// An idle etcd does not notice that its disk has gone, and would go on answering for a berth that is not ours.
fn miss_device(pass: &mut Pass<'_>, claim: &Claim, still_mounted: bool) -> Flow {
    if still_mounted || matches!(pass.look::<Unit>(WATCHFUL)?, Unit::Running { .. }) {
        pass.memory.vanished = Some(claim.volume.clone());
        return facts::release(claim);
    }
    // After a reboot the device may only be late.
    let has_waited = pass.steady(Timer::Attaching, &claim.volume, pass.config.disk.attach_deadline);
    let is_elsewhere = pass.look::<Inventory>(PATIENT).optional()?.is_some_and(|inventory| {
        inventory.volume(&claim.volume).is_none_or(|volume| volume.holder() != Some(&pass.me.instance))
    });
    if has_waited || (is_elsewhere && pass.steady(Timer::NotOurs, &claim.volume, SETTLED)) {
        return facts::release(claim);
    }
    wait(Blocker::Attaching { volume: claim.volume.clone() })
}

fn mount(pass: &mut Pass<'_>, claim: &Claim, device: &Path, filesystem: Filesystem, is_unstamped: bool) -> Flow {
    let step = HostStep::Mount { volume: claim.volume.clone(), device: device.to_owned(), filesystem };
    let Some((MOUNT_TRIES.., cause)) = pass.memory.mount_failures.clone() else { return act(step) };
    // The cause may be the host's and pass, so the tries go on at their own pace. They must not reset the timer.
    pass.elapsed(Timer::Unmountable, &claim.volume);
    if pass.recent_failure(&step.clone().into()).is_none() {
        return act(step);
    }
    if is_unstamped && history(pass, claim)? == History::Interrupted {
        return format(pass, claim, device);
    }
    give_up_on(pass, claim, device, &cause)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    New,
    /// Tagged `formatting` and unknown to the record: etcd has never run on it.
    Interrupted,
    Used,
}

fn history(pass: &mut Pass<'_>, claim: &Claim) -> Flow<History> {
    let pace = pass.eagerly(SOON, PATIENT);
    let is_in_record = match pass.look::<BucketRecord>(pace.max(WATCHFUL))? {
        BucketRecord::Present { record, .. } => record.has_used(&claim.volume),
        BucketRecord::Absent { .. } => false,
        BucketRecord::Unreadable(cause) => return wait(Blocker::BadDocument { cause: cause.clone() }),
    };
    match pass.look::<Inventory>(pace)?.volume(&claim.volume) {
        _ if is_in_record => Ok(History::Used),
        Some(Volume { from_snapshot: false, usage: Some(Usage::Formatting), .. }) => Ok(History::Interrupted),
        Some(Volume { from_snapshot: false, usage: None, .. }) => Ok(History::New),
        Some(_) => Ok(History::Used),
        None => wait(Blocker::VolumeMissing { berth: claim.berth, volume: claim.volume.clone() }),
    }
}

/// Whatever would stop this boot later is found out first, so that a boot that fails leaves the volume as it was.
fn format(pass: &mut Pass<'_>, claim: &Claim, device: &Path) -> Flow {
    // A wish that cannot be granted must not hold up a repair: the new member takes the cluster's etcd.
    let needed = facts::last_versions(pass).map(|versions| versions.needed());
    if pass.config.etcd.version.zip(needed).is_none_or(|(wanted, needed)| wanted == needed) {
        member::host_etcd(pass)?;
    }
    if let Some(BucketRecord::Absent { has_backups }) = pass.last::<BucketRecord>() {
        facts::never_lived(pass.look::<Inventory>(PATIENT)?, *has_backups)?;
        // A founder reads the cluster's size there.
        pass.look::<Groups>(PATIENT)?;
    }
    match &pass.memory.published {
        Some(Ok(())) => {}
        Some(Err(fault)) => return wait(Blocker::Failed { fault: fault.clone() }),
        None => return idle(),
    }
    super::address::take_before_formatting(pass, claim)?;
    let volume = claim.volume.clone();
    pass.once(CloudStep::TagVolume { volume: volume.clone(), usage: Usage::Formatting })?;
    act(HostStep::Format { volume, device: device.to_owned(), filesystem: pass.config.disk.filesystem })
}

/// While the others have quorum, the member is removed and the volume retired with its data in place.
fn give_up_on(pass: &mut Pass<'_>, claim: &Claim, device: &Path, cause: &str) -> Flow {
    let (berth, volume) = (claim.berth, claim.volume.clone());
    let damaged = Blocker::DamagedVolume { berth, volume: volume.clone(), cause: cause.to_owned() };
    let has_lasted = pass.steady(Timer::Unmountable, &volume, pass.config.disk.probe_deadline);
    let Some(record) = facts::record(pass, WATCHFUL).optional()? else { return wait(damaged) };
    let may_reformat = record.request.as_ref().is_some_and(
        |request| matches!(&request.order, Order::Replace { reformat: Some(confirmed), .. } if *confirmed == volume),
    );
    if has_lasted && !may_reformat {
        make_known(pass, claim, record)?;
    }
    let may_replace = has_lasted && record.volume_of(berth) == Some(&volume) && pass.config.volume.is_some();
    if !(may_reformat || may_replace) || facts::unpaused(pass, &record).is_err() {
        return wait(damaged);
    }
    // A recovery goes by this reason, also when the bucket has lost its CAs.
    let Some(()) = member::issue_from_bucket(pass, claim).optional()? else { return wait(damaged) };
    let Some(quorum) = facts::quorum(pass, WATCHFUL).optional()? else { return wait(damaged) };
    member::remove_old_members(pass, quorum, &record, berth)?;
    if may_reformat {
        return act(HostStep::Format { volume, device: device.to_owned(), filesystem: pass.config.disk.filesystem });
    }
    record.change(Change::RetireVolume { berth, volume })
}

/// A recovery may leave a used volume that the record does not name, and only a named one can be retired.
fn make_known(pass: &mut Pass<'_>, claim: &Claim, record: Current<'_>) -> Flow {
    let berth = claim.berth;
    if record.has_used(&claim.volume) || !record.wants(berth) || facts::unpaused(pass, &record).is_err() {
        return Ok(());
    }
    let Some(inventory) = pass.look::<Inventory>(PATIENT).optional()? else { return Ok(()) };
    let current = record.volume_of(berth).and_then(|current| inventory.volume(current));
    if current.is_some_and(|current| current.state != VolumeState::Gone) {
        return Ok(());
    }
    let usage = inventory.volume(&claim.volume).and_then(|volume| volume.usage);
    let is_vacant = if !record.knows_members() {
        record.recovery().is_some() && usage != Some(Usage::Formatting)
    } else if matches!(usage, Some(Usage::Used | Usage::Superseded)) {
        member::issue_from_bucket(pass, claim)?;
        let Some(quorum) = facts::quorum(pass, WATCHFUL).optional()? else { return Ok(()) };
        match quorum.member_at(berth, &record) {
            Some(member) => !facts::may_be_alive(pass, member)? && facts::reported_voter(pass, berth)?.is_none(),
            None => true,
        }
    } else {
        false
    };
    if is_vacant { record.change(member::seat(pass, claim, None)) } else { Ok(()) }
}
