//! Every metric, with its meaning and its source. docs/metrics.md is made from this.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::model::Role;
use berth_core::plan::room_to_defragment;
use berth_core::record::{Order, Record};
use jiff::Timestamp;

use super::exposition::{Metric, Sample, Scrape};
use super::lookups::StoredBackups;
use super::vitals::{Vitals, between};
use crate::aws::Calls;
use crate::pki::Validity;

macro_rules! metrics {
    ($($name:literal $([$($label:literal),*])? $help:literal => $read:expr;)*) => {
        &[$(Metric { name: $name, labels: &[$($($label),*)?], help: $help, read: $read }),*]
    };
}

pub(super) const GROUPS: &[(&str, &[Metric])] = &[
    ("The agent", AGENT),
    ("The member", MEMBER),
    ("The cluster", CLUSTER),
    ("Backups", BACKUPS),
    ("Certificates", CERTIFICATES),
    ("AWS", AWS),
];

const AGENT: &[Metric] = metrics! {
    "berth_agent_info" ["version"] "Always 1."
        => |_| labelled([env!("CARGO_PKG_VERSION")], 1.0);
    "berth_agent_live" "1 if the agent's loop has run in the last 30 seconds. At 0, all that it knew is left out."
        => |it| one(it.live().is_some());
    "berth_agent_heartbeat_timestamp_seconds" "When the loop last ran. It does at least every 5 seconds."
        => |it| one(it.vitals.as_ref()?.report.written);
    "berth_agent_phase_seconds" ["phase"]
        "For how long the agent has been in its phase: claiming (no berth), holding (etcd does not answer), learning, running (etcd answers, and does not serve), serving or leaving."
        => |it| labelled([it.live()?.phase()], it.live()?.phase_since.elapsed());
    "berth_waiting" ["reason", "blocking"]
        "1 for each reason to wait. A blocking one keeps the instance from serving, or from leaving."
        => |it| Some(waits(it.live()?));
};

const MEMBER: &[Metric] = metrics! {
    "berth_member_serving" "1 if the member is a caught-up voter, and a linearizable read has just gone through it."
        => |it| one(it.live()?.is_serving());
    "berth_member_leader" "1 if the member leads."
        => |it| one(it.live()?.leads());
    "berth_member_info" ["cluster_id", "member_id", "role", "etcd_version"] "1 while the member answers."
        => |it| {
            let member = it.live()?.member()?;
            let (cluster_id, id) = (member.cluster_id.to_string(), member.id.to_string());
            labelled([&cluster_id, &id, role(member.role), &member.etcd.to_string()], 1.0)
        };
    "berth_member_revision" "The newest revision that the member has."
        => |it| one(it.live()?.member()?.revision);
    "berth_member_alarm" ["alarm"] "1 while etcd's alarm NOSPACE or CORRUPT is raised."
        => |it| {
            let vitals = it.live().filter(|vitals| vitals.member().is_some())?;
            Some(vec![sample(["NOSPACE"], vitals.no_space()), sample(["CORRUPT"], vitals.is_corrupt())])
        };
    "berth_etcd_starts_total" "How often the agent has started etcd."
        => |it| one(it.live()?.history.etcd_starts);
    "berth_database_size_bytes" "The size of the database's file, which is what counts against the quota."
        => |it| one(it.live()?.member()?.db_bytes);
    "berth_database_used_bytes" "What a defragmentation would leave of that."
        => |it| one(it.live()?.upkeep()?.db_used_bytes?);
    "berth_database_quota_bytes" "The quota that the member runs with."
        => |it| one(it.live()?.upkeep()?.quota?);
    "berth_volume_size_bytes" "The size of the volume's filesystem."
        => |it| one(it.live()?.upkeep()?.filesystem_bytes?);
    "berth_volume_free_bytes" "The room that is left on it."
        => |it| one(it.live()?.report.free_bytes?);
    "berth_defrag_room_needed_bytes" "The room that a defragmentation needs there."
        => |it| one(room_to_defragment(it.live()?.upkeep()?.db_used_bytes?));
    "berth_defrag_duration_seconds" "How long the agent's last defragmentation took."
        => |it| one(it.live()?.history.defrag_took?);
};

