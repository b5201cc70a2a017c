//! Turns EC2's answers into the planner's values. A state that this release does not know is read as the one on which
//! the planner does least.

use std::collections::BTreeMap;

use aws_sdk_ec2::types as sdk;
use berth_core::config::ClusterName;
use berth_core::model::{Fault, Link, tag};
use berth_core::observe::{
    Association, Attachment, AttachmentState, Capacity, Eip, Instance, InstanceState, Interface, InterfaceAttachment,
    NameTag, Usage, Volume, VolumeState,
};
use ipnet::Ipv4Net;

use super::fault::incomplete;

pub(super) const ADDRESSES: &str = "ec2:DescribeAddresses";
pub(super) const INSTANCES: &str = "ec2:DescribeInstances";
pub(super) const INTERFACES: &str = "ec2:DescribeNetworkInterfaces";
pub(super) const SUBNETS: &str = "ec2:DescribeSubnets";
pub(super) const VOLUMES: &str = "ec2:DescribeVolumes";

const GROUP_TAG: &str = "aws:autoscaling:groupName";

pub(super) fn volume(raw: &sdk::Volume, cluster: &ClusterName) -> Result<Volume, Fault> {
    let missing = |field| incomplete(VOLUMES, field);
    let attachment = raw.attachments().iter().find_map(|attachment| {
        Some(Attachment {
            state: attachment_state(attachment.state().map(|state| state.as_str()))?,
            // A volume that an AWS service holds names no instance, and is still taken.
            instance: attachment.instance_id().unwrap_or("an AWS service").into(),
            device: attachment.device().unwrap_or_default().into(),
        })
    });
    let zones = raw.multi_availability_zone_configuration();
    Ok(Volume {
        id: raw.volume_id().ok_or_else(|| missing("volume ID"))?.into(),
        zone: raw.availability_zone().ok_or_else(|| missing("zone"))?.into(),
        state: volume_state(raw.state().ok_or_else(|| missing("state"))?),
        attachment,
        has_cluster_tag: tag_value(raw.tags(), tag::CLUSTER) == Some(cluster.as_str()),
        name: name_tag(raw.tags()),
        usage: tag_value(raw.tags(), tag::STATE).map(Usage::from_tag),
        // A copy of another volume holds data just as a snapshot does. EC2 gives an empty ID for none.
        from_snapshot: [raw.snapshot_id(), raw.source_volume_id()].iter().flatten().any(|id| !id.is_empty()),
        shared: raw.multi_attach_enabled() == Some(true)
            || zones.is_some_and(|zones| !zones.standby_availability_zones().is_empty()),
        capacity: capacity(raw)?,
    })
}

/// EC2 gives gp2's IOPS too, which follow from its size and cannot be set.
pub(super) fn capacity(raw: &sdk::Volume) -> Result<Capacity, Fault> {
    let kind = raw.volume_type().map_or("", sdk::VolumeType::as_str);
    let settable = |value: Option<i32>, kinds: &[&str]| {
        value.filter(|_| kinds.iter().any(|start| kind.starts_with(start))).and_then(|value| value.try_into().ok())
    };
    Ok(Capacity {
        size_gib: raw.size().and_then(|size| size.try_into().ok()).ok_or_else(|| incomplete(VOLUMES, "size"))?,
        iops: settable(raw.iops(), &["gp3", "io"]),
        throughput: settable(raw.throughput(), &["gp3"]),
    })
}

pub(super) fn volume_state(state: &sdk::VolumeState) -> VolumeState {
    match state.as_str() {
        "creating" => VolumeState::Creating,
        "available" => VolumeState::Available,
        "deleting" | "deleted" | "error" => VolumeState::Gone,
        _ => VolumeState::InUse,
    }
}

fn attachment_state(state: Option<&str>) -> Option<AttachmentState> {
    match state {
        Some("detached") => None,
        Some("attaching") => Some(AttachmentState::Attaching),
        Some("detaching" | "busy") => Some(AttachmentState::Detaching),
        _ => Some(AttachmentState::Attached),
    }
}

