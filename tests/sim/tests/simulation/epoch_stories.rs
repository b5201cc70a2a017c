//! Restores and recoveries whose course is known. Nobody rescues these runs: what is asked for must do.

use berth_cloud::{Afterwards, Failure, Service};
use berth_core::config::AddressKind;
use berth_sim::{Blow, Deed, Ending, Harm, Layout, Millis, Mishap, Run, Scenario, Shape};

use crate::scenario;

const SEEDS: u64 = 10;
const BY_RESTORE: &str = "epochs opened by a restore";
const FROM_VOLUME: &str = "epochs opened from a volume";
const FROM_BACKUP: &str = "epochs opened from the newest backup";

pub const RESTORE: Mishap = Mishap::Operator(Deed::Restore { back: 2 });
pub const RECOVER: Mishap = Mishap::Operator(Deed::Recover { give_up: false, tries: 10 });
const GIVE_UP: Mishap = Mishap::Operator(Deed::Recover { give_up: true, tries: 10 });
const CANCEL: Mishap = Mishap::Operator(Deed::Cancel);

pub fn backed_up(size: u8) -> Layout {
    Layout { size, backups: true, ..Layout::default() }
}

fn automatic(size: u8) -> Layout {
    Layout { automatic: true, ..backed_up(size) }
}

fn lose(berths: impl IntoIterator<Item = u8>) -> impl Iterator<Item = (Millis, Mishap)> {
    berths.into_iter().map(|berth| (8, Mishap::Volume(berth, Harm::Delete)))
}

/// Under every seed the run ends whole, with these counts.
#[track_caller]
fn assert_whole_with(scenario: &Scenario, counts: &[(&str, u64)]) {
    for seed in 0..SEEDS {
        let Run { result, tally, .. } = scenario.run(seed);
        let is_right = result == Ok(Ending::Whole) && counts.iter().all(|(what, count)| tally.of(what) == *count);
        assert!(is_right, "{}seed {seed} gives {result:?}, and not {counts:?} in:\n{tally}", scenario.tell(seed).story);
    }
}

#[test]
fn a_restore_is_undone_by_another() {
    for size in [1, 3, 5] {
        let scenario = scenario(backed_up(size), 70, [(8, RESTORE), (55, Mishap::Operator(Deed::Undo))]);
        assert_whole_with(&scenario, &[(BY_RESTORE, 2), ("sleepers terminated", 0)]);
    }
}

#[test]
fn a_damaged_backup_is_refused_before_any_member_stops() {
    let mishaps = [(8, Mishap::DamageBackup), (8, Mishap::Operator(Deed::Restore { back: 0 }))];
    let counts = [("requests that stopped short", 1), ("requests that sealed", 0), (BY_RESTORE, 0)];
    assert_whole_with(&scenario(backed_up(3), 30, mishaps), &counts);
}

#[test]
fn a_full_volume_is_found_before_any_member_stops() {
    let mishaps = [(8, Mishap::Volume(1, Harm::Fill { lasts: 30_000 })), (15, RESTORE)];
    let counts = [("requests that stopped short", 1), ("requests that sealed", 0), (BY_RESTORE, 0)];
    assert_whole_with(&scenario(backed_up(3), 40, mishaps), &counts);
}

#[test]
fn a_restore_goes_ahead_while_every_holder_is_leaving() {
    let mishaps = [(8, Mishap::AllHosts(Blow::Replace)), (10, RESTORE)];
    assert_whole_with(&scenario(backed_up(1), 40, mishaps), &[(BY_RESTORE, 1)]);
}

#[test]
fn a_majority_that_sleeps_through_a_restore_is_put_out_first() {
    let cut_off = Blow::Isolate { from_peers: false, from_aws: true, lasts: 100_000 };
    let mishaps = [(8, Mishap::Host(1, cut_off)), (8, Mishap::Host(2, cut_off)), (9, RESTORE)];
    assert_whole_with(&scenario(backed_up(3), 100, mishaps), &[(BY_RESTORE, 1)]);
}

#[test]
fn a_restore_that_is_cancelled_after_the_seal_lets_the_old_epoch_resume() {
    let asleep = Blow::PauseAgent { lasts: 30_000 };
    let mishaps = [(8, Mishap::Host(1, asleep)), (8, Mishap::Host(2, asleep)), (9, RESTORE), (22, CANCEL)];
    assert_whole_with(&scenario(backed_up(3), 40, mishaps), &[("cancellations after the seal", 1), (BY_RESTORE, 0)]);
}

#[test]
fn a_volume_that_could_not_be_read_during_a_cancelled_recovery_is_still_its_members() {
    let unreadable = (8, Mishap::Volume(1, Harm::ReadErrors { lasts: 60_000 }));
    let mishaps = lose([2]).chain([unreadable, (20, RECOVER), (34, CANCEL)]);
    let counts = [("cancellations after the seal", 1), (FROM_VOLUME, 0), (FROM_BACKUP, 0)];
    assert_whole_with(&scenario(backed_up(3), 70, mishaps), &counts);
}

