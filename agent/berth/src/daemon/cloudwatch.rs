//! Publishes the loop's vitals to CloudWatch, from a task of its own. A failure costs that round's data and one line
//! in the log; the alarms take the silence for what it is.

use std::sync::Arc;
use std::time::Duration;

use berth_core::config::{Config, TlsConfig};
use berth_core::model::FaultKind;
use jiff::SignedDuration;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracing::{info, warn};

use super::bounded::bounded;
use super::metrics::Vitals;
use crate::aws::{Aws, Gauge};

const CALL_DEADLINE: Duration = Duration::from_secs(30);
const DAY_SECONDS: f64 = 86_400.0;
/// The threshold of the templates' alarm.
const CERTIFICATE_DAYS_MIN: f64 = 7.0;

pub struct Publisher {
    config: Arc<Config>,
    aws: Aws,
    /// Since when this member has led without a whole chain of backups.
    unprotected: Option<Instant>,
}

impl Publisher {
    pub fn new(config: Arc<Config>, aws: Aws) -> Self {
        Self { config, aws, unprotected: None }
    }

    pub async fn run(mut self, mut vitals: watch::Receiver<Option<Vitals>>) {
        if !self.config.metrics.cloudwatch || vitals.wait_for(Option::is_some).await.is_err() {
            return;
        }
        // On a fixed beat, since an alarm wants data in every minute.
        let mut rounds = interval(self.config.metrics.cloudwatch_interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut was_serving, mut failure) = (true, None);
        loop {
            tokio::select! {
                _ = rounds.tick() => {}
                // Good news does not wait: a new stack's alarms begin as soon as its first member serves.
                Ok(_) = vitals.wait_for(|it| it.as_ref().is_some_and(Vitals::is_serving)), if !was_serving => {}
            }
            let Some(latest) = vitals.borrow().clone().filter(Vitals::is_live) else {
                was_serving = true;
                continue;
            };
            was_serving = latest.is_serving();
            let (aws, values) = (self.aws.clone(), self.measure(&latest));
            let call = async move { aws.publish(&values).await };
            let result = bounded(FaultKind::Undecided, "publishing".to_owned(), CALL_DEADLINE, call).await;
            match &result {
                Err(fault) if failure != Some(fault.kind) => warn!("cannot publish to CloudWatch: {fault}"),
                Ok(()) if failure.is_some() => info!("metrics reach CloudWatch again"),
                _ => {}
            }
            failure = result.err().map(|fault| fault.kind);
        }
    }

    /// What is unknown is left out.
    fn measure(&mut self, vitals: &Vitals) -> Vec<(Gauge, f64)> {
        let (report, backup_lag) = (&vitals.report, self.backup_lag(vitals));
        let value = |gauge| match gauge {
            Gauge::Heartbeat => Some(1.0),
            Gauge::Writable => Some(f64::from(vitals.is_serving() && !vitals.no_space() && !vitals.is_corrupt())),
            Gauge::FailuresTolerated => vitals.failures_tolerated().map(|count| count as f64),
            Gauge::BackupLag => backup_lag.map(|lag| lag.as_secs_f64()),
            Gauge::QuotaUsed => vitals.quota_used().map(|share| share * 100.0),
            Gauge::DiskUsed => vitals.disk_used().map(|share| share * 100.0),
            Gauge::CertificateDays => {
                certificate_days(&self.config.tls, report.certificates_expire?.duration_since(report.written))
            }
        };
        Gauge::ALL.into_iter().filter_map(|gauge| Some((gauge, value(gauge)?))).collect()
    }

    /// A chain that is broken or was never begun has no lag of its own, and must not pass for a lack of news.
    fn backup_lag(&mut self, vitals: &Vitals) -> Option<Duration> {
        let lag = vitals.backup_lag();
        let is_unprotected = lag.is_none() && self.config.backup.enabled && vitals.leads();
        self.unprotected = is_unprotected.then(|| self.unprotected.unwrap_or_else(Instant::now));
        lag.or(self.unprotected.map(|since| since.elapsed()))
    }
}

/// The agent renews its own with a third of their life left. If that is less than the alarm allows, they count only
/// once the renewal is overdue.
fn certificate_days(tls: &TlsConfig, left: SignedDuration) -> Option<f64> {
    let is_on_schedule = tls.peer_cert.is_none() && left.as_secs_f64() > tls.leaf_lifetime.as_secs_f64() / 4.0;
    Some(left.as_secs_f64() / DAY_SECONDS).filter(|days| *days >= CERTIFICATE_DAYS_MIN || !is_on_schedule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_lived_certificates_count_only_when_their_renewal_is_overdue() {
        let days = |tls, hours| certificate_days(tls, SignedDuration::from_hours(hours));
        let usual = TlsConfig::default();
        let short = TlsConfig { leaf_lifetime: Duration::from_hours(96), ..usual.clone() };
        let ready = TlsConfig { peer_cert: Some("/peer.crt".into()), ..short.clone() };
        assert_eq!([240, 144, -24].map(|hours| days(&usual, hours)), [Some(10.0), Some(6.0), Some(-1.0)]);
        assert_eq!([96, 30, 12].map(|hours| days(&short, hours)), [None, None, Some(0.5)]);
        assert_eq!(days(&ready, 96), Some(4.0));
    }
}
