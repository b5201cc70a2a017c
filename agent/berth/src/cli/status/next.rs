//! What the person on call should do, most urgent first. Often that is nothing.

use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{BerthName, Fault, FaultKind};
use berth_core::record::Order;
use berth_core::status::{BerthStatus, Health, Status, Writes, too_few_have_data};
use jiff::Timestamp;
use serde::Serialize;

use super::page::disk_percent;
use super::waits::{self, Waiter};
use super::why::{Silence, holder, listed};

const DAY: Duration = Duration::from_hours(24);
const RESUME: &str = "Run `berth resume`";
const NEARLY_FULL_PERCENT: u64 = 90;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(in crate::cli) struct Next {
    /// A stable name for scripts.
    pub code: &'static str,
    pub berth: Option<BerthName>,
    /// It will not mend by itself.
    pub act: bool,
    pub text: String,
}

pub(super) fn act(code: &'static str, text: impl Into<String>) -> Next {
    Next { code, berth: None, act: true, text: text.into() }
}

pub(super) fn wait(code: &'static str, text: impl AsRef<str>) -> Next {
    Next { code, berth: None, act: false, text: format!("Nothing yet: {}", text.as_ref()) }
}

pub(super) fn without_bucket(fault: &Fault) -> Next {
    match fault.kind {
        FaultKind::Denied => {
            act("bucket_denied", "Use credentials that have the policy which `berth iam reader` prints.")
        }
        FaultKind::Refused => {
            act("bucket_refused", "Check the bucket, the region and the credentials of this command.")
        }
        _ => act(
            "bucket_down",
            "Ask etcd itself, with `etcdctl endpoint health` on a client. Members serve without S3; backups, fencing \
             and requests wait for it.",
        ),
    }
}

/// `leaf_lifetime` is that of the certificates which the holders renew by themselves.
pub(super) fn steps(status: &Status, leaf_lifetime: Option<Duration>, now: Timestamp) -> Vec<Next> {
    let mut steps = Vec::from_iter(for_quorum(status));
    steps.extend(status.corrupt.then(|| {
        let text = "Find the member whose hash differs with `berth etcdctl -- endpoint hashkv`, and rebuild it with \
                    `berth member replace`. Only then run `berth etcdctl -- alarm disarm`.";
        act("corrupt_alarm", text)
    }));
    for berth in &status.berths {
        let waiter = Waiter { status, berth: Some(berth), host: speaker(status, berth) };
        let own = match berth.waiting_code.as_deref().zip(berth.waiting.as_deref()) {
            // A successor waits for this for as long as the holder is silent.
            Some(("volume_in_use", _)) | None
                if status.failures_tolerated.is_some() && Silence::of(berth).is_some() =>
            {
                Silence::of(berth).map(|silence| for_silence(status, berth, silence))
            }
            Some((code, message)) => waits::step(&waiter, code, message),
            None => None,
        };
        steps.extend(own);
        let notices = berth.notices.iter().filter_map(|notice| waits::step(&waiter, &notice.code, &notice.message));
        steps.extend(notices.filter(|step| step.act || matches!(step.code, "disk_failing" | "soaking")));
        steps.extend(berth.ec2_fault.iter().filter_map(|fault| waits::step(&waiter, "failed", fault)));
    }
    for spare in status.spares.iter().filter(|spare| spare.wants.is_empty() || status.berths.is_empty()) {
        let waiter = Waiter { status, berth: None, host: spare.instance.to_string() };
        let reason = spare.waiting_code.as_deref().zip(spare.waiting.as_deref());
        let step = reason.and_then(|(code, message)| waits::step(&waiter, code, message));
        steps.extend(step.filter(|step| step.act || status.health != Health::Healthy));
    }
    steps.extend(for_space(status).into_iter().chain(for_backups(status)));
    steps.extend(for_certificates(status, leaf_lifetime, now));

    // Advice to wait is wrong where somebody has to act first.
    let needy = Vec::from_iter(steps.iter().filter(|step| step.act).filter_map(|step| step.berth));
    steps.retain(|step| step.act || step.berth.is_none_or(|berth| !needy.contains(&berth)));
    // A spare cannot tell for which berth a volume is missing.
    if steps.iter().any(|step| step.code == "supply_volume" && step.berth.is_some()) {
        steps.retain(|step| step.code != "supply_volume" || step.berth.is_some());
    }
    if steps.iter().any(|step| step.code != "paused" && step.text.starts_with(RESUME)) {
        steps.retain(|step| step.code != "paused");
    }
    steps.sort_by_key(|step| !step.act);
    let mut unique: Vec<Next> = Vec::new();
    for step in steps {
        if unique.iter().all(|earlier| earlier.text != step.text) {
            unique.push(step);
        }
    }
    if unique.is_empty() { vec![otherwise(status)] } else { unique }
}

