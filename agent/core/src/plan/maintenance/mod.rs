//! Upkeep that keeps a member within its space, and the window that holds what can wait.

mod defrag;
mod growth;

pub use defrag::room_to_defragment;
pub(super) use defrag::{defragment, defragment_if_due, measure};
pub(super) use growth::{grow_filesystem, grow_volume};

use jiff::Timestamp;

use super::engine::{Flow, Pass, wait};
use super::{Blocker, facts};
use crate::model::UpkeepReport;
use crate::observe::{Disk, MemberStatus, Running};

/// Work that has begun goes on when the window closes.
pub(super) fn await_window(pass: &Pass<'_>, work: &'static str) -> Flow {
    window_opens(pass).map_or(Ok(()), |opens| wait(Blocker::OutsideWindow { work, opens }))
}

fn window_opens(pass: &Pass<'_>) -> Option<Timestamp> {
    pass.config.maintenance.window.as_ref()?.next_opening(pass.now.wall)
}

pub(super) fn report(pass: &Pass<'_>, running: Option<&Running>, status: Option<&MemberStatus>) -> UpkeepReport {
    let disk = match facts::held(pass).ok().and(pass.last::<Disk>()) {
        Some(Disk::Mounted(disk)) => Some(disk),
        _ => None,
    };
    let no_space = status.is_some_and(|status| status.no_space);
    UpkeepReport {
        wanted_etcd: pass.config.etcd.version,
        kept_etcd: disk.map(|disk| disk.binaries.clone()).unwrap_or_default(),
        quota: running.map(|running| quota(pass, running)),
        db_used_bytes: status.map(|status| status.db_used_bytes),
        no_space,
        live_bytes: pass.memory.measured.filter(|_| no_space).map(|(.., bytes)| bytes),
        live_revision: pass.memory.measured.filter(|_| no_space).map(|(_, revision, _)| revision),
        filesystem_bytes: disk.map(|disk| disk.filesystem_bytes),
        window_opens: window_opens(pass),
        holds_scale_in: pass.config.maintenance.hold_scale_in,
        corrupt: status.is_some_and(|status| status.corrupt),
    }
}

pub(super) fn quota(pass: &Pass<'_>, running: &Running) -> u64 {
    running.settings.as_ref().map_or(pass.config.etcd.quota, |settings| settings.quota)
}
