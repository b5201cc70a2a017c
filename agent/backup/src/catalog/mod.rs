//! What a listing of `backups/` can restore, and from which objects. It reads none of them.

mod life;
mod point;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub(crate) use self::life::Life;
use self::point::next_second;
pub use self::point::{Chain, Listed, Point, Unrestorable, Window};
use crate::{Epoch, Name, ProofName, SegmentName, SnapshotName};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The oldest first. Each has a snapshot or a segment.
    pub(crate) lives: Vec<Life>,
    /// The oldest first.
    proofs: Vec<ProofName>,
    /// Blobs without a manifest, and manifests without a blob.
    pub(crate) orphans: Vec<Name>,
    /// The objects that have a note of their damage.
    damaged: Vec<Name>,
    foreign: Vec<String>,
}

impl Catalog {
    /// Takes each object's name, relative to `backups/`, and its size.
    pub fn new<S: AsRef<str>>(listing: impl IntoIterator<Item = (S, u64)>) -> Self {
        let (mut catalog, mut objects) = (Self::default(), BTreeMap::new());
        for (text, size) in listing {
            match Name::parse(text.as_ref()) {
                Some(name) => drop(objects.insert(name, size)),
                None => catalog.foreign.push(text.as_ref().to_owned()),
            }
        }
        let mut lives = BTreeMap::new();
        for (object, &size) in &objects {
            let life = lives.entry(object.epoch()).or_insert_with(|| Life::new(object.epoch().clone()));
            match object {
                Name::Manifest(name) if objects.contains_key(&name.blob()) => {}
                Name::Manifest(_) => catalog.orphans.push(object.clone()),
                Name::Blob(name) => match objects.get(&name.manifest()) {
                    None => catalog.orphans.push(object.clone()),
                    Some(1..) if size > 0 => life.snapshots.push(Listed { name: name.clone(), size }),
                    Some(_) => life.damaged_snapshots.push(name.clone()),
                },
                Name::Segment(name) if size > 0 => life.segments.push(Listed { name: name.clone(), size }),
                Name::Segment(name) => life.damaged_segments.push(name.clone()),
                Name::Proof(name) => catalog.proofs.push(name.clone()),
                Name::Damage(name) => catalog.damaged.push((**name).clone()),
            }
        }
        catalog.lives = lives.into_values().filter(|life| life.began().is_some()).collect();
        catalog.lives.iter_mut().for_each(Life::index);
        catalog.damaged.clone().iter().for_each(|name| catalog.exclude(name));
        // Time only decides between two tokens of one number, of which the earlier never served.
        catalog.lives.sort_by_cached_key(|life| (life.epoch.number, life.ended()));
        for next in 1..catalog.lives.len() {
            if let [earlier, life] = &mut catalog.lives[next - 1..=next] {
                life.follow(earlier);
            }
        }
        catalog.proofs.sort_by_key(|proof| (proof.snapshot.epoch.number, proof.revision, proof.time));
        catalog
    }

    /// Marks a snapshot (by either of its names) or a segment as damaged, so that chains go round it if they can.
    pub fn exclude(&mut self, name: &Name) {
        let Some(life) = self.lives.iter_mut().find(|life| life.epoch == *name.epoch()) else { return };
        match name {
            Name::Manifest(name) | Name::Blob(name) => {
                let found = life.snapshots.extract_if(.., |snapshot| snapshot.name == *name);
                life.damaged_snapshots.extend(found.map(|snapshot| snapshot.name));
            }
            Name::Segment(name) => {
                let found = life.segments.extract_if(.., |segment| segment.name == *name);
                life.damaged_segments.extend(found.map(|segment| segment.name));
            }
            Name::Proof(_) | Name::Damage(_) => {}
        }
        life.index();
    }

    /// The same, as if the other epochs had no backups.
    pub fn only(&self, keep: impl Fn(&Epoch) -> bool) -> Self {
        let mut catalog = self.clone();
        catalog.lives.retain(|life| keep(&life.epoch));
        catalog.proofs.retain(|proof| keep(&proof.snapshot.epoch));
        catalog.orphans.retain(|name| keep(name.epoch()));
        catalog.damaged.retain(|name| keep(name.epoch()));
        catalog
    }