/// The instance whose reason the berth's row shows.
fn speaker(status: &Status, berth: &BerthStatus) -> String {
    let mut spares = status.spares.iter().filter(|spare| spare.waiting.is_some() && spare.waiting == berth.waiting);
    spares.find(|spare| spare.wants.contains(&berth.name)).map_or_else(|| holder(berth), |it| it.instance.to_string())
}

fn for_quorum(status: &Status) -> Option<Next> {
    if status.cluster_id.is_none() || status.failures_tolerated.is_some() {
        return None;
    }
    if status.request.as_ref().is_some_and(|request| matches!(request.order, Order::Recover(_))) {
        return Some(wait("recovering", "the agents are opening a new epoch, and writes resume when it serves."));
    }
    let is_silent = |berth: &&BerthStatus| berth.stale || berth.instance.is_none() || Silence::of(berth).is_some();
    let silent = Vec::from_iter(status.berths.iter().filter(is_silent));
    let recover = "Only if the volumes are gone for good: `berth recover --dry-run`.";
    Some(match status.writes {
        _ if status.berths.iter().any(BerthStatus::is_defragmenting) || !status.old_members.is_empty() => return None,
        Writes::Fail if too_few_have_data(&status.berths, &status.old_members, status.voters) => act(
            "recovery_needed",
            "Too few members have their data for quorum to return. `berth recover --dry-run` ranks what is left.",
        ),
        Writes::Fail if silent.is_empty() => act(
            "no_quorum",
            format!("Every holder reports, so find what keeps the members down or apart: `berth doctor`. {recover}"),
        ),
        Writes::Fail => act(
            "no_quorum",
            format!(
                "Bring back {}; that loses nothing. Groups replace dead instances, but nobody fences without quorum, \
                 so reboot a hung one yourself, and terminate it if that fails. {recover}",
                listed(silent.iter().map(|berth| berth.name), "and")
            ),
        ),
        _ => act(
            "agents_silent",
            "Ask etcd itself: `berth etcdctl -- endpoint health`. Then `berth doctor` shows whether the instances run.",
        ),
    })
}

fn for_silence(status: &Status, berth: &BerthStatus, silence: Silence) -> Next {
    let (name, holder) = (berth.name, holder(berth));
    let zone = berth.zone.as_ref().map_or_else(|| "its zone".to_owned(), ToString::to_string);
    let in_zone = format!("If {zone} is down, wait for it: the berth's data is there.");
    let fenced = |code, times: u32, more: &str| {
        let after = status.fence_after_seconds.map(|seconds| Duration::from_secs(seconds).saturating_mul(times));
        let after = after.map_or_else(|| "healing.fence_after".to_owned(), format_duration);
        let lacks_ec2 = status.berths.iter().any(|it| it.ec2_fault.is_some())
            || status.spares.iter().any(|it| it.waiting.as_ref().is_some_and(|why| why.starts_with("ec2:")));
        let once = if lacks_ec2 { "once EC2 answers, " } else { "" };
        let unaided =
            format!("{once}its peers terminate {holder} after {after} of silence, and a successor takes {name}.");
        let step = replacement(status, berth, code, &unaided);
        Next { text: format!("{} {more}", step.text).trim_end().to_owned(), ..step }
    };
    let step = match silence {
        Silence::AgentOnly => act(
            "agent_silent",
            format!(
                "On {holder}, see `journalctl -u berth`: the agent has stopped, or cannot reach S3. etcd is unharmed."
            ),
        ),
        Silence::VolumeGone if status.creates_volumes == Some(false) => waits::supply_volume(status, &zone, name),
        Silence::VolumeGone => {
            wait("rebuilding", format!("{name} gets a new volume and a new member, which copies the others' data."))
        }
        Silence::Vacant => wait(
            "no_holder",
            format!(
                "{name}'s group launches a successor. If none shows within 5m, see `berth doctor` and the group's \
                 activity history. {in_zone}"
            ),
        ),
        Silence::Announced => fenced("holder_rebooting", 4, "After a reboot it resumes by itself."),
        Silence::Hung => fenced("holder_hung", 1, ""),
        Silence::Unreachable => fenced("holder_unreachable", 1, &in_zone),
        Silence::HostUp => act(
            "agent_down",
            format!("On {holder}, see `journalctl -u berth` and start the agent. A host that answers is never fenced."),
        ),
        Silence::Unexplained => act("holder_silent", format!("See whether {holder} runs: `berth doctor`.")),
    };
    Next { berth: Some(name), ..step }
}

