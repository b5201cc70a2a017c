//! How fast a log is folded into a snapshot. It needs no lab.

use std::fs::{self, File};
use std::io::BufWriter;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_backup::segment::{Event, KeyValue, Reader, Record, Revision, Writer};
use berth_backup::{Epoch, History, Options, SegmentName};
use jiff::Timestamp;
use tempfile::TempDir;

use super::figures::{mebibytes, median_seconds};
use super::lone_etcd::LoneEtcd;
use super::{Figures, Run, must};

const REVISIONS: u64 = 200_000;
const KEYS: u64 = 20_000;
const VALUE_SIZE: usize = 1024;
/// Two seconds of a busy cluster.
const REVISIONS_PER_SEGMENT: usize = 2000;
const BUMP: i64 = 1_000_000_000;

/// An empty cluster's snapshot, and the log after it.
struct Backup {
    directory: TempDir,
    programs: PathBuf,
    segments: Vec<(SegmentName, PathBuf)>,
    revisions: u64,
}

pub fn beside_replay(run: &Run) -> Result<Figures> {
    let backup = Backup::new(run, 1)?;
    let compacting = Vec::from_iter((0..run.runs).map(|_| backup.fold(History::Bump(BUMP))));
    let samples = run.samples(|_| backup.fold(History::Keep));
    let replay = block_on(backup.replay())?;
    let (revisions, seconds) = (backup.revisions as f64, median_seconds(&samples));
    Ok(Figures::of(samples)
        .with("revisions", revisions)
        .with("revisions_per_second", revisions / seconds)
        .with("compacting_revisions_per_second", revisions / median_seconds(&compacting))
        .with("replay_seconds", replay.as_secs_f64())
        .with("replay_revisions_per_second", revisions / replay.as_secs_f64()))
}

pub fn tenfold(run: &Run) -> Result<Figures> {
    let (short, long, mut once) = (Backup::new(run, 1)?, Backup::new(run, 10)?, Vec::new());
    let samples = run.samples(|_| {
        once.push(short.fold(History::Keep));
        long.fold(History::Keep)
    });
    let ratio = median_seconds(&samples) / median_seconds(&once);
    Ok(Figures::of(samples)
        .with("revisions", long.revisions as f64)
        .with("folded_mib", mebibytes(long.path("folded").metadata()?.len()))
        .with("times_as_long", ratio))
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

impl Backup {
    /// The values are random, so nothing is gained by compression.
    fn new(run: &Run, times: u64) -> Result<Self> {
        let cloud = &run.options.spec.cloud;
        let programs = cloud.etcd_server()?.with_file_name("");
        // Not /tmp, which may be a small tmpfs.
        let directory = tempfile::tempdir_in(if cloud.volumes_in_memory { "/dev/shm" } else { "/var/tmp" })?;
        let mut backup = Self { directory, programs, segments: Vec::new(), revisions: run.scaled(REVISIONS) * times };
        block_on(async { backup.etcd(None).await?.save(&backup.path("empty")).await })?;

        let (mut random, mut value) = (fastrand::Rng::with_seed(0), [0; VALUE_SIZE]);
        // Each key's create revision and version.
        let mut keys = vec![(0, 0); run.scaled(KEYS) as usize];
        for numbers in Vec::from_iter(2..backup.revisions as i64 + 2).chunks(REVISIONS_PER_SEGMENT) {
            let path = backup.path(&numbers[0].to_string());
            let mut writer =
                Writer::new(BufWriter::new(File::create(&path)?), Epoch { number: 1, token: "bench".into() })?;
            for &number in numbers {
                let which = random.usize(..keys.len());
                let (create_revision, version) = match keys[which] {
                    (0, _) => (number, 1),
                    (created, version) => (created, version + 1),
                };
                keys[which] = (create_revision, version);
                random.fill(&mut value);
                let key = format!("/registry/configmaps/default/bench-{which:06}");
                let put = KeyValue {
                    key: key.as_bytes(),
                    value: &value,
                    create_revision,
                    mod_revision: number,
                    version,
                    lease: 0,
                };
                writer.push(Revision { number, time: Timestamp::now(), term: 2 }, [Event::Put(put)])?;
            }
            backup.segments.push((writer.finish()?.0, path));
        }
        // Or writing the log out would be counted as folding.
        nix::unistd::syncfs(File::open(backup.directory.path())?)?;
        Ok(backup)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    async fn etcd(&self, snapshot: Option<&Path>) -> Result<LoneEtcd> {
        LoneEtcd::start(&self.programs, self.directory.path(), snapshot).await
    }

    /// From the files of the backup to a snapshot that is synced.
    fn fold(&self, history: History) -> Duration {
        let (out, options) = (self.path("folded"), Options { history, ..Options::default() });
        let _ = fs::remove_file(&out);
        let began = Instant::now();
        let folded =
            berth_backup::fold(&self.path("empty"), &self.segments, &out, &options, |_| ControlFlow::Continue(()));
        assert_eq!(must(folded.map_err(Into::into)).revision, self.revisions as i64 + 1);
        began.elapsed()
    }

    /// One revision at a time, since etcd applies concurrent requests in any order. The last fold must equal the result.
    async fn replay(&self) -> Result<Duration> {
        let (mut etcd, began) = (self.etcd(None).await?, Instant::now());
        for (name, path) in &self.segments {
            let mut reader = Reader::new(File::open(path)?, name)?;
            while let Some(record) = reader.read()? {
                if let Record::Event { event: Event::Put(put), .. } = record {
                    etcd.client.put(put.key, put.value, None).await?;
                }
            }
        }
        let (took, replayed) = (began.elapsed(), etcd.client.hash_kv(0).await?.hash());
        drop(etcd);
        let folded = self.etcd(Some(&self.path("folded"))).await?.client.hash_kv(0).await?.hash();
        ensure!(folded == replayed, "the folded history has the hash {folded}, and the replayed one {replayed}");
        Ok(took)
    }
}
