//! Each kind of source, here and in S3.

use std::io::Read;
use std::process::Stdio;

use berth_cloud::{Caller, Failure, Policy, Service};
use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn each_kind_is_told_by_its_content_and_becomes_one_uploaded_snapshot() {
    let rig = Rig::new(Fake::healthy().await);
    let (snapshot, base) = (&rig.snapshot, rig.revision);
    let raw = &snapshot[..snapshot.len() - 32];
    rig.lay_file("plain.gz", snapshot);
    rig.lay_file("packed.db", &gzip(snapshot));
    rig.lay_file("data/member/snap/db", raw);
    rig.lay("kops/", kops("main/", 1, b"spoiled").into_iter().chain(kops("main/", 2, snapshot)));
    rig.lay("kops/", kops("main/", 3, &snapshot[..snapshot.len() / 2]));
    rig.lay("shoot/", rig.chain());
    // A neighbour whose name begins alike.
    rig.lay("shoot-events/", rig.chain());
    let full = format!("shoot/v2/{}.gz", full_name(base));
    for (name, flags, revision, words) in [
        ("plain.gz", "", base, &["REPLACED by", " keys, ", "of etcd 3.5."][..]),
        ("packed.db", "", base, &[]),
        ("data", "", base, &["its file member/snap/db", "only in its WAL"]),
        ("kops", "", base, &["kops in it, main/2026-03-02T", "passed over: cannot use main/2026-03-03T"]),
        ("shoot", "", base + 4, &["and 2 deltas", "The TTL of 1 lease is in no backup", "gets 1h"]),
        ("shoot/v2/", &format!(" --to-revision {}", base + 1), base + 1, &["and 1 delta."]),
        (&full, "", base, &["no delta is applied"]),
    ] {
        let [local, remote] = rig.both(name).map(|source| format!("{source}{flags}"));
        let ran = rig.restore(&remote).await;
        words.iter().chain(&["Filed"]).for_each(|words| ran.says(0, words));
        rig.assert_filed(revision);
        rig.restore(&local).await.says(0, "Already under way");
        rig.fake.finish_request(Some("cancelled")).await;
    }
}

#[tokio::test]
async fn a_foreign_bucket_needs_only_the_reading_of_its_folder_and_a_failed_read_is_no_damage() {
    let rig = Rig::new(Fake::healthy().await);
    rig.lay("shoot/", rig.chain());
    let source = format!("s3://{THEIRS}/shoot");
    let mut policy: Value = serde_json::from_str(&rig.fake.berth("iam operator").await.out).unwrap();
    let mut grant = |more: &[Value]| {
        policy["Statement"].as_array_mut().unwrap().extend_from_slice(more);
        rig.fake.cloud().put_role("operator", Policy::parse(&policy).unwrap().into()).unwrap();
        rig.fake.act_as(Caller::Role("operator".into()));
    };
    grant(&[]);
    rig.restore(&source).await.says(1, "s3:ListBucket");
    grant(&[json!({
        "Effect": "Allow", "Action": "s3:ListBucket", "Resource": "arn:aws:s3:::theirs",
        "Condition": { "StringLike": { "s3:prefix": "shoot/*" } },
    })]);
    let unread = rig.restore(&source).await;
    unread.says(1, "cannot read it: s3:GetObject");
    assert!(!unread.err.contains("--to-revision") && rig.writes() == 0, "{unread:#?}");

    grant(&[json!({ "Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::theirs/shoot/*" })]);
    rig.fake.fail(Service::S3, "HeadObject", Failure::ReplyLost, 1);
    rig.restore(&source).await.says(0, "Filed");
    rig.assert_filed(rig.revision + 4);
}

#[tokio::test]
async fn a_terminal_shows_the_progress_and_no_temporary_file_is_left() {
    let (rig, temporary) = (Rig::new(Fake::healthy().await), tempfile::tempdir().unwrap());
    rig.lay("", rig.chain());
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(["restore", "--from", ".", "--confirm", NAME, "--no-wait", "--cluster", NAME, "--bucket", NAME]);
    command.current_dir(&rig.folder).env("TMPDIR", temporary.path()).stdout(Stdio::null()).stderr(terminal.slave);
    assert!(command.status().await.unwrap().success());
    let mut shown = [0; 4096];
    let length = std::fs::File::from(terminal.master).read(&mut shown).unwrap();
    let shown = String::from_utf8_lossy(&shown[..length]);
    assert!(["Reading:", "Folding:", "Uploading:", "%"].iter().all(|word| shown.contains(word)), "{shown}");
    assert!(temporary.path().read_dir().unwrap().next().is_none());
}
