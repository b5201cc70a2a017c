//! The records of etcd's write-ahead log.
//!
//! A file is a row of frames: a length of eight bytes, a protobuf record, and padding to a multiple of eight. Each
//! record carries the CRC of all records' data so far.

use prost::encoding::{bytes, uint32, uint64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Metadata = 1,
    Entry,
    State,
    Crc,
    Snapshot,
}

pub struct Record<'a> {
    pub kind: Kind,
    pub crc: u32,
    pub data: &'a [u8],
    /// Where the next frame starts.
    pub end: usize,
}

impl<'a> Record<'a> {
    pub fn at(bytes: &'a [u8], offset: usize) -> Option<Self> {
        let (length, end) = frame(bytes, offset)?;
        let (mut kind, mut crc, mut data) = (0, 0, &[][..]);
        let mut rest = &bytes[offset + 8..][..length];
        while !rest.is_empty() {
            match field(&mut rest)? {
                (1, Value::Number(number)) => kind = number,
                (2, Value::Number(number)) => crc = number as u32,
                (3, Value::Bytes(bytes)) => data = bytes,
                _ => return None,
            }
        }
        let kinds = [Kind::Metadata, Kind::Entry, Kind::State, Kind::Crc, Kind::Snapshot];
        Some(Self { kind: *kinds.get((kind as usize).checked_sub(1)?)?, crc, data, end })
    }

    pub fn follows(&self, crc: u32) -> bool {
        crc32c::crc32c_append(crc, self.data) == self.crc
    }

    /// A numeric field of the message in `data`.
    pub fn number(&self, wanted: u64) -> u64 {
        let mut rest = self.data;
        let found = std::iter::from_fn(|| field(&mut rest)).find(|(tag, _)| *tag == wanted);
        if let Some((_, Value::Number(number))) = found { number } else { 0 }
    }
}

/// The record's length and the frame's end, unless the length is zero or leads out of the file.
pub fn frame(bytes: &[u8], offset: usize) -> Option<(usize, usize)> {
    let header = u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?);
    let length = (header & (u64::MAX >> 8)) as usize;
    let padding = if header >> 63 == 1 { (header >> 56) as usize & 7 } else { 0 };
    let end = offset + 8 + length + padding;
    (header != 0 && end <= bytes.len()).then_some((length, end))
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

fn field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let (key, number) = (varint(rest)?, varint(rest)?);
    match key & 7 {
        0 => Some((key >> 3, Value::Number(number))),
        2 => Some((key >> 3, Value::Bytes(rest.split_off(..number as usize)?))),
        _ => None,
    }
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Adds a frame after those whose data has this CRC, and gives the next.
pub fn append(file: &mut Vec<u8>, crc: u32, kind: Kind, data: Vec<u8>) -> u32 {
    let (crc, mut record) = (crc32c::crc32c_append(crc, &data), Vec::new());
    uint64::encode(1, &(kind as u64), &mut record);
    uint32::encode(2, &crc, &mut record);
    bytes::encode(3, &data, &mut record);
    let padding = record.len().next_multiple_of(8) - record.len();
    let mark = if padding == 0 { 0 } else { (0x80 | padding as u64) << 56 };
    file.extend((record.len() as u64 | mark).to_le_bytes());
    file.extend(record);
    file.resize(file.len() + padding, 0);
    crc
}
