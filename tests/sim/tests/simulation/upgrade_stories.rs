//! Upgrades and upkeep whose course is known. Nobody rescues these runs.

use berth_core::etcd::EtcdVersion;
use berth_sim::{
    Culprit, Deed, Ending, Flaw, Harm, Layout, Mishap, Pin, Rollout, Run, Scenario, Symptom, Upkeep, Wish,
};

use crate::epoch_stories::backed_up;
use crate::scenario;

const SEEDS: u64 = 2;
pub const V34: EtcdVersion = EtcdVersion::new(3, 4, 33);
pub const V35: EtcdVersion = EtcdVersion::new(3, 5, 28);
pub const V36: EtcdVersion = EtcdVersion::new(3, 6, 11);
pub const RELOAD: Rollout = Rollout::Reload { gap: 0 };
pub const ROLL_BACK: Mishap = Mishap::Upkeep(Upkeep::RollBack);
pub const ALLOW_36: Mishap = Mishap::Upkeep(Upkeep::Allow { version: V36, without_rehearsal: false });
pub const DEFRAG: Mishap = Mishap::Upkeep(Upkeep::Defrag { compact: false });

const UP: &str = "members that went to a later version";
const DOWN: &str = "members that went to an earlier version";
const RAISED: &str = "cluster versions raised";
const SWITCHED: &str = "epochs opened by a switch";

pub fn on(etcd: EtcdVersion, size: u8) -> Layout {
    Layout { etcd, pin: Pin::Version, ..backed_up(size) }
}

pub fn deploy(etcd: EtcdVersion, flag: Option<u8>, by: Rollout) -> Mishap {
    Mishap::Upkeep(Upkeep::Deploy(Wish { etcd, is_installed: true, flag }, by))
}

pub fn flaw(of: Culprit, shows: Symptom) -> Mishap {
    Mishap::Flaw(Flaw { of, berths: u8::MAX, shows })
}

/// Under every seed the run ends whole on this version, with these counts.
#[track_caller]
fn assert_ends_on(version: EtcdVersion, scenario: &Scenario, counts: &[(&str, u64)]) {
    for seed in 0..SEEDS {
        let Run { result, tally, etcd, .. } = scenario.run(seed);
        let is_right = (&result, etcd) == (&Ok(Ending::Whole), Some(version))
            && counts.iter().all(|(what, count)| tally.of(what) == *count)
            && tally.of("updates that timed out") == 0;
        let story = || scenario.tell(seed).story;
        assert!(is_right, "{}seed {seed} gives {result:?} on {etcd:?}, and not {counts:?} in:\n{tally}", story());
    }
}

#[test]
fn each_member_restarts_once_for_an_upgrade() {
    for (size, by) in [(1, RELOAD), (1, Rollout::Replace), (3, RELOAD), (3, Rollout::Replace), (5, RELOAD)] {
        let counts =
            [(UP, size.into()), (DOWN, 0), (RAISED, 1), ("rehearsals that passed", 2), ("updates that failed", 0)];
        assert_ends_on(V35, &scenario(on(V34, size), 10, [(7, deploy(V35, None, by))]), &counts);
    }
}

#[test]
fn a_rollback_takes_a_roll_before_the_last_member_and_a_switch_after_it() {
    for (second, switches) in [(8, 0), (25, 0), (90, 1)] {
        let scenario = scenario(on(V34, 3), second + 1, [(7, deploy(V35, None, RELOAD)), (second, ROLL_BACK)]);
        assert_ends_on(V34, &scenario, &[(RAISED, switches), (SWITCHED, switches)]);
    }
}

#[test]
fn from_3_6_on_a_rollback_is_etcds_downgrade_unless_that_is_refused() {
    let mishaps = [(7, ALLOW_36), (7, deploy(V36, None, RELOAD)), (90, ROLL_BACK)];
    assert_ends_on(V35, &scenario(on(V35, 3), 91, mishaps.clone()), &[(DOWN, 3), (SWITCHED, 0)]);
    let refused = mishaps.into_iter().chain([(0, flaw(Culprit::Etcd(V36), Symptom::RefusesDowngrade))]);
    assert_ends_on(V35, &scenario(on(V35, 3), 110, refused), &[(DOWN, 0), (SWITCHED, 1)]);
}

