//! The check of a stopped member's data, on what real etcd wrote.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use berth_core::config::Filesystem;
use berth_core::observe::Data;
use berth_core::step::{Done, HostStep};

use crate::member::{Member, SERIES, put};
use crate::rig::{OWNER, run, text};

impl Member {
    /// Where the largest frame of the first file starts and ends.
    fn largest_frame(&self) -> (u64, u64) {
        let (file, mut header, mut start) = (File::open(&self.logs()[0]).unwrap(), [0; 8], 0);
        let frames = std::iter::from_fn(|| {
            file.read_exact_at(&mut header, start).unwrap();
            let length = u64::from_le_bytes(header) << 8 >> 8;
            let frame = (start, start + 8 + length.next_multiple_of(8));
            start = frame.1;
            (length > 0).then_some(frame)
        });
        frames.max_by_key(|(start, end)| end - start).unwrap()
    }

    async fn check(&self) -> Done {
        self.rig.step(HostStep::CheckData { version: self.version }).await
    }

    /// The verdict after `harm`, which is then undone.
    async fn verdict(&self, harm: impl FnOnce()) -> String {
        let (data, saved) = (self.rig.on_volume("data"), self.rig.on_volume("saved"));
        run("cp", &["-a", text(&data), text(&saved)]);
        harm();
        fs::write(self.rig.on_volume("unclean"), "").unwrap();
        let done = self.check().await;
        assert_eq!(self.rig.mounted(&self.volume).await.unclean, done != Done::Plain);
        if done == Done::Plain {
            drop(self.serve());
        }
        fs::remove_dir_all(&data).unwrap();
        fs::rename(saved, data).unwrap();
        if let Done::Damaged(what) = done { what } else { "sound, and etcd agrees".into() }
    }

    async fn expect(&self, words: &str, harm: impl FnOnce()) {
        let verdict = self.verdict(harm).await;
        assert!(verdict.contains(words), "etcd {}: expected {words:?}, but: {verdict}", self.version);
    }
}

fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

fn cut(path: &Path, length: u64) {
    File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

#[tokio::test]
async fn a_power_loss_under_load_is_not_damage() {
    for series in SERIES {
        let member = Member::new(series).await;
        for round in 1..=4 {
            let etcd = member.serve();
            std::thread::scope(|scope| {
                for writer in 0..3 {
                    scope.spawn(move || while put(writer, 20_000) {});
                }
                assert!((0..7 * round).all(|key| put(key, 100)));
                member.rig.cut_power();
                drop(etcd);
            });
            member.rig.unmount(&member.volume).await;
            member.rig.mount(&member.volume, Filesystem::Ext4).await;
            assert_eq!(member.rig.mounted(&member.volume).await.data, Data::Wal);
            assert_eq!(member.check().await, Done::Plain, "etcd {series}, round {round}");
        }
        let owned = fs::metadata(member.database()).unwrap();
        assert_eq!((owned.uid(), owned.gid()), (OWNER.uid, OWNER.gid));
    }
}

#[tokio::test]
async fn sectors_lost_from_the_last_write_are_not_damage() {
    for series in SERIES {
        let member = Member::with_history(series, 20_000).await;
        let (log, (start, end)) = (&member.logs()[0], member.largest_frame());
        let sector = (start + 8).next_multiple_of(512);
        let zero = |from: u64, to: u64| overwrite(log, from, &vec![0; (to - from) as usize]);
        member.expect("sound", || zero(sector + 4096, end + 4096)).await;
        // Disks reorder writes, so later sectors may arrive without the earlier ones.
        member.expect("sound", || zero(sector + 512, sector + 1024)).await;
        member.expect("sound", || zero(start, sector)).await;
    }
}

#[tokio::test]
async fn harm_to_what_was_synced_is_damage() {
    for series in SERIES {
        let member = Member::with_history(series, 20_000).await;
        let (log, database, (last, _)) = (&member.logs()[0], &member.database(), member.largest_frame());
        member.expect("wrong checksum", || overwrite(log, last + 5000, b"?")).await;
        member.expect("has lost records", || overwrite(log, 40_960, &[0; 4096])).await;
        member.expect("was applied", || cut(log, 40_960)).await;
        member.expect("is empty", || cut(log, 0)).await;
        member.expect("has no files", || fs::remove_file(log).unwrap()).await;

        member.expect("database is missing", || fs::remove_file(database).unwrap()).await;
        member.expect("database is broken", || overwrite(database, 0, &[0; 8192])).await;
        member.expect("database is broken", || cut(database, 16_384)).await;
        let pages = fs::read(database).unwrap();
        let value = pages.chunks(4096).position(|page| page[8] == 2 && page.ends_with(&[0]) && page[2000] != 0);
        member.expect("database is broken", || overwrite(database, value.unwrap() as u64 * 4096, &[0; 40_960])).await;

        // With no tool, the database is left to etcd.
        fs::remove_dir_all(member.rig.on_volume("bin")).unwrap();
        member.expect("sound", || {}).await;
    }
}

#[tokio::test]
async fn a_young_member_needs_no_database() {
    let member = Member::new("3.5").await;
    assert_eq!(member.check().await, Done::Plain);
    drop(member.serve());
    member.expect("sound", || fs::remove_file(member.database()).unwrap()).await;
}

#[tokio::test]
async fn the_chain_runs_through_every_file() {
    let member = Member::new("3.5").await;
    let etcd = member.serve();
    while member.logs().len() < 2 {
        assert!(put(1, 1_400_000));
    }
    assert!((0..60).all(|key| put(key, 4)));
    drop(etcd);
    assert_eq!(member.check().await, Done::Plain);

    let first = &member.logs()[0];
    overwrite(first, fs::metadata(first).unwrap().len() - 100_000, &[0; 100_000]);
    assert!(matches!(member.check().await, Done::Damaged(_)));
    // etcd purges the files from before its last snapshot.
    fs::remove_file(first).unwrap();
    assert_eq!(member.check().await, Done::Plain);
    drop(member.serve());
}
