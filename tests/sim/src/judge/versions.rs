//! Judges the changes of etcd's version and settings, by what each member has really run.

use std::collections::BTreeMap;

use berth_core::check::{self, Crossing, VersionTaken, is_safe_path};
use berth_core::etcd::{EtcdVersion, Settings};
use berth_core::model::{MemberId, Trial};
use berth_core::observe::Running;
use berth_core::record::Record;

use crate::clock::{Millis, SECOND, millis};
use crate::etcd::Node;
use crate::site::{Culprit, flag};
use crate::trouble::Upkeep;
use crate::world::World;

#[derive(Default)]
pub struct Versions {
    /// Until the operator does something about them, there is nothing to judge.
    pub is_in_play: bool,
    /// What each member's data last ran with.
    pub(super) ran: BTreeMap<MemberId, EtcdVersion>,
    /// And what it ran with before that.
    ran_before: BTreeMap<MemberId, EtcdVersion>,
    proven: Vec<EtcdVersion>,
    waived: Vec<EtcdVersion>,
    rehearsed_at: Millis,
    /// The operator has ended a soak, or a clock that measures one has jumped.
    pub is_soak_waived: bool,
    is_rolled_back: bool,
    /// Members whose latest start had a flaw.
    struck: Vec<(MemberId, Culprit)>,
    /// Those that have gone back from one.
    failed: Vec<(MemberId, Culprit)>,
    /// The cluster's, as last seen.
    pub(super) minor: u32,
    /// Since when at most one voter has been on that minor.
    soaks_since: Option<Millis>,
    /// None has been, be it by plan or by the loss of the last.
    is_crossed: bool,
}

impl Versions {
    fn forgive(&mut self) {
        self.struck.clear();
        self.failed.clear();
    }
}

