//! `berth backup export`, `list` and `verify --local`, with no cluster and no record.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;

const VERIFY: &str = "backup verify --local --etcd-dir ETCD --work-dir @";

#[tokio::test]
async fn any_point_is_exported_as_a_snapshot_that_etcd_restores() {
    let (source, _) = Source::logged("3.5").await;
    let (file, writes) = (source.out("file"), source.fake.count("PutObject"));
    for (flags, revision, content) in [
        ("", 8, "a=third c=leased d=last"),
        (" --force --to-revision 4", 4, "a=second b=first"),
        (" --force --to-time 2026-01-01T01:06:59+01:00", 6, "a=second c=leased"),
    ] {
        let said = format!("revision {revision} ({})", time_of(revision));
        source.berth(&format!("backup export @file{flags}")).await.says(0, &said);
        assert_eq!(source.content_of(&file).await, (revision, content.to_owned()));
    }
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let before = std::fs::read(&file).unwrap();
    source.berth("backup export @file").await.says(1, "exists; pass --force");
    source.berth("backup export @ --force").await.says(1, "is no plain file");
    let late = source.berth("backup export @late --to-time 2026-01-01T00:30:00Z").await;
    late.says(0, &format!("the backups saw no write from {} to 2026-01-01T00:30:00Z", time_of(8)));
    std::fs::remove_file(file.with_file_name("late")).unwrap();
    source.berth("backup export @no/file").await.says(1, "cannot write");
    source.berth("backup export @file --force --to-revision 9").await.says(1, "nearest point");
    source.berth("backup export @other --cluster other").await.says(1, "check the cluster's name");
    source.berth("backup export @other --to-time 2026-01-01T00:05").await.says(2, "no time zone");
    source.berth(VERIFY).await.says(0, "Proved the backups to revision 8, with 3 keys, in ");
    let proven = source.berth(&format!("{VERIFY} --json")).await.json();
    assert_eq!([&proven["revision"], &proven["keys"]], [8, 3]);
    for command in ["backup export @dry", &format!("{VERIFY} --leave-note")] {
        let ran = source.berth(&format!("{command} --dry-run")).await;
        ran.says(0, &format!("revision 8 ({})", time_of(8)));
        ran.says(0, "This was a dry run");
    }
    source.berth("backup verify --local --etcd-dir @").await.says(1, "pass --etcd-dir");
    assert_eq!((source.files(), std::fs::read(&file).unwrap()), (vec!["file".to_owned()], before));
    assert_eq!(source.fake.count("PutObject"), writes);

    source.berth(&format!("{VERIFY} --leave-note")).await.says(0, "Proved");
    let list: Value = serde_json::from_str(&source.berth("backup list --json").await.out).unwrap();
    let point = |revision| json!({ "revision": revision, "time": time_of(revision) });
    assert_eq!(list["restorable"], json!([{ "epoch": 1, "from": point(3), "to": point(8) }]));
    let figures = [&list["segments"], &list["last_proof"]["revision"], &list["snapshots"][0]["proven"]];
    assert_eq!(figures, [&json!(3), &json!(8), &json!(true)]);
    source.berth("backup list").await.says(0, "revision 3 (2026-01-01T00:03:00Z)  revision 8 (2026-01-01T00:08:00Z)");
}

#[tokio::test]
async fn a_terminal_shows_the_progress_of_an_export() {
    let (source, _) = Source::logged("3.5").await;
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(["backup", "export", "file", "--cluster", NAME, "--bucket", NAME]).current_dir(&source.folder);
    assert!(command.stdout(Stdio::null()).stderr(terminal.slave).status().await.unwrap().success());
    let mut shown = [0; 4096];
    let length = std::fs::File::from(terminal.master).read(&mut shown).unwrap();
    let shown = String::from_utf8_lossy(&shown[..length]);
    assert!(shown.contains("Downloading:") && shown.contains("Folding:") && shown.contains('%'), "{shown}");
    assert_eq!(source.berth("backup export @file").await.err, "");
}

#[tokio::test]
async fn bad_backups_are_refused_with_the_nearest_point_and_leave_no_file() {
    let (source, segments) = Source::logged("3.5").await;
    let refused = async |cause: &str, nearest: i64| {
        for command in ["backup export @file", VERIFY] {
            let ran = source.berth(command).await;
            ran.says(1, cause);
            ran.says(1, &format!(" is revision {nearest} ({})", time_of(nearest)));
            assert_eq!(source.files(), [""; 0]);
        }
    };
    let (middle, sound) = (&segments[1], source.object(&segments[1]));
    let changed = |at: usize| Vec::from_iter(sound.iter().enumerate().map(|(i, byte)| byte ^ (u8::from(i == at) * 2)));
    for (bytes, cause) in [
        (changed(sound.len() / 2), "it is damaged"),
        (sound[..sound.len() / 2].to_vec(), "it is cut short"),
        (changed(8), "of format 3, which this release of Berth does not know"),
    ] {
        source.fake.put(middle, bytes);
        refused(cause, 5).await;
    }
    source.delete(middle);
    refused("a part of the log is missing", 5).await;
    source.berth("backup list").await.says(0, "Problem  a part of the log is missing");
    source.fake.put(middle, sound);

    let early = source.berth("backup export @file --to-time 2025-12-31T00:00:00Z").await;
    early.says(1, "the nearest point that can be restored is revision 3 (2026-01-01T00:03:00Z)");

    // An export goes round a damaged snapshot. A proof must not.
    let mut manifest = source.snapshot(8, |_| ()).await;
    let mut bytes = source.object(&key_of(&manifest.snapshot));
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    source.fake.put(&key_of(&manifest.snapshot), bytes);
    source.berth(VERIFY).await.says(1, &format!("failed their proof: cannot use {}", manifest.snapshot));
    source.berth("backup export @file").await.says(0, "other backups made up for it");
    assert_eq!(source.content_of(&source.out("file")).await.0, 8);

    manifest.digest.size = 1 << 60;
    source.fake.put(&key_of(manifest.snapshot.manifest()), manifest.to_bytes());
    for command in ["backup export @large", VERIFY] {
        let ran = source.berth(command).await;
        ran.says(1, "revision 8 (2026-01-01T00:08:00Z)");
        ran.says(1, "2EiB");
    }
    assert_eq!(source.files(), ["file"]);
}

#[tokio::test]
async fn of_an_unknown_storage_format_the_full_snapshot_is_proven_and_exported() {
    let source = Source::start("3.5").await;
    source.snapshot_of_unknown_storage().await;
    source.client.clone().put("e", "later", None).await.unwrap();
    source.log(9, 9, "").await;

    for (command, words) in [(VERIFY, "to revision 8, with 3 keys"), ("backup export @file", "at revision 8")] {
        let ran = source.berth(command).await;
        ran.says(0, words);
        ran.says(0, "the log is left out");
    }
    assert_eq!(source.content_of(&source.out("file")).await, (8, "a=third c=leased d=last".to_owned()));
    source.berth("backup export @other --to-revision 9").await.says(1, "the nearest is that of revision 8");
}
