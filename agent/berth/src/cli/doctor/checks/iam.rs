//! What IAM has refused: the caller just now, and the agents lately. Nothing is written to find out more.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::config::format_duration;
use berth_core::model::Report;
use jiff::SignedDuration;
use serde_json::Value;

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings};
use crate::cli::doctor::evidence::Evidence;
use crate::cli::output::list;
use crate::cli::status::elapsed;

/// From a launch to the agent's first report, with room for slow user data.
const BOOT: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let caller = seen.caller.as_deref();
    if !seen.denials.is_empty() {
        let actions = list(BTreeSet::from_iter(seen.denials.iter().map(|fault| &fault.action)));
        let problem = format!("{} is denied {actions}", caller.unwrap_or("the caller"));
        found
            .warn("caller_denied", problem, "call under the operator's policy, which this prints")
            .command(seen.berth("iam operator"));
    }
    found.part(|found| denials(seen, found));
    found.part(|found| silent_nodes(seen, found));
    Ok(Clean::Passed(format!("{} may make every look, and no agent reports a denial", caller?)))
}

fn denials(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let state = seen.state.as_ref()?;
    let mut denied = BTreeMap::<_, BTreeSet<_>>::new();
    for report in state.fresh() {
        for action in denied_actions(report) {
            denied.entry(action).or_default().insert(&report.instance);
        }
    }
    for (action, instances) in denied {
        let fix = "allow it in the instances' role, and in any boundary, endpoint, bucket or organisation policy. On \
                   a member, this prints what the role needs";
        found
            .error("node_denied", format!("{action} is denied to the agent on {}", list(instances)), fix)
            .command(seen.berth("iam node --config /etc/berth/config.toml"));
    }
    state.holders().into_iter().for_each(|holder| found.part(|_| holder.map(drop)));
    Ok(())
}

/// An earlier release has no list of them, and any text of its report may tell of one: a wait, a notice, the backups' trouble.
fn denied_actions(report: &Report) -> BTreeSet<String> {
    let mut pending = Vec::from_iter(serde_json::to_value(report).ok());
    let mut actions = BTreeSet::from_iter(report.denied.iter().cloned());
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => actions.extend(denied_action(&text).map(str::to_owned)),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    actions
}

/// The action in the words of a denied `Fault`, which every release has spelled alike.
fn denied_action(text: &str) -> Option<&str> {
    let (before, _) = text.split_once(" was denied (")?;
    before.rsplit([' ', '(']).next().filter(|action| action.contains(':'))
}

/// An agent that may not write its report cannot tell of that.
fn silent_nodes(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    for node in seen.nodes.as_ref()? {
        if node.profile.is_none() {
            let fix = "name the nodes' instance profile in the launch template, and replace the instance";
            found.error("no_profile", format!("{} has no instance profile", node.id), fix);
            continue;
        }
        let state = seen.state.as_ref()?;
        let has_reported = state.reports.iter().any(|aged| aged.report.instance == node.id);
        if let Some(launched) = node.launched.filter(|at| !has_reported && state.now().duration_since(*at) > BOOT) {
            let age = format_duration(elapsed(launched, state.now()));
            let fix = format!(
                "its agent does not run, has another bucket or prefix, or is denied s3:PutObject on {}reports/; on the \
                 instance, see",
                seen.folder
            );
            found
                .error("never_reported", format!("{} has run for {age} and has no report", node.id), fix)
                .command("journalctl --unit berth --unit cloud-final".to_owned());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_core::model::{Fault, FaultKind};

    use super::*;

    #[test]
    fn a_denial_is_found_in_a_faults_own_words() {
        let words = |kind| format!("cannot save a segment: {}", Fault::new(kind, "s3:PutObject", "a (b): c"));
        assert_eq!(denied_action(&words(FaultKind::Denied)), Some("s3:PutObject"));
        assert_eq!(denied_action(&words(FaultKind::Throttled)), None);
    }
}
