//! `berth defrag`: gives the members' unused space back, and clears the NOSPACE alarm where that can last.

mod space;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_core::config::format_size;
use berth_core::model::BerthName;
use berth_core::record::{Defrag, Order, Request};
use clap::Args;
use jiff::Timestamp;

use self::space::Space;
use super::args::Filing;
use super::backup::Precaution;
use super::consent::{Proposal, Risk};
use super::orders::ensure_wanted;
use super::output::{note, say};
use super::request;
use super::survey::{Patience, Survey, Verdict, watch};
use super::target::Target;

pub(super) const DEFRAG_HELP: &str = "\
Examples:
  berth defrag --dry-run
  berth defrag etcd-2 --yes
  berth defrag --compact --confirm prod";

const WORK: &str = "a defragmentation";
/// The leader's agent reads every key for it, and at most twice a minute.
const MEASURING: Patience = Patience { idle: Duration::from_mins(5), then: "Nothing has changed" };
const RESTING: Patience = Patience { idle: Duration::from_secs(30), then: "" };

#[derive(Debug, Args)]
pub(super) struct DefragArgs {
    /// Only these [default: every berth]
    #[arg(value_name = "BERTH", value_delimiter = ',')]
    berths: Vec<BerthName>,
    /// First drop all history before the present revision, even without the alarm. Needs --confirm
    #[arg(long)]
    compact: bool,
    #[command(flatten)]
    filing: Filing,
    #[command(flatten)]
    precaution: Precaution,
}

pub(super) async fn defrag(target: &Target, args: &DefragArgs) -> Result<()> {
    let survey = Survey::take(target).await?;
    args.berths.iter().try_for_each(|berth| ensure_wanted(&survey.record, *berth))?;
    let (survey, request) = match survey.record.request.clone() {
        Some(running) if args.is_met_by(&running.order) => {
            say(format_args!("Already under way: {}, filed by {}.", running.order, running.by));
            note("It may cover fewer members than this command names. If so, run this again afterwards.");
            (survey, running)
        }
        Some(running) => bail!(request::busy(&running)),
        None => {
            ensure_possible(&survey)?;
            let survey = survey.renew(target, |_| true).await?;
            ensure_possible(&survey)?;
            let Some(request) = file(target, &survey, args).await? else { return Ok(()) };
            (survey, request)
        }
    };
    if args.filing.no_wait || args.filing.consent.dry_run {
        return Ok(());
    }
    note(request::GOES_ON);
    request::follow(target, &request).await?;
    conclude(target, &survey).await
}

impl DefragArgs {
    fn covers(&self, berth: BerthName) -> bool {
        self.berths.is_empty() || self.berths.contains(&berth)
    }

    /// An order holds only what is left of it.
    fn is_met_by(&self, order: &Order) -> bool {
        let Order::Defrag(left) = order else { return false };
        left.berths.iter().all(|berth| self.covers(*berth)) && (!self.compact || left.compact_to.is_some())
    }
}

fn ensure_possible(survey: &Survey) -> Result<()> {
    survey.ensure_agents_know(WORK)?;
    survey.ensure_all_serve(WORK)?;
    ensure!(survey.status.voters != 2, "neither of two voters can be spared for {WORK}; bring a third berth in first");
    Ok(())
}

async fn file(target: &Target, survey: &Survey, args: &DefragArgs) -> Result<Option<Request>> {
    let (no_space, revision) = (survey.status.no_space, survey.leader()?.0.revision);
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        Space::of_members(&survey.status)?.into_iter().partition(|space| args.covers(space.berth));
    let (mut compacts, mut lines) = (args.compact, Vec::new());
    if no_space {
        if let Some(Space { berth, file, .. }) = others.iter().find(|space| !space.has_quota_for(space.file)) {
            bail!("{berth}'s database of {} would raise the NOSPACE alarm again; name no berth", format_size(*file));
        }
        let must = compacts || chosen.iter().any(|space| !space.has_quota_for(space.used));
        if must || chosen.iter().any(Space::stays_nearly_full) {
            let live = measure(target, survey, &chosen).await?;
            if must || chosen.iter().any(|space| space.stays_nearly_full() && live <= space.used / 2) {
                chosen.iter_mut().for_each(|space| space.used = space.used.min(live));
                let line = "Defragmenting alone would not end the NOSPACE alarm, or not for long.";
                lines.extend((!compacts).then(|| line.to_owned()));
                compacts = true;
            }
        }
        // After the quota has been raised, a full volume is no reason to go on refusing writes.
        if !compacts && args.berths.is_empty() {
            chosen.retain(|space| space.ensure_room().is_ok() || !space.has_quota_for(space.file));
        }
    }
    chosen.iter().try_for_each(Space::ensure_room)?;

    let compact_to = revision.filter(|_| compacts);
    lines.extend(compact_to.map(|revision| {
        format!(
            "All HISTORY before revision {revision} is DROPPED. Present keys stay, and a watch from before it fails."
        )
    }));
    lines.extend(describe(survey, &chosen, compacts && !no_space));
    let order = Order::Defrag(Defrag { compact_to, berths: chosen.iter().map(|space| space.berth).collect() });
    let draft = request::draft(&survey.record, order)?;
    let risk = if compacts { Risk::Loss } else { Risk::Disruption };
    let Some(by) = args.filing.consent.obtain(target, &Proposal { risk, lines }).await? else { return Ok(None) };
    if compacts {
        args.precaution.take_before_compaction(target, &by).await?;
    }
    let request = Request { by, at: Timestamp::now(), ..draft };
    request::enter(target, &survey.record, request, |order| args.is_met_by(order)).await.map(Some)
}

