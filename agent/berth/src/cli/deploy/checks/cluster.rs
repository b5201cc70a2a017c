//! Whether the cluster, as it runs or as it was left, can take the deployment.

use anyhow::{Result, bail};
use berth_core::config::Config;
use berth_core::model::{BerthName, Fault};
use berth_core::observe::{BucketRecord, Usage, VolumeState};
use berth_core::record::{Berth, Record, Wiring};
use berth_core::status::{Health, majority};
use jiff::Timestamp;

use super::{Check, Findings, Subject, list};
use crate::cli::deploy::standing::Standing;
use crate::cli::target::Target;

/// For a cluster that has no stack. No flag overrules this: a second set of instances would fight the first.
pub async fn ensure_stopped(target: &Target) -> Result<()> {
    let (account, cluster) = (target.account(), &target.cluster);
    let way_out = "name its stack with --stack, or manage it with the tool that made it";
    if let Some(group) = account.groups(None).await?.0.first() {
        bail!("the cluster {cluster} already has the group {}; {way_out}", group.name);
    }
    if let Some((volume, holder)) = account.volumes(&[]).await?.iter().find_map(|it| Some((&it.id, it.holder()?))) {
        bail!("the cluster {cluster} runs: {volume} is attached to {holder}; {way_out}");
    }
    Ok(())
}

/// No flag overrules this either: the berths could not reach the members that they are to join.
pub fn ensure_same_wiring(standing: &Standing, config: &Config) -> Result<()> {
    match standing.record.as_ref().and_then(|record| record.wiring).filter(|_| standing.is_adopting()) {
        Some(wiring) if wiring != Wiring::of(config) => {
            bail!("the cluster that is being taken over needs {wiring}; put that in the config")
        }
        _ => Ok(()),
    }
}

/// Agents never found a cluster over what an earlier one left. Where they could not resume it either, a new stack would
/// wait until its timeout, unless somebody asks for a recovery.
pub(super) async fn remains(subject: &Subject<'_>, found: &mut Findings) -> Result<(), Fault> {
    if subject.running.is_some() || subject.imports {
        return Ok(());
    }
    let target = &subject.place.target;
    let (cluster, url) = (&target.cluster, target.bucket.url());
    let afresh = format!("to start empty, run `berth forget {} --confirm {cluster}`", subject.place.flags());
    let recover = format!("berth recover {}", subject.place.flags());
    let record = if subject.place.has_bucket {
        target.bucket.record().await?
    } else {
        BucketRecord::Absent { has_backups: false }
    };
    match record {
        BucketRecord::Unreadable(bad) => found.refuse(Check::Data, format!("{url}: {bad}")),
        BucketRecord::Present { record, .. } if record.cluster_id().is_none() => {}
        BucketRecord::Present { record, .. } if record.adoption.is_some() => {
            let names = list(record.adoption.iter().flat_map(|adoption| &adoption.members).map(|member| &member.name));
            found.warn(Check::Data, format!("{cluster} takes over a running cluster, whose members are {names}"));
            if record.pause_at(Timestamp::now()).is_some() {
                found.refuse(Check::Health, "the takeover is paused, and no berth would join; run `berth resume`");
            }
        }
        BucketRecord::Present { record, .. } => match (record.recovery(), outlook(subject, &record).await?) {
            (Some((request, _)), _) => found.warn(Check::Data, format!("{cluster} begins with {}", request.order)),
            (None, Outlook::Resumes) => {
                found.warn(Check::Data, format!("{cluster} has run before, and resumes with its data"));
            }
            (None, Outlook::Moves) => found.warn(
                Check::Data,
                format!("{cluster} has run before, and resumes with its data at new addresses, which clients need"),
            ),
            (None, Outlook::Stuck(why)) => found.refuse(
                Check::Data,
                format!(
                    "{cluster} would not regain its quorum: {why}; to bring back what is left, pass --ignore data and \
                     run `{recover}` while the stack waits; {afresh}"
                ),
            ),
        },
        BucketRecord::Absent { has_backups: true } => {
            let way_back = format!("to bring the cluster back from them, first run `{recover} --no-wait`");
            found.refuse(Check::Data, format!("{url} has backups and no record; {way_back}; {afresh}"));
        }
        BucketRecord::Absent { has_backups: false } => {
            let mut used = target.account().volumes(&[]).await?;
            used.retain(|it| it.state != VolumeState::Gone && it.usage.is_some_and(Usage::has_held_data));
            if !used.is_empty() {
                let ids = list(used.iter().map(|volume| &volume.id));
                let why = format!("{cluster} has used {ids}, and {url} has no record; pass its --bucket, or, {afresh}");
                found.refuse(Check::Data, why);
            }
        }
    }
    Ok(())
}

