//! `berth upgrade check`, and the rehearsal that other commands ask for.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use berth_core::config::format_duration;
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Answer, Refusal, Rehearsal, VersionChange};
use berth_core::software::Digest;
use berth_core::status::{BerthStatus, Status};
use jiff::Timestamp;

use super::supply::Supply;
use super::{change, survey_versions, versions};
use crate::cli::args::Consent;
use crate::cli::backup::Obstacle;
use crate::cli::consent::{Proposal, Risk};
use crate::cli::deploy::{EtcdArg, EtcdSource};
use crate::cli::output::{note, say};
use crate::cli::request::new_id;
use crate::cli::survey::{AGENTS, Survey, Verdict, watch};
use crate::cli::target::Target;

/// The notices of a holder that has taken a rehearsal on, and cannot begin it.
const HELD_UP: [&str; 5] = ["etcd_wanted", "etcd_missing", "etcd_unfetched", "etcd_unfit", "failed"];

pub async fn check(target: &Target, wish: &EtcdArg, source: &EtcdSource, consent: &Consent) -> Result<()> {
    let survey = survey_versions(target).await?;
    let settled = versions(&survey.record)?.settled;
    let judge = |version| settled.check_upgrade(version).map_err(|why| anyhow!(why));
    let supply = Supply::find(target, &survey, (wish, source), judge).await?;
    ensure_backups(&survey.status)?;
    let (version, in_place) = (supply.version, is_in_place(&survey, supply.version));

    let how = if in_place { "starts it on the data of the running version" } else { "restores it for that version" };
    let mut lines = vec![
        supply.line(),
        format!("An agent proves the newest backup, and, to try etcd {version}, {how}. No member is changed."),
    ];
    if survey.record.upgrade().is_some_and(|upgrade| upgrade.to == version && !upgrade.is_reversed()) {
        lines.push("If that fails, the running upgrade halts.".to_owned());
    }
    let Some(by) = consent.obtain(target, &Proposal { risk: Risk::None, lines }).await? else { return Ok(()) };
    ask(target, &by, (version, in_place), supply.upload(target).await?).await?;
    if !in_place {
        say(format_args!("To go back to it: berth upgrade rollback --to {version}"));
    } else if survey.running().any(|running| running != version) && survey.record.upgrade().is_none() {
        say(format_args!("To take it: berth deploy --cluster {} --etcd-version {version}", target.cluster));
    }
    if !version.is_tested() && version.series() > settled.series() {
        note(format_args!(
            "warning: Berth has never been run with the minor version of etcd {version}, so members take it only \
             after `berth upgrade allow {version}`"
        ));
    }
    Ok(())
}

/// `archive` is the digest of what has been put in the bucket for it.
pub async fn rehearse(target: &Target, by: &str, version: EtcdVersion, archive: Option<Digest>) -> Result<()> {
    let survey = survey_versions(target).await?;
    ensure_backups(&survey.status)?;
    ask(target, by, (version, is_in_place(&survey, version)), archive).await.map(drop)
}

/// Any member's agent may take it on, and no etcd opens the directory of a later minor.
fn is_in_place(survey: &Survey, version: EtcdVersion) -> bool {
    survey.running().all(|running| running.series() <= version.series())
}

pub fn ensure_backups(status: &Status) -> Result<()> {
    Obstacle::in_the_way(status).map_or(Ok(()), |obstacle| bail!("a rehearsal needs a backup, but {obstacle}"))
}

/// Gives how long restoring and opening the data took.
pub async fn ask(
    target: &Target,
    by: &str,
    (version, in_place): (EtcdVersion, bool),
    archive: Option<Digest>,
) -> Result<Option<Duration>> {
    let wanted = Rehearsal::new(new_id(), version, in_place, by, Timestamp::now());
    let is_alike = |other: &Rehearsal| (other.etcd, other.in_place) == (version, in_place);
    change(target, |versions| {
        let is_upgrades =
            |open: &Rehearsal| versions.upgrade.as_ref().is_some_and(|it| it.to == open.etcd && !it.is_reversed());
        let has_archive = archive.is_none() || versions.archive(version) == archive;
        match &versions.rehearsal {
            Some(filed) if filed.id == wanted.id => Ok(None),
            Some(open @ Rehearsal { answer: None, .. }) if is_alike(open) && has_archive => Ok(None),
            Some(open @ Rehearsal { answer: None, .. }) if is_upgrades(open) => {
                Err(Refusal::Busy(format!("the upgrade's own rehearsal of etcd {}", open.etcd)).into())
            }
            _ => Ok(Some(VersionChange::Rehearse { rehearsal: wanted.clone(), archive })),
        }
    })
    .await?;

    note(format_args!("Rehearsing etcd {version}."));
    let judge = |survey: Survey| {
        // A later one of the same kind answers for both.
        let Some(rehearsal) = versions(&survey.record)?.rehearsal.as_ref().filter(|it| is_alike(it)) else {
            bail!(
                "the record no longer has the rehearsal of etcd {version}; see `berth upgrade status`, and run this again"
            );
        };
        match (&rehearsal.answer, rehearser(&survey)) {
            (Some(Answer::Done { revision }), _) => Ok(Verdict::Done((*revision, rehearsal.took_ms))),
            (Some(Answer::Failed { why }), _) => {
                bail!("the rehearsal of etcd {version} failed, and no member was changed: {why}")
            }
            (None, Some(row)) => {
                Ok(Verdict::pending(is_rehearsing(&survey), vec![format!("{} rehearses it", row.name)]))
            }
            (None, None) => Ok(Verdict::Idle(vec!["no holder has taken the rehearsal on yet".to_owned()])),
        }
    };
    let (revision, took_ms) = watch(target, AGENTS, judge).await?;
    let took = took_ms.map(Duration::from_millis);
    let time = took.map(|took| format!(", in {}", format_duration(took))).unwrap_or_default();
    say(format_args!(
        "The rehearsal passed: the backup is proven to revision {revision}, and etcd {version} opened it{time}."
    ));
    Ok(took)
}

/// The live holder that has taken an open rehearsal on.
fn rehearser(survey: &Survey) -> Option<&BerthStatus> {
    let open = survey.record.etcd.as_ref()?.rehearsal.as_ref().filter(|rehearsal| rehearsal.answer.is_none())?;
    let instance = open.instance.as_ref()?;
    survey.status.berths.iter().find(|row| !row.stale && row.instance.as_ref() == Some(instance))
}

pub fn is_rehearsing(survey: &Survey) -> bool {
    rehearser(survey).is_some_and(|row| row.notice(&["working"]).is_some() || row.notice(&HELD_UP).is_none())
}
