//! The catalog's answers.

use std::fmt::{self, Display, Formatter};

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use crate::{Epoch, SegmentName, SnapshotName};

/// An object of a listing, with its stored size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed<N> {
    pub name: N,
    pub size: u64,
}

/// A state that can be restored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub epoch: Epoch,
    pub revision: i64,
    /// The revision had been seen by then.
    pub time: Timestamp,
}

/// Every revision from one point to the other can be restored. A snapshot with no log after it is a window too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: Point,
    pub to: Point,
}

/// What to fold for a point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub snapshot: Listed<SnapshotName>,
    pub segments: Vec<Listed<SegmentName>>,
    /// For [`crate::Options::until`]. It is `None` for the newest point, as the snapshot may hold a little more.
    pub until: Option<i64>,
    pub point: Point,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unrestorable {
    #[error("there is no full snapshot to restore from")]
    NoSnapshot,
    #[error("a part of the log is missing or damaged; the last point that can be restored before it is {nearest}")]
    Gap { nearest: Point },
    #[error("no backup holds revision {revision}; the nearest point that can be restored is {nearest}")]
    Revision { revision: i64, nearest: Point },
    #[error("no backup holds the state at {time}; the nearest point that can be restored is {nearest}")]
    Time { time: Timestamp, nearest: Point },
    #[error("{time} is in the future; the nearest point that can be restored is {nearest}")]
    Future { time: Timestamp, nearest: Point },
}

impl Unrestorable {
    pub fn nearest(&self) -> Option<&Point> {
        match self {
            Self::NoSnapshot => None,
            Self::Gap { nearest }
            | Self::Revision { nearest, .. }
            | Self::Time { nearest, .. }
            | Self::Future { nearest, .. } => Some(nearest),
        }
    }
}

impl Point {
    /// The time to show people: a whole second that leads to this point, or just after it, when they type it.
    pub fn second(&self) -> Timestamp {
        next_second(self.time)
    }
}

pub(super) fn next_second(time: Timestamp) -> Timestamp {
    time.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil)).unwrap_or(time)
}

impl Display for Point {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "revision {} ({})", self.revision, self.second())
    }
}

impl Chain {
    /// How much there is to download.
    pub fn stored_size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).fold(self.snapshot.size, u64::saturating_add)
    }

    /// An estimate from above of the folded file with its history kept. `snapshot_size` is the manifest's.
    pub fn folded_size(&self, snapshot_size: u64) -> u64 {
        // An event gains a key and an element, and at worst its pages are half empty.
        let in_pages = |SegmentName { first, last, raw_size, .. }: &SegmentName| {
            (last - first + 1).cast_unsigned().saturating_mul(34).saturating_add(*raw_size).saturating_mul(2)
        };
        self.segments.iter().map(|segment| in_pages(&segment.name)).fold(snapshot_size, u64::saturating_add)
    }

    /// The disk that it takes to hold the decoded snapshot, the segments and the folded file at once.
    pub fn space_needed(&self, snapshot_size: u64) -> u64 {
        let segments = self.stored_size().saturating_sub(self.snapshot.size);
        snapshot_size.saturating_add(segments).saturating_add(self.folded_size(snapshot_size))
    }
}
