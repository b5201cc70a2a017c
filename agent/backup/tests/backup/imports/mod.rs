//! What other tools leave, made into a snapshot.

mod chains;
mod files;
mod mutants;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use berth_backup::import::{Contents, Converted, Kind, Object, Options, Refusal, Shelf, convert};

use crate::foreign::*;
use crate::support::{Samples, scratch, told};

/// An object with these bytes cannot be opened.
const UNREADABLE: &[u8] = b"unreadable";
const ROOM: u64 = 1 << 30;

struct Memory<'a>(&'a Files);

impl Shelf for Memory<'_> {
    fn open(&self, object: &Object) -> io::Result<Box<dyn Read + '_>> {
        match &self.0[&object.name][..] {
            UNREADABLE => Err(io::ErrorKind::PermissionDenied.into()),
            bytes => Ok(Box::new(bytes)),
        }
    }
}

/// A file without a name stands for one that is named by itself.
fn import_within(files: &Files, until: Option<i64>, room: u64) -> Result<Converted, Refusal> {
    let objects = Vec::from_iter(files.iter().map(|(name, it)| Object { name: name.clone(), size: it.len() as u64 }));
    let contents = if files.contains_key("") { Contents::File(objects[0].clone()) } else { Contents::Folder(objects) };
    let directory = scratch();
    let is_empty = || assert!(directory.path().read_dir().unwrap().next().is_none());
    let options = Options { until, directory: directory.path(), room };
    let converted = convert(&Memory(files), &contents, options, &|_, _| is_empty())?;
    let about = converted.snapshot.file.metadata().unwrap();
    assert_eq!((about.mode() & 0o777, about.nlink(), about.len()), (0o600, 0, converted.snapshot.size));
    Ok(converted)
}

fn import(files: &Files) -> Result<Converted, Refusal> {
    import_within(files, None, ROOM)
}

fn alone(bytes: &[u8]) -> Files {
    Files::from([(String::new(), bytes.to_vec())])
}

fn bytes_of(converted: &Converted) -> Vec<u8> {
    let mut bytes = vec![0; converted.snapshot.size as usize];
    converted.snapshot.file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn revision_of(converted: &Converted) -> i64 {
    converted.snapshot.content.unwrap().revision
}

#[track_caller]
fn refused(result: Result<Converted, Refusal>, words: &str) {
    let text = told(&result.unwrap_err());
    assert!(text.contains(words) && !text.contains("secret"), "{text}");
}

/// A snapshot of etcd 3.5, and its revision.
fn sample() -> (Vec<u8>, i64) {
    let snapshot = Samples::open().snapshot();
    let revision = revision_of(&import(&alone(&snapshot)).unwrap());
    (snapshot, revision)
}

fn flipped(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    bytes
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// As Go writes it. Its older releases do not begin with a clear code.
fn lzw(bytes: &[u8], begins_clear: bool) -> Vec<u8> {
    let (mut codes, mut table, mut highest) = (Vec::new(), HashMap::new(), 257_u32);
    let width = |highest: u32| highest.ilog2() + 1;
    codes.extend(begins_clear.then_some((256, 9)));
    let mut code = u32::from(bytes[0]);
    for byte in bytes[1..].iter().map(Some).chain([None]) {
        if let Some(longer) = table.get(&(code, byte)) {
            code = *longer;
            continue;
        }
        codes.push((code, width(highest)));
        highest += 1;
        if highest == 4095 {
            codes.push((256, 12));
            (table, highest) = (HashMap::new(), 257);
        } else {
            table.insert((code, byte), highest);
        }
        code = byte.map_or(257, |byte| u32::from(*byte));
    }
    codes.push((code, width(highest)));
    let bits = Vec::from_iter(codes.into_iter().flat_map(|(code, width)| (0..width).map(move |bit| code >> bit & 1)));
    bits.chunks(8).map(|byte| byte.iter().rfold(0, |sum, bit| sum << 1 | *bit as u8)).collect()
}

type Packer = fn(&[u8]) -> Vec<u8>;

/// With Gardener's suffix for each. It has no zstd.
const PACKERS: [(&str, Packer); 6] = [
    ("", <[u8]>::to_vec),
    (".gz", gzip),
    (".zlib", zlib),
    (".Z", |bytes| lzw(bytes, true)),
    (".Z", |bytes| lzw(bytes, false)),
    ("", |bytes| zstd::bulk::compress(bytes, 1).unwrap()),
];