const CLUSTER: &[Metric] = metrics! {
    "berth_voters" "The voting members. Only an agent whose member has quorum gives this and the next two."
        => |it| one(it.live()?.voters()?.0);
    "berth_voters_serving" "Those through which a linearizable read from this agent has just gone."
        => |it| one(it.live()?.voters()?.1);
    "berth_failures_tolerated" "How many more of them can fail before writes stop."
        => |it| one(it.live()?.failures_tolerated()?);
    "berth_voters_wanted" "The berths that should have a member."
        => |it| one(record(it)?.wanted_berths().count());
    "berth_epoch" "The epoch's number. Every restore, recovery and switch raises it."
        => |it| one(record(it)?.epoch.number);
    "berth_restore_duration_seconds" "From the request for the last of those to its epoch's opening, if the agent saw both."
        => |it| one(it.live()?.history.restore_took?);
    "berth_paused" "1 while automatic changes are paused."
        => |it| one(record(it)?.pause_at(it.live()?.report.written).is_some());
    "berth_operation_age_seconds" ["operation"]
        "The age of the turn, and of the running request: roll, replace, retire, move, rotate_ca, drop_old_ca, recover, defrag, drop_old_members or other."
        => |it| Some(operations(record(it)?, it.live()?.report.written));
    "berth_last_fence_timestamp_seconds" "When a holder was last fenced, or 0."
        => |it| one(record(it)?.last_fence.as_ref().map_or(Timestamp::UNIX_EPOCH, |fence| fence.at));
    "berth_hash_mismatches_total" "The comparisons in which the members' data differed. The leader's agent makes them."
        => |it| one(it.live()?.history.hash_mismatches);
    "berth_volumes_missing" "The wanted berths whose volume EC2 no longer has."
        => |it| one(it.live()?.volumes?.missing);
    "berth_volumes_stray" "The volumes that are tagged as this cluster's and as used, and that the record does not know."
        => |it| one(it.live()?.volumes?.stray);
};

const BACKUPS: &[Metric] = metrics! {
    "berth_backup_enabled" "1 unless the config turns backups off."
        => |it| one(it.live()?.report.backup.as_ref()?.enabled);
    "berth_backup_saved_revision" "The newest revision that the bucket can restore. Only the agent that writes the backups gives this and the next five."
        => |it| one(it.live()?.writer()?.saved_revision?);
    "berth_backup_unsaved_revisions" "How many later ones its member has."
        => |it| one(it.live()?.member()?.revision.saturating_sub(it.live()?.writer()?.saved_revision?).max(0));
    "berth_backup_complete_timestamp_seconds" "Every write before this time is in the bucket. It moves on while the cluster is idle, and is absent while the chain is broken."
        => |it| one(it.live()?.writer()?.complete_until?);
    "berth_backup_lag_seconds" "How long ago that is, by the agent's clock."
        => |it| one(it.live()?.backup_lag()?);
    "berth_backup_snapshot_timestamp_seconds" "When the newest full snapshot was taken."
        => |it| one(it.live()?.writer()?.last_snapshot?.at);
    "berth_backup_copy_revision" "The newest revision that the second bucket can restore."
        => |it| one(it.live()?.writer()?.copy.as_ref()?.saved_revision?);
    "berth_backup_proof_timestamp_seconds" "When a backup of this epoch was last proven by restoring it."
        => |it| one(stored(it)?.proven?);
    "berth_backup_proof_duration_seconds" "How long that took."
        => |it| one(stored(it)?.proof_took?);
    "berth_backup_unproven_seconds" "The time since then, or since the epoch's oldest snapshot if nothing is proven."
        => |it| one(between(stored(it)?.proven.or(stored(it)?.oldest_snapshot)?, it.live()?.report.written));
    "berth_backup_damaged_objects" "The objects that a proof has found damaged, until they are pruned."
        => |it| one(stored(it)?.damaged);
};

const CERTIFICATES: &[Metric] = metrics! {
    "berth_certificate_expiry_timestamp_seconds" ["role", "name"]
        "When a certificate ends. The roles are peer, server, agent, peer_ca, client_ca and client. Only a client has a name, and the last certificate of that name counts."
        => |it| certificates(it, |validity| validity.until.number());
    "berth_certificate_lifetime_seconds" ["role", "name"] "For how long it was issued."
        => |it| certificates(it, |validity| validity.lifetime().number());
};

