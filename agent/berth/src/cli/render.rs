//! A `Status` in words and columns.

use std::time::Duration;

use berth_core::config::{format_duration, format_size, printable};
use berth_core::model::Role;
use berth_core::record::{Order, Purpose, Turn};
use berth_core::status::{BerthStatus, Spare, Status};
use jiff::Timestamp;

use super::backup::overview;
use super::output::counted;
use super::status::elapsed;
use super::{clients, upgrade};

const HEADER: [&str; 10] = ["BERTH", "ZONE", "INSTANCE", "VOLUME", "ENDPOINT", "MEMBER", "STATE", "ETCD", "DB", "SEEN"];

pub(super) fn page(status: &Status, region: &str, now: Timestamp) -> Vec<String> {
    let mut title = format!("{}  {region}", status.cluster);
    title.extend(status.cluster_id.map(|id| format!("  cluster {id}")));
    title.extend(status.epoch.map(|epoch| format!("  epoch {epoch}")));
    let mut lines = vec![title, format!("{}: {}", status.health.to_string().to_uppercase(), status.summary)];

    if !status.berths.is_empty() {
        let rows = std::iter::once(HEADER.map(str::to_owned)).chain(status.berths.iter().map(row));
        lines.push(String::new());
        lines.extend(columns(&rows.collect::<Vec<_>>()));
    }
    lines.extend(labelled(details(status, now)));
    lines
}

/// After an empty line, if there are any.
pub(super) fn labelled(details: Vec<(&str, String)>) -> Vec<String> {
    let gap = (!details.is_empty()).then(String::new);
    gap.into_iter().chain(details.into_iter().map(|(label, text)| format!("{label:<8} {text}"))).collect()
}

/// All that may hold work up. Nothing in it changes with time alone.
pub(super) fn reasons(status: &Status) -> Vec<String> {
    let silent = status.berths.iter().filter(|berth| berth.stale || berth.instance.is_none());
    let silent = silent.map(|berth| format!("{} has no holder that reports", berth.name));
    silent.chain(pause(status)).chain(waits(status)).chain(notices(status)).collect()
}

fn pause(status: &Status) -> Option<String> {
    status.pause.as_ref().map(|pause| format!("paused until {:.0}; `berth resume` ends that", pause.until))
}

/// What is worth telling to somebody who waits. Nothing in it changes with time alone.
pub(super) fn progress(status: &Status) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", status.health, status.summary)];
    if status.epoch.is_none() {
        lines.extend(status.problems.iter().cloned());
    }
    lines.extend(pause(status));
    lines.extend(status.turn.iter().map(|held| turn(status, held)));
    for berth in &status.berths {
        let holder = berth.instance.as_ref().map(|instance| format!(" on {instance}")).unwrap_or_default();
        lines.push(format!("{}{holder}: {}", berth.name, state(berth)));
    }
    lines.extend(waits(status).chain(notices(status)));
    lines
}

/// The same while a new epoch is on its way, when advice on lost quorum would only mislead.
pub(super) fn progress_to_epoch(status: &Status) -> Vec<String> {
    let mut status = status.clone();
    for berth in status.berths.iter_mut().filter(|berth| berth.waiting_code.as_deref() == Some("no_quorum")) {
        berth.waiting = Some("the new epoch does not serve yet".to_owned());
    }
    progress(&status)
}

fn details(status: &Status, now: Timestamp) -> Vec<(&'static str, String)> {
    let ago = |time| format_duration(elapsed(time, now));
    let mut details: Vec<_> = status.problems.iter().map(|problem| ("Problem", problem.clone())).collect();
    details.extend(waits(status).map(|wait| ("Waiting", wait)));
    details.extend(status.spares.iter().map(|other| ("Spare", spare(other))));
    details.extend(notices(status).map(|notice| ("Notice", notice)));
    details.extend(
        status.turn.iter().map(|held| ("Turn", format!("{}, taken {} ago", turn(status, held), ago(held.since)))),
    );
    details.extend(status.pause.iter().map(|pause| {
        let left = format_duration(elapsed(now, pause.until));
        ("Paused", format!("for {left} more, until {:.0}, by {}", pause.until, pause.by))
    }));
    match (&status.request, status.last_request.as_ref().and_then(|last| last.failure.as_ref())) {
        (Some(request), _) => {
            details.push(("Request", format!("{}, filed {} ago by {}", request.order, ago(request.at), request.by)));
        }
        (None, Some(failure)) => details.push(("Request", format!("the last one stopped short: {failure}"))),
        (None, None) => {}
    }
    details.extend(upgrade::show::details(status));
    details.extend(takeover(status).map(|line| ("Takeover", line)));
    details.extend(overview::lines(&status.backup, now));
    if let Some(first) = status.berths.iter().filter_map(|berth| berth.certificates_expire).min() {
        let text = match first > now {
            true => format!("the first of the members' expires in {}", format_duration(elapsed(now, first))),
            false => format!("a member's expired {} ago", ago(first)),
        };
        details.push(("Certs", text));
    }
    let clients = clients::lines(status.clients.as_deref().unwrap_or_default(), now);
    details.extend(clients.into_iter().map(|line| ("Client", line)));
    if status.failures_tolerated.is_some() && !status.zones.is_empty() {
        let zones = status.zones.iter().map(|zone| format!("{} {}/{}", zone.name, zone.voters_serving, zone.voters));
        details.push(("Zones", format!("{} voters serving", zones.collect::<Vec<_>>().join(", "))));
    }
    details.extend(status.outlook.iter().map(|outlook| ("Outlook", outlook.clone())));
    details
}

