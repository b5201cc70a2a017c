//! Single files, and the folders of kops.

use super::*;
use crate::etcd::{Etcd, with_each_etcd};

#[test]
fn a_snapshot_and_a_killed_members_database_are_restored_by_etcd_in_any_packing() {
    with_each_etcd(async |programs| {
        let mut etcd = Etcd::new(programs).await;
        let mut random = fastrand::Rng::with_seed(1);
        // Enough to fill LZW's table several times.
        etcd.put("noise", &String::from_iter((0..40_000).map(|_| random.alphanumeric()))).await;
        etcd.put("a", "first").await;
        etcd.put("a", "second").await;
        // Taking a snapshot also commits the database.
        let snapshot = std::fs::read(etcd.snapshot(etcd.directory.path().join("snapshot")).await).unwrap();
        let etcd = etcd.restart().await;
        let raw = std::fs::read(etcd.directory.path().join("data/member/snap/db")).unwrap();
        let minor = programs.file_name().unwrap().to_str().unwrap().split('.').nth(1).unwrap().parse().unwrap();

        for (plain, was_raw) in [(&snapshot, false), (&raw, true)] {
            let converted = PACKERS.map(|(_, pack)| import(&alone(&pack(plain))).unwrap());
            assert!(converted.iter().all(|it| bytes_of(it) == bytes_of(&converted[0])));
            let made = &converted[0].snapshot;
            assert_eq!((made.was_raw, made.etcd, made.content.unwrap().keys), (was_raw, Some((3, minor)), 2));
            let file = etcd.directory.path().join("imported");
            std::fs::write(&file, bytes_of(&converted[0])).unwrap();
            assert_eq!(Etcd::restore(programs, &file).await.contents().await, etcd.contents().await);
        }
        let directory = Files::from([("data/member/snap/db".into(), raw), ("data/member/wal/0.wal".into(), vec![1])]);
        assert_eq!(import(&directory).unwrap().name, "data/member/snap/db");
    });
}

#[test]
fn a_file_is_wound_back_as_far_as_its_history_goes() {
    let (snapshot, last) = sample();
    let to = |revision| import_within(&alone(&snapshot), Some(revision), ROOM);
    assert_eq!(revision_of(&to(last - 1).unwrap()), last - 1);
    refused(to(last + 1), &format!("the last that can be reached is {last}"));
    let compacted = bytes_of(&to(last).unwrap());
    refused(import_within(&alone(&compacted), Some(last - 1), ROOM), "no longer holds");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let (snapshot, _) = sample();
    let (packed, raw) = (gzip(&snapshot), &snapshot[..snapshot.len() - 32]);
    let mut archive = [&[0; 512][..], &snapshot].concat();
    archive[257..262].copy_from_slice(b"ustar");
    let mut pageless = raw.to_vec();
    pageless[8192..].fill(0);
    for (bytes, cause) in [
        (&[][..], "it is empty"),
        (&gzip(&[]), "it is empty"),
        (b"secret, and no database", "not an etcd snapshot"),
        (&flipped(&snapshot), "its checksum does not match"),
        (&gzip(&flipped(&snapshot)), "its checksum does not match"),
        (&snapshot[..snapshot.len() - 5], "cut short"),
        (&raw[..raw.len() - 4096], "cut short"),
        (&packed[..packed.len() - 5], "cut short"),
        (&[&packed[..packed.len() - 8], &[0; 8]].concat(), "does not decompress"),
        (&pageless, "a page of its database is not valid"),
        (&gzip(&archive), "a tar archive"),
        (&gzip(&delta(&puts(1..=2), &(1..=2))), "name the folder"),
        (b"\xfd7zXZ\0\0\0", "compressed with xz"),
    ] {
        refused(import(&alone(bytes)), cause);
    }
}

#[test]
fn unpacking_stops_when_the_room_is_used_up() {
    let (snapshot, last) = sample();
    let room = 4 * snapshot.len() as u64;
    import_within(&alone(&snapshot), None, room).unwrap();
    let endless = |head: &[u8], filler| zstd::bulk::compress(&[head, &vec![filler; 8 << 20]].concat(), 1).unwrap();
    refused(import_within(&alone(&endless(&snapshot, 0)), None, room), "too large for the room");
    let mut chain = gardener(&snapshot, last, &[], &[]);
    chain.insert(format!("v2/{}", delta_name(&(last + 1..=last + 1))), endless(b"[{", b' '));
    refused(import_within(&chain, None, room), "too large for the room");
}

#[test]
fn of_kops_backups_the_newest_whole_one_is_taken() {
    let (snapshot, last) = sample();
    let older = bytes_of(&import_within(&alone(&snapshot), Some(last - 1), ROOM).unwrap());
    let mut files = Files::from_iter(kops("main/", 1, &older).into_iter().chain(kops("main/", 2, &snapshot)));
    let taken = |files: &Files| import(files).map(|it| (it.kind, revision_of(&it), it.passed_over.join("; "))).unwrap();
    assert_eq!(taken(&files), (Kind::Kops, last, String::new()));

    let [data, mark] =
        ["etcd.backup.gz", "_etcd_backup.meta"].map(|it| format!("main/2026-03-02T10:00:00Z-000001/{it}"));
    let without = |name: &str| Files::from_iter(files.clone().into_iter().filter(|(other, _)| other != name));
    for missing in [&data, &mark] {
        assert_eq!(taken(&without(missing)), (Kind::Kops, last - 1, missing.replace("01/", "01/ lacks ")));
    }
    assert_eq!(taken(&Files::from([("etcd.backup.gz".into(), gzip(&snapshot))])).1, last);
    files.insert(data.clone(), gzip(&flipped(&snapshot)));
    let why = format!("cannot use {data}: it is damaged: its checksum does not match");
    assert_eq!(taken(&files), (Kind::Kops, last - 1, why));

    // What cannot be read now may be sound, so nothing older stands in for it.
    files.insert(data.clone(), UNREADABLE.into());
    refused(import(&files), &format!("cannot use {data}: cannot read it: permission denied"));
    refused(import(&kops("", 1, b"secret")), "none of its backups can be used");
}

#[test]
fn a_folder_of_several_clusters_or_of_none_is_refused_with_what_it_holds() {
    let (snapshot, last) = sample();
    let mut files = kops("etcd/main/", 1, &snapshot);
    files.extend(kops("etcd/events/", 2, &snapshot));
    refused(import(&files), "name one of these in it: etcd/events/, etcd/main/");
    let flat = ["main", "events"].map(|cluster| (format!("{cluster}/etcd.backup.gz"), gzip(&snapshot)));
    refused(import(&flat.into()), "name one of these in it: events/, main/");
    let chains = ["a", "b"].map(|shoot| (format!("{shoot}/etcd-main/v2/{}", full_name(last)), snapshot.clone()));
    refused(import(&chains.into()), "name one of these in it: a/etcd-main/, b/etcd-main/");
    refused(import(&(0..10).map(|it| (format!("{it}.db"), vec![1])).collect()), "6.db, 7.db, and 2 more");
    refused(import(&Files::new()), "an empty folder");
    assert_eq!(import(&Files::from([("only.db".into(), snapshot)])).unwrap().kind, Kind::File);
}
