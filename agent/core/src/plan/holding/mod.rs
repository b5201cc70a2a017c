//! Becoming a berth's holder, and ceasing to be: the claim, the disk, the address, and leaving.

mod address;
mod attach;
mod choose;
mod disk;
mod hook;
mod leave;
mod pairing;
mod release;
mod stand_down;
mod strays;

pub(super) use address::take_address;
pub(super) use choose::wanted_berths;
pub(super) use disk::{is_unmountable, prepare_disk};
pub(super) use hook::{heartbeat, own_group, tend_hook};
pub(super) use leave::{is_ready_for_shutdown, leave};
pub(super) use pairing::{Succession, succession};
pub(super) use stand_down::stand_down;
pub(super) use strays::return_strays;

use super::engine::{Flow, Pass};
use crate::model::ClaimPhase;

pub(super) fn claim(pass: &mut Pass<'_>) -> Flow {
    match &pass.notes.claim {
        None => choose::choose(pass),
        Some(claim) => match claim.phase {
            ClaimPhase::Attaching => attach::attach(pass, claim),
            ClaimPhase::Held => Ok(()),
            ClaimPhase::Releasing => release::release(pass, claim),
        },
    }
}
