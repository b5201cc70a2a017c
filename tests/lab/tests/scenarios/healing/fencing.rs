//! Holders that are dead, hung or useless are replaced, and no others.

use std::time::Duration;

use berth_lab::harness::*;

use super::*;
use crate::planned::shows;

const FENCE_AFTER: Duration = Duration::from_secs(4);
/// A fence that was going to happen would have by then.
const TOO_LONG: Duration = Duration::from_secs(10);

fn impatient() -> Setup {
    let setup = setup().set("healing.fence_after", &format!("{}s", FENCE_AFTER.as_secs()));
    setup.set("disk.probe_interval", "1s").set("disk.probe_deadline", "5s")
}

/// Strikes one berth, and asserts that it passes to a new instance as it was while the others run on.
#[track_caller]
fn assert_replaced_after(lab: &Lab, berth: &str, strike: impl FnOnce(&BerthStatus)) -> BerthStatus {
    let (before, others) = (lab.wait_healthy(), lab.bystanders_besides(&[berth]));
    let old = before.berth(berth);
    strike(old);
    lab.wait_for_state(old.instance(), "terminated");
    lab.wait_for_new_holder(berth, old.instance());
    assert_back_whole(lab, &before);
    // Well before the hook's own time-out, since somebody completes it.
    lab.wait_within(Duration::from_secs(60), "the old instance to leave its group", || {
        lab.instance(old.instance()).group.is_none().then_some(())
    });
    lab.assert_untouched(&others);
    old.clone()
}

#[track_caller]
fn assert_fenced_by_a_peer(lab: &Lab, old: &BerthStatus) {
    for step in ["fence", "complete the hook berth-leave for"] {
        let lines = wait_said(lab, &format!("{step} {}", old.instance()));
        assert!(lines.iter().all(|line| line.instance != old.instance), "{step}: {lines:?}");
    }
}

#[track_caller]
fn assert_asked_for_it(lab: &Lab, instance: &str) {
    assert!(!calls_by(lab, instance, "TerminateInstanceInAutoScalingGroup").is_empty());
    assert!(said_anywhere(lab, &format!("fence {instance}")).is_empty());
}

#[test]
fn a_hung_leader_is_fenced_and_the_next_fence_must_wait() {
    let lab = impatient().up();
    let (writer, leader) = (lab.writer(), lab.wait_healthy().leader().name.clone());
    let old = assert_replaced_after(&lab, &leader, |old| lab.fault(FaultKind::Hang, &[&old.name]));
    assert_fenced_by_a_peer(&lab, &old);

    let (before, everyone, so_far) = (lab.wait_healthy(), lab.bystanders(&BERTHS), terminations(&lab).len());
    lab.fault(FaultKind::Isolate, &[&before.followers()[0].name]);
    let status = lab.wait_status("the fence to be held back", |it| shows(it, &before.leader().name, "fence_held_back"));
    assert!(status.mentions("within healing.fence_interval"), "{}", status.text);
    lab.heal();
    assert_back_whole(&lab, &before);
    assert_eq!(terminations(&lab).len(), so_far);
    lab.assert_untouched(&everyone);
    writer.finish();
}

#[test]
fn a_dead_holder_is_fenced_and_a_stopped_ones_hook_is_completed() {
    let lab = impatient().address(Address::Eip).set("healing.fence_interval", "0s").up();
    let writer = lab.writer();
    let old = assert_replaced_after(&lab, "etcd-0", |old| lab.order(Order::PowerDownUnnoticed(old.name.clone())));
    assert_fenced_by_a_peer(&lab, &old);

    let old = assert_replaced_after(&lab, "etcd-1", |old| lab.order(Order::PowerDown(old.name.clone())));
    wait_said(&lab, &format!("complete the hook berth-leave for {}", old.instance()));
    writer.finish();
}

