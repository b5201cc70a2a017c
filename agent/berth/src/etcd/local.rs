//! What the local member runs with. After a reload that differs from the config, until the member's turn to restart.

use std::sync::PoisonError;
use std::time::Duration;

use berth_core::etcd::Settings;
use berth_core::model::{Fault, FaultKind};
use berth_core::observe::Running;

use super::Members;
use crate::aws::fault::root_cause;

const METRICS_DEADLINE: Duration = Duration::from_secs(5);

impl Members {
    pub fn hear_of(&self, running: &Running) {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&running.settings);
    }

    /// The config's, for a member that an earlier release started.
    pub fn settings(&self) -> Settings {
        let known = self.settings.lock().unwrap_or_else(PoisonError::into_inner).clone();
        known.unwrap_or_else(|| Settings::of(&self.config.etcd))
    }

    /// In Prometheus's text format.
    pub async fn metrics(&self) -> Result<String, Fault> {
        let url = format!("http://127.0.0.1:{}/metrics", self.settings().metrics_port);
        let read = async {
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(METRICS_DEADLINE).build()?;
            client.get(url).send().await?.error_for_status()?.text().await
        };
        read.await.map_err(|error| metrics_fault(root_cause(&error)))
    }
}

pub(super) fn metrics_fault(cause: String) -> Fault {
    Fault::new(FaultKind::Undecided, "reading etcd's metrics", cause)
}
