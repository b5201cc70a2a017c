//! `berth upgrade finish`, and following an upgrade forwards.

use anyhow::{Result, bail};
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Change, Declined, Stage, Upgrade, VersionChange};
use berth_core::status::BerthStatus;
use jiff::SignedDuration;

use super::rehearsal::is_rehearsing;
use super::{change, show, survey_versions, versions};
use crate::cli::args::Filing;
use crate::cli::consent::{Proposal, Risk};
use crate::cli::output::{note, say};
use crate::cli::request::{GOES_ON, pause_line};
use crate::cli::survey::{AGENTS, Survey, Verdict, watch};
use crate::cli::target::Target;

/// The notices of a member that will not take what its config wants until a person has acted.
const REFUSALS: [&str; 4] = ["upgrade_refused", "upgrade_unconfirmed", "data_needs_newer", "adopting"];
/// A soak that ends within this is sat out.
const SHORT_SOAK: SignedDuration = SignedDuration::from_secs(5);

pub async fn finish(target: &Target, filing: &Filing) -> Result<()> {
    let survey = await_beginning(target, survey_versions(target).await?).await?;
    let versions = versions(&survey.record)?;
    let Some(upgrade) = &versions.upgrade else {
        say(format_args!("No upgrade is under way. The cluster runs etcd {}.", versions.settled));
        return Ok(());
    };
    survey.record.apply(&Change::Versions(VersionChange::Hurry))?;
    if let Some(declined) = versions.declined(upgrade.to) {
        bail!(halted(declined));
    }
    if upgrade.hurried {
        say(format_args!("Already under way: the upgrade to etcd {} is finishing.", upgrade.to));
        laggards(&survey, upgrade).for_each(say);
    } else {
        if filing.consent.obtain(target, &propose(&survey, upgrade)).await?.is_none() {
            return Ok(());
        }
        change(target, |now| match &now.upgrade {
            Some(open) if open.id == upgrade.id => Ok((!open.hurried).then_some(VersionChange::Hurry)),
            None if upgrade.is_taken_by(now.settled) => Ok(None),
            _ => bail!("the upgrade has changed since this command looked at it; see `berth upgrade status`"),
        })
        .await?;
        say(format_args!("Filed: the end of the upgrade to etcd {}.", upgrade.to));
    }
    if filing.no_wait || filing.consent.dry_run {
        return Ok(());
    }
    note(GOES_ON);
    follow_upgrade(target, upgrade.to).await
}

/// A config that has just changed begins its upgrade a moment later, and `finish` must not pass that by.
pub(super) async fn await_beginning(target: &Target, survey: Survey) -> Result<Survey> {
    let judge = |survey: Survey| {
        let versions = versions(&survey.record)?;
        let is_next =
            |wanted: &EtcdVersion| *wanted != versions.settled && wanted.series() >= versions.settled.series();
        let wish = |row: &BerthStatus| row.wanted_etcd.filter(|wanted| Some(*wanted) != row.etcd).filter(is_next);
        let Some(to) = survey.status.berths.iter().find_map(wish).filter(|_| versions.upgrade.is_none()) else {
            return Ok(Verdict::Done(survey));
        };
        ensure_unrefused(&survey, to)?;
        Ok(Verdict::Idle(vec![not_begun(to)]))
    };
    match judge(survey)? {
        Verdict::Done(survey) => Ok(survey),
        _ => watch(target, AGENTS, judge).await,
    }
}

fn propose(survey: &Survey, upgrade: &Upgrade) -> Proposal {
    let Upgrade { from, to, .. } = *upgrade;
    let mut lines = vec![format!("The members take etcd {to} without waiting for the soak or the maintenance window.")];
    if upgrade.is_minor() {
        lines.push("The last of them is the POINT OF NO EASY RETURN: etcd then raises the cluster's version.".into());
        lines.push(match to.can_downgrade_to(from) {
            true => format!("After that, going back to {from} takes etcd's downgrade. It loses no write."),
            false => format!("After that, going back to {from} stops writes for a moment. It loses none."),
        });
    }
    lines.extend(laggards(survey, upgrade).chain(pause_line(&survey.record)));
    Proposal { risk: Risk::Disruption, lines }
}

