//! Merges small segments, so that a day's log is a few hundred objects and not tens of thousands.
//!
//! Store the merged segment first, and only then delete its sources. If that is cut short, they merely overlap, and
//! [`crate::retention::plan`] deletes them.

use std::io::{Read, Write};
use std::time::Duration;

use jiff::Timestamp;

use crate::segment::{Reader, Record, Writer};
use crate::{Catalog, Epoch, Error, Listed, Result, SegmentName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The segments that end within one such stretch of the clock become one, once it is over.
    pub span: Duration,
    /// The stored size that the sources of one merge stay within.
    pub max_size: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self { span: Duration::from_secs(300), max_size: 16 << 20 }
    }
}

/// The groups to merge, the oldest first. Each is of one epoch, in order, and has no gap.
pub fn plan(catalog: &Catalog, policy: &Policy, now: Timestamp) -> Vec<Vec<Listed<SegmentName>>> {
    let span = i64::try_from(policy.span.as_millis()).unwrap_or(i64::MAX).max(1);
    let stretch = |time: Timestamp| time.as_millisecond().div_euclid(span);
    let mut groups: Vec<Vec<Listed<SegmentName>>> = Vec::new();
    for life in &catalog.lives {
        let (mut previous, mut size) = (None::<&SegmentName>, 0_u64);
        for segment in life.outermost().into_iter().filter(|segment| stretch(segment.name.latest) < stretch(now)) {
            let follows = |previous: &SegmentName| {
                segment.name.first <= previous.last + 1 && stretch(segment.name.latest) == stretch(previous.latest)
            };
            size = size.saturating_add(segment.size);
            match groups.last_mut() {
                Some(group) if previous.is_some_and(follows) && size <= policy.max_size => group.push(segment.clone()),
                _ => {
                    groups.push(vec![segment.clone()]);
                    size = segment.size;
                }
            }
            previous = Some(&segment.name);
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// Takes a group's segments one at a time, in order, and checks each.
pub struct Merger<W: Write> {
    epoch: Epoch,
    writer: Writer<W>,
}

impl<W: Write> Merger<W> {
    pub fn new(out: W, epoch: Epoch) -> Result<Self> {
        Ok(Self { writer: Writer::new(out, epoch.clone())?, epoch })
    }

    /// Takes `self`, since after an error it may hold a part of the segment.
    pub fn add(mut self, source: impl Read, name: &SegmentName) -> Result<Self> {
        let reached = self.writer.name().map_or(name.first - 1, |merged| merged.last);
        if name.epoch != self.epoch {
            return Err(Error::Invalid("the segments are of different epochs"));
        }
        if name.first > reached + 1 {
            return Err(Error::Gap { reached });
        }
        let (mut reader, mut is_new) = (Reader::new(source, name).map_err(Error::in_segment(name))?, false);
        while let Some(record) = reader.read().map_err(Error::in_segment(name))? {
            match record {
                // A segment that starts late is refused by its reader, at its end.
                Record::Revision(revision) if revision.number == self.next(reached) => {
                    is_new = true;
                    self.writer.revision(revision)?;
                }
                Record::Event { event, .. } if is_new => self.writer.event(event)?,
                Record::Lease { id, ttl } => self.writer.lease(id, ttl)?,
                Record::Revision(_) | Record::Event { .. } => {}
            }
        }
        Ok(self)
    }

    pub fn finish(self) -> Result<(SegmentName, W)> {
        self.writer.finish()
    }

    fn next(&self, reached: i64) -> i64 {
        self.writer.name().map_or(reached, |merged| merged.last) + 1
    }
}
