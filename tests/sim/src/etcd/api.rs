//! The calls that a member takes, and the rules by which it refuses them.

use berth_core::model::MemberId;
use berth_core::observe::MemberStatus;

use super::log::{Proposal, id_from};
use super::start::unstarted;
use super::{EntryId, Etcd, Node, Process, Roster, Wires};
use crate::clock::{Millis, SECOND};

/// For a change of membership, a peer counts only once it has been connected for this long.
const HEALTH_INTERVAL: Millis = 5 * SECOND;
const NEVER: Millis = Millis::MAX - HEALTH_INTERVAL;
const UNHEALTHY: Reply = Reply::Refused("unhealthy cluster");
const NOT_FOUND: Reply = Reply::Refused("member not found");

#[derive(Clone, Copy, Debug)]
pub enum Call<'a> {
    Write,
    AddLearner(&'a str),
    Promote(MemberId),
    Remove(MemberId),
    UpdatePeerUrl(MemberId, &'a str),
    MoveLeader(MemberId),
    /// To this minor.
    Downgrade(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Committed(EntryId),
    AlreadySo,
    Refused(&'static str),
    /// The proposal may be in a log, and be committed later.
    TimedOut,
}

impl Etcd {
    /// `None` while the client port answers nothing.
    pub fn status(&self, node: Node) -> Option<MemberStatus> {
        let process = self.on(node).filter(|process| process.ready && !process.frozen)?;
        let wal = self.wal(process.wal);
        let (learner, committed) = (!wal.roster.is_voter(wal.member), &self.logs[wal.committed]);
        Some(MemberStatus {
            id: wal.member,
            cluster_id: wal.cluster,
            leader: process.leader,
            learner,
            version: process.version,
            raft_index: committed.index,
            applied_index: committed.index,
            revision: committed.revision,
            db_bytes: (1 << 20) + wal.unused_bytes,
            db_used_bytes: 1 << 20,
            no_space: self.no_space,
            corrupt: false,
            storage: wal.storage.filter(|_| process.version.minor > 5).map(|minor| (3, minor)),
            members: (process.current && !learner).then(|| wal.roster.members.clone()),
        })
    }

    pub fn call(&mut self, node: Node, call: Call<'_>, now: Millis, wires: &mut impl Wires) -> Reply {
        let answering =
            self.processes.iter().position(|process| process.node == node && process.ready && !process.frozen);
        let Some(at) = answering else { return Reply::TimedOut };
        let roster = self.wal(self.processes[at].wal).roster.clone();
        if !roster.is_voter(self.processes[at].member) {
            return Reply::Refused("rpc not supported for learner");
        }
        let leader = self.in_touch(at).find(|other| self.processes[*other].leads());
        let refusal = match call {
            Call::MoveLeader(to) => return self.move_leader(at, to, &roster, now, wires),
            Call::AddLearner(_) => {
                (self.steady_voters(at, &roster, now) < roster.voters().count()).then_some(UNHEALTHY)
            }
            Call::Remove(member) => self.refuses_removal(at, member, &roster, now),
            Call::Write => self.no_space.then_some(Reply::Refused("database space exceeded")),
            Call::Promote(_) | Call::UpdatePeerUrl(..) | Call::Downgrade(_) => None,
        };
        let Some(leader) = leader.filter(|_| refusal.is_none()) else { return refusal.unwrap_or(Reply::TimedOut) };
        let entry = match self.proposal(leader, call, now) {
            Ok(proposal) => self.propose(leader, proposal),
            Err(reply) => return reply,
        };
        let wal = self.processes[at].wal;
        self.settle(now, wires);
        if self.logs.contains(self.wal(wal).committed, entry) { Reply::Committed(entry) } else { Reply::TimedOut }
    }

    /// Replication goes on. Only the rules for changes of membership go by this.
    pub fn misjudge_peer(&mut self, node: Node) {
        let process = self.processes.iter_mut().find(|process| process.node == node);
        if let Some((_, since)) = process.and_then(|process| process.connections.last_mut()) {
            *since = NEVER;
        }
    }

    fn steady_voters(&self, at: usize, roster: &Roster, now: Millis) -> usize {
        let is_steady = |other: &usize| {
            let since = self.processes[at].connected_since(self.processes[*other].node);
            roster.is_voter(self.processes[*other].member) && since.is_none_or(|since| since + HEALTH_INTERVAL <= now)
        };
        self.in_touch(at).filter(is_steady).count()
    }

    fn refuses_removal(&self, at: usize, member: MemberId, roster: &Roster, now: Millis) -> Option<Reply> {
        if !roster.is_voter(member) {
            return None;
        }
        let rest = roster.without(member);
        if !rest.has_majority(|voter| rest.get(voter).is_some_and(|voter| !voter.name.is_empty())) {
            return Some(Reply::Refused("re-configuration failed due to not enough started members"));
        }
        let is_active = |other: &Process| self.processes[at].connected_since(other.node) != Some(NEVER);
        let is_alive = self.in_touch(at).map(|at| &self.processes[at]).any(|it| it.member == member && is_active(it));
        (is_alive && (self.steady_voters(at, roster, now) - 1) * 2 <= rest.voters().count()).then_some(UNHEALTHY)
    }

    fn proposal(&self, leader: usize, call: Call<'_>, now: Millis) -> Result<Proposal, Reply> {
        let wal = self.wal(self.processes[leader].wal);
        let roster = &wal.roster;
        let has_url = |url: &str| roster.members.iter().find(|member| member.peer_url == url);
        let next = match call {
            Call::Write | Call::MoveLeader(_) => return Ok(Proposal::Write),
            Call::Downgrade(minor) => return self.downgrade(leader, minor),
            // Raft drops a change of membership while another is pending.
            _ if !self.logs[wal.last].roster.is_same(roster) || !self.processes[leader].current => {
                return Err(Reply::TimedOut);
            }
            Call::AddLearner(url) => {
                let id = MemberId(id_from((url, now / SECOND)));
                if has_url(url).is_some() {
                    return Err(Reply::AlreadySo);
                } else if roster.removed.contains(&id) {
                    return Err(Reply::Refused("member ID already exist"));
                } else if roster.members.iter().any(|member| member.learner) {
                    return Err(Reply::Refused("too many learner members in cluster"));
                }
                roster.with(unstarted(id, url, true))
            }
            Call::Promote(id) => {
                if !roster.get(id).ok_or(NOT_FOUND)?.learner {
                    return Err(Reply::AlreadySo);
                }
                // "In sync" is nine tenths of the leader's log.
                let matched = self.processes[leader].matched.as_ref().and_then(|matched| matched.get(&id));
                if matched.is_none_or(|matched| matched * 10 < self.logs[wal.last].index * 9) {
                    return Err(Reply::Refused("can only promote a learner member which is in sync with leader"));
                }
                roster.changing(id, |member| member.learner = false)
            }
            Call::Remove(id) => roster.without(roster.get(id).ok_or(Reply::AlreadySo)?.id),
            Call::UpdatePeerUrl(id, url) => {
                let name = &roster.get(id).ok_or(NOT_FOUND)?.name;
                if has_url(url).is_some_and(|other| other.id != id) {
                    return Err(Reply::Refused("Peer URLs already exists"));
                }
                // Before 3.5.31 an update also turns a learner into a voter.
                roster.changing(id, |member| {
                    *member = unstarted(id, url, false);
                    member.name.clone_from(name);
                })
            }
        };
        Ok(Proposal::Roster(next))
    }

    fn move_leader(&mut self, at: usize, to: MemberId, roster: &Roster, now: Millis, wires: &mut impl Wires) -> Reply {
        if !self.processes[at].leads() {
            return Reply::Refused("not leader");
        } else if self.processes[at].member == to {
            return Reply::AlreadySo;
        } else if !roster.is_voter(to) {
            return Reply::Refused("bad leader transferee");
        }
        let heir =
            self.in_touch(at).find(|other| self.processes[*other].member == to && self.processes[*other].current);
        let Some(heir) = heir else { return Reply::TimedOut };
        let voters: Vec<_> = self.in_touch(heir).collect();
        if !roster.has_majority(|voter| voters.iter().any(|other| self.processes[*other].member == voter)) {
            return Reply::TimedOut;
        }
        self.crown(heir, &voters);
        let entry = self.wal(self.processes[heir].wal).last;
        self.settle(now, wires);
        Reply::Committed(entry)
    }

    /// SIGTERM: a leader hands over by itself first.
    pub fn stop(&mut self, node: Node, now: Millis, wires: &mut impl Wires) {
        let heir = self.processes.iter().find(|process| process.node != node && process.current);
        if let Some(heir) = heir.filter(|_| self.on(node).is_some_and(|process| process.leads())) {
            self.call(node, Call::MoveLeader(heir.member), now, wires);
        }
        self.kill(node);
    }
}
