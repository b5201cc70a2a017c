//! The names of objects, relative to a cluster's `backups/`. They alone tell what is restorable.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// Leaves room to count past any revision without overflow.
pub(crate) const MAX_REVISION: i64 = i64::MAX - 1;
const DAMAGED: &str = ".damaged";

/// One life of the etcd cluster. It prints as the name of its folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u64,
    pub token: String,
}

/// A full snapshot. etcd's stream does not say which revision it holds, so the name gives bounds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotName {
    pub epoch: Epoch,
    pub lower: i64,
    pub upper: i64,
    /// When `lower` was read.
    pub time: Timestamp,
}

/// A run of revisions without a gap. [`crate::segment::Writer::finish`] gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SegmentName {
    pub epoch: Epoch,
    pub first: i64,
    pub last: i64,
    /// The bounds of the times at which its revisions were seen.
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// Of its events, uncompressed.
    pub raw_size: u64,
}

/// The note that a snapshot and the log after it were restored, up to `revision`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProofName {
    pub snapshot: SnapshotName,
    pub revision: i64,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Manifest(SnapshotName),
    /// A snapshot's compressed bytes.
    Blob(SnapshotName),
    Segment(SegmentName),
    Proof(ProofName),
    /// The note that this blob or segment is damaged. Only its name is ever read.
    Damage(Box<Name>),
}

impl SnapshotName {
    pub fn new(epoch: Epoch, lower: i64, upper: i64, time: Timestamp) -> Self {
        Self { epoch, lower, upper, time: to_millisecond(time) }
    }

    pub fn blob(&self) -> Name {
        Name::Blob(self.clone())
    }

    pub fn manifest(&self) -> Name {
        Name::Manifest(self.clone())
    }

    fn parse(epoch: Epoch, fields: &[&str]) -> Option<Self> {
        let [lower, upper, time] = fields else { return None };
        let name = Self { epoch, lower: revision(lower)?, upper: revision(upper)?, time: Compact::parse(time)? };
        (name.lower <= name.upper).then_some(name)
    }

    fn stem(&self) -> String {
        format!("{:019}-{:019}-{}", self.lower, self.upper, Compact(self.time))
    }
}

impl ProofName {
    pub fn new(snapshot: SnapshotName, revision: i64, time: Timestamp) -> Self {
        Self { snapshot, revision, time: to_millisecond(time) }
    }
}

impl Name {
    /// `None` for a foreign name: any that Berth would not print exactly so.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(object) = text.strip_suffix(DAMAGED) {
            let object = Some(object).filter(|object| !object.ends_with(DAMAGED)).and_then(Self::parse)?;
            return matches!(object, Self::Blob(_) | Self::Segment(_)).then(|| Self::Damage(Box::new(object)));
        }
        let (epoch, rest) = text.split_once('/')?;
        let (epoch, (folder, file)) = (Epoch::parse(epoch)?, rest.split_once('/')?);
        let fields = |suffix| file.strip_suffix(suffix).map(|stem| stem.split('-').collect::<Vec<_>>());
        let name = match folder {
            "snapshots" => match fields(".json") {
                Some(fields) => Self::Manifest(SnapshotName::parse(epoch, &fields)?),
                None => Self::Blob(SnapshotName::parse(epoch, &fields(".db.zst")?)?),
            },
            "log" => {
                let [first, last, earliest, latest, raw_size] = fields(".seg")?[..] else { return None };
                let (first, last) = (revision(first)?, revision(last)?);
                let (earliest, latest) = (Compact::parse(earliest)?, Compact::parse(latest)?);
                let name = SegmentName { epoch, first, last, earliest, latest, raw_size: raw_size.parse().ok()? };
                (first <= last && earliest <= latest).then_some(Self::Segment(name))?
            }
            "proofs" => {
                let [time, proven, ref snapshot @ ..] = fields(".json")?[..] else { return None };
                let snapshot = SnapshotName::parse(epoch, snapshot)?;
                Self::Proof(ProofName { snapshot, revision: revision(proven)?, time: Compact::parse(time)? })
            }
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }

    pub fn epoch(&self) -> &Epoch {
        match self {
            Self::Manifest(snapshot) | Self::Blob(snapshot) => &snapshot.epoch,
            Self::Segment(segment) => &segment.epoch,
            Self::Proof(proof) => &proof.snapshot.epoch,
            Self::Damage(object) => object.epoch(),
        }
    }
}

impl Epoch {
    fn parse(text: &str) -> Option<Self> {
        let (number, escaped) = text.split_once('-')?;
        let mut pieces = escaped.split('_');
        let mut token = pieces.next()?.as_bytes().to_vec();
        for piece in pieces {
            let (byte, rest) = piece.split_at_checked(2)?;
            token.push(u8::from_str_radix(byte, 16).ok()?);
            token.extend(rest.bytes());
        }
        Some(Self { number: number.parse().ok()?, token: String::from_utf8(token).ok()? })
    }
}

impl Display for Epoch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}-", self.number)?;
        // Berth's tokens are hexadecimal, but nothing in a record may steer a path.
        self.token.bytes().try_for_each(|byte| match byte {
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' => write!(f, "{}", char::from(byte)),
            _ => write!(f, "_{byte:02x}"),
        })
    }
}

/// As its blob.
impl Display for SnapshotName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}/snapshots/{}.db.zst", self.epoch, self.stem())
    }
}

impl Display for SegmentName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { epoch, first, last, earliest, latest, raw_size } = self;
        write!(f, "{epoch}/log/{first:019}-{last:019}-{}-{}-{raw_size}.seg", Compact(*earliest), Compact(*latest))
    }
}

impl Display for ProofName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { snapshot, revision, time } = self;
        write!(f, "{}/proofs/{}-{revision:019}-{}.json", snapshot.epoch, Compact(*time), snapshot.stem())
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(snapshot) => write!(f, "{}/snapshots/{}.json", snapshot.epoch, snapshot.stem()),
            Self::Blob(snapshot) => snapshot.fmt(f),
            Self::Segment(segment) => segment.fmt(f),
            Self::Proof(proof) => proof.fmt(f),
            Self::Damage(object) => write!(f, "{object}{DAMAGED}"),
        }
    }
}

fn revision(text: &str) -> Option<i64> {
    text.parse().ok().filter(|revision| (1..=MAX_REVISION).contains(revision))
}

pub(crate) fn to_millisecond(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// A time as `20260131T235959.999Z`. By hand, since a listing has thousands and is parsed often.
struct Compact(Timestamp);

impl Compact {
    fn parse(text: &str) -> Option<Timestamp> {
        let short = |at: usize| text.get(at..at + 2)?.parse().ok();
        let (year, millisecond) = (text.get(..4)?.parse().ok()?, text.get(16..19)?.parse::<i32>().ok()?);
        let time =
            DateTime::new(year, short(4)?, short(6)?, short(9)?, short(11)?, short(13)?, millisecond * 1_000_000);
        Offset::UTC.to_timestamp(time.ok()?).ok()
    }
}

impl Display for Compact {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let time = Offset::UTC.to_datetime(self.0);
        write!(f, "{:04}{:02}{:02}T", time.year(), time.month(), time.day())?;
        write!(f, "{:02}{:02}{:02}.{:03}Z", time.hour(), time.minute(), time.second(), time.millisecond())
    }
}
