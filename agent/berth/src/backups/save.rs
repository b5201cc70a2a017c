//! Writes full snapshots. One counts only once its manifest is there, and that is written only after the whole stream
//! has been checked and stored.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use berth_backup::snapshot::{self, Digest, Encoder};
use berth_backup::{Auth, Error, Manifest, SnapshotName};
use berth_core::config::ClusterName;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{ClusterId, Fault, FaultKind, Identity, Size};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::thread::{self, Priority};
use super::{Store, StoreError, key_of};
use crate::bucket::Upload;

const PIECES_IN_FLIGHT: usize = 8;

/// What a manifest says of where its snapshot came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub cluster: ClusterName,
    pub identity: Identity,
    pub cluster_id: ClusterId,
    pub size: Size,
    pub etcd: EtcdVersion,
    pub term: u64,
    pub auth: Option<Auth>,
    /// Why it was taken, for people.
    pub reason: String,
}

impl Origin {
    /// The reason of the snapshot that a restore makes of a sealed volume. Its log may end in writes that were never
    /// committed.
    pub const END_OF_EPOCH: &str = "the end of the epoch";
}

/// Takes etcd's stream, trailer included. Dropped unfinished, it leaves nothing behind.
pub struct SnapshotUpload {
    store: Store,
    name: SnapshotName,
    encoder: Encoder,
    upload: Upload,
    patience: Duration,
}

impl SnapshotUpload {
    pub async fn write(&mut self, piece: &[u8]) -> Result<(), StoreError> {
        let compressed = self.encoder.push(piece).map_err(|error| StoreError::about("etcd's snapshot", error))?;
        let written = timeout(self.patience, self.upload.write(&compressed)).await;
        let stalled = |_| Fault::new(FaultKind::Undecided, "s3:PutObject", "it is too slow to keep etcd waiting");
        Ok(written.map_err(stalled)??)
    }

    pub async fn finish(mut self, origin: Origin) -> Result<Manifest, StoreError> {
        let (last, digest) = self.encoder.finish().map_err(|error| StoreError::about("etcd's snapshot", error))?;
        self.upload.write(&last).await?;
        self.upload.finish().await?;
        self.store.put_manifest(self.name, origin, digest).await
    }
}

impl Store {
    /// A write that waits longer than `patience` for S3 fails.
    pub fn start_snapshot(&self, name: SnapshotName, patience: Duration) -> Result<SnapshotUpload, StoreError> {
        let encoder = Encoder::new().map_err(|error| StoreError::about("etcd's snapshot", error))?;
        Ok(SnapshotUpload {
            store: self.clone(),
            upload: self.bucket.start_upload(&key_of(&name.blob())),
            name,
            encoder,
            patience,
        })
    }

    /// `file` is a snapshot, or the `member/snap/db` of a member that has stopped.
    pub async fn save_file(&self, file: &Path, name: SnapshotName, origin: Origin) -> Result<Manifest, StoreError> {
        let path = file.to_owned();
        let unpack = move |out: &mut Outgoing| {
            let file = File::open(path).map_err(|source| Error::Io { action: "open it", source })?;
            match file.metadata() {
                Ok(about) if about.len() % snapshot::SECTOR == 0 => snapshot::from_database(&file, out),
                _ => snapshot::import(file, out),
            }
        };
        let digest = self.upload_made(file.display().to_string(), &key_of(&name.blob()), unpack).await?;
        self.put_manifest(name, origin, digest).await
    }

    pub async fn delete_snapshot(&self, name: &SnapshotName) -> Result<(), Fault> {
        self.delete(&[name.manifest(), name.blob()]).await
    }

    async fn put_manifest(&self, name: SnapshotName, origin: Origin, digest: Digest) -> Result<Manifest, StoreError> {
        let manifest = Manifest {
            snapshot: name,
            cluster: origin.cluster.to_string(),
            identity: origin.identity.to_string(),
            cluster_id: origin.cluster_id.0,
            cluster_size: origin.size.count(),
            etcd_version: origin.etcd.to_string(),
            term: origin.term,
            reason: origin.reason,
            auth: origin.auth,
            digest,
        };
        let mut upload = self.bucket.start_upload(&key_of(&manifest.snapshot.manifest()));
        upload.write(&manifest.to_bytes()).await?;
        upload.finish().await?;
        Ok(manifest)
    }

    /// Stores, compressed, the plain snapshot that `unpack` makes of `what`.
    pub(super) async fn upload_made(
        &self,
        what: String,
        key: &str,
        unpack: impl FnOnce(&mut Outgoing) -> Result<u64, Error> + Send + 'static,
    ) -> Result<Digest, StoreError> {
        let (sender, mut pieces) = mpsc::channel(PIECES_IN_FLIGHT);
        let packed = thread::spawn(Priority::Usual, move || {
            let pack = || {
                let mut out = Outgoing { encoder: Encoder::new()?, sender };
                unpack(&mut out)?;
                out.encoder.finish()
            };
            pack().map_err(|error| StoreError::about(what, error))
        });
        let mut upload = self.bucket.start_upload(key);
        let send = async {
            while let Some(piece) = pieces.recv().await {
                upload.write(&piece).await?;
            }
            let (last, digest) = packed.await?;
            upload.write(&last).await?;
            Ok(digest)
        };
        match send.await {
            Ok(digest) => Ok(upload.finish().await.map(|()| digest)?),
            Err(error) => {
                upload.abort().await;
                Err(error)
            }
        }
    }
}

pub(super) struct Outgoing {
    encoder: Encoder,
    sender: mpsc::Sender<Vec<u8>>,
}

impl Write for Outgoing {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        let compressed = self.encoder.push(plain).map_err(io::Error::other)?;
        self.sender.blocking_send(compressed).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