fn waits(status: &Status) -> impl Iterator<Item = String> {
    let berths = status.berths.iter().filter_map(|berth| Some(format!("{}: {}", berth.name, berth.waiting.as_ref()?)));
    // A berth without a holder already shows its claimant's reason.
    let is_told = |spare: &Spare| {
        spare.wants.iter().any(|name| status.berth(*name).is_some_and(|berth| berth.waiting == spare.waiting))
    };
    let spares = status.spares.iter().filter(move |spare| !is_told(spare));
    berths.chain(spares.filter_map(|spare| Some(format!("{}: {}", spare.instance, spare.waiting.as_ref()?))))
}

fn notices(status: &Status) -> impl Iterator<Item = String> {
    let berths = status.berths.iter().map(|berth| (berth.name.to_string(), &berth.notices));
    let spares = status.spares.iter().map(|spare| (spare.instance.to_string(), &spare.notices));
    berths
        .chain(spares)
        .flat_map(|(who, notices)| notices.iter().map(move |notice| format!("{who}: {}", notice.message)))
        .chain(status.backup.notices.iter().map(|notice| notice.message.clone()))
}

fn spare(spare: &Spare) -> String {
    let wants: Vec<_> = spare.wants.iter().map(ToString::to_string).collect();
    let aim = match (spare.leaving, wants.is_empty()) {
        (true, _) => "is leaving".to_owned(),
        (false, true) => "holds nothing".to_owned(),
        (false, false) => format!("would take {}", wants.join(" or ")),
    };
    format!("{} in {} {aim}", spare.instance, spare.zone)
}

fn takeover(status: &Status) -> Option<String> {
    let names = Vec::from_iter(status.old_members.iter().map(|old| old.name.as_str()));
    let count = counted(names.len(), "old member");
    (!names.is_empty()).then(|| format!("{count} left ({}); `berth migrate finish` removes them", names.join(", ")))
}

fn turn(status: &Status, turn: &Turn) -> String {
    let defragments = status.berth(turn.berth).is_some_and(BerthStatus::is_defragmenting)
        || status.request.as_ref().is_some_and(|request| matches!(request.order, Order::Defrag(_)));
    let purpose = match &turn.purpose {
        Purpose::Leave => "to move to another instance",
        Purpose::Restart if defragments => "to defragment",
        Purpose::Restart => "to restart",
        Purpose::Remove => "to leave the cluster",
        Purpose::Other(purpose) => &format!("for {purpose}"),
    };
    format!("{} has the turn {purpose}", turn.berth)
}

fn state(berth: &BerthStatus) -> String {
    let state = match (berth.role, berth.serving) {
        _ if berth.is_defragmenting() => "defragmenting",
        (Some(Role::Learner), _) => "learner",
        (Some(Role::Leader), Some(true)) => "leader",
        (Some(Role::Follower), Some(true)) => "follower",
        (Some(_), _) => "not serving",
        (None, Some(true)) => "serving, say its peers",
        (None, _) if berth.instance.is_none() => "no holder",
        (None, Some(false)) if berth.waiting.is_some() => "waiting",
        (None, Some(false)) => "down",
        (None, None) => "unknown",
    };
    format!("{state}{}", if berth.leaving { ", leaving" } else { "" })
}

fn row(berth: &BerthStatus) -> [String; HEADER.len()] {
    fn cell(value: Option<impl ToString>) -> String {
        // Escaped here too, so that the columns are measured as they are shown.
        value.map_or_else(|| "-".to_owned(), |value| printable(&value.to_string()))
    }
    let age = berth.report_age_seconds.map(|age| format_duration(Duration::from_secs(age)));
    [
        berth.name.to_string(),
        cell(berth.zone.as_ref()),
        cell(berth.instance.as_ref()),
        cell(berth.volume.as_ref()),
        cell(berth.endpoint.as_ref()),
        cell(berth.member_id),
        state(berth),
        cell(berth.etcd),
        cell(berth.db_bytes.map(format_size)),
        cell(age.map(|age| if berth.stale { format!("{age} (stale)") } else { age })),
    ]
}

pub(super) fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
