//! The copy in a second bucket. It has the same layout, so that a new stack can take that bucket as its own.
//!
//! Deletions are not mirrored. The copy is pruned by what it holds itself, so losing the first bucket costs it nothing.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use berth_backup::{Epoch, Name, SegmentName, retention};
use berth_core::model::{Fault, FaultKind};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{Listing, Store, is_locked, key_of};

const SEGMENTS_AT_ONCE: usize = 2;

pub struct Mirror {
    from: Store,
    to: Store,
    epoch: Epoch,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the copy holds. `None` until it is known to be ours to write.
    copy: Option<Listing>,
    /// Every epoch that the first bucket has shown. Any other in the copy may be another cluster's.
    epochs: BTreeSet<Epoch>,
}

impl Mirror {
    /// `epoch` is that of the caller's member.
    pub fn new(from: Store, to: Store, epoch: Epoch) -> Self {
        Self { from, to, state: Mutex::new(State { copy: None, epochs: [epoch.clone()].into() }), epoch }
    }

    /// The newest revision of this epoch that the copy is known to restore.
    pub fn revision(&self) -> Option<i64> {
        let catalog = self.state().copy.as_ref()?.catalog();
        catalog.only(|epoch| *epoch == self.epoch).furthest().map(|chain| chain.point.revision)
    }

    /// Copies a new segment without a listing. False if that has to wait for `catch_up`.
    pub async fn follow(&self, segment: SegmentName, size: u64) -> Result<bool, Fault> {
        if self.state().copy.is_none() {
            return Ok(false);
        }
        self.copy(Name::Segment(segment), size).await
    }

    /// Copies all that is missing, the newest first.
    pub async fn catch_up(&self) -> Result<(), Fault> {
        let first = self.look().await?;
        let catalog = first.catalog();
        let (mut snapshots, floor) = (catalog.snapshots().rev(), catalog.snapshots().next_back());
        let (recent, old): (Vec<_>, Vec<_>) = catalog.segments().cloned().partition(|segment| {
            floor.is_none_or(|floor| segment.name.epoch == floor.name.epoch && segment.name.last > floor.name.lower)
        });
        // What is under an earlier key is left out, unless the newest chain needs it.
        let unless_locked = |result, is_old| match result {
            Err(fault) if is_old && is_locked(&fault) => Ok(false),
            result => result,
        };
        for (count, segments, is_old) in [(1, recent, false), (usize::MAX, old, true)] {
            for snapshot in Vec::from_iter(snapshots.by_ref().take(count)) {
                // The manifest comes last here too, so that half a snapshot never counts.
                if unless_locked(self.copy(snapshot.name.blob(), snapshot.size).await, is_old)? {
                    self.copy_listed(&first, snapshot.name.manifest()).await?;
                }
            }
            let copies = stream::iter(segments).map(|segment| self.copy(Name::Segment(segment.name), segment.size));
            let copies = copies.buffer_unordered(SEGMENTS_AT_ONCE).map(|result| unless_locked(result, is_old));
            copies.map_ok(drop).try_collect::<()>().await?;
        }
        let Some(proof) = catalog.proven() else { return Ok(()) };
        unless_locked(self.copy_listed(&first, Name::Proof(proof.clone())).await, true).map(drop)
    }

    /// Deletes what retention would, if the first bucket has it no longer. Ask [`Store::may_prune`] first.
    pub async fn prune(&self, first: &Listing, policy: &retention::Policy, now: Timestamp) -> Result<(), Fault> {
        let mut names = {
            let state = self.state();
            let Some(copy) = &state.copy else { return Ok(()) };
            retention::plan(&copy.catalog().only(|epoch| state.epochs.contains(epoch)), policy, now)
        };
        names.retain(|name| !first.has(name));
        self.to.delete(&names).await?;
        self.state().copy.iter_mut().for_each(|copy| names.iter().for_each(|name| copy.remove(name)));
        Ok(())
    }

    /// Lists both buckets, and returns the first's listing.
    async fn look(&self) -> Result<Listing, Fault> {
        let before = self.state().copy.clone().unwrap_or_default();
        let (first, mut copy) = futures::try_join!(self.from.listing(), self.to.listing())?;
        let mut state = self.state();
        let meanwhile = state.copy.take().unwrap_or_default().0.into_iter();
        copy.0.extend(meanwhile.filter(|(name, _)| !before.0.contains_key(name)));
        let (ours, theirs) = (first.catalog(), copy.catalog());
        state.epochs.extend(ours.epochs().cloned());
        // An epoch of ours that the first bucket has pruned ended before all that is left there.
        let began = ours.windows().iter().map(|window| window.from.time).min().unwrap_or(Timestamp::MAX);
        let windows = theirs.windows();
        let is_recent = |epoch: &Epoch| windows.iter().any(|it| it.to.epoch == *epoch && it.to.time > began);
        let is_rival = |epoch: &&Epoch| {
            **epoch != self.epoch
                && (epoch.number >= self.epoch.number || !state.epochs.contains(epoch) && is_recent(epoch))
        };
        if let Some(rival) = theirs.epochs().find(is_rival) {
            let detail = format!(
                "{} holds {rival}, so another cluster has been using it; set another backup.copy_prefix",
                self.to.url()
            );
            return Err(Fault::new(FaultKind::Refused, "copying the backups", detail));
        }
        state.copy = Some(copy);
        Ok(first)
    }

    async fn copy_listed(&self, first: &Listing, name: Name) -> Result<bool, Fault> {
        let size = first.0.get(&name.to_string()).copied().unwrap_or_default();
        self.copy(name, size).await
    }

    /// False if the first bucket has it no longer.
    async fn copy(&self, name: Name, size: u64) -> Result<bool, Fault> {
        if self.state().copy.as_ref().is_some_and(|copy| copy.has(&name)) {
            return Ok(true);
        }
        let key = key_of(&name);
        let copied = self.from.bucket.copy_object(&key, &self.to.bucket, &key).await?;
        self.state().copy.iter_mut().filter(|_| copied).for_each(|copy| copy.add(&name, size));
        Ok(copied)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
