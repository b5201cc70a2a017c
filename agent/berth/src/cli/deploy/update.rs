//! Hands parameters to CloudFormation.

use anyhow::{Context, Result, bail, ensure};
use berth_core::model::Fault;

use super::parameters::Parameters;
use super::place::Place;
use super::{checks, follow};
use crate::aws::{Pairs, Stack, StackStatus, TemplateSource};

impl Stack {
    pub(super) fn takes_updates(&self) -> bool {
        use StackStatus::*;
        matches!(
            self.status,
            CreateComplete | UpdateComplete | UpdateRollbackComplete | ImportComplete | ImportRollbackComplete
        )
    }
}

/// Gives the stack, which is then at work on it.
pub async fn begin(
    place: &Place,
    stack: &Stack,
    template: &TemplateSource,
    parameters: &Parameters,
    tags: &Pairs,
) -> Result<Stack> {
    ensure_unchanged(place, &stack.name, Some(stack)).await?;
    let answer = place.stacks.update(stack, template, &parameters.0, tags).await;
    begun(place, &stack.name, answer, |now| now != stack && now.parameters == parameters.0 && now.tags == *tags).await
}

/// The same for a new stack. `former` was deleted, or its creation was rolled back.
pub async fn create(
    place: &Place,
    name: &str,
    former: Option<&Stack>,
    template: &TemplateSource,
    parameters: &Parameters,
    tags: &Pairs,
) -> Result<Stack> {
    let rolled_back = former.filter(|stack| stack.status != StackStatus::DeleteComplete);
    ensure_unchanged(place, name, rolled_back).await?;
    if let Some(stack) = rolled_back {
        follow::delete(&place.stacks, stack).await?;
    }
    checks::ensure_stopped(&place.target).await?;
    let answer = place.stacks.create(name, template, &parameters.0, tags).await;
    let is_ours = |now: &Stack| Some(now) != rolled_back && now.parameters == parameters.0 && now.tags == *tags;
    begun(place, name, answer, is_ours).await
}

/// Follows the stack to the end of what it is doing, which must be a success.
pub async fn finish(place: &Place, stack: &Stack) -> Result<Stack> {
    follow::until_settled(&place.stacks, &stack.id, Some(&place.target)).await?.success()
}

/// The prompt may have been open for long.
async fn ensure_unchanged(place: &Place, name: &str, shown: Option<&Stack>) -> Result<()> {
    let now = place.stacks.find(shown.map_or(name, |stack| &stack.name)).await?;
    ensure!(now.as_ref() == shown, "the stack {name} has changed since this command looked at it; run it again");
    Ok(())
}

async fn begun(
    place: &Place,
    name: &str,
    answer: Result<(), Fault>,
    is_ours: impl Fn(&Stack) -> bool,
) -> Result<Stack> {
    let after =
        place.stacks.find(name).await.context("cannot tell whether CloudFormation has begun; run this again")?;
    match (answer, after) {
        // When a reply is lost, the SDK's second try is refused because the first is under way.
        (Err(_), Some(stack)) if is_ours(&stack) => Ok(stack),
        (Err(fault), _) if fault.detail.contains("No updates are to be performed") => {
            bail!("CloudFormation takes no update that changes no resource; pass these flags along with the next one")
        }
        (Err(fault), _) => Err(fault.into()),
        (Ok(()), stack) => stack.with_context(|| format!("the stack {name} has vanished")),
    }
}
