//! A `Status` in words and columns.

use berth_core::model::{Reason, Role};
use berth_core::record::{Order, Purpose, Turn};
use berth_core::status::{BerthStatus, Spare, Status};

pub(super) fn label(label: &str, text: &str) -> String {
    format!("{label:<8} {text}")
}

/// After an empty line, if there are any.
pub(super) fn labelled(details: Vec<(&str, String)>) -> Vec<String> {
    let gap = (!details.is_empty()).then(String::new);
    gap.into_iter().chain(details.into_iter().map(|(name, text)| label(name, &text))).collect()
}

/// All that may hold work up. Nothing in it changes with time alone.
pub(super) fn reasons(status: &Status) -> Vec<String> {
    let silent = status.berths.iter().filter(|berth| berth.stale || berth.instance.is_none());
    let silent = silent.map(|berth| format!("{} has no holder that reports", berth.name));
    silent.chain(pause(status)).chain(waits(status)).chain(notices(status)).collect()
}

fn pause(status: &Status) -> Option<String> {
    status.pause.as_ref().map(|pause| format!("paused until {:.0}; `berth resume` ends that", pause.until))
}

/// What is worth telling to somebody who waits. Nothing in it changes with time alone.
pub(super) fn progress(status: &Status) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", status.health, status.summary)];
    if status.epoch.is_none() {
        lines.extend(status.problems.iter().cloned());
    }
    lines.extend(pause(status));
    lines.extend(status.turn.iter().map(|held| turn(status, held)));
    for berth in &status.berths {
        let holder = berth.instance.as_ref().map(|instance| format!(" on {instance}")).unwrap_or_default();
        lines.push(format!("{}{holder}: {}", berth.name, state(berth)));
    }
    lines.extend(waits(status).chain(notices(status)));
    lines
}

/// The same while a new epoch is on its way, when advice on lost quorum would only mislead.
pub(super) fn progress_to_epoch(status: &Status) -> Vec<String> {
    let mut status = status.clone();
    for berth in status.berths.iter_mut().filter(|berth| berth.waiting_code.as_deref() == Some("no_quorum")) {
        berth.waiting = Some("the new epoch does not serve yet".to_owned());
    }
    progress(&status)
}

fn waits(status: &Status) -> impl Iterator<Item = String> {
    waits_by(status).map(|(who, message)| format!("{who}: {message}"))
}

/// Each after the berth or the instance that waits.
pub(super) fn waits_by(status: &Status) -> impl Iterator<Item = (String, &str)> {
    let berths = status.berths.iter().filter_map(|berth| Some((berth.name.to_string(), berth.waiting.as_deref()?)));
    // A berth without a holder already shows its claimant's reason.
    let is_told = |spare: &Spare| {
        spare.wants.iter().any(|name| status.berth(*name).is_some_and(|berth| berth.waiting == spare.waiting))
    };
    let spares = status.spares.iter().filter(move |spare| !is_told(spare));
    berths.chain(spares.filter_map(|spare| Some((spare.instance.to_string(), spare.waiting.as_deref()?))))
}

fn notices(status: &Status) -> impl Iterator<Item = String> {
    let of_agents = notices_by(status).map(|(who, notice)| format!("{who}: {}", notice.message));
    of_agents.chain(status.backup.notices.iter().map(|notice| notice.message.clone()))
}

pub(super) fn notices_by(status: &Status) -> impl Iterator<Item = (String, &Reason)> {
    let berths = status.berths.iter().map(|berth| (berth.name.to_string(), &berth.notices));
    let spares = status.spares.iter().map(|spare| (spare.instance.to_string(), &spare.notices));
    berths.chain(spares).flat_map(|(who, notices)| notices.iter().map(move |notice| (who.clone(), notice)))
}

pub(super) fn turn(status: &Status, turn: &Turn) -> String {
    let defragments = status.berth(turn.berth).is_some_and(BerthStatus::is_defragmenting)
        || status.request.as_ref().is_some_and(|request| matches!(request.order, Order::Defrag(_)));
    let purpose = match &turn.purpose {
        Purpose::Leave => "to move to another instance",
        Purpose::Restart if defragments => "to defragment",
        Purpose::Restart => "to restart",
        Purpose::Remove => "to leave the cluster",
        Purpose::Other(purpose) => &format!("for {purpose}"),
    };
    format!("{} has the turn {purpose}", turn.berth)
}

pub(super) fn state(berth: &BerthStatus) -> String {
    let state = match (berth.role, berth.serving) {
        _ if berth.is_defragmenting() => "defragmenting",
        (Some(Role::Learner), _) => "learner",
        (Some(Role::Leader), Some(true)) => "leader",
        (Some(Role::Follower), Some(true)) => "follower",
        (Some(_), _) => "not serving",
        (None, Some(true)) => "serving, say its peers",
        (None, _) if berth.instance.is_none() || berth.vacancy.is_some() => "no holder",
        (None, Some(false)) if berth.waiting.is_some() => "waiting",
        (None, Some(false)) => "down",
        (None, None) => "unknown",
    };
    format!("{state}{}", if berth.leaving { ", leaving" } else { "" })
}

pub(super) fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
