//! The operator at `berth upgrade`, `berth defrag` and `berth config`.

use berth_core::check::is_safe_path;
use berth_core::etcd::EtcdVersion;
use berth_core::model::Report;
use berth_core::record::{Allowed, Change, Defrag, Goal, Order, Recovery, Refusal, Rehearsal, VersionChange};

use super::update::Update;
use super::{Rollout, Upkeep, Wish};
use crate::clock::SECOND;
use crate::site::{Setup, digest_of};
use crate::world::{Event, World};

/// What the operator has going on.
#[derive(Default)]
pub struct Desk {
    /// What a revert goes back to.
    pub(super) earlier: Option<Setup>,
    pub(super) update: Option<Update>,
    /// `berth upgrade rollback` is following the cluster to this version.
    rollback: Option<EtcdVersion>,
    /// The archives that the operator has put in the bucket.
    uploads: Vec<EtcdVersion>,
    is_watched: bool,
}

impl Desk {
    pub fn is_busy(&self) -> bool {
        self.update.is_some() || self.rollback.is_some()
    }
}

impl World<'_> {
    pub(super) fn keep_up(&mut self, upkeep: Upkeep) {
        self.judge_wish(upkeep);
        match upkeep {
            Upkeep::Deploy(wish, by) => self.deploy(self.setup_for(wish), by, false),
            Upkeep::Revert(by) => self.revert(by),
            Upkeep::Finish => self.change_versions(VersionChange::Hurry),
            Upkeep::Allow { version, without_rehearsal } => {
                self.change_versions(VersionChange::Allow(Allowed { version, without_rehearsal }));
            }
            Upkeep::Check(version) => {
                self.upload_etcd(version);
                let id = format!("check-{}", self.serial()).into();
                let rehearsal = Rehearsal::new(id, version, true, "operator", self.site.true_time());
                self.change_versions(VersionChange::Rehearse { rehearsal, archive: Some(digest_of(version)) });
            }
            Upkeep::RollBack => self.roll_back(),
            Upkeep::Switch(version) => self.switch(version),
            Upkeep::RetrySettings => self.change_record(&Change::FailedSettings(None)),
            Upkeep::Defrag { compact } => self.ask_to_defragment(compact),
        }
        if !std::mem::replace(&mut self.desk.is_watched, true) {
            self.after(0, Event::Desk);
        }
    }

    fn change_versions(&mut self, change: VersionChange) {
        self.change_record(&Change::Versions(change));
    }

    pub fn upload_etcd(&mut self, version: EtcdVersion) {
        self.desk.uploads.push(version);
        self.site.bucket.software.push(version);
    }

    /// Instances cannot boot without them, so the operator mends that along with the bucket.
    pub(super) fn upload_etcd_again(&mut self) {
        self.site.bucket.software.extend(&self.desk.uploads);
    }

    pub fn watch_desk(&mut self) {
        if let Some(update) = self.desk.update {
            self.go_on_updating(update);
        }
        self.follow_rollback();
        self.desk.is_watched = self.desk.is_busy();
        if self.desk.is_watched {
            self.after(SECOND, Event::Desk);
        }
    }

    fn roll_back(&mut self) {
        let Some(record) = self.site.record().cloned() else { return };
        let earlier = record.upgrade().map(|it| it.from).or(record.etcd.as_ref().and_then(|it| it.previous));
        let Some(to) = earlier else { return };
        let (id, at) = (format!("rollback-{}", self.serial()).into(), self.site.true_time());
        let change = Change::Versions(VersionChange::RollBack { id, to, by: "operator".into(), at });
        match record.apply(&change) {
            Ok(_) => self.tally.count("rollbacks by a roll"),
            Err(Refusal::NeedsSwitch(_)) => {}
            Err(_) => return,
        }
        self.change_record(&change);
        self.desk.rollback = Some(to);
    }

    /// A roll may fail or come too late, and etcd may refuse its downgrade.
    fn follow_rollback(&mut self) {
        let Some(to) = self.desk.rollback else { return };
        let record = self.site.record().cloned();
        if self.is_rollback_halted() && record.as_ref().is_some_and(|it| it.request.is_none()) {
            self.desk.rollback = None;
            return self.switch(to);
        }
        if record.as_ref().is_some_and(|it| it.upgrade().is_some_and(|it| it.is_reversed()) || it.request.is_some()) {
            return;
        }
        self.desk.rollback = None;
        if record.and_then(|it| it.etcd.clone()).is_some_and(|it| it.upgrade.is_none() && it.settled.minor > to.minor) {
            self.switch(to);
        }
    }

    pub(super) fn switch(&mut self, etcd: EtcdVersion) {
        let Some(versions) = self.site.record().and_then(|record| record.etcd.as_ref()) else { return };
        if !is_safe_path(versions.settled, etcd) {
            return;
        } else if versions.archive(etcd).is_none() {
            self.upload_etcd(etcd);
            self.change_versions(VersionChange::Archive(etcd, Some(digest_of(etcd))));
        }
        self.file(Order::Recover(Recovery::new(Goal::Switch { etcd }, Vec::new())));
    }

    pub(super) fn ask_to_defragment(&mut self, compact: bool) {
        let Some(record) = self.site.record() else { return };
        self.file(Order::Defrag(Defrag { compact_to: compact.then_some(1), berths: record.wanted_berths().collect() }));
    }

    /// What `berth status` leaves to a person once the agents have had time.
    pub(super) fn do_upkeep_chores(&mut self) {
        if self.rescuer.is_some() && self.desk.update.is_none() && self.waits_for("etcd_unfit").is_some() {
            let (first, wanted) = (self.deployment.layout.etcd, self.site.setup.config.etcd.version);
            let etcd = wanted.filter(|wanted| is_safe_path(first, *wanted)).unwrap_or(first);
            self.tell("operator", format_args!("gives the hosts etcd {etcd}"));
            self.keep_up(Upkeep::Deploy(Wish { etcd, is_installed: true, flag: None }, Rollout::Reload { gap: 0 }));
        }
        if let Some(etcd) = self.lost_etcd().filter(|_| self.desk.update.is_none()) {
            self.tell("operator", format_args!("gives the hosts etcd {etcd}, which nobody has"));
            self.keep_up(Upkeep::Deploy(Wish { etcd, is_installed: true, flag: None }, Rollout::Reload { gap: 0 }));
        }
        let Some(record) = self.site.record().filter(|record| record.recovery().is_none()) else { return };
        // etcd lets nobody join until its downgrade is over, and that may take the member that is missing.
        let is_needed = |report: &Report| {
            self.judge.standing().voters.len() == 2
                || record.turn.as_ref().is_some_and(|it| Some(it.berth) == report.berth)
        };
        // The last member of the old minor may not leave, and of two voters neither can be rolled back.
        let is_stranded = self.reports().any(|report| {
            let is_held = report.says("upgrade_halted") || report.says("upgrade_declined");
            is_held && report.berth.is_some_and(|berth| !record.wants(berth))
        });
        let open = record.etcd.as_ref().and_then(|it| it.rehearsal.as_ref()).filter(|it| it.answer.is_none());
        let unsupplied = open.map(|it| it.etcd).filter(|_| self.reports().any(|report| report.says("etcd_wanted")));
        // The record was lost in the middle of it.
        let is_downgrading = self.judge.origin.is_some_and(|origin| self.etcd.version(origin).downgrading);
        match record.upgrade().map(|upgrade| upgrade.from) {
            Some(from) if self.is_rollback_halted() => self.switch(from),
            Some(from) if is_stranded && self.judge.standing().voters.len() == 2 => self.switch(from),
            Some(_) if is_stranded => self.keep_up(Upkeep::RollBack),
            None if is_downgrading && record.request.is_none() => self.keep_up(Upkeep::RollBack),
            None if let Some(etcd) = unsupplied => self.keep_up(Upkeep::Check(etcd)),
            Some(from) if self.waits_for("downgrading").is_some_and(is_needed) => {
                self.tally.count("downgrades that ended by a switch");
                self.switch(from);
            }
            _ if self.etcd.no_space && record.request.is_none() => self.ask_to_defragment(false),
            _ => {}
        }
    }

    /// One that an agent waits for, and that no holder could put in the bucket.
    fn lost_etcd(&self) -> Option<EtcdVersion> {
        self.waits_for("etcd_wanted")?;
        let mounted = Vec::from_iter(self.site.machines.iter().filter_map(|machine| machine.mounted()));
        let files = || mounted.iter().filter_map(|medium| self.site.media[*medium].files());
        let is_held = |version| files().any(|files| files.binaries.contains(&version));
        let mut archives = self.site.record()?.etcd.as_ref()?.archives.iter();
        archives.find(|(version, digest)| digest.is_none() && !is_held(**version)).map(|(version, _)| *version)
    }

    fn is_rollback_halted(&self) -> bool {
        self.reports().any(|report| report.says("rollback_halted"))
    }

    /// The report of an agent that does not serve, and gives this among its reasons.
    pub(super) fn waits_for(&self, code: &str) -> Option<&Report> {
        self.reports().find(|report| report.waiting.is_some() && report.says(code))
    }

    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.daemons.iter().flatten().filter_map(|daemon| daemon.latest_report.as_deref())
    }
}