#[test]
fn a_holder_is_not_fenced_while_its_member_or_its_agent_is_heard() {
    let lab = impatient().up();
    let (writer, before, everyone) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS));
    let [cut_off, unattended] = before.followers()[..] else { panic!("{}", before.text) };
    lab.on(&unattended.name, "systemctl stop berth").ok();
    lab.partition(&[&cut_off.name], &[&unattended.name, &before.leader().name]);
    lab.holds_for(TOO_LONG, "nobody is fenced", || terminations(&lab).is_empty());

    lab.heal();
    lab.on(&unattended.name, "systemctl start berth").ok();
    assert_back_whole(&lab, &before);
    lab.assert_untouched(&everyone);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_fault_that_hits_all_members_alike_fences_none() {
    let lab = impatient().set("healing.fence_interval", "0s").up();
    let (writer, before, everyone) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS));
    for fault in [FaultKind::Isolate, FaultKind::StallDisk] {
        lab.fault(fault, &BERTHS);
        if fault == FaultKind::StallDisk {
            before.berths.iter().for_each(|berth| drop(wait_for_reason(&lab, berth.instance(), "disk_failing")));
        }
        lab.holds_for(TOO_LONG, "nobody is fenced", || terminations(&lab).is_empty());
        lab.heal();
        assert_back_whole(&lab, &before);
        writer.wait_for_more(20);
    }
    assert!(terminations(&lab).is_empty(), "{:?}", terminations(&lab));
    lab.assert_untouched(&everyone);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_holder_whose_disk_stalls_or_vanishes_asks_to_be_replaced() {
    let lab = impatient().set("healing.fence_interval", "0s").up();
    let (writer, leader) = (lab.writer(), lab.wait_healthy().leader().name.clone());
    let old = assert_replaced_after(&lab, &leader, |old| lab.fault(FaultKind::StallDisk, &[&old.name]));
    assert_asked_for_it(&lab, old.instance());

    let old = assert_replaced_after(&lab, "etcd-1", |old| {
        // The device goes, and the host can have it no more.
        lab.inject(CallFault::new(Service::Ec2, Failure::Down).action("AttachVolume").by(old.instance().into()));
        lab.aws("ec2", "DetachVolume", &[("VolumeId", old.volume.as_deref().unwrap()), ("Force", "true")]);
    });
    assert_asked_for_it(&lab, old.instance());
    writer.finish();
}

#[test]
fn a_host_that_cannot_start_etcd_asks_to_be_replaced() {
    let lab = impatient().up();
    let writer = lab.writer();
    let old = assert_replaced_after(&lab, "etcd-2", |old| {
        lab.on(&old.name, "ln -sf /dev/null /etc/systemd/system/berth-etcd.service; systemctl daemon-reload").ok();
        lab.on(&old.name, "systemctl kill --signal KILL berth-etcd").ok();
    });
    assert_asked_for_it(&lab, old.instance());
    writer.finish();
}

#[test]
fn a_host_whose_attachments_all_stick_asks_to_be_replaced() {
    let lab = impatient().set("disk.attach_deadline", "2s").up();
    let writer = lab.writer();
    let mut stuck = String::new();
    assert_replaced_after(&lab, "etcd-2", |old| {
        let known = lab.running();
        lab.suspend_launches(None);
        lab.fault(FaultKind::PowerOff, &[&old.name]);
        lab.inject(Fault::StuckAttaches(u32::MAX));
        lab.resume_launches(None);
        stuck = wait_for_newcomer(&lab, &known);
        lab.wait_for_log(&stuck, "ask Auto Scaling to replace");
        lab.wait_for_state(&stuck, "terminated");
        lab.heal();
    });
    assert_asked_for_it(&lab, &stuck);
    writer.finish();
}

#[test]
fn a_host_that_cannot_mount_is_replaced_and_the_volume_keeps_its_member() {
    let lab = impatient().up();
    let writer = lab.writer();
    assert_replaced_after(&lab, "etcd-1", |old| {
        let unmount = format!("systemctl stop berth berth-etcd; umount {VOLUME}");
        lab.on(old.instance(), &format!("{unmount}; rm $(command -v e2fsck); systemctl start berth")).ok();
        lab.wait_for_log(old.instance(), "cannot run e2fsck");
    });
    assert!(said_anywhere(&lab, "remove member").is_empty());
    writer.finish();
}
