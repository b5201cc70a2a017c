//! A zone that fails, and berths that move to another.

use berth_lab::harness::*;
use jiff::Timestamp;

use super::*;
use crate::deploy::deploy;

/// The subnet of the zone that the berth is in.
fn subnet_of(lab: &Lab, berth: &BerthStatus) -> String {
    lab.world().zones.into_iter().find(|zone| Some(&zone.name) == berth.zone.as_ref()).unwrap().subnet
}

fn take_out_of_stack(lab: &Lab, berth: &BerthStatus) {
    lab.order(Order::TakeOutOfStack(lab.instance(berth.instance()).group.unwrap()));
}

/// Waits until the berth has a new member on a new volume in another zone.
#[track_caller]
fn wait_moved(lab: &Lab, old: &BerthStatus) -> BerthStatus {
    let new = wait_rebuilt(lab, old);
    assert!(new.zone != old.zone && new.volume != old.volume, "{new:?}");
    assert_eq!(Some(volume(lab, &new).zone), new.zone);
    new
}

/// Brings the old holder's zone back, and asserts that it gives up what it has and takes nothing.
#[track_caller]
fn assert_stands_down(lab: &Lab, old: &BerthStatus) {
    let (moved, everyone, returned) = (lab.wait_healthy(), lab.bystanders(&BERTHS), Timestamp::now());
    assert_eq!(lab.instance(old.instance()).state, "running");
    lab.heal();
    logged_after(lab, old.instance(), returned, "note that no berth is held");
    wait_retired(lab, old);
    lab.wait_for_state(old.instance(), "terminated");
    for action in ["AssociateAddress", "ChangeResourceRecordSets", "AttachVolume", "CreateVolume"] {
        assert!(calls_by(lab, old.instance(), action).iter().all(|call| call.time < returned), "{action}");
    }
    assert_back_whole(lab, &moved);
    lab.assert_untouched(&everyone);
}

#[test]
#[ignore = "long: tests/run --full"]
fn status_explains_a_lost_zone_and_a_berth_is_moved_out_of_it() {
    let lab = setup().address(Address::Eip).set("healing.fencing", "false").set("healing.fence_after", "4s").up();
    let (writer, before, others) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS[..2]));
    assert!(before.mentions("or the loss of any one zone"), "{}", before.text);
    let (old, haven) = (before.berth("etcd-2"), subnet_of(&lab, before.berth("etcd-0")));
    lab.fault(FaultKind::ZoneDown, &["c"]);
    // If the leader was there, the reports tell of an election in between.
    lab.wait_status("the loss to show", |status| {
        status.json["voters_serving"] == 2
            && status.health == Health::Degraded
            && status.json["failures_tolerated"] == 0
    });
    let words = ["writes work", "One more failure would stop writes", "Do not stop etcd-0 or etcd-1"];
    lab.wait_until(&format!("the page to say {words:?}"), || {
        let text = lab.berth(&["status"]).failed();
        words.iter().all(|words| text.contains(words))
    });
    writer.wait_for_more(20);

    let order = || lab.berth(&["member", "move", "etcd-2", "--subnet", &haven, "--yes"]);
    assert!(order().failed().contains("parameter Subnet2"));
    take_out_of_stack(&lab, old);
    assert!(said_anywhere(&lab, "move the group").is_empty());
    order().ok();
    assert_eq!(wait_moved(&lab, old).endpoint, old.endpoint);
    assert!(lab.wait_healthy().mentions("but not the loss of eu-west-1a"));
    assert_stands_down(&lab, old);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_lost_zone_is_evacuated_unasked_if_the_config_says_so() {
    let setup = setup().address(Address::Dns).set("healing.evacuate_after", "5s");
    let lab = setup.set("healing.fence_after", "4s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let old = before.leader();
    let others = lab.bystanders_besides(&[&old.name]);
    take_out_of_stack(&lab, old);
    lab.fault(FaultKind::ZoneDown, &[old.zone.as_deref().unwrap()]);
    assert_eq!(wait_moved(&lab, old).endpoint, old.endpoint);

    // Its old holder has been fenced meanwhile, which takes effect only now.
    let moved = lab.wait_healthy();
    lab.heal();
    lab.wait_for_state(old.instance(), "terminated");
    wait_retired(&lab, old);
    assert_back_whole(&lab, &moved);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn a_healthy_berth_moves_on_request_and_keeps_its_name() {
    let lab = setup().address(Address::Dns).up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let (old, haven) = (before.leader(), subnet_of(&lab, before.followers()[0]));
    let others = lab.bystanders_besides(&[&old.name]);
    take_out_of_stack(&lab, old);
    lab.berth(&["member", "move", &old.name, "--subnet", &haven, "--yes"]).ok();
    assert_eq!(wait_moved(&lab, old).endpoint, old.endpoint);
    lab.wait_for_log(old.instance(), &format!("{} takes the turn", old.name));
    wait_retired(&lab, old);
    lab.wait_for_state(old.instance(), "terminated");
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn a_stack_moves_a_berth_and_its_eni_stays_behind() {
    let lab = setup().up();
    let (writer, before, others) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS[..2]));
    let old = before.berth("etcd-2");
    let subnets = ["etcd-0", "etcd-1", "etcd-0"].map(|berth| subnet_of(&lab, before.berth(berth)));
    assert!(deploy(&lab, &["--subnets", &subnets.join(",")]).ok().contains("etcd-2 moves to another subnet"));
    assert_ne!(wait_moved(&lab, old).endpoint, old.endpoint);
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    wait_retired(&lab, old);
    lab.assert_untouched(&others);
    writer.finish();
}
