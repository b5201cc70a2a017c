//! The second bucket.

use berth::backups::Mirror;

use super::tidying::BRIEF;
use super::*;

const SPARE: &str = "spare";

async fn with_copy() -> (Rig, Store, Mirror) {
    let (rig, copy) = (Rig::new().await, Store::new(bucket(SPARE).await));
    rig.fake.cloud().create_bucket(SPARE).unwrap();
    let mirror = Mirror::new(rig.store.clone(), copy.clone(), epoch());
    (rig, copy, mirror)
}

async fn follow_upkeep(rig: &Rig, mirror: &Mirror) {
    mirror.catch_up().await.unwrap();
    mirror.prune(&rig.store.listing().await.unwrap(), &BRIEF, at(9999)).await.unwrap();
}

#[tokio::test]
async fn the_copy_catches_up_and_half_a_snapshot_never_counts_there() {
    let (rig, copy, mirror) = with_copy().await;
    rig.save(&rig.file(&sample(LARGE)), 0).await;
    rig.log(1..=10).await;
    rig.fake.put(&format!("lab/backups/{}", rig.name(5)), b"a blob without its manifest".to_vec());
    rig.fake.fail(Service::S3, "CompleteMultipartUpload", Failure::Down, 1);
    mirror.catch_up().await.unwrap_err();
    assert_eq!((rig.names_in(SPARE).len(), rig.open_uploads(SPARE), mirror.revision()), (0, 0, None));

    mirror.catch_up().await.unwrap();
    let listings = rig.fake.count("ListObjectsV2");
    assert!(mirror.follow(rig.log(11..=20).await, 1).await.unwrap());
    assert_eq!((mirror.revision(), rig.fake.count("ListObjectsV2")), (Some(rig.zero + 20), listings));
    assert_eq!((rig.reaches(&copy, Wanted::Newest).await, rig.names_in(SPARE).len()), (20, 4));
}

#[tokio::test]
async fn the_copy_follows_merging_and_pruning_but_not_the_loss_of_the_first_bucket() {
    let (rig, copy, mirror) = with_copy().await;
    rig.chain(3).await;
    mirror.catch_up().await.unwrap();
    rig.snapshot(30).await;
    rig.log(31..=40).await;
    rig.tidy(&BRIEF).await.unwrap();
    follow_upkeep(&rig, &mirror).await;
    assert_eq!((rig.names_in(SPARE), rig.names_in(NAME).len()), (rig.names_in(NAME), 3));

    rig.names_in(NAME).iter().for_each(|name| rig.delete(&Name::parse(name).unwrap()));
    follow_upkeep(&rig, &mirror).await;
    assert_eq!(rig.reaches(&copy, Wanted::Newest).await, 40);
}

#[tokio::test]
async fn a_copy_that_a_recovered_cluster_has_taken_is_left_alone() {
    let (rig, copy, mirror) = with_copy().await;
    rig.chain(1).await;
    mirror.catch_up().await.unwrap();
    let theirs = SnapshotName::new(Epoch { number: 2, token: "theirs".into() }, 1000, 1000, at(15));
    copy.save_file(&rig.file(&sample(0)), theirs, origin()).await.unwrap();
    let before = rig.names_in(SPARE);

    rig.snapshot(10).await;
    let segment = rig.log(11..=400).await;
    rig.tidy(&BRIEF).await.unwrap();
    let refusal = mirror.catch_up().await.unwrap_err().to_string();
    assert!(refusal.contains("000002-theirs") && refusal.contains("backup.copy_prefix"), "{refusal}");
    assert!(!mirror.follow(segment, 1).await.unwrap());
    mirror.prune(&rig.store.listing().await.unwrap(), &BRIEF, at(9999)).await.unwrap();
    assert_eq!(rig.names_in(SPARE), before);

    // Nor does it become ours when this cluster's epochs overtake theirs.
    let third = Epoch { number: 3, token: "ours".into() };
    for second in [500, 900] {
        let name = SnapshotName::new(third.clone(), 2000 + second, 2000 + second, at(second));
        rig.store.save_file(&rig.file(&sample(0)), name, origin()).await.unwrap();
    }
    Mirror::new(rig.store.clone(), copy, third).catch_up().await.unwrap_err();
    assert_eq!(rig.names_in(SPARE), before);
}

#[tokio::test]
async fn backups_under_an_earlier_key_hold_up_neither_the_copy_nor_merging_nor_pruning() {
    let (mut rig, copy, mirror) = with_copy().await;
    rig.store = Store::new(bucket(NAME).await.encrypting(Some("arn:aws:kms:us-east-1:123456789012:key/earlier")));
    rig.chain(2).await;
    rig.store = Store::new(bucket(NAME).await);
    rig.snapshot(20).await;
    rig.log(21..=400).await;
    rig.log(401..=410).await;
    let policy = serde_json::json!({ "Version": "2012-10-17",
        "Statement": [{ "Sid": "NoKey", "Effect": "Allow", "Action": "s3:*", "Resource": "*" }] });
    rig.fake.cloud().put_role("keyless", berth_cloud::Policy::parse(&policy).unwrap().into()).unwrap();
    rig.fake.act_as(berth_cloud::Caller::Role("keyless".into()));

    mirror.catch_up().await.unwrap();
    assert_eq!(rig.reaches(&copy, Wanted::Newest).await, 410);
    assert_eq!((rig.tidy(&BRIEF).await.unwrap(), rig.names_in(NAME).len()), (Vec::new(), 3));
}
