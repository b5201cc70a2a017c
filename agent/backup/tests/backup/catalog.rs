//! What a listing can restore.

use std::time::Duration;

use berth_backup::{Catalog, Chain, Name, ProofName, Unrestorable, merge};
use proptest::prelude::*;

use crate::support::{Listing, at, epoch};

/// The snapshot's lower bound, the segments' last revisions, and the revision reached.
fn shape(chain: Result<Chain, Unrestorable>) -> (i64, Vec<i64>, i64) {
    let Chain { snapshot, segments, point, .. } = chain.unwrap();
    (snapshot.name.lower, segments.iter().map(|segment| segment.name.last).collect(), point.revision)
}

/// Revision N was seen at second 10 N.
fn by_time(catalog: &Catalog, second: i64) -> Result<i64, String> {
    let chain = catalog.to_time(at(second), at(5000), |name| {
        assert!(catalog.spanning(at(second)).iter().any(|listed| listed.name == *name));
        Ok::<_, Unrestorable>(second / 10)
    });
    chain.map(|chain| chain.point.revision).map_err(|error| error.to_string())
}

fn log(listing: &mut Listing, first: i64, last: i64) -> Name {
    listing.segment(1, first..=last, first * 10..=last * 10)
}

#[test]
fn a_chain_takes_the_latest_snapshot_that_is_surely_early_enough_and_the_fewest_segments() {
    let mut listing = Listing::default();
    listing.snapshot(1, 10..=10, 100);
    let later = listing.snapshot(1, 25..=28, 250);
    for (first, last) in [(11, 15), (16, 20), (11, 20), (19, 26), (21, 30), (31, 40)] {
        log(&mut listing, first, last);
    }
    let mut catalog = listing.catalog();
    assert_eq!(shape(catalog.newest()), (25, vec![30, 40], 40));
    assert_eq!(shape(catalog.to_revision(28)), (25, vec![30], 28));
    assert_eq!(shape(catalog.to_revision(27)), (10, vec![20, 30], 27));
    assert_eq!(shape(catalog.to_revision(10)), (10, vec![], 10));
    assert_eq!((catalog.newest().unwrap().until, catalog.to_revision(40).unwrap().until), (None, Some(40)));
    assert_eq!(shape(catalog.snapshots_only().newest()), (25, vec![], 25));
    catalog.exclude(&later.manifest());
    assert_eq!(shape(catalog.newest()), (10, vec![20, 30, 40], 40));
}

#[test]
fn a_gap_is_refused_until_a_snapshot_bridges_it() {
    let mut listing = Listing::default();
    listing.snapshot(1, 10..=10, 100);
    let [_, middle, last] = [(11, 20), (21, 30), (31, 40)].map(|(first, last)| log(&mut listing, first, last));
    let mut damaged = listing.catalog();
    damaged.exclude(&last);
    assert_eq!(damaged.newest().unwrap_err().nearest().unwrap().revision, 30);
    assert_eq!(by_time(&damaged, 305), Ok(30));
    assert!(by_time(&damaged, 320).is_err() && by_time(&damaged, 999).is_err());

    listing.delete(&[middle]);
    let (catalog, nearest) = (listing.catalog(), "revision 20 (2026-01-05T00:03:20Z)");
    let gap =
        format!("a part of the log is missing or damaged; the last point that can be restored before it is {nearest}");
    assert_eq!(catalog.newest().unwrap_err().to_string(), gap);
    assert_eq!(catalog.to_revision(35).unwrap_err().to_string(), gap);
    assert_eq!(by_time(&catalog, 350), Err(gap));
    assert!(catalog.to_revision(25).unwrap_err().to_string().ends_with(nearest));
    assert!(by_time(&catalog, 250).unwrap_err().ends_with(nearest));
    assert_eq!((by_time(&catalog, 200), catalog.resume(&epoch(1))), (Ok(20), vec![20]));

    // It may hold revision 30, or it may not.
    listing.snapshot(1, 29..=33, 290);
    assert_eq!(listing.catalog().newest().unwrap_err().nearest().unwrap().revision, 29);
    listing.snapshot(1, 30..=33, 300);
    assert_eq!(shape(listing.catalog().newest()), (30, vec![40], 40));
    let windows = listing.catalog().windows().into_iter().map(|window| (window.from.revision, window.to.revision));
    assert_eq!(Vec::from_iter(windows), [(10, 20), (29, 29), (30, 40)]);
}

