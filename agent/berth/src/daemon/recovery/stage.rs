//! Makes the data directory of a new epoch's first member, and has real etcd judge it.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_backup::{Error, History, Options, fold};
use berth_core::config::format_size;
use berth_core::model::{BackupPoint, DataSource, Staged, Staging, Stored};

use super::Job;
use super::salvage::Salvaged;
use crate::backups::{Recipe, StoreError, Wanted, backup_epoch};
use crate::scratch::{NewMember, Programs, Release, Restore, Start, on_thread};

/// Two files of a write-ahead log for the scratch etcd, and two for the member that may be running beside it.
const SPARE_BYTES: u64 = 256_000_000;
const MAKE_ROOM: &str = "delete what is under aside/ on the volume, or enlarge it";

/// What etcd's tool is to restore.
struct Source {
    file: PathBuf,
    /// Its last revision, if nothing is left for the tool to bump.
    ready: Option<i64>,
    has_trailer: bool,
}

impl Job<'_> {
    pub async fn stage(&self, staging: Staging) -> Result<Staged> {
        let reader = match staging.source_etcd {
            Some(version) => Release { version, programs: self.machine.programs_on_volume(version)? },
            None => self.etcd.clone(),
        };
        let Source { file, ready, has_trailer } = self.source(&staging, &reader).await?;
        let (revision, bump) = match ready {
            Some(revision) => (revision, None),
            None => bump_by_tool(&reader.programs, &file, staging.first_revision).await?,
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
        reader.restore_for(&self.etcd, Restore { file, data: data.clone(), member, bump, has_trailer }).await?;
        let etcd = self.etcd.programs.start(&data, Start::Alone).await?;
        let first = staging.first_revision.unwrap_or(revision);
        ensure!(etcd.revision >= first, "etcd opened the restored data at revision {}, not {first}", etcd.revision);
        etcd.disarm_alarms().await?;
        let (cluster_id, member) = (etcd.cluster_id, etcd.member_id);
        etcd.stop().await?;
        Ok(Staged { format: Staged::FORMAT, staging, cluster_id, member, revision, db_bytes })
    }

    /// `reader` opens the volume's own data.
    async fn source(&self, staging: &Staging, reader: &Release) -> Result<Source> {
        let history = staging.first_revision.map_or(History::Keep, History::Bump);
        match &staging.from {
            DataSource::Backup(point) => self.fold_backup(point, history).await,
            DataSource::Import { name, bytes } => {
                let file = self.workshop.directory.join("import");
                self.ensure_room(bytes.saturating_mul(2)).await?;
                self.store.fetch_import(name, &file, *bytes, drop).await?;
                fold_file(Source { file, ready: None, has_trailer: true }, history).await
            }
            DataSource::Volume { unless_behind } => {
                let Salvaged { database: file, revision } = self.salvage(&reader.programs).await?;
                if let Some(point) = unless_behind.as_ref().filter(|point| revision < point.revision) {
                    on_thread(move || Ok(fs::remove_file(file)?)).await?;
                    return self.fold_backup(point, history).await;
                }
                // Writes wait for this. Without a bump, folding would only drop the old members, as 3.5's tool does.
                if history == History::Keep && reader.version.max(self.etcd.version).series() >= (3, 5) {
                    return Ok(Source { file, ready: Some(revision), has_trailer: false });
                }
                fold_file(Source { file, ready: None, has_trailer: false }, history).await
            }
        }
    }

    async fn fold_backup(&self, point: &BackupPoint, history: History) -> Result<Source> {
        let wanted =
            Wanted::PointAsOf(backup_epoch(&point.epoch), point.revision, point.as_of.unwrap_or(jiff::Timestamp::MAX));
        let file = self.workshop.directory.join("folded");
        let recipe = Recipe { history, drop_alarms: true, in_background: false, spare_bytes: SPARE_BYTES };
        match self.store.materialize(&wanted, &file, recipe, drop).await {
            Ok(made) => Ok(Source { file, ready: made.folded.map(|folded| folded.revision), has_trailer: true }),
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

/// The file's last revision, and what the tool must add to reach `first`.
async fn bump_by_tool(programs: &Programs, file: &Path, first: Option<i64>) -> Result<(i64, Option<u64>)> {
    let revision = programs.revision_of(file).await?;
    let Some(first) = first else { return Ok((revision, None)) };
    let by = u64::try_from(first - revision).ok().filter(|by| *by > 0);
    Ok((revision, Some(by.context("the snapshot's revision is higher than it was said to be")?)))
}

/// A storage format that is not known is left to etcd's own tool.
async fn fold_file(source: Source, history: History) -> Result<Source> {
    // The thread learns that this future was dropped when the receiver goes.
    let (awaited, _receiver) = tokio::sync::oneshot::channel::<()>();
    let go_on = move |_| if awaited.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    on_thread(move || {
        let file = source.file.with_file_name("folded");
        let options = Options { until: None, history, drop_alarms: true };
        match fold(&source.file, &[], &file, &options, go_on) {
            Err(Error::UnknownStorage(_)) => Ok(source),
            folded => {
                let revision = folded.context("cannot use the database")?.revision;
                fs::remove_file(&source.file)?;
                Ok(Source { file, ready: Some(revision), has_trailer: true })
            }
        }
    })
    .await
}
