//! When a full snapshot is taken, and taking it. The log goes on meanwhile.

use std::sync::Arc;
use std::time::Duration;

use berth_backup::{Auth, SnapshotName};
use berth_core::config::{format_duration, format_size};
use berth_core::model::{Fault, FaultKind, Size, Token};
use berth_core::record::{Answer, Errand};
use jiff::Timestamp;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::ledger::{Base, Ledger, Part};
use super::tenure::Tenure;
use crate::backups::Origin;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Users and roles are looked at once in so many segment intervals, if the member has applied anything.
const AUTH_EVERY: u32 = 5;
/// A restore should not have to fold much more than the data itself.
const LOG_BYTES_FREE: u64 = 256 << 20;
const LOG_PER_SNAPSHOT: u64 = 2;

// While its snapshot is open etcd reuses no freed page, so the database grows with every write.
const STALL_MAX: Duration = Duration::from_secs(30);
const GROWTH_INTERVAL: Duration = Duration::from_secs(2);
/// etcd grows its file in steps of this size.
const GROWTH_FREE: u64 = 16 << 20;
/// After a long try that failed, etcd is left alone for so many times as long.
const REST_PER_TRY: u32 = 3;

/// Half the way to the quota.
fn size_limit(db_bytes: u64, quota: u64) -> u64 {
    db_bytes + (quota.saturating_sub(db_bytes) / 2).max(GROWTH_FREE)
}

struct Taker<'a> {
    tenure: &'a Tenure,
    /// As last read.
    auth: Option<Auth>,
    auth_due: Instant,
    /// The member's applied index when `auth` was read.
    auth_index: u64,
    /// The record shows an answer only at the next look.
    answered: Option<Token>,
}

pub async fn run(tenure: Arc<Tenure>) {
    tenure.until(Ledger::has_begun).await;
    let mut taker = Taker { tenure: &tenure, auth: None, auth_due: Instant::now(), auth_index: 0, answered: None };
    let (mut tries, mut auth_tries) =
        (tenure.tries(Part::Snapshot, LONGEST_PAUSE), tenure.tries(Part::Auth, LONGEST_PAUSE));
    loop {
        if Instant::now() >= taker.auth_due {
            taker.auth_due = Instant::now() + tenure.config().segment_interval * AUTH_EVERY;
            match taker.read_auth().await {
                Ok(()) => auth_tries.succeeded(),
                Err(fault) => drop(auth_tries.failed(&fault)),
            }
        }
        let ask = taker.ask();
        let Some(reason) = ask.as_ref().map(|_| "on request").or_else(|| taker.due()) else {
            tries.succeeded();
            sleep(LOOK_INTERVAL).await;
            continue;
        };
        tenure.note(|ledger| ledger.taking_snapshot = true);
        let began = Instant::now();
        let result = taker.take(reason).await;
        let rest = if began.elapsed() < STALL_MAX { Duration::ZERO } else { began.elapsed() * REST_PER_TRY };
        tenure.note(|ledger| ledger.taking_snapshot = false);
        if let Some(id) = &ask {
            taker.answer(id, &result).await;
        }
        match result {
            Ok(_) => tries.succeeded(),
            Err(fault) => drop(timeout(tries.failed(&fault).max(rest), taker.another_ask(ask)).await),
        }
    }
}

