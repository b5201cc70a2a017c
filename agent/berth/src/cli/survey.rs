//! A founded cluster with each holder's report, for commands that judge by figures or follow work that is no request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::format_duration;
use berth_core::model::{BerthName, Etag, Report, Role};
use berth_core::observe::BucketRecord;
use berth_core::record::{Record, Refusal};
use berth_core::status::{BerthStatus, Status};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::output::Progress;
use super::render;
use super::status::{Look, POLL};
use super::target::Target;

/// Agents begin on a change of the record within a report interval, and pass the turn on within seconds.
pub(super) const AGENTS: Patience = Patience {
    idle: Duration::from_mins(2),
    then: "The agents go on by themselves once that is mended; see `berth status`",
};

pub(super) struct Survey {
    pub record: Arc<Record>,
    pub status: Status,
    /// Only fresh ones.
    pub holders: BTreeMap<BerthName, Arc<Report>>,
    /// By the bucket's clock.
    pub now: Timestamp,
    /// The versions of the holders' reports.
    etags: BTreeSet<Etag>,
}

pub(super) enum Verdict<T> {
    Done(T),
    /// Some agent is at work on it, so it may take as long as it takes.
    Working(Vec<String>),
    Idle(Vec<String>),
}

#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// While nobody is at work, and the record does not change.
    pub idle: Duration,
    /// What becomes of the work when the command gives up.
    pub then: &'static str,
}

impl Survey {
    pub(super) async fn take(target: &Target) -> Result<Self> {
        Self::founded(target, Look::steady(target).await?).await
    }

    pub(super) async fn founded(target: &Target, look: Look) -> Result<Self> {
        let Some(survey) = Self::of(target, look) else {
            target.record().await?;
            bail!("the record has only just appeared; run this again");
        };
        ensure!(survey.record.cluster_id().is_some(), Refusal::NotFounded);
        Ok(survey)
    }

    fn of(target: &Target, look: Look) -> Option<Self> {
        let status = look.status(target);
        let BucketRecord::Present { record, .. } = look.record else { return None };
        let (mut holders, mut etags) = (BTreeMap::new(), BTreeSet::new());
        for stored in look.listing.reports {
            let Ok(report) = stored.report else { continue };
            if let Some(row) = status.berths.iter().find(|row| row.instance.as_ref() == Some(&report.instance))
                && !row.stale
            {
                holders.insert(row.name, report);
                etags.insert(stored.etag);
            }
        }
        Some(Self { record, status, holders, now: look.listing.now, etags })
    }

    /// Waits for a newer report of every holder, since sizes and revisions alone make no agent report early.
    pub(super) async fn renew(&self, target: &Target, is_ready: impl Fn(&Self) -> bool) -> Result<Self> {
        let longest = self.holders.values().map(|report| report.interval_ms).max().unwrap_or_default();
        let idle = Duration::from_millis(longest).saturating_mul(3).saturating_add(Duration::from_secs(5));
        let judge = |newer: Self| {
            let is_new = newer.etags.is_disjoint(&self.etags) && is_ready(&newer);
            Ok(if is_new { Verdict::Done(newer) } else { Verdict::Idle(vec!["waiting for new reports".to_owned()]) })
        };
        watch(target, Patience { idle, then: "See `berth status`" }, judge).await
    }

    /// An agent of an earlier release would never do its part.
    pub(super) fn ensure_agents_know(&self, work: &str) -> Result<()> {
        ensure!(!self.holders.is_empty(), "{work} needs the agents, and {}; see `berth status`", self.status.summary);
        match self.holders.iter().find(|(_, report)| report.upkeep.is_none()) {
            Some((berth, old)) => bail!(
                "{work} needs a newer agent than {berth}'s holder {} runs; bring it up to date, as by `berth deploy \
                 --agent self`",
                old.instance
            ),
            None => Ok(()),
        }
    }

    pub(super) fn all_serve(&self) -> bool {
        let serves = |row: &BerthStatus| row.serving == Some(true) && self.holders.contains_key(&row.name);
        self.status.berths.iter().all(serves) && self.status.old_members.iter().all(|old| old.serving != Some(false))
    }

    pub(super) fn ensure_all_serve(&self, work: &str) -> Result<()> {
        let Status { health, problems, .. } = &self.status;
        ensure!(
            self.all_serve(),
            "{work} needs every member to serve, and the cluster is {health}: {}",
            problems.join("; ")
        );
        Ok(())
    }

    /// A member is restarting, on trial or changing hands, and its holder is alive.
    pub(super) fn is_disrupted(&self) -> bool {
        let has_turn = self.record.turn.as_ref().is_some_and(|turn| self.holders.contains_key(&turn.berth));
        has_turn || self.status.berths.iter().any(|row| row.leaving)
    }

    pub(super) fn leader(&self) -> Result<(&BerthStatus, &Report)> {
        let leads = |row: &&BerthStatus| row.role == Some(Role::Leader);
        let row = self.status.berths.iter().filter(leads).min_by_key(|row| row.report_age_seconds);
        let found = row.and_then(|row| Some((row, &**self.holders.get(&row.name)?)));
        found.context("no berth's member leads just now; see `berth status`, and run this again")
    }
}

impl<T> Verdict<T> {
    pub(super) fn pending(is_at_work: bool, lines: Vec<String>) -> Self {
        if is_at_work { Self::Working(lines) } else { Self::Idle(lines) }
    }
}

/// Looks until `judge` is done or fails. It gives up, with every reason that the agents give, when nothing moves.
pub(super) async fn watch<T>(
    target: &Target,
    patience: Patience,
    mut judge: impl FnMut(Survey) -> Result<Verdict<T>>,
) -> Result<T> {
    let (mut progress, mut moved, mut serial) = (Progress::default(), Instant::now(), None);
    loop {
        let (lines, reasons) = match Look::at(target).await.map(|look| Survey::of(target, look)) {
            Ok(Some(survey)) => {
                if serial.replace(survey.record.serial) != Some(survey.record.serial) {
                    moved = Instant::now();
                }
                let reasons = render::reasons(&survey.status);
                match judge(survey)? {
                    Verdict::Done(outcome) => return Ok(outcome),
                    Verdict::Idle(lines) => (lines, reasons),
                    Verdict::Working(lines) => {
                        moved = Instant::now();
                        (lines, reasons)
                    }
                }
            }
            Ok(None) => (vec!["waiting for a member to rebuild the record".to_owned()], Vec::new()),
            Err(fault) => (vec![format!("still trying: {fault}")], Vec::new()),
        };
        let lines = [lines, reasons].concat();
        if moved.elapsed() > patience.idle {
            bail!("nothing has moved for {}: {}. {}", format_duration(patience.idle), lines.join("; "), patience.then);
        }
        progress.show(lines);
        sleep(POLL).await;
    }
}
