//! From the point that somebody wants to the chain that leads there.

use std::collections::BTreeMap;

use berth_backup::{Catalog, Chain, Epoch, Manifest, Name, Point, SegmentName, Unrestorable, segment};
use berth_core::model::BackupPoint;
use berth_core::observe::NewestBackup;
use jiff::Timestamp;

use super::thread::{Priority, read_on_thread};
use super::{Damage, Store, StoreError};

/// How often to list again when objects go between a listing and their reading.
const LISTINGS_MAX: u32 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// The last revision that was backed up, and no earlier one.
    Newest,
    /// The last that can be reached.
    Furthest,
    Time(Timestamp),
    /// In the latest epoch that has it.
    Revision(i64),
    Point(Epoch, i64),
    /// With the users and roles of that time.
    PointAsOf(Epoch, i64, Timestamp),
}

/// The furthest point, as far as its last segment and its manifest have been checked.
#[derive(Clone, Debug)]
pub struct Newest {
    pub point: Point,
    /// Raft's, when that revision was seen.
    pub term: u64,
    pub manifest: Manifest,
}

impl From<&Newest> for NewestBackup {
    fn from(Newest { point, term, .. }: &Newest) -> Self {
        let (epoch, revision) = (super::record_epoch(&point.epoch), point.revision);
        Self { point: BackupPoint { epoch, revision, as_of: None }, term: *term, time: point.second() }
    }
}

/// A listing, and what reading has taught about it.
pub(super) struct Search<'a> {
    store: &'a Store,
    pub catalog: Catalog,
    pub damaged: Vec<Damage>,
    excluded: Vec<Name>,
    listings: u32,
}

impl<'a> Search<'a> {
    pub fn new(store: &'a Store, catalog: Catalog) -> Self {
        Self { store, catalog, damaged: Vec::new(), excluded: Vec::new(), listings: 1 }
    }

    pub fn exclude(&mut self, name: Name) {
        self.catalog.exclude(&name);
        self.excluded.push(name);
    }

    /// `Ok` if another try may do better.
    pub async fn learn(&mut self, error: StoreError) -> Result<(), StoreError> {
        match error {
            StoreError::Damaged(damage) => {
                self.exclude(damage.name.clone());
                self.damaged.push(*damage);
                Ok(())
            }
            StoreError::Gone(_) if self.listings < LISTINGS_MAX => self.list_again().await,
            // A merge between two pages of a listing looks like a gap.
            StoreError::Unrestorable { why, .. } if matches!(*why, Unrestorable::Gap { .. }) && self.listings == 1 => {
                self.list_again().await
            }
            StoreError::Unrestorable { why, .. } => {
                Err(StoreError::Unrestorable { why, damaged: std::mem::take(&mut self.damaged) })
            }
            _ => Err(error),
        }
    }

    async fn list_again(&mut self) -> Result<(), StoreError> {
        (self.catalog, self.listings) = (self.store.catalog().await?, self.listings + 1);
        self.excluded.iter().for_each(|name| self.catalog.exclude(name));
        Ok(())
    }

    pub async fn chain(&mut self, wanted: &Wanted) -> Result<Chain, StoreError> {
        loop {
            match self.store.chain_in(&self.catalog, wanted).await {
                Ok(chain) => return Ok(chain),
                Err(error) => self.learn(error).await?,
            }
        }
    }
}

impl Store {
    /// It reads a manifest or a segment at most. `catalog` saves the first listing.
    pub async fn resolve(&self, catalog: &Catalog, wanted: &Wanted) -> Result<Chain, StoreError> {
        let mut search = Search::new(self, catalog.clone());
        loop {
            let chain = search.chain(wanted).await?;
            if matches!(wanted, Wanted::Newest | Wanted::Furthest) && self.has_unusable_log(&chain).await {
                search.catalog = search.catalog.snapshots_only();
                continue;
            }
            match self.with_own_time(chain).await {
                Ok(chain) => return Ok(chain),
                Err(error) => search.learn(error).await?,
            }
        }
    }

    /// A manifest that cannot be read is left to whoever needs the snapshot.
    async fn has_unusable_log(&self, chain: &Chain) -> bool {
        !chain.segments.is_empty()
            && self.manifest(&chain.snapshot.name).await.is_ok_and(|manifest| !manifest.may_be_foldable())
    }

    /// A name tells only when its segment's last revision was seen, which may be minutes after the point.
    async fn with_own_time(&self, mut chain: Chain) -> Result<Chain, StoreError> {
        let wanted = chain.point.revision;
        let Some(last) = chain.segments.last().filter(|last| last.name.last > wanted) else { return Ok(chain) };
        let (segment, name) = (last.name.clone(), Name::Segment(last.name.clone()));
        let download = self.open(&name).await?;
        let read = move |bytes| segment::find(bytes, &segment, wanted).map_err(|it| StoreError::reading(&name, it));
        chain.point.time = read_on_thread(Priority::Usual, download, drop, read).await?.time;
        Ok(chain)
    }

    /// `None` if nothing can be restored.
    pub async fn newest(&self, catalog: &Catalog) -> Result<Option<Newest>, StoreError> {
        let mut search = Search::new(self, catalog.clone());
        while let Some(chain) = search.catalog.furthest() {
            match self.end_of(chain).await {
                Ok(newest)
                    if newest.point.revision > newest.manifest.snapshot.lower && !newest.manifest.may_be_foldable() =>
                {
                    search.catalog = search.catalog.snapshots_only();
                }
                Ok(newest) => return Ok(Some(newest)),
                Err(error) => search.learn(error).await?,
            }
        }
        Ok(None)
    }

    async fn end_of(&self, chain: Chain) -> Result<Newest, StoreError> {
        let manifest = self.manifest(&chain.snapshot.name).await?;
        let term = match chain.segments.last() {
            Some(last) => self.last_seen_by(&last.name, last.name.latest).await?.term,
            None => manifest.term,
        };
        Ok(Newest { point: chain.point, term, manifest })
    }

    async fn chain_in(&self, catalog: &Catalog, wanted: &Wanted) -> Result<Chain, StoreError> {
        Ok(match wanted {
            Wanted::Newest => catalog.newest()?,
            Wanted::Furthest => catalog.furthest().ok_or(Unrestorable::NoSnapshot)?,
            Wanted::Revision(revision) => catalog.to_revision(*revision)?,
            Wanted::Point(epoch, revision) => catalog.only(|other| other == epoch).to_revision(*revision)?,
            Wanted::PointAsOf(epoch, revision, time) => {
                catalog.only(|other| other == epoch).to_revision_as_of(*revision, *time)?
            }
            Wanted::Time(time) => {
                let mut seen = BTreeMap::new();
                for segment in catalog.spanning(*time) {
                    seen.insert(&segment.name, self.last_seen_by(&segment.name, *time).await?.number);
                }
                catalog.to_time(*time, Timestamp::now(), |name| Ok::<_, StoreError>(seen[name]))?
            }
        })
    }

    async fn last_seen_by(&self, segment: &SegmentName, time: Timestamp) -> Result<segment::Revision, StoreError> {
        let (segment, name) = (segment.clone(), Name::Segment(segment.clone()));
        let download = self.open(&name).await?;
        let read =
            move |bytes| segment::last_seen_by(bytes, &segment, time).map_err(|it| StoreError::reading(&name, it));
        read_on_thread(Priority::Usual, download, drop, read).await
    }
}
