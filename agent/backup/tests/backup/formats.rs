//! The stored formats: their samples, and what is said of bad input.

use std::fs;
use std::io::{self, Read, sink};
use std::ops::ControlFlow;

use berth_backup::merge::Merger;
use berth_backup::segment::{self, Event, Reader, Record, Revision, Writer};
use berth_backup::{
    Comparison, Epoch, Error, History, Manifest, Name, Options, Proof, ProofName, SnapshotName, snapshot,
};
use proptest::prelude::*;

use crate::support::{Samples, at, epoch, fold, save, scratch, segment, told};

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1;
    bytes
}

#[test]
fn the_samples_still_open_and_fold() {
    let (samples, directory) = (Samples::open(), scratch());
    assert_eq!(samples.catalog.foreign(), [""; 0]);
    let Manifest { cluster, etcd_version, snapshot, .. } = &samples.manifest;
    assert_eq!((cluster.as_str(), etcd_version.as_str(), snapshot.lower, snapshot.upper), ("prod", "3.5.16", 60, 62));
    let proof = samples.catalog.proven().unwrap();
    let note = Proof::parse(&Samples::read(proof), proof).unwrap();
    assert_eq!((note.name.revision, note.took_ms, note.comparison), (64, 1500, Comparison::Hash));

    let (name, path) = samples.segment();
    let (mut reader, mut records) = (Reader::new(fs::File::open(&path).unwrap(), &name).unwrap(), Vec::new());
    while let Some(record) = reader.read().unwrap() {
        let text = String::from_utf8_lossy;
        records.push(match record {
            Record::Revision(Revision { number, time, term }) => format!("{number} at {time} in {term}"),
            Record::Event { event: Event::Put(put), .. } => format!("put {} under {}", text(put.key), put.lease),
            Record::Event { event: Event::Delete { key }, .. } => format!("delete {}", text(key)),
            Record::Lease { id, ttl } => format!("lease {id} for {ttl}"),
        });
    }
    let expected = [
        ["61 at 2026-01-05T00:01:01Z in 2", "put secret-large under 0"].as_slice(),
        &["62 at 2026-01-05T00:01:02Z in 2", "put secret-leased under 7", "lease 7 for 300"],
        &["63 at 2026-01-05T00:01:03Z in 2", "delete secret-10", "delete secret-11"],
        &["64 at 2026-01-05T00:01:04Z in 2", "put secret-0 under 0"],
    ];
    assert_eq!(records, expected.concat());

    let (base, out) = (directory.path().join("base"), directory.path().join("out"));
    fs::write(&base, samples.snapshot()).unwrap();
    let folded = fold(&base, &[(name, path)], &out, Options::default()).unwrap();
    assert_eq!((folded.snapshot_revision, folded.revision, folded.compacted, folded.keys), (61, 64, 20, 40));
    assert_eq!((folded.time, folded.term), (Some(at(64)), Some(2)));
    assert_eq!(snapshot::import(fs::File::open(out).unwrap(), sink()).unwrap(), folded.size);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn names_round_trip(number: u64, token: String, lower in 1..i64::MAX - 9, nanoseconds in 0..1_i128 << 66) {
        let time = jiff::Timestamp::from_nanosecond(nanoseconds).unwrap();
        let snapshot = SnapshotName::new(Epoch { number, token }, lower, lower + 8, time);
        for name in [snapshot.blob(), snapshot.manifest(), Name::Proof(ProofName::new(snapshot, lower, time))] {
            prop_assert_eq!(name.to_string().matches('/').count(), 2);
            prop_assert_eq!(Name::parse(&name.to_string()), Some(name));
        }
    }

    #[test]
    fn a_snapshot_may_arrive_in_any_pieces(sizes in prop::collection::vec(prop_oneof![0..70_usize, 0..9000_usize], 0..30)) {
        let (plain, mut encoder, mut stored) = (Samples::open().snapshot(), snapshot::Encoder::new().unwrap(), Vec::new());
        // The small pieces come last, where the trailer is.
        let mut cuts = Vec::from_iter(sizes.iter().scan(plain.len(), |end, size| { *end = end.saturating_sub(*size); Some(*end) }));
        cuts.extend([0, plain.len()]);
        cuts.sort_unstable();
        cuts.windows(2).for_each(|cut| stored.extend(encoder.push(&plain[cut[0]..cut[1]]).unwrap()));
        let (rest, digest) = encoder.finish().unwrap();
        let mut decoded = Vec::new();
        snapshot::decode(stored.chain(&rest[..]), &digest, &mut decoded).unwrap();
        prop_assert!(decoded == plain);
    }
}