/// For a holder that has to go. `unaided` says how that happens when nothing holds it back.
pub(super) fn replacement(status: &Status, berth: &BerthStatus, code: &'static str, unaided: &str) -> Next {
    let (name, holder) = (berth.name, holder(berth));
    let mut refusals = status.berths.iter().filter_map(|witness| witness.notice(&["fence_held_back"]));
    let command = format!("aws ec2 terminate-instances --instance-ids {holder}");
    if status.fencing == Some(false) {
        act(code, format!("No agent will replace {name}'s holder, so do it yourself: `{command}`."))
    } else if refusals.any(|refusal| refusal.message.contains(&holder)) {
        act(code, format!("The agents spare {name}'s holder for now. If you are sure that it is dead: `{command}`."))
    } else if status.pause.is_some() {
        act(code, format!("{RESUME}: the pause keeps {name}'s holder from being replaced."))
    } else {
        wait(code, unaided)
    }
}

fn for_space(status: &Status) -> Vec<Next> {
    let quota_percent = |berth: &BerthStatus| berth.db_bytes?.saturating_mul(100).checked_div(berth.quota_bytes?);
    let mut steps = Vec::new();
    if status.no_space {
        steps.push(act("no_space", "Run `berth defrag`: it clears the alarm, or says what would."));
    } else if status.berths.iter().any(|berth| quota_percent(berth) >= Some(NEARLY_FULL_PERCENT)) {
        let text =
            "The database is near etcd.quota. See `berth defrag --dry-run`, and `berth advise` for a larger quota.";
        steps.push(act("database_nearly_full", text));
    }
    let full = status.berths.iter().filter(|berth| disk_percent(berth) >= Some(NEARLY_FULL_PERCENT));
    steps.extend(full.map(|berth| Next { berth: Some(berth.name), ..waits::make_room(&berth.name.to_string()) }));
    steps
}

fn for_backups(status: &Status) -> Option<Next> {
    let has = |codes: &[&str]| status.backup.notices.iter().any(|notice| codes.contains(&notice.code.as_str()));
    if has(&["backup_gap", "backup_damaged", "proof_failed"]) {
        Some(act("backups_damaged", "Take a full snapshot with `berth backup now`, then run `berth backup verify`."))
    } else {
        let text = "The backups are falling behind; mend the cause in the notice. `berth doctor` checks the bucket.";
        has(&["backup_failing", "backup_copy_failing"]).then(|| act("backups_failing", text))
    }
}

fn for_certificates(status: &Status, leaf_lifetime: Option<Duration>, now: Timestamp) -> Vec<Next> {
    let ends_within = |end: Timestamp, span: Duration| super::elapsed(now, end) <= span;
    // Renewal is due with a third of the lifetime left.
    let overdue = |lifetime: Option<Duration>| lifetime.map_or(Duration::MAX, |lifetime| lifetime / 6).min(7 * DAY);
    let mut steps = Vec::new();
    let first = |end: fn(&BerthStatus) -> Option<Timestamp>| status.berths.iter().filter_map(end).min();
    if first(|berth| berth.cas_expire).is_some_and(|end| ends_within(end, 90 * DAY)) {
        steps.push(act("ca_expiring", "A CA ends soon. Run `berth cert rotate-ca`, or replace your own CA's files."));
    } else if first(|berth| berth.certificates_expire).is_some_and(|end| ends_within(end, overdue(leaf_lifetime))) {
        let text = match leaf_lifetime {
            Some(_) => "A member's certificate is overdue for renewal; see `journalctl -u berth` on its holder.",
            None => "A member's certificate ends soon; replace the files that [tls] names.",
        };
        steps.push(act("certificate_expiring", text));
    }
    let clients = status.clients.as_deref().unwrap_or_default();
    let ending =
        clients.iter().filter(|it| ends_within(it.expires, overdue(Some(super::elapsed(it.issued, it.expires)))));
    // A note outlasts its host, and a later certificate of the same name has most likely taken its place.
    let ending = ending.filter(|it| {
        it.expires > now && clients.iter().all(|other| other.name != it.name || other.issued <= it.issued)
    });
    let names = Vec::from_iter(ending.map(|certificate| &certificate.name));
    if !names.is_empty() {
        let text =
            format!("Renew the certificate of {}: `berth cert request`, or `berth cert issue`.", listed(names, "and"));
        steps.push(act("client_expiring", text));
    }
    steps
}

/// When no berth has more to say.
fn otherwise(status: &Status) -> Next {
    match (&status.request, status.health) {
        (Some(_), _) if status.pause.is_some() => waits::resume(),
        (Some(request), _) => {
            wait("request", format!("the agents carry out {}. `berth request cancel` stops it.", request.order))
        }
        (None, Health::Healthy) => Next { code: "nothing", berth: None, act: false, text: "Nothing.".to_owned() },
        _ if status.epoch.is_none() && status.berths.is_empty() => act(
            "no_cluster",
            "Check --cluster, --bucket and --prefix. For a cluster that is starting, `berth status --wait 10m` waits.",
        ),
        _ => wait("settling", "look again in a minute. If nothing has changed by then, run `berth doctor`."),
    }
}
