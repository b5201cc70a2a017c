//! Network interfaces, Elastic IPs and the VPC around them.

use berth_cloud::{ACCOUNT, AddressTarget, ApiError, ApiResult, Cloud, Filter, Interface, InterfaceSpec};

use super::{Params, Xml, described, done, specified_tags, write_tags};

/// The client token, which every SDK sends, is not honoured.
pub(super) fn create_interface(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&[
        "SubnetId",
        "PrivateIpAddress",
        "Description",
        "SecurityGroupId",
        "TagSpecification",
        "ClientToken",
    ])?;
    let [tags] = specified_tags(params, ["network-interface"])?;
    let interface = cloud.create_interface(InterfaceSpec {
        subnet: params.required("SubnetId")?.into(),
        private_ip: params.parsed("PrivateIpAddress")?,
        description: params.owned("Description").unwrap_or_default(),
        security_groups: params.ids("SecurityGroupId"),
        tags,
    })?;
    xml.element("networkInterface", |xml| write_interface(xml, cloud, &interface));
    Ok(())
}

pub(super) fn delete_interface(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["NetworkInterfaceId"])?;
    cloud.delete_interface(&params.required("NetworkInterfaceId")?.into())?;
    done(xml)
}

pub(super) fn attach_interface(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["NetworkInterfaceId", "InstanceId", "DeviceIndex", "NetworkCardIndex"])?;
    if params.get("NetworkCardIndex").is_some_and(|card| card != "0") {
        return Err(params.invalid("NetworkCardIndex"));
    }
    let (id, instance) = (params.required("NetworkInterfaceId")?.into(), params.required("InstanceId")?.into());
    let attachment = cloud.attach_interface(&id, &instance, params.parse_required("DeviceIndex")?)?;
    xml.text("attachmentId", attachment).text("networkCardIndex", 0);
    Ok(())
}

pub(super) fn detach_interface(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["AttachmentId", "Force"])?;
    cloud.detach_interface(&params.required("AttachmentId")?.into(), params.flag("Force")?)?;
    done(xml)
}

pub(super) fn describe_interfaces(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let found = described(params, "NetworkInterfaceId", xml, |ids, filters| cloud.describe_interfaces(ids, filters))?;
    xml.list("networkInterfaceSet", "item", found, |xml, interface| write_interface(xml, cloud, &interface));
    Ok(())
}

pub(super) fn write_interface(xml: &mut Xml, cloud: &Cloud, interface: &Interface) {
    xml.text("networkInterfaceId", &interface.id).text("status", interface.status()).text("ownerId", ACCOUNT);
    xml.text("vpcId", &interface.vpc).text("subnetId", &interface.subnet).text("availabilityZone", &interface.zone);
    xml.text("macAddress", &interface.mac).text("description", &interface.description);
    xml.text("interfaceType", "interface").text("sourceDestCheck", true);
    let write_addresses = |xml: &mut Xml| {
        xml.text("privateIpAddress", interface.private_ip);
        xml.text("privateDnsName", cloud.private_host_name(interface.private_ip));
        xml.each("association", cloud.address_of(&interface.id), |xml, address| {
            xml.text("publicIp", address.public_ip).text("publicDnsName", cloud.public_host_name(address.public_ip));
            xml.text("allocationId", &address.id)
                .optional("associationId", address.association.as_ref().map(|it| &it.id));
        });
    };
    write_addresses(xml);
    xml.list("privateIpAddressesSet", "item", [true], |xml, primary| write_addresses(xml.text("primary", primary)));
    xml.list(
        "groupSet",
        "item",
        interface.security_groups.iter().filter_map(|id| cloud.security_group(id)),
        |xml, group| {
            xml.text("groupId", &group.id).text("groupName", &group.name);
        },
    );
    xml.each("attachment", &interface.attachment, |xml, attachment| {
        xml.text("attachmentId", &attachment.id)
            .text("instanceId", &attachment.instance)
            .text("status", attachment.state);
        xml.text("deviceIndex", attachment.index).text("networkCardIndex", 0).text("attachTime", attachment.since);
        xml.text("instanceOwnerId", ACCOUNT).text("deleteOnTermination", attachment.index == 0);
    });
    write_tags(xml, &interface.tags);
}

