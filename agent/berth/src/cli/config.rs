//! `berth config check` and `berth config retry`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use berth_core::config::ConfigErrors;
use berth_core::etcd::Support;
use berth_core::record::Change;
use serde_json::json;
use tokio::time::Instant;

use super::args::Filing;
use super::consent::{Proposal, Risk};
use super::output::{note, say, say_json};
use super::request::pause_line;
use super::survey::{AGENTS, Survey, Verdict, watch};
use super::target::Target;
use crate::config_file;

/// The notices of a member that has yet to try the settings, or to pass its trial.
const UNSETTLED: [&str; 5] = ["settings_failed", "on_trial", "turn_taken", "quorum_at_risk", "paused"];
/// Between two members, nobody has the turn or a notice for a moment.
const QUIET: Duration = Duration::from_secs(3);

pub(super) fn check(file: Option<PathBuf>, json: bool) -> Result<()> {
    let path = file.unwrap_or_else(|| config_file::DEFAULT_PATH.into());
    let loaded = config_file::load(&path);
    let warning = match loaded.as_ref().ok().and_then(|config| config.etcd.version).map(|version| version.support()) {
        Some(Support::Warned(warning)) => Some(warning.to_string()),
        _ => None,
    };
    if json {
        let problems = loaded.as_ref().err().into_iter().flat_map(|ConfigErrors(problems)| problems);
        let problems =
            problems.map(|it| json!({ "file": it.file, "line": it.line, "key": it.key, "message": it.message }));
        let config = loaded.as_ref().ok();
        say_json(&json!({
            "format": 1,
            "valid": config.is_some(),
            "cluster": config.map(|config| &config.cluster),
            "bucket": config.map(|config| &config.bucket),
            "prefix": config.map(|config| &config.prefix),
            "problems": Vec::from_iter(problems),
            "warnings": warning.as_slice(),
        }));
        return Ok(loaded.map(drop)?);
    }
    let config = loaded?;
    warning.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    let (cluster, kind) = (&config.cluster, config.address.kind);
    let place = format!("s3://{}/{}{cluster}/", config.bucket, config.prefix);
    say(format_args!("{} is valid: cluster {cluster} in {place}, with {kind} addresses", path.display()));
    Ok(())
}

pub(super) async fn retry(target: &Target, filing: &Filing) -> Result<()> {
    let survey = Survey::take(target).await?;
    let Some(failed) = &survey.record.failed_settings else {
        say("No settings of etcd are held back.");
        return Ok(());
    };
    survey.ensure_agents_know("a change of etcd's settings")?;
    let mut lines = vec![
        format!("etcd's new settings were given up, since {}.", failed.why),
        "Members whose config still has them restart with them, one at a time, and go back if they fail.".to_owned(),
    ];
    lines.extend(pause_line(&survey.record));
    if filing.consent.obtain(target, &Proposal { risk: Risk::Disruption, lines }).await?.is_none() {
        return Ok(());
    }
    target.change(|record| Ok(record.failed_settings.is_some().then_some(Change::FailedSettings(None)))).await?;
    say("The members may try the settings again.");
    if filing.no_wait {
        return Ok(());
    }
    let mut unsettled = Instant::now();
    let judge = |survey: Survey| {
        if let Some(again) = &survey.record.failed_settings {
            bail!("the settings have failed again, since {}; mend [etcd] in the config, and reload", again.why);
        }
        let notice = |codes: &[&str]| survey.status.berths.iter().find_map(|row| row.notice(codes));
        if survey.record.turn.is_some() || !survey.all_serve() || notice(&UNSETTLED).is_some() {
            unsettled = Instant::now();
        }
        Ok(match notice(&["outside_window"]) {
            _ if unsettled.elapsed() < QUIET => Verdict::pending(survey.is_disrupted(), Vec::new()),
            Some(wait) => Verdict::Done(format!("Now {}.", wait.message)),
            None => Verdict::Done("Done: every member serves, and none waits to restart.".to_owned()),
        })
    };
    say(watch(target, AGENTS, judge).await?);
    Ok(())
}
