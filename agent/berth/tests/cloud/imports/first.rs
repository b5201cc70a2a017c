//! An import for a cluster that does not exist yet.

use berth_cloud::{Failure, Service, Tags, VolumeSpec};
use berth_core::record::Wiring;

use super::*;

fn volume(rig: &Rig, tag: (&str, &str)) {
    let tags = Tags::from([("berth:cluster", NAME), tag].map(|(key, value)| (key.into(), value.into())));
    let spec = VolumeSpec { zone: "us-east-1a".into(), size_gib: Some(1), tags, ..VolumeSpec::default() };
    rig.fake.cloud().create_volume(spec).unwrap();
}

#[tokio::test]
async fn a_free_name_gets_one_record_with_the_request_and_the_configs_wiring() {
    let rig = Rig::new(Fake::start().await);
    let [source, _] = rig.both("v2");
    rig.lay("", rig.chain());
    volume(&rig, ("berth:name", "etcd-2"));
    let configured = |keys: &str| {
        std::fs::write(rig.path("config"), format!("cluster = 'lab'\nbucket = 'lab'\n{keys}")).unwrap();
        format!("{source} --config {}", rig.path("config").display())
    };
    rig.fake.berth(&format!("restore --confirm lab --from {source}")).await.says(1, "`berth deploy --from`");
    rig.restore(&format!("{source} --dry-run")).await.says(0, "a record is made for a NEW one");
    rig.restore(&configured("etcd.version = '3.4.42'")).await.says(1, "start the cluster on etcd 3.5 or later");
    assert_eq!(rig.writes(), 0);

    // An upload that fails leaves no record, which would keep agents waiting for it.
    rig.fake.fail(Service::S3, "PutObject", Failure::Denied, 1);
    rig.restore(&source).await.says(1, "nothing is filed");
    assert_eq!(rig.fake.keys(), [""; 0]);

    rig.restore(&configured("etcd.client_port = 4001")).await.says(0, "Filed");
    rig.assert_filed(rig.revision + 4);
    let (record, writes) = (rig.fake.record(), rig.writes());
    let wiring = Some(Wiring { tls: true, client_port: 4001, peer_port: 2380 });
    assert_eq!((record.epoch.number, record.size.count(), record.wiring), (0, 3, wiring));
    rig.restore(&source).await.says(0, "Already under way");
    rig.restore(&format!("{source} --to-revision {}", rig.revision)).await.says(1, "berth request cancel");
    assert_eq!((rig.fake.record(), rig.writes()), (record.clone(), writes));

    rig.fake.berth("request cancel --yes").await.says(0, "Cancelled");
    rig.restore(&format!("{source} --to-revision {}", rig.revision)).await.says(0, "Filed");
    rig.assert_filed(rig.revision);
    assert_eq!(rig.fake.record().identity, record.identity);
}

#[tokio::test]
async fn what_an_earlier_cluster_has_left_is_never_taken_for_a_free_name() {
    let rig = Rig::new(Fake::start().await);
    rig.lay_file("file", &rig.snapshot);
    let leavings: [&dyn Fn(); 3] =
        [&|| volume(&rig, ("berth:state", "used")), &|| rig.fake.put("lab/backups/anything", vec![1]), &|| {
            rig.fake.publish(&crate::scene::report(0))
        }];
    for leave in leavings {
        rig.fake.reset();
        leave();
        rig.restore(&rig.both("file")[0]).await.says(1, "has no record");
        assert_eq!(rig.writes(), 0);
    }
}
