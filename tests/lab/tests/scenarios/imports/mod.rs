//! Data from other tools, in a running cluster and in a new one.

#[path = "../../../../../agent/backup/tests/backup/foreign.rs"]
mod foreign;

use std::fs::{self, File};
use std::path::Path;

use berth_lab::harness::*;
use etcd_client::{DeleteOptions, PutOptions};
use serde_json::Value;

use crate::deploy::deploy;

/// Gives etcd's snapshot, and its revision.
fn save(lab: &Lab, endpoint: &str, folder: &Path) -> (Vec<u8>, i64) {
    let file = folder.join("snapshot");
    lab.sh(&format!("ETCDCTL_ENDPOINTS={endpoint} etcdctl snapshot save {}", file.display())).ok();
    (fs::read(&file).unwrap(), berth_backup::inspect(&File::open(&file).unwrap()).unwrap().revision)
}

/// A role with the operator's rights, and those that docs/importing.md asks for.
fn add_importer(lab: &Lab, prefix: &str) {
    let manual = include_str!("../../../../../docs/importing.md");
    let added = manual.split_once("```json").unwrap().1.split_once("```").unwrap().0;
    let added: Vec<Value> = serde_json::from_str(&added.replace("BUCKET", BUCKET).replace("PREFIX", prefix)).unwrap();
    let mut policy: Value = serde_json::from_str(&lab.berth(&["iam", "operator"]).ok()).unwrap();
    policy["Statement"].as_array_mut().unwrap().extend(added);
    lab.put_role("importer", &policy.to_string());
    // HeadBucket tells the region even so.
    lab.expect_denial("assumed-role/importer/session: s3:ListBucket");
}

/// Asserts that every member began this epoch with the keys of `then`.
#[track_caller]
fn assert_opened_with(lab: &Lab, epoch: u64, then: &State) {
    let status = lab.wait_status("three voters", |status| status.is_healthy() && status.json["voters"] == 3);
    let first = lab.record()["origin"]["first_revision"].as_i64().unwrap();
    assert!(status.json["epoch"] == epoch && first > then.revision && !then.keys.is_empty(), "{:#}", status.json);
    for berth in &status.berths {
        let now = lab.state_at(berth.endpoint(), first);
        assert!(now.keys == then.keys && now.cluster != then.cluster, "{} has {now:?}", berth.name);
    }
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_gardener_chain_in_s3_and_a_kops_folder_replace_a_running_clusters_data() {
    let (lab, folder) = (Setup::new().set("healing.report_interval", "1s").up(), tempfile::tempdir().unwrap());
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let endpoint = before.leader().endpoint();
    lab.etcdctl(&["put", "/doomed/a", "in the full snapshot"]).ok();
    writer.wait_for_more(20);
    let (snapshot, base) = save(&lab, endpoint, folder.path());
    let history = lab.with_etcd(endpoint, lab.patience, async |client| {
        let lease = client.lease_grant(500, None).await?.id();
        client.put("/leased", "after it", Some(PutOptions::new().with_lease(lease))).await?;
        client.put("/doomed/b", "", None).await?;
        let deleted = client.delete("/doomed/", Some(DeleteOptions::new().with_prefix())).await?;
        let last = deleted.header().unwrap().revision();
        Ok((foreign::watch(client, base..=last).await?, last, lease))
    });
    let (events, last, lease) = history.unwrap();
    let [early, late] = [base, last].map(|revision| lab.state_at(endpoint, revision));
    let mut chain = foreign::gardener(&snapshot, base, &events, &[base..=base + 1, base + 2..=last]);
    let missing = format!("v2/{}.gz", foreign::delta_name(&(base..=base + 1)));
    let bytes = chain.remove(&missing).unwrap();
    chain.iter().for_each(|(name, bytes)| lab.put_object(&format!("shoot/{name}"), bytes));
    add_importer(&lab, "shoot");
    let restore = |source: &str| lab.exec_as("importer", &["berth", "restore", "--confirm", CLUSTER, "--from", source]);
    let (in_s3, everyone) = (format!("s3://{BUCKET}/shoot/"), lab.bystanders(&["etcd-0", "etcd-1", "etcd-2"]));

    let refusal = restore(&in_s3).failed();
    assert!(refusal.contains(&format!("the last that can be reached is {base};")), "{refusal}");
    writer.wait_for_more(20);
    lab.assert_untouched(&everyone);

    lab.put_object(&format!("shoot/{missing}"), &bytes);
    let said = restore(&in_s3).ok();
    assert!(said.contains("and 2 deltas") && said.contains("To undo this"), "{said}");
    assert_opened_with(&lab, 2, &late);
    let left = lab.with_etcd(endpoint, lab.patience, async |client| client.lease_time_to_live(lease, None).await);
    assert_eq!(left.unwrap().granted_ttl(), 3600);
    assert_eq!(writer.finish_after(&[Kept::UpTo(last)]).members, 3);

    foreign::write(folder.path(), &foreign::kops("etcd/main/", 1, &snapshot));
    restore(folder.path().join("etcd").to_str().unwrap()).ok();
    assert_opened_with(&lab, 3, &early);
}

#[test]
fn a_first_deployment_starts_from_a_gzip_snapshot_once() {
    let (old, folder) = (Setup::new().members(1).etcd("3.4").up(), tempfile::tempdir().unwrap());
    let endpoint = old.wait_healthy().leader().endpoint().to_owned();
    old.writer().finish();
    let (then, file) = (old.state_at(&endpoint, 0), folder.path().join("snapshot.gz"));
    fs::write(&file, foreign::gzip(&save(&old, &endpoint, folder.path()).0)).unwrap();
    drop(old);

    let (lab, file) = (Setup::new().empty(), file.to_str().unwrap());
    let subnets = Vec::from_iter(lab.world().zones.into_iter().map(|zone| zone.subnet)).join(",");
    let flags = ["--stack", STACK, "--subnets", &subnets, "--etcd", "image", "--agent", "image", "--from", file];
    let said = deploy(&lab, &flags).ok();
    assert!(said.contains("starts with the data of") && said.contains("of etcd 3.4"), "{said}");
    assert_eq!(lab.stack().status, "CREATE_COMPLETE");
    assert_opened_with(&lab, 1, &then);
    lab.wait_until("a backup", || lab.catalog().newest().is_ok());

    // Neither the same command nor one with other data takes the cluster back.
    lab.etcdctl_ok(&["put", "/later", "kept"]);
    deploy(&lab, &flags).ok();
    let refusal = deploy(&lab, &["--from", file, "--to-revision", "2"]).failed();
    assert!(refusal.contains("berth restore --from"), "{refusal}");
    assert_eq!((&lab.record()["epoch"]["number"], lab.record()["request"].is_null()), (&1.into(), true));
    assert!(lab.etcdctl(&["get", "/later"]).ok().contains("kept"));
}
