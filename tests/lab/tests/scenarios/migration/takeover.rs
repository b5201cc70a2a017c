//! From another tool's members to berths alone.

use super::*;
use crate::checks::BERTHS;

#[test]
#[ignore = "long: tests/run --full"]
fn a_cluster_laid_out_as_kubeadms_is_taken_over_under_load_and_its_members_go_on_a_second_command() {
    let _share = Share::for_members(5);
    let lab = Setup::new().etcd("3.4").empty();
    let pki = Pki::shared("etcd-ca", RSA_PKCS1);
    let old = lab.plain_cluster(3, Some(&pki));
    let (writer, lease) = (writer(&lab, &old), lease(&lab, &old[0].endpoint));
    let (before, old_names) = (lab.state_at(&old[0].endpoint, 0), members(&lab, &old[0].endpoint));

    let said = migrate(&lab, &old, &pki.flags());
    assert_has(&said, &["signs both clients and peers", "--members 3 --etcd 3.4"]);
    assert_has(
        &lab.berth(&["migrate", "finish", "--confirm", CLUSTER]).failed(),
        &["etcd-2 has no holder", "no backup"],
    );
    assert_eq!(members(&lab, &old[0].endpoint), old_names);

    let subnets = Vec::from_iter(lab.world().zones.into_iter().map(|zone| zone.subnet)).join(",");
    let line = said.lines().find(|line| line.trim_start().starts_with("berth deploy")).unwrap();
    let line = line.replace("SUBNETS", &subnets).replace("CIDR", LAB_RANGE);
    let line = format!("{line} --stack {STACK} --agent image --set healing.report_interval=1s --yes");
    assert_has(&lab.sh(&line.replace("--etcd 3.4", "--etcd 3.5")).failed(), &["3.4"]);
    lab.sh(&line).ok();

    let status = lab.wait_healthy();
    let endpoint = status.berth("etcd-0").endpoint();
    lab.wait_until("a backup", || lab.berth(&["migrate"]).ok().contains("then run `berth migrate finish"));
    assert_eq!(members(&lab, endpoint), [&old_names[..], &BERTHS.map(String::from)].concat());
    assert_eq!(writer.check_after(&[]).members, 6);
    assert_has(&lab.berth(&["restore", "--confirm", CLUSTER]).failed(), &["berth migrate finish"]);
    assert_has(&lab.berth(&["cert", "rotate-ca", "--yes"]).failed(), &["berth migrate finish"]);
    assert_has(&lab.berth(&["migrate", "finish", "--yes"]).failed(), &["--confirm lab", endpoint]);

    let bystanders = lab.bystanders(&BERTHS);
    lab.berth(&["migrate", "finish", "--confirm", CLUSTER]).ok();
    assert_eq!(members(&lab, endpoint), BERTHS);
    lab.assert_untouched(&bystanders);
    assert!(lab.record().get("adoption").is_none());
    let after = lab.state_at(endpoint, 0);
    assert_eq!(after.cluster, before.cluster);
    assert_lease_lives(&lab, endpoint, lease);
    lab.wait_until("the backups to go on", || lab.catalog().highest_revision() > after.revision);
    eprintln!("The longest gap between writes was {:?}.", writer.longest_gap());

    // A client that the old tool set up outlasts the move to CAs of the cluster's own.
    lab.berth(&["cert", "rotate-ca", "--yes", "--no-backup"]).ok();
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|file| pki.path(file));
    let files = format!("ETCDCTL_CACERT={ca} ETCDCTL_CERT={cert} ETCDCTL_KEY={key}");
    assert_has(&lab.sh(&format!("{files} etcdctl get /leased")).ok(), &["yes"]);
    assert_eq!(writer.finish().members, 3);
}

#[test]
fn a_recovery_waits_for_the_operators_word_that_the_old_members_are_gone() {
    let lab = setup().members(1).set("tls.enabled", "false").empty();
    let old = lab.plain_cluster(1, None);
    let writer = writer(&lab, &old);
    assert_has(&migrate(&lab, &old, "--members 1"), &["--set tls.enabled=false"]);
    lab.create_stack();
    lab.wait_healthy();
    let give_up = || lab.berth(&["migrate", "finish", "--old-members-are-gone", "--confirm", CLUSTER]);
    assert_has(&give_up().failed(), &["has quorum"]);

    lab.on(&old[0].instance, "systemctl kill --signal=KILL old-etcd").ok();
    lab.wait_status("quorum to be lost", |status| status.json["failures_tolerated"].is_null());
    assert_has(&lab.berth(&["recover", "--confirm", CLUSTER]).failed(), &["berth migrate finish"]);
    assert_has(&give_up().ok(), &["SECOND CLUSTER", &old[0].name]);
    lab.berth(&["recover", "--confirm", CLUSTER]).ok();
    assert_eq!(members(&lab, lab.wait_healthy().leader().endpoint()), ["etcd-0"]);
    assert_eq!(writer.finish_after(&[Kept::All]).members, 1);
}
