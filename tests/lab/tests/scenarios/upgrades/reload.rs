//! Upgrading by the config and a reload.

use super::*;

#[test]
#[ignore = "long: tests/run --full"]
fn an_upgrade_goes_back_by_a_roll_from_every_stage_before_its_last_member() {
    let lab = setup().up();
    let (clients, before) = (Clients::start(&lab), wait_settled(&lab, OLD));
    let mut record = lab.record();
    (record["of_a_later_release"], record["etcd"]["of_a_later_release"]) = ("kept".into(), "kept too".into());
    lab.put_object("lab/record.json", record.to_string().as_bytes());

    let (everyone, written) = (lab.bystanders(&BERTHS), state(&lab, 0).revision);
    assert_says(&upgrade(&lab, &["check", NEW]).ok(), &["The rehearsal passed"]);
    assert!(lab.catalog().proven().unwrap().revision >= written);
    assert_says(&upgrade(&lab, &["rollback"]).ok(), &["No upgrade is left to undo"]);
    lab.assert_untouched(&everyone);

    // An instance that died in a rehearsal holds the upgrade at its first stage for healing.fence_after.
    let set_rehearsal = |rehearsal: Value| {
        let mut record = lab.record();
        record["etcd"]["rehearsal"] = rehearsal;
        lab.put_object("lab/record.json", record.to_string().as_bytes());
    };
    let (passed, mut orphaned) = (versions(&lab)["rehearsal"].take(), versions(&lab)["rehearsal"].take());
    (orphaned["instance"], orphaned["answer"]) = ("i-0dead".into(), Value::Null);
    set_rehearsal(orphaned);
    want(&lab, &["etcd-1"], NEW);
    lab.wait_until("the upgrade to begin", || versions(&lab)["upgrade"]["stage"]["name"] == "preparing");
    upgrade(&lab, &["rollback"]).ok();
    wait_settled(&lab, OLD);
    lab.assert_untouched(&everyone);
    set_rehearsal(passed);

    let others = lab.bystanders_besides(&["etcd-1"]);
    upgrade(&lab, &["allow", &release(NEW)]).ok();
    wait_upgraded(&lab, 1);
    upgrade(&lab, &["rollback"]).ok();
    wait_settled(&lab, OLD);
    lab.assert_untouched(&others);
    lab.wait_status("the config to be overruled", |status| shows(status, "etcd-1", "upgrade_declined"));

    want(&lab, &BERTHS, NEW);
    upgrade(&lab, &["allow", &release(NEW)]).ok();
    wait_soaking(&lab);
    // No request of the agents' may be one that 3.4 cannot apply. Once there is a user, they ask about auth too.
    let everyone = lab.bystanders(&BERTHS);
    lab.etcdctl(&["role", "add", "unused"]).ok();
    lab.berth(&["backup", "now"]).ok();
    lab.berth(&["backup", "verify"]).ok();
    lab.assert_untouched(&everyone);
    assert_says(&upgrade(&lab, &["rollback"]).ok(), &["Writes go on meanwhile"]);
    wait_settled(&lab, OLD);

    assert_back_whole(&lab, &before);
    assert_eq!([&lab.record()["of_a_later_release"], &versions(&lab)["of_a_later_release"]], ["kept", "kept too"]);
    clients.finish(&lab, 0);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_finished_upgrade_goes_back_by_a_switch_that_a_watch_outlives_and_can_be_made_again() {
    let lab = setup().up();
    let (clients, before) = (Clients::start(&lab), lab.wait_healthy());
    let seen = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    // etcdctl gives up when its member stops or has no leader. A watch from the start would fail for good if the history
    // were compacted, and so would any that a client resumes.
    let watch = format!("while sleep 0.2; do etcdctl watch /watched --rev 1 >{} || true; done", seen.path().display());
    let _watcher = lab.spawn(&["bash", "-ec", &watch]);
    let mut events = String::new();
    let mut assert_watched = |value: &str| {
        lab.etcdctl(&["put", "/watched", value]).ok();
        events += &format!("PUT\n/watched\n{value}\n");
        let read = || std::fs::read_to_string(seen.path()).ok().filter(|text| text.ends_with(&format!("{value}\n")));
        assert_eq!(lab.wait_for(&format!("the watch to see {value}"), read), events);
    };

    want(&lab, &BERTHS, NEW);
    wait_soaking(&lab);
    let proven = lab.catalog().proven().unwrap().revision;
    upgrade(&lab, &["finish"]).ok();
    wait_settled(&lab, NEW);
    assert!(lab.catalog().proven().unwrap().revision > proven, "the last member had no proof of its own");
    assert_back_whole(&lab, &before);
    assert_watched("upgraded");

    let then = state(&lab, 0);
    assert_says(&upgrade(&lab, &["rollback"]).ok(), &["WRITES STOP for about"]);
    assert_eq!(wait_settled(&lab, OLD).json["epoch"], 2);
    assert!(state(&lab, then.revision).keys == then.keys);
    assert_watched("switched");

    upgrade(&lab, &["allow", &release(NEW)]).ok();
    upgrade(&lab, &["finish"]).ok();
    wait_settled(&lab, NEW);
    assert_watched("again");
    clients.finish(&lab, 1);
}
