//! From a wish to a file, or to a refusal that names the nearest point.

use std::sync::Once;

use berth::backups::Progress;
use berth_backup::Unrestorable;
use berth_cloud::Fault;

use super::*;

/// Counted as the rig does.
#[track_caller]
fn nearest(rig: &Rig, error: &StoreError) -> i64 {
    let StoreError::Unrestorable { why, .. } = error else { panic!("{error:?}") };
    let point = why.nearest().unwrap();
    assert!(error.to_string().contains(&point.to_string()) && error.fault().is_none(), "{error}");
    point.revision - rig.zero
}

#[tokio::test]
async fn each_kind_of_wish_leads_to_its_revision_through_a_listing_of_many_pages() {
    let rig = Rig::new().await;
    rig.chain(3).await;
    rig.log(15..=25).await;
    (0..150).for_each(|number| rig.fake.put(&format!("lab/backups/0/notes-{number}"), vec![1]));
    rig.fake.cloud().inject(Fault::ShortListings(1));
    let catalog = rig.store.catalog().await.unwrap();
    rig.fake.cloud().heal();
    let newest = rig.store.newest(&catalog).await.unwrap().unwrap();
    assert_eq!((newest.point.revision, newest.point.time, newest.term), (rig.zero + 30, at(30), 3));

    for (wanted, number) in [
        (Wanted::Newest, 30),
        (Wanted::Time(at(17)), 17),
        (Wanted::Time(at(500)), 30),
        (Wanted::Revision(rig.zero + 4), 4),
        (Wanted::Point(epoch(), rig.zero), 0),
    ] {
        assert_eq!((rig.reaches(&rig.store, wanted).await, rig.outputs()), (number, 1));
    }
    assert_eq!(nearest(&rig, &rig.make(&rig.store, Wanted::Time(at(-5))).await.unwrap_err()), 0);
    assert_eq!(nearest(&rig, &rig.make(&rig.store, Wanted::Revision(9999)).await.unwrap_err()), 30);
}

#[tokio::test]
async fn a_damaged_snapshot_is_passed_over_for_an_older_one() {
    let rig = Rig::new().await;
    let (oldest, _) = rig.chain(3).await;
    let (older, newer) = (rig.snapshot(10).await, rig.snapshot(20).await);
    let damaged = [newer.blob(), older.manifest()];
    damaged.iter().for_each(|name| rig.flip_a_byte(name));
    let made = rig.make(&rig.store, Wanted::Newest).await.unwrap();
    assert_eq!((made.revision(), &made.chain.snapshot.name), (rig.zero + 30, &oldest));
    assert_eq!(Vec::from_iter(made.damaged.into_iter().map(|damage| damage.name)), damaged);

    rig.flip_a_byte(&oldest.blob());
    let error = rig.make(&rig.store, Wanted::Newest).await.unwrap_err();
    assert!(
        matches!(&error, StoreError::Unrestorable { why, damaged } if **why == Unrestorable::NoSnapshot && damaged.len() == 3)
    );
}

#[tokio::test]
async fn a_segment_that_is_damaged_or_missing_is_refused_with_the_last_revision_before_it() {
    let rig = Rig::new().await;
    let (_, segments) = rig.chain(4).await;
    rig.flip_a_byte(&segments[2]);
    let error = rig.make(&rig.store, Wanted::Newest).await.unwrap_err();
    assert_eq!((nearest(&rig, &error), rig.outputs()), (20, 0));
    assert!(error.to_string().contains(&segments[2].to_string()), "{error}");

    rig.delete(&segments[1]);
    assert_eq!(nearest(&rig, &rig.make(&rig.store, Wanted::Newest).await.unwrap_err()), 10);
    assert_eq!(rig.reaches(&rig.store, Wanted::Furthest).await, 10);
}

#[tokio::test]
async fn an_outage_is_no_damage_and_too_little_disk_is_found_before_any_download() {
    let rig = Rig::new().await;
    rig.chain(1).await;
    rig.fake.fail(Service::S3, "GetObject", Failure::Down, 99);
    assert_eq!(rig.make(&rig.store, Wanted::Newest).await.unwrap_err().fault().unwrap().kind, FaultKind::Undecided);
    rig.fake.cloud().heal();

    let (gets, recipe) = (rig.fake.count("GetObject"), Recipe { spare_bytes: 1 << 60, ..Recipe::default() });
    let error = rig.store.materialize(&Wanted::Newest, &rig.out(), recipe, drop).await.unwrap_err();
    assert!(matches!(error, StoreError::NoRoom { .. }), "{error}");
    assert_eq!((rig.fake.count("GetObject") - gets, rig.outputs()), (1, 0));
}