#[test]
fn a_time_leads_to_the_state_at_that_time_or_names_the_nearest_point() {
    let mut listing = Listing::default();
    listing.snapshot(1, 2..=2, 20);
    listing.snapshot(1, 10..=10, 100);
    log(&mut listing, 11, 20);
    log(&mut listing, 21, 30);
    // The last word of an epoch that was idle until a restore ended it.
    listing.snapshot(1, 30..=30, 900);
    listing.snapshot(2, 1000..=1000, 1000);
    let catalog = listing.catalog();
    let found = [20, 100, 109, 110, 155, 205, 300, 900, 1000, 5000].map(|second| by_time(&catalog, second).unwrap());
    assert_eq!(found, [2, 10, 10, 11, 15, 20, 30, 30, 1000, 1000]);
    for (second, nearest) in [(19, 2), (30, 2), (90, 10), (910, 30), (5001, 1000)] {
        let refusal = by_time(&catalog, second).unwrap_err();
        assert!(
            refusal.contains(&format!("the nearest point that can be restored is revision {nearest} (")),
            "{refusal}"
        );
    }
    assert!(by_time(&catalog, 5001).unwrap_err().contains("in the future"));
    assert_eq!(catalog.to_revision(15).unwrap().point.epoch, epoch(1));
    assert_eq!(shape(catalog.only(|epoch| epoch.number < 2).newest()), (30, vec![], 30));
}

#[test]
fn a_time_takes_no_users_and_roles_from_after_it() {
    let mut listing = Listing::default();
    let [before, after] = [100, 400].map(|second| listing.snapshot(1, 10..=10, second));
    let catalog = listing.catalog();
    let base = |second| catalog.to_time(at(second), at(500), |_| Err(Unrestorable::NoSnapshot)).unwrap().snapshot.name;
    assert_eq!([base(399), base(400)], [before.clone(), after.clone()]);
    assert_eq!(catalog.to_revision_as_of(10, before.time).unwrap().snapshot.name, before);
    assert_eq!(catalog.to_revision(10).unwrap().snapshot.name, after);
}

#[test]
fn the_time_shown_for_a_snapshot_leads_to_it() {
    let name = berth_backup::SnapshotName::new(epoch(1), 5, 5, at(7) + Duration::from_millis(250));
    let mut listing = Listing(vec![name.blob(), name.manifest()]);
    listing.snapshot(1, 50..=50, 3600);
    assert_eq!(listing.catalog().windows()[0].from.to_string(), "revision 5 (2026-01-05T00:00:08Z)");
    assert_eq!(by_time(&listing.catalog(), 8), Ok(5));
}

#[test]
fn epochs_rank_by_number_whatever_the_clocks_said() {
    let mut listing = Listing::default();
    listing.snapshot(9, 500..=507, 900);
    listing.segment(10, 101..=110, 10..=20);
    assert!(matches!(listing.catalog().newest(), Err(Unrestorable::Gap { nearest }) if nearest.revision == 500));
    listing.snapshot(10, 100..=100, 5);
    assert_eq!((shape(listing.catalog().newest()), listing.catalog().highest_revision()), ((100, vec![110], 110), 507));
}

#[test]
fn an_unfinished_or_empty_snapshot_does_not_count() {
    let name = Listing::default().snapshot(1, 5..=5, 0);
    let (blob, manifest) = (name.blob().to_string(), name.manifest().to_string());
    let proof = ProofName::new(name, 5, at(1)).to_string();
    for sizes in [[None, None], [Some(9), None], [None, Some(9)], [Some(0), Some(9)], [Some(9), Some(0)]] {
        let objects = [&blob, &manifest].into_iter().zip(sizes).filter_map(|(name, size)| Some((name, size?)));
        let catalog = Catalog::new(objects.chain([(&proof, 9)]));
        assert_eq!((catalog.newest(), catalog.proven()), (Err(Unrestorable::NoSnapshot), None));
        assert_eq!(catalog.resume(&epoch(1)), [0; 0]);
    }
}

