//! What the planner remembers between passes. A crash erases all of it, and the defaults are the cautious values.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::etcd::EtcdVersion;
use crate::model::{
    ClaimPhase, DeviceName, Fault, FaultKind, GroupName, InstanceId, Moment, NoteChange, Report, SignalForm, Token,
    Verdict, VolumeId,
};
use crate::observe::Reports;
use crate::record::Change;
use crate::step::{BucketStep, CloudStep, Done, EtcdStep, HostStep, MemberHash, Outcome, RecoveryStep, Step};

/// What became of the calls to attach the claimed volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attach {
    /// None can have had an effect.
    Unsent,
    /// Nor will any: somebody else has it.
    Refused,
    Accepted,
    #[default]
    Undecided,
}

#[derive(Default)]
pub struct Memory {
    pub attach: Attach,
    /// This process made the claim, and so knows of every call for it.
    pub made_claim: bool,
    /// When a call to take the address last ended with no answer.
    pub address_undecided: Option<Moment>,
    /// EC2 has taken this release's call to give up the address.
    pub address_released: bool,
    /// EC2 has said, in answer to this release's `DetachVolume`, that the volume is not attached here.
    pub detached: bool,
    pub created: Option<(VolumeId, Moment)>,
    pub spent_tokens: u32,
    /// Mounts that have failed in a row through the volume's fault, and the last cause.
    pub mount_failures: Option<(u32, String)>,
    pub damage: Option<String>,
    /// The device of this volume went away while it was mounted.
    pub vanished: Option<VolumeId>,
    /// Since when steps on this host have been failing, with no member serving.
    pub stuck_since: Option<Moment>,
    /// Since when etcd has been dying of causes that another host might not have, without serving in between.
    pub dying_since: Option<Moment>,
    /// The last etcd process that was seen to serve.
    pub served_pid: Option<u32>,
    /// Names under which this host has shown some other disk.
    pub taken_devices: Vec<DeviceName>,
    /// The berth's address leads here. Kept by the address duty.
    pub address_ready: bool,
    /// The address is ready, or all that is missing is for DNS to catch up.
    pub address_taken: bool,
    /// The leader's log index, and when it was seen: what a learner must reach.
    pub catch_up: Option<(u64, Moment)>,
    /// When a duty last asked for the turn.
    pub turn_wanted: Option<Moment>,
    pub terminating: bool,
    pub spot_notice: Option<Moment>,
    pub shutting_down: bool,
    pub group: Option<GroupName>,
    pub heartbeat: Option<Moment>,
    pub has_served: bool,
    pub acknowledged: BTreeMap<SignalForm, Verdict>,
    pub hashed: Option<Moment>,
    pub hashes: Vec<MemberHash>,
    /// The outcome of the latest write of our own report.
    pub published: Option<Result<(), Fault>>,
    /// etcd is being stopped, under the turn, to start again as this version.
    pub next_etcd: Option<EtcdVersion>,
    /// Whether the first record that this agent read had declined the version that its config wants.
    pub found_wish_declined: Option<bool>,
    /// etcd is being stopped because it has not come to serve on trial.
    pub trial_overdue: bool,
    /// This agent's own call is running.
    pub defragmenting: bool,
    pub defragmented: Option<Defragmented>,
    /// When the keys were measured, at which revision, and their bytes.
    pub measured: Option<(Moment, i64, u64)>,
    /// The last of a recovery's steps that cannot be done at all, and why.
    refusal: Option<(RecoveryStep, String)>,
    heard: BTreeMap<InstanceId, Heard>,
    reports_read: Option<Moment>,
}

pub struct Defragmented {
    pub ended: Moment,
    pub request: Option<Token>,
    pub failure: Option<Fault>,
}

struct Heard {
    written: Timestamp,
    /// The report was written after this moment.
    after: Option<Moment>,
}

impl Memory {
    pub(super) fn begin(&mut self, step: &Step) {
        match step {
            Step::Etcd(EtcdStep::Defragment { .. }) => self.defragmenting = true,
            Step::Host(HostStep::StartEtcd { .. }) => (self.next_etcd, self.trial_overdue) = (None, false),
            Step::Bucket(BucketStep::ChangeRecord { change: Change::ReturnTurn(_), .. }) => self.next_etcd = None,
            _ => {}
        }
    }

    pub(super) fn learn(&mut self, step: &Step, outcome: &Outcome, now: Moment) {
        match (step, outcome) {
            (Step::Note(NoteChange::Claim(claim)), Ok(_)) if claim.phase == ClaimPhase::Attaching => {
                (self.attach, self.made_claim) = (Attach::Unsent, true);
            }
            (Step::Note(NoteChange::DropClaim), Ok(_)) => self.forget_claim(),
            (Step::Cloud(step), _) => self.learn_from_cloud(step, outcome, now),
            (Step::Host(step), _) => self.learn_from_host(step, outcome, now),
            (Step::Recovery(RecoveryStep::Install(_)), Ok(_)) => (self.damage, self.dying_since) = (None, None),
            (Step::Recovery(step), Ok(Done::Damaged(why))) => self.refusal = Some((step.clone(), why.clone())),
            (Step::Etcd(EtcdStep::Defragment { request }), _) => {
                let failure = outcome.clone().err();
                self.defragmented = Some(Defragmented { ended: now, request: request.clone(), failure });
                (self.defragmenting, self.measured) = (false, None);
            }
            (Step::Etcd(EtcdStep::Measure { revision }), Ok(Done::Measured(bytes))) => {
                self.measured = Some((now, *revision, *bytes));
            }
            (Step::Etcd(EtcdStep::Hash { .. }), _) => {
                self.hashed = Some(now);
                self.hashes = if let Ok(Done::Hashes(hashes)) = outcome { hashes.clone() } else { Vec::new() };
            }
            _ => {}
        }
    }

