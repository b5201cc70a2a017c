//! Data that is damaged, or only seems so.

use berth_lab::harness::*;
use jiff::Timestamp;

use super::*;
use crate::planned::{shows, write_ballast};

/// Changes bytes among the first entries of the write-ahead log.
const DAMAGE_THE_LOG: &str =
    "mount $DEVICE $MOUNT; printf damage | dd of=$(ls $MOUNT/data/member/wal/*.wal) bs=1 seek=2000 conv=notrunc";

#[track_caller]
fn starts_from_data(lab: &Lab, host: &str, since: Timestamp) -> usize {
    said(lab, host, "from its data").iter().filter(|line| line.time > since).count()
}

#[test]
fn damage_is_found_by_the_check_or_by_etcd_and_the_member_is_rebuilt() {
    let lab = setup().up();
    let writer = lab.writer();
    let first = lab.wait_healthy().leader().clone();
    let (berth, others) = (first.name.as_str(), lab.bystanders_besides(&[&first.name]));
    writer.wait_for_more(50);

    // After a crash and after a power loss, the check finds it and etcd never runs on it.
    let began = Timestamp::now();
    lab.fault(FaultKind::Corrupt, &[berth]);
    let second = wait_rebuilt(&lab, &first);
    assert_eq!((&second.instance, &second.volume), (&first.instance, &first.volume));
    writer.wait_for_more(50);
    between_holders(&lab, berth, FaultKind::PowerOff, || drop(lab.on_volume(berth, DAMAGE_THE_LOG)));
    let third = wait_rebuilt(&lab, &second);
    assert_eq!(starts_from_data(&lab, berth, began), 0);

    // After a clean stop there is no check, and etcd's last words tell.
    writer.wait_for_more(50);
    between_holders(&lab, berth, FaultKind::Terminate, || drop(lab.on_volume(berth, DAMAGE_THE_LOG)));
    let fourth = wait_rebuilt(&lab, &third);
    assert_eq!(starts_from_data(&lab, berth, began), 1);

    assert_eq!((&fourth.volume, &fourth.endpoint, set_aside(&lab, berth)), (&first.volume, &first.endpoint, 3));
    assert_same_data(&lab);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn data_that_was_set_aside_goes_only_after_a_later_proof_and_only_with_its_mark() {
    let lab = setup().set("disk.keep_aside", "0s").set("backup.upkeep_interval", "1s").up();
    lab.berth(&["backup", "now"]).ok();
    let mut berth = lab.wait_healthy().followers()[0].clone();
    let name = berth.name.clone();
    for _ in 0..2 {
        lab.fault(FaultKind::Corrupt, &[&name]);
        berth = wait_rebuilt(&lab, &berth);
    }
    lab.on(&name, &format!("rm {VOLUME}/aside/0001-*/DELETE-LATER")).ok();
    lab.berth(&["backup", "verify"]).ok();
    lab.holds_for(A_WHILE, "the proof of an earlier snapshot deletes nothing", || set_aside(&lab, &name) == 2);
    lab.sh("etcdctl put changed since; berth backup now").ok();
    lab.holds_for(A_WHILE, "a snapshot that is not proven deletes nothing", || set_aside(&lab, &name) == 2);

    lab.berth(&["backup", "verify"]).ok();
    lab.wait_for_log(berth.instance(), "since a later backup is proven");
    assert!(lab.on(&name, &format!("ls {VOLUME}/aside")).ok().starts_with("0001-"));
    assert_eq!(set_aside(&lab, &name), 1);
}

#[test]
fn damaged_data_is_not_touched_until_the_others_have_quorum() {
    let lab = setup().etcd("3.4").up();
    let (writer, before, others) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS[1..]));
    let old = before.berth("etcd-0");
    lab.partition(&["etcd-1"], &["etcd-0", "etcd-2"]);
    lab.fault(FaultKind::Corrupt, &["etcd-0"]);
    let reason = wait_for_reason(&lab, old.instance(), "damaged_data");
    assert!(reason.contains("until the other members have quorum"), "{reason}");

    let digest =
        || lab.on("etcd-0", &format!("cd {VOLUME}; cksum stamp.json data/member/snap/db data/member/wal/*")).ok();
    let damaged = digest();
    lab.holds_for(A_WHILE * 2, "the data is as it was", || digest() == damaged);
    assert!(said_anywhere(&lab, "done: remove member").is_empty());

    lab.heal();
    wait_rebuilt(&lab, old);
    assert_eq!(set_aside(&lab, "etcd-0"), 1);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn a_full_disk_is_not_damage() {
    let lab = setup().set("disk.probe_interval", "1s").set("healing.fence_after", "2s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let full = before.followers()[0];
    let (others, pid) = (lab.bystanders_besides(&[&full.name]), lab.pid_of(&full.name, "berth-etcd"));
    // Even what is kept for root.
    let fill = "for size in 1G 64M 4M 256K 4K; do while fallocate -l $size aside/$((++n)); do :; done; done";
    lab.on(&full.name, &format!("cd {VOLUME}; mkdir aside; {fill}")).ok();
    lab.wait_until("etcd to die of it", || {
        write_ballast(&lab, before.leader(), 16).unwrap();
        lab.pid_of(&full.name, "berth-etcd") != pid
    });

    lab.wait_status("the reason to show", |status| shows(status, &full.name, "disk_full"));
    // Over four times `fence_after`, after which a host that could not start etcd would be replaced.
    lab.holds_for(A_WHILE * 4, "the member and its instance are kept", || {
        said_anywhere(&lab, "remove member").is_empty() && terminations(&lab).is_empty()
    });
    lab.on(&full.name, &format!("rm {VOLUME}/aside/*")).ok();
    assert_back_whole(&lab, &before);
    assert_eq!(set_aside(&lab, &full.name), 0);
    assert_same_data(&lab);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn the_member_whose_hash_differs_is_rebuilt_and_so_is_one_on_request() {
    let lab = setup().set("healing.hash_check_interval", "2s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let odd = before.followers()[0];
    let others = lab.bystanders_besides(&[&odd.name]);
    lab.etcdctl_ok(&["put", "balance", "one-hundred"]);
    lab.wait_until("the member to have it", || lab.serves(odd.endpoint()));
    assert!(said_anywhere(&lab, "remove member").is_empty());

    // Neither etcd nor any check of the file notices a changed value.
    let change = format!("LC_ALL=C sed -i s/one-hundred/six-hundred/g {VOLUME}/data/member/snap/db");
    lab.on(&odd.name, &format!("systemctl stop berth; systemctl stop berth-etcd; {change}; systemctl start berth"))
        .ok();
    wait_rebuilt(&lab, odd);
    assert_eq!(set_aside(&lab, &odd.name), 1);
    lab.on(&odd.name, &format!("grep -q six-hundred {VOLUME}/aside/*/member/snap/db")).ok();
    assert_same_data(&lab);
    lab.assert_untouched(&others);

    lab.wait_status("the request to end", |status| status.is_healthy() && status.json["request"].is_null());
    let status = lab.wait_healthy();
    let leader = status.leader();
    let (others, earlier) = (lab.bystanders_besides(&[&leader.name]), set_aside(&lab, &leader.name));
    lab.berth(&["member", "replace", &leader.name, "--yes"]).ok();
    let new = wait_rebuilt(&lab, leader);
    assert_eq!((&new.instance, &new.volume), (&leader.instance, &leader.volume));
    assert_eq!(set_aside(&lab, &leader.name), earlier + 1);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_member_that_dies_at_every_start_is_rebuilt() {
    let lab = setup().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let first = before.followers()[0];
    let others = lab.bystanders_besides(&[&first.name]);
    let while_stopped = |script: &str| {
        lab.on(
            &first.name,
            &format!("systemctl stop berth; systemctl stop berth-etcd; {script}; systemctl start berth"),
        )
        .ok()
    };
    lab.etcdctl_ok(&["put", "rotten", "value"]);
    lab.wait_until("the member to have it", || lab.serves(first.endpoint()));
    // The pages are sound, but the length of the key in one record is not.
    while_stopped(&format!(r"LC_ALL=C sed -i 's/\x06rotten/\x7frotten/g' {VOLUME}/data/member/snap/db"));
    let second = wait_rebuilt(&lab, first);

    // This etcd never gets far enough to hear that it has been removed.
    let squat = "import socket, time; it = socket.create_server((\"\", 2380)); time.sleep(900)";
    while_stopped(&format!(
        "systemd-run --unit=squatter /usr/bin/python3 -c '{squat}'; until ss -Hltn | grep -q :2380; do sleep 0.1; done"
    ));
    lab.wait_for_log(&first.name, "another process listens");
    let request = lab.spawn(&["berth", "member", "replace", &first.name, "--yes"]);
    lab.wait_until("the data to be set aside", || set_aside(&lab, &first.name) >= 2);
    lab.on(&first.name, "systemctl stop squatter").ok();
    request.wait().ok();
    wait_rebuilt(&lab, &second);
    lab.assert_untouched(&others);
    writer.finish();
}
