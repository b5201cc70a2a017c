//! `berth destroy`: removes the stack and the agents' DNS records, and on request the data.

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::AddressKind;
use berth_core::observe::{BucketRecord, Volume, VolumeState};

use super::args::DestroyArgs;
use super::follow;
use super::parameters::{BUCKET, DOMAIN, HOSTED_ZONE, PREFIX, Parameters};
use super::place::{Place, Search};
use super::settings::Settings;
use crate::aws::{HostedZone, Stack, StackStatus};
use crate::bucket::LastStack;
use crate::cli::args::Choice;
use crate::cli::backup::LastBackup;
use crate::cli::consent::{Proposal, Risk};
use crate::cli::output::say;
use crate::events::{Event, Kind};

/// What outlives a stack.
#[derive(PartialEq)]
struct Data {
    volumes: Vec<Volume>,
    keys: Vec<String>,
}

pub async fn destroy(choice: &Choice, args: &DestroyArgs) -> Result<()> {
    let file = choice.config.as_deref().map(Settings::load).transpose()?;
    let (place, live) = Place::find(choice, file.as_ref(), Search::new(args.stack.name.as_deref())).await?;
    let stack = match live {
        Some(stack) => Some(ensure_deletable(&place, stack)?),
        // An earlier run may have been cut short between the stack and the records.
        None => place.last_stack().await?.filter(|(last, _)| !last.records_removed).map(|(_, stack)| stack),
    };
    let data = Data::of(&place).await?;
    if stack.is_none() {
        super::checks::ensure_stopped(&place.target).await?;
        if !args.delete_data || data.is_empty() {
            say(format_args!("The cluster {} has no stack in {}.", place.target.cluster, place.target.region));
            data.list_as_kept(&place);
            return Ok(());
        }
    }

    let is_live = stack.as_ref().is_some_and(|stack| stack.status != StackStatus::DeleteComplete);
    let stops_etcd = is_live && !is_withdrawn_takeover(&place).await?;
    // With --delete-data, a backup would go with the rest.
    let last_backup = match stops_etcd && place.has_bucket && !args.delete_data {
        true => Some(args.precaution.plan_last(&place.target).await?),
        false => None,
    };
    let mut lines = Vec::from_iter(last_backup.iter().map(LastBackup::line));
    lines.extend(stack.iter().flat_map(|stack| consequences(stack, stops_etcd)));
    let verb = if args.delete_data { "DELETE for good" } else { "Keep" };
    lines.extend(data.lines(&place).iter().map(|line| format!("{verb} {line}.")));
    let Some(caller) = args.consent.obtain(&place.target, &Proposal { risk: Risk::Loss, lines }).await? else {
        return Ok(());
    };
    if let Some(last_backup) = last_backup {
        last_backup.take(&place.target, &caller).await?;
    }
    if let Some(stack) = &stack {
        remove(&place, stack).await?;
    }
    if args.delete_data {
        return delete_data(&place, &data).await;
    }
    Data::of(&place).await?.list_as_kept(&place);
    Ok(())
}

fn ensure_deletable(place: &Place, stack: Stack) -> Result<Stack> {
    let Stack { name, status, parameters, .. } = &stack;
    let (bucket, prefix) = (&parameters[BUCKET], &parameters[PREFIX]);
    let is_there = (bucket, prefix) == (&place.bucket, &place.prefix);
    ensure!(is_there, "the stack {name} uses s3://{bucket}/{prefix}; correct --bucket and --prefix, or leave them out");
    if stack.is_busy() && !matches!(status, StackStatus::CreateInProgress | StackStatus::DeleteInProgress) {
        bail!("the stack {name} is {status}, and cannot be deleted until that ends; `berth deploy` follows it");
    }
    Ok(stack)
}

/// While another tool's members remain, etcd goes on with them, provided that no berth has a vote.
async fn is_withdrawn_takeover(place: &Place) -> Result<bool> {
    let found = if place.has_bucket { Some(place.target.bucket.record().await?) } else { None };
    let Some(BucketRecord::Present { record, .. }) = found else { return Ok(false) };
    ensure!(
        record.adoption.is_none() || !record.knows_members(),
        "the berths vote in a cluster that still has its old members, which could lose their quorum; run `berth \
         migrate abort` first, or `berth migrate finish`"
    );
    Ok(record.adoption.is_some())
}

