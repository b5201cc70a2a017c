//! Merging and pruning, and backups that fail for longer than any is kept.

use std::time::Duration;

use jiff::Timestamp;

use super::*;

const FOREIGN: [&str; 2] = ["lab/backups/by-hand.db", "lab/imports/by-hand.db.zst"];

fn with_short_memory() -> Setup {
    let keys = ["keep_hourly", "keep_daily", "keep_weekly"].map(|key| (key, "0"));
    let keys = keys.into_iter().chain([("window", "2s"), ("upkeep_interval", "1s"), ("snapshot_interval", "3s")]);
    keys.fold(setup().members(1), |setup, (key, value)| setup.set(&format!("backup.{key}"), value))
}

#[test]
#[ignore = "long: tests/run --full"]
fn old_backups_go_but_never_the_last_good_one_and_a_failed_one_never_counts() {
    let lab = with_short_memory().up();
    let holder = lab.wait_healthy().leader().instance().to_owned();
    FOREIGN.iter().for_each(|key| lab.put_object(key, b"mine"));
    wait_saved(&lab);
    lab.berth(&["backup", "verify"]).ok();
    let (proven, writer) = (lab.catalog().proven().cloned().unwrap(), lab.writer());
    assert_eq!(wait_for_snapshot(&lab, &snapshots(&lab)), "scheduled");
    let doomed = snapshots(&lab).pop().unwrap();
    lab.wait_until("it to be pruned", || !lab.object_keys().iter().any(|key| key.ends_with(&doomed.to_string())));
    lab.wait_until("a merged segment", || {
        lab.catalog().segments().any(|it| it.name.latest.duration_since(it.name.earliest).as_millis() > 500)
    });

    // The log goes on, and no snapshot succeeds.
    lab.inject(s3_fault("CreateMultipartUpload", Failure::Denied));
    put_noise(&lab, 18);
    let trouble =
        lab.wait_for("the trouble", || writer_report(&lab, &holder)["trouble"]["message"].as_str().map(str::to_owned));
    assert!(trouble.contains("cannot take a full snapshot") && trouble.contains("s3:PutObject"), "{trouble}");
    assert!(lab.berth(&["backup", "now"]).failed().contains("s3:PutObject"));
    let known = [snapshots(&lab).pop().unwrap()];
    lab.holds_for(A_WHILE * 2, "the last good snapshot is kept", || snapshots(&lab).ends_with(&known));

    // etcd dies halfway through its stream.
    let began = Timestamp::now();
    lab.inject(s3_fault("CreateMultipartUpload", Failure::Slow(Duration::from_secs(7))).times(1));
    let asking = lab.spawn(&["berth", "backup", "now"]);
    let creations = || calls_by(&lab, &holder, "CreateMultipartUpload").into_iter().filter(|call| call.time > began);
    lab.wait_until("the upload to begin", || creations().any(|call| call.error.is_none()));
    lab.on(&holder, "systemctl kill --signal KILL berth-etcd").ok();
    asking.wait().failed();
    assert!(snapshots(&lab).ends_with(&known));
    assert!(calls_by(&lab, &holder, "CompleteMultipartUpload").is_empty());
    writer.finish();
    lab.assert_exports("", wait_saved(&lab));

    // A hole in the newest chain is noticed, and mended as soon as a snapshot can be taken.
    let lost = revision(&lab);
    lab.etcdctl(&["del", "--prefix", "noise"]).ok();
    lab.wait_until("the hole to be noticed", || {
        // Again and again, since a merge may be under way.
        delete_segments_of(&lab, lost);
        !said(&lab, &holder, "the bucket can no longer restore revision").is_empty()
    });
    lab.heal();
    lab.berth(&["backup", "now"]).ok();
    lab.assert_exports("", wait_saved(&lab));
    lab.wait_until("the trouble to end", || writer_report(&lab, &holder)["trouble"].is_null());
    assert_eq!(lab.catalog().proven(), Some(&proven));
    assert!(FOREIGN.iter().all(|key| lab.object(key).is_some()));
}
