//! Picks the volume to claim, and creates one where the config says so.

use std::hash::{DefaultHasher, Hash, Hasher};

use sha2::{Digest, Sha256};

use super::pairing::{Succession, copy_among, is_named, paired_address, succession, tagged_volumes};
use crate::model::{BerthName, Claim, ClaimPhase, DeviceName, InstanceId, NoteChange, Size, VolumeId, Zone};
use crate::observe::{
    AttachmentState, BucketRecord, Disk, Groups, Instance, InstanceState, Inventory, Source, Usage, Volume, VolumeState,
};
use crate::plan::engine::{Flow, Halt, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, RESTING, SETTLED, SOON, WATCHFUL};
use crate::plan::{Blocker, cluster, facts};
use crate::record::Record;
use crate::step::{CloudStep, Step};

pub fn choose(pass: &mut Pass<'_>) -> Flow {
    if pass.memory.is_leaving() || pass.memory.shutting_down {
        return wait(Blocker::Leaving);
    }
    let pace = if awaits_termination(pass) { PATIENT } else { pass.eagerly(SOON, PATIENT) };
    let inventory = pass.look::<Inventory>(pace)?;
    let record = facts::record_if_prompt(pass)?;
    facts::wired_alike(pass, record)?;
    let Some(me) = inventory.instance(&pass.me.instance) else { return wait(Blocker::InstanceUnknown) };
    match &me.name {
        Some(Err(cause)) => wait(Blocker::BadNameTag { resource: me.id.to_string(), cause: cause.clone() }),
        Some(Ok(berth)) => choose_among(pass, inventory, record, me, &[*berth]),
        None => choose_among(pass, inventory, record, me, &in_own_order(pass, record)),
    }
}

/// That takes about a minute, and when a zone fails, the successors of every cluster in the account wait together.
fn awaits_termination(pass: &Pass<'_>) -> bool {
    let Some(inventory) = pass.last::<Inventory>() else { return false };
    let Some(me) = inventory.instance(&pass.me.instance) else { return false };
    let wanted = inventory.volumes.iter().filter(|it| it.zone == me.zone && (me.name.is_none() || it.name == me.name));
    wanted.filter_map(|volume| inventory.instance(volume.holder()?)).any(|it| it.state == InstanceState::GoingDown)
}

/// Berths with a member come first, since quorum may need them. Otherwise, instances that boot together try the berths
/// in different orders, and so seldom race.
fn in_own_order(pass: &Pass<'_>, record: Option<&Record>) -> Vec<BerthName> {
    let (mut berths, size) = (Vec::from_iter(Size::LARGEST.berths()), first_size(pass).unwrap_or(Size::LARGEST));
    berths.sort_by_cached_key(|berth| {
        let mut hasher = DefaultHasher::new();
        (&pass.me.instance, berth).hash(&mut hasher);
        (record.and_then(|record| record.member_of(*berth)).is_none(), !size.includes(*berth), hasher.finish())
    });
    berths
}

/// The size that a founding would take, if this agent has had reason to look.
pub(super) fn first_size(pass: &Pass<'_>) -> Option<Size> {
    let BucketRecord::Absent { .. } = pass.last::<BucketRecord>()? else { return None };
    cluster::size_tag(pass.last::<Groups>()?).ok()?
}

fn choose_among<'a>(
    pass: &mut Pass<'a>,
    inventory: &'a Inventory,
    record: Option<&Record>,
    me: &Instance,
    berths: &[BerthName],
) -> Flow {
    let attached_here = inventory.volumes.iter().find(|volume| volume.holder() == Some(&me.id));
    let mut waits = Vec::new();
    let mut first_step = None;
    for &berth in berths {
        let attempt = volume_for(pass, inventory, record, me, berth).and_then(|volume| match attached_here {
            // Promise 1: not even a stale word of a volume here allows a second claim.
            Some(attached) if attached.id != volume.id => idle(),
            _ => try_for(pass, inventory, me, berth, volume),
        });
        match attempt {
            Err(Halt::Wait(blocker)) => waits.push(*blocker),
            Err(halt @ (Halt::Do(_) | Halt::Looking(_))) => first_step = first_step.or(Some(halt)),
            Ok(()) | Err(Halt::Idle) => {}
        }
    }
    if let Some(halt) = first_step {
        return Err(halt);
    }
    if let Some(volume) = attached_here.filter(|_| waits.is_empty()) {
        return wait(Blocker::Detaching { volume: volume.id.clone() });
    }
    // For an instance that would take any berth, the other zones' volumes are beside the point.
    if me.name.is_none() && record.is_some_and(|record| lacks_volume_in(&me.zone, record, inventory)) {
        waits.retain(|blocker| !matches!(blocker, Blocker::WrongZone { .. }));
    }
    wait(foremost(pass, inventory, me, waits))
}

