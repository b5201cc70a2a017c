//! What all commands share: finding the cluster, profiles, dry runs, and keeping others' text harmless.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use berth::pki::Authorities;
use berth_cloud::cloudformation::StackSpec;
use berth_cloud::{CallFault, Condition, Failure, GroupTag, Service};
use berth_core::model::{Reason, Report, Stored, WriterReport};
use berth_core::record::{Answer, Change, Errand, Pause};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fake::{Fake, NAME};
use crate::scene::{Ran, founded, report};

const DEFAULT_BUCKET: &str = "berth-123456789012-us-east-1";
const TAG: &str = "berth:bucket";
const FOUND: &str = "https://10.0.2.9:2379";
/// It clears the screen in two ways, reverses the text, and starts a line of its own.
const HOSTILE: &str = "x\u{1b}[2J\u{9b}2J\u{202e}\r\nFORGED";

impl Fake {
    /// With nothing but the cluster's name.
    pub async fn berth_by_name(&self, arguments: &str) -> Ran {
        self.berth_with(arguments, |command| command.env_remove("BERTH_BUCKET")).await
    }

    /// Makes the shipped stack, and gives its groups' names.
    pub fn launch_groups(&self) -> Vec<String> {
        let mut cloud = self.cloud();
        let spec = StackSpec::cluster(&cloud, NAME);
        cloud.create_stack(spec).unwrap();
        cloud.run_for(Duration::from_secs(60));
        cloud.groups().map(|group| group.name.to_string()).collect()
    }

    fn tag_group(&self, group: &str, value: &str) {
        self.cloud().put_group_tag(group, GroupTag { key: TAG.into(), value: value.into(), propagate: false }).unwrap();
    }

    fn untag_groups(&self, groups: &[String], key: &str) {
        groups.iter().for_each(|group| self.cloud().delete_group_tag(group, key).unwrap());
    }

    fn put_in(&self, bucket: &str, key: &str, bytes: Vec<u8>) {
        self.cloud().put_object(bucket, key, bytes, &Condition::None).unwrap();
    }
}

