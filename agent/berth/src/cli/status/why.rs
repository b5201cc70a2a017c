//! What is running, and what stands between the cluster and health.

use std::time::Duration;

use berth_core::config::format_duration;
use berth_core::model::{Contact, Reason, Vacancy};
use berth_core::status::{BerthStatus, Status, UpgradeStage};
use jiff::Timestamp;

use super::elapsed;
use crate::cli::render;

/// The notices that are causes of trouble, or of its lasting.
const CAUSES: [&str; 4] = ["disk_failing", "disk_full", "fence_held_back", "paused"];

/// What has become of a berth whose holder no longer speaks for it, as far as the other holders can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Silence {
    /// Its member still serves.
    AgentOnly,
    VolumeGone,
    Vacant,
    /// It said that it was going down.
    Announced,
    Hung,
    Unreachable,
    /// The host answers, and its member does not serve.
    HostUp,
    Unexplained,
}

impl Silence {
    pub(super) fn of(berth: &BerthStatus) -> Option<Self> {
        let is_cut_off = matches!(berth.contact, Some(Contact::Mute | Contact::Unreachable));
        // A dead holder's last report is fresh for a while, and only its peers' word shows that it is out of date.
        let is_overruled = berth.role.is_none() && berth.waiting.is_none() && is_cut_off;
        if !berth.wanted || !(berth.stale || berth.instance.is_none() || is_overruled) {
            return None;
        }
        Some(match (berth.vacancy, berth.contact) {
            _ if berth.serving == Some(true) => Self::AgentOnly,
            (Some(Vacancy::Gone), _) => Self::VolumeGone,
            (Some(Vacancy::Free), _) => Self::Vacant,
            _ if berth.instance.is_none() => Self::Vacant,
            _ if berth.said_leaving => Self::Announced,
            (_, Some(Contact::Mute)) => Self::Hung,
            (_, Some(Contact::Unreachable)) => Self::Unreachable,
            (_, Some(Contact::Refused | Contact::Rejected | Contact::Answered)) => Self::HostUp,
            (_, Some(Contact::Other) | None) => Self::Unexplained,
        })
    }

    fn describe(self, berth: &BerthStatus) -> String {
        let (name, holder) = (berth.name, holder(berth));
        let volume = berth.volume.as_ref().map_or_else(|| "volume".to_owned(), |id| format!("volume {id}"));
        let age = format_duration(Duration::from_secs(berth.report_age_seconds.unwrap_or_default()));
        let silent = format!("{name}'s holder {holder} last reported {age} ago");
        match self {
            Self::AgentOnly if berth.instance.is_none() => {
                format!("{name}'s member serves, and no agent reports on it")
            }
            Self::AgentOnly => format!("{silent}, though its member serves"),
            Self::VolumeGone => format!("{name}'s {volume} is gone from EC2"),
            Self::Vacant if berth.vacancy.is_some() => format!("{name} has no holder, and its {volume} is free"),
            Self::Vacant => format!("{name} has no holder"),
            Self::Announced => format!("{silent}, as it was shutting down or rebooting"),
            Self::Hung => format!("{silent}; its member takes connections and answers nothing, as on a hung host"),
            Self::Unreachable => format!("{silent}, and its peers cannot reach it: it is dead or cut off"),
            Self::HostUp => format!("{silent}; the host is up, and its member does not serve"),
            Self::Unexplained => silent,
        }
    }
}

pub(super) fn holder(berth: &BerthStatus) -> String {
    berth.instance.as_ref().map_or_else(|| "its instance".to_owned(), ToString::to_string)
}

/// Such as `a, b and c`.
pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>, conjunction: &str) -> String {
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} {conjunction} {last}", items.join(", ")) }
}

pub(super) fn running(status: &Status, now: Timestamp) -> Vec<String> {
    let ago = |time| format_duration(elapsed(time, now));
    let mut lines =
        Vec::from_iter(status.request.iter().map(|it| format!("{}, filed {} ago by {}", it.order, ago(it.at), it.by)));
    let upgrade = status.versions.as_ref().and_then(|versions| versions.upgrade.as_ref());
    let upgrade = upgrade.filter(|upgrade| upgrade.stage != UpgradeStage::Halted);
    lines
        .extend(upgrade.map(|upgrade| format!("the upgrade to etcd {}, begun {} ago", upgrade.to, ago(upgrade.since))));
    lines.extend(
        status.turn.iter().map(|held| format!("{}, taken {} ago", render::turn(status, held), ago(held.since))),
    );
    lines
}

pub(super) fn causes(status: &Status) -> Vec<String> {
    let mut problems = status.problems.clone();
    problems
        .retain(|problem| status.turn.as_ref().is_none_or(|turn| *problem != format!("{} has the turn", turn.berth)));
    let mut causes = Vec::new();
    for berth in status.berths.iter().filter(|_| status.cluster_id.is_some()) {
        let cause = match (Silence::of(berth), &berth.damage) {
            (Some(silence), _) => Some(silence.describe(berth)),
            (None, Some(damage)) => Some(format!("{}'s data is damaged: {damage}", berth.name)),
            (None, None) => berth.other_volume.as_ref().zip(berth.volume.as_ref()).map(|(held, own)| {
                format!("{}'s data was on {own}, and its holder has {held} in its place", berth.name)
            }),
        };
        // The berth's own problem comes before any other that names it, and says less than these do.
        let own = problems.iter().position(|problem| problem.starts_with(&berth.name.to_string()));
        if let Some(own) = own.filter(|_| cause.is_some() || berth.waiting.is_some()) {
            problems.remove(own);
        }
        causes.extend(cause.filter(|_| berth.waiting_code.as_deref() != Some("damaged_data")));
    }
    causes.extend(problems);
    let notices = render::notices_by(status).filter(|(_, notice)| is_cause(notice));
    causes.extend(grouped(render::waits_by(status).chain(notices.map(|(who, notice)| (who, &*notice.message)))));
    let blind = Vec::from_iter(status.berths.iter().filter(|berth| berth.ec2_fault.is_some()));
    if let Some(fault) = blind.first().and_then(|berth| berth.ec2_fault.as_ref()) {
        causes.push(format!("calls to EC2 fail on {}: {fault}", listed(blind.iter().map(|berth| berth.name), "and")));
    }
    causes
}

pub(super) fn other_notices(status: &Status) -> Vec<String> {
    let notices = render::notices_by(status).filter(|(_, notice)| !is_cause(notice));
    let mut lines = grouped(notices.map(|(who, notice)| (who, &*notice.message)));
    lines.extend(status.backup.notices.iter().map(|notice| notice.message.clone()));
    lines
}

fn is_cause(notice: &Reason) -> bool {
    CAUSES.contains(&notice.code.as_str())
}

/// One line for each message, with all who say it.
fn grouped<'a>(said: impl Iterator<Item = (String, &'a str)>) -> Vec<String> {
    let mut groups: Vec<(Vec<String>, &str)> = Vec::new();
    for (who, message) in said {
        match groups.iter_mut().find(|(_, known)| *known == message) {
            Some((sayers, _)) => sayers.push(who),
            None => groups.push((vec![who], message)),
        }
    }
    groups.into_iter().map(|(sayers, message)| format!("{}: {message}", sayers.join(", "))).collect()
}
