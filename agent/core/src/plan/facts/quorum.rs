//! Proof that the cluster has quorum, and that a member serves.

use std::time::Duration;

use super::pace::WATCHFUL;
use super::{held, last_record, last_stamp, live_reports, report_is_silent};
use crate::model::{BerthName, Claim, Host, MemberId};
use crate::observe::{InstanceState, Inventory, Member, MemberStatus, Peers, Probe, Reports, Running, Unit};
use crate::plan::Blocker;
use crate::plan::engine::{Flow, Optional, Pass, Timer, idle, wait};
use crate::record::Record;

/// Longer than the five seconds for which etcd rightly refuses changes after a member connects.
const ASK_EACH_FOR: Duration = Duration::from_secs(8);

/// A linearizable read has just gone through one member, and this is the list that it gave afterwards.
#[derive(Clone, Copy)]
pub struct Quorum<'a> {
    /// `None` for the local member.
    host: Option<&'a Host>,
    pub status: &'a MemberStatus,
    pub members: &'a [Member],
}

impl<'a> Quorum<'a> {
    pub fn via(&self) -> Option<Host> {
        self.host.cloned()
    }

    pub fn member(&self, id: MemberId) -> Option<&'a Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn member_at(&self, berth: BerthName, record: &Record) -> Option<&'a Member> {
        self.members.iter().find(|member| berth_of(member, Some(record)) == Some(berth))
    }

    pub fn has_voter_at(&self, berth: BerthName, record: &Record) -> bool {
        self.member_at(berth, record).is_some_and(|member| !member.learner)
    }

    pub fn is_leader(&self) -> bool {
        self.status.leader == Some(self.status.id)
    }
}

pub fn voters(members: &[Member]) -> impl Iterator<Item = &Member> {
    members.iter().filter(|member| !member.learner)
}

/// A member has its berth's name only once it has started.
pub fn berth_of(member: &Member, record: Option<&Record>) -> Option<BerthName> {
    if record.is_some_and(|record| record.is_old_member(member.id)) {
        return None;
    }
    member.name.parse().ok().or_else(|| {
        let entries = || record.into_iter().flat_map(|record| &record.berths);
        let by_id = entries().find(|(_, entry)| entry.member == Some(member.id));
        by_id.or_else(|| entries().find(|(_, entry)| entry.host == member.host)).map(|(berth, _)| *berth)
    })
}

pub fn serves_as(probe: &Probe, id: MemberId) -> bool {
    probe.status().is_some_and(|status| status.id == id && status.members.is_some())
}

/// Whether something at the member's address answers that could be the member.
pub fn may_be_alive(pass: &mut Pass<'_>, member: &Member) -> Flow<bool> {
    Ok(match pass.look_closely::<Peers>(WATCHFUL)?.0.get(&member.host) {
        None => true,
        Some(Probe::Answered(status)) => status.id == member.id,
        // A name stays with its last holder, which may have become another member since, with another certificate.
        Some(Probe::Rejected { .. }) => {
            let has_lasted = pass.steady(Timer::MemberRejects, member.id, pass.config.healing.fence_after);
            let reports = live_reports(pass, WATCHFUL)?;
            !has_lasted || reports.iter().filter_map(|report| report.member.as_ref()).any(|it| it.id == member.id)
        }
        Some(Probe::Unreachable | Probe::Refused | Probe::Mute) => false,
    })
}

/// Quorum as the other members prove it, by preference the leader.
pub fn quorum<'a>(pass: &mut Pass<'a>, pace: Duration) -> Flow<Quorum<'a>> {
    let peers = pass.look_closely::<Peers>(pace)?;
    let cluster_id = last_record(pass).and_then(Record::cluster_id);
    let proofs = peers.0.iter().filter_map(|(host, probe)| {
        let status = probe.status().filter(|status| Some(status.cluster_id) == cluster_id)?;
        Some(Quorum { host: Some(host), status, members: status.members.as_deref()? })
    });
    if let Some(quorum) = proofs.max_by_key(|quorum| (quorum.is_leader(), quorum.status.applied_index)) {
        return Ok(quorum);
    }
    let describe = |(host, probe): (&Host, &Probe)| match probe {
        Probe::Rejected { cause } => format!("{host} rejects us: {cause}"),
        Probe::Answered(status) if Some(status.cluster_id) != cluster_id => format!("{host} is of another cluster"),
        Probe::Answered(_) => format!("{host} has no leader"),
        Probe::Unreachable | Probe::Refused | Probe::Mute => format!("{host} does not answer"),
    };
    let silent = peers.0.iter().map(describe).collect::<Vec<_>>().join(", ");
    wait(Blocker::NoQuorum { silent: if silent.is_empty() { "no member is known".to_owned() } else { silent } })
}

