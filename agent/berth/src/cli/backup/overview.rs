//! The backups in a few lines, for the status.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_backup::{Catalog, Unrestorable};
use berth_core::config::format_duration;
use berth_core::model::Reason;
use berth_core::status::{BackupMode, BackupStatus, Point, Restorable};
use jiff::Timestamp;
use tokio::time::timeout;

use crate::backups::Store;
use crate::cli::output::note;
use crate::cli::status::elapsed;
use crate::cli::target::Target;

/// The status must not wait for backups that have piled up, or for a listing that hangs.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);

/// With a time that leads to that point when it is typed.
fn shown(point: &berth_backup::Point) -> Point {
    Point { revision: point.revision, time: point.second() }
}

pub fn restorable(catalog: &Catalog) -> Vec<Restorable> {
    let windows = catalog.windows().into_iter();
    windows.map(|it| Restorable { epoch: it.from.epoch.number, from: shown(&it.from), to: shown(&it.to) }).collect()
}

pub fn last_proof(catalog: &Catalog) -> Option<Point> {
    catalog.proven().map(|proof| Point { revision: proof.revision, time: proof.time })
}

pub fn problems(catalog: &Catalog) -> impl Iterator<Item = Reason> {
    let gap = catalog.newest().err().filter(|why| *why != Unrestorable::NoSnapshot);
    let gap = gap.map(|why| Reason { code: "backup_gap".into(), message: why.to_string() });
    gap.into_iter().chain(catalog.damaged().iter().map(|name| Reason {
        code: "backup_damaged".into(),
        message: format!("the backup {name} is damaged, and no longer counts"),
    }))
}

pub async fn catalog(target: &Target) -> Result<Catalog> {
    let store = Store::new(target.bucket.clone());
    Ok(timeout(LISTING_PATIENCE, store.catalog())
        .await
        .ok()
        .context("it takes too long; see `berth backup list`")??)
}

/// Adds what a listing tells to what the reports have. A failure is a warning, since it says nothing of the health.
pub fn complete(status: &mut BackupStatus, catalog: Result<Catalog>) {
    match catalog {
        Ok(catalog) => {
            (status.restorable, status.last_proof) = (Some(restorable(&catalog)), last_proof(&catalog));
            status.notices.extend(problems(&catalog));
        }
        Err(error) => note(format_args!("warning: the listing of the backups is left out: {error:#}")),
    }
}

pub fn describe(point: Point) -> String {
    format!("revision {} ({:.0})", point.revision, point.time)
}

/// Each with its label.
pub fn lines(status: &BackupStatus, now: Timestamp) -> Vec<(&'static str, String)> {
    let ago = |time| format_duration(elapsed(time, now));
    let mut lines = Vec::from_iter(writing(status).map(|line| ("Backups", line)));
    let Some([earlier @ .., last]) = status.restorable.as_deref() else { return lines };
    let mut span = match last.from.revision == last.to.revision {
        true => describe(last.to),
        false => format!("any point from {} to {}", describe(last.from), describe(last.to)),
    };
    span.extend(earlier.first().map(|first| format!(", and earlier ones back to {:.0}", first.from.time)));
    let proof = status.last_proof.map(|proof| format!("{} ago, to revision {}", ago(proof.time), proof.revision));
    let mut proof = proof.unwrap_or_else(|| "not yet".to_owned());
    proof.extend(status.prover.filter(|_| status.proving).map(|berth| format!("; {berth} is at it now")));
    lines.extend([("Restore", span), ("Proven", proof)]);
    lines
}

fn writing(status: &BackupStatus) -> Option<String> {
    let mut line = match (status.mode?, status.writer, status.saved_revision) {
        (BackupMode::Unsupported, ..) => return Some("none are taken by agents of this release".to_owned()),
        (BackupMode::Off, ..) => return Some("off".to_owned()),
        (BackupMode::On, None, _) => return Some("no agent writes them now".to_owned()),
        (BackupMode::On, Some(berth), None) => return Some(format!("{berth} has yet to write the first")),
        (BackupMode::On, Some(berth), Some(revision)) => format!("{berth} has saved revision {revision}"),
    };
    match (status.behind_revisions, status.behind_seconds) {
        (Some(0), _) => line.push_str(", which is the newest"),
        (Some(revisions), Some(seconds)) => {
            line.push_str(&format!(", and is {revisions} behind ({})", format_duration(Duration::from_secs(seconds))));
        }
        (Some(revisions), None) => line.push_str(&format!(", and is {revisions} behind")),
        (None, _) => {}
    }
    line.extend(status.copy_revision.map(|revision| format!("; the second bucket has {revision}")));
    Some(line)
}
