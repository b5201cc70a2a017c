//! What reaches the bucket, and what brings a full snapshot on.

use berth_backup::Manifest;
use jiff::Timestamp;

use super::*;

const SOCKET: &str = "/run/berth-etcd/etcd.sock";
const CHANGES: &str = r#"
for n in 1 2 3; do etcdctl put /range/$n $n; done
printf '\nput /a 1\nput /b ""\ndel /range/1\n\n\n' | etcdctl txn
etcdctl del --prefix /range/
etcdctl put --lease=$(etcdctl lease grant 777 | cut -d' ' -f2) /leased yes
"#;

fn backups(lab: &Lab) -> Vec<String> {
    lab.object_keys().into_iter().filter(|key| key.starts_with("lab/backups/") && !key.contains("/proofs/")).collect()
}

/// As a restore does that is then given up: a snapshot with revisions that were never committed.
fn leave_an_epochs_end(lab: &Lab, like: &SnapshotName, revision: i64) {
    let text = lab.object(&format!("lab/backups/{}", like.manifest())).unwrap();
    let snapshot = SnapshotName::new(like.epoch.clone(), revision, revision, Timestamp::now());
    let reason = "the end of the epoch".to_owned();
    let manifest = Manifest { snapshot, reason, ..Manifest::parse(text.as_bytes(), like).unwrap() };
    lab.put_object(&format!("lab/backups/{}", manifest.snapshot.blob()), b"never read");
    lab.put_object(&format!("lab/backups/{}", manifest.snapshot.manifest()), &manifest.to_bytes());
}

#[test]
fn every_revision_is_saved_by_default_and_an_idle_cluster_writes_nothing() {
    let lab = Setup::new().members(1).up();
    let holder = lab.wait_healthy().leader().instance().to_owned();
    assert_eq!(wait_for_snapshot(&lab, &[]), "the first of the epoch");
    lab.sh(CHANGES).ok();
    let (changed, then) = (wait_saved(&lab), Timestamp::now());

    // The watch takes the cheaper way, which is closed to other users.
    lab.on(&holder, &format!("ss -Hx state established src {SOCKET} | grep -q . && test $(stat -c %a {SOCKET}) = 700"))
        .ok();

    let idle = backups(&lab);
    lab.wait_until("the report to say that the backups are complete", || {
        let until = writer_report(&lab, &holder)["complete_until"].as_str().map(|time| time.parse::<Timestamp>());
        until.is_some_and(|until| until.unwrap() > then + A_WHILE)
    });
    assert_eq!((backups(&lab), &writer_report(&lab, &holder)["saved_revision"]), (idle, &changed.into()));
    let ttl = lab.in_export("", "", "restored lease timetolive $(restored lease list | tail -1)");
    assert!(ttl.contains("granted with TTL(777s)"), "{ttl}");

    // More than one message of a watch may hold, while nobody watches.
    lab.on(&holder, "systemctl stop berth").ok();
    put_noise(&lab, 18);
    lab.on(&holder, "systemctl start berth").ok();
    lab.assert_exports("", wait_saved(&lab));
    lab.assert_exports(&format!("--to-time {then}"), changed);
    let known = snapshots(&lab);
    assert_eq!(known.len(), 1);

    lab.on(&holder, "systemctl stop berth").ok();
    lab.sh("etcdctl del --prefix noise; etcdctl put /c 1; etcdctl put /c 2").ok();
    lab.etcdctl(&["compact", &revision(&lab).to_string()]).ok();
    leave_an_epochs_end(&lab, &known[0], revision(&lab) + 5);
    lab.on(&holder, "systemctl start berth").ok();
    lab.wait_until("the epoch's supposed end to go", || lab.catalog().highest_revision() <= revision(&lab));
    assert_eq!(wait_for_snapshot(&lab, &known), "the log has a gap");
    lab.etcdctl(&["put", "/c", "3"]).ok();
    lab.assert_exports("", wait_saved(&lab));
}

