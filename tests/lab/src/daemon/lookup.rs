//! From the names that people use to the model's resources.

use anyhow::{Context, Result};
use berth_cloud::{Cloud, InstanceId, InstanceState, Subnet, VolumeId};
use berth_core::model::tag::STATE as STATE_TAG;
pub use berth_core::model::tag::{CLUSTER as CLUSTER_TAG, NAME as NAME_TAG};

use crate::place::CLUSTER;

fn belongs_to(tags: &berth_cloud::Tags, berth: &str) -> bool {
    tags.get(NAME_TAG).is_some_and(|name| name == berth) && tags.get(CLUSTER_TAG).is_some_and(|name| name == CLUSTER)
}

/// Of a berth's volumes that are not retired, an attached one comes first.
pub fn current_volume(cloud: &Cloud, berth: &str) -> Option<VolumeId> {
    let candidates = cloud.volumes().filter(|volume| !volume.root && belongs_to(&volume.tags, berth));
    let candidates = candidates.filter(|volume| volume.tags.get(STATE_TAG).is_none_or(|state| state != "retired"));
    candidates.max_by_key(|volume| (volume.holder().is_some(), volume.created)).map(|volume| volume.id.clone())
}

pub fn holder(cloud: &Cloud, berth: &str) -> Option<InstanceId> {
    cloud.volume(&current_volume(cloud, berth)?)?.holder().cloned()
}

pub fn root_volume(cloud: &Cloud, instance: &InstanceId) -> Option<VolumeId> {
    cloud.volumes().find(|volume| volume.root && volume.holder() == Some(instance)).map(|volume| volume.id.clone())
}

/// An instance ID, or a berth: its holder, or else the instance that was launched for it.
pub fn host(cloud: &Cloud, name: &str) -> Result<InstanceId> {
    let launched_for = || {
        let alive = cloud.instances().filter(|instance| instance.state == InstanceState::Running);
        alive.filter(|instance| belongs_to(&instance.tags, name)).max_by_key(|instance| instance.launched)
    };
    let by_id = cloud.instance(&name.into()).map(|instance| instance.id.clone());
    let found = by_id.or_else(|| holder(cloud, name)).or_else(|| Some(launched_for()?.id.clone()));
    found.with_context(|| format!("{name:?} is no instance, and no berth that has a holder. {}", known_berths(cloud)))
}

pub fn hosts(cloud: &Cloud, names: &[String]) -> Result<Vec<InstanceId>> {
    names.iter().map(|name| host(cloud, name)).collect()
}

/// A volume ID, or a berth.
pub fn volume(cloud: &Cloud, name: &str) -> Result<VolumeId> {
    let found = cloud.volume(&name.into()).map(|volume| volume.id.clone()).or_else(|| current_volume(cloud, name));
    found.with_context(|| format!("{name:?} is no volume, and no berth that has one. {}", known_berths(cloud)))
}

/// The subnet of a zone, which is given by its name or its letter.
pub fn subnet(cloud: &Cloud, zone: &str) -> Result<Subnet> {
    let full = format!("{}{zone}", cloud.region());
    let found = cloud.subnets().iter().find(|subnet| [zone, full.as_str()].contains(&subnet.zone.as_str()));
    found.cloned().with_context(|| {
        let zones: Vec<_> = cloud.subnets().iter().map(|subnet| subnet.zone.as_str()).collect();
        format!("there is no zone {zone:?}. The zones are {}", zones.join(", "))
    })
}

/// The Auto Scaling group of a berth, or every group.
pub fn groups(cloud: &Cloud, berth: Option<&str>) -> Result<Vec<String>> {
    let names: Vec<_> = cloud
        .groups()
        .filter(|group| {
            berth.is_none_or(|berth| group.tags.iter().any(|tag| tag.key == NAME_TAG && tag.value == berth))
        })
        .map(|group| group.name.to_string())
        .collect();
    anyhow::ensure!(!names.is_empty(), "there is no Auto Scaling group for {}", berth.unwrap_or("any berth"));
    Ok(names)
}

/// The berths' names on all volumes, of whichever cluster, in order.
pub fn berths(cloud: &Cloud) -> std::collections::BTreeSet<String> {
    cloud.volumes().filter(|volume| !volume.root).filter_map(|volume| volume.tags.get(NAME_TAG).cloned()).collect()
}

fn known_berths(cloud: &Cloud) -> String {
    match Vec::from_iter(berths(cloud)) {
        none if none.is_empty() => "No berth has a volume yet".into(),
        names => format!("The berths are {}", names.join(", ")),
    }
}
