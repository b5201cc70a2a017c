//! `systemctl reload berth`.

use super::*;
use crate::planned::witness::Witness;

/// etcd dies of it for as long as the file is missing.
const NEEDS_A_FILE: &str = "--auth-token=jwt,priv-key=/etc/token.key,sign-method=HS256";

fn assert_bad_configs_are_refused(lab: &Lab, host: &str) {
    lab.wait_for_log(host, "berth agent started");
    let (everyone, starts) = (lab.bystanders(&BERTHS), said(lab, host, "berth agent started").len());
    let agent = lab.pid_of(host, "berth");
    for (config, words) in [("etcd.quotta = '1GiB'", "quotta"), ("etcd.peer_port = 2480", "change etcd.peer_port")] {
        configure(lab, host, config, "systemctl reload berth").failed();
        let shows_it = || lab.on(host, "systemctl status --full --lines=30 berth").stdout.contains(words);
        lab.wait_until(&format!("systemctl to show {words:?}"), shows_it);
    }
    configure(lab, host, "etcd.quota = 'plenty'", "systemctl kill --kill-who=main --signal=HUP berth").ok();
    lab.wait_for_log(host, r#"90-upkeep.toml:1: etcd.quota: "plenty" is not valid"#);
    configure(lab, host, "# Nothing new.", "systemctl reload berth").ok();
    assert_eq!(said(lab, host, "berth agent started").len(), starts);

    // SIGHUP takes a good one too, and neither is any concern of etcd's.
    configure(lab, host, "upgrade.soak = '2h'", "systemctl kill --kill-who=main --signal=HUP berth").ok();
    lab.wait_until("the agent to start over", || said(lab, host, "berth agent started").len() == starts + 1);
    lab.on(host, "systemctl reload berth; systemctl is-active berth").ok();
    assert_eq!(lab.pid_of(host, "berth"), agent);
    lab.assert_untouched(&everyone);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_changed_config_goes_round_one_member_at_a_time_and_a_bad_one_stops_at_the_first() {
    let lab = setup().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    assert_bad_configs_are_refused(&lab, "etcd-1");

    let (witness, good) = (Witness::from_now(), "etcd.quota = '1GiB'\netcd.metrics_port = 2481");
    reload_all(&lab, good);
    wait_for_quota(&lab, 1024 * MIB);
    witness.wait_for_outages(&lab, 3);
    assert_each_once(witness.assert_took_turns(&lab));

    let witness = Witness::from_now();
    reload_all(&lab, &format!("{good}\netcd.extra_flags = ['{NEEDS_A_FILE}']"));
    let status = wait_until_all_show(&lab, &BERTHS, "settings_failed");
    assert!(status.mentions("berth config retry"), "{}", status.text);
    wait_at_rest(&lab);
    let pids = etcd_pids(&lab, &BERTHS);
    lab.holds_for(A_WHILE, "no member tries again", || etcd_pids(&lab, &BERTHS) == pids);
    witness.wait_for_outages(&lab, 1);
    assert_eq!(witness.assert_took_turns(&lab).len(), 1);
    wait_for_quota(&lab, 1024 * MIB);

    let witness = Witness::from_now();
    for berth in BERTHS {
        lab.on(berth, "echo secret >/etc/token.key; chmod 644 /etc/token.key").ok();
    }
    lab.berth(&["config", "retry", "--yes"]).ok();
    wait_for_argument(&lab, NEEDS_A_FILE);
    witness.wait_for_outages(&lab, 3);
    assert_each_once(witness.assert_took_turns(&lab));
    assert_back_whole(&lab, &before);
    writer.finish();
}
