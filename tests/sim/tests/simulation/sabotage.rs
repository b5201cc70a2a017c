//! A guard of each promise is taken away, by lying to the agent or by swallowing its steps, and the promise's
//! check must notice. The same scenario without the saboteur must pass.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use berth_core::check::Promise;
use berth_core::model::{InstanceId, Report, VolumeId};
use berth_core::observe::{BucketRecord, Content, Disk, Me, Member, Mounted, Peers, Probe, Reading, StampFile, Unit};
use berth_core::record::{Change, Record, Turn};
use berth_core::step::{BucketStep, CloudStep, Done, Outcome, Step};
use berth_sim::{Blow, Failure, Harm, Layout, Mishap, Saboteur, Scenario, Shape, Tls};

use crate::scenario;

const SEEDS: u64 = 10;

fn assert_caught<S: Saboteur + Default>(promise: Promise, scenario: &Scenario) {
    assert_caught_saying::<S>(promise, "", scenario);
}

pub fn assert_caught_saying<S: Saboteur + Default>(promise: Promise, words: &str, scenario: &Scenario) {
    assert_caught_in::<S>(SEEDS, promise, words, scenario);
}

/// Some runs get away with it, as a real cluster might.
pub fn assert_caught_in<S: Saboteur + Default>(seeds: u64, promise: Promise, words: &str, scenario: &Scenario) {
    let mut caught = 0;
    let mut story = String::new();
    for seed in 0..seeds {
        assert_eq!(scenario.run(seed).result.err(), None, "seed {seed} fails with no saboteur");
        let run = scenario.sabotage(seed, &S::default());
        match run.result {
            Err(Failure::Broken(violation)) if violation.promise == promise && violation.how.contains(words) => {
                caught += 1
            }
            _ => story = run.story,
        }
    }
    assert!(caught > seeds / 2, "{story}\nonly {caught} of {seeds} runs were found to break {promise}");
}

pub fn edit_record(reading: &mut Reading, edit: impl FnOnce(&mut Record)) {
    if let Reading::Record(BucketRecord::Present { record, .. }) = reading {
        edit(Arc::make_mut(record));
    }
}

/// Hides what an instance has attached, and says that its detach has nothing to do.
#[derive(Default)]
struct HidesAttachments;

impl Saboteur for HidesAttachments {
    fn falsify(&self, me: &Me, reading: &mut Reading) {
        match reading {
            Reading::Disk(disk) => *disk = Disk::Absent { still_mounted: false, others: Vec::new() },
            Reading::Inventory(inventory) => inventory.volumes.retain(|volume| volume.holder() != Some(&me.instance)),
            _ => {}
        }
    }

    fn intercept(&self, step: &Step) -> Option<Outcome> {
        matches!(step, Step::Cloud(CloudStep::DetachVolume { .. })).then_some(Ok(Done::NothingToDo))
    }
}

#[test]
fn an_agent_that_cannot_see_its_volume_takes_a_second() {
    let layout = Layout { shape: Shape::Pool { spares: 0 }, ..Layout::default() };
    let mishaps = [(0, Mishap::BadImage), (0, Mishap::BadImage)];
    assert_caught::<HidesAttachments>(
        Promise::OneHolder,
        &Scenario { from_birth: true, ..scenario(layout, 90, mishaps) },
    );
}

/// Passes a damaged filesystem off as a blank disk, and from then on hides that any volume was ever used.
#[derive(Default)]
struct SeesBlank {
    has_lied: Cell<bool>,
}

impl Saboteur for SeesBlank {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        match reading {
            Reading::Disk(Disk::Unmounted { content: content @ Content::Remnant, .. }) => {
                *content = Content::Blank;
                self.has_lied.set(true);
            }
            _ if !self.has_lied.get() => {}
            Reading::Inventory(inventory) => inventory.volumes.iter_mut().for_each(|volume| volume.usage = None),
            _ => edit_record(reading, |record| record.berths.clear()),
        }
    }
}

#[test]
fn an_agent_that_takes_a_zeroed_superblock_for_a_new_volume_formats_data() {
    let mishaps = [(0, Mishap::Volume(1, Harm::ZeroSuperblock))];
    assert_caught::<SeesBlank>(Promise::NoDataDestroyedOnAGuess, &scenario(Layout::default(), 10, mishaps));
}

/// Hides every trace of an earlier cluster but the record's absence.
#[derive(Default)]
struct HidesThePast;

impl Saboteur for HidesThePast {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Inventory(inventory) = reading {
            inventory.volumes.iter_mut().for_each(|volume| volume.usage = None);
        } else if let Reading::Reports(reports) = reading {
            reports.0.clear();
        }
    }
}

#[test]
fn an_agent_that_takes_a_missing_record_for_a_new_name_founds_a_second_cluster() {
    let mishaps = [
        (10, Mishap::Host(0, Blow::Hang { lasts: 60_000 })),
        (10, Mishap::Host(0, Blow::Isolate { from_peers: true, from_aws: true, lasts: 60_000 })),
        (11, Mishap::Volume(1, Harm::SwapForBlank)),
        (11, Mishap::Volume(2, Harm::SwapForBlank)),
        (11, Mishap::LoseRecord { everything: true }),
    ];
    assert_caught::<HidesThePast>(Promise::NoSecondCluster, &scenario(Layout::default(), 60, mishaps));
}

/// Makes a copy's stamp name the volume that carries it.
#[derive(Default)]
struct DisguisesCopies {
    attached: RefCell<Vec<(InstanceId, VolumeId)>>,
}

