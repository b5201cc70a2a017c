//! How far a takeover is, by the record and the agents' reports.

use std::sync::Arc;

use anyhow::{Result, bail};
use berth_core::model::Role;
use berth_core::observe::BucketRecord;
use berth_core::record::{Order, Record};
use berth_core::status::{BackupMode, BerthStatus, OldMemberStatus, Status};
use serde_json::json;

use crate::cli::backup::overview;
use crate::cli::output::{say, say_json};
use crate::cli::status::Look;
use crate::cli::target::Target;

pub struct Takeover {
    pub record: Arc<Record>,
    pub status: Status,
}

impl Takeover {
    pub async fn look(target: &Target) -> Result<Self> {
        let look = Look::steady(target).await?;
        let record = match &look.record {
            BucketRecord::Present { record, .. } => record.clone(),
            BucketRecord::Unreadable(bad) => bail!("cannot use the record in {}: {bad}", target.bucket.url()),
            BucketRecord::Absent { .. } => {
                bail!("{} has no record; `berth migrate --endpoints URL` begins a takeover", target.bucket.url())
            }
        };
        Ok(Self { status: look.status(target), record })
    }

    /// A line for each old member.
    pub fn old_members(&self) -> impl Iterator<Item = String> {
        self.status.old_members.iter().map(|OldMemberStatus { id, name, host, serving }| {
            let state = match serving {
                Some(true) => "serves",
                Some(false) => "does not serve",
                None => "no berth reports on it",
            };
            format!("  {name} at {host} ({id}): {state}")
        })
    }

    pub fn is_being_finished(&self) -> bool {
        self.record.request.as_ref().is_some_and(|request| request.order == Order::DropOldMembers)
    }

    /// Why the old members cannot be spared yet.
    pub async fn obstacles(&self, target: &Target, needs_backup: bool) -> Result<Vec<String>> {
        let lagging = self.status.berths.iter().filter(|row| row.wanted && !is_serving_voter(row));
        let mut obstacles: Vec<_> = lagging.map(|row| format!("{} {}", row.name, state_of(row))).collect();
        if needs_backup && overview::catalog(target).await?.furthest().is_none() {
            obstacles.push(match self.status.backup.mode {
                Some(BackupMode::Off) => "backups are off; turn them on, or finish with --no-backup".to_owned(),
                _ => "there is no backup yet; the first is taken once every berth has joined and one leads".to_owned(),
            });
        }
        Ok(obstacles)
    }
}

fn is_serving_voter(row: &BerthStatus) -> bool {
    row.serving == Some(true) && matches!(row.role, Some(Role::Leader | Role::Follower))
}

fn state_of(row: &BerthStatus) -> String {
    let state = match row.role {
        Some(Role::Leader) if is_serving_voter(row) => "is a serving voter, and leads",
        Some(Role::Follower) if is_serving_voter(row) => "is a serving voter",
        Some(Role::Learner) => "is still a learner",
        _ if row.instance.is_none() || row.stale => "has no holder",
        _ if row.member_id.is_none() => "has not joined",
        _ => "does not serve",
    };
    row.waiting.as_ref().map_or_else(|| state.to_owned(), |why| format!("{state}: {why}"))
}

pub async fn show(target: &Target, json: bool) -> Result<()> {
    let takeover = Takeover::look(target).await?;
    let Takeover { record, status } = &takeover;
    if json {
        let obstacles = if record.adoption.is_some() { takeover.obstacles(target, true).await? } else { Vec::new() };
        let berths =
            status.berths.iter().map(|row| json!({ "name": row.name, "serving_voter": is_serving_voter(row) }));
        say_json(&json!({
            "format": 1,
            "cluster": target.cluster,
            "takeover": record.adoption.as_ref().map(|adoption| json!({ "by": adoption.by, "at": adoption.at })),
            "old_members": status.old_members,
            "berths": Vec::from_iter(berths),
            "paused": status.pause.is_some(),
            "finishing": takeover.is_being_finished(),
            "obstacles": obstacles,
        }));
        return Ok(());
    }
    let Some(adoption) = &record.adoption else {
        say(format_args!("No takeover is under way: {} is Berth's, and {}.", target.cluster, status.health));
        return Ok(());
    };
    say(format_args!("{} began to take a running etcd over at {:.0}.", adoption.by, adoption.at));
    say("Old members:");
    takeover.old_members().for_each(say);
    say("Berths:");
    status.berths.iter().for_each(|row| say(format_args!("  {} {}", row.name, state_of(row))));

    let cluster = &target.cluster;
    let next = if status.pause.is_some() {
        "The agents are paused. `berth resume` lets them go on.".to_owned()
    } else if takeover.is_being_finished() {
        "The old members are being removed. `berth migrate finish` follows that.".to_owned()
    } else if status.berths.iter().all(|row| row.instance.is_none()) {
        "Next: `berth deploy`. With --endpoints, this command prints the whole line.".to_owned()
    } else if let Some(obstacle) = takeover.obstacles(target, true).await?.first() {
        format!("It cannot be finished yet: {obstacle}.")
    } else {
        format!("Next: point every client at `berth endpoints`, then run `berth migrate finish --confirm {cluster}`.")
    };
    say(next);
    Ok(())
}
