//! How long etcd waits for its write-ahead log, as each holder has measured it.

use berth_core::advice::{FSYNC_MICROS_MAX, FSYNCS_MIN};

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::Evidence;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let mut slowest = None;
    for holder in seen.state.as_ref()?.holders() {
        found.part(|found| {
            let (berth, report) = holder?;
            let usage = report.usage.as_ref().ok_or_else(|| Unanswered(format!("{berth}'s agent measures nothing")))?;
            if usage.fsyncs < FSYNCS_MIN {
                return Ok(());
            }
            let spans = [(usage.recent_fsync_p99_micros, "lately"), (usage.fsync_p99_micros, "over up to a week")];
            let Some((Some(p99), span)) = spans.into_iter().max_by_key(|(p99, _)| *p99) else { return Ok(()) };
            slowest = slowest.max(Some(p99));
            if p99 > FSYNC_MICROS_MAX {
                let (p99, limit) = (millis(p99), millis(FSYNC_MICROS_MAX));
                let problem = format!("{berth}'s 99th percentile has been {p99} {span}, and etcd wants under {limit}");
                let fix = "give the volume more IOPS or the instance more EBS bandwidth; this tells which is short";
                found.warn("slow_fsync", problem, fix).command(seen.berth("advise"));
            }
            Ok(())
        });
    }
    Ok(match slowest {
        Some(p99) => Clean::Passed(format!("the slowest 99th percentile is {}", millis(p99))),
        None => Clean::Skipped(format!("no member has made the {FSYNCS_MIN} fsyncs that a 99th percentile needs")),
    })
}

fn millis(micros: u64) -> String {
    format!("{:.1}ms", micros as f64 / 1000.0)
}
