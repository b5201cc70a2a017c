//! What a proof makes of a live member.

use berth::proof::{Disk, Trial, Unproven};
use berth_backup::Comparison;

use super::*;

impl Source {
    async fn prove(&self) -> Result<(i64, Comparison), Unproven> {
        let (place, newest) = (tempfile::tempdir().unwrap(), self.store.catalog().await.unwrap().newest().unwrap());
        let (store, programs, live) = (self.store.clone(), self.programs.clone(), Some(self.client.clone()));
        let proven =
            Trial { store, programs, disk: Disk::private(place.path()), live }.run(&newest.point, drop).await?;
        Ok((proven.revision, proven.comparison))
    }
}

#[test]
fn a_sound_chain_is_compared_as_closely_as_compaction_allows() {
    // etcd 3.5 remembers the hash of the revision that it has compacted at.
    for (series, at_the_edge) in [("3.4", Comparison::Keys), ("3.5", Comparison::Hash)] {
        let test = async move {
            let (source, _) = Source::logged(series).await;
            for number in 0..50 {
                source.client.clone().put(format!("later-{number}"), "", None).await.unwrap();
            }
            source.log(9, 50, "forge nothing").await;
            for (compacted, comparison) in [(6, Comparison::Hash), (50, at_the_edge), (51, Comparison::Opened)] {
                source.compact(compacted).await;
                assert_eq!(source.prove().await.unwrap(), (50, comparison), "{series}, compacted at {compacted}");
            }
        };
        // Each needs a network of its own, and so a thread.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(test)).join().unwrap();
    }
}

#[tokio::test]
async fn a_chain_that_is_whole_and_wrong_fails() {
    let source = Source::start("3.5").await;
    for (forged, words) in [("last", "its 3 keys differ from the member's 3"), ("second", "another history")] {
        let segment = source.log(4, 8, forged).await;
        let outcome = source.prove().await;
        assert!(matches!(&outcome, Err(Unproven::Bad(why)) if why.ends_with(words)), "{outcome:?}");
        source.delete(&segment);
    }
    source.snapshot_of_unknown_storage().await;
    assert_eq!(source.prove().await.unwrap(), (8, Comparison::Hash));
}

#[tokio::test]
async fn only_damage_that_a_second_reading_confirms_is_noted() {
    let (source, segments) = Source::logged("3.5").await;
    let (key, mut bytes) = (&segments[1], source.object(&segments[1]));
    let name = berth_backup::Name::parse(key.strip_prefix("lab/backups/").unwrap()).unwrap();
    assert_eq!(source.store.condemn(&name).await, Ok(false));
    // A later format is no damage.
    for (at, is_noted) in [(8, false), (bytes.len() / 2, true)] {
        bytes[at] ^= 2;
        source.fake.put(key, bytes.clone());
        bytes[at] ^= 2;
        assert!(matches!(source.prove().await, Err(Unproven::Damaged { objects, .. }) if objects == [name.clone()]));
        assert_eq!(source.store.condemn(&name).await, Ok(is_noted));
    }
    let listed = source.berth("backup list").await;
    listed.says(0, &format!("Problem  the backup {name} is damaged"));
    listed.says(0, "revision 3 (2026-01-01T00:03:00Z)  revision 5 (2026-01-01T00:05:00Z)");
}
