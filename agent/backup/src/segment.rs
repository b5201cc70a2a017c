//! A segment: the events of a run of revisions, when each was seen, and the TTLs of the leases that they name.
//!
//! It is a magic, a format number, one zstd frame of records, and the SHA-256 of all that. A record is a kind, a
//! length and a body. Each event has a record of its own, so a huge revision needs no huge buffer.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use jiff::Timestamp;

use crate::hashed::{BUFFER_SIZE, HASH_SIZE, HashedReader, HashedWriter};
pub use crate::key_value::KeyValue;
use crate::name::{MAX_REVISION, to_millisecond};
use crate::{Epoch, Error, Result, SegmentName};

const MAGIC: &[u8; 8] = b"BERTHSEG";
const FORMAT: u32 = 1;
/// The fastest of the usual levels: merging runs beside etcd's leader.
const LEVEL: i32 = 1;
/// It finds repeats, and leaves the other bytes as they are.
const QUICK_LEVEL: i32 = -1;
/// 8 MiB, where these levels use half of one.
const MAX_WINDOW_LOG: u32 = 23;
/// etcd takes requests of 1.5 MiB by default, and warns when it is told to take more than 10.
const MAX_RECORD: usize = 256 << 20;

const EPOCH: u8 = b'E';
const REVISION: u8 = b'R';
const PUT: u8 = b'P';
const DELETE: u8 = b'D';
const LEASE: u8 = b'L';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    pub number: i64,
    /// When the watch delivered it. Kept to the millisecond.
    pub time: Timestamp,
    /// The raft term in the watch's response.
    pub term: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event<'a> {
    Put(KeyValue<'a>),
    Delete { key: &'a [u8] },
}

impl<'a> Event<'a> {
    /// From an encoded `mvccpb.KeyValue`, as a watch sends it.
    pub fn decode(is_delete: bool, encoded: &'a [u8]) -> Result<Self> {
        KeyValue::decode(encoded)
            .map(|found| if is_delete { Self::Delete { key: found.key } } else { Self::Put(found) })
    }
}

/// A revision is followed by its events. A lease may come anywhere.
pub enum Record<'a> {
    Revision(Revision),
    /// `stored` is the value that etcd keeps for this event.
    Event {
        event: Event<'a>,
        stored: &'a [u8],
    },
    Lease {
        id: i64,
        ttl: i64,
    },
}

/// What a run of records amounts to. Writer and reader hold records to the same rules.
struct Tally {
    epoch: Epoch,
    name: Option<SegmentName>,
    lacks_event: bool,
}

impl Tally {
    fn new(epoch: Epoch) -> Self {
        Self { epoch, name: None, lacks_event: false }
    }

    fn revision(&mut self, Revision { number, time, .. }: Revision) -> Result<(), &'static str> {
        if std::mem::replace(&mut self.lacks_event, true) {
            return Err("a revision has no event");
        }
        match &mut self.name {
            _ if !(1..=MAX_REVISION).contains(&number) => return Err("a revision is out of range"),
            Some(name) if number != name.last + 1 => return Err("a revision does not follow the one before it"),
            Some(name) => {
                (name.last, name.earliest, name.latest) = (number, name.earliest.min(time), name.latest.max(time));
            }
            None => {
                let (epoch, first, last) = (self.epoch.clone(), number, number);
                self.name = Some(SegmentName { epoch, first, last, earliest: time, latest: time, raw_size: 0 });
            }
        }
        Ok(())
    }

    fn event(&mut self, event: &Event, size: usize) -> Result<(), &'static str> {
        let name = self.name.as_mut().ok_or("an event comes before any revision")?;
        if matches!(event, Event::Put(put) if put.mod_revision != name.last) {
            return Err("an event is of another revision than the one it is filed under");
        }
        name.raw_size += size as u64;
        self.lacks_event = false;
        Ok(())
    }

    fn finish(&self) -> Result<&SegmentName, &'static str> {
        self.name.as_ref().filter(|_| !self.lacks_event).ok_or("a segment needs a revision, and a revision an event")
    }
}

/// After an error it is of no further use.
pub struct Writer<W: Write> {
    records: BufWriter<zstd::Encoder<'static, HashedWriter<W>>>,
    tally: Tally,
    body: Vec<u8>,
}

