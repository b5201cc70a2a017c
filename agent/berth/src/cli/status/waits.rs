//! The next step for each reason that an agent gives for waiting.

use std::fmt::Display;

use berth_core::status::{BerthStatus, Status};

use super::next::{Next, act, replacement, wait};

pub(super) struct Waiter<'a> {
    pub status: &'a Status,
    /// Absent for a spare that wants none.
    pub berth: Option<&'a BerthStatus>,
    /// The instance that waits.
    pub host: String,
}

/// `None` where the step for the whole cluster, or for another berth, says it all.
pub(super) fn step(waiter: &Waiter<'_>, code: &str, message: &str) -> Option<Next> {
    let Waiter { status, berth, host } = waiter;
    let who = berth.map_or_else(|| host.clone(), |berth| berth.name.to_string());
    let has_quorum = status.failures_tolerated.is_some();
    let journal = format!("`journalctl -u berth` on {host}");
    let step = match code {
        "spare" | "leaving" | "fence_held_back" | "outside_window" => return None,
        "no_quorum" | "damaged_data" | "volume_missing" if !has_quorum => return None,
        "paused" => return Some(resume()),
        "failed" => return Some(for_failure(message, &journal)),

        "no_quorum" => act(
            "cut_off",
            format!(
                "{who} reports and cannot reach the others, so nobody fences it. Check the network: `berth doctor`."
            ),
        ),
        "looking" | "working" | "no_effect_yet" | "instance_unknown" | "volume_creating" | "group_moved"
        | "attaching" | "detaching" | "link_missing" | "link_detaching" | "address_in_use" | "address_undecided"
        | "etcd_fetching" | "keys_spreading" | "starting" | "archiving" => {
            wait("in_progress", format!("{who} is on its way. After 10m, see {journal}."))
        }
        "stalled" => wait(
            "stalled",
            format!(
                "a failed disk shows within disk.probe_deadline, and otherwise {who}'s etcd is restarted after \
                 etcd.start_timeout. See `journalctl -u berth-etcd` on {host}."
            ),
        ),
        "volume_in_use" => wait(
            "handover",
            format!(
                "{who}'s successor takes over once the volume is free. Never force a detach. After 10m: `berth doctor`."
            ),
        ),
        "no_successor" => wait(
            "no_successor",
            format!("{who} serves until its successor has booted. After 10m, see its group's activity history."),
        ),
        "founding" | "other_learner" | "catching_up" | "old_member_alive" => {
            wait("joining", format!("members join one at a time, and {who} votes once it has caught up."))
        }
        "volume_missing" | "damaged_data" => {
            wait("rebuilding", format!("{who} gets a new member, which copies the data from the others."))
        }
        "turn_taken" | "quorum_at_risk" | "departing" | "size_changing" | "other_upgrade" => {
            wait("queued", format!("{who} goes on once the other members serve and the work ahead of it is done."))
        }
        "defragmenting" => wait("defragmenting", format!("do not restart {who}; it serves again when that ends.")),
        "on_trial" | "rehearsing" => wait("upgrading", "the change goes on by itself; see `berth upgrade status`."),
        "soaking" => wait("soaking", "the upgrade goes on after the soak, or now with `berth upgrade finish`."),
        "sealed" | "superseded" if status.request.is_none() => {
            act("recovery_needed", "A recovery has stopped halfway; go on with `berth recover --dry-run`.")
        }
        "sealed" | "superseded" | "recovering" | "staging" | "source_missing" | "last_backup" => {
            wait("recovering", "the agents are opening a new epoch, and writes resume when it serves.")
        }
        "volume_unread" | "unsealed" | "switch_unready" => {
            act("recovery_held_up", "Bring back the berth that the reason names, or do without it as that says.")
        }
        "recovery_held_back" | "record_missing" => {
            act("recovery_needed", "Unless a member with quorum is coming back, see `berth recover --dry-run`.")
        }

        "bad_name_tag" | "bad_size_tag" | "two_volumes" | "two_addresses" | "no_address" | "shared_volume" => {
            act("mend_tags", "Mend the resource that the reason names; `berth doctor` checks all tags and pairs.")
        }
        "no_volume" | "foreign_volume" => match berth {
            Some(berth) => supply_volume(status, &format!("the zone of {host}"), berth.name),
            None => supply_volume(status, &format!("the zone of {host}"), "BERTH"),
        },
        "wrong_zone" | "sole_member" => {
            act("wrong_zone", format!("Put the group of {host} back in its volume's zone."))
        }
        "not_wanted" => act("not_wanted", format!("Remove the group of {host}, or raise the cluster's size.")),
        "damaged_volume" => act(
            "damaged_volume",
            format!("Repair or replace the volume, or give up its data: `berth member replace {who} --reformat`."),
        ),
        "disk_full" | "no_room" | "volume_at_ceiling" => make_room(&who),
        "disk_failing" => match berth {
            Some(berth) if has_quorum => {
                let unaided = format!("{host} asks for its own replacement, and a successor takes {who}'s volume.");
                replacement(status, berth, "disk_failing", &unaided)
            }
            _ => act("disk_failing", format!("Nobody is replaced without quorum: check {who}'s volume in EC2.")),
        },
        "not_resolving" | "voter_unresolved" => {
            act("dns", "If this lasts beyond the record's TTL, check the DNS settings: `berth doctor`.")
        }
        "etcd_missing" | "etcd_unfetched" | "etcd_unfit" | "etcd_wanted" => {
            act("supply_etcd", format!("Give {host} the etcd that the reason names, by its image or by [etcd]."))
        }
        "etcd_exited" | "etcd_rejects" => act(
            "etcd_failing",
            format!("The agent keeps trying; see `journalctl -u berth-etcd` on {host} for the cause."),
        ),
        "keys_missing" => act("mend_bucket", "If no member serves, put back pki/ from the bucket's old versions."),
        "keys_differ" | "record_outdated" | "bad_document" => {
            act("mend_bucket", format!("Keep a copy of the file that the reason names, then mend it; see {journal}."))
        }
        "wiring_differs" | "quota_too_low" | "settings_failed" => {
            act("mend_config", "Mend the config as the reason says, and try it first with `berth config check`.")
        }
        "upgrade_refused"
        | "upgrade_unconfirmed"
        | "upgrade_halted"
        | "rollback_halted"
        | "upgrade_declined"
        | "data_needs_newer"
        | "old_etcd_wanted"
        | "downgrading" => {
            act("upgrade_held_up", "Choose how the upgrade goes on; `berth upgrade status` shows the ways.")
        }
        "adopting" => act("adopting", "Once the clients use Berth's members, run `berth migrate finish`."),
        "hashes_differ" => act(
            "hashes_differ",
            "Replace no member yet. Compare them with `berth etcdctl -- endpoint hashkv`, and consider `berth restore`.",
        ),
        "unknown_operation" => act("newer_release", "Bring every agent up to date: `berth deploy --agent self`."),
        _ => act("unknown_reason", format!("This release does not know the reason; see {journal}.")),
    };
    Some(Next { berth: berth.map(|berth| berth.name), ..step })
}