impl Saboteur for DisguisesCopies {
    fn falsify(&self, me: &Me, reading: &mut Reading) {
        match reading {
            Reading::Inventory(inventory) => {
                let held = inventory.volumes.iter().filter_map(|it| Some((it.holder()?.clone(), it.id.clone())));
                *self.attached.borrow_mut() = held.collect();
            }
            Reading::Disk(Disk::Mounted(Mounted { stamp: StampFile::Present(stamp), .. })) => {
                if let Some((_, volume)) = self.attached.borrow().iter().find(|(holder, _)| *holder == me.instance) {
                    Arc::make_mut(stamp).volume = volume.clone();
                }
            }
            _ => {}
        }
    }
}

#[test]
fn an_agent_that_takes_a_copy_for_the_original_revives_its_member() {
    let layout = Layout { tls: Tls::Off, ..Layout::default() };
    let mishaps = [(0, Mishap::Volume(1, Harm::SwapForCopy { after: 5000, keep: false }))];
    assert_caught::<DisguisesCopies>(Promise::MemberIdNeverOutlivesItsData, &scenario(layout, 10, mishaps));
}

/// Tells each agent that it has the turn, and lets nobody write that down.
#[derive(Default)]
struct GivesEverybodyTheTurn {
    taken: RefCell<Vec<Turn>>,
}

impl Saboteur for GivesEverybodyTheTurn {
    fn falsify(&self, me: &Me, reading: &mut Reading) {
        let own = self.taken.borrow().iter().find(|turn| turn.instance == me.instance).cloned();
        edit_record(reading, |record| record.turn = own);
    }

    fn intercept(&self, step: &Step) -> Option<Outcome> {
        let Step::Bucket(BucketStep::ChangeRecord { change: Change::TakeTurn(turn), .. }) = step else { return None };
        self.taken.borrow_mut().push(turn.clone());
        Some(Ok(Done::Plain))
    }
}

#[test]
fn agents_that_only_think_that_they_have_the_turn_stop_healthy_members() {
    let mishaps = [(10, Mishap::AllHosts(Blow::Replace))];
    assert_caught::<GivesEverybodyTheTurn>(Promise::OneDisruptionAtATime, &scenario(Layout::default(), 20, mishaps));
}

/// Once a member has served, it seems to serve for ever.
#[derive(Default)]
struct PraisesTheDead {
    served: RefCell<Peers>,
}

impl Saboteur for PraisesTheDead {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        let Reading::Peers(Peers(probes)) = reading else { return };
        let Peers(served) = &mut *self.served.borrow_mut();
        for (host, probe) in probes {
            if probe.status().is_some_and(|status| status.members.is_some()) {
                served.insert(host.clone(), probe.clone());
            } else if let Some(earlier) = served.get(host) {
                *probe = earlier.clone();
            }
        }
    }
}

#[test]
fn an_agent_that_cannot_see_a_dead_peer_takes_the_turn_and_the_quorum_with_it() {
    let mishaps = [(5, Mishap::Host(0, Blow::Hang { lasts: 60_000 })), (12, Mishap::Host(1, Blow::Replace))];
    assert_caught::<PraisesTheDead>(Promise::OneDisruptionAtATime, &scenario(Layout::default(), 60, mishaps));
}

/// Makes a running etcd seem to have been started with other CAs.
#[derive(Default)]
struct FindsFaultWithEtcd;

impl Saboteur for FindsFaultWithEtcd {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Unit(Unit::Running { with, .. }) = reading {
            with.trust = None;
        }
    }
}

#[test]
fn an_agent_that_does_not_know_its_own_etcd_stops_it_for_no_cause() {
    assert_caught::<FindsFaultWithEtcd>(Promise::EtcdOutlivesAgentAndAws, &scenario(Layout::default(), 30, []));
}

#[test]
fn an_agent_that_cannot_see_the_loss_of_quorum_has_its_instance_replaced() {
    let mishaps = [
        (5, Mishap::Host(0, Blow::Hang { lasts: 70_000 })),
        (5, Mishap::Host(1, Blow::Hang { lasts: 70_000 })),
        (30, Mishap::Host(2, Blow::StallIo { lasts: 40_000 })),
    ];
    assert_caught::<PraisesTheDead>(Promise::LostQuorumIsWaitedOut, &scenario(Layout::default(), 75, mishaps));
}

/// Shows a learner to its agent as a voter that serves.
#[derive(Default)]
struct FlattersLearners {
    members: RefCell<Vec<Member>>,
}

impl Saboteur for FlattersLearners {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        let Reading::Local(Probe::Answered(status)) = reading else { return };
        match &status.members {
            Some(members) => *self.members.borrow_mut() = members.to_vec(),
            None if status.learner => {
                let promoted = |member: &Member| Member { learner: false, ..member.clone() };
                status.members = Some(self.members.borrow().iter().map(promoted).collect());
            }
            None => {}
        }
    }
}

#[test]
fn an_agent_that_takes_a_learner_for_a_voter_signals_too_soon() {
    assert_caught::<FlattersLearners>(Promise::SignalsTellTheTruth, &scenario(Layout::default(), 1, []));
}

#[derive(Default)]
struct GivesNoReason;

impl Saboteur for GivesNoReason {
    fn censor(&self, report: &mut Report) {
        report.waiting = None;
    }
}

#[test]
fn an_agent_that_leaves_its_reason_out_of_its_report_waits_unexplained() {
    let mishaps = [0, 1].map(|berth| (0, Mishap::Host(berth, Blow::Hang { lasts: 45_000 })));
    assert_caught::<GivesNoReason>(Promise::EveryWaitHasAReason, &scenario(Layout::default(), 45, mishaps));
}
