//! What the shipped files promise, whatever runs them.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_cloud::cloudformation::{CLUSTER_TEMPLATE, POOL_TEMPLATE, StackSpec};

use crate::world::{NAME, World, cloud, user_data};

#[test]
fn the_generated_templates_are_fresh() {
    let generate = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cfn-templates/generate");
    let output = Command::new(generate).arg("--check").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn they_fit_what_cloudformation_reads_from_s3() {
    assert!(POOL_TEMPLATE.len() <= 51_200, "pool.yaml no longer fits into a request");
    assert!(CLUSTER_TEMPLATE.len().max(POOL_TEMPLATE.len()) <= 1_000_000);
}

/// The sizes are those that docs/templates.md promises. A real handle's URL is longer than the model's.
#[test]
fn the_user_data_leaves_room_for_the_users_text() {
    for shipped in [StackSpec::cluster, StackSpec::pool] {
        let world = World::create(|cloud| {
            let spec = shipped(cloud, NAME).parameter("EtcdVersion", "3.5.30");
            let spec = spec.parameter("AgentSha256", "a".repeat(64)).parameter("EtcdSha256", "e".repeat(64));
            spec.parameter("AgentConfig", "#".repeat(4096)).parameter("ExtraUserData", "#".repeat(3000))
        });
        let spare = (16 << 10) - user_data(world.instances()[0]).len();
        assert!(spare >= 1000, "only {spare} bytes are left for long names");
    }
}

#[test]
fn the_docs_name_every_parameter_and_output() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/templates.md")).unwrap();
    for world in [World::cluster(), World::pool()] {
        for name in world.stack().parameters().keys().chain(world.stack().outputs.keys()) {
            assert!(page.contains(&format!("`{name}`")), "docs/templates.md lacks {name}");
        }
    }
}

#[test]
fn bad_parameters_are_refused_before_anything_is_made() {
    let mut cloud = cloud();
    let (cluster, pool) = (StackSpec::cluster(&cloud, NAME), StackSpec::pool(&cloud, NAME));
    let first = cloud.subnets()[0].clone();
    let digest = "a".repeat(64);
    let cases = [
        (&cluster, vec![("Members", "4")], "AllowedValues"),
        (&cluster, vec![("Member", "3")], "[Member] do not exist"),
        (&cluster, vec![("ClusterName", "a\"\nEOF\nreboot")], "ClusterName failed to satisfy"),
        (&cluster, vec![("Bucket", "s3://mine")], "without s3://"),
        (&cluster, vec![("BucketPrefix", "etcd")], "end in a slash"),
        (&cluster, vec![("BucketPrefix", "*/")], "end in a slash"),
        (&cluster, vec![("VolumeSize", "big")], "be a number"),
        (&cluster, vec![("UpdateTimeout", "3601")], "not greater than 3600"),
        (&cluster, vec![("Subnet1", "subnet-1")], "does not exist"),
        (&cluster, vec![("AddressKind", "dns")], "Set DomainName"),
        (&cluster, vec![("AddressKind", "eip"), ("DomainName", "a.test")], "Leave DomainName empty"),
        (&cluster, vec![("HostedZoneId", "Z1")], "needs a DomainName"),
        (&cluster, vec![("AgentSha256", "'; reboot; '")], "64 lower-case hex digits"),
        (&cluster, vec![("EtcdVersion", "v3.5.30")], "no v in front"),
        (&cluster, vec![("EtcdSha256", &digest)], "needs an EtcdVersion"),
        (&cluster, vec![("AlarmTopicArn", "pager")], "ARN of a standard SNS topic"),
        (&cluster, vec![("AlarmTopicArn", crate::alarms::TOPIC), ("CloudWatch", "false")], "no alarms"),
        (&cluster, vec![("RunbookUrl", "https://wiki.test/berth")], "end in a slash"),
        (&pool, vec![("AddressKind", "dns")], "AllowedValues"),
        (&pool, vec![("Subnet1", first.id.as_str())], "Zone1 must be the zone of Subnet1"),
        (&pool, vec![("Subnet1", first.id.as_str()), ("Zone1", first.zone.as_str())], "three zones, or one"),
    ];
    for (spec, changes, expected) in cases {
        let spec = changes.iter().fold(spec.clone(), |spec, (name, value)| spec.parameter(name, value));
        let error = cloud.create_stack(spec).unwrap_err();
        assert!(error.message.contains(expected), "{changes:?}: {error}");
    }
    assert_eq!(cloud.stacks().count(), 0);
}

