//! `berth backup list`, from one listing of the bucket. Its JSON is a public format.

use anyhow::Result;
use berth_backup::Catalog;
use berth_core::config::format_size;
use berth_core::status::{Point, Restorable};
use jiff::Timestamp;
use serde::Serialize;

use super::overview::{describe, last_proof, problems, restorable};
use crate::backups::Store;
use crate::cli::output::{counted, say, say_json};
use crate::cli::render::columns;
use crate::cli::target::Target;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct List {
    format: u32,
    url: String,
    restorable: Vec<Restorable>,
    snapshots: Vec<Snapshot>,
    segments: usize,
    segment_bytes: u64,
    last_proof: Option<Point>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Snapshot {
    epoch: u64,
    /// It holds this revision, and perhaps a few later ones.
    revision: i64,
    time: Timestamp,
    stored_bytes: u64,
    proven: bool,
    /// Below `url`.
    name: String,
}

pub async fn list(target: &Target, json: bool) -> Result<()> {
    let store = Store::new(target.bucket.clone());
    let list = List::of(&store.catalog().await?, store.url());
    if json {
        say_json(&list);
    } else {
        list.lines().iter().for_each(say);
    }
    Ok(())
}

impl List {
    fn of(catalog: &Catalog, url: String) -> Self {
        let snapshots = catalog.snapshots().map(|listed| Snapshot {
            epoch: listed.name.epoch.number,
            revision: listed.name.lower,
            time: listed.name.time,
            stored_bytes: listed.size,
            proven: catalog.proofs().iter().any(|proof| proof.snapshot == listed.name),
            name: listed.name.to_string(),
        });
        Self {
            format: FORMAT,
            url,
            restorable: restorable(catalog),
            snapshots: snapshots.collect(),
            segments: catalog.segments().count(),
            segment_bytes: catalog.segments().map(|segment| segment.size).sum(),
            last_proof: last_proof(catalog),
            problems: problems(catalog).map(|problem| problem.message).collect(),
        }
    }

    fn lines(&self) -> Vec<String> {
        if self.snapshots.is_empty() {
            return vec![format!("{} has no full snapshot, so nothing can be restored.", self.url)];
        }
        let mut snapshots = vec![["EPOCH", "REVISION", "TAKEN", "STORED", "PROVEN"].map(str::to_owned)];
        snapshots.extend(self.snapshots.iter().map(
            |Snapshot { epoch, revision, time, stored_bytes, proven, .. }| {
                let proven = if *proven { "yes" } else { "-" }.to_owned();
                [epoch.to_string(), revision.to_string(), format!("{time:.0}"), format_size(*stored_bytes), proven]
            },
        ));
        let mut spans = vec![["EPOCH", "FROM", "TO"].map(str::to_owned)];
        spans.extend(self.restorable.iter().map(|span| {
            let to = if span.to.revision == span.from.revision { "-".to_owned() } else { describe(span.to) };
            [span.epoch.to_string(), describe(span.from), to]
        }));

        let mut lines = vec![format!("Full snapshots in {}", self.url)];
        lines.extend(columns(&snapshots));
        lines.extend([String::new(), "Restorable".to_owned()]);
        lines.extend(columns(&spans));
        lines.push(String::new());
        lines.push(format!("Log      {}, {}", counted(self.segments, "segment"), format_size(self.segment_bytes)));
        lines.push(match self.last_proof {
            Some(Point { revision, time }) => format!("Proven   at {time:.0}, to revision {revision}"),
            None => "Proven   not yet; see `berth backup verify`".to_owned(),
        });
        lines.extend(self.problems.iter().map(|problem| format!("Problem  {problem}")));
        lines
    }
}
