//! From the watch to segments, and from there to the bucket.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use berth_backup::SegmentName;
use berth_backup::segment::{self, Event, KeyValue, Writer};
use berth_core::model::{Fault, FaultKind};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use prost::bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use super::ledger::{Base, Part};
use super::tenure::{Tenure, Tries};
use crate::backups::{Origin, StoreError, is_locked};
use crate::etcd::{self, Revision, WatchEnd};

/// Uncompressed.
const SEGMENT_BYTES_MAX: u64 = 4 << 20;
/// With this much waiting for S3, the watch is left unread. etcd keeps the revisions until it compacts them.
const WAITING_BYTES_MAX: usize = 16 << 20;
/// For each thousand revisions that a watch catches up with, etcd reads all the rest, and holds its writes up.
const BACKLOG_MAX: i64 = 100_000;
const LOOKUPS_AT_ONCE: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE_TO_BEGIN: Duration = Duration::from_secs(10);

pub struct Log {
    tenure: Arc<Tenure>,
    pending: Mutex<Pending>,
    is_full: Notify,
    has_room: Notify,
}

/// What has been read and is not in the bucket yet.
#[derive(Default)]
struct Pending {
    open: Option<Writer<Vec<u8>>>,
    /// The leases that `open` has the TTL of.
    named: HashSet<i64>,
    /// Emptied with each segment, since a client may use a lease's ID again.
    ttls: HashMap<i64, Option<i64>>,
    sealed: VecDeque<(SegmentName, Bytes)>,
}

/// A revision, with when it was seen and the TTLs of its leases.
struct Entry {
    revision: Revision,
    time: Timestamp,
    leases: Vec<(i64, i64)>,
}

impl Log {
    pub fn new(tenure: Arc<Tenure>) -> Self {
        Self { tenure, pending: Mutex::default(), is_full: Notify::new(), has_room: Notify::new() }
    }

    pub async fn read(self: Arc<Self>) {
        let (tenure, mut tries) = (&self.tenure, self.tenure.tries(Part::Log, LONGEST_PAUSE_TO_BEGIN));
        let mut position = loop {
            if let Some(position) = tries.judge(self.begin().await).await {
                break position;
            }
        };
        info!("this agent writes the backups, from revision {position} on");
        let mut tries = tenure.tries(Part::Watch, LONGEST_PAUSE);
        loop {
            let current = match self.follow(&mut position, &mut tries).await {
                WatchEnd::Compacted => tenure.feed.revision().await,
                WatchEnd::Failed(fault) => Err(fault),
            };
            if let Some(current) = tries.judge(current).await {
                warn!("the log has a gap after revision {position}: the next is compacted, or too far behind");
                self.pending().seal();
                position = tenure.note(|ledger| ledger.skip(position, current));
            }
        }
    }

