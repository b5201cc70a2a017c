//! What the loop has no need to know. It is looked up after a scrape, so it costs nothing where nobody scrapes, and
//! no scrape waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_core::config::Config;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::Exporter;
use super::vitals::Vitals;
use crate::backups::{Store, backup_epoch};
use crate::bucket::Bucket;
use crate::pki::{Issued, LeafDir, Validity};

const HOST_GAP: Duration = Duration::from_secs(5);
const BUCKET_GAP_MAX: Duration = Duration::from_mins(5);
const BUCKET_DEADLINE: Duration = Duration::from_mins(1);
/// One that is issued by hand for no longer than this is meant to expire.
const PASSING: Duration = Duration::from_hours(7 * 24);
/// Clients choose their names, and each is two series.
const CLIENTS_MAX: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    /// By role.
    pub certificates: Vec<(&'static str, Validity)>,
    /// By name.
    pub clients: Vec<(String, Validity)>,
    pub backups: Option<StoredBackups>,
}

/// Of the current epoch.
#[derive(Clone, Debug)]
pub(super) struct StoredBackups {
    pub oldest_snapshot: Option<Timestamp>,
    pub proven: Option<Timestamp>,
    pub proof_took: Option<Duration>,
    pub damaged: usize,
}

#[derive(Clone)]
pub struct Lookups {
    pub config: Arc<Config>,
    pub bucket: Bucket,
    pub store: Store,
}

impl Lookups {
    pub fn start(self, exporter: &Arc<Exporter>) {
        tokio::spawn(Self::on_host(exporter.clone(), exporter.scraped.subscribe()));
        tokio::spawn(self.in_bucket(exporter.clone(), exporter.scraped.subscribe()));
    }

    async fn on_host(exporter: Arc<Exporter>, mut scraped: watch::Receiver<()>) {
        while scraped.changed().await.is_ok() {
            let vitals = exporter.vitals();
            let has_leaves = vitals.is_some_and(|vitals| vitals.report.certificates_expire.is_some());
            let read = move || has_leaves.then(|| LeafDir::new(LeafDir::DEFAULT_PATH).validities().ok()).flatten();
            let certificates = tokio::task::spawn_blocking(read).await.ok().flatten().unwrap_or_default();
            exporter.findings.send_modify(|it| it.certificates = certificates);
            sleep(HOST_GAP).await;
        }
    }

    /// What was found last stays while the bucket fails, so that an outage clears no alert.
    async fn in_bucket(self, exporter: Arc<Exporter>, mut scraped: watch::Receiver<()>) {
        while scraped.changed().await.is_ok() {
            let Some(vitals) = exporter.vitals().filter(|vitals| vitals.report.berth.is_some()) else { continue };
            let look = async {
                let notes = self.bucket.list_issued().await?.into_iter().filter_map(|note| note.issued.ok());
                exporter.findings.send_modify(|it| it.clients = newest_of_each_client(notes));
                let backups = self.backups(&vitals).await?;
                exporter.findings.send_modify(|it| it.backups = backups);
                anyhow::Ok(())
            };
            // berth_aws_errors_total shows it.
            if let Err(error) = timeout(BUCKET_DEADLINE, look).await.map_err(anyhow::Error::from).flatten() {
                debug!("cannot read the bucket for the metrics: {error:#}");
            }
            sleep(self.config.backup.upkeep_interval.min(BUCKET_GAP_MAX)).await;
        }
    }

    async fn backups(&self, vitals: &Vitals) -> Result<Option<StoredBackups>> {
        let Some(record) = vitals.record.as_ref().filter(|_| self.config.backup.enabled) else { return Ok(None) };
        let (all, epoch) = (self.store.catalog().await?, backup_epoch(&record.epoch));
        let catalog = all.only(|other| *other == epoch);
        let note = match catalog.proven() {
            Some(proof) => self.store.proof(proof).await.ok(),
            None => None,
        };
        Ok(Some(StoredBackups {
            oldest_snapshot: catalog.snapshots().map(|snapshot| snapshot.name.time).min(),
            proven: catalog.proven().map(|proof| proof.time),
            proof_took: note.map(|note| Duration::from_millis(note.took_ms)),
            damaged: all.damaged().len(),
        }))
    }
}

/// A host that is gone leaves a note that nobody renews, so only a name's last certificate says that it is in trouble.
fn newest_of_each_client(notes: impl Iterator<Item = Issued>) -> Vec<(String, Validity)> {
    let mut newest = BTreeMap::<String, Validity>::new();
    for note in notes {
        let validity = Validity { from: note.issued, until: note.expires };
        let is_newest = newest.get(&note.name).is_none_or(|known| known.until < validity.until);
        if is_newest && (note.host.is_some() || validity.lifetime() > PASSING) {
            newest.insert(note.name, validity);
        }
    }
    let mut clients = Vec::from_iter(newest);
    clients.sort_by_key(|(_, validity)| validity.until);
    clients.truncate(CLIENTS_MAX);
    clients
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_judged_by_its_last_certificate_and_a_passing_one_is_left_out() {
        let note = |(name, host, day): (&str, Option<&str>, u32)| {
            let (issued, expires) = ("2030-01-01T00:00:00Z", format!("2030-01-{day:02}T00:00:00Z"));
            let json = serde_json::json!({"format": 1, "name": name, "host": host, "serial": "1", "issued": issued,
                "expires": expires, "issuer": "ca"});
            serde_json::from_value::<Issued>(json).unwrap()
        };
        let notes = [
            ("api", Some("gone"), 3),
            ("api", Some("new"), 30),
            ("brief", Some("host"), 2),
            ("laptop", None, 2),
            ("job", None, 20),
        ];
        let found = newest_of_each_client(notes.into_iter().map(note));
        let days = found.iter().map(|(name, it)| (name.as_str(), it.lifetime().as_secs() / 86_400));
        assert_eq!(Vec::from_iter(days), [("brief", 1), ("job", 19), ("api", 29)]);
    }
}
