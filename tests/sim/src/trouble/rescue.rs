//! The operator at `berth restore` and `berth recover`, who knows only what EC2 and the bucket show.

use berth_core::check::Owner;
use berth_core::model::{BerthName, Reach, Report, Size, Token};
use berth_core::observe::Volume;
use berth_core::prospects::{Place, Prospects, Remnant, is_sealed_now};
use berth_core::record::{Goal, Order, Record, Recovery};

use super::{Deed, Mishap};
use crate::agent::{IMPORTED_REVISION, described};
use crate::clock::{SECOND, millis};
use crate::site::Medium;
use crate::world::{Event, World};

/// Rounds of chores after which a person stops waiting for a volume that nobody holds.
const PATIENCE: u32 = 3;

/// What the operator remembers between rounds of chores.
#[derive(Clone, Default)]
pub struct Rescuer {
    /// For how many rounds the cluster has needed a recovery.
    rounds: u32,
    /// The running request, and for how many rounds it has waited for such a volume.
    stuck: Option<(Token, u32)>,
}

enum Refusal {
    HasQuorum,
    /// A later try may find otherwise.
    NotYet(&'static str),
    NothingLeft,
}

struct Offer {
    at_least: Reach,
    given_up: Vec<BerthName>,
    is_backups: bool,
}

impl World<'_> {
    pub(super) fn restore_back(&mut self, back: usize) {
        let backups = &self.site.bucket.backups;
        if let Some(backup) = backups.iter().rev().nth(back).or(backups.first()) {
            self.ask_for(Goal::Backup(backup.point.clone()), Vec::new());
        }
    }

    pub(super) fn import(&mut self, given_up: Vec<BerthName>) {
        self.ask_for(Goal::Import { name: "snapshot".into(), revision: IMPORTED_REVISION, bytes: 1 << 20 }, given_up);
    }

    pub(super) fn undo(&mut self) {
        let Some(number) = self.site.record().map(|record| record.epoch.number) else { return };
        let points = self.site.bucket.backups.iter().map(|backup| &backup.point);
        if let Some(point) = points.filter(|it| it.epoch.number + 1 == number).max_by_key(|it| it.revision) {
            self.tally.count("restores asked to be undone");
            self.ask_for(Goal::Backup(point.clone()), Vec::new());
        }
    }

    pub(super) fn keep_trying_to_recover(&mut self, give_up: bool, tries: u8) {
        match self.offer_to_recover(give_up) {
            Ok(Offer { at_least, given_up, .. }) => self.ask_for(Goal::Best { at_least }, given_up),
            // Reports of quorum outlast it by a moment.
            Err(_) if tries > 1 && !self.judge.standing().has_quorum() => {
                self.after(3 * SECOND, Event::Strike(Mishap::Operator(Deed::Recover { give_up, tries: tries - 1 })));
            }
            Err(_) => {}
        }
    }

    /// A chore. It leaves alone what should heal unaided, so that it hides no fault of the agents'.
    pub(super) fn rescue(&mut self) {
        let Some(mut rescuer) = self.rescuer.clone() else { return };
        let running = self.site.record().and_then(|record| Some(record.recovery()?.0.id.clone()));
        let stuck = rescuer.stuck.take().filter(|(id, _)| Some(id) == running.as_ref()).map_or(0, |(_, it)| it);
        match running {
            Some(_) if stuck >= PATIENCE => self.cancel(),
            Some(id) => {
                rescuer.stuck = (self.has_volume_out_of_reach() || self.is_switch_hopeless()).then_some((id, stuck + 1))
            }
            None if self.last_failure_says("delete record.json") => {
                self.tell("operator", format_args!("deletes the record"));
                self.site.bucket.lose_record(&mut self.site.cloud);
            }
            None if self.judge.standing().has_quorum() || !self.needs_recovery() => rescuer.rounds = 0,
            None => {
                rescuer.rounds += 1;
                if rescuer.rounds > 1 || !self.site.config.recovery.automatic {
                    self.recover_somehow(rescuer.rounds > PATIENCE);
                }
            }
        }
        self.rescuer = Some(rescuer);
    }

    fn last_failure_says(&self, words: &str) -> bool {
        let failure = self.site.record().and_then(|record| record.failed_recovery.as_ref()?.failure.as_deref());
        failure.is_some_and(|why| why.contains(words))
    }

    fn recover_somehow(&mut self, give_up: bool) {
        let is_damaged = self.last_failure_says("backup is damaged");
        match self.offer_to_recover(give_up) {
            Ok(offer) if is_damaged && self.site.bucket.newest_backup().is_some_and(|it| it.damaged) => {
                let sound = self.site.bucket.backups.iter().rfind(|backup| !backup.damaged);
                match sound.filter(|_| offer.is_backups) {
                    Some(nearest) => self.ask_for(Goal::Backup(nearest.point.clone()), offer.given_up),
                    None => self.import(offer.given_up),
                }
            }
            Ok(Offer { at_least, given_up, .. }) => self.ask_for(Goal::Best { at_least }, given_up),
            Err(Refusal::NothingLeft) => self.import(Vec::new()),
            Err(Refusal::HasQuorum | Refusal::NotYet(_)) => {}
        }
    }

