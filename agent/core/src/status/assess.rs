//! Puts a `Status` together, and decides what counts against health.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::holders::Holders;
use super::old_members::old_members;
use super::quorum::{Voters, majority};
use super::{
    AgedReport, BackupStatus, BerthStatus, FORMAT, Health, OldMemberStatus, Spare, Status, VersionStatus, Writes,
    too_few_have_data,
};
use crate::config::{ClusterName, format_duration};
use crate::model::{BerthName, Contact, Role};
use crate::observe::BucketRecord;
use crate::record::{Life, Record};

const NO_SPACE: &str = "the NOSPACE alarm is raised, since the database has reached etcd.quota; `berth defrag` clears \
                        it, or says what would";

const CORRUPT: &str = "the CORRUPT alarm is raised, since etcd found that the members' data differs";

impl Status {
    /// `now` is by the bucket's clock, as the reports' ages are.
    pub fn assess(cluster: ClusterName, stored: &BucketRecord, reports: &[AgedReport], now: Timestamp) -> Self {
        let record = match stored {
            BucketRecord::Present { record, .. } => Some(&**record),
            BucketRecord::Absent { .. } | BucketRecord::Unreadable(_) => None,
        };
        let holders = Holders::new(record, reports);
        let berths: Vec<_> = names(record, &holders).into_iter().map(|name| row(name, record, &holders)).collect();
        let old_members = old_members(record, &holders);
        let voters = Voters::new(&holders, &berths, &old_members);
        let (no_space, corrupt) = (holders.have_alarm(|it| it.no_space), holders.have_alarm(|it| it.corrupt));
        let refusal = match (corrupt, no_space) {
            (true, _) => Some("writes are refused under the CORRUPT alarm, and reads work"),
            (false, true) => Some("writes are refused for want of space, and reads and deletes work"),
            (false, false) => None,
        };
        let anybody_reports = reports.iter().any(AgedReport::is_fresh);

        let mut problems = Vec::from_iter(record_problem(stored, anybody_reports));
        if let Some(record) = record.filter(|record| record.cluster_id().is_some()) {
            problems.extend(berths.iter().filter_map(|row| berth_problem(row, record, &holders)));
            problems.extend(membership_problems(record, &holders, &berths, &old_members));
            problems.extend(record.turn.iter().map(|turn| format!("{} has the turn", turn.berth)));
        }
        problems.extend(no_space.then(|| NO_SPACE.to_owned()));
        problems.extend(corrupt.then(|| CORRUPT.to_owned()));
        let has_voted = |row: &BerthStatus| matches!(row.role, Some(Role::Leader | Role::Follower));
        let is_unseen = !old_members.is_empty() && !berths.iter().any(has_voted);
        let stalled = berths.iter().find(|row| row.is_defragmenting() && voters.count() == 1);
        let is_unborn = record.is_some_and(|record| record.cluster_id().is_none()) || voters.count() == 0;
        let (health, summary) = match (voters.failures_tolerated(), stalled) {
            (Some(tolerated), _) if !problems.is_empty() => (Health::Degraded, tally(&voters, tolerated, refusal)),
            (Some(tolerated), _) => {
                let old = holders.fresh().filter(|(_, aged)| aged.predates_wait);
                problems.extend(old.map(|(berth, _)| format!("{berth} has not reported since the wait began")));
                match problems.is_empty() {
                    true => (Health::Healthy, tally(&voters, tolerated, refusal)),
                    false => (Health::Unknown, "the last reports were healthy, and newer ones are awaited".to_owned()),
                }
            }
            (None, Some(row)) => {
                (Health::Unavailable, format!("{} is defragmenting, and writes wait until that ends", row.name))
            }
            _ if is_unseen => (
                Health::Unknown,
                "no berth serves yet; the old members, which do not report, may well serve".to_owned(),
            ),
            _ if !anybody_reports => (Health::Unknown, "no agent has reported lately".to_owned()),
            _ if is_unborn => (Health::Unavailable, "no member serves yet".to_owned()),
            _ if voters.are_too_few() => (Health::Unavailable, "there is no quorum, so writes fail".to_owned()),
            _ => (Health::Unknown, "too few holders report to tell whether there is a quorum".to_owned()),
        };

        // The record keeps it when the config is put back, in case the same settings come again.
        let is_held_back = berths.iter().any(|row| row.notice(&["settings_failed"]).is_some());
        let failed_settings = record.and_then(|record| record.failed_settings.as_ref()).filter(|_| is_held_back);

        let writes = match health {
            Health::Unavailable => Writes::Fail,
            _ if refusal.is_some() => Writes::Refused,
            Health::Healthy | Health::Degraded if voters.count_serving() >= majority(voters.count()) => Writes::Work,
            _ => Writes::Unknown,
        };
        let is_lost = too_few_have_data(&berths, &old_members, voters.count());
        let outlook = match voters.outlook() {
            Some(_) if is_lost && writes == Writes::Fail => Some("Waiting will not bring writes back.".to_owned()),
            outlook => outlook,
        };
        let setup = holders.fresh().find_map(|(_, aged)| aged.report.setup.as_ref());

        Self {
            format: FORMAT,
            cluster,
            health,
            summary,
            problems,
            outlook: outlook.filter(|_| !is_unborn && !is_unseen && stalled.is_none() && refusal.is_none()),
            epoch: record.map(|record| record.epoch.number),
            cluster_id: record.and_then(Record::cluster_id),
            size: record.map(|record| record.size),
            voters: voters.count(),
            voters_serving: voters.count_serving(),
            failures_tolerated: voters.failures_tolerated(),
            zones: voters.zones(),
            versions: record.and_then(|record| Some(VersionStatus::assess(record.etcd.as_ref()?, &berths))),
            berths,
            spares: spares(&holders),
            turn: record.and_then(|record| record.turn.clone()),
            pause: record.and_then(|record| record.pause_at(now).cloned()),
            request: record.and_then(|record| record.request.clone()),
            last_request: record.and_then(|record| record.last_request.clone()),
            clients: None,
            backup: BackupStatus::assess(&holders),
            no_space,
            failed_settings: failed_settings.map(|failed| failed.why.clone()),
            old_members,
            writes,
            fencing: setup.map(|setup| setup.fence_after_seconds.is_some()),
            fence_after_seconds: setup.and_then(|setup| setup.fence_after_seconds),
            creates_volumes: setup.map(|setup| setup.creates_volumes),
            corrupt,
        }
    }
}

