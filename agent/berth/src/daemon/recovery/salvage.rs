//! Gets a database out of a stopped member's data, with every write that only its log has.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use berth_backup::SnapshotName;
use berth_core::model::Epoch;
use jiff::Timestamp;

use super::Job;
use crate::backups::{Origin, backup_epoch};
use crate::scratch::{Programs, Start, on_thread};

/// A bare database, without a snapshot's trailer.
pub struct Salvaged {
    pub database: PathBuf,
    pub revision: i64,
}

impl Job<'_> {
    pub async fn salvage(&self, programs: &Programs) -> Result<Salvaged> {
        let (copy, database) = (self.workshop.directory.join("copy"), self.workshop.directory.join("salvaged"));
        self.ensure_room(self.workshop.database_bytes).await?;
        self.machine.salvage(copy.clone()).await?.map_err(|what| anyhow!("the volume's data is damaged: {what}"))?;
        let etcd = programs.start(&copy, Start::ForceNewCluster).await.context("the volume's data does not open")?;
        let answered = etcd.revision;
        etcd.stop().await?;
        on_thread(move || {
            fs::rename(copy.join("member/snap/db"), &database)?;
            fs::remove_dir_all(&copy)?;
            // A lease may have expired since etcd answered. Only a format that is not known has to go by that answer.
            let revision = berth_backup::inspect(&File::open(&database)?).map_or(answered, |found| found.revision);
            Ok(Salvaged { database, revision })
        })
        .await
    }

    pub async fn back_up(&self, epoch: &Epoch, origin: Origin) -> Result<()> {
        let Salvaged { database, revision } = self.salvage(&self.etcd.programs).await?;
        let name = SnapshotName::new(backup_epoch(epoch), revision, revision, Timestamp::now());
        self.store.save_file(&database, name, origin).await?;
        Ok(())
    }
}
