//! Proves the backups beside the main loop, when a proof is due or asked for and this agent is the one to do it.

mod job;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_backup::{Catalog, Proof};
use berth_core::config::format_duration;
use berth_core::model::{ProofReport, Reason, Token};
use berth_core::plan::{Serving, Situation};
use berth_core::record::{Answer, Errand};
use berth_core::status::Status;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{debug, info, warn};

pub use self::job::{Passed, Proving, Subject};
use super::backup::Wires;
use crate::backups::backup_epoch;
use crate::proof::Unproven;

// None of these waits is longer than `backup.proof_interval`.
/// After the member begins to serve, and after the epoch's first snapshot: both are busy times.
const SETTLING: Duration = Duration::from_mins(2);
/// Until the next look at whose turn it is.
const STANDING_BY: Duration = Duration::from_mins(1);
const STANDING_BY_WHILE_ASKED: Duration = Duration::from_secs(2);
const AFTER_TROUBLE: Duration = Duration::from_mins(15);

const INTERRUPTIONS_MAX: u32 = 5;
const ANSWER_TRIES: u32 = 3;

struct Prover {
    job: Arc<Proving>,
    wires: Wires,
    /// The last ask that was answered, which the record may show as open for a while yet.
    answered: Option<Token>,
    /// What came of the last try, and when.
    trouble: Option<(Reason, Timestamp)>,
    /// In a row.
    interruptions: u32,
}

fn may_prove(situation: &Situation) -> Option<&Serving> {
    situation.serving.as_ref().filter(|serving| !situation.leaving && (!serving.leads || serving.voters == 1))
}

/// What did not fit will not soon, and each try is as much work as a proof.
fn pause_after(unproven: Option<&Unproven>) -> Duration {
    match unproven {
        None | Some(Unproven::Skipped(_)) => Duration::MAX,
        Some(_) => AFTER_TROUBLE,
    }
}

impl Wires {
    /// Every unmount comes after one of these.
    async fn interruption(mut self, serving: Serving) {
        let has_changed = |now: &Situation| may_prove(now).is_none_or(|now| now.epoch != serving.epoch);
        tokio::select! {
            _ = self.situation.wait_for(has_changed) => {}
            _ = self.stopping_etcd.wait_for(|stopping| *stopping) => {}
        }
    }
}

impl Proving {
    pub async fn run(self, mut wires: Wires) {
        if wires.situation.wait_for(|situation| situation.serving.is_some()).await.is_err() {
            return;
        }
        self.clear_leftovers().await;
        if self.config.backup.enabled {
            Prover { job: Arc::new(self), wires, answered: None, trouble: None, interruptions: 0 }.run().await;
        }
    }

    async fn answer(&self, id: &Token, answer: &Answer) {
        for _ in 0..ANSWER_TRIES {
            let Err(fault) = self.bucket.answer_ask(Errand::Proof, id, answer.clone()).await else { return };
            warn!("cannot answer the ask for a proof: {fault}");
            sleep(STANDING_BY_WHILE_ASKED).await;
        }
    }

    /// Every agent comes to the same answer from the same reports, and one that is at work keeps the job.
    async fn is_mine(&self, serving: &Serving) -> Result<bool> {
        let (record, listing) = tokio::try_join!(self.bucket.record(), self.bucket.list_reports())?;
        let status = Status::assess(self.config.cluster.clone(), &record, &listing.aged(&BTreeSet::new()), listing.now);
        Ok(status.backup.prover == Some(serving.berth))
    }
}

