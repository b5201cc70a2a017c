//! A dead instance cannot complete its own hook, and a stopped one keeps its volume until somebody does.

use super::fence::WORTH_A_LOOK;
use crate::model::{InstanceId, Verdict};
use crate::observe::{Groups, InstanceState, Inventory, Lifecycle, Probe};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle};
use crate::plan::facts;
use crate::plan::facts::pace::{RESTING, WATCHFUL};
use crate::step::CloudStep;

pub fn complete_dead_hooks(pass: &mut Pass<'_>) -> Flow {
    let inventory = pass.look::<Inventory>(RESTING).quietly()?;
    let is_down = |id: &InstanceId| inventory.instance(id).is_some_and(|it| it.state != InstanceState::Running);
    let holds_volume = |id: &InstanceId| inventory.volumes.iter().any(|volume| volume.holder() == Some(id));
    let fenced = facts::last_record(pass).and_then(|record| record.last_fence.as_ref());
    let was_just_fenced = |id: &InstanceId| {
        fenced.is_some_and(|fence| fence.instance == *id && pass.now.wall.duration_since(fence.at).as_mins().abs() < 5)
    };
    let is_listed = |id: &InstanceId| pass.last::<Groups>().is_some_and(|groups| groups.of(id).is_some());
    let concerns_us = |id: &&InstanceId| {
        is_down(id) && (holds_volume(id) || is_listed(id) || (was_just_fenced(id) && pass.last::<Groups>().is_none()))
    };
    let down: Vec<_> = inventory.instances.iter().map(|it| &it.id).filter(concerns_us).collect();
    let is_in = |id, state| inventory.instance(id).is_some_and(|it| it.state == state);
    let is_urgent = down.iter().any(|id| is_in(id, InstanceState::Stopped));
    let status = pass.last::<Probe>().and_then(Probe::status);
    let follows = status.is_some_and(|status| status.leader.is_some_and(|leader| leader != status.id));
    if down.is_empty() {
        return idle();
    }
    let down_for = pass.elapsed(Timer::InstanceDown, &down);
    // Followers spare the account's rate limit, unless the leader's agent seems to be away.
    if follows && !is_urgent && down_for < RESTING / 2 {
        return idle();
    }
    let pace = if is_urgent { (down_for / 8).max(WATCHFUL) } else { (down_for / 2).max(WORTH_A_LOOK) }.min(RESTING / 4);
    let groups = pass.look::<Groups>(pace).quietly()?;
    for id in down {
        let Some((group, _)) = groups.of(id).filter(|(_, member)| member.lifecycle == Lifecycle::InHook) else {
            continue;
        };
        // The hook frees nothing before the instance has stopped. Its successor looks often enough to see that.
        if is_in(id, InstanceState::GoingDown) {
            continue;
        }
        // An instance that was stopped once may be running again, and serving inside its hook.
        let is_final = is_in(id, InstanceState::Terminated);
        if !is_final {
            pass.look::<Inventory>(WATCHFUL).quietly()?;
        }
        if is_final || pass.steady(Timer::Freeing, id, WORTH_A_LOOK) {
            let hook = pass.config.lifecycle.termination_hook.clone();
            return act(CloudStep::CompleteHook {
                group: group.name.clone(),
                hook,
                instance: id.clone(),
                verdict: Verdict::Success,
            });
        }
    }
    Ok(())
}
