//! Judges steps, at the moment of their effect.

use std::sync::Arc;

use berth_cloud::{AttachmentState, InstanceState, InterfaceAttachment};
use berth_core::check::{self, Discard, Disruption, Format, Founding, Release};
use berth_core::model::{BerthName, MemberId, Stamp, Verdict, VolumeId};
use berth_core::record::{Order, Purpose, Record};
use berth_core::step::{CloudStep, EtcdStep, HostStep, KeyStep, Start, Step};

use super::{CLOSE_LOOK_AGE, LOOK_AGE};
use crate::agent::Act;
use crate::clock::{Millis, millis};
use crate::deployment::berth_in;
use crate::etcd::{Node, Wires};
use crate::layout::LAUNCH_HOOK;
use crate::site::MediumId;
use crate::trouble::ANOTHER;
use crate::world::World;

fn to_be_reformatted(record: &Record) -> Option<&VolumeId> {
    if let Order::Replace { reformat, .. } = &record.request.as_ref()?.order { reformat.as_ref() } else { None }
}

impl World<'_> {
    /// For steps that are wrong even to try.
    pub fn judge_before(&mut self, act: &Act) {
        let node = act.node;
        match &act.step {
            Step::Host(HostStep::Format { volume, .. }) => self.judge_format(act, volume),
            Step::Host(HostStep::Mount { volume, .. }) => self.judge_write(act, self.site.device(node, volume)),
            Step::Host(HostStep::WriteStamp(_) | HostStep::SaveRecord(_)) | Step::Keys(KeyStep::Save(_)) => {
                self.judge_write(act, self.site.machines[node].mounted())
            }
            Step::Host(HostStep::SetDataAside) => {
                self.tally.count("data set aside");
                self.judge_ended_data(node);
                self.judge_write(act, self.site.machines[node].mounted());
                if let Some(medium) = self.site.machines[node].mounted() {
                    self.judge_discard(act, medium);
                }
            }
            Step::Recovery(_) => self.judge_write(act, self.site.machines[node].mounted()),
            Step::Host(HostStep::StartEtcd { bootstrap, with, .. }) => {
                self.judge_start(act, bootstrap);
                self.judge_version_start(node, with);
            }
            Step::Host(HostStep::StopEtcd | HostStep::UnconfigureLink(_) | HostStep::Unmount { lazy: true }) => {
                self.judge_disruption(act, node);
            }
            Step::Cloud(CloudStep::Signal { verdict: Verdict::Success, .. }) => self.judge_success(act),
            Step::Cloud(CloudStep::CompleteHook { hook, verdict: Verdict::Success, .. }) if hook == LAUNCH_HOOK => {
                self.judge_success(act);
            }
            _ => {}
        }
    }

    /// For calls that AWS has just carried out. Their consequences have not reached the machines yet.
    pub fn judge_cloud_effect(&mut self, act: &Act, step: &CloudStep) {
        let (node, cloud) = (act.node, &self.site.cloud);
        let taken = match step {
            CloudStep::AttachInterface { interface, .. } => {
                cloud.interface(&interface.as_str().into()).and_then(|interface| berth_in(&interface.tags))
            }
            CloudStep::AssociateEip { allocation, .. } => {
                cloud.address(&allocation.as_str().into()).and_then(|address| berth_in(&address.tags))
            }
            CloudStep::UpsertName { name, .. } => name.as_str().split('.').next().and_then(|label| label.parse().ok()),
            _ => None,
        };
        if let Some(berth) = taken {
            self.site.machines[node].addressed = None;
            self.demand(check::address_taken(berth, self.site.machines[node].held));
        }
        match step {
            CloudStep::DetachVolume { volume } => self.judge_release(act, volume),
            CloudStep::DetachInterface { interface, .. } => {
                let berth = self.site.cloud.interface(&interface.as_str().into()).and_then(|it| berth_in(&it.tags));
                if berth == self.site.machines[node].held {
                    self.judge_disruption(act, node);
                }
            }
            CloudStep::DisassociateEip { .. } => self.judge_disruption(act, node),
            CloudStep::CompleteHook { hook, instance, verdict, .. }
                if hook != LAUNCH_HOOK || *verdict == Verdict::Failure =>
            {
                if let Some(target) = self.site.node_of(instance.as_str()) {
                    self.tally.count(if target == node {
                        "hooks completed by the leaver"
                    } else {
                        "hooks completed by a peer"
                    });
                    self.judge_disruption(act, target);
                }
            }
            CloudStep::Fence { instance } => {
                let Some(target) = self.site.node_of(instance.as_str()) else { return };
                // A recovery needs no quorum for it, but must first have marked the volume.
                let mut media = self.site.machines[target]
                    .notes
                    .claim
                    .iter()
                    .filter_map(|it| self.site.medium_of(it.volume.as_str()));
                if self.may_have_seen_sealing(act)
                    && media.all(|id| self.site.media[id].gone || self.site.is_superseded(&self.site.media[id]))
                {
                    return self.tally.count("sleepers terminated");
                }
                self.tally.count(if target == node { "own terminations" } else { "fences" });
                if target != node {
                    self.demand(check::replacement_with_quorum(instance, self.judge.lately(act.planned, LOOK_AGE)));
                }
                self.judge_disruption(act, target);
            }
            CloudStep::AskReplacement { instance } => {
                self.tally.count("replacements asked for");
                let has_notice = self.site.cloud.instance(&instance.as_str().into()).is_some_and(|it| {
                    it.interruption.is_some() || it.event.is_some() || it.state != InstanceState::Running
                });
                if !has_notice {
                    self.demand(check::replacement_with_quorum(instance, self.judge.lately(act.planned, LOOK_AGE)));
                }
            }
            CloudStep::MoveGroup { .. } => self.tally.count("groups moved by agents"),
            CloudStep::Signal { verdict: Verdict::Success, .. } => self.tally.count("SUCCESS signals"),
            _ => {}
        }
    }

    /// For changes that etcd has just committed. The judge's standing is still the one before.
    pub fn judge_etcd_effect(&mut self, act: &Act, step: &EtcdStep) {
        match step {
            EtcdStep::Remove { member, .. } => {
                self.tally.count("members removed");
                let holder = self.site.powered().find(|node| self.member_at(*node) == Some(*member));
                if let Some(holder) = holder {
                    self.judge_disruption(act, holder);
                }
            }
            EtcdStep::Promote { .. } => self.tally.count("learners promoted"),
            EtcdStep::MoveLeader { .. } => self.tally.count("leadership handed over"),
            EtcdStep::UpdatePeerUrl { .. } => self.tally.count("peer URLs updated"),
            _ => {}
        }
    }

    /// For a write to the record that has just succeeded. It is judged by what has changed, not by what it is called.
    pub fn judge_record(&mut self, act: &Act, before: Option<&Record>, after: &Record) {
        if !self.judge.tokens.contains(&after.epoch.token) {
            self.judge.tokens.push(after.epoch.token.clone());
        }
        let Some(before) = before else {
            self.tally.count(if after.cluster_id().is_some() { "records rebuilt" } else { "foundings begun" });
            if after.cluster_id().is_none() {
                self.judge_founding(true);
            }
            return;
        };
        if let Some(volume) = to_be_reformatted(before) {
            self.judge.confirmed = Some((volume.clone(), self.now()));
        }
        self.judge_request(before, after);
        if after.epoch.number > before.epoch.number {
            return self.judge_opening(act, before, after);
        }
        if before.cluster_id().is_none() && after.cluster_id().is_some() {
            let founder = after.berths.values().find_map(|berth| self.etcd.acknowledged_in.get(&berth.member?));
            self.judge.founded = self.site.now;
            self.judge.origin = founder.map(|wal| self.etcd.logs[self.etcd.wal(*wal).last].origin);
        }
        let counted = [
            (before.epoch != after.epoch, "foundings taken over"),
            (before.size < after.size, "sizes raised"),
            (before.size > after.size, "sizes lowered"),
            (before.last_request != after.last_request, "requests finished"),
        ];
        counted.into_iter().filter(|(is_so, _)| *is_so).for_each(|(_, what)| self.tally.count(what));
        for volume in
            before.berths.values().filter_map(|berth| berth.volume.as_ref()).filter(|it| after.has_retired(it))
        {
            self.tally.count("volumes retired");
            // When no volume mounts, a recovery has nowhere to begin until one makes way.
            let makes_way =
                |id: &MediumId| before.recovery().is_some() && self.site.is_superseded(&self.site.media[*id]);
            if let Some(medium) = self.site.medium_of(volume.as_str()).filter(|id| !makes_way(id)) {
                self.judge_discard(act, medium);
            }
        }
        self.judge_turn(act, before, after);
    }

    fn judge_turn(&mut self, act: &Act, before: &Record, after: &Record) {
        match (&before.turn, &after.turn) {
            (None, Some(turn)) => {
                self.tally.count("turns taken");
                let holder = self.site.holder(turn.berth).and_then(|node| self.member_at(node));
                let member = holder.or(after.member_of(turn.berth));
                self.judge.turn = member.map(|member| (turn.berth, member, self.now()));
                if let Some(member) = member {
                    let lately = self.judge.lately(act.planned, CLOSE_LOOK_AGE);
                    self.demand(check::turn_given(turn.berth, member, turn.purpose == Purpose::Remove, lately));
                }
            }
            (Some(turn), None) => {
                // A record that was rebuilt from an old copy may show a turn that had ended.
                if let Some((_, member, since)) = self.judge.turn.take().filter(|(berth, ..)| *berth == turn.berth) {
                    let lately = self.judge.since(since.max(act.planned.saturating_sub(LOOK_AGE)));
                    self.demand(check::turn_returned(turn.berth, member, lately));
                }
            }
            _ => {}
        }
    }

    fn judge_founding(&mut self, won_the_record: bool) {
        let is_of = |wal, origin| self.etcd.origin(wal) == origin || self.has_ended(self.etcd.origin(wal));
        let earlier_cluster_remains = self.judge.origin.is_some_and(|origin| {
            let mut media = self.site.media.iter().filter(|medium| !medium.gone);
            self.site.record().is_some_and(|record| record.cluster_id().is_some())
                || !self.site.bucket.backups.is_empty()
                || media.any(|medium| medium.files().and_then(|files| files.wal).is_some_and(|wal| is_of(wal, origin)))
        });
        self.demand(check::founding(Founding { earlier_cluster_remains, won_the_record }));
        (self.judge.origin, self.judge.acknowledged) = (None, None);
        self.forget_epochs();
    }

    fn judge_start(&mut self, act: &Act, bootstrap: &Start) {
        let machine = &self.site.machines[act.node];
        // A volume that is torn out between the look and the step makes the step fail, which is no fault of the plan.
        let is_mounted = machine.system.as_ref().is_some_and(|system| system.mount.is_some());
        let is_blank =
            machine.mounted().and_then(|medium| self.site.media[medium].files()).is_some_and(|it| it.wal.is_none());
        self.demand(check::etcd_on_its_volume(is_mounted));
        let Start::Found { token } = bootstrap else { return };
        // One whose founding was taken over behind its back starts a member that stays private.
        let was_named = self.judge.tokens.contains(token);
        if is_blank && (!was_named || self.site.record().is_none_or(|record| record.epoch.token == *token)) {
            self.judge_founding(was_named);
        }
    }

    /// Only the record tells another identity or a later epoch from ours, and promise 6 has a volume mounted without it.
    fn judge_write(&mut self, act: &Act, medium: Option<MediumId>) {
        let Some(medium) = medium.map(|medium| &self.site.media[medium]) else { return };
        let stamp = medium.stamp();
        // An epoch may have been opened since the bucket last answered.
        let is_known = |stamp: &Arc<Stamp>| act.knew_record && !(act.was_blind && stamp.identity.as_str() != ANOTHER);
        if stamp.is_none_or(is_known) {
            self.demand(check::write(&medium.volume, medium.owner));
        }
    }

    fn judge_format(&mut self, act: &Act, volume: &VolumeId) {
        let Some(id) = self.site.device(act.node, volume) else { return };
        let (medium, record) = (&self.site.media[id], self.site.record());
        let state = self.site.state_tag(volume);
        let lately = self.judge.confirmed.as_ref().filter(|(_, until)| act.planned < until + CLOSE_LOOK_AGE);
        let format = Format {
            holds: medium.holds(),
            readable: !medium.unreadable,
            from_snapshot: medium.from_snapshot,
            said_to_be_used: state.is_some_and(|state| state != "formatting")
                || record.is_some_and(|it| it.has_used(volume)),
            confirmed: [record.and_then(|it| to_be_reformatted(it)), lately.map(|(it, _)| it)].contains(&Some(volume)),
        };
        self.tally.count(if format.confirmed { "volumes reformatted on request" } else { "volumes formatted" });
        self.demand(check::format(volume, format));
    }

    fn judge_discard(&mut self, act: &Act, medium: MediumId) {
        let medium = &self.site.media[medium];
        let Some(wal) = medium.files().and_then(|files| files.wal).map(|wal| self.etcd.wal(wal)) else { return };
        if !medium.gone && !medium.from_snapshot {
            let discard = Discard { member: wal.member, sound: wal.is_sound() && medium.is_mountable() };
            self.demand(check::discard(discard, self.judge.lately(act.planned, LOOK_AGE)));
        }
    }

    fn judge_release(&mut self, act: &Act, volume: &VolumeId) {
        let node = act.node;
        let (machine, cloud) = (&self.site.machines[node], &self.site.cloud);
        let Some(medium) = self.site.device(node, volume) else { return };
        let berth = Some(self.site.media[medium].berth);
        let mut interfaces =
            cloud.interfaces().filter(|it| berth_in(&it.tags) == berth).filter_map(|it| it.attachment.as_ref());
        // An address that was still on its way when the release was planned does not count: nothing on the host showed it,
        // and no description can prove that there is none.
        let is_ours = |it: &InterfaceAttachment| it.instance == machine.id && it.state == AttachmentState::Attached;
        let keeps_address = machine.addressed.is_some_and(|since| since + CLOSE_LOOK_AGE < act.planned)
            && (interfaces.any(is_ours)
                || cloud.addresses().any(|it| berth_in(&it.tags) == berth && it.holder() == Some(&machine.id)));
        drop(interfaces);
        let release = Release { etcd_runs: machine.service().is_some(), keeps_address };
        self.tally.count("volumes released");
        self.demand(check::volume_released(volume, release));
    }

    fn judge_success(&mut self, act: &Act) {
        // The volume may have been torn out since, so the member is the last that ran here.
        let member = self.site.machines[act.node].last_member;
        self.demand(check::success_signal(member, self.judge.lately(act.planned, LOOK_AGE)));
    }

    /// The step takes down whatever member runs on `target`.
    fn judge_disruption(&mut self, act: &Act, target: Node) {
        let silent = act.node != target && self.is_silent_to(act.node, target);
        let machine = &self.site.machines[target];
        let (Some(member), Some(berth)) = (self.member_at(target), machine.held) else { return };
        let stamp = machine.mounted().and_then(|medium| self.site.media[medium].stamp());
        if stamp.is_some_and(|stamp| stamp.seal.is_some()) {
            return;
        }
        let instance = self.site.cloud.instance(&machine.id).expect("it has a volume");
        let disruption = Disruption {
            berth,
            member,
            turn: self.turn_as_seen(act, berth),
            doomed: machine.system.as_ref().is_some_and(|system| system.shutting_down)
                || instance.interruption.is_some()
                || machine.of_deleted_stack,
            silent,
            called_for: self.is_called_for(target, berth, member),
        };
        self.judge_interruption(act, target, disruption.doomed || !self.judge.standing().voters.contains(&member));
        // A shutdown waits for no turn, and so may overtake the return of one.
        let needs_turn = !disruption.doomed;
        self.demand(check::disruption(disruption, self.judge.lately(act.planned, CLOSE_LOOK_AGE)));
        if let Some((.., since)) = self.judge.turn.as_mut().filter(|(_, taken_for, _)| *taken_for == member)
            && needs_turn
            && self.judge.standings[self.judge.standings.len() - 1].serves(member)
        {
            *since = self.site.now;
        }
    }

    /// Who has the turn. This berth may not know yet that its own went with the record.
    pub(super) fn turn_as_seen(&self, act: &Act, berth: BerthName) -> Option<BerthName> {
        let lost = self.judge.lost_turn.filter(|(lost, when)| *lost == berth && act.planned < when + LOOK_AGE);
        lost.map(|_| berth).or(self.site.record().and_then(|record| record.turn.as_ref()).map(|turn| turn.berth))
    }

    fn is_silent_to(&mut self, peer: Node, target: Node) -> bool {
        let listed = self.etcd.on(target).and_then(|process| self.etcd.wal(process.wal).roster.get(process.member));
        let is_late = |(cut, mended): &((Node, Node), Millis)| {
            [(peer, target), (target, peer)].contains(cut) && self.now() < mended + CLOSE_LOOK_AGE
        };
        let was_cut = self.judge.mended_cuts.iter().any(is_late);
        self.now() >= self.site.machines[target].reported + millis(self.site.config.healing.fence_after)
            && (was_cut || listed.is_some_and(|member| self.site.route(peer, &member.host) != Some(target)))
    }

    fn is_called_for(&self, node: Node, berth: BerthName, member: MemberId) -> bool {
        let (machine, cloud) = (&self.site.machines[node], &self.site.cloud);
        let trusts = machine.service().and_then(|service| service.trusts.as_ref()).map(|keys| &keys.trust);
        let has_moved = machine
            .service()
            .zip(machine.notes.claim.as_ref())
            .is_some_and(|(service, claim)| service.with.host != *claim.address.host());
        cloud.target_lifecycle_state(&machine.id) == Some("Terminated")
            || cloud.instance(&machine.id).is_some_and(|instance| instance.event.is_some())
            || self.judge.ordered.contains(&berth)
            || self.is_change_due(node)
            || has_moved
            || self.site.record().is_none_or(|record| record.request.is_some() || !record.wants(berth))
            || trusts != machine.leaves().map(|leaves| &leaves.keys.trust)
            || cloud.subnets()[self.deployment.zone_of(cloud, berth)].zone.as_str() != machine.me.zone.as_str()
            || self.etcd.acknowledged_in.get(&member).is_some_and(|wal| self.etcd.wal(*wal).tainted)
    }
}
