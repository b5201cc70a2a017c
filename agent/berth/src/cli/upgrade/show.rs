//! `berth upgrade status`, and what `berth status` says of versions.

use anyhow::Result;
use berth_core::config::{ClusterName, format_duration};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{BerthName, Reason};
use berth_core::record::Declined;
use berth_core::status::{BerthStatus, RehearsalStatus, Status, UpgradeStage, UpgradeStatus, VersionStatus};
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::output::{say, say_json};
use crate::cli::render;
use crate::cli::status::Look;
use crate::cli::status::elapsed;
use crate::cli::survey::Survey;
use crate::cli::target::Target;

const FORMAT: u32 = 1;

/// The output of `--json`, and so a public format.
#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    cluster: &'a ClusterName,
    #[serde(flatten)]
    versions: Option<&'a VersionStatus>,
    berths: Vec<Member<'a>>,
}

#[derive(Serialize)]
struct Member<'a> {
    name: BerthName,
    etcd: Option<EtcdVersion>,
    wanted_etcd: Option<EtcdVersion>,
    kept_etcd: &'a [EtcdVersion],
    notices: &'a [Reason],
}

pub async fn show(target: &Target, json: bool) -> Result<()> {
    let Survey { status, holders, now, .. } = &Survey::founded(target, Look::at(target).await?).await?;
    let members = status.berths.iter().map(|row| {
        let upkeep = holders.get(&row.name).and_then(|report| report.upkeep.as_ref());
        let kept_etcd = upkeep.map_or(&[][..], |upkeep| &upkeep.kept_etcd);
        Member { name: row.name, etcd: row.etcd, wanted_etcd: row.wanted_etcd, kept_etcd, notices: &row.notices }
    });
    let (cluster, versions, berths) = (&status.cluster, status.versions.as_ref(), members.collect::<Vec<_>>());
    if json {
        say_json(&Document { format: FORMAT, cluster, versions, berths });
        return Ok(());
    }
    say(match versions {
        Some(VersionStatus { upgrade: Some(_), settled, .. }) => format!("{cluster}  the data needs etcd {settled}"),
        Some(VersionStatus { settled, .. }) => format!("{cluster}  etcd {settled}, and no upgrade is under way"),
        None => format!("{cluster}  the record does not know the members' versions yet"),
    });
    let list = |versions: &[EtcdVersion]| match versions {
        [] => "-".to_owned(),
        _ => Vec::from_iter(versions.iter().map(ToString::to_string)).join(", "),
    };
    let row = |it: &Member<'_>| {
        [it.name.to_string(), list(it.etcd.as_slice()), list(it.wanted_etcd.as_slice()), list(it.kept_etcd)]
    };
    let header = ["BERTH", "RUNS", "CONFIG WANTS", "ON ITS VOLUME"].map(str::to_owned);
    say("");
    render::columns(&Vec::from_iter([header].into_iter().chain(berths.iter().map(row)))).iter().for_each(say);

    let mut details = details(status);
    details.extend(versions.into_iter().flat_map(|versions| history(versions, *now)));
    details.extend(render::reasons(status).into_iter().map(|reason| ("Notice", reason)));
    render::labelled(details).iter().for_each(say);
    Ok(())
}

/// For the page of `berth status`. Nothing while no version is changing or declined.
pub fn details(status: &Status) -> Vec<(&'static str, String)> {
    let Some(versions) = &status.versions else { return Vec::new() };
    let upgrade = versions.upgrade.iter().map(|upgrade| ("Upgrade", stage(upgrade, status.berths.len())));
    let decline = |Declined { version, why, .. }: &Declined| ("Declined", format!("etcd {version}, since {why}"));
    upgrade.chain(versions.declined.iter().map(decline)).collect()
}

/// For somebody who waits.
pub fn progress(status: &Status) -> Vec<String> {
    let upgrade = status.versions.as_ref().and_then(|versions| versions.upgrade.as_ref());
    let runs = |row: &BerthStatus| Some(format!("{} runs etcd {}", row.name, row.etcd?));
    let stage = upgrade.map(|upgrade| format!("the upgrade {}", stage(upgrade, status.berths.len())));
    stage.into_iter().chain(status.berths.iter().filter_map(runs)).collect()
}

fn stage(upgrade: &UpgradeStatus, members: usize) -> String {
    let UpgradeStatus { from, to, .. } = upgrade;
    let count = format!("{} of {members} on {to}", upgrade.upgraded.len());
    let stage = match (upgrade.stage, upgrade.soak_until.filter(|_| !upgrade.hurried)) {
        (UpgradeStage::Preparing, _) => "is being rehearsed, and no member has been touched".to_owned(),
        (UpgradeStage::Rolling, _) => format!("is rolling, with {count}"),
        (UpgradeStage::Soaking, Some(until)) => format!("is soaking until {until:.0}, with {count}"),
        (UpgradeStage::Soaking, None) => format!("is finishing, with {count}"),
        (UpgradeStage::Crossing, _) => "is at its last member".to_owned(),
        (UpgradeStage::Halted, _) => format!("has halted, with {count}"),
        (UpgradeStage::Downgrading, _) => "is being undone by etcd's downgrade".to_owned(),
        (UpgradeStage::GoingBack, _) => format!("is being rolled back, with {count}"),
        (UpgradeStage::Unknown, _) => "is at a stage that this release does not know".to_owned(),
    };
    format!("from etcd {from} to {to} {stage}")
}

fn history(versions: &VersionStatus, now: Timestamp) -> Vec<(&'static str, String)> {
    let mut lines = Vec::from_iter(versions.rehearsal.iter().map(|it| ("Tried", rehearsal(it, now))));
    lines.extend(versions.allowed.iter().map(|allowed| {
        let how = if allowed.without_rehearsal { ", without a rehearsal" } else { "" };
        ("Allowed", format!("etcd {}{how}", allowed.version))
    }));
    let settled = versions.settled;
    let way = match (&versions.upgrade, versions.previous) {
        (Some(UpgradeStatus { stage: UpgradeStage::Downgrading | UpgradeStage::GoingBack, .. }), _) => None,
        (Some(UpgradeStatus { stage: UpgradeStage::Crossing, from, .. }), _) => {
            Some((*from, "as the last member allows"))
        }
        (Some(upgrade), _) => Some((upgrade.from, "by a roll")),
        (None, Some(old)) if old.series() == settled.series() => Some((old, "by a roll")),
        (None, Some(old)) if settled.can_downgrade_to(old) => Some((old, "by etcd's downgrade and a roll")),
        (None, old) => old.map(|old| (old, "by a switch, which stops writes for a moment")),
    };
    lines.extend(way.map(|(old, how)| ("Way back", format!("`berth upgrade rollback` returns to {old}, {how}"))));
    lines
}

fn rehearsal(RehearsalStatus { etcd, at, revision, failure, .. }: &RehearsalStatus, now: Timestamp) -> String {
    let ago = format_duration(elapsed(*at, now));
    match (revision, failure) {
        (_, Some(why)) => format!("etcd {etcd} failed its rehearsal {ago} ago: {why}"),
        (Some(revision), _) => {
            format!("etcd {etcd} passed its rehearsal {ago} ago, on the backup of revision {revision}")
        }
        (None, None) => format!("etcd {etcd} is being rehearsed, as was asked {ago} ago"),
    }
}
