//! The backups of one epoch.

use jiff::Timestamp;

use super::point::{Chain, Listed, Point, Window};
use crate::{Epoch, SegmentName, SnapshotName};

/// A restore or a recovery raises the revision by more than this. Only a switch of etcd's version does not.
const LEAST_BUMP: i64 = 500_000_000;

#[derive(Clone, Debug)]
pub struct Life {
    pub epoch: Epoch,
    /// The last revision in the backups of the epoch before, if this one goes on with its history.
    pub continues: Option<i64>,
    /// Whole and not known to be damaged. Both are in the order of their names.
    pub snapshots: Vec<Listed<SnapshotName>>,
    pub segments: Vec<Listed<SegmentName>>,
    /// These cannot be used, but still tell which revisions there were, and when.
    pub damaged_snapshots: Vec<SnapshotName>,
    pub damaged_segments: Vec<SegmentName>,
    /// The first and last revision of each stretch that `segments` cover.
    runs: Vec<(i64, i64)>,
}

impl Life {
    pub fn new(epoch: Epoch) -> Self {
        let (snapshots, segments, runs) = Default::default();
        let (damaged_snapshots, damaged_segments) = Default::default();
        Self { epoch, continues: None, snapshots, segments, damaged_snapshots, damaged_segments, runs }
    }

    /// Finds out whether it goes on from `earlier`.
    pub fn follow(&mut self, earlier: &Self) {
        let (last, first) = (earlier.seen_by(Timestamp::MAX), self.first_revision());
        let is_next = self.epoch.number.checked_sub(1) == Some(earlier.epoch.number);
        self.continues = (is_next && (0..LEAST_BUMP).contains(&first.saturating_sub(last))).then_some(last);
    }

    /// The revision that etcd was at when these backups began.
    pub fn first_revision(&self) -> i64 {
        let logged = self.all_segments().map(|name| name.first - 1);
        self.all_snapshots().map(|name| name.lower).chain(logged).min().unwrap_or(0)
    }

    /// To be called after any change.
    pub fn index(&mut self) {
        self.snapshots.sort_by(|a, b| a.name.cmp(&b.name));
        self.segments.sort_by(|a, b| a.name.cmp(&b.name));
        self.runs.clear();
        for Listed { name, .. } in &self.segments {
            match self.runs.last_mut() {
                Some((_, last)) if name.first <= *last + 1 => *last = name.last.max(*last),
                _ => self.runs.push((name.first, name.last)),
            }
        }
    }

    pub fn all_snapshots(&self) -> impl Iterator<Item = &SnapshotName> {
        self.snapshots.iter().map(|snapshot| &snapshot.name).chain(&self.damaged_snapshots)
    }

    pub fn all_segments(&self) -> impl Iterator<Item = &SegmentName> {
        self.segments.iter().map(|segment| &segment.name).chain(&self.damaged_segments)
    }

    /// For each object, a revision and a time by which it had been seen.
    pub fn sightings(&self) -> impl Iterator<Item = (i64, Timestamp)> {
        let snapshots = self.all_snapshots().map(|name| (name.lower, name.time));
        snapshots.chain(self.all_segments().map(|name| (name.last, name.latest)))
    }

    pub fn began(&self) -> Option<Timestamp> {
        self.all_snapshots().map(|name| name.time).chain(self.all_segments().map(|name| name.earliest)).min()
    }

    pub fn ended(&self) -> Option<Timestamp> {
        self.sightings().map(|(_, time)| time).max()
    }

    /// The highest revision that the names alone show to have been seen by `time`, or 0.
    pub fn seen_by(&self, time: Timestamp) -> i64 {
        self.sightings().filter(|(_, seen)| *seen <= time).map(|(revision, _)| revision).max().unwrap_or(0)
    }

    /// The last time at which `revision` is known to have been the newest.
    pub fn newest_until(&self, revision: i64) -> Option<Timestamp> {
        self.sightings().filter(|(seen, _)| *seen == revision).map(|(_, time)| time).max()
    }

    /// How far the log leads from `revision`.
    pub fn reach(&self, revision: i64) -> i64 {
        let run = self.runs.get(self.runs.partition_point(|(_, last)| *last <= revision));
        run.filter(|(first, _)| *first <= revision + 1).map_or(revision, |(_, last)| *last)
    }

