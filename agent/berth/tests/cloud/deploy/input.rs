//! Flags and files that `berth deploy` cannot use.

use berth_cloud::cloudformation::{BUCKET_TEMPLATE, StackSpec};

use super::*;

#[tokio::test]
async fn bad_flags_are_told_with_their_way_out_and_change_nothing() {
    let desk = Desk::start().await;
    desk.write("script", "#!/bin/sh\n");
    for (flags, code, words) in [
        ("--members 4", 2, "1, 3, 5 or 7"),
        ("--tag berth:size=5", 2, "are reserved"),
        ("--parameter VolumeSize", 2, "write a name, `=` and a value"),
        ("--parameter VolumSize=5", 1, "no parameter VolumSize; it has AddressKind,"),
        ("--parameter VolumeSize=0 --parameter ClientCidr=all", 1, "VolumeSize must be at least 1"),
        ("--parameter Bucket=other", 1, "use --cluster, --bucket and --prefix"),
        ("--members 5 --parameter Members=3", 1, "Members is given twice"),
        ("--template pool --members 5", 1, "a pool always has 3 members"),
        ("--template pool --subnets @a,@b", 1, "a pool needs three zones, or one"),
        ("--subnets @a,@b,subnet-*", 1, "no subnet subnet-*"),
        ("--instance-type m6i.huge", 1, "us-east-1 has no instance type m6i.huge"),
        ("--address dns", 1, "needs `address.domain`"),
        ("--agent script", 1, "cannot use script as the agent: it is not a Linux program"),
        ("--agent .", 1, "not a regular file"),
        ("--set etcd.qouta=1GiB", 1, "etcd.qouta: unknown key"),
        ("--set etcd.quota=1GiB --unset etcd.quota", 1, "both name etcd.quota"),
        ("--set volume.size=big", 1, "--set volume.size"),
        ("--set bucket=other", 1, "use --bucket"),
        ("--unset address.domain", 1, "the stack's parameter DomainName"),
        ("--template pool --set volume.type=io2", 1, "no parameter for volume.type"),
        ("--from missing.db", 1, "missing.db"),
        ("--stack 9_lives", 2, "a stack's name"),
        ("--confirm prod", 1, "--confirm names prod"),
    ] {
        desk.ask_for(&format!("--yes {flags}")).await.says(code, words);
    }
    desk.run("deploy --yes --agent agent").await.says(1, "pass --subnets");
    desk.ask_for("").await.says(1, "pass --yes");
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn a_config_is_read_as_the_agents_would() {
    let desk = Desk::start().await;
    let long = format!("tls.extra_names = [{}]", "'a-rather-long-name.lab.test',".repeat(150));
    for (text, flags, words) in [
        ("[etcd]\nqouta = '1GiB'", "", "berth.toml:2: etcd.qouta: unknown key"),
        ("etcd = [", "", "berth.toml:1"),
        ("signal.stack = 'mine'", "", "sets signal.stack, which the stack sets"),
        ("address.kind = 'eip'", "--address eni", "AddressKind is given twice"),
        ("etcd.version = '3.5.30'", "--etcd 3.5.31", "asks for etcd 3.5.30, and the stack would have 3.5.31"),
        ("etcd.quota = '8GiB'", "--parameter VolumeSize=4", "etcd.quota"),
        ("metrics.cloudwatch = false", "", "use --parameter CloudWatch=false"),
        ("metrics.cloudwatch = true", "--parameter CloudWatch=false", "use --parameter CloudWatch=true"),
        (&long, "", "CloudFormation takes 4096"),
    ] {
        desk.write("berth.toml", text);
        desk.ask_for(&format!("--yes --config berth.toml {flags}")).await.says(1, words);
    }
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn somebody_elses_stack_is_left_alone() {
    let desk = Desk::start().await;
    let neighbour = StackSpec::cluster(&desk.fake.cloud(), "neighbour");
    for spec in [neighbour, StackSpec::new(STACK, BUCKET_TEMPLATE).parameter("BucketName", "theirs")] {
        desk.fake.cloud().create_stack(spec).unwrap();
    }
    for command in ["deploy", "destroy"] {
        desk.run(&format!("{command} --confirm lab")).await.says(1, "is not from one of Berth's templates");
        desk.run(&format!("{command} --confirm lab --stack neighbour")).await.says(1, "of the cluster neighbour");
    }
    assert_eq!(desk.writes(), 0);
}
