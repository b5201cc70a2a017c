//! The same for the checks of upgrades and upkeep.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use berth_core::check::Promise::{
    ChangesAreTriedFirst, EtcdOutlivesAgentAndAws, LostQuorumIsWaitedOut, OneDisruptionAtATime,
};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{BackupPoint, InstanceId, Report, Trial, Unknown};
use berth_core::observe::{Disk, Me, Mounted, Probe, Reading, StampFile, Unit};
use berth_core::record::{Goal, Order, Purpose, Turn};
use berth_core::software::Digest;
use berth_core::step::{Done, Outcome, Step, UpgradeStep};
use berth_sim::{Blow, Culprit, Failure, Mishap, Saboteur, Scenario, Symptom, Upkeep};

use crate::epoch_sabotage::edit_goal;
use crate::sabotage::{assert_caught_in, edit_record};
use crate::scenario;
use crate::upgrade_stories::{ALLOW_36, DEFRAG, RELOAD, V34, V35, V36, deploy, flaw, on};

/// These runs are long.
const SEEDS: u64 = 3;

fn upgrade() -> Scenario {
    scenario(on(V34, 3), 10, [(7, deploy(V35, None, RELOAD))])
}

/// All but the first `REAL`.
#[derive(Default)]
struct FakesRehearsals<const REAL: u32>(Cell<u32>);

impl<const REAL: u32> Saboteur for FakesRehearsals<REAL> {
    fn intercept(&self, step: &Step) -> Option<Outcome> {
        let is_faked =
            matches!(step, Step::Upgrade(UpgradeStep::Rehearse { .. })) && self.0.replace(self.0.get() + 1) >= REAL;
        is_faked.then_some(Ok(Done::Rehearsed { revision: 1, took: Duration::ZERO }))
    }
}

#[test]
fn a_faked_rehearsal_lets_an_untried_version_run() {
    assert_caught_in::<FakesRehearsals<0>>(SEEDS, ChangesAreTriedFirst, "before a rehearsal", &upgrade());
}

#[test]
fn a_faked_last_rehearsal_crosses_without_a_proven_backup() {
    assert_caught_in::<FakesRehearsals<1>>(SEEDS, ChangesAreTriedFirst, "no fresh proof", &upgrade());
}

#[derive(Default)]
struct Hurries;

impl Saboteur for Hurries {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        edit_record(reading, |record| {
            record.etcd.iter_mut().flat_map(|it| &mut it.upgrade).for_each(|upgrade| upgrade.hurried = true);
        });
    }
}

#[test]
fn a_last_member_that_thinks_itself_hurried_cuts_the_soak_short() {
    assert_caught_in::<Hurries>(SEEDS, ChangesAreTriedFirst, "before the soak", &upgrade());
}

#[derive(Default)]
struct FlattersThePatch;

impl Saboteur for FlattersThePatch {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        edit_record(reading, |record| {
            if let Some(versions) = &mut record.etcd {
                versions.settled = V35;
                versions.archives.insert(V35, Some(Digest::of(b"")));
            }
        });
    }
}

#[test]
fn an_agent_that_misreads_the_patch_restarts_for_a_refused_path() {
    let scenario = scenario(on(EtcdVersion::new(3, 5, 16), 3), 30, [(7, ALLOW_36), (7, deploy(V36, None, RELOAD))]);
    assert_caught_in::<FlattersThePatch>(SEEDS, EtcdOutlivesAgentAndAws, "for no cause", &scenario);
}

#[derive(Default)]
struct HushesFailedTrials;

impl Saboteur for HushesFailedTrials {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Disk(Disk::Mounted(Mounted { stamp: StampFile::Present(stamp), .. })) = reading {
            std::sync::Arc::make_mut(stamp).trial.take_if(|trial| matches!(trial, Trial::Failed { .. }));
        }
    }
}

#[test]
fn a_failure_that_is_not_recorded_is_repeated() {
    let mishaps = [(0, flaw(Culprit::Etcd(V35), Symptom::Exits)), (7, deploy(V35, None, RELOAD))];
    let scenario = scenario(on(V34, 3), 40, mishaps);
    assert_caught_in::<HushesFailedTrials>(SEEDS, ChangesAreTriedFirst, "has failed on it", &scenario);
}

/// From all but the instance on which they failed.
#[derive(Default)]
struct HidesFailedSettings(RefCell<Option<InstanceId>>);

impl Saboteur for HidesFailedSettings {
    fn falsify(&self, me: &Me, reading: &mut Reading) {
        if let Reading::Unit(Unit::Stopped { exit: Some(_) }) = reading {
            self.0.borrow_mut().get_or_insert_with(|| me.instance.clone());
        } else if self.0.borrow().as_ref() != Some(&me.instance) {
            edit_record(reading, |record| record.failed_settings = None);
        }
    }
}

