//! A full snapshot as a stream: etcd's database, then its SHA-256 (the trailer). It is stored as one zstd frame.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::bolt::{self, Meta};
use crate::hashed::{BUFFER_SIZE, HASH_SIZE, HashedReader, HashedWriter, Sha256};
use crate::{Error, Result};

/// The fastest: this runs beside etcd's leader.
const LEVEL: i32 = 1;
pub(crate) const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// etcd knows that a file has a trailer by what is left over from a multiple of this.
pub const SECTOR: u64 = 512;
/// Enough for both meta pages at the usual page size.
const HEAD_SIZE: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// Uncompressed, with the trailer.
    pub size: u64,
    pub stored_size: u64,
    /// Of the stored bytes, in hexadecimal.
    pub sha256: String,
}

/// Compresses etcd's Snapshot stream, piece by piece.
pub struct Encoder {
    checker: Checker,
    zstd: zstd::Encoder<'static, HashedWriter<Vec<u8>>>,
}

impl Encoder {
    pub fn new() -> Result<Self> {
        let mut zstd = zstd::Encoder::new(HashedWriter::new(Vec::new()), LEVEL).map_err(Error::io("start zstd"))?;
        zstd.include_checksum(true).map_err(Error::io("start zstd"))?;
        Ok(Self { checker: Checker::new(), zstd })
    }

    /// Returns the compressed bytes that are ready, which are often none.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<u8>> {
        self.checker.push(chunk)?;
        self.zstd.write_all(chunk).map_err(Error::io("compress the snapshot"))?;
        Ok(std::mem::take(&mut self.zstd.get_mut().inner))
    }

    /// Returns the last compressed bytes, unless the stream was not a whole snapshot.
    pub fn finish(self) -> Result<(Vec<u8>, Digest)> {
        let size = self.checker.finish()?;
        let out = self.zstd.finish().map_err(Error::io("compress the snapshot"))?;
        Ok((out.inner, Digest { size, stored_size: out.size, sha256: hex::encode(out.hash.sum()) }))
    }
}

/// Decompresses a stored snapshot, and checks it against its trailer and its manifest's digest.
/// After an error, what `out` was given must be thrown away.
pub fn decode(stored: impl Read, digest: &Digest, out: impl Write) -> Result<()> {
    let mut stored = HashedReader::new(stored);
    if unpack(&mut stored, digest.size, out)? != digest.size || hex::encode(stored.hash.sum()) != digest.sha256 {
        return Err(MISMATCH);
    }
    Ok(())
}

/// Checks a snapshot that has no manifest, plain or compressed with zstd. Writes it to `out` plain, and returns that
/// size. After an error, what `out` was given must be thrown away.
pub fn import(file: impl Read, out: impl Write) -> Result<u64> {
    unpack(&mut HashedReader::new(file), u64::MAX, out)
}

/// Makes a snapshot of a stopped member's `member/snap/db`. Returns its size.
pub fn from_database(database: &File, mut out: impl Write) -> Result<u64> {
    let size = bolt::Database::open(database)?.size();
    let write = Error::io("write the snapshot");
    let sum = hash_file(database, size, |chunk| out.write_all(chunk).map_err(&write))?;
    out.write_all(&sum).and_then(|()| out.flush()).map_err(&write)?;
    Ok(size + HASH_SIZE as u64)
}

const MISMATCH: Error = Error::Damaged("it is not the snapshot that its manifest describes");
const BAD_TRAILER: Error = Error::Damaged("its checksum does not match");

