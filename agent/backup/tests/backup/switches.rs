//! A switch of etcd's version opens an epoch whose revisions go on without a bump.

use std::time::Duration;

use berth_backup::retention::{Policy, plan};
use berth_backup::{Catalog, Chain, Unrestorable};

use crate::support::{Listing, at, epoch};

/// Epoch 1 has logged up to revision 30. The backups of epoch 2 begin at `first`, at second 1000.
fn switched(first: i64) -> Listing {
    let mut listing = Listing::default();
    listing.snapshot(1, 10..=10, 100);
    listing.segment(1, 11..=30, 110..=300);
    listing.snapshot(2, first..=first, 1000);
    listing.segment(2, first + 1..=first + 10, 1010..=1100);
    listing.snapshot(2, first + 10..=first + 10, 1200);
    listing
}

/// The epoch, the snapshot's revision, how many segments there are, and where folding stops.
fn shape(chain: Result<Chain, Unrestorable>) -> Option<(u64, i64, usize, Option<i64>)> {
    chain.ok().map(|it| (it.point.epoch.number, it.snapshot.name.lower, it.segments.len(), it.until))
}

fn by_time(catalog: &Catalog, second: i64) -> Option<(u64, i64, usize, Option<i64>)> {
    shape(catalog.to_time(at(second), at(5000), |name| Ok(name.first)))
}

#[test]
fn every_revision_on_both_sides_and_between_them_has_a_chain() {
    let mut catalog = switched(35).catalog();
    let spans = catalog.windows().into_iter().map(|it| (it.from.epoch.number, it.from.revision, it.to.revision));
    assert_eq!(Vec::from_iter(spans), [(1, 10, 30), (2, 35, 45)]);
    assert_eq!(shape(catalog.newest()), Some((2, 45, 0, None)));
    assert_eq!(shape(catalog.to_revision(30)), Some((1, 10, 1, Some(30))));
    assert_eq!(shape(catalog.to_revision(36)), Some((2, 35, 1, Some(36))));
    // The agent looks only at the epoch that the command has chosen.
    for catalog in [&catalog, &catalog.only(|it| *it == epoch(2))] {
        (31..=35)
            .for_each(|revision| assert_eq!(shape(catalog.to_revision(revision)), Some((2, 35, 0, Some(revision)))));
    }
    assert_eq!((catalog.resume(&epoch(2)), catalog.highest_revision()), (vec![45], 45));

    // If the first snapshot's history is compacted, so is that of every later one.
    catalog.exclude(&catalog.to_revision(33).unwrap().snapshot.name.blob());
    assert_eq!(shape(catalog.to_revision(33)), None);
    assert_eq!(shape(switched(2_000_000_000).catalog().to_revision(33)), None);
}

#[test]
fn a_time_between_the_epochs_leads_to_a_revision_only_if_no_write_may_lie_there() {
    let (idle, busy) = (switched(30).catalog(), switched(35).catalog());
    assert_eq!(by_time(&idle, 900), Some((1, 10, 1, Some(30))));
    assert_eq!(by_time(&busy, 900), None);
    assert_eq!(by_time(&busy, 300), Some((1, 10, 1, Some(30))));
    assert_eq!(by_time(&busy, 1005), Some((2, 35, 0, Some(35))));
    assert_eq!(by_time(&busy, 1010), Some((2, 35, 1, Some(36))));
}

#[test]
fn pruning_keeps_the_old_epoch_until_the_window_has_passed_the_switch() {
    let policy = Policy { window: Duration::from_secs(2000), hourly: 0, daily: 0, weekly: 0 };
    let mut listing = switched(35);
    let mut restorable_at = |now: i64| {
        listing.snapshot(2, 45..=45, now);
        listing.delete(&plan(&listing.catalog(), &policy, at(now)));
        Vec::from_iter((1..50).filter(|revision| listing.catalog().to_revision(*revision).is_ok()))
    };
    assert_eq!(restorable_at(2100), Vec::from_iter(10..=45));
    assert_eq!(restorable_at(3005), Vec::from_iter(35..=45));
    assert_eq!(restorable_at(3300), [45]);
}
