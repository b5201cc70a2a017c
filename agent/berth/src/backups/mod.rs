//! The cluster's backups in its bucket, for the daemon and the commands alike. `berth_backup` knows their formats.

mod condemn;
mod error;
mod imports;
mod materialize;
mod mirror;
mod resolve;
mod save;
mod thread;
mod tidy;

use std::collections::BTreeMap;

use berth_backup::{Catalog, Epoch, Manifest, Name, Proof, ProofName, SegmentName, SnapshotName};
use berth_core::model::{self, Fault};
use prost::bytes::Bytes;

pub use error::{Damage, StoreError, is_locked};
pub use materialize::{Materialized, Progress, Recipe};
pub use mirror::Mirror;
pub use resolve::{Newest, Wanted};
pub use save::{Origin, SnapshotUpload};

use crate::bucket::{Bucket, Download};

const FOLDER: &str = crate::bucket::BACKUPS;
/// Far more than a manifest or a proof's note.
const DOCUMENT_BYTES_MAX: usize = 64 << 10;

/// Clones share connections. It writes with the KMS key of [`Bucket::encrypting`].
#[derive(Clone)]
pub struct Store {
    bucket: Bucket,
}

/// The size of each object under `backups/`, by its name.
#[derive(Clone, Debug, Default)]
pub struct Listing(BTreeMap<String, u64>);

impl Listing {
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.0.iter().map(|(name, size)| (name, *size)))
    }

    fn has(&self, name: &Name) -> bool {
        self.0.contains_key(&name.to_string())
    }

    fn add(&mut self, name: &Name, size: u64) {
        self.0.insert(name.to_string(), size);
    }

    fn remove(&mut self, name: &Name) {
        self.0.remove(&name.to_string());
    }
}

pub fn backup_epoch(epoch: &model::Epoch) -> Epoch {
    Epoch { number: epoch.number, token: epoch.token.to_string() }
}

pub fn record_epoch(epoch: &Epoch) -> model::Epoch {
    model::Epoch { number: epoch.number, token: epoch.token.as_str().into() }
}

fn key_of(name: &Name) -> String {
    format!("{FOLDER}{name}")
}

impl Store {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket }
    }

    /// An `s3://` URL that ends with a slash.
    pub fn url(&self) -> String {
        self.bucket.url_of(FOLDER)
    }

    pub async fn listing(&self) -> Result<Listing, Fault> {
        let (listed, _) = self.bucket.list_many(FOLDER).await?;
        let names = listed.iter().filter_map(|it| Some((it.key.strip_prefix(FOLDER)?.to_owned(), it.bytes)));
        Ok(Listing(names.collect()))
    }

    pub async fn catalog(&self) -> Result<Catalog, Fault> {
        Ok(self.listing().await?.catalog())
    }

    pub async fn manifest(&self, snapshot: &SnapshotName) -> Result<Manifest, StoreError> {
        let name = snapshot.manifest();
        let bytes = self.open(&name).await?.whole(DOCUMENT_BYTES_MAX).await?;
        Manifest::parse(&bytes, snapshot).map_err(|error| StoreError::reading(&name, error))
    }

    pub async fn proof(&self, proof: &ProofName) -> Result<Proof, StoreError> {
        let name = Name::Proof(proof.clone());
        let bytes = self.open(&name).await?.whole(DOCUMENT_BYTES_MAX).await?;
        Proof::parse(&bytes, proof).map_err(|error| StoreError::reading(&name, error))
    }

    pub async fn put_proof(&self, proof: &Proof) -> Result<(), Fault> {
        self.bucket.create(&key_of(&Name::Proof(proof.name.clone())), proof.to_bytes()).await
    }

    pub async fn put_segment(&self, name: &SegmentName, bytes: impl Into<Bytes>) -> Result<(), Fault> {
        self.bucket.create(&key_of(&Name::Segment(name.clone())), bytes).await
    }

    async fn open(&self, name: &Name) -> Result<Download, StoreError> {
        self.bucket.download(&key_of(name)).await?.ok_or_else(|| StoreError::Gone(Box::new(name.clone())))
    }
}
