//! Faults that the planner once had. Each story runs under several seeds, which vary its timing.

use berth_cloud::{Afterwards, Failure, Rates, Service};
use berth_core::config::AddressKind;
use berth_sim::{
    Blow, Deed, Encore, Ending, Harm, Layout, Millis, Mishap, Pace, Scenario, Shape, Stranger, Tls, Weather,
};

use crate::scenario;

const SEEDS: u64 = 20;

fn assert_ends_whole(scenario: &Scenario) {
    if let Some(seed) = (0..SEEDS).find(|seed| scenario.run(*seed).result != Ok(Ending::Whole)) {
        panic!("{}seed {seed} does not end whole", scenario.tell(seed).story);
    }
}

fn pool(address: AddressKind) -> Layout {
    Layout { shape: Shape::Pool { spares: 0 }, address, domain: address == AddressKind::Dns, ..Layout::default() }
}

/// Moving one of its groups points that berth's name away from a member that still votes.
fn named_enis(size: u8) -> Layout {
    Layout { size, domain: true, ..Layout::default() }
}

fn stale(chance: f64) -> Weather {
    Weather { aws: Rates { stale: chance, ..Rates::default() }, ..Weather::default() }
}

#[test]
fn a_scale_in_that_loses_quorum_takes_the_leavers_volumes_back() {
    let mishaps = [
        (0, Mishap::Host(1, Blow::Hang { lasts: 90_000 })),
        (0, Mishap::Operator(Deed::Resize { size: 1, clean_up: 90_000 })),
        (0, Mishap::Host(2, Blow::Replace)),
        (12, Mishap::Host(1, Blow::PowerLoss(Afterwards::Terminate))),
        (12, Mishap::Host(2, Blow::PowerLoss(Afterwards::Terminate))),
    ];
    assert_ends_whole(&scenario(Layout::default(), 20, mishaps));
}

#[test]
fn retiring_a_berth_that_has_not_joined_ends_the_request() {
    let mishaps = [(0, Mishap::BadImage), (15, Mishap::Operator(Deed::Retire(0)))];
    assert_ends_whole(&Scenario { from_birth: true, ..scenario(pool(AddressKind::Eni), 20, mishaps) });
}

#[test]
fn an_eip_that_a_stale_description_hides_is_still_released_first() {
    let layout = Layout { address: AddressKind::Eip, ..Layout::default() };
    assert_ends_whole(&Scenario {
        weather: stale(0.4),
        ..scenario(layout, 40, [(0, Mishap::AllHosts(Blow::Replace))])
    });
}

#[test]
fn a_name_that_leads_to_another_member_does_not_keep_a_lost_one_alive() {
    let mishaps = [(0, Mishap::Volume(0, Harm::Delete)), (1, Mishap::Host(1, Blow::PowerLoss(Afterwards::Terminate)))];
    assert_ends_whole(&scenario(pool(AddressKind::Dns), 20, mishaps));
}

#[test]
fn a_joiner_that_etcd_keeps_refusing_says_so() {
    let mishaps = [
        (0, Mishap::BadImage),
        (0, Mishap::Host(1, Blow::Terminate)),
        (0, Mishap::Operator(Deed::Resize { size: 5, clean_up: 0 })),
    ];
    assert_ends_whole(&scenario(Layout::default(), 60, mishaps));
}

#[test]
fn a_leader_that_takes_a_live_peer_for_inactive_holds_up_no_change_of_membership() {
    let deeds = [Deed::Resize { size: 5, clean_up: 0 }, Deed::Replace(1), Deed::Replace(2)];
    for deed in deeds {
        let mishaps = [(0, Mishap::Host(0, Blow::MisjudgePeer)), (1, Mishap::Operator(deed))];
        assert_ends_whole(&scenario(Layout::default(), 20, mishaps));
    }
}

#[test]
fn only_a_release_that_follows_a_crash_waits_for_calls_that_may_land_late() {
    let layout = Layout { address: AddressKind::Eip, pace: Pace::Instant, ..Layout::default() };
    let (crash, replace) = (Mishap::Host(1, Blow::CrashAgent { down_for: 100 }), Mishap::Host(1, Blow::Replace));
    for (mishaps, waits) in [(vec![crash, replace.clone()], true), (vec![replace], false)] {
        let run = scenario(layout.clone(), 20, mishaps.into_iter().map(|mishap| (0, mishap))).tell(0);
        let has_waited = run.story.contains("may still be on its way");
        assert!(run.result == Ok(Ending::Whole) && has_waited == waits, "{}", run.story);
    }
}

#[test]
fn a_volume_that_will_not_mount_is_replaced_on_the_default_timers() {
    let layout = Layout { pace: Pace::Typical, ..Layout::default() };
    assert_ends_whole(&scenario(layout, 1, [(0, Mishap::Volume(1, Harm::BreakFilesystem))]));
}

