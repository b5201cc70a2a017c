//! Creating and updating a stack, and following it.

use berth_cloud::{ACCOUNT, Failure, Service};

use super::stand_ins::{BROKEN_IMAGE, DEAD_IMAGE};
use super::*;
use crate::scene::until;

#[tokio::test]
async fn three_subnets_are_all_that_a_new_cluster_needs() {
    let desk = Desk::start().await;
    let bucket = format!("berth-{ACCOUNT}-us-east-1");
    let flags = "deploy --subnets @a,@b,@c --agent arm-agent --yes --no-wait";
    desk.run(flags).await.says(0, &format!("Create the bucket {bucket}"));
    desk.agents.settle();
    assert_eq!(desk.status(), "CREATE_COMPLETE");

    let parameters = desk.parameters();
    let (version, newest_for_arm) = (&parameters["EtcdVersion"], "ami-000000000000000a2");
    assert!(version.starts_with("3.5."), "{version}");
    assert_eq!([&parameters["ImageId"], &parameters["InstanceType"]], [newest_for_arm, "m7g.large"]);
    for (key, content) in [
        (format!("berth-{}", parameters["AgentSha256"]), program(ARM)),
        (
            format!("etcd-{version}-{}.tar.gz", parameters["EtcdSha256"]),
            release(&format!("etcd-v{version}-linux-arm64")),
        ),
    ] {
        assert_eq!(*desk.fake.cloud().get_object(&bucket, &format!("lab/software/{key}")).unwrap().body, content);
    }
    assert!(desk.fake.cloud().bucket(&bucket).unwrap().versioned);

    let before = desk.writes();
    desk.run(flags)
        .await
        .says_all(0, &["there is nothing to change", "Endpoints: https://", &format!("--bucket {bucket}")]);
    assert_eq!(desk.writes(), before);
}

#[tokio::test]
async fn an_update_changes_what_it_is_given_and_replaces_whom_it_names() {
    let desk = Desk::start().await;
    desk.write("berth.toml", "etcd.quota = '1GiB'\nvolume.tags = { 'cost.centre' = 'hush-hush' }");
    desk.write(
        "same.toml",
        "# Only the form differs.\n[volume.tags]\n'cost.centre' = 'hush-hush'\n[etcd]\nquota = '1GiB'",
    );
    desk.write("other.toml", "etcd.quota = '2GiB'\nvolume.tags = { 'cost.centre' = 'hush-hush' }");
    desk.write("next-agent", [program(X86), vec![1]].concat());
    desk.create("--config berth.toml --prefix team/ --tag team=core --tag env=test --parameter VolumeSize=50").await;
    desk.run("deploy --config same.toml").await.says(0, "there is nothing to change");

    for (flags, changed, replaced) in [
        ("--instance-type m6i.xlarge", &["InstanceType"][..], 3),
        ("--members 5", &["Members"], 0),
        ("--parameter Subnet4=@c", &["Subnet4"], 1),
        ("--members 3", &["Members"], 0),
        ("--parameter ClientCidr=10.0.0.0/8", &["ClientCidr"], 0),
        ("--tag team=edge --untag env", &[], 0),
        ("--config other.toml", &["AgentConfig"], 3),
        ("--agent next-agent", &["AgentSha256"], 3),
    ] {
        let (old, instances) = (desk.parameters(), desk.agents.instances());
        let ran = desk.update(flags).await;
        let (new, successors) = (desk.parameters(), desk.agents.instances());
        assert_eq!(Vec::from_iter(new.keys().filter(|name| new[*name] != old[*name])), changed, "{flags}");
        changed.iter().for_each(|name| ran.says(0, &format!("  {name}: ")));
        assert!(!ran.out.contains("hush-hush"), "{ran:#?}");

        let fates =
            Vec::from_iter(instances.iter().map(|(berth, id)| (berth, successors.get(berth).map(|it| it == id))));
        for (berth, is_kept) in &fates {
            let words: &[_] = match is_kept {
                Some(true) => &["is not touched"],
                Some(false) => &["gets a new instance", "moves"],
                None => &["is removed"],
            };
            assert!(words.iter().any(|words| ran.out.contains(&format!("{berth} {words}"))), "{berth}: {ran:#?}");
        }
        assert_eq!(fates.iter().filter(|(_, is_kept)| *is_kept == Some(false)).count(), replaced, "{flags}");
    }
    assert_eq!(*desk.fake.cloud().stack(STACK).unwrap().tags(), [("team".into(), "edge".into())].into());
    desk.run("deploy --dry-run --parameter AgentConfig=etcd.peer_port=7001").await.says(1, "do not open");
    let key = "volume.kms_key='arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab'";
    desk.run(&format!("deploy --dry-run --parameter AgentConfig={key}")).await.says(1, "VolumeKmsKeyArn is fixed");
}

