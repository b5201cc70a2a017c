//! etcd's `mvccpb.KeyValue`, read and written in place: folding looks at millions and needs no copy of their values.

use prost::encoding::{decode_varint, encode_varint};

use crate::{Error, Result};

const VARINT: u64 = 0;
const BYTES: u64 = 2;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct KeyValue<'a> {
    pub key: &'a [u8],
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub value: &'a [u8],
    pub lease: i64,
}

impl<'a> KeyValue<'a> {
    /// Byte for byte as etcd does, which HashKV depends on: fields in order, and none that is zero or empty.
    pub(crate) fn encode(&self, into: &mut Vec<u8>) {
        put_bytes(1, self.key, into);
        put_number(2, self.create_revision, into);
        put_number(3, self.mod_revision, into);
        put_number(4, self.version, into);
        put_bytes(5, self.value, into);
        put_number(6, self.lease, into);
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self> {
        Self::try_decode(bytes).ok_or(Error::Damaged("it holds an entry that is none of etcd's"))
    }

    fn try_decode(mut bytes: &'a [u8]) -> Option<Self> {
        let mut found = Self::default();
        while !bytes.is_empty() {
            let (tag, number) = (decode_varint(&mut bytes).ok()?, decode_varint(&mut bytes).ok()?);
            let text = match tag & 7 {
                VARINT => &[],
                BYTES => bytes.split_off(..usize::try_from(number).ok()?)?,
                _ => return None,
            };
            match (tag >> 3, tag & 7) {
                (1, BYTES) => found.key = text,
                (2, VARINT) => found.create_revision = number.cast_signed(),
                (3, VARINT) => found.mod_revision = number.cast_signed(),
                (4, VARINT) => found.version = number.cast_signed(),
                (5, BYTES) => found.value = text,
                (6, VARINT) => found.lease = number.cast_signed(),
                (0..=6, _) => return None,
                _ => {}
            }
        }
        Some(found)
    }
}

fn put_number(field: u64, number: i64, into: &mut Vec<u8>) {
    if number != 0 {
        encode_varint(field << 3 | VARINT, into);
        encode_varint(number.cast_unsigned(), into);
    }
}

fn put_bytes(field: u64, bytes: &[u8], into: &mut Vec<u8>) {
    if !bytes.is_empty() {
        encode_varint(field << 3 | BYTES, into);
        encode_varint(bytes.len() as u64, into);
        into.extend_from_slice(bytes);
    }
}
