//! The same for the checks of restores and recoveries.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use berth_cloud::{Failure, Service};
use berth_core::check::Promise::{LostQuorumIsWaitedOut, NoDataDestroyedOnAGuess, NoSecondCluster};
use berth_core::model::{ClusterId, Report, Survey};
use berth_core::observe::{Me, MemberStatus, Probe, Reading};
use berth_core::record::{Goal, Order, Record};
use berth_core::step::{Done, Outcome, RecoveryStep, Step};
use berth_sim::{Blow, Deed, Harm, Layout, Mishap, Saboteur, Scenario};

use crate::epoch_stories::{RECOVER, RESTORE, backed_up};
use crate::sabotage::{assert_caught_saying, edit_record};
use crate::scenario;

const IMPORT: Mishap = Mishap::Operator(Deed::Import);

pub fn edit_goal(reading: &mut Reading, edit: impl FnOnce(&mut Goal)) {
    edit_record(reading, |record: &mut Record| {
        if let Some(Order::Recover(recovery)) = record.request.as_mut().map(|request| &mut request.order) {
            edit(&mut recovery.goal);
        }
    });
}

/// Once three members have served, EC2 seems to have lost every volume but the agent's own.
#[derive(Default)]
struct HidesOtherVolumes {
    has_begun: Cell<bool>,
}

impl Saboteur for HidesOtherVolumes {
    fn falsify(&self, me: &Me, reading: &mut Reading) {
        match reading {
            Reading::Local(Probe::Answered(MemberStatus { members: Some(members), .. })) => {
                self.has_begun.set(self.has_begun.get() || members.iter().filter(|it| !it.learner).count() == 3);
            }
            Reading::Inventory(inventory) if self.has_begun.get() => {
                inventory.volumes.retain(|volume| volume.holder() == Some(&me.instance));
            }
            _ => {}
        }
    }
}

fn two_cut_off_from_aws(from_peers: bool) -> [(u64, Mishap); 2] {
    [1, 2].map(|berth| (5, Mishap::Host(berth, Blow::Isolate { from_peers, from_aws: true, lasts: 70_000 })))
}

#[test]
fn a_founder_that_takes_sleepers_for_gone_opens_an_epoch_beside_theirs() {
    let scenario = scenario(Layout::default(), 70, two_cut_off_from_aws(false).into_iter().chain([(6, IMPORT)]));
    assert_caught_saying::<HidesOtherVolumes>(NoSecondCluster, "an epoch that has ended", &scenario);
}

#[test]
fn an_agent_that_takes_a_partition_for_lost_volumes_recovers_unasked() {
    let scenario = scenario(Layout { automatic: true, ..backed_up(3) }, 70, two_cut_off_from_aws(true));
    assert_caught_saying::<HidesOtherVolumes>(LostQuorumIsWaitedOut, "filed unasked", &scenario);
}

#[derive(Default)]
struct HidesRevisions;

impl Saboteur for HidesRevisions {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        match reading {
            Reading::Local(Probe::Answered(status)) => status.revision = 0,
            Reading::Survey(Survey::Data(data)) => data.revision = 0,
            _ => edit_record(reading, |record| record.origin.iter_mut().for_each(|it| it.first_revision = 0)),
        }
    }
}

#[test]
fn a_founder_that_knows_no_revision_serves_old_ones_again() {
    let scenario = scenario(Layout::default(), 50, [(5, IMPORT), (35, IMPORT)]);
    assert_caught_saying::<HidesRevisions>(NoSecondCluster, "has been served", &scenario);
}

#[derive(Default)]
struct MisreadsThePoint {
    newest: Cell<Option<i64>>,
}

impl Saboteur for MisreadsThePoint {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Backups(backups) = reading {
            self.newest.set(self.newest.get().or(Some(backups.highest_revision)));
        }
        edit_goal(reading, |goal| {
            if let (Goal::Backup(point), Some(newest)) = (goal, self.newest.get()) {
                point.revision = newest;
            }
        });
    }
}

