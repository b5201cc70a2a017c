//! From a mounted volume to a serving member: founding, joining, supervising, repairing, and saying so.

mod certificates;
mod found;
mod join;
mod launch;
mod repair;
mod restart;
mod seal;
mod settings;
mod signal;
mod supervise;
mod trial;

use std::sync::Arc;

pub(super) use certificates::{issue_from_bucket, keep_certificates, share_keys};
pub(super) use join::{mark_used, remove_old_members, seat};
pub(super) use launch::{etcd_on_volume, host_etcd};
pub(super) use restart::restart_if_outdated;
pub(super) use seal::unfinished_origin;
pub(super) use settings::{apply_settings, note_way_back};
pub(super) use signal::{fatal_wait, signal};
pub(super) use supervise::known_damage;
pub(super) use trial::conclude_trial;

use super::engine::{Flow, Pass, act, idle, wait};
use super::facts::Standing;
use super::facts::pace::{PATIENT, SOON, WATCHFUL};
use super::{Blocker, facts};
use crate::model::{Claim, Stamp, Unknown};
use crate::observe::{BucketRecord, Data, Mounted, StampFile, Unit};
use crate::record::{Life, Record};
use crate::step::HostStep;

/// A held and mounted volume whose stamp is this berth's, in this epoch.
#[derive(Clone, Copy)]
struct Home<'a> {
    claim: &'a Claim,
    disk: &'a Mounted,
    stamp: &'a Stamp,
}

pub(super) fn run(pass: &mut Pass<'_>) -> Flow {
    if pass.memory.shutting_down {
        return idle();
    }
    let (claim, disk) = facts::mounted(pass)?;
    let stamp = match &disk.stamp {
        StampFile::Present(stamp) => stamp,
        StampFile::Absent => return stamp_first(pass, claim, disk),
        StampFile::Unreadable(cause) => return wait(Blocker::BadDocument { cause: cause.clone() }),
    };
    let tells_of_later_epoch = |copy: &&Record| copy.epoch.number > stamp.epoch.number;
    let record = facts::record_if_prompt(pass)?.or(disk.record.as_deref().filter(tells_of_later_epoch));
    let standing = facts::judge(pass, claim, stamp, record)?;
    if let Some((record, origin)) = record.and_then(|it| Some((it, seal::unfinished_origin(it, claim, stamp)?))) {
        seal::install(pass, claim, record, origin)?;
    }
    seal::obey_seal(pass, stamp, record)?;
    if standing == Standing::Outdated {
        return repair::start_afresh(pass, claim, disk, stamp);
    }
    seal::check_superseded(pass, claim)?;
    facts::wired_alike(pass, record.or(disk.record.as_deref()))?;
    let home = Home { claim, disk, stamp };
    if let Some(member) = stamp.member {
        return supervise::supervise(pass, home, member);
    }
    let pace = pass.eagerly(SOON, PATIENT);
    let record = facts::record(pass, pace)?;
    match &record.life {
        Life::Founding { berth, volume } => found::take_part(pass, home, record, *berth, volume),
        Life::Founded { .. } => match record.member_of(claim.berth) {
            // The founder's data, now that the record has caught up with it.
            Some(member) if disk.data == Data::Wal && record.volume_of(claim.berth) == Some(&claim.volume) => {
                write_stamp(Stamp { member: Some(member), ..Stamp::clone(stamp) })
            }
            _ => join::join(pass, home, record),
        },
    }
}

fn stamp_first(pass: &mut Pass<'_>, claim: &Claim, disk: &Mounted) -> Flow {
    let pace = pass.eagerly(SOON, PATIENT);
    let record = match pass.look::<BucketRecord>(pace)? {
        BucketRecord::Absent { has_backups } if disk.data == Data::None => {
            return found::create_record(pass, claim, *has_backups);
        }
        _ => facts::record(pass, pace)?,
    };
    // Data that has lost its stamp is known only if the record names this very volume.
    if disk.data != Data::None && record.volume_of(claim.berth) != Some(&claim.volume) {
        return wait(Blocker::ForeignVolume {
            volume: claim.volume.clone(),
            holds: "etcd data with no stamp".to_owned(),
        });
    }
    write_stamp(fresh_stamp(claim, &record))
}

fn fresh_stamp(claim: &Claim, record: &Record) -> Stamp {
    Stamp {
        format: Stamp::UNSEALED_FORMAT,
        cluster: record.cluster.clone(),
        identity: record.identity.clone(),
        epoch: record.epoch.clone(),
        berth: claim.berth,
        volume: claim.volume.clone(),
        member: None,
        etcd: None,
        seal: None,
        trial: None,
        unknown: Unknown::new(),
    }
}

fn write_stamp<T>(stamp: Stamp) -> Flow<T> {
    act(HostStep::WriteStamp(Arc::new(stamp)))
}

/// For an etcd that is no member of the cluster, or cannot serve. Any other needs a permit.
fn ensure_stopped(pass: &mut Pass<'_>) -> Flow {
    match pass.look::<Unit>(WATCHFUL)? {
        Unit::Running { .. } => act(HostStep::StopEtcd),
        Unit::Stopped { .. } => Ok(()),
    }
}
