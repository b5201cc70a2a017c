//! Whether Auto Scaling replaces each holder, and lets a leaving one wait for its turn.

use berth_core::config::LifecycleConfig;
use berth_core::model::GroupName;

use crate::aws::Hook;
use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::Evidence;
use crate::cli::output::{counted, list};

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
/// As in the shipped templates.
const HEARTBEAT_TIMEOUT_SECONDS: u32 = 120;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let groups = seen.groups.as_ref()?;
    found.part(|found| capacity(seen, found));
    for (group, hooks) in &seen.hooks {
        found.part(|found| has_hooks(seen, group, hooks.as_ref()?, found));
    }
    Ok(Clean::Passed(format!(
        "{} with the termination hook, and an instance for each berth",
        counted(groups.0.len(), "group")
    )))
}

fn capacity(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let (groups, mut pooled) = (&seen.groups.as_ref()?.0, Vec::new());
    let resize = |group: &GroupName, count: usize| {
        let flags =
            [("auto-scaling-group-name", group as _), ("desired-capacity", &count as _), ("max-size", &count as _)];
        seen.aws("autoscaling update-auto-scaling-group", &flags)
    };
    for berth in seen.berths()? {
        match groups.iter().find(|group| group.berth == Some(Ok(berth.name))) {
            Some(group) if group.desired == 0 => {
                let problem = format!("the group {} wants no instance, so {} gets none", group.name, berth.name);
                found.error("no_capacity", problem, "give it one").command(resize(&group.name, 1));
            }
            Some(_) => {}
            None => pooled.push(berth.name),
        }
    }
    let pools = Vec::from_iter(groups.iter().filter(|group| !matches!(group.berth, Some(Ok(_)))));
    let desired: usize = pools.iter().map(|pool| pool.desired as usize).sum();
    match pools[..] {
        _ if desired >= pooled.len() => {}
        [] => {
            let problem = format!("no Auto Scaling group would replace the holder of {}", list(pooled));
            found.error("no_group", problem, "create one, tagged berth:cluster, or lower berth:size");
        }
        [first, ..] => {
            let problem =
                format!("the group {} wants {} for {}", first.name, counted(desired, "instance"), list(&pooled));
            let command = (pools.len() == 1).then(|| resize(&first.name, pooled.len()));
            found.error("no_capacity", problem, "give it one for each berth").command(command);
        }
    }
    Ok(())
}

fn has_hooks(seen: &Evidence, group: &GroupName, hooks: &[Hook], found: &mut Findings) -> Checked<()> {
    let has = |name: &str, transition| hooks.iter().any(|hook| hook.name == name && hook.transition == transition);
    let put = |name: &str, transition: &str, result: &str| {
        let flags = [
            ("auto-scaling-group-name", group as _),
            ("lifecycle-hook-name", &name as _),
            ("lifecycle-transition", &transition as _),
            ("heartbeat-timeout", &HEARTBEAT_TIMEOUT_SECONDS as _),
            ("default-result", &result as _),
        ];
        seen.aws("autoscaling put-lifecycle-hook", &flags)
    };
    let (setup, default) = (seen.setup(), LifecycleConfig::default());
    if let Some(name) = setup.and_then(|setup| setup.launch_hook.as_deref()).filter(|name| !has(name, LAUNCHING)) {
        let problem = format!("the group {group} lacks the launch hook {name}, so a refresh does not wait for members");
        found.warn("no_launch_hook", problem, "add it").command(put(name, LAUNCHING, "ABANDON"));
    }
    let name = setup.map_or(&default.termination_hook, |setup| &setup.termination_hook);
    if has(name, TERMINATING) {
        return Ok(());
    }
    if setup.is_none() && hooks.iter().any(|hook| hook.transition == TERMINATING) {
        return Err(Unanswered(format!("no report tells whether the termination hook of {group} is the agents'")));
    }
    let problem = format!("the group {group} lacks the termination hook {name}, so two members can go at once");
    found.error("no_termination_hook", problem, "add it").command(put(name, TERMINATING, "CONTINUE"));
    Ok(())
}
