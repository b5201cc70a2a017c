//! Mutates the samples for every reader. None may panic, hang, accept a changed file, or tell what a key holds.
//!
//! `BERTH_BACKUP_FUZZ=N` runs N rounds of each, and `BERTH_BACKUP_FUZZ_FROM` is the first round's seed.

use std::fs::{self, File};
use std::io::sink;
use std::panic::{AssertUnwindSafe, catch_unwind};

use aws_lc_rs::digest::{SHA256, digest};
use berth_backup::merge::{self, Merger};
use berth_backup::{Catalog, History, Manifest, Name, Options, Proof, inspect, retention, segment, snapshot};
use fastrand::Rng;

use crate::support::{Samples, at, fold, knob, scratch, told};

/// `round` says whether the reader took its input. Where `may_pass`, some must, or the mutants never got far.
pub fn fuzz<E: std::error::Error>(may_pass: bool, mut round: impl FnMut(&mut Rng) -> Result<(), E>) {
    let (first, rounds, mut passed) = (knob("BERTH_BACKUP_FUZZ_FROM", 0), knob("BERTH_BACKUP_FUZZ", 1500), 0);
    for seed in first..first + rounds {
        match catch_unwind(AssertUnwindSafe(|| round(&mut Rng::with_seed(seed)))) {
            Ok(Ok(())) => passed += 1,
            Ok(Err(error)) => assert!(!format!("{} {error:?}", told(&error)).contains("secret"), "seed {seed}"),
            Err(_) => panic!("seed {seed}"),
        }
    }
    println!("{passed} of {rounds} mutants passed");
    assert!(passed < rounds && (passed > 0) == may_pass);
}

/// Half of the changes fall near the start of a `stride`, where a page has its structure.
pub fn mutate(original: &[u8], stride: usize, random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    while bytes == original || !bytes.is_empty() && random.bool() {
        let (anywhere, source) = (random.usize(..bytes.len()), random.usize(..original.len()));
        let at = if random.bool() { anywhere } else { (anywhere / stride * stride + random.usize(..80)) % bytes.len() };
        let number =
            [0, 1, 2, 3, random.u64(..16), 0xffff, u32::MAX.into(), u64::MAX >> 1, u64::MAX][random.usize(..9)];
        let patch = match random.u8(..20) {
            0 => {
                bytes.truncate(at);
                continue;
            }
            1 => {
                bytes.insert(at, random.u8(..));
                continue;
            }
            2..5 => original[source..].iter().copied().take(random.usize(1..100)).collect(),
            5..12 => number.to_le_bytes()[..1 << random.u8(..4)].to_vec(),
            _ => vec![bytes[at] ^ 1 << random.u8(..8)],
        };
        bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
    }
    bytes
}

fn options(random: &mut Rng) -> Options {
    let history = [History::Keep, History::CompactAt(50), History::Bump(1000)][random.usize(..3)];
    Options { until: random.bool().then(|| random.i64(55..65)), history, drop_alarms: random.bool() }
}

#[test]
fn stored_objects_are_never_taken_when_changed() {
    let samples = Samples::open();
    let ((name, path), proof) = (samples.segment(), &samples.catalog.proofs()[0]);
    let (log, blob, plain) = (fs::read(path).unwrap(), samples.blob(), samples.snapshot());
    let (manifest, note) = (samples.manifest.to_bytes(), Samples::read(proof));
    fuzz(false, |random| match random.u8(..5) {
        0 => segment::check(&mutate(&log, 4096, random)[..], &name).map(drop),
        1 => snapshot::decode(&mutate(&blob, 4096, random)[..], &samples.manifest.digest, sink()),
        2 => snapshot::import(&mutate(&plain, 4096, random)[..], sink()).map(drop),
        3 => Manifest::parse(&mutate(&manifest, 80, random), &samples.manifest.snapshot).map(drop),
        _ => Proof::parse(&mutate(&note, 80, random), proof).map(drop),
    });
}