    /// The same without the log, for a storage format that cannot be folded.
    pub fn snapshots_only(&self) -> Self {
        let mut catalog = self.clone();
        for life in &mut catalog.lives {
            life.segments.clear();
            life.damaged_segments.clear();
            life.index();
        }
        catalog.lives.retain(|life| life.began().is_some());
        catalog
    }

    /// These and all other lists have the oldest first.
    pub fn epochs(&self) -> impl DoubleEndedIterator<Item = &Epoch> {
        self.lives.iter().map(|life| &life.epoch)
    }

    pub fn snapshots(&self) -> impl DoubleEndedIterator<Item = &Listed<SnapshotName>> {
        self.lives.iter().flat_map(|life| &life.snapshots)
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Listed<SegmentName>> {
        self.lives.iter().flat_map(|life| &life.segments)
    }

    pub fn proofs(&self) -> &[ProofName] {
        &self.proofs
    }

    /// The newest proof whose chain is still whole.
    pub fn proven(&self) -> Option<&ProofName> {
        self.proofs.iter().rfind(|ProofName { snapshot, revision, .. }| {
            self.life(&snapshot.epoch).is_some_and(|life| {
                life.snapshots.iter().any(|listed| listed.name == *snapshot)
                    && *revision <= life.reach(snapshot.lower).max(snapshot.upper)
            })
        })
    }

    /// The objects that a note calls damaged. No chain uses them.
    pub fn damaged(&self) -> &[Name] {
        &self.damaged
    }

    /// The names that Berth did not write.
    pub fn foreign(&self) -> &[String] {
        &self.foreign
    }

    pub fn windows(&self) -> Vec<Window> {
        self.lives.iter().flat_map(Life::windows).collect()
    }

    /// No object of any epoch, usable or not, speaks of a higher revision. 0 if there is none.
    pub fn highest_revision(&self) -> i64 {
        let orphans = self.orphans.iter().filter_map(|name| match name {
            Name::Manifest(name) | Name::Blob(name) => Some(name),
            Name::Segment(_) | Name::Proof(_) | Name::Damage(_) => None,
        });
        let snapshots = self.lives.iter().flat_map(Life::all_snapshots).chain(orphans).map(|name| name.upper);
        let segments = self.lives.iter().flat_map(Life::all_segments).map(|name| name.last);
        snapshots.chain(segments).chain(self.proofs.iter().map(|proof| proof.revision)).max().unwrap_or(0)
    }

    /// The chain to the last revision that was backed up. It is an error if only an earlier one can be reached.
    pub fn newest(&self) -> Result<Chain, Unrestorable> {
        let chain = self.furthest().ok_or(Unrestorable::NoSnapshot)?;
        if self.is_newest(&chain.point.epoch, chain.point.revision) {
            return Ok(chain);
        }
        Err(Unrestorable::Gap { nearest: chain.point })
    }

    /// The chain to the last revision that can be reached, even if later ones are known.
    pub fn furthest(&self) -> Option<Chain> {
        self.lives.iter().rev().find_map(Life::furthest)
    }

    /// The chain to a revision, in the newest epoch that can restore it.
    pub fn to_revision(&self, revision: i64) -> Result<Chain, Unrestorable> {
        self.to_revision_as_of(revision, Timestamp::MAX)
    }

    /// The same from a snapshot that was taken by `time`, if there is one, and so with the users and roles of then.
    pub fn to_revision_as_of(&self, revision: i64, time: Timestamp) -> Result<Chain, Unrestorable> {
        let chain_in = |life: &Life| life.chain_to(revision, time).or_else(|| life.bridge_to(revision));
        if let Some(chain) = self.lives.iter().rev().find_map(chain_in) {
            return Ok(chain);
        }
        let holds = |life: &&Life| life.all_segments().any(|name| (name.first..=name.last).contains(&revision));
        if let Some(gap) = self.lives.iter().rfind(holds).and_then(|life| gap_before(life, revision)) {
            return Err(gap);
        }
        let nearest = self.nearest(|point| point.revision.abs_diff(revision))?;
        Err(Unrestorable::Revision { revision, nearest })
    }

    /// The segments that [`Self::to_time`] will ask about: one or none, unless some overlap.
    pub fn spanning(&self, time: Timestamp) -> Vec<&Listed<SegmentName>> {
        let Some(life) = self.life_at(time) else { return Vec::new() };
        let seen = life.seen_by(time);
        life.segments.iter().filter(|segment| segment.name.earliest <= time && segment.name.last > seen).collect()
    }

    /// The chain to the highest revision that had been seen at `time`.
    ///
    /// `last_seen` answers for a segment as [`crate::segment::last_seen_by`] does. An idle cluster writes no segments,
    /// so any time between the newest point and `now` leads to that point.
    pub fn to_time<E: From<Unrestorable>>(
        &self,
        time: Timestamp,
        now: Timestamp,
        mut last_seen: impl FnMut(&SegmentName) -> Result<i64, E>,
    ) -> Result<Chain, E> {
        let nearest = self.nearest(|point| point.time.as_millisecond().abs_diff(time.as_millisecond()))?;
        if time > next_second(now).max(nearest.second()) {
            return Err(Unrestorable::Future { time, nearest }.into());
        }
        let outside = Unrestorable::Time { time, nearest };
        let Some(life) = self.life_at(time) else { return Err(outside.into()) };
        let mut revision = life.seen_by(time);
        for segment in self.spanning(time) {
            revision = revision.max(last_seen(&segment.name)?);
        }
        // It is the state at that time only if the next revision is known to have come later.
        let holds_next = |name: &SegmentName| name.first <= revision + 1 && revision < name.last;
        let is_taken_over = |next: &Life| next.continues == Some(revision) && next.first_revision() == revision;
        let is_certain = life.reach(revision) > revision
            || life.damaged_segments.iter().any(|name| holds_next(name) && name.earliest > time)
            || life.newest_until(revision).is_some_and(|until| time <= next_second(until))
            || self.is_newest(&life.epoch, revision)
            || self.lives.iter().any(is_taken_over);
        match life.chain_to(revision, time) {
            Some(chain) if is_certain => {
                Ok(Chain { point: Point { time: chain.point.time.min(time), ..chain.point }, ..chain })
            }
            Some(_) => Err(outside.into()),
            None => Err(gap_before(life, revision).unwrap_or(outside).into()),
        }
    }

    /// The revisions after which the log of `epoch` can go on, the one that leaves no hole first. When etcd has
    /// compacted them all, or there is none, a full snapshot is needed.
    pub fn resume(&self, epoch: &Epoch) -> Vec<i64> {
        let Some(life) = self.life(epoch) else { return Vec::new() };
        let (windows, logged) = (life.windows(), life.all_segments().map(|name| name.last).max().unwrap_or(0));
        let current = windows.iter().rposition(|window| window.from.revision <= logged).unwrap_or(0);
        windows[current..].iter().map(|window| window.to.revision).collect()
    }

    pub(crate) fn life(&self, epoch: &Epoch) -> Option<&Life> {
        self.lives.iter().find(|life| life.epoch == *epoch)
    }

    fn life_at(&self, time: Timestamp) -> Option<&Life> {
        self.lives.iter().rfind(|life| life.began().is_some_and(|began| began <= time))
    }

    fn is_newest(&self, epoch: &Epoch, revision: i64) -> bool {
        self.lives.last().is_some_and(|life| life.epoch == *epoch && life.seen_by(Timestamp::MAX) <= revision)
    }

    fn nearest(&self, distance: impl Fn(&Point) -> u64) -> Result<Point, Unrestorable> {
        let ends = self.windows().into_iter().flat_map(|window| [window.from, window.to]);
        ends.min_by_key(distance).ok_or(Unrestorable::NoSnapshot)
    }
}

/// For a revision that the log has, but no chain leads to.
fn gap_before(life: &Life, revision: i64) -> Option<Unrestorable> {
    let window = life.windows().into_iter().rfind(|window| window.to.revision < revision)?;
    Some(Unrestorable::Gap { nearest: window.to })
}
