//! Merging and pruning. `berth_backup` decides what, and names only objects that Berth wrote.

use berth_backup::merge::{self, Merger};
use berth_backup::{Catalog, Listed, Name, SegmentName, retention};
use berth_core::model::{Epoch, Fault, Identity};
use berth_core::observe::BucketRecord;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::thread::{self, Priority};
use super::{Damage, Listing, Store, StoreError, backup_epoch, is_locked, key_of};

const CALLS_AT_ONCE: usize = 8;

impl Listing {
    pub fn catalog_without(&self, damaged: &[Damage]) -> Catalog {
        let mut catalog = self.catalog();
        damaged.iter().for_each(|damage| catalog.exclude(&damage.name));
        catalog
    }
}

impl Store {
    /// Whether the agent of a member of this epoch may delete backups now. A request may be reading any of them.
    pub async fn may_prune(&self, listing: &Listing, identity: &Identity, epoch: &Epoch) -> Result<bool, Fault> {
        let BucketRecord::Present { record, .. } = self.bucket.record().await? else { return Ok(false) };
        let is_current = (&record.identity, &record.epoch) == (identity, epoch) && record.request.is_none();
        Ok(is_current && listing.catalog().epochs().next_back() == Some(&backup_epoch(epoch)))
    }

    /// Stores merged segments, and returns how many sources it leaves to `prune`. Adds to `damaged` what it finds.
    pub async fn merge(
        &self,
        listing: &mut Listing,
        damaged: &mut Vec<Damage>,
        policy: &merge::Policy,
        now: Timestamp,
    ) -> Result<usize, StoreError> {
        let mut merged = 0;
        for group in merge::plan(&listing.catalog_without(damaged), policy, now) {
            match self.merge_group(&group).await {
                Ok((name, size)) => {
                    listing.add(&Name::Segment(name), size);
                    merged += group.len();
                }
                Err(StoreError::Damaged(damage)) => damaged.push(*damage),
                Err(StoreError::Gone(name)) => listing.remove(&name),
                Err(StoreError::Fault(fault)) if is_locked(&fault) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(merged)
    }

    /// Ask `may_prune` first.
    pub async fn prune(
        &self,
        listing: &mut Listing,
        damaged: &[Damage],
        policy: &retention::Policy,
        now: Timestamp,
    ) -> Result<usize, Fault> {
        let names = retention::plan(&listing.catalog_without(damaged), policy, now);
        self.delete(&names).await?;
        names.iter().for_each(|name| listing.remove(name));
        Ok(names.len())
    }

    /// In order, except among segments.
    pub(super) async fn delete(&self, names: &[Name]) -> Result<(), Fault> {
        for batch in names.chunk_by(|a, b| matches!((a, b), (Name::Segment(_), Name::Segment(_)))) {
            let keys = stream::iter(Vec::from_iter(batch.iter().map(key_of)));
            let deletes = keys.map(|key| async move { self.bucket.delete_one(&key).await });
            deletes.buffer_unordered(CALLS_AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    /// In memory, which the policy's `max_size` bounds.
    async fn merge_group(&self, group: &[Listed<SegmentName>]) -> Result<(SegmentName, u64), StoreError> {
        let fetch = |Listed { name, size }: Listed<SegmentName>| async move {
            let download = self.open(&Name::Segment(name.clone())).await?;
            Ok::<_, StoreError>((name, download.whole(size.try_into().unwrap_or(usize::MAX)).await?))
        };
        let sources: Vec<_> = stream::iter(group.to_vec()).map(fetch).buffered(CALLS_AT_ONCE).try_collect().await?;
        let first = group[0].name.clone();
        let (name, bytes) = thread::spawn(Priority::Low, move || {
            let merged = Merger::new(Vec::new(), first.epoch.clone()).and_then(|merger| {
                sources.into_iter().try_fold(merger, |merger, (name, bytes)| merger.add(&bytes[..], &name))?.finish()
            });
            merged.map_err(|error| StoreError::reading(&Name::Segment(first), error))
        })
        .await?;
        let size = bytes.len() as u64;
        self.put_segment(&name, bytes).await?;
        Ok((name, size))
    }
}