fn write_failed(error: io::Error) -> Error {
    Error::io("write the segment")(error)
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, epoch: Epoch) -> Result<Self> {
        Self::at_level(out, epoch, LEVEL)
    }

    /// Spends less on compression, for a segment that is written beside a busy etcd and merged later.
    pub fn quick(out: W, epoch: Epoch) -> Result<Self> {
        Self::at_level(out, epoch, QUICK_LEVEL)
    }

    fn at_level(out: W, epoch: Epoch, level: i32) -> Result<Self> {
        let mut out = HashedWriter::new(out);
        out.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat()).map_err(write_failed)?;
        let records = BufWriter::new(zstd::Encoder::new(out, level).map_err(write_failed)?);
        let body = [&epoch.number.to_le_bytes(), epoch.token.as_bytes()].concat();
        let mut writer = Self { records, tally: Tally::new(epoch), body };
        writer.record(EPOCH)?;
        Ok(writer)
    }

    /// Adds a whole revision, which must follow the last one. Its events are in the watch's order.
    pub fn push<'a>(&mut self, revision: Revision, events: impl IntoIterator<Item = Event<'a>>) -> Result<()> {
        self.revision(revision)?;
        events.into_iter().try_for_each(|event| self.event(event))
    }

    /// Notes a lease's granted TTL in seconds. etcd's -1, for a lease that is gone, is left out.
    pub fn lease(&mut self, id: i64, ttl: i64) -> Result<()> {
        if ttl > 0 { self.numbers(LEASE, &[id, ttl]) } else { Ok(()) }
    }

    /// The name that it would have if it ended here. `None` until it has a revision.
    pub fn name(&self) -> Option<&SegmentName> {
        self.tally.name.as_ref()
    }

    pub fn finish(self) -> Result<(SegmentName, W)> {
        let name = self.tally.finish().map_err(Error::Invalid)?.clone();
        let encoder = self.records.into_inner().map_err(|error| write_failed(error.into_error()))?;
        let HashedWriter { mut inner, hash, .. } = encoder.finish().map_err(write_failed)?;
        inner.write_all(&hash.sum()).and_then(|()| inner.flush()).map_err(write_failed)?;
        Ok((name, inner))
    }

    pub(crate) fn revision(&mut self, revision: Revision) -> Result<()> {
        let time = to_millisecond(revision.time);
        self.tally.revision(Revision { time, ..revision }).map_err(Error::Invalid)?;
        self.numbers(REVISION, &[revision.number, time.as_millisecond(), revision.term.cast_signed()])
    }

    pub(crate) fn event(&mut self, event: Event) -> Result<()> {
        let (kind, stored) = match event {
            Event::Put(put) => (PUT, put),
            Event::Delete { key } => (DELETE, KeyValue { key, ..KeyValue::default() }),
        };
        stored.encode(&mut self.body);
        self.tally.event(&event, self.body.len()).map_err(Error::Invalid)?;
        self.record(kind)
    }

    fn numbers(&mut self, kind: u8, numbers: &[i64]) -> Result<()> {
        numbers.iter().for_each(|number| self.body.extend_from_slice(&number.to_le_bytes()));
        self.record(kind)
    }

    fn record(&mut self, kind: u8) -> Result<()> {
        if self.body.len() > MAX_RECORD {
            return Err(Error::Invalid("a key and its value take more than 256 MiB"));
        }
        let [a, b, c, d] = (self.body.len() as u32).to_le_bytes();
        self.records.write_all(&[kind, a, b, c, d]).map_err(write_failed)?;
        self.records.write_all(&self.body).map_err(write_failed)?;
        self.body.clear();
        Ok(())
    }
}

/// What it gave can be trusted only once [`Reader::read`] has returned `None`: the checksum comes last.
pub struct Reader<R: Read> {
    records: BufReader<zstd::Decoder<'static, HashedReader<R>>>,
    expected: SegmentName,
    tally: Tally,
    body: Vec<u8>,
    has_ended: bool,
}

const MISNAMED: Error = Error::Damaged("it holds other revisions than its name says");