/// Tags can reach a root volume from a launch template or a stack.
pub(super) fn is_root(volume: &Volume, instances: &[sdk::Instance]) -> bool {
    volume.attachment.as_ref().is_some_and(|attachment| {
        instances.iter().any(|instance| {
            instance.instance_id() == Some(attachment.instance.as_str())
                && instance.root_device_name() == Some(attachment.device.as_str())
        })
    })
}

pub(super) fn interface(raw: &sdk::NetworkInterface, ranges: &BTreeMap<String, Ipv4Net>) -> Result<Interface, Fault> {
    let missing = |field| incomplete(INTERFACES, field);
    let attachment = raw.attachment().and_then(|attachment| {
        Some(InterfaceAttachment {
            state: attachment_state(attachment.status().map(|status| status.as_str()))?,
            id: attachment.attachment_id()?.into(),
            instance: attachment.instance_id().unwrap_or("an AWS service").into(),
        })
    });
    Ok(Interface {
        id: raw.network_interface_id().ok_or_else(|| missing("interface ID"))?.into(),
        zone: raw.availability_zone().ok_or_else(|| missing("zone"))?.into(),
        name: name_tag(raw.tag_set()),
        link: Link {
            mac: raw.mac_address().ok_or_else(|| missing("MAC address"))?.to_ascii_lowercase().into(),
            ip: raw.private_ip_address().and_then(|ip| ip.parse().ok()).ok_or_else(|| missing("IPv4 address"))?,
            subnet: *raw.subnet_id().and_then(|id| ranges.get(id)).ok_or_else(|| missing("subnet"))?,
        },
        attachment,
    })
}

pub(super) fn eip(raw: &sdk::Address) -> Result<Eip, Fault> {
    let missing = |field| incomplete(ADDRESSES, field);
    let instance = raw.instance_id().filter(|id| !id.is_empty()).map(Into::into);
    Ok(Eip {
        id: raw.allocation_id().ok_or_else(|| missing("allocation ID"))?.into(),
        name: name_tag(raw.tags()),
        public_ip: raw.public_ip().and_then(|ip| ip.parse().ok()).ok_or_else(|| missing("public address"))?,
        association: raw.association_id().filter(|id| !id.is_empty()).map(|id| Association { id: id.into(), instance }),
    })
}

pub(super) fn instance(raw: &sdk::Instance) -> Result<Instance, Fault> {
    let missing = |field| incomplete(INSTANCES, field);
    let state = match raw.state().and_then(|state| state.name()).ok_or_else(|| missing("state"))?.as_str() {
        "stopping" | "shutting-down" => InstanceState::GoingDown,
        "stopped" => InstanceState::Stopped,
        "terminated" => InstanceState::Terminated,
        _ => InstanceState::Running,
    };
    let devices = raw.block_device_mappings().iter().filter_map(|mapping| mapping.device_name());
    let indexes = raw.network_interfaces().iter().filter_map(|interface| interface.attachment()?.device_index());
    Ok(Instance {
        id: raw.instance_id().ok_or_else(|| missing("instance ID"))?.into(),
        zone: raw.placement().and_then(|place| place.availability_zone()).ok_or_else(|| missing("zone"))?.into(),
        state,
        ip: raw.private_ip_address().and_then(|ip| ip.parse().ok()),
        name: name_tag(raw.tags()),
        group: tag_value(raw.tags(), GROUP_TAG).map(Into::into),
        devices: devices.map(Into::into).collect(),
        interface_indexes: indexes.filter_map(|index| index.try_into().ok()).collect(),
    })
}

pub(super) fn tag_value<'a>(tags: &'a [sdk::Tag], key: &str) -> Option<&'a str> {
    tags.iter().find(|tag| tag.key() == Some(key)).map(|tag| tag.value().unwrap_or_default())
}

