//! Verifying etcd's write-ahead log, which no shipped command does.
//!
//! A power loss may drop any sectors of the writes since the last sync, which nobody was promised; etcd cuts those
//! off. Such a tail is damage only where it can be shown to have been synced, since a false alarm on every member
//! would keep the cluster down.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::Trouble;
use super::frame::{Kind, Record, frame};
use crate::host::files;

const SECTOR: usize = 512;
/// etcd starts a new file after 64 MB.
const LARGEST_FILE: u64 = 1 << 30;

/// How far the intact log goes.
#[derive(Clone, Debug)]
pub struct Reach {
    /// Its files, in order.
    pub names: Vec<String>,
    /// Where the next frame would go in the last of them, and the CRC that it would continue.
    pub end: (usize, u32),
    /// The highest index of any entry or snapshot.
    pub last_index: u64,
    /// A raft snapshot was taken or received, so the log alone no longer rebuilds the database.
    pub has_snapshot: bool,
}

pub fn file_names(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = files::names(directory)?;
    names.retain(|name| name.ends_with(".wal"));
    Ok(names)
}

/// `visit` is shown each intact record.
pub fn verify(directory: &Path, mut visit: impl FnMut(&Record)) -> Result<Reach, Trouble> {
    let mut names = file_names(directory)?;
    // etcd ignores the files that are not named SEQUENCE-INDEX.wal.
    names.retain(|name| name.len() == 37 && name[..33].bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit()));
    if names.is_empty() {
        return Err(Trouble::Damage("the write-ahead log has no files".into()));
    }
    let mut reader = Reader::default();
    for (number, name) in names.iter().enumerate() {
        let (bytes, written) = load(&directory.join(name))?;
        let verified = reader.verify_file(&bytes, written, number + 1 == names.len(), &mut visit);
        verified.map_err(|what| Trouble::Damage(format!("the write-ahead log's file {name} {what}")))?;
    }
    Ok(reader.reach(names))
}

/// The content, and where its last written extent ends. Most of a young file is preallocated and need not be read.
fn load(path: &Path) -> io::Result<(Vec<u8>, usize)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > LARGEST_FILE {
        return Err(io::Error::other("a file of the write-ahead log is larger than any that etcd writes"));
    }
    // Reading ahead makes holes look like data, so all extents are found before any is read.
    let (mut extents, mut end) = (Vec::new(), 0);
    loop {
        let start = match lseek(&file, end, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start?,
        };
        end = lseek(&file, start, Whence::SeekHole)?;
        extents.push(start as usize..end as usize);
    }
    let mut bytes = vec![0; size.max(end as u64) as usize];
    for extent in extents {
        file.read_exact_at(&mut bytes[extent.clone()], extent.start as u64)?;
    }
    Ok((bytes, end as usize))
}

#[derive(Default)]
struct Reader {
    /// `None` before the first file, whose predecessors etcd may have purged.
    crc: Option<u32>,
    offset: usize,
    last_index: u64,
    commit: u64,
    first_snapshot: Option<u64>,
}

impl Reader {
    fn reach(&self, names: Vec<String>) -> Reach {
        // etcd ignores a snapshot that was written but never committed.
        let has_snapshot = self.first_snapshot.is_some_and(|index| index <= self.commit);
        Reach { names, end: (self.offset, self.crc.unwrap_or_default()), last_index: self.last_index, has_snapshot }
    }

    fn verify_file(
        &mut self,
        bytes: &[u8],
        written: usize,
        is_last: bool,
        visit: &mut impl FnMut(&Record),
    ) -> Result<(), String> {
        // etcd syncs these two records before the file gets its name.
        let first = Record::at(bytes, 0).filter(|record| record.kind == Kind::Crc);
        let first = first.filter(|first| Record::at(bytes, first.end).is_some_and(|next| next.kind == Kind::Metadata));
        let first = first.ok_or("is empty or has lost its header")?;
        if self.crc.is_some_and(|crc| crc != first.crc) {
            return Err("does not continue the file before it".into());
        }

        let (mut crc, mut offset) = (first.crc, first.end);
        while let Some(record) = Record::at(bytes, offset).filter(|record| record.follows(crc)) {
            self.note(&record);
            visit(&record);
            (crc, offset) = (record.crc, record.end);
        }
        (self.crc, self.offset) = (Some(crc), offset);

        if let Some((_, end)) = frame(bytes, offset)
            && !(is_last && is_torn(bytes, offset + 8, end))
        {
            return Err(format!("has a wrong checksum at byte {offset}"));
        }
        if was_synced_beyond(bytes, offset, written) {
            return Err(format!("has lost records at byte {offset}"));
        }
        Ok(())
    }

    fn note(&mut self, record: &Record) {
        match record.kind {
            Kind::Entry => self.last_index = self.last_index.max(record.number(3)),
            Kind::State => self.commit = record.number(3),
            Kind::Snapshot => {
                let index = record.number(1);
                self.last_index = self.last_index.max(index);
                self.first_snapshot = self.first_snapshot.or((index > 0).then_some(index));
            }
            Kind::Metadata | Kind::Crc => {}
        }
    }
}

fn is_zero(sector: &[u8]) -> bool {
    sector == &[0; SECTOR][..sector.len()]
}

/// etcd's own test: the record's share of some sector is all zeros.
fn is_torn(bytes: &[u8], start: usize, end: usize) -> bool {
    let (head, rest) = bytes[start..end].split_at((SECTOR - start % SECTOR).min(end - start));
    std::iter::once(head).chain(rest.chunks(SECTOR)).any(is_zero)
}

/// Whether the records after a gap show that the gap had been synced. etcd writes a batch of entries, then its state,
/// then syncs, and only then writes again. So an entry, a later state and anything after that make a proof.
fn was_synced_beyond(bytes: &[u8], gap: usize, written: usize) -> bool {
    let mut saw_entry = false;
    let mut offset = (gap + 8).next_multiple_of(8);
    while offset < written {
        if offset.is_multiple_of(SECTOR) && bytes.get(offset..offset + SECTOR).is_some_and(is_zero) {
            offset += SECTOR;
            continue;
        }
        // The CRC before the gap is lost, so a record is taken as real when the next one's CRC follows from it.
        let next = |record: &Record| Record::at(bytes, record.end).filter(|next| next.follows(record.crc));
        let Some(record) = Record::at(bytes, offset).filter(|record| next(record).is_some()) else {
            offset += 8;
            continue;
        };
        saw_entry |= record.kind == Kind::Entry;
        if record.kind == Kind::Snapshot || (record.kind == Kind::State && saw_entry) {
            return true;
        }
        offset = record.end;
    }
    false
}
