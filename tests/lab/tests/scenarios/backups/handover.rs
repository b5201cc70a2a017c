//! The job moves with the leadership, at the worst moments.

use std::time::Duration;

use jiff::Timestamp;

use super::*;

/// Less than a call's time-out, and more than a change of leader takes.
const STALL: Failure = Failure::Slow(Duration::from_secs(7));

/// Returns the new leader.
fn move_leader(lab: &Lab, from: &BerthStatus, to: &BerthStatus) -> BerthStatus {
    let script =
        format!("ETCDCTL_ENDPOINTS={} etcdctl move-leader {}", from.endpoint(), to.member_id.as_ref().unwrap());
    lab.sh(&script).ok();
    to.clone()
}

#[test]
#[ignore = "long: tests/run --full"]
fn leaders_change_during_uploads_and_leave_no_gap() {
    let lab = setup().set("backup.upkeep_interval", "1h").up();
    let status = lab.wait_healthy();
    let (first, followers) = (status.leader().clone(), status.followers());
    let (began, writer) =
        (wait_saved(&lab), lab.writer_with(Pacing { interval: Duration::from_millis(5), ..Pacing::default() }));
    put_noise(&lab, 9);

    // During a full snapshot. The next leader answers the ask.
    let stall = Failure::Slow(Duration::from_mins(2));
    lab.inject(s3_fault("UploadPart", stall).by(first.instance().into()));
    let mut asking = lab.spawn(&["berth", "backup", "now"]);
    lab.wait_until("the upload to begin", || !calls_by(&lab, first.instance(), "UploadPart").is_empty());
    writer.wait_for_more(20);
    wait_saved(&lab);
    assert!(asking.is_running());
    let second = move_leader(&lab, &first, followers[0]);
    asking.wait().ok();
    lab.wait_until("the abort", || calls_by(&lab, first.instance(), "AbortMultipartUpload").len() == 1);
    assert_eq!(snapshots(&lab).len(), 2);

    // During a segment. The old leader hands in what it has only after the new one has covered it.
    lab.inject(s3_fault("PutObject", STALL).by(second.instance().into()));
    writer.wait_for_more(100);
    let (moved, third) = (Timestamp::now(), move_leader(&lab, &second, followers[1]));
    logged_after(&lab, third.instance(), moved, "this agent writes the backups");
    lab.heal();
    lab.wait_until("segments that overlap", || {
        let segments = Vec::from_iter(lab.catalog().segments().map(|segment| segment.name.clone()));
        segments.windows(2).any(|pair| pair[1].first <= pair[0].last)
    });

    // The leader's agent stops, and its member leads on.
    let stopped = Timestamp::now();
    lab.on(third.instance(), "systemctl stop berth").ok();
    writer.wait_for_more(20);
    wait_saved(&lab);
    let stand_in = [&first, &second].into_iter().min_by_key(|berth| &berth.name).unwrap();
    lab.wait_status("the stand-in", |status| status.json["backup"]["writer"] == *stand_in.name);
    let started = logged_after(&lab, stand_in.instance(), stopped, "does not keep the backups up").time;
    lab.on(third.instance(), "systemctl start berth").ok();
    logged_after(&lab, stand_in.instance(), started, "no longer writes the backups");

    // With no chance to hand anything in.
    lab.fault(FaultKind::PowerOff, &[&third.name]);
    writer.wait_for_more(50);
    writer.finish();
    let ended = wait_saved(&lab);
    let catalog = lab.catalog();
    let [window] = &catalog.windows()[..] else { panic!("{:#?}", catalog.windows()) };
    assert!(window.from.revision <= began && window.to.revision == ended, "{window:?}");
    lab.wait_replaced(&third);
    lab.assert_exports("", ended);
    // From the first snapshot, through every handover.
    lab.delete_object(&format!("lab/backups/{}", snapshots(&lab)[1].manifest()));
    lab.assert_exports("", ended);

    let lost = (began + ended) / 2;
    delete_segments_of(&lab, lost);
    let reachable = lab.catalog().furthest().unwrap().point.revision;
    let refusal = lab.sh(&format!("berth backup export $(mktemp -u) --to-revision {ended}")).failed();
    assert!(reachable < lost && refusal.contains(&format!("revision {reachable} ")), "{refusal}");
}
