//! The files on the mounted volume. Every call here may block for ever, so each runs on a worker.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{Stamp, Stored};
use berth_core::observe::{Data, DiskHealth, KeyFacts, Mounted, StampFile};
use berth_core::record::Record;
use berth_core::step::Done;

use super::DeviceNumber;
use super::aside::{self, ASIDE};
use super::growth::{self, Extent};
use crate::host::{Owner, data, files, programs};
use crate::pki::Authorities;

pub const STAMP: &str = "stamp.json";
pub const DATA: &str = "data";
const RECORD: &str = "record.json";
const KEYS: &str = "keys";
const AUTHORITIES: &str = "keys/authorities.json";
const BIN: &str = "bin";
const UNCLEAN: &str = "unclean";
const PROBE: &str = "probe";
/// Space that is given up when the disk is full, so that the agent's own small writes still succeed.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;
/// Root can write where etcd no longer can, so a probe that succeeds does not show that there is room.
const FULL_BELOW: u64 = 4 << 20;

pub fn decode_stamp(bytes: Option<&[u8]>) -> StampFile {
    match bytes.map(Stamp::decode) {
        None => StampFile::Absent,
        Some(Ok(stamp)) => StampFile::Present(Arc::new(stamp)),
        Some(Err(bad)) => StampFile::Unreadable(bad),
    }
}

/// Where one version's programs are, from the volume's root.
pub fn programs_of(version: EtcdVersion) -> PathBuf {
    Path::new(BIN).join(version.to_string())
}

/// The last CAs read, with the file that they came from: parsing them is the dearest part of a look.
pub type KnownKeys = Option<(Vec<u8>, Option<KeyFacts>)>;

/// Paths lead through the open root directory, so no write can land on the root disk after an unmount.
pub struct Volume {
    root: File,
    pub device: DeviceNumber,
}

impl Volume {
    pub fn open(point: &Path, device: DeviceNumber) -> Result<Self> {
        let root = File::open(point).with_context(|| format!("opening {}", point.display()))?;
        ensure!(root.metadata()?.dev() == device.0, "the volume is no longer mounted at {}", point.display());
        Ok(Self { root, device })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        files::path_of(&self.root).join(name)
    }

    pub fn describe(&self, device: &Path, known: &mut KnownKeys) -> Result<Mounted> {
        let keys = self.read_keys()?;
        if keys.as_ref() != known.as_ref().map(|(bytes, _)| bytes) {
            *known = keys.map(|bytes| {
                let facts = Authorities::decode(&bytes).ok().map(|authorities| authorities.facts());
                (bytes, facts)
            });
        }
        let Extent { filesystem_bytes, device_bytes } = self.extent(device)?;
        Ok(Mounted {
            stamp: decode_stamp(self.read(STAMP)?.as_deref()),
            data: self.data()?,
            unclean: self.path(UNCLEAN).try_exists()?,
            record: self.read(RECORD)?.and_then(|bytes| Record::decode(&bytes).ok()).map(Arc::new),
            keys: known.as_ref().and_then(|(_, facts)| facts.clone()),
            binaries: self.versions()?,
            free_bytes: self.free_bytes()?,
            filesystem_bytes,
            device_bytes,
            defragmenting: data::has_defragmentation_file(&self.path(DATA)),
        })
    }

    /// A device that no longer answers must not hide the rest of a look. It passes for one with nothing to grow into.
    fn extent(&self, device: &Path) -> io::Result<Extent> {
        Extent::of_mounted(&self.root, device).or_else(|_| {
            let space = nix::sys::statvfs::fstatvfs(&self.root)?;
            let bytes = space.blocks().saturating_mul(space.fragment_size());
            Ok(Extent { filesystem_bytes: bytes, device_bytes: bytes })
        })
    }

    /// `point` is where it is mounted.
    pub fn grow(&self, device: &Path, point: &Path) -> Result<Done> {
        let before = Extent::of_mounted(&self.root, device)?;
        if !before.can_grow() {
            return Ok(Done::NothingToDo);
        }
        let grow = || growth::grow_mounted(&self.root, device, point);
        // xfs needs a few free blocks to take in new ones.
        if self.free_bytes()? < FULL_BELOW {
            grow().or_else(|_| files::remove(&self.path(RESERVE)).map_err(Into::into).and_then(|()| grow()))?;
        } else {
            grow()?;
        }
        ensure!(Extent::of_mounted(&self.root, device)? != before, "it is as large as it was");
        Ok(Done::Plain)
    }

    pub fn data(&self) -> Result<Data> {
        data::presence(&self.path(DATA)).context("listing etcd's data directory")
    }

    fn versions(&self) -> Result<Vec<EtcdVersion>> {
        let names = files::names(&self.path(BIN)).context("listing etcd's programs")?;
        let mut versions: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
        versions.retain(|version| self.has_programs(*version));
        versions.sort();
        Ok(versions)
    }

