//! Fencing: terminating a holder that is dead or hung, so that its volume comes free.

use std::time::Duration;

use crate::model::{BerthName, MemberId};
use crate::observe::{InstanceState, Inventory, Peers, Probe, Reports};
use crate::plan::engine::{Flow, Halt, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{RESTING, WATCHFUL};
use crate::plan::facts::{Current, Quorum};
use crate::plan::{Blocker, facts};
use crate::record::{Berth, Change, Fence};
use crate::step::CloudStep;

/// Shorter silences are restarts and handovers, and not worth a call to AWS.
pub(super) const WORTH_A_LOOK: Duration = Duration::from_secs(2);

pub fn fence(pass: &mut Pass<'_>) -> Flow {
    let (claim, quorum) = facts::serving(pass)?;
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let mut foremost = Ok(());
    // Every berth is judged in every pass, so that all the timers run.
    for (&berth, entry) in record.record.berths.iter().filter(|(berth, _)| **berth != claim.berth) {
        let verdict = fence_if_silent(pass, quorum, record, berth, entry);
        if matches!(
            (&foremost, &verdict),
            (Ok(()) | Err(Halt::Idle), _) | (Err(Halt::Wait(_)), Err(Halt::Do(_) | Halt::Looking(_)))
        ) {
            foremost = verdict;
        }
    }
    foremost
}

fn fence_if_silent<'a>(
    pass: &mut Pass<'a>,
    quorum: Quorum<'a>,
    record: Current<'_>,
    berth: BerthName,
    entry: &Berth,
) -> Flow {
    let Some(volume) = &entry.volume else { return idle() };
    // A member that slept through a recovery must not go on answering with old data for want of an agent.
    let is_outlived = |probe: &Probe| probe.status().is_some_and(|it| it.cluster_id != quorum.status.cluster_id);
    let is_silent = |probe: &Probe| probe.is_silent() || (entry.former_member.is_some() && is_outlived(probe));
    if !pass.look_closely::<Peers>(WATCHFUL)?.0.get(&entry.host).is_some_and(is_silent) {
        return idle();
    }
    let fence_after = pass.config.healing.fence_after;
    let is_member_silent = pass.steady(Timer::MemberSilent, berth, fence_after);
    let silent_for = pass.elapsed(Timer::MemberSilent, berth);
    // When a zone fails, every cluster in the account gets here at once, and EC2 throttles them together. So followers
    // look later, and until the end a look only tells whose reports to watch.
    let first_look = if quorum.is_leader() { WORTH_A_LOOK.min(fence_after) } else { fence_after / 3 };
    if silent_for < first_look {
        return idle();
    }
    let holder_in = |inventory: &'a Inventory| inventory.instance(inventory.volume(volume)?.holder()?);
    let is_going = pass.last().and_then(holder_in).is_some_and(|holder| holder.state == InstanceState::GoingDown);
    let pace = fence_after.clamp(WORTH_A_LOOK, RESTING / 4) * if is_going { 2 } else { 1 };
    let Some(holder) = holder_in(pass.look(pace)?).filter(|it| it.state != InstanceState::Terminated) else {
        return idle();
    };
    let mut reports = pass.last::<Reports>().into_iter().flat_map(|reports| &reports.0);
    let is_shutting_down = reports.any(|it| it.instance == holder.id && it.leaving);
    let patience = match holder.state {
        // EC2 can wait hours for a hung host to shut down.
        InstanceState::GoingDown => fence_after * 10,
        // It may be a reboot.
        InstanceState::Running if is_shutting_down => fence_after * 4,
        _ => fence_after,
    };
    if !(facts::report_is_silent(pass, &holder.id, patience)? && is_member_silent) {
        return idle();
    }
    pass.look_closely::<Inventory>((silent_for / 8).clamp(WORTH_A_LOOK, RESTING / 4))?;
    let absent = quorum.member_at(berth, &record).map(|member| member.id);
    reserve_fence(pass, quorum, record, Fence { berth, instance: holder.id.clone(), at: pass.now.wall }, absent)?;
    act(CloudStep::Fence { instance: holder.id.clone() })
}

/// One at a time, not too often, and only while the rest would be a quorum: a fault that hits all alike fences none.
pub fn reserve_fence<'a>(
    pass: &mut Pass<'a>,
    quorum: Quorum<'a>,
    record: Current<'_>,
    fence: Fence,
    member: Option<MemberId>,
) -> Flow {
    let held_back = |why: &str| {
        wait(Blocker::FenceHeldBack { berth: fence.berth, instance: fence.instance.clone(), why: why.to_owned() })
    };
    if !pass.config.healing.fencing {
        return held_back("healing.fencing is off");
    }
    facts::unpaused(pass, &record)?;
    let others = facts::serving_voters_besides(pass, quorum, member)?;
    if others.len() <= facts::voters(quorum.members).count() / 2 {
        return held_back("the other voters would not make a quorum");
    }
    match &record.last_fence {
        Some(last) if last.instance == fence.instance => Ok(()),
        Some(last) if pass.now.wall.duration_since(last.at).unsigned_abs() < pass.config.healing.fence_interval => {
            held_back("another was replaced within healing.fence_interval")
        }
        _ => record.change(Change::Fence(fence)),
    }
}
