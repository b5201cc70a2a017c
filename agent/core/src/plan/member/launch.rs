//! What must be in place before etcd starts, and the start itself.

use std::path::Path;

use super::{Home, certificates, write_stamp};
use crate::etcd::{EtcdVersion, Support};
use crate::model::Stamp;
use crate::observe::{DiskHealth, Exit, HostEtcd, LinkState, Running};
use crate::plan::engine::{Flow, Pass, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::step::{HostStep, Start, Step};

/// The host's etcd, if a new member may run it.
pub fn host_etcd<'a>(pass: &mut Pass<'a>) -> Flow<(EtcdVersion, &'a Path)> {
    let (version, directory) = supported_host_etcd(pass)?;
    match pass.config.etcd.version {
        Some(wanted) if wanted != version => wait(Blocker::EtcdUnfit {
            version,
            why: format!("etcd.version asks for {wanted}; install that, or change the key"),
        }),
        _ => Ok((version, directory)),
    }
}

fn supported_host_etcd<'a>(pass: &mut Pass<'a>) -> Flow<(EtcdVersion, &'a Path)> {
    match pass.look::<HostEtcd>(PATIENT)? {
        HostEtcd::Missing { cause } => wait(Blocker::EtcdMissing { cause: cause.clone() }),
        HostEtcd::Fetching { version, from } => wait(Blocker::EtcdFetching { version: *version, from: from.clone() }),
        HostEtcd::Unfetched { version, cause } => {
            wait(Blocker::EtcdUnfetched { version: *version, cause: cause.clone() })
        }
        HostEtcd::Found { version, directory } => match version.support() {
            Support::Refused(why) => wait(Blocker::EtcdUnfit { version: *version, why }),
            Support::Fine | Support::Warned(_) => Ok((*version, directory)),
        },
    }
}

/// Puts the binaries on the volume. The data wins: a member keeps the etcd that it last ran, whatever the image has.
fn kept_etcd(pass: &mut Pass<'_>, Home { disk, stamp, .. }: Home<'_>) -> Flow<EtcdVersion> {
    if let Some(version) = stamp.etcd.filter(|version| disk.binaries.contains(version)) {
        return Ok(version);
    }
    let (version, directory) = if stamp.etcd.is_some() { supported_host_etcd(pass)? } else { host_etcd(pass)? };
    if let Some(needed) = stamp.etcd.filter(|needed| needed.series() != version.series()) {
        let why = format!("the data was last run with {needed}, which the volume no longer has; install that");
        return wait(Blocker::EtcdUnfit { version, why });
    }
    if !disk.binaries.contains(&version) {
        return act(HostStep::KeepBinaries { version, from: directory.to_owned() });
    }
    write_stamp(Stamp { etcd: Some(version), ..stamp.clone() })
}

/// The etcd that a recovery can run here, whoever's data the volume has.
pub fn etcd_on_volume(pass: &mut Pass<'_>) -> Flow<EtcdVersion> {
    let (claim, disk) = facts::mounted(pass)?;
    let Some(stamp) = facts::last_stamp(pass) else { return idle() };
    kept_etcd(pass, Home { claim, disk, stamp })
}

/// All that is local. It comes before any change to the cluster, so that a host that cannot run etcd changes nothing.
pub fn prepare(pass: &mut Pass<'_>, home: Home<'_>) -> Flow<Running> {
    let version = kept_etcd(pass, home)?;
    let trust = certificates::installed_trust(pass, home.claim)?;
    Ok(Running { version, host: home.claim.address.host().clone(), private: home.stamp.member.is_none(), trust })
}

/// A new member must be reachable. The address duty says why it is not.
pub fn await_address(pass: &Pass<'_>) -> Flow {
    if pass.memory.address_ready { Ok(()) } else { idle() }
}

pub fn start(pass: &mut Pass<'_>, home: Home<'_>, bootstrap: Start, exit: Option<&Exit>) -> Flow {
    let with = prepare(pass, home)?;
    // Peer connections must leave by the ENI. A name may lag, since a member dials its peers itself.
    if home.claim.address.link().is_some() && *pass.look::<LinkState>(WATCHFUL)? != LinkState::Ready {
        return idle();
    }
    if matches!(pass.last::<DiskHealth>(), Some(DiskHealth::Stalled | DiskHealth::Failing { .. })) {
        return idle();
    }
    let step = Step::from(HostStep::StartEtcd { berth: home.claim.berth, bootstrap, with });
    match exit {
        Some(Exit { death, status }) if pass.recent_failure(&step).is_none() && pass.is_backing_off(&step) => {
            wait(Blocker::EtcdExited { death: death.clone(), status: status.clone() })
        }
        _ => act(step),
    }
}
