//! What AWS says. Any of it may be out of date, and may even go back in time.

use std::fmt;
use std::net::Ipv4Addr;

use crate::model::{
    AllocationId, AssociationId, AttachmentId, BadBerthName, BadSize, BerthName, DeviceName, GroupName, InstanceId,
    InterfaceId, Link, Size, SubnetId, VolumeId, Zone,
};

/// Who this instance is. It never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Me {
    pub instance: InstanceId,
    pub zone: Zone,
    pub region: String,
    /// The region's DNS domain, such as `amazonaws.com`.
    pub domain: String,
    pub interface: InterfaceId,
    pub ip: Ipv4Addr,
}

/// The parts of instance metadata that change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notices {
    /// Auto Scaling's target state for this instance is `Terminated`.
    pub terminating: bool,
    pub spot_interruption: bool,
    /// An event is scheduled that will stop, retire or reboot the instance.
    pub scheduled_event: bool,
    pub public_ip: Option<Ipv4Addr>,
}

/// The `berth:name` tag: absent, bad or good.
pub type NameTag = Option<Result<BerthName, BadBerthName>>;

/// What EC2 has of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// Those with the cluster's tag, and those in the focus that exist. Root volumes are left out.
    pub volumes: Vec<Volume>,
    /// Those with the cluster's tag, but for instances' primary ones. Empty unless addresses are ENIs.
    pub interfaces: Vec<Interface>,
    /// Those with the cluster's tag. Empty unless addresses are EIPs.
    pub eips: Vec<Eip>,
    /// This one, those with the cluster's tag, and any that holds one of the above.
    pub instances: Vec<Instance>,
}

impl Inventory {
    pub fn volume(&self, id: &VolumeId) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.id == *id)
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id == *id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub id: VolumeId,
    pub zone: Zone,
    pub state: VolumeState,
    /// Never one in the state `detached`.
    pub attachment: Option<Attachment>,
    pub has_cluster_tag: bool,
    pub name: NameTag,
    pub usage: Option<Usage>,
    pub from_snapshot: bool,
    /// Multi-Attach or multi-zone: attaching it would lock nobody out.
    pub shared: bool,
    pub capacity: Capacity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub size_gib: u64,
    /// Absent for a type whose IOPS cannot be set.
    pub iops: Option<u32>,
    /// In MiB/s. Absent for any type but gp3.
    pub throughput: Option<u32>,
}

impl Volume {
    pub fn holder(&self) -> Option<&InstanceId> {
        self.attachment.as_ref().map(|attachment| &attachment.instance)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeState {
    Creating,
    Available,
    InUse,
    /// Deleting, deleted, or in the `error` state, from which no volume returns.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub instance: InstanceId,
    pub device: DeviceName,
    pub state: AttachmentState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentState {
    Attaching,
    Attached,
    /// Also EC2's `busy`.
    Detaching,
}

/// The `berth:state` tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Formatting,
    Used,
    Retired,
    /// A recovery has counted its member out. Until the record says otherwise, that must not start.
    Superseded,
}

impl Usage {
    pub fn has_held_data(self) -> bool {
        self != Self::Formatting
    }

    /// A value that this release does not know counts as `used`, which protects the data.
    pub fn from_tag(value: &str) -> Self {
        match value {
            "formatting" => Self::Formatting,
            "retired" => Self::Retired,
            "superseded" => Self::Superseded,
            _ => Self::Used,
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Formatting => "formatting",
            Self::Used => "used",
            Self::Retired => "retired",
            Self::Superseded => "superseded",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub id: InterfaceId,
    pub zone: Zone,
    pub name: NameTag,
    pub link: Link,
    pub attachment: Option<InterfaceAttachment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InterfaceAttachment {
    pub id: AttachmentId,
    pub instance: InstanceId,
    pub state: AttachmentState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eip {
    pub id: AllocationId,
    pub name: NameTag,
    pub public_ip: Ipv4Addr,
    pub association: Option<Association>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Association {
    pub id: AssociationId,
    /// Absent when the EIP is on something else, such as a NAT gateway.
    pub instance: Option<InstanceId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub zone: Zone,
    pub state: InstanceState,
    pub ip: Option<Ipv4Addr>,
    pub name: NameTag,
    /// From the tag `aws:autoscaling:groupName`.
    pub group: Option<GroupName>,
    pub devices: Vec<DeviceName>,
    pub interface_indexes: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    /// Also `pending`.
    Running,
    /// `stopping` or `shutting-down`.
    GoingDown,
    Stopped,
    Terminated,
}

/// The groups with the cluster's tag, and this instance's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Groups(pub Vec<Group>);

impl Groups {
    pub fn of(&self, instance: &InstanceId) -> Option<(&Group, &GroupMember)> {
        self.0.iter().find_map(|group| Some((group, group.members.iter().find(|member| member.id == *instance)?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: GroupName,
    pub berth: NameTag,
    pub size_tag: Option<Result<Size, BadSize>>,
    pub desired: u32,
    pub zones: Vec<Zone>,
    pub subnets: Vec<SubnetId>,
    /// It has the tag `aws:cloudformation:stack-id`.
    pub in_stack: bool,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub id: InstanceId,
    pub zone: Zone,
    pub lifecycle: Lifecycle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// Any `Pending` state.
    Pending,
    InService,
    /// `Terminating:Wait`: the termination hook holds it.
    InHook,
    /// Any other `Terminating` state, and `Terminated`.
    Terminating,
    /// Standby, detaching, or in a warm pool.
    Aside,
}

/// The stack named by `signal.stack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackState {
    Standing,
    /// It is being deleted, or its creation is being rolled back, or it is gone.
    Deleting,
}

/// The addresses in the hosted zone's A record for the name in focus. Empty when it has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneEntry(pub Vec<Ipv4Addr>);

/// The same for `address.service_name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceEntry(pub Vec<Ipv4Addr>);