impl<R: Read> Reader<R> {
    pub fn new(source: R, name: &SegmentName) -> Result<Self> {
        let (mut source, mut head) = (HashedReader::new(source), Vec::new());
        source.by_ref().take(12).read_to_end(&mut head).map_err(Error::io("read it"))?;
        match head.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes) {
            Some(FORMAT) => {}
            Some(found) => return Err(Error::UnknownFormat { what: "segment", found: found.into() }),
            None if head.is_empty() => return Err(Error::Empty),
            None if head.starts_with(MAGIC) || MAGIC.starts_with(&head) => return Err(Error::Truncated),
            None => return Err(Error::NotA("a segment")),
        }
        let mut decoder = zstd::Decoder::with_buffer(source).map_err(Error::io("start zstd"))?.single_frame();
        decoder.window_log_max(MAX_WINDOW_LOG).map_err(Error::io("start zstd"))?;
        let records = BufReader::with_capacity(BUFFER_SIZE, decoder);
        let tally = Tally::new(name.epoch.clone());
        let mut reader = Self { records, expected: name.clone(), tally, body: Vec::new(), has_ended: false };
        let epoch = [&name.epoch.number.to_le_bytes(), name.epoch.token.as_bytes()].concat();
        if reader.record()? != Some(EPOCH) || reader.body != epoch {
            return Err(Error::Damaged("it is of another epoch than its name says"));
        }
        Ok(reader)
    }

    pub fn read(&mut self) -> Result<Option<Record<'_>>> {
        let Some(kind) = self.record()? else {
            return self.end().map(|()| None);
        };
        let record = match (kind, self.body.as_chunks()) {
            (PUT | DELETE, _) => {
                let event = Event::decode(kind == DELETE, &self.body)?;
                self.tally.event(&event, self.body.len()).map_err(Error::Damaged)?;
                Record::Event { event, stored: &self.body }
            }
            (REVISION, (&[number, time, term], [])) => {
                let time = Timestamp::from_millisecond(i64::from_le_bytes(time));
                let time = time.map_err(|_| Error::Damaged("a time is out of range"))?;
                let revision = Revision { number: i64::from_le_bytes(number), time, term: u64::from_le_bytes(term) };
                self.tally.revision(revision).map_err(Error::Damaged)?;
                if !(self.expected.first..=self.expected.last).contains(&revision.number) {
                    return Err(MISNAMED);
                }
                Record::Revision(revision)
            }
            (LEASE, (&[id, ttl], [])) => Record::Lease { id: i64::from_le_bytes(id), ttl: i64::from_le_bytes(ttl) },
            _ => return Err(Error::Damaged("it holds a record of no known kind")),
        };
        Ok(Some(record))
    }

    /// Reads the next record into `body`, and returns its kind.
    fn record(&mut self) -> Result<Option<u8>> {
        let Some(head) = self.head().map_err(|error| self.explain(error))? else { return Ok(None) };
        let [kind, size @ ..] = head;
        let size = u32::from_le_bytes(size) as usize;
        if size > MAX_RECORD {
            return Err(Error::Damaged("a record is too long"));
        }
        // The buffer grows with what arrives, not with what the length claims.
        self.body.clear();
        while self.body.len() < size {
            let available = match self.records.fill_buf() {
                Ok([]) => return Err(Error::Damaged("a record is longer than the segment")),
                Ok(available) => available,
                Err(error) => return Err(self.explain(error)),
            };
            let count = available.len().min(size - self.body.len());
            self.body.extend_from_slice(&available[..count]);
            self.records.consume(count);
        }
        Ok(Some(kind))
    }

    fn head(&mut self) -> io::Result<Option<[u8; 5]>> {
        if self.has_ended || self.records.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut head = [0; 5];
        self.records.read_exact(&mut head).map(|()| Some(head))
    }

    fn end(&mut self) -> Result<()> {
        if self.has_ended {
            return Ok(());
        }
        let source = self.records.get_mut().get_mut();
        let (sum, mut rest) = (source.hash.sum(), Vec::new());
        source.take(HASH_SIZE as u64 + 1).read_to_end(&mut rest).map_err(Error::io("read it"))?;
        if rest != sum {
            return Err(if sum.starts_with(&rest) {
                Error::Truncated
            } else {
                Error::Damaged("its checksum does not match")
            });
        }
        if *self.tally.finish().map_err(Error::Damaged)? != self.expected {
            return Err(MISNAMED);
        }
        self.has_ended = true;
        Ok(())
    }

    fn explain(&self, error: io::Error) -> Error {
        self.records.get_ref().get_ref().explain(error)
    }
}

/// Checks a whole segment, and returns its last revision.
pub fn check(source: impl Read, name: &SegmentName) -> Result<Revision> {
    last_seen_by(source, name, name.latest)
}

/// Checks a whole segment, and returns the last revision that was seen at or before `time`.
pub fn last_seen_by(source: impl Read, name: &SegmentName, time: Timestamp) -> Result<Revision> {
    last_where(source, name, |revision| revision.time <= time)?
        .ok_or(Error::Invalid("the segment begins after that time"))
}

/// Checks a whole segment, and returns one of its revisions.
pub fn find(source: impl Read, name: &SegmentName, number: i64) -> Result<Revision> {
    last_where(source, name, |revision| revision.number == number)?
        .ok_or(Error::Invalid("the segment lacks that revision"))
}

fn last_where(
    source: impl Read,
    name: &SegmentName,
    is_wanted: impl Fn(&Revision) -> bool,
) -> Result<Option<Revision>> {
    let (mut reader, mut found) = (Reader::new(source, name)?, None);
    while let Some(record) = reader.read()? {
        if let Record::Revision(revision) = record
            && is_wanted(&revision)
        {
            found = Some(revision);
        }
    }
    Ok(found)
}