    fn learn_from_cloud(&mut self, step: &CloudStep, outcome: &Outcome, now: Moment) {
        match (step, outcome) {
            (CloudStep::AttachVolume { .. }, Ok(_)) => self.attach = Attach::Accepted,
            (CloudStep::AttachVolume { .. }, Err(fault)) if !fault.surely_had_no_effect() => {
                self.attach = Attach::Undecided;
            }
            // After an undecided call, a refusal may be EC2 telling us of our own success.
            (CloudStep::AttachVolume { .. }, Err(fault))
                if fault.kind == FaultKind::Refused && self.attach == Attach::Unsent =>
            {
                self.attach = Attach::Refused;
            }
            (
                CloudStep::AttachInterface { .. } | CloudStep::AssociateEip { .. } | CloudStep::UpsertName { .. },
                Err(fault),
            ) if !fault.surely_had_no_effect() => self.address_undecided = Some(now),
            (CloudStep::CreateVolume { .. }, Ok(Done::Created(volume))) => self.created = Some((volume.clone(), now)),
            (CloudStep::CreateVolume { .. }, Err(fault)) if fault.kind == FaultKind::Conflict => self.spent_tokens += 1,
            (CloudStep::Heartbeat { .. }, Ok(_)) => self.heartbeat = Some(now),
            (CloudStep::Signal { form, verdict, .. }, Ok(_)) => {
                self.acknowledged.insert(*form, *verdict);
            }
            _ => {}
        }
    }

    fn learn_from_host(&mut self, step: &HostStep, outcome: &Outcome, now: Moment) {
        match (step, outcome) {
            (HostStep::Mount { .. }, Err(fault)) if fault.kind == FaultKind::Volume => {
                let earlier = self.mount_failures.as_ref().map_or(0, |(count, _)| *count);
                (self.mount_failures, self.stuck_since) = (Some((earlier + 1, fault.detail.clone())), None);
            }
            (HostStep::Mount { .. } | HostStep::Format { .. }, _) => {
                self.mount_failures = None;
                self.note_progress(outcome, now);
            }
            (HostStep::CheckData { .. }, Ok(Done::Damaged(cause))) => self.damage = Some(cause.clone()),
            (HostStep::SetDataAside, Ok(_)) => self.damage = None,
            (HostStep::ConfigureLink(_) | HostStep::StartEtcd { .. } | HostStep::Unmount { .. }, _) => {
                self.note_progress(outcome, now);
            }
            _ => {}
        }
    }

    fn note_progress(&mut self, outcome: &Outcome, now: Moment) {
        self.stuck_since = outcome.is_err().then(|| self.stuck_since.unwrap_or(now));
    }

    /// Only a release's own calls count towards it.
    pub(super) fn learn_from_release(&mut self, step: &Step, outcome: &Outcome) {
        match (step, outcome) {
            (Step::Cloud(CloudStep::DetachVolume { .. }), Ok(done)) => self.detached = *done == Done::NothingToDo,
            (Step::Cloud(CloudStep::DetachInterface { .. } | CloudStep::DisassociateEip { .. }), Ok(_)) => {
                self.address_released = true;
            }
            _ => {}
        }
    }

    fn forget_claim(&mut self) {
        (self.address_released, self.detached, self.address_ready, self.address_taken) = (false, false, false, false);
        (self.mount_failures, self.damage, self.catch_up, self.stuck_since) = (None, None, None, None);
        (self.dying_since, self.next_etcd, self.trial_overdue) = (None, None, false);
    }

    pub(super) fn hear(&mut self, reports: &Reports, began: Moment) {
        self.heard.retain(|instance, _| reports.0.iter().any(|report| report.instance == *instance));
        for report in &reports.0 {
            if self.heard.get(&report.instance).is_none_or(|heard| heard.written != report.written) {
                self.heard.insert(report.instance.clone(), Heard { written: report.written, after: self.reports_read });
            }
        }
        self.reports_read = Some(began);
    }

    /// Whether the report is known to be recent, by our own clock alone.
    pub fn is_live(&self, report: &Report, now: Moment) -> bool {
        let limit = Duration::from_millis(report.interval_ms).saturating_mul(3).saturating_add(Duration::from_secs(3));
        self.heard.get(&report.instance).and_then(|heard| heard.after).is_some_and(|after| now.since(after) <= limit)
    }

    pub fn refusal_of(&self, step: &RecoveryStep) -> Option<&str> {
        self.refusal.as_ref().filter(|(refused, _)| refused == step).map(|(_, why)| why.as_str())
    }

    pub fn is_leaving(&self) -> bool {
        self.terminating || self.spot_notice.is_some()
    }
}
