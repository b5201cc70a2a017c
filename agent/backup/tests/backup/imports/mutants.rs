//! Mutates what an import reads.

use super::chains::chain;
use super::*;
use crate::fuzz::{fuzz, mutate};

/// A header of gzip has fields that mean nothing, and LZW has more than one way to say a thing.
#[test]
fn a_changed_object_is_refused_or_gives_the_same_data() {
    let ((mut files, base, middle), (snapshot, _)) = (chain(), sample());
    let events = delta(&puts(base + 3..=base + 4), &(base + 3..=base + 4));
    let (deltas, snapshots) = (PACKERS.map(|(_, pack)| pack(&events)), PACKERS.map(|(_, pack)| pack(&snapshot)));
    let sound = [import(&files), import(&alone(&snapshot))].map(|it| it.unwrap().snapshot.checksum);
    fuzz::<Refusal>(true, |random| {
        let packing = random.usize(..PACKERS.len());
        if random.u8(..4) > 0 {
            files.insert(middle.clone(), mutate(&deltas[packing], 4096, random));
            assert_eq!(import(&files)?.snapshot.checksum, sound[0]);
        } else {
            let made = import(&alone(&mutate(&snapshots[packing], 4096, random)))?.snapshot;
            assert!(made.was_raw || made.checksum == sound[1]);
        }
        Ok(())
    });
}

/// The events change, and then get their checksum as from a writer.
#[test]
fn any_events_make_a_sound_snapshot_or_are_refused() {
    let (mut files, base, middle) = chain();
    let mut events = puts(base + 3..=base + 4);
    events.push(event(true, b"secret-1", b"", [0, base + 4, 0, 0]));
    let text = serde_json::to_vec(&events).unwrap();
    fuzz::<Refusal>(true, |random| {
        let mut changed = if random.bool() { mutate(&text, 1 << 20, random) } else { text.clone() };
        let digits = Vec::from_iter((0..changed.len()).filter(|at| changed[*at].is_ascii_digit()));
        if let Some(at) = random.choice(digits) {
            let number = [random.i64(-1..10), random.i64(..), i64::MAX / 100][random.usize(..3)];
            changed.splice(at..=at, number.to_string().into_bytes());
        }
        files.insert(middle.clone(), with_checksum(changed));
        berth_backup::snapshot::import(&bytes_of(&import(&files)?)[..], io::sink()).unwrap();
        Ok(())
    });
}

#[test]
fn any_names_lead_to_a_snapshot_or_are_refused() {
    let (mut sound, ..) = chain();
    let others = kops("", 1, &sample().0);
    sound.extend(others.clone().into_iter().filter(|(name, _)| name.starts_with("control")));
    fuzz(true, |random| {
        let mut files = if random.bool() { sound.clone() } else { others.clone() };
        for _ in 0..3 {
            let (name, bytes) = random.choice(files.clone()).unwrap();
            let (mut changed, at) = (name.clone().into_bytes(), random.usize(..name.len()));
            let insert = ["/", "9", "-", ".", "/0", "9223372036854775807", "/v1/"][random.usize(..7)];
            changed.splice(at..at + random.usize(..2), insert.bytes());
            files.retain(|other, _| *other != name || random.bool());
            files.insert(String::from_utf8(changed).unwrap(), bytes);
        }
        import(&files).map(drop)
    });
}
