//! Keys of the user's own, and a second bucket in another region.

use berth_backup::Catalog;

use super::*;

const KEY: &str = "arn:aws:kms:eu-west-1:123456789012:key/backups";
const COPY_KEY: &str = "arn:aws:kms:us-west-2:123456789012:key/copy";
const THE_COPY: &str = "--bucket spare --prefix copies --region us-west-2";

#[test]
#[ignore = "long: tests/run --full"]
fn backups_are_encrypted_and_copied_to_a_bucket_that_may_fail() {
    let parameters = [
        ("BackupKmsKeyArn", KEY),
        ("BackupCopyBucket", "spare"),
        ("BackupCopyRegion", "us-west-2"),
        ("BackupCopyPrefix", "copies/"),
        ("BackupCopyKmsKeyArn", COPY_KEY),
    ];
    let setup = setup().members(1).set("backup.upkeep_interval", "1s");
    let lab = parameters.iter().fold(setup, |setup, (name, value)| setup.parameter(name, value)).up();
    let holder = lab.wait_healthy().leader().instance().to_owned();
    let copy = || writer_report(&lab, &holder)["copy"].take();

    // The second bucket is not there yet, which holds nothing up.
    lab.wait_until("the trouble", || {
        copy()["trouble"]["message"].as_str().is_some_and(|it| it.contains("NoSuchBucket"))
    });
    put_noise(&lab, 9);
    lab.berth(&["backup", "now"]).ok();
    lab.inject(s3_fault("CompleteMultipartUpload", Failure::Down).times(1));
    lab.order(Order::CreateBucket { name: "spare".into(), region: "us-west-2".into() });
    let writer = lab.writer();
    lab.wait_until("the copy to catch up", || copy()["trouble"].is_null() && !copy()["saved_revision"].is_null());
    lab.wait_until("the copy to follow a merge", || lab.world().grants["KeepCopy s3:DeleteObject"]);
    writer.finish();
    let saved = wait_saved(&lab);
    lab.wait_until("the copy to have it all", || copy()["saved_revision"] == saved);

    let mut grants = lab.world().grants;
    grants.retain(|grant, _| grant.contains("Copy") || grant.starts_with("UseBackupKey"));
    assert!(grants.len() == 8 && grants.values().all(|is_used| *is_used), "{grants:#?}");

    // Reading takes the key, which a drill's policy has if it is printed for the config.
    let config = format!("cluster = 'lab'\nbucket = 'lab'\nbackup.kms_key = '{KEY}'");
    let policy = |flags: &str| {
        lab.sh(&format!("f=$(mktemp); trap 'rm $f' EXIT; echo \"{config}\" >$f; berth iam drill {flags}")).ok()
    };
    let export = ["bash", "-ec", "d=$(mktemp -d); trap 'rm -r $d' EXIT; berth backup export $d/db"];
    lab.put_role("drill", &policy(""));
    lab.expect_denial("assumed-role/drill/session: kms:Decrypt");
    assert!(lab.exec_as("drill", &export).failed().contains("kms:Decrypt"));
    lab.put_role("drill", &policy("--config $f"));
    lab.exec_as("drill", &export).ok();

    empty_the_bucket(&lab);
    lab.assert_exports(THE_COPY, saved);
    wait_saved(&lab);
    let names = lab.objects("spare", "copies/lab/backups/").into_keys();
    let copied = Catalog::new(names.map(|key| (key.replace("copies/lab/backups/", ""), 1)));
    assert!(copied.to_revision(saved - 10).is_ok() && lab.catalog().to_revision(saved - 10).is_err());

    // Without the key, the next agent cannot read what this one wrote.
    let known = snapshots(&lab);
    lab.note_grants();
    lab.expect_denial("kms:");
    lab.update_stack(&[("BackupKmsKeyArn", "")]);
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    lab.wait_for_log("etcd-0", "a new chain begins");
    wait_for_snapshot(&lab, &known);
    lab.etcdctl(&["put", "/a", "1"]).ok();
    wait_saved(&lab);
}
