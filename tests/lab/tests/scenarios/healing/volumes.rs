//! Volumes that are deleted, blank, out of date, or will not mount.

use berth_lab::harness::*;

use super::*;

/// Leaves the filesystem recognisable, and beyond any safe repair.
const RUIN: &str =
    "mount $DEVICE $MOUNT; umount $MOUNT; debugfs -w -R 'clri <2>' $DEVICE; debugfs -w -R 'ssv state 2' $DEVICE";

#[test]
#[ignore = "long: tests/run --full"]
fn a_deleted_or_unmountable_volume_is_replaced_by_a_new_one() {
    let lab = setup().set("disk.probe_deadline", "5s").up();
    let writer = lab.writer();
    let first = lab.wait_healthy().leader().clone();
    let (berth, others) = (first.name.as_str(), lab.bystanders_besides(&[&first.name]));
    lab.fault(FaultKind::LoseVolume, &[berth]);
    let second = wait_rebuilt(&lab, &first);
    assert_ne!(second.volume, first.volume);
    assert_eq!((&second.instance, &second.endpoint), (&first.instance, &first.endpoint));

    // By its inode, since no path will lead to it. The whole volume does change: e2fsck notes its verdict there.
    let inode = lab.on(berth, &format!("stat -c %i {VOLUME}/data/member/snap/db")).ok();
    let database = |volume: &str| lab.on_volume(volume, &format!("debugfs -c -R 'cat <{inode}>' $DEVICE | cksum"));
    let mut ruined = String::new();
    between_holders(&lab, berth, FaultKind::PowerOff, || {
        lab.on_volume(berth, RUIN);
        ruined = database(berth);
    });
    assert_ne!(ruined.split_whitespace().last(), Some("0"), "the database could not be read");
    let third = wait_rebuilt(&lab, &second);
    assert_ne!(third.volume, second.volume);
    wait_retired(&lab, &second);
    assert_eq!(database(second.volume.as_deref().unwrap()), ruined);
    assert!(terminations(&lab).is_empty());
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn a_ready_made_volume_that_will_not_mount_is_formatted_only_when_confirmed() {
    let lab = setup().pool().set("disk.probe_deadline", "5s").up();
    let (writer, before, others) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS[1..]));
    let old = before.berth("etcd-0");
    let reformat = |consent: &[&str]| lab.berth(&[&["member", "replace", "etcd-0", "--reformat"], consent].concat());
    assert!(reformat(&["--confirm", CLUSTER]).failed().contains("needs no formatting"));

    between_holders(&lab, "etcd-0", FaultKind::PowerOff, || drop(lab.on_volume("etcd-0", RUIN)));
    let holder = lab.wait_for_new_holder("etcd-0", old.instance());
    assert!(wait_for_reason(&lab, &holder, "damaged_volume").contains("berth member replace etcd-0 --reformat"));
    reformat(&["--yes"]).failed();
    lab.holds_for(A_WHILE * 2, "nothing is done unasked", || {
        said(&lab, &holder, "format vol").is_empty() && said_anywhere(&lab, "remove member").is_empty()
    });

    reformat(&["--confirm", CLUSTER]).ok();
    let new = wait_rebuilt(&lab, old);
    assert_eq!((&new.volume, &new.endpoint), (&old.volume, &old.endpoint));
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_blank_volume_or_an_old_copy_never_votes_as_the_old_member() {
    // The last case needs the leader to stay the same.
    let lab = setup().set("etcd.election_timeout", "3s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let first = before.followers()[0];
    let (berth, zone) = (first.name.as_str(), first.zone.as_deref().unwrap());
    let others = lab.bystanders_besides(&[berth]);
    let swap_in = |old: &BerthStatus, new: &str| {
        between_holders(&lab, berth, FaultKind::PowerOff, || {
            tag_as(&lab, old.volume.as_deref().unwrap(), None);
            tag_as(&lab, new, Some(berth));
        });
        let rebuilt = wait_rebuilt(&lab, old);
        assert_eq!(rebuilt.volume.as_deref(), Some(new));
        assert!(said(&lab, rebuilt.instance(), "from its data").is_empty());
        rebuilt
    };
    let second = swap_in(first, &lab.create_volume(zone, Tags::new()));

    let copy = lab.create_volume(zone, Tags::new());
    lab.copy_volume(berth, &copy);
    writer.wait_for_more(50);
    let third = swap_in(&second, &copy);
    assert_eq!(set_aside(&lab, berth), 1);

    // Wound back in place, it has the right stamp. The leader knows how far the member's log had come.
    let earlier = lab.create_volume(zone, Tags::new());
    lab.copy_volume(berth, &earlier);
    // Only a heartbeat tells. If an entry gets there first, the leader sends the lost ones again and nothing shows.
    writer.finish();
    between_holders(&lab, berth, FaultKind::PowerOff, || lab.copy_volume(&earlier, berth));
    assert_eq!((wait_rebuilt(&lab, &third).volume, set_aside(&lab, berth)), (third.volume, 2));
    lab.writer().finish();
    assert_same_data(&lab);
    lab.assert_untouched(&others);
}

#[test]
fn two_blank_volumes_beside_a_member_that_is_cut_off_start_no_second_cluster() {
    let lab = setup().set("disk.probe_deadline", "5s").up();
    let (writer, before, survivor) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&["etcd-2"]));
    let [wiped, swapped, third] = BERTHS.map(|berth| before.berth(berth));
    writer.wait_for_more(20);
    // A power loss takes with it what the journal has yet to write.
    wait_said(&lab, "to found the cluster");
    power_off_unreplaced(&lab, &BERTHS[..2]);
    let data = lab
        .wait_for("the survivor to lose its leader", || (!lab.serves(third.endpoint())).then(|| lab.hash_at(third, 0)));
    lab.fault(FaultKind::Isolate, &["etcd-2"]);
    let saved = lab.create_volume("a", Tags::new());
    lab.copy_volume("etcd-0", &saved);
    lab.blank_volume("etcd-0");
    tag_as(&lab, swapped.volume.as_deref().unwrap(), None);
    lab.create_volume("b", berth_tags("etcd-1"));

    lab.resume_launches(None);
    let pair = [wiped, swapped].map(|old| lab.wait_for_new_holder(&old.name, old.instance()));
    wait_for_reason(&lab, &pair[0], "damaged_volume");
    wait_for_reason(&lab, &pair[1], "no_quorum");
    let neither_starts = || pair.iter().all(|holder| said(&lab, holder, "start etcd").is_empty());
    lab.holds_for(A_WHILE * 2, "neither starts etcd", neither_starts);
    lab.heal();
    let status = lab.wait_status("the survivor to be heard", |status| status.berth("etcd-2").waits_for("no quorum"));
    assert_eq!(status.health, Health::Unavailable);
    assert!(status.berth("etcd-2").waits_for("berth recover"), "{}", status.text);
    lab.holds_for(A_WHILE * 2, "neither starts etcd", neither_starts);
    assert_eq!(lab.hash_at(third, 0), data);

    // One volume's return makes a quorum, and the other berth is then rebuilt.
    between_holders(&lab, "etcd-0", FaultKind::PowerOff, || lab.copy_volume(&saved, "etcd-0"));
    wait_rebuilt(&lab, swapped);
    assert_eq!(said_anywhere(&lab, "to found the cluster").len(), 1);
    assert_same_data(&lab);
    lab.assert_untouched(&survivor);
    writer.finish();
}
