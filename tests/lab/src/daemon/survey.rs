//! Reads the model's truth for the control channel.

use berth_cloud::cloudformation::{SignalForm, SignalStatus, Stack};
use berth_cloud::{Cloud, Instance, Listing};
use serde_json::Value;

use super::hub::timestamp;
use super::lookup;
use crate::control::{AddressView, InstanceView, SignalView, StackView, VolumeView, World, ZoneView};
use crate::place::{BUCKET, CLUSTER, STACK};

pub fn world(cloud: &Cloud, failures: Vec<String>) -> World {
    let mut instances: Vec<_> = cloud.instances().collect();
    instances.sort_by_key(|instance| instance.launched);
    let zones =
        cloud.subnets().iter().map(|subnet| ZoneView { name: subnet.zone.to_string(), subnet: subnet.id.to_string() });
    let volumes = cloud.volumes().filter(|volume| !volume.root).map(|volume| VolumeView {
        id: volume.id.to_string(),
        zone: volume.zone.to_string(),
        state: volume.state.to_string(),
        holder: volume.holder().map(ToString::to_string),
        tags: volume.tags.clone(),
    });
    let current = |berth: String| Some((berth.clone(), lookup::current_volume(cloud, &berth)?.to_string()));
    let role = cloud.stack(STACK).ok().and_then(|stack| stack.physical_id("NodeRole"));
    World {
        zones: zones.collect(),
        instances: instances.into_iter().map(|found| instance(cloud, found)).collect(),
        volumes: volumes.collect(),
        addresses: addresses(cloud),
        stack: cloud.stack(STACK).ok().map(stack),
        berths: lookup::berths(cloud).into_iter().filter_map(current).collect(),
        denials: cloud.denials().iter().cloned().collect(),
        grants: role.into_iter().flat_map(|role| cloud.grants(role)).collect(),
        metrics: cloud.metrics().filter_map(|(metric, values)| Some((metric.name.clone(), *values.last()?))).collect(),
        alarms: cloud.alarms().iter().map(|(name, alarm)| (name.clone(), alarm.state.to_string())).collect(),
        failures,
    }
}

fn instance(cloud: &Cloud, instance: &Instance) -> InstanceView {
    let place =
        cloud.groups().find_map(|group| Some((group, group.instances.iter().find(|one| one.id == instance.id)?)));
    InstanceView {
        id: instance.id.to_string(),
        state: instance.state.to_string(),
        zone: instance.zone.to_string(),
        private_ip: instance.private_ip,
        image: instance.image.to_string(),
        tags: instance.tags.clone(),
        root_volume: lookup::root_volume(cloud, &instance.id).map(|volume| volume.to_string()),
        group: place.map(|(group, _)| group.name.to_string()),
        lifecycle: place.map(|(_, member)| member.lifecycle.to_string()),
    }
}

fn addresses(cloud: &Cloud) -> Vec<AddressView> {
    let is_primary = |id| cloud.instances().any(|instance| instance.primary_interface == id);
    let interfaces =
        cloud.interfaces().filter(|interface| !is_primary(interface.id.clone())).map(|interface| AddressView {
            id: interface.id.to_string(),
            ip: interface.private_ip,
            holder: interface.attachment.as_ref().map(|attachment| attachment.instance.to_string()),
            tags: interface.tags.clone(),
        });
    let elastic = cloud.addresses().map(|address| AddressView {
        id: address.id.to_string(),
        ip: address.public_ip,
        holder: (address.association.as_ref())
            .and_then(|association| cloud.interface(&association.interface)?.attachment.as_ref())
            .map(|attachment| attachment.instance.to_string()),
        tags: address.tags.clone(),
    });
    interfaces.chain(elastic).collect()
}

fn stack(stack: &Stack) -> StackView {
    let signals = stack.signals.iter().map(|signal| SignalView {
        time: timestamp(signal.time),
        resource: signal.resource.clone(),
        unique_id: signal.unique_id.clone(),
        success: signal.status == SignalStatus::Success,
        by_handle: signal.form == SignalForm::Handle,
        reason: signal.reason.clone(),
        refusal: signal.refusal.clone(),
    });
    StackView {
        status: stack.status.to_string(),
        failure: stack.failure(),
        outputs: stack.outputs.iter().map(|(name, output)| (name.clone(), output.value.clone())).collect(),
        signals: signals.collect(),
    }
}

/// The keys in the lab's bucket.
pub fn keys(cloud: &Cloud) -> Vec<String> {
    keys_in(cloud, BUCKET)
}

pub fn keys_in(cloud: &Cloud, bucket: &str) -> Vec<String> {
    let page = |continuation| cloud.list_objects(bucket, &Listing { continuation, ..Listing::default() }).ok();
    let pages = std::iter::successors(page(None), |last| page(Some(last.next.clone()?)));
    pages.flat_map(|page| page.objects).map(|object| object.key.clone()).collect()
}

/// What comes before the cluster's name in the bucket, once there is a record.
pub fn prefix(cloud: &Cloud) -> Option<String> {
    keys(cloud).iter().find_map(|key| key.strip_suffix(&format!("{CLUSTER}/record.json")).map(Into::into))
}

/// The client URLs of the berths that have a member, if there is a record.
pub fn endpoints(cloud: &Cloud) -> Option<Vec<String>> {
    let record = cloud.get_object(BUCKET, &format!("{}{CLUSTER}/record.json", prefix(cloud)?)).ok()?;
    let record: Value = serde_json::from_slice(&record.body).ok()?;
    let members = record["berths"].as_object()?.values().filter(|berth| !berth["member"].is_null());
    Some(members.filter_map(|berth| berth["endpoint"].as_str().map(Into::into)).collect())
}

/// The ETags of the cluster's CAs.
pub fn authorities(cloud: &Cloud) -> Option<String> {
    let keys = keys(cloud).into_iter().filter(|key| key.contains(&format!("{CLUSTER}/pki/")));
    let etags: String = keys.filter_map(|key| Some(cloud.get_object(BUCKET, &key).ok()?.etag.to_string())).collect();
    (!etags.is_empty()).then_some(etags)
}

pub fn sets_leaf_lifetime(cloud: &Cloud) -> bool {
    let sets =
        |stack: &Stack| stack.parameters().get("AgentConfig").is_some_and(|config| config.contains("leaf_lifetime"));
    cloud.stack(STACK).is_ok_and(sets)
}
