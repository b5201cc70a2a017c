//! Carries out a recovery's steps, which take the volume, the backups and a scratch etcd together.

mod salvage;
mod stage;

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use berth_backup::Chain;
use berth_core::config::Config;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{Fault, FaultKind, Staged};
use berth_core::observe::{Backups, DiskHealth, NewestBackup};
use berth_core::step::{Done, Outcome, RecoveryStep};
use tokio::sync::Notify;

use crate::backups::{Origin, Store, StoreError};
use crate::host::{Machine, Owner, Workshop};
use crate::scratch::{Programs, Release};

pub struct Recoverer {
    config: Arc<Config>,
    machine: Machine,
    store: Store,
    etcd_owner: Owner,
    unmounting: Notify,
    /// Learning this reads a segment, and the answer changes only with the chain.
    newest: Mutex<Option<(Option<Chain>, Option<NewestBackup>)>>,
}

/// What one long step works with.
struct Job<'a> {
    config: &'a Config,
    machine: &'a Machine,
    store: &'a Store,
    workshop: Workshop,
    /// The etcd that the result is for.
    etcd: Release,
}

impl Recoverer {
    pub fn new(config: Arc<Config>, machine: Machine, store: Store, etcd_owner: Owner) -> Self {
        Self { config, machine, store, etcd_owner, unmounting: Notify::new(), newest: Mutex::default() }
    }

    pub async fn backups(&self) -> Result<Backups, Fault> {
        let catalog = self.store.catalog().await?;
        let known = || self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        let (chain, highest_revision) = (catalog.furthest(), catalog.highest_revision());
        if let Some((_, newest)) = known().clone().filter(|(same, _)| *same == chain) {
            return Ok(Backups { newest, highest_revision });
        }
        let newest = self.store.newest(&catalog).await?.as_ref().map(NewestBackup::from);
        *known() = Some((chain, newest.clone()));
        Ok(Backups { newest, highest_revision })
    }

    /// A job has files open on the volume.
    pub fn let_go_of_the_volume(&self) {
        self.unmounting.notify_waiters();
    }

    pub async fn execute(&self, step: RecoveryStep) -> Outcome {
        let result = match step {
            RecoveryStep::Install(stamp) => return self.machine.install_staged(stamp).await,
            RecoveryStep::Discard => return self.machine.discard_staged().await,
            RecoveryStep::Stage(staging) => {
                self.in_workshop(staging.etcd, true, async |job| job.stage(*staging).await.map(Some)).await
            }
            RecoveryStep::BackUpVolume { identity, epoch, cluster_id, size, term, etcd, .. } => {
                let (cluster, reason) = (self.config.cluster.clone(), Origin::END_OF_EPOCH.to_owned());
                let origin = Origin { cluster, identity, cluster_id, size, etcd, term, auth: None, reason };
                self.in_workshop(etcd, false, async |job| job.back_up(&epoch, origin).await.map(|()| None)).await
            }
        };
        match result {
            Ok(()) => Ok(Done::Plain),
            Err(error) => passing_fault(&error).map_or_else(|| Ok(Done::Damaged(format!("{error:#}"))), Err),
        }
    }

    async fn in_workshop(
        &self,
        etcd: EtcdVersion,
        replaces_staged: bool,
        work: impl AsyncFnOnce(&Job<'_>) -> Result<Option<Staged>>,
    ) -> Result<()> {
        let unmounting = self.unmounting.notified();
        let run = async {
            let workshop = self.machine.open_workshop(etcd, replaces_staged).await?;
            let programs =
                Programs { directory: workshop.programs.clone(), owner: Some(self.etcd_owner), limits: None };
            let etcd = Release { version: etcd, programs };
            let job = Job { config: &self.config, machine: &self.machine, store: &self.store, workshop, etcd };
            let result = work(&job).await;
            let closed = self.machine.close_workshop(result.as_ref().ok().cloned().flatten()).await;
            result.and(closed)
        };
        let result = tokio::select! {
            result = run => result,
            () = unmounting => Err(Fault::new(FaultKind::Undecided, "the work", "the volume is being unmounted").into()),
        };
        // A volume that fails or goes away says nothing of the source, and another holder may do better.
        match result {
            Err(error) if !matches!(self.machine.disk_health().await, Ok(DiskHealth::Sound | DiskHealth::Full)) => {
                Err(Fault::new(FaultKind::Undecided, "the volume", format!("{error:#}")).into())
            }
            result => result,
        }
    }
}

/// Members may be down meanwhile, so only an outage is worth waiting for. A denial ends the request.
pub(super) fn passing_fault(error: &anyhow::Error) -> Option<Fault> {
    let fault = error.downcast_ref::<StoreError>().map_or(error.downcast_ref::<Fault>().cloned(), StoreError::fault)?;
    matches!(fault.kind, FaultKind::Undecided | FaultKind::Throttled | FaultKind::Conflict).then_some(fault)
}
