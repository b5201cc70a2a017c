//! The backups' store. Its snapshots are made from the sample that `berth-backup` keeps of a real one.

mod copy;
mod reading;
mod switch;
mod tidying;
mod writing;

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use berth::aws::load_sdk_config;
use berth::backups::{Materialized, Origin, Recipe, Store, StoreError, Wanted, backup_epoch};
use berth::bucket::Bucket;
use berth_backup::segment::{Event, KeyValue, Revision, Writer};
use berth_backup::{Epoch, Name, SegmentName, SnapshotName, inspect, snapshot};
use berth_cloud::{Condition, Failure, Service};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{ClusterId, FaultKind};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::fake::{Fake, NAME};
use crate::scene::{founded, until};

const TRAILER: usize = 32;
/// More than a part, and no compression helps.
pub const LARGE: usize = 9 << 20;

fn epoch() -> Epoch {
    backup_epoch(&founded().epoch)
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + second).unwrap()
}

fn origin() -> Origin {
    let (record, etcd) = (founded(), EtcdVersion::new(3, 5, 16));
    let (cluster, identity, size) = (record.cluster.clone(), record.identity.clone(), record.size);
    Origin { cluster, identity, cluster_id: ClusterId(1), size, etcd, term: 2, auth: None, reason: "a test".into() }
}

fn sealed(mut database: Vec<u8>) -> Vec<u8> {
    database.extend(Sha256::digest(&database));
    database
}

/// The sample, followed by this much noise in pages that it does not use.
pub fn sample(padding: usize) -> Vec<u8> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../backup/tests/samples/000001-0a1b/snapshots");
    let mut files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let (blob, mut plain) = (files.find(|path| path.extension().unwrap() == "zst").unwrap(), Vec::new());
    snapshot::import(File::open(blob).unwrap(), &mut plain).unwrap();
    let end = plain.len() - TRAILER;
    plain.resize(end + padding, 0);
    fastrand::Rng::with_seed(1).fill(&mut plain[end..]);
    sealed(plain)
}

async fn bucket(name: &str) -> Bucket {
    Bucket::new(&load_sdk_config(None).await, name, "", &NAME.parse().unwrap())
}

/// Begins a multipart upload that has to be aborted: the file turns out to be damaged at its very end.
pub async fn fail_an_upload(bucket: &Bucket, as_import: bool) {
    let (store, file) = (Store::new(bucket.clone()), tempfile::NamedTempFile::new().unwrap());
    static DAMAGED: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut bytes = sample(LARGE);
        *bytes.last_mut().unwrap() ^= 1;
        bytes
    });
    fs::write(&file, &*DAMAGED).unwrap();
    let error = if as_import {
        store.put_import(&"0123456789abcdef".into(), file.reopen().unwrap(), drop).await.unwrap_err()
    } else {
        store.save_file(file.path(), SnapshotName::new(epoch(), 1, 1, at(0)), origin()).await.unwrap_err()
    };
    assert!(error.fault().is_none() && error.to_string().contains("checksum does not match"), "{error}");
}

/// Revisions and seconds are counted from the sample's: revision N puts the key N, at second N.
struct Rig {
    fake: Fake,
    store: Store,
    directory: TempDir,
    zero: i64,
}

impl Rig {
    async fn new() -> Self {
        let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
        let mut rig = Self { fake, store: Store::new(bucket(NAME).await), directory, zero: 0 };
        rig.zero = inspect(&File::open(rig.file(&sample(0))).unwrap()).unwrap().revision;
        fs::create_dir(rig.out().parent().unwrap()).unwrap();
        rig
    }

    fn file(&self, bytes: &[u8]) -> PathBuf {
        let path = self.directory.path().join("source");
        fs::write(&path, bytes).unwrap();
        path
    }

    fn out(&self) -> PathBuf {
        self.directory.path().join("out/snapshot.db")
    }

    fn outputs(&self) -> usize {
        fs::read_dir(self.out().parent().unwrap()).unwrap().count()
    }

    fn name(&self, number: i64) -> SnapshotName {
        SnapshotName::new(epoch(), self.zero + number, self.zero + number, at(number))
    }

    async fn save(&self, file: &Path, number: i64) -> SnapshotName {
        self.store.save_file(file, self.name(number), origin()).await.unwrap().snapshot
    }

    /// The sample, and then segments of ten revisions each.
    async fn chain(&self, segments: i64) -> (SnapshotName, Vec<Name>) {
        let (snapshot, mut names) = (self.save(&self.file(&sample(0)), 0).await, Vec::new());
        for number in 0..segments {
            names.push(Name::Segment(self.log(number * 10 + 1..=number * 10 + 10).await));
        }
        (snapshot, names)
    }

    async fn log(&self, numbers: RangeInclusive<i64>) -> SegmentName {
        let mut writer = Writer::new(Vec::new(), epoch()).unwrap();
        for number in numbers {
            let (key, revision) = (number.to_string(), self.zero + number);
            let (create_revision, mod_revision) = (revision, revision);
            let put =
                KeyValue { key: key.as_bytes(), create_revision, mod_revision, version: 1, ..KeyValue::default() };
            writer.push(Revision { number: revision, time: at(number), term: 3 }, [Event::Put(put)]).unwrap();
        }
        let (name, bytes) = writer.finish().unwrap();
        self.store.put_segment(&name, bytes).await.unwrap();
        name
    }

    /// A full snapshot of what the log leads to.
    async fn snapshot(&self, number: i64) -> SnapshotName {
        self.make(&self.store, Wanted::Revision(self.zero + number)).await.unwrap();
        let name = self.save(&self.out(), number).await;
        fs::remove_file(self.out()).unwrap();
        name
    }

    async fn make(&self, store: &Store, wanted: Wanted) -> Result<Materialized, StoreError> {
        store.materialize(&wanted, &self.out(), Recipe::default(), drop).await
    }

    /// By the file that it makes.
    async fn reaches(&self, store: &Store, wanted: Wanted) -> i64 {
        self.make(store, wanted).await.unwrap();
        inspect(&File::open(self.out()).unwrap()).unwrap().revision - self.zero
    }

    fn flip_a_byte(&self, name: &Name) {
        let key = format!("lab/backups/{name}");
        let mut bytes = self.fake.cloud().get_object(NAME, &key).unwrap().body.to_vec();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        self.fake.put(&key, bytes);
    }

    fn delete(&self, name: &Name) {
        self.fake.cloud().delete_object(NAME, &format!("lab/backups/{name}"), &Condition::None).unwrap();
    }

    fn names_in(&self, bucket: &str) -> Vec<String> {
        let page = self.fake.cloud().list_objects(bucket, &Default::default()).unwrap();
        page.objects.iter().filter_map(|object| Some(object.key.strip_prefix("lab/backups/")?.to_owned())).collect()
    }

    fn open_uploads(&self, bucket: &str) -> usize {
        self.fake.cloud().bucket(bucket).unwrap().open_uploads().len()
    }
}