fn tally(voters: &Voters, tolerated: usize, refusal: Option<&str>) -> String {
    let (serving, all) = (voters.count_serving(), voters.count());
    if serving < majority(all) && refusal.is_none() {
        return format!("writes worked a moment ago, but only {serving} of {all} voters can be seen to serve");
    }
    let failures = if tolerated == 1 { "failure" } else { "failures" };
    let writes = refusal.unwrap_or("writes work");
    format!("{writes}; {serving} of {all} voters serve, {tolerated} {failures} tolerated")
}

/// The berths that are wanted, and those that are not but still have a member.
fn names(record: Option<&Record>, holders: &Holders<'_>) -> BTreeSet<BerthName> {
    let Some(record) = record else { return holders.all.keys().copied().collect() };
    let with_member = record.berths.iter().filter(|(_, entry)| entry.member.is_some()).map(|(name, _)| *name);
    record.wanted_berths().chain(with_member).collect()
}

fn row(name: BerthName, record: Option<&Record>, holders: &Holders<'_>) -> BerthStatus {
    let entry = record.and_then(|record| record.berths.get(&name));
    let last = holders.all.get(&name).copied();
    let holder = last.filter(|aged| aged.is_fresh());
    let own_member = holder.and_then(|aged| holders.member_in(aged));
    let member_id = entry.and_then(|entry| entry.member).or(own_member.map(|member| member.id));
    let serving = holders.is_serving(Some(name), member_id);

    // Later reports have shown that this one's writer is no longer what it says.
    let is_overruled =
        own_member.is_some_and(|member| member.serving && Some(member.id) == member_id) && serving == Some(false);
    let holder = holder.filter(|_| !is_overruled);
    let member = own_member.filter(|_| !is_overruled);
    let upkeep = holder.and_then(|aged| aged.report.upkeep.as_ref());
    let claimant = || holders.spares.iter().copied().find(|aged| aged.report.wants.contains(&name));
    let speaker = holder.or_else(|| claimant().filter(|_| serving != Some(true)));
    let waiting = speaker.and_then(|aged| aged.report.waiting.as_ref());
    let contact = entry.and_then(|entry| holders.contact(name, &entry.host));
    // Holders look at EC2 seldom, unless a member is silent.
    let is_silent = matches!(contact, Some(Contact::Unreachable | Contact::Mute));
    let volume = entry.and_then(|entry| entry.volume.clone());
    let held = holder.and_then(|aged| aged.report.volume.clone());
    let usage = member.and(holder).and_then(|aged| aged.report.usage.as_ref());

    BerthStatus {
        name,
        wanted: record.is_none_or(|record| record.wants(name)),
        zone: entry.map(|entry| entry.zone.clone()).or_else(|| last.map(|aged| aged.report.zone.clone())),
        instance: last.map(|aged| aged.report.instance.clone()),
        other_volume: held.clone().filter(|held| volume.as_ref().is_some_and(|volume| volume != held)),
        volume: volume.or(held),
        endpoint: entry.map(|entry| entry.endpoint.clone()),
        member_id,
        role: member.map(|member| member.role),
        serving,
        leaving: holder.is_some_and(|aged| aged.report.leaving),
        waiting: waiting.map(|reason| reason.message.clone()),
        waiting_code: waiting.map(|reason| reason.code.clone()),
        notices: holder.map(|aged| aged.report.notices.clone()).unwrap_or_default(),
        etcd: member.map(|member| member.etcd),
        wanted_etcd: upkeep.and_then(|upkeep| upkeep.wanted_etcd),
        revision: member.map(|member| member.revision),
        db_bytes: member.map(|member| member.db_bytes),
        db_used_bytes: member.and(upkeep).and_then(|upkeep| upkeep.db_used_bytes),
        quota_bytes: upkeep.and_then(|upkeep| upkeep.quota),
        free_bytes: holder.and_then(|aged| aged.report.free_bytes),
        certificates_expire: holder.and_then(|aged| aged.report.certificates_expire),
        report_age_seconds: last.map(|aged| aged.age.as_secs()),
        stale: last.is_some_and(|aged| !aged.is_fresh()),
        lag: member.and(holder).and_then(|aged| aged.report.lag),
        filesystem_bytes: upkeep.and_then(|upkeep| upkeep.filesystem_bytes),
        fsync_p99_micros: usage.and_then(|usage| usage.recent_fsync_p99_micros.or(usage.fsync_p99_micros)),
        cas_expire: holder.and_then(|aged| aged.report.cas_expire),
        damage: holder.and_then(|aged| aged.report.damage.clone()),
        ec2_fault: holder.and_then(|aged| aged.report.ec2_fault.clone()),
        contact,
        vacancy: holders.vacancy(name).filter(|_| is_silent && holder.is_none_or(|aged| aged.report.leaving)),
        said_leaving: last.is_some_and(|aged| aged.report.leaving),
    }
}

