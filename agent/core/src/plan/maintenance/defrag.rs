//! Defragmenting the local member. It stalls that member, so it is a disruption like any other.

use std::time::Duration;

use super::await_window;
use crate::model::{Fault, Token};
use crate::plan::engine::{Defragmented, Flow, Optional, Pass, act, idle, wait};
use crate::plan::permit::permit;
use crate::plan::{Blocker, facts};
use crate::record::{Order, Purpose};
use crate::step::EtcdStep;

/// Whatever came of one, the next that nobody asks for waits this long.
const UNASKED_GAP: Duration = Duration::from_hours(1);
/// Beside the new file, the write-ahead log must be able to start another of its own.
const SPARE_BYTES: u64 = 80 << 20;
const MEASURING_GAP: Duration = Duration::from_secs(30);

/// etcd writes a second file beside the first, and crashes if that does not fit.
pub fn room_to_defragment(db_used_bytes: u64) -> u64 {
    db_used_bytes + db_used_bytes / 4 + SPARE_BYTES
}

pub fn defragment_if_due(pass: &mut Pass<'_>) -> Flow {
    note_if_seen(pass);
    if let Some(Defragmented { ended, failure, .. }) = &pass.memory.defragmented {
        let (ended, failure) = (*ended, failure.clone());
        // Clients have a moment with every member before the next one stalls.
        if !pass.has_passed(ended + pass.config.maintenance.defrag_pause) {
            pass.memory.turn_wanted = Some(pass.now.steady);
        }
        if !pass.has_passed(ended + UNASKED_GAP) {
            return failure.map_or(Ok(()), |fault| wait(Blocker::Failed { fault }));
        }
    }
    let Some(percent) = pass.config.maintenance.defrag_percent else { return idle() };
    let (claim, quorum) = facts::serving(pass)?;
    let gain = quorum.status.db_bytes.saturating_sub(quorum.status.db_used_bytes);
    let is_due = gain >= pass.config.maintenance.defrag_min_gain && gain * 100 >= quorum.status.db_bytes * percent;
    // A sole member's stall is an outage, which only a person can choose.
    if !is_due || facts::voters(quorum.members).count() == 1 || pass.memory.is_leaving() {
        return idle();
    }
    if facts::record(pass, pass.config.healing.report_interval).quietly()?.request.is_some() {
        return idle();
    }
    await_window(pass, "a defragmentation")?;
    if facts::mounted(pass)?.1.free_bytes < room_to_defragment(quorum.status.db_used_bytes) {
        return wait(Blocker::NoRoom { berth: claim.berth });
    }
    permit(pass, Purpose::Restart)?.defragment(None)
}

/// One that an earlier run of the agent began counts as done, and is not repeated.
fn note_if_seen(pass: &mut Pass<'_>) {
    if !facts::is_defragmenting(pass) {
        return;
    }
    let running = facts::last_record(pass).and_then(|record| record.request.as_ref());
    let request = running.filter(|it| matches!(it.order, Order::Defrag(_))).map(|request| request.id.clone());
    let failure = pass.memory.defragmented.take().filter(|last| last.request == request).and_then(|last| last.failure);
    pass.memory.defragmented = Some(Defragmented { ended: pass.now.steady, request, failure });
}

/// Returns once that has been tried for this request, with its failure. `check` comes just before it is begun.
pub fn defragment<'a>(
    pass: &mut Pass<'a>,
    request: &Token,
    check: impl FnOnce(&mut Pass<'a>) -> Flow,
) -> Flow<Option<Fault>> {
    if facts::is_defragmenting(pass) {
        return idle();
    }
    if let Some(done) = pass.memory.defragmented.as_ref().filter(|done| done.request.as_ref() == Some(request)) {
        return Ok(done.failure.clone());
    }
    check(pass)?;
    permit(pass, Purpose::Restart)?.defragment(Some(request.clone()))
}

/// So that `berth defrag` can say whether giving up the history would help, before it does.
pub fn measure(pass: &mut Pass<'_>) -> Flow {
    let status = facts::leading(pass)?.status;
    if !status.no_space {
        pass.memory.measured = None;
        return idle();
    }
    let last = pass.memory.measured;
    match last {
        Some((at, revision, _)) if revision == status.revision || !pass.has_passed(at + MEASURING_GAP) => idle(),
        _ => act(EtcdStep::Measure { revision: status.revision }),
    }
}
