//! Random histories on a real etcd. Folded at any revision and restored by etcd's own tool, they equal their source.
//!
//! `BERTH_BACKUP_SEEDS=N` runs more of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use berth_backup::merge::Merger;
use berth_backup::{History, Options, SegmentName};
use etcd_client::{
    CompactionOptions, DeleteOptions, LeaseGrantOptions, LeaseTimeToLiveOptions, PutOptions, Txn, TxnOp,
};
use fastrand::Rng;

use crate::etcd::{Entry, Etcd, Recorder, with_each_etcd};
use crate::support::{epoch, fold, knob, save};

const ROUNDS: usize = 5;
const STEPS: usize = 50;
const KEYS: u8 = 40;
const DEFAULT_TTL: i64 = 60;

/// What the source said of itself at one revision.
struct Moment {
    revision: i64,
    contents: Vec<Entry>,
    compacted: i64,
    hash: u32,
    /// From just before it, or just after.
    snapshot: PathBuf,
    /// The leases that ended between this revision and a snapshot just after it.
    revoked: Vec<i64>,
}

struct Author {
    etcd: Etcd,
    recorder: Recorder,
    random: Rng,
    live_leases: Vec<i64>,
    compacted: i64,
}

#[test]
fn a_folded_history_equals_its_source() {
    with_each_etcd(async |programs| {
        for seed in 0..knob("BERTH_BACKUP_SEEDS", 2) {
            println!("seed {seed}");
            check_history(programs, seed).await;
        }
    });
}

async fn check_history(programs: &Path, seed: u64) {
    let directory = tempfile::tempdir().unwrap();
    let mut etcd = Etcd::new(programs).await;
    let recorder = Recorder::new(&mut etcd).await;
    let mut author = Author { etcd, recorder, random: Rng::with_seed(seed), live_leases: Vec::new(), compacted: 0 };
    let mut moments = Vec::new();
    for round in 0..ROUNDS {
        moments.push(author.round(directory.path().join(format!("{round}.db"))).await);
    }
    let segments = author.segments(directory.path());
    let Author { recorder, mut random, .. } = author;

    for (round, moment) in moments.iter().enumerate() {
        println!("revision {}, compacted at {}", moment.revision, moment.compacted);
        // The last moment takes the longest way.
        let base = &moments[if round == ROUNDS - 1 { 0 } else { random.usize(..=round) }].snapshot;
        let (out, history) = (directory.path().join("folded.db"), History::CompactAt(moment.compacted));
        let folded = fold(base, &segments, &out, Options { until: Some(moment.revision), history, drop_alarms: false });
        let folded = folded.unwrap();
        assert_eq!((folded.revision, folded.compacted), (moment.revision, moment.compacted));
        assert_eq!(folded.keys, moment.contents.len() as u64);

        let mut restored = Etcd::restore(programs, &out).await;
        assert!(restored.contents().await == (moment.revision, moment.contents.clone()), "the contents differ");
        let hash = restored.client.hash_kv(moment.revision).await.unwrap();
        assert_eq!((hash.hash(), hash.compact_version().max(0)), (moment.hash, moment.compacted));
        let mut granted = recorder.leases.clone();
        if *base == moment.snapshot {
            // Winding a snapshot back brings their keys back, and it no longer knows their TTLs.
            granted.extend(moment.revoked.iter().map(|id| (*id, DEFAULT_TTL)));
        }
        check_leases(&mut restored, &moment.contents, &granted).await;

        let revision = restored.put("after", "the restore").await;
        assert_eq!(revision, moment.revision + 1);
        restored.client.compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
        restored.client.defragment().await.unwrap();
        let (_, mut contents) = restored.contents().await;
        contents.retain(|(key, ..)| key != b"after");
        assert!(contents == moment.contents, "the contents differ after compaction");
    }
}

async fn check_leases(restored: &mut Etcd, contents: &[Entry], granted: &BTreeMap<i64, i64>) {
    let mut holders = BTreeMap::<i64, BTreeSet<&Vec<u8>>>::new();
    for (key, _, [.., lease]) in contents.iter().filter(|(_, _, [.., lease])| *lease != 0) {
        holders.entry(*lease).or_default().insert(key);
    }
    for (id, keys) in holders {
        let lease =
            restored.client.lease_time_to_live(id, Some(LeaseTimeToLiveOptions::new().with_keys())).await.unwrap();
        assert_eq!((lease.granted_ttl(), lease.keys().iter().collect()), (granted[&id], keys));
    }
}