#[test]
fn the_log_resumes_where_it_leaves_no_hole() {
    let mut listing = Listing::default();
    listing.snapshot(1, 2..=2, 20);
    listing.snapshot(1, 10..=12, 100);
    log(&mut listing, 11, 20);
    assert_eq!(listing.catalog().resume(&epoch(1)), [20]);
    listing.snapshot(1, 25..=26, 250);
    assert_eq!(listing.catalog().resume(&epoch(1)), [20, 25]);
    log(&mut listing, 26, 30);
    assert_eq!(listing.catalog().resume(&epoch(1)), [30]);
    assert_eq!(listing.catalog().resume(&epoch(2)), [0; 0]);
}

#[test]
fn a_days_log_merges_into_a_few_hundred_objects() {
    let mut listing = Listing::default();
    let Name::Segment(mut name) = log(&mut Listing::default(), 1, 1) else { unreachable!() };
    for number in 0..43_200 {
        (name.first, name.last, name.earliest, name.latest) = (number + 1, number + 1, at(2 * number), at(2 * number));
        listing.0.push(Name::Segment(name.clone()));
    }
    let groups = merge::plan(&listing.catalog(), &merge::Policy::default(), at(86_399));
    assert_eq!(groups.len(), 287, "the last five minutes are not over");
    assert!(groups.iter().all(|group| group.len() == 150));
}

#[test]
fn a_merge_stops_at_a_gap_an_epoch_and_its_size() {
    let mut listing = Listing::default();
    for (first, last) in [(1, 2), (3, 4), (3, 3), (6, 6), (7, 8), (8, 9), (10, 10), (11, 11)] {
        log(&mut listing, first, last);
    }
    listing.segment(2, 12..=12, 120..=120);
    let groups = merge::plan(&listing.catalog(), &merge::Policy { max_size: 3000, ..Default::default() }, at(300));
    let lasts = groups.iter().map(|group| Vec::from_iter(group.iter().map(|segment| segment.name.last)));
    assert_eq!(Vec::from_iter(lasts), [vec![2, 4], vec![6, 8, 9], vec![10, 11]]);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_revision_is_restorable_exactly_when_a_snapshot_and_the_log_lead_there(
        snapshots in prop::collection::vec((1..60_i64, 0..4_i64), 0..4),
        segments in prop::collection::vec((1..60_i64, 0..12_i64), 0..12),
    ) {
        let mut listing = Listing::default();
        snapshots.iter().for_each(|&(lower, more)| drop(listing.snapshot(1, lower..=lower + more, lower * 10)));
        segments.iter().for_each(|&(first, more)| drop(log(&mut listing, first, first + more)));
        let (catalog, mut is_reached) = (listing.catalog(), false);
        for revision in 1..75 {
            let is_logged = segments.iter().any(|&(first, more)| (first..=first + more).contains(&revision));
            is_reached = is_reached && is_logged || snapshots.iter().any(|(lower, _)| *lower == revision);
            let is_shown = catalog.windows().iter().any(|window| (window.from.revision..=window.to.revision).contains(&revision));
            prop_assert_eq!((catalog.to_revision(revision).is_ok(), is_shown), (is_reached, is_reached));
            match catalog.to_revision(revision) {
                Ok(Chain { snapshot, segments, .. }) => {
                    let follow = |reached, next: &berth_backup::SegmentName| (next.first..=next.last).contains(&(reached + 1)).then_some(next.last);
                    prop_assert!(segments.iter().map(|listed| &listed.name).try_fold(snapshot.name.lower, follow) >= Some(revision));
                    prop_assert_eq!(by_time(&catalog, revision * 10).ok().filter(|found| *found != revision), None);
                }
                Err(error) => prop_assert!(error.nearest().is_none_or(|point| catalog.to_revision(point.revision).is_ok())),
            }
        }
    }
}
