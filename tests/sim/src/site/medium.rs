//! What is on a volume.

use std::sync::Arc;

use berth_core::check::{Holds, Owner};
use berth_core::config::Filesystem;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{BerthName, Staged, Stamp, VolumeId};
use berth_core::observe::{Content, Data, KeyFacts, Mounted, StampFile};
use berth_core::record::Record;

use crate::etcd::{EntryId, WalId};

#[derive(Clone, Debug)]
pub struct Medium {
    pub volume: VolumeId,
    pub berth: BerthName,
    pub surface: Surface,
    pub owner: Owner,
    pub from_snapshot: bool,
    /// The data directory that it came with.
    pub copied_wal: Option<WalId>,
    pub gone: bool,
    pub unreadable: bool,
    pub stalled: bool,
    pub full: bool,
}

#[derive(Clone, Debug)]
pub enum Surface {
    Blank,
    Foreign,
    Filesystem(Box<Files>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    Sound,
    /// The first superblock is missing. `mkfs` writes it last.
    Headless,
    Unmountable,
}

#[derive(Clone, Debug)]
pub struct Files {
    pub kind: Filesystem,
    pub structure: Structure,
    pub labelled: bool,
    pub stamp: Option<Arc<Stamp>>,
    /// What a reader finds who does not replay the journal. It catches up at an unmount.
    pub checkpointed_stamp: Option<Arc<Stamp>>,
    pub wal: Option<WalId>,
    /// The data directory has files, whether or not a WAL is among them.
    pub has_data: bool,
    pub has_data_aside: bool,
    pub unclean: bool,
    pub record: Option<Arc<Record>>,
    pub keys: Option<KeyFacts>,
    pub binaries: Vec<EtcdVersion>,
    pub stage: Stage,
    /// The file that a defragmentation writes is there.
    pub defragmenting: bool,
}

/// The folder for the first member of a new epoch.
#[derive(Clone, Debug)]
pub enum Stage {
    Absent,
    Partial,
    Ready(Box<Prepared>),
}

#[derive(Clone, Debug)]
pub struct Prepared {
    pub note: Staged,
    /// Absent once it has been moved into place.
    pub wal: Option<WalId>,
    /// The log whose writes it has. Absent for an import.
    pub source: Option<EntryId>,
}

impl Files {
    pub fn set_data_aside(&mut self) {
        self.has_data_aside |= self.wal.is_some();
        (self.wal, self.has_data, self.unclean, self.defragmenting) = (None, false, false, false);
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        if let Stage::Ready(prepared) = &self.stage { Some(prepared) } else { None }
    }

    pub fn new(kind: Filesystem, structure: Structure) -> Self {
        Self {
            kind,
            structure,
            labelled: true,
            stamp: None,
            checkpointed_stamp: None,
            wal: None,
            has_data: false,
            has_data_aside: false,
            unclean: false,
            record: None,
            keys: None,
            binaries: Vec::new(),
            stage: Stage::Absent,
            defragmenting: false,
        }
    }
}

fn stamp_file(stamp: &Option<Arc<Stamp>>) -> StampFile {
    stamp.clone().map_or(StampFile::Absent, StampFile::Present)
}

impl Medium {
    pub fn blank(volume: VolumeId, berth: BerthName) -> Self {
        Self {
            volume,
            berth,
            surface: Surface::Blank,
            owner: Owner::ThisCluster,
            from_snapshot: false,
            copied_wal: None,
            gone: false,
            unreadable: false,
            stalled: false,
            full: false,
        }
    }

    pub fn stamp(&self) -> Option<&Arc<Stamp>> {
        self.files()?.stamp.as_ref()
    }

    pub fn files(&self) -> Option<&Files> {
        match &self.surface {
            Surface::Filesystem(files) => Some(files),
            Surface::Blank | Surface::Foreign => None,
        }
    }

    pub fn files_mut(&mut self) -> Option<&mut Files> {
        match &mut self.surface {
            Surface::Filesystem(files) => Some(files),
            Surface::Blank | Surface::Foreign => None,
        }
    }

    pub fn is_mountable(&self) -> bool {
        !self.gone && self.files().is_some_and(|files| files.structure == Structure::Sound)
    }

    /// The data directory that a member could run on: neither a copy nor out of reach for good.
    pub fn own_wal(&self) -> Option<WalId> {
        let wal = self.files()?.wal.filter(|wal| self.copied_wal != Some(*wal));
        wal.filter(|_| self.is_mountable() && self.owner == Owner::ThisCluster)
    }

    /// That, and the one that is staged beside it.
    pub fn usable_wals(&self) -> impl Iterator<Item = WalId> {
        let staged = self.files().and_then(Files::prepared).and_then(|prepared| prepared.wal);
        self.own_wal().into_iter().chain(staged.filter(|_| self.is_mountable()))
    }

    pub fn holds(&self) -> Holds {
        match self.files() {
            _ if self.owner == Owner::Stranger => Holds::SomebodyElsesData,
            Some(files) if files.has_data || files.has_data_aside => Holds::EtcdData,
            _ => Holds::Nothing,
        }
    }

    /// As a probe of the unmounted device finds it.
    pub fn content(&self) -> Content {
        match &self.surface {
            _ if self.unreadable => Content::Unreadable { cause: "input/output error".into() },
            Surface::Blank => Content::Blank,
            Surface::Foreign => Content::Foreign { kind: "gpt".into() },
            Surface::Filesystem(files) if files.structure == Structure::Headless => Content::Remnant,
            Surface::Filesystem(files) => Content::Filesystem {
                kind: files.kind,
                labelled: files.labelled,
                stamp: stamp_file(if files.structure == Structure::Sound { &files.checkpointed_stamp } else { &None }),
            },
        }
    }

    pub fn as_mounted(&self) -> Option<Mounted> {
        let files = self.files()?;
        Some(Mounted {
            stamp: stamp_file(&files.stamp),
            data: match files.wal {
                Some(_) => Data::Wal,
                None if files.has_data => Data::NoWal,
                None => Data::None,
            },
            unclean: files.unclean,
            record: files.record.clone(),
            keys: files.keys.clone(),
            binaries: files.binaries.clone(),
            free_bytes: if self.full { 0 } else { 19 << 30 },
            filesystem_bytes: 20 << 30,
            device_bytes: 20 << 30,
            defragmenting: files.defragmenting,
        })
    }
}
