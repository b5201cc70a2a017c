//! Whether the members reach each other. The CLI has no route to them, so this goes by what their agents report.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{BerthName, Contact, Host, Report};
use berth_core::status::BerthStatus;

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::{Evidence, State};
use crate::cli::output::list;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let state = seen.state.as_ref()?;
    let record = state.record().ok_or_else(|| Unanswered("no record tells who the members are".into()))?;
    let mut holders = Vec::new();
    for holder in state.holders() {
        found.part(|_| holder.map(|holder| holders.push(holder)));
    }
    for row in state.status.berths.iter().filter(|row| row.wanted) {
        let entry = record.berths.get(&row.name).filter(|entry| entry.member.is_some());
        let is_reached =
            entry.is_none_or(|entry| reached(seen, &holders, row.name.to_string(), Some(row.name), &entry.host, found));
        if row.stale || row.instance.is_none() {
            silent(seen, row, found);
        } else if is_reached && row.serving != Some(true) {
            let why = row.waiting.as_deref().unwrap_or("it has given no reason");
            let fix = "if that lasts though all members run, see that nothing filters the peer port; for more, see";
            found
                .error("not_serving", format!("{} does not serve: {why}", row.name), fix)
                .command(seen.berth("status"));
        }
    }
    for old in record.adoption.iter().flat_map(|adoption| &adoption.members) {
        reached(seen, &holders, format!("the old member {}", old.name), None, &old.host, found);
    }
    Ok(summary(state, holders.len()))
}

fn summary(state: &State, holders: usize) -> Clean {
    match holders + state.status.old_members.len() {
        1 => Clean::Skipped("a sole member has no peer".into()),
        members => Clean::Passed(format!("each agent reaches all {members} members")),
    }
}

fn silent(seen: &Evidence, row: &BerthStatus, found: &mut Findings) {
    let problem = match row.instance.as_ref().zip(row.report_age_seconds) {
        Some((instance, age)) => {
            format!(
                "{}'s holder {instance} has not reported for {}",
                row.name,
                format_duration(Duration::from_secs(age))
            )
        }
        None => format!("no instance reports that it holds {}", row.name),
    };
    let fix = "see that it has an instance whose agent runs and reaches S3; this shows what a successor waits for";
    found.error("silent_holder", problem, fix).command(seen.berth("status"));
}

/// Whether no other holder has failed to reach the member at `host`.
fn reached(
    seen: &Evidence,
    holders: &[(BerthName, &Report)],
    member: String,
    berth: Option<BerthName>,
    host: &Host,
    found: &mut Findings,
) -> bool {
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for &(caller, report) in holders.iter().filter(|(caller, _)| Some(*caller) != berth) {
        // An agent of an earlier release tells only who serves.
        let serves = || report.peers.iter().any(|it| it.berth == berth && it.serving == Some(true));
        match report.contacts.iter().find(|it| it.host == *host) {
            Some(it) if it.contact == Contact::Answered => {}
            Some(it) => failures.entry((it.contact, it.cause.as_deref())).or_default().push(caller),
            None if serves() => {}
            None => found.unanswered(format!("{caller}'s agent does not say whether it reaches {member}")),
        }
    }
    for (&(contact, cause), callers) in &failures {
        let (code, what, fix) = match contact {
            Contact::Unreachable => (
                "unreachable",
                "gives no reply to",
                "if its instance runs, check the security groups, network ACLs, routes and DNS between them; see",
            ),
            Contact::Refused => ("not_listening", "refuses connections from", "its etcd does not run; this shows why"),
            Contact::Rejected => ("rejected", "rejects", "check the certificates and the clocks of both; see"),
            _ => ("mute", "takes connections, and does not answer", "its host hangs, or etcd waits for quorum; see"),
        };
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let problem = format!("{member} at {host} {what} {}{cause}", list(callers));
        found.error(code, problem, fix).command(seen.berth("status"));
    }
    failures.is_empty()
}
