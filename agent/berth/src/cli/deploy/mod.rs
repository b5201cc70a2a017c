//! `berth deploy`, `upload` and `destroy`: a cluster's stack, from the shipped templates.
//!
//! A deployment is drafted and checked, shown, staged in the bucket, handed to CloudFormation, and followed. All its
//! state is in AWS, so a command that was cut short is finished by running it again.

mod amend;
mod args;
mod borrow;
mod capacity;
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
mod settle;
mod software;
mod standing;
mod template;
mod update;
mod upload;
mod version;
mod wish;
mod work;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_core::status::Status;
use tokio::time::{Instant, sleep};

pub(super) use self::args::{DEPLOY_HELP, DeployArgs, DestroyArgs, EtcdArg, EtcdSource, UploadArgs};
pub(super) use self::checks::fragility;
pub(super) use self::destroy::destroy;
use self::draft::{Basis, Draft};
pub(super) use self::etcd::Etcd;
use self::parameters::AGENT_CONFIG;
use self::place::usual_stack_name;
pub(super) use self::place::{Place, Search, home_of_stack};
use self::preview::Fate;
pub(super) use self::settings::Settings;
use self::software::Upload;
use self::template::Template;
pub(super) use self::upload::upload;
use self::work::Work;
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
    let has_followed = stack.as_ref().is_some_and(Stack::is_busy);
    if let Some(busy) = stack.take_if(|stack| stack.is_busy()) {
        stack = Some(catch_up(&place, &busy, args).await?);
    }
    let basis = basis(&place, stack).await?;
    let mut draft = Draft::make(&place, &basis, args, file.as_ref()).await?;
    let name = args.stack.name.clone().filter(|_| basis.running().is_none());
    let name = name.or(basis.stack().map(|it| it.name.clone())).unwrap_or(usual_stack_name(&place.target.cluster));

    let template = draft.shipped.map(Upload::template);
    let url = template.as_ref().map(|upload| place.target.bucket.https_url(&upload.key, &place.target.region));
    let uploads = place.missing(std::mem::take(&mut draft.software).into_iter().chain(template)).await?;
    let mut lines = place.staging_lines(&uploads);
    lines.extend(draft.preview(&basis, &name, args.no_wait));
    if let Some(stack) = basis.stack().filter(|_| lines.is_empty()) {
        say(format_args!("The stack {name} is as wanted: there is nothing to change."));
        if let Some(shift) = draft.shift.as_ref().filter(|_| !args.consent.dry_run && !args.no_wait) {
            shift.follow(&place.target, draft.hurries()).await?;
        }
        return conclude(&place, stack, has_followed).await;
    }
    let risk = if draft.shift.as_ref().is_some_and(|it| it.is_unconfirmed) { Risk::Loss } else { Risk::Disruption };
    let Some(caller) = args.consent.obtain(&place.target, &Proposal { risk, lines }).await? else { return Ok(()) };

    place.stage(uploads).await?;
    let template = url.map_or(TemplateSource::Previous, TemplateSource::Url);
    let work = Work { place: &place, draft: &draft, args, template, caller };
    let stack = match &basis {
        Basis::Running(stack, _) => work.change(stack, draft.has_work(&basis)).await?,
        Basis::Nothing | Basis::Former(_) => work.create(&name, basis.stack()).await?,
    };
    if args.no_wait && (draft.has_work(&basis) || stack.is_busy()) {
        return Ok(());
    }
    let is_touched = draft.has_work(&basis) && draft.fates(&basis).iter().any(|(_, fate)| *fate != Fate::Untouched);
    conclude(&place, &stack, has_followed || is_touched || draft.shift.is_some()).await
}

fn settings(choice: &Choice, args: &DeployArgs) -> Result<Option<Settings>> {
    match (&choice.config, args.parameter.iter().find(|(name, _)| name == AGENT_CONFIG)) {
        (Some(_), Some(_)) => bail!("--config sets {AGENT_CONFIG}, so --parameter cannot"),
        (Some(path), None) => Settings::load(path).map(Some),
        (None, parameter) => parameter.map(|(name, text)| Settings::parse(name, text)).transpose(),
    }
}

/// Follows what an earlier command has begun.
async fn catch_up(place: &Place, busy: &Stack, args: &DeployArgs) -> Result<Stack> {
    let state = format!("the stack {} is {}", busy.name, busy.status);
    let may_wait = !args.no_wait || borrow::open_loan(place, busy).await?.is_some();
    ensure!(!args.consent.dry_run && may_wait, "{state}; `berth deploy` with no flags follows it to its end");
    note(format_args!("Following what is under way: {state}."));
    match update::finish(place, busy).await {
        Err(failure) if args.members.is_none_or(|size| size.count() == 1) => {
            Err(borrow::after_failure(place, &busy.id, failure).await)
        }
        ended => ended,
    }
}

/// `stack` is not busy.
async fn basis(place: &Place, stack: Option<Stack>) -> Result<Basis> {
    let former = match stack {
        None => place.last_stack().await?.map(|(_, stack)| stack),
        Some(stack) if stack.takes_updates() => {
            let template = Template::parse(&place.stacks.template(&stack).await?)?;
            return Ok(Basis::Running(stack, Box::new(template)));
        }
        Some(stack) if matches!(stack.status, StackStatus::RollbackComplete | StackStatus::DeleteComplete) => {
            Some(stack)
        }
        Some(stack) => bail!("{}", follow::state_and_way_out(&stack)),
    };
    checks::ensure_stopped(&place.target).await?;
    Ok(former.map_or(Basis::Nothing, Basis::Former))
}

/// Tells how the cluster is, and how to use it. `is_fresh` means that members have only just signalled.
async fn conclude(place: &Place, stack: &Stack, is_fresh: bool) -> Result<()> {
    let (target, began) = (&place.target, Instant::now());
    let status = loop {
        let status = match Look::at(target).await {
            Ok(look) => look.status(target),
            Err(fault) => Status::unreachable(target.cluster.clone(), fault.to_string()),
        };
        if status.is_sound() || !is_fresh || began.elapsed() > REPORTS_PATIENCE {
            break status;
        }
        sleep(POLL).await;
    };
    say(format_args!("The cluster {} is {}: {}", target.cluster, status.health, status.summary));
    status.problems.iter().for_each(|problem| say(format_args!("  {problem}")));
    if status.no_space {
        say("Once the quota has room, `berth defrag` clears the NOSPACE alarm.");
    }
    for name in ["Endpoints", "ClientSecurityGroup"] {
        stack.outputs.get(name).into_iter().for_each(|value| say(format_args!("{name}: {value}")));
    }
    say(format_args!("Next: berth status {}", place.flags()));
    Ok(())
}
