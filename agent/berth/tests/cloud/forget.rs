//! `berth forget`.

use std::time::Duration;

use berth_cloud::{Attributes, Condition, Failure, LaunchData, Service, VolumeId, VolumeSpec};

use crate::fake::{Fake, NAME};

const FORGET: &str = "forget --confirm lab";

fn volume(fake: &Fake, state: Option<&str>) -> VolumeId {
    let tags = [("berth:cluster", NAME)].into_iter().chain(state.map(|state| ("berth:state", state)));
    let tags = tags.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let spec = VolumeSpec { zone: "us-east-1a".into(), size_gib: Some(1), tags, ..VolumeSpec::default() };
    fake.cloud().create_volume(spec).unwrap().id.clone()
}

#[tokio::test]
async fn a_cluster_that_may_still_run_is_not_forgotten() {
    let fake = Fake::healthy().await;
    let (keys, used) = (fake.keys(), volume(&fake, Some("used")));
    fake.berth(FORGET).await.says(1, "may still run: i-0 reported");

    fake.cloud().run_for(Duration::from_secs(60));
    fake.berth("forget --yes").await.says(1, "pass --confirm lab");
    {
        let mut cloud = fake.cloud();
        let data = LaunchData { image: "ami-1".into(), instance_type: "m6i.large".into(), ..LaunchData::default() };
        let subnet = cloud.subnets()[0].id.clone();
        let instance = cloud.run_instance(&data, &subnet).unwrap();
        cloud.run_for(Duration::from_secs(60));
        cloud.attach_volume(&used, &instance, "/dev/sdf").unwrap();
    }
    fake.berth(FORGET).await.says(1, "is attached to i-");
    assert_eq!(fake.keys(), keys);
}

#[tokio::test]
async fn forgetting_keeps_everything_and_can_be_resumed() {
    let fake = Fake::healthy().await;
    let (used, blank) = (volume(&fake, Some("used")), volume(&fake, None));
    let neighbours = ["lab/inner/record.json", "lab2/record.json"];
    for key in ["lab/backups/1/full", "lab/pki/authorities.json"].iter().chain(&neighbours) {
        fake.put(key, key.as_bytes().to_vec());
    }
    let contents = |key: &String| fake.cloud().get_object(NAME, key).unwrap().body.clone();
    let all_contents = || fake.keys().iter().map(contents).collect::<std::collections::BTreeSet<_>>();
    let before = all_contents();
    fake.cloud().run_for(Duration::from_secs(60));

    fake.fail(Service::S3, "DeleteObject", Failure::Denied, 1);
    fake.berth(FORGET).await.says(1, "partly forgotten; run this again");
    assert!(fake.keys().contains(&"lab/record.json".to_owned()));
    fake.berth(FORGET).await.says(0, "Nothing was destroyed");
    fake.berth(FORGET).await.says(0, "holds nothing of it");

    assert_eq!(all_contents(), before);
    assert_eq!(
        fake.keys().into_iter().filter(|key| !key.starts_with("lab/forgotten/")).collect::<Vec<_>>(),
        neighbours
    );
    let tag = |id| fake.cloud().volume(id).unwrap().tags["berth:cluster"].clone();
    assert!(tag(&used).starts_with("lab.forgotten-"), "{}", tag(&used));
    assert_eq!(tag(&blank), NAME);
}

#[tokio::test]
async fn backups_of_any_number_and_size_are_moved_by_s3_and_keep_their_key() {
    let fake = Fake::healthy().await;
    let headers = [("x-amz-server-side-encryption", "aws:kms"), ("x-amz-server-side-encryption-aws-kms-key-id", "k")];
    let headers = Vec::from(headers.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let large: Vec<u8> = Vec::from_iter(0..251).repeat(134_000);
    let objects = [("imports/large", large), ("backups/a b+c%", b"small".to_vec())];
    for (key, body) in objects.clone() {
        let attributes = Attributes { headers: headers.clone(), checksum: None };
        fake.cloud().put_object_with(NAME, &format!("lab/{key}"), body.into(), &Condition::None, attributes).unwrap();
    }
    (0..40).for_each(|number| fake.put(&format!("lab/backups/{number}"), Vec::new()));
    fake.cloud().run_for(Duration::from_secs(60));

    let ran = fake.berth(FORGET).await;
    ran.says(0, "move s3://lab/lab/backups/ (41 objects) under forgotten/");
    assert!(ran.out.lines().count() < 12, "{ran:#?}");
    assert_eq!(fake.count("UploadPartCopy"), 2);
    let keys = fake.keys();
    assert!(keys.len() == 46 && keys.iter().all(|key| key.starts_with("lab/forgotten/")), "{keys:?}");
    for (name, body) in objects {
        let moved = fake.cloud().get_object(NAME, keys.iter().find(|key| key.ends_with(name)).unwrap()).unwrap();
        assert!(*moved.body == *body && headers.iter().all(|header| moved.attributes.headers.contains(header)));
    }
}
