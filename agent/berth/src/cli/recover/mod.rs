//! `berth restore` and `berth recover`. Both file one request, for a new epoch, and differ in where its data is from.

mod best;
mod first;
mod import;
mod outcome;
mod restore;
mod scene;
mod switch;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use berth_core::model::{BerthName, Unknown};
use berth_core::observe::BucketRecord;
use berth_core::record::{Change, Order, Record, Recovery, Refusal, Request};
use berth_core::step::BucketStep;
use clap::Args;
use jiff::Timestamp;

pub(super) use self::best::recover;
pub(super) use self::first::FirstData;
pub(super) use self::import::Source;
pub(super) use self::restore::restore;
use self::scene::Scene;
pub(super) use self::switch::{file_switch, follow_switch};
use super::args::Filing;
use super::consent::{Proposal, Risk};
use super::output::{counted, say};
use super::point::PointArgs;
use super::request::{busy, new_id, pause_line};
use super::target::Target;
use crate::events::Event;

pub(super) const RESTORE_HELP: &str = "\
Examples:
  berth restore --to-time '10m ago' --dry-run
  berth restore --to-time 2026-03-01T14:05:00Z --confirm prod
  berth restore --from snapshot.db --confirm prod
  berth restore --from s3://state/example.com/backups/etcd/main --dry-run";

pub(super) const RECOVER_HELP: &str = "\
Examples:
  berth recover --dry-run
  berth recover --give-up etcd-1,etcd-2 --confirm prod";

#[derive(Debug, Args)]
pub(super) struct RestoreArgs {
    #[command(flatten)]
    point: PointArgs,
    /// Restore this, and not a backup of Berth's: an etcd snapshot or `db` file (plain, gzip or zstd), or a folder of
    /// kops' or Gardener's backups. A path, or s3://BUCKET/KEY
    #[arg(long, value_name = "SOURCE", conflicts_with = "to_time")]
    from: Option<Source>,
    #[command(flatten)]
    common: RecoverArgs,
}

#[derive(Debug, Args)]
pub(super) struct RecoverArgs {
    /// Count these berths' volumes as lost: neither wait for them nor use them, and terminate a holder that does not
    /// stop its member
    #[arg(long, value_name = "BERTH", value_delimiter = ',')]
    give_up: Vec<BerthName>,
    #[command(flatten)]
    filing: Filing,
}

/// Before anything is read, awaited or uploaded for a request that the record will refuse.
async fn refuse_while_adopting(target: &Target) -> Result<()> {
    match target.bucket.record().await? {
        BucketRecord::Present { record, .. } if record.adoption.is_some() => Err(Refusal::Adopting.into()),
        _ => Ok(()),
    }
}

/// Shows what will happen, and gives the request if the operator agrees.
async fn propose(
    target: &Target,
    scene: &Scene,
    args: &RecoverArgs,
    recovery: Recovery,
    mut lines: Vec<String>,
) -> Result<Option<Request>> {
    let record = &scene.record;
    scene.ensure_agents_can_recover(&args.give_up)?;
    for berth in &args.give_up {
        lines.push(format!("{berth} is given up. If its holder does not stop its member, it is TERMINATED."));
    }
    if !scene.is_recorded {
        lines.push(format!("{} has no record, so one is made.", target.bucket.url()));
        lines.push("If this is the bucket's copy, make sure that the cluster runs nowhere else. Berth cannot.".into());
    }
    if let Some(running) = &record.request {
        lines.push(format!("This stops {}.", running.order));
    }
    lines.extend(pause_line(record));
    let request = request_for(recovery, String::new());
    // So that a dry run meets the record's own refusals too.
    record.apply(&Change::File(request.clone()))?;
    let caller = args.filing.consent.obtain(target, &Proposal { risk: Risk::Loss, lines }).await?;
    Ok(caller.map(|by| Request { by, at: Timestamp::now(), ..request }))
}

fn request_for(recovery: Recovery, by: String) -> Request {
    Request { id: new_id(), by, at: Timestamp::now(), order: Order::Recover(recovery), unknown: Unknown::new() }
}

async fn file_and_follow(target: &Target, scene: &Scene, args: &RecoverArgs, request: Request) -> Result<()> {
    if scene.is_recorded {
        file(target, &scene.record, &request).await?;
    } else {
        file_in_new_record(target, &scene.record, &request).await?;
    }
    outcome::follow(target, &args.filing, &request).await
}

/// `shown` is the record that the operator agreed on.
async fn file(target: &Target, shown: &Record, request: &Request) -> Result<()> {
    let decide = |current: &Record| {
        let last = current.last_request.as_ref().map(|last| &last.id);
        if [current.request.as_ref().map(|running| &running.id), last].contains(&Some(&request.id)) {
            return Ok(None);
        }
        if (&current.identity, &current.epoch) != (&shown.identity, &shown.epoch) {
            bail!("a new epoch has opened since this command looked; nothing is filed, so see `berth status`");
        }
        Ok(Some(Change::File(request.clone())))
    };
    target.change(decide).await?;
    say(format_args!("Filed: {}.", request.order));
    Ok(())
}

async fn file_in_new_record(target: &Target, draft: &Record, request: &Request) -> Result<()> {
    let step = BucketStep::CreateRecord { record: Arc::new(draft.apply(&Change::File(request.clone()))?) };
    target.bucket.execute(step).await.context("the record may or may not have been made; run this again")?;
    target.record_event(Event::of_request(request, "begins, in a new record")).await;
    say(format_args!("Filed: {}.", request.order));
    Ok(())
}

/// The same command again goes on following. Any other must not pass for it.
async fn follow_running(
    target: &Target,
    args: &RecoverArgs,
    running: (&Request, &Recovery),
    is_same: bool,
) -> Result<()> {
    let (request, recovery) = running;
    if !is_same || args.give_up.iter().any(|berth| !recovery.given_up.contains(berth)) {
        bail!("{} and run this again", busy(request));
    }
    say(format_args!("Already under way: {}, filed by {}.", request.order, request.by));
    outcome::follow(target, &args.filing, request).await
}

fn revisions(count: i64) -> String {
    counted(count, "revision")
}
