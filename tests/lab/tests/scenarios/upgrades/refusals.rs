//! What is refused before any member restarts.

use super::*;
use crate::deploy::deploy;

#[track_caller]
fn assert_config_is_held(lab: &Lab, version: &str, code: &str, words: &str) {
    reload(lab, &["etcd-0"], &format!("etcd.version = '{version}'"));
    lab.wait_status(&format!("{code}: {words}"), |status| shows(status, "etcd-0", code) && status.mentions(words));
}

#[test]
fn an_unsafe_path_and_a_newer_record_are_refused_while_the_members_run_on() {
    let lab = setup().etcd(NEW).up();
    let (clients, before, everyone) = (Clients::start(&lab), wait_settled(&lab, NEW), lab.bystanders(&BERTHS));
    // Two of these members were learners, which is what an early 3.5 records wrongly.
    if release(NEW).rsplit('.').next().unwrap().parse::<u32>().unwrap() < 26 {
        let path = "go to 3.5.26 or later first";
        assert_says(&upgrade(&lab, &["check", "3.6.11"]).failed(), &[path]);
        assert_says(&deploy(&lab, &["--etcd-version", "3.6.11"]).failed(), &[path]);
        assert_config_is_held(&lab, "3.6.11", "upgrade_refused", path);
    } else {
        assert_config_is_held(&lab, "3.6.11", "upgrade_unconfirmed", "berth upgrade allow 3.6.11");
    }
    assert_config_is_held(&lab, "3.7.1", "upgrade_refused", "no minor version can be skipped");
    assert!(versions(&lab)["upgrade"].is_null());
    reload(&lab, &["etcd-0"], "");

    let (known, mut newer) = (lab.object("lab/record.json").unwrap(), lab.record());
    newer["format"] = 2.into();
    lab.put_object("lab/record.json", newer.to_string().as_bytes());
    assert_says(&lab.berth(&["pause", "--for", "1h"]).failed(), &["run a newer Berth"]);
    BERTHS.iter().for_each(|berth| drop(lab.wait_for_log(berth, "run a newer Berth")));
    lab.holds_for(A_WHILE, "the record is left alone", || lab.record() == newer);
    before.berths.iter().for_each(|berth| lab.wait_until("the member to serve", || lab.serves(berth.endpoint())));
    lab.put_object("lab/record.json", known.as_bytes());
    lab.assert_untouched(&everyone);
    clients.finish(&lab, 0);
}

#[test]
fn a_rehearsal_refuses_a_flag_a_full_volume_and_damaged_backups_and_says_what_to_do() {
    let lab = setup().members(1).up();
    wait_settled(&lab, OLD);
    let (writer, sole) = (lab.writer(), lab.bystanders(&["etcd-0"]));
    let refusal = || upgrade(&lab, &["check", NEW]).failed();
    assert_says(&upgrade(&lab, &["check", "3.6.11"]).failed(), &["skipped; go to 3.5.26 or later first"]);

    lab.berth(&["backup", "now"]).ok();
    for key in lab.object_keys().iter().filter(|key| key.contains("/backups/") && key.ends_with(".db.zst")) {
        lab.put_object(key, b"noise");
    }
    assert_says(&refusal(), &["the backups failed their proof", "A new full snapshot is being taken"]);
    assert!(lab.object_keys().iter().any(|key| key.ends_with(".damaged")));
    lab.wait_until("a sound chain", || lab.record()["snapshot_ask"]["answer"] != Value::Null);

    let room = format!("$(($(df --output=avail -B1 {VOLUME} | tail -1) - 300000000))");
    lab.on("etcd-0", &format!("fallocate -l {room} {VOLUME}/filler")).ok();
    let waiver = format!("`berth upgrade allow {} --no-rehearsal`", release(NEW));
    assert_says(&refusal(), &["does not fit", &waiver]);
    lab.on("etcd-0", &format!("rm {VOLUME}/filler")).ok();
    upgrade(&lab, &["check", NEW]).ok();
    lab.on("etcd-0", &format!("test ! -e {VOLUME}/proof")).ok();
    lab.assert_untouched(&sole);

    // Only 3.4 has this one.
    reload(&lab, &["etcd-0"], "etcd.extra_flags = ['--debug=false']");
    let has_it = "grep -qa -- --debug /proc/$(systemctl show --value --property=MainPID berth-etcd)/cmdline";
    lab.wait_until("the restart", || lab.on("etcd-0", has_it).succeeded());
    wait_upgraded(&lab, 0);
    assert_says(&refusal(), &["refuses the flag --debug; change etcd.extra_flags"]);
    writer.finish();
}
