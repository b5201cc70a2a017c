//! EC2, EBS and the VPC. Error codes follow EC2 API Reference, "Error codes for the Amazon EC2 API".

mod addresses;
mod attachments;
mod catalog;
mod describe;
mod ingress;
mod instances;
mod interfaces;
mod modifications;
mod network;
mod power;
mod routes;
mod tags;
mod templates;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

pub use addresses::{Address, AddressTarget, Association};
pub use attachments::{AttachmentState, VolumeAttachment};
pub use catalog::{Architecture, MachineImage};
pub use describe::Filter;
pub use ingress::{Ingress, Protocol, Source, Traffic};
pub use instances::{Instance, InstanceState};
pub use interfaces::{Interface, InterfaceAttachment, InterfaceSpec};
pub use modifications::{Modification, ModificationState, VolumeShape, VolumeUpdate};
pub use network::{SecurityGroup, Subnet, Vpc};
pub use power::{Afterwards, ScheduledEvent};
pub use routes::{DefaultRoute, Routing};
pub use templates::{LaunchData, LaunchTemplate, TemplateRef, TemplateVersion};
pub use volumes::{Volume, VolumeSpec, VolumeState};

use crate::table::Table;
use crate::{AllocationId, ApiError, InstanceId, InterfaceId, LaunchTemplateId, SecurityGroupId, VolumeId};

#[derive(Debug, Default)]
pub(crate) struct Ec2 {
    vpc: Vpc,
    subnets: Vec<Subnet>,
    routing: Routing,
    /// The IDs of images.
    deregistered: BTreeSet<String>,
    security_groups: BTreeMap<SecurityGroupId, SecurityGroup>,
    templates: BTreeMap<LaunchTemplateId, LaunchTemplate>,
    instances: Table<InstanceId, Instance>,
    volumes: Table<VolumeId, Volume>,
    volume_tokens: BTreeMap<String, volumes::SpentToken>,
    interfaces: Table<InterfaceId, Interface>,
    addresses: Table<AllocationId, Address>,
}

/// A kind of resource that can be missing.
trait Resource {
    const NOUN: &str;
    const NOT_FOUND: &str;

    fn not_found(id: impl std::fmt::Display) -> ApiError {
        ApiError::new(Self::NOT_FOUND, format!("The {} '{id}' does not exist", Self::NOUN))
    }
}

macro_rules! resources {
    ($($kind:ty: $noun:literal, $code:literal;)*) => {$(
        impl Resource for $kind {
            const NOUN: &str = $noun;
            const NOT_FOUND: &str = $code;
        }
    )*};
}

resources! {
    Address: "allocation ID", "InvalidAllocationID.NotFound";
    Instance: "instance ID", "InvalidInstanceID.NotFound";
    Interface: "networkInterface ID", "InvalidNetworkInterfaceID.NotFound";
    LaunchTemplate: "launch template", "InvalidLaunchTemplateId.NotFound";
    SecurityGroup: "security group", "InvalidGroup.NotFound";
    Subnet: "subnet ID", "InvalidSubnetID.NotFound";
    Volume: "volume", "InvalidVolume.NotFound";
}
