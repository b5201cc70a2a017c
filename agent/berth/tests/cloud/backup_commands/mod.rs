//! `berth backup`, the proof, and the backups that other commands take. The backups are of a real etcd.

mod asks;
mod export;
mod proof;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use berth::aws::load_sdk_config;
use berth::backups::{Origin, Store};
use berth::bucket::Bucket;
use berth::scratch::{NewMember, Programs, Restore, Start};
use berth_backup::segment::{Event, KeyValue, Revision, Writer};
use berth_backup::{Epoch, Manifest, SnapshotName};
use berth_core::model::ClusterId;
use etcd_client::{Client, EventType, GetOptions, PutOptions, WatchOptions};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::fake::{Fake, NAME};
use crate::scene::Ran;

/// A bucket without a record, and the etcd that its backups are of.
struct Source {
    fake: Fake,
    store: Store,
    programs: Programs,
    client: Client,
    folder: TempDir,
    _etcd: Child,
}

fn epoch() -> Epoch {
    Epoch { number: 1, token: "token".into() }
}

/// Revision 7 was seen at 2026-01-01T00:07:00Z, and so on.
fn time_of(revision: i64) -> Timestamp {
    format!("2026-01-01T00:{revision:02}:00Z").parse().unwrap()
}

fn key_of(name: impl std::fmt::Display) -> String {
    format!("lab/backups/{name}")
}

impl Source {
    /// etcd is at revision 8, and the bucket has a snapshot of revision 3, which was compacted at 2.
    async fn start(series: &str) -> Self {
        let fake = Fake::start().await;
        let shelf = std::env::var_os("BERTH_ETCD_DIR").map_or("/var/cache/berth/etcd".into(), PathBuf::from);
        let mut found = std::fs::read_dir(shelf).expect("run tests/setup").flatten();
        let directory = found.find(|entry| entry.file_name().to_string_lossy().starts_with(series)).unwrap().path();
        let (folder, mut etcd) = (tempfile::tempdir().unwrap(), Command::new(directory.join("etcd")));
        etcd.args(["--heartbeat-interval=10", "--election-timeout=50", "--listen-peer-urls=http://127.0.0.1:2380"]);
        let etcd = etcd.current_dir(&folder).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let mut client = Client::connect(["127.0.0.1:2379"], None).await.unwrap();
        let serves = async {
            while client.get("a", None).await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), serves).await.unwrap();

