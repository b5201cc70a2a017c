//! Gardener's deltas become one segment. A delta is a JSON array of etcd's events, and then that array's SHA-256.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::hashed::{BUFFER_SIZE, HASH_SIZE};
use crate::segment::{Event, KeyValue, Revision, Writer};
use crate::{Epoch, Error, Result, SegmentName, snapshot};

/// Of one event's JSON, which is held in memory. etcd takes requests of 1.5 MiB by default.
const MAX_EVENT: usize = 64 << 20;
/// In place of the parser's own words, which quote the text.
const BAD_EVENT: Error = Error::Damaged("it holds something that is no event of etcd's, or one of more than 64 MiB");

#[derive(Deserialize)]
struct Element {
    #[serde(rename = "etcdEvent")]
    event: WireEvent,
}

/// Go leaves out the fields that are zero.
#[derive(Deserialize)]
struct WireEvent {
    #[serde(default, rename = "type")]
    kind: u8,
    kv: WirePair,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePair {
    key: String,
    create_revision: i64,
    mod_revision: i64,
    version: i64,
    value: String,
    lease: i64,
}

/// A delta's array, whose checksum has held.
pub struct Events(File);

impl Events {
    pub fn check(file: File) -> Result<Self> {
        let failed = Error::io("read a temporary file");
        let size = file.metadata().map_err(&failed)?.len();
        let (end, mut sum) = (size.checked_sub(HASH_SIZE as u64).ok_or(Error::Truncated)?, [0; HASH_SIZE]);
        file.read_exact_at(&mut sum, end).map_err(&failed)?;
        if snapshot::hash_file(&file, end, |_| Ok(()))? != sum {
            return Err(Error::Damaged("its checksum does not match"));
        }
        file.set_len(end).map_err(&failed)?;
        Ok(Self(file))
    }

    fn each(&self, visit: &mut dyn FnMut(WireEvent) -> Result<()>) -> Result<()> {
        let (allowance, mut failure) = (Cell::new(MAX_EVENT), None);
        (&self.0).rewind().map_err(Error::io("read a temporary file"))?;
        let text = BufReader::with_capacity(BUFFER_SIZE, Rationed { file: &self.0, allowance: &allowance });
        let mut parser = serde_json::Deserializer::from_reader(text);
        let parsed = parser.deserialize_seq(Each(&mut |event| {
            allowance.set(MAX_EVENT);
            failure = visit(event).err();
            failure.is_none()
        }));
        match (failure, parsed.and_then(|()| parser.end())) {
            (Some(error), _) => Err(error),
            (None, Err(error)) if error.is_io() => Err(Error::io("read a temporary file")(error.into())),
            (None, parsed) => parsed.map_err(|_| BAD_EVENT),
        }
    }
}

/// Ends when the allowance does.
struct Rationed<'a> {
    file: &'a File,
    allowance: &'a Cell<usize>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.allowance.get());
        self.file.read(&mut buffer[..most]).inspect(|count| self.allowance.update(|left| left - count))
    }
}

/// Goes through an array without holding it, while the function says so.
struct Each<'a>(&'a mut dyn FnMut(WireEvent) -> bool);

impl<'de> Visitor<'de> for Each<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(Element { event }) = elements.next_element()? {
            if !(self.0)(event) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

/// The revisions after a full snapshot, without a gap.
pub struct Log {
    file: File,
    writer: Writer<File>,
    reached: i64,
}

impl Log {
    pub fn new(file: File, after: i64) -> Result<Self> {
        let out = file.try_clone().map_err(Error::io("write a temporary file"))?;
        Ok(Self { file, writer: Writer::new(out, Epoch { number: 0, token: String::new() })?, reached: after })
    }

    pub fn reached(&self) -> i64 {
        self.reached
    }

    pub fn stored_size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(Error::io("read a temporary file"))?.len())
    }

    /// Takes the revisions that come next, whatever the delta's name says. Those after a gap are left out.
    pub fn append(&mut self, events: &Events) -> Result<()> {
        let (before, mut previous) = (self.reached, 1);
        events.each(&mut |WireEvent { kind, kv }| {
            let number = kv.mod_revision;
            if number < std::mem::replace(&mut previous, number) {
                return Err(Error::Damaged("its events are out of order"));
            }
            if number <= before || number - 1 > self.reached {
                return Ok(());
            }
            if number > self.reached {
                self.writer.revision(Revision { number, time: Timestamp::UNIX_EPOCH, term: 0 })?;
                self.reached = number;
            }
            let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| BAD_EVENT);
            let (key, value) = (&decode(&kv.key)?[..], &decode(&kv.value)?[..]);
            let WirePair { create_revision, mod_revision, version, lease, .. } = kv;
            self.writer.event(match kind {
                _ if key.is_empty() => return Err(BAD_EVENT),
                0 if version > 0 && (1..=number).contains(&create_revision) => {
                    Event::Put(KeyValue { key, create_revision, mod_revision, version, value, lease })
                }
                1 => Event::Delete { key },
                _ => return Err(BAD_EVENT),
            })
        })
    }

    /// `None` if it has no revision.
    pub fn finish(self) -> Result<Option<(SegmentName, File)>> {
        self.writer.name().is_some().then(|| self.writer.finish()).transpose()
    }
}
