//! Files a request in the record, follows it to its end, or cancels it. The agents do the work.

use anyhow::{Result, bail};
use berth_core::model::{Token, Unknown};
use berth_core::observe::BucketRecord;
use berth_core::record::{Change, Finished, Order, Record, Refusal, Request};
use jiff::Timestamp;
use tokio::time::sleep;

use super::args::{Consent, Risky};
use super::consent::{Proposal, Risk};
use super::orders::{Draft, Wish};
use super::output::{Progress, note, say};
use super::render;
use super::status::{Look, POLL};
use super::target::Target;

pub(super) const GOES_ON: &str =
    "The agents carry it out, even if you stop this command. Run it again to go on following.";

pub(super) async fn carry_out(target: &Target, wish: Wish, risky: &Risky) -> Result<()> {
    let ((record, _), filing) = (target.record().await?, &risky.filing);
    let request = match &record.request {
        Some(running) if wish.is_met_by(&running.order) => {
            say(format_args!("Already under way: {}, filed by {}.", running.order, running.by));
            running.clone()
        }
        Some(running) => bail!(busy(running)),
        None => match file(target, &record, &wish, risky).await? {
            Some(request) => request,
            None => return Ok(()),
        },
    };
    if filing.no_wait || filing.consent.dry_run {
        return Ok(());
    }
    note(GOES_ON);
    follow(target, &request).await?;
    say(format_args!("Done: {}.", request.order));
    if let Order::RotateCa { .. } = request.order {
        say("Now issue each client's files again with `berth cert issue`, then run `berth cert rotate-ca --drop-old`.");
    }
    Ok(())
}

/// Gives the request to follow, if there is one.
async fn file(target: &Target, record: &Record, wish: &Wish, risky: &Risky) -> Result<Option<Request>> {
    if record.cluster_id().is_none() {
        return Err(Refusal::NotFounded.into());
    }
    let (order, mut proposal) = match wish.draft(target, record).await? {
        Draft::Order(order, proposal) => (order, proposal),
        Draft::AlreadySo(state) => {
            say(state);
            return Ok(None);
        }
    };
    proposal.lines.extend(pause_line(record));
    let draft = draft(record, order)?;
    let Some(by) = risky.filing.consent.obtain(target, &proposal).await? else { return Ok(None) };
    risky.precaution.take(target, &by).await;
    let request = Request { by, at: Timestamp::now(), ..draft };
    enter(target, record, request, |order| wish.is_met_by(order)).await.map(Some)
}

pub(super) fn new_id() -> Token {
    Token::from(format!("{:032x}", fastrand::u128(..)))
}

pub(super) fn busy(running: &Request) -> String {
    format!("{}, or stop it with `berth request cancel`", Refusal::Busy(running.order.to_string()))
}

pub(super) fn pause_line(record: &Record) -> Option<String> {
    let pause = record.pause_at(Timestamp::now())?;
    Some(format!("The request will wait for `berth resume`, or for the pause to end at {:.0}.", pause.until))
}

/// One that is still nobody's. It meets the record's own refusals, so that a dry run does too.
pub(super) fn draft(record: &Record, order: Order) -> Result<Request> {
    let request = Request { id: new_id(), by: String::new(), at: Timestamp::now(), order, unknown: Unknown::new() };
    record.apply(&Change::File(request.clone()))?;
    Ok(request)
}

/// Gives the request to follow, which is somebody else's if they filed the same first. `shown` is the record that the
/// operator agreed on, perhaps minutes ago.
pub(super) async fn enter(
    target: &Target,
    shown: &Record,
    request: Request,
    is_same: impl Fn(&Order) -> bool,
) -> Result<Request> {
    let basis =
        |record: &Record| (record.epoch.clone(), record.size, record.berths.clone(), record.last_request.clone());
    let decide = |current: &Record| {
        let has_ended = current.last_request.as_ref().is_some_and(|last| last.id == request.id);
        if has_ended || current.request.as_ref().is_some_and(|running| is_same(&running.order)) {
            return Ok(None);
        }
        if current.request.is_none() && basis(current) != basis(shown) {
            bail!("the cluster has changed since this command looked at it; nothing is filed, so run it again");
        }
        Ok(Some(Change::File(request.clone())))
    };
    let stored = target.change(decide).await?;
    say(format_args!("Filed: {}.", request.order));
    Ok(stored.request.clone().filter(|running| is_same(&running.order)).unwrap_or(request))
}

pub(super) async fn follow(target: &Target, request: &Request) -> Result<()> {
    let mut progress = Progress::default();
    let describe =
        if matches!(request.order, Order::Recover(_)) { render::progress_to_epoch } else { render::progress };
    loop {
        match Look::at(target).await {
            Ok(look) => {
                if let BucketRecord::Present { record, .. } = &look.record
                    && has_ended(record, request)?
                {
                    return Ok(());
                }
                progress.show(describe(&look.status(target)));
            }
            Err(fault) => progress.show(vec![format!("still trying: {fault}")]),
        }
        sleep(POLL).await;
    }
}

/// An error if it has ended badly.
fn has_ended(record: &Record, request: &Request) -> Result<bool> {
    match record.last_request.as_ref().filter(|last| last.id == request.id) {
        Some(Finished { failure: None, .. }) => Ok(true),
        Some(Finished { failure: Some(why), .. }) => bail!("{} stopped short: {why}", request.order),
        None if record.request.as_ref().is_some_and(|running| running.id == request.id) => Ok(false),
        None => bail!("{} has ended, and the record no longer says how; see `berth status`", request.order),
    }
}

pub(super) async fn cancel(target: &Target, consent: &Consent) -> Result<()> {
    let (record, _) = target.record().await?;
    let Some(request) = &record.request else {
        say("No request is running.");
        return Ok(());
    };
    let mut lines = vec![format!("This stops {}, filed by {}. What it has begun goes on.", request.order, request.by)];
    if let Order::Retire { berth } = request.order {
        lines.push(format!("{berth} stays retired, so its member is still removed."));
    }
    let Some(by) = consent.obtain(target, &Proposal { risk: Risk::Disruption, lines }).await? else { return Ok(()) };

    let cancelled = Finished { id: request.id.clone(), failure: Some(format!("cancelled by {by}")) };
    let is_running = |record: &Record| record.request.as_ref().is_some_and(|running| running.id == request.id);
    let stored = target.change(|record| Ok(is_running(record).then(|| Change::Finish(cancelled.clone())))).await?;
    say(if stored.last_request.as_ref() == Some(&cancelled) { "Cancelled." } else { "It had already ended." });
    Ok(())
}
