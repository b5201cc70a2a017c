//! `berth restore`: takes the cluster back to a point in its backups, or to a snapshot file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use berth_core::config::format_size;
use berth_core::model::{BackupPoint, DataSource, Token};
use berth_core::record::{Goal, Recovery};

use super::scene::Scene;
use super::{RestoreArgs, file_and_follow, follow_running, import, outcome, propose, revisions};
use crate::backups::{Store, record_epoch};
use crate::cli::output::say;
use crate::cli::target::Target;

pub async fn restore(target: &Target, args: &RestoreArgs) -> Result<()> {
    let store = Store::new(target.bucket.clone());
    match &args.from {
        Some(path) => from_file(target, &store, args, path).await,
        None => from_backups(target, &store, args).await,
    }
}

async fn from_backups(target: &Target, store: &Store, args: &RestoreArgs) -> Result<()> {
    let chain = args.point.resolve(target).await?;
    let (as_of, point) = (args.point.as_of(&chain), chain.point);
    let goal = Goal::Backup(BackupPoint { epoch: record_epoch(&point.epoch), revision: point.revision, as_of });
    let scene = Scene::take(target, store).await?;
    if let Some(running @ (_, recovery)) = scene.record.recovery() {
        // The newest point has moved on since the first time.
        let is_same =
            matches!(&recovery.goal, Goal::Backup(it) if it.revision == point.revision || !args.point.is_given());
        return follow_running(target, &args.common, running, is_same).await;
    }
    if is_unreported(&scene, &goal) {
        return report_again(target, &scene, args, &goal).await;
    }
    let mut lines = vec![format!("The cluster goes back to {point}, of epoch {}.", point.epoch.number)];
    let running = scene.reports.iter().filter_map(|report| Some(report.member.as_ref()?.revision));
    lines.push(match running.fold(scene.backups.highest_revision, i64::max) - point.revision {
        _ if point.epoch.number != scene.record.epoch.number => "All that was written since is LOST.".to_owned(),
        later => format!("All that was written since is LOST: {} so far.", revisions(later.max(0))),
    });
    let recovery = prepare(&scene, args, goal, &mut lines)?;
    match propose(target, &scene, &args.common, recovery, lines).await? {
        Some(request) => file_and_follow(target, &scene, &args.common, request).await,
        None => Ok(()),
    }
}

async fn from_file(target: &Target, store: &Store, args: &RestoreArgs, path: &Path) -> Result<()> {
    let scene = Scene::take(target, store).await?;
    let checked = import::check(path).map_err(|error| {
        let instead = scene.backups.newest.as_ref().map_or_else(String::new, |newest| {
            let (revision, time) = (newest.point.revision, newest.time);
            format!("; the nearest point that can be restored from the backups is revision {revision} ({time:.0})")
        });
        anyhow!("cannot restore {}: {error:#}{instead}", path.display())
    })?;
    let import::Checked { revision, bytes } = checked;
    if let Some(running @ (_, recovery)) = scene.record.recovery() {
        let is_same =
            matches!(recovery.goal, Goal::Import { revision: at, bytes: size, .. } if (at, size) == (revision, bytes));
        return follow_running(target, &args.common, running, is_same).await;
    }
    let name = Token::from(format!("{:032x}", fastrand::u128(..)));
    let goal = Goal::Import { name: name.clone(), revision, bytes };
    if is_unreported(&scene, &goal) {
        return report_again(target, &scene, args, &goal).await;
    }
    let mut lines = vec![format!(
        "The cluster's data is REPLACED by {}: revision {revision}, {}.",
        path.display(),
        format_size(bytes)
    )];
    let recovery = prepare(&scene, args, goal, &mut lines)?;
    let Some(request) = propose(target, &scene, &args.common, recovery, lines).await? else { return Ok(()) };
    let uploaded = import::upload(store, &name, path, checked).await;
    uploaded.with_context(|| format!("cannot upload {}, so nothing is filed", path.display()))?;
    file_and_follow(target, &scene, &args.common, request).await
}

/// This epoch is that very restore, whose command was stopped. A second one would lose what was written since.
fn is_unreported(scene: &Scene, goal: &Goal) -> bool {
    scene.record.origin.as_ref().filter(|origin| !origin.reported).is_some_and(|origin| match (goal, &origin.from) {
        (Goal::Backup(point), DataSource::Backup(restored)) => {
            (&point.epoch, point.revision) == (&restored.epoch, restored.revision)
        }
        (Goal::Import { revision, bytes, .. }, DataSource::Import { bytes: size, .. }) => {
            bytes == size && [0, origin.revision].contains(revision)
        }
        _ => false,
    })
}

async fn report_again(target: &Target, scene: &Scene, args: &RestoreArgs, goal: &Goal) -> Result<()> {
    let (epoch, filing) = (&scene.record.epoch, &args.common.filing);
    say(format_args!("Epoch {} is that restore already, so nothing is filed.", epoch.number));
    if filing.no_wait || filing.consent.dry_run {
        say("Once this command has followed it to its end, it can restore that point anew.");
        return Ok(());
    }
    outcome::conclude(target, &epoch.token, goal, &args.common.give_up).await
}

fn prepare(scene: &Scene, args: &RestoreArgs, goal: Goal, lines: &mut Vec<String>) -> Result<Recovery> {
    let given_up = &args.common.give_up;
    if !scene.is_recorded {
        ensure!(scene.proof_of_quorum().is_none(), "the record is missing, and a member is about to rebuild it");
        // Without the record, nothing says that its holder is not serving a cluster of its own.
        if let Some(unread) = scene.prospects(given_up).unread().find(|it| it.holder.is_some()) {
            let (berth, volume) = (unread.berth, unread.volume);
            return Err(anyhow!("there is no record, and {berth}'s {volume} is in use; see `berth recover --dry-run`"));
        }
    }
    if let Some(origin) = &scene.record.origin {
        let (epoch, revision) = (scene.record.epoch.number, origin.revision);
        lines.push(format!("Epoch {epoch} was itself opened from revision {revision}, at {:.0}.", origin.at));
    }
    lines.push("Once the data is verified, every member stops and a new epoch starts, at the same endpoints.".into());
    lines.push("The old data is set aside on each volume. Stop every kube-apiserver first, if you can.".into());
    Ok(Recovery::new(goal, given_up.clone()))
}