pub(super) fn resume() -> Next {
    act("paused", "Run `berth resume` when the pause has served its purpose: it holds up the agents' work.")
}

pub(super) fn supply_volume(status: &Status, zone: &str, berth: impl Display) -> Next {
    let tags = format!("berth:cluster={} and berth:name={berth}", status.cluster);
    act("supply_volume", format!("Create an empty volume in {zone}, tagged {tags}."))
}

pub(super) fn make_room(who: &str) -> Next {
    act("disk_full", format!("Make room on {who}'s volume: raise volume.size or disk.max_size, or empty aside/ on it."))
}

/// A report has only a `Fault`'s words, and these tell its kind.
fn for_failure(message: &str, journal: &str) -> Next {
    let (action, outcome) = message.split_once(' ').unwrap_or_default();
    let service = action.split_once(':').map(|(service, _)| service);
    let keep = "Members serve without it, but replace no instance meanwhile.";
    match service {
        Some(_) if outcome.starts_with("was denied") => {
            act("aws_denied", format!("Allow {action} in the instances' role; `berth iam node` prints its policy."))
        }
        Some(service) if outcome.starts_with("is throttled") => wait(
            "aws_throttled",
            format!(
                "the agents back off and retry. If it lasts, find what else calls {service} in this account. {keep}"
            ),
        ),
        Some(service) if outcome.starts_with("gave no answer") => wait(
            "aws_down",
            format!(
                "the agents retry until {service} answers. Check AWS's health page and the VPC's way to it. {keep}"
            ),
        ),
        _ if message.contains("MemberAdd") && message.contains("unhealthy cluster") => wait(
            "joining",
            "etcd admits a new member once all the others have been connected for five seconds. `berth events` says \
             why this berth needs one.",
        ),
        _ => wait("retrying", format!("the agent retries. After 5m, see {journal}.")),
    }
}

#[cfg(test)]
mod tests {
    use berth_core::model::{Fault, FaultKind};
    use berth_core::plan::Blocker;

    use super::*;

    #[test]
    fn every_reason_of_this_release_has_its_step() {
        let status = Status::unreachable("prod".parse().unwrap(), String::new());
        let waiter = Waiter { status: &status, berth: None, host: "i-1".into() };
        let is_unknown = |code: &&str| step(&waiter, code, "").is_some_and(|step| step.code == "unknown_reason");
        let codes = Blocker::PATTERNS.iter().map(|(code, _)| *code).chain(["of_a_later_release"]);
        assert_eq!(Vec::from_iter(codes.filter(is_unknown)), ["of_a_later_release"]);
    }

    #[test]
    fn a_failure_is_known_by_its_words() {
        for (kind, action, code) in [
            (FaultKind::Denied, "ec2:AttachVolume", "aws_denied"),
            (FaultKind::Throttled, "ec2:AttachVolume", "aws_throttled"),
            (FaultKind::Undecided, "s3:PutObject", "aws_down"),
            (FaultKind::Undecided, "adding a learner", "retrying"),
            (FaultKind::Host, "mount /dev/nvme1n1", "retrying"),
        ] {
            assert_eq!(for_failure(&Fault::new(kind, action, "cause").to_string(), "").code, code, "{action}");
        }
        let too_soon = Fault::new(FaultKind::Refused, "etcd's MemberAdd at 10.0.0.1", "unhealthy cluster");
        assert_eq!(for_failure(&too_soon.to_string(), "").code, "joining");
    }
}
