//! Fetching the etcd that the config names by its SHA-256, onto the root disk. From there it goes to a volume as the
//! host's own would.

mod archive;
mod kept;
mod origin;
mod pack;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_core::config::Config;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{Fault, FaultKind};
use berth_core::observe::HostEtcd;
use berth_core::software::{Digest, etcd_key};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use self::origin::Origin;
use super::programs::{Finder, version_of};
use super::worker::Worker;
use super::{FILE_DEADLINE, Paths, fault, files};
use crate::bucket::Bucket;

/// How long a look waits for the job. It is the planner's pace, so the job's end is noticed at once.
const LOOK_PATIENCE: Duration = Duration::from_secs(5);
const DOWNLOAD_DEADLINE: Duration = Duration::from_mins(15);
const UNPACK_DEADLINE: Duration = Duration::from_mins(5);
/// A bad archive costs a whole download each time, so the pause doubles from the first to the last of these.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
enum Setback {
    /// The origin has no such file.
    Absent(String),
    /// It has one, which will not do.
    Bad(String),
    /// This may pass by itself.
    Fault(Fault),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub struct Fetcher {
    job: Arc<Job>,
    state: Mutex<State>,
}

struct Job {
    version: EtcdVersion,
    digest: Digest,
    origin: Origin,
    /// Holds the download, and then a directory that is named by the digest.
    shelf: PathBuf,
    finder: Finder,
    worker: Worker,
}

#[derive(Default)]
struct State {
    running: Option<JoinHandle<Result<(), Setback>>>,
    /// Shown during the next try too, so that the reason for the wait stays the same.
    setback: Option<Setback>,
    pause: Duration,
    retry_at: Option<Instant>,
}

impl Fetcher {
    /// `None` if the config wants the host's etcd.
    pub fn new(config: &Config, paths: &Paths, bucket: Bucket) -> Option<Self> {
        let (version, digest) = config.etcd.version.zip(config.etcd.sha256)?;
        let origin = match &config.etcd.url {
            Some(url) => Origin::Url(url.clone()),
            None => Origin::Bucket { bucket, key: etcd_key(version, &digest) },
        };
        let shelf = paths.state.join("etcd");
        let job = Job { version, digest, origin, shelf, finder: Finder::default(), worker: Worker::default() };
        Some(Self { job: Arc::new(job), state: Mutex::default() })
    }

    /// Starts the job if it is due. It goes on between looks.
    pub async fn look(&self) -> Result<HostEtcd, Fault> {
        let mut state = self.state.lock().await;
        if state.running.is_none() {
            if let found @ HostEtcd::Found { .. } = self.job.unpacked().await? {
                return Ok(found);
            }
            if state.retry_at.is_none_or(|at| at <= Instant::now()) {
                state.running = Some(tokio::spawn(self.job.clone().run()));
            }
        }
        if let Some(running) = &mut state.running
            && let Ok(ended) = timeout(LOOK_PATIENCE, running).await
        {
            state.running = None;
            match ended.unwrap_or_else(|_| Err(Fault::new(FaultKind::Host, "fetching etcd", "it panicked").into())) {
                Ok(()) => {
                    *state = State::default();
                    return self.job.unpacked().await;
                }
                Err(setback) => state.suffer(setback),
            }
        }
        let version = self.job.version;
        match state.setback.clone() {
            None => Ok(HostEtcd::Fetching { version, from: self.job.origin.to_string() }),
            Some(Setback::Absent(cause) | Setback::Bad(cause)) => Ok(HostEtcd::Unfetched { version, cause }),
            Some(Setback::Fault(fault)) => Err(fault),
        }
    }
}

impl State {
    fn suffer(&mut self, setback: Setback) {
        if let Setback::Bad(_) = setback {
            self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.retry_at = Some(Instant::now() + self.pause);
        }
        // A member whose volume has its etcd never waits for this, so only the log would tell.
        if let Setback::Absent(cause) | Setback::Bad(cause) = &setback
            && self.setback.as_ref() != Some(&setback)
        {
            warn!("a new volume would get no etcd: {cause}");
        }
        self.setback = Some(setback);
    }
}

impl Job {
    fn directory(&self) -> PathBuf {
        self.shelf.join(self.digest.to_string())
    }

    async fn unpacked(&self) -> Result<HostEtcd, Fault> {
        self.finder.find(Some(&self.directory())).await.map_err(fault("running `etcd --version`"))
    }

    async fn run(self: Arc<Self>) -> Result<(), Setback> {
        let failed = || fault(format!("keeping etcd in {}", self.shelf.display()));
        let (shelf, download) = (self.shelf.clone(), self.shelf.join("download"));
        let clear = move || {
            files::if_present(fs::remove_dir_all(&shelf))?;
            Ok(files::ensure_directory(&shelf, 0o700)?)
        };
        self.worker.run(FILE_DEADLINE, clear).await.map_err(failed())?;

        let overdue = |_| self.origin.fault(FaultKind::Undecided, "the download is too slow");
        timeout(DOWNLOAD_DEADLINE, self.origin.download(&download)).await.map_err(overdue)??;

        let job = self.clone();
        let unpack = move || {
            let verdict = archive::unpack(&download, job.digest, job.version, &job.directory(), version_of);
            fs::remove_file(&download)?;
            verdict
        };
        match self.worker.run(UNPACK_DEADLINE, unpack).await.map_err(|error| error.downcast::<archive::Unfit>()) {
            Ok(()) => {
                info!("fetched etcd {} from {}", self.version, self.origin);
                Ok(())
            }
            Err(Ok(unfit)) => Err(Setback::Bad(format!("{} {unfit}; {}", self.origin, unfit.way_out()))),
            Err(Err(error)) => Err(failed()(error).into()),
        }
    }
}
