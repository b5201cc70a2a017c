//! `berth migrate abort`: gives the cluster back to its old members.
//!
//! The command removes the berths' members itself, since dead or cut-off berths are the usual reason to back out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::model::BerthName;
use berth_core::record::{Berth, Change, Order, Pause, Record};
use berth_core::status::majority;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::dial::{Endpoint, call};
use super::survey::{Seen, Survey};
use crate::cli::args::{Choice, Consent};
use crate::cli::cert::stored_authorities;
use crate::cli::consent::{Proposal, Risk};
use crate::cli::output::{Progress, say};
use crate::cli::status::POLL;
use crate::cli::target::Target;
use crate::pki::{Keys, Visitor};

/// The longest that `berth pause` allows.
const PAUSE: Duration = Duration::from_hours(30 * 24);
/// An agent promotes a learner only by a record that it has read within a second, so by then all know of the pause.
const QUIET: Duration = Duration::from_secs(3);
/// etcd refuses a removal for five seconds after any member has connected anew.
const PATIENCE: Duration = Duration::from_mins(2);

/// The cluster, as its old members show it.
struct Cluster<'a> {
    target: &'a Target,
    endpoints: Vec<Endpoint>,
    visitor: Option<Visitor>,
}

pub async fn abort(choice: &Choice, target: &Target, consent: &Consent) -> Result<()> {
    let (record, _) = target.record().await?;
    ensure_abortable(&record)?;
    let cluster = Cluster::of(choice, target, &record).await?;
    let (_, survey) = cluster.look().await?;
    let mut lines = vec!["Pause the agents for 30 days, so that no berth joins.".to_owned()];
    lines.extend(berths(&survey, &record).map(|it| format!("Remove {} from the cluster.", it.label())));
    lines.push("Every client must use the old members again. One that knows only the berths loses etcd.".to_owned());
    let Some(by) = consent.obtain(target, &Proposal { risk: Risk::Disruption, lines }).await? else { return Ok(()) };

    let pause = Pause { until: target.bucket.list_reports().await?.now.checked_add(PAUSE)?, by };
    let decide = |record: &Record| {
        ensure_abortable(record)?;
        Ok((record.pause.as_ref() != Some(&pause)).then(|| Change::Pause(pause.clone())))
    };
    target.change(decide).await?;
    cluster.remove_berths().await.context("the agents are paused, and berths may still vote; run this again")?;
    // `berth destroy` goes by this.
    for &berth in target.record().await?.0.berths.keys() {
        target.change(|record| Ok(record.berths.get(&berth).and_then(|entry| unseat(berth, entry)))).await?;
    }
    say(format_args!("The cluster has only its old members. The agents are paused until {:.0}.", pause.until));
    say(format_args!("To clear the berths away: berth destroy --delete-data --confirm {}", target.cluster));
    say("To let them join again: berth resume");
    Ok(())
}

fn ensure_abortable(record: &Record) -> Result<()> {
    ensure!(record.adoption.is_some(), "no takeover is under way, so there is no old member to go back to");
    if record.request.as_ref().is_some_and(|request| request.order == Order::DropOldMembers) {
        bail!("the old members are being removed; stop that first, with `berth request cancel`");
    }
    Ok(())
}

fn unseat(berth: BerthName, entry: &Berth) -> Option<Change> {
    let Berth { volume, zone, host, endpoint, .. } = entry.clone();
    entry.member.and(Some(Change::Seat { berth, volume: volume?, member: None, zone, host, endpoint }))
}

/// A learner that has not started has no name, and the record may not have its ID yet.
fn is_berths(member: &Seen, record: &Record) -> bool {
    let is_old = record.adoption.iter().flat_map(|it| &it.members).any(|old| old.id == member.id);
    let is_at = |entry: &Berth| member.peer.as_ref().is_some_and(|peer| peer.host == entry.host);
    !is_old && record.berths.values().any(|entry| entry.member == Some(member.id) || is_at(entry))
}

fn berths<'a>(survey: &'a Survey, record: &'a Record) -> impl Iterator<Item = &'a Seen> {
    survey.members.iter().filter(|member| is_berths(member, record))
}

impl<'a> Cluster<'a> {
    async fn of(choice: &Choice, target: &'a Target, record: &Record) -> Result<Self> {
        let wiring = record.wiring.context("the record does not have the members' ports")?;
        let old = record.adoption.iter().flat_map(|adoption| &adoption.members);
        let endpoints = old.map(|it| Endpoint { tls: wiring.tls, host: it.host.clone(), port: wiring.client_port });
        let keys = match choice.load_config()?.as_ref().map(Keys::configured).transpose()?.flatten() {
            None if wiring.tls => Some(stored_authorities(target).await?.into()),
            configured => configured,
        };
        let visitor = keys.map(|keys| keys.visitor(Timestamp::now())).transpose()?;
        Ok(Self { target, endpoints: endpoints.collect(), visitor })
    }

    /// Fails unless the old members could do without the berths. The record is read last, so it knows every berth.
    async fn look(&self) -> Result<(Arc<Record>, Survey)> {
        let survey = Survey::take(&self.endpoints, self.visitor.as_ref()).await;
        let survey = survey.context("removing a member takes a quorum, and a route to an old member")?;
        let (record, _) = self.target.record().await?;
        ensure!(record.cluster_id() == Some(survey.cluster_id), "the old addresses now have another cluster");
        let staying: Vec<_> = survey.members.iter().filter(|it| !it.learner && !is_berths(it, &record)).collect();
        let serving = staying.iter().filter(|member| member.state.is_ok()).count();
        ensure!(
            serving >= majority(staying.len()),
            "only {serving} of the {} old members serve, which is no quorum; mend them, or go on to `berth migrate finish`",
            staying.len()
        );
        Ok((record, survey))
    }

    async fn remove_berths(&self) -> Result<()> {
        let (mut progress, mut last_change) = (Progress::default(), Instant::now());
        loop {
            let is_quiet = last_change.elapsed() > QUIET;
            match self.step().await {
                Ok(None) if is_quiet => return Ok(()),
                Ok(None) => {}
                Ok(Some(done)) => {
                    say(done);
                    last_change = Instant::now();
                }
                Err(error) if last_change.elapsed() > PATIENCE => return Err(error),
                Err(error) => progress.show(vec![format!("still trying: {error:#}")]),
            }
            sleep(POLL).await;
        }
    }

    /// Says what it has done. `None` when no berth is a member.
    async fn step(&self) -> Result<Option<String>> {
        let (record, survey) = self.look().await?;
        let mut leaving: Vec<_> = berths(&survey, &record).collect();
        let heir = survey.serving().find(|(member, _)| !is_berths(member, &record)).context("no old member serves")?.0;
        if let Some(leader) = leaving.iter().filter_map(|it| it.state.as_ref().ok()).find(|state| state.is_leader) {
            call(leader.client.clone().move_leader(heir.id.0)).await.context("moving the leadership")?;
            return Ok(Some(format!("{} leads.", heir.label())));
        }
        // The dead go first, since each makes the quorum larger. One that only this machine cannot reach looks the
        // same, so etcd has the last word.
        leaving.sort_by_key(|member| member.state.is_ok());
        let mut outcome = Ok(None);
        for member in leaving {
            match call(survey.client.clone().member_remove(member.id.0)).await {
                Ok(_) => return Ok(Some(format!("Removed {}.", member.label()))),
                Err(error) => outcome = Err(error.context(format!("removing {}", member.label()))),
            }
        }
        outcome
    }
}
