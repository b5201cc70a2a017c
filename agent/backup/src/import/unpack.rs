//! Undoes whatever compression the first bytes show, into a file of bounded size.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::{Refusal, lzw};
use crate::hashed::{BUFFER_SIZE, HashedReader};
use crate::snapshot::ZSTD_MAGIC;
use crate::{Error, bolt};

/// Enough to tell what it is.
const HEAD_SIZE: u64 = BUFFER_SIZE as u64;
/// LZW has no magic, so this much is decoded to see whether it makes sense.
const LZW_TRIAL: usize = 20;
const DELTA_MAGIC: &[u8] = b"[{";

/// What people are likely to bring by mistake: where its magic is, the magic, and what to say.
const OTHERS: [(usize, &[u8], &str); 6] = [
    (0, DELTA_MAGIC, "JSON, as a delta of Gardener's is; name the folder that has the whole chain"),
    (257, b"ustar", "a tar archive; unpack it first"),
    (0, b"PK\x03\x04", "a zip archive; unpack it first"),
    (0, b"\xfd7zXZ", "compressed with xz; unpack it first"),
    (0, b"BZh", "compressed with bzip2; unpack it first"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4; unpack it first"),
];

#[derive(Clone, Copy)]
pub enum Wanted {
    Database,
    Delta,
}

impl Wanted {
    /// So that the wrong file is refused before all of it is copied.
    fn check(self, head: &[u8]) -> Result<(), Refusal> {
        let has = |at: usize, magic| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
        match (self, OTHERS.iter().find(|(at, magic, _)| has(*at, magic))) {
            _ if head.is_empty() => Err(Error::Empty.into()),
            (Self::Delta, _) if has(0, DELTA_MAGIC) => Ok(()),
            (Self::Delta, _) => Err(Error::NotA("a delta").into()),
            (Self::Database, Some((.., what))) if !is_database(head) => Err(Refusal::Packed(what)),
            (Self::Database, _) if bolt::has_magic(head) => Ok(()),
            (Self::Database, _) => Err(Error::NotA("an etcd snapshot").into()),
        }
    }
}

/// By its first page alone, which no archive of one imitates.
fn is_database(head: &[u8]) -> bool {
    bolt::has_magic(&head[..head.len().min(LZW_TRIAL)])
}

/// Writes `limit` bytes at most. After an error, what `out` was given must be thrown away.
pub fn unpack(stored: impl Read, wanted: Wanted, limit: u64, mut out: impl Write) -> Result<(), Refusal> {
    let (mut stored, mut head) = (HashedReader::new(stored), Vec::new());
    stored.by_ref().take(HEAD_SIZE).read_to_end(&mut head).map_err(Error::io("read it"))?;
    let mut plain = decoder(&head, head.as_slice().chain(&mut stored)).map_err(Error::io("start zstd"))?;
    let (mut chunk, mut size) = (Vec::new(), 0);
    let error = loop {
        chunk.clear();
        if let Err(error) = plain.by_ref().take(HEAD_SIZE).read_to_end(&mut chunk) {
            break error;
        }
        if size == 0 {
            wanted.check(&chunk)?;
        }
        size += chunk.len() as u64;
        if chunk.is_empty() {
            return Ok(());
        } else if size > limit {
            return Err(Refusal::NoRoom);
        }
        out.write_all(&chunk).map_err(Error::io("write a temporary file"))?;
    };
    drop(plain);
    Err(stored.explain(error).into())
}

fn decoder<'a>(head: &[u8], stored: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match *head {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(stored)),
        _ if head.starts_with(&ZSTD_MAGIC) => Box::new(zstd::Decoder::with_buffer(stored)?),
        // A skippable frame, which pzstd begins with.
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(zstd::Decoder::with_buffer(stored)?),
        [0x78, flags, ..] if u16::from_be_bytes([0x78, flags]).is_multiple_of(31) => Box::new(ZlibDecoder::new(stored)),
        _ if is_lzw(head) => Box::new(lzw::Decoder::new(stored)),
        _ => Box::new(stored),
    })
}

fn is_lzw(head: &[u8]) -> bool {
    let mut trial = [0; LZW_TRIAL];
    lzw::Decoder::new(head).read_exact(&mut trial).is_ok() && (is_database(&trial) || trial.starts_with(DELTA_MAGIC))
}