fn spares(holders: &Holders<'_>) -> Vec<Spare> {
    let spare = |AgedReport { report, age, .. }: &AgedReport| Spare {
        instance: report.instance.clone(),
        zone: report.zone.clone(),
        wants: report.wants.clone(),
        leaving: report.leaving,
        waiting: report.waiting.as_ref().map(|reason| reason.message.clone()),
        waiting_code: report.waiting.as_ref().map(|reason| reason.code.clone()),
        notices: report.notices.clone(),
        report_age_seconds: age.as_secs(),
    };
    let mut spares: Vec<_> = holders.spares.iter().copied().map(spare).collect();
    spares.sort_by(|a, b| a.instance.cmp(&b.instance));
    spares
}

fn record_problem(stored: &BucketRecord, anybody_reports: bool) -> Option<String> {
    Some(match stored {
        BucketRecord::Present { record, .. } => match &record.life {
            Life::Founding { berth, .. } => format!("{berth} is founding the cluster"),
            Life::Founded { .. } => return None,
        },
        BucketRecord::Absent { has_backups: true } => {
            "the bucket has backups but no record, so no new cluster is founded under this name".to_owned()
        }
        BucketRecord::Absent { .. } if anybody_reports => {
            "the bucket has no record; a founder creates it, and a member with quorum rebuilds a lost one".to_owned()
        }
        BucketRecord::Absent { .. } => {
            "the bucket has no record; check the cluster's name and the prefix, or wait for the first agent".to_owned()
        }
        BucketRecord::Unreadable(bad) => bad.to_string(),
    })
}