pub(super) fn allocate_address(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["Domain", "TagSpecification"])?;
    let [tags] = specified_tags(params, ["elastic-ip"])?;
    let address = cloud.allocate_address(tags)?;
    xml.text("allocationId", &address.id).text("publicIp", address.public_ip).text("domain", "vpc");
    Ok(())
}

pub(super) fn release_address(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["AllocationId"])?;
    cloud.release_address(&params.required("AllocationId")?.into())?;
    done(xml)
}

/// Reassociation is allowed unless the caller says otherwise.
pub(super) fn associate_address(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["AllocationId", "InstanceId", "NetworkInterfaceId", "AllowReassociation"])?;
    let target = match (params.get("InstanceId"), params.get("NetworkInterfaceId")) {
        (Some(id), None) => AddressTarget::Instance(id.into()),
        (None, Some(id)) => AddressTarget::Interface(id.into()),
        _ => {
            return Err(ApiError::new(
                "InvalidParameterCombination",
                "Specify an instance or an interface, but not both.",
            ));
        }
    };
    let allowed = params.parsed("AllowReassociation")?.unwrap_or(true);
    xml.text("associationId", cloud.associate_address(&params.required("AllocationId")?.into(), target, allowed)?);
    done(xml)
}

pub(super) fn disassociate_address(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["AssociationId"])?;
    cloud.disassociate_address(&params.required("AssociationId")?.into())?;
    done(xml)
}

/// This call has no pages.
pub(super) fn describe_addresses(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["AllocationId", "PublicIp", "Filter"])?;
    let mut filters = params.filters("Filter", "Value")?;
    filters.extend(params.get("PublicIp.1").map(|_| Filter::new("public-ip", params.list("PublicIp"))));
    xml.list(
        "addressesSet",
        "item",
        cloud.describe_addresses(&params.ids("AllocationId"), &filters)?,
        |xml, address| {
            xml.text("allocationId", &address.id).text("publicIp", address.public_ip).text("domain", "vpc");
            if let Some(association) = &address.association {
                xml.text("associationId", &association.id).optional("instanceId", association.instance.as_ref());
                xml.text("networkInterfaceId", &association.interface).text("privateIpAddress", association.private_ip);
            }
            write_tags(xml, &address.tags);
        },
    );
    Ok(())
}

pub(super) fn describe_subnets(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let subnets = described(params, "SubnetId", xml, |ids, filters| cloud.describe_subnets(ids, filters))?;
    xml.list("subnetSet", "item", subnets, |xml, subnet| {
        xml.text("subnetId", subnet.id).text("vpcId", subnet.vpc).text("availabilityZone", subnet.zone);
        xml.text("cidrBlock", subnet.cidr).text("state", "available");
        xml.text("mapPublicIpOnLaunch", cloud.routing().public_ip_on_launch);
        write_tags(xml, &subnet.tags);
    });
    Ok(())
}

pub(super) fn describe_security_groups(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let groups = described(params, "GroupId", xml, |ids, filters| cloud.describe_security_groups(ids, filters))?;
    xml.list("securityGroupInfo", "item", groups, |xml, group| {
        super::rules::write(xml, &group);
        xml.text("groupId", group.id).text("groupName", group.name).text("groupDescription", group.description);
        write_tags(xml.text("vpcId", &cloud.vpc().id), &group.tags);
    });
    Ok(())
}

pub(super) fn describe_vpcs(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&["VpcId"])?;
    if let Some(other) = params.list("VpcId").into_iter().find(|id| *id != cloud.vpc().id.as_str()) {
        return Err(ApiError::new("InvalidVpcID.NotFound", format!("The vpc ID '{other}' does not exist")));
    }
    xml.list("vpcSet", "item", [cloud.vpc()], |xml, vpc| {
        xml.text("vpcId", &vpc.id).text("cidrBlock", vpc.cidr).text("state", "available").text("isDefault", false);
    });
    Ok(())
}

/// A zone that is down still reads `available`: nothing promises that this call reports an outage in time.
pub(super) fn describe_zones(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    params.only(&[])?;
    xml.list("availabilityZoneInfo", "item", (1..).zip(cloud.subnets()), |xml, (number, subnet)| {
        xml.text("zoneId", format!("lab1-az{number}"));
        xml.text("zoneName", &subnet.zone).text("zoneState", "available").text("regionName", cloud.region());
    });
    Ok(())
}
