//! The instances' role, in each shape that the templates give it.

use std::collections::BTreeMap;

use berth::aws::Metadata;
use berth_cloud::ACCOUNT;
use serde_json::json;

use super::*;
use crate::tour::Tour;

const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/1234";

/// The statements that the agent itself never uses, and who does.
const OTHERS: [(&str, &str); 2] = [
    ("SessionManager", "the image's SSM agent, which the lab does not run"),
    ("UseVolumeKey", "EBS, in the name of whoever creates or attaches a volume; the lab has no KMS"),
];

/// Template and kind of address, each with and without a hosted zone where it can have one.
const SHAPES: [(&str, &str, bool); 9] = [
    ("cluster", "eni", false),
    ("cluster", "eni", true),
    ("cluster", "eip", false),
    ("cluster", "eip", true),
    ("cluster", "dns", false),
    ("cluster", "dns", true),
    ("pool", "eni", false),
    ("pool", "eni", true),
    ("pool", "eip", false),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Extras {
    None,
    SessionManager,
    /// A scenario of the backups shows that their grants are needed.
    BackupKeysAndCopy,
}

/// Creates the stack afresh. Returns an instance and the config that its user data writes.
fn deploy(fake: &Fake, (template, kind, zone): (&str, &str, bool), extras: Extras) -> (InstanceId, String) {
    fake.reset();
    let shipped = if template == "pool" { StackSpec::pool } else { StackSpec::cluster };
    let mut spec = shipped(&fake.cloud(), NAME).parameter("AddressKind", kind).parameter("BucketPrefix", "etcd/");
    spec = spec.parameter("VolumeKmsKeyArn", KEY).parameter("SessionManager", extras == Extras::SessionManager);
    if extras == Extras::BackupKeysAndCopy {
        spec = spec.parameter("BackupKmsKeyArn", format!("{KEY}5")).parameter("BackupCopyKmsKeyArn", format!("{KEY}6"));
        spec = spec.parameter("BackupCopyBucket", "spare").parameter("BackupCopyPrefix", "copies/");
    }
    if kind == "dns" || (zone && kind == "eni") {
        spec = spec.parameter("DomainName", DOMAIN);
    }
    if zone {
        let zone = fake.cloud().create_hosted_zone(DOMAIN).unwrap();
        spec = spec.parameter("HostedZoneId", zone).parameter("ServiceName", format!("etcd.{DOMAIN}"));
    }
    let instance = fake.create(spec);
    let script = String::from_utf8(fake.cloud().instance(&instance).unwrap().user_data.to_vec()).unwrap();
    let config = script.split("EOF_CONFIG").nth(1).unwrap().trim_start_matches('\'');
    (instance, config.to_owned())
}

/// By `Sid`, with every lone value as a list of one.
fn statements(policy: &Value) -> BTreeMap<String, Value> {
    fn listed(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), listed(value))).collect(),
            Value::Array(_) => value.clone(),
            _ => json!([value]),
        }
    }
    policy["Statement"].as_array().unwrap().iter().map(|it| (it["Sid"].to_string(), listed(it))).collect()
}

#[tokio::test]
async fn the_printed_policy_is_the_templates() {
    let (fake, directory) = (Fake::start().await, tempfile::tempdir().unwrap());
    let file = directory.path().join("config.toml");
    let with_backups = [SHAPES[0], SHAPES[6]].map(|shape| (shape, Extras::BackupKeysAndCopy));
    for (shape, extras) in SHAPES.map(|shape| (shape, Extras::None)).into_iter().chain(with_backups) {
        std::fs::write(&file, deploy(&fake, shape, extras).1).unwrap();
        // A pool's config says nothing of its volumes.
        let key = if shape.0 == "pool" { format!(" --volume-key {KEY}") } else { String::new() };
        let printed = fake.printed(&format!("node --account {ACCOUNT} --config {}{key}", file.display())).await;
        let role = fake.cloud().stack(NAME).unwrap().resource("NodeRole").unwrap().properties().clone();
        assert_eq!(statements(&printed), statements(&role["Policies"][0]["PolicyDocument"]), "{shape:?}");
    }
}

#[tokio::test]
async fn the_agent_is_granted_all_that_it_calls_and_nothing_else() {
    let fake = Fake::start().await;
    for shape in SHAPES {
        eprintln!("{shape:?}");
        let (instance, config) = deploy(&fake, shape, Extras::SessionManager);
        let config = berth_core::config::read(&[("user data", config)]).unwrap();
        *fake.me.lock().unwrap() = Some(instance.clone());
        fake.act_as(Caller::Instance(instance));
        let me = Metadata::new().unwrap().me().await.unwrap();
        let failed = Tour::run(config, me, &|| fake.cloud().run_for(Duration::from_secs(5))).await;
        // A pool's group waits for signals only in an update.
        assert!(failed.iter().all(|fault| shape.0 == "pool" && fault.detail.contains("signal")), "{failed:#?}");

        let role = fake.cloud().stack(NAME).unwrap().physical_id("NodeRole").unwrap().to_owned();
        fake.assert_fits(&role, |grant| OTHERS.iter().any(|(sid, _)| grant.split(' ').next() == Some(sid)));
    }
}

#[tokio::test]
async fn the_docs_say_what_each_action_is_for() {
    let fake = Fake::start().await;
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/iam.md")).unwrap();
    let mut policies = Vec::new();
    for role in ["operator", "reader", "drill", "client"] {
        policies.push(fake.printed(role).await);
    }
    let with_backups = (SHAPES[0], Extras::BackupKeysAndCopy);
    for (shape, extras) in SHAPES.map(|shape| (shape, Extras::SessionManager)).into_iter().chain([with_backups]) {
        deploy(&fake, shape, extras);
        let role = fake.cloud().stack(NAME).unwrap().resource("NodeRole").unwrap().properties().clone();
        policies.push(role["Policies"][0]["PolicyDocument"].clone());
    }
    for statement in policies.iter().flat_map(|policy| statements(policy).into_values()) {
        for action in statement["Action"].as_array().unwrap().iter().filter_map(Value::as_str) {
            assert!(page.contains(&format!("`{action}`")), "docs/iam.md lacks {action}");
        }
    }
}

#[tokio::test]
async fn printing_calls_nothing_and_lets_no_wildcard_in() {
    let (fake, directory) = (Fake::start().await, tempfile::tempdir().unwrap());
    let file = directory.path().join("config.toml");
    let with_key = |key: &str| {
        std::fs::write(&file, format!("cluster = 'lab'\nbucket = 'lab'\nvolume.kms_key = '{key}'")).unwrap();
        format!("iam node --config {}", file.display())
    };
    fake.berth("iam node").await.says(0, "Pass yours with --config");
    fake.berth("iam reader --region cn-north-1").await.says(0, "arn:aws-cn:s3:::lab/lab/record.json");
    let id = "1234abcd-12ab-34cd-56ef-1234567890ab";
    fake.berth(&with_key(id)).await.says(0, &format!("arn:aws:kms:us-east-1:*:key/{id}"));
    fake.berth(&with_key("alias/etcd")).await.says(1, "pass the key's ARN with --volume-key");
    for (arguments, code, words) in [
        ("iam node --account 12*", 2, "12 digits"),
        ("iam node --volume-key arn:aws:kms:us-east-1:123456789012:key/*", 2, "looks like"),
        ("iam client --name app*", 2, "letters, digits"),
        ("iam operator --region us-*", 1, "is not a region"),
    ] {
        fake.berth(arguments).await.says(code, words);
    }
    assert_eq!(fake.cloud().calls(), []);
}
