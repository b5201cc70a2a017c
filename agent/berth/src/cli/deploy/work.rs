//! Carries a deployment out, once its files are in the bucket.

use anyhow::Result;
use berth_core::record::Wiring;

use super::args::DeployArgs;
use super::draft::Draft;
use super::place::Place;
use super::{borrow, update};
use crate::aws::{Pairs, Stack, TemplateSource};
use crate::cli::output::{note, say};
use crate::events::{Event, Kind};

/// A draft that the operator has agreed to. Its methods give the stack, which may still be busy with `--no-wait`.
pub struct Work<'a> {
    pub place: &'a Place,
    pub draft: &'a Draft,
    pub args: &'a DeployArgs,
    pub template: TemplateSource,
    pub caller: String,
}

impl Work<'_> {
    pub async fn create(&self, name: &str, former: Option<&Stack>) -> Result<Stack> {
        let Self { place, draft, .. } = self;
        if let Some(data) = &draft.first_data {
            let size = draft.parameters.size().try_into()?;
            data.file(&place.target, &self.caller, size, Some(Wiring::of(&draft.config))).await?;
        }
        if let Some(shift) = &draft.shift {
            shift.allow(&place.target).await?;
        }
        let begun = update::create(place, name, former, &self.template, &draft.parameters, &draft.tags).await?;
        place.target.record_event(Event::new(Kind::Deploy, format!("the creation of the stack {name} begins"))).await;
        self.follow(begun, true).await
    }

    pub async fn change(&self, stack: &Stack, has_work: bool) -> Result<Stack> {
        let Self { place, draft, args, .. } = self;
        match self.apply(stack, has_work).await {
            Ok(stack) if draft.detour.shrinks_from.is_some() => borrow::give_back(place, &stack, args.no_wait).await,
            Err(failure) if draft.detour.borrows => Err(borrow::after_failure(place, &stack.id, failure).await),
            ended => ended,
        }
    }

    async fn apply(&self, stack: &Stack, has_work: bool) -> Result<Stack> {
        let Self { place, draft, args, caller, .. } = self;
        if has_work {
            args.precaution.take(&place.target, caller).await;
            if let Some(shift) = &draft.shift {
                shift.rehearse(&place.target, caller).await?;
            }
        }
        let mut stack = draft.detour.prepare(place, stack, caller).await?;
        if let Some(shift) = &draft.shift {
            shift.allow(&place.target).await?;
        }
        let resized = draft.detour.shrinks_from.map(|size| borrow::with_size(&draft.parameters, size));
        let parameters = resized.as_ref().unwrap_or(&draft.parameters);
        let differs = draft.shipped.is_some() || stack.parameters != parameters.0 || stack.tags != draft.tags;
        if differs {
            let event = update_event(&stack, &parameters.0);
            stack = update::begin(place, &stack, &self.template, parameters, &draft.tags).await?;
            place.target.record_event(event).await;
        }
        self.follow(stack, differs).await
    }

    /// First what the stack has begun, and then any change of version.
    async fn follow(&self, mut stack: Stack, is_begun: bool) -> Result<Stack> {
        let Self { place, draft, args, .. } = self;
        let is_last = draft.detour.shrinks_from.is_none();
        if is_begun {
            note("CloudFormation carries this out, even if you stop this command. Run it again to go on following.");
        }
        if args.no_wait && is_last {
            return Ok(stack);
        }
        if is_begun {
            stack = update::finish(place, &stack).await?;
            say(format_args!("The stack {} is {}.", stack.name, stack.status));
        }
        if let Some(shift) = &draft.shift {
            shift.follow(&place.target, draft.hurries()).await?;
        }
        Ok(stack)
    }
}

/// With no values, since user data and the config may hold secrets.
fn update_event(stack: &Stack, parameters: &Pairs) -> Event {
    let changed = parameters.iter().filter(|(name, value)| stack.parameters.get(*name) != Some(value));
    let changed = Vec::from_iter(changed.map(|(name, _)| name.as_str()));
    let what = if changed.is_empty() { "its template or tags".to_owned() } else { changed.join(", ") };
    Event::new(Kind::Deploy, format!("an update of the stack {} begins, which changes {what}", stack.name))
}
