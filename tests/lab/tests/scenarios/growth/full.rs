//! A volume without room, and the way out.

use serde_json::Value;

use super::*;

fn refuses_what_needs_a_second_copy(lab: &Lab, full: &BerthStatus) {
    let everyone = lab.bystanders(&BERTHS);
    fill(lab, &full.name, 16 << 20);
    lab.wait_until("a report of less room than data", || {
        let report: Value =
            serde_json::from_str(&lab.object(&format!("lab/reports/{}.json", full.instance())).unwrap()).unwrap();
        report["free_bytes"].as_u64().is_some_and(|free| Some(free) < report["upkeep"]["db_used_bytes"].as_u64())
    });
    for command in [&["defrag", "--yes"][..], &["restore", "--confirm", CLUSTER]] {
        let said = lab.berth(command).failed();
        assert!([&full.name, "free", "enlarge"].iter().all(|words| said.contains(words)), "{said}");
    }
    assert!(lab.record()["request"].is_null());
    for step in ["defragment the member", "seal the stamp"] {
        assert!(said_anywhere(lab, step).is_empty(), "{step}");
    }
    lab.assert_untouched(&everyone);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_full_volume_refuses_work_up_front_is_not_damage_and_is_mended_by_enlarging_it() {
    let lab = setup().pool().set("disk.filesystem", "xfs").set("healing.fence_after", "2s");
    let lab = lab.set("maintenance.defrag_pause", "0s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let full = before.followers()[0];
    write_ballast(&lab, before.leader(), 96).unwrap();
    lab.berth(&["backup", "now"]).ok();
    refuses_what_needs_a_second_copy(&lab, full);

    let (others, pid) = (lab.bystanders_besides(&[&full.name]), lab.pid_of(&full.name, "berth-etcd"));
    let brim = "for size in 4M 256K 4K; do while fallocate -l $size filler.$((++n)); do :; done; done";
    lab.on(&full.name, &format!("cd {VOLUME}; {brim}")).ok();
    lab.wait_until("etcd to die of it", || {
        write_ballast(&lab, before.leader(), 16).unwrap();
        lab.pid_of(&full.name, "berth-etcd") != pid
    });
    lab.wait_status("the reason to show", |status| shows(status, &full.name, "disk_full"));
    // Three times `fence_after`.
    lab.holds_for(A_WHILE * 2, "the member is kept", || said_anywhere(&lab, "remove member").is_empty());

    lab.update_stack(&[("VolumeSize", "2")]);
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    BERTHS.iter().for_each(|berth| wait_grown(&lab, berth, 2));
    assert_eq!(assert_back_whole(&lab, &before).berth(&full.name).instance, full.instance);
    lab.on(&full.name, &format!("! compgen -G '{VOLUME}/aside/*'")).ok();
    lab.berth(&["defrag", &full.name, "--yes"]).ok();
    lab.assert_untouched(&others);
    assert_eq!(writer.finish().members, 3);
}
