//! An agent's calls on members.

use berth_core::model::{Fault, FaultKind, Host, MemberId};
use berth_core::observe::{Focus, Peers, Probe};
use berth_core::step::{Done, EtcdStep, MemberHash};

use super::{Act, Timed};
use crate::clock::{Millis, SECOND};
use crate::etcd::{Call, Node, Reply, Wires};
use crate::site::Symptom;
use crate::world::World;

const PROBE_DEADLINE: Millis = SECOND;
const CHANGE_DEADLINE: Millis = 3 * SECOND;

fn timed_out<T>() -> Timed<T> {
    (Err(Fault::new(FaultKind::Undecided, "a call to etcd", "timed out")), CHANGE_DEADLINE)
}

impl World<'_> {
    /// The machine whose member takes a call for this host, or what a probe would make of the failure.
    fn dial(&mut self, from: Node, host: Option<&Host>) -> Result<Node, Probe> {
        let to = host.map_or(Some(from), |host| self.site.route(from, host)).ok_or(Probe::Unreachable)?;
        let machine = &self.site.machines[to];
        match self.etcd.on(to) {
            _ if machine.is_hung() => Err(if to.is_multiple_of(2) { Probe::Mute } else { Probe::Unreachable }),
            None => Err(Probe::Refused),
            Some(process) if !process.ready || (process.private && host.is_some()) => Err(Probe::Mute),
            Some(_) if self.site.is_frozen(to) => Err(Probe::Mute),
            Some(_) if self.site.agent_shakes_hands(from, to, host) => Ok(to),
            Some(_) if self.site.machines[from].leaves().is_none() => Err(Probe::Mute),
            Some(_) => Err(Probe::Rejected { cause: "bad certificate".into() }),
        }
    }

    fn probe(&mut self, from: Node, host: Option<&Host>) -> (Probe, Millis) {
        let probe = match self.dial(from, host) {
            Ok(to) => self.etcd.status(to).map_or(Probe::Mute, Probe::Answered),
            Err(probe) => probe,
        };
        let read_hangs = probe.status().is_some_and(|it| it.members.is_none() && !it.learner && it.leader.is_some());
        let delay = if probe.is_silent() || read_hangs { PROBE_DEADLINE } else { 0 };
        (probe, delay)
    }

    pub(super) fn local(&mut self, node: Node) -> Timed<Probe> {
        let (probe, delay) = self.probe(node, None);
        (Ok(probe), delay)
    }

    pub(super) fn peers(&mut self, node: Node, focus: &Focus) -> Timed<Peers> {
        let (mut peers, mut slowest) = (Peers::default(), 0);
        for host in &focus.peers {
            let (probe, delay) = self.probe(node, Some(host));
            peers.0.insert(host.clone(), probe);
            slowest = slowest.max(delay);
        }
        (Ok(peers), slowest)
    }

    pub(super) fn etcd_step(&mut self, act: &Act, step: &EtcdStep) -> Timed<Done> {
        let (via, call) = match step {
            EtcdStep::AddLearner { via, peer_url } => (via, Call::AddLearner(peer_url)),
            EtcdStep::Promote { via, member } => (via, Call::Promote(*member)),
            EtcdStep::Remove { via, member } => (via, Call::Remove(*member)),
            EtcdStep::UpdatePeerUrl { via, member, peer_url } => (via, Call::UpdatePeerUrl(*member, peer_url)),
            EtcdStep::MoveLeader { via, to } => (via, Call::MoveLeader(*to)),
            EtcdStep::Downgrade { to, .. } => return self.downgrade(act.node, to.minor),
            EtcdStep::Defragment { .. }
            | EtcdStep::Compact { .. }
            | EtcdStep::Disarm { .. }
            | EtcdStep::Measure { .. } => {
                return self.maintain(act, step);
            }
            EtcdStep::Hash { members, .. } => {
                let hashes: Option<_> =
                    members.iter().map(|(member, host)| self.hash(act.node, *member, host)).collect();
                return hashes.map_or_else(timed_out, |hashes| (Ok(Done::Hashes(hashes)), 0));
            }
        };
        let Ok(to) = self.dial(act.node, via.as_ref()) else { return timed_out() };
        let reply = self.etcd.call(to, call, self.site.now, &mut self.site);
        if let Reply::Committed(_) = reply {
            self.judge_etcd_effect(act, step);
        }
        match reply {
            _ if self.chance(self.weather.lost_etcd_replies) => {
                self.tally.count("replies lost by etcd");
                timed_out()
            }
            Reply::Committed(_) => (Ok(Done::Plain), 0),
            Reply::AlreadySo => (Ok(Done::NothingToDo), 0),
            Reply::Refused(why) => (Err(Fault::new(FaultKind::Refused, "a call to etcd", why)), 0),
            Reply::TimedOut => timed_out(),
        }
    }

    fn downgrade(&mut self, node: Node, minor: u32) -> Timed<Done> {
        let running = self.dial(node, None).ok().and(self.site.machines[node].service());
        let reply = match running.map(|service| service.with.version) {
            None => Reply::TimedOut,
            Some(version) if self.site.has_flaw(version, Symptom::RefusesDowngrade) => {
                Reply::Refused("it is not valid")
            }
            Some(_) => self.etcd.call(node, Call::Downgrade(minor), self.site.now, &mut self.site),
        };
        match reply {
            _ if self.chance(self.weather.lost_etcd_replies) => timed_out(),
            Reply::Committed(_) => {
                self.tally.count("downgrades enabled");
                (Ok(Done::Plain), 0)
            }
            Reply::AlreadySo => (Ok(Done::NothingToDo), 0),
            Reply::Refused(why) => (Ok(Done::Damaged(why.into())), 0),
            Reply::TimedOut => timed_out(),
        }
    }

    fn maintain(&mut self, act: &Act, step: &EtcdStep) -> Timed<Done> {
        if self.dial(act.node, None).is_err() {
            return timed_out();
        }
        match step {
            EtcdStep::Defragment { .. } => self.begin_defragmenting(act),
            EtcdStep::Measure { .. } => return (Ok(Done::Measured(1 << 20)), 0),
            EtcdStep::Disarm { .. } => self.tally.add("alarms cleared", std::mem::take(&mut self.etcd.no_space).into()),
            // The model keeps no history to compact.
            _ => {}
        }
        (Ok(Done::Plain), 0)
    }

    fn hash(&mut self, from: Node, member: MemberId, host: &Host) -> Option<MemberHash> {
        let to = self.dial(from, Some(host)).ok()?;
        let process = self.etcd.on(to).filter(|process| process.member == member && process.current)?;
        let hash = if self.etcd.wal(process.wal).tainted { member.0 as u32 } else { 1 };
        Some(MemberHash { member, hash, compact_revision: 0 })
    }
}
