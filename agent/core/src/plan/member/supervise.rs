//! Keeps a member running, and takes a learner to its vote. A voter needs nothing here but its own volume.

use std::time::Duration;

use super::{Home, join, launch, repair, trial};
use crate::etcd::EtcdDeath;
use crate::model::{Host, MemberId};
use crate::observe::{Data, Exit, Member, MemberStatus, Peers, Probe, Running, Source, Unit};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{IMMINENT, SETTLED, SOON, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::step::{EtcdStep, HostStep, Start, Step};

/// A learner is caught up when it has applied what the leader had this long ago, or less.
const CLOSE_BEHIND: Duration = Duration::from_secs(1);

pub fn supervise(pass: &mut Pass<'_>, home: Home<'_>, member: MemberId) -> Flow {
    match pass.look::<Unit>(WATCHFUL)? {
        // The founder's first run, which no client could reach.
        Unit::Running { with: Running { private: true, .. }, .. } => act(HostStep::StopEtcd),
        Unit::Running { pid, with } => {
            trial::stop_if_overdue(pass, home, *pid, with)?;
            tend(pass, home, member, *pid, with)
        }
        Unit::Stopped { exit } if home.disk.data == Data::Wal => {
            let exit = trial::choose(pass, home, exit.as_ref())?;
            resume(pass, home, member, exit)
        }
        Unit::Stopped { exit } => start_learner(pass, home, member, exit.as_ref()),
    }
}

pub fn known_damage(pass: &Pass<'_>, exit: Option<&Exit>) -> Option<String> {
    match exit.map(|exit| &exit.death) {
        Some(death @ (EtcdDeath::Damaged { .. } | EtcdDeath::LogBehind)) => Some(death.to_string()),
        _ => pass.memory.damage.clone(),
    }
}

fn resume(pass: &mut Pass<'_>, home: Home<'_>, member: MemberId, exit: Option<&Exit>) -> Flow {
    if let Some(cause) = known_damage(pass, exit) {
        return repair::rebuild(pass, home, member, cause);
    }
    let Running { version, .. } = launch::prepare(pass, home)?;
    // Whatever etcd says, a full volume would be as full on another host.
    if home.disk.free_bytes < facts::NEW_LOG_BYTES {
        pass.memory.dying_since = None;
    } else if exit
        .is_some_and(|exit| matches!(exit.death, EtcdDeath::Unknown | EtcdDeath::PortInUse | EtcdDeath::IoError))
    {
        pass.memory.dying_since.get_or_insert(pass.now.steady);
    }
    // It would only end again. Waiting for quorum, its holder says what the volume has.
    if exit.is_some_and(|exit| exit.death == EtcdDeath::Removed) {
        let pace = pass.eagerly(SOON, WATCHFUL);
        if facts::quorum(pass, pace)?.member(member).is_none() {
            return repair::disown(pass, home);
        }
    }
    let seems_removed =
        seems_unlisted(pass, member) || facts::last_record(pass).is_some_and(|record| !record.wants(home.claim.berth));
    if seems_removed
        && let Some(quorum) = facts::quorum(pass, SOON).optional()?
        && quorum.member(member).is_none()
    {
        return repair::disown(pass, home);
    }
    if home.disk.unclean && exit.is_none_or(|exit| exit.death != EtcdDeath::DiskFull) {
        let check = Step::from(HostStep::CheckData { version });
        // A check that cannot run is no sign of damage, and must not keep a member down.
        if !pass.has_failed(&check) {
            pass.forget_attempts(|step| *step == check);
            return act(check);
        }
    }
    launch::start(pass, home, Start::Resume, exit)
}

/// An etcd that ends before it reaches its peers never learns of its removal. A restart does not wait for this look.
fn seems_unlisted(pass: &mut Pass<'_>, member: MemberId) -> bool {
    pass.watch(Source::Peers, WATCHFUL);
    let probes = pass.last::<Peers>().into_iter().flat_map(|peers| peers.0.values());
    let mut lists = probes.filter_map(|probe| probe.status()?.members.as_deref());
    lists.any(|members| members.iter().all(|it| it.id != member))
}

/// With no WAL, only an ID that has never been used may start.
fn start_learner(pass: &mut Pass<'_>, home: Home<'_>, member: MemberId, exit: Option<&Exit>) -> Flow {
    launch::prepare(pass, home)?;
    let pace = pass.eagerly(SOON, WATCHFUL);
    let quorum = facts::quorum(pass, pace)?;
    let Some(listed) = quorum.member(member) else { return repair::disown(pass, home) };
    // A learner acknowledges entries before the cluster learns its name. Only a join that we saw fail has not.
    let may_have_run = home.disk.data == Data::NoWal && exit.is_none();
    if may_have_run || !(listed.learner && listed.name.is_empty() && listed.host == *home.claim.address.host()) {
        return repair::rebuild(pass, home, member, "its write-ahead log is missing".to_owned());
    }
    if home.disk.data == Data::NoWal {
        // A join that failed leaves a database and no WAL.
        pass.forget_attempts(|step| *step == HostStep::SetDataAside.into());
        return act(HostStep::SetDataAside);
    }
    let name = |it: &Member| match it.name.as_str() {
        _ if it.id == member => home.claim.berth.to_string(),
        "" => it.id.to_string(),
        name => name.to_owned(),
    };
    let members = quorum.members.iter().map(|it| (name(it), it.peer_url.clone())).collect();
    launch::start(pass, home, Start::Join { members }, exit)
}

fn tend(pass: &mut Pass<'_>, home: Home<'_>, member: MemberId, pid: u32, with: &Running) -> Flow {
    let was_serving = pass.last::<Probe>().and_then(Probe::status).is_some_and(|status| status.members.is_some());
    let pace = if was_serving { WATCHFUL } else { pass.eagerly(IMMINENT, WATCHFUL) };
    let probe = pass.look::<Probe>(pace)?;
    if let Some(MemberStatus { members: Some(members), .. }) = probe.status() {
        pass.forget_attempts(|step| {
            matches!(step, Step::Host(HostStep::StartEtcd { .. } | HostStep::CheckData { .. }))
        });
        (pass.memory.dying_since, pass.memory.served_pid) = (None, Some(pid));
        return members
            .iter()
            .find(|it| it.id == member)
            .map_or(Ok(()), |it| announce_move(pass, home, with, it, None));
    }
    if facts::is_defragmenting(pass) {
        return wait(Blocker::Defragmenting);
    }
    let is_overdue = pass.steady(Timer::Starting, pid, pass.config.etcd.start_timeout);
    if let Probe::Rejected { cause } = probe {
        return wait(Blocker::EtcdRejects { cause: cause.clone() });
    }
    let is_learner = probe.status().is_some_and(|status| status.learner);
    let not_serving = if pass.memory.served_pid == Some(pid) { Blocker::Stalled } else { Blocker::Starting };
    if !is_learner && pass.elapsed(Timer::Starting, pid) < WATCHFUL * 2 {
        return wait(not_serving);
    }
    // Promise 7: without quorum there is nothing to do but wait.
    let quorum = facts::quorum(pass, pace.max(IMMINENT * 3))?;
    let Some(listed) = quorum.member(member) else { return act(HostStep::StopEtcd) };
    if listed.learner && (is_overdue || listed.host != *home.claim.address.host()) {
        facts::last_record(pass).map_or(Ok(()), |record| facts::unpaused(pass, record))?;
        // Changing a learner's URL would promote it in some releases.
        return act(EtcdStep::Remove { via: quorum.via(), member });
    }
    // If the others have moved as well, it knows none of their addresses, and they must come to it.
    announce_move(pass, home, with, listed, quorum.via())?;
    match probe.status() {
        Some(local) if listed.learner => {
            let leader = quorum.status.raft_index;
            let (target, since) = *pass.memory.catch_up.get_or_insert((leader, pass.now.steady));
            let is_recent = pass.now.steady.since(since) <= CLOSE_BEHIND + pace * 2;
            if local.applied_index >= target || !is_recent {
                pass.memory.catch_up = None;
            }
            if local.applied_index < leader && !(local.applied_index >= target && is_recent) {
                return wait(Blocker::CatchingUp);
            }
            promote(pass, quorum.via(), member)
        }
        _ if is_overdue => act(HostStep::StopEtcd),
        _ if listed.learner => wait(Blocker::CatchingUp),
        _ => wait(not_serving),
    }
}

fn announce_move(pass: &Pass<'_>, home: Home<'_>, with: &Running, listed: &Member, via: Option<Host>) -> Flow {
    let host = home.claim.address.host();
    if listed.host != *host && with.host == *host && pass.memory.address_ready {
        return act(EtcdStep::UpdatePeerUrl { via, member: listed.id, peer_url: host.peer_url(pass.config) });
    }
    Ok(())
}

fn promote(pass: &mut Pass<'_>, via: Option<Host>, member: MemberId) -> Flow {
    let record = facts::record(pass, WATCHFUL)?;
    facts::unpaused(pass, &record)?;
    let claim = facts::held(pass)?;
    if pass.memory.is_leaving() || !record.wants(claim.berth) {
        return idle();
    }
    // A record that was rebuilt from an old copy does not know this learner. It may also be newer than our proof.
    if record.volume_of(claim.berth) != Some(&claim.volume) {
        if !pass.steady(Timer::AddressChanged, record.serial, SETTLED) {
            return wait(Blocker::CatchingUp);
        }
        return record.change(join::seat(pass, claim, Some(member)));
    }
    launch::await_address(pass)?;
    act(EtcdStep::Promote { via, member })
}
