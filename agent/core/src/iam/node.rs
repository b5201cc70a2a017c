//! The instances' policy. A test holds it equal to the templates', which is cfn-templates/source/node-policy.in.

use super::{ANY, Policy, Scope, Statement, allow};
use crate::config::{AddressKind, MetricsConfig};
use crate::model::tag;

/// On an instance's primary interface, where the cluster's own tag would make it look like a berth's address.
pub const NODE_OF: &str = "berth:node-of";
/// Not the staged agent and templates, which others run.
const WRITTEN: [&str; 6] = ["backups/*", "clients/*", "failures/*", "pki/*", "record.json", "reports/*"];

impl Scope {
    /// What an agent with this config needs. `volume_key` is the ARN of the customer-managed key of its volumes.
    /// Without it, any key will do, since the account's default may be such a key too.
    pub fn node(&self, volume_key: Option<&str>) -> Policy {
        let observe = [
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeAutoScalingInstances",
            "ec2:DescribeInstances",
            "ec2:DescribeVolumes",
        ];
        let mut leave = vec![
            "autoscaling:CompleteLifecycleAction",
            "autoscaling:RecordLifecycleActionHeartbeat",
            "autoscaling:TerminateInstanceInAutoScalingGroup",
        ];
        // A berth can move to another zone only where it can get a new volume.
        leave.extend(self.config.volume.as_ref().map(|_| "autoscaling:UpdateAutoScalingGroup"));
        let always = [
            allow("Observe", &observe, [ANY]),
            self.on_own("ClaimAndFence", &["ec2:AttachVolume", "ec2:DetachVolume", "ec2:TerminateInstances"]),
            self.set_volume_tag("MarkVolumes", tag::STATE),
            self.on_own("GrowVolumes", &["ec2:ModifyVolume"]),
            self.on_own("LeaveAndReplace", &leave),
            allow("ReadObjects", &["s3:GetObject"], self.objects([ANY])),
            allow("WriteObjects", &["s3:PutObject"], self.objects(WRITTEN)),
            self.create_objects("ArchiveEtcd", "software/etcd-*"),
            self.create_objects("AddEvents", "events/*"),
            allow(
                "DeleteObjects",
                &["s3:DeleteObject"],
                self.objects(["backups/*", "clients/*", "events/*", "imports/*", "reports/*"]),
            ),
            allow("AbortUploads", &["s3:AbortMultipartUpload"], self.objects(["backups/*"])),
            self.list_objects(),
        ];
        let optional = [self.create_volumes(), self.move_addresses(), self.keep_records()].into_iter().flatten();
        let optional = optional.chain(self.backup_key()).chain(self.keep_copy()).chain(self.publish_metrics());
        Policy::of(always.into_iter().chain(optional).chain(self.signal()).chain([self.kms(volume_key.unwrap_or(ANY))]))
    }

    fn on_own(&self, sid: &'static str, actions: &[&'static str]) -> Statement {
        allow(sid, actions, [ANY]).tagged(tag::CLUSTER, &self.config.cluster)
    }

    /// Only with `If-None-Match`, so that no node can spoil an object that is there.
    fn create_objects(&self, sid: &'static str, keys: &str) -> Statement {
        allow(sid, &["s3:PutObject"], self.objects([keys])).when("Null", "s3:if-none-match", ["false"])
    }

    fn create_volumes(&self) -> Vec<Statement> {
        if self.config.volume.is_none() {
            return Vec::new();
        }
        let (volumes, own) = ([self.arn("ec2", "volume/*")], format!("aws:RequestTag/{}", tag::CLUSTER));
        vec![
            allow("CreateVolumes", &["ec2:CreateVolume"], &volumes).when("StringEquals", &own, [&self.config.cluster]),
            allow("TagNewVolumes", &["ec2:CreateTags"], &volumes).when(
                "StringEquals",
                "ec2:CreateAction",
                ["CreateVolume"],
            ),
        ]
    }

    fn move_addresses(&self) -> Vec<Statement> {
        match self.config.address.kind {
            AddressKind::Eni => vec![
                allow("ObserveInterfaces", &["ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets"], [ANY]),
                self.on_own("MoveInterfaces", &["ec2:AttachNetworkInterface", "ec2:DetachNetworkInterface"]),
            ],
            AddressKind::Eip => {
                let actions = ["ec2:AssociateAddress", "ec2:DisassociateAddress"];
                let primary = allow("OntoPrimaryInterfaces", &actions, [self.arn("ec2", "network-interface/*")]);
                vec![
                    allow("ObserveElasticIps", &["ec2:DescribeAddresses"], [ANY]),
                    self.on_own("MoveElasticIps", &actions),
                    primary.tagged(NODE_OF, &self.config.cluster),
                ]
            }
            AddressKind::Dns => Vec::new(),
        }
    }

    fn keep_records(&self) -> Vec<Statement> {
        let address = &self.config.address;
        let Some(zone) = &address.hosted_zone_id else { return Vec::new() };
        let zone = self.global_arn("route53", &format!("hostedzone/{zone}"));
        let mut statements = Vec::new();
        if let Some(domain) = address.domain.as_ref().filter(|_| address.manages_berth_names()) {
            let readable = [self.global_arn("route53", "change/*"), zone.clone()];
            statements.push(point("PointNames", &zone, &format!("etcd-?.{domain}")));
            statements.push(allow("ReadNames", &["route53:GetChange", "route53:ListResourceRecordSets"], readable));
        }
        if let Some(name) = address.managed_service_name() {
            statements.push(point("PointServiceName", &zone, name));
            statements.push(allow("ReadServiceName", &["route53:ListResourceRecordSets"], [&zone]));
        }
        statements
    }

    fn signal(&self) -> Option<Statement> {
        let stack = match self.config.signal.stack.as_ref()? {
            arn if arn.starts_with("arn:") => arn.clone(),
            name => self.arn("cloudformation", &format!("stack/{name}/*")),
        };
        Some(allow("Signal", &["cloudformation:DescribeStacks", "cloudformation:SignalResource"], [stack]))
    }

    /// Metrics have no ARNs, so the namespace is all that IAM can narrow.
    fn publish_metrics(&self) -> Option<Statement> {
        let publish = allow("PublishMetrics", &["cloudwatch:PutMetricData"], [ANY]);
        let publish = publish.when("StringEquals", "cloudwatch:namespace", [MetricsConfig::NAMESPACE]);
        self.config.metrics.cloudwatch.then_some(publish)
    }

    /// EBS makes these calls in the agent's name.
    fn kms(&self, key: &str) -> Statement {
        let actions = ["kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext"];
        let ec2 = format!("ec2.{}.amazonaws.com*", self.region);
        allow("UseVolumeKey", &actions, [key]).when("StringLike", "kms:ViaService", [ec2])
    }
}

fn point(sid: &'static str, zone: &str, name: &str) -> Statement {
    allow(sid, &["route53:ChangeResourceRecordSets"], [zone])
        .when("ForAllValues:StringLike", "route53:ChangeResourceRecordSetsNormalizedRecordNames", [name])
        .when("ForAllValues:StringLike", "route53:ChangeResourceRecordSetsRecordTypes", ["A"])
}
