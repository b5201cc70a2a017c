//! Folding: a snapshot and segments become a new snapshot, with no etcd in between.
//!
//! etcd's `key` bucket is ordered by revision, so the log only appends to it. A first pass over the old entries and
//! the new ones finds which a compaction spares and which leases are in use. A second pass writes them.

mod index;
mod progress;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use jiff::Timestamp;
use prost::Message;

use self::index::{Index, Survivors};
use self::progress::Meter;
pub use self::progress::Progress;
pub(crate) use self::source::Place;
use self::source::{Item, Segment, Source};
use crate::bolt::{Bucket, Reader, Tree, Value, Writer};
use crate::database::{
    ALARMS, Database, FINISHED_COMPACTION, KEYS, LEASES, MEMBERS, META, Position, REMOVED_MEMBERS, SCHEDULED_COMPACTION,
};
use crate::hashed::HASH_SIZE;
use crate::key_value::KeyValue;
use crate::name::MAX_REVISION;
use crate::{Error, Result, SegmentName, snapshot};

/// For a lease that was gone before its TTL could be looked up. Its keys were about to go too.
const DEFAULT_TTL: i64 = 60;
/// etcd nests none.
const MAX_NESTING: usize = 16;
const SYNC_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The revision to stop at, or `None` for all that the snapshot and the segments hold.
    pub until: Option<i64>,
    pub history: History,
    pub drop_alarms: bool,
}

/// What becomes of superseded revisions. What the snapshot had compacted stays compacted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    #[default]
    Keep,
    /// Compacts at this revision, or at the last if that is lower. HashKV then agrees with a member compacted there.
    CompactAt(i64),
    /// Keeps only each key's last value. etcd starts at this revision, which must be above the last, and takes it as
    /// compacted. Keys keep their own revisions.
    Bump(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Folded {
    /// The last revision of the source that it holds, whatever it was bumped to.
    pub revision: i64,
    /// When that was seen, and in which raft term, if it came from a segment.
    pub time: Option<Timestamp>,
    pub term: Option<u64>,
    /// What the snapshot held, read from the file.
    pub snapshot_revision: i64,
    /// The revision that etcd will take as compacted, or 0.
    pub compacted: i64,
    /// How many keys exist at `revision`.
    pub keys: u64,
    /// Of the file.
    pub size: u64,
}

/// Folds `segments`, in any order and overlapping or not, into `snapshot`, which may also be a member's database.
///
/// `out` appears whole or not at all, readable by its owner alone. Its directory also takes a temporary file as large
/// as the keys. The members of the old cluster are always left out. `progress` cancels by breaking.
pub fn fold(
    snapshot: &Path,
    segments: &[(SegmentName, PathBuf)],
    out: &Path,
    options: &Options,
    mut progress: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<Folded> {
    let file = File::open(snapshot).map_err(Error::io("open the snapshot"))?;
    let segments = Vec::from_iter(segments.iter().map(|(name, path)| (name, Place::Path(path))));
    let directory = out.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write_failed = Error::io("write the folded snapshot");
    let draft = tempfile::Builder::new().prefix(".folding-").tempfile_in(directory).map_err(&write_failed)?;
    let inputs = Inputs { snapshot: &file, segments: &segments, directory, default_ttl: DEFAULT_TTL };
    let (folded, _) = fold_into(draft.as_file(), &inputs, options, &mut progress)?;
    draft.persist(out).map_err(|error| write_failed(error.error))?;
    File::open(directory).and_then(|directory| directory.sync_all()).map_err(&write_failed)?;
    Ok(folded)
}

pub(crate) struct Inputs<'a> {
    pub snapshot: &'a File,
    pub segments: &'a [Segment<'a>],
    /// For a temporary file.
    pub directory: &'a Path,
    /// For a lease that a key has, and of which neither the snapshot nor a segment tells.
    pub default_ttl: i64,
}

