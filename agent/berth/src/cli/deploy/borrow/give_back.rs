//! Takes the cluster back to its one member, once that can stand alone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::model::BerthName;
use berth_core::record::{Change, Record, VersionChange};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{is_on_loan, open_loan, volumes, with_size};
use crate::aws::{Stack, StackStatus, TemplateSource};
use crate::cli::deploy::parameters::Parameters;
use crate::cli::deploy::place::Place;
use crate::cli::deploy::standing::Standing;
use crate::cli::deploy::{follow, update};
use crate::cli::output::{Progress, note, say};
use crate::cli::render;
use crate::cli::request::new_id;
use crate::cli::status::POLL;

/// Its only use is to make an update that changes nothing else.
const SETTLING_TAG: &str = "berth:settling";
/// Long enough for a rehearsal on a large database, and two restarts.
const UPGRADE_PATIENCE: Duration = Duration::from_mins(45);
const SERVING_PATIENCE: Duration = Duration::from_mins(2);
const UNFINISHED: &str = "the cluster still has its extra members; run this again, or pass --members 3 to keep them";

/// Gives the stack as it is at the end, or with `no_wait` when its last update has begun.
pub async fn give_back(place: &Place, stack: &Stack, no_wait: bool) -> Result<Stack> {
    let mut loan = open_loan(place, stack).await?;
    let stack = shrink(place, stack).await.context(UNFINISHED)?;
    if let Some(loan) = &mut loan {
        loan.returned = None;
        loan.returned = Some(volumes::borrowed(place, loan).await?.into_iter().map(|volume| volume.id).collect());
        place.target.bucket.put_loan(loan).await?;
    }
    if no_wait {
        loan.iter().for_each(|_| say("The borrowed volumes are billed until the next `berth deploy` deletes them."));
        return Ok(stack);
    }
    let stack = update::finish(place, &stack).await.context(UNFINISHED)?;
    if let Some(loan) = &loan {
        volumes::close(place, loan).await?;
    }
    Ok(stack)
}

/// Gives back whatever is borrowed, and then the failure to report.
pub async fn after_failure(place: &Place, id: &str, failure: anyhow::Error) -> anyhow::Error {
    let tidy = async {
        let Some(stack) = place.stacks.find(id).await? else { return Ok(()) };
        let Some(loan) = open_loan(place, &stack).await? else { return Ok(()) };
        ensure!(stack.takes_updates(), "{UNFINISHED}: {}", follow::state_and_way_out(&stack));
        if !is_on_loan(&loan, &stack) {
            return volumes::close(place, &loan).await;
        }
        note(format_args!("Giving the borrowed members back after this failure: {failure:#}"));
        give_back(place, &stack, false).await.map(drop)
    };
    if let Err(error) = tidy.await {
        note(format_args!("error: {error:#}"));
    }
    failure
}

async fn shrink(place: &Place, stack: &Stack) -> Result<Stack> {
    await_one_version(place).await?;
    let (mut stack, same) = (stack.clone(), Parameters(stack.parameters.clone()));
    if stack.status == StackStatus::UpdateRollbackComplete {
        // Otherwise the update that removes the others would replace the one that stays.
        note("The rollback has left new versions of the launch templates, which three members take up first.");
        let mut tags = stack.tags.clone();
        if tags.remove(SETTLING_TAG).is_none() {
            tags.insert(SETTLING_TAG.to_owned(), "true".to_owned());
        }
        let begun = update::begin(place, &stack, &TemplateSource::Previous, &same, &tags).await?;
        stack = update::finish(place, &begun).await?;
    }
    let serves = wait_for(place, SERVING_PATIENCE, async |standing| Ok(standing.first_serves())).await?;
    ensure!(serves, "{}, which is to stay, does not serve; see `berth status`", BerthName::FIRST);
    note("Returning to one member.");
    let mut tags = stack.tags.clone();
    tags.remove(SETTLING_TAG);
    update::begin(place, &stack, &TemplateSource::Previous, &with_size(&same, 1), &tags).await
}

/// The last member of the old minor must not leave while an upgrade is open, since that would finish it blindly.
async fn await_one_version(place: &Place) -> Result<()> {
    let target = &place.target;
    let is_closed = wait_for(place, UPGRADE_PATIENCE, async |standing| {
        let Some(open) = standing.record.as_deref().and_then(Record::upgrade) else { return Ok(true) };
        let Some(first) = standing.reports.iter().find(|it| it.berth == Some(BerthName::FIRST) && !it.leaving) else {
            return Ok(false);
        };
        let is_declined = standing.versions().is_some_and(|versions| versions.declined(open.to).is_some());
        let change = match first.wanted_etcd() == Some(open.to) && !is_declined {
            _ if open.is_reversed() => return Ok(false),
            true if open.hurried => return Ok(false),
            true => VersionChange::Hurry,
            false => {
                note(format_args!("Taking every member back to etcd {}.", open.from));
                let by = target.account().caller().await?;
                VersionChange::RollBack { id: new_id(), to: open.from, by, at: Timestamp::now() }
            }
        };
        target.change(|record| Ok((record.upgrade() == Some(open)).then(|| Change::Versions(change.clone())))).await?;
        Ok(false)
    });
    ensure!(is_closed.await?, "the upgrade has not ended; see `berth upgrade status`");
    Ok(())
}

/// Tells whether it came in time. An outage of S3 is waited out.
pub(super) async fn wait_for(
    place: &Place,
    patience: Duration,
    has_come: impl AsyncFn(&Standing) -> Result<bool>,
) -> Result<bool> {
    let (began, mut progress) = (Instant::now(), Progress::default());
    while began.elapsed() < patience {
        match Standing::of(&place.target).await {
            Ok(standing) if has_come(&standing).await? => return Ok(true),
            Ok(standing) => progress.show(standing.status.iter().flat_map(render::progress).collect()),
            Err(fault) => progress.show(vec![format!("still trying: {fault}")]),
        }
        sleep(POLL).await;
    }
    Ok(false)
}