#[test]
fn an_agent_that_misses_the_failure_of_settings_restarts_for_them() {
    let mishaps = [(0, flaw(Culprit::Flag(1), Symptom::Exits)), (7, deploy(V35, Some(1), RELOAD))];
    let scenario = scenario(on(V35, 3), 40, mishaps);
    assert_caught_in::<HidesFailedSettings>(SEEDS, EtcdOutlivesAgentAndAws, "for no cause", &scenario);
}

/// The agents take the switch for a restore: of the backup that was newest when they first looked, or is now.
#[derive(Default)]
struct RestoresInstead<const NEWEST: bool>(RefCell<Option<BackupPoint>>);

impl<const NEWEST: bool> Saboteur for RestoresInstead<NEWEST> {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        let mut point = self.0.borrow_mut();
        if let Reading::Backups(backups) = reading
            && (NEWEST || point.is_none())
        {
            *point = backups.newest.as_ref().map(|newest| newest.point.clone());
        }
        if let Some(point) = point.clone() {
            edit_goal(reading, |goal| *goal = Goal::Backup(point));
        }
    }
}

fn switch() -> Scenario {
    scenario(on(V34, 3), 20, [(15, Mishap::Upkeep(Upkeep::Switch(V35)))])
}

#[test]
fn a_switch_from_a_backup_loses_writes() {
    assert_caught_in::<RestoresInstead<false>>(SEEDS, LostQuorumIsWaitedOut, "was acknowledged", &switch());
}

#[test]
fn a_switch_with_a_bump_loses_the_revisions() {
    assert_caught_in::<RestoresInstead<true>>(SEEDS, LostQuorumIsWaitedOut, "takes revision", &switch());
}

fn defragmentation(takes: u64, more: Option<(u64, Mishap)>) -> Scenario {
    scenario(on(V35, 3), 20, [(7, Mishap::Bloat { no_space: false, takes }), (7, DEFRAG)].into_iter().chain(more))
}

#[derive(Default)]
struct ForgesTheTurn;

impl Saboteur for ForgesTheTurn {
    fn falsify(&self, me: &Me, reading: &mut Reading) {
        edit_record(reading, |record| {
            if let Some((Order::Defrag(left), since)) = record.request.as_ref().map(|it| (&it.order, it.at)) {
                let (instance, purpose, unknown) = (me.instance.clone(), Purpose::Restart, Unknown::new());
                record.turn = left.berths.first().map(|&berth| Turn { berth, instance, purpose, since, unknown });
            }
        });
    }
}

#[test]
fn an_agent_that_believes_it_has_the_turn_defragments_without_it() {
    assert_caught_in::<ForgesTheTurn>(SEEDS, OneDisruptionAtATime, "without the turn", &defragmentation(2000, None));
}

#[derive(Default)]
struct HidesLeadership;

impl Saboteur for HidesLeadership {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Local(Probe::Answered(status)) = reading {
            status.leader = None;
        }
    }
}

#[test]
fn a_leader_that_does_not_know_it_defragments() {
    assert_caught_in::<HidesLeadership>(SEEDS, OneDisruptionAtATime, "while it leads", &defragmentation(2000, None));
}

#[derive(Default)]
struct HidesTheTempFile;

impl Saboteur for HidesTheTempFile {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Disk(Disk::Mounted(mounted)) = reading {
            mounted.defragmenting = false;
        }
    }
}

#[test]
fn a_new_agent_that_misses_the_temp_file_takes_a_defragmentation_for_a_hang() {
    let crash = (15, Mishap::Host(0, Blow::CrashAgent { down_for: 100 }));
    let scenario = defragmentation(150_000, Some(crash));
    assert_caught_in::<HidesTheTempFile>(SEEDS, OneDisruptionAtATime, "taken for a hang", &scenario);
}

#[derive(Default)]
struct WithholdsReasons;

impl Saboteur for WithholdsReasons {
    fn censor(&self, report: &mut Report) {
        report.notices.clear();
    }
}

#[test]
fn a_member_that_keeps_its_version_must_say_why() {
    let scenario = scenario(on(V34, 1), 10, [(7, deploy(V36, None, RELOAD))]);
    assert!(scenario.run(0).result.is_ok());
    let result = scenario.sabotage(0, &WithholdsReasons).result;
    assert!(matches!(&result, Err(Failure::Unsettled(flaw)) if flaw.contains("and not 3.6.11")), "{result:?}");
}