#[test]
fn a_version_that_fails_on_trial_fails_the_stack_and_goes_no_further() {
    for shows in [Symptom::Exits, Symptom::ExitsSoon, Symptom::NeverServes { tells_version: true }] {
        let mishaps = [(0, flaw(Culprit::Etcd(V35), shows)), (7, deploy(V35, None, Rollout::Replace))];
        let counts = [("versions that failed on trial", 1), ("updates that failed", 1), (RAISED, 0)];
        assert_ends_on(V34, &scenario(on(V34, 3), 90, mishaps), &counts);
    }
}

#[test]
fn settings_that_fail_go_no_further() {
    let mishaps = [(0, flaw(Culprit::Flag(1), Symptom::Exits)), (7, deploy(V35, Some(1), RELOAD))];
    let counts = [("settings that failed on trial", 1), ("turns taken", 1)];
    assert_ends_on(V35, &scenario(on(V35, 3), 40, mishaps), &counts);
}

#[test]
fn nobody_restarts_for_a_refused_path_an_unconfirmed_minor_or_a_failed_rehearsal() {
    let fails = (0, flaw(Culprit::Etcd(V35), Symptom::FailsRehearsal));
    for (from, to) in [(V34, V36), (V34, EtcdVersion::new(3, 5, 2)), (V35, V36), (V34, V35)] {
        let scenario = scenario(on(from, 3), 30, [fails.clone(), (7, deploy(to, None, RELOAD))]);
        assert_ends_on(from, &scenario, &[("turns taken", 0)]);
    }
}

#[test]
fn a_restore_in_the_soak_opens_on_the_old_version() {
    let restore = Mishap::Operator(Deed::Restore { back: 0 });
    let revert = Mishap::Upkeep(Upkeep::Revert(RELOAD));
    let scenario = scenario(on(V34, 3), 60, [(7, deploy(V35, None, RELOAD)), (25, restore), (59, revert)]);
    assert_ends_on(V34, &scenario, &[("epochs opened by a restore", 1), (RAISED, 0)]);
}

#[test]
fn a_last_member_that_is_scaled_in_has_another_prove_the_backup() {
    let shrink = Mishap::Operator(Deed::Resize { size: 1, clean_up: 0 });
    for second in (20..40).step_by(4) {
        let mishaps = [(7, deploy(V35, None, RELOAD)), (second, shrink.clone())];
        assert_ends_on(V35, &scenario(on(V34, 3), second + 1, mishaps), &[]);
    }
}

#[test]
fn a_stack_whose_version_has_halted_can_still_be_updated() {
    let mishaps = [
        (0, flaw(Culprit::Etcd(V35), Symptom::FailsRehearsal)),
        (7, deploy(V35, None, RELOAD)),
        (25, deploy(V35, Some(1), Rollout::Replace)),
    ];
    assert_ends_on(V34, &scenario(on(V34, 3), 90, mishaps), &[("updates that failed", 0)]);
}

#[test]
fn a_defragmentation_that_outlasts_every_patience_clears_the_alarm() {
    let scenario = scenario(on(V35, 3), 10, [(5, Mishap::Bloat { no_space: true, takes: 130_000 }), (6, DEFRAG)]);
    assert_ends_on(V35, &scenario, &[("defragmentations", 3), ("alarms cleared", 1), ("fences", 0)]);
}

#[test]
fn a_volume_that_is_lost_in_a_downgrade_is_replaced_after_a_switch() {
    let mishaps =
        [(7, ALLOW_36), (7, deploy(V36, None, RELOAD)), (90, ROLL_BACK), (96, Mishap::Volume(1, Harm::Delete))];
    assert_ends_on(V35, &scenario(on(V35, 3), 110, mishaps), &[(SWITCHED, 1)]);
}

