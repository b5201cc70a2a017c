//! A volume that takes no seal is kept out by its tag and its holder's notes. So it need not be retired, and is still
//! its member's if the request is given up and the volume mends.

use crate::model::{Claim, NoteChange, Report};
use crate::observe::{Disk, Inventory, Unit, Usage};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, WATCHFUL};
use crate::plan::{Blocker, facts, holding};
use crate::record::{Change, Phase};
use crate::step::CloudStep;

pub fn stay_out(pass: &mut Pass<'_>) -> Flow {
    let claim = facts::held(pass)?;
    let is_damaged = holding::is_unmountable(pass);
    if !is_damaged && !claim.superseded {
        return idle();
    }
    let record = facts::record(pass, WATCHFUL).quietly()?;
    let Some((_, recovery)) = record.record.recovery() else { return idle() };
    if !matches!(pass.look::<Unit>(WATCHFUL).quietly()?, Unit::Stopped { .. }) {
        return idle();
    }
    let (berth, volume) = (claim.berth, claim.volume.clone());
    if is_damaged && matches!(pass.look::<Disk>(WATCHFUL).quietly()?, Disk::Unmounted { .. }) {
        let could_found = |it: &Report| it.free_bytes.is_some() && it.berth.is_some_and(|berth| record.wants(berth));
        // The new epoch needs a volume that mounts, and the berth gets another only when this one is retired.
        let is_in_the_way = record.volume_of(berth) == Some(&volume)
            && facts::unpaused(pass, &record).is_ok()
            && !facts::live_reports(pass, WATCHFUL)?.into_iter().any(could_found)
            && pass.steady(Timer::Unmountable, &volume, pass.config.healing.fence_after);
        if recovery.phase == Phase::Preparing && !is_in_the_way {
            return idle();
        }
        let Some(described) = pass.look::<Inventory>(PATIENT)?.volume(&volume) else { return idle() };
        // On a volume that never had a member, the tag would only keep it from being formatted.
        let may_vote =
            record.has_used(&volume) || described.usage.map_or(!record.knows_members(), Usage::has_held_data);
        if !may_vote {
            return idle();
        }
        if !claim.superseded {
            return act(NoteChange::Claim(Claim { superseded: true, ..claim.clone() }));
        }
        if !matches!(described.usage, Some(Usage::Superseded | Usage::Retired)) {
            return act(CloudStep::TagVolume { volume, usage: Usage::Superseded });
        }
        if is_in_the_way {
            return record.change(Change::RetireVolume { berth, volume });
        }
    }
    let is_sealed = facts::last_stamp(pass).is_some_and(|stamp| stamp.seal.is_some());
    if claim.superseded && !is_sealed && recovery.phase == Phase::Sealing {
        return wait(Blocker::Superseded { volume });
    }
    idle()
}
