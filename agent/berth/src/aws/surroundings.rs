//! What surrounds a running cluster, and no agent looks at: profiles, security groups and hooks.
//!
//! These values go into support bundles, so they hold no user data, no description and no tag but Berth's own.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use aws_sdk_ec2::types as sdk;
use berth_core::iam::NODE_OF;
use berth_core::model::{AllocationId, Fault, GroupName, InstanceId, InterfaceId, tag};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use serde::Serialize;

use super::Account;
use super::fault::{During, incomplete};
use super::interpret::{self, INSTANCES, INTERFACES, tag_value};
use super::inventory::filter;

const SECURITY_GROUPS: &str = "ec2:DescribeSecurityGroups";
const HOOKS: &str = "autoscaling:DescribeLifecycleHooks";

/// A running instance.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Node {
    pub id: InstanceId,
    pub instance_type: Option<String>,
    pub image: Option<String>,
    pub launched: Option<Timestamp>,
    /// Its ARN.
    pub profile: Option<String>,
    pub group: Option<GroupName>,
    pub cluster_tag: Option<String>,
    pub name_tag: Option<String>,
}

/// Any network interface, where an `Interface` is a berth's.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Nic {
    pub id: InterfaceId,
    pub vpc: String,
    pub ip: Ipv4Addr,
    pub instance: Option<InstanceId>,
    pub is_primary: bool,
    pub security_groups: Vec<String>,
    pub elastic_ip: Option<AllocationId>,
    pub node_of_tag: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SecurityGroup {
    pub id: String,
    pub inbound: Vec<Rule>,
    pub outbound: Vec<Rule>,
}

/// What a rule allows of TCP over IPv4.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Rule {
    pub ports: RangeInclusive<u16>,
    pub party: Party,
}

/// The other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Party {
    Range(Ipv4Net),
    Group(String),
    PrefixList(String),
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Hook {
    pub name: String,
    pub transition: String,
}

impl Account {
    /// Those of `ids` that run.
    pub(crate) async fn nodes(&self, ids: &BTreeSet<InstanceId>) -> Result<Vec<Node>, Fault> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut raw = self.ec2.instances(filter("instance-id", ids.iter().map(InstanceId::as_str))).await?;
        raw.retain(|raw| raw.state().and_then(|state| state.name()) == Some(&sdk::InstanceStateName::Running));
        raw.sort_by(|a, b| a.instance_id.cmp(&b.instance_id));
        raw.iter().map(node).collect()
    }

    /// Those of `ids`, and all that `instances` have.
    pub(crate) async fn nics(&self, instances: &[Node], ids: &[InterfaceId]) -> Result<Vec<Nic>, Fault> {
        let mut nics = Vec::new();
        for (name, values) in [
            ("attachment.instance-id", Vec::from_iter(instances.iter().map(|node| node.id.as_str()))),
            ("network-interface-id", Vec::from_iter(ids.iter().map(InterfaceId::as_str))),
        ] {
            if !values.is_empty() {
                let pages = self.ec2.client.describe_network_interfaces().filters(filter(name, values));
                for raw in pages.into_paginator().items().send().try_collect().await.during(INTERFACES)? {
                    nics.push(nic(&raw).ok_or_else(|| incomplete(INTERFACES, "interface"))?);
                }
            }
        }
        nics.sort_by(|a, b| a.id.cmp(&b.id));
        nics.dedup_by(|a, b| a.id == b.id);
        Ok(nics)
    }

    pub(crate) async fn security_groups(&self, nics: &[Nic]) -> Result<Vec<SecurityGroup>, Fault> {
        let ids = BTreeSet::from_iter(nics.iter().flat_map(|nic| &nic.security_groups).map(String::as_str));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let pages = self.ec2.client.describe_security_groups().filters(filter("group-id", ids)).into_paginator();
        let group = |raw: &sdk::SecurityGroup| {
            let (inbound, outbound) = (rules(raw.ip_permissions()), rules(raw.ip_permissions_egress()));
            Some(SecurityGroup { id: raw.group_id.clone()?, inbound, outbound })
        };
        let raw = pages.items().send().try_collect().await.during(SECURITY_GROUPS)?;
        raw.iter().map(group).collect::<Option<_>>().ok_or_else(|| incomplete(SECURITY_GROUPS, "group ID"))
    }

    pub(crate) async fn hooks(&self, group: &GroupName) -> Result<Vec<Hook>, Fault> {
        let call = self.autoscaling.describe_lifecycle_hooks().auto_scaling_group_name(group.as_str());
        let raw = call.send().await.during(HOOKS)?.lifecycle_hooks.unwrap_or_default();
        let hooks = raw
            .into_iter()
            .map(|raw| Some(Hook { name: raw.lifecycle_hook_name?, transition: raw.lifecycle_transition? }));
        hooks.collect::<Option<_>>().ok_or_else(|| incomplete(HOOKS, "hook"))
    }
}

