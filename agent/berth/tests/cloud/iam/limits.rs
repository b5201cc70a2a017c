//! What each policy forbids, tried call by call.

use berth_cloud::{AddressTarget, Service};
use berth_lab::wire;

use super::*;

/// Its name begins like that of the cluster under test, and it shares the bucket.
const NEIGHBOUR: &str = "lab2";

impl Fake {
    /// Whether IAM lets the call through, whatever the service then makes of it.
    fn admits(&self, service: Service, line: &str, body: &str) -> bool {
        self.admits_with(service, line, &[], body)
    }

    fn admits_with(&self, service: Service, line: &str, headers: &[(&str, &str)], body: &str) -> bool {
        let (method, uri) = line.split_once(' ').unwrap();
        let scope = format!("AWS4-HMAC-SHA256 Credential=key/20270115/us-east-1/{service}/aws4_request");
        let request = axum::http::Request::builder().method(method).uri(uri).header("authorization", scope);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = wire::api(&mut self.cloud(), &self.caller(), &request.body(body.to_owned().into()).unwrap());
        reply.response.unwrap().status() != 403
    }

    fn admits_query(&self, (service, query): &(Service, String)) -> bool {
        self.admits(*service, "POST /", &format!("Action={query}"))
    }

    /// Each line is a method and a path in the bucket.
    #[track_caller]
    fn assert_objects(&self, allowed: &[&str], denied: &[&str]) {
        for line in allowed.iter().chain(denied) {
            let (method, path) = line.split_once(' ').unwrap();
            if !path.contains('?') {
                self.put(path, b"{}".into());
            }
            let admitted = self.admits(Service::S3, &format!("{method} /{NAME}/{path}"), "");
            assert_eq!(admitted, allowed.contains(line), "{line}");
        }
    }
}

/// A cluster's instance, and each change that a node makes to a cluster with this kind of address.
fn cluster(fake: &Fake, name: &str, kind: &str) -> (InstanceId, Vec<(Service, String)>) {
    let spec = StackSpec::cluster(&fake.cloud(), name).parameter("Bucket", NAME).parameter("AddressKind", kind);
    let (instance, volume) = (fake.create(spec.parameter("Members", 1)), fake.used_volume(name));
    let mut cloud = fake.cloud();
    let (stack, primary) = (cloud.stack(name).unwrap(), cloud.instance(&instance).unwrap().primary_interface.clone());
    let group = format!("AutoScalingGroupName={}", stack.physical_id("Group0").unwrap());
    let address = if let Some(interface) = stack.physical_id("Interface0").map(Into::into) {
        let attachment = cloud.attach_interface(&interface, &instance, 1).unwrap();
        [
            format!("AttachNetworkInterface&NetworkInterfaceId={interface}&InstanceId={instance}&DeviceIndex=1"),
            format!("DetachNetworkInterface&AttachmentId={attachment}"),
        ]
    } else {
        let allocation = cloud.addresses().find(|it| it.tags["berth:cluster"] == name).unwrap().id.clone();
        let association =
            cloud.associate_address(&allocation, AddressTarget::Interface(primary.clone()), true).unwrap();
        [
            format!("DisassociateAddress&AssociationId={association}"),
            format!("AssociateAddress&AllocationId={allocation}&NetworkInterfaceId={primary}"),
        ]
    };
    let tag = format!("TagSpecification.1.Tag.1.Key=berth:cluster&TagSpecification.1.Tag.1.Value={name}");
    let ec2 = [
        format!("CreateVolume&{tag}"),
        format!("AttachVolume&VolumeId={volume}&InstanceId={instance}"),
        format!("DetachVolume&VolumeId={volume}"),
        format!("ModifyVolume&VolumeId={volume}&Size=2"),
        format!("CreateTags&ResourceId.1={volume}&Tag.1.Key=berth:state&Tag.1.Value=retired"),
        format!("TerminateInstances&InstanceId.1={instance}"),
    ];
    let autoscaling = [
        format!("UpdateAutoScalingGroup&{group}"),
        format!("RecordLifecycleActionHeartbeat&{group}"),
        format!("CompleteLifecycleAction&{group}"),
        format!("TerminateInstanceInAutoScalingGroup&InstanceId={instance}"),
    ];
    let calls = (autoscaling.map(|query| (Service::AutoScaling, query)).into_iter())
        .chain(address.into_iter().chain(ec2).map(|query| (Service::Ec2, query)))
        .chain([(Service::CloudFormation, format!("SignalResource&StackName={name}"))]);
    (instance, calls.collect())
}

