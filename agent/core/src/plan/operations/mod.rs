//! Carries out the running request. How far it has come is read from the world, so any agent can go on with it.

mod adoption;
mod defrag;
mod recover;
mod relocate;
mod replace;
mod roll;
mod rotate_ca;

pub(super) use adoption::{take_over, withdraw};
pub(super) use recover::{keep_survey, recover, recover_unasked, stay_out, volume_report};
pub(super) use relocate::evacuate;

use super::engine::{Flow, Optional, Pass, idle};
use super::facts::Current;
use super::facts::pace::WATCHFUL;
use super::{facts, permit};
use crate::config::format_size;
use crate::model::BerthName;
use crate::record::{Change, Finished, Order, Request};

/// The request, with the version of the record that it was read from.
#[derive(Clone, Copy)]
struct Operation<'a> {
    record: Current<'a>,
    request: &'a Request,
}

impl Operation<'_> {
    fn finish(self) -> Flow {
        self.record.change(Change::Finish(Finished { id: self.request.id.clone(), failure: None }))
    }

    fn fail<T>(self, why: String) -> Flow<T> {
        self.record.change(Change::Finish(Finished { id: self.request.id.clone(), failure: Some(why) }))
    }
}

pub(super) fn carry_out(pass: &mut Pass<'_>) -> Flow {
    facts::held(pass)?;
    if facts::record(pass, pass.config.healing.report_interval).quietly()?.request.is_none() {
        return idle();
    }
    let record = facts::record(pass, WATCHFUL)?;
    // A recovery has a lane of its own.
    let Some(request) = record.record.request.as_ref().filter(|_| record.recovery().is_none()) else { return idle() };
    permit::allows_disruption(pass, &record)?;
    let operation = Operation { record, request };
    match &request.order {
        Order::Roll { instances } => roll::roll(pass, operation, instances),
        Order::Replace { berth, member, .. } => replace::replace(pass, operation, *berth, *member),
        Order::Retire { berth } => replace::await_retirement(pass, operation, *berth),
        Order::Move { berth, subnet, zone } => relocate::relocate(pass, operation, *berth, subnet, zone),
        Order::RotateCa { from } => rotate_ca::rotate(pass, operation, *from),
        Order::DropOldCa { from } => rotate_ca::drop_old(pass, operation, *from),
        Order::Defrag(left) => defrag::defrag(pass, operation, left),
        Order::DropOldMembers => adoption::drop_old_members(pass, operation),
        Order::Recover(_) | Order::Other(_) => idle(),
    }
}

fn no_room(berth: BerthName, free: u64, needed: u64) -> String {
    let (free, needed) = (format_size(free), format_size(needed));
    format!("{berth}'s volume has {free} free, and needs {needed}; delete what is under aside/ on it, or enlarge it")
}
