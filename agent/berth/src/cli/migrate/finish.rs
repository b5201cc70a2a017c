//! `berth migrate finish`: has the agents remove the old members, or gives up on those that are lost.

use anyhow::{Result, bail, ensure};
use berth_core::record::{Change, Order, Record, Request};
use jiff::Timestamp;

use super::checks::Findings;
use super::progress::Takeover;
use crate::cli::args::{Consent, Risky};
use crate::cli::consent::{Proposal, Risk};
use crate::cli::output::{note, say};
use crate::cli::request;
use crate::cli::target::Target;

pub async fn finish(target: &Target, risky: &Risky) -> Result<()> {
    let (takeover, filing) = (Takeover::look(target).await?, &risky.filing);
    // Old members that were given up may have come back.
    let has_others = takeover.status.voters > takeover.status.berths.iter().filter_map(|row| row.member_id).count();
    let request = match &takeover.record.request {
        Some(running) if takeover.is_being_finished() => {
            say(format_args!("Already under way: {}, filed by {}.", running.order, running.by));
            Some(running.clone())
        }
        _ if takeover.record.adoption.is_none() && !has_others => {
            say("No old member is left to remove.");
            None
        }
        _ => file(target, &takeover, risky).await?,
    };
    let Some(request) = request.filter(|_| !filing.no_wait && !filing.consent.dry_run) else { return Ok(()) };
    note("The agents carry it out, even if you stop this command. Run it again to go on following.");
    request::follow(target, &request).await?;
    say("Done: every member is a berth's.");
    say("Now shut the old members down for good, so that their tool cannot start a second cluster at their addresses.");
    Ok(())
}

async fn file(target: &Target, takeover: &Takeover, risky: &Risky) -> Result<Option<Request>> {
    let Takeover { record, status } = takeover;
    let mut found = Findings::default();
    takeover.obstacles(target, !risky.precaution.no_backup).await?.into_iter().for_each(|why| found.refuse(why));
    if status.pause.is_some() {
        found.refuse("the agents are paused; run `berth resume`");
    }
    found.tell()?;
    let mut request = request::draft(record, Order::DropOldMembers)?;

    let endpoints: Vec<_> = status.berths.iter().filter_map(|row| row.endpoint.as_deref()).collect();
    let mut lines = vec!["Each member that is no berth's will be removed in turn, and cannot come back:".to_owned()];
    lines.extend(takeover.old_members());
    lines.push(format!("Every client must already use {}. One that does not loses etcd.", endpoints.join(",")));
    let Some(caller) = risky.filing.consent.obtain(target, &Proposal { risk: Risk::Loss, lines }).await? else {
        return Ok(None);
    };
    risky.precaution.take(target, &caller).await;
    (request.by, request.at) = (caller, Timestamp::now());
    request::enter(target, record, request, |order| *order == Order::DropOldMembers).await.map(Some)
}

/// Berth cannot seal or terminate the old members, so only the operator can know that they will never vote again.
pub async fn give_up_old_members(target: &Target, consent: &Consent) -> Result<()> {
    let takeover = Takeover::look(target).await?;
    let Takeover { record, status } = &takeover;
    if record.adoption.is_none() {
        say("No takeover is under way, so nothing stands in the way of `berth recover`.");
        return Ok(());
    }
    if status.failures_tolerated.is_some() {
        bail!("the cluster has quorum, so `berth migrate finish` can remove even dead members; leave the flag out");
    }
    ensure!(
        record.berths.values().any(|entry| entry.member.is_some()),
        "no berth is a member, so none has the cluster's data; `berth forget` frees the name"
    );
    let mut lines = vec!["This declares that these members will never run again:".to_owned()];
    lines.extend(takeover.old_members());
    lines.extend([
        "Berth cannot check that. If they do run, they may make a SECOND CLUSTER that takes writes beside the recovered \
         one. Terminate their instances and keep their disks from being used first."
            .to_owned(),
        "Writes that only they had are lost.".to_owned(),
    ]);
    if consent.obtain(target, &Proposal { risk: Risk::Loss, lines }).await?.is_some() {
        let is_open = |current: &Record| current.identity == record.identity && current.adoption.is_some();
        target.change(|current| Ok(is_open(current).then_some(Change::EndAdoption))).await?;
        say("The takeover has ended. Next: `berth recover`.");
    }
    Ok(())
}
