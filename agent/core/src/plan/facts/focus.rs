//! What is looked at whatever the duties are doing.

use std::time::Duration;

use super::pace::{PATIENT, RESTING, WATCHFUL};
use super::{held, last_record};
use crate::config::AddressKind;
use crate::model::{BerthName, ClaimPhase, Host, Size};
use crate::observe::{BucketRecord, Focus, InstanceState, Inventory, Notices, Peers, Probe, Source};
use crate::plan::engine::Pass;

/// Auto Scaling's notice starts a wait for a whole boot, so seconds do not matter, and metadata is throttled.
const NOTICE_PACE: Duration = Duration::from_secs(2);

pub fn keep_watch(pass: &mut Pass<'_>) {
    pass.watch(Source::Notices, NOTICE_PACE);
    pass.watch(Source::Record, pass.config.healing.report_interval);
    pass.watch(Source::Inventory, RESTING);
    if held(pass).is_ok() {
        [Source::Unit, Source::Local].into_iter().for_each(|source| pass.watch(source, WATCHFUL));
        pass.watch(Source::DiskHealth, pass.config.disk.probe_interval);
        if pass.last::<Probe>().is_some_and(|probe| probe.status().is_some()) {
            pass.watch(Source::Peers, WATCHFUL);
        }
    } else {
        // These will be needed the moment that a volume is attached.
        pass.watch(Source::HostEtcd, RESTING);
    }
    if pass.config.tls.enabled {
        pass.watch(Source::Tls, PATIENT);
    }
    // Neither notice is ever taken back.
    if let Some(notices) = pass.last::<Notices>() {
        pass.memory.terminating |= notices.terminating;
        if notices.spot_interruption {
            pass.memory.spot_notice.get_or_insert(pass.now.steady);
        }
    }
    if let Some(BucketRecord::Present { record, .. }) = pass.last::<BucketRecord>() {
        let wish = record.etcd.as_ref().zip(pass.config.etcd.version);
        pass.memory.found_wish_declined.get_or_insert(wish.is_some_and(|(known, it)| known.declined(it).is_some()));
    }
    if pass.memory.group.is_none() {
        let me = pass.last::<Inventory>().and_then(|inventory| inventory.instance(&pass.me.instance));
        pass.memory.group = me.and_then(|me| me.group.clone());
    }
}

pub fn focus(pass: &Pass<'_>) -> Focus {
    let claim = pass.notes.claim.as_ref();
    let current = last_record(pass).into_iter().flat_map(|record| record.berths.values());
    let address = claim.filter(|claim| claim.phase != ClaimPhase::Attaching).map(|claim| &claim.address);
    let mut volumes: Vec<_> = current.filter_map(|entry| entry.volume.clone()).collect();
    volumes.extend(claim.map(|claim| claim.volume.clone()).filter(|volume| !volumes.contains(volume)));
    Focus {
        disk: claim.map(|claim| (claim.volume.clone(), claim.device.clone())),
        volumes,
        link: address.and_then(|address| address.link().cloned()),
        name: address.map(|address| address.host().clone()).filter(|host| host.as_ip().is_none()),
        peers: peers(pass),
    }
}

fn peers(pass: &Pass<'_>) -> Vec<Host> {
    let mut hosts = Vec::new();
    if let Some(record) = last_record(pass) {
        let known = record.berths.values().filter(|entry| entry.member.or(entry.former_member).is_some());
        hosts.extend(known.map(|entry| entry.host.clone()));
        hosts.extend(record.adoption.iter().flat_map(|it| &it.members).map(|member| member.host.clone()));
    } else if matches!(pass.last::<BucketRecord>(), Some(BucketRecord::Absent { .. })) {
        hosts.extend(places_where_a_member_could_be(pass));
    }
    let remote = pass.last::<Peers>().into_iter().flat_map(|peers| peers.0.values());
    let lists = pass.last::<Probe>().into_iter().chain(remote).filter_map(|probe| probe.status()?.members.as_deref());
    for member in lists.flatten() {
        if !hosts.contains(&member.host) {
            hosts.push(member.host.clone());
        }
    }
    hosts.sort();
    hosts.dedup();
    hosts
}

/// By IP address where possible: a resolver remembers for 15 minutes that a name did not exist yet.
fn places_where_a_member_could_be(pass: &Pass<'_>) -> Vec<Host> {
    let mut hosts: Vec<Host> = Vec::new();
    if let Some(inventory) = pass.last::<Inventory>() {
        let running = inventory.instances.iter().filter(|instance| instance.state == InstanceState::Running);
        hosts.extend(running.filter_map(|instance| instance.ip).map(Host::from));
    }
    let address = &pass.config.address;
    if let (Some(domain), false, AddressKind::Dns) = (&address.domain, address.manages_berth_names(), address.kind) {
        hosts.extend(Size::LARGEST.berths().map(|berth: BerthName| Host::from(format!("{berth}.{domain}"))));
    }
    hosts
}