#[test]
fn further_config_reaches_the_instance_as_inert_text() {
    let config = "# it's $(reboot) `reboot` ${Bucket}\nEOF\n[etcd]\nquota = \"1GiB\"\n";
    let world = World::create(|cloud| StackSpec::cluster(cloud, NAME).parameter("AgentConfig", config));
    let script = user_data(world.instances()[0]);
    assert!(script.contains(&format!("base64 -d <<<'{}' >", BASE64_STANDARD.encode(config))));
    assert!(!script.contains("reboot"));
}

/// Whatever parameters the user data has or gains. `ExtraUserData` alone is code, and is meant to be.
#[test]
fn no_parameter_or_tag_can_break_out_of_its_place_in_the_user_data() {
    for shipped in [StackSpec::cluster, StackSpec::pool] {
        let usual = World::create(|cloud| shipped(cloud, NAME)).stack().parameters().clone();
        let template = shipped(&cloud(), NAME).template;
        let source = template.split_once("Fn::Base64:").unwrap().1.split_once("AutoScalingGroup").unwrap().0;
        let mut accepted = std::collections::BTreeSet::new();
        for (name, value) in usual.iter().filter(|(name, _)| source.contains(*name) && *name != "ExtraUserData") {
            for breakout in ["\"", "'", "\n", "\\", "$(", "`"] {
                let (mut cloud, text) = (cloud(), format!("{value}{breakout}marker/"));
                let spec = shipped(&cloud, NAME).parameter(name, &text).tag("team", &format!("{breakout}marker"));
                // A rule would refuse these alone, whatever their patterns.
                let spec = if name.starts_with("BackupCopy") && name != "BackupCopyBucket" {
                    spec.parameter("BackupCopyBucket", "spare")
                } else {
                    spec
                };
                if cloud.create_stack(spec).is_ok() {
                    cloud.run_for(std::time::Duration::from_secs(120));
                    accepted.extend(cloud.instances().next().map(|_| name.as_str()));
                    assert!(cloud.instances().all(|it| !user_data(it).contains("marker")), "{name} = {text:?}");
                }
            }
        }
        assert!(accepted.contains("AgentConfig"), "{accepted:?}");
    }
}

#[test]
fn the_user_data_holds_the_stacks_config() {
    for (name, world) in [("cluster", World::cluster()), ("pool", World::pool())] {
        let first = world.instances().into_iter().min_by_key(|instance| instance.launched).unwrap();
        let script = user_data(first).replace(&world.stack().id, "STACK");
        let script = world.stack().physical_id("ReadyHandle").map_or(script.clone(), |url| script.replace(url, "URL"));
        insta::assert_snapshot!(name, script.split("EOF_CONFIG").nth(1).unwrap().trim_start_matches(['\'', '\n']));
    }
}

/// Everything that changes something must name the cluster, the stack or a resource that the user gave. IAM can
/// confine metrics only to a namespace.
#[test]
fn the_role_reaches_no_other_cluster() {
    let only_looks = |sid: &str| sid.starts_with("Observe") || sid == "ReadNames";
    let key = "arn:aws:kms:us-east-1:111111111111:key/prod";
    for kind in ["eni", "eip", "dns"] {
        let world = World::create(|cloud| {
            let spec = StackSpec::cluster(cloud, NAME).parameter("AddressKind", kind).parameter("VolumeKmsKeyArn", key);
            let zone = cloud.create_hosted_zone("prod.test").unwrap();
            if kind == "dns" { spec.parameter("DomainName", "prod.test").parameter("HostedZoneId", zone) } else { spec }
        });
        let role = world.stack().resource("NodeRole").unwrap().properties();
        let statements = role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap();
        let unscoped = statements.iter().filter(|statement| !statement.to_string().contains(NAME));
        let unscoped: Vec<_> =
            unscoped.filter_map(|statement| statement["Sid"].as_str()).filter(|sid| !only_looks(sid)).collect();
        assert_eq!(unscoped, ["TagNewVolumes", "PublishMetrics", "SessionManager"]);
        for forbidden in [":*\"", "DeleteVolume", "DeleteObjectVersion", "DeleteTags"] {
            assert!(!role.to_string().contains(forbidden), "{forbidden}");
        }
    }
}
