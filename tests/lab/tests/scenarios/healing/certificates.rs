//! The agent's own CAs, and the certificates that come from them.

use std::collections::BTreeSet;

use berth_lab::harness::*;
use jiff::Timestamp;

use super::*;
use crate::planned::witness::Witness;

/// When the last of the holders' present certificates runs out.
fn last_expiry(status: &Status) -> Timestamp {
    let expiry = |row: &serde_json::Value| row["certificates_expire"].as_str().unwrap().parse().unwrap();
    status.json["berths"].as_array().unwrap().iter().map(expiry).max().unwrap()
}

#[test]
#[ignore = "long: tests/run --full"]
fn certificates_renew_without_a_restart_and_after_a_cold_start() {
    let lab = setup().set("tls.leaf_lifetime", "15s").up();
    let (writer, before, everyone) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS));
    let first = last_expiry(&before);
    lab.wait_until("the first certificates to run out", || Timestamp::now() > first);
    // Connections that stand would outlive their certificates, so every one between members is made anew.
    for berth in BERTHS {
        lab.on(berth, "ss --kill state established '( sport = :2380 )'").ok();
    }
    let renewed = assert_back_whole(&lab, &before);
    writer.wait_for_more(20);
    lab.assert_untouched(&everyone);

    // The instances stay, and no call to AWS helps them.
    for process in ["HealthCheck", "ReplaceUnhealthy"] {
        lab.order(Order::Suspend { berth: None, process: process.into() });
    }
    BERTHS.iter().for_each(|berth| lab.order(Order::PowerDown(berth.to_string())));
    let last = Timestamp::now() + std::time::Duration::from_secs(15);
    assert!(last_expiry(&renewed) < last);
    lab.wait_until("every certificate to run out", || Timestamp::now() > last);
    lab.fault(FaultKind::ApiDown, &SERVICES);
    BERTHS.iter().for_each(|berth| lab.order(Order::Start(berth.to_string())));
    before.berths.iter().for_each(|berth| lab.wait_until("a member to serve", || lab.serves(berth.endpoint())));
    lab.heal();
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
#[ignore = "long: tests/run --full"]
fn the_cas_are_rotated_one_member_at_a_time() {
    let lab = setup().set("tls.leaf_lifetime", "30s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let files = tempfile::tempdir().unwrap();
    let run =
        |script: &str| lab.sh(&format!("cd {}; unset ETCDCTL_{{CACERT,CERT,KEY}}; {script}", files.path().display()));
    let each_member_takes = |name: &str| {
        let flags = format!("--cacert {name}/ca.crt --cert {name}/app.crt --key {name}/app.key");
        BTreeSet::from_iter(before.berths.iter().map(|berth| {
            let url = berth.endpoint();
            run(&format!("curl -fsS {flags} {url}/version")).succeeded()
        }))
    };
    let rotate = |arguments: &[&str]| {
        let witness = Witness::from_now();
        lab.berth(&[&["cert", "rotate-ca", "--yes"], arguments].concat()).ok();
        assert_back_whole(&lab, &before);
        witness.wait_for_outages(&lab, 3);
        let mut restarted = witness.assert_took_turns(&lab);
        restarted.sort();
        assert_eq!(restarted, BERTHS);
    };
    run("berth cert issue app --out old").ok();
    assert!(lab.berth(&["cert", "rotate-ca", "--drop-old", "--yes"]).failed().contains("none to drop"));

    rotate(&[]);
    run("berth cert issue app --out new").ok();
    assert_eq!([each_member_takes("old"), each_member_takes("new")], [[true].into(), [true].into()]);
    writer.wait_for_more(20);

    rotate(&["--drop-old"]);
    assert_eq!([each_member_takes("old"), each_member_takes("new")], [[false].into(), [true].into()]);
    writer.finish();
}
