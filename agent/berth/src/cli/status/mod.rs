//! `berth status`, and the look at a cluster that other commands share.

mod look;
mod next;
mod overview;
mod page;
mod waits;
mod watch;
mod why;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use berth_core::config::parse_duration;
use berth_core::status::Health;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

pub(super) use self::look::Look;
pub(super) use self::overview::Overview;
use self::overview::{Listings, Sight, bounded_look};
use super::output::{Progress, Screen, say_json};
use super::render;
use super::target::Target;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print JSON; with --watch, one line for each change
    #[arg(long)]
    json: bool,
    /// Wait this long for new reports that show the cluster healthy
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Keep the status up to date until interrupted
    #[arg(long, short, conflicts_with = "wait")]
    watch: bool,
}

/// Two small requests each time.
pub(super) const POLL: Duration = Duration::from_millis(400);

/// In whole seconds, which is all that S3's clock gives.
pub(super) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    Duration::from_secs((to.as_second() - from.as_second()).try_into().unwrap_or(0))
}

pub(super) async fn show(target: Target, args: &Args) -> ExitCode {
    let target = &Target { bucket: target.bucket.with_quick_retries(), ..target };
    if args.watch {
        watch::watch(target, args.json).await;
        return ExitCode::SUCCESS;
    }
    let overview = match args.wait.filter(|wait| !wait.is_zero()) {
        Some(wait) => wait_for_health(target, wait, args.json).await,
        None => Overview::take(target).await,
    };
    if args.json {
        say_json(&overview);
    } else {
        let _ = Screen::of_stdout().show(overview.toned_page());
    }
    ExitCode::from(match overview.status.health {
        Health::Healthy => 0,
        Health::Degraded => 3,
        Health::Unavailable => 4,
        Health::Unknown => 5,
    })
}

async fn wait_for_health(target: &Target, wait: Duration, is_quiet: bool) -> Overview {
    let (began, mut old, mut progress) = (Instant::now(), None, Progress::default());
    let sight = loop {
        let look = bounded_look(target).await;
        if let (None, Ok(look)) = (&old, &look) {
            old = Some(look.listing.reports.iter().map(|stored| stored.etag.clone()).collect());
        }
        let sight = Sight::of(target, look, old.as_ref().unwrap_or(&BTreeSet::new()));
        let left = wait.saturating_sub(began.elapsed());
        if sight.status.health == Health::Healthy || left.is_zero() {
            break sight;
        }
        if !is_quiet {
            progress.show(render::progress(&sight.status));
        }
        sleep(POLL.min(left)).await;
    };
    sight.warn_of_bad_reports(target);
    let listings = if sight.look.is_ok() { Listings::take(target).await } else { Listings::default() };
    Overview::new(target, sight, listings)
}
