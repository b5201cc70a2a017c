//! Makes an ordinary snapshot file of a point in the backups.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use berth_backup::{Chain, Error, Folded, History, Manifest, Name, Options, Point, SegmentName, fold, snapshot};
use futures::{StreamExt, TryStreamExt, stream};
use nix::sys::statvfs::statvfs;
use tempfile::TempDir;

use super::resolve::Search;
use super::thread::{self, Priority, read_on_thread};
use super::{Damage, Store, StoreError, Wanted};

const DOWNLOADS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Recipe {
    pub history: History,
    pub drop_alarms: bool,
    /// Work at the lowest priority, beside a member.
    pub in_background: bool,
    /// How many bytes of the disk must stay free.
    pub spare_bytes: u64,
}

/// Each begins again when a damaged object makes another chain necessary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Downloading { done: u64, total: u64 },
    Folding { done: u64, total: u64 },
    Uploading { done: u64, total: u64 },
}

#[derive(Clone, Debug)]
pub struct Materialized {
    pub chain: Chain,
    pub manifest: Manifest,
    /// `None` when etcd's storage format is unknown. The file is then the full snapshot as it was taken, of a revision
    /// within the bounds of its name, and the recipe has not been applied.
    pub folded: Option<Folded>,
    /// What had to be passed over.
    pub damaged: Vec<Damage>,
}

impl Materialized {
    pub fn revision(&self) -> i64 {
        self.folded.map_or(self.chain.snapshot.name.lower, |folded| folded.revision)
    }
}

type Teller = Arc<dyn Fn(Progress) + Send + Sync>;

/// One try at one chain.
struct Attempt<'a> {
    store: &'a Store,
    chain: &'a Chain,
    recipe: Recipe,
    directory: &'a Path,
    tell: &'a Teller,
    downloaded: AtomicU64,
}

enum Outcome {
    Made(Box<Manifest>, Option<Folded>),
    UnknownStorage(Error),
    /// The snapshot is sound, and cannot be wound back so far.
    TooLate,
}