    pub async fn upload(self: Arc<Self>) {
        let mut tries = self.tenure.tries(Part::Log, LONGEST_PAUSE);
        let mut ticks = interval(self.tenure.config().segment_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.pending().seal(),
                () = self.is_full.notified() => {}
            }
            while tries.judge(self.send().await).await.is_none() {}
        }
    }

    pub async fn flush(&self) {
        self.pending().seal();
        let mut tries = self.tenure.tries(Part::Log, LONGEST_PAUSE);
        while tries.judge(self.send().await).await.is_none() {}
    }

    /// Returns the revision to go on after.
    async fn begin(&self) -> Result<i64, Fault> {
        let Tenure { backups, epoch, feed, .. } = &*self.tenure;
        let mut catalog = backups.store.catalog().await?.only(|other| other == epoch);
        let current = feed.revision().await?;
        let base = loop {
            let Some(chain) = catalog.furthest() else { break None };
            match backups.store.manifest(&chain.snapshot.name).await {
                // The epoch has had quorum since the listing, so that restore was given up. The revisions at the
                // snapshot's end may have gone to other writes.
                Ok(manifest) if manifest.reason == Origin::END_OF_EPOCH => {
                    backups.store.delete_snapshot(&manifest.snapshot).await?;
                    let why = "a restore that was given up had left a snapshot";
                    return Err(Fault::new(FaultKind::Conflict, "going on from the backups", why));
                }
                Ok(manifest) => break Some(Base::of(&manifest)),
                Err(StoreError::Damaged(damage)) => catalog.exclude(&damage.name),
                Err(StoreError::Fault(fault)) if is_locked(&fault) => {
                    warn!("a new chain begins, since the last cannot be read: {fault}");
                    break None;
                }
                Err(error) => return Err(error.into()),
            }
        };
        if catalog.highest_revision() > current {
            let detail = format!(
                "{}{epoch}/ has revision {}, which the cluster has not reached; restore it, or move that folder away",
                backups.store.url(),
                catalog.highest_revision()
            );
            return Err(Fault::new(FaultKind::Refused, "going on from the backups", detail));
        }
        Ok(self.tenure.note(|ledger| ledger.begin(&catalog, epoch, base, current)))
    }

    async fn follow(&self, position: &mut i64, tries: &mut Tries<'_>) -> WatchEnd {
        if let Err(end) = self.check_backlog(*position).await {
            return end;
        }
        let watch = match self.tenure.feed.watch(*position) {
            Ok(watch) => watch,
            Err(fault) => return WatchEnd::Failed(fault),
        };
        let revisions = stream::unfold(watch, async |mut watch| Some((watch.next().await, watch)));
        let mut entries = pin!(revisions.map_ok(|revision| self.complete(revision)).try_buffered(LOOKUPS_AT_ONCE));
        loop {
            // An idle watch says nothing, so one that lasts counts as working.
            let entry = match tokio::time::timeout(LONGEST_PAUSE * 2, entries.next()).await {
                Ok(Some(Ok(entry))) => Some(entry),
                Ok(Some(Err(end))) => return end,
                Ok(None) | Err(_) => None,
            };
            tries.succeeded();
            let Some(entry) = entry else { continue };
            let is_full = self.pending().push(&self.tenure, &entry);
            *position = entry.revision.number;
            if is_full {
                self.is_full.notify_one();
                let mut has_waited = false;
                while self.pending().sealed.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > WAITING_BYTES_MAX {
                    self.has_room.notified().await;
                    has_waited = true;
                }
                if has_waited && let Err(end) = self.check_backlog(*position).await {
                    return end;
                }
            }
        }
    }

    /// Revisions that would cost too much to read are as good as compacted.
    async fn check_backlog(&self, position: i64) -> Result<(), WatchEnd> {
        let current = self.tenure.feed.progress().await.map_err(WatchEnd::Failed)?.revision;
        if current - position > BACKLOG_MAX { Err(WatchEnd::Compacted) } else { Ok(()) }
    }

    /// A lease's TTL can be learned only while it lives.
    async fn complete(&self, revision: Revision) -> Result<Entry, WatchEnd> {
        let time = self.tenure.ledger().seen_at(revision.number, Timestamp::now());
        let ids = HashSet::<_>::from_iter(revision.events.iter().map(|event| event.kv.lease).filter(|id| *id != 0));
        let mut leases = Vec::new();
        for id in ids {
            let known = self.pending().ttls.get(&id).copied();
            let ttl = match known {
                Some(ttl) => ttl,
                // Unboxed, its kilobytes would be copied along with every revision.
                None => Box::pin(self.tenure.feed.granted_ttl(id)).await.map_err(WatchEnd::Failed)?,
            };
            self.pending().ttls.insert(id, ttl);
            leases.extend(ttl.map(|ttl| (id, ttl)));
        }
        Ok(Entry { revision, time, leases })
    }

    async fn send(&self) -> Result<(), Fault> {
        loop {
            let Some((name, bytes)) = self.pending().sealed.front().cloned() else { return Ok(()) };
            let size = bytes.len() as u64;
            self.tenure.backups.store.put_segment(&name, bytes).await?;
            self.pending().sealed.pop_front();
            self.has_room.notify_one();
            self.tenure.note(|ledger| ledger.add_segment(&name));
            self.tenure.copy.iter().for_each(|copy| copy.offer(name.clone(), size));
        }
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pending {
    /// True if that has filled a segment.
    fn push(&mut self, tenure: &Tenure, Entry { revision, time, leases }: &Entry) -> bool {
        const SOUND: &str = "a watch gives whole revisions in order, and memory takes them";
        let writer = self.open.get_or_insert_with(|| Writer::quick(Vec::new(), tenure.epoch.clone()).expect(SOUND));
        let stamp = segment::Revision { number: revision.number, time: *time, term: revision.raft_term };
        writer.push(stamp, revision.events.iter().map(as_stored)).expect(SOUND);
        for (id, ttl) in leases.iter().filter(|(id, _)| self.named.insert(*id)) {
            writer.lease(*id, *ttl).expect(SOUND);
        }
        let is_full = writer.name().is_some_and(|name| name.raw_size >= SEGMENT_BYTES_MAX);
        if is_full {
            self.seal();
        }
        is_full
    }

    fn seal(&mut self) {
        if let Some(writer) = self.open.take() {
            let (name, mut bytes) = writer.finish().expect("an open segment has a revision");
            bytes.shrink_to_fit();
            self.sealed.push_back((name, bytes.into()));
        }
        self.named.clear();
        self.ttls.clear();
    }
}

fn as_stored(event: &etcd::Event) -> Event<'_> {
    let etcd::KeyValue { ref key, create_revision, mod_revision, version, ref value, lease } = event.kv;
    if event.is_delete() {
        Event::Delete { key }
    } else {
        Event::Put(KeyValue { key, create_revision, mod_revision, version, value, lease })
    }
}
