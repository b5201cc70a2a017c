//! Fetches what EC2 has of a cluster. In the usual case that is three calls, made at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_config::SdkConfig;
use aws_sdk_ec2::types::{self as sdk, Filter};
use berth_core::config::{AddressKind, ClusterName};
use berth_core::model::{Fault, InstanceId, VolumeId, tag};
use berth_core::observe::{Eip, Interface, Inventory};
use ipnet::Ipv4Net;

use super::fault::{During, incomplete};
use super::interpret::{self, ADDRESSES, INSTANCES, INTERFACES, SUBNETS, VOLUMES};

/// The largest page that all three paged calls allow.
const PAGE: i32 = 500;

#[derive(Clone)]
pub(super) struct Ec2 {
    pub(super) client: aws_sdk_ec2::Client,
    cluster: ClusterName,
    /// By subnet ID. A subnet's range never changes.
    ranges: Arc<Mutex<BTreeMap<String, Ipv4Net>>>,
}

impl Ec2 {
    pub(super) fn new(sdk: &SdkConfig, cluster: ClusterName) -> Self {
        Self { client: aws_sdk_ec2::Client::new(sdk), cluster, ranges: Arc::default() }
    }

    pub(super) async fn inventory(
        &self,
        addresses: Option<AddressKind>,
        me: Option<&InstanceId>,
        extra: &[VolumeId],
    ) -> Result<Inventory, Fault> {
        let (raw_volumes, mut raw_instances, interfaces, eips) = tokio::try_join!(
            self.volumes_with(extra),
            self.instances(self.tagged()),
            async { if addresses == Some(AddressKind::Eni) { self.interfaces().await } else { Ok(Vec::new()) } },
            async { if addresses == Some(AddressKind::Eip) { self.eips().await } else { Ok(Vec::new()) } },
        )?;
        let volumes = raw_volumes.iter().map(|volume| interpret::volume(volume, &self.cluster));
        let mut volumes = volumes.collect::<Result<Vec<_>, _>>()?;

        let holders = (volumes.iter().filter_map(|volume| volume.holder()))
            .chain(interfaces.iter().filter_map(|interface| Some(&interface.attachment.as_ref()?.instance)))
            .chain(eips.iter().filter_map(|eip| eip.association.as_ref()?.instance.as_ref()));
        let untagged: BTreeSet<&str> = (holders.chain(me).map(InstanceId::as_str))
            .filter(|id| !raw_instances.iter().any(|instance| instance.instance_id() == Some(id)))
            .collect();
        if !untagged.is_empty() {
            raw_instances.extend(self.instances(filter("instance-id", untagged)).await?);
        }

        volumes.retain(|volume| !interpret::is_root(volume, &raw_instances));
        let mut instances = raw_instances.iter().map(interpret::instance).collect::<Result<Vec<_>, _>>()?;
        // EC2 promises no order, and an equal inventory should compare equal.
        volumes.sort_by(|a, b| a.id.cmp(&b.id));
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Inventory { volumes, interfaces, eips, instances })
    }

    async fn volumes_with(&self, extra: &[VolumeId]) -> Result<Vec<sdk::Volume>, Fault> {
        let mut volumes = self.volumes(self.tagged()).await?;
        let untagged: BTreeSet<&str> = (extra.iter().map(VolumeId::as_str))
            .filter(|id| !volumes.iter().any(|volume| volume.volume_id() == Some(id)))
            .collect();
        if !untagged.is_empty() {
            // By filter, because one unknown ID in a list of IDs fails the whole call.
            volumes.extend(self.volumes(filter("volume-id", untagged)).await?);
        }
        Ok(volumes)
    }

    pub(super) async fn volume(&self, id: &str) -> Result<Option<sdk::Volume>, Fault> {
        Ok(self.volumes(filter("volume-id", [id])).await?.pop())
    }

    async fn volumes(&self, filter: Filter) -> Result<Vec<sdk::Volume>, Fault> {
        let pages = self.client.describe_volumes().filters(filter).into_paginator().page_size(PAGE);
        Ok(pages.items().send().try_collect().await.during(VOLUMES)?)
    }

    pub(super) async fn instances(&self, filter: Filter) -> Result<Vec<sdk::Instance>, Fault> {
        let pages = self.client.describe_instances().filters(filter).into_paginator().page_size(PAGE);
        let reservations = pages.items().send().try_collect().await.during(INSTANCES)?;
        Ok(reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default()).collect())
    }

    pub(super) async fn interfaces(&self) -> Result<Vec<Interface>, Fault> {
        let pages = self.client.describe_network_interfaces().filters(self.tagged()).into_paginator().page_size(PAGE);
        let mut raw = pages.items().send().try_collect().await.during(INTERFACES)?;
        raw.retain(|interface| interface.attachment().and_then(|attachment| attachment.device_index()) != Some(0));
        raw.sort_by(|a, b| a.network_interface_id().cmp(&b.network_interface_id()));

        let unknown: BTreeSet<&str> = raw
            .iter()
            .filter_map(|interface| interface.subnet_id())
            .filter(|id| !self.ranges().contains_key(*id))
            .collect();
        if !unknown.is_empty() {
            for subnet in self.subnets(unknown).await? {
                let range = subnet.cidr_block().and_then(|range| range.parse().ok());
                let entry = subnet.subnet_id.zip(range).ok_or_else(|| incomplete(SUBNETS, "IPv4 range"))?;
                self.ranges().extend([entry]);
            }
        }
        let ranges = self.ranges();
        raw.iter().map(|interface| interpret::interface(interface, &ranges)).collect()
    }

    pub(super) async fn subnets(&self, ids: BTreeSet<&str>) -> Result<Vec<sdk::Subnet>, Fault> {
        let pages = self.client.describe_subnets().filters(filter("subnet-id", ids)).into_paginator();
        Ok(pages.items().send().try_collect().await.during(SUBNETS)?)
    }

    async fn eips(&self) -> Result<Vec<Eip>, Fault> {
        let answer = self.client.describe_addresses().filters(self.tagged()).send().await.during(ADDRESSES)?;
        let mut eips = answer.addresses().iter().map(interpret::eip).collect::<Result<Vec<_>, _>>()?;
        eips.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(eips)
    }

    pub(super) async fn tag(&self, volume: &VolumeId, key: &str, value: &str) -> Result<(), Fault> {
        let call = self.client.create_tags().resources(volume.as_str());
        call.tags(sdk::Tag::builder().key(key).value(value).build()).send().await.during("ec2:CreateTags")?;
        Ok(())
    }

    fn tagged(&self) -> Filter {
        filter(&format!("tag:{}", tag::CLUSTER), [self.cluster.as_str()])
    }

    fn ranges(&self) -> MutexGuard<'_, BTreeMap<String, Ipv4Net>> {
        self.ranges.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn filter<'a>(name: &str, values: impl IntoIterator<Item = &'a str>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(str::to_owned).collect())).build()
}
