//! A version is tried on a proven backup before any member takes it.

use jiff::SignedDuration;

use super::{change, obtain};
use crate::etcd::EtcdVersion;
use crate::plan::engine::{Flow, Optional, Pass, Timer, idle, wait};
use crate::plan::facts::Current;
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::permit::hand_over_leadership;
use crate::plan::{Blocker, facts};
use crate::record::{Answer, Rehearsal, VersionChange, Versions};
use crate::step::{Done, UpgradeStep};

/// So that `berth deploy` can rehearse before it touches the stack, and the first member need not do it again.
const GOOD_FOR: SignedDuration = SignedDuration::from_hours(1);

/// A failure declines the version, and so does not come back here.
pub fn await_success(pass: &mut Pass<'_>, record: Current<'_>, versions: &Versions, version: EtcdVersion) -> Flow {
    if versions.allowed(version).is_some_and(|allowed| allowed.without_rehearsal) {
        return Ok(());
    }
    match &versions.rehearsal {
        Some(Rehearsal { etcd, answer: None, .. }) => wait(Blocker::Rehearsing { version: *etcd }),
        Some(Rehearsal { etcd, in_place: true, at, answer: Some(Answer::Done { .. }), .. })
            if *etcd == version && pass.now.wall.duration_since(*at) < GOOD_FOR =>
        {
            Ok(())
        }
        _ => {
            let rehearsal =
                Rehearsal::new(pass.token().into(), version, true, pass.me.instance.as_str(), pass.now.wall);
            let rehearsal = Rehearsal {
                instance: Some(pass.me.instance.clone()).filter(|_| !pass.memory.is_leaving()),
                ..rehearsal
            };
            change(record, VersionChange::Rehearse { rehearsal, archive: None })
        }
    }
}

pub fn rehearse(pass: &mut Pass<'_>) -> Flow {
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let open = record.record.etcd.as_ref().and_then(|it| it.rehearsal.as_ref()).filter(|it| it.answer.is_none());
    let Some(rehearsal) = open.filter(|_| record.sealing().is_none()) else {
        return idle();
    };
    let (_, quorum) = facts::serving(pass)?;
    if rehearsal.instance.as_ref() != Some(&pass.me.instance) {
        // A leaver steps in last, since every member may be leaving, and one of them waiting for this.
        let (is_leaving, patience) = (pass.memory.is_leaving(), pass.config.healing.fence_after);
        let is_free = match &rehearsal.instance {
            // Its holder may have died, or may have a member that no longer serves.
            Some(other) => {
                let reports = facts::live_reports(pass, WATCHFUL * 2)?;
                let serves = reports.iter().any(|it| {
                    it.instance == *other
                        && (is_leaving || !it.leaving)
                        && it.member.as_ref().is_some_and(|it| it.serving)
                });
                !serves && pass.steady(Timer::Volunteering, other, patience)
            }
            None if is_leaving => pass.steady(Timer::Volunteering, &rehearsal.id, patience.max(SETTLED * 3)),
            None => {
                let is_busy = quorum.is_leader() && facts::voters(quorum.members).count() > 1;
                !is_busy || pass.steady(Timer::Volunteering, &rehearsal.id, SETTLED * 2)
            }
        };
        let rehearsal = Rehearsal { instance: Some(pass.me.instance.clone()), ..rehearsal.clone() };
        return if is_free { change(record, VersionChange::Rehearse { rehearsal, archive: None }) } else { idle() };
    }
    let (id, etcd) = (rehearsal.id.clone(), rehearsal.etcd);
    let step =
        UpgradeStep::Rehearse { id: id.clone(), running: quorum.status.version, etcd, in_place: rehearsal.in_place };
    let done = if pass.config.backup.enabled {
        obtain(pass, etcd)?;
        let done = pass.result_of(step);
        // It competes with the member for the volume, and every write waits for the leader's.
        if done.is_err() && record.turn.is_none() {
            hand_over_leadership(pass)?;
        }
        done?
    } else {
        Done::Damaged(format!("backups are off; turn them on, or run `berth upgrade allow {etcd} --no-rehearsal`"))
    };
    let (answer, took_ms) = match done {
        Done::Rehearsed { revision, took } => (Answer::Done { revision }, took.as_millis().try_into().ok()),
        Done::Damaged(why) => (Answer::Failed { why }, None),
        _ => return idle(),
    };
    change(record, VersionChange::Rehearsed { id, answer, took_ms, at: pass.now.wall })
}