        let store = Store::new(Bucket::new(&load_sdk_config(None).await, NAME, "", &NAME.parse().unwrap()));
        let programs = Programs { directory, owner: None, limits: None };
        let source = Self { fake, store, programs, client: client.clone(), folder, _etcd: etcd };
        client.put("a", "first", None).await.unwrap();
        client.put("b", "first", None).await.unwrap();
        source.compact(2).await;
        source.snapshot(3, |_| ()).await;
        let lease = PutOptions::new().with_lease(client.lease_grant(3600, None).await.unwrap().id());
        client.put("a", "second", None).await.unwrap();
        client.put("c", "leased", Some(lease)).await.unwrap();
        client.delete("b", None).await.unwrap();
        client.put("a", "third", None).await.unwrap();
        client.put("d", "last", None).await.unwrap();
        source
    }

    /// With the whole log too. Gives the keys of its segments, which end at the revisions 5, 7 and 8.
    async fn logged(series: &str) -> (Self, [String; 3]) {
        let source = Self::start(series).await;
        let segments = [source.log(4, 5, "").await, source.log(6, 7, "").await, source.log(8, 8, "").await];
        (source, segments)
    }

    async fn compact(&self, revision: i64) {
        let options = etcd_client::CompactionOptions::new().with_physical();
        self.client.clone().compact(revision, Some(options)).await.unwrap();
    }

    /// `change` works on the database, before its checksum is made.
    async fn snapshot(&self, revision: i64, change: impl FnOnce(&mut [u8])) -> Manifest {
        let (mut stream, mut bytes) = (self.client.clone().snapshot().await.unwrap(), Vec::new());
        while let Some(piece) = stream.message().await.unwrap() {
            bytes.extend(piece.blob());
        }
        bytes.truncate(bytes.len() - 32);
        change(&mut bytes);
        bytes.extend(Sha256::digest(&bytes));
        let origin = Origin {
            cluster: NAME.parse().unwrap(),
            identity: "identity".into(),
            cluster_id: ClusterId(0xc1),
            size: 3.try_into().unwrap(),
            etcd: self.client.clone().status().await.unwrap().version().parse().unwrap(),
            term: 2,
            auth: None,
            reason: "a test".into(),
        };
        let name = SnapshotName::new(epoch(), revision, revision, time_of(revision));
        let mut upload = self.store.start_snapshot(name, Duration::from_secs(60)).unwrap();
        upload.write(&bytes).await.unwrap();
        upload.finish(origin).await.unwrap()
    }

    /// Stores a segment, in which the value `forged` is another. Each revision has one event.
    async fn log(&self, first: i64, last: i64, forged: &str) -> String {
        let options = WatchOptions::new().with_all_keys().with_start_revision(first);
        let (mut watch, mut events) = (self.client.clone().watch("", Some(options)).await.unwrap(), Vec::new());
        while (events.len() as i64) <= last - first {
            events.extend_from_slice(watch.message().await.unwrap().unwrap().events());
        }
        let mut writer = Writer::new(Vec::new(), epoch()).unwrap();
        for (number, event) in (first..=last).zip(&events) {
            let pair = event.kv().unwrap();
            let put = KeyValue {
                key: pair.key(),
                value: if pair.value() == forged.as_bytes() { b"forged" } else { pair.value() },
                create_revision: pair.create_revision(),
                mod_revision: pair.mod_revision(),
                version: pair.version(),
                lease: pair.lease(),
            };
            let event = match event.event_type() {
                EventType::Put => Event::Put(put),
                EventType::Delete => Event::Delete { key: pair.key() },
            };
            writer.push(Revision { number, time: time_of(number), term: 2 }, [event]).unwrap();
        }
        let (name, bytes) = writer.finish().unwrap();
        self.store.put_segment(&name, bytes).await.unwrap();
        key_of(name)
    }

    /// Makes a snapshot of revision 8 that names a storage version of the far future.
    async fn snapshot_of_unknown_storage(&self) {
        let replace = |bytes: &mut [u8], old: &[u8], new: &[u8]| {
            while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
                bytes[at..][..new.len()].copy_from_slice(new);
            }
        };
        // A field of the same length in all, and the sizes of its key and its value.
        let change = |bytes: &mut [u8]| {
            replace(bytes, b"scheduledCompactRev", b"storageVersion9.0.0");
            replace(bytes, &[19, 0, 0, 0, 17, 0, 0, 0], &[14, 0, 0, 0, 5, 0, 0, 0]);
        };
        self.snapshot(8, change).await;
    }

    /// `@` in `arguments` stands for an empty folder, and `ETCD` for that of etcd's programs.
    async fn berth(&self, arguments: &str) -> Ran {
        std::fs::create_dir_all(self.out("")).unwrap();
        let arguments = arguments.replace(" @", &format!(" {}", self.out("").display()));
        self.fake.berth(&arguments.replace("ETCD", &self.programs.directory.to_string_lossy())).await
    }

    fn out(&self, name: &str) -> PathBuf {
        self.folder.path().join("out").join(name)
    }

    fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.out("")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// The revision and the keys that etcd's own tool restores from a file.
    async fn content_of(&self, file: &Path) -> (i64, String) {
        let place = tempfile::tempdir().unwrap();
        let member = NewMember { name: "m".into(), peer_url: "http://127.0.0.1:1".into(), token: "t".into() };
        let data = place.path().join("data");
        let restore = Restore { file: file.into(), data: data.clone(), member, bump: None, has_trailer: true };
        self.programs.restore(restore).await.unwrap();
        let scratch = self.programs.start(&data, Start::Alone).await.unwrap();
        let found = scratch.client().get("", Some(GetOptions::new().with_all_keys())).await.unwrap();
        let pairs = found.kvs().iter().map(|it| format!("{}={}", it.key_str().unwrap(), it.value_str().unwrap()));
        let content = (scratch.revision, Vec::from_iter(pairs).join(" "));
        scratch.kill().await;
        content
    }

    fn object(&self, key: &str) -> Vec<u8> {
        self.fake.cloud().get_object(NAME, key).unwrap().body.to_vec()
    }

    fn delete(&self, key: &str) {
        self.fake.cloud().delete_object(NAME, key, &berth_cloud::Condition::None).unwrap();
    }
}
