//! Promise 8: signals tell the truth, and are sent until they are acknowledged.

use crate::config::Config;
use crate::model::{FaultKind, NoteChange, SignalForm, Verdict};
use crate::plan::engine::{Flow, Pass, Timer, act, idle, wait};
use crate::plan::upgrade::{self, Update};
use crate::plan::{Blocker, facts, holding};
use crate::step::{CloudStep, Step};

fn forms(config: &Config) -> impl Iterator<Item = SignalForm> {
    let signal = &config.signal;
    [
        (SignalForm::LaunchHook, config.lifecycle.launch_hook.is_some()),
        (SignalForm::WaitCondition, signal.wait_condition.is_some()),
        (SignalForm::Group, signal.group.is_some()),
        (SignalForm::Handle, signal.handle_url.is_some()),
    ]
    .into_iter()
    .filter_map(|(form, is_configured)| is_configured.then_some(form))
}

pub fn signal(pass: &mut Pass<'_>) -> Flow {
    let signalled = &pass.notes.signalled;
    if let Some((form, verdict)) = pass.memory.acknowledged.iter().find(|(form, it)| signalled.get(form) != Some(it)) {
        return act(NoteChange::Signalled(*form, *verdict));
    }
    let is_open = |form: &SignalForm| signalled.get(form) != Some(&Verdict::Success);
    if pass.memory.is_leaving() || pass.memory.shutting_down || !forms(pass.config).any(|form| is_open(&form)) {
        return idle();
    }
    let (verdict, reason) = match facts::serving(pass) {
        Ok((claim, quorum)) => {
            pass.memory.has_served = true;
            (Verdict::Success, format!("{} is a caught-up voter, member {}", claim.berth, quorum.status.id))
        }
        Err(halt) => match failure(pass) {
            Some(reason) => (Verdict::Failure, reason),
            None => return hold_launch_hook(pass).and(Err(halt)),
        },
    };
    let mut failed = None;
    // A form that is refused must not hold up the others.
    for form in forms(pass.config).filter(is_open) {
        // Only an update waits for the group's. A launch hook that failed would end an instance that serves.
        let (verdict, reason) = match (form, verdict, upgrade::update(pass)) {
            (SignalForm::Group, Verdict::Success, Update::Pending) => continue,
            (SignalForm::Group, Verdict::Success, Update::Failed(why)) => (Verdict::Failure, why),
            _ => (verdict, reason.clone()),
        };
        if signalled.get(&form) == Some(&verdict) {
            continue;
        }
        let step = Step::from(match (form, pass.config.lifecycle.launch_hook.clone()) {
            (SignalForm::LaunchHook, Some(hook)) => match holding::own_group(pass) {
                Ok(group) => CloudStep::CompleteHook { group, hook, instance: pass.me.instance.clone(), verdict },
                Err(_) => continue,
            },
            _ => CloudStep::Signal { form, verdict, reason },
        });
        if form == SignalForm::LaunchHook && pass.once(step.clone()).is_ok() {
            return act(NoteChange::Signalled(form, verdict));
        }
        if !pass.is_backing_off(&step) {
            return act(step);
        }
        // A resource that is not waiting refuses, which is usual: groups wait only in updates.
        failed = failed.or(pass.recent_failure(&step).filter(|fault| fault.kind != FaultKind::Refused));
    }
    failed.map_or(Ok(()), |fault| wait(Blocker::Failed { fault }))
}

/// Only a boot can fail. What happens to an instance that has once served is no news for its stack.
fn failure(pass: &mut Pass<'_>) -> Option<String> {
    if pass.memory.has_served || pass.notes.signalled.values().any(|verdict| *verdict == Verdict::Success) {
        return None;
    }
    let is_overdue = pass.has_passed(pass.started + pass.config.signal.failure_after);
    fatal_wait(pass).or(pass.main_wait.filter(|_| is_overdue)).map(Blocker::to_string)
}

/// What keeps the instance from serving, once it is plain that it will not pass unaided.
pub fn fatal_wait<'a>(pass: &mut Pass<'a>) -> Option<&'a Blocker> {
    let blocker = pass.main_wait?;
    pass.steady(Timer::Fatal, blocker.code(), blocker.fatal_after()?).then_some(blocker)
}

fn hold_launch_hook(pass: &mut Pass<'_>) -> Flow {
    match pass.config.lifecycle.launch_hook.clone() {
        Some(hook) if !pass.notes.signalled.contains_key(&SignalForm::LaunchHook) => {
            let group = holding::own_group(pass)?;
            holding::heartbeat(pass, group, hook)
        }
        _ => Ok(()),
    }
}
