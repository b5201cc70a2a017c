//! A snapshot's history and the log after it, as one run of entries that can be read more than once.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use crate::database::{Database, KEYS, Position};
use crate::segment::{Event, Reader, Record, Revision};
use crate::{Error, Inspection, Result, SegmentName};

pub enum Item<'a> {
    /// An entry of the `key` bucket.
    Entry {
        at: Position,
        stored: &'a [u8],
    },
    Lease {
        id: i64,
        ttl: i64,
    },
}

/// Where a segment's bytes are.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// Opened only while it is read, since there may be thousands.
    Path(&'a Path),
    Open(&'a File),
}

pub type Segment<'a> = (&'a SegmentName, Place<'a>);

impl Place<'_> {
    fn open(self) -> io::Result<File> {
        match self {
            Self::Path(path) => File::open(path),
            Self::Open(mut file) => file.rewind().and_then(|()| file.try_clone()),
        }
    }
}

pub struct Source<'a> {
    database: &'a Database<'a>,
    /// In order. Each adds a revision, and leaves no gap.
    segments: Vec<Segment<'a>>,
    pub base: Inspection,
    pub last: i64,
}

impl<'a> Source<'a> {
    pub fn new(database: &'a Database, segments: &[Segment<'a>], until: Option<i64>) -> Result<Self> {
        let base = database.inspect()?;
        if segments.windows(2).any(|pair| pair[0].0.epoch != pair[1].0.epoch) {
            return Err(Error::Invalid("the segments are of different epochs"));
        }
        let last = until.unwrap_or_else(|| segments.iter().map(|(name, _)| name.last).fold(base.revision, i64::max));
        // A snapshot that is ahead of the revision wanted can be wound back, as far as it has history.
        let earliest = base.compacted.max(1);
        if last < earliest {
            return Err(Error::Compacted { wanted: last, earliest });
        }
        let (mut segments, mut reached) = (segments.to_vec(), base.revision);
        segments.sort_by_key(|(name, _)| (name.first, -name.last));
        segments.retain(|(name, _)| {
            let is_next = reached < last && (name.first..=name.last).contains(&(reached + 1));
            reached = if is_next { name.last } else { reached };
            is_next
        });
        if reached < last { Err(Error::Gap { reached }) } else { Ok(Self { database, segments, base, last }) }
    }

    /// Roughly how many bytes its entries have.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|(name, _)| name.raw_size).fold(self.base.size, u64::saturating_add)
    }

    /// Returns the last revision that it took from a segment.
    pub fn each(&self, visit: &mut dyn FnMut(Item) -> Result<()>) -> Result<Option<Revision>> {
        self.database.each(KEYS, |key, stored| {
            let at = Position::parse(key)?;
            if at.revision <= self.last { visit(Item::Entry { at, stored }) } else { Ok(()) }
        })?;
        let mut taken: Option<Revision> = None;
        for &(name, place) in &self.segments {
            let reader = place.open().map_err(Error::io("open it")).and_then(|file| Reader::new(file, name));
            let mut reader = reader.map_err(Error::in_segment(name))?;
            let wanted = taken.map_or(self.base.revision, |taken| taken.number) + 1..=self.last;
            let (mut revision, mut index) = (0, 0);
            // To its end even when the rest is not wanted, since its checksum is there.
            while let Some(record) = reader.read().map_err(Error::in_segment(name))? {
                match record {
                    Record::Revision(next) => {
                        (revision, index) = (next.number, 0);
                        taken = if wanted.contains(&revision) { Some(next) } else { taken };
                    }
                    Record::Event { event, stored } if wanted.contains(&revision) => {
                        let is_delete = matches!(event, Event::Delete { .. });
                        visit(Item::Entry { at: Position { revision, index, is_delete }, stored })?;
                        index += 1;
                    }
                    Record::Event { .. } => {}
                    Record::Lease { id, ttl } => visit(Item::Lease { id, ttl })?,
                }
            }
        }
        Ok(taken)
    }
}