fn consequences(stack: &Stack, stops_etcd: bool) -> Vec<String> {
    let parameters = Parameters(stack.parameters.clone());
    let mut lines = Vec::new();
    if stack.status != StackStatus::DeleteComplete {
        let effect = if stops_etcd { "etcd stops" } else { "etcd goes on with its old members" };
        lines.push(format!("Delete the stack {}, with its instances. {effect}.", stack.name));
        if stops_etcd && parameters.address() != AddressKind::Dns && parameters.given(DOMAIN).is_none() {
            lines.push(
                "The members' addresses go with it, so a new stack resumes the data at new endpoints.".to_owned(),
            );
        }
    }
    if !parameters.names_kept_by_agents().is_empty() {
        lines.push(format!("Delete the records that agents made in the hosted zone {}.", parameters.get(HOSTED_ZONE)));
    }
    lines
}

/// The records go last, since a running agent would write its own again.
async fn remove(place: &Place, stack: &Stack) -> Result<()> {
    let remember = async |records_removed| match place.has_bucket {
        true => place.target.bucket.put_last_stack(&LastStack::new(&stack.id, records_removed)).await,
        false => Ok(()),
    };
    if stack.status != StackStatus::DeleteComplete {
        remember(false).await?;
        if place.has_bucket {
            let message = format!("the deletion of the stack {} begins", stack.name);
            place.target.record_event(Event::new(Kind::Deploy, message)).await;
        }
        follow::delete(&place.stacks, stack).await?;
        say(format_args!("Deleted the stack {}.", stack.name));
    }
    let parameters = Parameters(stack.parameters.clone());
    let zone = HostedZone::new(&place.target.sdk, parameters.get(HOSTED_ZONE));
    for name in parameters.names_kept_by_agents() {
        if zone.delete(&name).await.context("the stack is gone, and some DNS records are not; run this again")? {
            say(format_args!("Deleted the record {name}."));
        }
    }
    Ok(remember(true).await?)
}

/// `shown` is what the operator agreed to.
async fn delete_data(place: &Place, shown: &Data) -> Result<()> {
    let (target, unfinished) = (&place.target, "some of the data is left; run this again");
    super::checks::ensure_stopped(target).await.context(unfinished)?;
    let data = Data::of(place).await.context(unfinished)?;
    if let Some(new) = data.volumes.iter().find(|volume| shown.volumes.iter().all(|old| old.id != volume.id)) {
        bail!("{} has appeared since this command looked; no data is deleted, so run it again", new.id);
    }
    // Volumes first, while the record still names those that have lost their tags.
    for volume in &data.volumes {
        target.account().delete_volume(&volume.id).await.context(unfinished)?;
        say(format_args!("Deleted the volume {}.", volume.id));
    }
    target.bucket.delete(&data.keys).await.context(unfinished)?;
    if place.has_bucket {
        say(format_args!("Deleted {} objects in {}.", data.keys.len(), target.bucket.url()));
        say("Kept: the bucket, which other clusters may share, and any old versions until its rules expire them.");
    }
    Ok(())
}

impl Data {
    async fn of(place: &Place) -> Result<Self> {
        let (mut keys, mut current) = (Vec::new(), Vec::new());
        if place.has_bucket {
            keys = place.target.bucket.own_keys().await?;
            if let BucketRecord::Present { record, .. } = place.target.bucket.record().await? {
                current.extend(record.berths.values().filter_map(|berth| berth.volume.clone()));
            }
        }
        let mut volumes = place.target.account().volumes(&current).await?;
        volumes.retain(|volume| volume.state != VolumeState::Gone);
        Ok(Self { volumes, keys })
    }

    fn is_empty(&self) -> bool {
        self.volumes.is_empty() && self.keys.is_empty()
    }

    fn lines(&self, place: &Place) -> Vec<String> {
        let volumes = self.volumes.iter().map(|volume| {
            let berth = volume.name.iter().flatten().map(|berth| format!(" of {berth}"));
            format!("the volume {}{} in {}", volume.id, String::from_iter(berth), volume.zone)
        });
        let objects = format!("{} objects in {}", self.keys.len(), place.target.bucket.url());
        volumes.chain((!self.keys.is_empty()).then_some(objects)).collect()
    }

    fn list_as_kept(&self, place: &Place) {
        if !self.is_empty() {
            say("Kept, and still billed:");
            self.lines(place).iter().for_each(|line| say(format_args!("  {line}")));
            let (cluster, flags) = (&place.target.cluster, place.flags());
            say(format_args!("To delete these too: berth destroy {flags} --delete-data --confirm {cluster}"));
        }
    }
}
