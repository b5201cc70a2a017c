//! A volume with data is never taken for a blank one, and a new one is formatted once.

use std::time::Duration;

use berth_lab::harness::*;

use crate::checks::*;

/// Damages a sole member's volume and boots a successor. With `forgotten`, neither a tag nor the bucket says that the
/// volume was ever used, so that only its bytes protect it.
fn survives(setup: Setup, forgotten: bool, damage: impl FnOnce(&Lab), code: &str, mend: impl FnOnce(&Lab)) {
    let lab = setup.members(1).set("disk.probe_interval", "1s").set("disk.probe_deadline", "4s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    writer.wait_for_more(20);
    // A power loss takes with it what the journal has yet to write.
    wait_said(&lab, "done: format");
    power_off_unreplaced(&lab, &["etcd-0"]);
    let volume = lab.volume_of("etcd-0").unwrap();
    if forgotten {
        lab.order(Order::Tag { resource: volume.clone(), key: "berth:state".into(), value: None });
        empty_the_bucket(&lab);
    }
    damage(&lab);
    let hash = lab.hash_volume(&volume);

    lab.resume_launches(None);
    let successor = lab.wait_for("a holder", || lab.holder("etcd-0"));
    assert!(wait_for_reason(&lab, &successor, code).contains(&volume));
    lab.holds_for(A_WHILE * 2, "nothing is formatted", || said(&lab, &successor, "format ").is_empty());
    assert_eq!(lab.hash_volume(&volume), hash);

    mend(&lab);
    assert_back_whole(&lab, &before);
    assert_eq!(said_anywhere(&lab, "done: format").len(), 1);
    writer.finish();
}

#[test]
fn a_device_that_appears_late_is_waited_for() {
    let late =
        |lab: &Lab| lab.trouble(Trouble::LateDevice { volume: "etcd-0".into(), delay: Duration::from_secs(600) });
    survives(Setup::new(), true, late, "attaching", Lab::heal);
}

#[test]
fn a_device_that_cannot_be_read_is_not_blank() {
    let unreadable = |lab: &Lab| lab.trouble(Trouble::FailingReads { volume: "etcd-0".into() });
    survives(Setup::new(), true, unreadable, "damaged_volume", Lab::heal);
}

/// A block at 15 GiB, which a young filesystem has not used.
const SPARE_BLOCK: u64 = (15 << 18) + 12_345;

fn zero_superblock(lab: &Lab) {
    lab.on_volume("etcd-0", &format!("dd if=$DEVICE of=$DEVICE bs=4k count=1 seek={SPARE_BLOCK} conv=fsync"));
    lab.on_volume("etcd-0", "dd if=/dev/zero of=$DEVICE bs=4k count=1 conv=fsync");
}

fn restore_superblock(lab: &Lab) {
    power_off_unreplaced(lab, &["etcd-0"]);
    lab.on_volume("etcd-0", &format!("dd if=$DEVICE of=$DEVICE bs=4k count=1 skip={SPARE_BLOCK} conv=fsync"));
    lab.resume_launches(None);
}

#[test]
fn a_zeroed_superblock_is_not_blank() {
    survives(Setup::new(), false, zero_superblock, "damaged_volume", restore_superblock);
}

#[test]
fn nor_when_nothing_else_remembers_the_ext4_volume() {
    survives(Setup::new(), true, zero_superblock, "foreign_volume", restore_superblock);
}

#[test]
fn nor_when_nothing_else_remembers_the_xfs_volume() {
    survives(Setup::new().set("disk.filesystem", "xfs"), true, zero_superblock, "foreign_volume", restore_superblock);
}

#[test]
fn a_new_volume_full_of_noise_is_formatted_exactly_once() {
    let lab = Setup::new().empty();
    let volume: String =
        lab.ask(Request::Cloud(Order::CreateVolume { zone: "a".into(), size_gib: 1, tags: berth_tags("etcd-0") }));
    lab.on_volume(&volume, "dd if=/dev/urandom of=$DEVICE bs=1M count=1024 iflag=fullblock oflag=direct");
    lab.create_interface("a", berth_tags("etcd-0"));
    let first = lab.launch_in("a", &agent_user_data(""));
    let before = lab.wait_healthy();
    let writer = lab.writer();

    reboot(&lab, &first);
    assert_back_whole(&lab, &before);
    lab.fault(FaultKind::PowerOff, &[&first]);
    lab.launch_in("a", &agent_user_data(""));
    assert_back_whole(&lab, &before);
    assert_eq!(said_anywhere(&lab, "done: format").len(), 1);
    writer.finish();
}