#[test]
fn a_later_epoch_that_was_mounted_without_the_record_gets_no_copy_of_it() {
    let mishaps = [
        (0, Mishap::Outage { service: Service::S3, failure: Failure::Down, lasts: 40_000 }),
        (0, Mishap::Volume(1, Harm::SwapForStranger(Stranger::LaterEpoch))),
        (1, Mishap::AllHosts(Blow::CrashAgent { down_for: 100 })),
    ];
    assert_ends_whole(&scenario(pool(AddressKind::Eni), 60, mishaps));
}

#[test]
fn shrinking_to_a_retired_berth_brings_it_back() {
    let mishaps =
        [(0, Mishap::Operator(Deed::Retire(0))), (0, Mishap::Operator(Deed::Resize { size: 1, clean_up: 0 }))];
    assert_ends_whole(&scenario(pool(AddressKind::Eni), 20, mishaps));
}

#[test]
fn a_stalled_host_whose_certificates_expire_still_asks_to_be_replaced() {
    let layout = Layout { tls: Tls::ShortLived, pace: Pace::Typical, ..Layout::default() };
    // The first fault uses the fence up, so that the second must wait.
    let mishaps = [(0, Mishap::Host(0, Blow::Hang { lasts: 90_000 }))];
    assert_ends_whole(&Scenario { encore: Some(Encore::StalledHost), ..scenario(layout, 90, mishaps) });
}

#[test]
fn a_turn_that_cannot_be_used_is_given_back() {
    let mishaps = (0..3).map(|berth| (0, Mishap::Host(berth, Blow::Replace)));
    for moved_at in 5..9 {
        let moved = (moved_at, Mishap::Operator(Deed::MoveGroup { berth: 2, zone: 0 }));
        assert_ends_whole(&scenario(named_enis(3), 20, mishaps.clone().chain([moved])));
    }
}

#[test]
fn an_unwanted_member_that_has_lost_its_name_leaves_in_its_turn() {
    let mishaps = [
        (0, Mishap::Operator(Deed::MoveGroup { berth: 2, zone: 0 })),
        (0, Mishap::Operator(Deed::Resize { size: 1, clean_up: 5000 })),
    ];
    assert_ends_whole(&scenario(named_enis(3), 20, mishaps));
}

#[test]
fn a_learner_that_a_rebuilt_record_lacks_is_still_promoted() {
    for lost_at in 6..16 {
        let mishaps = [
            (0, Mishap::Operator(Deed::Resize { size: 3, clean_up: 0 })),
            (lost_at, Mishap::LoseRecord { everything: false }),
        ];
        assert_ends_whole(&scenario(Layout { size: 1, ..Layout::default() }, 16, mishaps));
    }
}

#[test]
fn a_sole_founder_whose_data_is_damaged_begins_again() {
    let layout = Layout { size: 1, ..pool(AddressKind::Eni) };
    let mishaps = (4000..9000).step_by(1250).map(|at| vec![(at, Mishap::Volume(0, Harm::DamageWal))]);
    for mishaps in mishaps {
        let scenario = Scenario { from_birth: true, mishaps, ..scenario(layout.clone(), 10, []) };
        // Damage after the founding is for a recovery to mend.
        if let Some(seed) = (0..SEEDS).find(|seed| scenario.run(*seed).result.is_err()) {
            panic!("{}seed {seed} fails", scenario.tell(seed).story);
        }
    }
}

/// These need a coincidence that only their own seed gives. They guard for as long as seeds are drawn as they are now.
#[test]
fn drawn_seeds_that_once_failed_pass() {
    let seeds = [
        (2280, "a host asked to be replaced after its vanished device had come back"),
        (5621, "the leader removed an unwanted voter whose EIP was late"),
        (9681, "a new volume took the EIP and the seat of a voter that a rebuilt record lacked"),
        (17581, "an old look at the link let the volume go before the ENI"),
        (26353, "an unwanted member that a rebuilt record lacked kept its volume"),
        (36808, "a pool with too few instances left a voter's volume for one with no member"),
        (50053, "a learner that had lost its log before it was named started again under its ID"),
        (61381, "a founder waited for a name that a spare had left behind"),
        (80466, "a release detached an earlier attachment of the ENI, and waited for the present one"),
        (80492, "a member that was behind in a rotation put the lost CAs back for good"),
        (1_000_003, "a volume that did not mount was never replaced, since a remade record did not name it"),
        (1_001_060, "a last backup outlasted its epoch, and read the next one's data"),
        (1_002_817, "a new volume that could not be read for a while was tagged superseded, and never formatted"),
        (1_003_141, "each try to mount the only volume started the wait for its retirement anew"),
        (1_010_470, "a learner at a new address was left in the cluster when its berth was scaled in"),
        (1_011_553, "a dead member's volume did not mount, and a remade record never named it"),
        (1_011_864, "a member at a new address needed the record to restart, and a restart to rebuild the record"),
        (1_013_970, "a removed member kept starting, so its volume was never read and no move was recovered from"),
        (1_016_989, "a remade record overwrote the copies that told of a move"),
        (1_017_662, "an epoch opened past a voter's volume that had lost its tag, its holder and the record"),
    ];
    for (seed, fault) in seeds {
        let run = Scenario::draw(seed).tell(seed);
        assert!(run.result.is_ok(), "{}seed {seed} fails, as it did when {fault}", run.story);
    }
}

