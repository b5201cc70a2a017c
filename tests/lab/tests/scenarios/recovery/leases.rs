//! What etcd keeps beside keys: leases, alarms and users.

use jiff::Timestamp;

use super::*;

/// In seconds.
const TTL: i64 = 8;

const USERS: &str = "
etcdctl user add root:secret; etcdctl role add root; etcdctl user grant-role root root
etcdctl user add lab-client:secret; etcdctl role add slashes; etcdctl user grant-role lab-client slashes
etcdctl role grant-permission slashes --prefix readwrite /; etcdctl auth enable";

/// Writes a key with a short lease, which lives until the result is dropped.
fn leased(lab: &Lab, sole: &BerthStatus, key: &str) -> Running {
    let grant = format!("id=$(etcdctl lease grant {TTL} | cut -d' ' -f2)");
    let script = format!("{grant}; etcdctl put --lease=$id {key} alive; exec etcdctl lease keep-alive $id");
    let keeper = lab.spawn(&["bash", "-ec", &script]);
    lab.wait_until("the leased key", || lab.state_at(sole.endpoint(), 0).keys.contains_key(key));
    keeper
}

fn wait_for_expiry(lab: &Lab, sole: &BerthStatus) {
    lab.wait_until("the leases to run out", || {
        lab.state_at(sole.endpoint(), 0).keys.values().all(|entry| entry.lease == 0)
    });
}

fn delay_starts(lab: &Lab, sole: &BerthStatus, seconds: i64) {
    let (text, file) = (format!("[Service]\nExecStartPre=sleep {seconds}"), "berth-etcd.service.d/late.conf");
    lab.on(&sole.name, &format!("install -Dm644 <(echo '{text}') /etc/systemd/system/{file}; systemctl daemon-reload"))
        .ok();
}

/// One key's history fills the quota.
fn raise_nospace(lab: &Lab, sole: &BerthStatus) {
    let full = lab.with_etcd::<()>(sole.endpoint(), lab.patience, async |client| {
        loop {
            client.put("/ballast", vec![b'x'; 256 << 10], None).await?;
        }
    });
    assert_says(&format!("{:#}", full.unwrap_err()), &["database space exceeded"]);
}

fn leases_and_users_outlive_a_restore_and_alarms_do_not(etcd: &str) {
    let lab = setup().members(1).etcd(etcd).set("etcd.quota", "4MiB").up();
    let before = lab.wait_healthy();
    let sole = before.leader();
    lab.sh(USERS).ok();
    let early = leased(&lab, sole, "/in-the-snapshot");
    lab.berth(&["backup", "now"]).ok();
    let late = leased(&lab, sole, "/in-the-log");
    let then = lab.state_at(sole.endpoint(), 0);
    assert_eq!(then.keys.values().filter(|entry| entry.lease != 0).count(), 2);
    lab.wait_for_backup(then.revision);
    drop((early, late));
    wait_for_expiry(&lab, sole);

    raise_nospace(&lab, sole);
    lab.berth(&["backup", "now"]).ok();
    let full = lab.state_at(sole.endpoint(), 0);
    restore(&lab, &[]).ok();
    assert!(opening_state(&lab, sole).keys == full.keys);
    put(&lab, sole, "/room", "again");

    // The second time, the restored data waits for its member for longer than the leases last.
    for delay in [0, TTL + 1] {
        delay_starts(&lab, sole, delay);
        restore(&lab, &["--to-revision", &then.revision.to_string()]).ok();
        assert_eq!(opening_state(&lab, sole).keys, then.keys);
    }
    wait_for_expiry(&lab, sole);
    let opened: Timestamp = lab.record()["origin"]["at"].as_str().unwrap().parse().unwrap();
    assert!(Timestamp::now().duration_since(opened).as_secs() > 2 * TTL, "the leases ran down before etcd served");
    assert_says(&lab.etcdctl(&["get", "no-slash"]).failed(), &["permission denied"]);
    wait_reborn(&lab, &before, 4);
    lab.wait_for_backup(put(&lab, sole, "/backed-up", "still"));
}

#[test]
fn leases_and_users_outlive_a_restore_and_alarms_do_not_on_3_5() {
    leases_and_users_outlive_a_restore_and_alarms_do_not("3.5");
}

#[test]
fn leases_and_users_outlive_a_restore_and_alarms_do_not_on_3_4() {
    leases_and_users_outlive_a_restore_and_alarms_do_not("3.4");
}
