//! How long a condition has held. A timer runs for as long as its duty keeps asking about it.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    VolumeGone,
    GroupMoved,
    Attaching,
    NotOurs,
    Unmountable,
    Stray,
    AddressChanged,
    Freeing,
    Founding,
    MemberSilent,
    MemberRejects,
    ReportSilent,
    NotServing,
    Starting,
    NoSuccessor,
    SizeTag,
    ServingVoters,
    RecordMissing,
    InstanceDown,
    HostFault,
    AloneAtFault,
    Fatal,
    TurnUnusable,
    Request,
    Trial,
    Versions,
    Volunteering,
    Withdrawing,
    Asking,
}

struct Running {
    timer: Timer,
    subject: u64,
    since: Moment,
    asked: bool,
}

/// One duty's timers.
#[derive(Default)]
pub struct Timers(Vec<Running>);

impl Timers {
    pub fn start(&mut self, timer: Timer, subject: impl Hash, now: Moment) -> Moment {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        let subject = hasher.finish();
        if let Some(running) = self.0.iter_mut().find(|running| (running.timer, running.subject) == (timer, subject)) {
            running.asked = true;
            return running.since;
        }
        self.0.push(Running { timer, subject, since: now, asked: true });
        now
    }

    /// Ends a pass. One that stopped short for a look says nothing about the conditions that it did not reach.
    pub fn sweep(&mut self, conclusive: bool) {
        self.0.retain_mut(|running| std::mem::take(&mut running.asked) || !conclusive);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