/// The berths whose config is in the way. A member takes only what its own holder's config wants.
fn laggards(survey: &Survey, upgrade: &Upgrade) -> impl Iterator<Item = String> {
    let lags = |row: &&BerthStatus| match row.wanted_etcd {
        Some(wanted) => !upgrade.is_taken_by(wanted),
        None => row.etcd.is_some_and(|running| !upgrade.is_taken_by(running)),
    };
    survey.status.berths.iter().filter(lags).map(|row| {
        let wish = row.wanted_etcd.map_or_else(|| "names no etcd.version".to_owned(), |it| format!("wants etcd {it}"));
        format!(
            "{}'s config {wish}, so the upgrade ends only once a stack update or a reload has changed that to {}",
            row.name, upgrade.to
        )
    })
}

/// Returns when the cluster runs `to`, or the upgrade has come to a wait that only time ends.
pub async fn follow_upgrade(target: &Target, to: EtcdVersion) -> Result<()> {
    let judge = |survey: Survey| {
        let versions = versions(&survey.record)?;
        let open = versions.upgrade.as_ref();
        if open.is_none() && (versions.settled == to || survey.status.berths.iter().all(|row| row.etcd == Some(to))) {
            return Ok(Verdict::Done(format!("Done: the cluster runs etcd {to}.")));
        }
        ensure_unrefused(&survey, to)?;
        let Some(upgrade) = open.filter(|upgrade| upgrade.to == to) else {
            return Ok(Verdict::pending(survey.is_disrupted(), vec![not_begun(to)]));
        };
        if let Some(rest) = rest(&survey, upgrade) {
            return Ok(Verdict::Done(rest));
        }
        let lines = show::progress(&survey.status).into_iter().chain(laggards(&survey, upgrade)).collect();
        Ok(Verdict::pending(survey.is_disrupted() || is_rehearsing(&survey), lines))
    };
    say(watch(target, AGENTS, judge).await?);
    Ok(())
}

/// Why the upgrade rests, if only time or an operator's haste ends that.
fn rest(survey: &Survey, upgrade: &Upgrade) -> Option<String> {
    let Upgrade { from, to, .. } = upgrade;
    match upgrade.stage {
        _ if upgrade.hurried || survey.record.turn.is_some() => None,
        Stage::Soaking { until } if until.duration_since(survey.now) > SHORT_SOAK => Some(format!(
            "The upgrade is soaking: the last member takes etcd {to} at {until:.0}, or after `berth upgrade finish`. \
             Until then, `berth upgrade rollback` goes back to {from} by a roll."
        )),
        _ => {
            let mut behind = survey.status.berths.iter().filter(|row| row.etcd != Some(*to));
            let notices = behind.find_map(|row| {
                row.notices.iter().find(|it| it.code == "outside_window" && it.message.starts_with("the upgrade"))
            });
            notices.map(|notice| format!("Now {}. `berth upgrade finish` goes on at once.", notice.message))
        }
    }
}

fn ensure_unrefused(survey: &Survey, to: EtcdVersion) -> Result<()> {
    let versions = versions(&survey.record)?;
    if let Some(declined) = versions.declined(to) {
        bail!(halted(declined));
    }
    // A report may be older than the operator's word.
    let is_stale = |code: &str| code == "upgrade_unconfirmed" && versions.allowed(to).is_some();
    let wishing = survey.status.berths.iter().filter(|row| row.wanted_etcd == Some(to));
    match wishing.filter_map(|row| Some((row.name, row.notice(&REFUSALS)?))).find(|(_, it)| !is_stale(&it.code)) {
        Some((berth, refusal)) => bail!("{berth} does not take etcd {to}: {}", refusal.message),
        None => Ok(()),
    }
}

fn halted(Declined { version, why, .. }: &Declined) -> String {
    format!(
        "the upgrade to etcd {version} has halted, since {why}; `berth upgrade rollback` takes every member back, and \
         `berth upgrade allow {version}` tries again"
    )
}

fn not_begun(to: EtcdVersion) -> String {
    format!("the upgrade to etcd {to} has not begun")
}