impl Taker<'_> {
    fn ask(&self) -> Option<Token> {
        let id = self.tenure.record()?.open_ask(Errand::Snapshot)?.id.clone();
        Some(id).filter(|id| Some(id) != self.answered.as_ref())
    }

    async fn another_ask(&self, known: Option<Token>) {
        while self.ask().is_none_or(|id| Some(id) == known) {
            sleep(LOOK_INTERVAL).await;
        }
    }

    fn due(&self) -> Option<&'static str> {
        let ledger = self.tenure.ledger();
        let Some(base) = ledger.base.filter(|_| ledger.is_whole()) else {
            return Some(if ledger.saved().is_none() { "the first of the epoch" } else { "the log has a gap" });
        };
        let age = Duration::try_from(Timestamp::now().duration_since(base.time)).unwrap_or_default();
        if self.auth.is_some() && self.auth != base.auth {
            Some("users, roles or auth have changed")
        } else if age >= self.tenure.config().snapshot_interval && ledger.logged() > Some(base.revision) {
            Some("scheduled")
        } else if ledger.log_bytes > LOG_BYTES_FREE.max(base.size.saturating_mul(LOG_PER_SNAPSHOT)) {
            Some("the log has grown")
        } else {
            None
        }
    }

    async fn read_auth(&mut self) -> Result<(), Fault> {
        let index = self.tenure.feed.progress().await?.applied_index;
        if index != self.auth_index {
            (self.auth, self.auth_index) = (Some(self.tenure.feed.auth(self.auth).await?), index);
        }
        Ok(())
    }

    /// Returns the revision that it holds at least.
    async fn take(&mut self, reason: &str) -> Result<i64, Fault> {
        let (Tenure { backups, serving, epoch, feed, copy, .. }, began) = (self.tenure, Instant::now());
        // Before the snapshot, so that a change in between brings another. So does one that an older reading missed.
        let _ = self.read_auth().await;
        let (lower, time) = (feed.revision().await?, Timestamp::now());
        let mut stream = feed.snapshot().await?;
        let mut piece = stream.next().await?;
        let progress = feed.progress().await?;
        let name = SnapshotName::new(epoch.clone(), lower, progress.revision, time);
        let mut upload = backups.store.start_snapshot(name, STALL_MAX)?;
        let send = async {
            while let Some(bytes) = piece {
                upload.write(&bytes).await?;
                // etcd is always ready with more, and compressing it must leave the thread to others now and then.
                yield_now().await;
                piece = stream.next().await?;
            }
            Ok::<_, Fault>(())
        };
        tokio::select! {
            sent = send => sent?,
            fault = self.outgrows(size_limit(progress.db_bytes, feed.quota())) => return Err(fault),
        }
        let origin = Origin {
            cluster: backups.config.cluster.clone(),
            identity: serving.identity.clone(),
            cluster_id: serving.cluster_id,
            size: self.tenure.record().map_or(Size::fitting(serving.berth), |record| record.size),
            etcd: progress.etcd,
            term: progress.raft_term,
            auth: self.auth,
            reason: reason.to_owned(),
        };
        let manifest = upload.finish(origin).await?;
        self.tenure.note(|ledger| ledger.add_snapshot(Base::of(&manifest)));
        copy.iter().for_each(|copy| copy.wake());
        let (size, took) = (format_size(manifest.digest.stored_size), format_duration(began.elapsed()));
        info!("saved a full snapshot of revision {lower} ({reason}): {size} in {took}");
        Ok(lower)
    }

    async fn outgrows(&self, limit: u64) -> Fault {
        while !self.tenure.feed.progress().await.is_ok_and(|progress| progress.db_bytes > limit) {
            sleep(GROWTH_INTERVAL).await;
        }
        Fault::new(FaultKind::Undecided, "the snapshot", "the database neared its quota meanwhile; raise etcd.quota")
    }

    /// A failure that may pass leaves the ask open.
    async fn answer(&mut self, id: &Token, result: &Result<i64, Fault>) {
        let answer = match result {
            Ok(revision) => Answer::Done { revision: *revision },
            Err(fault) if matches!(fault.kind, FaultKind::Denied | FaultKind::Refused) => {
                Answer::Failed { why: fault.to_string() }
            }
            Err(_) => return,
        };
        let (bucket, mut tries) = (&self.tenure.backups.bucket, self.tenure.tries(Part::Answer, LONGEST_PAUSE));
        while tries.judge(bucket.answer_ask(Errand::Snapshot, id, answer.clone()).await).await.is_none() {}
        self.answered = Some(id.clone());
    }
}