impl Ran {
    /// It has shown the hostile text, and as text.
    #[track_caller]
    fn is_harmless(&self) {
        let all = format!("{}{}", self.out, self.err);
        let is_obeyed = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(all.contains("FORGED") && !all.contains(is_obeyed) && !all.contains("\nFORGED"), "{self:#?}");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

#[tokio::test]
async fn a_name_leads_to_the_bucket_by_the_groups_tag_or_their_stack_and_never_to_one_of_two() {
    let fake = Fake::healthy().await;
    let groups = fake.launch_groups();
    fake.berth_by_name("endpoints").await.says(0, FOUND);
    fake.berth_by_name("upload --agent image --etcd image --dry-run").await.says(0, "Bucket=lab\n");
    fake.berth_by_name("endpoints --prefix other").await.says(1, "s3://lab/other/lab/ has no record");

    fake.untag_groups(&groups, TAG);
    let described = fake.count("DescribeStacks");
    fake.berth_by_name("endpoints").await.says(0, FOUND);
    assert_eq!(fake.count("DescribeStacks"), described + 1);

    fake.cloud().create_bucket("theirs").unwrap();
    fake.put_in("theirs", "team/lab/record.json", founded().encode());
    fake.tag_group(&groups[0], "theirs/team");
    fake.berth_by_name("backup list").await.says(0, "s3://theirs/team/lab/backups/");
    fake.tag_group(&groups[1], "lab/");
    let ran = fake.berth_by_name("pause --for 1h").await;
    ran.says(1, "its groups name several: s3://lab/ and s3://theirs/team/; pass --bucket");
    assert_eq!(fake.record().pause, None);
    // Auto Scaling takes any character in a tag that XML can carry.
    fake.tag_group(&groups[1], &HOSTILE.replace('\u{1b}', ""));
    let ran = fake.berth_by_name("endpoints").await;
    ran.says(1, "is not BUCKET/PREFIX");
    ran.is_harmless();

    fake.cloud().inject(CallFault::new(Service::AutoScaling, Failure::Denied).into());
    fake.berth_by_name("endpoints").await.says(1, "autoscaling:DescribeAutoScalingGroups was denied");
    fake.berth("endpoints").await.says(0, FOUND);
}

#[tokio::test]
async fn the_default_bucket_counts_only_if_it_holds_the_cluster_that_runs() {
    let fake = Fake::start().await;
    fake.berth_by_name("endpoints").await.says(1, "holds no cluster. Check the name and region; pass --bucket");
    fake.cloud().create_bucket(DEFAULT_BUCKET).unwrap();
    fake.berth_by_name("endpoints").await.says(1, "holds no cluster");
    fake.put_in(DEFAULT_BUCKET, "lab/record.json", founded().encode());
    fake.berth_by_name("endpoints").await.says(0, FOUND);

    // As Terraform would leave them.
    let groups = fake.launch_groups();
    [TAG, "aws:cloudformation:stack-id"].iter().for_each(|key| fake.untag_groups(&groups, key));
    fake.put_in(DEFAULT_BUCKET, "lab/reports/i-0.json", report(0).encode());
    fake.berth_by_name("endpoints").await.says(1, "may be an earlier cluster's");
    let instance = fake.cloud().instances().next().unwrap().id.to_string();
    let theirs = Report { instance: instance.as_str().into(), ..report(0) };
    fake.put_in(DEFAULT_BUCKET, &format!("lab/reports/{instance}.json"), theirs.encode());
    fake.berth_by_name("endpoints").await.says(0, FOUND);
}

#[tokio::test]
async fn a_named_profile_outranks_the_environments_keys_and_a_wrong_name_calls_nothing() {
    const RECORDER: &str = "127.0.0.1:4568";
    let (fake, directory) = (Fake::start().await, tempfile::tempdir().unwrap());
    let signed = Arc::new(Mutex::new(Vec::new()));
    let seen = signed.clone();
    let router = axum::Router::new().fallback(move |headers: HeaderMap| {
        seen.lock().unwrap().push(headers["authorization"].to_str().unwrap().to_owned());
        async { StatusCode::FORBIDDEN }
    });
    tokio::spawn(axum::serve(tokio::net::TcpListener::bind(RECORDER).await.unwrap(), router).into_future());
    let file = directory.path().join("config");
    let profile = "[profile ops]\nregion = eu-north-1\naws_access_key_id = ops\naws_secret_access_key = hush\n";
    std::fs::write(&file, profile).unwrap();
    let run = async |arguments| {
        let url = format!("http://{RECORDER}");
        let ran = fake.berth_with(arguments, |command| {
            command.env("AWS_CONFIG_FILE", &file).env("AWS_ENDPOINT_URL", url).env_remove("AWS_REGION")
        });
        (ran.await, std::mem::take(&mut *signed.lock().unwrap()).concat())
    };

    for (arguments, key, region) in [
        ("endpoints --profile ops", "=ops/", "/eu-north-1/"),
        ("endpoints --profile ops --region us-west-2", "=ops/", "/us-west-2/"),
        ("endpoints --region us-west-2", "=operator/", "/us-west-2/"),
    ] {
        let (ran, signature) = run(arguments).await;
        assert!(signature.contains(key) && signature.contains(region), "{arguments}: {signature} {ran:#?}");
    }
    let (ran, signature) = run("endpoints --profile opps").await;
    ran.says(1, "there is no AWS profile \"opps\"; the AWS config and credentials files have ops");
    assert_eq!(signature, "");
    run("iam operator --profile ops").await.0.says(0, "arn:aws:ec2:eu-north-1:");
}

#[tokio::test]
async fn a_dry_run_writes_neither_to_aws_nor_to_the_disk() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let authorities = Authorities::create(&NAME.parse().unwrap(), Duration::from_hours(99), Timestamp::now());
    fake.put("lab/pki/authorities.json", authorities.unwrap().encode());
    let run = async |arguments: &str| {
        fake.take_backups(WriterReport { saved_revision: Some(1), ..WriterReport::default() });
        fake.berth_with(&format!("{arguments} --dry-run"), |command| command.current_dir(&directory)).await
    };
    for (arguments, words) in [
        ("cert issue app --out pki", "pki/app.key"),
        ("cert request app --out pki", "Ask for a certificate for app, with a new key"),
        ("cert rotate-ca", "CA"),
        ("install --root image", "Write image/usr/lib/systemd/system/berth.service"),
        ("backup now", "Ask the leader's agent for a full snapshot"),
        ("backup verify", "into a scratch etcd"),
        ("pause --for 1h", "no automatic change"),
        ("roll", "etcd-1"),
        ("member replace etcd-2", "etcd-2"),
    ] {
        let ran = run(arguments).await;
        ran.says(0, words);
        ran.says(0, "This was a dry run");
    }
    run("cert issue root").await.says(1, "--allow-root");
    assert_eq!((fake.count("PutObject"), std::fs::read_dir(&directory).unwrap().count()), (0, 0));
}

#[tokio::test]
async fn a_check_of_a_config_and_an_asks_answer_come_as_json() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("config.toml");
    let check = async |text| {
        std::fs::write(&path, text).unwrap();
        let ran = fake.berth(&format!("config check --json {}", path.display())).await;
        (ran.code, ran.json())
    };
    let valid = json!({
        "format": 1, "valid": true, "cluster": "a", "bucket": "bbb", "prefix": "", "problems": [], "warnings": [],
    });
    assert_eq!(check("cluster = 'a'\nbucket = 'bbb'").await, (0, valid));
    let (code, bad) = check("cluster = 'a'\nbucket = 'bbb'\nprefix = 7").await;
    let problem = &bad["problems"][0];
    assert_eq!(
        (code, &bad["valid"], &problem["line"], &problem["key"]),
        (1, &json!(false), &json!(3), &json!("prefix"))
    );

