//! Makes the data directory of a new epoch's first member, and has real etcd judge it.

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use berth_backup::{Error, History, Options, fold};
use berth_core::config::format_size;
use berth_core::model::{BackupPoint, DataSource, Staged, Staging, Stored};

use super::Job;
use crate::backups::{Recipe, StoreError, Wanted, backup_epoch};
use crate::scratch::{NewMember, Restore, Start, on_thread};

/// Two files of a write-ahead log for the scratch etcd, and two for the member that may be running beside it.
const SPARE_BYTES: u64 = 256_000_000;
const MAKE_ROOM: &str = "delete what is under aside/ on the volume, or enlarge it";

/// What etcd's tool is to restore.
struct Source {
    file: PathBuf,
    /// The last revision of a file that was folded, and so is bumped and free of alarms already.
    folded: Option<i64>,
    has_trailer: bool,
}

impl Job<'_> {
    pub async fn stage(&self, staging: Staging) -> Result<Staged> {
        let first = staging.first_revision;
        let Source { file, folded, has_trailer } = self.source(&staging.from, first).await?;
        let (revision, bump) = match folded {
            Some(revision) => (revision, None),
            None => {
                let revision = self.programs.revision_of(&file).await?;
                let by = u64::try_from(first - revision).ok().filter(|by| *by > 0);
                (revision, Some(by.context("the snapshot's revision is higher than it was said to be")?))
            }
        };
        let measured = file.clone();
        let db_bytes = on_thread(move || Ok(fs::metadata(measured)?.len())).await?;
        // The cluster's own data has lived within the quota, or is better back with an alarm than not at all.
        let quota = self.config.etcd.quota;
        ensure!(
            db_bytes < quota || !matches!(staging.from, DataSource::Import { .. }),
            "the snapshot's data takes {}, so etcd would refuse every write; raise etcd.quota from {}",
            format_size(db_bytes),
            format_size(quota)
        );
        self.ensure_room(db_bytes)
            .await
            .with_context(|| format!("revision {revision} can be restored only with more room"))?;

        let (data, token) = (self.workshop.staged_data.clone(), staging.epoch.token.to_string());
        let member = NewMember { name: staging.berth.to_string(), peer_url: staging.host.peer_url(self.config), token };
        self.programs.restore(Restore { file, data: data.clone(), member, bump, has_trailer }).await?;
        let etcd = self.programs.start(&data, Start::Alone).await?;
        ensure!(etcd.revision >= first, "etcd opened the restored data at revision {}, not {first}", etcd.revision);
        etcd.disarm_alarms().await?;
        let (cluster_id, member) = (etcd.cluster_id, etcd.member_id);
        etcd.stop().await?;
        Ok(Staged { format: Staged::FORMAT, staging, cluster_id, member, revision, db_bytes })
    }

    async fn source(&self, from: &DataSource, first: i64) -> Result<Source> {
        match from {
            DataSource::Backup(point) => self.fold_backup(point, first).await,
            DataSource::Import { name, bytes } => {
                let file = self.workshop.directory.join("import");
                self.ensure_room(bytes.saturating_mul(2)).await?;
                self.store.fetch_import(name, &file, *bytes, drop).await?;
                fold_file(Source { file, folded: None, has_trailer: true }, first).await
            }
            DataSource::Volume { unless_behind } => {
                let salvaged = self.salvage().await?;
                if let Some(point) = unless_behind.as_ref().filter(|point| salvaged.revision < point.revision) {
                    on_thread(move || Ok(fs::remove_file(salvaged.database)?)).await?;
                    return self.fold_backup(point, first).await;
                }
                fold_file(Source { file: salvaged.database, folded: None, has_trailer: false }, first).await
            }
        }
    }

    async fn fold_backup(&self, point: &BackupPoint, first: i64) -> Result<Source> {
        let wanted =
            Wanted::PointAsOf(backup_epoch(&point.epoch), point.revision, point.as_of.unwrap_or(jiff::Timestamp::MAX));
        let file = self.workshop.directory.join("folded");
        let recipe =
            Recipe { history: History::Bump(first), drop_alarms: true, in_background: false, spare_bytes: SPARE_BYTES };
        match self.store.materialize(&wanted, &file, recipe, drop).await {
            Ok(made) => Ok(Source { file, folded: made.folded.map(|folded| folded.revision), has_trailer: true }),
            Err(error @ StoreError::NoRoom { .. }) => {
                bail!("revision {} can be restored only with more room: {error}; {MAKE_ROOM}", point.revision)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A full volume would stop the member that still serves from it.
    pub async fn ensure_room(&self, bytes: u64) -> Result<()> {
        let (free, needed) = (self.machine.free_bytes().await?, bytes.saturating_add(SPARE_BYTES));
        let (has, needs) = (format_size(free), format_size(needed));
        ensure!(free >= needed, "the volume has {has} free, and needs {needs}; {MAKE_ROOM}");
        Ok(())
    }
}

/// A storage format that is not known is left to etcd's own tool.
async fn fold_file(source: Source, first: i64) -> Result<Source> {
    // The thread learns that this future was dropped when the receiver goes.
    let (awaited, _receiver) = tokio::sync::oneshot::channel::<()>();
    let go_on = move |_| if awaited.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    on_thread(move || {
        let file = source.file.with_file_name("folded");
        let options = Options { until: None, history: History::Bump(first), drop_alarms: true };
        match fold(&source.file, &[], &file, &options, go_on) {
            Err(Error::UnknownStorage(_)) => Ok(source),
            folded => {
                let revision = folded.context("cannot use the database")?.revision;
                fs::remove_file(&source.file)?;
                Ok(Source { file, folded: Some(revision), has_trailer: true })
            }
        }
    })
    .await
}