impl Prover {
    async fn run(mut self) {
        let mut due = Instant::now() + self.at_most(SETTLING);
        let mut rest_until = Instant::now();
        loop {
            sleep_until(rest_until).await;
            let situation = self.wires.situation.borrow_and_update().clone();
            let record = situation.record.as_deref();
            let ask = record.and_then(|record| record.open_ask(Errand::Proof)).map(|ask| &ask.id);
            let ask = ask.filter(|id| Some(*id) != self.answered.as_ref());
            // A request or a turn has better use for the volumes.
            let is_calm = record.is_none_or(|record| record.is_calm());
            let is_due = due <= Instant::now();
            let Some(serving) = may_prove(&situation).filter(|_| ask.is_some() || (is_due && is_calm)) else {
                let wake = if is_due { Instant::now() + self.at_most(STANDING_BY) } else { due };
                match timeout_at(wake, self.wires.situation.changed()).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => return,
                    Err(_) => self.forget_old_trouble().await,
                }
                continue;
            };
            let wait = self.attend(serving, ask).await.unwrap_or_else(|error| {
                debug!("cannot tell whether a proof is due: {error:#}");
                STANDING_BY
            });
            due = Instant::now() + self.at_most(wait);
            rest_until = Instant::now() + self.at_most(STANDING_BY_WHILE_ASKED);
        }
    }

    fn at_most(&self, wait: Duration) -> Duration {
        wait.min(self.job.config.backup.proof_interval)
    }

    /// Gives how long to wait if nobody asks.
    async fn attend(&mut self, serving: &Serving, ask: Option<&Token>) -> Result<Duration> {
        if !self.job.is_mine(serving).await? {
            self.forget_old_trouble().await;
            return Ok(STANDING_BY);
        }
        let epoch = backup_epoch(&serving.epoch);
        let catalog = self.job.store.catalog().await?.only(|other| *other == epoch);
        // Until there is a snapshot, the writer's report says why not.
        let Some(first) = catalog.snapshots().next() else { return Ok(STANDING_BY) };
        let (since, span) = match catalog.proven() {
            Some(proof) => (proof.time, self.job.config.backup.proof_interval),
            None => (first.name.time, self.at_most(SETTLING)),
        };
        let left = span.saturating_sub(Timestamp::now().duration_since(since).try_into().unwrap_or_default());
        if ask.is_none() && self.trouble.is_none() && !left.is_zero() {
            return Ok(left);
        }

        self.tell(true);
        let outcome = self.prove_unless_interrupted(serving.clone(), catalog).await;
        self.interruptions = if outcome.is_none() { self.interruptions + 1 } else { 0 };
        let outcome = outcome.or_else(|| {
            let again = anyhow!("the member has stopped following {} times in the middle of it", self.interruptions);
            (self.interruptions >= INTERRUPTIONS_MAX).then(|| Err(again.into()))
        });
        let pause = pause_after(outcome.as_ref().and_then(|outcome| outcome.as_ref().err()));
        let answer = outcome.map(|outcome| self.conclude(serving, outcome));
        self.tell(false);
        let Some((answer, needs_snapshot)) = answer else {
            info!("the proof of the backups is given up, since the member has other things to do");
            return Ok(STANDING_BY);
        };
        if needs_snapshot {
            self.job.start_a_sound_chain(&serving.berth.to_string()).await;
        }
        if let Some(id) = ask {
            self.job.answer(id, &answer).await;
            self.answered = Some(id.clone());
        }
        Ok(pause)
    }

    async fn prove_unless_interrupted(&self, serving: Serving, catalog: Catalog) -> Option<Result<Proof, Unproven>> {
        let (berth, epoch) = (serving.berth.to_string(), backup_epoch(&serving.epoch));
        let subject = Subject { berth, epoch, cluster_id: serving.cluster_id, etcd: serving.etcd };
        let job = self.job.clone();
        let work = async move { job.prove(&subject, &catalog).await.map(|passed| passed.note) };
        self.job.clone().on_own_thread(Box::pin(work), self.wires.clone().interruption(serving)).await
    }

    /// Gives the answer to an ask, and whether a new snapshot must start a sound chain.
    fn conclude(&mut self, serving: &Serving, outcome: Result<Proof, Unproven>) -> (Answer, bool) {
        let unproven = match outcome {
            Ok(Proof { name, took_ms, comparison, .. }) => {
                let took = format_duration(Duration::from_millis(took_ms));
                info!(?comparison, "the backups are proven to revision {}, in {took}", name.revision);
                self.trouble = None;
                return (Answer::Done { revision: name.revision }, false);
            }
            Err(unproven) => unproven,
        };
        let (code, message) = match &unproven {
            Unproven::Bad(why) | Unproven::Damaged { why, .. } => {
                ("proof_failed", format!("the backups failed their proof: {why}"))
            }
            Unproven::Skipped(why) => ("proof_skipped", format!("the proof of the backups was skipped: {why}")),
            Unproven::Unfinished(_) => ("proof_unfinished", format!("the backups could not be proven: {unproven}")),
        };
        warn!("{message}");
        let is_bad = matches!(unproven, Unproven::Bad(_) | Unproven::Damaged { .. });
        let way_out = match unproven {
            _ if is_bad => ". A new full snapshot is being taken, which starts a sound chain",
            Unproven::Skipped(_) => ". `berth backup verify --local` runs on any other machine",
            _ => "",
        };
        let why = format!("{}: {message}{way_out}", serving.berth);
        self.trouble = Some((Reason { code: code.into(), message }, Timestamp::now()));
        (Answer::Failed { why }, is_bad)
    }

    /// Another agent may have proven the backups since.
    async fn forget_old_trouble(&mut self) {
        let Some((_, at)) = self.trouble else { return };
        if self.job.store.catalog().await.is_ok_and(|catalog| catalog.proven().is_some_and(|proof| proof.time > at)) {
            self.trouble = None;
            self.tell(false);
        }
    }

    fn tell(&self, running: bool) {
        let trouble = self.trouble.as_ref().map(|(reason, _)| reason.clone());
        let proof = (running || trouble.is_some()).then_some(ProofReport { running, trouble });
        self.wires.report.send_if_modified(|report| std::mem::replace(&mut report.proof, proof) != report.proof);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proof::NoRoom;

    #[test]
    fn a_proof_that_did_not_fit_waits_as_long_as_one_that_succeeded() {
        assert_eq!(pause_after(Some(&NoRoom(String::new()).into())), pause_after(None));
        assert!(pause_after(Some(&Unproven::Bad(String::new()))) < pause_after(None));
    }
}
