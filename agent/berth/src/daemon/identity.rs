//! Learns which instance this is.

use std::time::Duration;

use berth_core::observe::Me;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::systemd::Systemd;
use crate::aws::Metadata;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The agent may start a moment before the network does, which is not worth a message.
const QUIET_FOR: Duration = Duration::from_secs(2);

/// Tries for as long as it takes. An exit would only bring a restart, and the same message each time.
pub async fn learn(metadata: &Metadata, systemd: &mut Systemd) -> Me {
    let (began, mut pause, mut told) = (Instant::now(), FIRST_PAUSE, false);
    loop {
        let fault = match systemd.alive_during(metadata.me()).await {
            Ok(me) => return me,
            Err(fault) => fault,
        };
        if !told && began.elapsed() >= QUIET_FOR {
            told = true;
            warn!(outcome = "waiting", code = "no_metadata", "waiting: {fault}");
            systemd.status(format!("waiting: {fault}"));
        }
        systemd.alive_during(sleep(pause)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