/// A member's database has no checksum that would stop a mutant early.
#[test]
fn any_database_folds_into_a_sound_file_or_is_refused() {
    let (samples, directory) = (Samples::open(), scratch());
    let (plain, [base, out, again]) =
        (samples.snapshot(), ["base", "out", "again"].map(|name| directory.path().join(name)));
    fuzz::<berth_backup::Error>(true, |random| {
        fs::write(&base, mutate(&plain[..plain.len() - 32], 4096, random)).unwrap();
        let _ = inspect(&File::open(&base).unwrap());
        let _ = snapshot::from_database(&File::open(&base).unwrap(), sink());
        let folded = fold(&base, &[samples.segment()], &out, options(random))?;
        assert!(folded.size < 4 * plain.len() as u64);
        assert_eq!(fold(&out, &[], &again, Options::default()).unwrap().keys, folded.keys);
        Ok(())
    });
}

/// The records change, and are then compressed and signed as a writer would.
#[test]
fn any_records_fold_and_merge_or_are_refused() {
    let (samples, directory) = (Samples::open(), scratch());
    let ((name, path), [base, log, out]) =
        (samples.segment(), ["base", "log", "out"].map(|name| directory.path().join(name)));
    let stored = fs::read(path).unwrap();
    let records = zstd::decode_all(&stored[12..stored.len() - 32]).unwrap();
    fs::write(&base, samples.snapshot()).unwrap();
    fuzz::<berth_backup::Error>(true, |random| {
        // Most of the sample is one large value, which has no structure to break.
        let (head, tail) = records.split_at(if random.bool() { 0 } else { records.len() - 300 });
        let changed = [head, &mutate(tail, 1 << 20, random)].concat();
        let mut bytes = [&stored[..12], &zstd::bulk::compress(&changed, 1).unwrap()].concat();
        bytes.extend(digest(&SHA256, &bytes).as_ref());
        fs::write(&log, &bytes).unwrap();
        let merged = Merger::new(Vec::new(), name.epoch.clone())?.add(&bytes[..], &name).and_then(Merger::finish);
        let folded = fold(&base, &[(name.clone(), log.clone())], &out, Options { until: None, ..options(random) });
        assert_eq!(merged.is_ok(), folded.is_ok());
        let (name, bytes) = merged?;
        segment::check(&bytes[..], &name).unwrap();
        fold(&out, &[], &out, Options::default()).unwrap();
        Ok(())
    });
}

#[test]
fn any_listing_can_be_planned_with() {
    let samples = Samples::open();
    let (snapshot, proof) = (&samples.manifest.snapshot, &samples.catalog.proofs()[0]);
    let good = [snapshot.blob(), snapshot.manifest(), Name::Segment(samples.segment().0), Name::Proof(proof.clone())];
    fuzz(true, |random| {
        let mut names = Vec::from(good.each_ref().map(Name::to_string));
        for _ in 0..8 {
            let mut name = names[random.usize(..names.len())].clone().into_bytes();
            let at = random.usize(..name.len());
            name[at] = random.digit(10) as u8;
            names.push(String::from_utf8(name).unwrap());
        }
        names.push(String::from_utf8_lossy(&mutate(names[random.usize(..4)].as_bytes(), 40, random)).into());
        let catalog = Catalog::new(names.iter().map(|name| (name, [0, 1, 99, u64::MAX][random.usize(..4)])));
        let now = at(random.i64(0..1 << 24));
        let deleted = retention::plan(&catalog, &retention::Policy::default(), now);
        assert!(deleted.iter().all(|name| names.contains(&name.to_string())));
        merge::plan(&catalog, &merge::Policy::default(), now);
        catalog.resume(&snapshot.epoch);
        let by_time = catalog.to_time(at(random.i64(50..70)), now, |name| Ok(name.first));
        let chains = [by_time, catalog.to_revision(random.i64(..)), catalog.newest()];
        chains.iter().flatten().for_each(|chain| assert!(chain.space_needed(1) > 0));
        chains[2].as_ref().map(drop).map_err(|_| berth_backup::Error::Invalid("nothing is restorable"))
    });
}