fn name_tag(tags: &[sdk::Tag]) -> NameTag {
    tag_value(tags, tag::NAME).map(str::parse)
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::builders::VolumeBuilder;

    use super::*;

    fn raw_volume(state: &str) -> VolumeBuilder {
        sdk::Volume::builder().volume_id("vol-1").availability_zone("a").state(state.into()).snapshot_id("").size(20)
    }

    fn read(raw: VolumeBuilder) -> Volume {
        volume(&raw.build(), &"prod".parse().unwrap()).unwrap()
    }

    fn attached(instance: &str, device: &str, state: &str) -> sdk::VolumeAttachment {
        sdk::VolumeAttachment::builder().instance_id(instance).device(device).state(state.into()).build()
    }

    fn tagged(key: &str, value: &str) -> sdk::Tag {
        sdk::Tag::builder().key(key).value(value).build()
    }

    #[test]
    fn a_past_attachment_is_skipped_and_busy_is_detaching() {
        let raw = raw_volume("in-use").attachments(attached("i-old", "/dev/sdf", "detached"));
        assert_eq!(read(raw.clone()).attachment, None);
        let attachment = read(raw.attachments(attached("i-new", "/dev/sdg", "busy"))).attachment.unwrap();
        assert_eq!((attachment.instance.as_str(), attachment.state), ("i-new", AttachmentState::Detaching));
    }

    #[test]
    fn an_unknown_state_is_neither_free_nor_gone() {
        assert_eq!(read(raw_volume("migrating")).state, VolumeState::InUse);
        assert_eq!(read(raw_volume("error")).state, VolumeState::Gone);
    }

    #[test]
    fn a_volume_that_began_with_data_says_so() {
        assert!(!read(raw_volume("available")).from_snapshot);
        assert!(read(raw_volume("available").snapshot_id("snap-1")).from_snapshot);
        assert!(read(raw_volume("available").source_volume_id("vol-0")).from_snapshot);
    }

    #[test]
    fn a_volume_that_two_could_attach_is_shared() {
        let standby = sdk::StandbyVolumeAvailabilityZone::builder().build();
        let zones = sdk::MultiAvailabilityZoneVolumeConfiguration::builder().standby_availability_zones(standby);
        assert!(!read(raw_volume("available").multi_attach_enabled(false)).shared);
        assert!(read(raw_volume("available").multi_attach_enabled(true)).shared);
        assert!(read(raw_volume("available").multi_availability_zone_configuration(zones.build())).shared);
    }

    #[test]
    fn only_what_the_type_lets_one_set_is_capacity() {
        let of = |kind: &str| read(raw_volume("in-use").volume_type(kind.into()).iops(3000).throughput(125)).capacity;
        assert_eq!(of("gp3"), Capacity { size_gib: 20, iops: Some(3000), throughput: Some(125) });
        assert_eq!(of("io2"), Capacity { size_gib: 20, iops: Some(3000), throughput: None });
        assert_eq!(of("gp2"), Capacity { size_gib: 20, iops: None, throughput: None });
    }

    #[test]
    fn tags_are_read_strictly() {
        let tags = vec![tagged(tag::CLUSTER, "staging"), tagged(tag::NAME, "etcd-9"), tagged(tag::STATE, "new")];
        let volume = read(raw_volume("available").set_tags(Some(tags)));
        assert!(!volume.has_cluster_tag);
        assert!(matches!(volume.name, Some(Err(_))));
        assert_eq!(volume.usage, Some(Usage::Used));
    }

    #[test]
    fn a_volume_without_a_state_fails_the_look() {
        let raw = raw_volume("available").set_state(None).build();
        assert_eq!(volume(&raw, &"prod".parse().unwrap()), Err(incomplete(VOLUMES, "state")));
    }

    #[test]
    fn a_root_volume_is_known_by_its_holders_root_device() {
        let instances = [sdk::Instance::builder().instance_id("i-1").root_device_name("/dev/xvda").build()];
        let on = |device| read(raw_volume("in-use").attachments(attached("i-1", device, "attached")));
        assert!(is_root(&on("/dev/xvda"), &instances));
        assert!(!is_root(&on("/dev/sdf"), &instances));
    }

    #[test]
    fn an_eip_on_a_nat_gateway_is_taken_but_by_no_instance() {
        let raw = sdk::Address::builder().allocation_id("eipalloc-1").public_ip("203.0.113.1").instance_id("");
        assert_eq!(eip(&raw.clone().build()).unwrap().association, None);
        let association = eip(&raw.association_id("eipassoc-1").build()).unwrap().association;
        assert_eq!(association, Some(Association { id: "eipassoc-1".into(), instance: None }));
    }
}
