//! One look at all that is left of a cluster, which may have lost even its record.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use berth_backup::Manifest;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{BerthName, ClusterId, Epoch, Identity, Report, Size};
use berth_core::observe::{Backups, BucketRecord, Volume};
use berth_core::prospects::{Prospects, is_sealed_now};
use berth_core::record::{Record, Versions};

use crate::backups::{Store, record_epoch};
use crate::cli::status::Look;
use crate::cli::target::Target;

pub struct Scene {
    pub record: Arc<Record>,
    /// Otherwise the record is a draft.
    pub is_recorded: bool,
    /// Of the instances that hold a volume now.
    pub reports: Vec<Arc<Report>>,
    pub volumes: Vec<Volume>,
    pub backups: Backups,
    pub look: Look,
}

/// Whose data a backup or a volume holds.
struct Lineage {
    identity: Identity,
    epoch: Epoch,
    cluster_id: ClusterId,
    size: Size,
}

impl Scene {
    pub async fn take(target: &Target, store: &Store) -> Result<Self> {
        let (look, catalog) = tokio::try_join!(Look::at(target), store.catalog())?;
        let newest = store.newest(&catalog).await?;
        let backups = Backups { newest: newest.as_ref().map(Into::into), highest_revision: catalog.highest_revision() };
        let stored = match &look.record {
            BucketRecord::Present { record, .. } => Some(record.clone()),
            BucketRecord::Absent { .. } => None,
            BucketRecord::Unreadable(bad) => bail!("cannot use the record in {}: {bad}", target.bucket.url()),
        };
        let current: Vec<_> =
            stored.iter().flat_map(|it| it.berths.values()).filter_map(|it| it.volume.clone()).collect();
        let volumes = target.account().volumes(&current).await?;
        // A dead holder's last report stays fresh for a while.
        let holds = |report: &Report| {
            volumes.iter().any(|it| Some(&it.id) == report.volume.as_ref() && it.holder() == Some(&report.instance))
        };
        let reports: Vec<_> = (look.reports(&BTreeSet::new()).into_iter())
            .filter(|aged| {
                (aged.is_fresh() && holds(&aged.report))
                    || stored.as_ref().is_some_and(|it| is_sealed_now(it, &aged.report))
            })
            .map(|aged| aged.report)
            .collect();
        let is_recorded = stored.is_some();
        let record = match stored {
            Some(record) => record,
            None => Arc::new(draft(target, newest.map(|it| it.manifest), &reports)?),
        };
        Ok(Self { record, is_recorded, reports, volumes, backups, look })
    }

    pub fn prospects(&self, given_up: &[BerthName]) -> Prospects<'_> {
        Prospects::new(&self.record, &self.volumes, &Vec::from_iter(self.reports.iter().map(Arc::as_ref)), given_up)
    }

    /// What a new epoch would start on, if that is known.
    pub fn etcd(&self) -> Option<EtcdVersion> {
        let running = self.reports.iter().filter_map(|report| Some(report.member.as_ref()?.etcd));
        self.record.etcd.as_ref().map(Versions::needed).or(running.min())
    }

    /// A report from a member with quorum, which alone lists its peers.
    pub fn proof_of_quorum(&self) -> Option<&Report> {
        self.reports.iter().map(Arc::as_ref).find(|report| !report.peers.is_empty())
    }

    /// An agent from before there were backups would never seal its member.
    pub fn ensure_agents_can_recover(&self, given_up: &[BerthName]) -> Result<()> {
        let is_old =
            |it: &&Arc<Report>| it.backup.is_none() && it.berth.is_some_and(|berth| !given_up.contains(&berth));
        match self.reports.iter().find(is_old) {
            Some(old) => {
                bail!("{} runs an agent that cannot restore; bring it up to date, as by `berth deploy`", old.instance)
            }
            None => Ok(()),
        }
    }
}

fn draft(target: &Target, newest: Option<Manifest>, reports: &[Arc<Report>]) -> Result<Record> {
    let on_volumes = reports.iter().filter_map(|report| {
        let (volume, size) = (report.data.as_ref()?, Size::fitting(report.berth?));
        let (identity, epoch) = (volume.identity.clone(), volume.epoch.clone());
        Some(Lineage { identity, epoch, cluster_id: volume.data()?.cluster_id, size })
    });
    let in_backups = newest.map(|manifest| Lineage {
        identity: manifest.identity.into(),
        epoch: record_epoch(&manifest.snapshot.epoch),
        cluster_id: ClusterId(manifest.cluster_id),
        size: Size::try_from(manifest.cluster_size).unwrap_or(Size::SMALLEST),
    });
    let found: Vec<_> = on_volumes.chain(in_backups).collect();
    let url = target.bucket.url();
    let latest = found.iter().max_by_key(|it| it.epoch.number).with_context(|| {
        format!(
            "{url} has no record and no backup, and no holder reports data; check the cluster's name and the prefix"
        )
    })?;
    ensure!(
        found.iter().all(|it| it.identity == latest.identity),
        "{url} has no record, and the backups and the volumes are not all of one cluster; remove the berth tags from \
         the volumes that are not wanted"
    );
    let size = found.iter().map(|it| it.size).fold(latest.size, Size::max);
    Ok(Record::bare(target.cluster.clone(), latest.identity.clone(), latest.epoch.clone(), latest.cluster_id, size))
}
