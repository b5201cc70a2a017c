//! Updating the stack with `berth deploy`, and rolling it back.

use super::witness::{Witness, assert_left_tidily};
use super::*;
use crate::deploy::{OTHER_TYPE, assert_has_the_other_type, deploy};

const OTHER_IMAGE: &str = "ami-00000000000000002";

#[test]
fn an_update_replaces_each_instance_once_the_last_one_has_signalled() {
    let lab = setup().up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    lab.define_image(OTHER_IMAGE, Image::default());
    let said = deploy(&lab, &["--instance-type", OTHER_TYPE, "--ami", OTHER_IMAGE]).ok();
    assert_eq!(said.matches("gets a new instance, and keeps its data").count(), 3, "{said}");

    let stack = lab.stack();
    assert_eq!(stack.status, "UPDATE_COMPLETE");
    let after = wait_handed_over(&lab, &status.berths);
    assert_eq!(witness.assert_took_turns(&lab), ["etcd-0", "etcd-1", "etcd-2"]);
    for (new, outage) in after.berths.iter().zip(witness.outages(&lab)) {
        assert_eq!(lab.instance(new.instance()).image, OTHER_IMAGE);
        assert_has_the_other_type(&lab, new);
        lab.on(new.instance(), "grep size_steady_for /etc/berth/config.d/50-stack.toml").ok();
        let counted = stack.signals.iter().find(|it| it.unique_id == new.instance() && it.refusal.is_none()).unwrap();
        assert!(counted.success && counted.time.as_millisecond() >= outage.ended.as_millisecond(), "{counted:?}");
    }
    status.berths.iter().for_each(|berth| assert_left_tidily(&lab, berth.instance()));
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn an_update_to_an_image_that_never_boots_is_rolled_back_with_the_old_member_serving() {
    let lab = setup().up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    let (first, unconcerned) = (status.berth("etcd-0"), lab.bystanders_besides(&["etcd-0"]));
    lab.define_image(OTHER_IMAGE, Image { never_boots: true, ..Image::default() });
    let said = deploy(&lab, &["--ami", OTHER_IMAGE, "--parameter", "UpdateTimeout=10"]).failed();
    assert!(said.contains("etcd-0 failed") && said.contains("it has its earlier settings again"), "{said}");

    let stack = lab.stack();
    assert_eq!(stack.status, "UPDATE_ROLLBACK_COMPLETE");
    assert!(stack.failure.as_ref().unwrap().contains("Failed to receive 1 resource signal"), "{stack:?}");
    let new = wait_handed_over(&lab, [first]).berth("etcd-0").instance().to_owned();
    assert_eq!(lab.instance(&new).image, DEFAULT_IMAGE);
    lab.wait_for_log(first.instance(), "until a successor is waiting");
    let [outage] = &witness.outages(&lab)[..] else { panic!("not one outage") };
    assert!(outage.began > lab.wait_for_log(&new, "berth agent started").time);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn a_successor_that_fails_with_the_berth_in_hand_is_rolled_back_before_a_second_member_stops() {
    let lab = setup().up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let (first, unconcerned) = (status.berth("etcd-0"), lab.bystanders_besides(&["etcd-0"]));
    let said = deploy(&lab, &["--parameter", "AgentConfig=etcd.extra_flags = ['--no-such-flag=1']"]).failed();
    assert!(said.split_once(" says: ").is_some_and(|(_, reason)| reason.contains("no-such-flag")), "{said}");

    let stack = lab.stack();
    assert_eq!(stack.status, "UPDATE_ROLLBACK_COMPLETE");
    assert!(stack.failure.as_ref().unwrap().contains("Received FAILURE signal"), "{stack:?}");
    wait_handed_over(&lab, [first]);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}
