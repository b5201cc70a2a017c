//! A check that cannot run says why, never passes, and stops no other.

use berth_cloud::{CallFault, Failure, Service};

use super::*;

#[tokio::test]
async fn each_service_takes_only_the_checks_that_need_it() {
    let fake = Fake::start().await;
    for (service, unknown) in [
        (Service::Ec2, "iam tags zones groups security-groups dns"),
        (Service::AutoScaling, "tags zones groups"),
        (Service::Route53, "dns"),
        (Service::S3, "iam tags zones groups security-groups dns peers clocks fsync certificates bucket"),
    ] {
        let ward = Ward::restart(&fake, Shape::of(AddressKind::Dns, true)).await;
        fake.cloud().inject(CallFault::new(service, Failure::Down).into());
        let said = ward.ask().await;
        assert_eq!(said.finds(5, &[]).in_state("unknown").join(" "), unknown);
        assert!(said.json.to_string().contains(&format!("\"{service}:")), "{:#}", said.json);
    }
}

#[tokio::test]
async fn a_caller_who_may_not_look_is_told_what_it_lacks() {
    let ward = Ward::start(USUAL).await;
    ward.fake.cloud().delete_hook(&ward.group(0), "berth-leave").unwrap();
    ward.fake.fail(Service::Ec2, "DescribeSecurityGroups", Failure::Denied, 1);
    let said = ward.ask().await;
    said.finds(
        4,
        &[("iam/caller_denied", "is denied ec2:DescribeSecurityGroups |"), ("groups/no_termination_hook", "")],
    );
    assert_eq!(said.in_state("unknown"), ["security-groups"]);

    ward.fake.assume("reader").await;
    let said = ward.ask().await;
    said.finds(5, &[("iam/caller_denied", "s3:GetBucketVersioning")]);
    assert_eq!(said.in_state("ok"), ["peers", "clocks", "fsync", "certificates"]);
}

#[tokio::test]
async fn a_service_that_never_answers_is_given_up_on() {
    let ward = Ward::start(USUAL).await;
    // The kernel takes its connections, and nobody reads them.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", mute.local_addr().unwrap());
    ward.catch_up();
    let ran = ward.fake.berth_with("doctor", |command| command.env("AWS_ENDPOINT_URL_AUTO_SCALING", url)).await;
    ran.says(5, "not checked: the look at the groups gave no answer (timed out after 20s)");
    ran.says(5, "the members may reach each other on 2379 and 2380");
}

#[tokio::test]
async fn a_cluster_that_does_not_exist_passes_nothing() {
    let ward = Ward::start(USUAL).await;
    let ran = ward.run("--cluster lad --json").await;
    let said = Said { code: ran.code, json: serde_json::from_str(&ran.out).unwrap() };
    assert!(said.code != 0 && said.in_state("ok").is_empty(), "{:#}", said.json);
}
