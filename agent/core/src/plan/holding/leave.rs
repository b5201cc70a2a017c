//! An instance on its way out. It serves until a successor is waiting, so that its member is down for a detach and an
//! attach, not for a boot.

use std::time::Duration;

use super::release::stop_and_unmount;
use crate::model::{Claim, ClaimPhase, Moment};
use crate::observe::{Disk, Groups, Inventory, Lifecycle, Probe, Source, StackState, Unit};
use crate::plan::engine::{Flow, Halt, Optional, Pass, Timer, idle, wait};
use crate::plan::facts::pace::{PATIENT, SETTLED, SOON, WATCHFUL};
use crate::plan::permit::{hand_over_leadership, permit};
use crate::plan::{Blocker, cluster, facts, operations};
use crate::record::Purpose;

/// A Spot notice gives two minutes. The rest is for stopping and detaching.
const SPOT_PATIENCE: Duration = Duration::from_secs(90);

/// The longest that a leaver in a hurry tries to hand leadership over.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(3);

pub fn leave(pass: &mut Pass<'_>) -> Flow {
    let Some(claim) = pass.notes.claim.as_ref().filter(|claim| claim.phase != ClaimPhase::Releasing) else {
        return idle();
    };
    if pass.memory.shutting_down {
        hand_over_in_a_hurry(pass)?;
        // A plain shutdown may be a reboot, which must find the volume still attached.
        return if pass.memory.is_leaving() { facts::release(claim) } else { stop_and_unmount(pass) };
    }
    if !pass.memory.is_leaving() {
        return idle();
    }
    let deadline = pass.memory.spot_notice.map_or(Moment::NEVER, |noticed| noticed + SPOT_PATIENCE);
    let is_overdue = pass.has_passed(deadline);
    if is_overdue || is_stack_going(pass)? {
        if !is_overdue {
            operations::withdraw(pass)?;
        }
        hand_over_in_a_hurry(pass)?;
        return facts::release(claim);
    }
    if claim.phase == ClaimPhase::Attaching || has_nothing_to_lose(pass)? {
        return facts::release(claim);
    }
    leave_in_turn(pass, claim)
}

fn leave_in_turn(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    // A volume that cannot be detached now is better kept serving.
    let inventory = pass.look::<Inventory>(WATCHFUL * 2)?;
    let record = facts::record(pass, WATCHFUL)?;
    let groups = pass.look::<Groups>(WATCHFUL * 2).optional()?;
    if let Some(size) = groups.and_then(|groups| cluster::pending_size(groups, &record)) {
        return wait(Blocker::SizeChanging { size });
    }
    if !record.wants(claim.berth) {
        return wait(Blocker::Departing { berth: claim.berth });
    }
    let reports = facts::live_reports(pass, WATCHFUL)?;
    let has_successor = reports.iter().any(|report| report.wants.contains(&claim.berth));
    if !has_successor && groups.is_none_or(|groups| expects_successor(pass, groups, inventory, claim)) {
        return wait(Blocker::NoSuccessor { berth: claim.berth });
    }
    permit(pass, Purpose::Leave)?.release()
}

fn expects_successor(pass: &mut Pass<'_>, groups: &Groups, inventory: &Inventory, claim: &Claim) -> bool {
    let record = facts::last_record(pass);
    let holds_a_berth = |id| {
        let mut held = inventory.volumes.iter().filter(|volume| volume.holder() == Some(id));
        held.any(|volume| record.is_some_and(|record| record.has_used(&volume.id)))
    };
    let patience = match groups.of(&pass.me.instance) {
        Some((group, _)) if group.desired > 0 => {
            let mut staying =
                group.members.iter().filter(|it| matches!(it.lifecycle, Lifecycle::Pending | Lifecycle::InService));
            if staying.any(|member| member.id != pass.me.instance && !holds_a_berth(&member.id)) {
                return true;
            }
            pass.config.lifecycle.successor_grace
        }
        // A stack's update empties a group for a moment, and a stack's scale-in changes the size tag first.
        _ => pass.config.lifecycle.successor_grace.min(SETTLED),
    };
    !pass.steady(Timer::NoSuccessor, claim.berth, patience)
}

fn is_stack_going(pass: &mut Pass<'_>) -> Flow<bool> {
    if pass.config.signal.stack.is_none() {
        return Ok(false);
    }
    Ok(pass.look::<StackState>(PATIENT).optional()? == Some(&StackState::Deleting))
}

/// A member that does not vote, or does not run, needs neither a successor nor the turn.
fn has_nothing_to_lose(pass: &mut Pass<'_>) -> Flow<bool> {
    if facts::is_defragmenting(pass) {
        return wait(Blocker::Defragmenting);
    }
    let is_running = matches!(pass.look::<Unit>(WATCHFUL)?, Unit::Running { .. });
    let probe = pass.look::<Probe>(WATCHFUL)?;
    let has_no_member = match pass.look::<Disk>(WATCHFUL).optional()? {
        Some(_) => facts::last_stamp(pass).is_none_or(|stamp| stamp.member.is_none()),
        None => false,
    };
    if (has_no_member && !is_running) || probe.status().is_some_and(|status| status.learner) {
        return Ok(true);
    }
    // A member that restarted without quorum is mute, and still needed. One that is mute alone, or beside a quorum, is broken.
    let is_sole = facts::last_record(pass)
        .is_some_and(|record| record.berths.values().filter(|entry| entry.member.is_some()).count() == 1);
    let is_broken = !is_running
        || (probe.status().is_none() && (is_sole || facts::quorum(pass, WATCHFUL).optional()?.is_some()))
        || (probe.status().is_none_or(|status| status.members.is_none()) && is_cut_off(pass)?);
    Ok(is_broken && pass.steady(Timer::NotServing, (), SETTLED * 2))
}

/// Another member serves, and finds that ours does not. The bucket tells that when the network cannot.
fn is_cut_off(pass: &mut Pass<'_>) -> Flow<bool> {
    let member = facts::last_stamp(pass).and_then(|stamp| stamp.member);
    let reports = facts::live_reports(pass, WATCHFUL).optional()?.unwrap_or_default();
    let mut peers = reports.iter().flat_map(|report| &report.peers);
    Ok(peers.any(|peer| Some(peer.id) == member && peer.serving == Some(false)))
}

fn hand_over_in_a_hurry(pass: &mut Pass<'_>) -> Flow {
    pass.watch(Source::Peers, SOON);
    if pass.steady(Timer::Freeing, (), HANDOVER_PATIENCE) {
        return Ok(());
    }
    let status = pass.last::<Probe>().and_then(Probe::status).filter(|status| status.leader == Some(status.id));
    let leads_others = status.and_then(|it| it.members.as_ref()).is_some_and(|all| facts::voters(all).count() > 1);
    match hand_over_leadership(pass) {
        // It has quorum, so the others have only missed a probe.
        Ok(()) if leads_others => wait(Blocker::QuorumAtRisk { why: "no other voter can take leadership yet".into() }),
        Err(Halt::Wait(_)) => Ok(()),
        handed => handed,
    }
}

pub fn is_ready_for_shutdown(pass: &mut Pass<'_>) -> bool {
    pass.memory.shutting_down
        && (pass.notes.claim.is_none() || (!pass.memory.is_leaving() && stop_and_unmount(pass).is_ok()))
}
