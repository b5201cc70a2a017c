//! `berth upgrade`. The agents' config begins an upgrade; these commands try one out, hasten it and undo it.

mod allow;
mod args;
mod finish;
mod rehearsal;
mod rollback;
pub(super) mod show;
mod supply;
mod switch;

use std::time::Duration;

use anyhow::Result;
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Change, Record, Refusal, VersionChange, Versions};

pub(super) use self::allow::allow_version;
pub(super) use self::args::UpgradeCommand;
pub(super) use self::finish::follow_upgrade;
pub(super) use self::rehearsal::rehearse;
use super::output::say;
use super::survey::{Patience, Survey, Verdict, watch};
use super::target::Target;

/// The leader's agent notes the versions a moment after a cluster is founded, or its agents are brought up to date.
const FIRST_NOTE: Patience = Patience { idle: Duration::from_secs(30), then: "Nothing has changed" };

pub(super) async fn run(target: &Target, command: UpgradeCommand) -> Result<()> {
    match command {
        UpgradeCommand::Check { etcd, source, consent } => rehearsal::check(target, &etcd, &source, &consent).await,
        UpgradeCommand::Status { json } => show::show(target, json).await,
        UpgradeCommand::Finish(filing) => finish::finish(target, &filing).await,
        UpgradeCommand::Allow { version, no_rehearsal, consent } => {
            allow::allow(target, version, no_rehearsal, &consent).await
        }
        UpgradeCommand::Rollback { to, options } => rollback::rollback(target, to.as_ref(), &options).await,
        UpgradeCommand::Switch { etcd, options } => switch::switch(target, &etcd, &options).await,
    }
}

/// Of a cluster whose record knows its versions, and whose agents can change them.
async fn survey_versions(target: &Target) -> Result<Survey> {
    const WORK: &str = "a change of etcd's version";
    let survey = Survey::take(target).await?;
    survey.ensure_agents_know(WORK)?;
    if survey.record.etcd.is_some() {
        return Ok(survey);
    }
    survey.ensure_all_serve(WORK)?;
    let judge = |survey: Survey| match survey.record.etcd.is_some() {
        true => Ok(Verdict::Done(survey)),
        false => Ok(Verdict::Idle(vec![Refusal::VersionsUnknown.to_string()])),
    };
    watch(target, FIRST_NOTE, judge).await
}

fn versions(record: &Record) -> Result<&Versions, Refusal> {
    record.etcd.as_ref().ok_or(Refusal::VersionsUnknown)
}

/// As `Target::change`.
async fn change(target: &Target, decide: impl Fn(&Versions) -> Result<Option<VersionChange>>) -> Result<()> {
    target.change(|record| Ok(decide(versions(record)?)?.map(Change::Versions))).await.map(drop)
}

impl Survey {
    /// What the members that answer run.
    fn running(&self) -> impl Iterator<Item = EtcdVersion> {
        self.status.berths.iter().filter_map(|row| row.etcd)
    }

    /// The data wins over a config that names another version, so no member suffers from it meanwhile.
    fn advise_on_config(&self, version: EtcdVersion) {
        let mut wishes = self.status.berths.iter().filter_map(|row| row.wanted_etcd);
        if let Some(wanted) = wishes.find(|wanted| *wanted != version) {
            say(format_args!("The agents' config still wants etcd {wanted}. Put it in line with the cluster:"));
            say(format_args!("  berth deploy --cluster {} --etcd-version {version}", self.status.cluster));
            say("or, without a stack of Berth's, set etcd.version and reload the agents.");
        }
    }
}