enum Outlook {
    Resumes,
    /// Every member's volume is there, so the agents open a new epoch at the new addresses by themselves.
    Moves,
    /// Why too few of the record's members would come back.
    Stuck(String),
}

async fn outlook(subject: &Subject<'_>, record: &Record) -> Result<Outlook, Fault> {
    let members: Vec<_> = record.berths.iter().filter(|(_, berth)| berth.member.is_some()).collect();
    let ids: Vec<_> = members.iter().filter_map(|(_, berth)| berth.volume.clone()).collect();
    let volumes = subject.place.target.account().volumes(&ids).await?;
    let absence = |&(name, berth): &(&BerthName, &Berth)| {
        let has_volume =
            volumes.iter().any(|it| Some(&it.id) == berth.volume.as_ref() && it.state != VolumeState::Gone);
        match subject.subnets.get(name) {
            None => Some(format!("{name} would have no instance")),
            Some(_) if !has_volume => Some(format!("{name}'s volume is gone")),
            Some(subnet) if subnet.zone != berth.zone => Some(format!("{name}'s volume is in {}", berth.zone)),
            Some(_) => None,
        }
    };
    let new_address = |&(name, berth): &(&BerthName, &Berth)| {
        let keeps_host = subject.wanted.host_name(*name).is_some_and(|host| host == berth.host.as_str());
        (!keeps_host && members.len() > 1).then(|| format!("{name} would no longer be at {}", berth.host))
    };
    let obstacles: Vec<_> = members.iter().filter_map(|it| absence(it).or_else(|| new_address(it))).collect();
    Ok(if members.len() - obstacles.len() >= majority(members.len()) {
        Outlook::Resumes
    } else if members.is_empty() {
        Outlook::Stuck("it has no member".to_owned())
    } else if members.iter().all(|it| absence(it).is_none()) {
        Outlook::Moves
    } else {
        Outlook::Stuck(list(obstacles))
    })
}

/// A cluster that is not well may need this very update, so that is only a warning.
pub(super) async fn health(subject: &Subject<'_>, found: &mut Findings) -> Result<(), Fault> {
    let Some(running) = subject.running.filter(|_| subject.place.has_bucket) else { return Ok(()) };
    let target = &subject.place.target;
    let Some(status) = &subject.standing.map_err(Fault::clone)?.status else { return Ok(()) };
    if let Some(pause) = &status.pause {
        let why =
            format!("the cluster is paused until {:.0}, and no member would move; run `berth resume`", pause.until);
        found.refuse(Check::Health, why);
    }
    let open = subject.standing.ok().and_then(|it| it.record.as_ref()?.upgrade()).filter(|upgrade| upgrade.is_minor());
    if let Some(upgrade) = open.filter(|_| subject.wanted.size() < running.size() && !subject.is_borrowed) {
        let why = format!(
            "removing the last member on etcd {} would end its upgrade's soak; first run `berth upgrade finish` or \
             `berth upgrade rollback`",
            upgrade.from
        );
        found.refuse(Check::Health, why);
    }
    if status.health != Health::Healthy {
        let why =
            format!("the cluster is {}: {}. A member stops only while all others serve", status.health, status.summary);
        found.warn(Check::Health, why);
    }
    if let ([sole], Some(subnet)) = (&running.berths()[..], subject.subnets.values().next())
        && let Some(zone) = target.account().zone_of(&running.subnet(*sole).into()).await?
        && zone != subnet.zone
    {
        found.refuse(Check::Zones, format!("a sole member cannot leave {zone}, where its volume is; grow to 3 first"));
    }
    Ok(())
}

/// Agents can hold a scale-in back, and a stack cannot: it terminates the instances at once.
pub(super) fn window(subject: &Subject<'_>, found: &mut Findings) {
    let shrinks = subject.running.is_some_and(|running| subject.wanted.size() < running.size()) && !subject.is_borrowed;
    let upkeep = subject.standing.iter().flat_map(|it| &it.reports).filter_map(|report| report.upkeep.as_ref());
    if let Some(opens) = upkeep.filter(|it| shrinks && it.holds_scale_in).filter_map(|it| it.window_opens).min() {
        let why =
            format!("maintenance.hold_scale_in keeps every member until the window opens; run this at {opens:.0}");
        found.refuse(Check::Window, why);
    }
}
