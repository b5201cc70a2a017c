//! The resource types, and the facts about each that its page in the reference gives.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum Kind {
    Address,
    Alarm,
    Bucket,
    Group,
    Ingress,
    InstanceProfile,
    Interface,
    LaunchTemplate,
    Record,
    Role,
    SecurityGroup,
    Volume,
    WaitCondition,
    WaitConditionHandle,
}

const NAMES: [(Kind, &str); 14] = [
    (Kind::Address, "AWS::EC2::EIP"),
    (Kind::Alarm, "AWS::CloudWatch::Alarm"),
    (Kind::Bucket, "AWS::S3::Bucket"),
    (Kind::Group, "AWS::AutoScaling::AutoScalingGroup"),
    (Kind::Ingress, "AWS::EC2::SecurityGroupIngress"),
    (Kind::InstanceProfile, "AWS::IAM::InstanceProfile"),
    (Kind::Interface, "AWS::EC2::NetworkInterface"),
    (Kind::LaunchTemplate, "AWS::EC2::LaunchTemplate"),
    (Kind::Record, "AWS::Route53::RecordSet"),
    (Kind::Role, "AWS::IAM::Role"),
    (Kind::SecurityGroup, "AWS::EC2::SecurityGroup"),
    (Kind::Volume, "AWS::EC2::Volume"),
    (Kind::WaitCondition, "AWS::CloudFormation::WaitCondition"),
    (Kind::WaitConditionHandle, "AWS::CloudFormation::WaitConditionHandle"),
];

impl Kind {
    pub fn as_str(self) -> &'static str {
        NAMES.iter().find(|(kind, _)| *kind == self).expect("every kind has a name").1
    }

    /// What `Fn::GetAtt` can give.
    pub(in super::super) fn attributes(self) -> &'static [&'static str] {
        match self {
            Kind::Address => &["AllocationId"],
            Kind::InstanceProfile | Kind::Role => &["Arn"],
            Kind::Interface => &["PrimaryPrivateIpAddress"],
            Kind::LaunchTemplate => &["LatestVersionNumber"],
            _ => &[],
        }
    }

    /// Interfaces are left out: they have missed a stack's tags (cloudformation-coverage-roadmap, issue 1143).
    pub(in super::super) fn takes_stack_tags(self) -> bool {
        matches!(self, Kind::Address | Kind::Group | Kind::SecurityGroup | Kind::Volume)
    }

    /// Whether a property marked "Update requires: Replacement" differs.
    pub(in super::super) fn needs_replacement(self, old: &Value, new: &Value) -> bool {
        let fixed: &[&str] = match self {
            Kind::Alarm => &["AlarmName"],
            Kind::Bucket => &["BucketName"],
            Kind::Ingress => return old != new,
            Kind::Interface => &["SubnetId"],
            Kind::Record => &["HostedZoneId", "Name"],
            Kind::SecurityGroup => &["GroupDescription", "VpcId"],
            _ => &[],
        };
        fixed.iter().any(|name| old[name] != new[name])
    }
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(name: String) -> Result<Kind, String> {
        let found = NAMES.iter().find(|(_, known)| *known == name);
        found.map(|(kind, _)| *kind).ok_or_else(|| format!("Unrecognized resource types: [{name}]"))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
