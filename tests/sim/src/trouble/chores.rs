//! The few chores that are left to a person by design.

use berth_cloud::Lifecycle;
use berth_core::check::Owner;
use berth_core::config::AddressKind;
use berth_core::model::{BerthName, Size};
use berth_core::record::Order;

use crate::layout::Shape;
use crate::site::Medium;
use crate::world::World;

impl World<'_> {
    fn is_out_of_reach(&self, medium: &Medium) -> bool {
        let cloud = &self.site.cloud;
        let zone = &cloud.subnets()[self.deployment.zone_of(cloud, medium.berth)].zone;
        self.site.volume(&medium.volume).is_some_and(|volume| volume.zone != *zone)
    }

    fn is_used(&self, medium: &Medium) -> bool {
        let state = self.site.state_tag(&medium.volume);
        state.is_some_and(|state| state == "used" || state == "superseded")
            || self.site.record().is_some_and(|it| it.has_used(&medium.volume))
    }

    pub fn is_retired(&self, medium: &Medium) -> bool {
        let state = self.site.state_tag(&medium.volume);
        state.is_some_and(|state| state == "retired")
            || self.site.record().is_some_and(|it| it.has_retired(&medium.volume))
    }

    /// What a person does who has read `berth status`, once the agents have had time to do their part.
    pub fn do_chores(&mut self) {
        if self.deployment.being_deleted {
            return;
        }
        self.resume();
        for berth in Size::LARGEST.berths() {
            self.clear_away_volumes(berth);
            match self.deployment.layout.shape {
                Shape::GroupPerBerth => self.bring_group_back(berth),
                Shape::Pool { .. } | Shape::SpreadPool => self.restock_pool(berth),
            }
        }
        self.reformat_unused_volume();
        self.end_stray_instances();
        let needed = self.site.record().map_or(0, |record| {
            Size::LARGEST.berths().filter(|berth| record.wants(*berth) || record.member_of(*berth).is_some()).count()
        });
        self.deployment.fill_pool(&mut self.site.cloud, needed.max(self.judge.standing().voters.len()));
        self.rescue();
        self.do_upkeep_chores();
        self.apply_effects();
    }

    /// Once its tag is stripped, nothing tells an agent that a format was only cut short.
    fn reformat_unused_volume(&mut self) {
        let held = self.waits_for("damaged_volume").and_then(|report| report.berth.zip(report.volume.clone()));
        let Some((berth, volume)) = held else { return };
        let is_untagged = self.site.state_tag(&volume).is_none();
        if is_untagged && self.site.record().is_some_and(|it| !it.has_used(&volume) && it.request.is_none()) {
            let member = self.site.record().and_then(|record| record.member_of(berth));
            self.file(Order::Replace { berth, member, reformat: Some(volume) });
        }
    }

    /// A group that moves launches before it terminates, which a launch hook turns into a deadlock.
    fn end_stray_instances(&mut self) {
        let strays =
            self.site.cloud.groups().flat_map(|group| group.staying().filter(|it| !group.subnets.contains(&it.subnet)));
        for id in strays.map(|instance| instance.id.clone()).collect::<Vec<_>>() {
            self.tell("operator", format_args!("has {id} replaced"));
            self.site.cloud.terminate_in_group(&id, false).expect("it is in a group");
        }
    }

    /// Volumes that were never current, such as those of a move that was taken back. Without the record, two volumes
    /// for one berth mean waiting.
    pub fn delete_leftovers(&mut self) {
        for id in 0..self.site.media.len() {
            if self.site.record().is_some_and(|record| !record.has_used(&self.site.media[id].volume)) {
                self.delete(id);
            }
        }
    }

    /// Berth leaves a stranger's volume alone, and does not choose between two that the record does not know.
    fn clear_away_volumes(&mut self, berth: BerthName) {
        let is_candidate = |medium: &Medium| {
            medium.berth == berth
                && self.site.volume(&medium.volume).is_some()
                && (!(medium.gone || self.is_retired(medium)) || self.judge.origin.is_none())
        };
        let mut candidates: Vec<_> =
            (0..self.site.media.len()).filter(|id| is_candidate(&self.site.media[*id])).collect();
        let is_current =
            |id: &usize| self.site.record().is_some_and(|it| it.volume_of(berth) == Some(&self.site.media[*id].volume));
        let is_ambiguous = candidates.len() > 1 && !candidates.iter().any(is_current);
        // A berth that has moved cannot choose between its new volume and a copy either.
        let others: Vec<_> = candidates.iter().copied().filter(|id| !is_current(id)).collect();
        candidates.sort_by_key(|id| self.site.media[*id].own_wal().is_none());
        for (rank, id) in candidates.into_iter().enumerate() {
            let medium = &self.site.media[id];
            // A copy counts as evidence of an earlier cluster, so none can be founded beside it.
            let is_unfit = match self.judge.origin {
                Some(_) => medium.from_snapshot && !medium.is_mountable(),
                None => {
                    medium.gone
                        || medium.from_snapshot
                        || self.is_out_of_reach(medium)
                        || self.is_retired(medium)
                        || (!medium.is_mountable() && self.is_used(medium))
                }
            };
            let is_surplus =
                if is_ambiguous { rank > 0 } else { medium.from_snapshot && others.len() > 1 && others.contains(&id) };
            let founder = self.site.record().and_then(|record| record.recovery()?.1.founder.as_ref());
            let is_surplus = is_surplus && founder != Some(&medium.volume);
            // It was stamped by a cluster of which nothing else was left, and another has been founded since.
            let stamp = medium.stamp();
            let is_orphan =
                stamp.zip(self.site.record()).is_some_and(|(stamp, record)| stamp.identity != record.identity);
            if medium.owner == Owner::Stranger || is_orphan || is_unfit || (is_surplus && medium.own_wal().is_none()) {
                self.tell("operator", format_args!("deletes {}", medium.volume.clone()));
                self.delete(id);
            }
        }
    }

    /// The voters whose name a stack update has pointed at a new ENI, in another zone than their data.
    pub(super) fn displaced_voters(&self) -> usize {
        let (layout, standing) = (&self.deployment.layout, self.judge.standing());
        let is_displaced = |medium: &&Medium| {
            medium.own_wal().is_some_and(|wal| standing.voters.contains(&self.etcd.wal(wal).member))
                && self.is_out_of_reach(medium)
        };
        let is_named_by_stack = layout.address == AddressKind::Eni && layout.domain;
        self.site.media.iter().filter(|_| is_named_by_stack).filter(is_displaced).count()
    }

    /// A member whose data is in one zone cannot move to another without quorum, or without a second voter. One
    /// that has lost its name needs two others, and all must have theirs. Otherwise the stack update is rolled back.
    fn bring_group_back(&mut self, berth: BerthName) {
        let standing = self.judge.standing();
        let is_voters =
            |medium: &&Medium| medium.usable_wals().any(|wal| standing.voters.contains(&self.etcd.wal(wal).member));
        let Some(medium) = self.site.media.iter().filter(|medium| medium.berth == berth).find(is_voters) else {
            return;
        };
        let (cloud, zone) = (&self.site.cloud, self.site.volume(&medium.volume).map(|volume| &volume.zone));
        let Some(home) = cloud.subnets().iter().position(|subnet| Some(&subnet.zone) == zone) else { return };
        let is_staffed = cloud.group(&self.deployment.group_name(berth)).is_some_and(|group| group.desired > 0);
        let (voters, displaced) = (standing.voters.len(), self.displaced_voters());
        let is_needed = !standing.has_quorum() || voters == 1 || displaced > usize::from(voters > 2);
        if is_needed && (!is_staffed || self.deployment.zone_of(cloud, berth) != home) {
            self.tell("operator", format_args!("gives {berth} an instance beside its volume"));
            self.deployment.move_group(&mut self.site.cloud, berth, home);
            self.deployment.staff(&mut self.site.cloud, berth);
        }
    }

    /// The agents of a pool create no volumes, and reformat one only on request.
    fn restock_pool(&mut self, berth: BerthName) {
        // Of two voters neither can be spared, so whatever needs the turn waits for a retired berth to come back.
        let is_wanted = match self.site.record().filter(|record| record.cluster_id().is_some()) {
            Some(record) => record.wants(berth) || (record.size.includes(berth) && record.wanted_berths().count() == 2),
            None => self.deployment.size.includes(berth),
        };
        let usable =
            self.site.media.iter().find(|medium| medium.berth == berth && !medium.gone && !self.is_retired(medium));
        match usable {
            _ if !is_wanted => {}
            None => {
                self.tell("operator", format_args!("gives {berth} a blank volume"));
                self.deployment.provide_volume(&mut self.site, berth, None);
            }
            Some(medium) if !medium.is_mountable() && self.is_used(medium) => {
                let (member, reformat) =
                    (self.site.record().and_then(|it| it.member_of(berth)), Some(medium.volume.clone()));
                let running = self.site.record().and_then(|record| record.request.clone());
                let is_unmountable =
                    |volume| self.site.media.iter().any(|it| it.volume == volume && !it.gone && !it.is_mountable());
                let is_as_urgent = |order| match order {
                    Order::Replace { reformat: Some(volume), .. } => is_unmountable(volume),
                    order => matches!(order, Order::Recover(_)),
                };
                if running.is_some_and(|it| !is_as_urgent(it.order)) {
                    self.cancel();
                }
                self.file(Order::Replace { berth, member, reformat });
            }
            Some(_) => {}
        }
    }

    pub fn is_in_hook(&self, instance: &berth_cloud::InstanceId) -> Option<Lifecycle> {
        let lifecycle = self.site.cloud.group_of(instance)?.instance(instance)?.lifecycle;
        matches!(lifecycle, Lifecycle::PendingWait | Lifecycle::TerminatingWait).then_some(lifecycle)
    }
}
