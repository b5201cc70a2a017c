//! What an agent sees of AWS. Each Describe call passes the gate on its own, so one look can mix several ages.

use std::sync::Arc;

use berth_cloud as aws;
use berth_cloud::{Service, Tags};
use berth_core::config::AddressKind;
use berth_core::model::{Link, tag};
use berth_core::observe::{
    Association, Attachment, AttachmentState, Capacity, Eip, Focus, Group, GroupMember, Groups, Instance,
    InstanceState, Interface, InterfaceAttachment, Inventory, Lifecycle, NameTag, Notices, PeerAddresses, ServiceEntry,
    StackState, Usage, Volume, VolumeState, ZoneEntry,
};

use super::Timed;
use crate::etcd::Node;
use crate::world::World;

impl World<'_> {
    pub(super) fn notices(&mut self, node: Node) -> Timed<Notices> {
        let id = self.site.machines[node].id.clone();
        self.call(node, Service::Metadata, "GetMetadata", |cloud, _| {
            let instance = cloud.instance(&id).expect("it runs");
            Ok(Notices {
                terminating: cloud.target_lifecycle_state(&id) == Some("Terminated"),
                spot_interruption: instance.interruption.is_some(),
                scheduled_event: instance.event.is_some(),
                public_ip: cloud.addresses().find(|it| it.mapped == Some(instance.private_ip)).map(|it| it.public_ip),
            })
        })
    }

    pub(super) fn inventory(&mut self, node: Node) -> Timed<Inventory> {
        let kind = self.site.config.address.kind;
        let (volumes, first) =
            self.call(node, Service::Ec2, "DescribeVolumes", |cloud, _| cloud.describe_volumes(&[], &[]));
        let present = self.site.cloud.volumes().map(std::ptr::from_ref);
        let is_stale = volumes.as_ref().is_ok_and(|described| !described.iter().map(Arc::as_ptr).eq(present));
        if is_stale {
            self.tally.count("stale descriptions of volumes");
        }
        let (instances, second) =
            self.call(node, Service::Ec2, "DescribeInstances", |cloud, _| cloud.describe_instances(&[], &[]));
        let (addresses, third) = match kind {
            AddressKind::Eni => self.call(node, Service::Ec2, "DescribeNetworkInterfaces", |cloud, _| {
                Ok((cloud.describe_interfaces(&[], &[])?, Vec::new()))
            }),
            AddressKind::Eip => self.call(node, Service::Ec2, "DescribeAddresses", |cloud, _| {
                Ok((Vec::new(), cloud.describe_addresses(&[], &[])?))
            }),
            AddressKind::Dns => (Ok(Default::default()), 0),
        };
        let inventory = volumes.and_then(|volumes| {
            let (instances, (interfaces, eips)) = (instances?, addresses?);
            Ok(Inventory {
                instances: instances.iter().map(|it| instance(it, &volumes, &interfaces)).collect(),
                volumes: volumes.iter().filter(|it| !it.root).map(|it| volume(it)).collect(),
                interfaces: interfaces.iter().filter(|it| !it.tags.is_empty()).map(|it| interface(it)).collect(),
                eips: eips.iter().map(|it| eip(it)).collect(),
            })
        });
        (inventory, first.max(second).max(third))
    }

    pub(super) fn groups(&mut self, node: Node) -> Timed<Groups> {
        self.call(node, Service::AutoScaling, "DescribeAutoScalingGroups", |cloud, _| {
            Ok(Groups(cloud.describe_groups(&[], &[])?.iter().map(|it| group(it, cloud)).collect()))
        })
    }

    pub(super) fn stack(&mut self, node: Node) -> Timed<StackState> {
        let state = if self.deployment.being_deleted { StackState::Deleting } else { StackState::Standing };
        self.call(node, Service::CloudFormation, "DescribeStacks", |_, _| Ok(state))
    }

    pub(super) fn service_entry(&mut self, node: Node) -> Timed<ServiceEntry> {
        let name = self.site.config.address.service_name.as_deref().map(Into::into);
        let (entry, delay) = self.zone_entry(node, &Focus { name, ..Focus::default() });
        (entry.map(|ZoneEntry(ips)| ServiceEntry(ips)), delay)
    }

    pub(super) fn peer_addresses(&mut self, focus: &Focus) -> PeerAddresses {
        PeerAddresses(focus.peers.iter().map(|host| (host.clone(), Vec::from_iter(self.site.resolve(host)))).collect())
    }

    pub(super) fn zone_entry(&mut self, node: Node, focus: &Focus) -> Timed<ZoneEntry> {
        let (zone, name) = (self.deployment.hosted_zone.clone(), focus.name.as_ref().map(|name| format!("{name}.")));
        self.call(node, Service::Route53, "ListResourceRecordSets", |cloud, _| {
            let records = cloud.list_records(&zone)?;
            let values = records.iter().filter(|it| Some(&it.name) == name.as_ref()).flat_map(|it| &it.values);
            Ok(ZoneEntry(values.filter_map(|value| value.parse().ok()).collect()))
        })
    }
}

