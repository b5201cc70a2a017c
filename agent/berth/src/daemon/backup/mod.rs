//! Writes the backups, beside the main loop, while this agent's member leads or the leader's agent fails to.
//!
//! Nothing is handed over. Each leader's agent goes on from what the bucket has, and an overlap with the last one's
//! work is harmless, because a revision of an epoch has one content wherever it is read.

mod copy;
mod ledger;
mod log;
mod snapshots;
mod stand_in;
mod tenure;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use berth_core::config::Config;
use berth_core::model::{BackupReport, Fault, FaultKind};
use berth_core::plan::{Serving, Situation};
use berth_core::record::{Answer, Errand};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::info;

use self::ledger::Part;
use self::log::Log;
use self::tenure::Tenure;
use crate::backups::Store;
use crate::bucket::Bucket;
use crate::etcd::Members;

/// A member under load misses a probe now and then, which must not undo half a snapshot.
const DOUBT_MAX: Duration = Duration::from_secs(15);
const FLUSH_DEADLINE: Duration = Duration::from_secs(10);
const AFTER_A_BUG: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Backups {
    config: Arc<Config>,
    bucket: Bucket,
    pub store: Store,
    copy: Option<Store>,
    members: Arc<Members>,
}

/// How the job hears from the main loop, and answers.
#[derive(Clone)]
pub struct Wires {
    pub situation: watch::Receiver<Situation>,
    pub stopping_etcd: watch::Receiver<bool>,
    pub report: watch::Sender<BackupReport>,
}

impl Backups {
    pub fn new(config: Arc<Config>, sdk: &SdkConfig, bucket: Bucket, members: Arc<Members>) -> Self {
        let backup = &config.backup;
        let copy = backup.copy_bucket.as_ref().map(|name| {
            let region = backup.copy_region.clone().map(Region::new).or(sdk.region().cloned());
            let bucket =
                Bucket::new(&sdk.to_builder().region(region).build(), name, &backup.copy_prefix, &config.cluster);
            Store::new(bucket.encrypting(backup.copy_kms_key.as_deref()))
        });
        Self { store: Store::new(bucket.clone().encrypting(backup.kms_key.as_deref())), copy, config, bucket, members }
    }

    pub fn start(self, wires: Wires) {
        wires.report.send_modify(|report| report.enabled = self.config.backup.enabled);
        tokio::spawn(self.run(wires));
    }

    async fn run(self, mut wires: Wires) {
        while let Some(serving) = wires.next_role().await {
            if !self.config.backup.enabled {
                self.decline(&mut wires, &serving).await;
                continue;
            }
            if !serving.leads {
                tokio::select! {
                    () = wires.end_of(&serving) => continue,
                    () = self.until_needed(&serving) => info!("the leader's agent does not keep the backups up"),
                }
            }
            let tenure = Arc::new(Tenure::new(self.clone(), wires.clone(), serving));
            let log = Arc::new(Log::new(tenure.clone()));
            let mut tasks = JoinSet::new();
            tasks.spawn(tenure.clone().keep_time());
            tasks.spawn(log.clone().read());
            tasks.spawn(log.clone().upload());
            tasks.spawn(snapshots::run(tenure.clone()));
            tasks.spawn(upkeep::run(tenure.clone()));
            tasks.spawn(copy::run(tenure.clone()));
            let has_failed = tokio::select! {
                () = wires.end_of(&tenure.serving) => false,
                () = self.until_relieved(&tenure.serving), if !tenure.serving.leads => false,
                _ = tasks.join_next() => true,
            };
            tasks.shutdown().await;
            if has_failed {
                let bug = Fault::new(FaultKind::Host, "the backup job", "a bug in Berth, which the log names");
                tenure.set_trouble(Part::Log, Some(&bug));
                sleep(AFTER_A_BUG).await;
            } else if wires.situation.borrow().record.as_ref().is_some_and(|it| it.identity == tenure.serving.identity)
            {
                // This may be the last copy of those revisions.
                let _ = timeout(FLUSH_DEADLINE, log.flush()).await;
            }
            if tenure.ledger().has_begun() {
                info!("this agent no longer writes the backups");
            }
            wires.report.send_modify(|report| report.writer = None);
        }
    }

    /// So that nobody waits for a snapshot that will never come.
    async fn decline(&self, wires: &mut Wires, serving: &Serving) {
        let ask = wires.situation.borrow().record.as_ref().and_then(|it| it.open_ask(Errand::Snapshot).cloned());
        if let Some(ask) = ask.filter(|_| serving.leads) {
            let why = "backups are off; set backup.enabled = true in the agents' config".to_owned();
            let _ = self.bucket.answer_ask(Errand::Snapshot, &ask.id, Answer::Failed { why }).await;
        }
        let _ = timeout(DOUBT_MAX, wires.situation.changed()).await;
    }
}

impl Wires {
    /// `None` when the agent ends. Without the record, the folder might by now be another cluster's.
    async fn next_role(&mut self) -> Option<Serving> {
        loop {
            self.stopping_etcd.wait_for(|stopping| !stopping).await.ok()?;
            let serves = |it: &Situation| it.record.is_some() && it.serving.is_some();
            let serving = self.situation.wait_for(serves).await.ok()?.serving.clone();
            if !*self.stopping_etcd.borrow() {
                return serving;
            }
        }
    }

    async fn end_of(&mut self, began: &Serving) {
        let is_over = |Situation { serving, record, .. }: &Situation| {
            record.as_ref().is_none_or(|record| (&record.identity, &record.epoch) != (&began.identity, &began.epoch))
                || serving.as_ref().is_some_and(|now| (now.leads, now.member) != (began.leads, began.member))
        };
        let situation = async {
            while self.situation.wait_for(|it| is_over(it) || it.serving.is_none()).await.is_ok_and(|it| !is_over(&it))
            {
                let settled = self.situation.wait_for(|it| is_over(it) || it.serving.is_some());
                if timeout(DOUBT_MAX, settled).await.is_err() {
                    break;
                }
            }
        };
        let stop = async { drop(self.stopping_etcd.wait_for(|stopping| *stopping).await) };
        tokio::select! {
            () = situation => {}
            () = stop => {}
        }
    }
}
