//! What only the agents can tell: their denials, their peers, their clocks, fsync and certificates.

use berth_cloud::Condition;
use berth_core::model::{BackupReport, Fault, FaultKind, Reason, WriterReport};
use berth_core::plan::Blocker;
use serde_json::json;

use super::*;

fn denied(action: &str) -> Reason {
    Blocker::Failed { fault: Fault::new(FaultKind::Denied, action, "AccessDenied") }.reason()
}

#[tokio::test]
async fn a_denial_is_found_wherever_a_report_tells_of_it() {
    let ward = Ward::start(USUAL).await;
    ward.publish(|number, report| {
        report.notices.extend((number < 2).then(|| denied("ec2:ModifyVolume")));
        let writer =
            (number == 1).then(|| WriterReport { trouble: Some(denied("s3:PutObject")), ..Default::default() });
        report.backup = Some(BackupReport { enabled: true, writer, proof: None });
        report.denied.extend((number == 2).then(|| "cloudwatch:PutMetricData".to_owned()));
    });
    let mut both = [0, 1].map(|number| ward.holders[number].id.as_str());
    both.sort_unstable();
    ward.ask().await.finds(
        4,
        &[
            ("iam/node_denied", "cloudwatch:PutMetricData is denied"),
            ("iam/node_denied", &format!("ec2:ModifyVolume is denied to the agent on {}", both.join(", "))),
            ("iam/node_denied", "berth iam node --config /etc/berth/config.toml --cluster lab --bucket lab"),
        ],
    );
}

#[tokio::test]
async fn an_instance_that_has_never_reported_is_found_and_so_is_the_callers_clock() {
    let ward = Ward::start(USUAL).await;
    let key = format!("lab/reports/{}.json", ward.holders[2].id);
    ward.fake.cloud().delete_object(NAME, &key, &Condition::None).unwrap();
    ward.catch_up();
    ward.fake.cloud().run_for(Duration::from_mins(11));
    ward.ask().await.finds(
        4,
        &[
            ("iam/never_reported", "denied s3:PutObject on lab/reports/"),
            ("peers/silent_holder", "no instance reports that it holds etcd-2"),
            ("clocks/own_clock", "behind S3's"),
        ],
    );
}

#[tokio::test]
async fn who_cannot_reach_whom_is_told_without_quorum() {
    let ward = Ward::start(USUAL).await;
    ward.publish(|number, report| {
        (report.member, report.peers) = (None, Vec::new());
        report.waiting = Some(Blocker::NoQuorum { silent: "two are silent".into() }.reason());
        report.contacts[1].contact = Contact::Refused;
        report.contacts[2].contact = if number == 0 { Contact::Unreachable } else { Contact::Mute };
    });
    let said = ward.ask().await;
    said.finds(
        4,
        &[
            ("peers/not_serving", "etcd-0 does not serve: the cluster has no quorum"),
            ("peers/not_listening", "refuses connections from etcd-0, etcd-2"),
            ("peers/unreachable", "gives no reply to etcd-0 |"),
            ("peers/mute", "does not answer etcd-1 |"),
        ],
    );
    assert!(said.in_state("unknown").is_empty(), "{:#}", said.json);
}

#[tokio::test]
async fn nothing_passes_on_the_word_of_a_stale_report() {
    let ward = Ward::start(USUAL).await;
    ward.publish(|number, report| report.interval_ms = if number == 2 { 100 } else { report.interval_ms });
    ward.fake.cloud().run_for(Duration::from_secs(5));
    let said = ward.ask().await;
    said.finds(4, &[("peers/silent_holder", &format!("{} has not reported for", ward.holders[2].id))]);
    assert_eq!(said.in_state("unknown"), ["iam", "clocks", "fsync", "certificates"]);
}

#[tokio::test]
async fn agents_of_an_earlier_release_leave_only_their_gaps_unknown() {
    let ward = Ward::start(USUAL).await;
    ward.publish(|_, report| (report.setup, report.contacts, report.cas_expire) = (None, Vec::new(), None));
    assert_eq!(ward.ask().await.finds(5, &[]).in_state("unknown"), ["certificates"]);
}