#[test]
fn a_name_that_berth_would_not_print_is_foreign() {
    let good = segment(5..=7).0.to_string();
    assert_eq!(
        good,
        "000001-0a1b/log/0000000000000000005-0000000000000000007-20260105T000005.000Z-20260105T000007.000Z-72.seg"
    );
    assert!(Name::parse(&good).is_some());
    let changes = [
        ("000001", "1"),
        ("0a1b", "0_611b"),
        ("/log/", "/log/old/"),
        (".seg", ".seg.bak"),
        ("0000000000000000005", "+000000000000000005"),
        ("0000000000000000005", "0000000000000000008"),
        ("0000000000000000005", "0000000000000000000"),
        ("0000000000000000007", "9223372036854775807"),
        ("20260105T000005", "20260105T000009"),
        ("20260105T000005", "20261305T000005"),
        ("T000007.000Z", "T000007Z"),
        ("-72", "-072"),
    ];
    for (from, to) in changes {
        assert_eq!(Name::parse(&good.replacen(from, to, 1)), None, "{from} as {to}");
    }
}

#[test]
fn what_is_wrong_with_a_snapshot_is_told_apart() {
    let samples = Samples::open();
    let (plain, stored) = (samples.snapshot(), samples.blob());
    let (cut, wrong) = ("it is cut short", "it is damaged: its checksum does not match");
    let cases = [
        (vec![], "it is empty"),
        (b"hello".to_vec(), "it is not an etcd snapshot"),
        (vec![0; 100_000], "it is not an etcd snapshot"),
        (plain[..40].to_vec(), cut),
        (plain[..plain.len() / 2].to_vec(), cut),
        (plain[..4096 * 3 + 32].to_vec(), cut),
        (plain[..plain.len() - 1].to_vec(), cut),
        (plain[..plain.len() - 32].to_vec(), "it lacks the checksum that ends a snapshot"),
        (flipped(&plain, 17), "it is damaged: its first page is not valid"),
        (flipped(&plain, 60), "it is damaged: its first page is not valid"),
        (flipped(&plain, plain.len() / 2), wrong),
        (flipped(&plain, plain.len() - 1), wrong),
        ([&plain[..], b"\n"].concat(), wrong),
    ];
    for (bytes, expected) in cases {
        let mut encoder = snapshot::Encoder::new().unwrap();
        let streamed = encoder.push(&bytes).and_then(|_| encoder.finish()).unwrap_err();
        let imported = snapshot::import(&bytes[..], sink()).unwrap_err();
        let unpacked = snapshot::import(&zstd::encode_all(&bytes[..], 1).unwrap()[..], sink()).unwrap_err();
        for error in [streamed, imported, unpacked] {
            assert!(error.is_damage() && error.to_string().starts_with(expected), "{error}, not {expected}");
        }
    }

    let decode = |bytes: &[u8]| snapshot::decode(bytes, &samples.manifest.digest, sink()).unwrap_err().to_string();
    assert_eq!(decode(&stored[..stored.len() / 2]), cut);
    assert!(decode(&flipped(&stored, stored.len() / 2)).starts_with("it is damaged"));
    let another = zstd::encode_all(&plain[..], 9).unwrap();
    assert_eq!(decode(&another), "it is damaged: it is not the snapshot that its manifest describes");
    assert_eq!(snapshot::import(&another[..], sink()).unwrap(), plain.len() as u64);
}