#[test]
fn a_founder_that_misreads_the_request_restores_another_point() {
    let scenario = scenario(backed_up(3), 40, [(15, RESTORE)]);
    assert_caught_saying::<MisreadsThePoint>(LostQuorumIsWaitedOut, "other data", &scenario);
}

/// The backups lack the last 20 s when two volumes go.
fn loss_with_backups_behind() -> Scenario {
    let mishaps = [
        (5, Mishap::Outage { service: Service::S3, failure: Failure::Down, lasts: 21_000 }),
        (25, Mishap::Volume(1, Harm::Delete)),
        (25, Mishap::Volume(2, Harm::Delete)),
        (35, RECOVER),
    ];
    scenario(backed_up(3), 90, mishaps)
}

#[derive(Default)]
struct SlandersTheSurvivor;

impl Saboteur for SlandersTheSurvivor {
    fn censor(&self, report: &mut Report) {
        report.data.iter_mut().for_each(|data| data.survey = Survey::Nothing);
    }
}

#[test]
fn a_recovery_that_overlooks_a_volume_loses_its_writes() {
    assert_caught_saying::<SlandersTheSurvivor>(LostQuorumIsWaitedOut, "a source has", &loss_with_backups_behind());
}

/// The operator is shown the survivor, and the agents are not.
#[derive(Default)]
struct LowersTheBar;

impl Saboteur for LowersTheBar {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Reports(reports) = reading {
            reports.0.iter_mut().for_each(|report| SlandersTheSurvivor.censor(Arc::make_mut(report)));
        }
        edit_goal(reading, |goal| {
            if let Goal::Best { at_least } = goal {
                at_least.epoch = 0;
            }
        });
    }
}

#[test]
fn a_recovery_that_forgets_what_was_shown_loses_more() {
    assert_caught_saying::<LowersTheBar>(LostQuorumIsWaitedOut, "promised", &loss_with_backups_behind());
}

/// No agent finds that its member leads, so none streams. The last backup is swallowed.
#[derive(Default)]
struct SavesNothing;

impl Saboteur for SavesNothing {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        if let Reading::Local(Probe::Answered(status)) = reading {
            status.leader = None;
        }
    }

    fn intercept(&self, step: &Step) -> Option<Outcome> {
        matches!(step, Step::Recovery(RecoveryStep::BackUpVolume { .. })).then_some(Ok(Done::Plain))
    }
}

#[test]
fn a_restore_without_its_last_backup_cannot_be_undone() {
    let scenario = scenario(backed_up(3), 30, [(5, IMPORT)]);
    assert_caught_saying::<SavesNothing>(NoDataDestroyedOnAGuess, "backups end", &scenario);
}

/// The founder never starts, and yet seems to serve.
#[derive(Default)]
struct PraisesTheUnborn {
    served: RefCell<Option<MemberStatus>>,
    new_epoch: Cell<Option<ClusterId>>,
}

impl Saboteur for PraisesTheUnborn {
    fn falsify(&self, _: &Me, reading: &mut Reading) {
        match (reading, self.new_epoch.get()) {
            (Reading::Local(Probe::Answered(status)), _) if status.members.is_some() => {
                *self.served.borrow_mut() = Some(status.clone());
            }
            (Reading::Peers(peers), Some(cluster_id)) => {
                for (probe, served) in peers.0.values_mut().zip(self.served.borrow().clone()) {
                    *probe = Probe::Answered(MemberStatus { cluster_id, ..served });
                }
            }
            (reading, None) => {
                edit_record(reading, |record| self.new_epoch.set(record.origin.as_ref().and(record.cluster_id())));
            }
            _ => {}
        }
    }

    fn intercept(&self, step: &Step) -> Option<Outcome> {
        matches!(step, Step::Recovery(RecoveryStep::Install(_))).then_some(Ok(Done::Plain))
    }
}

#[test]
fn an_agent_that_takes_the_new_epoch_for_serving_sets_the_old_data_aside_too_soon() {
    let scenario = scenario(backed_up(3), 30, [(5, RESTORE)]);
    assert_caught_saying::<PraisesTheUnborn>(LostQuorumIsWaitedOut, "before the new epoch", &scenario);
}