fn unpack(source: &mut HashedReader<impl Read>, limit: u64, mut out: impl Write) -> Result<u64> {
    let mut magic = Vec::new();
    source.take(4).read_to_end(&mut magic).map_err(Error::io("read it"))?;
    let (mut checker, mut buffer) = (Checker::new(), vec![0; BUFFER_SIZE]);
    let mut plain = decompressed(magic == ZSTD_MAGIC, magic.as_slice().chain(&mut *source))?;
    let ended = loop {
        let chunk = match plain.read(&mut buffer) {
            Ok(0) => break Ok(()),
            Ok(count) => &buffer[..count],
            Err(error) => break Err(error),
        };
        checker.push(chunk)?;
        if checker.size > limit {
            return Err(MISMATCH);
        }
        out.write_all(chunk).map_err(Error::io("write the snapshot"))?;
    };
    drop(plain);
    ended.map_err(|error| source.explain(error))?;
    out.flush().map_err(Error::io("write the snapshot"))?;
    checker.finish()
}

fn decompressed<'a>(is_zstd: bool, source: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    if is_zstd {
        return Ok(Box::new(zstd::Decoder::with_buffer(source).map_err(Error::io("start zstd"))?));
    }
    Ok(Box::new(source))
}

/// The SHA-256 of a file's first `size` bytes, which `seen` is shown on the way.
pub(crate) fn hash_file(file: &File, size: u64, mut seen: impl FnMut(&[u8]) -> Result<()>) -> Result<[u8; HASH_SIZE]> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; BUFFER_SIZE]);
    for at in (0..size).step_by(BUFFER_SIZE) {
        let chunk = &mut buffer[..(size - at).min(BUFFER_SIZE as u64) as usize];
        file.read_exact_at(chunk, at).map_err(read_failed)?;
        hash.update(chunk);
        seen(chunk)?;
    }
    Ok(hash.sum())
}

/// Checks a file's trailer. A member's own database has none, and passes.
pub(crate) fn check_file(file: &File, seen: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let size = file.metadata().map_err(read_failed)?.len();
    match (size % SECTOR) as usize {
        0 => Ok(()),
        HASH_SIZE => {
            let (end, mut trailer) = (size - HASH_SIZE as u64, [0; HASH_SIZE]);
            file.read_exact_at(&mut trailer, end).map_err(read_failed)?;
            if hash_file(file, end, seen)? == trailer { Ok(()) } else { Err(BAD_TRAILER) }
        }
        _ => Err(Error::Truncated),
    }
}

fn read_failed(error: io::Error) -> Error {
    Error::io("read the snapshot")(error)
}

/// Judges a stream, holding back the bytes that may turn out to be its trailer.
struct Checker {
    head: Vec<u8>,
    tail: Vec<u8>,
    hash: Sha256,
    size: u64,
}

impl Checker {
    fn new() -> Self {
        Self { head: Vec::new(), tail: Vec::new(), hash: Sha256::new(), size: 0 }
    }

    fn push(&mut self, chunk: &[u8]) -> Result<()> {
        if self.head.len() < HEAD_SIZE {
            self.head.extend_from_slice(&chunk[..chunk.len().min(HEAD_SIZE - self.head.len())]);
            if self.head.len() == HEAD_SIZE {
                self.meta()?;
            }
        }
        let (body, tail) = chunk.split_at(chunk.len().saturating_sub(HASH_SIZE));
        let released = (self.tail.len() + tail.len()).saturating_sub(HASH_SIZE);
        self.hash.update(self.tail.drain(..released).as_slice());
        self.hash.update(body);
        self.tail.extend_from_slice(tail);
        self.size += chunk.len() as u64;
        Ok(())
    }

    fn meta(&self) -> Result<Meta> {
        Meta::parse(&self.head).map_err(|error| match self.head.get(HEAD_SIZE / 2..).map(Meta::parse) {
            Some(Ok(_)) => Error::Damaged("its first page is not valid"),
            _ => error,
        })
    }

    fn finish(self) -> Result<u64> {
        let database = self.meta()?.size();
        match (self.size % SECTOR) as usize {
            _ if self.size < database => Err(Error::Truncated),
            0 => Err(Error::NoTrailer),
            HASH_SIZE if self.hash.sum() == self.tail[..] => Ok(self.size),
            1..HASH_SIZE => Err(Error::Truncated),
            _ => Err(BAD_TRAILER),
        }
    }
}
