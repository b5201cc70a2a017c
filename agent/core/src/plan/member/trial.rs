//! A member that has restarted on another version or other settings is on trial. It keeps the turn, and goes back by
//! itself unless it serves.

use super::settings::next_settings;
use super::{Home, write_stamp};
use crate::etcd::{EtcdDeath, EtcdVersion, Settings};
use crate::model::{NoteChange, SettingsTrial, Stamp, Trial};
use crate::observe::{Exit, Probe, Running, StampFile, Unit};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::WATCHFUL;
use crate::plan::{Blocker, facts, upgrade};
use crate::record::{Change, Declined, FailedSettings, VersionChange};
use crate::step::HostStep;

fn is_trying_version(stamp: &Stamp, with: &Running) -> bool {
    matches!(stamp.trial, Some(Trial::Running { .. })) && stamp.etcd == Some(with.version)
}

fn is_trying_settings(pass: &Pass<'_>, with: &Running) -> bool {
    let tried = pass.notes.settings_trial.as_ref().zip(with.settings.as_ref());
    tried.is_some_and(|(trial, settings)| *settings != trial.back_to && *settings == next_settings(pass))
}

/// For a running member. One that waits for a quorum gets longer, but not for ever: it may be what the quorum lacks.
pub fn stop_if_overdue(pass: &mut Pass<'_>, home: Home<'_>, pid: u32, with: &Running) -> Flow {
    if !is_trying_version(home.stamp, with) && !is_trying_settings(pass, with) {
        return Ok(());
    }
    let has_quorum = pass.last::<Probe>().and_then(Probe::status).is_some_and(|status| status.members.is_some());
    if has_quorum || facts::is_defragmenting(pass) {
        return Ok(());
    }
    let is_sole = facts::last_record(pass).is_some_and(|record| record.wanted_berths().count() == 1);
    let could_serve = is_sole || facts::quorum(pass, WATCHFUL).optional()?.is_some();
    let patience = pass.config.maintenance.restart_timeout * if could_serve { 1 } else { 5 };
    if pass.steady(Timer::Trial, (pid, could_serve), patience) {
        pass.memory.trial_overdue = true;
        return act(HostStep::StopEtcd);
    }
    Ok(())
}

/// For a stopped member: settles what it starts as. Gives the last exit, unless that was of something else.
pub fn choose<'e>(pass: &mut Pass<'_>, home: Home<'_>, exit: Option<&'e Exit>) -> Flow<Option<&'e Exit>> {
    let Home { claim, disk, stamp } = home;
    let has_turn =
        facts::last_record(pass).and_then(|it| it.turn.as_ref()).is_some_and(|it| it.instance == pass.me.instance);
    if let Some(version) = pass.memory.next_etcd.take().filter(|next| has_turn && stamp.etcd != Some(*next)) {
        pass.memory.next_etcd = Some(version);
        // One that only catches up with the cluster has nothing to go back to.
        let settled = facts::last_versions(pass).map(|it| it.settled.series());
        let back_to = stamp.etcd.filter(|last| Some(last.series()) >= settled);
        let trial = back_to.map(|back_to| Trial::Running { back_to });
        return write_stamp(Stamp { etcd: Some(version), trial, ..stamp.clone() });
    }
    let blame = |is_tried: &dyn Fn(&Running) -> bool| match exit {
        Some(Exit { death: EtcdDeath::DiskFull | EtcdDeath::IoError | EtcdDeath::Removed, .. }) => None,
        Some(Exit { death, status, with }) => is_tried(with).then(|| format!("ended with {status} ({death})")),
        None => pass.memory.trial_overdue.then(|| "did not serve within maintenance.restart_timeout".to_owned()),
    };
    let why = |what| format!("{}'s etcd {what}", claim.berth);
    let (of_version, of_settings) =
        (blame(&|with| is_trying_version(stamp, with)), blame(&|it| is_trying_settings(pass, it)));
    if let (Some(Trial::Running { back_to }), Some(version), Some(what)) = (&stamp.trial, stamp.etcd, of_version) {
        let trial = Some(Trial::Failed { version, why: why(what) });
        return write_stamp(Stamp { etcd: Some(*back_to), trial, ..stamp.clone() });
    }
    let (next, exit) = (next_settings(pass), exit.filter(|exit| Some(exit.with.version) == stamp.etcd));
    if let (Some(trial), Some(what)) = (&pass.notes.settings_trial, of_settings)
        && next != trial.back_to
        && (exit.is_some() || (pass.memory.trial_overdue && stamp.trial.is_none()))
    {
        let failure = Some((next.digest(), why(what)));
        return act(NoteChange::SettingsTrial(Some(SettingsTrial { failure, ..trial.clone() })));
    }
    // The cluster's version has been raised after all, and the data wins.
    if exit.is_some_and(|exit| exit.death == EtcdDeath::NewerData) {
        let needed = facts::last_versions(pass).map(|it| it.needed());
        let is_next = |it: &_| stamp.etcd.is_some_and(|last| EtcdVersion::series(*it) == (last.major, last.minor + 1));
        if let Some(version) = needed.filter(is_next).or(disk.binaries.iter().copied().filter(is_next).max()) {
            upgrade::obtain(pass, version)?;
            return write_stamp(Stamp { etcd: Some(version), ..stamp.clone() });
        }
    }
    Ok(exit.filter(|exit| exit.with.settings.as_ref().is_none_or(|settings| *settings == next)))
}

