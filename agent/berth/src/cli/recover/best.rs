//! `berth recover`: ranks what is left after a lost majority, and asks for the best of it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_core::model::{BerthName, Etag};
use berth_core::prospects::{Candidate, Fate, Place, Prospects, Remnant};
use berth_core::record::{Goal, Recovery};
use tokio::time::{Instant, sleep};

use super::scene::Scene;
use super::{RecoverArgs, file_and_follow, follow_running, propose, refuse_while_adopting, revisions};
use crate::backups::Store;
use crate::cli::output::Progress;
use crate::cli::target::Target;

/// Each look calls EC2.
const POLL: Duration = Duration::from_secs(1);
/// What has only just happened takes the agents this long to report.
const NEWS_DELAY: Duration = Duration::from_secs(3);
/// For a holder that reports to read its volume, or to say that it has no quorum.
const READING_PATIENCE: Duration = Duration::from_secs(20);
/// For an instance to boot and attach a volume that has none.
const HOLDER_PATIENCE: Duration = Duration::from_mins(5);

pub async fn recover(target: &Target, args: &RecoverArgs) -> Result<()> {
    refuse_while_adopting(target).await?;
    let scene = settled_scene(target, args).await?;
    if let Some(running) = scene.record.recovery() {
        return follow_running(target, args, running, matches!(running.1.goal, Goal::Best { .. })).await;
    }
    let prospects = scene.prospects(&args.give_up);
    ensure!(
        !prospects.is_behind(&scene.backups),
        "the backups are of an epoch that the record does not know; delete record.json, and run this again"
    );
    let sources = prospects.sources(&scene.backups);
    let mut lines: Vec<_> = prospects.remnants.iter().filter_map(describe_loss).collect();
    let Some(&best) = sources.first() else {
        lines.push("neither a volume nor a backup has the data".to_owned());
        bail!("{}; make a volume from an EBS snapshot, or use `berth restore --from SOURCE`", lines.join("; "));
    };
    lines.push("Sources, the best first:".to_owned());
    lines.extend((1..).zip(&sources).map(|(rank, source)| format!("  {rank}. {}", describe(&scene, *source, best))));
    lines.push(verdict(&scene, &prospects, best));
    let recovery = Recovery::new(Goal::Best { at_least: best.reach }, args.give_up.clone());
    match propose(target, &scene, args, recovery, lines).await? {
        Some(request) => file_and_follow(target, &scene, args, request).await,
        None => Ok(()),
    }
}

/// Waits until it is plain what is left, and refuses unless a recovery is called for or is running.
async fn settled_scene(target: &Target, args: &RecoverArgs) -> Result<Scene> {
    let (store, began, mut progress) = (Store::new(target.bucket.clone()), Instant::now(), Progress::default());
    let mut first_versions: Option<BTreeSet<Etag>> = None;
    loop {
        let scene = Scene::take(target, &store).await?;
        let (stored, waited) = (&scene.look.listing.reports, began.elapsed());
        let old = first_versions.get_or_insert_with(|| stored.iter().map(|it| it.etag.clone()).collect());
        let prospects = scene.prospects(&args.give_up);
        let unread: Vec<_> = prospects.unread().collect();
        let is_being_read =
            |it: &&Remnant<'_>| scene.reports.iter().any(|report| report.volume.as_ref() == Some(it.volume));
        let expects_news = waited < NEWS_DELAY || (waited < READING_PATIENCE && unread.iter().any(is_being_read));

        if scene.record.recovery().is_some() {
            return Ok(scene);
        } else if let Some(proof) = scene.proof_of_quorum() {
            let is_new = stored.iter().any(|it| it.report.as_deref().ok() == Some(proof) && !old.contains(&it.etag));
            if (is_new && waited >= NEWS_DELAY) || waited >= READING_PATIENCE {
                bail!("the cluster has quorum, so there is nothing to recover; `berth restore` goes back in time");
            }
        } else if prospects.quorum_can_return() {
            ensure!(expects_news, "{}", waiting_loses_nothing(&prospects, &unread));
        } else if unread.is_empty() || (args.filing.consent.dry_run && !expects_news) {
            return Ok(scene);
        } else {
            ensure!(waited < HOLDER_PATIENCE, "{}", unread_volumes(&unread));
            progress.show(vec![unread_volumes(&unread)]);
        }
        sleep(POLL).await;
    }
}