fn lacks_volume_in(zone: &Zone, record: &Record, inventory: &Inventory) -> bool {
    let here = record.berths.iter().filter(|(berth, entry)| record.wants(**berth) && entry.zone == *zone);
    let mut volumes = here.map(|(_, entry)| entry.volume.as_ref().and_then(|id| inventory.volume(id)));
    volumes.any(|volume| volume.is_none_or(|volume| volume.state == VolumeState::Gone))
}

/// The one reason that best explains why this instance holds nothing.
fn foremost(pass: &Pass<'_>, inventory: &Inventory, me: &Instance, mut waits: Vec<Blocker>) -> Blocker {
    let zone = pass.me.zone.clone();
    let is_free = |id: &VolumeId| inventory.volume(id).is_some_and(|volume| volume.attachment.is_none());
    let is_staying =
        |holder: &InstanceId| inventory.instance(holder).is_some_and(|holder| holder.state == InstanceState::Running);
    let rank = |blocker: &Blocker| match blocker {
        Blocker::VolumeInUse { holder, .. } if !is_staying(holder) => 1,
        Blocker::WrongZone { volume, .. } if is_free(volume) => 2,
        Blocker::VolumeInUse { .. } => 3,
        Blocker::NotWanted { .. } => 4,
        Blocker::WrongZone { .. } => 5,
        _ => 0,
    };
    waits.sort_by_key(rank);
    let misnamed = inventory.volumes.iter().find_map(|volume| Some((volume, volume.name.as_ref()?.as_ref().err()?)));
    match (waits.into_iter().next(), misnamed) {
        (Some(blocker), _) if me.name.is_none() && rank(&blocker) == 3 => Blocker::Spare { zone },
        (Some(blocker), _) => blocker,
        (None, Some((volume, cause))) => Blocker::BadNameTag { resource: volume.id.to_string(), cause: cause.clone() },
        (None, None) => Blocker::NoVolume { zone },
    }
}

fn volume_for<'a>(
    pass: &mut Pass<'a>,
    inventory: &'a Inventory,
    record: Option<&Record>,
    me: &Instance,
    berth: BerthName,
) -> Flow<&'a Volume> {
    let current = record.and_then(|record| record.volume_of(berth));
    let mut tagged = tagged_volumes(inventory, record, berth);
    if current.is_none() && tagged.is_empty() && !is_named(&me.name, berth) {
        return idle();
    }
    // Promise 7: until its member has been removed, a berth beyond the size may be needed for quorum.
    if let Some(record) = record.filter(|record| !record.size.includes(berth) && record.member_of(berth).is_none()) {
        return wait(Blocker::NotWanted { berth, size: record.size });
    }
    if let Some(current) = current {
        if let Succession::Stands(volume) = succession(pass, inventory, berth, current)? {
            return Ok(volume);
        }
        tagged.retain(|volume| volume.id != *current);
    }
    let may_create = pass.config.volume.is_some() && is_named(&me.name, berth);
    if record.is_some() && may_create {
        // One that is not current is then a leftover from a move that did not finish.
        tagged.retain(|volume| volume.zone == me.zone);
    }
    if let Some(copy) = copy_among(&tagged).filter(|_| current.is_some()) {
        return Ok(copy);
    }
    tagged.sort_by_key(|volume| &volume.id);
    match tagged[..] {
        [volume] => Ok(volume),
        [first, second, ..] => wait(Blocker::TwoVolumes { berth, first: first.id.clone(), second: second.id.clone() }),
        [] if may_create => create(pass, inventory, berth),
        [] => idle(),
    }
}

fn create<T>(pass: &mut Pass<'_>, inventory: &Inventory, berth: BerthName) -> Flow<T> {
    paired_address(pass, inventory, berth)?;
    let replaces = match pass.look::<BucketRecord>(WATCHFUL)? {
        BucketRecord::Present { record, .. } => {
            facts::unpaused(pass, record)?;
            if !record.wants(berth) {
                return wait(Blocker::NotWanted { berth, size: record.size });
            }
            record.berths.get(&berth).and_then(|entry| entry.volume.as_ref().or(entry.former_volumes.last()))
        }
        BucketRecord::Absent { has_backups } => {
            facts::never_lived(inventory, *has_backups)?;
            None
        }
        BucketRecord::Unreadable(cause) => return wait(Blocker::BadDocument { cause: cause.clone() }),
    };
    if let Some((volume, at)) = pass.memory.created.clone() {
        let is_spent = |volume: &Volume| volume.state == VolumeState::Gone || volume.usage == Some(Usage::Retired);
        if inventory.volume(&volume).is_some_and(is_spent) && replaces != Some(&volume) {
            pass.memory.spent_tokens += 1;
        } else if replaces != Some(&volume) && !pass.has_passed(at + SETTLED * 2) {
            return wait(Blocker::VolumeCreating { volume });
        }
        pass.memory.created = None;
    }
    // Every instance that could create this volume derives the same token, so EC2 makes only one.
    let (config, zone) = (pass.config, pass.me.zone.clone());
    let purpose = (&config.bucket, &config.prefix, config.cluster.as_str(), berth, &zone, replaces);
    let token = hex::encode(&Sha256::digest(format!("{purpose:?} {}", pass.memory.spent_tokens))[..24]);
    act(CloudStep::CreateVolume { berth, zone, token: token.into() })
}

