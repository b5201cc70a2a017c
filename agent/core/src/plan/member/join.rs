//! Promise 4: a volume with no member joins as a new learner, after a quorum has removed its berth's old member.
//!
//! A member ID goes into the record, then into the stamp, and only then does etcd start. The record's conditional
//! write is what keeps two volumes from taking the same ID.

use super::{Home, ensure_stopped, launch, write_stamp};
use crate::model::{BerthName, Claim, MemberId, Stamp};
use crate::observe::{Data, InstanceState, Inventory, Member, Usage};
use crate::plan::engine::{Flow, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{SOON, WATCHFUL};
use crate::plan::facts::{Current, Quorum};
use crate::plan::holding::{Succession, succession};
use crate::plan::{Blocker, facts};
use crate::record::{Change, Record, VersionChange};
use crate::step::{CloudStep, EtcdStep, HostStep};

pub fn join(pass: &mut Pass<'_>, home: Home<'_>, record: Current<'_>) -> Flow {
    let Home { claim, disk, stamp } = home;
    let (berth, is_current) = (claim.berth, record.volume_of(claim.berth) == Some(&claim.volume));
    ensure_stopped(pass)?;
    if pass.memory.is_leaving() {
        return idle();
    }
    // A new volume brings a retired berth back.
    if !record.size.includes(berth) || (is_current && !record.wants(berth)) {
        return wait(Blocker::NotWanted { berth, size: record.size });
    }
    facts::unpaused(pass, &record)?;
    launch::prepare(pass, home)?;
    if !is_current {
        return become_current(pass, claim, record);
    }
    mark_used(pass, claim)?;
    let pace = pass.eagerly(SOON, WATCHFUL);
    let quorum = facts::quorum(pass, pace)?;
    if disk.data != Data::None {
        return act(HostStep::SetDataAside);
    }
    // A record that was made anew does not know the cluster's version yet, and the host's etcd may be of a later minor.
    if record.etcd.is_none() && stamp.etcd.is_some_and(|own| own.series() > quorum.status.version.series()) {
        return record.change(Change::Versions(VersionChange::Settle(quorum.status.version)));
    }

    // Until it has started, a learner is known as its berth's only by the address that the record has.
    if record.berths.get(&berth).is_some_and(|entry| entry.member.is_none() && entry.host != *claim.address.host()) {
        return record.change(seat(pass, claim, None));
    }
    let peer_url = claim.address.host().peer_url(pass.config);
    let is_unstarted = |member: &&Member| member.learner && member.name.is_empty() && member.peer_url == peer_url;
    if let Some(learner) = quorum.members.iter().find(is_unstarted) {
        if record.member_of(berth) != Some(learner.id) {
            return record.change(seat(pass, claim, Some(learner.id)));
        }
        return write_stamp(Stamp { member: Some(learner.id), ..stamp.clone() });
    }
    remove_old_members(pass, quorum, &record, berth)?;
    if let Some(upgrade) = record.upgrade().filter(|upgrade| upgrade.is_downgrade()) {
        return wait(Blocker::Downgrading { version: upgrade.from });
    }
    launch::await_address(pass)?;
    if let Some(other) = quorum.members.iter().find(|member| member.learner) {
        return await_other_learner(pass, quorum, &record, other);
    }
    // The alarm of one member stops the writes of all.
    if record.adoption.is_some() && quorum.status.db_bytes >= pass.config.etcd.quota {
        return wait(Blocker::QuotaTooLow);
    }
    act(EtcdStep::AddLearner { via: facts::whom_to_ask(pass, quorum.via(), None)?, peer_url })
}

fn become_current(pass: &mut Pass<'_>, claim: &Claim, record: Current<'_>) -> Flow {
    let berth = claim.berth;
    let mut old_holder = None;
    if let Some(current) = record.volume_of(berth) {
        let inventory = pass.look::<Inventory>(WATCHFUL * 2)?;
        match succession(pass, inventory, berth, current)? {
            Succession::Stands(volume) => {
                return wait(Blocker::TwoVolumes { berth, first: volume.id.clone(), second: claim.volume.clone() });
            }
            Succession::LeftBehind(volume) => {
                let is_up = |id: &&_| inventory.instance(id).is_none_or(|it| it.state != InstanceState::Terminated);
                old_holder = volume.holder().filter(is_up);
            }
            Succession::Withdrawn => {}
        }
    }
    let pace = pass.eagerly(SOON, WATCHFUL);
    let quorum = facts::quorum(pass, pace)?;
    if quorum.member_at(berth, &record).is_some_and(|old| facts::voters(quorum.members).all(|it| it.id == old.id)) {
        return wait(Blocker::SoleMember { berth });
    }
    // A holder that is alive takes the turn and stops its member itself. It may be only we who cannot reach it.
    if let (Some(holder), Some(old)) = (old_holder, quorum.member_at(berth, &record))
        && !facts::report_is_silent(pass, holder, pass.config.healing.fence_after)?
    {
        return wait(Blocker::OldMemberAlive { berth, member: old.id });
    }
    // A record that was rebuilt from an old copy may lack a berth that has a voter.
    if record.volume_of(berth).is_none()
        && quorum.member_at(berth, &record).is_some()
        && let Some(member) = facts::reported_voter(pass, berth)?
    {
        return wait(Blocker::OldMemberAlive { berth, member });
    }
    remove_old_members(pass, quorum, &record, berth)?;
    record.change(seat(pass, claim, None))
}

/// For a berth whose data is not to be had. A member that answers is never removed this way.
pub fn remove_old_members(pass: &mut Pass<'_>, quorum: Quorum<'_>, record: &Record, berth: BerthName) -> Flow {
    let Some(old) = quorum.member_at(berth, record) else { return Ok(()) };
    if facts::may_be_alive(pass, old)? {
        return wait(Blocker::OldMemberAlive { berth, member: old.id });
    }
    act(EtcdStep::Remove { via: quorum.via(), member: old.id })
}

/// etcd allows one learner. Another berth's is removed only when both it and its holder have fallen silent.
fn await_other_learner(pass: &mut Pass<'_>, quorum: Quorum<'_>, record: &Record, learner: &Member) -> Flow {
    let timeout = pass.config.healing.learner_timeout;
    if !facts::may_be_alive(pass, learner)? {
        let is_silent = pass.steady(Timer::MemberSilent, learner.id, timeout);
        let berth = facts::berth_of(learner, Some(record));
        let is_tended =
            facts::live_reports(pass, WATCHFUL)?.iter().any(|report| berth.is_some() && report.berth == berth);
        if is_silent && !is_tended {
            return act(EtcdStep::Remove { via: quorum.via(), member: learner.id });
        }
    }
    wait(Blocker::OtherLearner { member: learner.id })
}

pub fn seat(pass: &Pass<'_>, claim: &Claim, member: Option<MemberId>) -> Change {
    let host = claim.address.host().clone();
    let (berth, volume, endpoint) = (claim.berth, claim.volume.clone(), host.client_url(pass.config));
    Change::Seat { berth, volume, member, zone: pass.me.zone.clone(), host, endpoint }
}

/// Before etcd first runs, so that the tag stops a second founding even if the whole bucket is lost.
pub fn mark_used(pass: &mut Pass<'_>, claim: &Claim) -> Flow {
    let volume = pass.last::<Inventory>().and_then(|inventory| inventory.volume(&claim.volume));
    if volume.is_some_and(|volume| volume.usage == Some(Usage::Used)) {
        return Ok(());
    }
    pass.once(CloudStep::TagVolume { volume: claim.volume.clone(), usage: Usage::Used })
}