/// Also counts the leases that got the default TTL. It is not generic, so that it is optimised as this crate is, and
/// not as its caller is.
pub(crate) fn fold_into(
    out: &File,
    &Inputs { snapshot: file, segments, directory, default_ttl }: &Inputs,
    options: &Options,
    progress: &mut dyn FnMut(Progress) -> ControlFlow<()>,
) -> Result<(Folded, u64)> {
    let database = Database::open(file)?;
    database.check_storage()?;
    let source = Source::new(&database, segments, options.until)?;
    let compacted = match options.history {
        History::Keep => source.base.compacted,
        History::CompactAt(revision) => revision.min(source.last).max(source.base.compacted),
        History::Bump(revision) if (source.last + 1..=MAX_REVISION).contains(&revision) => revision,
        History::Bump(_) => return Err(Error::Invalid("the revision to bump to is not above the last one restored")),
    };
    // This also finishes a compaction that the snapshot caught halfway.
    let compaction = (compacted > database.compaction(FINISHED_COMPACTION)?).then_some(compacted);

    let mut meter = Meter::new(progress, [source.base.size, source.size(), source.size(), source.size() / 2]);
    snapshot::check_file(file, |chunk| meter.advance(chunk.len()))?;

    meter.next_stage()?;
    let mut index = Index::new(directory, compaction);
    let seen = source.each(&mut |item| match item {
        Item::Entry { at, stored } => {
            meter.advance(stored.len())?;
            index.add(at, &KeyValue::decode(stored)?)
        }
        Item::Lease { .. } => Ok(()),
    })?;
    let mut survivors = index.finish(|| meter.advance(0))?;

    meter.next_stage()?;
    let write_failed = Error::io("write the folded snapshot");
    let mut guessed = 0;
    let mut guess_ttl = || {
        guessed += 1;
        default_ttl
    };
    let size = synced(out, |file| {
        let mut writer = Writer::new(file, database.bolt.page_size())?;
        let mut rewritten = BTreeMap::from([
            (KEYS, write_keys(&mut writer, &source, &mut survivors, &mut meter)?),
            (LEASES, write_leases(&mut writer, &database, std::mem::take(&mut survivors.leases), &mut guess_ttl)?),
            (META, write_meta(&mut writer, &database, compaction)?),
            // 3.4's restore leaves them in, and they come back to life when etcd 3.6 begins to read this bucket.
            (MEMBERS, Tree::default()),
            (REMOVED_MEMBERS, Tree::default()),
        ]);
        if options.drop_alarms {
            rewritten.insert(ALARMS, Tree::default());
        }
        let buckets = write_buckets(&mut writer, &database, rewritten)?;
        let size = writer.finish(buckets, database.bolt.root().sequence)?;

        // The first pages are written last, so the trailer takes a pass of its own.
        meter.last_stage(size)?;
        let trailer = snapshot::hash_file(file, size, |chunk| meter.advance(chunk.len()))?;
        file.write_all_at(&trailer, size).map(|()| size).map_err(&write_failed)
    })?;
    meter.next_stage()?;
    let folded = Folded {
        revision: source.last,
        time: seen.map(|seen| seen.time),
        term: seen.map(|seen| seen.term),
        snapshot_revision: source.base.revision,
        compacted,
        keys: survivors.keys,
        size: size + HASH_SIZE as u64,
    };
    Ok((folded, guessed))
}

/// Syncs `file` while `write` runs, and after it. The disk then works alongside, and a member that shares it does not
/// have to wait behind gigabytes at the end.
fn synced<T>(file: &File, write: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    std::thread::scope(|scope| {
        let (writing, ended) = mpsc::channel::<()>();
        let syncer = std::thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(SYNC_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                file.sync_data()?;
            }
            Ok(())
        });
        let syncer = syncer.map_err(Error::io("start a thread"))?;
        let written = write(file)?;
        drop(writing);
        // The kernel reports a failed write once, so a later sync would hide it.
        let synced = syncer.join().expect("syncing does not panic").and_then(|()| file.sync_all());
        synced.map(|()| written).map_err(Error::io("write the folded snapshot"))
    })
}

