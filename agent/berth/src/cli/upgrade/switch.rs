//! A new epoch on another version of etcd, for where no roll leads. Writes stop, and none is lost.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use berth_core::config::{format_duration, format_size};
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Answer, Goal, Order, Record, Recovery, Rehearsal, Versions};
use jiff::SignedDuration;

use super::args::SwitchOptions;
use super::supply::Supply;
use super::{allow, rehearsal, survey_versions, versions};
use crate::cli::consent::{Proposal, Risk};
use crate::cli::deploy::EtcdArg;
use crate::cli::output::say;
use crate::cli::survey::Survey;
use crate::cli::target::Target;
use crate::cli::{recover, request};

/// Sealing the members, the writes of the record between the steps, and the first member's start.
const FIXED_STEPS: Duration = Duration::from_secs(5);
/// Reading and writing a file at once, on a gp3 volume of the least throughput.
const COPIED_BYTES_PER_SECOND: f64 = 60.0 * 1024.0 * 1024.0;
/// A restore copies the file too, and the start reads it.
const COPIES_IN_A_RESTORE: u32 = 2;
/// So that `berth upgrade check` can come first, and the switch need not wait for the same again.
const REHEARSAL_GOOD_FOR: SignedDuration = SignedDuration::from_mins(10);

pub async fn switch(target: &Target, wish: &EtcdArg, options: &SwitchOptions) -> Result<()> {
    if follow_running(target, Some(wish), options).await? {
        return Ok(());
    }
    let survey = survey_versions(target).await?;
    let known = versions(&survey.record)?;
    let judge = |version| known.settled.check_upgrade(version).map_err(|why| anyhow!(why));
    let supply = Supply::find(target, &survey, (wish, &options.source), judge).await?;
    let version = supply.version;
    if known.upgrade.is_none() && known.settled.series() == version.series() {
        let is_meant = matches!(wish, EtcdArg::Release(release) if release.newest_of([known.settled]).is_some());
        ensure!(
            known.settled == version || is_meant,
            "a patch release needs no switch; `berth deploy --etcd-version {version}` takes it with no outage"
        );
        say(format_args!("The cluster runs etcd {} already.", known.settled));
        survey.advise_on_config(known.settled);
        return Ok(());
    }
    carry_out(target, &survey, &supply, options).await
}

/// True if the record has this switch already. It needs no report, since sealed members tell nothing.
pub async fn follow_running(target: &Target, wish: Option<&EtcdArg>, options: &SwitchOptions) -> Result<bool> {
    let survey = Survey::take(target).await?;
    let Some((running, recovery)) = survey.record.recovery() else { return Ok(false) };
    let is_same = |etcd: EtcdVersion| match wish {
        Some(EtcdArg::Release(release)) => release.newest_of([etcd]).is_some(),
        Some(EtcdArg::File(_)) => false,
        None => survey.record.etcd.as_ref().is_some_and(|known| etcd <= known.settled),
    };
    match recovery.goal {
        Goal::Switch { etcd } if is_same(etcd) => {
            say(format_args!("Already under way: {}, filed by {}.", running.order, running.by));
            recover::follow_switch(target, &options.filing, running).await?;
            survey.advise_on_config(etcd);
            Ok(true)
        }
        _ => bail!(request::busy(running)),
    }
}

pub async fn carry_out(target: &Target, survey: &Survey, supply: &Supply, options: &SwitchOptions) -> Result<()> {
    let (version, consent) = (supply.version, &options.filing.consent);
    let known = versions(&survey.record)?;
    ensure_possible(survey, version)?;
    let needs_word =
        version.series() > known.settled.series() && !version.is_tested() && known.allowed(version).is_none();
    let risk = if needs_word { Risk::Loss } else { Risk::Disruption };
    let mut lines = vec![supply.line()];
    lines.extend(needs_word.then(|| allow::untested(version)));

    let is_waived = options.no_rehearsal || known.allowed(version).is_some_and(|allowed| allowed.without_rehearsal);
    let mut took = recent_rehearsal(survey, known, version).filter(|_| !supply.is_new());
    let mut renewed = None;
    if is_waived {
        lines.push(
            "The version is NOT REHEARSED. Should it not open the data, the members start again as they were.".into(),
        );
    } else if took.is_none() {
        let without = |error: anyhow::Error| anyhow!("{error:#}; --no-rehearsal goes on without one");
        rehearsal::ensure_backups(&survey.status).map_err(without)?;
        if consent.dry_run {
            lines.push("It is rehearsed on the newest backup first, which gives a better estimate.".to_owned());
        } else {
            // Nobody should sit through a rehearsal to hear that a flag is missing.
            consent.ensure_obtainable(target, risk).map_err(|error| match needs_word {
                true => anyhow!("{} And {error}", allow::untested(version)),
                false => error,
            })?;
            let by = target.account().caller().await?;
            took = rehearsal::ask(target, &by, (version, false), supply.upload(target).await?).await?;
            renewed = Some(Survey::take(target).await?);
        }
    }
    let survey = renewed.as_ref().unwrap_or(survey);
    ensure_possible(survey, version)?;

    lines.extend([
        format!("Every member stops, and a new epoch starts on etcd {version} at the same endpoints."),
        format!(
            "WRITES STOP for about {}, with a database of {}. So do reads.",
            estimate(survey, took),
            format_size(db_bytes(survey))
        ),
        "No write is lost. Revisions, history, leases and users are kept, and watches resume where they were."
            .to_owned(),
    ]);
    lines.extend(request::pause_line(&survey.record));
    let Some(by) = consent.obtain(target, &Proposal { risk, lines }).await? else { return Ok(()) };
    supply.enter(target, supply.upload(target).await?).await?;
    recover::file_switch(target, &options.filing, &survey.record, by, version).await?;
    survey.advise_on_config(version);
    Ok(())
}

fn ensure_possible(survey: &Survey, etcd: EtcdVersion) -> Result<()> {
    let record: &Record = &survey.record;
    // A restore would take a running request's place, but a switch cures nothing that could have stalled one.
    if let Some(running) = &record.request {
        bail!(request::busy(running));
    }
    request::draft(record, Order::Recover(Recovery::new(Goal::Switch { etcd }, Vec::new())))?;
    survey.ensure_all_serve("a switch")
}

/// How long a restore for this version took, if one has just passed.
fn recent_rehearsal(survey: &Survey, versions: &Versions, version: EtcdVersion) -> Option<Duration> {
    match *versions.rehearsal.as_ref()? {
        Rehearsal { etcd, in_place: false, at, answer: Some(Answer::Done { .. }), took_ms, .. }
            if etcd == version && survey.now.duration_since(at).abs() < REHEARSAL_GOOD_FOR =>
        {
            took_ms.map(Duration::from_millis)
        }
        _ => None,
    }
}

fn db_bytes(survey: &Survey) -> u64 {
    survey.status.berths.iter().filter_map(|row| row.db_bytes).max().unwrap_or_default()
}

/// For how long writes stop. `restore` is what a rehearsal has measured.
pub fn estimate(survey: &Survey, restore: Option<Duration>) -> String {
    format_duration(outage(db_bytes(survey), restore))
}

/// The founder copies its data, opens the copy, restores it, and starts. In whole seconds, rounded up.
fn outage(db_bytes: u64, restore: Option<Duration>) -> Duration {
    let copy = Duration::from_secs_f64(db_bytes as f64 / COPIED_BYTES_PER_SECOND);
    let total = (FIXED_STEPS + copy).saturating_add(restore.unwrap_or(copy * COPIES_IN_A_RESTORE));
    Duration::from_secs(total.as_secs_f64().ceil() as u64)
}
