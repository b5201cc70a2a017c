//! Which volume and which address make up a berth. The record outranks the tags, which are only hints.

use crate::config::AddressKind;
use crate::model::{Address, BerthName, Host, VolumeId};
use crate::observe::{Groups, Inventory, NameTag, Usage, Volume, VolumeState};
use crate::plan::Blocker;
use crate::plan::engine::{Flow, Pass, Timer, wait};
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::record::Record;

pub fn is_named(tag: &NameTag, berth: BerthName) -> bool {
    *tag == Some(Ok(berth))
}

/// The volumes that the tags offer for a berth, in any zone.
pub fn tagged_volumes<'a>(inventory: &'a Inventory, record: Option<&Record>, berth: BerthName) -> Vec<&'a Volume> {
    let is_offered = |volume: &&Volume| {
        volume.has_cluster_tag
            && is_named(&volume.name, berth)
            && volume.state != VolumeState::Gone
            && volume.usage != Some(Usage::Retired)
            && !record.is_some_and(|record| record.has_used(&volume.id) && record.volume_of(berth) != Some(&volume.id))
    };
    inventory.volumes.iter().filter(is_offered).collect()
}

/// A person's copy from an EBS snapshot goes before the blank volumes that agents make for a berth that lost its own.
pub fn copy_among<'a>(offered: &[&'a Volume]) -> Option<&'a Volume> {
    let mut with_data = offered.iter().filter(|it| it.from_snapshot || it.usage.is_some_and(Usage::has_held_data));
    with_data.next().copied().filter(|first| first.from_snapshot && with_data.next().is_none())
}

/// Whether another volume may take the place of a berth's current one.
#[derive(Clone, Copy, Debug)]
pub enum Succession<'a> {
    /// No: it is still the berth's volume.
    Stands(&'a Volume),
    /// It has been deleted, or a person has tagged it out.
    Withdrawn,
    /// This instance's group has moved away from its zone.
    LeftBehind(&'a Volume),
}

pub fn succession<'a>(
    pass: &mut Pass<'a>,
    inventory: &'a Inventory,
    berth: BerthName,
    current: &VolumeId,
) -> Flow<Succession<'a>> {
    let is_tagged_out = |volume: &Volume| {
        // Tools strip tags, but do not hand them to another volume.
        let lost_its_tags = !(volume.has_cluster_tag && is_named(&volume.name, berth));
        let was_swapped = lost_its_tags && !tagged_volumes(inventory, None, berth).is_empty();
        volume.attachment.is_none() && (volume.usage == Some(Usage::Retired) || was_swapped)
    };
    match inventory.volume(current).filter(|volume| volume.state != VolumeState::Gone && !is_tagged_out(volume)) {
        None if pass.steady(Timer::VolumeGone, current, SETTLED) => Ok(Succession::Withdrawn),
        None => wait(Blocker::VolumeMissing { berth, volume: current.clone() }),
        Some(volume) if volume.zone != pass.me.zone && has_group_left(pass, berth, volume)? => {
            Ok(Succession::LeftBehind(volume))
        }
        Some(volume) => Ok(Succession::Stands(volume)),
    }
}

/// An instance that merely landed in the wrong zone of its group moves nothing.
fn has_group_left(pass: &mut Pass<'_>, berth: BerthName, volume: &Volume) -> Flow<bool> {
    if pass.memory.group.is_none() {
        return Ok(false);
    }
    let pace = pass.eagerly(WATCHFUL, SETTLED * 6);
    let Some((group, _)) = pass.look::<Groups>(pace)?.of(&pass.me.instance) else { return Ok(false) };
    if !is_named(&group.berth, berth) || group.zones.contains(&volume.zone) || !group.zones.contains(&pass.me.zone) {
        return Ok(false);
    }
    if pass.steady(Timer::GroupMoved, &volume.id, SETTLED) {
        return Ok(true);
    }
    wait(Blocker::GroupMoved { berth, zone: pass.me.zone.clone() })
}

pub fn paired_address(pass: &Pass<'_>, inventory: &Inventory, berth: BerthName) -> Flow<Address> {
    let (config, me) = (&pass.config.address, pass.me);
    let name = config.domain.as_ref().map(|domain| Host::from(format!("{berth}.{domain}")));
    let mut found: Vec<(String, Address)> = Vec::new();
    match config.kind {
        AddressKind::Dns => found.extend(name.map(|host| (host.to_string(), Address::Dns { host }))),
        AddressKind::Eip => found.extend(inventory.eips.iter().filter(|eip| is_named(&eip.name, berth)).map(|eip| {
            let host = Host::of_eip(eip.public_ip, &me.region, &me.domain);
            (eip.id.to_string(), Address::Eip { host, allocation: eip.id.clone(), public_ip: eip.public_ip })
        })),
        AddressKind::Eni => {
            let mut enis: Vec<_> =
                inventory.interfaces.iter().filter(|eni| is_named(&eni.name, berth) && eni.zone == me.zone).collect();
            // A stack that moves a berth to another subnet keeps the old ENI until its update is over.
            if enis.iter().any(|eni| eni.link.subnet.contains(&me.ip)) {
                enis.retain(|eni| eni.link.subnet.contains(&me.ip));
            }
            found.extend(enis.into_iter().map(|eni| {
                let host = name.clone().unwrap_or_else(|| eni.link.ip.into());
                (eni.id.to_string(), Address::Eni { host, interface: eni.id.clone(), link: eni.link.clone() })
            }));
        }
    }
    found.sort_by(|first, second| first.0.cmp(&second.0));
    let mut found = found.into_iter();
    match (found.next(), found.next()) {
        (Some((_, address)), None) => Ok(address),
        (Some((first, _)), Some((second, _))) => wait(Blocker::TwoAddresses { berth, first, second }),
        (None, _) => wait(Blocker::NoAddress { berth, kind: config.kind, zone: me.zone.clone() }),
    }
}
