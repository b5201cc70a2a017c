//! `berth pause` and the turn, also where etcd itself can store nothing.

use super::witness::Witness;
use super::*;

#[test]
fn a_pause_holds_back_changes_but_not_claims_or_restarts() {
    let lab = setup().up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let (leader, [crashed, replaced]) = (status.leader(), status.followers().try_into().unwrap());
    let unconcerned = lab.bystanders(&[&leader.name]);
    pause(&lab);

    let pid = lab.pid_of(&crashed.name, "berth-etcd").unwrap();
    lab.on(&crashed.name, &format!("kill -KILL {pid}")).ok();
    lab.wait_until("etcd to be restarted", || lab.pid_of(&crashed.name, "berth-etcd").is_some_and(|new| new != pid));
    lab.wait_until("the member to serve", || lab.serves(crashed.endpoint()));
    lab.fault(FaultKind::Terminate, &[&replaced.name]);
    let replaced = lab.wait_replaced(replaced);

    let everyone = lab.bystanders_besides(&[]);
    terminate(&lab, [&replaced]);
    lab.order(Order::ScheduledEvent {
        host: crashed.name.clone(),
        code: "instance-retirement".into(),
        after: Duration::from_hours(24),
    });
    wait_for_reason(&lab, &replaced.name, "paused");
    wait_for_reason(&lab, &crashed.name, "paused");
    let before = record(&lab);
    lab.holds_for(A_WHILE, "nothing changes", || {
        record(&lab) == before && lab.instance(crashed.instance()).is_in_service()
    });
    lab.assert_untouched(&everyone);

    let witness = Witness::from_now();
    resume(&lab);
    assert!(wait_handed_over(&lab, [&replaced, crashed]).json["pause"].is_null());
    assert_eq!(witness.assert_took_turns(&lab).len(), 2);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_pause_holds_back_fencing_and_scaling_and_ends_by_itself() {
    let _share = Share::for_members(5);
    let lab = setup().set("healing.fence_after", "4s").up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let (leader, hung) = (status.leader(), status.followers()[0]);
    let unconcerned = lab.bystanders_besides(&[&hung.name]);
    pause(&lab);

    lab.fault(FaultKind::Hang, &[&hung.name]);
    // Nothing but the fence can be waiting yet.
    wait_for_reason(&lab, &leader.name, "paused");
    lab.update_stack(&[("Members", "5")]);
    for newcomer in ["etcd-3", "etcd-4"] {
        lab.wait_for_log(newcomer, "paused until");
    }
    let before = record(&lab);
    lab.holds_for(A_WHILE, "nothing changes", || {
        record(&lab) == before && lab.instance(hung.instance()).is_in_service() && lab.world().volumes.len() == 3
    });
    assert_eq!(before["size"], 3);

    lab.berth(&["pause", "--for", "1s"]).ok();
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    assert_eq!(wait_handed_over(&lab, [hung]).berths.len(), 5);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn without_quorum_a_pause_can_be_set_and_ended_and_nobody_gets_the_turn() {
    let lab = setup().up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let [leaver, second, third] = &status.berths[..] else { panic!("{}", status.text) };
    let (everyone, unconcerned) = (lab.bystanders_besides(&[]), lab.bystanders_besides(&[&leaver.name]));
    lab.partition(&[&leaver.name], &[&second.name, &third.name]);
    lab.partition(&[&second.name], &[&third.name]);
    lab.wait_status("the quorum to be lost", |status| status.health == Health::Unavailable);

    pause(&lab);
    assert!(lab.status().json["pause"]["until"].is_string());
    terminate(&lab, [leaver]);
    wait_for_reason(&lab, &leaver.name, "paused");
    resume(&lab);
    assert!(wait_for_reason(&lab, &leaver.name, "no_quorum").json["pause"].is_null());
    // Longer than it takes to conclude that a member is broken, and free to go.
    lab.holds_for(A_WHILE * 3, "the leaver stays", || still_holds(&lab, leaver) && record(&lab)["turn"].is_null());
    lab.assert_untouched(&everyone);

    lab.heal();
    wait_handed_over(&lab, [leaver]);
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn the_turn_and_the_pause_work_while_etcd_is_out_of_space() {
    let lab = setup().set("etcd.quota", "16MiB").up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let leavers = [status.leader(), status.followers()[0]];
    let unconcerned = lab.bystanders(&[&status.followers()[1].name]);
    let refusal = write_ballast(&lab, status.leader(), 200).unwrap_err();
    assert!(format!("{refusal:#}").contains("database space exceeded"), "{refusal:#}");

    let witness = Witness::from_now();
    pause(&lab);
    terminate(&lab, leavers);
    leavers.iter().for_each(|leaver| drop(wait_for_reason(&lab, &leaver.name, "paused")));
    resume(&lab);
    wait_handed_over(&lab, leavers);
    assert_eq!(witness.assert_took_turns(&lab).len(), 2);
    assert!(lab.etcdctl_ok(&["alarm", "list"]).contains("NOSPACE"));

    lab.sh(r#"revision=$(etcdctl del --prefix /ballast/ -w fields | awk '/"Revision"/ { print $3 }')
              export ETCDCTL_COMMAND_TIMEOUT=60s
              etcdctl compact --physical "$revision"; etcdctl defrag; etcdctl alarm disarm"#)
        .ok();
    lab.assert_untouched(&unconcerned);
    writer.finish();
}
