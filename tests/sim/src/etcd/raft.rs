//! Raft with pre-vote and check-quorum, in rounds: whatever can be exchanged between connected members is exchanged at
//! once. Only elections and catching up take time.

use std::collections::BTreeMap;

use berth_core::etcd::EtcdDeath;
use berth_core::model::Host;

use super::log::Proposal;
use super::{EntryId, Etcd, News, Node, Wires};
use crate::clock::Millis;

impl Etcd {
    /// Runs rounds until nothing more can happen now. Returns when something next can, if nothing else changes.
    pub fn settle(&mut self, now: Millis, wires: &mut impl Wires) -> Option<Millis> {
        // Time has passed since the last round, and all who were in touch then have been so until now.
        for at in 0..self.processes.len() {
            if self.processes[at].current {
                self.be_patient(at, now);
            }
        }
        loop {
            if std::mem::take(&mut self.wires_changed) {
                self.connect(now, wires);
            }
            let heard = self.news.len();
            let changed = self.round(now);
            for at in heard..self.news.len() {
                if let News::Died(node, _) = self.news[at] {
                    self.kill(node);
                }
            }
            if !changed && !self.wires_changed {
                break;
            }
        }
        let unsettled = self.processes.iter().filter(|process| !process.current && !process.frozen);
        unsettled.map(|process| process.caught_up_at.unwrap_or(process.patience_ends).max(now + 1)).min()
    }

    /// Two members are connected if either can dial the other. TLS is checked only when a connection is made.
    fn connect(&mut self, now: Millis, wires: &mut impl Wires) {
        for process in &mut self.processes {
            process.frozen = wires.is_frozen(process.node);
        }
        for a in 0..self.processes.len() {
            for b in 0..a {
                let (node_a, node_b) = (self.processes[a].node, self.processes[b].node);
                let was = self.processes[a].connected_since(node_b).is_some();
                let is = self.dials(a, b, was, wires) || self.dials(b, a, was, wires);
                for (at, other) in [(a, node_b), (b, node_a)] {
                    let connections = &mut self.processes[at].connections;
                    match (was, is) {
                        (false, true) => connections.push((other, now)),
                        (true, false) => connections.retain(|(node, _)| *node != other),
                        _ => {}
                    }
                }
            }
        }
    }

    fn dials(&self, from: usize, to: usize, established: bool, wires: &mut impl Wires) -> bool {
        let (from, to) = (&self.processes[from], &self.processes[to]);
        let (ours, theirs) = (self.wal(from.wal), self.wal(to.wal));
        let mut arrives = |host: &Host| {
            wires.route(from.node, host) == Some(to.node)
                && (established || wires.peers_shake_hands(from.node, to.node, host))
        };
        !from.frozen
            && !to.frozen
            && ours.cluster == theirs.cluster
            && ours.roster.get(to.member).is_some_and(|member| arrives(&member.host))
    }

    fn round(&mut self, now: Millis) -> bool {
        if let Some(node) = self.find_removed() {
            self.news.push(News::Died(node, EtcdDeath::Removed));
            return true;
        }
        if let Some(node) = self.find_outdated() {
            self.news.push(News::Died(node, EtcdDeath::NewerData));
            return true;
        }
        let mut changed = false;
        self.processes.iter_mut().for_each(|process| process.current = false);
        for at in 0..self.processes.len() {
            if self.processes[at].leads() && !self.processes[at].frozen {
                changed |= self.lead(at, now);
            }
        }
        for at in 0..self.processes.len() {
            let process = &self.processes[at];
            if !changed && !process.frozen && !process.leads() && process.patience_ends <= now {
                changed = self.campaign(at, now);
            }
        }
        changed
    }

    /// A member learns of its removal from its own log, or from any peer that it dials.
    fn find_removed(&self) -> Option<Node> {
        let is_told = |at: &usize| {
            let knows =
                |other: usize| self.wal(self.processes[other].wal).roster.removed.contains(&self.processes[*at].member);
            self.in_touch(*at).any(knows)
        };
        (0..self.processes.len()).find(is_told).map(|at| self.processes[at].node)
    }

    /// The processes that this one is connected to, and itself.
    pub(super) fn in_touch(&self, at: usize) -> impl Iterator<Item = usize> {
        let process = &self.processes[at];
        let is_connected =
            move |other: &usize| *other == at || process.connected_since(self.processes[*other].node).is_some();
        (0..self.processes.len()).filter(is_connected)
    }

    fn be_patient(&mut self, at: usize, now: Millis) {
        self.processes[at].patience_ends = now + self.rng.u64(self.election_timeout..2 * self.election_timeout);
    }

