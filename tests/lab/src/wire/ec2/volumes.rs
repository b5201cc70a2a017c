//! EBS volumes.

use berth_cloud::{
    ApiResult, Cloud, InstanceId, Modification, Time, Volume, VolumeAttachment, VolumeId, VolumeSpec, VolumeUpdate,
};

use super::{Params, Xml, described, done, specified_tags, write_tags};

const MULTI_ZONE: &str = "MultiAvailabilityZoneConfiguration";
const PERFORMANCE: [&str; 5] = ["Size", "VolumeType", "Iops", "Throughput", "MultiAttachEnabled"];

pub(super) fn create(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let own =
        ["AvailabilityZone", "Encrypted", "KmsKeyId", "SnapshotId", "ClientToken", "TagSpecification", MULTI_ZONE];
    params.only(&[&own[..], &PERFORMANCE].concat())?;
    let [tags] = specified_tags(params, ["volume"])?;
    let volume = cloud.create_volume(VolumeSpec {
        zone: params.required("AvailabilityZone")?.into(),
        size_gib: params.parsed("Size")?,
        volume_type: params.owned("VolumeType"),
        iops: params.parsed("Iops")?,
        throughput: params.parsed("Throughput")?,
        encrypted: params.flag("Encrypted")?,
        kms_key: params.owned("KmsKeyId"),
        snapshot: params.owned("SnapshotId"),
        client_token: params.owned("ClientToken"),
        multi_attach: params.flag("MultiAttachEnabled")?,
        multi_zone: !params.nested(MULTI_ZONE).is_empty(),
        tags,
    })?;
    write_volume(xml, &volume);
    Ok(())
}

pub(super) fn modify(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&[&["VolumeId"][..], &PERFORMANCE].concat())?;
    let id = VolumeId::from(params.required("VolumeId")?);
    let update = VolumeUpdate {
        size_gib: params.parsed("Size")?,
        volume_type: params.owned("VolumeType"),
        iops: params.parsed("Iops")?,
        throughput: params.parsed("Throughput")?,
        multi_attach: params.parsed("MultiAttachEnabled")?,
    };
    let modification = cloud.modify_volume(&id, update)?;
    xml.element("volumeModification", |xml| write_modification(xml, &id, &modification, cloud.now()));
    Ok(())
}

pub(super) fn describe_modifications(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let found = described(params, "VolumeId", xml, |ids, filters| cloud.describe_modifications(ids, filters))?;
    xml.list("volumeModificationSet", "item", found, |xml, (id, it)| write_modification(xml, &id, &it, cloud.now()));
    Ok(())
}

pub(super) fn delete(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["VolumeId"])?;
    cloud.delete_volume(&params.required("VolumeId")?.into())?;
    done(xml)
}

pub(super) fn attach(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["VolumeId", "InstanceId", "Device"])?;
    let id = params.required("VolumeId")?.into();
    let attachment = cloud.attach_volume(&id, &params.required("InstanceId")?.into(), params.required("Device")?)?;
    write_attachment(xml, &id, &attachment);
    Ok(())
}

pub(super) fn detach(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["VolumeId", "InstanceId", "Device", "Force"])?;
    let id = params.required("VolumeId")?.into();
    if let (Some(device), Some(volume)) = (params.get("Device"), cloud.volume(&id))
        && volume.holder().is_some()
        && volume.attachments.iter().all(|attachment| attachment.device != device)
    {
        let message = format!("The volume {id} is not attached at {device}");
        return Err(berth_cloud::ApiError::new("InvalidAttachment.NotFound", message));
    }
    let from = params.get("InstanceId").map(InstanceId::from);
    let attachment = cloud.detach_volume(&id, from.as_ref(), params.flag("Force")?)?;
    write_attachment(xml, &id, &attachment);
    Ok(())
}

pub(super) fn describe(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let volumes = described(params, "VolumeId", xml, |ids, filters| cloud.describe_volumes(ids, filters))?;
    xml.list("volumeSet", "item", volumes, |xml, volume| write_volume(xml, &volume));
    Ok(())
}

/// The status checks say nothing of a volume's state, not even of `error`.
pub(super) fn describe_status(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let volumes = described(params, "VolumeId", xml, |ids, filters| {
        match filters.iter().position(|filter| filter.name != "availability-zone") {
            Some(index) => Err(params.invalid(&format!("Filter.{}.Name", index + 1))),
            None => cloud.describe_volumes(ids, filters),
        }
    })?;
    xml.list("volumeStatusSet", "item", volumes, |xml, volume| {
        let (status, io) = match volume.impaired {
            _ if cloud.zone_is_down(&volume.zone) => ("insufficient-data", "insufficient-data"),
            true => ("impaired", "failed"),
            false => ("ok", "passed"),
        };
        xml.text("volumeId", &volume.id).text("availabilityZone", &volume.zone);
        xml.text("eventsSet", "").text("actionsSet", "").element("volumeStatus", |xml| {
            xml.text("status", status).list("details", "item", [io], |xml, io| {
                xml.text("name", "io-enabled").text("status", io);
            });
        });
    });
    Ok(())
}

fn write_volume(xml: &mut Xml, volume: &Volume) {
    xml.text("volumeId", &volume.id).text("availabilityZone", &volume.zone).text("status", volume.state);
    xml.text("size", volume.size_gib).text("volumeType", &volume.volume_type).text("createTime", volume.created);
    xml.optional("iops", volume.iops).optional("throughput", volume.throughput);
    xml.text("encrypted", volume.encrypted).optional("kmsKeyId", volume.kms_key.as_ref());
    // A volume that came from no snapshot has an empty ID here, not none.
    xml.text("snapshotId", volume.snapshot.as_deref().unwrap_or_default());
    xml.text("multiAttachEnabled", volume.multi_attach);
    xml.each("multiAvailabilityZoneConfiguration", &volume.standby_zone, |xml, zone| {
        xml.text("configurationType", "multi-az-1");
        xml.element("standbyAvailabilityZoneSet", |xml| {
            xml.texts("item", "availabilityZone", [zone]);
        });
    });
    xml.list("attachmentSet", "item", &volume.attachments, |xml, attachment| {
        write_attachment(xml, &volume.id, attachment);
        xml.text("deleteOnTermination", volume.root);
    });
    write_tags(xml, &volume.tags);
}

fn write_modification(xml: &mut Xml, volume: &VolumeId, modification: &Modification, now: Time) {
    xml.text("volumeId", volume).text("modificationState", modification.state);
    xml.text("progress", modification.progress(now));
    xml.text("startTime", modification.started).optional("endTime", modification.ended());
    for (side, shape) in [("original", &modification.original), ("target", &modification.target)] {
        xml.text(&format!("{side}Size"), shape.size_gib).text(&format!("{side}VolumeType"), &shape.volume_type);
        xml.optional(&format!("{side}Iops"), shape.iops).optional(&format!("{side}Throughput"), shape.throughput);
        xml.text(&format!("{side}MultiAttachEnabled"), shape.multi_attach);
    }
}

fn write_attachment(xml: &mut Xml, volume: &VolumeId, attachment: &VolumeAttachment) {
    xml.text("volumeId", volume).text("instanceId", &attachment.instance).text("device", &attachment.device);
    xml.text("status", attachment.state).text("attachTime", attachment.since);
}
