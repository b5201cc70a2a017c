//! Rolls that meet a throttled EC2 or a slow member. Both have turned other tools' rolls into outages.

use jiff::Timestamp;

use super::witness::{SERVING, Witness};
use super::*;

#[test]
#[ignore = "long: tests/run --full"]
fn throttling_stalls_a_roll_with_one_member_down_and_no_second() {
    let lab = setup().up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    let (first, others) = (status.berth("etcd-0"), lab.bystanders_besides(&["etcd-0"]));

    // So that the throttling is sure to begin while the volume is between two holders.
    lab.inject(CallFault::new(Service::Ec2, Failure::Throttled).action("AttachVolume"));
    lab.update_stack(&[("InstanceType", "m6i.xlarge")]);
    lab.wait_until("the first holder to let go", || !still_holds(&lab, first));
    let (successor, began) = (wait_for_successor(&lab, first).id, Timestamp::now());
    lab.fault(FaultKind::Throttle, &["ec2"]);
    // CloudFormation waits for the signal. Somebody else does not.
    terminate(&lab, [status.berth("etcd-2")]);

    // Every look at EC2 makes this call once.
    let tries = || -> Vec<_> {
        let is_try = |call: &Call| call.instance.as_ref() == Some(&successor) && call.action == "DescribeInstances";
        lab.calls().iter().filter(|call| is_try(call) && call.time > began).map(|call| call.time).collect()
    };
    lab.wait_until("eight tries", || tries().len() >= 8);
    let gaps: Vec<_> = tries().windows(2).map(|pair| pair[1].duration_since(pair[0]).as_millis()).collect();
    assert!(gaps[5..].iter().all(|gap| *gap > 3_000), "the tries do not slacken: {gaps:?}");
    lab.wait_status("the throttling to show", |status| status.mentions("RequestLimitExceeded"));
    assert_eq!((lab.holder("etcd-0"), &record(&lab)["turn"]["berth"]), (None, &"etcd-0".into()));
    writer.wait_for_more(20);
    lab.assert_untouched(&others);

    lab.heal();
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    wait_handed_over(&lab, &status.berths);
    witness.assert_took_turns(&lab);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_restart_and_a_replacement_wait_for_a_member_that_is_still_catching_up() {
    let lab = setup().up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let (leader, [slow, restarting]) = (status.leader(), status.followers().try_into().unwrap());
    let others = lab.bystanders_besides(&[&slow.name]);

    // An unplanned loss takes no turn, so only the member's lag can hold the others back.
    lab.trouble(Trouble::SlowNetwork { berth: slow.name.clone(), bytes_per_second: 20_000 });
    write_ballast(&lab, leader, 40).unwrap();
    lab.fault(FaultKind::Terminate, &[&slow.name]);
    let successor = lab.wait_for_new_holder(&slow.name, slow.instance());
    lab.wait_until("the slow member to run", || lab.pid_of(&successor, "berth-etcd").is_some());

    let witness = Witness::from_now();
    terminate(&lab, [leader]);
    wait_for_reason(&lab, &leader.name, "quorum_at_risk");
    let rotation = lab.spawn(&["berth", "cert", "rotate-ca", "--yes"]);
    lab.wait_until("the restarts to be requested", || !record(&lab)["request"].is_null());
    lab.holds_for(A_WHILE * 2, "nobody gets the turn", || record(&lab)["turn"].is_null());
    lab.assert_untouched(&others);

    lab.heal();
    rotation.wait().ok();
    wait_handed_over(&lab, [leader, slow]);
    lab.wait_until("the journal to have the restart", || {
        witness.outages(&lab).iter().any(|it| it.berth == restarting.name)
    });
    let order = witness.assert_took_turns(&lab);
    assert!(order.contains(&leader.name) && order.contains(&restarting.name), "{order:?}");
    let caught_up = lab.wait_for_log(&successor, SERVING).time;
    assert!(witness.outages(&lab).iter().all(|outage| outage.began > caught_up));
    writer.finish();
}