fn node(raw: &sdk::Instance) -> Result<Node, Fault> {
    let tag = |key| tag_value(raw.tags(), key).map(Into::into);
    Ok(Node {
        id: raw.instance_id().ok_or_else(|| incomplete(INSTANCES, "instance ID"))?.into(),
        instance_type: raw.instance_type().map(|kind| kind.as_str().into()),
        image: raw.image_id.clone(),
        launched: raw.launch_time().and_then(|time| Timestamp::from_second(time.secs()).ok()),
        profile: raw.iam_instance_profile().and_then(|profile| profile.arn.clone()),
        group: interpret::instance(raw)?.group,
        cluster_tag: tag(tag::CLUSTER),
        name_tag: tag(tag::NAME),
    })
}

fn nic(raw: &sdk::NetworkInterface) -> Option<Nic> {
    Some(Nic {
        id: raw.network_interface_id()?.into(),
        vpc: raw.vpc_id.clone()?,
        ip: raw.private_ip_address()?.parse().ok()?,
        instance: raw.attachment().and_then(|attachment| attachment.instance_id()).map(Into::into),
        is_primary: raw.attachment().and_then(|attachment| attachment.device_index()) == Some(0),
        security_groups: raw.groups().iter().filter_map(|group| group.group_id.clone()).collect(),
        elastic_ip: raw.association().and_then(|association| association.allocation_id()).map(Into::into),
        node_of_tag: tag_value(raw.tag_set(), NODE_OF).map(Into::into),
    })
}

fn rules(permissions: &[sdk::IpPermission]) -> Vec<Rule> {
    let mut rules = Vec::new();
    for raw in permissions {
        let port = |port: Option<i32>| port.and_then(|port| u16::try_from(port).ok());
        let ports = match raw.ip_protocol() {
            Some("-1") => 0..=u16::MAX,
            Some("tcp" | "6") => port(raw.from_port).unwrap_or(0)..=port(raw.to_port).unwrap_or(u16::MAX),
            _ => continue,
        };
        let ranges = raw.ip_ranges().iter().filter_map(|range| range.cidr_ip()?.parse().ok()).map(Party::Range);
        let groups = raw.user_id_group_pairs().iter().filter_map(|pair| pair.group_id.clone()).map(Party::Group);
        let lists = raw.prefix_list_ids().iter().filter_map(|list| list.prefix_list_id.clone()).map(Party::PrefixList);
        rules.extend(ranges.chain(groups).chain(lists).map(|party| Rule { ports: ports.clone(), party }));
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_cover_tcp_count() {
        let permission = |protocol: &str| {
            let list = sdk::PrefixListId::builder().prefix_list_id("pl-1").build();
            sdk::IpPermission::builder()
                .ip_protocol(protocol)
                .from_port(2379)
                .to_port(2380)
                .prefix_list_ids(list)
                .build()
        };
        let rule = |ports| Rule { ports, party: Party::PrefixList("pl-1".into()) };
        assert_eq!(rules(&["udp", "6", "icmp", "-1"].map(permission)), [rule(2379..=2380), rule(0..=u16::MAX)]);
    }
}
