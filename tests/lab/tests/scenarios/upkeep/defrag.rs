//! `berth defrag`.

use std::sync::mpsc;
use std::time::Duration;

use super::*;

/// Longer than both timers that would end a member that hangs.
const TOO_LONG: Duration = Duration::from_secs(12);
const IMPATIENT: &str = "etcd.start_timeout = '6s'\nhealing.fence_after = '10s'";

/// etcd cannot swap its database's files while a snapshot is being read. So a client that stops reading one makes a
/// defragmentation last, with the member mute, for as long as `meanwhile` takes.
fn with_snapshot_open(lab: &Lab, berth: &BerthStatus, meanwhile: impl FnOnce()) {
    let ((opened, is_open), (release, released)) = (mpsc::channel(), tokio::sync::oneshot::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let read = lab.with_etcd(berth.endpoint(), lab.patience * 3, async move |client| {
                let mut snapshot = client.snapshot().await?;
                snapshot.message().await?;
                opened.send(()).unwrap();
                let _ = released.await;
                Ok(())
            });
            read.unwrap();
        });
        let _until_the_end = release;
        is_open.recv().unwrap();
        meanwhile();
    });
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_long_defragmentation_is_neither_killed_nor_fenced_nor_repeated() {
    let lab = setup().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let (slow, everyone) = (before.leader(), lab.bystanders(&BERTHS));
    fragment(&lab, slow);

    let fill = format!("fallocate -l $(($(df --output=avail -B1 {VOLUME} | tail -1) - 40000000)) {VOLUME}/filler");
    lab.on(&slow.name, &fill).ok();
    lab.wait_status("the status to know of the filler", |status| {
        let mut rows = status.json["berths"].as_array().into_iter().flatten();
        rows.any(|row| row["free_bytes"].as_u64().is_some_and(|free| free < 64 * MIB))
    });
    let said = lab.berth(&["defrag", &slow.name, "--yes"]).failed();
    assert!(said.contains(&slow.name) && said.contains("free") && stalls_in_turn(&lab).is_empty(), "{said}");
    lab.on(&slow.name, &format!("rm {VOLUME}/filler")).ok();

    reload_all(&lab, IMPATIENT);
    lab.wait_until("there to be room", || lab.berth(&["defrag", "--dry-run"]).succeeded());
    let mut command = None;
    with_snapshot_open(&lab, slow, || {
        command = Some(lab.spawn(&["berth", "defrag", "--yes"]));
        lab.wait_for_log(&slow.name, "starting defragment");
        for blow in ["true", "systemctl restart berth"] {
            lab.on(&slow.name, blow).ok();
            wait_until_all_show(&lab, &[&slow.name], "defragmenting");
            lab.holds_for(TOO_LONG, "it keeps the turn", || lab.record()["turn"]["berth"] == *slow.name);
            assert!(!lab.serves(slow.endpoint()));
            writer.wait_for_more(10);
        }
    });
    command.unwrap().wait().ok();

    assert!(all_are_small(&lab, &before));
    wait_at_rest(&lab);
    lab.assert_untouched(&everyone);
    assert!(lab.record()["last_fence"].is_null());
    let stalls = stalls_of_all(&lab);
    let longest = stalls.iter().map(|stall| stall.ended.duration_since(stall.began)).max().unwrap();
    assert_each_once(stalls.into_iter().map(|stall| stall.berth).collect());
    let gap = writer.finish().longest_gap;
    eprintln!("one member stalled for {longest:#}; a client of all three waited {gap:?} at the most");
}
