//! The commands that ask agents for a backup, and what the status makes of their reports.

use berth_core::model::{BackupReport, Reason, Report, WriterReport};
use berth_core::record::{Answer, Errand};
use serde_json::Value;

use super::*;
use crate::scene::{founded, until};

fn writer() -> WriterReport {
    WriterReport { saved_revision: Some(1), ..WriterReport::default() }
}

fn failing() -> WriterReport {
    WriterReport { trouble: Some(Reason { code: "backup_failing".into(), message: "S3 says no".into() }), ..writer() }
}

#[tokio::test]
async fn an_ask_gets_the_agents_answer_or_is_refused_at_once() {
    let fake = Fake::healthy().await;
    fake.berth("backup now").await.says(1, "a release that takes no backups");
    fake.berth("backup now --cluster other").await.says(1, "has no record");
    fake.publish_all(|report| Report { backup: Some(BackupReport::default()), ..report });
    fake.berth("backup now").await.says(1, "backups are off");
    fake.lose_quorum();
    fake.berth("backup verify").await.says(1, "there is no quorum. With --local");
    fake.cloud().run_for(Duration::from_secs(60));
    fake.berth("backup now").await.says(1, "no member runs");
    assert_eq!(fake.record(), *founded());

    fake.take_backups(writer());
    let done = fake.answer_ask(Errand::Snapshot, Answer::Done { revision: 7 });
    tokio::join!(fake.berth("backup now"), done).0.says(0, "Took a full snapshot at revision 7");
    let failed = fake.answer_ask(Errand::Proof, Answer::Failed { why: "no room".into() });
    tokio::join!(fake.berth("backup verify"), failed).0.says(1, "the backups are not proven: no room");
    fake.berth("backup verify --timeout 1s").await.says(1, "etcd-0 has not begun");
    fake.take_backups(failing());
    fake.berth("backup now --timeout 1s").await.says(1, "etcd-1: S3 says no");
}

#[tokio::test]
async fn a_risky_request_is_filed_after_its_snapshot_or_with_a_warning() {
    let fake = Fake::healthy().await;
    let roll = async |flags: &str| {
        let ran = fake.berth(&format!("roll --yes --no-wait{flags}")).await;
        fake.finish_request(None).await;
        ran
    };
    roll("").await.says(0, "going on without a new snapshot: the agents are of a release");
    fake.take_backups(failing());
    roll("").await.says(0, "going on without a new snapshot: etcd-1: S3 says no");
    fake.take_backups(writer());
    roll(" --no-backup").await.says(0, "Filed");
    fake.berth("roll --dry-run").await.says(0, "dry run");
    assert_eq!(fake.record().ask(Errand::Snapshot), None);

    for (answer, words) in [
        (Answer::Done { revision: 7 }, "Backed up to revision 7.\nFiled"),
        (Answer::Failed { why: "denied".into() }, "going on without a new snapshot: denied"),
    ] {
        fake.take_backups(writer());
        let agent = async {
            assert_eq!(fake.answer_ask(Errand::Snapshot, answer).await.request, None);
        };
        tokio::join!(roll(""), agent).0.says(0, words);
    }
}

#[tokio::test]
async fn the_status_tells_of_the_backups_and_stays_healthy_without_them() {
    let (source, _) = Source::logged("3.5").await;
    let fake = &source.fake;
    fake.put("lab/record.json", berth_core::model::Stored::encode(&*founded()));
    fake.take_backups(failing());
    let ran = fake.full_status("status").await;
    ran.says(0, "Notice   etcd-1: S3 says no\nBackups  etcd-1 has saved revision 1, which is the newest\n");
    ran.says(0, "Restore  any point from revision 3 (2026-01-01T00:03:00Z) to revision 8 (2026-01-01T00:08:00Z)\n");
    ran.says(0, "Proven   not yet");
    source.berth("backup export @stale").await.says(0, "the backups may lack the last writes: etcd-1: S3 says no");

    // An export waits for the writer to vouch for the moment that it began.
    source.client.clone().put("e", "just now", None).await.unwrap();
    fake.take_backups(WriterReport { complete_until: Some(Timestamp::UNIX_EPOCH), ..writer() });
    let looks = fake.count("ListObjectsV2");
    let agent = async {
        until(|| (fake.count("ListObjectsV2") > looks + 1).then_some(())).await;
        source.log(9, 9, "").await;
        fake.take_backups(WriterReport { complete_until: Some(Timestamp::now()), ..writer() });
    };
    tokio::join!(source.berth("backup export @fresh"), agent).0.says(0, "revision 9");

    let policy = serde_json::json!({ "Version": "2012-10-17", "Statement": [
        { "Effect": "Allow", "Action": "s3:*", "Resource": "*" },
        { "Effect": "Deny", "Action": "s3:ListBucket", "Resource": "*",
          "Condition": { "StringLike": { "s3:prefix": "lab/backups/" } } },
    ]});
    fake.cloud().put_role("narrow", berth_cloud::Policy::parse(&policy).unwrap().into()).unwrap();
    fake.act_as(berth_cloud::Caller::Role("narrow".into()));
    let ran = fake.full_status("status --json").await;
    ran.says(0, "warning: the listing of the backups is left out");
    let backup = &serde_json::from_str::<Value>(&ran.out).unwrap()["backup"];
    assert_eq!((&backup["restorable"], &backup["saved_revision"]), (&Value::Null, &1.into()));
}
