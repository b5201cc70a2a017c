//! The status as one screen.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::config::{format_duration, format_size, printable};
use berth_core::model::Host;
use berth_core::status::{BerthStatus, Health, Spare, Status};
use jiff::Timestamp;

use super::overview::Overview;
use super::{elapsed, why};
use crate::cli::backup::overview;
use crate::cli::output::{Tone, counted};
use crate::cli::render::{self, columns, label};
use crate::cli::{clients, upgrade};

const HEADER: [&str; 11] =
    ["BERTH", "ZONE", "INSTANCE", "VOLUME", "ADDRESS", "STATE", "LAG", "DB/USED/QUOTA", "DISK", "FSYNC99", "SEEN"];
const UNKNOWN: &str = "?";
const NONE: &str = "-";

pub(super) fn lines(overview: &Overview) -> Vec<(Tone, String)> {
    let Overview { status, now, running, why, next, .. } = overview;
    let tone = match status.health {
        Health::Healthy => Tone::Good,
        Health::Degraded | Health::Unknown => Tone::Warning,
        Health::Unavailable => Tone::Bad,
    };
    let verdict = format!("{}: {}", status.health.to_string().to_uppercase(), status.summary);
    let mut lines = vec![(Tone::Plain, title(overview)), (tone, verdict), (Tone::Plain, String::new())];

    if !status.berths.is_empty() {
        let rows = Vec::from_iter([HEADER.map(str::to_owned)].into_iter().chain(status.berths.iter().map(row)));
        let is_well = |berth: &BerthStatus| berth.serving == Some(true) && !berth.stale;
        let tones = status.berths.iter().map(|berth| if is_well(berth) { Tone::Plain } else { Tone::Warning });
        lines.extend([Tone::Plain].into_iter().chain(tones).zip(columns(&rows)));
        lines.push((Tone::Plain, String::new()));
    }
    let mut details = details(status, *now);
    details.extend(running.iter().map(|line| ("Running", line.clone())));
    if running.is_empty() && status.epoch.is_some() {
        details.push(("Running", "nothing".to_owned()));
    }
    details.extend(why.iter().map(|line| ("Why", line.clone())));
    lines.extend(details.into_iter().map(|(name, text)| (Tone::Plain, label(name, &text))));
    lines
        .extend(next.iter().map(|next| (if next.act { Tone::Strong } else { Tone::Plain }, label("Next", &next.text))));
    lines
}

fn title(Overview { status, region, .. }: &Overview) -> String {
    let mut title = format!("{}  {region}", status.cluster);
    title.extend(status.cluster_id.map(|id| format!("  cluster {id}")));
    title.extend(status.epoch.map(|epoch| format!("  epoch {epoch}")));
    let versions = BTreeSet::from_iter(status.berths.iter().filter_map(|berth| berth.etcd));
    if !versions.is_empty() {
        title.push_str(&format!("  etcd {}", why::listed(versions, "and")));
    }
    title.extend(status.epoch.map(|_| if status.pause.is_some() { "  automation paused" } else { "  automation on" }));
    title
}

fn row(berth: &BerthStatus) -> [String; HEADER.len()] {
    fn cell(value: Option<impl ToString>, otherwise: &str) -> String {
        // Escaped here too, so that the columns are measured as they are shown.
        value.map_or_else(|| otherwise.to_owned(), |value| printable(&value.to_string()))
    }
    let sizes =
        [berth.db_bytes, berth.db_used_bytes, berth.quota_bytes].map(|size| cell(size.map(format_size), UNKNOWN));
    // Its last holder's report stays in the bucket for a while.
    let is_held = berth.vacancy.is_none();
    let age = berth.report_age_seconds.filter(|_| is_held).map(|age| format_duration(Duration::from_secs(age)));
    [
        berth.name.to_string(),
        cell(berth.zone.as_ref(), UNKNOWN),
        cell(berth.instance.as_ref().filter(|_| is_held), NONE),
        cell(berth.volume.as_ref(), NONE),
        cell(berth.endpoint.as_deref().and_then(Host::of_url), NONE),
        render::state(berth),
        cell(berth.lag, UNKNOWN),
        cell(berth.db_bytes.map(|_| sizes.join("/")), UNKNOWN),
        cell(disk_percent(berth).map(|percent| format!("{percent}%")), UNKNOWN),
        cell(berth.fsync_p99_micros.map(|micros| format!("{}ms", micros.div_ceil(1000))), UNKNOWN),
        cell(age.map(|age| if berth.stale { format!("{age} (stale)") } else { age }), NONE),
    ]
}

