//! Instance metadata, through IMDSv2 only.

use std::env;
use std::str::FromStr;
use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_config::imds::Client;
use aws_config::imds::client::error::ImdsError;
use aws_config::provider_config::ProviderConfig;
use berth_core::model::{Fault, FaultKind};
use berth_core::observe::{Me, Notices};
use serde::Deserialize;

use super::fault::{incomplete, root_cause};
use super::http::Http;

const ACTION: &str = "reading instance metadata";
const DISABLED: &str = "AWS_EC2_METADATA_DISABLED";
const TIMEOUT: Duration = Duration::from_secs(3);
/// The second is for a token that has expired. A read has no effect that a retry could hide.
const ATTEMPTS: u32 = 2;

#[derive(Clone)]
pub struct Metadata(Client);

impl Metadata {
    /// Sends nothing yet.
    pub fn new() -> Result<Self, Fault> {
        // The SDK's metadata client ignores this variable.
        if env::var(DISABLED).is_ok_and(|value| value.trim().eq_ignore_ascii_case("true")) {
            let detail = format!("{DISABLED} is true, and the agent must learn which instance it is on; unset it");
            return Err(Fault::new(FaultKind::Refused, ACTION, detail));
        }
        let provider = ProviderConfig::without_region()
            .with_behavior_version(Some(BehaviorVersion::v2026_12_14()))
            .with_http_client(Http::default());
        Ok(Self(Client::builder().configure(&provider).max_attempts(ATTEMPTS).operation_timeout(TIMEOUT).build()))
    }

    pub async fn me(&self) -> Result<Me, Fault> {
        let interface = async {
            let mac: String = self.require("mac").await?;
            self.require::<String>(&format!("network/interfaces/macs/{mac}/interface-id")).await
        };
        let (instance, zone, region, domain, interface, ip) = tokio::try_join!(
            self.require::<String>("instance-id"),
            self.require::<String>("placement/availability-zone"),
            self.require("placement/region"),
            self.require("services/domain"),
            interface,
            self.require("local-ipv4"),
        )?;
        Ok(Me { instance: instance.into(), zone: zone.into(), region, domain, interface: interface.into(), ip })
    }

    pub async fn instance_type(&self) -> Result<String, Fault> {
        self.require("instance-type").await
    }

    pub async fn notices(&self) -> Result<Notices, Fault> {
        let (target, spot, events, public_ip) = tokio::try_join!(
            self.get("autoscaling/target-lifecycle-state"),
            self.get("spot/instance-action"),
            self.get("events/maintenance/scheduled"),
            self.get("public-ipv4"),
        )?;
        Ok(Notices {
            terminating: target.as_deref() == Some("Terminated"),
            spot_interruption: spot.is_some(),
            scheduled_event: events.as_deref().is_some_and(has_disruptive_event),
            public_ip: public_ip.and_then(|ip| ip.parse().ok()),
        })
    }

    async fn require<T: FromStr>(&self, path: &str) -> Result<T, Fault> {
        self.get(path).await?.and_then(|text| text.parse().ok()).ok_or_else(|| incomplete(ACTION, path))
    }

    async fn get(&self, path: &str) -> Result<Option<String>, Fault> {
        match self.0.get(format!("/latest/meta-data/{path}")).await {
            Ok(text) => Ok(Some(text.as_ref().trim().to_owned()).filter(|text| !text.is_empty())),
            Err(ImdsError::ErrorResponse(context)) => match context.response().status().as_u16() {
                404 => Ok(None),
                429 => Err(Fault::new(FaultKind::Throttled, ACTION, "HTTP 429")),
                status => Err(Fault::new(FaultKind::Undecided, ACTION, format!("HTTP {status}"))),
            },
            Err(error) => {
                let advice = "the agent runs only on EC2 instances, with the metadata service enabled";
                Err(Fault::new(FaultKind::Undecided, ACTION, format!("{}; {advice}", root_cause(&error))))
            }
        }
    }
}

/// `system-maintenance` is left out: it disturbs the network or the power for a moment, if at all.
fn has_disruptive_event(json: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        code: String,
        state: Option<String>,
    }
    serde_json::from_str::<Vec<Event>>(json).unwrap_or_default().iter().any(|event| {
        matches!(&*event.code, "instance-stop" | "instance-retirement" | "instance-reboot" | "system-reboot")
            && event.state.as_deref().is_none_or(|state| state == "active")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_active_event_that_ends_the_boot_counts() {
        let event = |code: &str, state: &str| format!(r#"[{{"Code":"{code}","State":"{state}","EventId":"e"}}]"#);
        assert!(has_disruptive_event(&event("instance-retirement", "active")));
        assert!(!has_disruptive_event(&event("instance-retirement", "canceled")));
        assert!(!has_disruptive_event(&event("system-reboot", "completed")));
        assert!(!has_disruptive_event(&event("system-maintenance", "active")));
        assert!(!has_disruptive_event("[]"));
        assert!(!has_disruptive_event("<html>"));
    }
}
