//! `berth restore`: takes the cluster back to a point in its backups, or to data that the operator brings.

use anyhow::{Result, anyhow, ensure};
use berth_core::config::Config;
use berth_core::model::{BackupPoint, DataSource, Size};
use berth_core::record::{Goal, Recovery, Wiring};

use super::first::{FirstData, Standing};
use super::import::{Import, Source};
use super::scene::Scene;
use super::{RestoreArgs, file_and_follow, follow_running, outcome, propose, refuse_while_adopting, revisions};
use crate::backups::{Store, record_epoch};
use crate::cli::consent::{Proposal, Risk};
use crate::cli::output::say;
use crate::cli::target::Target;

/// `config` is the agents', if the operator has it.
pub async fn restore(target: &Target, config: Option<&Config>, args: &RestoreArgs) -> Result<()> {
    refuse_while_adopting(target).await?;
    let store = Store::new(target.bucket.clone());
    let Some(source) = &args.from else { return from_backups(target, &store, args).await };
    match Standing::of(target, true).await? {
        Standing::Free(size) => as_first_data(target, config, args, source, size).await,
        Standing::Recorded(_) | Standing::Remains(_) => from_source(target, &store, args, source).await,
    }
}

async fn from_backups(target: &Target, store: &Store, args: &RestoreArgs) -> Result<()> {
    let chain = args.point.resolve(target).await?;
    let (as_of, point) = (args.point.as_of(&chain), chain.point);
    let epoch = record_epoch(&point.epoch);
    let goal = Goal::Backup(BackupPoint { epoch: epoch.clone(), revision: point.revision, as_of });
    let scene = Scene::take(target, store).await?;
    if let Some(running @ (_, recovery)) = scene.record.recovery() {
        // The newest point has moved on since the first time.
        let is_same =
            matches!(&recovery.goal, Goal::Backup(it) if it.revision == point.revision || !args.point.is_given());
        return follow_running(target, &args.common, running, is_same).await;
    }
    if let Some(DataSource::Backup(restored)) = unreported_origin(&scene)
        && (&restored.epoch, restored.revision) == (&epoch, point.revision)
    {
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

async fn from_source(target: &Target, store: &Store, args: &RestoreArgs, source: &Source) -> Result<()> {
    let import = Import::prepare(target, source, args.point.to_revision).await;
    // Only now, since that may have taken long.
    let scene = Scene::take(target, store).await?;
    let import = import.map_err(|error| {
        let instead = scene.backups.newest.as_ref().map_or_else(String::new, |newest| {
            let (revision, time) = (newest.point.revision, newest.time);
            format!("; the nearest point that can be restored from the backups is revision {revision} ({time:.0})")
        });
        anyhow!("{error:#}{instead}")
    })?;
    if let Some(running @ (_, recovery)) = scene.record.recovery() {
        return follow_running(target, &args.common, running, import.is_goal(&recovery.goal)).await;
    }
    if unreported_origin(&scene).is_some() && import.is_origin_of(&scene.record) {
        return report_again(target, &scene, args, &import.goal()).await;
    }
    if let Some(etcd) = scene.etcd() {
        import.ensure_readable_by(etcd, |series| format!("upgrade it first, as by `berth deploy --etcd {series}`"))?;
    }
    if let Some(quota) = scene.reports.iter().filter_map(|report| report.upkeep.as_ref()?.quota).max() {
        import.ensure_within(quota)?;
    }
    let mut lines = import.describe("The cluster's data is REPLACED by");
    let recovery = prepare(&scene, args, import.goal(), &mut lines)?;
    let Some(request) = propose(target, &scene, &args.common, recovery, lines).await? else { return Ok(()) };
    import.upload(target).await?;
    file_and_follow(target, &scene, &args.common, request).await
}

/// For instances that another tool is about to start. A mistyped name must not pass for a restore that is done.
async fn as_first_data(
    target: &Target,
    config: Option<&Config>,
    args: &RestoreArgs,
    source: &Source,
    size: Size,
) -> Result<()> {
    let (filing, url) = (&args.common.filing, target.bucket.url());
    ensure!(
        filing.no_wait || filing.consent.dry_run,
        "{url} has no record and no backup; check the cluster's name and the prefix. A new cluster gets this data by \
         `berth deploy --from`, or by this command with --no-wait before its first instance starts"
    );
    let data = FirstData::prepare(target, true, source, args.point.to_revision).await?;
    let config = config.filter(|config| config.cluster == target.cluster);
    if let Some(config) = config {
        data.ensure_within(config.etcd.quota)?;
        config.etcd.version.map_or(Ok(()), |etcd| data.ensure_readable_by(etcd))?;
    }
    let mut lines = vec![format!("{url} has no cluster, so a record is made for a NEW one.")];
    lines.extend(data.lines());
    let Some(by) = filing.consent.obtain(target, &Proposal { risk: Risk::Loss, lines }).await? else { return Ok(()) };
    data.file(target, &by, size, config.map(Wiring::of)).await?;
    say("The agents carry it out once the cluster's instances start.");
    Ok(())
}

/// This epoch is a restore whose command was stopped. A second one would lose what was written since.
fn unreported_origin(scene: &Scene) -> Option<&DataSource> {
    scene.record.origin.as_ref().filter(|origin| !origin.reported).map(|origin| &origin.from)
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
