//! Whether the clocks agree with S3's, which gives whole seconds and rounds down.

use berth_core::config::format_duration;
use jiff::{SignedDuration, Timestamp};

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings};
use crate::cli::doctor::evidence::Evidence;
use crate::cli::status::elapsed;

/// A second of rounding, and the second at which etcd warns of its peers' clocks.
const AHEAD: SignedDuration = SignedDuration::from_secs(2);
/// A slow upload looks like a slow clock, and an agent gives up on one after eight seconds.
const BEHIND: SignedDuration = SignedDuration::from_secs(10);
/// Beyond this, pauses and certificates go wrong. AWS refuses a signature that is five to fifteen minutes off.
const HARMFUL: SignedDuration = SignedDuration::from_mins(1);

const FIX: &str = "have chrony follow the Amazon Time Sync Service, 169.254.169.123; on the instance, see";

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let state = seen.state.as_ref()?;
    let own = state.now().max(state.asked.0).min(state.asked.1);
    if own.duration_since(state.now()).abs() > HARMFUL {
        let problem = format!("this machine's clock is {}", offset(own, state.now()));
        found.warn("own_clock", problem, "turn on its time synchronisation");
    }
    for stored in &state.look.listing.reports {
        let Some(report) =
            state.fresh().find(|fresh| stored.report.as_ref().is_ok_and(|it| it.instance == fresh.instance))
        else {
            continue;
        };
        let skew = report.written.duration_since(stored.modified);
        if skew > AHEAD || -skew > BEHIND {
            let problem = format!("the clock of {} is {}", report.instance, offset(report.written, stored.modified));
            let add = if skew.abs() > HARMFUL { Findings::error } else { Findings::warn };
            add(found, "clock_skew", problem, FIX).command("chronyc tracking".to_owned());
        }
    }
    state.holders().into_iter().for_each(|holder| found.part(|_| holder.map(drop)));
    let (ahead, behind) = (AHEAD.as_secs(), BEHIND.as_secs());
    Ok(Clean::Passed(format!("no agent is over {ahead}s ahead of S3, or {behind}s behind")))
}

fn offset(clock: Timestamp, s3: Timestamp) -> String {
    let way = if clock > s3 { "ahead of" } else { "behind" };
    format!("{} {way} S3's", format_duration(elapsed(clock.min(s3), clock.max(s3))))
}