#[test]
fn a_download_that_fails_is_no_damage() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
    let (samples, (name, bytes)) = (Samples::open(), segment(2..=90));
    for size in [0, 100] {
        let snapshot = snapshot::decode(samples.blob()[..size].chain(Broken), &samples.manifest.digest, sink());
        assert!(matches!(snapshot, Err(Error::Io { .. })), "{snapshot:?}");
        assert!(matches!(segment::check(bytes[..size].chain(Broken), &name), Err(Error::Io { .. })));
    }
}

#[test]
fn no_byte_of_a_segment_or_a_document_can_change_or_go_missing() {
    let (samples, (name, bytes)) = (Samples::open(), segment(2..=9));
    for at in 0..bytes.len() {
        assert!(segment::check(&flipped(&bytes, at)[..], &name).is_err(), "byte {at}");
        assert!(matches!(segment::check(&bytes[..at], &name), Err(Error::Truncated | Error::Empty)), "cut at {at}");
    }
    assert!(segment::check(&[&bytes[..], &[0]].concat()[..], &name).unwrap_err().is_damage());

    let (manifest, proof) = (samples.manifest.to_bytes(), &samples.catalog.proofs()[0]);
    assert_eq!(Manifest::parse(&manifest, &samples.manifest.snapshot).unwrap(), samples.manifest);
    for at in 0..manifest.len() {
        assert!(Manifest::parse(&flipped(&manifest, at), &samples.manifest.snapshot).is_err(), "byte {at}");
        assert!(Manifest::parse(&manifest[..at], &samples.manifest.snapshot).unwrap_err().is_damage(), "cut at {at}");
    }
    let note = Samples::read(proof);
    (0..note.len()).for_each(|at| assert!(Proof::parse(&flipped(&note, at), proof).is_err(), "byte {at}"));
}

#[test]
fn an_object_under_another_name_is_refused() {
    let (samples, (name, bytes)) = (Samples::open(), segment(5..=9));
    let mut other_epoch = name.clone();
    other_epoch.epoch = epoch(2);
    for other in [segment(4..=9).0, segment(6..=9).0, segment(5..=8).0, segment(5..=10).0, other_epoch] {
        assert!(told(&segment::check(&bytes[..], &other).unwrap_err()).ends_with("than its name says"), "{other}");
    }
    let other = SnapshotName::new(epoch(1), 60, 63, samples.manifest.snapshot.time);
    assert!(Manifest::parse(&samples.manifest.to_bytes(), &other).unwrap_err().is_damage());
}

