//! Why a source cannot be imported.

use std::io::ErrorKind;

use crate::Error;

/// How many names a message lists.
const SHOWN: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is an empty folder")]
    EmptyFolder,
    #[error("it holds no backup of kops or Gardener, and no data directory; name one of its files: {}", list(.0, ", "))]
    UnknownLayout(Vec<String>),
    #[error("it holds the data of more than one cluster; name one of these in it: {}", list(.0, ", "))]
    SeveralClusters(Vec<String>),
    #[error("it holds deltas, and no full snapshot that they could follow")]
    NoFullSnapshot,
    #[error("its earliest full snapshot is of revision {earliest}")]
    TooEarly { earliest: i64 },
    #[error("none of its backups can be used: {}", list(passed_over, "; "))]
    NoneWhole { passed_over: Vec<String> },
    #[error(
        "{}{}it lacks revision {}; the last that can be reached is {reached}",
        list(passed_over, "; "),
        if passed_over.is_empty() { "" } else { "; so " },
        reached + 1
    )]
    Gap { reached: i64, passed_over: Vec<String> },
    #[error("it is {0}")]
    Packed(&'static str),
    #[error("unpacked, it is too large for the room that there is")]
    NoRoom,
    #[error("cannot use {name}")]
    Object { name: String, source: Box<Refusal> },
    /// Its checksum holds, and its events make no sense.
    #[error("cannot use the delta {name}")]
    Delta { name: String, source: Error },
    #[error(transparent)]
    Data(Error),
}

fn list(items: &[String], separator: &str) -> String {
    let shown = items[..items.len().min(SHOWN)].join(separator);
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Gap { reached } => Self::Gap { reached, passed_over: Vec::new() },
            Error::Io { source, .. } if matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Self::NoRoom
            }
            error => Self::Data(error),
        }
    }
}

impl Refusal {
    /// Names the object, if it is to blame.
    pub(super) fn about(self, name: &str) -> Self {
        match self {
            Self::Data(_) | Self::Packed(_) => Self::Object { name: name.to_owned(), source: Box::new(self) },
            other => other,
        }
    }

    pub(super) fn in_delta(name: &str, error: Error) -> Self {
        match error.into() {
            Self::Data(source) => Self::Delta { name: name.to_owned(), source },
            other => other,
        }
    }

    pub(super) fn without_name(self) -> Self {
        if let Self::Object { source, .. } = self { *source } else { self }
    }

    /// Its words, if another backup may do better. A read that failed is no reason to settle for an older one.
    pub(super) fn into_damage(self) -> Result<String, Self> {
        let is_damage = |cause: &Self| match cause {
            Self::Data(error) => error.is_damage() || matches!(error, Error::Compacted { .. }),
            other => matches!(other, Self::Packed(_)),
        };
        match self {
            Self::Object { name, source } if is_damage(&source) => Ok(format!("cannot use {name}: {source}")),
            other => Err(other),
        }
    }
}
