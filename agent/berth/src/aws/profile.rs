//! A profile that `--profile` names. The SDK's own rules cover `AWS_PROFILE`.

use anyhow::{Context, Result, bail};
use aws_config::SdkConfig;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;

use super::http::Http;
use super::sdk::patient_loader;

pub(crate) struct Profile {
    name: String,
    pub region: Option<String>,
}

impl Profile {
    /// Reads the AWS files, and calls nothing. A mistyped name must not fall back on some other account's credentials.
    pub async fn find(name: &str) -> Result<Self> {
        let all = aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None).await;
        let all = all.context("cannot read the AWS config and credentials files")?;
        let Some(profile) = all.get_profile(name) else {
            let mut known = Vec::from_iter(all.profiles());
            known.sort_unstable();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            bail!("there is no AWS profile {name:?}; the AWS config and credentials files have {known}");
        };
        Ok(Self { name: name.to_owned(), region: profile.get("region").map(str::to_owned) })
    }

    /// As in the AWS CLI, the profile outranks keys in the environment. The SDK alone would take those first.
    pub async fn load_sdk_config(&self, region: Option<String>) -> SdkConfig {
        let loader = |region| patient_loader(region).profile_name(&self.name);
        let plain = loader(region).no_credentials().load().await;
        let shared = ProviderConfig::without_region()
            .with_http_client(Http::default())
            .with_region(plain.region().cloned())
            .with_behavior_version(plain.behavior_version());
        let own = ProfileFileCredentialsProvider::builder().configure(&shared).profile_name(&self.name).build();
        let chain = CredentialsProviderChain::first_try("Profile", own)
            .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(&shared).build())
            .or_else("Ec2InstanceMetadata", ImdsCredentialsProvider::builder().configure(&shared).build());
        loader(plain.region().map(ToString::to_string)).credentials_provider(chain).load().await
    }
}
