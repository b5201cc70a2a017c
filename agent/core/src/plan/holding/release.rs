//! Giving a berth up: etcd, the mount, the address, and last the volume, which is the lock.

use crate::model::{Address, Claim, NoteChange};
use crate::observe::{AttachmentState, Disk, DiskHealth, Inventory, LinkState, Notices, Source, Unit};
use crate::plan::Blocker;
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, wait};
use crate::plan::facts::pace::{PATIENT, SETTLED, SOON, WATCHFUL};
use crate::step::{CloudStep, HostStep};

pub fn release(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    let pace = pass.eagerly(SOON, PATIENT);
    // EC2 answers while etcd stops, so that the member is down no longer than it must be.
    pass.watch(Source::Inventory, pace);
    stop_and_unmount(pass)?;
    await_late_calls(pass, claim)?;
    let inventory = pass.look::<Inventory>(pace)?;
    release_address(pass, inventory, claim)?;
    if !pass.memory.detached {
        return act(CloudStep::DetachVolume { volume: claim.volume.clone() });
    }
    let is_listed_here =
        inventory.volume(&claim.volume).is_some_and(|volume| volume.holder() == Some(&pass.me.instance));
    if is_listed_here || !matches!(pass.look::<Disk>(SOON)?, Disk::Absent { .. }) {
        // Asked again, in case an attach that was thought lost has landed after all.
        pass.memory.detached = false;
        return wait(Blocker::Detaching { volume: claim.volume.clone() });
    }
    if let Address::Eni { interface, link, .. } = &claim.address {
        if *pass.look::<LinkState>(SOON)? != LinkState::Absent {
            // What was detached may have been an earlier attachment, out of an old description.
            if pass.steady(Timer::Freeing, interface, SETTLED) {
                pass.memory.address_released = false;
            }
            return wait(Blocker::LinkDetaching { interface: interface.clone() });
        }
        pass.once(HostStep::UnconfigureLink(link.clone()))?;
    }
    act(NoteChange::DropClaim)
}

pub fn stop_and_unmount(pass: &mut Pass<'_>) -> Flow {
    if matches!(pass.look::<Unit>(WATCHFUL)?, Unit::Running { .. }) {
        return act(HostStep::StopEtcd);
    }
    let is_failing = matches!(pass.last::<DiskHealth>(), Some(DiskHealth::Stalled | DiskHealth::Failing { .. }));
    // A disk that has died under its mount can be neither looked at nor flushed.
    let disk = if is_failing { None } else { pass.look::<Disk>(WATCHFUL).optional()? };
    let Some(disk) = disk else { return pass.once(HostStep::Unmount { lazy: true }) };
    match disk {
        Disk::Mounted(_) => act(HostStep::Unmount { lazy: false }),
        Disk::Absent { still_mounted: true, .. } => act(HostStep::Unmount { lazy: true }),
        Disk::Absent { .. } | Disk::Unmounted { .. } => Ok(()),
    }
}

/// A call that timed out, or whose process crashed, cannot be called back. It must not bring the address after the volume has gone.
fn await_late_calls(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    let inherited = (!pass.memory.made_claim).then_some(pass.started);
    let has_volume = !matches!(pass.last::<Disk>(), Some(Disk::Absent { .. }));
    match inherited.max(pass.memory.address_undecided) {
        Some(sent) if has_volume && !pass.has_passed(sent + SETTLED) => {
            wait(Blocker::AddressUndecided { volume: claim.volume.clone() })
        }
        _ => Ok(()),
    }
}

/// A name is left as it is: the next holder points it at itself, and its absence would be cached.
fn release_address(pass: &mut Pass<'_>, inventory: &Inventory, claim: &Claim) -> Flow {
    if pass.memory.address_released {
        return Ok(());
    }
    let me = &pass.me.instance;
    match &claim.address {
        Address::Dns { .. } => Ok(()),
        Address::Eip { allocation, public_ip, .. } => {
            let association =
                inventory.eips.iter().find(|eip| eip.id == *allocation).and_then(|eip| eip.association.as_ref());
            match association.filter(|association| association.instance.as_ref() == Some(me)) {
                Some(ours) => {
                    act(CloudStep::DisassociateEip { allocation: allocation.clone(), association: ours.id.clone() })
                }
                // The description may be older than the association.
                None if pass.look_closely::<Notices>(SOON)?.public_ip == Some(*public_ip) => {
                    wait(Blocker::AddressInUse { address: allocation.to_string(), holder: me.to_string() })
                }
                None => Ok(()),
            }
        }
        Address::Eni { interface, .. } => {
            let attachment =
                inventory.interfaces.iter().find(|eni| eni.id == *interface).and_then(|eni| eni.attachment.as_ref());
            match attachment.filter(|attachment| attachment.instance == *me) {
                Some(ours) if ours.state == AttachmentState::Detaching => Ok(()),
                Some(ours) => {
                    act(CloudStep::DetachInterface { interface: interface.clone(), attachment: ours.id.clone() })
                }
                None if *pass.look_closely::<LinkState>(SOON)? == LinkState::Absent => Ok(()),
                None => wait(Blocker::LinkDetaching { interface: interface.clone() }),
            }
        }
    }
}