#[test]
fn a_later_format_is_not_taken_for_damage() {
    let (samples, (name, mut bytes)) = (Samples::open(), segment(2..=3));
    bytes[8] = 2;
    let errors = [
        segment::check(&bytes[..], &name).unwrap_err(),
        Manifest::parse(br#"{"format": 2}"#, &samples.manifest.snapshot).unwrap_err(),
        Proof::parse(br#"{"format": 2}"#, &samples.catalog.proofs()[0]).unwrap_err(),
    ];
    errors
        .iter()
        .for_each(|error| assert!(matches!(error, Error::UnknownFormat { found: 2, .. }) && !error.is_damage()));
}

#[test]
fn a_segment_with_a_hole_cannot_be_written() {
    let (start, delete) = (|| Writer::new(Vec::new(), epoch(1)).unwrap(), [Event::Delete { key: b"a" }]);
    let revision = |number| Revision { number, time: at(0), term: 2 };
    assert!(start().finish().is_err());
    for next in [4, 5, 7] {
        let mut writer = start();
        writer.push(revision(5), delete).unwrap();
        assert!(writer.push(revision(next), delete).is_err());
    }
    let mut writer = start();
    writer.push(revision(5), []).unwrap();
    assert!(writer.finish().is_err());
}

#[test]
fn a_clock_that_steps_back_loses_no_revision_seen_by_a_time() {
    let mut writer = Writer::new(Vec::new(), epoch(1)).unwrap();
    for (number, second) in [(2, 10), (3, 20), (4, 5), (5, 15), (6, 18)] {
        writer.push(Revision { number, time: at(second), term: 2 }, [Event::Delete { key: b"a" }]).unwrap();
    }
    let (name, bytes) = writer.finish().unwrap();
    assert_eq!((name.earliest, name.latest), (at(5), at(20)));
    let seen = [5, 14, 15, 19].map(|second| segment::last_seen_by(&bytes[..], &name, at(second)).unwrap().number);
    assert_eq!(seen, [4, 4, 5, 6]);
}

#[test]
fn merging_drops_overlaps_and_refuses_gaps_and_damage() {
    let merge = |sources: &[_]| {
        let add = |merger: Merger<_>, (name, bytes): &(_, Vec<u8>)| merger.add(&bytes[..], name);
        sources.iter().try_fold(Merger::new(Vec::new(), epoch(1))?, add)?.finish()
    };
    assert_eq!(merge(&[2..=5, 4..=8, 5..=6, 9..=9].map(segment)).unwrap(), segment(2..=9));
    assert!(matches!(merge(&[2..=5, 7..=8].map(segment)), Err(Error::Gap { reached: 5 })));
    let (name, bytes) = segment(6..=8);
    let damaged = merge(&[segment(2..=5), (name.clone(), flipped(&bytes, bytes.len() - 1))]);
    assert!(matches!(damaged, Err(Error::InSegment { name: blamed, .. }) if *blamed == name));
}

#[test]
fn a_fold_that_fails_or_is_cancelled_says_why_and_leaves_nothing() {
    let (plain, sources, target) = (Samples::open().snapshot(), scratch(), scratch());
    let (base, out) = (sources.path().join("base"), target.path().join("out"));
    fs::write(&base, &plain).unwrap();
    let [early, late] = [55..=70, 72..=80].map(|revisions| save(sources.path(), segment(revisions)));
    let until = |revision| Options { until: Some(revision), ..Options::default() };
    let failure = |segments: &[_], options| told(&fold(&base, segments, &out, options).unwrap_err());

    let (both, gap) = ([early.clone(), late], "the log lacks revision 71; the last that can be reached is 70");
    assert_eq!(failure(&both, Options::default()), gap);
    assert_eq!(failure(&both[..1], until(71)), gap);
    assert_eq!(
        failure(&[], until(19)),
        "the snapshot no longer holds revision 19; the earliest that it can give is 20"
    );
    assert!(failure(&both, Options { history: History::Bump(70), ..until(70) }).contains("not above"));

    let mut reports = Vec::new();
    let count = |progress| {
        reports.push(progress);
        ControlFlow::Continue(())
    };
    assert_eq!(berth_backup::fold(&base, &both, &sources.path().join("out"), &until(65), count).unwrap().revision, 65);
    assert!(reports.is_sorted_by_key(|progress| progress.done));
    assert!(reports.iter().all(|progress| progress.total == reports[reports.len() - 1].done));
    for mut left in [0, 2, reports.len() - 2, reports.len() - 1] {
        let cancel =
            |_| left.checked_sub(1).map(|less| left = less).map_or(ControlFlow::Break(()), ControlFlow::Continue);
        assert!(matches!(berth_backup::fold(&base, &both, &out, &until(65), cancel), Err(Error::Cancelled)));
    }

    // The damage lies after the revision that is wanted.
    let bytes = fs::read(&early.1).unwrap();
    fs::write(&early.1, flipped(&bytes, bytes.len() - 1)).unwrap();
    let wrong = "it is damaged: its checksum does not match";
    assert_eq!(failure(&both, until(65)), format!("in the segment {}: {wrong}", early.0));
    fs::write(&base, flipped(&plain, plain.len() - 40)).unwrap();
    assert_eq!(failure(&[], Options::default()), wrong);
    assert_eq!(fs::read_dir(target.path()).unwrap().count(), 0);
}
