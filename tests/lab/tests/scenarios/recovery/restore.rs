//! A restore in place, and the restore that undoes it.

use etcd_client::WatchOptions;
use jiff::Timestamp;

use super::*;

/// Whether a watch that resumes after `revision` is told that it cannot.
fn is_compacted(lab: &Lab, berth: &BerthStatus, revision: i64) -> bool {
    let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
    let answer = lab.with_etcd(berth.endpoint(), lab.patience, async |client| {
        let mut watch = client.watch("/", Some(options)).await?;
        while let Some(reply) = watch.message().await? {
            if !reply.created() {
                return Ok(reply.canceled() && reply.compact_revision() > revision);
            }
        }
        Ok(false)
    });
    answer.unwrap()
}

/// The flags of the line that a restore prints for undoing it.
fn undoing(said: &str) -> [&str; 2] {
    let (_, rest) = said
        .rsplit_once("To undo this: berth restore --to-revision ")
        .unwrap_or_else(|| panic!("nothing undoes it:\n{said}"));
    ["--to-revision", rest.split(|it: char| !it.is_ascii_digit()).next().unwrap()]
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_restore_to_a_time_is_exact_and_another_undoes_it_whole() {
    let lab = setup().set("healing.fence_after", "6s").up();
    let before = lab.wait_healthy();
    let (leader, authorities) = (before.leader(), lab.objects(BUCKET, "lab/pki/"));
    lab.sh("etcdctl put /kept 1; etcdctl put /kept 2; etcdctl put /deleted 1; etcdctl del /deleted").ok();
    let wanted = put(&lab, leader, "/changed", "early");
    // A revision's time is when the backups saw it.
    lab.wait_for_backup(wanted);
    let (then, time) = (lab.state_at(leader.endpoint(), 0), Timestamp::now().to_string());
    lab.sh("etcdctl put /changed too-late; etcdctl del /kept; etcdctl put /deleted 2").ok();
    let writer = lab.writer();
    writer.wait_for_more(50);
    let served = lab.state_at(leader.endpoint(), 0).revision;

    assert_says(&told(&restore(&lab, &["--to-time", &time, "--dry-run"])), &[&format!("revision {wanted}")]);
    assert_nothing_begun(&lab);
    let output = told(&restore(&lab, &["--to-time", &time]));
    assert_says(&output, &["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"]);
    let members = lab.etcdctl(&["member", "list"]).ok();
    assert_eq!(members.lines().filter(|line| line.ends_with(", false")).count(), 3, "it returned early:\n{members}");

    let restored = wait_reborn(&lab, &before, 2);
    assert_eq!(lab.objects(BUCKET, "lab/pki/"), authorities);
    for old in &before.berths {
        let new = restored.berth(&old.name);
        assert_eq!((&new.endpoint, &new.volume, &new.instance), (&old.endpoint, &old.volume, &old.instance));
        assert_eq!(opening_state(&lab, new).keys, then.keys);
        assert!(is_compacted(&lab, new, served) && has_aside(&lab, &new.name, "too-late"));
    }
    writer.check_after(&[Kept::Nothing]);

    // The undoing has a sleeper: its etcd runs on, with no agent to stop it.
    lab.wait_for_backup(put(&lab, leader, "/changed", "in-between"));
    let sleeper = restored.leader();
    let in_between = lab.state_at(sleeper.endpoint(), 0);
    lab.on(&sleeper.name, "systemctl stop berth").ok();
    restore(&lab, &undoing(&output)).ok();
    writer.check_after(&[Kept::All, Kept::Nothing]);

    // Only fencing ends its serializable reads.
    lab.wait_for_state(sleeper.instance(), "terminated");
    let successor = lab.wait_for_new_holder(&sleeper.name, sleeper.instance());
    wait_reborn(&lab, &restored, 3);
    let undone = lab.state_at(sleeper.endpoint(), 0);
    assert_eq!((&*undone.keys["/changed"].value, undone.keys.get("/kept")), ("too-late", None));
    assert!(undone.cluster != in_between.cluster && has_aside(&lab, &sleeper.name, "in-between"));
    assert!(said(&lab, &successor, "from its data").is_empty());
    lab.wait_for_backup(undone.revision);
    assert_eq!(writer.finish_after(&[Kept::All, Kept::Nothing]).members, 3);
}