    pub fn has_programs(&self, version: EtcdVersion) -> bool {
        self.path(programs_of(version)).join(programs::SERVER).is_file()
    }

    /// What etcd may still use.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let space = nix::sys::statvfs::fstatvfs(&self.root)?;
        Ok(space.blocks_available().saturating_mul(space.fragment_size()))
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        files::read(&self.path(name)).with_context(|| format!("reading {name}"))
    }

    pub fn read_keys(&self) -> Result<Option<Vec<u8>>> {
        self.read(AUTHORITIES)
    }

    pub fn write_keys(&self, bytes: &[u8]) -> Result<()> {
        self.even_if_full(|| {
            files::ensure_directory(&self.path(KEYS), 0o700)?;
            files::replace(&self.path(AUTHORITIES), bytes, 0o600)
        })
    }

    pub fn write_stamp(&self, stamp: &Stamp) -> Result<()> {
        self.even_if_full(|| files::replace(&self.path(STAMP), &stamp.encode(), 0o644))?;
        // On ext4 this writes it in place as well, where a look that does not replay the journal finds it.
        Ok(nix::unistd::syncfs(&self.root)?)
    }

    pub fn save_record(&self, record: &Record) -> Result<()> {
        self.even_if_full(|| files::replace(&self.path(RECORD), &record.encode(), 0o600))
    }

    /// `fill` makes the directory that it is given, whole or not at all.
    pub fn keep_programs(&self, version: EtcdVersion, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Done> {
        if self.has_programs(version) {
            return Ok(Done::NothingToDo);
        }
        files::ensure_directory(&self.path(BIN), 0o755)?;
        fill(&self.path(programs_of(version)))?;
        Ok(Done::Plain)
    }

    pub fn set_data_aside(&self) -> Result<Done> {
        if self.data()? == Data::None {
            return Ok(Done::NothingToDo);
        }
        // Only for the room, so a failure is no reason to stop.
        let _ = data::remove_temporary_files(&self.path(DATA));
        let target = aside::next_name(&self.path(ASIDE), jiff::Timestamp::now())?;
        self.even_if_full(|| {
            files::ensure_directory(&self.path(ASIDE), 0o700)?;
            fs::rename(self.path(DATA), &target)
        })?;
        if let Err(error) = self.even_if_full(|| aside::mark(&target)) {
            tracing::warn!("the data that was set aside will stay until somebody deletes it: {error:#}");
        }
        files::sync_parent(&target)?;
        self.root.sync_all()?;
        self.mark_clean()?;
        Ok(Done::Plain)
    }

    /// Makes sure that etcd's user has a data directory, and owns all that is in it.
    pub fn give_data_to(&self, owner: Owner) -> Result<()> {
        let data = self.path(DATA);
        ensure!(!data.is_symlink(), "`{DATA}` on the volume is a link; put the directory itself there");
        self.even_if_full(|| files::ensure_directory(&data, 0o700))?;
        owner.adopt(&data).context("changing the owner of etcd's data")
    }

    pub fn mark_unclean(&self) -> Result<()> {
        self.even_if_full(|| {
            File::create(self.path(UNCLEAN))?;
            self.root.sync_all()
        })
    }

    pub fn mark_clean(&self) -> Result<()> {
        Ok(files::remove(&self.path(UNCLEAN))?)
    }

    fn even_if_full(&self, change: impl Fn() -> io::Result<()>) -> Result<()> {
        match change() {
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                files::remove(&self.path(RESERVE))?;
                change().context("the volume is full")
            }
            result => Ok(result?),
        }
    }

    pub fn probe(&self) -> DiskHealth {
        match self.write_probe().and_then(|()| self.free_bytes()) {
            Ok(free) if free < FULL_BELOW => DiskHealth::Full,
            Ok(_) => {
                if let Err(error) = self.keep_reserve() {
                    tracing::debug!("reserving space on the volume failed: {error}");
                }
                DiskHealth::Sound
            }
            Err(error) if error.kind() == ErrorKind::StorageFull => DiskHealth::Full,
            Err(error) => DiskHealth::Failing { cause: error.to_string() },
        }
    }

    fn write_probe(&self) -> io::Result<()> {
        let file = self.open_in_place(PROBE)?;
        file.write_all_at(&[b'\n'; 512], 0)?;
        file.sync_data()
    }

    fn keep_reserve(&self) -> io::Result<()> {
        let file = self.open_in_place(RESERVE)?;
        if file.metadata()?.len() < RESERVE_BYTES {
            nix::fcntl::posix_fallocate(&file, 0, RESERVE_BYTES as _)?;
        }
        Ok(())
    }

    fn open_in_place(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        options.open(self.path(name))
    }
}
