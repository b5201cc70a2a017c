//! What pruning must leave.

use std::time::Duration;

use berth_backup::retention::{Policy, plan};
use berth_backup::{Catalog, Name, ProofName, SnapshotName, Unrestorable};
use fastrand::Rng;

use crate::support::{Listing, at, epoch, knob};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const NO_TIERS: Policy = Policy { window: Duration::from_secs(DAY as u64), hourly: 0, daily: 0, weekly: 0 };

/// Each hour has a snapshot, and a segment with the ten revisions after it.
fn hourly(hours: std::ops::Range<i64>) -> Listing {
    let mut listing = Listing::default();
    for hour in hours {
        listing.snapshot(1, hour * 10 + 1..=hour * 10 + 1, hour * HOUR);
        listing.segment(1, hour * 10 + 2..=hour * 10 + 11, hour * HOUR + 1..=(hour + 1) * HOUR);
    }
    listing
}

fn prune(listing: &mut Listing, policy: &Policy, now: i64) -> Vec<Name> {
    let deleted = plan(&listing.catalog(), policy, at(now));
    listing.delete(&deleted);
    deleted
}

fn snapshot_hours(listing: &Listing) -> Vec<i64> {
    listing.catalog().snapshots().map(|listed| at(0).duration_until(listed.name.time).as_hours()).collect()
}

#[test]
fn hours_days_and_weeks_are_kept_before_the_window() {
    let (policy, mut at_once) = (Policy { hourly: 3, daily: 2, weekly: 2, ..NO_TIERS }, hourly(0..24 * 18));
    prune(&mut at_once, &policy, 18 * DAY);
    let tiers = [24 * 7, 24 * 14, 24 * 16, 24 * 17 - 2, 24 * 17 - 1];
    assert_eq!(snapshot_hours(&at_once), Vec::from_iter(tiers.into_iter().chain(24 * 17..24 * 18)));
    assert_eq!(at_once.catalog().segments().count(), 24);

    let mut hour_by_hour = Listing::default();
    for hour in 0..24 * 18 {
        hour_by_hour.0.extend(hourly(hour..hour + 1).0);
        prune(&mut hour_by_hour, &policy, (hour + 1) * HOUR);
    }
    assert_eq!(hour_by_hour.0, at_once.0);
}

#[test]
fn while_backups_fail_nothing_grows_old_but_their_remains() {
    let mut listing = hourly(0..48);
    prune(&mut listing, &NO_TIERS, 2 * DAY);
    let unfinished = [3, 400].map(|day| SnapshotName::new(epoch(1), 900, 900, at(day * DAY)).blob());
    listing.0.extend(unfinished.clone());
    assert_eq!(prune(&mut listing, &NO_TIERS, 400 * DAY + HOUR), unfinished[..1]);

    // With no snapshot at all, not even those go.
    listing.0.retain(|name| !matches!(name, Name::Manifest(_)));
    assert_eq!(prune(&mut listing, &NO_TIERS, 999 * DAY), []);
}

#[test]
fn the_proven_chain_stays_until_a_later_one_is_proven() {
    let mut listing = hourly(0..100);
    let snapshots = Vec::from_iter(listing.catalog().snapshots().map(|listed| listed.name.clone()));
    let proofs = [(1, 15), (2, 35), (90, 905)]
        .map(|(hour, revision)| Name::Proof(ProofName::new(snapshots[hour].clone(), revision, at(revision * 360))));
    listing.0.extend_from_slice(&proofs[..2]);
    assert!(prune(&mut listing, &NO_TIERS, 100 * HOUR).contains(&proofs[0]));
    assert_eq!(snapshot_hours(&listing)[..2], [2, 76]);
    assert_eq!(listing.catalog().to_revision(35).unwrap().segments.len(), 2);

    listing.0.push(proofs[2].clone());
    let deleted = prune(&mut listing, &NO_TIERS, 100 * HOUR);
    assert_eq!((&deleted[..2], deleted.len()), (&[snapshots[2].manifest(), snapshots[2].blob()][..], 5));
}

#[test]
fn a_damaged_snapshot_does_not_stand_in_for_a_good_one() {
    let mut listing = hourly(0..50);
    let mut catalog = listing.catalog();
    listing.catalog().snapshots().skip(5).for_each(|listed| catalog.exclude(&listed.name.blob()));
    listing.delete(&plan(&catalog, &NO_TIERS, at(50 * HOUR)));
    assert_eq!(snapshot_hours(&listing)[..2], [4, 27]);
    assert_eq!(listing.catalog().windows().len(), 1);
}

