//! The history's objects. A name begins with its event's time, so S3 lists them in order, and from any time on.

use std::pin::pin;
use std::time::Duration;

use berth_core::model::{Fault, FaultKind, Stored};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::Bucket;
use crate::events::{Event, History, Query, Skipped};

pub(super) const FOLDER: &str = "events/";

/// Of one width, so that names sort as times do.
const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";
const FETCHES_AT_ONCE: usize = 16;
/// At a thousand keys a page.
const PAGES_MAX: usize = 1000;
const PRUNED_AT_ONCE: u16 = 1000;

fn key(event: &Event) -> String {
    format!("{}-{:08x}.json", first_key_at(event.time), event.id)
}

fn first_key_at(time: Timestamp) -> String {
    format!("{FOLDER}{}", time.strftime(TIME))
}

/// The folder may also be all of another cluster's, one named `events` under this one's name as its prefix.
pub(super) fn is_event(key: &str) -> bool {
    let parts = key.strip_prefix(FOLDER).and_then(|name| name.strip_suffix(".json")?.split_once('-'));
    parts.is_some_and(|(time, id)| DateTime::strptime(TIME, time).is_ok() && u32::from_str_radix(id, 16).is_ok())
}

impl Bucket {
    /// A repeat changes nothing.
    pub async fn put_event(&self, event: &Event) -> Result<(), Fault> {
        self.create(&key(event), event.encode()).await
    }

    /// Fetches from the newest back, and stops when it has enough.
    pub async fn events(&self, query: &Query) -> Result<History, Fault> {
        let listing = self.objects.list_after(FOLDER, query.since.map(first_key_at), None, PAGES_MAX).await?;
        let keys = listing.entries.into_iter().rev().map(|entry| entry.key).filter(|key| is_event(key));
        let mut fetches = pin!(stream::iter(keys).map(|key| self.event(key)).buffered(FETCHES_AT_ONCE));
        let mut history = History::default();
        while let Some(fetched) = fetches.try_next().await? {
            match fetched {
                Some(Ok(event)) if !query.admits(&event) => {}
                Some(Ok(_)) if query.last == Some(history.events.len()) => {
                    history.has_older = true;
                    break;
                }
                Some(Ok(event)) => history.events.push(event),
                Some(Err(skipped)) => history.skipped.push(skipped),
                None => {}
            }
        }
        history.events.reverse();
        Ok(history)
    }

    /// `None` when it has been pruned since it was listed.
    async fn event(&self, key: String) -> Result<Option<Result<Event, Skipped>>, Fault> {
        let skipped = |why: String| Skipped { url: self.objects.url(&key), why };
        match self.objects.get(&key, Event::MAX_BYTES).await {
            Ok(object) => Ok(object.map(|object| Event::decode(&object.bytes).map_err(|bad| skipped(bad.to_string())))),
            // Such as one that a lifecycle rule has archived.
            Err(fault) if fault.kind == FaultKind::Refused => Ok(Some(Err(skipped(fault.detail)))),
            Err(fault) => Err(fault),
        }
    }

    /// Deletes a batch of those that S3 has had for longer than `keep`, and says how many. It goes by S3's clock
    /// alone, so that no host's can cost an event.
    pub async fn prune_events(&self, keep: Duration) -> Result<usize, Fault> {
        let listing = self.objects.list_some(FOLDER, Some(PRUNED_AT_ONCE), PAGES_MAX).await?;
        let Some(limit) = listing.date.and_then(|now| now.checked_sub(keep).ok()) else { return Ok(0) };
        let old = Vec::from_iter(listing.entries.iter().filter(|it| it.modified < limit && is_event(&it.key)));
        for entry in &old {
            self.objects.delete(&entry.key, None).await?;
        }
        Ok(old.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Kind;

    #[test]
    fn names_sort_by_time_and_no_other_object_passes_for_an_event() {
        let at = |time: &str| key(&Event { time: time.parse().unwrap(), id: 0xab, ..Event::new(Kind::Boot, "") });
        let keys = ["2026-03-01T14:05:00Z", "2026-03-01T14:05:00.0000019Z", "2026-03-01T14:05:00.25Z"].map(at);
        assert_eq!(keys[0], "events/20260301T140500.000000Z-000000ab.json");
        assert!(keys.is_sorted() && keys.iter().all(|key| is_event(key)), "{keys:?}");
        for other in ["events/record.json", "events/reports/i-0.json", &format!("{FOLDER}{}", keys[0])] {
            assert!(!is_event(other), "{other}");
        }
    }
}
