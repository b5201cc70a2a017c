//! Decides what to delete. It names only objects that Berth wrote.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::catalog::Life;
use crate::{Catalog, Name, SegmentName, SnapshotName};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;
/// From a Monday to the start of Unix time.
const WEEK_OFFSET: i64 = 3 * DAY;
/// A blob's name has the time at which its upload began. Until it is this old, its manifest may still come.
const ORPHAN_AGE: Duration = Duration::from_secs(DAY as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Any second this far back stays restorable.
    pub window: Duration,
    /// Before the window, the first snapshot is kept of this many hours, days and weeks (UTC) that have one.
    pub hourly: usize,
    pub daily: usize,
    pub weekly: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self { window: Duration::from_secs(DAY as u64), hourly: 24, daily: 7, weekly: 4 }
    }
}

/// The objects to delete, in an order that may be cut short anywhere.
///
/// The window ends at the newest backup if that is before `now`, so while backups fail nothing grows old.
pub fn plan(catalog: &Catalog, policy: &Policy, now: Timestamp) -> Vec<Name> {
    // With no snapshot to restore from, what is there is all that anyone has to go on.
    let Some(newest) = catalog.furthest() else { return Vec::new() };
    let start = before(newest.point.time.min(now), policy.window);

    let mut kept = Kept::default();
    for (number, life) in catalog.lives.iter().enumerate() {
        // An epoch lasts until the next begins, however long it was idle: that is what undoes a restore.
        let next = catalog.lives.get(number + 1).map_or(Some(Timestamp::MAX), Life::began);
        if life.ended().max(next) >= Some(start) {
            kept.window(life, start);
        }
    }
    kept.tiers(catalog, policy, start);
    kept.chain(catalog, &newest.snapshot.name, newest.point.revision);
    let proven = catalog.proven();
    if let Some(proof) = proven {
        kept.chain(catalog, &proof.snapshot, proof.revision);
    }

    let snapshots = catalog.lives.iter().flat_map(Life::all_snapshots).filter(|name| !kept.snapshots.contains(name));
    let segments = catalog.lives.iter().flat_map(Life::all_segments).filter(|name| !kept.segments.contains(name));
    let proofs = catalog.proofs().iter().filter(|proof| proof.time < start && Some(*proof) != proven);
    let is_abandoned =
        |name: &&Name| matches!(name, Name::Manifest(name) | Name::Blob(name) if name.time < before(now, ORPHAN_AGE));
    let is_settled = |name: &&Name| match name {
        Name::Blob(name) => !kept.snapshots.contains(name),
        Name::Segment(name) => !kept.segments.contains(name),
        _ => false,
    };
    let notes = catalog.damaged().iter().filter(is_settled).map(|name| Name::Damage(Box::new(name.clone())));
    // A snapshot stops counting before its bytes go, and before the log that follows it.
    (snapshots.flat_map(|name| [name.manifest(), name.blob()]))
        .chain(segments.cloned().map(Name::Segment))
        .chain(notes)
        .chain(proofs.cloned().map(Name::Proof))
        .chain(catalog.orphans.iter().filter(is_abandoned).cloned())
        .collect()
}

#[derive(Default)]
struct Kept<'a> {
    snapshots: BTreeSet<&'a SnapshotName>,
    segments: BTreeSet<&'a SegmentName>,
}

impl<'a> Kept<'a> {
    /// Everything since `start`, and what it takes to restore that moment.
    fn window(&mut self, life: &'a Life, start: Timestamp) {
        let revision = life.seen_by(start);
        let base = life.base(revision, |name| name.time <= start).map(|base| &base.name);
        // One that was taken at the very start may be all that tells the state then, though it is not the best base.
        let at_start = life.snapshots.iter().map(|listed| &listed.name).filter(|name| name.time == start);
        let later = life.all_snapshots().filter(|name| name.time > start);
        let snapshots = Vec::from_iter(later.chain(at_start).chain(base));
        let lowest = base.map_or(revision - 1, |base| base.lower);
        let floor = snapshots.iter().map(|name| name.lower).fold(lowest, i64::min);
        self.snapshots.extend(snapshots);
        let segments = life.outermost().into_iter().map(|segment| &segment.name).chain(&life.damaged_segments);
        self.segments.extend(segments.filter(|name| name.last > floor || name.latest > start));
    }

    fn tiers(&mut self, catalog: &'a Catalog, policy: &Policy, start: Timestamp) {
        let mut old = Vec::from_iter(catalog.snapshots().map(|listed| &listed.name).filter(|name| name.time <= start));
        old.sort_by_key(|name| name.time);
        for (length, count) in [(HOUR, policy.hourly), (DAY, policy.daily), (WEEK, policy.weekly)] {
            let period = |name: &SnapshotName| (name.time.as_second() + WEEK_OFFSET).div_euclid(length);
            let periods = old.chunk_by(|a, b| period(a) == period(b));
            self.snapshots.extend(periods.rev().take(count).map(|snapshots| snapshots[0]));
        }
    }

    fn chain(&mut self, catalog: &'a Catalog, snapshot: &'a SnapshotName, revision: i64) {
        self.snapshots.insert(snapshot);
        let segments = catalog.life(&snapshot.epoch).into_iter().flat_map(Life::outermost);
        let is_needed = |name: &&SegmentName| name.last > snapshot.lower && name.first <= revision;
        self.segments.extend(segments.map(|segment| &segment.name).filter(is_needed));
    }
}

fn before(time: Timestamp, duration: Duration) -> Timestamp {
    let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    time.checked_sub(duration).unwrap_or(Timestamp::MIN)
}
