//! etcd's programs on their way from a volume to the bucket and back.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use berth::aws::load_sdk_config;
use berth::bucket::Bucket;
use berth_cloud::Condition;
use berth_core::config::Filesystem;
use berth_core::etcd::EtcdVersion;
use berth_core::model::FaultKind;
use berth_core::software::{Digest, etcd_key};
use berth_core::step::Done;

use crate::fake::{Fake, NAME};
use crate::member::Member;
use crate::rig::{OWNER, Rig, etcd_directory, run, text};

async fn bucket() -> Bucket {
    Bucket::new(&load_sdk_config(None).await, NAME, "", &NAME.parse().unwrap())
}

async fn archive(rig: &Rig, bucket: &Bucket, version: EtcdVersion) -> Digest {
    match rig.machine.archive_etcd(bucket, version).await {
        Ok(Done::Archived(digest)) => digest,
        other => panic!("{other:?}"),
    }
}

fn key(version: EtcdVersion, digest: Digest) -> String {
    format!("{NAME}/{}", etcd_key(version, &digest))
}

#[tokio::test]
async fn real_etcd_comes_back_byte_for_byte() {
    let member = Member::new("3.4").await;
    let Member { rig, volume, version, .. } = &member;
    let (_fake, bucket) = (Fake::start().await, bucket().await);
    let began = std::time::Instant::now();
    let digest = archive(rig, &bucket, *version).await;
    let archived = began.elapsed();
    fs::remove_dir_all(rig.on_volume("bin")).unwrap();
    assert_eq!(rig.machine.fetch_etcd(&bucket, *version, digest).await, Ok(Done::Plain));
    println!("archived in {archived:?}, fetched in {:?}", began.elapsed() - archived);
    assert_eq!(rig.mounted(volume).await.binaries, [*version]);
    for name in ["etcd", "etcdctl"] {
        run("cmp", &[text(&etcd_directory("3.4").join(name)), text(&rig.on_volume(&format!("bin/{version}/{name}")))]);
    }
}

#[tokio::test]
async fn an_archive_is_always_the_same_and_is_trusted_no_more_than_etcd() {
    let rig = Rig::new();
    let (volume, version) = (rig.in_use(Filesystem::Ext4).await, EtcdVersion::new(3, 5, 30));
    let (fake, bucket) = (Fake::start().await, bucket().await);
    // Longer than one of the gzip's blocks. As root it tells no version.
    let script =
        format!("#!/bin/sh\n[ $(id -u) = {} ] && echo 'etcd Version: 3.5.30'\n#{}\n", OWNER.uid, " ".repeat(70_000));
    let (programs, mut digests) = (rig.on_volume("bin/3.5.30"), Vec::new());
    for mode in [0o755, 0o700] {
        fs::create_dir_all(&programs).unwrap();
        fs::write(programs.join("etcd"), &script).unwrap();
        fs::set_permissions(programs.join("etcd"), Permissions::from_mode(mode)).unwrap();
        digests.push(archive(&rig, &bucket, version).await);
        fs::remove_dir_all(&programs).unwrap();
    }
    let digest = digests[0];
    assert_eq!((digests[1], fake.keys()), (digest, vec![key(version, digest)]));
    let pinned = "8f144038352649c85ce5f6895243a0484d768fe96ed6db2e17d6c282808d5d18";
    assert_eq!(digest.to_string(), pinned, "agents of two releases would name one etcd differently");

    let bytes = fake.cloud().get_object(NAME, &key(version, digest)).unwrap().body.to_vec();
    fs::write(rig.scratch("archive"), &bytes).unwrap();
    assert_eq!(run("tar", &["-xzOf", text(&rig.scratch("archive")), "etcd"]), script);

    let (other, wrong) = (EtcdVersion::new(3, 5, 31), Digest::of(b""));
    for misplaced in [key(other, digest), key(version, wrong)] {
        fake.cloud().put_object(NAME, &misplaced, bytes.clone(), &Condition::None).unwrap();
    }
    for (version, digest, words) in [
        (other, wrong, "the bucket has no such object"),
        (version, wrong, "it has the SHA-256"),
        (other, digest, "it has etcd 3.5.30, not 3.5.31"),
    ] {
        let fault = rig.machine.fetch_etcd(&bucket, version, digest).await.unwrap_err();
        assert!(fault.kind == FaultKind::Refused && fault.detail.contains(words), "{fault}");
        assert!(fault.to_string().contains(&key(version, digest)), "{fault}");
        assert_eq!(fs::read_dir(rig.on_volume("bin")).unwrap().count(), 0);
    }
    assert_eq!(rig.machine.fetch_etcd(&bucket, version, digest).await, Ok(Done::Plain));
    assert_eq!(rig.mounted(&volume).await.binaries, [version]);
}
