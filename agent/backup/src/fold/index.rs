//! Finds each key's last entry, without holding all keys in memory.
//!
//! Entries are dealt into parts by the hash of their key, and a part that grows goes to a temporary file. Then one part
//! at a time is read back. What stays in memory is a bit for each entry, and the leases in use.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::database::Position;
use crate::key_value::KeyValue;
use crate::{Error, Result};

const PARTS: usize = 256;
/// All parts together then hold 8 MiB.
const CHUNK_SIZE: usize = 32 << 10;

const IS_DELETE: u64 = 1;
const IS_COMPACTED: u64 = 2;
const FLAG_BITS: u32 = 2;
/// A note is three numbers (ordinal and flags, lease, the key's size) and the key.
const NOTE_HEADER: usize = 24;

pub struct Index<'a> {
    directory: &'a Path,
    compaction: Option<i64>,
    hasher: RandomState,
    parts: Vec<Part>,
    spill: Option<File>,
    spilled: u64,
    entries: u64,
}

#[derive(Clone, Default)]
struct Part {
    /// Where its older notes lie in the file, and their sizes.
    chunks: Vec<(u64, usize)>,
    notes: Vec<u8>,
}

#[derive(Default)]
struct Key {
    /// The ordinal of the entry that the compaction spares.
    spared: Option<u64>,
    /// `None` once it is deleted, and 0 for no lease.
    lease: Option<u64>,
}

pub struct Survivors {
    compaction: Option<i64>,
    spared: Vec<u64>,
    /// The leases of the keys that exist at the end, with room for their TTLs.
    pub leases: BTreeMap<u64, Option<i64>>,
    pub keys: u64,
}

impl<'a> Index<'a> {
    pub fn new(directory: &'a Path, compaction: Option<i64>) -> Self {
        let parts = vec![Part::default(); PARTS];
        Self { directory, compaction, hasher: RandomState::new(), parts, spill: None, spilled: 0, entries: 0 }
    }

    /// Entries come in order, and are known from here on by their ordinal.
    pub fn add(&mut self, at: Position, entry: &KeyValue) -> Result<()> {
        let part = &mut self.parts[self.hasher.hash_one(entry.key) as usize % PARTS];
        if part.notes.len() + NOTE_HEADER + entry.key.len() > CHUNK_SIZE {
            let failed = Error::io("write a temporary file");
            let spill = match &mut self.spill {
                Some(spill) => spill,
                none => none.insert(tempfile::tempfile_in(self.directory).map_err(&failed)?),
            };
            spill.write_all_at(&part.notes, self.spilled).map_err(&failed)?;
            part.chunks.push((self.spilled, part.notes.len()));
            self.spilled += part.notes.len() as u64;
            part.notes.clear();
        }
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags = flag(at.is_delete, IS_DELETE) | flag(Some(at.revision) <= self.compaction, IS_COMPACTED);
        for number in [self.entries << FLAG_BITS | flags, entry.lease.cast_unsigned(), entry.key.len() as u64] {
            part.notes.extend_from_slice(&number.to_le_bytes());
        }
        part.notes.extend_from_slice(entry.key);
        self.entries += 1;
        Ok(())
    }

    pub fn finish(self, mut between_parts: impl FnMut() -> Result<()>) -> Result<Survivors> {
        let spared = vec![0; self.entries.div_ceil(64) as usize];
        let mut survivors = Survivors { compaction: self.compaction, spared, leases: BTreeMap::new(), keys: 0 };
        for part in self.parts {
            let mut keys = HashMap::new();
            for (spill, &(at, size)) in self.spill.iter().cycle().zip(&part.chunks) {
                let mut notes = vec![0; size];
                spill.read_exact_at(&mut notes, at).map_err(Error::io("read a temporary file"))?;
                replay(&notes, &mut keys);
            }
            replay(&part.notes, &mut keys);
            keys.into_values().for_each(|key| survivors.add(key));
            between_parts()?;
        }
        Ok(survivors)
    }
}

fn replay(mut notes: &[u8], keys: &mut HashMap<Vec<u8>, Key>) {
    while let ([word, lease, size, ..], _) = notes.as_chunks() {
        let [word, lease, size] = [*word, *lease, *size].map(u64::from_le_bytes);
        let name;
        (name, notes) = notes[NOTE_HEADER..].split_at(size as usize);
        let key = match keys.get_mut(name) {
            Some(key) => key,
            None => keys.entry(name.to_vec()).or_default(),
        };
        let is_put = word & IS_DELETE == 0;
        key.lease = is_put.then_some(lease);
        if word & IS_COMPACTED != 0 {
            key.spared = is_put.then_some(word >> FLAG_BITS);
        }
        // Keys that come and go, as a long log is full of, then cost nothing.
        if key.lease.is_none() && key.spared.is_none() {
            keys.remove(name);
        }
    }
}

impl Survivors {
    fn add(&mut self, key: Key) {
        if let Some(ordinal) = key.spared {
            self.spared[(ordinal / 64) as usize] |= 1 << (ordinal % 64);
        }
        self.keys += u64::from(key.lease.is_some());
        if let Some(lease) = key.lease.filter(|lease| *lease != 0) {
            self.leases.insert(lease, None);
        }
    }

    /// A compaction spares each key's last entry up to its revision, unless that is a delete. Newer etcd also spares a
    /// delete at that very revision, but leaves it out of HashKV so as to agree with older etcd.
    pub fn has(&self, ordinal: u64, at: Position) -> bool {
        let is_spared = |bits: &u64| bits >> (ordinal % 64) & 1 == 1;
        Some(at.revision) > self.compaction || self.spared.get((ordinal / 64) as usize).is_some_and(is_spared)
    }
}
