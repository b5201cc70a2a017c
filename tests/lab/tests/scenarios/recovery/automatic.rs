//! `recovery.automatic`.

use std::time::Duration;

use super::*;

/// The agents take ten seconds to believe that volumes are gone.
const TOO_LONG: Duration = Duration::from_secs(13);

fn automatic() -> Setup {
    setup().set("recovery.automatic", "true").set("disk.probe_interval", "1s").set("disk.probe_deadline", "5s")
}

#[test]
#[ignore = "long: tests/run --full"]
fn lost_volumes_set_it_off_and_a_partition_or_an_outage_does_not() {
    let lab = automatic().up();
    let (writer, before, everyone) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS));
    let is_left_alone = || lab.record()["request"].is_null() && epoch(&lab) == 1;
    lab.partition(&["etcd-0"], &BERTHS[1..]);
    lab.partition(&["etcd-1"], &["etcd-2"]);
    lab.wait_status("quorum to be lost", |status| status.berths.iter().all(|berth| berth.waits_for("no quorum")));
    lab.holds_for(TOO_LONG, "a partition is waited out", is_left_alone);
    lab.fault(FaultKind::ApiDown, &["ec2"]);
    lab.holds_for(TOO_LONG, "volumes that EC2 cannot describe are not lost", is_left_alone);
    lab.fault(FaultKind::ApiDown, &["s3"]);
    lab.holds_for(A_WHILE, "neither are they without S3", is_left_alone);
    lab.heal();
    assert_back_whole(&lab, &before);
    assert_nothing_begun(&lab);
    lab.assert_untouched(&everyone);

    // The leader's log has every write that it has committed.
    writer.wait_for_more(20);
    let status = lab.wait_healthy();
    lab.fault(FaultKind::LoseVolume, &Vec::from_iter(status.followers().iter().map(|berth| &*berth.name)));
    let second = wait_reborn(&lab, &before, 2);
    assert_eq!(lab.record()["origin"]["from"]["kind"], "volume");
    writer.check_after(&[Kept::All]);

    let saved = put(&lab, second.leader(), "/saved", "in time");
    lab.wait_for_backup(saved);
    lab.fault(FaultKind::LoseVolume, &BERTHS);
    let third = wait_reborn(&lab, &second, 3);
    assert_eq!(opening_state(&lab, third.leader()).keys["/saved"].modified, saved);
    assert_eq!(writer.finish_after(&[Kept::All, Kept::Prefix]).members, 3);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_sole_member_that_loses_its_volume_or_its_data_comes_back_from_the_backups() {
    let lab = automatic().members(1).up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let saved = put(&lab, before.leader(), "/saved", "in time");
    lab.wait_for_backup(saved);
    lab.fault(FaultKind::LoseVolume, &["etcd-0"]);
    let after = wait_reborn(&lab, &before, 2);
    assert_eq!(after.leader().endpoint, before.leader().endpoint);
    assert_eq!(opening_state(&lab, after.leader()).keys["/saved"].modified, saved);
    writer.check_after(&[Kept::Prefix]);

    // Damage is no proof of a loss, so this takes an order.
    let saved = put(&lab, after.leader(), "/saved", "again");
    lab.wait_for_backup(saved);
    lab.fault(FaultKind::Corrupt, &["etcd-0"]);
    assert_says(&told(&recover(&lab, &[])), &["is lost: it is damaged", "1. the backups"]);
    let repaired = wait_reborn(&lab, &after, 3);
    assert_eq!(opening_state(&lab, repaired.leader()).keys["/saved"].modified, saved);
    writer.finish_after(&[Kept::Prefix; 2]);
}