    /// A snapshot counts for its lower bound: folding skips what it holds beyond that, or winds it back.
    pub fn windows(&self) -> Vec<Window> {
        let mut windows: Vec<Window> = Vec::new();
        for Listed { name, .. } in &self.snapshots {
            if windows.last().is_none_or(|window| window.to.revision < name.lower) {
                let from = Point { epoch: self.epoch.clone(), revision: name.lower, time: name.time };
                windows.push(Window { from, to: self.point(self.reach(name.lower)) });
            }
        }
        windows
    }

    /// The best snapshot to reach `revision` from, among those that `allow` accepts.
    pub fn base(&self, revision: i64, allow: impl Fn(&SnapshotName) -> bool) -> Option<&Listed<SnapshotName>> {
        let leads_there = |name: &SnapshotName| (name.lower..=self.reach(name.lower)).contains(&revision);
        let candidates = self.snapshots.iter().filter(|snapshot| leads_there(&snapshot.name) && allow(&snapshot.name));
        // Winding back fails if a compaction came between the bounds, so it is the last resort.
        candidates.max_by_key(|Listed { name, .. }| (name.upper <= revision, name.lower, name.time))
    }

    /// Snapshots of one revision may differ in their users and roles, so one that was taken by `time` is preferred.
    pub fn chain_to(&self, revision: i64, time: Timestamp) -> Option<Chain> {
        let base = self.base(revision, |name| name.time <= time).or_else(|| self.base(revision, |_| true));
        base.map(|snapshot| self.chain(snapshot, revision))
    }

    /// The last writes before a switch, and the first after it, are in no log. The first snapshot has them in its
    /// history, unless etcd had compacted that, so no window promises them.
    pub fn bridge_to(&self, revision: i64) -> Option<Chain> {
        let first = self.all_snapshots().map(|name| name.lower).min()?;
        let is_between = self.continues? < revision && revision < first;
        let snapshot = self.snapshots.first().filter(|snapshot| is_between && snapshot.name.lower == first)?;
        Some(self.chain(snapshot, revision))
    }

    /// The chain that leads furthest.
    pub fn furthest(&self) -> Option<Chain> {
        let snapshot = self.snapshots.last()?;
        Some(Chain { until: None, ..self.chain(snapshot, self.reach(snapshot.name.lower)) })
    }

    /// The fewest segments that lead from one revision towards another.
    pub fn log(&self, mut reached: i64, to: i64) -> Vec<&Listed<SegmentName>> {
        let (mut chosen, mut rest) = (Vec::new(), self.segments.as_slice());
        while reached < to {
            let candidates;
            (candidates, rest) = rest.split_at(rest.partition_point(|segment| segment.name.first <= reached + 1));
            let best = candidates.iter().max_by_key(|segment| segment.name.last);
            let Some(best) = best.filter(|best| best.name.last > reached) else { break };
            reached = best.name.last;
            chosen.push(best);
        }
        chosen
    }

    /// The segments that lie within no other. Both their ends rise.
    pub fn outermost(&self) -> Vec<&Listed<SegmentName>> {
        let (mut segments, mut reached) = (Vec::from_iter(&self.segments), 0);
        segments.sort_by_key(|segment| (segment.name.first, -segment.name.last));
        segments.retain(|segment| {
            let adds = segment.name.last > reached;
            reached = reached.max(segment.name.last);
            adds
        });
        segments
    }

    fn chain(&self, snapshot: &Listed<SnapshotName>, revision: i64) -> Chain {
        let segments = self.log(snapshot.name.lower, revision).into_iter().cloned().collect();
        Chain { snapshot: snapshot.clone(), segments, until: Some(revision), point: self.point(revision) }
    }

    /// A chain must lead to `revision`.
    fn point(&self, revision: i64) -> Point {
        let later = || self.sightings().filter(|(seen, _)| *seen > revision).map(|(_, time)| time).min();
        let time = self.newest_until(revision).or_else(later).unwrap_or_default();
        Point { epoch: self.epoch.clone(), revision, time }
    }
}
