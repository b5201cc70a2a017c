//! `berth restore` and `berth recover`. Both file one request, for a new epoch, and differ in where its data is from.

mod best;
mod import;
mod outcome;
mod restore;
mod scene;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use berth_core::model::{BerthName, Token, Unknown};
use berth_core::record::{Change, Order, Record, Recovery, Refusal, Request};
use berth_core::step::BucketStep;
use clap::Args;
use jiff::Timestamp;

pub(super) use self::best::recover;
pub(super) use self::restore::restore;
use self::scene::Scene;
use super::args::Filing;
use super::consent::{Proposal, Risk};
use super::output::say;
use super::point::PointArgs;
use super::target::Target;

pub(super) const RESTORE_HELP: &str = "\
Examples:
  berth restore --to-time '10m ago' --dry-run
  berth restore --to-time 2026-03-01T14:05:00Z --confirm prod
  berth restore --from snapshot.db --confirm prod";

pub(super) const RECOVER_HELP: &str = "\
Examples:
  berth recover --dry-run
  berth recover --give-up etcd-1,etcd-2 --confirm prod";

#[derive(Debug, Args)]
pub(super) struct RestoreArgs {
    #[command(flatten)]
    point: PointArgs,
    /// Restore this etcd snapshot, plain or compressed with zstd, and not a backup
    #[arg(long, value_name = "FILE", conflicts_with_all = ["to_time", "to_revision"])]
    from: Option<PathBuf>,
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
    if let Some(pause) = record.pause_at(Timestamp::now()) {
        lines.push(format!("The request will wait for `berth resume`, or for the pause to end at {:.0}.", pause.until));
    }
    let id = Token::from(format!("{:032x}", fastrand::u128(..)));
    let order = Order::Recover(recovery);
    let request = Request { id, by: String::new(), at: Timestamp::now(), order, unknown: Unknown::new() };
    // So that a dry run meets the record's own refusals too.
    record.apply(&Change::File(request.clone()))?;
    let caller = args.filing.consent.obtain(target, &Proposal { risk: Risk::Loss, lines }).await?;
    Ok(caller.map(|by| Request { by, at: Timestamp::now(), ..request }))
}

async fn file_and_follow(target: &Target, scene: &Scene, args: &RecoverArgs, request: Request) -> Result<()> {
    let filing = Change::File(request.clone());
    if scene.is_recorded {
        let decide = |current: &Record| {
            let last = current.last_request.as_ref().map(|last| &last.id);
            if [current.request.as_ref().map(|running| &running.id), last].contains(&Some(&request.id)) {
                return Ok(None);
            }
            if (&current.identity, &current.epoch) != (&scene.record.identity, &scene.record.epoch) {
                bail!("a new epoch has opened since this command looked; nothing is filed, so see `berth status`");
            }
            Ok(Some(filing.clone()))
        };
        target.change(decide).await?;
    } else {
        let step = BucketStep::CreateRecord { record: Arc::new(scene.record.apply(&filing)?) };
        target.bucket.execute(step).await.context("the record may or may not have been made; run this again")?;
    }
    say(format_args!("Filed: {}.", request.order));
    outcome::follow(target, &args.filing, &request).await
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
        bail!(
            "{}, or stop it with `berth request cancel` and run this again",
            Refusal::Busy(request.order.to_string())
        );
    }
    say(format_args!("Already under way: {}, filed by {}.", request.order, request.by));
    outcome::follow(target, &args.filing, request).await
}

fn revisions(count: i64) -> String {
    format!("{count} revision{}", if count == 1 { "" } else { "s" })
}