impl Author {
    async fn round(&mut self, snapshot: PathBuf) -> Moment {
        let snapshot_step = self.random.bool().then(|| self.random.usize(..STEPS));
        for step in 0..STEPS {
            if Some(step) == snapshot_step {
                self.etcd.snapshot(snapshot.clone()).await;
            }
            self.step().await;
        }
        // HashKV is asked above the compaction, where all versions of etcd agree on what it covers.
        self.write().await;
        self.etcd.put("last", "of a round").await;
        let (revision, contents) = self.etcd.contents().await;
        let hash = self.etcd.client.hash_kv(revision).await.unwrap().hash();
        let mut revoked = self.live_leases.clone();
        if snapshot_step.is_none() {
            // This snapshot is ahead, and has to be wound back.
            for _ in 0..5 {
                self.step_without_compaction().await;
            }
            self.etcd.snapshot(snapshot.clone()).await;
        }
        self.recorder.catch_up(&mut self.etcd).await;
        revoked.retain(|id| !self.live_leases.contains(id));
        Moment { revision, contents, compacted: self.compacted, hash, snapshot, revoked }
    }

    async fn step(&mut self) {
        self.step_without_compaction().await;
        let revision = self.recorder.catch_up(&mut self.etcd).await;
        if self.random.u8(..40) == 0 && revision > self.compacted {
            // The newest revision is the hard one: it may be a delete.
            self.compacted = if self.random.bool() { revision } else { self.random.i64(self.compacted + 1..=revision) };
            self.etcd.client.compact(self.compacted, Some(CompactionOptions::new().with_physical())).await.unwrap();
        }
    }

    async fn step_without_compaction(&mut self) {
        match self.random.u8(..20) {
            0 | 1 => {
                // An ID may be negative, which changes its place in the bucket.
                let (id, ttl) = (self.random.i64(..), self.random.i64(1000..9000));
                self.etcd.client.lease_grant(ttl, Some(LeaseGrantOptions::new().with_id(id))).await.unwrap();
                self.recorder.leases.insert(id, ttl);
                self.live_leases.push(id);
            }
            2 if !self.live_leases.is_empty() => {
                let id = self.live_leases.swap_remove(self.random.usize(..self.live_leases.len()));
                self.etcd.client.lease_revoke(id).await.unwrap();
            }
            _ => self.write().await,
        }
    }

    async fn write(&mut self) {
        let (key, nested) = (self.random.u8(..KEYS), |operation| TxnOp::txn(Txn::new().and_then([operation])));
        let operations = match self.random.u8(..20) {
            0..10 => vec![self.put(key)],
            10..13 => vec![TxnOp::delete([b'k', key], None)],
            13 => vec![TxnOp::delete([b'k', key], Some(DeleteOptions::new().with_range([b'k', key + 8])))],
            // Both of these touch one key twice in a revision.
            14 => vec![nested(self.put(key)), nested(TxnOp::delete([b'k', key], None))],
            15 => vec![self.put(KEYS + 1), TxnOp::delete([b'k', KEYS], Some(DeleteOptions::new().with_from_key()))],
            _ => vec![self.put(key + 2), TxnOp::delete([b'k', key + 1], None), self.put(key)],
        };
        self.etcd.client.txn(Txn::new().and_then(operations)).await.unwrap();
    }

    fn put(&mut self, key: u8) -> TxnOp {
        let size = match self.random.u8(..50) {
            0 => self.random.usize(100_000..700_000),
            1..6 => 0,
            6..15 => self.random.usize(1000..9000),
            _ => self.random.usize(1..200),
        };
        let mut value = vec![0; size];
        self.random.fill(&mut value);
        let lease = self.random.choice(&self.live_leases).filter(|_| self.random.u8(..3) == 0);
        TxnOp::put([b'k', key], value, lease.map(|id| PutOptions::new().with_lease(*id)))
    }

    /// They overlap, some have been merged, and they are in no order.
    fn segments(&mut self, directory: &Path) -> Vec<(SegmentName, PathBuf)> {
        let (mut segments, mut reached) = (Vec::new(), 1);
        while reached < self.recorder.last {
            let mut merger = Merger::new(Vec::new(), epoch(1)).unwrap();
            for _ in 0..self.random.u8(1..4) {
                let first = (reached + 1 - self.random.i64(0..4)).clamp(2, self.recorder.last);
                reached = (reached + self.random.i64(1..20)).min(self.recorder.last);
                let (name, bytes) = self.recorder.segment(first..=reached);
                merger = merger.add(&bytes[..], &name).unwrap();
            }
            segments.push(save(directory, merger.finish().unwrap()));
        }
        self.random.shuffle(&mut segments);
        segments
    }
}
