//! Snapshot files that an operator brings. They wait under `imports/` until the founder has read them.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use berth_backup::Error;
use berth_backup::snapshot::{self, Digest};
use berth_core::model::{Fault, Token};

use super::materialize::{MADE, close, create, ensure_room, workshop_beside};
use super::thread::{Priority, read_on_thread};
use super::{Progress, Store, StoreError};

const FOLDER: &str = crate::bucket::IMPORTS;
const SUFFIX: &str = ".db.zst";
/// An upload's time is that of its start, and the request that names it comes after its end.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

fn key_of(id: &Token) -> String {
    format!("{FOLDER}{id}{SUFFIX}")
}

impl Store {
    /// `file` is a snapshot, plain or compressed with zstd. Nothing is stored unless all of it is sound.
    pub async fn put_import(
        &self,
        id: &Token,
        mut file: File,
        progress: impl Fn(Progress) + Send + 'static,
    ) -> Result<Digest, StoreError> {
        let unpack = move |out: &mut _| {
            file.rewind().map_err(|source| Error::Io { action: "read it", source })?;
            let total = file.metadata().map_or(0, |about| about.len());
            snapshot::import(Counted { file, done: 0, tell: |done| progress(Progress::Uploading { done, total }) }, out)
        };
        self.keyed_as_the_backups().await?.upload_made("the snapshot".into(), &key_of(id), unpack).await
    }

    /// Writes the plain snapshot, as `materialize` does. `bytes_needed` must be free beside `out`.
    pub async fn fetch_import(
        &self,
        id: &Token,
        out: &Path,
        bytes_needed: u64,
        downloaded: impl Fn(u64),
    ) -> Result<(), StoreError> {
        let url = self.bucket.url_of(&key_of(id));
        let download = self.bucket.download(&key_of(id)).await?;
        let download = download.ok_or_else(|| StoreError::Refused(format!("{url} is not there; upload it again")))?;
        let workshop = workshop_beside(out).await?;
        ensure_room(workshop.path(), bytes_needed).await?;
        let (path, done) = (workshop.path().join(MADE), AtomicU64::new(0));
        let unpack = move |stored| {
            let file = create(&path)?;
            snapshot::import(stored, &file).map_err(|error| StoreError::about(url, error))?;
            file.sync_all().map_err(StoreError::on_disk("writing", &path))
        };
        let count = |bytes| downloaded(done.fetch_add(bytes, Ordering::Relaxed) + bytes);
        read_on_thread(Priority::Usual, download, count, unpack).await?;
        close(workshop, Some(out)).await
    }

    /// Only while no request runs, since one may name any of them.
    pub async fn sweep_imports(&self) -> Result<(), Fault> {
        let (listed, now) = self.bucket.list_many(FOLDER).await?;
        for import in listed {
            let id = import.key.strip_prefix(FOLDER).and_then(|name| name.strip_suffix(SUFFIX));
            let is_ours = id.is_some_and(|id| id.len() >= 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
            if is_ours && import.modified.checked_add(ABANDONED_AFTER).is_ok_and(|limit| limit < now) {
                self.bucket.delete_one(&import.key).await?;
            }
        }
        Ok(())
    }

    /// A command seldom has the agents' config, and an import deserves the key that the backups have.
    async fn keyed_as_the_backups(&self) -> Result<Self, StoreError> {
        let newest = if self.bucket.has_kms_key() { None } else { self.catalog().await?.furthest() };
        let Some(chain) = newest else { return Ok(self.clone()) };
        let manifest = self.open(&chain.snapshot.name.manifest()).await?;
        Ok(Self::new(self.bucket.clone().encrypting(manifest.kms_key())))
    }
}

struct Counted<F> {
    file: File,
    done: u64,
    tell: F,
}

impl<F: Fn(u64)> Read for Counted<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        (self.tell)(self.done);
        Ok(count)
    }
}