#[test]
fn agents_recover_a_lost_majority_from_the_survivor() {
    for (size, lost) in [(3, 1..3), (5, 0..3)] {
        assert_whole_with(&scenario(automatic(size), 70, lose(lost)), &[(FROM_VOLUME, 1), (FROM_BACKUP, 0)]);
    }
}

#[test]
fn agents_recover_from_the_backups_when_every_volume_is_lost() {
    for size in [1, 3] {
        assert_whole_with(&scenario(automatic(size), 70, lose(0..size)), &[(FROM_BACKUP, 1)]);
    }
}

#[test]
fn agents_that_have_not_been_allowed_to_recover_wait() {
    let scenario = scenario(backed_up(3), 70, lose(1..3));
    assert!((0..SEEDS).all(|seed| scenario.run(seed).result == Ok(Ending::Waiting)));
}

#[test]
fn neither_a_partition_nor_an_outage_sets_off_a_recovery() {
    let alone = (8, Mishap::AllHosts(Blow::Isolate { from_peers: true, from_aws: false, lasts: 90_000 }));
    let outage = (30, Mishap::Outage { service: Service::Ec2, failure: Failure::Denied, lasts: 40_000 });
    let counts = [(FROM_VOLUME, 0), (FROM_BACKUP, 0), ("recoveries refused", 10)];
    assert_whole_with(&scenario(automatic(3), 100, [alone, outage, (40, RECOVER)]), &counts);
}

#[test]
fn a_new_stack_over_retained_volumes_recovers_by_itself() {
    for address in [AddressKind::Eni, AddressKind::Eip] {
        let mishaps = [(8, Mishap::Operator(Deed::Readdress { after: 1000 }))];
        let counts = [("recoveries unasked, for new addresses", 1), (FROM_VOLUME, 1)];
        assert_whole_with(&scenario(Layout { address, ..backed_up(3) }, 90, mishaps), &counts);
    }
}

#[test]
fn a_new_stack_over_retained_volumes_is_recovered_without_the_record() {
    let mishaps = [
        (8, Mishap::Operator(Deed::Readdress { after: 30_000 })),
        (30, Mishap::LoseRecord { everything: true }),
        (70, RECOVER),
    ];
    assert_whole_with(&scenario(backed_up(3), 120, mishaps), &[("records made by the operator", 1), (FROM_VOLUME, 1)]);
}

#[test]
fn the_backups_alone_bring_the_cluster_back() {
    let mishaps = lose(0..3).chain([(8, Mishap::LoseRecord { everything: false }), (30, RECOVER)]);
    assert_whole_with(&scenario(backed_up(3), 80, mishaps), &[("records made by the operator", 1), (FROM_BACKUP, 1)]);
}

#[test]
fn a_pools_blank_volumes_do_not_hold_up_a_recovery_from_the_backups_alone() {
    let blanks = (0..3).map(|berth| (8, Mishap::Volume(berth, Harm::SwapForBlank)));
    let mishaps = blanks.chain([(8, Mishap::LoseRecord { everything: false }), (40, RECOVER)]);
    let layout = Layout { shape: Shape::Pool { spares: 0 }, ..backed_up(3) };
    assert_whole_with(&scenario(layout, 100, mishaps), &[("records made by the operator", 1), (FROM_BACKUP, 1)]);
}

#[test]
fn a_copy_from_an_ebs_snapshot_is_a_source() {
    let mishaps = [(8, Mishap::Volume(0, Harm::SwapForCopy { after: 3000, keep: false })), (35, RECOVER)];
    assert_whole_with(&scenario(Layout { size: 1, ..Layout::default() }, 80, mishaps), &[(FROM_VOLUME, 1)]);
}

#[test]
fn a_sole_berth_that_was_given_up_still_founds_the_new_epoch() {
    let mishaps = [
        (8, Mishap::BadImage),
        (8, Mishap::Volume(0, Harm::DamageWal)),
        (8, Mishap::Host(0, Blow::PowerLoss(Afterwards::Terminate))),
        (30, GIVE_UP),
    ];
    assert_whole_with(&scenario(backed_up(1), 40, mishaps), &[(FROM_BACKUP, 1)]);
}

#[test]
fn a_sole_volume_that_does_not_mount_makes_way_even_without_the_record() {
    let mishaps =
        [(8, Mishap::Volume(0, Harm::BreakFilesystem)), (8, Mishap::LoseRecord { everything: false }), (30, RECOVER)];
    assert_whole_with(&scenario(backed_up(1), 100, mishaps), &[(FROM_BACKUP, 1), ("volumes retired", 1)]);
}

/// Drawn seeds hit this moment too seldom for a floor.
#[test]
fn an_installation_that_is_cut_short_is_finished() {
    let crashes = (10..50).step_by(3).map(|second| (second, Mishap::AllHosts(Blow::CrashAgent { down_for: 100 })));
    let scenario = scenario(backed_up(1), 50, crashes.chain([(8, RESTORE)]));
    let mut cut_short = 0;
    for seed in 0..60 {
        let Run { result, tally, .. } = scenario.run(seed);
        assert_eq!((result, tally.of(BY_RESTORE)), (Ok(Ending::Whole), 1), "{}", scenario.tell(seed).story);
        cut_short += tally.of("installations cut short");
    }
    assert!(cut_short >= 3, "only {cut_short} were cut short");
}
