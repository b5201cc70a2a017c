//! How a run must end once its faults have: with a whole cluster, or waiting because a majority's data is gone.

use berth_cloud::{InstanceState, VolumeState};
use berth_core::model::{BerthName, SignalForm, tag};
use berth_core::record::Record;

use crate::Failure;
use crate::clock::{MINUTE, Millis, SECOND};
use crate::etcd::{EntryId, Node};
use crate::layout::Pace;
use crate::site::{Medium, Stage};
use crate::world::World;

/// How long a cluster must stay whole before that is believed.
const STEADY: Millis = 3 * SECOND;
/// For each agent and second, soon after the cluster has become whole.
const MOST_LOOKS_AT_REST: u64 = 25;
/// How long a cluster that cannot recover is watched for rash acts.
const VIGIL: Millis = 45 * SECOND;
const CHORES_EVERY: Millis = 30 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The faults have destroyed a majority's data, or every copy of the record, and the agents wait for a person.
    Waiting,
}

pub(super) fn require(is_so: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if is_so { Ok(()) } else { Err(otherwise()) }
}

impl World<'_> {
    pub fn slowness(&self) -> Millis {
        if self.deployment.layout.pace == Pace::Typical { 5 } else { 1 }
    }

    /// `None` if the run has failed.
    pub fn converge(&mut self) -> Option<Ending> {
        self.settle_raft();
        let (began, mut heading, mut since, mut looks) = (self.now(), None, self.now(), self.looks);
        // A slow release takes up to five minutes, and a run may meet several in a row.
        let deadline = began + 15 * MINUTE * self.slowness();
        while self.failure.is_none() {
            let flaw = self.flaw().err();
            let now =
                if flaw.is_none() { Some(Ending::Whole) } else { self.is_beyond_help().then_some(Ending::Waiting) };
            if now != heading {
                (heading, since, looks) = (now, self.now(), self.looks);
            }
            match heading {
                Some(Ending::Whole) if self.now() >= since + STEADY => {
                    let agents = self.daemons.iter().flatten().count() as u64;
                    if self.looks - looks > agents * MOST_LOOKS_AT_REST * STEADY / SECOND {
                        self.fail(Failure::Unsettled("its agents do not come to rest".into()));
                    }
                    return heading;
                }
                Some(Ending::Waiting) if self.now() >= since + VIGIL => return heading,
                _ if self.now() > deadline => {
                    self.tell_waits();
                    self.fail(Failure::Unsettled(flaw.unwrap_or_else(|| "it does not stay whole".into())));
                }
                _ => self.run_for(SECOND),
            }
            if (self.now() - began).is_multiple_of(CHORES_EVERY * self.slowness()) {
                self.do_chores();
            }
        }
        None
    }

    pub(super) fn tell_waits(&mut self) {
        for node in 0..self.daemons.len() {
            let Some(daemon) = &self.daemons[node] else { continue };
            let waits: Vec<_> = daemon.agent.waits().map(|(lane, blocker)| format!("{lane}: {blocker}")).collect();
            let summary = daemon.agent.summary();
            self.tell_of(node, format_args!("ends {summary} {waits:?}"));
        }
    }

    /// Where the operator rescues, that takes the loss of the record, the backups and every readable volume.
    fn is_beyond_help(&self) -> bool {
        let has_data = |medium: &Medium| {
            let wal = medium.files().and_then(|files| files.wal).map(|wal| self.etcd.wal(wal));
            medium.is_mountable()
                && self.deployment.size.includes(medium.berth)
                && !self.is_retired(medium)
                && wal.is_some_and(|it| it.damage.is_none() && it.last != EntryId::EMPTY)
        };
        let can_be_rescued = || self.record_to_recover().is_some() || self.site.media.iter().any(has_data);
        self.is_beyond_healing() && !(self.rescuer.is_some() && can_be_rescued())
    }

    /// Lost data aside, it is the loss of the record that can leave sound members unable to start or to meet.
    pub fn needs_recovery(&self) -> bool {
        let is_barred = |medium: &Medium| {
            let stamp = medium.stamp();
            let is_sealed = stamp.is_some_and(|stamp| stamp.seal.is_some());
            !medium.gone && (is_sealed || self.site.is_superseded(medium))
        };
        let has_lost_track =
            self.judge.epochs.has_lost_record || self.site.record().is_none_or(|it| !it.knows_members());
        let is_moved = self.judge.epochs.is_readdressed;
        let is_spoilt = |medium: &Medium| medium.own_wal().is_none_or(|wal| !self.etcd.wal(wal).is_sound());
        let has_failed = self.site.record().is_some_and(|record| record.failed_recovery.is_some());
        self.is_beyond_healing()
            || (has_lost_track && (is_moved || self.site.media.iter().any(is_barred)))
            || (is_moved && (has_failed || self.site.media.iter().any(is_spoilt)))
    }

    fn is_beyond_healing(&self) -> bool {
        let Some(origin) = self.judge.origin else { return false };
        let has_member = |medium: &Medium| !medium.gone && medium.stamp().is_some_and(|it| it.member.is_some());
        // The record went before the founder had read it back. Promise 3 leaves the name taken until `berth forget`.
        if self.site.record().is_none() && !self.site.media.iter().any(has_member) {
            return true;
        }
        let is_intact = |id: &_| {
            let wal = self.etcd.wal(*id);
            wal.damage.is_none()
                && !wal.cut_short
                && [origin, EntryId::EMPTY].contains(&self.etcd.logs[wal.last].origin)
        };
        let media = self.site.media.iter().filter(|medium| self.rescuer.is_none() || !self.is_retired(medium));
        let intact: Vec<_> = media.flat_map(Medium::usable_wals).filter(is_intact).collect();
        !self.etcd.could_elect(&intact)
    }

    /// The first thing that keeps the cluster from being whole and at rest.
    fn flaw(&self) -> Result<(), String> {
        let (record, standing) = (self.site.record(), self.judge.standing());
        let (Some(record), Some(origin)) = (record, self.judge.origin) else {
            return Err("there is no founded record".into());
        };
        require(standing.serving == standing.voters, || "a voter does not serve".into())?;
        require(record.size == self.deployment.size, || format!("the record's size is {}", record.size))?;
        for volume in self.site.cloud.volumes().filter(|volume| !volume.root && volume.state != VolumeState::Error) {
            let state = volume.tags.get(tag::STATE).map(String::as_str);
            let is_tagged = !record.has_retired(&volume.id.as_str().into()) || state == Some("retired");
            require(is_tagged, || format!("{} is not tagged as retired", volume.id))?;
        }
        let is_staged =
            |id: usize| self.site.media[id].files().is_some_and(|files| !matches!(files.stage, Stage::Absent));
        let has_stage = self.site.machines.iter().filter_map(|machine| machine.mounted()).any(is_staged);
        require(!has_stage, || "staged data is left on a volume".into())?;
        require(record.turn.is_none(), || "the turn is out".into())?;
        require(record.request.is_none(), || "a request is still running".into())?;
        let members = self.etcd.logs[self.etcd.committed(origin)].roster.members.len();
        require(members == record.wanted_berths().count(), || format!("there are {members} members"))?;
        record
            .wanted_berths()
            .try_for_each(|berth| self.flaw_of_berth(record, berth).map_err(|flaw| format!("{berth} {flaw}")))?;
        self.flaw_of_upkeep(record, origin)?;
        for machine in self.site.machines.iter().filter(|machine| machine.system.is_some() && !machine.in_lost_zone) {
            let id = &machine.id;
            let is_leaving = self.site.cloud.target_lifecycle_state(id) == Some("Terminated");
            require(!is_leaving, || format!("{id} is still leaving"))?;
            let is_wanted = |medium: &usize| record.wants(self.site.media[*medium].berth);
            let is_spare =
                machine.devices().is_empty() && machine.system.as_ref().is_some_and(|system| system.nics.is_empty());
            require(is_spare || (machine.service().is_some() && machine.devices().iter().all(is_wanted)), || {
                format!("{id} holds something that it does not need")
            })?;
        }
        require(
            !self.site.config.tls.enabled
                || self.site.config.tls.peer_ca_cert.is_some()
                || self.site.bucket.keys.is_some(),
            || "the bucket has no CAs".into(),
        )
    }

    fn flaw_of_berth(&self, record: &Record, berth: BerthName) -> Result<(), &'static str> {
        let need = |is_so: bool, flaw| if is_so { Ok(()) } else { Err(flaw) };
        let medium = record.volume_of(berth).and_then(|volume| self.site.medium_of(volume.as_str()));
        let node = self.site.powered().find(|node| medium.is_some() && self.site.machines[*node].mounted() == medium);
        let (node, process) =
            node.and_then(|node| Some((node, self.etcd.on(node)?))).ok_or("runs no etcd on its volume")?;
        let (machine, standing) = (&self.site.machines[node], self.judge.standing());
        need(standing.serves(process.member), "does not serve")?;
        need(record.member_of(berth) == Some(process.member), "has another member than the record says")?;
        need(standing.voters.len() < 3 || !self.etcd.wal(process.wal).tainted, "serves a changed value")?;
        let instance = self.site.cloud.instance(&machine.id).ok_or("has no instance")?;
        let is_staying =
            instance.state == InstanceState::Running && instance.interruption.is_none() && instance.event.is_none();
        need(is_staying && machine.system.as_ref().is_some_and(|system| !system.shutting_down), "is about to go down")?;
        let group = self.site.cloud.group_of(&machine.id);
        need(group.is_none_or(|group| group.subnets.contains(&instance.subnet)), "has not followed its group")?;
        need(self.is_in_hook(&machine.id).is_none(), "waits in a hook")?;
        let leaves = machine.leaves().map(|leaves| &leaves.keys);
        need(self.site.bucket.keys.as_ref().is_none_or(|keys| leaves == Some(keys)), "has certificates of old CAs")?;
        let trusts = machine.service().and_then(|service| service.trusts.as_ref());
        need(trusts.map(|keys| &keys.trust) == leaves.map(|keys| &keys.trust), "trusts other CAs than it should")?;
        let report = self.site.bucket.reports.get(&machine.me.instance);
        need(
            report.and_then(|report| report.member.as_ref()).is_some_and(|member| member.serving),
            "does not report serving",
        )?;
        need(self.has_signalled(node), "has not signalled")
    }

    fn has_signalled(&self, node: Node) -> bool {
        let signalled = &self.site.machines[node].notes.signalled;
        let has = |form| signalled.contains_key(&form);
        !self.deployment.layout.signals || has(SignalForm::WaitCondition) || has(SignalForm::Handle)
    }
}
