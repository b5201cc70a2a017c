//! A hosted zone as an operator sees it.

use std::net::Ipv4Addr;

use aws_config::SdkConfig;
use aws_sdk_route53::Client;
use aws_sdk_route53::types::{Change, ChangeAction, ChangeBatch, ResourceRecordSet, RrType};
use berth_core::model::{Fault, FaultKind};
use serde::Serialize;

use super::fault::{During, incomplete};

const NO_SUCH_ZONE: &str = "NoSuchHostedZone";

pub(crate) struct HostedZone {
    client: Client,
    id: String,
}

#[derive(Serialize)]
pub(crate) struct ZoneScope {
    /// Without the final dot.
    pub domain: String,
    /// The VPCs that see it. `None` for a public zone.
    pub vpcs: Option<Vec<String>>,
}

impl ZoneScope {
    pub fn covers(&self, name: &str) -> bool {
        format!(".{name}").ends_with(&format!(".{}", self.domain))
    }

    pub fn is_seen_by(&self, vpc: &str) -> bool {
        self.vpcs.as_ref().is_none_or(|vpcs| vpcs.iter().any(|seen_by| seen_by == vpc))
    }
}

impl HostedZone {
    pub fn new(sdk: &SdkConfig, id: &str) -> Self {
        Self { client: Client::new(sdk), id: id.to_owned() }
    }

    /// `None` if there is no such zone.
    pub async fn scope(&self) -> Result<Option<ZoneScope>, Fault> {
        const ACTION: &str = "route53:GetHostedZone";
        let answer = match self.client.get_hosted_zone().id(&self.id).send().await.during(ACTION) {
            Err(failure) if failure.is(NO_SUCH_ZONE) => return Ok(None),
            answer => answer?,
        };
        let zone = answer.hosted_zone().ok_or_else(|| incomplete(ACTION, "zone"))?;
        let vpcs = answer.vpcs().iter().filter_map(|vpc| vpc.vpc_id.clone()).collect();
        Ok(Some(ZoneScope {
            domain: zone.name().trim_end_matches('.').to_owned(),
            vpcs: zone.config().is_some_and(|config| config.private_zone()).then_some(vpcs),
        }))
    }

    pub async fn has(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.record(name).await?.is_some())
    }

    /// Those in the name's A record, if it has one. An alias has none.
    pub async fn addresses(&self, name: &str) -> Result<Option<Vec<Ipv4Addr>>, Fault> {
        Ok(self.record(name).await?.map(|set| super::dns::entry(&[set], &name.into()).0))
    }

    /// Deletes the name's A record, and tells whether there was one.
    pub async fn delete(&self, name: &str) -> Result<bool, Fault> {
        const ACTION: &str = "route53:ChangeResourceRecordSets";
        let Some(record) = self.record(name).await? else { return Ok(false) };
        let change = Change::builder().action(ChangeAction::Delete).resource_record_set(record).build();
        let batch = change.and_then(|change| ChangeBatch::builder().changes(change).build());
        let batch = batch.map_err(|error| Fault::new(FaultKind::Refused, ACTION, error.to_string()))?;
        let call = self.client.change_resource_record_sets().hosted_zone_id(&self.id).change_batch(batch);
        match call.send().await.during(ACTION) {
            // The SDK's second try, after a first whose reply was lost.
            Err(_) if self.has(name).await == Ok(false) => Ok(true),
            answer => Ok(answer.map(|_| true)?),
        }
    }

    async fn record(&self, name: &str) -> Result<Option<ResourceRecordSet>, Fault> {
        let call = self.client.list_resource_record_sets().hosted_zone_id(&self.id).max_items(1);
        let call = call.start_record_name(name).start_record_type(RrType::A);
        match call.send().await.during("route53:ListResourceRecordSets") {
            Err(failure) if failure.is(NO_SUCH_ZONE) => Ok(None),
            answer => Ok(answer?.resource_record_sets.into_iter().find(|set| super::dns::is_a_record_of(set, name))),
        }
    }
}
