//! A backup that is not whole never counts, and leaves nothing behind.

use std::fs::File;
use std::time::Duration;

use super::*;

const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/backups";

#[tokio::test]
async fn a_large_snapshot_goes_in_parts_and_survives_a_lost_one() {
    let (rig, plain) = (Rig::new().await, sample(LARGE));
    rig.fake.fail(Service::S3, "UploadPart", Failure::ReplyLost, 1);
    let name = rig.save(&rig.file(&plain), 0).await;
    assert_eq!((rig.fake.count("UploadPart"), rig.open_uploads(NAME)), (3, 0));

    let stored = rig.fake.cloud().get_object(NAME, &format!("lab/backups/{name}")).unwrap();
    let mut decoded = Vec::new();
    snapshot::decode(&stored.body[..], &rig.store.manifest(&name).await.unwrap().digest, &mut decoded).unwrap();
    assert!(decoded == plain);
}

#[tokio::test]
async fn a_stream_that_is_cut_or_an_upload_that_fails_leaves_no_snapshot() {
    let (rig, plain) = (Rig::new().await, sample(LARGE));
    let send = async |bytes: &[u8]| {
        let mut upload = rig.store.start_snapshot(rig.name(0), Duration::MAX).unwrap();
        for piece in bytes.chunks(32 << 10) {
            upload.write(piece).await?;
        }
        upload.finish(origin()).await
    };
    let assert_nothing = async || {
        until(|| (rig.open_uploads(NAME) == 0).then_some(())).await;
        assert_eq!(rig.names_in(NAME), [""; 0]);
    };
    assert!(send(&plain[..plain.len() - TRAILER]).await.is_err());
    assert_nothing().await;
    for action in ["UploadPart", "CompleteMultipartUpload"] {
        rig.fake.fail(Service::S3, action, Failure::Down, 99);
        assert_eq!(send(&plain).await.unwrap_err().fault().unwrap().kind, FaultKind::Undecided);
        rig.fake.cloud().heal();
        assert_nothing().await;
    }
    assert_eq!(rig.fake.count("AbortMultipartUpload"), 3);

    rig.fake.fail(Service::S3, "PutObject", Failure::Denied, 1);
    assert!(send(&plain).await.is_err());
    assert_eq!(rig.names_in(NAME), [rig.name(0).to_string()]);
    assert_eq!(rig.store.catalog().await.unwrap().furthest(), None);
}

#[tokio::test]
async fn etcds_stream_is_not_kept_waiting_for_a_slow_bucket() {
    let rig = Rig::new().await;
    // The retries alone take longer than the patience.
    rig.fake.fail(Service::S3, "CreateMultipartUpload", Failure::Down, 2);
    let mut upload = rig.store.start_snapshot(rig.name(0), Duration::from_millis(100)).unwrap();
    let error = upload.write(&sample(LARGE)).await.unwrap_err();
    assert!(error.fault().is_some() && error.to_string().contains("too slow"), "{error}");
}

#[tokio::test]
async fn nothing_is_written_over() {
    let rig = Rig::new().await;
    let segment = rig.log(1..=2).await;
    rig.store.put_segment(&segment, b"other".to_vec()).await.unwrap();
    let name = rig.save(&rig.file(&sample(0)), 0).await;
    rig.save(&rig.file(&sample(LARGE)), 0).await;
    assert_eq!(rig.open_uploads(NAME), 0);
    assert!(rig.store.manifest(&name).await.unwrap().digest.size < 1 << 20);
    assert_eq!(rig.reaches(&rig.store, Wanted::Newest).await, 2);
}

#[tokio::test]
async fn a_members_database_is_saved_as_a_snapshot() {
    let (rig, plain) = (Rig::new().await, sample(0));
    rig.save(&rig.file(&plain[..plain.len() - TRAILER]), 0).await;
    assert_eq!(rig.reaches(&rig.store, Wanted::Newest).await, 0);
}

#[tokio::test]
async fn every_object_has_the_key_and_an_import_takes_it_from_the_backups() {
    let mut rig = Rig::new().await;
    let unkeyed = std::mem::replace(&mut rig.store, Store::new(bucket(NAME).await.encrypting(Some(KEY))));
    rig.save(&rig.file(&sample(LARGE)), 0).await;
    rig.log(1..=2).await;
    unkeyed.put_import(&"a".into(), File::open(rig.file(&sample(0))).unwrap(), drop).await.unwrap();

    let keys =
        Vec::from_iter(rig.fake.keys().into_iter().filter(|key| key.contains("backups/") || key.contains("imports/")));
    assert_eq!(keys.len(), 4);
    for key in keys {
        let headers = rig.fake.cloud().get_object(NAME, &key).unwrap().attributes.headers.clone();
        assert!(["aws:kms", KEY].iter().all(|value| headers.iter().any(|(_, found)| found == value)), "{key}");
    }
}

#[tokio::test]
async fn an_import_is_checked_both_ways_and_swept_when_abandoned() {
    let (rig, plain, id) = (Rig::new().await, sample(0), "0123456789abcdef".into());
    let imports = || Vec::from_iter(rig.fake.keys().into_iter().filter(|key| key.starts_with("lab/imports/")));
    let refusal = rig
        .store
        .put_import(&id, File::open(rig.file(b"a text file, and no snapshot")).unwrap(), drop)
        .await
        .unwrap_err();
    assert!(refusal.fault().is_none() && refusal.to_string().contains("not an etcd snapshot"), "{refusal}");
    fail_an_upload(&bucket(NAME).await, true).await;
    assert_eq!((imports().len(), rig.open_uploads(NAME)), (0, 0));

    rig.store.put_import(&id, File::open(rig.file(&plain)).unwrap(), drop).await.unwrap();
    rig.store.fetch_import(&id, &rig.out(), 0, drop).await.unwrap();
    assert!(fs::read(rig.out()).unwrap() == plain);
    fs::remove_file(rig.out()).unwrap();
    rig.fake.put(&imports()[0], plain[..5000].to_vec());
    let refusal = rig.store.fetch_import(&id, &rig.out(), 0, drop).await.unwrap_err();
    assert!(refusal.fault().is_none() && rig.outputs() == 0, "{refusal}");

    rig.fake.put("lab/imports/mine.db.zst", vec![1]);
    rig.store.sweep_imports().await.unwrap();
    assert_eq!(imports().len(), 2);
    rig.fake.cloud().run_for(Duration::from_hours(25));
    rig.store.sweep_imports().await.unwrap();
    assert_eq!(imports(), ["lab/imports/mine.db.zst"]);
}
