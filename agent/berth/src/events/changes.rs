//! What a change of the record is in the history.

use berth_core::model::{BerthName, Token};
use berth_core::record::{Change, Finished, Order, Request, VersionChange};

use super::{Event, Kind};

impl Event {
    /// `request` is the one that was running before the change. Bookkeeping gives `None`.
    pub fn of_change(change: &Change, request: Option<&Request>) -> Option<Self> {
        let plain = |kind| Self::new(kind, change);
        let running = |id: &Token| request.filter(|request| request.id == *id);
        Some(match change {
            Change::TakeOverFounding { berth, .. } => plain(Kind::Cluster).about(*berth),
            Change::Founded { .. } | Change::FollowSizeTag(_) | Change::EndAdoption => plain(Kind::Cluster),
            Change::Seat { berth, member: Some(_), .. } => plain(Kind::Member).about(*berth),
            Change::Seat { berth, .. } | Change::RetireVolume { berth, .. } => plain(Kind::Volume).about(*berth),
            Change::Fence(fence) => plain(Kind::Fence).about(fence.berth),
            Change::Pause(pause) => Self::new(Kind::Pause, format!("paused until {:.0}", pause.until)).by(&pause.by),
            Change::Resume => plain(Kind::Pause),
            Change::File(request) => Self::of_request(request, "begins"),
            Change::Finish(Finished { id, failure }) => match (running(id), failure) {
                (Some(request), None) => Self::of_request(request, "is done"),
                (Some(request), Some(why)) => Self::of_request(request, &format!("stopped short: {why}")),
                (None, _) => plain(Kind::Request),
            },
            Change::Recovery { id, .. } => Self { by: running(id).map(|it| it.by.clone()), ..plain(Kind::Recovery) },
            Change::Ask(_, ask) => plain(Kind::Backup).by(&ask.by),
            Change::FailedSettings(_) => plain(Kind::Etcd),
            Change::Versions(VersionChange::RollBack { by, .. }) => plain(Kind::Upgrade).by(by),
            Change::Versions(VersionChange::Rehearse { rehearsal, .. }) if rehearsal.instance.is_none() => {
                plain(Kind::Upgrade).by(&rehearsal.by)
            }
            Change::Versions(
                VersionChange::Rehearse { .. } | VersionChange::Archive(..) | VersionChange::Forget(_),
            )
            | Change::Answer(..)
            | Change::TakeTurn(_)
            | Change::ReturnTurn(_)
            | Change::ReportOrigin(_)
            | Change::Defrag { .. } => return None,
            Change::Versions(_) => plain(Kind::Upgrade),
        })
    }

    /// `news` completes a sentence about the order.
    pub fn of_request(Request { order, by, .. }: &Request, news: &str) -> Self {
        let kind = if matches!(order, Order::Recover(_)) { Kind::Recovery } else { Kind::Request };
        Self::new(kind, format!("{order} {news}")).about(berth_of(order)).by(by)
    }
}

fn berth_of(order: &Order) -> Option<BerthName> {
    match order {
        Order::Replace { berth, .. } | Order::Retire { berth } | Order::Move { berth, .. } => Some(*berth),
        _ => None,
    }
}