#[test]
fn a_restore_can_be_undone_for_as_long_as_the_window() {
    let mut listing = hourly(0..2);
    listing.snapshot(2, 1000..=1000, 9 * DAY);
    listing.segment(2, 1001..=1001, 10 * DAY - 1..=10 * DAY - 1);
    prune(&mut listing, &NO_TIERS, 10 * DAY);
    assert!(listing.catalog().to_revision(21).is_ok());
    listing.segment(2, 1002..=1002, 10 * DAY + 1..=10 * DAY + 1);
    prune(&mut listing, &NO_TIERS, 11 * DAY);
    assert_eq!(Vec::from_iter(listing.catalog().epochs()), [&epoch(2)]);
}

/// A cluster's backups, with idle spells, overlaps, merges cut short, holes, restores and proofs.
#[derive(Default)]
struct Past {
    listing: Listing,
    /// Each revision, and the second at which it was seen.
    seen: Vec<(i64, i64)>,
    now: i64,
}

impl Past {
    fn draw(random: &mut Rng) -> Self {
        let (mut past, mut number, mut revision, mut began) = (Self::default(), 1, 1, 0);
        for _ in 0..random.usize(1..60) {
            past.now += if random.u8(..10) == 0 { random.i64(1..200) } else { random.i64(1..5) };
            match random.u8(..20) {
                0 => (number, revision, began) = (number + 1, revision + 1000, past.seen.len()),
                1..6 => drop(past.listing.snapshot(number, revision..=revision + random.i64(0..3), past.now)),
                6 | 7 => {
                    let proof = |chain: berth_backup::Chain| {
                        ProofName::new(chain.snapshot.name, chain.point.revision, at(past.now))
                    };
                    past.listing.0.extend(past.listing.catalog().furthest().map(proof).map(Name::Proof));
                }
                kind => {
                    let fresh = past.seen.len();
                    for _ in 0..random.u8(1..5) {
                        (revision, past.now) = (revision + 1, past.now + random.i64(0..3));
                        past.seen.push((revision, past.now));
                    }
                    let (first, earliest) = past.seen[if kind > 15 { random.usize(began..=fresh) } else { fresh }];
                    if kind != 8 {
                        past.listing.segment(number, first..=revision, earliest..=past.now);
                    }
                }
            }
        }
        past
    }

    fn state_at(&self, catalog: &Catalog, second: i64) -> Option<i64> {
        let chain = catalog.to_time(at(second), at(self.now), |name| {
            let is_seen = |(revision, time): &&(i64, i64)| *revision <= name.last && *time <= second;
            Ok::<_, Unrestorable>(self.seen.iter().rfind(is_seen).unwrap().0)
        });
        chain.ok().map(|chain| chain.point.revision)
    }
}

#[test]
fn pruning_any_past_keeps_the_window_the_newest_point_and_the_proven_chain() {
    let (seeds, mut pruned) = (knob("BERTH_BACKUP_SEEDS", 2) * 200, 0);
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let (past, window) = (Past::draw(&mut random), random.i64(0..60));
        let policy = Policy { window: Duration::from_secs(window as u64), hourly: random.usize(..2), ..NO_TIERS };
        let names = past.listing.0.iter().map(|name| (name.to_string(), 1000));
        let before = Catalog::new(names.chain([("notes.txt".into(), 1), ("000001-0a1b/log/mine".into(), 1)]));
        let deleted = plan(&before, &policy, at(past.now));
        assert!(deleted.iter().all(|name| past.listing.0.contains(name)), "seed {seed}");
        pruned += u64::from(!deleted.is_empty());

        for count in [random.usize(..=deleted.len()), deleted.len()] {
            let mut listing = past.listing.clone();
            listing.delete(&deleted[..count]);
            let after = listing.catalog();
            let newest = |catalog: &Catalog| catalog.newest().map(|chain| chain.point.revision).ok();
            assert_eq!((newest(&after), after.proven()), (newest(&before), before.proven()), "seed {seed}");
            for second in past.now - window..=past.now {
                if let Some(revision) = past.state_at(&before, second) {
                    assert_eq!(past.state_at(&after, second), Some(revision), "seed {seed}, second {second}");
                }
            }
        }
    }
    assert!(pruned > seeds / 2, "only {pruned} pasts had anything to prune");
}

#[test]
fn a_snapshot_noted_as_damaged_gives_its_place_to_the_next_and_takes_its_note_along() {
    let (policy, mut listing) = (Policy { daily: 9, ..NO_TIERS }, hourly(0..20));
    let note = Name::Damage(Box::new(listing.catalog().snapshots().next().unwrap().name.blob()));
    assert_eq!(Name::parse(&note.to_string()).as_ref(), Some(&note));
    assert_eq!(Name::parse(&format!("{note}.damaged")), None);
    listing.0.push(note.clone());
    assert!(listing.catalog().to_revision(5).is_err());
    assert!(!prune(&mut listing, &policy, 20 * HOUR).contains(&note));

    listing.0.extend(hourly(20..60).0);
    assert!(prune(&mut listing, &policy, 60 * HOUR).contains(&note));
    assert_eq!(snapshot_hours(&listing)[..2], [1, 24]);
}
