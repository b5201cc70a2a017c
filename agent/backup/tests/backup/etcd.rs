//! A real etcd of one member, and a recorder of its history.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use berth_backup::segment::{Event, KeyValue, Revision, Writer};
use berth_backup::{SegmentName, snapshot};
use etcd_client::{Client, ConnectOptions, EventType, GetOptions, WatchOptions, WatchStream};
use tempfile::TempDir;

use crate::support::{at, epoch};

/// Runs `test` with the programs of each etcd that tests/setup has unpacked.
pub fn with_each_etcd(test: impl AsyncFn(&Path)) {
    let root = std::env::var_os("BERTH_ETCD_DIR").map_or("/var/cache/berth/etcd".into(), PathBuf::from);
    let found = Vec::from_iter(fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.path()));
    for series in ["3.4", "3.5"] {
        let is_there = found.iter().any(|path| path.file_name().unwrap().to_string_lossy().starts_with(series));
        assert!(is_there, "no etcd {series} in {root:?}; run tests/setup");
    }
    for programs in found.iter().filter(|path| path.join("etcd").exists()) {
        println!("with {programs:?}");
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(programs));
    }
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Ok(Some(value)) = tokio::time::timeout(Duration::from_secs(5), attempt()).await {
            return value;
        }
        assert!(Instant::now() < deadline, "never saw {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Runs `etcdutl snapshot ARGUMENTS`, or on 3.4 `etcdctl`.
pub fn snapshot_tool(programs: &Path, verb: &str, file: &Path, arguments: &[&str]) {
    let tool = ["etcdutl", "etcdctl"].map(|name| programs.join(name)).into_iter().find(|path| path.exists()).unwrap();
    let output = Command::new(tool).env_clear().args(["snapshot", verb]).arg(file).args(arguments).output().unwrap();
    assert!(output.status.success(), "snapshot {verb}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A key, its value, create revision, mod revision, version and lease.
pub type Entry = (Vec<u8>, Vec<u8>, [i64; 4]);

fn entry(found: &etcd_client::KeyValue) -> Entry {
    (
        found.key().into(),
        found.value().into(),
        [found.create_revision(), found.mod_revision(), found.version(), found.lease()],
    )
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Etcd {
    process: Process,
    programs: PathBuf,
    url: String,
    pub client: Client,
    pub directory: TempDir,
}

impl Etcd {
    pub async fn new(programs: &Path) -> Self {
        Self::start(programs, tempfile::tempdir().unwrap()).await
    }

    /// Has etcd's own tool check the file's pages and restore it.
    pub async fn restore(programs: &Path, file: &Path) -> Self {
        let directory = tempfile::tempdir().unwrap();
        snapshot_tool(programs, "status", file, &[]);
        snapshot_tool(programs, "restore", file, &["--data-dir", directory.path().join("data").to_str().unwrap()]);
        Self::start(programs, directory).await
    }

    pub async fn restart(self) -> Self {
        drop(self.process);
        Self::start(&self.programs, self.directory).await
    }

    async fn start(programs: &Path, directory: TempDir) -> Self {
        // An address of its own, so that no other test can take a port between here and etcd's start.
        static STARTED: AtomicU16 = AtomicU16::new(0);
        let [high, low] = STARTED.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let listeners = [(); 2].map(|()| TcpListener::bind(format!("127.5.{high}.{low}:0")).unwrap());
        let [url, peer_url] = listeners.map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let mut command = Command::new(programs.join("etcd"));
        command.env_clear().arg("--data-dir").arg(directory.path().join("data")).stderr(Stdio::null());
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer_url]);
        command.args(["--heartbeat-interval=10", "--election-timeout=50", "--unsafe-no-fsync", "--bcrypt-cost=4"]);
        let process = Process(command.spawn().unwrap());
        let client = eventually("etcd to serve", async || {
            let mut client = Client::connect([&url], None).await.ok()?;
            // It goes through raft, and needs no user.
            client.lease_revoke(i64::MAX).await.err().filter(|error| {
                ["lease not found", "user name is empty"].iter().any(|answer| error.to_string().contains(answer))
            })?;
            Some(client)
        });
        Self { client: client.await, process, programs: programs.into(), url, directory }
    }

    pub async fn log_in(&mut self, user: &str, password: &str) {
        self.client =
            Client::connect([&self.url], Some(ConnectOptions::new().with_user(user, password))).await.unwrap();
    }

    /// Its revision, and all that it holds.
    pub async fn contents(&self) -> (i64, Vec<Entry>) {
        let mut keys = self.client.kv_client().max_decoding_message_size(usize::MAX);
        let answer = keys.get("", Some(GetOptions::new().with_all_keys())).await.unwrap();
        (answer.header().unwrap().revision(), answer.kvs().iter().map(entry).collect())
    }

    pub async fn revision(&mut self) -> i64 {
        self.client.get("none", None).await.unwrap().header().unwrap().revision()
    }

    pub async fn put(&mut self, key: &str, value: &str) -> i64 {
        self.client.put(key, value, None).await.unwrap().header().unwrap().revision()
    }

    /// As the agent would store it.
    pub async fn stored_snapshot(&mut self) -> (Vec<u8>, snapshot::Digest) {
        let mut stream = self.client.snapshot().await.unwrap();
        let (mut encoder, mut stored) = (snapshot::Encoder::new().unwrap(), Vec::new());
        while let Some(piece) = stream.message().await.unwrap() {
            stored.extend(encoder.push(piece.blob()).unwrap());
        }
        let (rest, digest) = encoder.finish().unwrap();
        ([stored, rest].concat(), digest)
    }

    pub async fn snapshot(&mut self, path: PathBuf) -> PathBuf {
        let (stored, digest) = self.stored_snapshot().await;
        snapshot::decode(&stored[..], &digest, fs::File::create(&path).unwrap()).unwrap();
        path
    }
}

pub struct Recorder {
    stream: WatchStream,
    revisions: BTreeMap<i64, Vec<(EventType, Entry)>>,
    pub last: i64,
    /// The granted TTLs that segments are to tell.
    pub leases: BTreeMap<i64, i64>,
}

impl Recorder {
    pub async fn new(etcd: &mut Etcd) -> Self {
        let last = etcd.revision().await;
        let mut watches = etcd.client.watch_client().max_decoding_message_size(usize::MAX);
        let options = WatchOptions::new().with_all_keys().with_start_revision(last + 1);
        let stream = watches.watch("", Some(options)).await.unwrap();
        Self { stream, revisions: BTreeMap::new(), last, leases: BTreeMap::new() }
    }

    pub async fn catch_up(&mut self, etcd: &mut Etcd) -> i64 {
        let revision = etcd.revision().await;
        while self.last < revision {
            let answer = self.stream.message().await.unwrap().unwrap();
            assert!(!answer.canceled());
            for event in answer.events() {
                self.last = event.kv().unwrap().mod_revision();
                self.revisions.entry(self.last).or_default().push((event.event_type(), entry(event.kv().unwrap())));
            }
        }
        revision
    }

    /// Revision N is said to have been seen at second N, less the thousands of a bump.
    pub fn segment(&self, revisions: RangeInclusive<i64>) -> (SegmentName, Vec<u8>) {
        let mut writer = Writer::new(Vec::new(), epoch(1)).unwrap();
        for (&number, events) in self.revisions.range(revisions) {
            let borrowed =
                events.iter().map(|&(kind, (ref key, ref value, [create_revision, mod_revision, version, lease]))| {
                    match kind {
                        EventType::Put => {
                            Event::Put(KeyValue { key, value, create_revision, mod_revision, version, lease })
                        }
                        EventType::Delete => Event::Delete { key },
                    }
                });
            writer.push(Revision { number, time: at(number % 1000), term: 2 }, borrowed).unwrap();
            for (id, ttl) in events.iter().filter_map(|(_, (_, _, [.., lease]))| self.leases.get_key_value(lease)) {
                writer.lease(*id, *ttl).unwrap();
            }
        }
        writer.finish().unwrap()
    }
}
