use std::ops::Range;

use berth_sim::{FIRST_RECOVERY_SEED, FIRST_UPGRADE_SEED, Scenario, run_seeds};

const SEEDS: u64 = 3500;
/// Each costs three of the others.
const RECOVERY_SEEDS: u64 = 500;
const UPGRADE_SEEDS: u64 = 600;

const ONCE_FAILED: &[u64] = &[
    502_888, 506_851, 660_899, 681_707, 712_549, 1_101_583, 1_101_939, 1_217_065, 1_301_400, 1_315_365, 1_317_408,
    1_319_238, 1_327_542, 2_010_270, 2_010_400, 2_010_950, 2_011_180, 2_013_418, 2_014_119, 2_202_188, 2_212_323,
    2_214_780, 2_300_576, 2_301_682, 2_302_235, 2_302_965, 2_303_420, 2_303_493, 2_310_862, 2_311_815, 2_312_020,
    2_312_588, 2_313_656, 2_325_091, 2_328_707, 2_402_361,
];

/// Well below what these seeds give. A change that makes one of them rare has blunted the simulation.
const AT_LEAST: &[(&str, u64)] = &[
    ("acknowledged writes", 40_000),
    ("agents paused for over 10 s", 400),
    ("agents struck between an effect and its reply", 1000),
    ("calls that landed after their agent died", 200),
    ("certificates renewed", 1400),
    ("clocks skewed", 300),
    ("data set aside", 200),
    ("encores with a fault that does not end", 300),
    ("encores without AWS", 100),
    ("fences", 400),
    ("formats cut short", 4),
    ("foundings taken over", 9),
    ("groups moved by agents", 40),
    ("hooks completed by a peer", 900),
    ("losses of quorum", 1000),
    ("members removed", 800),
    ("outages of AWS", 400),
    ("outages of a zone", 400),
    ("partitions", 400),
    ("records rebuilt", 100),
    ("replies lost by AWS", 9000),
    ("replies lost by etcd", 40),
    ("requests finished", 500),
    ("sizes lowered", 100),
    ("sizes raised", 100),
    ("stale descriptions of volumes", 2000),
    ("strangers' volumes", 90),
    ("turns taken", 1000),
    ("volumes copied", 90),
    ("volumes damaged", 500),
    ("volumes lost", 500),
    ("volumes reformatted on request", 20),
    ("runs that ended whole", 3010),
];

const AT_LEAST_IN_RECOVERIES: &[(&str, u64)] = &[
    ("cancellations after the seal", 3),
    ("ended epochs' data set aside", 200),
    ("epochs opened by a restore", 80),
    ("epochs opened by an import", 15),
    ("epochs opened from a volume", 60),
    ("epochs opened from the newest backup", 50),
    ("last backups", 40),
    ("records made by the operator", 20),
    ("recoveries refused", 200),
    ("recoveries unasked, for lost volumes", 25),
    ("recoveries unasked, for new addresses", 6),
    ("requests that sealed", 250),
    ("requests that stopped short", 10),
    ("restores asked to be undone", 10),
    ("sleepers terminated", 25),
    ("sources refused", 5),
    ("runs that ended whole", 480),
];

const AT_LEAST_IN_UPGRADES: &[(&str, u64)] = &[
    ("alarms cleared", 15),
    ("binaries fetched", 60),
    ("cluster versions lowered", 20),
    ("cluster versions raised", 110),
    ("configs reverted", 130),
    ("defragmentations", 170),
    ("downgrades enabled", 4),
    ("epochs opened by a restore", 35),
    ("epochs opened by a switch", 40),
    ("last members that crossed", 90),
    ("members that went to a later version", 500),
    ("members that went to an earlier version", 150),
    ("records lost", 35),
    ("rehearsals that crashed", 2),
    ("rehearsals that failed", 2),
    ("rehearsals that passed", 350),
    ("rollbacks by a roll", 85),
    ("settings that failed on trial", 4),
    ("updates that failed", 20),
    ("versions that failed on trial", 25),
    ("volumes lost", 70),
    ("runs that ended whole", 590),
];

#[test]
fn drawn_clusters_keep_the_promises_and_heal() {
    assert_pass(0..SEEDS, AT_LEAST);
}

#[test]
fn drawn_restores_and_recoveries_keep_the_promises_and_heal() {
    assert_pass(FIRST_RECOVERY_SEED..FIRST_RECOVERY_SEED + RECOVERY_SEEDS, AT_LEAST_IN_RECOVERIES);
}

#[test]
fn drawn_upgrades_keep_the_promises_and_come_to_rest() {
    assert_pass(FIRST_UPGRADE_SEED..FIRST_UPGRADE_SEED + UPGRADE_SEEDS, AT_LEAST_IN_UPGRADES);
}

#[test]
fn seeds_that_once_failed_pass() {
    for seed in ONCE_FAILED {
        assert_pass(*seed..seed + 1, &[]);
    }
}

fn assert_pass(seeds: Range<u64>, at_least: &[(&str, u64)]) {
    let batch = run_seeds(seeds, None, 10, |_, _, _| {});
    if let Some((seed, _)) = batch.failures.first() {
        let story = Scenario::draw(*seed).tell(*seed).story;
        panic!("{story}\n`berth-sim --seed {seed}` tells this story. All failures: {:#?}", batch.failures);
    }
    for (what, least) in at_least {
        assert!(batch.tally.of(what) >= *least, "fewer than {least} {what} in:\n{}", batch.tally);
    }
}

#[test]
fn a_seed_always_gives_the_same_run_whether_or_not_it_is_told() {
    let plots = [FIRST_RECOVERY_SEED, FIRST_UPGRADE_SEED].into_iter().flat_map(|first| first..first + 5);
    for seed in (0..15).chain(plots) {
        let scenario = Scenario::draw(seed);
        let (told, silent) = (scenario.tell(seed), scenario.run(seed));
        assert_eq!(told, scenario.tell(seed));
        assert_eq!((told.result, told.tally), (silent.result, silent.tally));
        assert!(told.story.contains("the agent starts"));
    }
}