/// Also fills in the TTLs of the leases in use, as the segments tell them.
fn write_keys(writer: &mut Writer, source: &Source, survivors: &mut Survivors, meter: &mut Meter) -> Result<Tree> {
    let (mut tree, mut key, mut ordinal) = (Tree::default(), Vec::new(), 0);
    source.each(&mut |item| match item {
        Item::Entry { at, stored } => {
            if survivors.has(ordinal, at) {
                at.encode(&mut key);
                tree.put(writer, &key, stored)?;
            }
            ordinal += 1;
            meter.advance(stored.len())
        }
        Item::Lease { id, ttl } => {
            survivors.leases.entry(id.cast_unsigned()).and_modify(|known| *known = Some(ttl));
            Ok(())
        }
    })?;
    Ok(tree)
}

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(int64, tag = "2")]
    ttl: i64,
}

/// The snapshot's leases, and those that a key needs besides: without its lease, a key would never expire.
fn write_leases(
    writer: &mut Writer,
    database: &Database,
    needed: BTreeMap<u64, Option<i64>>,
    guess_ttl: &mut dyn FnMut() -> i64,
) -> Result<Tree> {
    const BAD_LEASE: Error = Error::Damaged("it holds a lease that is none of etcd's");
    let (mut tree, mut needed) = (Tree::default(), needed.into_iter().peekable());
    let mut grant = |tree: &mut Tree, writer: &mut Writer, (id, ttl): (u64, Option<i64>)| {
        let lease = Lease { id: id.cast_signed(), ttl: ttl.unwrap_or_else(&mut *guess_ttl) };
        tree.put(writer, &id.to_be_bytes(), &lease.encode_to_vec())
    };
    database.each(LEASES, |key, value| {
        let id = u64::from_be_bytes(key.try_into().map_err(|_| BAD_LEASE)?);
        while let Some(lease) = needed.next_if(|(other, _)| *other < id) {
            grant(&mut tree, writer, lease)?;
        }
        let old = Lease::decode(value).map_err(|_| BAD_LEASE)?;
        match needed.next_if(|(other, _)| *other == id) {
            // A client may choose its lease's ID, and use it again.
            Some(lease @ (_, Some(ttl))) if ttl != old.ttl => grant(&mut tree, writer, lease),
            _ => tree.put(writer, key, value),
        }
    })?;
    needed.try_for_each(|lease| grant(&mut tree, writer, lease))?;
    Ok(tree)
}

/// etcd starts at the revision of its last finished compaction when no key is newer, which is all that a bump needs.
fn write_meta(writer: &mut Writer, database: &Database, compaction: Option<i64>) -> Result<Tree> {
    let (mut tree, mut fields) = (Tree::default(), database.meta.clone());
    if let Some(revision) = compaction {
        for field in [SCHEDULED_COMPACTION, FINISHED_COMPACTION] {
            Position { revision, index: 0, is_delete: false }.encode(fields.entry(field.to_vec()).or_default());
        }
    }
    fields.iter().try_for_each(|(field, value)| tree.put(writer, field, value))?;
    Ok(tree)
}

/// Any bucket that was not rewritten is copied, known or not.
fn write_buckets(writer: &mut Writer, database: &Database, rewritten: BTreeMap<&[u8], Tree>) -> Result<Tree> {
    let (reader, mut trees, mut buckets) = (database.bolt.reader(), rewritten, Tree::default());
    for (name, bucket) in &database.buckets {
        if !trees.contains_key(name.as_slice()) {
            trees.insert(name, copy(writer, &reader, bucket, 0)?);
        }
    }
    for (name, tree) in trees {
        buckets.put_bucket(writer, name, tree, database.buckets.get(name).map_or(0, |bucket| bucket.sequence))?;
    }
    Ok(buckets)
}

fn copy(writer: &mut Writer, reader: &Reader, bucket: &Bucket, depth: usize) -> Result<Tree> {
    if depth > MAX_NESTING {
        return Err(Error::Damaged("its buckets are nested too deeply"));
    }
    let mut tree = Tree::default();
    reader.each(bucket, |key, value| match value {
        Value::Bytes(value) => tree.put(writer, key, value),
        Value::Bucket(inner) => {
            let copied = copy(writer, reader, &inner, depth + 1)?;
            tree.put_bucket(writer, key, copied, inner.sequence)
        }
    })?;
    Ok(tree)
}