    fn lead(&mut self, at: usize, now: Millis) -> bool {
        let leader = self.wal(self.processes[at].wal).clone();
        let followers: Vec<_> =
            self.in_touch(at).filter(|other| leader.roster.get(self.processes[*other].member).is_some()).collect();
        let is_outvoted = followers.iter().any(|other| self.wal(self.processes[*other].wal).term > leader.term);
        let has_quorum =
            leader.roster.has_majority(|voter| followers.iter().any(|f| self.processes[*f].member == voter));
        if is_outvoted || (!has_quorum && self.processes[at].patience_ends <= now) {
            (self.processes[at].matched, self.processes[at].leader) = (None, None);
            self.be_patient(at, now);
            return true;
        }
        let mut in_step = Vec::with_capacity(followers.len());
        for follower in followers {
            if follower != at || has_quorum {
                self.be_patient(follower, now);
            }
            match self.replicate(at, follower, now) {
                Ok(true) => in_step.push(follower),
                Ok(false) => {}
                Err(death) => {
                    self.news.push(News::Died(self.processes[follower].node, death));
                    return true;
                }
            }
        }
        leader.roster.has_majority(|voter| in_step.iter().any(|other| self.processes[*other].member == voter))
            && self.commit(at, &in_step)
    }

    /// Whether the follower now has the leader's whole log.
    fn replicate(&mut self, at: usize, follower: usize, now: Millis) -> Result<bool, EtcdDeath> {
        let (leader, id, member) =
            (self.wal(self.processes[at].wal), self.processes[follower].wal, self.processes[follower].member);
        let (leader_id, term, last, committed) = (leader.member, leader.term, leader.last, leader.committed);
        let length = self.logs[self.wal(id).last].index;
        let matched = self.processes[at].matched.as_ref().and_then(|matched| matched.get(&member));
        if matched.is_some_and(|matched| length < *matched.min(&self.logs[committed].index)) {
            return Err(EtcdDeath::LogBehind);
        }
        self.wals[id.0].term = term;
        let process = &mut self.processes[follower];
        process.leader = Some(leader_id);
        if follower != at {
            process.matched = None;
        }
        if length < self.logs[committed].index
            && now < *process.caught_up_at.get_or_insert_with(|| now + self.rng.u64(..=self.catch_up))
        {
            return Ok(false);
        }
        process.caught_up_at = None;
        (self.wals[id.0].last, self.wals[id.0].cut_short) = (last, false);
        // A new member's first entries come with the leader's commit index, even if quorum is lost by then.
        if self.wals[id.0].committed == EntryId::EMPTY {
            self.wals[id.0].committed = committed;
        }
        self.acknowledged_in.entry(member).or_insert(id);
        if let Some(matched) = &mut self.processes[at].matched {
            matched.insert(member, self.logs[last].index);
        }
        Ok(true)
    }

    fn commit(&mut self, at: usize, in_step: &[usize]) -> bool {
        let last = self.wal(self.processes[at].wal).last;
        let roster = self.logs[last].roster.clone();
        for other in in_step {
            let wal = &mut self.wals[self.processes[*other].wal.0];
            wal.committed = last;
            if !wal.roster.is_same(&roster) {
                wal.roster = roster.clone();
                self.wires_changed = true;
            }
            self.processes[*other].current = true;
        }
        for other in in_step {
            let process = &mut self.processes[*other];
            if !std::mem::replace(&mut process.ready, true) {
                let announced = roster.changing(process.member, |member| member.name.clone_from(&process.name));
                self.propose(at, Proposal::Roster(announced));
                return true;
            }
        }
        false
    }

    pub(super) fn propose(&mut self, at: usize, proposal: Proposal) -> EntryId {
        let wal = &mut self.wals[self.processes[at].wal.0];
        wal.last = self.logs.append(wal.last, wal.term, proposal);
        wal.last
    }

    fn campaign(&mut self, at: usize, now: Millis) -> bool {
        self.be_patient(at, now);
        (self.processes[at].leader, self.processes[at].caught_up_at) = (None, None);
        let candidate = self.wal(self.processes[at].wal);
        let is_led = |other: usize| self.in_touch(other).any(|third| self.processes[third].leads());
        let grants = |other: &usize| {
            !is_led(*other)
                && self.logs.rank(self.wal(self.processes[*other].wal).last) <= self.logs.rank(candidate.last)
        };
        let voters: Vec<_> = self.in_touch(at).filter(grants).collect();
        let wins = candidate.last != EntryId::EMPTY
            && candidate.roster.is_voter(candidate.member)
            && candidate.roster.has_majority(|voter| voters.iter().any(|other| self.processes[*other].member == voter));
        if wins {
            self.crown(at, &voters);
        }
        wins
    }

    pub(super) fn crown(&mut self, at: usize, voters: &[usize]) {
        let terms = voters.iter().map(|other| self.wal(self.processes[*other].wal).term);
        let term = terms.max().unwrap_or(0) + 1;
        for other in voters {
            self.wals[self.processes[*other].wal.0].term = term;
            self.processes[*other].matched = None;
        }
        self.processes[at].matched = Some(BTreeMap::new());
        self.propose(at, Proposal::Nothing);
        self.news.push(News::Elected(self.processes[at].node));
    }
}
