//! What `berth deploy` finds out before it changes anything.

use berth_cloud::{CallFault, DefaultRoute, Failure, Fault, Routing, Service, Tags};

use super::*;

#[tokio::test]
async fn all_findings_are_told_at_once_and_each_can_be_overruled() {
    let desk = Desk::start().await;
    {
        let mut cloud = desk.fake.cloud();
        *cloud.routing_mut() = Routing { dns_hostnames: false, default_route: None, ..Routing::default() };
        cloud.inject(Fault::NotOffered("us-east-1b".into(), "m6i.xlarge".into()));
        cloud.deregister_image("ami-0123");
        (0..3).for_each(|_| drop(cloud.allocate_address(Tags::new()).unwrap()));
    }
    let flags = "--address eip --instance-type m6i.xlarge --ami ami-0123 --agent arm-agent --subnets @a,@b";
    let errors = [
        "error [route]: subnet-",
        "has no route to an internet gateway",
        "error [dns]: members find each other by their EC2 host names; turn on enableDnsHostnames",
        "error [quota]: this needs 3 more Elastic IPs, and 3 of the region's 5 are taken",
        "error [instance-type]: m6i.xlarge is not offered in us-east-1b",
        "error [image]: us-east-1 has no available image ami-0123",
        "error [architecture]: m6i.xlarge is x86_64, and the agent is arm64",
        "warning [zones]: us-east-1a holds 2 of 3 members",
    ];
    desk.ask_for(&format!("{flags} --yes")).await.says_all(1, &errors);
    let all_but_one = format!("{flags} --dry-run --ignore route,dns,instance-type,image,architecture");
    desk.ask_for(&all_but_one).await.says_all(1, &["ignored [route]", "--ignore quota"]);
    desk.ask_for(&format!("{all_but_one},quota")).await.says(0, "This was a dry run");
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn a_subnet_needs_a_way_out_or_every_endpoint() {
    let desk = Desk::start().await;
    let cases = [
        (None, false, "autoscaling cloudformation ec2 monitoring s3", None),
        (Some(DefaultRoute::NatGateway), false, "", None),
        (Some(DefaultRoute::InternetGateway), true, "", None),
        (Some(DefaultRoute::InternetGateway), false, "ec2 s3", Some("no endpoint for autoscaling, cloudformation;")),
        (Some(DefaultRoute::Blackhole), true, "autoscaling cloudformation ec2", Some("no endpoint for s3;")),
    ];
    for (default_route, public_ip_on_launch, endpoints, refusal) in cases {
        let endpoints = endpoints.split_whitespace().map(Into::into).collect();
        *desk.fake.cloud().routing_mut() =
            Routing { default_route, public_ip_on_launch, endpoints, ..Routing::default() };
        let ran = desk.ask_for("--dry-run").await;
        ran.says(refusal.is_some().into(), refusal.unwrap_or("Create the stack"));
        assert!(!ran.err.contains("warning"), "{ran:#?}");
    }

    desk.fake.cloud().routing_mut().endpoints.extend(["s3".into()]);
    desk.ask_for("--dry-run").await.says_all(0, &["warning [route]", "no endpoint for monitoring"]);
    let without = desk.ask_for("--dry-run --parameter CloudWatch=false").await;
    without.says(0, "Create the stack");
    assert!(!without.err.contains("warning"), "{without:#?}");
}

#[tokio::test]
async fn names_must_lie_in_the_zone_and_be_free() {
    let desk = Desk::start().await;
    let zone = desk.fake.cloud().create_hosted_zone("lab.test").unwrap();
    desk.agents.point(&zone, "etcd-1.lab.test");
    for (flags, refusal) in [
        (format!("--domain Lab.Test. --hosted-zone /hostedzone/{zone}"), "etcd-1.lab.test has a record already"),
        (format!("--domain otherlab.test --hosted-zone {zone}"), "otherlab.test is not in the hosted zone"),
        ("--domain lab.test --hosted-zone Z404".into(), "the account has no hosted zone Z404"),
    ] {
        desk.ask_for(&format!("--yes --address dns {flags}")).await.says(1, refusal);
    }
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn a_look_that_is_forbidden_is_a_warning_and_one_that_fails_is_no_pass() {
    let desk = Desk::start().await;
    let strike =
        |failure| desk.fake.cloud().inject(CallFault::new(Service::Ec2, failure).action("DescribeRouteTables").into());
    strike(Failure::Denied);
    desk.ask_for("--dry-run").await.says(0, "warning [route]: not checked");
    strike(Failure::Down);
    desk.ask_for("--dry-run").await.says(1, "error [route]: cannot be checked");
}

#[tokio::test]
async fn what_an_earlier_cluster_left_is_never_built_over() {
    let desk = Desk::start().await;
    let stray = desk.agents.used_volume(NAME, 'a');
    desk.ask_for("--yes").await.says_all(1, &[&format!("lab has used {stray}"), "has no record", "berth forget"]);

    let volumes = desk.agents.found(Some("lab.test"));
    let by_name = "--dry-run --domain lab.test";
    desk.ask_for(by_name).await.says(0, "lab has run before, and resumes with its data");
    desk.ask_for("--dry-run").await.says(0, "resumes with its data at new addresses");
    desk.ask_for(&format!("{by_name} --members 1")).await.says(1, "etcd-1 would have no instance");
    desk.fake.cloud().delete_volume(&volumes[0]).unwrap();
    let stuck = ["would not regain its quorum", "etcd-1 would no longer be at etcd-1.lab", "run `berth recover"];
    desk.ask_for("--yes").await.says_all(1, &stuck);
    let moved = desk.ask_for(&format!("{by_name} --subnets @a,@b,@b")).await;
    moved.says(1, "etcd-0's volume is gone, etcd-2's volume is in us-east-1c");
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn a_running_cluster_is_spared_what_it_cannot_survive() {
    let desk = Desk::start().await;
    desk.create("--members 1").await;
    let (agent, before) = (format!("lab/software/berth-{}", desk.parameters()["AgentSha256"]), desk.writes());
    for (flags, refusal) in [
        ("--address eip", "AddressKind is fixed once a cluster exists"),
        ("--bucket other", "Bucket is fixed once a cluster exists"),
        ("--template pool", "the layout is fixed"),
        ("--subnets @b", "a sole member cannot leave us-east-1a"),
        ("--instance-type m7g.large --ami latest --agent arm-agent", "the etcd that members keep on their volumes"),
        ("--stack second --bucket lab --subnets @a --agent agent", "already has the group"),
    ] {
        desk.run(&format!("deploy --yes {flags}")).await.says(1, refusal);
    }
    desk.fake.cloud().delete_object(NAME, &agent, &berth_cloud::Condition::None).unwrap();
    desk.run("deploy --yes --members 3").await.says(1, &format!("there is no s3://lab/{agent}; pass --agent"));
    assert_eq!(desk.writes(), before);

    desk.run("deploy --yes --no-wait --agent agent").await.says(0, "Uploading the agent");
    assert!(desk.fake.keys().contains(&agent) && desk.fake.count("UpdateStack") == 0);
    desk.agents.found(None);
    desk.run("pause --bucket lab --for 1h").await.says(0, "");
    desk.run("deploy --yes --members 3").await.says(1, "run `berth resume`");
}
