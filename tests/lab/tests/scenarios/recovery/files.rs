//! Restores from a snapshot file.

use std::collections::BTreeSet;
use std::fs::{self, File};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::*;
use crate::first_boot::{arm_killer, killer_said};

#[test]
fn the_named_file_is_restored_once_though_agents_die_and_a_member_sleeps() {
    // So that the stream of backups lags, and the old epoch's end must be saved from a volume.
    let lab = setup().set("backup.segment_interval", "1h").set("healing.fence_after", "10m").up();
    let (writer, before, directory) = (lab.writer(), lab.wait_healthy(), tempfile::tempdir().unwrap());
    let (sleeper, file) = (before.leader(), format!("{}/older.db", directory.path().display()));
    let save = |to: &str| lab.sh(&format!("ETCDCTL_ENDPOINTS={} etcdctl snapshot save {to}", sleeper.endpoint())).ok();
    put(&lab, sleeper, "/which", "older");
    save(&file);
    let revision = berth_backup::inspect(&File::open(&file).unwrap()).unwrap().revision;
    let then = lab.state_at(sleeper.endpoint(), revision);
    put(&lab, sleeper, "/which", "the-newer-one");
    writer.wait_for_more(20);
    for berth in before.followers() {
        // Where a restore's own files go, as an earlier attempt may have left them.
        let litter = "for name in snapshot.db staged/snapshot.db staged/data/member/snap/db; do \
                      install -D data/member/snap/db $name; done";
        arm_killer(&lab, &berth.name);
        lab.on(&berth.name, &format!("cd {VOLUME}; {litter}")).ok();
    }

    lab.fault(FaultKind::Hang, &[&sleeper.name]);
    // The pause keeps the request running until the command has been repeated.
    lab.berth(&["pause", "--for", "1h"]).ok();
    restore(&lab, &["--from", &file, "--no-wait"]).ok();
    assert_says(&told(&restore(&lab, &["--from", &file, "--no-wait"])), &["Already under way"]);
    refused(&restore(&lab, &["--to-revision", "1"]), &["berth request cancel"]);
    lab.berth(&["resume"]).ok();
    lab.wait_until("the new epoch", || epoch(&lab) == 2);
    before.followers().iter().for_each(|berth| assert_eq!(opening_state(&lab, berth).keys, then.keys));
    writer.check_after(&[Kept::UpTo(revision)]);

    let woken = Timestamp::now();
    lab.heal();
    assert_eq!(lab.state_at(sleeper.endpoint(), 0).keys["/which"].value, "older");
    let after = wait_reborn(&lab, &before, 2);
    assert!(has_aside(&lab, &sleeper.name, "the-newer-one"));
    assert!(said(&lab, &sleeper.name, "from its data").iter().all(|line| line.time < woken));
    // A step that ends while the kill for another is on its way has no kill of its own, but is among the last too.
    let (watched, kills) = (killer_said(&lab, "agent: "), killer_said(&lab, "killed after "));
    let kinds = ["stage", "write_stamp", "stop_etcd", "back_up_volume", "change_record", "install_staged"];
    for kind in kinds {
        let is_done = |line: &String| line.contains(" done: ") && line.contains(&format!(" step={kind} "));
        assert!(watched.iter().any(is_done), "the killer never saw {kind}");
    }
    assert!(BTreeSet::from_iter(&kills).len() >= kinds.len(), "agents died only after {kills:?}");

    // It is not applied again by a command that only meant to go on following.
    assert_says(&told(&restore(&lab, &["--from", &file])), &["is that restore already", "To undo this"]);
    assert_says(&told(&restore(&lab, &["--from", &file, "--dry-run"])), &["REPLACED", "was itself opened from"]);

    // Nor is it applied again, or lost, when the founder starts over.
    let founder = lab.record()["origin"]["berth"].as_str().unwrap().to_owned();
    lab.fault(FaultKind::PowerOff, &[&founder]);
    lab.wait_for_new_holder(&founder, after.berth(&founder).instance());
    assert_back_whole(&lab, &after);
    assert_eq!(writer.finish_after(&[Kept::UpTo(revision)]).members, 3);
}

