//! What etcd keeps in its bbolt file.

use std::collections::BTreeMap;
use std::fs::File;

use crate::bolt::{self, Bucket, Value};
use crate::name::MAX_REVISION;
use crate::{Error, Result};

pub const KEYS: &[u8] = b"key";
pub const META: &[u8] = b"meta";
pub const LEASES: &[u8] = b"lease";
pub const ALARMS: &[u8] = b"alarm";
pub const MEMBERS: &[u8] = b"members";
pub const REMOVED_MEMBERS: &[u8] = b"members_removed";
const AUTH: &[u8] = b"auth";
const CLUSTER: &[u8] = b"cluster";

pub const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
pub const FINISHED_COMPACTION: &[u8] = b"finishedCompactRev";

/// 3.4 and 3.5 write no version. By etcd's `server/storage/schema`, 3.6 adds only that field, and 3.7 nothing.
pub const KNOWN_STORAGE: [(u32, u32); 3] = [(3, 5), (3, 6), (3, 7)];

/// What a snapshot, or a member's `member/snap/db`, says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub revision: i64,
    /// The revision that it was compacted at, whether or not that compaction has finished. 0 if it never was.
    pub compacted: i64,
    /// The last raft entry applied to it.
    pub consistent_index: Option<u64>,
    /// Of that entry. etcd keeps it from 3.5 on.
    pub term: Option<u64>,
    /// Of the database, without a trailer or a file's unused end.
    pub size: u64,
    pub has_auth: bool,
    /// Major and minor. etcd keeps it from 3.6 on.
    pub storage_version: Option<(u32, u32)>,
}

impl Inspection {
    pub fn is_foldable(&self) -> bool {
        self.storage_version.is_none_or(|version| KNOWN_STORAGE.contains(&version))
    }
}

/// Reads a few pages, and checks neither the rest nor the trailer.
pub fn inspect(file: &File) -> Result<Inspection> {
    let database = Database::open(file)?;
    // What looks like damage may be a later format.
    database.inspect().or_else(|error| database.check_storage().and(Err(error)))
}

/// The key of an entry in the `key` bucket.
#[derive(Clone, Copy)]
pub struct Position {
    pub revision: i64,
    /// Counts the events of one revision.
    pub index: u64,
    pub is_delete: bool,
}

impl Position {
    pub fn parse(key: &[u8]) -> Result<Self> {
        let parse = || {
            let (revision, rest) = key.split_first_chunk()?;
            let (index, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
            let (revision, index) = (i64::from_be_bytes(*revision), u64::from_be_bytes(*index));
            let is_valid = (0..=MAX_REVISION).contains(&revision) && matches!(mark, b"" | b"t");
            is_valid.then_some(Self { revision, index, is_delete: !mark.is_empty() })
        };
        parse().ok_or(Error::Damaged("it holds a revision that is none of etcd's"))
    }

    pub fn encode(self, into: &mut Vec<u8>) {
        into.clear();
        into.extend_from_slice(&self.revision.to_be_bytes());
        into.push(b'_');
        into.extend_from_slice(&self.index.to_be_bytes());
        if self.is_delete {
            into.push(b't');
        }
    }
}

pub struct Database<'a> {
    pub bolt: bolt::Database<'a>,
    pub buckets: BTreeMap<Vec<u8>, Bucket>,
    pub meta: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl<'a> Database<'a> {
    pub fn open(file: &'a File) -> Result<Self> {
        let (bolt, mut buckets) = (bolt::Database::open(file)?, BTreeMap::new());
        bolt.reader().each(&bolt.root(), |name, value| {
            let Value::Bucket(bucket) = value else { return Err(Error::Damaged("a value lies outside any bucket")) };
            buckets.insert(name.to_vec(), bucket);
            Ok(())
        })?;
        if !buckets.contains_key(META) {
            return Err(Error::NotA("a database of etcd's"));
        }
        let mut database = Self { bolt, buckets, meta: BTreeMap::new() };
        database.meta = database.small_bucket(META)?;
        Ok(database)
    }

    /// Shows `visit` the entries of a bucket in which etcd nests no others. A missing bucket has none.
    pub fn each(&self, name: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let Some(bucket) = self.buckets.get(name) else { return Ok(()) };
        self.bolt.reader().each(bucket, |key, value| match value {
            Value::Bytes(value) => visit(key, value),
            Value::Bucket(_) => Err(Error::Damaged("it has a bucket where etcd keeps a value")),
        })
    }

    /// The revision that a field of the `meta` bucket names, or 0.
    pub fn compaction(&self, field: &[u8]) -> Result<i64> {
        self.meta.get(field).map_or(Ok(0), |value| Ok(Position::parse(value)?.revision))
    }

    pub fn storage_version(&self) -> Result<Option<(u32, u32)>> {
        // It is empty for a moment while etcd migrates from 3.5.
        let Some(text) = self.meta.get(&b"storageVersion"[..]).filter(|text| !text.is_empty()) else { return Ok(None) };
        series(text).map(Some).ok_or_else(|| Error::UnknownStorage("(not a number)".into()))
    }

    /// The major and minor version that its members had agreed on. A cluster of a moment's age has none.
    pub fn cluster_version(&self) -> Result<Option<(u32, u32)>> {
        Ok(self.small_bucket(CLUSTER)?.get(&b"clusterVersion"[..]).and_then(|text| series(text)))
    }

    /// Refuses a storage version that is not known, before anything is made of its keys.
    pub fn check_storage(&self) -> Result<()> {
        match self.storage_version()?.filter(|version| !KNOWN_STORAGE.contains(version)) {
            Some((major, minor)) => Err(Error::UnknownStorage(format!("{major}.{minor}"))),
            None => Ok(()),
        }
    }

    pub fn inspect(&self) -> Result<Inspection> {
        let keys = self.buckets.get(KEYS).ok_or(Error::NotA("a database of etcd's"))?;
        let last =
            self.bolt.reader().last_key(keys)?.map_or(Ok(1), |key| Position::parse(&key).map(|at| at.revision))?;
        let compacted = self.compaction(SCHEDULED_COMPACTION)?.max(self.compaction(FINISHED_COMPACTION)?);
        let number = |field: &[u8]| self.meta.get(field)?.first_chunk().copied().map(u64::from_be_bytes);
        Ok(Inspection {
            // A compaction takes the newest revisions with it when they are deletes.
            revision: last.max(compacted).max(1),
            compacted,
            consistent_index: number(b"consistent_index"),
            term: number(b"term"),
            size: self.bolt.size(),
            has_auth: self.small_bucket(AUTH)?.get(&b"authEnabled"[..]).is_some_and(|value| value == &[1]),
            storage_version: self.storage_version()?,
        })
    }

    fn small_bucket(&self, name: &[u8]) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut entries = BTreeMap::new();
        self.each(name, |key, value| {
            entries.insert(key.to_vec(), value.to_vec());
            Ok(())
        })?;
        Ok(entries)
    }
}

fn series(version: &[u8]) -> Option<(u32, u32)> {
    let mut numbers = str::from_utf8(version).ok()?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