/// Gives about what a compaction would leave, or refuses if that is too much.
async fn measure(target: &Target, survey: &Survey, members: &[Space]) -> Result<u64> {
    let seen = survey.leader()?.0.revision;
    let judge = |newer: Survey| {
        ensure!(
            newer.status.no_space || !newer.all_serve(),
            "the NOSPACE alarm has been cleared meanwhile; nothing has changed"
        );
        let upkeep = newer.leader().ok().and_then(|(_, report)| report.upkeep.as_ref());
        let measured = upkeep.and_then(|upkeep| Some((upkeep.live_bytes?, upkeep.live_revision)));
        match measured.map(|(live, at)| (live, at, members.iter().find(|space| !space.has_quota_for(live)))) {
            Some((live, _, None)) => Ok(Verdict::Done(live)),
            // Under the alarm, keys can only be deleted, so an earlier figure may be too high but never too low.
            Some((live, at, Some(space))) if at >= seen => bail!(
                "the present keys alone take about {} of the quota's {}, so no compaction would end the NOSPACE alarm. \
                 Delete keys, or raise the quota with `berth deploy --cluster {} --set etcd.quota={}` (or in the config \
                 and its user data, and reload). Then run `berth defrag` again",
                format_size(live),
                format_size(space.quota),
                target.cluster,
                format_size(space.larger_quota())
            ),
            _ => Ok(Verdict::Idle(vec!["the leader's agent is measuring what a compaction would leave".to_owned()])),
        }
    };
    watch(target, MEASURING, judge).await
}

fn describe(survey: &Survey, chosen: &[Space], may_free_more: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if !chosen.is_empty() {
        lines.push("These members defragment one at a time, and each answers nothing meanwhile:".to_owned());
    }
    let bound = if may_free_more { "at most" } else { "about" };
    lines.extend(chosen.iter().map(|Space { berth, file, used, .. }| {
        format!("  {berth}  from {} to {bound} {}", format_size(*file), format_size(*used))
    }));
    if survey.status.voters == 1 && !chosen.is_empty() {
        lines.push("It is the only member, so READS AND WRITES STOP until it is done.".to_owned());
    }
    lines.extend(survey.status.no_space.then(|| "Then the NOSPACE alarm is cleared.".to_owned()));
    lines.extend(request::pause_line(&survey.record));
    lines
}

/// The sizes are those that the members report afterwards.
async fn conclude(target: &Target, before: &Survey) -> Result<()> {
    let had_alarm = before.status.no_space;
    // The last member keeps the turn through its pause, and the cluster is not healthy before that ends.
    let rests = |it: Survey| Ok(if it.record.turn.is_some() { Verdict::Idle(Vec::new()) } else { Verdict::Done(()) });
    let _ = watch(target, RESTING, rests).await;
    let is_ready = |after: &Survey| after.all_serve() && !after.status.no_space;
    let after = match async { Survey::take(target).await?.renew(target, is_ready).await }.await {
        Ok(after) => after,
        Err(error) if had_alarm => return Err(error.context("the members are defragmented, but may not take writes")),
        Err(error) => {
            say(format_args!("Done: {WORK}."));
            note(format_args!("warning: the new sizes are not known: {error:#}"));
            return Ok(());
        }
    };
    say(format_args!("Done: {WORK}."));
    for row in &after.status.berths {
        if let Some((was, is)) = before.status.berth(row.name).and_then(|old| old.db_bytes).zip(row.db_bytes) {
            say(format_args!("  {}  was {}, is {}", row.name, format_size(was), format_size(is)));
        }
    }
    if had_alarm {
        say("The NOSPACE alarm is cleared, and writes work again.");
    }
    Ok(())
}
