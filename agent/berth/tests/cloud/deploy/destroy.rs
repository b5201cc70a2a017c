//! `berth destroy`.

use berth_cloud::{Failure, Service, VolumeState};
use berth_core::model::WriterReport;
use berth_core::record::{Answer, Errand};

use super::*;

#[tokio::test]
async fn the_stack_and_the_agents_records_go_and_the_data_only_on_request() {
    let desk = Desk::start().await;
    let zone = desk.fake.cloud().create_hosted_zone("lab.test").unwrap();
    let flags = format!("--address dns --domain lab.test --hosted-zone {zone} --parameter ServiceName=all.lab.test");
    desk.create(&flags).await;
    let (volumes, neighbour) = (desk.agents.found(Some("lab.test")), desk.agents.used_volume("lab2", 'a'));
    for name in ["etcd-0", "etcd-6", "all", "www"] {
        desk.agents.point(&zone, &format!("{name}.lab.test"));
    }
    let strangers = ["lab/inner/record.json", "lab/record.json.mine", "lab2/record.json"];
    strangers.iter().for_each(|key| desk.fake.put(key, Vec::new()));
    let names = || {
        let records = desk.fake.cloud().list_records(&zone).unwrap().into_iter();
        Vec::from_iter(records.filter(|record| record.kind == "A").map(|record| record.name))
    };
    let exists = |id| desk.fake.cloud().volume(id).is_some_and(|volume| volume.state == VolumeState::Available);

    let before = desk.writes();
    desk.run("destroy --yes").await.says(1, "pass --confirm lab");
    desk.run("destroy --confirm prod").await.says(1, "--confirm names prod");
    desk.run("destroy --confirm lab --prefix other/").await.says(1, "correct --bucket and --prefix");
    desk.run("destroy --dry-run --delete-data").await.says(0, &format!("DELETE for good the volume {}", volumes[1]));
    assert_eq!(desk.writes(), before);

    desk.fake.fail(Service::Route53, "ChangeResourceRecordSets", Failure::Denied, 1);
    desk.attended("destroy --confirm lab").await.says(1, "some DNS records are not; run this again");
    let ran = desk.run("destroy --confirm lab --bucket lab").await;
    ran.says_all(0, &["Deleted the record all.lab.test", "Kept, and still billed", volumes[2].as_str()]);
    assert_eq!((desk.status(), names()), ("none", vec!["www.lab.test.".to_owned()]));
    assert!(volumes.iter().all(exists) && desk.fake.keys().contains(&"lab/record.json".into()));

    // The name is free now, so a record that has it is somebody else's.
    desk.agents.point(&zone, "all.lab.test");
    desk.run("destroy --confirm lab --bucket lab --delete-data").await.says(0, "Kept: the bucket");
    assert!(!volumes.iter().any(exists) && exists(&neighbour));
    assert_eq!((desk.fake.keys(), names().len()), (strangers.map(String::from).into(), 2));
    desk.run("destroy --bucket lab").await.says(0, "has no stack");
}

#[tokio::test]
async fn members_that_have_only_their_addresses_are_not_deployed_anew_over_their_data() {
    let desk = Desk::start().await;
    desk.create("").await;
    desk.agents.found(None);
    desk.attended("destroy --confirm lab").await.says(0, "The members' addresses go with it");
    desk.run("deploy --dry-run --bucket lab --agent agent").await.says(0, "resumes with its data at new addresses");
    assert_eq!(desk.status(), "none");
}

#[tokio::test]
async fn the_data_of_a_cluster_that_runs_outside_a_stack_is_not_deleted() {
    let desk = Desk::start().await;
    let [volume, ..] = desk.agents.found(None);
    {
        let mut cloud = desk.fake.cloud();
        let data =
            berth_cloud::LaunchData { image: "ami-1".into(), instance_type: "m6i.large".into(), ..Default::default() };
        let subnet = cloud.subnets()[0].id.clone();
        let instance = cloud.run_instance(&data, &subnet).unwrap();
        cloud.run_for(Duration::from_secs(60));
        cloud.attach_volume(&volume, &instance, "/dev/sdf").unwrap();
    }
    desk.run("destroy --confirm lab --bucket lab --delete-data").await.says(1, &format!("{volume} is attached to i-"));
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn an_update_and_the_end_each_wait_for_a_backup_and_only_the_end_insists() {
    let desk = Desk::start().await;
    desk.create("").await;
    desk.agents.found(None);
    let (fake, denied) = (&desk.fake, || Answer::Failed { why: "denied".into() });
    desk.run("destroy --dry-run").await.says(0, "Take no final backup: no member runs");

    fake.take_backups(WriterReport::default());
    let (ran, _) = tokio::join!(desk.update("--instance-type m6i.xlarge"), fake.answer_ask(Errand::Snapshot, denied()));
    ran.says(0, "going on without a new snapshot: denied");

    fake.take_backups(WriterReport::default());
    let (ran, _) = tokio::join!(desk.run("destroy --confirm lab"), fake.answer_ask(Errand::Snapshot, denied()));
    ran.says_all(1, &["Take a final backup.", "nothing is destroyed", "--no-backup goes on without one): denied"]);
    fake.lose_quorum();
    desk.run("destroy --confirm lab").await.says(1, "without one): there is no quorum");
    assert_eq!(desk.status(), "UPDATE_COMPLETE");
    desk.attended("destroy --confirm lab --no-backup").await.says(0, "The bucket has no backup.");
    assert_eq!(desk.status(), "none");
}
