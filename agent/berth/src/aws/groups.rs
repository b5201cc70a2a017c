//! What Auto Scaling has of a cluster.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};
use berth_core::config::ClusterName;
use berth_core::model::{Fault, InstanceId, tag};
use berth_core::observe::{Group, GroupMember, Groups, Lifecycle};

use super::fault::{During, incomplete};

const DESCRIBE: &str = "autoscaling:DescribeAutoScalingGroups";
const STACK_TAG: &str = "aws:cloudformation:stack-id";
/// `BUCKET/PREFIX`. Only commands read it: an agent goes by its config.
pub(crate) const BUCKET_TAG: &str = "berth:bucket";

/// What a cluster's groups tell of where the rest of it is.
pub(crate) struct Signs {
    pub has_groups: bool,
    /// The values of [`BUCKET_TAG`].
    pub buckets: BTreeSet<String>,
    /// The IDs of the stacks that they belong to.
    pub stacks: BTreeSet<String>,
    pub instances: BTreeSet<InstanceId>,
}

/// The groups with the cluster's tag, and the group of `instance` whatever its tags.
pub(super) async fn describe(
    client: &Client,
    cluster: &ClusterName,
    instance: Option<&InstanceId>,
) -> Result<Groups, Fault> {
    let mut groups = Groups(tagged(client, cluster).await?.iter().map(group).collect::<Result<_, _>>()?);

    if let Some(instance) = instance.filter(|instance| groups.of(instance).is_none()) {
        let call = client.describe_auto_scaling_instances().instance_ids(instance.as_str());
        let answer = call.send().await.during("autoscaling:DescribeAutoScalingInstances")?;
        if let Some(name) = answer.auto_scaling_instances().first().and_then(|entry| entry.auto_scaling_group_name()) {
            let call = client.describe_auto_scaling_groups().auto_scaling_group_names(name);
            groups.0.retain(|group| group.name.as_str() != name);
            for raw in call.send().await.during(DESCRIBE)?.auto_scaling_groups() {
                groups.0.push(group(raw)?);
            }
        }
    }
    groups.0.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(groups)
}

pub(super) async fn signs(client: &Client, cluster: &ClusterName) -> Result<Signs, Fault> {
    let groups = tagged(client, cluster).await?;
    let values = |key| {
        let tags = groups.iter().flat_map(|group| group.tags()).filter(|tag| tag.key() == Some(key));
        tags.filter_map(|tag| tag.value.clone()).collect()
    };
    let instances = groups.iter().flat_map(|group| group.instances()).filter_map(|member| member.instance_id());
    Ok(Signs {
        has_groups: !groups.is_empty(),
        buckets: values(BUCKET_TAG),
        stacks: values(STACK_TAG),
        instances: instances.map(Into::into).collect(),
    })
}

async fn tagged(client: &Client, cluster: &ClusterName) -> Result<Vec<AutoScalingGroup>, Fault> {
    let tagged = Filter::builder().name(format!("tag:{}", tag::CLUSTER)).values(cluster.as_str()).build();
    let pages = client.describe_auto_scaling_groups().filters(tagged).into_paginator();
    Ok(pages.items().send().try_collect().await.during(DESCRIBE)?)
}

fn group(raw: &AutoScalingGroup) -> Result<Group, Fault> {
    let missing = |field| incomplete(DESCRIBE, field);
    let tag = |key| raw.tags().iter().find(|tag| tag.key() == Some(key)).map(|tag| tag.value().unwrap_or_default());
    let members = raw.instances().iter().map(|member| {
        Some(GroupMember {
            id: member.instance_id()?.into(),
            zone: member.availability_zone()?.into(),
            lifecycle: lifecycle(member.lifecycle_state()?.as_str()),
        })
    });
    let subnets = raw.vpc_zone_identifier().unwrap_or_default().split(',').map(str::trim);
    Ok(Group {
        name: raw.auto_scaling_group_name().ok_or_else(|| missing("name"))?.into(),
        berth: tag(tag::NAME).map(str::parse),
        size_tag: tag(tag::SIZE).map(str::parse),
        desired: raw.desired_capacity().and_then(|count| count.try_into().ok()).ok_or_else(|| missing("capacity"))?,
        zones: raw.availability_zones().iter().map(|zone| zone.as_str().into()).collect(),
        subnets: subnets.filter(|id| !id.is_empty()).map(Into::into).collect(),
        in_stack: tag(STACK_TAG).is_some(),
        members: members.collect::<Option<_>>().ok_or_else(|| missing("instance"))?,
    })
}

fn lifecycle(state: &str) -> Lifecycle {
    match state {
        "InService" => Lifecycle::InService,
        "Terminating:Wait" => Lifecycle::InHook,
        _ if state.starts_with("Pending") => Lifecycle::Pending,
        _ if state.starts_with("Terminat") => Lifecycle::Terminating,
        _ => Lifecycle::Aside,
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::types::TagDescription;

    use super::*;

    #[test]
    fn only_the_wait_in_the_termination_hook_is_in_the_hook() {
        for (state, expected) in [
            ("Pending:Wait", Lifecycle::Pending),
            ("Terminating:Wait", Lifecycle::InHook),
            ("Terminating:Proceed", Lifecycle::Terminating),
            ("Terminated", Lifecycle::Terminating),
            ("Warmed:Pending", Lifecycle::Aside),
            ("Warmed:Terminating:Wait", Lifecycle::Aside),
            ("Standby", Lifecycle::Aside),
        ] {
            assert_eq!(lifecycle(state), expected, "{state}");
        }
    }

    #[test]
    fn a_group_keeps_a_bad_size_tag_for_the_planner_to_report() {
        let raw = AutoScalingGroup::builder()
            .auto_scaling_group_name("g")
            .desired_capacity(1)
            .vpc_zone_identifier("subnet-1, subnet-2")
            .tags(TagDescription::builder().key(tag::SIZE).value("4").build());
        let group = group(&raw.build()).unwrap();
        assert!(matches!(group.size_tag, Some(Err(_))));
        assert_eq!(group.subnets, ["subnet-1".into(), "subnet-2".into()]);
        assert_eq!((group.berth, group.in_stack), (None, false));
    }
}
