//! Asks the agents for a full snapshot or a proof, through the record, and waits for their answer.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use berth_core::config::format_duration;
use berth_core::model::Token;
use berth_core::observe::BucketRecord;
use berth_core::record::{Answer, Ask, Change, Errand};
use berth_core::status::{BackupMode, BerthStatus, Status};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::cli::output::Progress;
use crate::cli::status::{Look, POLL};
use crate::cli::target::Target;

/// Why an ask would get no answer.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("no member runs, as far as the bucket shows")]
    NothingRuns,
    #[error("there is no quorum")]
    NoQuorum,
    #[error("backups are off; set `backup.enabled = true` in the agents' config")]
    Off,
    #[error("the agents are of a release that takes no backups; deploy this one")]
    Unsupported,
}

impl Obstacle {
    pub fn in_the_way(status: &Status) -> Option<Self> {
        // A member that was started without a quorum answers nothing, and so has no role.
        let runs = |berth: &BerthStatus| berth.role.is_some() || berth.waiting_code.as_deref() == Some("no_quorum");
        match status.backup.mode {
            _ if status.cluster_id.is_none() || !status.berths.iter().any(runs) => Some(Self::NothingRuns),
            Some(BackupMode::Unsupported) => Some(Self::Unsupported),
            Some(BackupMode::Off) => Some(Self::Off),
            _ => status.failures_tolerated.is_none().then_some(Self::NoQuorum),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Patience {
    /// While no report shows the work under way.
    pub idle: Duration,
    pub total: Duration,
}

/// Gives the revision that was saved or proven.
pub async fn ask(target: &Target, errand: Errand, by: &str, patience: Patience) -> Result<i64> {
    let ask = Ask::new(Token::from(format!("{:032x}", fastrand::u128(..))), by, Timestamp::now());
    let is_filed = |filed: &Ask| filed.id == ask.id;
    let change = Change::Ask(errand, ask.clone());
    let filed = target.change(|record| Ok((!record.ask(errand).is_some_and(is_filed)).then(|| change.clone()))).await?;

    let (began, mut progress) = (Instant::now(), Progress::default());
    let mut last_work = began;
    loop {
        let state = match Look::at(target).await {
            Ok(look) => {
                if let BucketRecord::Present { record, .. } = &look.record {
                    // A later ask may have replaced this one, and its answer does for both.
                    let current = record.ask(errand).filter(|_| record.epoch == filed.epoch);
                    match &current.context("the cluster has been restored meanwhile; run this again")?.answer {
                        Some(Answer::Done { revision }) => return Ok(*revision),
                        Some(Answer::Failed { why }) => return Err(anyhow!("{why}")),
                        None => {}
                    }
                }
                state(&look.status(target), errand)
            }
            Err(fault) => Err(fault.to_string()),
        };
        last_work = if state.is_ok() { Instant::now() } else { last_work };
        let (Ok(line) | Err(line)) = state;
        if last_work.elapsed() > patience.idle || began.elapsed() > patience.total {
            let waited = format_duration(Duration::from_secs(began.elapsed().as_secs()));
            bail!("no answer came in {waited}: {line}. The agents will still do it when they can");
        }
        progress.show(vec![line]);
        sleep(POLL).await;
    }
}

/// What is being done, or why nothing is.
fn state(status: &Status, errand: Errand) -> Result<String, String> {
    let backup = &status.backup;
    let (worker, is_at_work, work) = match errand {
        Errand::Snapshot => (backup.writer, backup.taking_snapshot, "is taking the snapshot"),
        Errand::Proof => (backup.prover, backup.proving, "is restoring the backups into a scratch etcd"),
    };
    let trouble = writer_trouble(status).filter(|_| errand == Errand::Snapshot || backup.saved_revision.is_none());
    Err(match (Obstacle::in_the_way(status), trouble, worker) {
        (Some(obstacle), ..) => obstacle.to_string(),
        // A snapshot that fails again and again is mostly being taken.
        (_, Some(trouble), _) => trouble.to_owned(),
        (_, _, Some(berth)) if is_at_work => return Ok(format!("{berth} {work}")),
        (_, _, Some(berth)) => format!("{berth} has not begun"),
        _ if errand == Errand::Snapshot => "no leader's agent reports".to_owned(),
        _ => "no follower's agent that can prove backups reports".to_owned(),
    })
}

/// Trouble with the proof or the second bucket does not hold a snapshot up.
pub fn writer_trouble(status: &Status) -> Option<&str> {
    status.backup.notices.iter().find(|notice| notice.code == "backup_failing").map(|notice| &*notice.message)
}
