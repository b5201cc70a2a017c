//! `berth status`, `berth config check` and `berth cert issue`.

use std::time::Duration;

use berth::pki::Authorities;
use berth_cloud::{CallFault, Failure, Service};
use berth_core::model::{Reason, Report, Stored};

use crate::fake::{Fake, NAME};
use crate::scene::{berth, report, until};

#[tokio::test]
async fn a_degraded_cluster_explains_itself_and_its_text_stays_text() {
    let fake = Fake::healthy().await;
    fake.berth("status").await.says(0, "HEALTHY");
    fake.cloud().run_for(Duration::from_secs(90));
    for number in [0, 1] {
        let mut report = report(number);
        report.peers[2].serving = Some(false);
        fake.publish(&report);
    }
    let waiting = Some(Reason { code: "volume_in_use".into(), message: "vol-2 is in use\u{1b}[2J\nHEALTHY".into() });
    let (instance, wants) = ("i-new".into(), vec![berth(2)]);
    fake.publish(&Report { instance, berth: None, volume: None, member: None, wants, waiting, ..report(2) });

    let ran = fake.full_status("status").await;
    assert_eq!(ran.code, 3);
    insta::assert_snapshot!(ran.out);
}

#[tokio::test]
async fn a_wait_ends_only_on_reports_written_since_it_began() {
    let fake = Fake::healthy().await;
    fake.berth("status --wait 1s").await.says(5, "etcd-0 has not reported since the wait began");

    let fetched = fake.count("GetObject");
    let agents = async {
        // The record and three reports, and then the record again.
        until(|| (fake.count("GetObject") > fetched + 4).then_some(())).await;
        (0..3).for_each(|number| fake.publish(&report(number)));
    };
    tokio::join!(fake.berth("status --json --wait 50s"), agents).0.says(0, r#""health": "healthy""#);
}

#[tokio::test]
async fn what_cannot_be_read_is_unknown_with_the_way_out() {
    let fake = Fake::healthy().await;
    fake.berth("status --cluster other").await.says(5, "no record; check the cluster's name");
    fake.berth("status --bucket other").await.says(5, "check the bucket's name");
    fake.cloud().inject(CallFault::new(Service::S3, Failure::Denied).into());
    let ran = fake.berth("status --json").await;
    ran.says(5, "s3:GetObject was denied");
    let json: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!((&json["health"], &json["berths"]), (&"unknown".into(), &serde_json::json!([])));
}

#[tokio::test]
async fn a_config_is_checked_without_a_call() {
    let (fake, directory) = (Fake::start().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("config.toml");
    for (text, code, words) in [
        ("cluster = 'a'\nbucket = 'bbb'", 0, "cluster a in s3://bbb/a/"),
        ("cluster = 'a'\nbuckit = 'bbb'", 1, "toml:2"),
    ] {
        std::fs::write(&path, text).unwrap();
        fake.berth(&format!("config check {}", path.display())).await.says(code, words);
    }
    assert_eq!(fake.cloud().calls().len(), 0);
}

#[tokio::test]
async fn a_client_gets_its_files_from_the_cas_in_the_bucket() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let issue = async |name| fake.berth(&format!("cert issue {name} --out {}", directory.path().display())).await;
    issue("app").await.says(1, "has no CAs");
    let authorities = Authorities::create(&NAME.parse().unwrap(), Duration::from_hours(99), jiff::Timestamp::now());
    fake.put("lab/pki/authorities.json", authorities.unwrap().encode());

    issue("root").await.says(1, "--allow-root");
    issue("../app").await.says(2, "a client's name");
    issue("app").await.says(0, "Issued a certificate for app");
    let mut files: Vec<_> = std::fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    files.sort();
    assert_eq!(files, ["app.crt", "app.key", "ca.crt"]);
}
