//! The rules of security groups: EC2 API Reference, "IpPermission".

use berth_cloud::{ACCOUNT, ApiResult, Cloud, Ingress, SecurityGroup, SecurityGroupId, Source, Traffic};
use ipnet::Ipv4Net;

use super::{Params, Xml, done};

const ALL_TRAFFIC: &str = "-1";

/// Every group has the outbound rule that EC2 gives a new one.
pub(super) fn write(xml: &mut Xml, group: &SecurityGroup) {
    let outbound = Ingress { traffic: None, source: Source::Range(Ipv4Net::default()) };
    xml.list("ipPermissions", "item", &group.ingress, write_rule);
    xml.list("ipPermissionsEgress", "item", [&outbound], write_rule);
}

fn write_rule(xml: &mut Xml, rule: &Ingress) {
    match &rule.traffic {
        None => xml.text("ipProtocol", ALL_TRAFFIC),
        Some(Traffic { protocol, ports }) => {
            xml.text("ipProtocol", protocol).text("fromPort", ports.start()).text("toPort", ports.end())
        }
    };
    match &rule.source {
        Source::Range(range) => xml.list("ipRanges", "item", [range], |xml, range| {
            xml.text("cidrIp", range);
        }),
        Source::Group(id) => xml.list("groups", "item", [id], |xml, id| {
            xml.text("userId", ACCOUNT).text("groupId", id);
        }),
    };
}

pub(super) fn authorize(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let (group, rules) = read(params)?;
    rules.into_iter().try_for_each(|rule| cloud.authorize_ingress(&group, rule))?;
    done(xml)
}

pub(super) fn revoke(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let (group, rules) = read(params)?;
    rules.iter().try_for_each(|rule| cloud.revoke_ingress(&group, rule))?;
    done(xml)
}

fn read(params: &Params) -> ApiResult<(SecurityGroupId, Vec<Ingress>)> {
    params.only(&["GroupId", "IpPermissions"])?;
    let mut rules = Vec::new();
    for permission in params.structs("IpPermissions") {
        permission.only(&["IpProtocol", "FromPort", "ToPort", "IpRanges", "Groups"])?;
        let traffic = if permission.required("IpProtocol")? == ALL_TRAFFIC {
            None
        } else {
            let ports = permission.parse_required("FromPort")?..=permission.parse_required("ToPort")?;
            Some(Traffic { protocol: permission.parse_required("IpProtocol")?, ports })
        };
        let (ranges, groups) = (permission.structs("IpRanges"), permission.structs("Groups"));
        let ranges = ranges.iter().map(|range| range.parse_required("CidrIp").map(Source::Range));
        let groups = groups.iter().map(|group| group.required("GroupId").map(|id| Source::Group(id.into())));
        for source in ranges.chain(groups) {
            rules.push(Ingress { traffic: traffic.clone(), source: source? });
        }
    }
    Ok((params.required("GroupId")?.into(), rules))
}
