//! Promise 5: one disruption at a time. Only this module can allow a healthy member to be taken out of service.

use std::time::Duration;

use super::engine::{Flow, Halt, Pass, Timer, act, idle, wait};
use super::facts::pace::{SETTLED, SOON, WATCHFUL};
use super::facts::{self, Current, Quorum};
use super::{Blocker, upgrade};
use crate::model::{Claim, MemberId, Report, Token, Unknown};
use crate::observe::{Member, Peers, Probe, Reports, Source};
use crate::record::{Change, Order, Purpose, Record, Turn};
use crate::step::{EtcdStep, HostStep};

/// This instance has the turn, the other voters can do without its member, and that member does not lead them.
pub struct Permit<'a> {
    claim: &'a Claim,
    member: MemberId,
    leader: Option<MemberId>,
    others: Vec<&'a Member>,
}

impl Permit<'_> {
    pub fn stop_etcd(self) -> Flow {
        act(HostStep::StopEtcd)
    }

    /// A leader that stalls costs an election, so only a sole member does this while it leads.
    pub fn defragment<T>(self, request: Option<Token>) -> Flow<T> {
        if self.leader == Some(self.member) && !self.others.is_empty() {
            return idle();
        }
        act(EtcdStep::Defragment { request })
    }

    pub fn release(self) -> Flow {
        facts::release(self.claim)
    }

    /// Through another member, since this one would exit before it could answer.
    pub fn remove_member(self, pass: &mut Pass<'_>) -> Flow {
        let leader = self.others.iter().find(|other| Some(other.id) == self.leader);
        let Some(first) = leader.or(self.others.first()) else { return idle() };
        let via = facts::whom_to_ask(pass, Some(first.host.clone()), Some(self.member))?;
        act(EtcdStep::Remove { via, member: self.member })
    }
}

pub fn permit<'a>(pass: &mut Pass<'a>, purpose: Purpose) -> Flow<Permit<'a>> {
    let (claim, record, pace) = ask_for_turn(pass)?;
    let quorum = match facts::serving(pass) {
        Ok((_, quorum)) => quorum,
        Err(Halt::Idle) => match facts::voting(pass) {
            // A sole voter whose address has changed has nobody else to ask.
            Ok(quorum) if facts::voters(quorum.members).count() == 1 => quorum,
            _ => facts::quorum(pass, pace)?,
        },
        Err(halt) => return Err(halt),
    };
    let Some(member) = facts::last_stamp(pass).and_then(|stamp| stamp.member) else { return idle() };

    // Checked again with the turn in hand, since another member may have failed meanwhile.
    let others = facts::serving_voters_besides(pass, quorum, Some(member))?;
    let is_absent = |voter: &&Member| voter.id != member && !others.contains(voter);
    // A voter that dies in its hook still counts, whereas one that is removed makes the quorum smaller.
    let is_better_gone = purpose == Purpose::Remove && pass.memory.is_leaving();
    if let Some(absent) = facts::voters(quorum.members).find(is_absent).filter(|_| !is_better_gone) {
        return hold_back(pass, format!("{} is not serving", absent.name));
    }
    let other_voters = facts::voters(quorum.members).filter(|voter| voter.id != member).count();
    let voters_afterwards = other_voters + usize::from(purpose != Purpose::Remove);
    let is_sole_member = other_voters == 0 && purpose != Purpose::Remove;
    if others.len() <= voters_afterwards / 2 && !is_sole_member {
        return hold_back(pass, "the other voters would not make a quorum".to_owned());
    }
    if purpose == Purpose::Remove {
        upgrade::allows_removal(pass, record, quorum, member)?;
    }
    take_turn(pass, record, claim, purpose)?;
    hand_over_leadership(pass)?;
    Ok(Permit { claim, member, leader: quorum.status.leader, others })
}

