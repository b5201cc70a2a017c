//! What a restore relies on, with a real etcd.

use std::fs::{self, File};
use std::process::Command;

use berth_backup::segment::{Event, KeyValue, Revision, Writer};
use berth_backup::{History, Options, inspect, snapshot};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions, GetOptions, PutOptions, WatchOptions};

use crate::etcd::{Etcd, Recorder, eventually, snapshot_tool, with_each_etcd};
use crate::support::{at, epoch, fold, save};

const BUMP: i64 = 1_000_000_000;

#[test]
fn a_bump_cancels_old_watches_and_outlives_a_restart_and_the_next_fold() {
    with_each_etcd(async |programs| {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut source) = (|name| directory.path().join(name), Etcd::new(programs).await);
        // For each member in the file, 3.4's restore deletes the user's key of that name.
        let member = source.client.member_list().await.unwrap().members()[0].id();
        source.put(&format!("{member:x}"), "a key like any other").await;
        let base = source.snapshot(path("base")).await;
        let mut recorder = Recorder::new(&mut source).await;
        source.put("a", "old").await;
        source.put("a", "new").await;
        source.put("b", "gone").await;
        source.client.delete("b", None).await.unwrap();
        let last = recorder.catch_up(&mut source).await;
        let (_, contents) = source.contents().await;

        let log = [save(directory.path(), recorder.segment(3..=last))];
        let folded = fold(&base, &log, &path("bumped"), Options { history: History::Bump(BUMP), ..Options::default() });
        assert_eq!(folded.map(|folded| (folded.revision, folded.compacted, folded.keys)).unwrap(), (last, BUMP, 2));
        assert_eq!(inspect(&File::open(path("bumped")).unwrap()).unwrap().revision, BUMP);

        let mut bumped = Etcd::restore(programs, &path("bumped")).await.restart().await;
        assert_eq!(bumped.contents().await, (BUMP, contents));
        for start in [2, last + 1, BUMP - 1] {
            let options = WatchOptions::new().with_all_keys().with_start_revision(start);
            let mut watch = bumped.client.watch("", Some(options)).await.unwrap();
            let next = async || watch.message().await.unwrap().filter(|answer| answer.canceled());
            assert_eq!(eventually("the watch to be cancelled", next).await.compact_revision(), BUMP);
        }

        // No key has the revision of this snapshot.
        let base = bumped.snapshot(path("base")).await;
        let mut recorder = Recorder::new(&mut bumped).await;
        assert_eq!(bumped.put("c", "later").await, BUMP + 1);
        recorder.catch_up(&mut bumped).await;
        let log = [save(directory.path(), recorder.segment(BUMP + 1..=BUMP + 1))];
        assert_eq!(fold(&base, &log, &path("again"), Options::default()).unwrap().snapshot_revision, BUMP);
        let mut again = Etcd::restore(programs, &path("again")).await;
        assert_eq!(again.contents().await, bumped.contents().await);
        assert_eq!(again.client.hash_kv(0).await.unwrap().hash(), bumped.client.hash_kv(0).await.unwrap().hash());
    });
}

#[test]
fn leases_live_on_and_expire_and_alarms_can_be_left_behind() {
    with_each_etcd(async |programs| {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut source) = (|name| directory.path().join(name), Etcd::new(programs).await);
        let old = source.client.lease_grant(500, None).await.unwrap().id();
        let mut alarm = AlarmOptions::new();
        alarm.with_member(source.client.member_list().await.unwrap().members()[0].id());
        source.client.alarm(AlarmAction::Activate, AlarmType::Nospace, Some(alarm.clone())).await.unwrap();
        let base = source.snapshot(path("base")).await;
        source.client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(alarm)).await.unwrap();

        let mut recorder = Recorder::new(&mut source).await;
        let mut leases = vec![("old", old)];
        for key in ["short", "unknown", "revoked"] {
            leases.push((key, source.client.lease_grant(900, None).await.unwrap().id()));
        }
        for (key, id) in &leases {
            source.client.put(*key, "", Some(PutOptions::new().with_lease(*id))).await.unwrap();
        }
        source.client.lease_revoke(leases[3].1).await.unwrap();
        // Said to be short, so that it cannot expire at the source however slow the test is.
        recorder.leases.extend([(leases[1].1, 1), (leases[3].1, 900)]);
        let last = recorder.catch_up(&mut source).await;
        let log = [save(directory.path(), recorder.segment(2..=last))];

        fold(&base, &log, &path("alarmed"), Options::default()).unwrap();
        let refusal = Etcd::restore(programs, &path("alarmed")).await.client.put("a", "", None).await.unwrap_err();
        assert!(refusal.to_string().contains("database space exceeded"), "{refusal}");

        let folded = fold(&base, &log, &path("clear"), Options { drop_alarms: true, ..Options::default() }).unwrap();
        assert_eq!(folded.keys, 3);
        let mut restored = Etcd::restore(programs, &path("clear")).await;
        let is_gone = async || restored.client.get("short", None).await.unwrap().kvs().is_empty().then_some(());
        eventually("the short lease to expire", is_gone).await;
        assert_eq!(restored.put("a", "").await, last + 2);
        let mut granted = Vec::new();
        for (_, id) in leases {
            granted.push(restored.client.lease_time_to_live(id, None).await.unwrap().granted_ttl());
        }
        assert_eq!(granted, [500, 0, 60, 0]);
    });
}

