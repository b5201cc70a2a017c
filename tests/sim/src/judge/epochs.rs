//! Judges the end of one epoch and the start of the next.

use berth_core::check::{self, Owner, Salvage, Switch, Unasked};
use berth_core::model::{DataSource, Reach, Token};
use berth_core::record::{Goal, LastBackup, Record, Recovery};

use super::LOOK_AGE;
use crate::agent::Act;
use crate::clock::Millis;
use crate::etcd::{EntryId, Node};
use crate::site::{Backup, Medium, Prepared};
use crate::world::World;

#[derive(Default)]
pub struct Epochs {
    /// All that was ever staged.
    pub staged: Vec<Prepared>,
    /// What the operator has filed. The record's word for that has been through the agents' hands.
    pub asked: Vec<(Token, Goal)>,
    /// The last acknowledged entry of each epoch that has been succeeded, or else its first.
    ended: Vec<EntryId>,
    /// When the last one ended.
    ended_at: Millis,
    pub(super) highest_served: i64,
    /// Since a new stack has replaced the addresses.
    pub is_readdressed: bool,
    pub has_lost_record: bool,
    /// A request that is to lose nothing, and the revision that had been acknowledged when it was filed.
    lossless: Option<(Token, i64)>,
    /// The last moment at which the record is known to have asked for seals.
    sealing_seen: Option<Millis>,
}

impl Epochs {
    pub fn note_sealing(&mut self, record: &Record, now: Millis) {
        if record.sealing().is_some() {
            self.sealing_seen = Some(now);
        }
    }
}