fn name(tags: &Tags) -> NameTag {
    tags.get(tag::NAME).map(|name| name.parse())
}

fn attachment_state(state: aws::AttachmentState) -> AttachmentState {
    match state {
        aws::AttachmentState::Attaching => AttachmentState::Attaching,
        aws::AttachmentState::Attached => AttachmentState::Attached,
        aws::AttachmentState::Detaching | aws::AttachmentState::Busy => AttachmentState::Detaching,
    }
}

pub fn volume(volume: &aws::Volume) -> Volume {
    Volume {
        id: volume.id.as_str().into(),
        zone: volume.zone.as_str().into(),
        state: match volume.state {
            aws::VolumeState::Creating => VolumeState::Creating,
            aws::VolumeState::Available => VolumeState::Available,
            aws::VolumeState::InUse => VolumeState::InUse,
            aws::VolumeState::Deleting | aws::VolumeState::Error => VolumeState::Gone,
        },
        attachment: volume.attachments.first().map(|it| Attachment {
            instance: it.instance.as_str().into(),
            device: it.device.as_str().into(),
            state: attachment_state(it.state),
        }),
        has_cluster_tag: true,
        name: name(&volume.tags),
        usage: volume.tags.get(tag::STATE).map(|value| Usage::from_tag(value)),
        from_snapshot: volume.snapshot.is_some(),
        shared: volume.multi_attach,
        capacity: Capacity { size_gib: volume.size_gib.into(), iops: volume.iops, throughput: volume.throughput },
    }
}

fn instance(instance: &aws::Instance, volumes: &[Arc<aws::Volume>], interfaces: &[Arc<aws::Interface>]) -> Instance {
    let attached = interfaces.iter().filter_map(|it| it.attachment.as_ref()).filter(|it| it.instance == instance.id);
    Instance {
        id: instance.id.as_str().into(),
        zone: instance.zone.as_str().into(),
        state: match instance.state {
            aws::InstanceState::Pending | aws::InstanceState::Running => InstanceState::Running,
            aws::InstanceState::Stopping | aws::InstanceState::ShuttingDown => InstanceState::GoingDown,
            aws::InstanceState::Stopped => InstanceState::Stopped,
            aws::InstanceState::Terminated => InstanceState::Terminated,
        },
        ip: (instance.state != aws::InstanceState::Terminated).then_some(instance.private_ip),
        name: name(&instance.tags),
        group: instance.tags.get("aws:autoscaling:groupName").map(|name| name.as_str().into()),
        devices: volumes
            .iter()
            .filter_map(|it| it.attachment(&instance.id))
            .map(|it| it.device.as_str().into())
            .collect(),
        interface_indexes: attached.map(|it| it.index).collect(),
    }
}

fn interface(interface: &aws::Interface) -> Interface {
    Interface {
        id: interface.id.as_str().into(),
        zone: interface.zone.as_str().into(),
        name: name(&interface.tags),
        link: Link { mac: interface.mac.as_str().into(), ip: interface.private_ip, subnet: interface.cidr },
        attachment: interface.attachment.as_ref().map(|it| InterfaceAttachment {
            id: it.id.as_str().into(),
            instance: it.instance.as_str().into(),
            state: attachment_state(it.state),
        }),
    }
}

fn eip(address: &aws::Address) -> Eip {
    Eip {
        id: address.id.as_str().into(),
        name: name(&address.tags),
        public_ip: address.public_ip,
        association: address.association.as_ref().map(|it| Association {
            id: it.id.as_str().into(),
            instance: it.instance.as_ref().map(|instance| instance.as_str().into()),
        }),
    }
}

fn group(group: &aws::Group, cloud: &aws::Cloud) -> Group {
    let member = |it: &aws::GroupInstance| GroupMember {
        id: it.id.as_str().into(),
        zone: it.zone.as_str().into(),
        lifecycle: match it.lifecycle {
            aws::Lifecycle::Pending | aws::Lifecycle::PendingWait => Lifecycle::Pending,
            aws::Lifecycle::InService => Lifecycle::InService,
            aws::Lifecycle::TerminatingWait => Lifecycle::InHook,
            aws::Lifecycle::TerminatingProceed | aws::Lifecycle::Terminating => Lifecycle::Terminating,
        },
    };
    let subnets = cloud.subnets().iter().filter(|subnet| group.subnets.contains(&subnet.id));
    Group {
        name: group.name.as_str().into(),
        berth: group.tag(tag::NAME).map(str::parse),
        size_tag: group.tag(tag::SIZE).map(str::parse),
        desired: group.desired,
        zones: subnets.map(|subnet| subnet.zone.as_str().into()).collect(),
        subnets: group.subnets.iter().map(|subnet| subnet.as_str().into()).collect(),
        in_stack: false,
        members: group.instances.iter().map(member).collect(),
    }
}
