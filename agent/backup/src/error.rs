use std::io;

use crate::SegmentName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The caller adds the name of the file or object, except for a segment among several.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}")]
    Io { action: &'static str, source: io::Error },
    #[error("it is empty")]
    Empty,
    #[error("it is not {0}")]
    NotA(&'static str),
    #[error("it is cut short")]
    Truncated,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it lacks the checksum that ends a snapshot; save one with `etcdctl snapshot save`, not by copying a file")]
    NoTrailer,
    #[error("it is a {what} of format {found}, which this release of Berth does not know; use a newer one")]
    UnknownFormat { what: &'static str, found: u64 },
    #[error("etcd's storage version {0} is not known to this release of Berth; only a full snapshot can be restored")]
    UnknownStorage(String),
    #[error("the log lacks revision {}; the last that can be reached is {reached}", reached + 1)]
    Gap { reached: i64 },
    #[error("the snapshot no longer holds revision {wanted}; the earliest that it can give is {earliest}")]
    Compacted { wanted: i64, earliest: i64 },
    /// The caller asked for something that makes no sense.
    #[error("{0}")]
    Invalid(&'static str),
    #[error("it was cancelled")]
    Cancelled,
    #[error("in the segment {name}")]
    InSegment { name: Box<SegmentName>, source: Box<Error> },
}

impl Error {
    /// Whether the bytes themselves are at fault, so that trying again is useless and another source may do better.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Empty | Self::NotA(_) | Self::Truncated | Self::Damaged(_) | Self::NoTrailer => true,
            Self::InSegment { source, .. } => source.is_damage(),
            _ => false,
        }
    }

    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { action, source }
    }

    pub(crate) fn in_segment(name: &SegmentName) -> impl Fn(Self) -> Self {
        |source| Self::InSegment { name: Box::new(name.clone()), source: Box::new(source) }
    }
}
