//! The work on one source: its temporary files, the room for them, and its progress.

use std::cell::Cell;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read};
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, PermissionsExt};

use super::delta::Events;
use super::unpack::{Wanted, unpack};
use super::{Content, GUESSED_TTL, Object, Options, Refusal, Shelf, Snapshot, Stage};
use crate::database::Database;
use crate::fold::{Inputs, Place, fold_into};
use crate::hashed::HASH_SIZE;
use crate::{Error, History, Inspection, Progress, SegmentName, snapshot};

pub struct Workshop<'a> {
    shelf: &'a dyn Shelf,
    options: Options<'a>,
    tell: &'a dyn Fn(Stage, Progress),
    read: Cell<Progress>,
}

/// A database, unpacked, whose trailer has held and has been cut off.
pub struct Base<'a> {
    name: &'a str,
    file: File,
    size: u64,
    was_raw: bool,
    etcd: Option<(u32, u32)>,
    /// `None` for a storage format that is not known.
    pub inspection: Option<Inspection>,
}

impl Base<'_> {
    pub fn revision(&self) -> Result<i64, Refusal> {
        let database = Database::open(&self.file)?;
        database.check_storage()?;
        Ok(database.inspect()?.revision)
    }
}

impl<'a> Workshop<'a> {
    pub fn new(shelf: &'a dyn Shelf, options: Options<'a>, tell: &'a dyn Fn(Stage, Progress)) -> Self {
        Self { shelf, options, tell, read: Cell::new(Progress { done: 0, total: 0 }) }
    }

    pub fn until(&self) -> Option<i64> {
        self.options.until
    }

    /// Reading begins, of so many stored bytes.
    pub fn expect(&self, total: u64) {
        self.read.set(Progress { done: 0, total });
    }

    pub fn read_ahead(&self, object: &Object) {
        self.shelf.read_ahead(object);
    }

    pub fn new_file(&self) -> Result<File, Refusal> {
        let failed = Error::io("make a temporary file");
        let file = tempfile::tempfile_in(self.options.directory).map_err(&failed)?;
        file.set_permissions(Permissions::from_mode(0o600)).map_err(&failed)?;
        Ok(file)
    }

    /// It may take half of the room, since the folded file needs as much.
    pub fn base<'n>(&self, name: &'n str, parts: &[&Object]) -> Result<Base<'n>, Refusal> {
        let unpacked = self.unpack(parts, Wanted::Database, self.options.room / 2);
        unpacked.and_then(|file| Ok(examine(name, file)?)).map_err(|refusal| refusal.about(name))
    }

    pub fn delta(&self, parts: &[&Object], base: &Base, log_size: u64) -> Result<Events, Refusal> {
        let room = self.options.room.saturating_sub(base.size * 2).saturating_sub(log_size);
        Ok(Events::check(self.unpack(parts, Wanted::Delta, room)?)?)
    }

    /// This also checks every page that holds data, which is all the proof that a raw database can give.
    pub fn fold(&self, base: &Base, log: Option<(&SegmentName, &File)>) -> Result<Snapshot, Refusal> {
        let file = self.new_file()?;
        let made = self.fold_into(&file, base, log).and_then(|(size, content)| {
            let mut checksum = [0; HASH_SIZE];
            file.read_exact_at(&mut checksum, size - HASH_SIZE as u64).map_err(Error::io("read a temporary file"))?;
            Ok(Snapshot { file, size, checksum, content, etcd: base.etcd, was_raw: base.was_raw })
        });
        made.map_err(|error| Refusal::from(error).about(base.name))
    }

    fn fold_into(
        &self,
        out: &File,
        base: &Base,
        log: Option<(&SegmentName, &File)>,
    ) -> crate::Result<(u64, Option<Content>)> {
        let Options { until, directory, .. } = self.options;
        if base.inspection.is_none() && until.is_none() {
            return Ok((snapshot::from_database(&base.file, BufWriter::new(out))?, None));
        }
        let segments = Vec::from_iter(log.map(|(name, file)| (name, Place::Open(file))));
        let inputs = Inputs { snapshot: &base.file, segments: &segments, directory, default_ttl: GUESSED_TTL };
        let options = crate::Options { until, history: History::CompactAt(i64::MAX), drop_alarms: true };
        let (folded, guessed_leases) = fold_into(out, &inputs, &options, &mut |progress| {
            (self.tell)(Stage::Folding, progress);
            ControlFlow::Continue(())
        })?;
        let has_auth = base.inspection.as_ref().is_some_and(|it| it.has_auth);
        Ok((folded.size, Some(Content { revision: folded.revision, keys: folded.keys, has_auth, guessed_leases })))
    }

    fn unpack(&self, parts: &[&Object], wanted: Wanted, limit: u64) -> Result<File, Refusal> {
        let file = self.new_file()?;
        unpack(Joined { workshop: self, rest: parts, current: Box::new(io::empty()) }, wanted, limit, &file)?;
        Ok(file)
    }
}

fn examine(name: &str, file: File) -> crate::Result<Base<'_>> {
    let failed = Error::io("read a temporary file");
    let whole = file.metadata().map_err(&failed)?.len();
    snapshot::check_file(&file, |_| Ok(()))?;
    let size = whole - whole % snapshot::SECTOR;
    file.set_len(size).map_err(&failed)?;
    let database = Database::open(&file)?;
    let inspection = database.check_storage().is_ok().then(|| database.inspect()).transpose()?;
    let etcd = database.cluster_version()?.or(database.storage_version().ok().flatten());
    Ok(Base { name, file, size, was_raw: size == whole, etcd, inspection })
}

/// The parts of an object as one stream.
struct Joined<'a> {
    workshop: &'a Workshop<'a>,
    rest: &'a [&'a Object],
    current: Box<dyn Read + 'a>,
}

impl Read for Joined<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Workshop { shelf, tell, read, .. } = self.workshop;
        loop {
            let count = self.current.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                read.update(|Progress { done, total }| Progress { done: done + count as u64, total });
                tell(Stage::Reading, read.get());
                return Ok(count);
            }
            let Some(next) = self.rest.split_off_first() else { return Ok(0) };
            self.current = shelf.open(next)?;
        }
    }
}
