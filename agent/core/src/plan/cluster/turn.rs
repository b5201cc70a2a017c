//! The turn comes back when its berth serves again or is removed, and never because a clock ran out.

use crate::plan::engine::{Flow, Optional, Pass, Timer, idle};
use crate::plan::facts;
use crate::plan::facts::pace::WATCHFUL;
use crate::record::{Change, Purpose};

pub fn return_turn(pass: &mut Pass<'_>) -> Flow {
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let Some(turn) = record.turn.as_ref().filter(|turn| !matches!(turn.purpose, Purpose::Other(_))) else {
        return idle();
    };
    let (claim, quorum) = facts::serving(pass)?;
    let is_over = if turn.berth != claim.berth {
        !record.wants(turn.berth) && quorum.member_at(turn.berth, &record).is_none()
    } else if turn.instance != pass.me.instance {
        facts::last_stamp(pass).is_none_or(|stamp| stamp.trial.is_none())
    } else {
        // Either the restart is behind us, or the reason for taking the turn has gone. Looks that come and go must
        // not make it seem so.
        let is_wanted = pass.memory.turn_wanted.is_some_and(|wanted| !pass.has_passed(wanted + WATCHFUL));
        !is_wanted && pass.steady(Timer::Request, (), WATCHFUL / 4)
    };
    if is_over { record.change(Change::ReturnTurn(turn.berth)) } else { idle() }
}
