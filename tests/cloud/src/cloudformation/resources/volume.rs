//! [CloudFormation: AWS::EC2::Volume]

use super::properties::{Parsed, Tag, properties, read};
use super::{Context, Failure, Resolved, Wait};
use crate::{VolumeSpec, VolumeUpdate, Zone};

properties! {
    struct Volume {
        availability_zone: Zone,
        size: Parsed<u32>,
        volume_type: Option<String>,
        iops: Option<Parsed<u32>>,
        throughput: Option<Parsed<u32>>,
        #[serde(default)]
        encrypted: Parsed<bool>,
        kms_key_id: Option<String>,
        #[serde(default)]
        tags: Vec<Tag>,
    }
}

pub fn create(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let volume: Volume = read(&wanted.properties)?;
    let spec = VolumeSpec {
        zone: volume.availability_zone,
        size_gib: Some(volume.size.0),
        volume_type: volume.volume_type,
        iops: volume.iops.map(|iops| iops.0),
        throughput: volume.throughput.map(|rate| rate.0),
        encrypted: volume.encrypted.0,
        kms_key: volume.kms_key_id,
        tags: context.tags(wanted, &volume.tags),
        ..Default::default()
    };
    context.resource.physical_id = context.cloud.create_volume(spec)?.id.to_string();
    context.resource.wait = Some(Wait::VolumeCreated);
    Ok(())
}

pub fn update(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let new: Volume = read(&wanted.properties)?;
    let differs = |name: &&str| context.resource.properties()[name] != wanted.properties[name];
    if let Some(name) = ["AvailabilityZone", "Encrypted", "KmsKeyId"].into_iter().find(differs) {
        return Err(format!("Volume properties such as {name} cannot be updated").into());
    }
    let id = context.resource.physical_id.clone();
    if ["Size", "VolumeType", "Iops", "Throughput"].iter().any(differs) {
        let update = VolumeUpdate {
            size_gib: Some(new.size.0),
            volume_type: new.volume_type,
            iops: new.iops.map(|iops| iops.0),
            throughput: new.throughput.map(|rate| rate.0),
            multi_attach: None,
        };
        context.cloud.modify_volume(&id.as_str().into(), update)?;
        context.resource.wait = Some(Wait::VolumeModified);
    }
    context.update_ec2_tags(&id, wanted)
}