const AWS: &[Metric] = metrics! {
    "berth_aws_calls_total" ["action"] "The calls that have ended, by the IAM action that they need."
        => |it| Some(it.calls.iter().map(|(action, calls)| sample([action], calls.all)).collect());
    "berth_aws_throttles_total" ["action"] "Those that AWS throttled."
        => |it| Some(it.calls.iter().map(|(action, calls)| sample([action], calls.throttled)).collect());
    "berth_aws_errors_total" ["action", "kind"]
        "The others that failed: denied by IAM, unanswered (a time-out or a server's error) or refused. Some refusals are routine, such as a missing object or a lost race."
        => |it| Some(it.calls.iter().flat_map(|(action, calls)| errors(action, calls)).collect());
};

/// What Prometheus takes a value for.
trait Number {
    fn number(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty => $convert:expr;)*) => {$(
        impl Number for $type {
            fn number(self) -> f64 {
                let convert: fn(Self) -> f64 = $convert;
                convert(self)
            }
        }
    )*};
}

numbers! {
    f64 => |it| it;
    bool => f64::from;
    u64 => |it| it as f64;
    i64 => |it| it as f64;
    usize => |it| it as f64;
    Duration => |it| it.as_millis() as f64 / 1e3;
    Timestamp => |it| it.as_millisecond() as f64 / 1e3;
}

fn sample<const N: usize>(labels: [&str; N], value: impl Number) -> Sample {
    (labels.map(str::to_owned).into(), value.number())
}

fn labelled<const N: usize>(labels: [&str; N], value: impl Number) -> Option<Vec<Sample>> {
    Some(vec![sample(labels, value)])
}

fn one(value: impl Number) -> Option<Vec<Sample>> {
    labelled([], value)
}

fn record(scrape: &Scrape) -> Option<&Record> {
    scrape.live()?.record.as_deref()
}

fn stored(scrape: &Scrape) -> Option<&StoredBackups> {
    scrape.live()?.report.berth.and(scrape.findings.backups.as_ref())
}

fn role(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
    }
}

/// Two waits may share a code, and a series must not come twice.
fn waits(vitals: &Vitals) -> Vec<Sample> {
    let blocking = vitals.report.waiting.iter().map(|reason| [reason.code.as_str(), "true"]);
    let others = vitals.notices().map(|reason| [reason.code.as_str(), "false"]);
    BTreeSet::from_iter(blocking.chain(others)).into_iter().map(|labels| sample(labels, 1.0)).collect()
}

fn operations(record: &Record, now: Timestamp) -> Vec<Sample> {
    let name = |order: &Order| match order {
        Order::Roll { .. } => "roll",
        Order::Replace { .. } => "replace",
        Order::Retire { .. } => "retire",
        Order::Move { .. } => "move",
        Order::RotateCa { .. } => "rotate_ca",
        Order::DropOldCa { .. } => "drop_old_ca",
        Order::Recover(_) => "recover",
        Order::Defrag(_) => "defrag",
        Order::DropOldMembers => "drop_old_members",
        Order::Other(_) => "other",
    };
    let request = record.request.iter().map(|request| (name(&request.order), request.at));
    let turn = record.turn.iter().map(|turn| ("turn", turn.since));
    request.chain(turn).map(|(name, since)| sample([name], between(since, now))).collect()
}

fn certificates(scrape: &Scrape, value: fn(&Validity) -> f64) -> Option<Vec<Sample>> {
    let own = scrape.findings.certificates.iter().map(|(role, validity)| sample([role], value(validity)));
    let clients = scrape.findings.clients.iter().map(|(name, validity)| sample(["client", name], value(validity)));
    scrape.live()?.report.berth.map(|_| own.chain(clients).collect())
}

fn errors(action: &str, calls: &Calls) -> [Sample; 3] {
    let kinds = [("denied", calls.denied), ("unanswered", calls.unanswered), ("refused", calls.refused)];
    kinds.map(|(kind, count)| sample([action, kind], count))
}
