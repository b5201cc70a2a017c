//! A new epoch on another version, with the history unbroken.

use jiff::Timestamp;

use super::*;

const USERS: &str = "
etcdctl user add root:secret; etcdctl role add root; etcdctl user grant-role root root
etcdctl user add lab-client:secret; etcdctl role add slashes; etcdctl user grant-role lab-client slashes
etcdctl role grant-permission slashes --prefix readwrite /; etcdctl auth enable";

#[track_caller]
fn assert_users_are_kept(lab: &Lab) {
    assert_says(&lab.etcdctl(&["get", "no-slash"]).failed(), &["permission denied"]);
    assert_eq!(lab.etcdctl(&["--user", "root:secret", "user", "list"]).ok(), "lab-client\nroot");
}

/// Returns what the cluster held at the end of the old epoch.
#[track_caller]
fn switch(lab: &Lab, command: &[&str], series: &str) -> State {
    let then = state(lab, 0);
    upgrade(lab, command).ok();
    wait_settled(lab, series);
    assert!(state(lab, then.revision).keys == then.keys);
    assert_users_are_kept(lab);
    let origin = &lab.record()["origin"];
    assert_eq!(origin["first_revision"], origin["revision"]);
    let last = origin["revision"].as_i64().unwrap();
    State { revision: last, ..state(lab, last) }
}

#[track_caller]
fn assert_restores(lab: &Lab, flags: [&str; 2], check: impl Fn(&State) -> bool) {
    lab.berth(&[&["restore", "--confirm", CLUSTER], &flags[..]].concat()).ok();
    assert!(check(&state(lab, lab.record()["origin"]["first_revision"].as_i64().unwrap())), "{flags:?}");
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_cluster_with_auth_switches_up_and_down_and_its_backups_span_the_epochs() {
    let lab = setup().members(1).up();
    lab.sh(USERS).ok();
    let clients = Clients::start(&lab);
    wait_settled(&lab, OLD);
    let advice = format!("run `berth upgrade switch {}`", release(NEW));
    assert_says(&upgrade(&lab, &["check", NEW]).failed(), &["auth is enabled", &advice]);

    let end_of_first = switch(&lab, &["switch", NEW], NEW);
    lab.etcdctl(&["put", "/epoch", "second"]).ok();
    lab.berth(&["backup", "now"]).ok();
    lab.berth(&["backup", "verify"]).ok();
    let in_second = Timestamp::now();
    switch(&lab, &["rollback"], OLD);
    lab.etcdctl(&["put", "/epoch", "third"]).ok();
    lab.berth(&["backup", "now"]).ok();
    lab.berth(&["backup", "verify"]).ok();
    clients.finish(&lab, 2);

    assert_restores(&lab, ["--to-revision", &end_of_first.revision.to_string()], |it| it.keys == end_of_first.keys);
    assert_restores(&lab, ["--to-time", &in_second.to_string()], |it| it.keys["/epoch"].value == "second");
    assert_users_are_kept(&lab);
}
