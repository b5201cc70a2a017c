//! Makes one ordinary snapshot of what another tool has left: a snapshot, a member's database, a folder of kops, or a
//! chain of Gardener's.
//!
//! A folder's layout is told by its names, and all else by content. The temporary files have no names, so nothing is
//! left of them however the process ends.

mod delta;
mod gardener;
mod layout;
mod lzw;
mod refusal;
mod unpack;
mod workshop;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use self::layout::{KopsBackup, Layout};
pub use self::refusal::Refusal;
use self::workshop::Workshop;
use crate::Progress;

/// In seconds, for a lease that only deltas name. Kubernetes gives its events as long, and its other keys less.
pub const GUESSED_TTL: i64 = 3600;

/// A file or an object. Its name is relative to the folder, with slashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub name: String,
    pub size: u64,
}

/// What the operator has named.
#[derive(Clone, Debug)]
pub enum Contents {
    File(Object),
    Folder(Vec<Object>),
}

/// Where the objects are read from.
pub trait Shelf {
    fn open(&self, object: &Object) -> io::Result<Box<dyn Read + '_>>;

    /// This one is likely to be opened soon. It may be named many times.
    fn read_ahead(&self, _object: &Object) {}
}

#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The revision to stop at, or `None` for all that there is.
    pub until: Option<i64>,
    /// For the temporary files, and how many bytes they may take there.
    pub directory: &'a Path,
    pub room: u64,
}

/// Reading begins again when a damaged backup is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Reading,
    Folding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    /// One of Gardener's full snapshots, named without its folder.
    FileOfChain,
    Kops,
    Gardener {
        deltas: u64,
    },
}

#[derive(Debug)]
pub struct Converted {
    pub snapshot: Snapshot,
    pub kind: Kind,
    /// The full snapshot or the database that was taken.
    pub name: String,
    /// Why no newer one was, and which deltas others made up for.
    pub passed_over: Vec<String>,
}

/// A plain snapshot with its trailer, compacted at its last revision.
#[derive(Debug)]
pub struct Snapshot {
    pub file: File,
    pub size: u64,
    /// Its trailer. The same source gives the same.
    pub checksum: [u8; 32],
    /// `None` for a storage format that is not known here. The database is then unchanged.
    pub content: Option<Content>,
    /// The major and minor version of the etcd that wrote it.
    pub etcd: Option<(u32, u32)>,
    /// It came without a trailer, as a member's own database does.
    pub was_raw: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub revision: i64,
    pub keys: u64,
    pub has_auth: bool,
    /// How many leases were given [`GUESSED_TTL`].
    pub guessed_leases: u64,
}

pub fn convert(
    shelf: &dyn Shelf,
    contents: &Contents,
    options: Options,
    progress: &dyn Fn(Stage, Progress),
) -> Result<Converted, Refusal> {
    let workshop = Workshop::new(shelf, options, progress);
    match contents {
        Contents::File(object) => from_file(&workshop, object).map_err(Refusal::without_name),
        Contents::Folder(objects) => match Layout::of(objects)? {
            Layout::File(object) => from_file(&workshop, object),
            Layout::Kops(backups) => from_kops(&workshop, &backups),
            Layout::Gardener(entries) => gardener::convert(&workshop, &entries),
        },
    }
}

fn from_file(workshop: &Workshop, object: &Object) -> Result<Converted, Refusal> {
    workshop.expect(object.size);
    let base = workshop.base(&object.name, &[object])?;
    let kind = if gardener::is_full_snapshot(&object.name) { Kind::FileOfChain } else { Kind::File };
    Ok(Converted { snapshot: workshop.fold(&base, None)?, kind, name: object.name.clone(), passed_over: Vec::new() })
}

/// `backups` have the oldest first.
fn from_kops(workshop: &Workshop, backups: &[KopsBackup]) -> Result<Converted, Refusal> {
    // Somebody who copies a backup by hand may leave its mark behind. The checksum still tells.
    let (is_any_marked, mut passed_over) = (backups.iter().any(|backup| backup.is_marked), Vec::new());
    for backup in backups.iter().rev() {
        let Some(data) = backup.data.filter(|_| backup.is_marked || !is_any_marked) else {
            passed_over.push(backup.flaw());
            continue;
        };
        match from_file(workshop, data) {
            Ok(converted) => return Ok(Converted { kind: Kind::Kops, passed_over, ..converted }),
            Err(refusal) => passed_over.push(refusal.into_damage()?),
        }
    }
    Err(Refusal::NoneWhole { passed_over })
}
