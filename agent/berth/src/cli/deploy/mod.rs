//! `berth deploy`, `upload` and `destroy`: a cluster's stack, from the shipped templates.
//!
//! A deployment is drafted and checked, shown, staged in the bucket, handed to CloudFormation, and followed. All its
//! state is in AWS, so a command that was cut short is finished by running it again.

mod args;
mod checks;
mod destroy;
mod draft;
mod etcd;
mod follow;
mod parameters;
mod place;
mod preview;
mod release;
mod settings;
mod software;
mod template;
mod upload;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::status::{Health, Status};
use tokio::time::{Instant, sleep};

pub(super) use self::args::{DEPLOY_HELP, DeployArgs, DestroyArgs, UploadArgs};
pub(super) use self::destroy::destroy;
use self::draft::{Basis, Draft};
use self::parameters::AGENT_CONFIG;
use self::place::{Place, Search, usual_stack_name};
use self::settings::Settings;
use self::software::Upload;
use self::template::Template;
pub(super) use self::upload::upload;
use super::args::Choice;
use super::consent::{Proposal, Risk};
use super::output::{note, say};
use super::status::{Look, POLL};
use crate::aws::{Stack, StackStatus, TemplateSource};

/// Reports trail signals by a few seconds.
const REPORTS_PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn deploy(choice: &Choice, args: &DeployArgs) -> Result<()> {
    let file = settings(choice, args)?;
    let (place, mut stack) = Place::find(choice, file.as_ref(), Search::new(args.stack.name.as_deref())).await?;
    let mut has_followed = false;
    if let Some(busy) = stack.take_if(|stack| stack.is_busy()) {
        let state = format!("the stack {} is {}", busy.name, busy.status);
        ensure!(!args.consent.dry_run && !args.no_wait, "{state}; `berth deploy` with no flags follows it to its end");
        note(format_args!("Following what is under way: {state}."));
        let ended = follow::until_settled(&place.stacks, &busy.id, Some(&place.target)).await?.success()?;
        (stack, has_followed) = (Some(ended), true);
    }
    let basis = basis(&place, stack).await?;
    let mut draft = Draft::make(&place, &basis, args, file.as_ref()).await?;
    let name = args.stack.name.clone().filter(|_| basis.running().is_none());
    let name = name.or(basis.stack().map(|it| it.name.clone())).unwrap_or(usual_stack_name(&place.target.cluster));

    let template = draft.shipped.map(Upload::template);
    let url = template.as_ref().map(|upload| place.target.bucket.https_url(&upload.key, &place.target.region));
    let uploads = place.missing(std::mem::take(&mut draft.software).into_iter().chain(template)).await?;
    let mut lines = place.staging_lines(&uploads);
    let met = basis.stack().filter(|_| draft.is_met_by(&basis));
    if let Some(stack) = met.filter(|_| lines.is_empty()) {
        say(format_args!("The stack {name} is as wanted: there is nothing to change."));
        return conclude(&place, stack, has_followed).await;
    }
    if met.is_none() {
        lines.extend(draft.preview(&basis, &name));
    }
    let Some(caller) = args.consent.obtain(&place.target, &Proposal { risk: Risk::Disruption, lines }).await? else {
        return Ok(());
    };

    place.stage(uploads).await?;
    if let Some(stack) = met {
        return conclude(&place, stack, has_followed).await;
    }
    if basis.running().is_some() {
        args.precaution.take(&place.target, &caller).await;
    }
    let stack =
        begin(&place, &basis, &draft, &name, &url.map_or(TemplateSource::Previous, TemplateSource::Url)).await?;
    note("CloudFormation carries this out, even if you stop this command. Run it again to go on following.");
    if args.no_wait {
        return Ok(());
    }
    let stack = follow::until_settled(&place.stacks, &stack.id, Some(&place.target)).await?.success()?;
    say(format_args!("The stack {name} is {}.", stack.status));
    conclude(&place, &stack, draft.fates(&basis).iter().any(|(_, fate)| *fate != preview::Fate::Untouched)).await
}

