//! The bucket's settings.

use berth_cloud::{BucketConfiguration, BucketEncryption, Condition, LifecycleRule};

use super::*;

const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/1234";

#[tokio::test]
async fn careless_settings_are_found_and_their_commands_mend_them() {
    let ward = Ward::start(USUAL).await;
    *ward.fake.cloud().bucket_configuration_mut(NAME).unwrap() = BucketConfiguration {
        encryption: BucketEncryption { algorithm: "aws:kms".into(), key: Some(KEY.into()), bucket_key: false },
        public_access_block: None,
        lifecycle: Vec::new(),
    };
    let said = ward.ask().await;
    said.finds(
        3,
        &[
            ("bucket/no_bucket_key", KEY),
            ("bucket/public_access", "BlockPublicAcls, IgnorePublicAcls, BlockPublicPolicy, RestrictPublicBuckets"),
            ("bucket/old_versions", "put-bucket-lifecycle-configuration"),
        ],
    );
    ward.mend(&said).await;
    assert_eq!(ward.fake.cloud().bucket(NAME).unwrap().configuration.encryption.key.as_deref(), Some(KEY));

    ward.fake.cloud().set_versioning(NAME, false).unwrap();
    let said = ward.ask().await;
    ward.mend(said.finds(3, &[("bucket/not_versioned", "Status=Enabled")])).await;
}

#[tokio::test]
async fn a_lifecycle_rule_is_judged_by_what_it_reaches() {
    let ward = Ward::start(USUAL).await;
    let rule = |prefix: &str| LifecycleRule { enabled: true, prefix: prefix.into(), ..LifecycleRule::default() };
    let expiring = |prefix| LifecycleRule { expiration_days: Some(90), ..rule(prefix) };
    let moving = |class: &str| LifecycleRule { transitions: vec![(30, class.into())], ..rule("lab/backups/") };
    let old = |prefix| LifecycleRule { noncurrent_days: Some(7), ..rule(prefix) };
    let set = |rules: Vec<_>| ward.fake.cloud().bucket_configuration_mut(NAME).unwrap().lifecycle = rules;

    let disabled = LifecycleRule { enabled: false, ..expiring("") };
    let tagged = LifecycleRule { tag: Some(("scratch".into(), "yes".into())), ..expiring("") };
    set(vec![old("lab/"), disabled, tagged, expiring("lab2/"), expiring("lab/reports/"), moving("GLACIER_IR")]);
    ward.ask().await.finds(0, &[]);

    set(vec![old("lab/reports/"), expiring("la"), expiring("lab/backups/000001"), moving("DEEP_ARCHIVE")]);
    let said = ward.ask().await;
    said.finds(
        4,
        &[
            ("bucket/rule_deletes", "deletes record.json, pki/, backups/"),
            ("bucket/rule_deletes", "deletes backups/ after 90 days"),
            ("bucket/rule_archives", "moves backups/ to DEEP_ARCHIVE"),
            ("bucket/old_versions", "old versions in backups/,"),
        ],
    );
    assert!(!said.json.to_string().contains("put-bucket-lifecycle"), "that would delete the other rules");
}

#[tokio::test]
async fn without_a_record_the_tags_still_name_the_berths() {
    let ward = Ward::start(USUAL).await;
    ward.fake.cloud().delete_object(NAME, "lab/record.json", &Condition::None).unwrap();
    let twin = ward.new_volume(&ward.holders[1], "etcd-1");
    let said = ward.ask().await;
    said.finds(4, &[("tags/two_volumes", twin.as_str()), ("bucket/no_record", "check the cluster's name")]);
    assert!(said.in_state("ok").contains(&"groups"), "{:#}", said.json);
}
