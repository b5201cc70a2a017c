//! One proof on the member's volume. A scheduled proof and a rehearsal both come here, one at a time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_backup::{Catalog, Epoch, Proof, ProofName};
use berth_core::config::{Config, format_duration};
use berth_core::etcd::EtcdVersion;
use berth_core::model::ClusterId;
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

use crate::backups::{Store, Wanted};
use crate::bucket::Bucket;
use crate::etcd::{Feed, Members};
use crate::host::Machine;
use crate::proof::{Disk, Proven, Trial, Unproven, memory_limit};
use crate::scratch::{Limits, Programs, on_thread, yield_to_others};

const DEADLINE: Duration = Duration::from_hours(3);

/// The volume has one folder for proofs, and the limits on room and memory allow for one. It is the process's, since
/// work may outlast the config that began it.
static PLACE: Mutex<()> = Mutex::const_new(());

#[derive(Clone)]
pub struct Proving {
    pub config: Arc<Config>,
    pub machine: Machine,
    pub bucket: Bucket,
    pub store: Store,
    pub members: Arc<Members>,
}

/// The local member, against which the backups are held.
pub struct Subject {
    pub berth: String,
    pub epoch: Epoch,
    pub cluster_id: ClusterId,
    pub etcd: EtcdVersion,
}

/// The restored data is still in the trial's directory.
pub struct Passed {
    pub note: Proof,
    pub trial: Trial,
    pub proven: Proven,
}

impl Proving {
    /// On a thread of its own, which has the lowest priority and may hang with the disk. `None` if it was interrupted.
    /// The work is boxed, since a few moves of its state would overflow a stack.
    pub async fn on_own_thread<T: Send + 'static>(
        self: Arc<Self>,
        work: BoxFuture<'static, Result<T, Unproven>>,
        interruption: impl Future<Output = ()> + Send + 'static,
    ) -> Option<Result<T, Unproven>> {
        // The thread learns that this future was dropped when the receiver goes.
        let (mut awaited, _receiver) = oneshot::channel::<()>();
        let attend = async move {
            let mut place = None;
            let in_place = async {
                place = Some(PLACE.lock().await);
                let overdue = |_| Err(anyhow!("it took more than {}", format_duration(DEADLINE)).into());
                timeout(DEADLINE, work).await.unwrap_or_else(overdue)
            };
            let outcome = tokio::select! {
                outcome = in_place => Some(outcome),
                () = interruption => None,
                () = awaited.closed() => None,
            };
            // An unmount would first write out whatever is left.
            if place.is_some() {
                self.clear().await;
            }
            outcome
        };
        let runtime = Handle::current();
        let outcome = on_thread(move || Ok(yield_to_others().map(|()| runtime.block_on(attend))?));
        outcome.await.unwrap_or_else(|error| Some(Err(error.into())))
    }

    /// Of an agent that crashed.
    pub(super) async fn clear_leftovers(&self) {
        if let Ok(_place) = PLACE.try_lock() {
            self.clear().await;
        }
    }

    async fn clear(&self) {
        if let Err(error) = self.machine.clear_proof_place().await {
            debug!("the files of a proof are left for later: {error:#}");
        }
    }

    /// Only within [`Self::on_own_thread`]. The bucket gets a note of the success, or of each damaged object.
    pub async fn prove(&self, subject: &Subject, catalog: &Catalog) -> Result<Passed, Unproven> {
        let outcome = Box::pin(self.restore_and_note(subject, catalog)).await;
        if let Err(Unproven::Damaged { objects, .. }) = &outcome {
            for name in objects {
                if let Err(error) = self.store.condemn(name).await {
                    warn!("cannot note that {name} is damaged: {error}");
                }
            }
        }
        outcome
    }

    /// After a proof has failed.
    pub async fn start_a_sound_chain(&self, berth: &str) {
        if let Err(fault) = self.bucket.ask_for_snapshot(&format!("{berth}, after a failed proof")).await {
            warn!("cannot ask for a new snapshot: {fault}");
        }
    }

    async fn restore_and_note(&self, subject: &Subject, catalog: &Catalog) -> Result<Passed, Unproven> {
        let (began, store) = (Instant::now(), &self.store);
        let limits = Some(Limits { memory_bytes: memory_limit(self.config.backup.proof_memory)? });
        let newest = store.resolve(catalog, &Wanted::Newest).await?.point;
        let feed = Feed::new(self.members.clone(), subject.cluster_id);
        // This also brings the member up to that point.
        let reached = feed.revision().await.map_err(anyhow::Error::from)?;
        if newest.epoch != subject.epoch {
            return Err(anyhow!("the cluster has been restored meanwhile").into());
        } else if reached < newest.revision {
            return Err(Unproven::Bad(format!("they go up to {newest}, and the cluster only to revision {reached}")));
        }

        let (directory, programs) = self.machine.make_proof_place(subject.etcd).await?;
        let live = Some(feed.own_client().await.map_err(anyhow::Error::from)?);
        let (programs, disk) = (Programs { limits, ..programs }, Disk { directory, is_shared: true });
        let trial = Trial { store: store.clone(), programs, disk, live };
        let proven = Box::pin(trial.run(&newest, drop)).await?;
        let note = Proof {
            name: ProofName::new(proven.chain.snapshot.name.clone(), proven.revision, Timestamp::now()),
            took_ms: began.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            comparison: proven.comparison,
            by: subject.berth.clone(),
        };
        store.put_proof(&note).await.context("the backups are sound, but the note of that cannot be written")?;
        Ok(Passed { note, trial, proven })
    }
}
