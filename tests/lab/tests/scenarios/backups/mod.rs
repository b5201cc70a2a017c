//! The backups, as the agents write them. Real etcd judges what comes out.

mod copy;
mod failures;
mod handover;
mod proof;
mod streaming;

use berth_backup::SnapshotName;
use berth_lab::harness::*;
use serde_json::Value;

use crate::checks::*;

fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "1s").set("backup.segment_interval", "200ms")
}

#[track_caller]
fn revision(lab: &Lab) -> i64 {
    let reply = lab.wait_for("a read", || Some(lab.etcdctl(&["get", "none", "-w", "json"])).filter(Output::succeeded));
    serde_json::from_str::<Value>(&reply.stdout).unwrap()["header"]["revision"].as_i64().unwrap()
}

/// Waits until the bucket has all that the cluster has now, and returns that revision.
#[track_caller]
fn wait_saved(lab: &Lab) -> i64 {
    let revision = revision(lab);
    lab.wait_for_backup(revision);
    revision
}

/// Writes this many megabytes that do not compress, a revision each.
#[track_caller]
fn put_noise(lab: &Lab, megabytes: usize) {
    lab.sh(&format!("for n in $(seq {megabytes}); do head -c 1000000 /dev/urandom | etcdctl put noise-$n; done")).ok();
}

fn snapshots(lab: &Lab) -> Vec<SnapshotName> {
    lab.catalog().snapshots().map(|snapshot| snapshot.name.clone()).collect()
}

/// Waits until the newest full snapshot is none of `known`, and returns why it was taken.
#[track_caller]
fn wait_for_snapshot(lab: &Lab, known: &[SnapshotName]) -> String {
    let name = lab.wait_for("a new full snapshot", || snapshots(lab).pop().filter(|name| !known.contains(name)));
    let manifest: Value =
        serde_json::from_str(&lab.object(&format!("lab/backups/{}", name.manifest())).unwrap()).unwrap();
    manifest["reason"].as_str().unwrap().to_owned()
}

fn delete_segments_of(lab: &Lab, revision: i64) {
    let catalog = lab.catalog();
    let holding = catalog.segments().filter(|segment| (segment.name.first..=segment.name.last).contains(&revision));
    holding.for_each(|segment| lab.delete_object(&format!("lab/backups/{}", segment.name)));
}

/// What the instance's report says of its writing the backups.
fn writer_report(lab: &Lab, instance: &str) -> Value {
    let report = lab.object(&format!("lab/reports/{instance}.json")).unwrap();
    serde_json::from_str::<Value>(&report).unwrap()["backup"]["writer"].take()
}

fn s3_fault(action: &str, failure: Failure) -> CallFault {
    CallFault::new(Service::S3, failure).action(action)
}
