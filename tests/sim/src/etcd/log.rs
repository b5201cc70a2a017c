//! Raft logs. Every entry ever written is a node of one tree, so a log is named by its last entry, and two logs agree
//! as far as they share ancestors.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Index;
use std::sync::Arc;

use berth_core::etcd::Damage;
use berth_core::model::{ClusterId, MemberId};
use berth_core::observe::Member;

use super::ClusterVersion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId(usize);

#[derive(Clone, Debug)]
pub struct Entry {
    parent: EntryId,
    /// The first entry of this log, which tells one founding from another.
    pub origin: EntryId,
    pub index: u64,
    pub term: u64,
    pub revision: i64,
    /// The membership once this entry is applied.
    pub roster: Roster,
    pub version: ClusterVersion,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    pub members: Arc<[Member]>,
    pub removed: Arc<[MemberId]>,
}

pub enum Proposal {
    Nothing,
    Write,
    Roster(Roster),
    Version(ClusterVersion),
}

pub struct Logs(Vec<Entry>);

/// One member's data directory.
#[derive(Clone, Debug)]
pub struct Wal {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub term: u64,
    pub last: EntryId,
    pub committed: EntryId,
    /// As of `committed`; for a joiner that has no entry yet, as its peers told it.
    pub roster: Roster,
    pub damage: Option<Damage>,
    /// Bytes inside a value have changed. etcd notices nothing, and only its hash differs.
    pub tainted: bool,
    /// It has lost entries that it had acknowledged. No offline check can see that.
    pub cut_short: bool,
    /// The minor whose format its database has. etcd notes that from 3.6 on.
    pub storage: Option<u32>,
    /// What a defragmentation would free.
    pub unused_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalId(pub(super) usize);

impl EntryId {
    pub const EMPTY: Self = Self(0);
}

impl Wal {
    pub fn is_sound(&self) -> bool {
        self.damage.is_none() && !self.tainted && !self.cut_short
    }
}

impl Roster {
    pub fn get(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = MemberId> {
        self.members.iter().filter(|member| !member.learner).map(|member| member.id)
    }

    pub fn is_voter(&self, id: MemberId) -> bool {
        self.get(id).is_some_and(|member| !member.learner)
    }

    pub fn has_majority(&self, mut counts: impl FnMut(MemberId) -> bool) -> bool {
        self.voters().filter(|voter| counts(*voter)).count() * 2 > self.voters().count()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.members, &other.members)
    }

    pub fn changing(&self, id: MemberId, change: impl Fn(&mut Member)) -> Self {
        let mut members = self.members.to_vec();
        members.iter_mut().filter(|member| member.id == id).for_each(change);
        Self { members: members.into(), removed: self.removed.clone() }
    }

    pub fn with(&self, member: Member) -> Self {
        Self { members: self.members.iter().cloned().chain([member]).collect(), removed: self.removed.clone() }
    }

    pub fn without(&self, id: MemberId) -> Self {
        let members = self.members.iter().filter(|member| member.id != id).cloned().collect();
        Self { members, removed: self.removed.iter().copied().chain([id]).collect() }
    }
}

impl Logs {
    pub fn new() -> Self {
        let empty = EntryId::EMPTY;
        let (roster, version) = Default::default();
        Self(vec![Entry { parent: empty, origin: empty, index: 0, term: 0, revision: 1, roster, version }])
    }

    pub fn append(&mut self, parent: EntryId, term: u64, proposal: Proposal) -> EntryId {
        let id = EntryId(self.0.len());
        let mut entry = Entry { parent, term, ..self[parent].clone() };
        entry.index += 1;
        if parent == EntryId::EMPTY {
            entry.origin = id;
        }
        match proposal {
            Proposal::Nothing => {}
            Proposal::Write => entry.revision += 1,
            Proposal::Roster(roster) => entry.roster = roster,
            Proposal::Version(version) => entry.version = version,
        }
        self.0.push(entry);
        id
    }

    /// The first entry of a new log.
    pub fn begin(&mut self, roster: Roster, revision: i64, version: ClusterVersion) -> EntryId {
        let first = self.append(EntryId::EMPTY, 1, Proposal::Roster(roster));
        (self.0[first.0].revision, self.0[first.0].version) = (revision, version);
        first
    }

    /// The entries of a log, from its last to its first.
    pub fn back_from(&self, log: EntryId) -> impl Iterator<Item = EntryId> {
        std::iter::successors(Some(log), |entry| Some(self.parent(*entry))).take_while(|it| *it != EntryId::EMPTY)
    }

    pub fn parent(&self, entry: EntryId) -> EntryId {
        self[entry].parent
    }

    pub fn contains(&self, mut log: EntryId, entry: EntryId) -> bool {
        while self[log].index > self[entry].index {
            log = self[log].parent;
        }
        log == entry
    }

    /// Raft's order of logs: a member votes only for a candidate whose log ranks at least as high as its own.
    pub fn rank(&self, log: EntryId) -> (u64, u64) {
        (self[log].term, self[log].index)
    }
}

impl Index<EntryId> for Logs {
    type Output = Entry;

    fn index(&self, id: EntryId) -> &Entry {
        &self.0[id.0]
    }
}

/// etcd's IDs are hashes, with nothing random in them.
pub fn id_from(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish() >> 40
}