/// The first thing that is wrong with the berth.
fn berth_problem(row: &BerthStatus, record: &Record, holders: &Holders<'_>) -> Option<String> {
    let name = row.name;
    if !row.wanted {
        return Some(format!("{name} is no longer wanted, and still has a member"));
    }
    let Some(&aged) = holders.all.get(&name) else { return Some(format!("{name} has no holder")) };
    let instance = &aged.report.instance;
    if row.stale {
        return Some(format!("{name}'s holder {instance} last reported {} ago", format_duration(aged.age)));
    }
    Some(match (&aged.report.member, holders.member_in(aged)) {
        _ if row.is_defragmenting() => format!("{name} is defragmenting"),
        (None, _) => format!("{name} has no running member"),
        (Some(member), None) => format!("{name} runs a member of another etcd cluster, {}", member.cluster_id),
        (_, Some(member)) if member.role == Role::Learner => format!("{name} is still a learner"),
        (_, Some(member)) if record.member_of(name) != Some(member.id) => {
            format!("{name} runs member {}, which the record does not name", member.id)
        }
        _ if row.serving != Some(true) => format!("{name} does not serve"),
        // It answers reads until the next write.
        _ if row.notice(&["disk_failing"]).is_some() => format!("{name}'s volume is failing"),
        _ if row.leaving => format!("{name}'s holder {instance} is leaving"),
        _ => return None,
    })
}

/// What the serving holders see of the others, where no berth's own problem says it already.
fn membership_problems(
    record: &Record,
    holders: &Holders<'_>,
    berths: &[BerthStatus],
    old: &[OldMemberStatus],
) -> BTreeSet<String> {
    let is_sound = |row: &BerthStatus| berth_problem(row, record, holders).is_none();
    let down = old.iter().filter(|member| member.serving == Some(false));
    let mut problems: BTreeSet<_> =
        down.map(|member| format!("the old member {} does not serve", member.name)).collect();
    for (observer, aged) in holders.fresh().filter(|(_, aged)| holders.says_it_serves(aged)) {
        for peer in aged.report.peers.iter().filter(|peer| !record.is_old_member(peer.id)) {
            problems.extend(match berths.iter().find(|row| row.member_id == Some(peer.id)) {
                None if peer.learner => Some(format!("member {} is still a learner", peer.id)),
                None => Some(format!("member {} is in etcd, and is no berth's", peer.id)),
                Some(row) if is_sound(row) && (peer.learner || peer.serving == Some(false)) => {
                    Some(format!("{observer} does not see {} serving", row.name))
                }
                Some(_) => None,
            });
        }
    }
    problems
}