/// Passes a trial, or tells the record that it failed, so that no other member follows.
pub fn conclude_trial(pass: &mut Pass<'_>) -> Flow {
    let Some(last) = facts::last_stamp(pass) else { return idle() };
    let wanted = Settings::of(&pass.config.etcd);
    let has_new_settings =
        matches!(pass.last::<Unit>(), Some(Unit::Running { with, .. }) if with.settings.as_ref() == Some(&wanted));
    let noted = pass.notes.settings_trial.as_ref().filter(|trial| trial.failure.is_some() || has_new_settings);
    if last.trial.is_none() && noted.is_none() {
        return idle();
    }
    pass.memory.turn_wanted = Some(pass.now.steady);
    let StampFile::Present(stamp) = &facts::mounted(pass).quietly()?.1.stamp else { return idle() };
    let end_in_stamp = || write_stamp(Stamp { trial: None, ..Stamp::clone(stamp) });
    if let Some(Trial::Failed { version, why }) = stamp.trial.clone() {
        let record = facts::record(pass, WATCHFUL)?;
        if record.etcd.as_ref().is_some_and(|versions| versions.declined(version).is_none_or(|it| !it.failed)) {
            return record.change(Change::Versions(VersionChange::Decline(Declined { version, why, failed: true })));
        }
        return end_in_stamp();
    }
    if let Some(trial @ SettingsTrial { failure: Some((digest, why)), .. }) = noted {
        let record = facts::record(pass, WATCHFUL)?;
        if record.failed_settings.as_ref().is_none_or(|failed| failed.digest != *digest) {
            return record.change(Change::FailedSettings(Some(FailedSettings { digest: *digest, why: why.clone() })));
        }
        return act(NoteChange::SettingsTrial(Some(SettingsTrial { failure: None, ..trial.clone() })));
    }
    facts::serving(pass)?;
    let Unit::Running { pid, .. } = pass.look::<Unit>(WATCHFUL)? else { return idle() };
    let has_changed = stamp.trial.is_some() || noted.is_some_and(|trial| trial.back_to != wanted);
    if has_changed && !pass.steady(Timer::Trial, pid, pass.config.maintenance.trial) {
        return wait(Blocker::OnTrial);
    }
    if stamp.trial.is_some() { end_in_stamp() } else { act(NoteChange::SettingsTrial(None)) }
}