/// Removes a member that is no berth's, under this berth's turn.
pub fn remove_old_member<'a>(pass: &mut Pass<'a>, quorum: Quorum<'a>, old: &Member) -> Flow {
    let (claim, record, _) = ask_for_turn(pass)?;
    let others = facts::serving_voters_besides(pass, quorum, Some(old.id))?;
    let serves = |berth| quorum.member_at(berth, &record).is_some_and(|member| others.contains(&member));
    if let Some(berth) = record.wanted_berths().find(|berth| !serves(*berth)) {
        return hold_back(pass, format!("{berth} is not serving"));
    }
    if others.len() <= facts::voters(quorum.members).filter(|voter| voter.id != old.id).count() / 2 {
        return hold_back(pass, "the other voters would not make a quorum".to_owned());
    }
    take_turn(pass, record, claim, Purpose::Remove)?;
    act(EtcdStep::Remove { via: facts::whom_to_ask(pass, None, Some(old.id))?, member: old.id })
}

/// Returns, with the pace for further looks, if no other berth has the turn.
fn ask_for_turn<'a>(pass: &mut Pass<'a>) -> Flow<(&'a Claim, Current<'a>, Duration)> {
    pass.memory.turn_wanted = Some(pass.now.steady);
    let pace = pass.eagerly(SOON, WATCHFUL);
    pass.watch(Source::Peers, pace);
    let record = facts::record(pass, pace)?;
    allows_disruption(pass, &record)?;
    let claim = facts::held(pass)?;
    if let Some(turn) = record.turn.as_ref().filter(|turn| turn.berth != claim.berth) {
        return wait(Blocker::TurnTaken { berth: turn.berth });
    }
    if facts::is_defragmenting(pass) {
        return wait(Blocker::Defragmenting);
    }
    Ok((claim, record, pace))
}

fn take_turn(pass: &Pass<'_>, record: Current<'_>, claim: &Claim, purpose: Purpose) -> Flow {
    let instance = pass.me.instance.clone();
    if record.turn.as_ref().is_some_and(|turn| turn.instance == instance && turn.purpose == purpose) {
        return Ok(());
    }
    let turn = Turn { berth: claim.berth, instance, purpose, since: pass.now.wall, unknown: Unknown::new() };
    record.change(Change::TakeTurn(turn))
}

/// A turn that cannot be used goes back, since the member that is in the way may need it to get out of the way.
fn hold_back<T>(pass: &mut Pass<'_>, why: String) -> Flow<T> {
    if pass.steady(Timer::TurnUnusable, (), SETTLED) {
        pass.memory.turn_wanted = None;
    }
    wait(Blocker::QuorumAtRisk { why })
}

pub fn allows_disruption(pass: &Pass<'_>, record: &Record) -> Flow {
    facts::unpaused(pass, record)?;
    match record.request.as_ref().map(|request| &request.order) {
        Some(Order::Recover(_)) => wait(Blocker::Recovering),
        Some(Order::Other(_)) => wait(Blocker::UnknownOperation),
        _ => Ok(()),
    }
}

/// Moves leadership, if the local member leads and has anyone to hand over to. Each move can cost clients a retry, so a
/// voter that is not about to leave comes first, and then the one that is furthest ahead.
pub fn hand_over_leadership(pass: &mut Pass<'_>) -> Flow {
    let local = pass.look_closely::<Probe>(SOON)?.status();
    let Some(local) = local.filter(|local| local.leader == Some(local.id)) else { return Ok(()) };
    let peers = pass.last::<Peers>().into_iter().flat_map(|peers| peers.0.values()).filter_map(Probe::status);
    let fit = peers.filter(|peer| peer.id != local.id && peer.cluster_id == local.cluster_id && peer.members.is_some());
    match fit.max_by_key(|peer| (is_staying(pass, peer.id), peer.applied_index)) {
        Some(heir) => act(EtcdStep::MoveLeader { via: None, to: heir.id }),
        None => Ok(()),
    }
}

fn is_staying(pass: &Pass<'_>, member: MemberId) -> bool {
    let is_unwanted = facts::last_record(pass).is_some_and(|record| {
        record.berths.iter().any(|(berth, entry)| entry.member == Some(member) && !record.wants(*berth))
            || record.is_old_member(member)
    });
    let mut reports = pass.last::<Reports>().into_iter().flat_map(|reports| &reports.0);
    let is_leaving = |report: &Report| report.leaving && report.member.as_ref().is_some_and(|it| it.id == member);
    !is_unwanted && !reports.any(|report| is_leaving(report) && pass.memory.is_live(report, pass.now.steady))
}
