//! What the writer knows of the bucket, and so what it reports and when it needs a full snapshot.

use std::collections::{BTreeMap, VecDeque};

use berth_backup::{Auth, Catalog, Epoch, Manifest, SegmentName};
use berth_core::model::{CopyReport, Reason, SnapshotReport, WriterReport};
use jiff::Timestamp;

/// A day of one a second. Beyond that, times are only less exact.
const MARKS_MAX: usize = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Clock,
    Log,
    Watch,
    Snapshot,
    Answer,
    Auth,
    Upkeep,
    Copy,
    CopyUpkeep,
}

/// The newest full snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Base {
    pub revision: i64,
    pub time: Timestamp,
    pub size: u64,
    pub auth: Option<Auth>,
}

/// The bucket has the log of every revision after `from`, up to `to`.
#[derive(Clone, Copy, Debug)]
struct Run {
    from: i64,
    to: i64,
}

/// A revision that was the cluster's newest from `since` until `until` at least.
#[derive(Clone, Copy, Debug)]
struct Mark {
    revision: i64,
    since: Timestamp,
    until: Timestamp,
}

#[derive(Debug, Default)]
pub struct Ledger {
    run: Option<Run>,
    pub base: Option<Base>,
    /// The log's uncompressed size since `base`.
    pub log_bytes: u64,
    /// Counts the objects written.
    pub writes: u64,
    saved: Option<i64>,
    complete_until: Option<Timestamp>,
    /// Of the revisions that are not saved yet.
    marks: VecDeque<Mark>,
    pub taking_snapshot: bool,
    pub troubles: BTreeMap<Part, Reason>,
    pub copied: Option<i64>,
}

impl Base {
    pub fn of(manifest: &Manifest) -> Self {
        let Manifest { snapshot, digest, auth, .. } = manifest;
        Self { revision: snapshot.lower, time: snapshot.time, size: digest.size, auth: *auth }
    }
}

impl Ledger {
    pub fn has_begun(&self) -> bool {
        self.run.is_some()
    }

    pub fn logged(&self) -> Option<i64> {
        self.run.map(|run| run.to)
    }

    pub fn saved(&self) -> Option<i64> {
        self.saved
    }

    /// Whether the log that is being written leads on from the newest snapshot.
    pub fn is_whole(&self) -> bool {
        self.base.zip(self.run).is_some_and(|(base, run)| base.revision >= run.from)
    }

    /// Returns the revision after which the log goes on. `base` is the catalog's newest snapshot of the epoch.
    pub fn begin(&mut self, catalog: &Catalog, epoch: &Epoch, base: Option<Base>, current: i64) -> i64 {
        let to = catalog.resume(epoch).first().copied().unwrap_or(current);
        let later = catalog.segments().filter(|it| base.is_some_and(|base| it.name.last > base.revision));
        self.log_bytes = later.map(|segment| segment.name.raw_size).sum();
        (self.base, self.run) = (base, Some(Run { from: base.map_or(to, |base| base.revision.min(to)), to }));
        self.saved = catalog.furthest().map(|chain| chain.point.revision);
        self.settle();
        to
    }

    /// etcd no longer has the revision after `position`. Returns the one to go on after.
    pub fn skip(&mut self, position: i64, current: i64) -> i64 {
        let from = self.base.map(|base| base.revision).filter(|base| *base > position).unwrap_or(current);
        self.run = Some(Run { from, to: from });
        from
    }

    /// The bucket turns out to restore no more than `reachable`, so only a snapshot from now on makes a chain.
    pub fn lose(&mut self, reachable: Option<i64>) {
        (self.base, self.saved, self.complete_until) = (None, reachable, None);
        self.run.iter_mut().for_each(|run| run.from = run.to);
    }

    pub fn add_segment(&mut self, name: &SegmentName) {
        if let Some(run) = self.run.as_mut().filter(|run| name.first <= run.to + 1) {
            run.to = run.to.max(name.last);
        }
        self.log_bytes += name.raw_size;
        self.writes += 1;
        self.settle();
    }

    pub fn add_snapshot(&mut self, base: Base) {
        (self.base, self.log_bytes, self.writes) = (Some(base), 0, self.writes + 1);
        self.settle();
    }

    /// A linearizable read that began and ended at these times found `revision`.
    pub fn mark(&mut self, revision: i64, began: Timestamp, ended: Timestamp) {
        let is_full = self.marks.len() == MARKS_MAX;
        match self.marks.back_mut() {
            Some(last) if last.revision == revision => last.until = began,
            _ if is_full => {}
            _ => self.marks.push_back(Mark { revision, since: ended, until: began }),
        }
        self.settle();
    }

    /// The earliest time by which the revision is known to have existed, for a watch that is behind.
    pub fn seen_at(&self, revision: i64, now: Timestamp) -> Timestamp {
        let first = self.marks.get(self.marks.partition_point(|mark| mark.revision < revision));
        first.map_or(now, |mark| mark.since.min(now))
    }

