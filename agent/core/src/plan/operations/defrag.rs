//! `berth defrag`: the compaction that the operator has confirmed, each member in its turn, and then the alarm.

use super::Operation;
use crate::config::format_size;
use crate::model::BerthName;
use crate::observe::Unit;
use crate::plan::engine::{Flow, Pass, Timer, idle};
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::{facts, maintenance};
use crate::record::{Change, Defrag};
use crate::step::EtcdStep;

pub fn defrag(pass: &mut Pass<'_>, operation: Operation<'_>, left: &Defrag) -> Flow {
    let go_on = |left| operation.record.change(Change::Defrag { id: operation.request.id.clone(), left });
    if let Some(revision) = left.compact_to {
        facts::leading(pass)?;
        pass.once(EtcdStep::Compact { revision })?;
        return go_on(Defrag { compact_to: None, ..left.clone() });
    }
    let Some((&berth, rest)) = left.berths.split_first() else { return clear_alarm(pass, operation) };
    if operation.record.wants(berth) {
        defragment_own(pass, operation, berth)?;
    } else {
        facts::leading(pass)?;
    }
    go_on(Defrag { compact_to: None, berths: rest.to_vec() })
}

fn defragment_own(pass: &mut Pass<'_>, operation: Operation<'_>, berth: BerthName) -> Flow {
    if facts::held(pass)?.berth != berth {
        return idle();
    }
    let failure = maintenance::defragment(pass, &operation.request.id, |pass| {
        let needed = maintenance::room_to_defragment(facts::serving(pass)?.1.status.db_used_bytes);
        match facts::mounted(pass)?.1.free_bytes {
            free if free < needed => operation.fail(super::no_room(berth, free, needed)),
            _ => Ok(()),
        }
    })?;
    match failure {
        Some(fault) => operation.fail(format!("{berth} was not defragmented: {fault}")),
        None => facts::serving(pass).map(drop),
    }
}

fn clear_alarm(pass: &mut Pass<'_>, operation: Operation<'_>) -> Flow {
    let quorum = facts::leading(pass)?;
    if !quorum.status.no_space {
        return operation.finish();
    }
    let Unit::Running { with, .. } = pass.look::<Unit>(WATCHFUL)? else { return idle() };
    let (quota, mut largest) = (maintenance::quota(pass, with), 0);
    for member in quorum.members {
        largest = largest.max(facts::status_of(pass, quorum, member)?.map_or(0, |status| status.db_bytes));
    }
    // The next few writes would only raise it again.
    if largest < quota - quota / 20 {
        pass.once(EtcdStep::Disarm { request: operation.request.id.clone() })?;
        return operation.finish();
    }
    // The sizes may be from before the last member's defragmentation.
    if !pass.steady(Timer::Request, &operation.request.id, SETTLED) {
        return idle();
    }
    let (largest, quota) = (format_size(largest), format_size(quota));
    operation.fail(format!(
        "the database still takes {largest} of its {quota}, so writes stay refused; raise etcd.quota or delete keys, and run `berth defrag` again"
    ))
}
