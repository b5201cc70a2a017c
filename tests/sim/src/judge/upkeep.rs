//! Judges defragmentations, and where a change of version or settings has come to rest.

use berth_core::check::{self, Defragmentation, is_safe_path};
use berth_core::etcd::{EtcdVersion, Settings};
use berth_core::record::Record;

use super::ending::require;
use super::{CLOSE_LOOK_AGE, LOOK_AGE};
use crate::agent::Act;
use crate::etcd::{EntryId, Node};
use crate::site::{Machine, Stall};
use crate::world::World;

impl World<'_> {
    pub fn judge_defragmentation(&mut self, act: &Act) {
        let Some(berth) = self.site.machines[act.node].held else { return };
        let leads = self.etcd.on(act.node).is_some_and(|process| process.leads());
        let leads_others = leads
            && self.judge.elected + CLOSE_LOOK_AGE < act.planned
            && self.judge.lately(act.planned, CLOSE_LOOK_AGE).iter().all(|standing| standing.voters.len() > 1);
        self.demand(check::defragmentation(Defragmentation {
            berth,
            turn: self.turn_as_seen(act, berth),
            leads_others,
        }));
    }

    /// `is_forced`: the member goes down whether or not it is well.
    pub(super) fn judge_interruption(&mut self, act: &Act, target: Node, is_forced: bool) {
        let machine = &self.site.machines[target];
        let Some((berth, Stall::Defragmenting { since })) = machine.held.zip(machine.service().and_then(|it| it.stall))
        else {
            return;
        };
        let is_unheard = act.node != target && machine.reported + CLOSE_LOOK_AGE < act.planned;
        let is_stalled = machine.mounted().is_none_or(|medium| self.site.is_stalled(target, medium));
        let has_cause = is_forced || is_unheard || is_stalled || act.planned < since + CLOSE_LOOK_AGE;
        self.demand(check::defragmentation_cut_short(berth, has_cause));
    }

    /// Every member runs what its config asks for, or says truly why not, and nothing is left half done.
    pub(super) fn flaw_of_upkeep(&self, record: &Record, origin: EntryId) -> Result<(), String> {
        require(!self.etcd.no_space, || "the NOSPACE alarm stands".into())?;
        if !self.judge.versions.is_in_play {
            return Ok(());
        }
        require(!self.desk.is_busy(), || "an update or a rollback is still running".into())?;
        let versions = record.etcd.as_ref().ok_or("the record does not know the versions")?;
        require(versions.rehearsal.as_ref().is_none_or(|it| it.answer.is_some()), || "a rehearsal is open".into())?;
        let members = || self.site.machines.iter().filter_map(|machine| Some((machine, &machine.service()?.with)));
        let oldest = members().map(|(_, running)| running.version).min().ok_or("no member runs")?;
        let cluster = self.etcd.version(origin);
        require(cluster.minor == oldest.minor && !cluster.downgrading, || format!("etcd has {cluster:?}"))?;
        require(versions.settled.minor == oldest.minor, || format!("the record has etcd {}", versions.settled))?;

        let mut is_held = false;
        for (machine, running) in members() {
            let (id, config) = (&machine.id, &machine.setup.config.etcd);
            let files = machine.mounted().and_then(|medium| self.site.media[medium].files());
            let is_on_trial = files.and_then(|files| files.stamp.as_ref()).is_some_and(|stamp| stamp.trial.is_some());
            require(!is_on_trial, || format!("{id}'s member is on trial"))?;
            if let Some(wanted) = config.version.filter(|wanted| *wanted != running.version) {
                is_held = true;
                let is_true = |code: &str| match code {
                    "upgrade_refused" => !is_safe_path(oldest, wanted) || !is_safe_path(versions.settled, wanted),
                    "upgrade_unconfirmed" => wanted.minor > 5 && versions.allowed(wanted).is_none(),
                    "upgrade_halted" | "upgrade_declined" => !versions.declined.is_empty(),
                    "data_needs_newer" => wanted.minor < cluster.minor,
                    "etcd_unfit" => machine.setup.etcd != wanted,
                    _ => false,
                };
                require(self.says(machine, is_true), || format!("{id} runs {}, and not {wanted}", running.version))?;
            } else if running.settings != Some(Settings::of(config)) {
                let is_true = |code: &str| code == "settings_failed" && record.failed_settings.is_some();
                require(self.says(machine, is_true), || format!("{id} runs with other settings than its config's"))?;
            }
        }
        let is_mixed = members().any(|(_, running)| running.version.minor != oldest.minor);
        match &versions.upgrade {
            Some(upgrade) => require(is_held && !upgrade.is_reversed(), || format!("the upgrade is {}", upgrade.stage)),
            None => require(!is_mixed, || "the minors differ, and no upgrade is open".into()),
        }
    }

    fn says(&self, machine: &Machine, is_it: impl Fn(&str) -> bool) -> bool {
        let report = self.site.bucket.reports.get(&machine.me.instance);
        self.now() < machine.reported + LOOK_AGE && report.is_some_and(|it| it.notices.iter().any(|it| is_it(&it.code)))
    }

    /// The one that every member runs.
    pub fn common_version(&self) -> Option<EtcdVersion> {
        let mut versions = self.site.machines.iter().filter_map(|machine| Some(machine.service()?.with.version));
        versions.next().filter(|first| versions.all(|other| other == *first))
    }
}
