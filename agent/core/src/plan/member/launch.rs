//! What must be in place before etcd starts, and the start itself.

use std::path::Path;

use super::settings::next_settings;
use super::{Home, certificates, write_stamp};
use crate::etcd::{EtcdVersion, Support};
use crate::model::Stamp;
use crate::observe::{Data, DiskHealth, Exit, HostEtcd, LinkState, Running};
use crate::plan::engine::{Flow, Halt, Pass, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, WATCHFUL};
use crate::plan::{Blocker, facts, upgrade};
use crate::record::Versions;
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

/// Puts the binaries on the volume. The data wins: a member keeps the etcd that it last ran, whatever the image has, and
/// a new one takes the cluster's minor.
fn kept_etcd(pass: &mut Pass<'_>, Home { disk, stamp, .. }: Home<'_>, to_recover: bool) -> Flow<EtcdVersion> {
    let record = facts::last_record(pass);
    // With every volume lost, nobody can supply a version that the bucket lacks.
    let can_supply = |it: &&Versions| !to_recover || it.archive(it.needed()).is_some();
    let versions = record.and_then(|record| record.etcd.as_ref()).filter(can_supply);
    let fits = |version: &EtcdVersion| versions.is_none_or(|it| it.needed().series() == version.series());
    let version = match stamp.etcd.filter(|version| disk.data == Data::Wal || fits(version)) {
        Some(version) if disk.binaries.contains(&version) => return Ok(version),
        Some(version) if versions.is_some_and(|versions| versions.archive(version).is_some()) => version,
        Some(lost) => stand_in_for(pass, lost)?,
        None => for_new_member(pass, versions)?,
    };
    upgrade::obtain(pass, version)?;
    if stamp.etcd == Some(version) { Ok(version) } else { write_stamp(Stamp { etcd: Some(version), ..stamp.clone() }) }
}

fn stand_in_for(pass: &mut Pass<'_>, lost: EtcdVersion) -> Flow<EtcdVersion> {
    let (version, _) = supported_host_etcd(pass)?;
    if version.series() != lost.series() {
        let why = format!("the data was last run with {lost}, which the volume no longer has; install that");
        return wait(Blocker::EtcdUnfit { version, why });
    }
    Ok(version)
}

fn for_new_member(pass: &mut Pass<'_>, versions: Option<&Versions>) -> Flow<EtcdVersion> {
    let host = host_etcd(pass).map(|(version, _)| version);
    let Some(versions) = versions else { return host };
    let needed = versions.needed();
    let fits = |version: EtcdVersion| version.series() == needed.series() && versions.declined(version).is_none();
    match host {
        Ok(version) if fits(version) => Ok(version),
        // No berth's volume has it.
        Ok(version) if facts::last_record(pass).is_some_and(|it| it.adoption.is_some() && !it.knows_members()) => {
            wait(Blocker::EtcdUnfit { version, why: format!("the cluster runs {needed}; use that minor version") })
        }
        Err(Halt::Wait(_)) if versions.archive(needed).is_some() || !pass.config.etcd.version.is_none_or(fits) => {
            Ok(needed)
        }
        Ok(_) => Ok(needed),
        halt => halt,
    }
}

/// The etcd that a recovery can run here, whoever's data the volume has.
pub fn etcd_on_volume(pass: &mut Pass<'_>) -> Flow<EtcdVersion> {
    let (claim, disk) = facts::mounted(pass)?;
    let Some(stamp) = facts::last_stamp(pass) else { return idle() };
    kept_etcd(pass, Home { claim, disk, stamp }, true)
}

/// All that is local. It comes before any change to the cluster, so that a host that cannot run etcd changes nothing.
pub fn prepare(pass: &mut Pass<'_>, home: Home<'_>) -> Flow<Running> {
    let version = kept_etcd(pass, home, false)?;
    let trust = certificates::installed_trust(pass, home.claim)?;
    let (host, settings) = (home.claim.address.host().clone(), Some(next_settings(pass)));
    Ok(Running { version, host, private: home.stamp.member.is_none(), trust, settings })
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
        Some(Exit { death, status, .. }) if pass.recent_failure(&step).is_none() && pass.is_backing_off(&step) => {
            wait(Blocker::EtcdExited { death: death.clone(), status: status.clone() })
        }
        _ => act(step),
    }
}