#[test]
fn an_emptied_bucket_gets_its_binaries_back_from_the_volumes() {
    let mishaps = [
        (7, deploy(V35, None, RELOAD)),
        (90, Mishap::Upkeep(Upkeep::Revert(RELOAD))),
        (95, Mishap::LoseRecord { everything: true }),
        (110, Mishap::Volume(1, Harm::Delete)),
    ];
    assert_ends_on(V35, &scenario(on(V34, 3), 111, mishaps), &[("binaries fetched", 1)]);
}

const WEDGES: Symptom = Symptom::NeverServes { tells_version: true };

/// Healing would end the flaw, and so hide the fault.
#[track_caller]
fn assert_told_before_healing(words: &str, scenario: &Scenario) {
    for seed in 0..SEEDS {
        let Run { result, story, .. } = scenario.tell(seed);
        let (_, troubled) = story.split_once("TROUBLE").expect("every story has some");
        let is_told = troubled.split_once("HEALED").is_some_and(|(before, _)| before.contains(words));
        assert!(is_told && result == Ok(Ending::Whole), "{story}seed {seed} gives {result:?}, or lacks `{words}`");
    }
}

#[test]
fn a_member_that_hangs_on_trial_goes_back_when_the_quorum_needs_it() {
    let flaws = [(0, flaw(Culprit::Etcd(V35), WEDGES)), (7, deploy(V35, None, Rollout::Reload { gap: 60_000 }))];
    let mishaps = flaws.into_iter().chain([(25, Mishap::Partition { berths: 0b010, lasts: 200_000 })]);
    assert_told_before_healing("go back to etcd", &scenario(on(V34, 3), 140, mishaps));
}

#[test]
fn a_sole_member_that_hangs_on_its_settings_follows_a_revert() {
    for by in [RELOAD, Rollout::Replace] {
        let mishaps = [
            (0, flaw(Culprit::Flag(1), WEDGES)),
            (7, deploy(V35, Some(1), Rollout::Replace)),
            (30, Mishap::Upkeep(Upkeep::Revert(by))),
        ];
        assert_told_before_healing("etcd leads", &scenario(on(V35, 1), 70, mishaps));
    }
}

#[test]
fn a_refused_wish_does_not_hold_up_a_repair() {
    let mishaps = [(7, deploy(EtcdVersion::new(3, 5, 2), None, RELOAD)), (10, Mishap::Volume(1, Harm::Delete))];
    assert_ends_on(V34, &scenario(on(V34, 3), 11, mishaps), &[("binaries fetched", 1)]);
}

#[test]
fn the_turn_of_a_last_member_that_is_lost_does_not_hold_the_upgrade_open() {
    // One of these comes while the last member is on trial.
    for second in (36..54).step_by(2) {
        let mishaps = [(7, deploy(V35, None, RELOAD)), (second, ROLL_BACK), (second, Mishap::TurnHolder(Harm::Delete))];
        assert_ends_on(V34, &scenario(on(V34, 3), second + 1, mishaps), &[]);
    }
}

#[test]
fn a_learner_that_cannot_join_does_not_keep_a_downgrade_enabled() {
    for second in (88..104).step_by(3) {
        let grow = Mishap::Operator(Deed::Resize { size: 3, clean_up: 1000 });
        let mishaps = [(7, ALLOW_36), (7, deploy(V36, None, RELOAD)), (100, ROLL_BACK), (second, grow)];
        assert_ends_on(V35, &scenario(on(V35, 1), 110, mishaps), &[]);
    }
}

#[test]
fn a_member_that_joins_while_a_switch_waits_takes_the_clusters_minor() {
    let mishaps = [
        (7, deploy(V35, None, RELOAD)),
        (7, Mishap::Volume(1, Harm::DamageWal)),
        (7, Mishap::Upkeep(Upkeep::Switch(V35))),
    ];
    assert_ends_on(V35, &scenario(on(V34, 3), 30, mishaps), &[(SWITCHED, 1)]);
}