#[tokio::test]
async fn a_merge_under_a_reader_costs_only_another_listing() {
    let rig = Rig::new().await;
    let (_, segments) = rig.chain(20).await;
    let merged = format!("lab/backups/{}", rig.log(1..=200).await);
    let bytes = rig.fake.cloud().get_object(NAME, &merged).unwrap().body.to_vec();
    rig.fake.cloud().delete_object(NAME, &merged, &Condition::None).unwrap();

    let (fake, once) = (rig.fake.clone(), Once::new());
    let merge = move |_| {
        once.call_once(|| {
            fake.put(&merged, bytes.clone());
            for name in &segments {
                fake.cloud().delete_object(NAME, &format!("lab/backups/{name}"), &Condition::None).unwrap();
            }
        });
    };
    let made = rig.store.materialize(&Wanted::Newest, &rig.out(), Recipe::default(), merge).await.unwrap();
    assert_eq!((made.revision(), made.chain.segments.len(), made.damaged.len()), (rig.zero + 200, 1, 0));
}

#[tokio::test]
async fn dropping_the_work_leaves_no_file() {
    let rig = Rig::new().await;
    rig.save(&rig.file(&sample(LARGE)), 0).await;
    let ((tell, mut told), out) = (tokio::sync::watch::channel(None), rig.out());
    let progress = move |progress| tell.send_modify(|last| *last = Some(progress));
    tokio::select! {
        biased;
        _ = told.wait_for(|progress| matches!(progress, Some(Progress::Downloading { .. }))) => {}
        _ = rig.store.materialize(&Wanted::Newest, &out, Recipe::default(), progress) => panic!("it told of no download"),
    }
    until(|| (rig.outputs() == 0).then_some(())).await;
}

#[tokio::test]
async fn a_snapshot_of_an_unknown_storage_format_passes_as_it_is_and_its_log_does_not() {
    let (rig, mut database) = (Rig::new().await, sample(0));
    database.truncate(database.len() - TRAILER);
    // Turns one field of the `meta` bucket into another, and corrects the sizes in its element.
    let sizes = |key: u32, value: u32| [key, value].map(u32::to_le_bytes).concat();
    for (old, new) in
        [(b"scheduledCompactRev".to_vec(), b"storageVersion9.9.0".to_vec()), (sizes(19, 17), sizes(14, 5))]
    {
        let places = Vec::from_iter((0..database.len()).filter(|at| database[*at..].starts_with(&old)));
        places.into_iter().for_each(|at| database[at..at + new.len()].copy_from_slice(&new));
    }
    let plain = sealed(database);
    rig.save(&rig.file(&plain), 0).await;
    assert_eq!(rig.make(&rig.store, Wanted::Newest).await.unwrap().folded, None);
    assert!(fs::read(rig.out()).unwrap() == plain);

    rig.log(1..=2).await;
    let refusal = rig.make(&rig.store, Wanted::Newest).await.unwrap_err().to_string();
    assert!(refusal.contains("version 9.9") && refusal.contains(&format!("revision {} ", rig.zero)), "{refusal}");
    assert_eq!(rig.make(&rig.store, Wanted::Furthest).await.unwrap().revision(), rig.zero);

    // Taken under writes, so that the older snapshot and the log look like the better way to its revision.
    rig.log(3..=9).await;
    let (later, origin) = (rig.zero + 5, Origin { etcd: EtcdVersion::new(9, 9, 0), ..origin() });
    rig.store.save_file(&rig.file(&plain), SnapshotName::new(epoch(), later, later + 2, at(5)), origin).await.unwrap();
    for wanted in [Wanted::Furthest, Wanted::Revision(later), Wanted::PointAsOf(epoch(), later, at(9))] {
        let made = rig.make(&rig.store, wanted).await.unwrap();
        assert_eq!((made.chain.snapshot.name.lower, made.folded), (later, None));
    }
    let refusal = rig.make(&rig.store, Wanted::Revision(later + 1)).await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("revision {later} ")), "{refusal}");
    let catalog = rig.store.catalog().await.unwrap();
    assert_eq!(rig.store.newest(&catalog).await.unwrap().unwrap().point.revision, later);
    assert_eq!(rig.store.resolve(&catalog, &Wanted::Newest).await.unwrap().point.revision, later);
}

#[tokio::test]
async fn a_point_has_its_own_time_and_the_snapshot_of_that_time() {
    let rig = Rig::new().await;
    let (earlier, _) = rig.chain(1).await;
    let catalog = rig.store.catalog().await.unwrap();
    for wanted in [Wanted::Revision(rig.zero + 4), Wanted::Time(at(4) + std::time::Duration::from_millis(900))] {
        assert_eq!(rig.store.resolve(&catalog, &wanted).await.unwrap().point.time, at(4));
    }

    // As after a change to users and roles.
    let again = SnapshotName::new(epoch(), rig.zero, rig.zero, at(1));
    rig.store.save_file(&rig.file(&sample(0)), again.clone(), origin()).await.unwrap();
    for (time, base) in [(at(0), earlier), (Timestamp::MAX, again)] {
        let made = rig.make(&rig.store, Wanted::PointAsOf(epoch(), rig.zero, time)).await.unwrap();
        assert_eq!(made.chain.snapshot.name, base);
    }
}
