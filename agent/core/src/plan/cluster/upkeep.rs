//! Keeps the record, its copy on the volume, the tags and the reports in line with what is so.

use std::sync::Arc;

use crate::model::Size;
use crate::observe::{BucketRecord, InstanceState, Inventory, Reports, Usage, VolumeState};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle};
use crate::plan::facts::pace::{RESTING, SETTLED, WATCHFUL};
use crate::plan::{facts, member};
use crate::record::{Life, Record, Wiring};
use crate::step::{BucketStep, CloudStep, HostStep};

pub fn keep_record_copy(pass: &mut Pass<'_>) -> Flow {
    let (claim, disk) = facts::mounted(pass).quietly()?;
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?.record;
    // One that was made in place of a lost one knows less than the copy.
    let is_as_good = |copy: &Record| copy.serial == record.serial || (copy.knows_members() && !record.knows_members());
    let is_kept = disk.record.as_ref().is_some_and(|copy| copy.epoch == record.epoch && is_as_good(copy));
    let Some(stamp) = facts::last_stamp(pass).filter(|_| !is_kept && !pass.memory.shutting_down) else { return idle() };
    // A volume that was mounted while S3 was down may turn out to be one that must be left untouched.
    facts::judge(pass, claim, stamp, Some(record)).quietly()?;
    act(HostStep::SaveRecord(record.clone()))
}

/// A member with quorum is the proof of what its berth is, and of the cluster's being alive.
pub fn mend_record(pass: &mut Pass<'_>) -> Flow {
    // A member whose address has changed serves only after a restart, and that takes the record.
    let quorum = facts::voting(pass)?;
    if let BucketRecord::Absent { .. } = pass.look::<BucketRecord>(pass.config.healing.report_interval).quietly()? {
        let (_, disk) = facts::mounted(pass)?;
        let Some(stamp) = facts::last_stamp(pass) else { return idle() };
        pass.look::<BucketRecord>(WATCHFUL)?;
        if !pass.steady(Timer::RecordMissing, (), WATCHFUL * 2) {
            return idle();
        }
        let mut record = disk.record.as_deref().cloned().unwrap_or_else(|| Record::from_stamp(stamp));
        if record.epoch.number < stamp.epoch.number {
            record.end_epoch();
            (record.epoch, record.etcd) = (stamp.epoch.clone(), None);
        }
        // An old copy must not undo anything: no berth is dropped, and no order is carried out twice.
        let berths = quorum.members.iter().filter_map(|member| facts::berth_of(member, Some(&record)));
        let berths: Vec<_> = berths.collect();
        record.size = berths.iter().map(|berth| Size::fitting(*berth)).fold(record.size, Size::max);
        for (_, entry) in record.berths.iter_mut().filter(|(berth, _)| berths.contains(berth)) {
            (entry.retired, entry.former_member) = (false, None);
        }
        (record.serial, record.request, record.size_tag) = (record.serial + 1, None, None);
        record.life = Life::Founded { cluster_id: quorum.status.cluster_id };
        // The archives may have gone with the record.
        record.etcd.iter_mut().flat_map(|it| it.archives.values_mut()).for_each(|digest| *digest = None);
        record.wiring.get_or_insert(Wiring::of(pass.config));
        return act(BucketStep::CreateRecord { record: Arc::new(record) });
    }
    let (claim, quorum) = facts::serving(pass)?;
    let record = facts::record(pass, pass.config.healing.report_interval)?;
    let is_right = record.berths.get(&claim.berth).is_some_and(|entry| {
        entry.volume.as_ref() == Some(&claim.volume)
            && entry.member == Some(quorum.status.id)
            && entry.host == *claim.address.host()
    });
    if is_right || record.cluster_id() != Some(quorum.status.cluster_id) {
        return idle();
    }
    // The record may be newer than our proof of quorum, so the proof must outlast it.
    if !pass.steady(Timer::AddressChanged, record.serial, SETTLED) {
        return idle();
    }
    record.change(member::seat(pass, claim, Some(quorum.status.id)))
}

/// The tags stand in for the record when the bucket is lost or down.
pub fn mend_tags(pass: &mut Pass<'_>) -> Flow {
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let inventory = pass.look::<Inventory>(RESTING).quietly()?;
    let own = facts::serving(pass).optional()?.map(|(claim, _)| &claim.volume);
    for volume in inventory.volumes.iter().filter(|volume| volume.has_cluster_tag && volume.state != VolumeState::Gone)
    {
        let usage = match volume.usage {
            Some(Usage::Retired) => continue,
            _ if record.has_retired(&volume.id) => Usage::Retired,
            None | Some(Usage::Formatting) if own == Some(&volume.id) => Usage::Used,
            Some(Usage::Superseded) if own == Some(&volume.id) && record.recovery().is_none() => Usage::Used,
            _ => continue,
        };
        let step = CloudStep::TagVolume { volume: volume.id.clone(), usage };
        if !pass.is_backing_off(&step.clone().into()) {
            return act(step);
        }
    }
    Ok(())
}

pub fn sweep_reports(pass: &mut Pass<'_>) -> Flow {
    facts::leading(pass)?;
    let inventory = pass.look::<Inventory>(RESTING).quietly()?;
    for report in &pass.look::<Reports>(RESTING).quietly()?.0 {
        let is_old = pass.now.wall.duration_since(report.written).as_mins() >= 10;
        let is_gone = match inventory.instance(&report.instance) {
            Some(instance) => instance.state == InstanceState::Terminated,
            None => is_old,
        };
        if is_gone {
            return act(BucketStep::DeleteReport { instance: report.instance.clone() });
        }
    }
    Ok(())
}