/// The filesystem's own overhead counts as used.
pub(super) fn disk_percent(berth: &BerthStatus) -> Option<u64> {
    let all = berth.filesystem_bytes?;
    all.saturating_sub(berth.free_bytes?).saturating_mul(100).checked_div(all)
}

fn details(status: &Status, now: Timestamp) -> Vec<(&'static str, String)> {
    let mut details = Vec::from_iter(why::other_notices(status).into_iter().map(|notice| ("Notice", notice)));
    if status.epoch.is_some() && status.backup.mode.is_none() {
        details.push(("Backups", "unknown, since no holder reports".to_owned()));
    }
    details.extend(overview::lines(&status.backup, now));
    match status.backup.restorable.as_deref().filter(|_| status.epoch.is_some()) {
        Some([]) => details.push(("Restore", "nothing can be restored".to_owned())),
        None if status.epoch.is_some() => details.push(("Restore", "unknown; see `berth backup list`".to_owned())),
        _ => {}
    }
    details.extend(certificates(status, now).map(|line| ("Certs", line)));
    let clients = clients::lines(status.clients.as_deref().unwrap_or_default(), now);
    details.extend(clients.into_iter().map(|line| ("Client", line)));
    if status.failures_tolerated.is_some() && !status.zones.is_empty() {
        let zones = status.zones.iter().map(|zone| format!("{} {}/{}", zone.name, zone.voters_serving, zone.voters));
        details.push(("Zones", format!("{} voters serving", zones.collect::<Vec<_>>().join(", "))));
    }
    details.extend(status.outlook.iter().map(|outlook| ("Outlook", outlook.clone())));
    details.extend(status.spares.iter().map(|other| ("Spare", spare(other))));
    details.extend(status.pause.iter().map(|pause| {
        let left = format_duration(elapsed(now, pause.until));
        ("Paused", format!("for {left} more, until {:.0}, by {}", pause.until, pause.by))
    }));
    let failure = status.last_request.as_ref().and_then(|last| last.failure.as_ref());
    let failure = failure.filter(|_| status.request.is_none());
    details.extend(failure.map(|failure| ("Request", format!("the last one stopped short: {failure}"))));
    details.extend(upgrade::show::details(status));
    details.extend(takeover(status).map(|line| ("Takeover", line)));
    details
}

/// Nothing for a cluster without TLS.
fn certificates(status: &Status, now: Timestamp) -> Option<String> {
    let has_tls = status.berths.iter().filter_map(|berth| berth.endpoint.as_ref()).any(|url| url.starts_with("https:"));
    let first = |end: fn(&BerthStatus) -> Option<Timestamp>| match status.berths.iter().filter_map(end).min() {
        Some(end) if end > now => format!("{} left", format_duration(elapsed(now, end))),
        Some(end) => format!("expired {} ago", format_duration(elapsed(end, now))),
        None => "unknown".to_owned(),
    };
    let (members, cas) = (first(|berth| berth.certificates_expire), first(|berth| berth.cas_expire));
    let clients = if status.clients.is_none() { "; clients unknown" } else { "" };
    has_tls.then(|| format!("members {members}; CAs {cas}{clients}"))
}

fn spare(spare: &Spare) -> String {
    let aim = match (spare.leaving, spare.wants.is_empty()) {
        (true, _) => "is leaving".to_owned(),
        (false, true) => "holds nothing".to_owned(),
        (false, false) => format!("would take {}", why::listed(&spare.wants, "or")),
    };
    format!("{} in {} {aim}", spare.instance, spare.zone)
}

fn takeover(status: &Status) -> Option<String> {
    let names = Vec::from_iter(status.old_members.iter().map(|old| old.name.as_str()));
    let count = counted(names.len(), "old member");
    (!names.is_empty()).then(|| format!("{count} left ({}); `berth migrate finish` removes them", names.join(", ")))
}