fn settings(choice: &Choice, args: &DeployArgs) -> Result<Option<Settings>> {
    match (&choice.config, args.parameter.iter().find(|(name, _)| name == AGENT_CONFIG)) {
        (Some(_), Some(_)) => bail!("--config sets {AGENT_CONFIG}, so --parameter cannot"),
        (Some(path), None) => Settings::load(path).map(Some),
        (None, parameter) => parameter.map(|(name, text)| Settings::parse(name, text)).transpose(),
    }
}

/// `stack` is not busy.
async fn basis(place: &Place, stack: Option<Stack>) -> Result<Basis> {
    use StackStatus::*;
    let former = match stack {
        None => place.last_stack().await?.map(|(_, stack)| stack),
        Some(stack) => match stack.status {
            CreateComplete | UpdateComplete | UpdateRollbackComplete | ImportComplete | ImportRollbackComplete => {
                let template = Template::parse(&place.stacks.template(&stack).await?)?;
                return Ok(Basis::Running(stack, Box::new(template)));
            }
            RollbackComplete | DeleteComplete => Some(stack),
            _ => bail!("{}", follow::state_and_way_out(&stack)),
        },
    };
    checks::ensure_stopped(&place.target).await?;
    Ok(former.map_or(Basis::Nothing, Basis::Former))
}

/// Hands the draft to CloudFormation, and gives the stack that is at work on it.
async fn begin(place: &Place, basis: &Basis, draft: &Draft, name: &str, template: &TemplateSource) -> Result<Stack> {
    let (stacks, parameters) = (&place.stacks, &draft.parameters.0);
    // The prompt may have been open for long.
    let shown = basis.stack().filter(|stack| stack.status != StackStatus::DeleteComplete);
    let now = stacks.find(shown.map_or(name, |stack| &stack.name)).await?;
    ensure!(now.as_ref() == shown, "the stack {name} has changed since this command looked at it; run it again");

    let begun = match basis {
        Basis::Running(stack, _) => stacks.update(stack, template, parameters, &draft.tags).await,
        Basis::Nothing | Basis::Former(_) => {
            if let Some(rolled_back) = shown {
                follow::delete(stacks, rolled_back).await?;
            }
            checks::ensure_stopped(&place.target).await?;
            stacks.create(name, template, parameters, &draft.tags).await
        }
    };
    let after = stacks.find(name).await.context("cannot tell whether CloudFormation has begun; run this again")?;
    // When a reply is lost, the SDK's second try is refused because the first is under way.
    let is_ours = |stack: &Stack| Some(stack) != shown && stack.parameters == *parameters && stack.tags == draft.tags;
    match (begun, after) {
        (Err(_), Some(stack)) if is_ours(&stack) => Ok(stack),
        (Err(fault), _) if fault.detail.contains("No updates are to be performed") => {
            bail!("CloudFormation takes no update that changes no resource; pass these flags along with the next one")
        }
        (Err(fault), _) => Err(fault.into()),
        (Ok(()), stack) => stack.with_context(|| format!("the stack {name} has vanished")),
    }
}

/// Tells how the cluster is, and how to use it. `is_fresh` means that members have only just signalled.
async fn conclude(place: &Place, stack: &Stack, is_fresh: bool) -> Result<()> {
    let (target, began) = (&place.target, Instant::now());
    let status = loop {
        let status = match Look::at(target).await {
            Ok(look) => look.status(target),
            Err(fault) => Status::unreachable(target.cluster.clone(), fault.to_string()),
        };
        if status.health == Health::Healthy || !is_fresh || began.elapsed() > REPORTS_PATIENCE {
            break status;
        }
        sleep(POLL).await;
    };
    say(format_args!("The cluster {} is {}: {}", target.cluster, status.health, status.summary));
    status.problems.iter().for_each(|problem| say(format_args!("  {problem}")));
    for name in ["Endpoints", "ClientSecurityGroup"] {
        stack.outputs.get(name).into_iter().for_each(|value| say(format_args!("{name}: {value}")));
    }
    say(format_args!("Next: berth status {}", place.flags()));
    Ok(())
}
