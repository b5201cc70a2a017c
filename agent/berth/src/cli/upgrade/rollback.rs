//! `berth upgrade rollback`: by a roll where there is one, and otherwise by a switch.

use anyhow::{Result, anyhow, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::model::Token;
use berth_core::record::{Change, Record, Refusal, Stage, Upgrade, VersionChange, Versions};
use jiff::Timestamp;

use super::args::SwitchOptions;
use super::finish::await_beginning;
use super::supply::Supply;
use super::{change, show, survey_versions, switch, versions};
use crate::cli::consent::{Proposal, Risk};
use crate::cli::deploy::EtcdArg;
use crate::cli::output::{note, say};
use crate::cli::request::{GOES_ON, new_id, pause_line};
use crate::cli::survey::{AGENTS, Survey, Verdict, watch};
use crate::cli::target::Target;

/// How a roll back has ended.
enum Ending {
    Back,
    /// The last member had taken the new minor already.
    TooLate,
    Failed(String),
}

pub async fn rollback(target: &Target, to: Option<&EtcdArg>, options: &SwitchOptions) -> Result<()> {
    if switch::follow_running(target, to, options).await? {
        return Ok(());
    }
    // An upgrade that is about to begin is the one to undo. One that is refused will not begin.
    let mut survey = match await_beginning(target, survey_versions(target).await?).await {
        Ok(survey) => survey,
        Err(_) => survey_versions(target).await?,
    };
    let known = versions(&survey.record)?;
    let Some(wish) = destination(&survey, known, to) else {
        say(format_args!(
            "No upgrade is left to undo. The cluster runs etcd {}; --to names an earlier one.",
            known.settled
        ));
        survey.advise_on_config(known.settled);
        return Ok(());
    };
    let supply = Supply::find(target, &survey, (&wish, &options.source), |to| ensure_behind(known, to)).await?;
    let to = supply.version;
    if known.upgrade.is_none() && known.settled == to {
        say(format_args!("The cluster runs etcd {to} already."));
        survey.advise_on_config(to);
        return Ok(());
    }

    // A roll that comes too late may be followed by etcd's downgrade, and that is never too late.
    while let Some(roll) = roll_to(&survey.record, to)? {
        let Some(id) = file(target, &survey, &roll, &supply, options).await? else { return Ok(()) };
        let ending = follow(target, &roll, &id).await?;
        match &ending {
            Ending::Back => {
                say(format_args!("Done: the cluster runs etcd {to} again. No write was lost."));
                survey.advise_on_config(to);
                return Ok(());
            }
            Ending::TooLate => say(format_args!("Every member had taken etcd {} already.", roll.to)),
            Ending::Failed(why) => say(format_args!("The roll back to etcd {to} failed, since {why}.")),
        }
        survey = await_members(target).await?;
        if matches!(ending, Ending::Failed(_)) {
            break;
        }
    }
    switch::carry_out(target, &survey, &supply, options).await
}

/// `None` when there is nothing to undo.
fn destination(survey: &Survey, versions: &Versions, named: Option<&EtcdArg>) -> Option<EtcdArg> {
    let origin = versions.upgrade.as_ref().map(|upgrade| upgrade.from);
    match named {
        Some(named @ EtcdArg::Release(release)) => {
            Some(release.newest_of(origin.or(versions.previous)).map_or_else(|| named.clone(), EtcdArg::from))
        }
        Some(file) => Some(file.clone()),
        None => {
            // The last upgrade has been undone, and the same command again must not undo the one before it.
            let is_undone = versions.declined.iter().any(|declined| declined.version > versions.settled);
            let wishes = survey.status.berths.iter().filter_map(|row| row.wanted_etcd);
            let wanted = wishes.filter(|wanted| wanted.series() < versions.settled.series()).max();
            origin.or(versions.previous.filter(|_| !is_undone)).or(wanted).map(EtcdArg::from)
        }
    }
}

fn ensure_behind(versions: &Versions, to: EtcdVersion) -> Result<()> {
    let settled = versions.settled;
    match &versions.upgrade {
        Some(Upgrade { from, to: new, .. }) => ensure!(
            to == *from,
            "the upgrade from etcd {from} to {new} is open, and can go back to {from} only; leave --to out first"
        ),
        None => ensure!(
            to <= settled || versions.previous == Some(to),
            "etcd {to} is newer than the cluster's {settled}; `berth deploy --etcd-version {to}` upgrades to it"
        ),
    }
    settled.check_upgrade(to).map_err(|why| anyhow!(why))
}

/// The upgrade as the record would have it on its way back. `None` where only a switch leads there.
fn roll_to(record: &Record, to: EtcdVersion) -> Result<Option<Upgrade>> {
    let change = VersionChange::RollBack { id: new_id(), to, by: String::new(), at: Timestamp::now() };
    match record.apply(&Change::Versions(change)) {
        Ok(next) => Ok(next.upgrade().cloned()),
        Err(Refusal::NeedsSwitch(_)) => Ok(None),
        Err(refusal) => Err(refusal.into()),
    }
}

/// Gives the ID of the reversed upgrade, if it is to be followed.
async fn file(
    target: &Target,
    survey: &Survey,
    roll: &Upgrade,
    supply: &Supply,
    SwitchOptions { filing, .. }: &SwitchOptions,
) -> Result<Option<Token>> {
    let (to, has_failed) = (roll.from, versions(&survey.record)?.declined(roll.from).is_some());
    let id = match survey.record.upgrade().filter(|open| open.is_reversed() && !has_failed) {
        Some(running) => {
            say(format_args!("Already under way: a rollback to etcd {to}."));
            if filing.consent.dry_run {
                return Ok(None);
            }
            supply.enter(target, supply.upload(target).await?).await?;
            running.id.clone()
        }
        None => {
            let Some(by) = filing.consent.obtain(target, &propose(survey, roll, supply)).await? else {
                return Ok(None);
            };
            let archive = supply.upload(target).await?;
            let back = VersionChange::RollBack { id: roll.id.clone(), to, by, at: Timestamp::now() };
            change(target, |now| {
                let is_filed = now.upgrade.as_ref().map_or(now.settled == to, |open| open.id == roll.id);
                Ok((!is_filed).then(|| back.clone()))
            })
            .await?;
            supply.enter(target, archive).await?;
            say(format_args!("Filed: a rollback to etcd {to}."));
            roll.id.clone()
        }
    };
    Ok((!filing.no_wait).then_some(id))
}

fn propose(survey: &Survey, roll: &Upgrade, supply: &Supply) -> Proposal {
    let mut lines = vec![supply.line()];
    if roll.stage == Stage::Downgrading {
        lines.push("etcd's downgrade lowers the cluster's version first. Berth has never been run with that.".into());
    }
    lines.push(format!("Members that run etcd {} restart on {}, one at a time. No write is lost.", roll.to, roll.from));
    lines.push(match survey.status.voters {
        1 => "Writes stop while the only member restarts.".to_owned(),
        _ => "Writes go on meanwhile.".to_owned(),
    });
    if !survey.all_serve() {
        lines.push(format!(
            "A member restarts only while all others serve, and now {}.",
            survey.status.problems.join("; ")
        ));
    }
    lines.push(format!(
        "Should that fail or come too late, this command goes on to a switch, which stops writes for about {}.",
        switch::estimate(survey, None)
    ));
    lines.extend(pause_line(&survey.record));
    Proposal { risk: Risk::Disruption, lines }
}

async fn follow(target: &Target, roll: &Upgrade, id: &Token) -> Result<Ending> {
    note(GOES_ON);
    let judge = |survey: Survey| {
        let versions = versions(&survey.record)?;
        if let Some(declined) = versions.declined(roll.from).filter(|declined| declined.failed) {
            return Ok(Verdict::Done(Ending::Failed(declined.why.clone())));
        }
        Ok(match &versions.upgrade {
            // Somebody else's command has filed it anew, if the ID differs.
            Some(open) if open.id == *id || (open.is_reversed() && open.from == roll.from) => {
                Verdict::pending(survey.is_disrupted(), show::progress(&survey.status))
            }
            _ if roll.is_taken_by(versions.settled) => Verdict::Done(Ending::TooLate),
            _ => Verdict::Done(Ending::Back),
        })
    };
    watch(target, AGENTS, judge).await
}

/// The member that failed is still on its way back to the version that it can run.
async fn await_members(target: &Target) -> Result<Survey> {
    let judge = |survey: Survey| match survey.all_serve() && survey.record.turn.is_none() {
        true => Ok(Verdict::Done(survey)),
        false => Ok(Verdict::Idle(vec!["waiting for every member to serve".to_owned()])),
    };
    watch(target, AGENTS, judge).await
}