/// Under every seed the run ends whole, and `is_right` holds for its story from the first fault until the healing.
fn assert_during_trouble(scenario: &Scenario, is_right: impl Fn(&str) -> bool) {
    for seed in 0..SEEDS {
        let run = scenario.tell(seed);
        let trouble = run.story.split_once("TROUBLE").and_then(|(_, rest)| rest.split_once("HEALED"));
        let is_right = trouble.is_some_and(|(trouble, _)| is_right(trouble));
        assert!(is_right && run.result == Ok(Ending::Whole), "{}seed {seed} fails", run.story);
    }
}

/// How many voters serve at the end of the story, and how many there are.
fn last_standing(story: &str) -> Option<(usize, usize)> {
    let (serving, voters) = story.rsplit_once("cluster: ")?.1.split_once(" serve")?.0.split_once(" of ")?;
    let count = |list: &str| list.split(',').filter(|id| *id != "[]").count();
    Some((count(serving), count(voters)))
}

/// The berth's instance goes, and its successor has no agent until the healing.
fn down_until_healed(berth: u8) -> [(Millis, Mishap); 2] {
    [(0, Mishap::BadImage), (0, Mishap::Host(berth, Blow::PowerLoss(Afterwards::Terminate)))]
}

#[test]
fn a_scale_in_keeps_quorum_while_a_member_that_stays_is_down() {
    let mishaps =
        down_until_healed(1).into_iter().chain([(5, Mishap::Operator(Deed::Resize { size: 3, clean_up: 0 }))]);
    let scenario = scenario(Layout { size: 5, ..Layout::default() }, 60, mishaps);
    assert_during_trouble(&scenario, |story| last_standing(story) == Some((2, 3)));
}

#[test]
fn a_scale_in_removes_a_leaver_that_is_dead() {
    let mishaps =
        down_until_healed(4).into_iter().chain([(5, Mishap::Operator(Deed::Resize { size: 3, clean_up: 0 }))]);
    let scenario = scenario(Layout { size: 5, ..Layout::default() }, 70, mishaps);
    assert_during_trouble(&scenario, |story| last_standing(story) == Some((3, 3)));
}

#[test]
fn a_scheduled_event_starts_nothing_while_another_member_is_down() {
    let mishaps = down_until_healed(1).into_iter().chain([(5, Mishap::Host(0, Blow::Maintenance { after: 600_000 }))]);
    assert_during_trouble(&scenario(Layout::default(), 40, mishaps), |story| {
        story.contains("cannot be spared") && !story.contains("ask Auto Scaling to replace")
    });
}

#[test]
fn a_sole_member_whose_group_moves_keeps_serving() {
    let mishaps = [(0, Mishap::Operator(Deed::MoveGroup { berth: 0, zone: 1 }))];
    assert_during_trouble(&scenario(Layout { size: 1, ..Layout::default() }, 50, mishaps), |story| {
        story.contains("create a volume") && !story.contains("stop etcd")
    });
}

#[test]
fn a_learner_that_was_removed_while_its_volume_lay_unused_joins_anew() {
    let mut set_aside = 0;
    for lost_at in 8..16 {
        let lost = down_until_healed(1).map(|(_, mishap)| (lost_at, mishap));
        let mishaps = lost.into_iter().chain([(0, Mishap::Operator(Deed::Resize { size: 3, clean_up: 0 }))]);
        let scenario = scenario(Layout { size: 1, ..Layout::default() }, 50, mishaps);
        for seed in 0..SEEDS {
            let run = scenario.run(seed);
            assert_eq!(run.result, Ok(Ending::Whole), "{}", scenario.tell(seed).story);
            set_aside += run.tally.of("data set aside");
        }
    }
    assert!(set_aside > 0, "no run lost its learner");
}

#[test]
fn a_member_that_dies_just_after_its_promotion_is_not_judged_by_a_look_from_before_its_log() {
    let grow = (0, Mishap::Operator(Deed::Resize { size: 3, clean_up: 0 }));
    let calm = scenario(Layout { size: 1, pace: Pace::Instant, ..Layout::default() }, 30, [grow]);
    let mut kills = 0;
    for seed in 0..SEEDS {
        let story = calm.tell(seed).story;
        let time_of = |line: &str| {
            (line.split_whitespace().next().expect("the story has it").parse::<f64>().expect("the story has it")
                * 1000.0) as Millis
        };
        let began = time_of(story.lines().find(|line| line.contains("TROUBLE")).expect("the story has it"));
        let promoted = time_of(story.lines().rfind(|line| line.contains("promote member")).expect("the story has it"));
        let mut struck = calm.clone();
        let joiner =
            if story.rfind("etcd-1 as a new learner") > story.rfind("etcd-2 as a new learner") { 1 } else { 2 };
        struck.mishaps.push((promoted - began + 50, Mishap::Host(joiner, Blow::KillEtcd)));
        let run = struck.tell(seed);
        assert!(run.result.is_ok() && !run.story.contains("remove member"), "{}", run.story);
        kills += run.story.matches("etcd dies").count();
    }
    assert_eq!(kills as u64, SEEDS);
}
