//! Whether the members', the CAs' and the clients' certificates last. It reads no key.

use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{BerthName, Report};
use berth_core::status::{ClientCertificate, Issuer};
use jiff::Timestamp;

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::Evidence;
use crate::cli::output::{counted, quoted};
use crate::cli::status::elapsed;

const DAY: Duration = Duration::from_hours(24);
const WEEK: Duration = DAY.saturating_mul(7);
const MONTH: Duration = DAY.saturating_mul(30);
/// A rotation needs every client to take part.
const YEAR: Duration = DAY.saturating_mul(365);
/// What renews itself does so with a third of its life left, so one with a quarter left is overdue.
const OVERDUE_PART: u32 = 4;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let state = seen.state.as_ref()?;
    if state.record().and_then(|record| record.wiring).is_some_and(|wiring| !wiring.tls) {
        return Ok(Clean::Skipped("TLS is off".into()));
    }
    let (now, mut cas) = (state.now(), None);
    for holder in state.holders() {
        found.part(|found| {
            let (berth, report) = holder?;
            cas = cas.into_iter().chain(report.cas_expire).min();
            member(berth, report, now, found)
        });
    }
    found.part(|found| clients(seen, now, found));
    let cas = cas.ok_or_else(|| Unanswered("no report tells when the CAs expire".into()))?;
    let left = elapsed(now, cas);
    if left < YEAR {
        let add = if left < MONTH { Findings::error } else { Findings::warn };
        let problem = format!("a CA {}, and no certificate outlasts it", ends(now, cas));
        if seen.setup().is_some_and(|setup| setup.own_keys) {
            add(found, "ca_expiring", problem, "add a new CA to the files that [tls] names, and then change the keys");
        } else {
            add(found, "ca_expiring", problem, "rotate the CAs").command(seen.berth("cert rotate-ca"));
        }
    }
    let clients = counted(seen.clients.as_ref()?.0.len(), "client certificate");
    Ok(Clean::Passed(format!("the members' and {clients} are in date, and the CAs last {}", format_duration(left))))
}

fn ends(now: Timestamp, end: Timestamp) -> String {
    if end > now {
        format!("expires in {}", format_duration(elapsed(now, end)))
    } else {
        format!("expired {} ago", format_duration(elapsed(end, now)))
    }
}

fn member(berth: BerthName, report: &Report, now: Timestamp, found: &mut Findings) -> Checked<()> {
    let end = report.certificates_expire.ok_or_else(|| Unanswered(format!("{berth} has no certificates yet")))?;
    let (left, problem) = (elapsed(now, end), format!("{berth}'s certificate {}", ends(now, end)));
    // The finding on the CA has the fix for this one too.
    if report.cas_expire == Some(end) {
        return Ok(());
    }
    let overdue = match report.setup.as_ref().map(|setup| setup.leaf_lifetime_seconds) {
        Some(Some(seconds)) => Duration::from_secs(seconds) / OVERDUE_PART,
        None => WEEK,
        Some(None) => {
            if left < MONTH {
                let add = if left < WEEK { Findings::error } else { Findings::warn };
                add(found, "member_certificate", problem, "put new files where [tls] names them, on every instance");
            }
            return Ok(());
        }
    };
    if left < overdue {
        let fix = format!("its agent should have renewed it; on {}, see", report.instance);
        found.error("member_certificate", problem, fix).command("journalctl --unit berth".to_owned());
    }
    Ok(())
}

fn clients(seen: &Evidence, now: Timestamp, found: &mut Findings) -> Checked<()> {
    let (notes, trust) = seen.clients.as_ref()?;
    let mut all = Vec::new();
    for note in notes {
        match &note.issued {
            Ok(issued) => all.push((&note.key, issued.clone().into_status(trust.as_ref()))),
            Err(bad) => found.unanswered(format!("{}{}: {bad}", seen.folder, note.key)),
        }
    }
    for (key, certificate) in &all {
        let ClientCertificate { name, host, issued, expires, issuer, .. } = certificate;
        let (left, overdue) = (elapsed(now, *expires), MONTH.min(elapsed(*issued, *expires) / OVERDUE_PART));
        let is_dropped = *issuer == Some(Issuer::Dropped);
        let has_successor = all.iter().any(|(_, other)| other.name == *name && other.issued > *issued);
        // One that was issued by hand has presumably been replaced. A host's may be that of a host that is gone.
        if (left >= overdue && !is_dropped) || (has_successor && host.is_none()) {
            continue;
        }
        let state = if is_dropped { "is from a CA that is no longer trusted".into() } else { ends(now, *expires) };
        let forget = format!("if it is no longer used, delete s3://{}/{}{key}", seen.bucket, seen.folder);
        let add = if !has_successor && (is_dropped || left < WEEK) { Findings::error } else { Findings::warn };
        let (problem, fix, verb) = match host {
            Some(host) => {
                (format!("{name}'s certificate on {host} {state}"), "on that host, request another", "request")
            }
            None => (format!("{name}'s certificate, issued by hand, {state}"), "issue another", "issue"),
        };
        add(found, "client_certificate", problem, format!("{forget}; otherwise, {fix}"))
            .command(seen.berth(&format!("cert {verb} {} --out certs", quoted(name))));
    }
    Ok(())
}
