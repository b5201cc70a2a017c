//! The support archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use berth::events::{Event, Kind};
use berth::pki::Authorities;
use berth_cloud::{CallFault, Failure, GroupTag, Service};
use berth_core::model::Reason;
use berth_core::record::Finished;
use serde_json::json;

use super::*;

/// Every planted secret has this in it.
const PLANTED: &str = "PLANTED";
const HANDLE: &str = "https://waitcondition.s3.amazonaws.com/PLANTED-handle?Expires=1&Signature=PLANTED-signature";

/// By name, without the folder.
fn unpack(path: &Path) -> BTreeMap<String, String> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(path).unwrap()));
    let file = |mut entry: tar::Entry<_>| {
        let (name, mut text) = (entry.path().unwrap().display().to_string(), String::new());
        entry.read_to_string(&mut text).unwrap();
        (name.split_once('/').unwrap().1.to_owned(), text)
    };
    archive.entries().unwrap().map(Result::unwrap).map(file).collect()
}

/// A member's config, and a `journalctl` whose journal has these lines, by who logged them.
fn furnish_member(directory: &Path, lines: &[(&str, String)]) {
    let config = format!(
        "cluster = 'lab' # PLANTED-comment\nbucket = 'lab'\n\
         [etcd]\nversion = '3.5.16'\nsha256 = '{}'\nurl = 'https://me:PLANTED-password@mirror.test/PLANTED-path.tgz'\n\
         extra_flags = ['--auth-token=PLANTED-flag']\n\
         [signal]\nhandle_url = '{HANDLE}'\n[volume]\ntags = {{ owner = 'PLANTED-volume-tag' }}\n",
        "a".repeat(64)
    );
    fs::write(directory.join("config.toml"), config).unwrap();
    let entry = |(source, message): &(&str, String)| {
        format!("{}\n", json!({ "__REALTIME_TIMESTAMP": "1", "SYSLOG_IDENTIFIER": source, "MESSAGE": message }))
    };
    fs::write(directory.join("journal"), String::from_iter(lines.iter().map(entry))).unwrap();
    // A link to a script that is checked in: one that is written here could be busy when it is run.
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloud/doctor/journalctl"), directory.join("journalctl"))
        .unwrap();
}

#[tokio::test]
async fn no_planted_secret_reaches_the_bundle_and_what_stood_beside_it_does() {
    let (ward, directory) = (Ward::start(USUAL).await, tempfile::tempdir().unwrap());
    let authorities = Authorities::create(&NAME.parse().unwrap(), Duration::from_hours(99), Timestamp::now()).unwrap();
    let keys: Value = serde_json::from_slice(&authorities.encode()).unwrap();
    let key = keys["peer"]["signing"]["key"].as_str().unwrap();
    let user_data = String::from_utf8(ward.holders[0].user_data.to_vec()).unwrap();
    let (key_line, script_line) = (key.lines().nth(1).unwrap(), user_data.lines().find(|it| it.len() > 60).unwrap());
    let leaks =
        format!("{HANDLE} --token=PLANTED-argument password=PLANTED-word PLANTED-flag PLANTED-environment {key}");

    ward.fake.put("lab/pki/authorities.json", authorities.encode());
    ward.fake.put("lab/backups/000001-token/log/segment", b"PLANTED-etcd-value".into());
    ward.fake.put("lab/reports/stray.json", br#"{"format": "PLANTED-stray"}"#.into());
    let reason = Reason { code: "failed".into(), message: format!("in a report: {leaks}") };
    ward.publish(|_, report| report.notices = vec![reason.clone()]);
    let last_request = Some(Finished { id: "id".into(), failure: Some(format!("in the record: {leaks}")) });
    ward.fake.put("lab/record.json", Record { last_request, ..ward.fake.record() }.encode());
    ward.fake.put(
        "lab/events/20260301T140500.000000Z-000000ab.json",
        Event::new(Kind::Agent, format!("in an event: {leaks}")).encode(),
    );
    ward.fake.cloud().create_tags(ward.volumes[0].as_str(), &tags(&[("password", "PLANTED-tag")])).unwrap();
    let tag = GroupTag { key: "password".into(), value: "PLANTED-group-tag".into(), propagate: false };
    ward.fake.cloud().put_group_tag(&ward.group(0), tag).unwrap();
    let slow = json!({
        "level": "warn", "msg": "apply request took too long", "took": "1.5s", "request": "key:\"/PLANTED-key\"",
        "user-name": "PLANTED-user", "error": "PLANTED-error", "args": ["--auth-token", "PLANTED-split"],
    });
    furnish_member(
        directory.path(),
        &[
            ("berth", format!("in the journal: {leaks}")),
            ("berth", slow.to_string()),
            ("berth-etcd", slow.to_string()),
            ("berth-etcd", "panic: PLANTED-panic".into()),
        ],
    );

    let (here, path) = (directory.path().display(), directory.path().join("support.tar.gz"));
    let arguments = format!("doctor --config {here}/config.toml --bundle {}", path.display());
    let environment =
        [("PATH", format!("{here}:/usr/bin:/bin")), ("AWS_SECRET_ACCESS_KEY", "PLANTED-environment".into())];
    ward.catch_up();
    ward.fake.berth_with(&arguments, |command| command.envs(environment)).await.says(0, "Wrote 12 files");

    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let files = unpack(&path);
    for (name, text) in &files {
        for secret in [PLANTED, "PRIVATE KEY", key_line, script_line] {
            assert!(!text.contains(secret), "{name} has {secret}: {text}");
        }
    }
    for (name, words) in [
        ("backups.txt", "18 backups/000001-token/log/segment"),
        ("doctor.json", r#""state": "ok""#),
        ("doctor.txt", "No findings."),
        ("events.json", "in an event: [removed] --token=[removed]"),
        ("host/config.txt", "--auth-token=[removed]"),
        ("host/journal.txt", "berth: in the journal: "),
        ("host/journal.txt", "berth-etcd: warn apply request took too long took=1.5s"),
        ("manifest.json", r#""left_out": []"#),
        ("record.json", "in the record: "),
        ("reports.json", "in a report: "),
        ("resources.json", ward.volumes[0].as_str()),
        ("status.json", r#""health": "healthy""#),
        ("status.txt", "HEALTHY"),
    ] {
        assert!(files[name].contains(words), "{name} lacks {words}: {}", files[name]);
    }
}

#[tokio::test]
async fn a_bundle_overwrites_nothing_and_says_what_it_lacks() {
    let (ward, directory) = (Ward::start(USUAL).await, tempfile::tempdir().unwrap());
    let [old, link, new] = ["old", "link", "new"].map(|name| directory.path().join(name));
    let bundle = async |path: &Path| ward.run(&format!("--bundle {}", path.display())).await;
    fs::write(&old, "precious").unwrap();
    symlink(&new, &link).unwrap();
    bundle(&old).await.says(1, "exists, and is left as it is");
    bundle(&link).await.says(1, "exists, and is left as it is");
    bundle(&new.join("below")).await.says(1, "there is no directory");
    assert!(fs::read(&old).unwrap() == b"precious" && !new.exists() && ward.fake.cloud().calls().is_empty());

    ward.fake.cloud().inject(CallFault::new(Service::S3, Failure::Denied).into());
    bundle(&new).await.says(5, "warning: the bundle lacks events.json: s3:ListBucket was denied");
    let files = unpack(&new);
    assert!(files["manifest.json"].contains("record.json and reports.json: s3:"), "{files:#?}");
    assert!(files["resources.json"].contains(ward.volumes[0].as_str()), "{files:#?}");
}
