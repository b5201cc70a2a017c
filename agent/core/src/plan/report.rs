//! This agent's report, and when it is written.

use std::collections::BTreeMap;
use std::time::Duration;

use super::engine::{Halt, Pass};
use super::facts::pace::RESTING;
use super::{facts, holding, maintenance, operations};
use crate::model::{
    BerthName, ClaimPhase, ContactReport, MemberReport, Moment, PeerReport, Reason, Report, Role, SetupReport, Stored,
    Vacancy,
};
use crate::observe::{Inventory, MemberStatus, Peers, Probe, Running, Tls, Unit, VolumeState};

/// A boot goes through many states in a moment, and they need not each cost a write.
const LEAST_GAP: Duration = Duration::from_millis(200);
const RETRY_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reporter {
    latest: Option<(Moment, Report)>,
    in_flight: bool,
    failed: bool,
}

impl Reporter {
    pub fn may_send(&self, now: Moment, wake_at: &mut Moment) -> bool {
        let gap = if self.failed { RETRY_GAP } else { LEAST_GAP };
        let earliest = self.latest.as_ref().map_or(now, |(sent, _)| *sent + gap);
        if now < earliest {
            *wake_at = earliest.min(*wake_at);
        }
        !self.in_flight && now >= earliest
    }

    pub fn offer(&mut self, report: Report, now: Moment, interval: Duration, wake_at: &mut Moment) -> Option<Report> {
        if let Some((sent, latest)) = &self.latest
            && !self.failed
            && now < *sent + interval
            && latest.says_the_same_as(&report)
        {
            *wake_at = (*sent + interval).min(*wake_at);
            return None;
        }
        (self.latest, self.in_flight) = (Some((now, report.clone())), true);
        Some(report)
    }

    pub fn came_back(&mut self, succeeded: bool) {
        (self.in_flight, self.failed) = (false, !succeeded);
    }

    pub fn latest(&self) -> Option<&Report> {
        self.latest.as_ref().map(|(_, report)| report)
    }
}

pub fn compose(pass: &mut Pass<'_>, mut notices: Vec<Reason>) -> Report {
    let claim = pass.notes.claim.as_ref().filter(|claim| claim.phase == ClaimPhase::Held);
    let running = match pass.last::<Unit>() {
        Some(Unit::Running { with, .. }) if claim.is_some() => Some(with),
        _ => None,
    };
    let status = running.and(pass.last::<Probe>()).and_then(Probe::status);
    let leaves = pass.last::<Tls>().and_then(|tls| tls.installed.as_ref());
    let member = status.zip(running).map(|(status, running)| member(pass, status, running));
    let mut waiting = pass.main_wait.map(super::Blocker::reason);
    if member.as_ref().is_some_and(|member| member.serving) && !pass.memory.is_leaving() {
        notices.splice(0..0, waiting.take());
    }
    notices.retain(|notice| Some(notice) != waiting.as_ref());
    notices.sort_by(|first, second| first.message.cmp(&second.message));
    notices.dedup();
    let ec2_fault = match pass.look::<Inventory>(RESTING) {
        Err(Halt::Wait(blocker)) => Some(blocker.to_string()),
        _ => None,
    };
    let probes = pass.last::<Peers>().into_iter().flat_map(|peers| &peers.0);
    Report {
        format: Report::FORMAT,
        instance: pass.me.instance.clone(),
        zone: pass.me.zone.clone(),
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        written: pass.now.wall,
        interval_ms: u64::try_from(pass.config.healing.report_interval.as_millis()).unwrap_or(u64::MAX),
        berth: claim.map(|claim| claim.berth),
        volume: claim.map(|claim| claim.volume.clone()),
        stamped: facts::last_stamp(pass).filter(|stamp| stamp.cluster == pass.config.cluster).and_then(|it| it.member),
        free_bytes: facts::free_bytes(pass),
        data: operations::volume_report(pass),
        wants: holding::wanted_berths(pass),
        leaving: pass.memory.is_leaving() || pass.memory.shutting_down,
        member,
        peers: status.map(|status| peers(pass, status)).unwrap_or_default(),
        trust: running.and_then(|running| running.trust.as_deref()).map(str::to_owned),
        keys_generation: leaves.map(|leaves| leaves.keys.generation),
        certificates_expire: leaves.map(|leaves| leaves.expires),
        waiting,
        notices,
        backup: None,
        upkeep: Some(maintenance::report(pass, running, status)),
        usage: None,
        setup: Some(SetupReport::of(pass.config)),
        contacts: probes.map(|(host, probe)| ContactReport::of(host, probe)).collect(),
        lag: status.and_then(|status| lag(pass, status)),
        cas_expire: leaves.and_then(|leaves| leaves.cas_expire),
        damage: claim.and_then(|_| pass.memory.damage.clone()),
        vacancies: if ec2_fault.is_none() { vacancies(pass) } else { BTreeMap::new() },
        ec2_fault,
        denied: Vec::new(),
    }
}

