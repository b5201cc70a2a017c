//! The address follows the volume: taken once the volume is known to be the berth's, and put back if it goes missing.

use std::net::Ipv4Addr;

use super::pairing::paired_address;
use crate::model::{Address, AllocationId, Claim, Host, InstanceId, InterfaceId, Link, NoteChange};
use crate::observe::{
    AttachmentState, BucketRecord, InstanceState, Inventory, LinkState, Notices, Resolution, StampFile, ZoneEntry,
};
use crate::plan::engine::{Flow, Halt, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::Standing;
use crate::plan::facts::pace::{IMMINENT, PATIENT, RESTING, SETTLED, SOON, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::step::{CloudStep, HostStep};

pub fn take_address(pass: &mut Pass<'_>) -> Flow {
    let (claim, mounted) = facts::mounted(pass).quietly()?;
    if pass.memory.shutting_down {
        return idle();
    }
    let mut has_member = false;
    if let StampFile::Present(stamp) = &mounted.stamp {
        let record = facts::record_if_prompt(pass)?;
        let standing = facts::judge(pass, claim, stamp, record);
        // A member that runs keeps its address, whatever the bucket has come to say.
        if standing.is_err() && !pass.memory.address_taken {
            return idle();
        }
        has_member = stamp.member.is_some() && !matches!(standing, Ok(Standing::Outdated));
    }
    follow_new_pairing(pass, claim)?;

    let taken = take(pass, claim, has_member);
    if !matches!(taken, Err(Halt::Looking(_))) {
        pass.memory.address_taken = taken.is_ok();
        pass.memory.address_ready &= taken.is_ok();
    }
    taken?;
    let resolved = resolves(pass, claim);
    if !matches!(resolved, Err(Halt::Looking(_))) {
        pass.memory.address_ready = resolved.is_ok();
    }
    resolved
}

/// A volume that is to replace another has no right to the address yet, and is formatted without it.
pub fn take_before_formatting(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    match take(pass, claim, false) {
        Err(Halt::Idle) => Ok(()),
        taken => taken,
    }
}

/// The ENI or EIP was replaced, or the domain changed.
fn follow_new_pairing(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    let Some(inventory) = pass.last::<Inventory>() else { return Ok(()) };
    let Ok(address) = paired_address(pass, inventory, claim.berth) else { return Ok(()) };
    // An ENI that works is kept until its holder is replaced, since changing it would take the member out.
    let keeps_link = claim.address.link().is_some_and(|link| Some(link) != address.link())
        && pass.last::<LinkState>() != Some(&LinkState::Absent);
    if address == claim.address || keeps_link {
        return Ok(());
    }
    if pass.look::<Inventory>(WATCHFUL).is_ok() && pass.steady(Timer::AddressChanged, address.host(), SETTLED) {
        return act(NoteChange::Claim(Claim { address, ..claim.clone() }));
    }
    Ok(())
}

fn take(pass: &mut Pass<'_>, claim: &Claim, has_member: bool) -> Flow {
    match &claim.address {
        Address::Eip { allocation, public_ip, .. } => take_eip(pass, claim, allocation, *public_ip, has_member),
        Address::Dns { host } => take_name(pass, claim, host, pass.me.ip, has_member),
        Address::Eni { host, interface, link } => {
            take_eni(pass, claim, interface, link, has_member)?;
            if host.as_ip().is_some() { Ok(()) } else { take_name(pass, claim, host, link.ip, has_member) }
        }
    }
}

/// Whether the record vouches for this volume. Without the record, a volume with a member may still take an address
/// that no running instance has. Any other volume waits until it is made current.
fn is_vouched_for(pass: &mut Pass<'_>, claim: &Claim, has_member: bool) -> Flow<bool> {
    match pass.look_closely::<BucketRecord>(WATCHFUL) {
        Ok(BucketRecord::Present { record, .. }) => {
            let is_current = match record.volume_of(claim.berth) {
                Some(current) => *current == claim.volume,
                None if has_member || record.cluster_id().is_none() => true,
                // A record that was rebuilt from an old copy may lack a berth that has a voter.
                None => facts::reported_voter(pass, claim.berth).optional()?.flatten().is_none(),
            };
            if is_current && !record.has_retired(&claim.volume) { Ok(true) } else { idle() }
        }
        Ok(BucketRecord::Absent { .. } | BucketRecord::Unreadable(_)) => Ok(false),
        Err(Halt::Wait(_)) if has_member => Ok(false),
        Err(halt) => Err(halt),
    }
}

fn in_use<T>(address: impl ToString, holder: Option<&InstanceId>) -> Flow<T> {
    let holder = holder.map_or_else(|| "something that is not an instance".to_owned(), InstanceId::to_string);
    wait(Blocker::AddressInUse { address: address.to_string(), holder })
}

fn take_eni(pass: &mut Pass<'_>, claim: &Claim, interface: &InterfaceId, link: &Link, has_member: bool) -> Flow {
    let pace = if pass.memory.address_taken { WATCHFUL } else { pass.eagerly(IMMINENT, SOON) };
    match pass.look::<LinkState>(pace)? {
        LinkState::Ready => return Ok(()),
        LinkState::Incomplete => return act(HostStep::ConfigureLink(link.clone())),
        LinkState::Absent => {}
    }
    // An ENI cannot be taken from anyone, so a member need not wait for S3 to agree.
    if !has_member {
        is_vouched_for(pass, claim, has_member)?;
    }
    // Once the ENI is on its way here, its link tells of that sooner than EC2, and for free.
    let described = pass.last::<Inventory>().into_iter().flat_map(|inventory| &inventory.interfaces);
    let mut attachments = described.filter(|eni| eni.id == *interface).filter_map(|eni| eni.attachment.as_ref());
    let is_coming = attachments.any(|it| it.instance == pass.me.instance && it.state == AttachmentState::Attaching);
    let pace = if is_coming { PATIENT } else { pass.eagerly(SOON, PATIENT) };
    let inventory = pass.look::<Inventory>(pace)?;
    let Some(eni) = inventory.interfaces.iter().find(|eni| eni.id == *interface) else {
        return paired_address(pass, inventory, claim.berth)
            .and(wait(Blocker::LinkMissing { interface: interface.clone() }));
    };
    match &eni.attachment {
        Some(attachment) if attachment.instance == pass.me.instance => {
            // It has stuck. Once it is free, it is attached anew.
            if pass.steady(Timer::Attaching, &attachment.id, pass.config.disk.attach_deadline) {
                let attachment = attachment.id.clone();
                return act(CloudStep::DetachInterface { interface: interface.clone(), attachment });
            }
            wait(Blocker::LinkMissing { interface: interface.clone() })
        }
        Some(attachment) => in_use(interface, Some(&attachment.instance)),
        None => {
            let Some(me) = inventory.instance(&pass.me.instance) else { return wait(Blocker::InstanceUnknown) };
            let index = (1..).find(|index| !me.interface_indexes.contains(index)).unwrap_or(1);
            act(CloudStep::AttachInterface { interface: interface.clone(), index })
        }
    }
}

fn take_eip(
    pass: &mut Pass<'_>,
    claim: &Claim,
    allocation: &AllocationId,
    public_ip: Ipv4Addr,
    has_member: bool,
) -> Flow {
    // Instance metadata shows this for free, and when EC2 is down.
    if pass.look::<Notices>(PATIENT).optional()?.is_some_and(|notices| notices.public_ip == Some(public_ip)) {
        return Ok(());
    }
    let is_vouched_for = is_vouched_for(pass, claim, has_member)?;
    let pace = if pass.memory.address_taken { PATIENT } else { pass.eagerly(SOON, PATIENT) };
    let inventory = pass.look::<Inventory>(pace)?;
    let Some(eip) = inventory.eips.iter().find(|eip| eip.id == *allocation) else {
        return paired_address(pass, inventory, claim.berth)
            .and(wait(Blocker::NotResolving { host: claim.address.host().clone() }));
    };
    let steal = match eip.association.as_ref().map(|association| association.instance.as_ref()) {
        None => false,
        Some(Some(holder)) if *holder == pass.me.instance => return Ok(()),
        Some(Some(holder)) if is_vouched_for || !is_running(inventory, holder) => true,
        Some(holder) => return in_use(allocation, holder),
    };
    act(CloudStep::AssociateEip { allocation: allocation.clone(), steal })
}

fn is_running(inventory: &Inventory, id: &InstanceId) -> bool {
    inventory.instance(id).is_none_or(|instance| instance.state == InstanceState::Running)
}

fn take_name(pass: &mut Pass<'_>, claim: &Claim, name: &Host, ip: Ipv4Addr, has_member: bool) -> Flow {
    if !pass.config.address.manages_berth_names() {
        return Ok(());
    }
    // A name is never looked up before it exists, since a resolver remembers its absence for 15 minutes.
    if has_member && pass.look::<Resolution>(PATIENT).optional()?.is_some_and(|answer| answer.0 == [ip]) {
        return Ok(());
    }
    let pace = if pass.memory.address_taken && !has_member { RESTING } else { PATIENT };
    let ZoneEntry(targets) = pass.look::<ZoneEntry>(pace)?;
    if *targets == [ip] {
        return Ok(());
    }
    if !is_vouched_for(pass, claim, has_member)? {
        let mut instances = pass.look::<Inventory>(PATIENT)?.instances.iter();
        let is_target = |ip: Option<Ipv4Addr>| ip.is_some_and(|ip| targets.contains(&ip));
        if let Some(holder) = instances.find(|it| it.state == InstanceState::Running && is_target(it.ip)) {
            // A name cannot be given back, so its last holder's word must do.
            let reports = facts::live_reports(pass, WATCHFUL).optional()?.unwrap_or_default();
            if !reports.iter().any(|report| report.instance == holder.id && report.berth != Some(claim.berth)) {
                return in_use(name, Some(&holder.id));
            }
        }
    }
    act(CloudStep::UpsertName { name: name.clone(), ip, await_sync: targets.is_empty() })
}

fn resolves(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    let host = claim.address.host();
    if host.as_ip().is_some() {
        return Ok(());
    }
    let pace = if pass.memory.address_ready { PATIENT } else { pass.eagerly(IMMINENT * 2, WATCHFUL) };
    let Resolution(answers) = pass.look::<Resolution>(pace)?;
    let is_ours = |ip: &Ipv4Addr| match &claim.address {
        Address::Eni { link, .. } => *ip == link.ip,
        // A resolver other than Amazon's gives the public address, also while the EIP is with nobody.
        Address::Eip { public_ip, .. } => {
            *ip == pass.me.ip || (ip == public_ip && pass.last::<Notices>().is_some_and(|it| it.public_ip == Some(*ip)))
        }
        Address::Dns { .. } => *ip == pass.me.ip,
    };
    if answers.iter().any(is_ours) { Ok(()) } else { wait(Blocker::NotResolving { host: host.clone() }) }
}