/// Where to send a change that adds a member, or removes the live voter `leaver`: to `first`, and if that lasts, to each
/// voter in turn. After one late error, etcd takes a connected peer for inactive, and refuses such changes until that
/// peer connects anew. Each member has its own view of this, and the one that started last has no such peer.
pub fn whom_to_ask(pass: &mut Pass<'_>, first: Option<Host>, leaver: Option<MemberId>) -> Flow<Option<Host>> {
    let round = pass.elapsed(Timer::Asking, leaver).as_secs() / ASK_EACH_FOR.as_secs();
    if round == 0 {
        return Ok(first);
    }
    let cluster_id = last_record(pass).and_then(Record::cluster_id);
    let is_fit = |it: &MemberStatus| Some(it.cluster_id) == cluster_id && Some(it.id) != leaver && it.members.is_some();
    let fit = pass.look_closely::<Peers>(WATCHFUL)?.0.iter().filter(|(_, probe)| probe.status().is_some_and(is_fit));
    let others = fit.map(|(host, _)| Some(host.clone())).filter(|host| *host != first);
    let mut hosts = Vec::from_iter([first.clone()].into_iter().chain(others));
    Ok(hosts.swap_remove((round % hosts.len() as u64) as usize))
}

/// Promise 8: the local member is a caught-up voter at its berth's address, and a linearizable read went through it.
pub fn is_serving(pass: &Pass<'_>, status: &MemberStatus, running: &Running) -> bool {
    let Ok(claim) = held(pass) else { return false };
    let listed = status.members.as_deref().and_then(|members| voters(members).find(|member| member.id == status.id));
    listed.is_some_and(|member| member.host == *claim.address.host())
        && last_stamp(pass).is_some_and(|stamp| stamp.member == Some(status.id))
        && !running.private
        && pass.memory.address_ready
}

/// The local member, if it serves.
pub fn serving<'a>(pass: &mut Pass<'a>) -> Flow<(&'a Claim, Quorum<'a>)> {
    let claim = held(pass)?;
    let Unit::Running { with, .. } = pass.look::<Unit>(WATCHFUL).quietly()? else { return idle() };
    match pass.look_closely::<Probe>(WATCHFUL).quietly()?.status() {
        Some(status @ MemberStatus { members: Some(members), .. }) if is_serving(pass, status, with) => {
            Ok((claim, Quorum { host: None, status, members }))
        }
        _ => idle(),
    }
}

/// The local member, if it is a voter with quorum. That needs no address, since a member dials its peers itself.
pub fn voting<'a>(pass: &mut Pass<'a>) -> Flow<Quorum<'a>> {
    held(pass)?;
    let member = last_stamp(pass).and_then(|stamp| stamp.member);
    match pass.look_closely::<Probe>(WATCHFUL).quietly()?.status() {
        Some(status @ MemberStatus { members: Some(members), .. }) if member == Some(status.id) => {
            Ok(Quorum { host: None, status, members })
        }
        _ => idle(),
    }
}

/// The berth's member, if its holder still reports it as a voter with quorum. So it may be, while its address is silent.
pub fn reported_voter(pass: &mut Pass<'_>, berth: BerthName) -> Flow<Option<MemberId>> {
    let inventory = pass.last::<Inventory>();
    let is_down = |id| inventory.and_then(|it| it.instance(id)).is_some_and(|it| it.state != InstanceState::Running);
    for report in &pass.look_closely::<Reports>(WATCHFUL)?.0 {
        // Only a member with quorum lists its peers.
        if let Some(member) = report.member.as_ref().filter(|_| report.berth == Some(berth) && !report.peers.is_empty())
            && !is_down(&report.instance)
            && !report_is_silent(pass, &report.instance, pass.config.healing.fence_after)?
        {
            return Ok(Some(member.id));
        }
    }
    Ok(None)
}

/// The local member, if it serves and leads. Its agent does the chores that need only one.
pub fn leading<'a>(pass: &mut Pass<'a>) -> Flow<Quorum<'a>> {
    let (_, quorum) = serving(pass)?;
    if quorum.is_leader() { Ok(quorum) } else { idle() }
}

/// The voters other than `absent` through which a linearizable read has just gone.
pub fn serving_voters_besides<'a>(
    pass: &mut Pass<'a>,
    quorum: Quorum<'a>,
    absent: Option<MemberId>,
) -> Flow<Vec<&'a Member>> {
    let peers = pass.look_closely::<Peers>(WATCHFUL)?;
    let serves = |member: &Member| {
        member.id == quorum.status.id || peers.0.get(&member.host).is_some_and(|probe| serves_as(probe, member.id))
    };
    Ok(voters(quorum.members).filter(|member| Some(member.id) != absent && serves(member)).collect())
}

/// What the member has just said of itself, if it answers.
pub fn status_of<'a>(pass: &mut Pass<'a>, quorum: Quorum<'a>, member: &Member) -> Flow<Option<&'a MemberStatus>> {
    if member.id == quorum.status.id {
        return Ok(Some(quorum.status));
    }
    let probe = pass.look_closely::<Peers>(WATCHFUL)?.0.get(&member.host);
    Ok(probe.and_then(Probe::status).filter(|status| status.id == member.id))
}