#[tokio::test]
async fn a_failure_is_told_with_its_cause_and_the_next_run_goes_on_from_it() {
    let desk = Desk::start().await;
    let (image, reason) = BROKEN_IMAGE;
    let create = format!("deploy --bucket lab --subnets @a,@b,@c --agent agent --yes --tag team=core --ami {image}");
    desk.attended(&create).await.says_all(1, &[&format!("says: {reason}"), "is ROLLBACK_COMPLETE: mend the cause"]);

    desk.agents.found(Some("lab.test"));
    let again = desk.attended("deploy --yes --ami latest --agent agent --domain lab.test").await;
    again.says_all(0, &["the settings of the last one", "tag team: core", "etcd-2: serving", "lab is healthy"]);

    let before = desk.parameters();
    let dead = desk.attended(&format!("deploy --yes --ami {DEAD_IMAGE}")).await;
    dead.says_all(1, &["etcd-0 failed", "get-console-output", "UPDATE_ROLLBACK_COMPLETE"]);
    assert_eq!(desk.parameters(), before);
    desk.run("deploy --dry-run --members 5").await.says(0, "etcd-1 may get a new instance");
}

#[tokio::test]
async fn a_lost_reply_an_outage_and_a_closed_laptop_lose_nothing() {
    let desk = Desk::start().await;
    desk.fake.fail(Service::CloudFormation, "CreateStack", Failure::ReplyLost, 1);
    desk.create("").await;
    desk.agents.found(None);

    desk.fake.fail(Service::CloudFormation, "UpdateStack", Failure::ReplyLost, 1);
    let flags = "--instance-type m6i.xlarge";
    desk.run(&format!("deploy --yes --no-wait {flags}")).await.says(0, "even if you stop this command");
    desk.run("deploy --dry-run").await.says(1, "is UPDATE_IN_PROGRESS");
    desk.run("destroy --confirm lab").await.says(1, "cannot be deleted until that ends");

    let (updates, again) = (desk.fake.count("UpdateStack"), format!("deploy {flags}"));
    desk.fake.fail(Service::CloudFormation, "DescribeStackEvents", Failure::Down, 1);
    let agents = async {
        until(|| (desk.fake.count("DescribeStackEvents") > 1).then_some(())).await;
        desk.agents.settle();
    };
    let (ran, ()) = tokio::join!(desk.run(&again), agents);
    ran.says_all(0, &["Following what is under way", "etcd-2: updated", "there is nothing to change"]);
    assert_eq!(desk.fake.count("UpdateStack"), updates);
}

#[tokio::test]
async fn single_keys_are_set_over_the_rest_of_the_config() {
    let desk = Desk::start().await;
    desk.write("berth.toml", "etcd.quota = '1GiB'\nvolume.size = '30GiB'\nvolume.tags = { team = 'core' }");
    desk.create("--config berth.toml").await;
    let flags = "--set volume.size=50GB --set volume.iops=4000 --set maintenance.hold_scale_in=true --unset etcd.quota";
    desk.update(flags).await.says(0, "Raise each member's volume to 47 GiB and 4000 IOPS, in place");
    let parameters = desk.parameters();
    let expected = "volume = { iops = 4000, tags = { team = 'core' } }\nmaintenance.hold_scale_in = true";
    assert_eq!(parameters["AgentConfig"].parse::<toml::Table>(), expected.parse());
    assert_eq!(parameters["VolumeSize"], "47");

    desk.run(&format!("deploy {flags}")).await.says(0, "there is nothing to change");
    desk.run("deploy --dry-run --set volume.size=40GiB").await.says(0, "Only new volumes get 40 GiB");
}