fn berths(remnants: &[&Remnant<'_>]) -> String {
    let names: BTreeSet<BerthName> = remnants.iter().map(|it| it.berth).collect();
    Vec::from_iter(names.iter().map(ToString::to_string)).join(",")
}

fn waiting_loses_nothing(prospects: &Prospects<'_>, unread: &[&Remnant<'_>]) -> String {
    let intact: Vec<_> = prospects.remnants.iter().filter(|it| !it.is_given_up && it.fate.loss().is_none()).collect();
    let refusal = format!("waiting loses nothing: the volumes of {} are there, and make a quorum", berths(&intact));
    match unread {
        [] => format!("{refusal}; see `berth status` for what keeps their members apart"),
        away => format!("{refusal}; if some will never be back, name them, as in --give-up {}", berths(away)),
    }
}

fn unread_volumes(unread: &[&Remnant<'_>]) -> String {
    let names = berths(unread);
    format!("no holder has read the volumes of {names}, which may have the latest data; --give-up {names} does without")
}

fn describe_loss(remnant: &Remnant<'_>) -> Option<String> {
    let Remnant { berth, volume, fate, .. } = remnant;
    match fate {
        _ if remnant.is_given_up => None,
        Fate::Unread => Some(format!("{berth}'s volume {volume} has not been read, so it is not ranked")),
        _ => fate.loss().map(|why| format!("{berth}'s volume {volume} is lost: {why}")),
    }
}

fn describe(scene: &Scene, source: Candidate<'_>, best: Candidate<'_>) -> String {
    let reach = source.reach;
    let place = match (source.place, &scene.backups.newest) {
        (Place::Volume { remnant, report }, _) => {
            let kind = if report.is_copy { "copy" } else { "volume" };
            format!("{}'s {kind} {}: revision {}", remnant.berth, remnant.volume, reach.revision)
        }
        (Place::Backups(_), Some(newest)) => format!("the backups: revision {}, of {:.0}", reach.revision, newest.time),
        (Place::Backups(_), None) => format!("the backups: revision {}", reach.revision),
    };
    let in_log = match reach.at_most() - reach.revision {
        0 => String::new(),
        more => format!(", and up to {more} more in its log"),
    };
    let loss = match best.reach.at_most() - reach.at_most() {
        _ if reach.epoch < scene.record.epoch.number => format!("; loses all since epoch {} ended", reach.epoch),
        more @ 1.. => format!("; loses up to {} more than the first", revisions(more)),
        _ => String::new(),
    };
    format!("{place}{in_log}{loss}")
}

/// What only the lost members had, nobody can count.
fn verdict(scene: &Scene, prospects: &Prospects<'_>, best: Candidate<'_>) -> String {
    if prospects.has_moved() {
        return "Recovering from the first loses nothing: only the members' addresses have changed.".to_owned();
    }
    let reports = scene.look.listing.reports.iter().filter_map(|it| it.report.as_ref().ok()?.member.as_ref());
    let of_this_epoch = reports.filter(|member| Some(member.cluster_id) == scene.record.cluster_id());
    let known = of_this_epoch.map(|member| member.revision).fold(scene.backups.highest_revision, i64::max);
    let unknown = match best.place {
        Place::Volume { remnant, .. } => format!("any write that had not reached {}", remnant.berth),
        Place::Backups(_) => "every write after that time".to_owned(),
    };
    match known - best.reach.at_most() {
        _ if best.reach.epoch < scene.record.epoch.number => "Recovering from the first LOSES this whole epoch.".into(),
        lost @ 1.. => format!("Recovering from the first LOSES {unknown}: at least {}.", revisions(lost)),
        _ => format!("Recovering from the first LOSES {unknown}. No such write is known of."),
    }
}
