//! Gardener's chains.

use berth_backup::import::GUESSED_TTL;
use etcd_client::{DeleteOptions, PutOptions, Txn, TxnOp};

use super::*;
use crate::etcd::{Etcd, with_each_etcd};

#[test]
fn etcd_restores_a_chain_to_its_sources_keys_in_every_layout_and_packing() {
    with_each_etcd(async |programs| {
        let mut etcd = Etcd::new(programs).await;
        let mut client = etcd.client.clone();
        let leased = |id| Some(PutOptions::new().with_lease(id));
        let early = client.lease_grant(900, None).await.unwrap().id();
        for key in ["pods/a", "pods/b", "kept"] {
            etcd.put(key, "first").await;
        }
        let snapshot = std::fs::read(etcd.snapshot(etcd.directory.path().join("snapshot")).await).unwrap();
        let late = client.lease_grant(500, None).await.unwrap().id();
        client.put("early", "", leased(early)).await.unwrap();
        client.put(*b"late\xff", *b"\0\xfe", leased(late)).await.unwrap();
        let midway = etcd.contents().await;
        client.delete("pods/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
        let both = [TxnOp::put("pods/a", "again", None), TxnOp::put("kept", "second", None)];
        client.txn(Txn::new().and_then(both)).await.unwrap();
        assert_eq!(etcd.put("last", "one").await, 9);
        let events = watch(&mut client, 3..=9).await.unwrap();

        // The full snapshot holds more than its name says, and the deltas overlap it and each other.
        let deltas = [3..=3, 3..=5, 6..=7, 7..=9].map(|it| (delta_name(&it), delta(&events, &it)));
        let plain = Vec::from_iter(deltas.into_iter().chain([(full_name(2), snapshot)]));
        let laid_out = |folder: &str, (suffix, pack): (&str, Packer)| {
            Files::from_iter(plain.iter().map(|(name, bytes)| (format!("{folder}{name}{suffix}"), pack(bytes))))
        };
        let mut chains = Vec::from(PACKERS.map(|packer| laid_out("shoot/v2/", packer)));
        chains.extend([laid_out("", PACKERS[1]), laid_out("v2/", (".gz.final", gzip))]);
        // The store's format changed after the first deltas.
        let is_early = |name: &String| name.contains("Full") || name.contains("Incr-00000003");
        let old = laid_out("v1/Backup-1772359200/", PACKERS[0]).into_iter().filter(|(name, _)| is_early(name));
        chains.push(old.chain(laid_out("v2/", PACKERS[1]).into_iter().filter(|(name, _)| !is_early(name))).collect());
        // Chunks alone, under Swift's empty manifest, and left over beside the whole.
        for whole in [|_: &[u8]| None, |_: &[u8]| Some(Vec::new()), |bytes: &[u8]| Some(bytes.to_vec())] {
            let mut chain = Files::new();
            for (name, bytes) in laid_out("v2/", PACKERS[1]) {
                let chunks = (1..).zip(bytes.chunks(bytes.len().div_ceil(12)));
                chain.extend(chunks.map(|(number, chunk)| (format!("{name}/{number:010}"), chunk.to_vec())));
                chain.extend(whole(&bytes).map(|whole| (name, whole)));
            }
            chains.push(chain);
        }
        let converted = import(&chains[0]).unwrap();
        for chain in &chains {
            assert!(bytes_of(&import(chain).unwrap()) == bytes_of(&converted), "{:?}", chain.keys());
        }
        assert_eq!((converted.kind, converted.passed_over.len()), (Kind::Gardener { deltas: 3 }, 0));
        assert_eq!(converted.snapshot.content.unwrap().guessed_leases, 1);

        let restore = async |converted| {
            let file = etcd.directory.path().join("imported");
            std::fs::write(&file, bytes_of(&converted)).unwrap();
            Etcd::restore(programs, &file).await
        };
        let mut restored = restore(converted).await;
        assert_eq!(restored.contents().await, etcd.contents().await);
        for (lease, ttl) in [(early, 900), (late, GUESSED_TTL)] {
            assert_eq!(restored.client.lease_time_to_live(lease, None).await.unwrap().granted_ttl(), ttl);
        }
        assert_eq!(restore(import_within(&chains[1], Some(6), ROOM).unwrap()).await.contents().await, midway);
    });
}

/// The sample, its revision, and three deltas of two revisions each, with the middle one's name.
pub fn chain() -> (Files, i64, String) {
    let (snapshot, base) = sample();
    let deltas = [1, 3, 5].map(|first| base + first..=base + first + 1);
    (gardener(&snapshot, base, &puts(base + 1..=base + 6), &deltas), base, format!("v2/{}.gz", delta_name(&deltas[1])))
}

#[test]
fn a_missing_or_damaged_delta_is_refused_with_the_last_revision_before_it() {
    let (sound, base, middle) = chain();
    let (events, reachable) = (puts(base + 1..=base + 6), format!("the last that can be reached is {}", base + 2));
    let plain = delta(&events, &(base + 3..=base + 4));
    for (bytes, cause) in [
        (None, "it lacks revision"),
        (Some(gzip(&flipped(&plain))), "its checksum does not match"),
        (Some(plain[..plain.len() - 32].to_vec()), "its checksum does not match"),
        (Some(sound[&middle][..40].to_vec()), "cut short"),
        (Some(Vec::new()), "it is empty"),
        (Some(b"secret".to_vec()), "not a delta"),
        // Its name promises a revision that it does not have.
        (Some(delta(&events, &(base + 4..=base + 4))), "it lacks revision"),
    ] {
        let mut files = sound.clone();
        files.remove(&middle);
        files.extend(bytes.map(|bytes| (middle.clone(), bytes)));
        refused(import(&files), cause);
        refused(import(&files), &reachable);
        assert_eq!(revision_of(&import_within(&files, Some(base + 2), ROOM).unwrap()), base + 2);

        let wider = base + 2..=base + 3;
        files.extend([wider, base + 4..=base + 5].map(|it| (format!("v2/{}", delta_name(&it)), delta(&events, &it))));
        assert_eq!(revision_of(&import(&files).unwrap()), base + 6);
    }
    refused(import_within(&sound, Some(base + 7), ROOM), &format!("the last that can be reached is {}", base + 6));
    refused(import_within(&sound, Some(base - 1), ROOM), &format!("its earliest full snapshot is of revision {base}"));
    refused(import(&sound.into_iter().filter(|(name, _)| name.contains("Incr")).collect()), "no full snapshot");
}

#[test]
fn a_delta_with_a_good_checksum_and_bad_events_is_refused_without_a_word_of_them() {
    let (mut files, base, middle) = chain();
    let [third, fourth] = [3, 4].map(|it| puts(base + it..=base + it)[0].to_string());
    let huge = third.replace("c2VjcmV0\"", &format!("{}\"", "A".repeat(65 << 20)));
    for (text, cause) in [
        (format!("[{fourth},{third}]"), "out of order"),
        (format!("[{third},\"secret\"]"), "no event of etcd's"),
        (format!("[{}]", third.replace("c2VjcmV0\"", "secret!\"")), "no event of etcd's"),
        (format!("[{}]", third.replace("{\"kv\"", "{\"type\":7,\"kv\"")), "no event of etcd's"),
        (format!("[{third}] secret"), "no event of etcd's"),
        (format!("[{huge}]"), "more than 64 MiB"),
    ] {
        files.insert(middle.clone(), with_checksum(text.into()));
        let text = told(&import(&files).unwrap_err());
        assert!(text.contains(&middle) && text.contains(cause) && !text.contains("secret"), "{text}");
    }
}

#[test]
fn an_older_full_snapshot_stands_in_for_a_damaged_one_only_if_nothing_is_lost() {
    let (mut files, base, middle) = chain();
    let newer = bytes_of(&import_within(&files, Some(base + 4), ROOM).unwrap());
    let name = format!("v2/{}.final", full_name(base + 4));
    let taken = |files: &Files| import(files).map(|it| (revision_of(&it), it.kind, it.passed_over.len())).unwrap();
    files.insert(name.clone(), newer.clone());
    assert_eq!(taken(&files), (base + 6, Kind::Gardener { deltas: 1 }, 0));
    assert_eq!(revision_of(&import_within(&files, Some(base + 3), ROOM).unwrap()), base + 3);

    files.insert(name.clone(), flipped(&newer));
    assert_eq!(taken(&files), (base + 6, Kind::Gardener { deltas: 3 }, 1));
    files.remove(&middle);
    refused(import(&files), &format!("cannot use {name}: it is damaged"));
    refused(import(&files), &format!("the last that can be reached is {}", base + 2));
}
