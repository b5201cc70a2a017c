//! The claimed volume's block device. Looking never changes a byte of it.

use std::path::PathBuf;
use std::sync::Arc;

use super::KeyFacts;
use crate::config::Filesystem;
use crate::etcd::EtcdVersion;
use crate::model::{BadDocument, Stamp, VolumeId};
use crate::record::Record;

/// A filesystem leaves an end of its device unused if that is too short for a group of blocks.
pub const UNUSABLE_TAIL: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Disk {
    /// No block device has the volume's ID, or no volume is in focus. `still_mounted`: something is left at the mount
    /// point, as after a forced detach. `others`: the IDs of the other EBS volumes that have a device here.
    Absent {
        still_mounted: bool,
        others: Vec<VolumeId>,
    },
    Unmounted {
        device: PathBuf,
        content: Content,
    },
    /// This very device is mounted at the mount point.
    Mounted(Mounted),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// It reads without error and shows no signature. It need not read as zeros.
    Blank,
    Unreadable {
        cause: String,
    },
    /// No signature at the front, but a backup superblock further in.
    Remnant,
    /// A partition table, or anything else that is neither ext4 nor xfs.
    Foreign {
        kind: String,
    },
    /// `labelled`: it has the label that Berth gives this cluster's volumes. The stamp was read without replaying the
    /// journal, so a recent one may be missing.
    Filesystem {
        kind: Filesystem,
        labelled: bool,
        stamp: StampFile,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum StampFile {
    Absent,
    Present(Arc<Stamp>),
    Unreadable(BadDocument),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mounted {
    pub stamp: StampFile,
    pub data: Data,
    /// etcd was started, and the agent has not stopped it or checked its data since.
    pub unclean: bool,
    /// The last record that a holder saw. Absent too if the copy cannot be decoded.
    pub record: Option<Arc<Record>>,
    pub keys: Option<KeyFacts>,
    /// The etcd binaries kept on the volume.
    pub binaries: Vec<EtcdVersion>,
    pub free_bytes: u64,
    /// How much of the device the filesystem spans, by its superblock.
    pub filesystem_bytes: u64,
    pub device_bytes: u64,
    /// The data directory has the file that a defragmentation writes. etcd deletes one that is left when it starts.
    pub defragmenting: bool,
}

/// etcd's data directory. Only a WAL makes a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Missing or empty.
    None,
    /// Files but no WAL: a failed join's leftovers, or damage.
    NoWal,
    Wal,
}

/// The result of a small write and fsync on the mounted volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskHealth {
    NotMounted,
    Sound,
    Full,
    /// It did not return within `disk.probe_deadline`.
    Stalled,
    Failing {
        cause: String,
    },
}
