//! Instances that Auto Scaling or EC2 takes away, with notice.

use super::witness::{Witness, assert_left_tidily};
use super::*;
use crate::checks::BERTHS;

const HEARTBEAT: &str = "RecordLifecycleActionHeartbeat";

#[test]
fn a_terminated_leader_serves_in_its_hook_until_a_successor_waits() {
    let lab = setup().set("lifecycle.heartbeat_interval", "1s").set("lifecycle.successor_grace", "1s").up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let leader = status.leader();
    let (everyone, unconcerned) = (lab.bystanders_besides(&[]), lab.bystanders_besides(&[&leader.name]));
    let witness = Witness::from_now();

    lab.define_image(DEFAULT_IMAGE, Image { never_boots: true, ..Image::default() });
    terminate(&lab, [leader]);
    let dud = wait_for_successor(&lab, leader);
    wait_for_reason(&lab, &leader.name, "no_successor");
    // The grace is for a group that launches nothing, and does not run out while an instance is on its way.
    lab.wait_until("five heartbeats", || calls_by(&lab, leader.instance(), HEARTBEAT).len() >= 5);
    assert_eq!(lab.instance(leader.instance()).lifecycle.as_deref(), Some("Terminating:Wait"));
    lab.wait_until("the leaver to serve", || lab.serves(leader.endpoint()));
    assert!(record(&lab)["turn"].is_null());
    lab.assert_untouched(&everyone);

    lab.define_image(DEFAULT_IMAGE, Image::default());
    lab.order(Order::TerminateInGroup(vec![dud.id]));
    wait_handed_over(&lab, [leader]);
    assert_eq!(witness.assert_took_turns(&lab), [leader.name.as_str()]);
    assert_left_tidily(&lab, leader.instance());
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn all_instances_terminated_at_once_leave_one_at_a_time() {
    let lab = setup().up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    terminate(&lab, &status.berths);
    wait_handed_over(&lab, &status.berths);
    assert_eq!(witness.assert_took_turns(&lab).len(), 3);
    status.berths.iter().for_each(|berth| assert_left_tidily(&lab, berth.instance()));
    writer.finish();
}

#[test]
fn a_leaver_whose_group_launches_nothing_goes_after_the_grace_and_keeps_the_turn() {
    let lab = setup().set("lifecycle.successor_grace", "2s").up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let [first, second, _] = &status.berths[..] else { panic!("{}", status.text) };
    let (others, unconcerned) = (lab.bystanders_besides(&[&first.name]), lab.bystanders(&["etcd-2"]));
    let witness = Witness::from_now();

    lab.suspend_launches(Some(&first.name));
    terminate(&lab, [first]);
    lab.wait_for_state(first.instance(), "terminated");
    terminate(&lab, [second]);
    let status = wait_for_reason(&lab, &second.name, "turn_taken");
    assert_eq!(status.json["turn"]["instance"], first.instance());
    lab.holds_for(A_WHILE, "the turn outlives its taker", || record(&lab)["turn"] == status.json["turn"]);
    lab.assert_untouched(&others);

    lab.resume_launches(Some(&first.name));
    wait_handed_over(&lab, [first, second]);
    assert_eq!(witness.assert_took_turns(&lab), ["etcd-0", "etcd-1"]);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn an_instance_refresh_of_a_pool_goes_one_at_a_time_though_auto_scaling_does_not_wait() {
    let lab = setup().pool().zones(1).address(Address::Eip).up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    let group = group_of(&lab, status.leader().instance());
    let preferences = [("AutoScalingGroupName", &*group), ("Preferences.MinHealthyPercentage", "0")];
    lab.aws("autoscaling", "StartInstanceRefresh", &preferences);
    wait_handed_over(&lab, &status.berths);
    assert_eq!(witness.assert_took_turns(&lab).len(), 3);
    status.berths.iter().for_each(|berth| assert_left_tidily(&lab, berth.instance()));
    writer.finish();
}

#[test]
fn a_launch_hook_is_completed_when_the_member_serves() {
    let hook = "berth-join";
    let lab = setup().set("lifecycle.launch_hook", hook).set("lifecycle.heartbeat_interval", "1s").up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let old = status.followers()[0];
    let (unconcerned, witness) = (lab.bystanders_besides(&[&old.name]), Witness::from_now());
    let group = group_of(&lab, old.instance());
    let group = ("AutoScalingGroupName", &*group);
    let transition = ("LifecycleTransition", "autoscaling:EC2_INSTANCE_LAUNCHING");
    lab.aws("autoscaling", "PutLifecycleHook", &[group, ("LifecycleHookName", hook), transition]);
    let refresh = || lab.aws("autoscaling", "DescribeInstanceRefreshes", &[group]);

    // The pause keeps the old holder from letting go.
    pause(&lab);
    lab.aws("autoscaling", "StartInstanceRefresh", &[group]);
    let new = wait_for_successor(&lab, old).id;
    lab.wait_until("three heartbeats", || calls_by(&lab, &new, HEARTBEAT).len() >= 3);
    assert_eq!(lab.instance(&new).lifecycle.as_deref(), Some("Pending:Wait"));
    assert!(refresh().contains("InProgress"));

    resume(&lab);
    lab.wait_until("the refresh to succeed", || refresh().contains("Successful"));
    assert_eq!(wait_handed_over(&lab, [old]).berth(&old.name).instance(), new);
    let [outage] = &witness.wait_for_outages(&lab, 1)[..] else { panic!("not one outage") };
    assert!(calls_by(&lab, &new, "CompleteLifecycleAction")[0].time.as_millisecond() >= outage.ended.as_millisecond());
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn a_spot_notice_and_a_scheduled_event_start_the_same_exit() {
    let lab = setup().address(Address::Dns).set("address.record_ttl", "1s").up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let (spot, retiring) = (status.leader(), status.followers()[0]);
    let (unconcerned, witness) = (lab.bystanders(&[&status.followers()[1].name]), Witness::from_now());

    lab.order(Order::SpotNotice { host: spot.name.clone(), notice: Duration::from_mins(2) });
    lab.order(Order::ScheduledEvent {
        host: retiring.name.clone(),
        code: "instance-retirement".into(),
        after: Duration::from_hours(24),
    });
    wait_handed_over(&lab, [spot, retiring]);
    assert_eq!(witness.assert_took_turns(&lab).len(), 2);
    [spot, retiring].iter().for_each(|berth| assert_left_tidily(&lab, berth.instance()));
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn a_spot_instance_that_runs_out_of_time_still_moves_leadership_and_stops_cleanly() {
    let lab = setup().up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    let (leader, unconcerned) = (status.leader(), lab.bystanders_besides(&[&status.leader().name]));
    lab.suspend_launches(None);
    lab.order(Order::SpotNotice { host: leader.name.clone(), notice: Duration::from_mins(2) });
    wait_for_reason(&lab, &leader.name, "no_successor");

    // EC2 does not promise the two minutes, and no hook holds it back.
    lab.order(Order::SpotNotice { host: leader.name.clone(), notice: Duration::ZERO });
    lab.wait_for_state(leader.instance(), "terminated");
    lab.wait_for_log(leader.instance(), "done: unmount the volume");
    lab.resume_launches(None);
    wait_handed_over(&lab, [leader]);
    assert_eq!(witness.assert_took_turns(&lab), [leader.name.as_str()]);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn a_sole_member_gets_the_turn() {
    let lab = setup().members(1).up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    writer.wait_for_more(20);
    terminate(&lab, &status.berths);
    wait_handed_over(&lab, &status.berths);
    assert_left_tidily(&lab, status.leader().instance());
    writer.finish();
}

#[test]
fn a_leaver_that_is_cut_off_from_its_peers_needs_no_turn() {
    let lab = setup().up();
    let (writer, status, others) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS[..2]));
    lab.partition(&["etcd-2"], &BERTHS[..2]);
    wait_for_reason(&lab, "etcd-2", "no_quorum");
    terminate(&lab, [status.berth("etcd-2")]);
    wait_handed_over(&lab, [status.berth("etcd-2")]);
    lab.assert_untouched(&others);
    writer.finish();
}

#[test]
fn a_successor_that_could_never_serve_fails_the_update_without_asking_for_the_berth() {
    let lab = setup().members(1).up();
    let writer = lab.writer();
    let elsewhere = lab.world().zones[1].subnet.clone();
    for (change, cause) in [
        (("AgentConfig", "[etcd]\npeer_port = 2390"), "which cannot change"),
        (("Subnet0", &elsewhere), "the only copy of the data"),
    ] {
        let before = lab.wait_healthy();
        lab.update_stack(&[change]);
        let is_told = |line: &JournalEntry| line.message.contains("signal FAILURE") && line.message.contains(cause);
        let failure = lab.wait_for("a FAILURE", || lab.journal().into_iter().find(is_told));
        assert_eq!(lab.wait_for_stack().status, "UPDATE_ROLLBACK_COMPLETE");
        assert_eq!(wait_handed_over(&lab, &before.berths).leader().member_id, before.leader().member_id);
        assert!(lab.wait_for_log(before.leader().instance(), "takes the turn").time > failure.time);
    }
    writer.finish();
}
