//! The agents' reports. A look lists them, and fetches only those that have changed since the last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_core::model::{Etag, Fault, InstanceId, Report, Stored};
use berth_core::observe::Reports;
use berth_core::status::AgedReport;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::Bucket;
use super::objects::{Entry, Expect, Object};

pub(super) const FOLDER: &str = "reports/";

/// The newest are read. Live instances are far fewer, and agents delete the reports of dead ones.
const REPORTS_MAX: usize = 200;
const FETCHES_AT_ONCE: usize = 8;

/// By key.
pub(super) type Cache = Mutex<BTreeMap<String, StoredReport>>;

#[derive(Clone, Debug)]
pub struct StoredReport {
    pub key: String,
    pub etag: Etag,
    /// By S3's clock.
    pub modified: Timestamp,
    /// Or why it cannot be used.
    pub report: Result<Arc<Report>, String>,
}

#[derive(Clone, Debug)]
pub struct ReportListing {
    /// By S3's clock, so that a report's age depends on neither the writer's clock nor the reader's.
    pub now: Timestamp,
    pub reports: Vec<StoredReport>,
}

impl ReportListing {
    /// `old` holds the versions of the reports that were there when a wait began.
    pub fn aged(&self, old: &BTreeSet<Etag>) -> Vec<AgedReport> {
        let aged = self.reports.iter().filter_map(|stored| {
            // S3's clock gives whole seconds.
            let age = (self.now.as_second() - stored.modified.as_second()).try_into().unwrap_or(0);
            let (report, predates_wait) = (stored.report.clone().ok()?, old.contains(&stored.etag));
            Some(AgedReport { report, age: Duration::from_secs(age), predates_wait })
        });
        aged.collect()
    }
}

pub(super) fn key(instance: &InstanceId) -> String {
    format!("{FOLDER}{instance}.json")
}

impl Bucket {
    pub async fn put_report(&self, report: &Report) -> Result<(), Fault> {
        self.objects.put(&key(&report.instance), report.encode(), Expect::Anything).await
    }

    pub async fn reports(&self) -> Result<Reports, Fault> {
        Ok(Reports(self.list_reports().await?.reports.into_iter().filter_map(|stored| stored.report.ok()).collect()))
    }

    pub async fn list_reports(&self) -> Result<ReportListing, Fault> {
        let mut listing = self.objects.list(FOLDER).await?;
        listing.entries.retain(|entry| entry.key.ends_with(".json"));
        listing.entries.sort_by_key(|entry| Reverse(entry.modified));
        listing.entries.truncate(REPORTS_MAX);

        let fetches = stream::iter(listing.entries).map(|entry| self.current(entry)).buffer_unordered(FETCHES_AT_ONCE);
        let found: Vec<Option<StoredReport>> = fetches.try_collect().await?;
        let found: BTreeMap<_, _> = found.into_iter().flatten().map(|stored| (stored.key.clone(), stored)).collect();
        let reports = found.values().cloned().collect();
        *self.reports.lock().unwrap_or_else(PoisonError::into_inner) = found;
        Ok(ReportListing { now: listing.date.unwrap_or_else(Timestamp::now), reports })
    }

    /// `None` when the report has been deleted since it was listed.
    async fn current(&self, entry: Entry) -> Result<Option<StoredReport>, Fault> {
        let cached = self.reports.lock().unwrap_or_else(PoisonError::into_inner).get(&entry.key).cloned();
        if let Some(cached) = cached.filter(|cached| cached.etag == entry.etag) {
            return Ok(Some(StoredReport { modified: entry.modified, ..cached }));
        }
        Ok(self.objects.get(&entry.key, Report::MAX_BYTES).await?.map(|object| interpret(entry.key, object)))
    }
}

fn interpret(stored_as: String, object: Object) -> StoredReport {
    let report = match Report::decode(&object.bytes) {
        Ok(report) if key(&report.instance) == stored_as => Ok(Arc::new(report)),
        // A copy would speak for an instance after its own report was deleted.
        Ok(report) => Err(format!("it is a copy of {}'s report", report.instance)),
        Err(bad) => Err(bad.to_string()),
    };
    StoredReport { key: stored_as, etag: object.etag, modified: object.modified, report }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_counts_only_under_its_own_instances_key() {
        let json = r#"{"format": 1, "instance": "i-1", "zone": "a", "agent_version": "0.1.0", "interval_ms": 5000,
            "written": "2026-01-01T00:00:00Z", "wants": [], "leaving": false, "peers": [], "notices": []}"#;
        let read = |key: &str, text: &str| {
            let object = Object { bytes: text.into(), etag: "e".into(), modified: Timestamp::UNIX_EPOCH };
            interpret(key.to_owned(), object).report.map(|report| report.instance.to_string())
        };
        assert_eq!(read("reports/i-1.json", json), Ok("i-1".to_owned()));
        assert_eq!(read("reports/i-2.json", json), Err("it is a copy of i-1's report".to_owned()));
        assert!(read("reports/i-1.json", "{").is_err());
    }
}
