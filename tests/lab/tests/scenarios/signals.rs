//! What CloudFormation is told, and when.

use std::time::Duration;

use berth_lab::harness::*;
use jiff::Timestamp;

use crate::checks::*;

#[track_caller]
fn wait_for_signal(lab: &Lab, resource: &str) -> SignalView {
    let counts = |signal: &SignalView| signal.resource == resource && signal.refusal.is_none();
    lab.wait_for(&format!("a signal to {resource}"), || lab.stack().signals.into_iter().find(counts))
}

fn instance_for(lab: &Lab, berth: &str, but_not: &str) -> String {
    let is_it = |instance: &InstanceView| instance.tags["berth:name"] == berth && instance.id != but_not;
    lab.wait_for(&format!("an instance for {berth}"), || lab.running().into_iter().find(is_it)).id
}

#[track_caller]
fn assert_stays_quiet(lab: &Lab, instance: &str) {
    lab.holds_for(A_WHILE, "no signal is sent", || calls_by(lab, instance, "SignalResource").is_empty());
}

#[test]
fn members_that_boot_strictly_one_after_another_each_signal_once_they_vote() {
    let lab = Setup::new().parameter("ExtraUserData", GATE).empty();
    lab.create_stack();
    let instances = BERTHS.map(|berth| instance_for(&lab, berth, ""));
    open_gate(&lab, &instances[0]);
    assert!(wait_for_signal(&lab, "Ready0").success);
    let writer = lab.writer();

    // The second has much to catch up on, over a thin line.
    lab.sh("for n in 1 2 3 4 5 6; do head -c 1000000 /dev/urandom | etcdctl put ballast-$n; done").ok();
    lab.trouble(Trouble::SlowNetwork { berth: "etcd-1".into(), bytes_per_second: 50_000 });
    open_gate(&lab, &instances[1]);
    lab.wait_for_log(&instances[1], "as a new learner");
    assert_stays_quiet(&lab, &instances[1]);
    assert!(said(&lab, &instances[1], "promote").is_empty());
    lab.heal();
    assert!(wait_for_signal(&lab, "Ready1").success);

    open_gate(&lab, &instances[2]);
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    for (number, instance) in instances.iter().enumerate() {
        assert_eq!(wait_for_signal(&lab, &format!("Ready{number}")).unique_id, *instance);
        // etcd says this once the member has applied the log up to its own arrival.
        let ready = lab.wait_for_log(instance, "ready to serve client requests").time;
        let votes = if number == 0 { ready } else { lab.wait_for_log(&instances[0], &promotion_of(&lab, number)).time };
        let signals = signals_of(&lab, instance);
        assert!(signals.iter().all(|signal| signal.success && signal.time >= ready.max(votes)), "{signals:?}");
    }
    writer.finish();
}