fn try_for(pass: &mut Pass<'_>, inventory: &Inventory, me: &Instance, berth: BerthName, volume: &Volume) -> Flow {
    let id = volume.id.clone();
    if volume.zone != me.zone {
        return wait(Blocker::WrongZone { berth, volume: id, there: volume.zone.clone(), here: me.zone.clone() });
    }
    if volume.shared {
        return wait(Blocker::SharedVolume { volume: id });
    }
    let address = paired_address(pass, inventory, berth)?;
    let device = match &volume.attachment {
        None if volume.state == VolumeState::Creating => return wait(Blocker::VolumeCreating { volume: id }),
        None => free_device(pass, me),
        // Attached by a person, or before the notes were lost.
        Some(attachment) if attachment.instance == me.id => {
            let disk = pass.look::<Disk>(RESTING).optional()?;
            let is_plugged = matches!(disk, Some(Disk::Absent { others, .. }) if others.contains(&id));
            let is_attached = attachment.state == AttachmentState::Attached;
            if !(is_attached && (is_plugged || pass.steady(Timer::Attaching, &id, SETTLED))) {
                return idle();
            }
            attachment.device.clone()
        }
        Some(attachment) => {
            let state = inventory.instance(&attachment.instance).map(|holder| holder.state);
            let is_slow = state == Some(InstanceState::GoingDown) && attachment.state != AttachmentState::Detaching;
            if state != Some(InstanceState::Running) || attachment.state == AttachmentState::Detaching {
                let waited = pass.elapsed(Timer::Freeing, (&id, is_slow));
                pass.watch(
                    Source::Inventory,
                    if is_slow { (waited / 2).max(WATCHFUL) } else { (waited / 32).max(SOON) },
                );
            }
            return wait(Blocker::VolumeInUse { berth, volume: id, holder: attachment.instance.clone() });
        }
    };
    if let Some(fault) =
        pass.recent_failure(&Step::from(CloudStep::AttachVolume { volume: id.clone(), device: device.clone() }))
    {
        return wait(Blocker::Failed { fault });
    }
    let superseded = volume.usage == Some(Usage::Superseded);
    act(NoteChange::Claim(Claim { berth, volume: id, device, address, phase: ClaimPhase::Attaching, superseded }))
}

/// From the names that AWS recommends for EBS volumes.
fn free_device(pass: &Pass<'_>, me: &Instance) -> DeviceName {
    const LETTERS: &[u8] = b"fghijklmnop";
    let is_taken = |letter: char| {
        me.devices.iter().chain(&pass.memory.taken_devices).any(|device| {
            let name = device.as_str().trim_start_matches("/dev/").trim_end_matches(|c: char| c.is_ascii_digit());
            name.strip_prefix("sd").or(name.strip_prefix("xvd")) == Some(letter.encode_utf8(&mut [0; 4]))
        })
    };
    let mut letters =
        LETTERS.iter().cycle().skip(pass.notes.spoiled_devices as usize % LETTERS.len()).take(LETTERS.len());
    let letter = letters.find(|letter| !is_taken(char::from(**letter))).map_or('z', |letter| char::from(*letter));
    format!("/dev/sd{letter}").into()
}

/// The berths whose present holder may leave on this instance's account.
pub fn wanted_berths(pass: &Pass<'_>) -> Vec<BerthName> {
    if pass.memory.is_leaving() || pass.memory.shutting_down {
        return Vec::new();
    }
    match (&pass.notes.claim, pass.main_wait, pass.last::<Inventory>()) {
        (None, Some(Blocker::VolumeInUse { berth, .. }), _)
        | (Some(_), Some(Blocker::OldMemberAlive { berth, .. }), _) => {
            vec![*berth]
        }
        (None, Some(Blocker::Spare { zone }), Some(inventory)) => {
            let here = inventory.volumes.iter().filter(|volume| volume.zone == *zone);
            let names: Vec<_> = here.filter_map(|volume| volume.name.clone()?.ok()).collect();
            Size::LARGEST.berths().filter(|berth| names.contains(berth)).collect()
        }
        _ => Vec::new(),
    }
}
