//! The settings that every service's client shares.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};

use super::http::Http;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// EC2 usually answers within a second, and takes a few for some changes.
pub(crate) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(8);
const PATIENT_ATTEMPTS: u32 = 3;

/// For the agent. Each call is made once, because a silent retry would hide that the first try may have had its effect.
pub async fn load_sdk_config(region: Option<String>) -> SdkConfig {
    loader(region, RetryConfig::disabled()).load().await
}

/// For commands, which have no planner to try again for them.
pub async fn load_patient_sdk_config(region: Option<String>) -> SdkConfig {
    patient_loader(region).load().await
}

pub(super) fn patient_loader(region: Option<String>) -> ConfigLoader {
    loader(region, RetryConfig::standard().with_max_attempts(PATIENT_ATTEMPTS))
}

fn loader(region: Option<String>, retry: RetryConfig) -> ConfigLoader {
    let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_attempt_timeout(ATTEMPT_TIMEOUT);
    let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
        .http_client(Http::default())
        .retry_config(retry)
        .timeout_config(timeouts.build());
    if let Some(region) = region {
        loader = loader.region(Region::new(region));
    }
    loader
}