#[test]
fn changes_to_users_bring_a_snapshot_and_neither_auth_nor_a_full_database_stops_the_backups() {
    let lab = setup().members(1).etcd("3.4").set("etcd.quota", "2MiB").up();
    let holder = lab.wait_healthy().leader().instance().to_owned();
    wait_for_snapshot(&lab, &[]);
    let users =
        "for user in root lab-client; do etcdctl user add $user:secret; etcdctl user grant-role $user root; done";
    lab.sh(&format!("etcdctl role add root; {users}")).ok();
    let restores = |login: &str, script: &str, wanted: &str| {
        lab.wait_until(&format!("an export in which `{script}` says {wanted:?}"), || {
            lab.in_export("", login, &format!("restored {script} 2>&1 || true")).contains(wanted)
        });
    };
    restores("", "user get lab-client", "Roles: root");

    // Turning it on changes nothing else.
    let known = snapshots(&lab);
    lab.etcdctl(&["auth", "enable"]).ok();
    assert_eq!(wait_for_snapshot(&lab, &known), "users, roles or auth have changed");
    restores("", "get /a", "user name is empty");
    lab.sh("etcdctl user passwd root --interactive=false <<<changed; etcdctl put /a guarded").ok();
    restores("--user root:changed", "get /a", "guarded");

    lab.wait_until("the quota to be reached", || {
        lab.sh("head -c 900000 /dev/zero | etcdctl put /zeros").stderr.contains("space exceeded")
    });
    lab.sh("etcdctl del /a; berth backup now; etcdctl del /zeros").ok();
    wait_saved(&lab);
    assert_eq!(lab.in_export("", "--user root:changed", "restored get / --prefix"), "");
    lab.berth(&["backup", "verify"]).ok();
    assert_eq!(writer_report(&lab, &holder)["trouble"], Value::Null);
}

#[test]
fn with_auth_on_the_watch_leaves_the_socket_for_the_port() {
    let lab = setup().members(1).up();
    let holder = lab.wait_healthy().leader().instance().to_owned();
    let users =
        "for user in root lab-client; do etcdctl user add $user:secret; etcdctl user grant-role $user root; done";
    lab.sh(&format!("etcdctl role add root; {users}; etcdctl auth enable")).ok();
    lab.on(&holder, "systemctl restart berth").ok();
    lab.etcdctl(&["put", "/a", "guarded"]).ok();
    let written = revision(&lab);
    lab.wait_until("a segment with that write", || {
        lab.catalog().segments().any(|segment| segment.name.last >= written)
    });
}

#[test]
fn auth_without_tls_is_explained_and_backups_can_be_turned_off() {
    let lab = setup().members(1).set("tls.enabled", "false").up();
    let holder = lab.wait_healthy().leader().instance().to_owned();
    wait_saved(&lab);
    lab.sh("etcdctl user add root:secret; etcdctl role add root; etcdctl user grant-role root root").ok();
    lab.etcdctl(&["auth", "enable"]).ok();
    lab.wait_status("the reason", |status| status.mentions("the agent needs TLS and a certificate named root"));
    lab.sh("etcdctl --user root:secret auth disable; etcdctl put /a 1").ok();
    wait_saved(&lab);
    lab.wait_until("the trouble to end", || writer_report(&lab, &holder)["trouble"].is_null());

    lab.on(&holder, "echo 'backup.enabled = false' >/etc/berth/config.d/90-off.toml; systemctl restart berth").ok();
    lab.wait_status("backups to be off", |status| status.is_healthy() && status.json["backup"]["mode"] == "off");
    let before = backups(&lab);
    lab.etcdctl(&["put", "/a", "2"]).ok();
    assert!(lab.berth(&["backup", "now"]).failed().contains("backup.enabled"));
    lab.holds_for(A_WHILE, "nothing is written", || backups(&lab) == before);
}