    /// A switch gives up nothing, so it cannot end once a majority's data is gone, or every copy of its etcd. Nor can it
    /// begin while a berth waits to be reformatted, moved or removed, which the switch itself holds up.
    fn is_switch_hopeless(&self) -> bool {
        let goal = self.site.record().and_then(|record| Some(&record.recovery()?.1.goal));
        let Some(Goal::Switch { etcd }) = goal else { return false };
        let mut kept = self.site.machines.iter().filter_map(|machine| self.site.media[machine.mounted()?].files());
        let is_to_go = |it: &Record, berth| !it.wants(berth) && it.member_of(berth).is_some();
        self.needs_recovery()
            || Size::LARGEST.berths().any(|berth| {
                self.site.record().is_some_and(|it| is_to_go(it, berth)) && self.site.holder(berth).is_none()
            })
            || self.displaced_voters() > 0
            || self.site.media.iter().any(|it| !it.gone && !it.is_mountable() && !self.is_retired(it))
            || !(self.site.bucket.software.contains(etcd) || kept.any(|it| it.binaries.contains(etcd)))
    }

    /// One that may matter has no holder, or its holder cannot read it: it is a stranger's or a later epoch's,
    /// or does not mount.
    fn has_volume_out_of_reach(&self) -> bool {
        let Some(record) = self.site.record() else { return false };
        let (volumes, reports) = (self.volumes(), self.believed_reports(Some(record)));
        let given_up = record.recovery().map_or(&[][..], |(_, recovery)| &recovery.given_up);
        let is_closed = |it: &Remnant<'_>| {
            let medium = self.site.medium_of(it.volume.as_str()).map(|id| &self.site.media[id]);
            let is_ahead = |it: &Medium| it.stamp().is_some_and(|stamp| stamp.epoch.number > record.epoch.number);
            medium.is_some_and(|medium| medium.owner == Owner::Stranger || !medium.is_mountable() || is_ahead(medium))
        };
        Prospects::new(record, &volumes, &reports, given_up).unread().any(|it| it.holder.is_none() || is_closed(it))
    }

    fn volumes(&self) -> Vec<Volume> {
        self.site.cloud.volumes().filter(|volume| !volume.root).map(described).collect()
    }

    fn believed_reports(&self, record: Option<&Record>) -> Vec<&Report> {
        let limit = 3 * millis(self.site.config.healing.report_interval);
        let is_fresh = |report: &Report| {
            let node = self.site.node_of(report.instance.as_str());
            node.is_some_and(|node| self.now() <= self.site.machines[node].reported + limit)
        };
        let reports = self.site.bucket.reports.values().map(|report| &**report);
        reports.filter(|it| is_fresh(it) || record.is_some_and(|record| is_sealed_now(record, it))).collect()
    }

    /// The record, or what would be made in its place.
    pub fn record_to_recover(&self) -> Option<Record> {
        if let Some(record) = self.site.record() {
            return Some(Record::clone(record));
        }
        let reports = self.believed_reports(None);
        let surveyed = reports.iter().filter_map(|report| {
            let volume = report.data.as_ref()?;
            Some((&volume.epoch, &volume.identity, volume.data()?.cluster_id))
        });
        let newest = self.site.bucket.newest_backup();
        let backed_up = newest.map(|it| (&it.point.epoch, &it.identity, it.cluster_id));
        let (epoch, identity, cluster_id) = surveyed.chain(backed_up).max_by_key(|(epoch, ..)| epoch.number)?;
        let held = reports.iter().filter_map(|report| report.berth).map(Size::fitting);
        let size = held.chain(newest.map(|it| it.size)).max()?;
        Some(Record::bare(self.site.config.cluster.clone(), identity.clone(), epoch.clone(), cluster_id, size))
    }

    fn reports_quorum(&self) -> bool {
        self.believed_reports(None).iter().any(|report| !report.peers.is_empty())
    }

    fn offer_to_recover(&mut self, give_up: bool) -> Result<Offer, Refusal> {
        let offer = self.weigh(give_up);
        let why = match &offer {
            Ok(_) => return offer,
            Err(Refusal::HasQuorum) => "the cluster has quorum",
            Err(Refusal::NotYet(why)) => why,
            Err(Refusal::NothingLeft) => "nothing is left",
        };
        self.tally.count("recoveries refused");
        self.tell("operator", format_args!("is refused a recovery: {why}"));
        offer
    }

    fn weigh(&self, give_up: bool) -> Result<Offer, Refusal> {
        if self.reports_quorum() {
            return Err(Refusal::HasQuorum);
        }
        let record = self.record_to_recover().ok_or(Refusal::NotYet("nothing tells of the cluster"))?;
        let (volumes, reports) = (self.volumes(), self.believed_reports(Some(&record)));
        let first_look = Prospects::new(&record, &volumes, &reports, &[]);
        let given_up: Vec<_> = first_look.unread().filter(|_| give_up).map(|unread| unread.berth).collect();
        let prospects = Prospects::new(&record, &volumes, &reports, &given_up);
        if prospects.quorum_can_return() {
            return Err(Refusal::NotYet("waiting loses nothing"));
        } else if prospects.unread().next().is_some() {
            return Err(Refusal::NotYet("a volume is unread"));
        }
        let backups = self.site.bucket.list_backups();
        let best = prospects.sources(&backups).into_iter().next().ok_or(Refusal::NothingLeft)?;
        Ok(Offer { at_least: best.reach, is_backups: matches!(best.place, Place::Backups(_)), given_up })
    }

    fn ask_for(&mut self, goal: Goal, given_up: Vec<BerthName>) {
        if self.site.record().is_none() {
            // A member with quorum rebuilds a better one.
            let Some(record) = self.record_to_recover().filter(|_| !self.reports_quorum()) else { return };
            self.tell("operator", format_args!("makes a record of epoch {}", record.epoch.number));
            self.tally.count("records made by the operator");
            self.site.bucket.put_record(&mut self.site.cloud, &record, None).expect("there is none");
        }
        self.tell("operator", format_args!("asks for {goal:?}, giving up {given_up:?}"));
        self.file(Order::Recover(Recovery::new(goal, given_up)));
    }
}