/// Turns the field that schedules a compaction into a storage version, which etcd 3.5 neither writes nor reads.
fn mark_as_a_later_format(snapshot: &mut Vec<u8>) {
    const OLD: &[u8] = b"scheduledCompactRev";
    const NEW: [&[u8]; 2] = [b"storageVersion", b"9.9.0"];
    snapshot.truncate(snapshot.len() - Sha256::output_size());
    // Pages that are no longer in use have it too.
    for key in Vec::from_iter((0..snapshot.len()).filter(|at| snapshot[*at..].starts_with(OLD))) {
        // A bbolt leaf's element has the distance to its key, the key's size and the value's.
        let element = |at: usize, sizes: [usize; 2]| [key - at, sizes[0], sizes[1]].map(|it| (it as u32).to_le_bytes());
        let is_its = |at: &usize| snapshot[at + 4..].starts_with(element(*at, [OLD.len(), 17]).as_flattened());
        let at = (0..key).rfind(is_its).unwrap();
        snapshot[at + 4..][..12].copy_from_slice(element(at, NEW.map(<[u8]>::len)).as_flattened());
        snapshot[key..][..OLD.len()].copy_from_slice(&NEW.concat());
    }
    snapshot.extend(Sha256::digest(&snapshot));
}

#[test]
fn a_storage_format_that_cannot_be_folded_is_restored_from_full_snapshots() {
    let (lab, directory) = (setup().members(1).up(), tempfile::tempdir().unwrap());
    let before = lab.wait_healthy();
    let (sole, file) = (before.leader(), format!("{}/later.db", directory.path().display()));
    let compacted = put(&lab, sole, "/first", "1");
    put(&lab, sole, "/first", "2");
    lab.sh(&format!("etcdctl compact --physical {compacted}; etcdctl snapshot save {file}")).ok();
    let mut snapshot = fs::read(&file).unwrap();
    mark_as_a_later_format(&mut snapshot);
    fs::write(&file, snapshot).unwrap();
    assert!(!berth_backup::inspect(&File::open(&file).unwrap()).unwrap().is_foldable());
    let (then, served) = (lab.state_at(sole.endpoint(), 0), put(&lab, sole, "/first", "3"));

    restore(&lab, &["--from", &file]).ok();
    let imported = lab.state_at(sole.endpoint(), 0);
    assert!(imported.keys == then.keys && imported.revision > served, "{imported:?}");
    assert_says(&lab.etcdctl(&["get", "/first", &format!("--rev={served}")]).failed(), &["compacted"]);

    // The cluster now has that format itself, and so have its backups.
    let saved = put(&lab, sole, "/second", "1");
    lab.berth(&["backup", "now"]).ok();
    let (then, logged) = (lab.state_at(sole.endpoint(), 0), put(&lab, sole, "/second", "2"));
    lab.wait_for_backup(logged);
    refused(&restore(&lab, &["--to-revision", &logged.to_string()]), &["9.9", &format!("revision {saved}")]);
    restore(&lab, &["--to-revision", &saved.to_string()]).ok();
    let restored = lab.state_at(sole.endpoint(), 0);
    assert!(restored.keys == then.keys && restored.revision > logged, "{restored:?}");
    let third = wait_reborn(&lab, &before, 3);

    // So does a recovery, from a snapshot that was taken under writes and has a log after it.
    let writer = lab.writer();
    put(&lab, sole, "/third", "in the snapshot");
    lab.berth(&["backup", "now"]).ok();
    writer.wait_for_more(20);
    lab.wait_for_backup(put(&lab, sole, "/third", "in the log"));
    // An etcd with that format would be of that version too, and this is what tells a recovery not to count on the log.
    let name = lab.catalog().snapshots().next_back().unwrap().name.clone();
    let key = format!("{CLUSTER}/backups/{}", name.manifest());
    let manifest = berth_backup::Manifest::parse(lab.object(&key).unwrap().as_bytes(), &name).unwrap();
    lab.put_object(&key, &berth_backup::Manifest { etcd_version: "9.9.0".into(), ..manifest }.to_bytes());
    lab.fault(FaultKind::Corrupt, &["etcd-0"]);
    recover(&lab, &[]).ok();
    wait_reborn(&lab, &third, 4);
    assert_eq!(lab.state_at(sole.endpoint(), 0).keys["/third"].value, "in the snapshot");
    writer.finish_after(&[Kept::Prefix]);
}