    pub fn report(&self, has_copy: bool) -> WriterReport {
        let trouble = |parts| self.troubles.range(parts).next().map(|(_, reason)| reason.clone());
        WriterReport {
            saved_revision: self.saved,
            complete_until: self.complete_until,
            last_snapshot: self.base.map(|base| SnapshotReport { revision: base.revision, at: base.time }),
            taking_snapshot: self.taking_snapshot,
            trouble: trouble(Part::Clock..=Part::Upkeep),
            copy: has_copy
                .then(|| CopyReport { saved_revision: self.copied, trouble: trouble(Part::Copy..=Part::CopyUpkeep) }),
        }
    }

    fn settle(&mut self) {
        let by_log = self.logged().filter(|_| self.is_whole());
        self.saved = self.saved.max(self.base.map(|base| base.revision)).max(by_log);
        while let Some(mark) = self.marks.pop_front_if(|mark| Some(mark.revision) <= self.saved) {
            self.complete_until = Some(mark.until);
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_backup::SnapshotName;
    use berth_backup::segment::{Event, Revision, Writer};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn epoch() -> Epoch {
        Epoch { number: 1, token: "a".into() }
    }

    fn base(revision: i64) -> Base {
        Base { revision, time: at(0), size: 1, auth: None }
    }

    fn segment(first: i64, last: i64) -> SegmentName {
        let mut writer = Writer::new(Vec::new(), epoch()).unwrap();
        for number in first..=last {
            writer.push(Revision { number, time: at(number), term: 2 }, [Event::Delete { key: b"k" }]).unwrap();
        }
        writer.finish().unwrap().0
    }

    /// With a snapshot at 10 and these segments in the bucket.
    fn resumed(segments: &[(i64, i64)]) -> (Ledger, i64) {
        let snapshot = SnapshotName::new(epoch(), 10, 10, at(10));
        let names = segments.iter().map(|(first, last)| segment(*first, *last).to_string());
        let names = names.chain([snapshot.blob().to_string(), snapshot.manifest().to_string()]);
        let mut ledger = Ledger::default();
        let after = ledger.begin(&Catalog::new(names.map(|name| (name, 1))), &epoch(), Some(base(10)), 99);
        (ledger, after)
    }

    #[test]
    fn a_log_saves_nothing_until_a_snapshot_leads_into_it() {
        let mut ledger = Ledger::default();
        assert_eq!(ledger.begin(&Catalog::default(), &epoch(), None, 5), 5);
        ledger.add_segment(&segment(6, 9));
        assert_eq!((ledger.is_whole(), ledger.saved), (false, None));
        ledger.add_snapshot(base(7));
        assert_eq!((ledger.is_whole(), ledger.saved), (true, Some(9)));
    }

    #[test]
    fn a_new_writer_goes_on_where_the_chain_ends() {
        let (ledger, after) = resumed(&[(11, 20), (18, 30), (41, 50)]);
        assert_eq!((after, ledger.is_whole(), ledger.saved), (30, true, Some(30)));
    }

    #[test]
    fn after_a_compaction_only_a_later_snapshot_mends_the_chain() {
        let (mut ledger, _) = resumed(&[(11, 20)]);
        assert_eq!(ledger.skip(25, 40), 40);
        // It was on its way when the watch ended.
        ledger.add_segment(&segment(21, 25));
        ledger.add_segment(&segment(41, 45));
        ledger.add_snapshot(base(30));
        assert_eq!((ledger.is_whole(), ledger.saved), (false, Some(30)));
        ledger.add_snapshot(base(42));
        assert_eq!((ledger.is_whole(), ledger.saved), (true, Some(45)));
    }

    #[test]
    fn a_loss_in_the_bucket_takes_back_what_was_reported() {
        let (mut ledger, _) = resumed(&[(11, 20)]);
        ledger.mark(20, at(1), at(2));
        ledger.lose(Some(12));
        ledger.add_segment(&segment(21, 25));
        assert_eq!((ledger.is_whole(), ledger.saved, ledger.complete_until), (false, Some(12), None));
    }

    #[test]
    fn marks_date_late_revisions_and_tell_how_far_the_backups_are_complete() {
        let (mut ledger, _) = resumed(&[]);
        for (revision, second) in [(10, 100), (15, 110), (15, 120), (20, 130)] {
            ledger.mark(revision, at(second), at(second + 1));
        }
        assert_eq!([11, 15, 16, 21].map(|revision| ledger.seen_at(revision, at(500))), [111, 111, 131, 500].map(at));
        assert_eq!(ledger.complete_until, Some(at(100)));
        ledger.add_segment(&segment(11, 17));
        assert_eq!(ledger.complete_until, Some(at(120)));
    }
}