/// From one round of probes, since figures of different moments would show a busy cluster as lagging.
fn lag(pass: &Pass<'_>, local: &MemberStatus) -> Option<u64> {
    let round = pass.last::<Peers>()?.0.values().filter_map(Probe::status);
    let round = round.filter(|status| status.cluster_id == local.cluster_id);
    // A member that is cut off cannot tell how far the others have gone.
    let own = round.clone().find(|status| status.id == local.id && status.leader.is_some())?;
    Some(round.map(|status| status.raft_index).max()?.saturating_sub(own.applied_index))
}

fn vacancies(pass: &Pass<'_>) -> BTreeMap<BerthName, Vacancy> {
    let Some((record, inventory)) = facts::last_record(pass).zip(pass.last::<Inventory>()) else {
        return BTreeMap::new();
    };
    let vacancies = record.berths.iter().filter_map(|(berth, entry)| {
        match inventory.volume(entry.volume.as_ref()?).filter(|volume| volume.state != VolumeState::Gone) {
            Some(volume) => volume.holder().is_none().then_some((*berth, Vacancy::Free)),
            None => Some((*berth, Vacancy::Gone)),
        }
    });
    vacancies.collect()
}

fn member(pass: &Pass<'_>, status: &MemberStatus, running: &Running) -> MemberReport {
    let role = match (status.learner, status.leader == Some(status.id)) {
        (true, _) => Role::Learner,
        (false, true) => Role::Leader,
        (false, false) => Role::Follower,
    };
    MemberReport {
        id: status.id,
        cluster_id: status.cluster_id,
        role,
        serving: facts::is_serving(pass, status, running),
        etcd: status.version,
        revision: status.revision,
        applied_index: status.applied_index,
        db_bytes: status.db_bytes,
    }
}

fn peers(pass: &Pass<'_>, local: &MemberStatus) -> Vec<PeerReport> {
    let record = facts::last_record(pass);
    let members = local.members.as_deref().unwrap_or_default().iter();
    members
        .map(|member| PeerReport {
            id: member.id,
            berth: facts::berth_of(member, record),
            learner: member.learner,
            serving: if member.id == local.id {
                Some(true)
            } else {
                let probe = pass.last::<Peers>().and_then(|peers| peers.0.get(&member.host));
                probe.map(|probe| facts::serves_as(probe, member.id))
            },
        })
        .collect()
}

pub fn summary(report: Option<&Report>) -> String {
    match report {
        Some(Report { waiting: Some(reason), .. }) => format!("waiting: {}", reason.message),
        Some(Report { berth: Some(berth), member: Some(member), .. }) if member.serving => {
            let role = if member.role == Role::Leader { "leader" } else { "follower" };
            format!("serving as {berth}, member {}, {role}", member.id)
        }
        Some(Report { berth: Some(berth), .. }) => format!("holding {berth}"),
        _ => "holding no berth".to_owned(),
    }
}