#[test]
fn users_and_roles_are_those_of_the_snapshot() {
    with_each_etcd(async |programs| {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut source) = (|name| directory.path().join(name), Etcd::new(programs).await);
        source.client.user_add("root", "password", None).await.unwrap();
        source.client.role_add("root").await.unwrap();
        source.client.user_grant_role("root", "root").await.unwrap();
        source.client.auth_enable().await.unwrap();
        source.log_in("root", "password").await;
        let base = source.snapshot(path("base")).await;
        let mut recorder = Recorder::new(&mut source).await;
        source.put("a", "guarded").await;
        recorder.catch_up(&mut source).await;

        fold(&base, &[save(directory.path(), recorder.segment(2..=2))], &path("folded"), Options::default()).unwrap();
        assert!(inspect(&File::open(path("folded")).unwrap()).unwrap().has_auth);
        let mut restored = Etcd::restore(programs, &path("folded")).await;
        assert!(restored.client.get("a", None).await.unwrap_err().to_string().contains("user name is empty"));
        restored.log_in("root", "password").await;
        assert_eq!(restored.contents().await, source.contents().await);
    });
}

#[test]
fn stock_tools_restore_a_stored_snapshot_and_a_members_own_file_becomes_one() {
    with_each_etcd(async |programs| {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut source) = (|name| directory.path().join(name), Etcd::new(programs).await);
        source.put("a", "kept").await;
        source.put("b", "gone").await;
        let earlier = source.client.status().await.unwrap().raft_applied_index();
        source.client.delete("b", None).await.unwrap();
        source.client.compact(4, Some(CompactionOptions::new().with_physical())).await.unwrap();
        let contents = source.contents().await;

        fs::write(path("stored.zst"), source.stored_snapshot().await.0).unwrap();
        assert!(Command::new("zstd").args(["-d", "-q"]).arg(path("stored.zst")).status().unwrap().success());
        assert_eq!(Etcd::restore(programs, &path("stored")).await.contents().await, contents);

        // The snapshot made etcd flush, and it is idle since.
        let database = source.directory.path().join("data/member/snap/db");
        let seen = inspect(&File::open(&database).unwrap()).unwrap();
        assert_eq!((seen.revision, seen.compacted, seen.has_auth, seen.is_foldable()), (4, 4, false, true));
        let applied = source.client.status().await.unwrap().raft_applied_index();
        assert!((earlier + 1..=applied).contains(&seen.consistent_index.unwrap()), "{seen:?}, {earlier}, {applied}");

        snapshot::from_database(&File::open(&database).unwrap(), File::create(path("own")).unwrap()).unwrap();
        fold(&database, &[], &path("folded"), Options::default()).unwrap();
        for file in [path("own"), path("folded")] {
            snapshot::import(File::open(&file).unwrap(), std::io::sink()).unwrap();
            assert_eq!(Etcd::restore(programs, &file).await.contents().await, contents);
        }
    });
}

/// Two of these values fill a leaf, and a branch has about 120 children, so there are three levels of branches.
#[test]
fn etcd_can_take_a_deep_tree_apart() {
    const KEYS: i64 = 10_000;
    const LAST: i64 = 3 * KEYS + 1;
    let directory = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(Vec::new(), epoch(1)).unwrap();
    for number in 2..=LAST {
        // Long, so that the index of keys goes to its temporary file.
        let (key, version) = (format!("{:0400}", (number - 2) % KEYS), (number - 2) / KEYS + 1);
        let (key, value, create_revision) = (key.as_bytes(), &[number as u8; 1000], (number - 2) % KEYS + 2);
        let put = KeyValue { key, value, create_revision, mod_revision: number, version, lease: 0 };
        writer.push(Revision { number, time: at(0), term: 2 }, [Event::Put(put)]).unwrap();
    }
    let (path, log) = (|name| directory.path().join(name), [save(directory.path(), writer.finish().unwrap())]);

    with_each_etcd(async |programs| {
        let base = Etcd::new(programs).await.snapshot(path("base")).await;
        let whole = fold(&base, &log, &path("whole"), Options::default()).unwrap();
        assert!(whole.size / 4096 > 122 * 122 && whole.keys == KEYS as u64, "{whole:?}");
        let mut etcd = Etcd::restore(programs, &path("whole")).await;
        let count = GetOptions::new().with_all_keys().with_count_only().with_revision(KEYS);
        assert_eq!(etcd.client.get("", Some(count)).await.unwrap().count(), KEYS - 1);
        etcd.client.compact(LAST - 1, Some(CompactionOptions::new().with_physical())).await.unwrap();
        snapshot_tool(programs, "status", &etcd.snapshot(path("compacted by etcd")).await, &[]);

        let options = Options { history: History::CompactAt(LAST - 1), ..Options::default() };
        assert!(fold(&path("whole"), &[], &path("compacted"), options).unwrap().size < whole.size * 35 / 100);
        let mut compacted = Etcd::restore(programs, &path("compacted")).await;
        assert_eq!(compacted.client.hash_kv(0).await.unwrap().hash(), etcd.client.hash_kv(0).await.unwrap().hash());
    });
}