impl Store {
    /// `out` appears whole or not at all, readable by its owner alone. The work is done in a temporary folder beside
    /// it. Dropping the future ends the work and removes that folder.
    pub async fn materialize(
        &self,
        wanted: &Wanted,
        out: &Path,
        recipe: Recipe,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Materialized, StoreError> {
        let (tell, mut wanted): (Teller, _) = (Arc::new(progress), wanted.clone());
        let mut search = Search::new(self, self.catalog().await?);
        loop {
            let chain = search.chain(&wanted).await?;
            let workshop = workshop_beside(out).await?;
            let directory = workshop.path();
            let attempt = Attempt { store: self, chain: &chain, recipe, directory, tell: &tell, downloaded: 0.into() };
            let outcome = attempt.run().await;
            close(workshop, matches!(outcome, Ok(Outcome::Made(..))).then_some(out)).await?;
            match outcome {
                Ok(Outcome::Made(manifest, folded)) => {
                    return Ok(Materialized { chain, manifest: *manifest, folded, damaged: search.damaged });
                }
                Ok(Outcome::UnknownStorage(error)) => {
                    let Point { epoch, revision, .. } = &chain.point;
                    search.catalog = search.catalog.snapshots_only();
                    if wanted == Wanted::Furthest {
                        continue;
                    }
                    // A snapshot that was taken under writes is the last choice for its own revision, but it will do.
                    if let Err(why) = search.catalog.only(|other| other == epoch).to_revision(*revision) {
                        let nearest = why.nearest().map(|nearest| format!("; the nearest is that of {nearest}"));
                        return Err(StoreError::Refused(format!("{error}{}", nearest.unwrap_or_default())));
                    }
                    if !matches!(wanted, Wanted::PointAsOf(..)) {
                        wanted = Wanted::Point(epoch.clone(), *revision);
                    }
                }
                Ok(Outcome::TooLate) => search.exclude(chain.snapshot.name.blob()),
                Err(error) => search.learn(error).await?,
            }
        }
    }
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Outcome, StoreError> {
        let manifest = Box::new(self.store.manifest(&self.chain.snapshot.name).await?);
        let needed = self.chain.space_needed(manifest.digest.size).saturating_add(self.recipe.spare_bytes);
        ensure_room(self.directory, needed).await?;

        let segments = stream::iter(0..self.chain.segments.len()).map(|number| self.fetch_segment(number));
        let segments = segments.buffered(DOWNLOADS_AT_ONCE).try_collect::<Vec<_>>();
        let (base, segments) = futures::try_join!(self.fetch_snapshot(&manifest), segments)?;

        let Recipe { history, drop_alarms, .. } = self.recipe;
        let (options, out) = (Options { until: self.chain.until, history, drop_alarms }, self.directory.join(MADE));
        let (name, tell) = (self.chain.snapshot.name.blob(), self.tell.clone());
        // After a switch, only the history in this one snapshot may have such a revision.
        let is_between_epochs = self.chain.point.revision < self.chain.snapshot.name.lower;
        // The thread learns that this future was dropped when the receiver goes.
        let (awaited, _receiver) = tokio::sync::oneshot::channel::<()>();
        let work = move || {
            let report = |berth_backup::Progress { done, total }| {
                tell(Progress::Folding { done, total });
                if awaited.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            match fold(&base, &segments, &out, &options, report) {
                Ok(folded) => Ok(Outcome::Made(manifest, Some(folded))),
                Err(error @ (Error::UnknownStorage(_) | Error::Compacted { .. })) if is_between_epochs => {
                    Err(StoreError::Refused(format!("it lies between two epochs, in no log, and {error}")))
                }
                Err(Error::UnknownStorage(_)) if segments.is_empty() => {
                    let kept =
                        File::open(&base).and_then(|file| file.sync_all()).and_then(|()| fs::rename(&base, &out));
                    kept.map(|()| Outcome::Made(manifest, None)).map_err(StoreError::on_disk("writing", &out))
                }
                Err(error @ Error::UnknownStorage(_)) => Ok(Outcome::UnknownStorage(error)),
                Err(Error::Compacted { .. }) => Ok(Outcome::TooLate),
                Err(error) => Err(StoreError::reading(&name, error)),
            }
        };
        thread::spawn(self.priority(), work).await
    }

    async fn fetch_snapshot(&self, manifest: &Manifest) -> Result<PathBuf, StoreError> {
        let (name, digest, path) = (manifest.snapshot.blob(), manifest.digest.clone(), self.directory.join("base"));
        let download = self.store.open(&name).await?;
        let decode = move |stored| {
            let decoded = snapshot::decode(stored, &digest, create(&path)?);
            decoded.map(|()| path).map_err(|error| StoreError::reading(&name, error))
        };
        read_on_thread(self.priority(), download, |bytes| self.count(bytes), decode).await
    }

    async fn fetch_segment(&self, number: usize) -> Result<(SegmentName, PathBuf), StoreError> {
        let (name, path) = (self.chain.segments[number].name.clone(), self.directory.join(number.to_string()));
        let download = self.store.open(&Name::Segment(name.clone())).await?;
        let keep = move |mut stored| {
            let mut file = BufWriter::new(create(&path)?);
            let written = io::copy(&mut stored, &mut file).and_then(|_| io::Write::flush(&mut file));
            written.map_err(StoreError::on_disk("writing", &path)).map(|()| (name, path))
        };
        read_on_thread(self.priority(), download, |bytes| self.count(bytes), keep).await
    }

    fn count(&self, bytes: u64) {
        let done = self.downloaded.fetch_add(bytes, Ordering::Relaxed) + bytes;
        (self.tell)(Progress::Downloading { done, total: self.chain.stored_size() });
    }

    fn priority(&self) -> Priority {
        if self.recipe.in_background { Priority::Low } else { Priority::Usual }
    }
}

/// The file in a workshop that becomes the result.
pub(super) const MADE: &str = "made";

pub(super) fn create(path: &Path) -> Result<File, StoreError> {
    File::options().write(true).create_new(true).mode(0o600).open(path).map_err(StoreError::on_disk("creating", path))
}

pub(super) async fn workshop_beside(out: &Path) -> Result<TempDir, StoreError> {
    let parent = out.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned();
    thread::spawn(Priority::Usual, move || {
        let made = tempfile::Builder::new().prefix(".berth-").tempdir_in(&parent);
        made.map_err(StoreError::on_disk("writing in", &parent))
    })
    .await
}

/// Removes the workshop, after moving its result to `out` if that is given.
pub(super) async fn close(workshop: TempDir, out: Option<&Path>) -> Result<(), StoreError> {
    let out = out.map(Path::to_owned);
    thread::spawn(Priority::Usual, move || {
        let Some(out) = out else { return Ok(()) };
        fs::rename(workshop.path().join(MADE), &out).map_err(StoreError::on_disk("writing", &out))
    })
    .await
}

pub(super) async fn ensure_room(workshop: &Path, needed: u64) -> Result<(), StoreError> {
    let directory = workshop.parent().unwrap_or(workshop).to_owned();
    thread::spawn(Priority::Usual, move || {
        let disk = statvfs(&directory).map_err(|errno| StoreError::on_disk("measuring", &directory)(errno.into()))?;
        let free = disk.blocks_available().saturating_mul(disk.fragment_size());
        if free < needed { Err(StoreError::NoRoom { directory, needed, free }) } else { Ok(()) }
    })
    .await
}
