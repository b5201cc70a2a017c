//! The bucket keeps each etcd that an upgrade names, so that a new volume can run what the data needs on any image.

use super::change;
use crate::etcd::EtcdVersion;
use crate::observe::HostEtcd;
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{PATIENT, SETTLED, WATCHFUL};
use crate::plan::{Blocker, facts, member};
use crate::record::VersionChange;
use crate::step::{Done, HostStep, Step, UpgradeStep};

/// Returns once the volume has this version.
pub fn obtain(pass: &mut Pass<'_>, version: EtcdVersion) -> Flow {
    if facts::mounted(pass)?.1.binaries.contains(&version) {
        return Ok(());
    }
    if let Some(HostEtcd::Found { version: found, directory }) = pass.look::<HostEtcd>(PATIENT).optional()?
        && *found == version
    {
        return act(HostStep::KeepBinaries { version, from: directory.clone() });
    }
    let versions = facts::last_versions(pass);
    if let Some(digest) = versions.and_then(|versions| versions.archive(version)) {
        let fetch = Step::from(UpgradeStep::Fetch { version, digest });
        // The bucket has lost it. While there is quorum, a holder has it and can put it back.
        if pass.was_refused(&fetch)
            && versions.is_some_and(|versions| versions.needed() == version)
            && pass.steady(Timer::Versions, version, pass.config.healing.fence_after)
            && facts::quorum(pass, WATCHFUL).optional()?.is_some()
        {
            return change(facts::record(pass, WATCHFUL)?, VersionChange::Archive(version, None));
        }
        return act(fetch);
    }
    let is_named = versions.is_some_and(|it| it.settled == version || it.archives.contains_key(&version));
    if pass.config.etcd.version == Some(version) && !is_named {
        return member::host_etcd(pass).and(idle());
    }
    // Only a member's holder can supply it, so the want of quorum is the better reason.
    facts::quorum(pass, WATCHFUL)?;
    let record = facts::record(pass, WATCHFUL)?;
    if record.etcd.as_ref().is_some_and(|versions| !versions.archives.contains_key(&version)) {
        return change(record, VersionChange::Archive(version, None));
    }
    wait(Blocker::EtcdWanted { version })
}

pub fn archive(pass: &mut Pass<'_>) -> Flow {
    let record = facts::record(pass, pass.config.healing.report_interval).quietly()?;
    let wanted = record.record.etcd.iter().flat_map(|it| &it.archives).filter(|(_, digest)| digest.is_none());
    // Should the bucket lose it, an earlier upload is no answer.
    let is_recorded = |version| record.record.etcd.as_ref().is_some_and(|it| it.archive(version).is_some());
    pass.forget_attempts(
        |step| matches!(step, Step::Upgrade(UpgradeStep::Archive { version }) if is_recorded(*version)),
    );
    for (&version, _) in wanted {
        let (claim, disk) = facts::mounted(pass).quietly()?;
        // Several volumes have the one that is running, and one upload is enough.
        let is_common = facts::last_stamp(pass).is_some_and(|stamp| stamp.etcd == Some(version));
        let delay = SETTLED * u32::from(is_common) * u32::from(claim.berth.number());
        if !disk.binaries.contains(&version) || !pass.steady(Timer::Volunteering, version, delay) {
            continue;
        }
        let config = &pass.config.etcd;
        let is_fetched = matches!(pass.last::<HostEtcd>(), Some(HostEtcd::Found { version: it, .. }) if *it == version);
        let digest = match config.sha256.filter(|_| is_fetched && config.url.is_none()) {
            Some(digest) => digest,
            None => match pass.result_of(UpgradeStep::Archive { version })? {
                Done::Archived(digest) => digest,
                _ => continue,
            },
        };
        return change(record, VersionChange::Archive(version, Some(digest)));
    }
    idle()
}
