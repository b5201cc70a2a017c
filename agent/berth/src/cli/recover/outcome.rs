//! Follows a restore or a recovery until the members are back, and says what is left for the operator to do.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_core::model::{BerthName, Role, Token};
use berth_core::observe::BucketRecord;
use berth_core::record::{Change, Goal, LastBackup, Order, Origin, Record, Recovery, Request};
use berth_core::status::{BackupMode, BerthStatus, Health, Status};
use tokio::time::{Instant, sleep};

use crate::backups::Store;
use crate::cli::args::Filing;
use crate::cli::output::{Progress, note, say};
use crate::cli::status::{Look, POLL};
use crate::cli::target::Target;
use crate::cli::{render, request};

/// Once writes work, a berth that gets no further for this long is left to the agents.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(45);
/// For the first member to start, and for a learner to copy the data.
const MEMBER_PATIENCE: Duration = Duration::from_mins(10);

const KUBERNETES: [&str; 3] = [
    "Kubernetes may still act on what it saw before. Restart, in this order:",
    "  1. every kube-apiserver",
    "  2. kube-controller-manager and kube-scheduler, then every kubelet and your own controllers",
];

pub async fn follow(target: &Target, filing: &Filing, request: &Request) -> Result<()> {
    let Order::Recover(Recovery { goal, given_up, .. }) = &request.order else {
        bail!("{} is no recovery", request.order)
    };
    if filing.no_wait || filing.consent.dry_run {
        return Ok(());
    }
    // A time such as `10m ago` would name another point by then.
    let again = match goal {
        Goal::Backup(point) => format!("`berth restore --to-revision {}`", point.revision),
        Goal::Import { .. } => "the same command".to_owned(),
        Goal::Best { .. } | Goal::Switch { .. } => "`berth status --wait 1h`".to_owned(),
    };
    note(format_args!("The agents carry it out, even if you stop this command. To go on following, run {again}."));
    request::follow(target, request).await?;
    conclude(target, &request.id, goal, given_up).await
}

/// For the epoch with this token, which is open.
pub async fn conclude(target: &Target, token: &Token, goal: &Goal, given_up: &[BerthName]) -> Result<()> {
    let (record, status) = await_members(target, token, given_up).await?;
    let Some(origin) = &record.origin else { bail!("the record has been rebuilt meanwhile; see `berth status`") };
    let (epoch, Origin { revision, first_revision, .. }) = (record.epoch.number, origin);
    say(format_args!("Done: {goal}."));
    say(match goal {
        Goal::Switch { .. } => format!("Epoch {epoch} has every write, and goes on from revision {revision}."),
        _ => format!("Epoch {epoch} has the data as of revision {revision}, and goes on from {first_revision}."),
    });
    let is_first = record.epoch.number == 1;
    if !is_first {
        say("Any old data that a volume had is kept under aside/ on it.");
    }
    if status.health != Health::Healthy {
        note(format_args!("warning: the cluster is {}: {}", status.health, status.problems.join("; ")));
    }
    if goal.is_restore() && !is_first {
        tell_how_to_undo(target, &status, epoch, origin).await;
    }
    if !matches!(goal, Goal::Switch { .. }) {
        KUBERNETES.into_iter().for_each(say);
    }
    let is_unreported = |it: &Record| it.epoch.token == *token && it.origin.as_ref().is_some_and(|it| !it.reported);
    if let Err(error) = target.change(|it| Ok(is_unreported(it).then(|| Change::ReportOrigin(token.clone())))).await {
        note(format_args!("warning: the same command again will only repeat this report, since {error:#}"));
    }
    Ok(())
}

async fn await_members(target: &Target, token: &Token, given_up: &[BerthName]) -> Result<(Arc<Record>, Status)> {
    let (mut progress, mut unchanged) = (Progress::default(), (Vec::new(), Instant::now()));
    loop {
        match Look::at(target).await.map(|look| (look.status(target), look.record)) {
            Ok((status, BucketRecord::Present { record, .. })) => {
                ensure!(record.epoch.token == *token, "yet another epoch has opened since; see `berth status`");
                let state =
                    Vec::from_iter(status.berths.iter().map(|it| (it.role, it.serving, it.waiting_code.clone())));
                if state != unchanged.0 {
                    unchanged = (state, Instant::now());
                }
                let is_copying = status.berths.iter().any(|it| it.role == Some(Role::Learner));
                let patience =
                    if status.voters_serving == 0 || is_copying { MEMBER_PATIENCE } else { STRAGGLER_PATIENCE };
                if is_settled(&status, given_up) || unchanged.1.elapsed() > patience {
                    ensure!(
                        status.voters_serving > 0,
                        "the new epoch is open, but no member serves; see `berth status`"
                    );
                    return Ok((record, status));
                }
                progress.show(render::progress_to_epoch(&status));
            }
            Ok(_) => progress.show(vec!["waiting for a member to rebuild the record".to_owned()]),
            Err(fault) => progress.show(vec![format!("still trying: {fault}")]),
        }
        sleep(POLL).await;
    }
}

/// Every berth serves, but for those whose holders have fallen silent, or were given up and are gone, and that nobody
/// else is about to take.
fn is_settled(status: &Status, given_up: &[BerthName]) -> bool {
    let is_deserted = |berth: &BerthStatus| berth.instance.is_none() && given_up.contains(&berth.name);
    let is_asleep = |berth: &BerthStatus| (berth.stale || is_deserted(berth)) && status.spares.is_empty();
    let has_sleeper = status.berths.iter().any(is_asleep);
    let others_serve = status.berths.iter().all(|berth| berth.serving == Some(true) || is_asleep(berth));
    status.is_sound() || (has_sleeper && others_serve && status.voters_serving > 0)
}

async fn tell_how_to_undo(target: &Target, status: &Status, epoch: u64, origin: &Origin) {
    if status.backup.mode == Some(BackupMode::Off) {
        return say("Backups are off, so no restore can undo this.");
    }
    if let Some(LastBackup::Failed(why)) = &origin.last_backup {
        note(format_args!("warning: the old epoch's last seconds may be in no backup: {why}"));
    }
    match Store::new(target.bucket.clone()).catalog().await {
        Ok(catalog) => match catalog.only(|earlier| earlier.number + 1 == epoch).furthest() {
            Some(chain) => say(format_args!("To undo this: berth restore --to-revision {}", chain.point.revision)),
            None => say("The old epoch has no backup, so no restore can undo this."),
        },
        Err(fault) => note(format_args!("warning: `berth backup list` shows what would undo this; just now, {fault}")),
    }
}