#[tokio::test]
async fn a_clock_is_judged_by_s3s_and_a_slow_upload_is_no_skew() {
    let ward = Ward::start(USUAL).await;
    ward.publish(|number, report| report.written += SignedDuration::from_secs([0, -8, 1][number]));
    ward.ask().await.finds(0, &[]);
    ward.publish(|number, report| report.written += SignedDuration::from_secs([5, 0, 0][number]));
    ward.ask().await.finds(3, &[("clocks/clock_skew", &format!("{} is 5s ahead of S3's", ward.holders[0].id))]);
    ward.publish(|number, report| report.written -= SignedDuration::from_secs([0, 120, 0][number]));
    ward.ask().await.finds(4, &[("clocks/clock_skew", "2m behind S3's")]);
}

#[tokio::test]
async fn slow_fsyncs_are_found_once_there_are_enough() {
    let ward = Ward::start(USUAL).await;
    let measure = |fsyncs| {
        ward.publish(|number, report| {
            let usage = report.usage.as_mut().unwrap();
            (usage.fsyncs, usage.recent_fsync_p99_micros) = (fsyncs, Some([900, 31_500, 10_000][number]));
        });
    };
    measure(999);
    assert_eq!(ward.ask().await.finds(0, &[]).in_state("skipped"), ["dns", "fsync"]);
    measure(1000);
    ward.ask().await.finds(3, &[("fsync/slow_fsync", "etcd-1's 99th percentile has been 31.5ms lately")]);
}

#[tokio::test]
async fn members_and_cas_that_run_out_are_found() {
    let ward = Ward::start(USUAL).await;
    let now = ward.now();
    ward.publish(|number, report| report.certificates_expire = Some(now + DAY * [9, 6, -1][number]));
    ward.ask().await.finds(
        4,
        &[
            ("certificates/member_certificate", "its agent should have renewed it"),
            ("certificates/member_certificate", "etcd-2's certificate expired 1d"),
        ],
    );
    ward.publish(|_, report| report.cas_expire = Some(now + DAY * 200));
    ward.ask().await.finds(3, &[("certificates/ca_expiring", "berth cert rotate-ca --cluster lab")]);
    ward.publish(|number, report| {
        let setup = report.setup.as_mut().unwrap();
        (setup.own_keys, setup.leaf_lifetime_seconds) = (true, None);
        report.certificates_expire = Some(now + DAY * [20, 40, 40][number]);
        report.cas_expire = Some(now + DAY * 200);
    });
    ward.ask().await.finds(
        3,
        &[
            ("certificates/member_certificate", "put new files where [tls] names them"),
            ("certificates/ca_expiring", "add a new CA to the files"),
        ],
    );
}

#[tokio::test]
async fn a_client_that_has_no_newer_certificate_is_found() {
    let ward = Ward::start(USUAL).await;
    let note = |name: &str, host: Option<&str>, age: i32, left: i32| {
        let (issued, expires) = (ward.now() - DAY * age, ward.now() + DAY * left);
        let note = json!({
            "format": 1, "name": name, "host": host, "serial": "01", "issued": issued, "expires": expires, "issuer": "ca",
        });
        ward.fake.put(&format!("lab/clients/issued/{name}/{age}.json"), note.to_string().into());
    };
    note("replaced", None, 360, 5);
    note("replaced", None, 1, 364);
    note("api", Some("i-new"), 19, 11);
    ward.ask().await.finds(0, &[]);
    note("api", Some("i-gone"), 28, 2);
    ward.ask().await.finds(3, &[("certificates/client_certificate", "delete s3://lab/lab/clients/issued/api/28.json")]);
    note("app", None, 362, 3);
    ward.ask().await.finds(
        4,
        &[
            ("certificates/client_certificate", "api's certificate on i-gone expires in"),
            ("certificates/client_certificate", "berth cert issue app --out certs"),
        ],
    );
}
