//! Why a backup cannot be read, and whether that may pass.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use berth_backup::{Error, Name, Unrestorable};
use berth_core::config::format_size;
use berth_core::model::{Fault, FaultKind};

/// An object that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub name: Name,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// `damaged` is what was found on the way there.
    #[error("{}{why}", String::from_iter(damaged.iter().map(|damage| format!("{damage}; "))))]
    Unrestorable { why: Box<Unrestorable>, damaged: Vec<Damage> },
    #[error("{0}")]
    Damaged(Box<Damage>),
    #[error("this needs up to {} in {}, which has {} free", format_size(*needed), directory.display(), format_size(*free))]
    NoRoom { directory: PathBuf, needed: u64, free: u64 },
    /// Any other reason that trying again does not change.
    #[error("{0}")]
    Refused(String),
    /// It was merged or pruned since it was listed.
    #[error("{0} is no longer in the bucket")]
    Gone(Box<Name>),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl StoreError {
    /// `Some` if it may pass. Every other error is a refusal for good.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Fault(fault) => Some(fault.clone()),
            Self::Gone(_) => Some(Fault::new(FaultKind::Conflict, "reading the backups", self.to_string())),
            _ => None,
        }
    }

    /// `name` takes the blame, unless the error names a segment itself.
    pub(super) fn reading(name: &Name, error: Error) -> Self {
        match error {
            Error::InSegment { name, source } => Self::reading(&Name::Segment(*name), *source),
            Error::UnknownFormat { .. } | Error::Gap { .. } => Self::damaged(name, &error),
            _ if error.is_damage() => Self::damaged(name, &error),
            _ => Self::about(name, error),
        }
    }

    pub(super) fn about(what: impl fmt::Display, error: Error) -> Self {
        match error {
            Error::Io { action, source } => {
                Fault::new(FaultKind::Host, format!("handling {what}"), format!("cannot {action}: {source}")).into()
            }
            _ => Self::Refused(format!("cannot use {what}: {error}")),
        }
    }

    pub(super) fn damaged(name: &Name, cause: impl fmt::Display) -> Self {
        Self::Damaged(Box::new(Damage { name: name.clone(), cause: cause.to_string() }))
    }

    pub(super) fn on_disk(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self + use<> {
        let action = format!("{action} {}", path.display());
        move |error| Fault::new(FaultKind::Host, &action, error.to_string()).into()
    }
}

/// Whether an object is there and may not be read, as after a change of `backup.kms_key`. That is no damage.
pub fn is_locked(fault: &Fault) -> bool {
    fault.action == "s3:GetObject" && (fault.kind == FaultKind::Denied || fault.detail.contains("KMS."))
}

impl From<Unrestorable> for StoreError {
    fn from(why: Unrestorable) -> Self {
        Self::Unrestorable { why: Box::new(why), damaged: Vec::new() }
    }
}

/// For a caller that tries again whatever the cause.
impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        error.fault().unwrap_or_else(|| Self::new(FaultKind::Refused, "using the backups", error.to_string()))
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use {}: {}", self.name, self.cause)
    }
}