/// What every member's etcd logs when it applies the promotion.
fn promotion_of(lab: &Lab, number: usize) -> String {
    let status = lab.wait_healthy();
    let voters =
        status.berths[..=number].iter().map(|berth| u64::from_str_radix(berth.member_id.as_deref().unwrap(), 16));
    let mut voters = Vec::from_iter(voters.map(Result::unwrap));
    voters.sort_unstable();
    format!("switched to configuration voters=({})\"", Vec::from_iter(voters.iter().map(u64::to_string)).join(" "))
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_roll_goes_on_only_when_the_successor_serves() {
    let lab = Setup::new().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let old = BERTHS.map(|berth| before.berth(berth).instance());
    lab.update_stack(&[("ExtraUserData", GATE)]);

    // The first successor gets the volume and starts etcd, but reaches no peer.
    let first = instance_for(&lab, "etcd-0", old[0]);
    lab.partition(&[&first], &old[1..]);
    open_gate(&lab, &first);
    lab.wait_for_log(&first, "done: start etcd");
    wait_for_reason(&lab, &first, "no_quorum");
    assert_stays_quiet(&lab, &first);
    assert!(old[1..].iter().all(|instance| lab.instance(instance).is_in_service()));
    lab.heal();

    for number in 0..3 {
        let successor = instance_for(&lab, BERTHS[number], old[number]);
        if number > 0 {
            open_gate(&lab, &successor);
        }
        let signal = wait_for_signal(&lab, &format!("Group{number}"));
        assert!(signal.success && signal.unique_id == successor, "{signal:?}");
        assert!(signal.time >= lab.wait_for_log(&successor, "ready to serve client requests").time);
    }
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn a_pool_signals_through_its_handle() {
    let lab = Setup::new().pool().up();
    let writer = lab.writer();
    for berth in &lab.wait_healthy().berths {
        let signals = signals_of(&lab, berth.instance());
        let signal = signals.iter().find(|signal| signal.by_handle).unwrap();
        let reason = format!("{} is a caught-up voter, member {}", berth.name, berth.member_id.as_deref().unwrap());
        assert!(signal.success && signal.reason == Some(reason), "{signal:?}");
    }
    let is_secret = |line: &JournalEntry| line.message.to_lowercase().contains("signature=");
    assert!(!said_anywhere(&lab, "").iter().any(is_secret), "the handle's URL is in the log");
    writer.finish();
}

#[test]
fn a_signal_is_sent_until_it_is_acknowledged_and_a_finished_stack_is_no_error() {
    let lab = Setup::new().members(1).empty();
    lab.fault(FaultKind::ApiDown, &["cloudformation"]);
    lab.create_stack();
    let first = lab.wait_healthy().leader().instance().to_owned();
    let writer = lab.writer();
    lab.wait_for_log(&first, "failed: signal SUCCESS");
    // What is still owed survives the agent.
    lab.on(&first, "systemctl restart berth").ok();
    lab.inject(CallFault::new(Service::CloudFormation, Failure::ReplyLost).action("SignalResource").times(1));
    lab.wait_until("a reply to be lost", || !lab.stack().signals.is_empty());
    lab.heal();
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");

    let is_settled = |instance: &str| said(&lab, instance, "needs no further SUCCESS").len() == 2;
    lab.wait_until("both forms to be settled", || is_settled(&first));
    let successor = replace_leader(&lab).instance().to_owned();
    lab.wait_until("both forms to be settled", || is_settled(&successor));
    assert!(said(&lab, &successor, "failed: signal").is_empty());
    let settled = Timestamp::now();
    reboot(&lab, &successor);
    lab.berth(&["status", "--wait", "100s"]).ok();
    assert!(calls_by(&lab, &successor, "SignalResource").iter().all(|call| call.time < settled));
    writer.finish();
}

/// Waits for a creation to fail through a signal, long before its hour is up, and returns the logged reason.
#[track_caller]
fn fails_to_create(lab: &Lab) -> String {
    let stack = lab.wait_for_stack();
    assert_eq!(stack.status, "CREATE_FAILED");
    assert!(stack.signals.iter().all(|signal| !signal.success), "{:?}", stack.signals);
    let signal = stack.signals.iter().find(|signal| signal.refusal.is_none()).unwrap();
    lab.wait_for_log(&signal.unique_id, "done: signal FAILURE").message
}

#[test]
fn an_image_without_etcd_fails_a_pool_with_the_reason() {
    let lab = Setup::new().pool().empty();
    lab.define_image(DEFAULT_IMAGE, Image { without_etcd: true, ..Image::default() });
    lab.create_stack();
    assert!(fails_to_create(&lab).contains("there is no etcd to run"));
    let failure = lab.stack().failure.unwrap();
    assert!(failure.contains("there is no etcd to run"), "{failure}");
}

#[test]
fn a_flag_that_etcd_rejects_fails_the_stack() {
    let lab = Setup::new().members(1).set("etcd.extra_flags", "['--no-such-flag=1']").empty();
    lab.create_stack();
    let reason = fails_to_create(&lab);
    assert!(reason.contains("no-such-flag"), "{reason}");
}

#[test]
fn a_bad_config_fails_the_stack() {
    let lab = Setup::new().members(1).parameter("AgentConfig", "[disk]\nfilesystem = 'zfs'").empty();
    lab.create_stack();
    let reason = fails_to_create(&lab);
    assert!(reason.contains("50-stack.toml:2") && reason.contains("disk.filesystem"), "{reason}");
    assert!(lab.world().volumes.is_empty());
}

#[test]
fn a_boot_that_is_still_waiting_at_its_limit_fails_the_stack() {
    let lab = Setup::new().members(1).set("signal.failure_after", "12s").empty();
    lab.inject(CallFault::new(Service::Ec2, Failure::Down).action("AttachVolume"));
    lab.create_stack();
    let reason = fails_to_create(&lab);
    assert!(reason.contains("ec2:AttachVolume"), "{reason}");
    let started = said_anywhere(&lab, "berth agent started")[0].time;
    assert!(lab.stack().signals[0].time >= started + Duration::from_secs(10));
}

#[test]
fn a_fatal_boot_in_a_roll_fails_its_group_and_the_cluster_serves_on() {
    let lab = Setup::new().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let etcd = etcd_pids(&lab, &BERTHS[1..]);
    lab.update_stack(&[("AgentConfig", "[etcd]\nextra_flags = ['--no-such-flag=1']")]);

    let successor = instance_for(&lab, "etcd-0", before.berth("etcd-0").instance());
    let signal =
        lab.wait_for("its signal", || signals_of(&lab, &successor).into_iter().find(|it| it.resource == "Group0"));
    assert!(!signal.success);
    assert!(lab.wait_for_log(&signal.unique_id, "signal FAILURE").message.contains("no-such-flag"));
    assert_eq!(lab.wait_for_stack().status, "UPDATE_ROLLBACK_COMPLETE");
    assert_back_whole(&lab, &before);
    assert_eq!(etcd_pids(&lab, &BERTHS[1..]), etcd);
    writer.finish();
}
