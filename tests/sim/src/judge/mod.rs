//! Gathers the truth that each check in `berth_core::check` needs, at the moments when a promise can be broken.

mod acts;
mod encore;
mod ending;
mod epochs;
mod upkeep;
mod versions;

use berth_core::check::{self, Idle, Run, Standing};
use berth_core::model::{BerthName, MemberId, Report, Token, VolumeId};

pub use encore::Encore;
pub use ending::Ending;

use crate::clock::{Millis, SECOND};
use crate::etcd::{EntryId, Node, WalId};
use crate::world::World;

/// How old a look may be when an agent acts on it.
const LOOK_AGE: Millis = 20 * SECOND;
/// The same for a step that could cost quorum.
const CLOSE_LOOK_AGE: Millis = 5 * SECOND;

pub struct Judge {
    /// The first entry in the log of the present epoch.
    pub origin: Option<EntryId>,
    pub founded: Millis,
    pub epochs: epochs::Epochs,
    pub versions: versions::Versions,
    /// When the leader last changed.
    pub elected: Millis,
    pub has_hidden_damage: bool,
    acknowledged: Option<EntryId>,
    standings: Vec<Standing>,
    /// When each standing began.
    changes: Vec<Millis>,
    /// The member for which the turn was last taken, and when it was taken or that member was last stopped.
    turn: Option<(BerthName, MemberId, Millis)>,
    /// Who had the turn when the record was lost, and when that was.
    pub lost_turn: Option<(BerthName, Millis)>,
    /// The volume whose reformatting the record last confirmed, and until when.
    confirmed: Option<(VolumeId, Millis)>,
    /// Every epoch's token that the record has had.
    tokens: Vec<Token>,
    /// The berths that an operator has wanted gone or moved, even if that has been taken back since.
    pub ordered: Vec<BerthName>,
    /// With when each ended.
    pub mended_cuts: Vec<((Node, Node), Millis)>,
}

impl Judge {
    pub fn new() -> Self {
        let standings = vec![Standing::default()];
        Self {
            origin: None,
            founded: 0,
            epochs: epochs::Epochs::default(),
            versions: versions::Versions::default(),
            elected: 0,
            has_hidden_damage: false,
            acknowledged: None,
            standings,
            changes: vec![0],
            turn: None,
            lost_turn: None,
            confirmed: None,
            tokens: Vec::new(),
            ordered: Vec::new(),
            mended_cuts: Vec::new(),
        }
    }

    pub fn standing(&self) -> &Standing {
        &self.standings[self.standings.len() - 1]
    }

    fn since(&self, moment: Millis) -> &[Standing] {
        &self.standings[self.changes.partition_point(|change| *change <= moment) - 1..]
    }

    /// The standings that an agent may have seen which plans at this moment.
    fn lately(&self, planned: Millis, look_age: Millis) -> &[Standing] {
        self.since(planned.saturating_sub(look_age))
    }
}

impl World<'_> {
    /// After every round of raft.
    pub fn judge_cluster(&mut self) {
        for at in 0..self.etcd.processes.len() {
            let process = &self.etcd.processes[at];
            let this = self.etcd.origin(process.wal);
            if self.has_ended(this) {
                self.demand(check::ended_epoch_stays_ended(process.member, process.current));
            } else if process.ready && !process.private {
                let served = self.etcd.logs[self.etcd.wal(process.wal).committed].revision;
                self.judge.epochs.highest_served = self.judge.epochs.highest_served.max(served);
                let first = *self.judge.origin.get_or_insert(this);
                self.demand(check::one_cluster_serves(first, this));
            }
        }
        let Some(origin) = self.judge.origin else { return };
        if let Some(write) = self.judge.acknowledged {
            let logs = &self.etcd.logs;
            let mut leaders = self.etcd.leaders().map(|leader| (leader.member, self.etcd.wal(leader.wal).last));
            let kept = leaders.try_for_each(|(leader, log)| {
                check::acknowledged_write_kept(leader, logs[log].origin != origin || logs.contains(log, write))
            });
            drop(leaders);
            self.demand(kept);
        }
        let standing = self.etcd.standing(origin);
        if standing != *self.judge.standing() {
            self.tell("cluster", format_args!("{:?} of {:?} serve", standing.serving, standing.voters));
            if self.judge.standing().has_quorum() && !standing.has_quorum() {
                self.tally.count("losses of quorum");
            }
            self.judge.standings.push(standing);
            self.judge.changes.push(self.now());
            self.follow_versions();
        }
    }

    pub fn judge_acknowledgement(&mut self, write: EntryId) {
        self.judge_cluster();
        self.judge.acknowledged = Some(write);
    }

    pub fn judge_devices(&mut self, node: Node) {
        let media = self.site.machines[node].devices().iter().map(|medium| &self.site.media[*medium]);
        let devices: Vec<_> = media.map(|medium| medium.volume.clone()).collect();
        self.demand(check::one_berth(&devices));
    }

    pub fn judge_run(&mut self, node: Node, data: WalId) {
        let member = self.etcd.wal(data).member;
        self.site.machines[node].last_member = Some(member);
        if self.judge.origin.is_none() {
            // A founder that has served nobody and has no peer has promised nothing, so it may begin again.
            self.etcd.acknowledged_in.insert(member, data);
        }
        let acknowledged_in = self.etcd.acknowledged_in.get(&member).copied();
        self.demand(check::member_keeps_its_data(Run { member, data, acknowledged_in }));
    }

    /// The member whose data is on the volume that this machine has.
    pub fn member_at(&self, node: Node) -> Option<MemberId> {
        let medium = &self.site.media[*self.site.machines[node].devices().first()?];
        Some(self.etcd.wal(medium.files()?.wal?).member)
    }

    /// A report need not explain the gap between two steps, or the time that it takes to notice that a member has
    /// stopped serving. So a wait counts as unexplained only once it has lasted.
    pub fn judge_report(&mut self, node: Node, report: &Report) {
        let (now, member) = (self.now(), self.member_at(node));
        let Some(daemon) = &mut self.daemons[node] else { return };
        let lately = self.judge.since(daemon.explained_at);
        if member.is_some_and(|member| lately.iter().any(|standing| standing.serves(member))) {
            daemon.explained_at = now;
            return;
        }
        let logged: Vec<_> = daemon.agent.waits().map(|(_, blocker)| blocker.reason()).collect();
        let checked = check::wait_has_reason(Idle { logged: &logged, reported: report.waiting.as_ref() });
        if checked.is_ok() {
            daemon.explained_at = now;
            self.tally.count("waits explained");
        } else if now > daemon.explained_at + LOOK_AGE {
            self.tell_of(node, format_args!("reports {report:?}"));
            self.demand(checked);
        }
    }
}
