//! etcd, as far as membership and durability go: processes, their data, raft between them, and the calls they take.

mod api;
mod log;
mod raft;
mod start;
mod survey;
#[cfg(test)]
mod tests;
mod versions;

use std::collections::BTreeMap;

use berth_core::check::Standing;
use berth_core::etcd::{EtcdDeath, EtcdVersion};
use berth_core::model::{Host, MemberId};
use fastrand::Rng;

pub use api::{Call, Reply};
pub use log::{EntryId, Logs, Roster, Wal, WalId};
pub use start::Launch;
pub use versions::ClusterVersion;

use crate::clock::{Millis, SECOND};

/// A machine, by its number.
pub type Node = usize;

/// What lies between machines.
pub trait Wires {
    /// The machine at which packets from `from` for this host arrive.
    fn route(&mut self, from: Node, host: &Host) -> Option<Node>;
    /// Whether a new connection between their peer ports gets past TLS.
    fn peers_shake_hands(&self, from: Node, to: Node, host: &Host) -> bool;
    /// Its host hangs, or its disk does.
    fn is_frozen(&self, node: Node) -> bool;
}

pub struct Etcd {
    pub logs: Logs,
    wals: Vec<Wal>,
    pub processes: Vec<Process>,
    /// The directory in which each member has first acknowledged an entry.
    pub acknowledged_in: BTreeMap<MemberId, WalId>,
    pub news: Vec<News>,
    election_timeout: Millis,
    /// How long a member that is behind takes to catch up, at most.
    pub catch_up: Millis,
    pub defragmenting_takes: Millis,
    /// The NOSPACE alarm is raised.
    pub no_space: bool,
    /// Who can reach whom has to be worked out again.
    wires_changed: bool,
    rng: Rng,
}

pub struct Process {
    pub node: Node,
    pub wal: WalId,
    pub member: MemberId,
    name: String,
    version: EtcdVersion,
    pub private: bool,
    frozen: bool,
    /// It has announced itself through a quorum in this run. Until then its client port answers nothing.
    pub ready: bool,
    pub leader: Option<MemberId>,
    /// A leader steps down at this time unless it hears from a quorum, and a follower stands for election.
    patience_ends: Millis,
    /// While it leads: how long each member's log is known to be.
    matched: Option<BTreeMap<MemberId, u64>>,
    /// While it is behind its leader: when it will have caught up.
    caught_up_at: Option<Millis>,
    /// It has the whole log of a leader that has a quorum.
    pub current: bool,
    /// With whom, and since when.
    connections: Vec<(Node, Millis)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Died(Node, EtcdDeath),
    Elected(Node),
}

impl Process {
    pub fn leads(&self) -> bool {
        self.matched.is_some()
    }

    fn connected_since(&self, node: Node) -> Option<Millis> {
        self.connections.iter().find(|(other, _)| *other == node).map(|(_, since)| *since)
    }
}

impl Etcd {
    pub fn new(election_timeout: Millis, catch_up: Millis, rng: Rng) -> Self {
        Self {
            logs: Logs::new(),
            wals: Vec::new(),
            processes: Vec::new(),
            acknowledged_in: BTreeMap::new(),
            news: Vec::new(),
            election_timeout,
            catch_up,
            defragmenting_takes: SECOND,
            no_space: false,
            wires_changed: false,
            rng,
        }
    }

    pub fn wal(&self, id: WalId) -> &Wal {
        &self.wals[id.0]
    }

    pub fn wal_mut(&mut self, id: WalId) -> &mut Wal {
        &mut self.wals[id.0]
    }

    /// The founding or the restore that the directory's log began with. `EMPTY` for a joiner that has no entry yet.
    pub fn origin(&self, id: WalId) -> EntryId {
        self.logs[self.wal(id).last].origin
    }

    pub fn keep(&mut self, wal: Wal) -> WalId {
        self.wals.push(wal);
        WalId(self.wals.len() - 1)
    }

    pub fn on(&self, node: Node) -> Option<&Process> {
        self.processes.iter().find(|process| process.node == node)
    }

    pub fn rewire(&mut self) {
        self.wires_changed = true;
    }

    pub fn kill(&mut self, node: Node) {
        self.processes.retain(|process| process.node != node);
        for process in &mut self.processes {
            process.connections.retain(|(other, _)| *other != node);
        }
        self.rewire();
    }

    /// The leader that can commit, if there is one. Only a broken promise makes two.
    pub fn leaders(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| process.leads() && process.current)
    }

    /// The latest entry that any member of that founding has known to be committed.
    pub fn committed(&self, origin: EntryId) -> EntryId {
        let known = self.wals.iter().map(|wal| wal.committed).filter(|entry| self.logs[*entry].origin == origin);
        known.max_by_key(|entry| self.logs[*entry].index).unwrap_or(EntryId::EMPTY)
    }

    pub fn standing(&self, origin: EntryId) -> Standing {
        let roster = &self.logs[self.committed(origin)].roster;
        let serves = |voter: &MemberId| {
            self.processes
                .iter()
                .any(|process| process.member == *voter && process.ready && process.current && !process.private)
        };
        Standing { voters: roster.voters().collect(), serving: roster.voters().filter(serves).collect() }
    }

    /// Whether these directories, all running and in reach of each other, would elect a leader.
    pub fn could_elect(&self, wals: &[WalId]) -> bool {
        let wals = || wals.iter().map(|id| self.wal(*id));
        let is_gone = |member| wals().any(|wal| wal.roster.removed.contains(&member));
        wals().any(|candidate| {
            let votes = |voter| {
                let is_behind = |wal: &Wal| self.logs.rank(wal.last) <= self.logs.rank(candidate.last);
                !is_gone(voter) && wals().any(|wal| wal.member == voter && is_behind(wal))
            };
            candidate.roster.is_voter(candidate.member)
                && !is_gone(candidate.member)
                && candidate.roster.has_majority(votes)
        })
    }

    /// Takes the last entry off a stopped member's log.
    pub fn cut_short(&mut self, id: WalId) {
        let last = self.logs.parent(self.wal(id).last);
        let wal = &mut self.wals[id.0];
        (wal.last, wal.cut_short) = (last, true);
        if !self.logs.contains(last, wal.committed) {
            wal.committed = last;
        }
    }
}