    for (arguments, errand) in [("backup now --json", Errand::Snapshot), ("backup verify --json", Errand::Proof)] {
        fake.take_backups(WriterReport { saved_revision: Some(1), ..WriterReport::default() });
        let printed =
            tokio::join!(fake.berth(arguments), fake.answer_ask(errand, Answer::Done { revision: 7 })).0.json();
        assert!(printed["format"] == 1 && printed["revision"] == 7 && printed["took_ms"].is_u64(), "{printed}");
    }
}

#[tokio::test]
async fn text_from_reports_the_record_and_the_command_line_stays_text() {
    let fake = Fake::healthy().await;
    fake.change(Change::Pause(Pause { until: Timestamp::now() + Duration::from_hours(1), by: HOSTILE.into() }));
    fake.berth("resume --dry-run").await.is_harmless();
    fake.take_backups(WriterReport { saved_revision: Some(1), ..WriterReport::default() });
    let failed = fake.answer_ask(Errand::Snapshot, Answer::Failed { why: HOSTILE.into() });
    tokio::join!(fake.berth("backup now"), failed).0.is_harmless();

    let waiting = Some(Reason { code: "no_quorum".into(), message: HOSTILE.into() });
    fake.publish(&Report { member: None, waiting, ..report(2) });
    for arguments in ["status", "status --json"] {
        fake.berth(arguments).await.is_harmless();
    }

    // clap passes escapes on where it uses colour, and a line break is the caller's own.
    let one_line = HOSTILE.replace('\n', "");
    let coloured = async |arguments: &str| {
        fake.berth_with(arguments, |command| command.env("CLICOLOR_FORCE", "1").env("BERTH_PREFIX", &one_line)).await
    };
    coloured("status").await.is_harmless();
    coloured(&format!("status --prefix a --cluster {one_line}")).await.is_harmless();
    let help = coloured("status --help").await;
    assert!(help.out.contains("BERTH_PREFIX") && !help.out.contains("FORGED"), "{help:#?}");
}