#[tokio::test]
async fn a_node_may_do_to_its_own_cluster_what_it_may_not_do_to_another() {
    let fake = Fake::start().await;
    for kind in ["eni", "eip"] {
        fake.reset();
        let ((me, own), (_, others)) = (cluster(&fake, NAME, kind), cluster(&fake, NEIGHBOUR, kind));
        fake.act_as(Caller::Instance(me));
        others.iter().for_each(|call| assert!(!fake.admits_query(call), "{call:?}"));
        own.iter().for_each(|call| assert!(fake.admits_query(call), "{call:?}"));
    }
    fake.assert_objects(
        &[
            "GET lab/pki/authorities.json",
            "PUT lab/record.json",
            "DELETE lab/reports/i",
            "GET ?list-type=2&prefix=lab/",
        ],
        &[
            "GET lab2/pki/authorities.json",
            "PUT lab2/record.json",
            "DELETE lab2/reports/i",
            "GET ?list-type=2&prefix=lab2/",
        ],
    );
}

#[tokio::test]
async fn a_node_can_destroy_nothing_and_cannot_make_anothers_volume_its_own() {
    let fake = Fake::start().await;
    let ((me, _), (neighbour, _)) = (cluster(&fake, NAME, "eni"), cluster(&fake, NEIGHBOUR, "eni"));
    let (own, foreign) = (fake.used_volume(NAME), fake.used_volume(NEIGHBOUR));
    fake.act_as(Caller::Instance(me.clone()));
    let tag = "TagSpecification.1.Tag.1.Key=berth:cluster&TagSpecification.1.Tag.1.Value=lab";
    for query in [
        format!("DeleteVolume&VolumeId={own}"),
        format!("DeleteTags&ResourceId.1={own}&Tag.1.Key=berth:state"),
        format!("AttachVolume&VolumeId={foreign}&InstanceId={me}"),
        format!("AttachVolume&VolumeId={own}&InstanceId={neighbour}"),
        format!("CreateTags&ResourceId.1={foreign}&Tag.1.Key=berth:cluster&Tag.1.Value=lab"),
        format!("CreateTags&ResourceId.1={own}&Tag.1.Key=berth:cluster&Tag.1.Value=lab2"),
        format!("CreateVolume&SnapshotId=snap-1&{tag}"),
        "CreateVolume&Size=1".into(),
    ] {
        assert!(!fake.admits_query(&(Service::Ec2, query.clone())), "{query}");
    }
    assert!(!fake.admits_query(&(Service::CloudFormation, "DeleteStack&StackName=lab".into())));
    fake.assert_objects(
        &["GET lab/software/berth-0"],
        &[
            "DELETE lab/reports/i?versionId=1",
            "DELETE lab/record.json",
            "DELETE lab/pki/authorities.json",
            "PUT ?versioning",
            "PUT ?lifecycle",
            "PUT lab/software/berth-0",
            "PUT lab/deploy/cluster.yaml",
            "PUT lab/software/etcd-0",
            "DELETE lab/software/etcd-0",
        ],
    );
    for (key, expected) in [("software/etcd-1", true), ("software/berth-1", false), ("deploy/pool.yaml", false)] {
        let created = fake.admits_with(Service::S3, &format!("PUT /lab/lab/{key}"), &[("if-none-match", "*")], "");
        assert_eq!(created, expected, "{key}");
    }
    fake.assert_objects(&["DELETE lab/events/old"], &["PUT lab/events/old", "DELETE lab2/events/old"]);
    for (namespace, expected) in [("Berth", true), ("Billing", false)] {
        let action = [("x-amz-target", "GraniteServiceVersion20100801.PutMetricData")];
        let body = format!(r#"{{"Namespace": "{namespace}", "MetricData": [{{"MetricName": "M", "Value": 1}}]}}"#);
        assert_eq!(fake.admits_with(Service::CloudWatch, "POST /", &action, &body), expected, "{namespace}");
    }
    assert_eq!(Vec::from_iter(fake.cloud().metrics().map(|(metric, _)| metric.namespace.clone())), ["Berth"]);
    let versions = "<Delete><Object><Key>lab/reports/i</Key><VersionId>1</VersionId></Object></Delete>";
    assert!(!fake.admits(Service::S3, "POST /lab?delete", versions));
}

#[tokio::test]
async fn a_node_writes_only_its_berths_address_records() {
    let fake = Fake::start().await;
    let [own, other] = [DOMAIN, "other.test"].map(|name| fake.cloud().create_hosted_zone(name).unwrap());
    let spec = StackSpec::cluster(&fake.cloud(), NAME).parameter("AddressKind", "dns");
    fake.act_as(Caller::Instance(fake.create(spec.parameter("DomainName", DOMAIN).parameter("HostedZoneId", &own))));
    for (zone, records, expected) in [
        (&own, &[("ETCD-1.lab.test.", "A")][..], true),
        (&own, &[("etcd-1.lab.test", "A"), ("www.lab.test", "A")], false),
        (&own, &[("etcd-1.lab.test", "NS")], false),
        (&other, &[("etcd-1.lab.test", "A")], false),
    ] {
        let changes = String::from_iter(records.iter().map(|(name, kind)| {
            format!(
                "<Change><Action>UPSERT</Action><ResourceRecordSet><Name>{name}</Name><Type>{kind}</Type><TTL>1</TTL>\
                 <ResourceRecords></ResourceRecords></ResourceRecordSet></Change>"
            )
        }));
        let batch = format!("<Request><ChangeBatch><Changes>{changes}</Changes></ChangeBatch></Request>");
        let admitted = fake.admits(Service::Route53, &format!("POST /2013-04-01/hostedzone/{zone}/rrset"), &batch);
        assert_eq!(admitted, expected, "{records:?}");
    }
}

#[tokio::test]
async fn neither_a_reader_nor_a_client_reads_a_key_or_a_backup_or_changes_the_cluster() {
    let fake = Fake::start().await;
    let (_, changes) = cluster(&fake, NAME, "eni");
    for role in ["reader", "client"] {
        fake.assume(role).await;
        changes.iter().for_each(|call| assert!(!fake.admits_query(call), "{call:?}"));
        fake.assert_objects(
            &["GET lab/record.json", "GET lab/clients/trust.json"],
            &[
                "GET lab/pki/authorities.json",
                "GET lab/pki/authorities.json?versionId=1",
                "GET lab/backups/1/full",
                "GET lab/forgotten/0/pki/authorities.json",
                "GET lab2/record.json",
                "PUT lab/record.json",
                "PUT lab/reports/i-0.json",
                "PUT lab/events/new",
                "DELETE lab/events/old",
                "PUT lab/clients/trust.json",
                "PUT lab/clients/answers/app/host.json",
                "DELETE lab/record.json",
            ],
        );
    }
    fake.assert_objects(&["GET lab/software/berth-0"], &["GET ?list-type=2", "GET ?list-type=2&prefix=lab/backups/"]);
}

#[tokio::test]
async fn a_drill_reads_backups_but_no_key_and_changes_nothing() {
    let fake = Fake::start().await;
    fake.assume("drill").await;
    fake.assert_objects(
        &["GET lab/backups/1/full", "GET ?list-type=2&prefix=lab/backups/"],
        &[
            "GET lab/pki/authorities.json",
            "GET lab2/backups/1/full",
            "PUT lab/backups/1/full",
            "DELETE lab/backups/1/full",
            "PUT lab/record.json",
        ],
    );
}

#[tokio::test]
async fn an_operator_keeps_to_its_cluster_and_destroys_nothing() {
    let fake = Fake::start().await;
    let (own, foreign) = (fake.used_volume(NAME), fake.used_volume(NEIGHBOUR));
    fake.assume("operator").await;
    let retag = |volume, to| format!("CreateTags&ResourceId.1={volume}&Tag.1.Key=berth:cluster&Tag.1.Value={to}");
    for query in [retag(&own, NEIGHBOUR), retag(&foreign, "lab.forgotten-1"), format!("DeleteVolume&VolumeId={own}")] {
        assert!(!fake.admits_query(&(Service::Ec2, query.clone())), "{query}");
    }
    fake.assert_objects(&["DELETE lab/record.json"], &["DELETE lab/record.json?versionId=1", "GET lab2/record.json"]);
}