impl World<'_> {
    pub(super) fn has_ended(&self, origin: EntryId) -> bool {
        self.judge.epochs.ended.iter().any(|last| self.etcd.logs[*last].origin == origin)
    }

    pub(super) fn forget_epochs(&mut self) {
        self.judge.epochs = Epochs::default();
    }

    /// Whether an agent that planned this may have seen the record ask for seals.
    pub(super) fn may_have_seen_sealing(&self, act: &Act) -> bool {
        self.site.record().is_some_and(|record| record.sealing().is_some())
            || self.judge.epochs.sealing_seen.is_some_and(|seen| act.planned < seen + LOOK_AGE)
    }

    /// Each epoch's last acknowledged entry, the latest first.
    fn last_acknowledged(&self) -> impl Iterator<Item = EntryId> {
        self.judge.acknowledged.or(self.judge.origin).into_iter().chain(self.judge.epochs.ended.iter().rev().copied())
    }

    /// The last acknowledged revision that this log has.
    fn acknowledged_in(&self, log: EntryId) -> i64 {
        let logs = &self.etcd.logs;
        let Some(last) = self.last_acknowledged().find(|last| logs[*last].origin == logs[log].origin) else { return 0 };
        logs.back_from(log).find(|entry| logs.contains(last, *entry)).map_or(0, |entry| logs[entry].revision)
    }

    /// The same for a source that is known only by its reach.
    fn acknowledged_within(&self, reach: Reach) -> i64 {
        let logs = &self.etcd.logs;
        let is_its = |last: &EntryId| logs[logs[*last].origin].revision <= reach.revision;
        let Some(last) = self.last_acknowledged().find(is_its) else { return 0 };
        let is_within = |entry: &EntryId| {
            let entry = &logs[*entry];
            entry.revision <= reach.revision
                || reach.log.is_some_and(|end| entry.term == reach.term && entry.index <= end.index)
        };
        logs.back_from(last).find(is_within).map_or(0, |entry| logs[entry].revision)
    }

    /// The most that a volume of the present epoch holds, of those that the request may not pass over.
    fn acknowledged_on_volumes(&self, record: &Record, recovery: &Recovery) -> i64 {
        let counts = |medium: &&Medium| {
            medium.owner == Owner::ThisCluster
                && !medium.unreadable
                && !recovery.given_up.contains(&medium.berth)
                && !record.has_retired(&medium.volume)
                && self.site.state_tag(&medium.volume) != Some("retired")
                && !self.site.is_superseded(medium)
        };
        let wals = self.site.media.iter().filter(counts).filter_map(Medium::own_wal);
        let sound = wals.filter(|wal| Some(self.etcd.origin(*wal)) == self.judge.origin).map(|wal| self.etcd.wal(wal));
        sound.filter(|wal| wal.damage.is_none()).map(|wal| self.acknowledged_in(wal.last)).max().unwrap_or(0)
    }

    fn acknowledged_in_backups(&self, counts: impl Fn(&&Backup) -> bool) -> i64 {
        self.site.bucket.backups.iter().filter(counts).map(|it| self.acknowledged_in(it.log)).max().unwrap_or(0)
    }

    /// For any write to the record by an agent.
    pub(super) fn judge_request(&mut self, before: &Record, after: &Record) {
        self.judge.epochs.note_sealing(before, self.site.now);
        self.tally.add("requests that sealed", (before.sealing().is_none() && after.sealing().is_some()).into());
        match (before.recovery(), after.recovery()) {
            (None, Some((request, _))) => self.judge_unasked(before, &request.id),
            (Some(_), None) if before.epoch == after.epoch => self.tally.count("requests that stopped short"),
            _ => {}
        }
    }

    fn judge_unasked(&mut self, record: &Record, request: &Token) {
        let mut unasked = Unasked { members: 0, gone: 0, moved: 0, opted_in: self.site.config.recovery.automatic };
        for entry in record.berths.values().filter(|entry| entry.member.is_some()) {
            let volume = entry.volume.as_ref();
            let medium = volume.and_then(|volume| self.site.medium_of(volume.as_str()));
            let mut claims = self.site.powered().filter_map(|node| self.site.machines[node].notes.claim.as_ref());
            let host = claims.find(|claim| Some(&claim.volume) == volume).map(|claim| claim.address.host());
            unasked.members += 1;
            unasked.gone += usize::from(medium.is_none_or(|medium| self.site.media[medium].gone));
            unasked.moved += usize::from(host.map_or(self.judge.epochs.is_readdressed, |host| *host != entry.host));
        }
        self.demand(check::unasked_recovery(unasked));
        if unasked.gone == 0 {
            self.tally.count("recoveries unasked, for new addresses");
            let acknowledged = self.judge.acknowledged.map_or(0, |write| self.etcd.logs[write].revision);
            self.judge.epochs.lossless = Some((request.clone(), acknowledged));
        } else {
            self.tally.count("recoveries unasked, for lost volumes");
        }
    }

    /// The record has just gone on to a later epoch.
    pub(super) fn judge_opening(&mut self, act: &Act, before: &Record, after: &Record) {
        let member = after.origin.as_ref().map(|origin| origin.member);
        let is_it = |it: &&Prepared| it.note.staging.epoch == after.epoch && Some(it.note.member) == member;
        let staged = self.judge.epochs.staged.iter().rfind(is_it).cloned();
        let (Some(Prepared { note, wal: Some(wal), source }), Some((request, recovery))) = (staged, before.recovery())
        else {
            return self.demand(check::restored_as_asked("nothing", "an epoch"));
        };
        let at_hand = self.acknowledged_on_volumes(before, recovery);
        let first = self.etcd.origin(wal);
        let asked = self.judge.epochs.asked.iter().find(|(id, _)| *id == request.id);
        let goal = asked.map_or(&recovery.goal, |(_, goal)| goal).clone();
        if !matches!(goal, Goal::Switch { .. }) {
            self.demand(check::revisions_grow(self.etcd.logs[first].revision, self.judge.epochs.highest_served));
            self.judge_version_of_epoch(before, note.staging.etcd);
        }
        match &goal {
            Goal::Switch { etcd } => {
                let logs = &self.etcd.logs;
                let acknowledged = self.last_acknowledged().next().map_or(0, |write| logs[write].revision);
                self.demand(check::switch_keeps_everything(Switch {
                    acknowledged,
                    kept: source.map_or(0, |log| self.acknowledged_in(log)),
                    last: note.revision,
                    first: logs[first].revision,
                }));
                self.demand(check::restored_as_asked(*etcd, note.staging.etcd));
                self.tally.count("epochs opened by a switch");
            }
            Goal::Backup(point) => {
                let restored = source.map(|log| self.etcd.logs[log].revision);
                self.demand(check::restored_as_asked(Some(point.revision), restored));
                self.tally.count("epochs opened by a restore");
            }
            Goal::Import { .. } => {
                self.demand(check::restored_as_asked(None, source));
                self.tally.count("epochs opened by an import");
            }
            Goal::Best { at_least } => {
                let lossless = self.judge.epochs.lossless.as_ref().filter(|(id, _)| *id == request.id);
                self.demand(check::recovery_keeps_the_most(Salvage {
                    kept: source.map_or(0, |log| self.acknowledged_in(log)),
                    shown: self.acknowledged_within(*at_least).max(lossless.map_or(0, |(_, revision)| *revision)),
                    at_hand: at_hand
                        .max(self.acknowledged_in_backups(|it| !it.damaged && it.saved + LOOK_AGE < act.planned)),
                }));
                self.tally.count(match note.staging.from {
                    DataSource::Volume { .. } => "epochs opened from a volume",
                    _ => "epochs opened from the newest backup",
                });
            }
        }
        let keeps_the_end = self.site.config.backup.enabled
            && matches!(goal, Goal::Backup(_) | Goal::Import { .. })
            && !matches!(recovery.last_backup, Some(LastBackup::Failed(_)));
        if keeps_the_end {
            self.demand(check::restore_can_be_undone(self.acknowledged_in_backups(|_| true), at_hand));
        }

        let last = self.last_acknowledged().next();
        self.judge.epochs.ended.extend(last);
        (self.judge.origin, self.judge.acknowledged, self.judge.turn) = (Some(first), None, None);
        self.judge.epochs.ended_at = self.now();
        self.judge_cluster();
        self.follow_versions();
    }

    pub(super) fn judge_ended_data(&mut self, node: Node) {
        let files = self.site.machines[node].mounted().and_then(|medium| self.site.media[medium].files());
        let Some(wal) = files.and_then(|files| files.wal).filter(|wal| self.has_ended(self.etcd.origin(*wal))) else {
            return;
        };
        // Data from before the last epoch was let go when that one served.
        let is_latest =
            self.judge.epochs.ended.last().is_some_and(|it| self.etcd.logs[*it].origin == self.etcd.origin(wal));
        if is_latest {
            self.tally.count("ended epochs' data set aside");
            let since_the_end = self.judge.since(self.judge.epochs.ended_at);
            self.demand(check::ended_data_set_aside(self.etcd.wal(wal).member, since_the_end));
        }
    }
}
