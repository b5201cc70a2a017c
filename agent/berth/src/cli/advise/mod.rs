//! `berth advise`. It gathers the members' reports and volumes for the rules, and changes nothing.

mod page;

use anyhow::{Result, ensure};
use berth_core::advice::{self, Advice, Member, Setting};
use berth_core::model::Report;
use berth_core::observe::Volume;
use clap::Args;
use serde::Serialize;

use super::output::{say, say_json};
use super::target::Target;

#[derive(Debug, Args)]
pub struct AdviseArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    advice: Advice,
    /// The words of the command that applies the changes.
    command: Option<Vec<String>>,
}

pub(super) async fn run(target: &Target, args: &AdviseArgs) -> Result<()> {
    let (record, _) = target.record().await?;
    let reports = target.bucket.list_reports().await?.aged(&Default::default());
    let mut notes = Vec::new();
    let ids = Vec::from_iter(record.berths.values().filter_map(|berth| berth.volume.clone()));
    let volumes = target.account().volumes(&ids).await.unwrap_or_else(|fault| {
        notes.push(format!("The volumes' IOPS and throughput are unknown: {fault}"));
        Vec::new()
    });

    let (mut members, mut is_complete) = (Vec::new(), true);
    for (name, berth) in record.berths.iter().filter(|(_, berth)| berth.member.is_some()) {
        let own = reports.iter().filter(|it| it.is_fresh() && it.report.berth == Some(*name));
        let newest = own.filter(|it| it.report.volume == berth.volume).min_by_key(|it| it.age);
        match newest.ok_or("it has no recent report").and_then(|it| member(&it.report, &volumes)) {
            Ok(member) => members.push(member),
            Err(why) => {
                is_complete = false;
                notes.push(format!("{name} is left out: {why}."));
            }
        }
    }
    ensure!(!members.is_empty(), "no member has been measured; see `berth status`. {}", notes.join(" "));

    if reports.iter().any(|it| it.is_fresh() && it.report.upkeep.as_ref().is_some_and(|upkeep| upkeep.no_space)) {
        notes.push("etcd refuses writes for NOSPACE. Once the data fits the quota, `berth defrag` clears that.".into());
    }

    let mut advice = advice::advise(&members, is_complete);
    advice.notes.append(&mut notes);
    let answer = Answer { command: command(target, &advice), advice };
    if args.json {
        say_json(&answer);
    } else {
        page::lines(&answer).iter().for_each(say);
    }
    Ok(())
}

fn member(report: &Report, volumes: &[Volume]) -> Result<Member, &'static str> {
    const DOWN: &str = "its etcd does not answer";
    let upkeep = report.upkeep.as_ref().ok_or("its agent is of a release that does not measure")?;
    let db_bytes = report.member.as_ref().ok_or(DOWN)?.db_bytes;
    Ok(Member {
        berth: report.berth.ok_or(DOWN)?,
        usage: report.usage.clone().unwrap_or_default(),
        db_bytes,
        db_used_bytes: upkeep.db_used_bytes.unwrap_or(db_bytes),
        quota: upkeep.quota.ok_or(DOWN)?,
        filesystem: upkeep.filesystem_bytes.zip(report.free_bytes).map(|(all, free)| (all.saturating_sub(free), all)),
        volume: volumes.iter().find(|it| Some(&it.id) == report.volume.as_ref()).map(|volume| volume.capacity),
    })
}

/// No word of it needs quoting: the rules advise only numbers, and types whose names they have checked.
fn command(target: &Target, advice: &Advice) -> Option<Vec<String>> {
    let start = ["berth", "deploy", "--cluster", target.cluster.as_str(), "--region", &target.region];
    let flags = advice.changes.iter().flat_map(|change| match change.setting {
        Setting::InstanceType => ["--instance-type".to_owned(), change.to.clone()],
        setting => ["--set".to_owned(), format!("{}={}", <&str>::from(setting), change.to)],
    });
    (!advice.changes.is_empty()).then(|| start.map(str::to_owned).into_iter().chain(flags).collect())
}
