//! Restores that must not happen.

use std::fs;

use serde_json::Value;

use super::*;

const NEAREST: &str = "point that can be restored";

fn flip_a_byte(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 1;
}

/// Asserts the refusal while a backup's object is spoiled, or gone if nothing is left of it.
#[track_caller]
fn refuses_with_spoiled(lab: &Lab, name: &str, spoil: fn(&mut Vec<u8>), revision: i64, words: &[&str]) {
    let key = format!("lab/backups/{name}");
    let sound = lab.objects(BUCKET, &key).remove(&key).unwrap();
    let mut spoiled = sound.clone();
    spoil(&mut spoiled);
    if spoiled.is_empty() {
        lab.delete_object(&key)
    } else {
        lab.put_object(&key, &spoiled)
    }
    assert_says(&refused(&restore(lab, &["--to-revision", &revision.to_string()]), words), &[NEAREST]);
    lab.put_object(&key, &sound);
}

fn refuses_bad_backups(lab: &Lab, leader: &BerthStatus) {
    lab.wait_for_backup(1);
    let [first, second, third] = ["1", "2", "3"].map(|value| {
        let revision = put(lab, leader, "/counter", value);
        lab.wait_for_backup(revision);
        revision
    });
    let chain = lab.catalog().to_revision(third).unwrap();
    let segment = chain.segments.iter().find(|it| it.name.last == second).unwrap().name.to_string();
    let (snapshot, before_it) = (chain.snapshot.name, format!("revision {first} "));
    // What is left when the first snapshot is of no use.
    let later = format!("revision {} ", put(lab, leader, "/counter", "4"));
    lab.berth(&["backup", "now"]).ok();

    refuses_with_spoiled(lab, &segment, Vec::clear, third, &["missing", &before_it]);
    refuses_with_spoiled(lab, &segment, |it| flip_a_byte(it), third, &[&segment, &before_it]);
    refuses_with_spoiled(lab, &segment, |it| it[8..12].fill(9), third, &["does not know", &before_it]);
    refuses_with_spoiled(lab, &snapshot.to_string(), |it| flip_a_byte(it), third, &["damaged", &later]);
    refuses_with_spoiled(lab, &snapshot.to_string(), |it| it.truncate(it.len() / 2), third, &["cut short", &later]);
    refused(&restore(lab, &["--to-time", "2020-01-01 12:00 UTC"]), &[NEAREST, "revision 1 "]);
    refused(&restore(lab, &["--to-revision", "999999"]), &[NEAREST, &later]);
    assert_says(&restore(lab, &["--to-time", "2020-01-01 12:00"]).failed(), &["no time zone"]);
}

fn refuses_bad_files(lab: &Lab, leader: &BerthStatus) {
    let directory = tempfile::tempdir().unwrap();
    let file = format!("{}/snapshot.db", directory.path().display());
    lab.sh(&format!("ETCDCTL_ENDPOINTS={} etcdctl snapshot save {file}", leader.endpoint())).ok();
    let sound = fs::read(&file).unwrap();
    let mut flipped = sound.clone();
    flip_a_byte(&mut flipped);
    let prose = "This is no database.\n".repeat(1000);
    for (bytes, cause) in [
        (&flipped[..], "damaged"),
        (&sound[..sound.len() / 2], "cut short"),
        (prose.as_bytes(), "not an etcd snapshot"),
    ] {
        fs::write(&file, bytes).unwrap();
        refused(&restore(lab, &["--from", &file]), &[&file, cause, NEAREST]);
    }
}

fn refuses_a_full_volume(lab: &Lab, berth: &BerthStatus) {
    let is_reported_full = || {
        let report = lab.object(&format!("lab/reports/{}.json", berth.instance())).unwrap();
        serde_json::from_str::<Value>(&report).unwrap()["free_bytes"].as_u64().is_some_and(|free| free < 64 << 20)
    };
    let fill = "fallocate -l $(($(df --output=avail -B1 . | tail -1) - (32 << 20))) filler";
    lab.on(&berth.name, &format!("cd {VOLUME}; {fill}")).ok();
    lab.wait_until("a report of the full volume", is_reported_full);
    refused(&restore(lab, &[]), &["free", "enlarge", "revision"]);
    lab.on(&berth.name, &format!("rm {VOLUME}/filler")).ok();
    lab.wait_until("a report of the room", || !is_reported_full());
}

#[test]
fn bad_input_touches_no_member_and_a_cancelled_restore_changes_nothing() {
    let lab = setup().set("backup.upkeep_interval", "1h").set("healing.fence_after", "10m").up();
    let (before, everyone) = (lab.wait_healthy(), lab.bystanders(&BERTHS));
    refuses_bad_backups(&lab, before.leader());
    let writer = lab.writer();
    refuses_bad_files(&lab, before.leader());

    refuses_a_full_volume(&lab, before.berth("etcd-2"));
    assert_nothing_begun(&lab);
    lab.assert_untouched(&everyone);

    // With one agent alone, it gets as far as that one's seal.
    let others = lab.bystanders(&BERTHS[1..]);
    BERTHS[1..].iter().for_each(|berth| drop(lab.on(berth, "systemctl stop berth").ok()));
    restore(&lab, &["--no-wait"]).ok();
    wait_for_reason(&lab, before.berth("etcd-0").instance(), "sealed");
    writer.wait_for_more(20);
    lab.berth(&["request", "cancel", "--yes"]).ok();
    BERTHS[1..].iter().for_each(|berth| drop(lab.on(berth, "systemctl start berth").ok()));
    assert_back_whole(&lab, &before);
    lab.wait_until("what was staged to be gone", || {
        lab.on("etcd-0", &format!("! test -e {VOLUME}/staged")).succeeded()
    });
    lab.assert_untouched(&others);
    assert_eq!(writer.finish().members, 3);
}
