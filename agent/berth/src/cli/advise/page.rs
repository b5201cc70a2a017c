//! The advice as a person reads it.

use std::time::Duration;

use berth_core::advice::{Finding, Subject, Verdict};
use berth_core::config::{format_duration, format_size};

use super::Answer;
use crate::cli::render::columns;

pub(super) fn lines(Answer { advice, command }: &Answer) -> Vec<String> {
    let header = ["", "WORST", "MEASURED", "THRESHOLD", "OVER", "VERDICT"].map(str::to_owned);
    let mut lines = columns(&Vec::from_iter([header].into_iter().chain(advice.findings.iter().map(row))));
    lines.push(String::new());

    let has = |verdict| advice.findings.iter().any(|finding| finding.verdict == verdict);
    if has(Verdict::TooLittleData) {
        lines.push("Rates are judged after an hour, fsync also after 1000 writes, and growth after a day.".into());
    }
    lines.extend(advice.notes.iter().cloned());
    let Some(command) = command else {
        lines.push(match (has(Verdict::Short), has(Verdict::TooLittleData)) {
            (true, _) => "No setting is advised for what is short.".into(),
            (false, true) => "Nothing to change, as far as can be judged yet.".into(),
            (false, false) => "Nothing to change.".into(),
        });
        return lines;
    };
    for change in &advice.changes {
        let (setting, why) = (<&str>::from(change.setting), &change.why);
        lines.push(match (&change.from, &change.to) {
            (from, to) if from == to => format!("Keep {setting} at {to}: {why}."),
            (from, to) => format!("Change {setting} from {from} to {to}: {why}."),
        });
    }
    lines.extend([String::new(), "To apply it:".into(), format!("  {}", command.join(" "))]);
    lines
}

fn row(finding: &Finding) -> [String; 6] {
    let (name, show): (_, fn(u64) -> String) = match finding.subject {
        Subject::Memory => ("Memory, peak with the database", format_size),
        Subject::Cpu => ("CPU, 95th percentile", |percent| format!("{percent}%")),
        Subject::Fsync => ("fsync, 99th percentile", |micros| format!("{:.1}ms", micros as f64 / 1000.0)),
        Subject::Iops => ("IOPS, 95th percentile", |iops| iops.to_string()),
        Subject::Throughput => ("Throughput, 95th percentile", |rate| format!("{rate}MiB/s")),
        Subject::Growth => ("Growth", |bytes| format!("{}/day", format_size(bytes))),
        Subject::Quota => ("Database, against the quota", format_size),
        Subject::Volume => ("Volume, with a second copy", format_size),
    };
    let figure = |value: Option<u64>| value.map_or_else(|| "-".to_owned(), show);
    let span = if finding.seconds == 0 { "now".into() } else { format_duration(Duration::from_secs(finding.seconds)) };
    let verdict = match finding.verdict {
        Verdict::Fine => "fine",
        Verdict::TooLittleData => "too little data",
        Verdict::Short => "SHORT",
    };
    [name.into(), finding.berth.to_string(), figure(finding.measured), figure(finding.threshold), span, verdict.into()]
}
