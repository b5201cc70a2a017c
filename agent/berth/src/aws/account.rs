//! The calls that an operator's commands make outside the bucket.

use aws_config::SdkConfig;
use berth_core::config::{AddressKind, ClusterName};
use berth_core::model::{Fault, InstanceId, SubnetId, VolumeId, Zone, tag};
use berth_core::observe::{Groups, Interface, Inventory, Volume};

use super::fault::{During, incomplete};
use super::groups;
use super::inventory::Ec2;

const WHO: &str = "sts:GetCallerIdentity";

/// One cluster's part of an AWS account, as seen from anywhere.
pub struct Account {
    cluster: ClusterName,
    pub(super) ec2: Ec2,
    pub(super) autoscaling: aws_sdk_autoscaling::Client,
    sts: aws_sdk_sts::Client,
}

impl Account {
    pub fn new(sdk: &SdkConfig, cluster: ClusterName) -> Self {
        Self {
            ec2: Ec2::new(sdk, cluster.clone()),
            autoscaling: aws_sdk_autoscaling::Client::new(sdk),
            sts: aws_sdk_sts::Client::new(sdk),
            cluster,
        }
    }

    /// The caller's ARN.
    pub async fn caller(&self) -> Result<String, Fault> {
        self.sts.get_caller_identity().send().await.during(WHO)?.arn.ok_or_else(|| incomplete(WHO, "ARN"))
    }

    /// The account's twelve digits.
    pub async fn id(&self) -> Result<String, Fault> {
        self.sts.get_caller_identity().send().await.during(WHO)?.account.ok_or_else(|| incomplete(WHO, "account"))
    }

    /// The IDs of the stacks that have groups with the cluster's tag.
    pub async fn stacks(&self) -> Result<Vec<String>, Fault> {
        Ok(self.signs().await?.stacks.into_iter().collect())
    }

    pub(crate) async fn signs(&self) -> Result<groups::Signs, Fault> {
        groups::signs(&self.autoscaling, &self.cluster).await
    }

    pub async fn delete_volume(&self, volume: &VolumeId) -> Result<(), Fault> {
        match self.ec2.client.delete_volume().volume_id(volume.as_str()).send().await.during("ec2:DeleteVolume") {
            Err(failure) if !failure.is("InvalidVolume.NotFound") => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// Those with the cluster's tag, and those of `extra` that exist.
    pub async fn volumes(&self, extra: &[VolumeId]) -> Result<Vec<Volume>, Fault> {
        Ok(self.ec2.inventory(None, None, extra).await?.volumes)
    }

    /// As an agent with that kind of address sees it.
    pub async fn inventory(&self, addresses: AddressKind, extra: &[VolumeId]) -> Result<Inventory, Fault> {
        self.ec2.inventory(Some(addresses), None, extra).await
    }

    pub async fn interfaces(&self) -> Result<Vec<Interface>, Fault> {
        self.ec2.interfaces().await
    }

    /// Those with the cluster's tag, and the group of `instance`.
    pub async fn groups(&self, instance: Option<&InstanceId>) -> Result<Groups, Fault> {
        groups::describe(&self.autoscaling, &self.cluster, instance).await
    }

    /// `None` when the region has no such subnet.
    pub async fn zone_of(&self, subnet: &SubnetId) -> Result<Option<Zone>, Fault> {
        let found = self.ec2.subnets([subnet.as_str()].into()).await?;
        // A filter takes wildcards, so a match is not yet the subnet.
        let found = found.iter().find(|raw| raw.subnet_id() == Some(subnet.as_str()));
        Ok(found.and_then(|raw| raw.availability_zone()).map(Into::into))
    }

    pub async fn set_cluster_tag(&self, volume: &VolumeId, value: &str) -> Result<(), Fault> {
        self.ec2.tag(volume, tag::CLUSTER, value).await
    }
}
