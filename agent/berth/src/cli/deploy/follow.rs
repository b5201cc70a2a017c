//! Follows a stack's operation to its end, and finds out why it failed.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_core::model::{Fault, FaultKind, InstanceId};
use tokio::time::sleep;

use crate::aws::{Event, Stack, StackStatus, Stacks};
use crate::cli::output::{Progress, note};
use crate::cli::render;
use crate::cli::status::Look;
use crate::cli::target::Target;

/// CloudFormation's rate limit is the whole account's.
const POLL: Duration = Duration::from_secs(1);

pub struct Ending {
    pub stack: Stack,
    /// What went wrong, the first cause first.
    causes: Vec<String>,
}

impl Ending {
    pub fn success(self) -> Result<Stack> {
        if self.stack.has_succeeded() {
            return Ok(self.stack);
        }
        let causes = String::from_iter(self.causes.iter().map(|cause| format!("{}. ", cause.trim_end_matches('.'))));
        bail!("{causes}{}", state_and_way_out(&self.stack))
    }
}

pub fn state_and_way_out(Stack { name, status, .. }: &Stack) -> String {
    let way_out = match status {
        StackStatus::UpdateRollbackComplete => "it has its earlier settings again".to_owned(),
        StackStatus::RollbackComplete => {
            "mend the cause and run `berth deploy` again, which says if `berth forget` must come first".to_owned()
        }
        StackStatus::UpdateRollbackFailed => format!(
            "mend what `berth status` shows, then run `aws cloudformation continue-update-rollback --stack-name {name}`"
        ),
        StackStatus::UpdateFailed => format!("run `aws cloudformation rollback-stack --stack-name {name}`"),
        _ => "mend the cause, then remove the stack with `berth destroy`, which keeps the data".to_owned(),
    };
    format!("The stack {name} is {status}: {way_out}")
}

pub async fn delete(stacks: &Stacks, stack: &Stack) -> Result<()> {
    stacks.delete(stack).await?;
    until_settled(stacks, &stack.id, None).await?.success().map(drop)
}

/// With a `cluster`, it also shows what the agents report. An outage is waited out.
pub async fn until_settled(stacks: &Stacks, id: &str, cluster: Option<&Target>) -> Result<Ending> {
    let mut story = Story { cluster, seen: None, waits: Vec::new(), causes: Vec::new() };
    let mut progress = Progress::default();
    loop {
        // The state is read first, so that the events reach as far as it does.
        let look = async { Ok::<_, Fault>((stacks.find(id).await?, stacks.events(id, story.seen.as_deref()).await?)) };
        match look.await {
            Ok((stack, events)) => {
                let stack = stack.with_context(|| format!("the stack {id} has vanished"))?;
                story.tell(events).await;
                if !stack.is_busy() {
                    return Ok(Ending { stack, causes: story.causes });
                }
                progress.show(story.ask_the_agents().await);
            }
            Err(fault) if matches!(fault.kind, FaultKind::Denied | FaultKind::Refused) => {
                return Err(fault).context("cannot follow the stack, which goes on; run this again to follow it");
            }
            Err(fault) => progress.show(vec![format!("still trying: {fault}")]),
        }
        sleep(POLL).await;
    }
}

struct Story<'a> {
    cluster: Option<&'a Target>,
    /// The ID of the last event told.
    seen: Option<String>,
    /// What agents last waited for. A rollback soon replaces it with its own waits.
    waits: Vec<String>,
    causes: Vec<String>,
}

impl Story<'_> {
    async fn tell(&mut self, events: Vec<Event>) {
        for event in events {
            if let Some(resource) = event.resource.as_deref().filter(|_| is_a_cause(&event)) {
                let mut causes = vec![format!("{} failed: {}", subject(resource), event.reason)];
                causes.extend(self.agents_reasons(&event).await);
                causes.iter().for_each(|cause| note(format_args!("  {cause}")));
                self.causes.extend(causes);
            } else if let Some(line) = news(&event) {
                note(format_args!("  {line}"));
            }
            self.seen = Some(event.id);
        }
    }

    async fn ask_the_agents(&mut self) -> Vec<String> {
        let Some(target) = self.cluster else { return Vec::new() };
        let look = match Look::at(target).await {
            Ok(look) => look,
            Err(fault) => return vec![format!("the agents' reports cannot be read: {fault}")],
        };
        let fresh = look.reports(&BTreeSet::new()).into_iter().filter(|aged| aged.is_fresh());
        self.waits = Vec::from_iter(fresh.filter_map(|aged| {
            Some(format!("{} was waiting: {}", aged.report.instance, aged.report.waiting.as_ref()?.message))
        }));
        let mut status = look.status(target);
        // That there is no record yet is no problem while a cluster is being born.
        if status.epoch.is_none() {
            status.problems.clear();
        }
        let failed_import =
            status.last_request.as_ref().filter(|_| status.epoch == Some(0) && status.request.is_none());
        let failure = failed_import.and_then(|last| last.failure.as_ref());
        let failure = failure.map(|why| format!("the first data cannot be restored, so no member will start: {why}"));
        self.waits.extend(failure.clone());
        render::progress(&status).into_iter().chain(failure).collect()
    }

    async fn agents_reasons(&self, event: &Event) -> Vec<String> {
        let reason = event.reason.to_lowercase();
        let is_about_signals = reason.contains("signal") || reason.contains("waitcondition");
        let Some(target) = self.cluster.filter(|_| is_about_signals) else { return Vec::new() };
        let signaller = instance_in(&event.reason);
        if let Some(instance) = &signaller
            && let Ok(Some(reason)) = target.bucket.failure(instance).await
        {
            return vec![format!("{instance} says: {reason}")];
        }
        let instance = signaller.as_ref().map_or("ID", InstanceId::as_str);
        let advice = format!(
            "If the new instance's agent never reported, it did not boot or cannot reach S3: see `aws ec2 \
             get-console-output --instance-id {instance}`"
        );
        self.waits.iter().cloned().chain([advice]).collect()
    }
}

/// One failure cancels all that was under way beside it.
fn is_a_cause(event: &Event) -> bool {
    event.status.ends_with("_FAILED") && !event.reason.ends_with(" cancelled")
}

fn instance_in(reason: &str) -> Option<InstanceId> {
    let mut words = reason.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.find(|word| word.starts_with("i-")).map(Into::into)
}

/// A group or a wait condition stands for its berth.
fn subject(resource: &str) -> String {
    match ["Group", "Ready"].iter().find_map(|kind| resource.strip_prefix(kind)) {
        Some("") => "the pool".to_owned(),
        Some(number) if number.parse::<u8>().is_ok() => format!("etcd-{number}"),
        _ => resource.to_owned(),
    }
}

/// `None` for the many events that tell nothing of a member.
fn news(event: &Event) -> Option<String> {
    let Some(resource) = &event.resource else { return Some(format!("stack: {}", event.status)) };
    let words = match (resource.trim_end_matches(|c: char| c.is_ascii_digit()), &*event.status) {
        ("Group", "CREATE_COMPLETE") => "launched",
        ("Ready", "CREATE_COMPLETE") => "serving",
        ("Group", "UPDATE_IN_PROGRESS") if !event.reason.is_empty() => &event.reason,
        ("Group", "UPDATE_COMPLETE") => "updated",
        ("Group", "DELETE_IN_PROGRESS") => "leaving",
        ("Group", "DELETE_COMPLETE") => "gone",
        _ => return None,
    };
    Some(format!("{}: {words}", subject(resource)))
}