impl World<'_> {
    pub fn judge_wish(&mut self, upkeep: Upkeep) {
        let versions = &mut self.judge.versions;
        versions.is_in_play = true;
        match upkeep {
            Upkeep::Finish => versions.is_soak_waived = true,
            Upkeep::RollBack => versions.is_rolled_back = true,
            Upkeep::Allow { version, without_rehearsal } => {
                versions.waived.extend(without_rehearsal.then_some(version));
                versions.forgive();
            }
            Upkeep::Deploy(..) | Upkeep::RetrySettings => versions.forgive(),
            Upkeep::Revert(_) | Upkeep::Check(_) | Upkeep::Switch(_) | Upkeep::Defrag { .. } => {}
        }
        self.follow_versions();
    }

    pub fn judge_rehearsed(&mut self, version: EtcdVersion) {
        self.tally.count("rehearsals that passed");
        self.judge.versions.proven.push(version);
        self.judge.versions.rehearsed_at = self.now();
    }

    pub fn follow_versions(&mut self) {
        let Some(origin) = self.judge.origin.filter(|_| self.judge.versions.is_in_play) else { return };
        let (minor, before) = (self.etcd.version(origin).minor, self.judge.versions.minor);
        if minor != before {
            self.tell("cluster", format_args!("its version is 3.{minor}"));
            self.tally.add("cluster versions raised", (before != 0 && minor > before).into());
            self.tally.add("cluster versions lowered", (minor < before).into());
            let versions = &mut self.judge.versions;
            (versions.minor, versions.soaks_since, versions.is_crossed) = (minor, None, false);
        }
        let behind = self.voters_on_old_minor().count();
        let versions = &mut self.judge.versions;
        versions.soaks_since = versions.soaks_since.or((behind <= 1).then_some(self.site.now));
        versions.is_crossed |= behind == 0 && !self.judge.standings[self.judge.standings.len() - 1].voters.is_empty();
    }

    fn voters_on_old_minor(&self) -> impl Iterator<Item = MemberId> {
        let versions = &self.judge.versions;
        let is_old = |voter: &MemberId| versions.ran.get(voter).is_none_or(|ran| ran.minor <= versions.minor);
        self.judge.standing().voters.iter().copied().filter(is_old)
    }

    /// The process has opened its data.
    pub fn judge_version_run(&mut self, member: MemberId, version: EtcdVersion) {
        let versions = &mut self.judge.versions;
        let before = versions.ran.insert(member, version);
        versions.ran_before.extend(before.filter(|before| *before != version).map(|before| (member, before)));
        match before {
            // A blank member may take its host's patch of the cluster's minor.
            None if !versions.is_in_play || version.minor == versions.minor => versions.proven.push(version),
            Some(before) if before < version => self.tally.count("members that went to a later version"),
            Some(before) if before > version => self.tally.count("members that went to an earlier version"),
            _ => {}
        }
        self.follow_versions();
    }

    pub(super) fn judge_version_start(&mut self, node: Node, with: &Running) {
        let machine = &self.site.machines[node];
        let Some(berth) = machine.held.filter(|_| self.judge.versions.is_in_play && machine.service().is_none()) else {
            return;
        };
        let stamped = || machine.mounted().and_then(|id| self.site.media[id].stamp()?.member);
        let Some(member) = self.member_at(node).or_else(stamped) else { return };
        let trial = machine.mounted().and_then(|id| self.site.media[id].stamp()?.trial.clone());
        self.note_trial(node, member, with, self.site.flaw_in(with, berth).map(|flaw| flaw.of));

        let (versions, to) = (&self.judge.versions, with.version);
        let voters = &self.judge.standing().voters;
        let oldest = voters.iter().filter_map(|voter| versions.ran.get(voter)).min();
        let from = versions.ran.get(&member).or(oldest.filter(|oldest| oldest.minor < to.minor));
        // One that the cluster has left behind has no choice.
        let has_choice = |from: &&EtcdVersion| from.minor >= versions.minor + u32::from(versions.is_crossed);
        let Some(&from) = from.filter(|from| **from != to).filter(has_choice) else { return };
        // A member whose own trial has failed returns to what served it, whatever that did to another.
        let is_return = versions.ran_before.get(&member) == Some(&to)
            && matches!(trial, Some(Trial::Failed { version, .. }) if version == from);
        let taken = VersionTaken {
            member,
            from,
            to,
            proven: versions.proven.contains(&to) || versions.waived.contains(&to),
            failed_on: self.failed_on(|culprit| culprit == Culprit::Etcd(to) && !is_return),
        };
        let is_last = to.minor > versions.minor && self.voters_on_old_minor().eq([member]);
        self.demand(check::version_taken(taken));
        if is_last {
            self.tally.count("last members that crossed");
            self.judge_crossing(to);
        }
    }

    fn note_trial(&mut self, node: Node, member: MemberId, with: &Running, flaw: Option<Culprit>) {
        let (versions, wanted) = (&mut self.judge.versions, &self.site.machines[node].setup.config.etcd);
        let is_wanted = |culprit: Culprit| match culprit {
            Culprit::Etcd(version) => wanted.version == Some(version),
            Culprit::Flag(number) => wanted.extra_flags.contains(&flag(number)),
        };
        for (_, culprit) in versions.struck.extract_if(.., |(struck, _)| *struck == member) {
            if !culprit.is_in(with) && is_wanted(culprit) {
                versions.failed.push((member, culprit));
                self.tally.count(match culprit {
                    Culprit::Etcd(_) => "versions that failed on trial",
                    Culprit::Flag(_) => "settings that failed on trial",
                });
            }
        }
        versions.struck.extend(flaw.map(|culprit| (member, culprit)));
    }

    /// Only the record tells the others of it, and only that member's holder tells the record.
    fn failed_on(&self, is_it: impl Fn(Culprit) -> bool) -> Option<MemberId> {
        let failed = self.judge.versions.failed.iter().filter(|(_, culprit)| is_it(*culprit));
        let mut members = failed.map(|(member, _)| *member).filter(|_| !self.judge.epochs.has_lost_record);
        members.find(|member| self.judge.standing().voters.contains(member))
    }

    fn judge_crossing(&mut self, to: EtcdVersion) {
        let (versions, soak) = (&self.judge.versions, millis(self.site.config.upgrade.soak));
        let since = versions.soaks_since.unwrap_or(self.now());
        let crossing = Crossing {
            to,
            // Two hosts' clocks differ a little.
            soaked: versions.is_soak_waived || self.now() + SECOND >= since + soak,
            proven_again: versions.rehearsed_at >= since || versions.waived.contains(&to),
        };
        self.demand(check::crossing(crossing));
    }

    /// A restore or a recovery has opened an epoch on this version.
    pub(super) fn judge_version_of_epoch(&mut self, before: &Record, version: EtcdVersion) {
        let versions = &self.judge.versions;
        let can_stay = !self.judge.epochs.has_lost_record
            && before.etcd.as_ref().is_some_and(|it| it.archive(it.settled).is_some());
        if version.minor > versions.minor && versions.is_in_play && can_stay && !versions.is_crossed {
            let soaked = versions.is_soak_waived
                || versions
                    .soaks_since
                    .is_some_and(|it| self.now() + SECOND >= it + millis(self.site.config.upgrade.soak));
            self.demand(check::crossing(Crossing { to: version, soaked, proven_again: true }));
        }
    }

    /// Whether the config, the cluster's version or a rollback calls for a restart of this machine's member.
    pub(super) fn is_change_due(&self, node: Node) -> bool {
        let (machine, versions) = (&self.site.machines[node], &self.judge.versions);
        let Some(Running { version: running, settings, .. }) = machine.service().map(|it| &it.with) else {
            return false;
        };
        let wanted = &machine.setup.config.etcd;
        let can_be_had = |version: EtcdVersion| {
            version.minor >= versions.minor && (version.minor < running.minor || is_safe_path(*running, version))
        };
        let has_failed = |culprit| matches!(culprit, Culprit::Flag(it) if wanted.extra_flags.contains(&flag(it)));
        wanted.version.is_some_and(|version| version != *running && can_be_had(version))
            || (*settings != Some(Settings::of(wanted)) && self.failed_on(has_failed).is_none())
            || versions.is_rolled_back
            || (versions.is_crossed && running.minor <= versions.minor)
    }
}
