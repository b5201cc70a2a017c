//! What raft would make of a member's log: where it ends, what is committed, and who votes.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;

use prost::Message;

use super::frame::{Kind, Record};
use super::{SNAPSHOTS, Trouble, WAL, wal};
use crate::host::files;

pub const CHANGE_OF_MEMBERS: u64 = 1;
pub const ADD_VOTER: u64 = 0;
const REMOVE: u64 = 1;
const ADD_LEARNER: u64 = 3;

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(uint64, tag = 1)]
    pub kind: u64,
    #[prost(uint64, tag = 2)]
    pub term: u64,
    #[prost(uint64, tag = 3)]
    pub index: u64,
    #[prost(bytes = "vec", tag = 4)]
    pub data: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct ChangeOfMembers {
    #[prost(uint64, tag = 2)]
    pub kind: u64,
    #[prost(uint64, tag = 3)]
    pub member: u64,
    /// etcd's own JSON.
    #[prost(bytes = "vec", tag = 4)]
    pub context: Vec<u8>,
}

#[derive(Clone, Copy, Message)]
pub struct State {
    #[prost(uint64, tag = 1)]
    pub term: u64,
    #[prost(uint64, tag = 2)]
    pub vote: u64,
    #[prost(uint64, tag = 3)]
    pub commit: u64,
}

#[derive(Message)]
struct SnapshotFile {
    #[prost(uint32, tag = 1)]
    crc: u32,
    #[prost(bytes = "vec", tag = 2)]
    snapshot: Vec<u8>,
}

#[derive(Message)]
struct Snapshot {
    #[prost(message, tag = 2)]
    base: Option<Base>,
}

/// What a raft snapshot stands in for.
#[derive(Message)]
struct Base {
    #[prost(message, tag = 1)]
    members: Option<Members>,
    #[prost(uint64, tag = 2)]
    index: u64,
    #[prost(uint64, tag = 3)]
    term: u64,
}

#[derive(Message)]
struct Members {
    #[prost(uint64, repeated, tag = 1)]
    voters: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    learners: Vec<u64>,
}

/// An entry without its request.
struct Line {
    index: u64,
    term: u64,
    is_request: bool,
    change: Option<Box<ChangeOfMembers>>,
}

pub struct Log {
    pub files: wal::Reach,
    pub member: u64,
    pub cluster: u64,
    pub state: State,
    base: Base,
    lines: Vec<Line>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Membership {
    pub voters: BTreeSet<u64>,
    pub learners: BTreeSet<u64>,
}

impl Log {
    pub fn read(data: &Path) -> Result<Self, Trouble> {
        let (mut member, mut cluster, mut state) = (0, 0, State::default());
        let (mut lines, mut is_garbled) = (Vec::<Line>::new(), false);
        let files = wal::verify(&data.join(WAL), |record: &Record| match record.kind {
            Kind::Metadata => (member, cluster) = (record.number(1), record.number(2)),
            Kind::State => state = State { term: record.number(1), vote: record.number(2), commit: record.number(3) },
            Kind::Entry => match Line::of(record.data) {
                // A new leader's entries take the place of those that were never committed.
                Some(line) => {
                    lines.truncate(lines.partition_point(|earlier| earlier.index < line.index));
                    lines.push(line);
                }
                None => is_garbled = true,
            },
            Kind::Crc | Kind::Snapshot => {}
        })?;
        if is_garbled {
            return Err(Trouble::Damage("the write-ahead log has an entry that cannot be read".into()));
        }
        let base = newest_base(&data.join(SNAPSHOTS), state.commit)?;
        lines.retain(|line| line.index > base.index);
        Ok(Self { files, member, cluster, state, base, lines })
    }

    /// The term and the index of the last entry.
    pub fn end(&self) -> (u64, u64) {
        self.lines.last().map_or((self.base.term, self.base.index), |line| (line.term, line.index))
    }

    /// At most this many revisions follow the entry `applied`. A snapshot's entries cannot be told apart.
    pub fn requests_after(&self, applied: u64) -> u64 {
        let listed = self.lines.iter().filter(|line| line.index > applied && line.is_request).count();
        listed as u64 + self.base.index.saturating_sub(applied)
    }

    /// As of the entry `committed`, and after each later change. Empty if the log's start is missing.
    pub fn memberships(&self, committed: u64) -> Vec<Membership> {
        if self.lines.first().is_some_and(|line| line.index != self.base.index + 1) {
            return Vec::new();
        }
        let mut now = self.base.members.as_ref().map_or_else(Membership::default, |members| Membership {
            voters: members.voters.iter().copied().collect(),
            learners: members.learners.iter().copied().collect(),
        });
        let mut earlier = Vec::new();
        for (line, change) in self.lines.iter().filter_map(|line| Some((line, line.change.as_deref()?))) {
            if line.index > committed {
                earlier.push(now.clone());
            }
            now.apply(change);
        }
        earlier.push(now);
        earlier
    }
}

impl Line {
    fn of(data: &[u8]) -> Option<Self> {
        let Entry { kind, term, index, data } = Entry::decode(data).ok()?;
        let change = (kind == CHANGE_OF_MEMBERS).then(|| ChangeOfMembers::decode(&data[..])).transpose().ok()?;
        Some(Self { index, term, is_request: change.is_none() && !data.is_empty(), change: change.map(Box::new) })
    }
}

impl Membership {
    fn apply(&mut self, ChangeOfMembers { kind, member, context }: &ChangeOfMembers) {
        match *kind {
            ADD_VOTER => {
                // etcd turns down the promotion of a member that has been removed meanwhile.
                let context = serde_json::from_slice::<serde_json::Value>(context).unwrap_or_default();
                if self.learners.remove(member) || context["isPromote"] != true {
                    self.voters.insert(*member);
                }
            }
            ADD_LEARNER if !self.voters.contains(member) => drop(self.learners.insert(*member)),
            REMOVE => drop((self.voters.remove(member), self.learners.remove(member))),
            _ => {}
        }
    }
}

/// etcd passes over one that is damaged or was never committed, and so does this.
fn newest_base(directory: &Path, committed: u64) -> io::Result<Base> {
    for name in files::names(directory)?.iter().rev().filter(|name| name.ends_with(".snap")) {
        let Some(bytes) = files::if_present(fs::read(directory.join(name)))? else { continue };
        let file = SnapshotFile::decode(&bytes[..]).ok().filter(|file| crc32c::crc32c(&file.snapshot) == file.crc);
        let base = file.and_then(|file| Snapshot::decode(&file.snapshot[..]).ok()?.base);
        if let Some(base) = base.filter(|base| base.index <= committed) {
            return Ok(base);
        }
    }
    Ok(Base::default())
}
