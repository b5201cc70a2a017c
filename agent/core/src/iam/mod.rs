//! The IAM policies that `berth iam` prints. docs/iam.md says what each action is for.

mod backups;
mod node;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::node::NODE_OF;
use crate::config::{ClusterName, Config};
use crate::model::tag;

/// Stands for any region, account or name.
pub const ANY: &str = "*";

/// What a policy is confined to.
#[derive(Clone, Debug)]
pub struct Scope {
    pub config: Config,
    pub region: String,
    pub account: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Policy {
    version: &'static str,
    statement: Vec<Statement>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    sid: &'static str,
    effect: &'static str,
    action: Vec<&'static str>,
    resource: Vec<String>,
    /// By operator and key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    condition: BTreeMap<&'static str, BTreeMap<String, Vec<String>>>,
}

impl Policy {
    fn of(statements: impl IntoIterator<Item = Statement>) -> Self {
        Self { version: "2012-10-17", statement: statements.into_iter().collect() }
    }
}

fn allow(sid: &'static str, actions: &[&'static str], resources: impl IntoIterator<Item: ToString>) -> Statement {
    let resource = resources.into_iter().map(|resource| resource.to_string()).collect();
    Statement { sid, effect: "Allow", action: actions.to_vec(), resource, condition: BTreeMap::new() }
}

impl Statement {
    fn when(mut self, operator: &'static str, key: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        let values = values.into_iter().map(|value| value.to_string()).collect();
        self.condition.entry(operator).or_default().insert(key.to_owned(), values);
        self
    }

    fn tagged(self, key: &str, cluster: &ClusterName) -> Self {
        self.when("StringEquals", &format!("aws:ResourceTag/{key}"), [cluster])
    }
}

impl Scope {
    /// For every command but `deploy` and `destroy`, which make and remove roles.
    pub fn operator(&self) -> Policy {
        let observe = [
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeAutoScalingInstances",
            "ec2:DescribeInstances",
            "ec2:DescribeNetworkInterfaces",
            "ec2:DescribeSubnets",
            "ec2:DescribeVolumes",
        ];
        let forgotten = format!("{}.forgotten-*", self.config.cluster);
        let forget = self.set_volume_tag("ForgetVolumes", tag::CLUSTER);
        let forget = forget.when("StringLike", &format!("aws:RequestTag/{}", tag::CLUSTER), [forgotten]);
        // An old version takes `s3:DeleteObjectVersion`, which nobody gets.
        let keep = allow("KeepObjects", &["s3:DeleteObject", "s3:GetObject", "s3:PutObject"], self.objects([ANY]));
        let abort = allow("AbortUploads", &["s3:AbortMultipartUpload"], self.objects([ANY]));
        let always = [allow("Observe", &observe, [ANY]), forget, keep, abort, self.list_objects()];
        Policy::of(always.into_iter().chain(self.examine()).chain(self.backup_key()))
    }

    /// What `berth doctor` looks at besides.
    fn examine(&self) -> [Statement; 3] {
        let surroundings = [
            "autoscaling:DescribeLifecycleHooks",
            "ec2:DescribeAddresses",
            "ec2:DescribeSecurityGroups",
            "ec2:DescribeVpcAttribute",
        ];
        let zone = self.config.address.hosted_zone_id.as_deref().unwrap_or(ANY);
        let zone = self.global_arn("route53", &format!("hostedzone/{zone}"));
        let settings = [
            "s3:GetBucketPublicAccessBlock",
            "s3:GetBucketVersioning",
            "s3:GetEncryptionConfiguration",
            "s3:GetLifecycleConfiguration",
        ];
        [
            allow("ExamineSurroundings", &surroundings, [ANY]),
            allow("ExamineNames", &["route53:GetHostedZone", "route53:ListResourceRecordSets"], [zone]),
            allow("ExamineBucket", &settings, [self.bucket()]),
        ]
    }

    /// For `berth status`, `events` and `endpoints`.
    pub fn reader(&self) -> Policy {
        let readable = self.objects(["record.json", "reports/*", "events/*", "clients/issued/*", "clients/trust.json"]);
        let find = allow("FindBucket", &["autoscaling:DescribeAutoScalingGroups"], [ANY]);
        Policy::of([allow("ReadState", &["s3:GetObject"], readable), self.list_objects(), find])
    }

    /// For a host that asks for certificates as the etcd user `name`, which may be [`ANY`].
    pub fn client(&self, name: &str) -> Policy {
        let answers = format!("clients/answers/{name}/*");
        let readable = self.objects([&answers, "clients/trust.json", "record.json", "software/berth-*"]);
        Policy::of([
            allow("AskForCertificates", &["s3:PutObject"], self.objects([&format!("clients/requests/{name}/*")])),
            allow("ReadAnswers", &["s3:GetObject"], readable),
            self.list("StringLike", "clients/*"),
        ])
    }

    /// S3 tells a missing key from a forbidden one only to those who may list, and a GET has no prefix.
    fn list_objects(&self) -> Statement {
        self.list("StringLikeIfExists", ANY)
    }

    fn list(&self, operator: &'static str, keys: &str) -> Statement {
        allow("ListObjects", &["s3:ListBucket"], [self.bucket()]).when(operator, "s3:prefix", [self.key(keys)])
    }

    /// That one key alone: a free hand with tags would defeat every condition on them.
    fn set_volume_tag(&self, sid: &'static str, key: &str) -> Statement {
        let own = allow(sid, &["ec2:CreateTags"], [self.arn("ec2", "volume/*")]);
        own.tagged(tag::CLUSTER, &self.config.cluster).when("ForAllValues:StringEquals", "aws:TagKeys", [key])
    }

    fn objects<const N: usize>(&self, keys: [&str; N]) -> [String; N] {
        keys.map(|key| format!("{}/{}", self.bucket(), self.key(key)))
    }

    fn key(&self, key: &str) -> String {
        format!("{}{}/{key}", self.config.prefix, self.config.cluster)
    }

    fn bucket(&self) -> String {
        self.global_arn("s3", &self.config.bucket)
    }

    pub fn arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}:{}:{}:{resource}", self.partition(), self.region, self.account)
    }

    fn global_arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}:::{resource}", self.partition())
    }

    fn partition(&self) -> &'static str {
        let others = [("cn-", "aws-cn"), ("us-gov-", "aws-us-gov"), ("eusc-", "aws-eusc")];
        others.iter().find(|(start, _)| self.region.starts_with(start)).map_or("aws", |(_, partition)| partition)
    }
}
