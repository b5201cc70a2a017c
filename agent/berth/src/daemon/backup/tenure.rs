//! One agent's time as the writer: what its tasks share.

use std::sync::Arc;
use std::time::Duration;

use berth_backup::Epoch;
use berth_core::config::BackupConfig;
use berth_core::model::{Fault, FaultKind, Reason};
use berth_core::plan::Serving;
use berth_core::record::Record;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::copy::Copy;
use super::ledger::{Ledger, Part};
use super::{Backups, Wires};
use crate::backups::{Mirror, backup_epoch};
use crate::etcd::Feed;

const MARK_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Fewer in a row are no news: a connection has closed, or the leader has changed.
const FAILURES_TOLD: u32 = 3;

pub struct Tenure {
    pub backups: Backups,
    pub serving: Serving,
    pub epoch: Epoch,
    pub feed: Feed,
    pub copy: Option<Copy>,
    pub wires: Wires,
    ledger: watch::Sender<Ledger>,
}

/// One part's failures in a row.
pub struct Tries<'a> {
    tenure: &'a Tenure,
    part: Part,
    longest_pause: Duration,
    failures: u32,
}

impl Tenure {
    pub fn new(backups: Backups, wires: Wires, serving: Serving) -> Self {
        let epoch = backup_epoch(&serving.epoch);
        let copy = backups.copy.clone().map(|to| Copy::new(Mirror::new(backups.store.clone(), to, epoch.clone())));
        let feed = Feed::new(backups.members.clone(), serving.cluster_id);
        Self { backups, serving, epoch, feed, copy, wires, ledger: watch::Sender::default() }
    }

    pub fn config(&self) -> &BackupConfig {
        &self.backups.config.backup
    }

    pub fn record(&self) -> Option<Arc<Record>> {
        self.wires.situation.borrow().record.clone()
    }

    pub fn ledger(&self) -> watch::Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    pub async fn until(&self, condition: impl FnMut(&Ledger) -> bool) {
        drop(self.ledger.subscribe().wait_for(condition).await);
    }

    /// Changes the ledger, and the report with it.
    pub fn note<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut result = None;
        self.ledger.send_modify(|ledger| {
            result = Some(change(ledger));
            let writer = Some(ledger.report(self.copy.is_some()));
            self.wires.report.send_if_modified(|report| std::mem::replace(&mut report.writer, writer) != report.writer);
        });
        result.expect("the change has run")
    }

    pub fn tries(&self, part: Part, longest_pause: Duration) -> Tries<'_> {
        Tries { tenure: self, part, longest_pause, failures: 0 }
    }

    /// Logs it if it is news.
    pub fn set_trouble(&self, part: Part, fault: Option<&Fault>) {
        let (code, doing) = match part {
            Part::Clock | Part::Watch => ("backup_failing", "read etcd's changes for the backups"),
            Part::Log => ("backup_failing", "save etcd's changes"),
            Part::Snapshot => ("backup_failing", "take a full snapshot"),
            Part::Answer => ("backup_failing", "answer the ask for a snapshot"),
            Part::Auth => ("backup_failing", "tell whether etcd's users have changed"),
            Part::Upkeep => ("backup_failing", "merge and prune the backups"),
            Part::Copy => ("backup_copy_failing", "copy the backups"),
            Part::CopyUpkeep => ("backup_copy_failing", "prune the copy of the backups"),
        };
        let reason = fault.map(|fault| Reason { code: code.to_owned(), message: format!("cannot {doing}: {fault}") });
        if self.ledger().troubles.get(&part) == reason.as_ref() {
            return;
        }
        match reason {
            Some(reason) => {
                warn!("{}", reason.message);
                self.note(|ledger| ledger.troubles.insert(part, reason));
            }
            None => {
                info!("able to {doing} again");
                self.note(|ledger| ledger.troubles.remove(&part));
            }
        }
    }

    /// Notes the cluster's revision again and again, which tells how far behind the backups are.
    pub async fn keep_time(self: Arc<Self>) {
        let interval = self.config().segment_interval.min(MARK_INTERVAL);
        let mut tries = self.tries(Part::Clock, MARK_INTERVAL);
        loop {
            let began = Timestamp::now();
            if let Some(revision) = tries.judge(self.feed.revision().await).await {
                self.note(|ledger| ledger.mark(revision, began, Timestamp::now()));
                sleep(interval).await;
            }
        }
    }
}

impl Tries<'_> {
    /// After a failure it pauses, and gives `None`.
    pub async fn judge<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        match &result {
            Ok(_) => self.succeeded(),
            Err(fault) => sleep(self.failed(fault)).await,
        }
        result.ok()
    }

    pub fn succeeded(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.tenure.set_trouble(self.part, None);
        }
    }

    /// Returns how long to pause.
    pub fn failed(&mut self, fault: &Fault) -> Duration {
        self.failures += 1;
        debug!(part = ?self.part, "{fault}");
        // Why a member does not serve is for the main loop to say.
        let serves = self.tenure.wires.situation.borrow().serving.is_some();
        if serves && (self.failures >= FAILURES_TOLD || matches!(fault.kind, FaultKind::Denied | FaultKind::Refused)) {
            self.tenure.set_trouble(self.part, Some(fault));
        }
        FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures - 1)).min(self.longest_pause)
    }
}
