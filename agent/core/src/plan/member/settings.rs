//! Restarts a member whose config has changed in what etcd reads only when it starts.

use crate::etcd::Settings;
use crate::model::{NoteChange, SettingsTrial};
use crate::observe::{Running, Unit};
use crate::plan::engine::{Flow, Optional, Pass, act, idle, wait};
use crate::plan::facts::pace::WATCHFUL;
use crate::plan::permit::permit;
use crate::plan::{Blocker, facts, maintenance};
use crate::record::Purpose;

pub fn apply_settings(pass: &mut Pass<'_>) -> Flow {
    let Some(running) = outdated(pass)? else { return idle() };
    let (_, quorum) = facts::serving(pass)?;
    note_way_back(pass)?;
    if let Some(why) = failure(pass, &Settings::of(&pass.config.etcd)) {
        return wait(Blocker::SettingsFailed { why });
    }
    // A trial would pass, since the alarm stops only writes.
    let quota = pass.config.etcd.quota;
    if quota < maintenance::quota(pass, running) && quota <= quorum.status.db_bytes {
        return wait(Blocker::QuotaTooLow);
    }
    // They may be meant for the new version, whose own restart brings them in.
    let is_upgrading = pass.config.etcd.version.is_some_and(|wanted| wanted > quorum.status.version)
        && !matches!(
            pass.upgrade_wait,
            Some(
                Blocker::UpgradeDeclined { .. }
                    | Blocker::UpgradeHalted { .. }
                    | Blocker::RollbackHalted { .. }
                    | Blocker::UpgradeRefused { .. }
                    | Blocker::UpgradeUnconfirmed { .. }
                    | Blocker::Adopting
            )
        );
    let is_on_trial = facts::last_stamp(pass).is_some_and(|stamp| stamp.trial.is_some());
    if is_upgrading || is_on_trial || pass.memory.is_leaving() || running.private {
        return idle();
    }
    maintenance::await_window(pass, "a restart for the changed config")?;
    permit(pass, Purpose::Restart)?.stop_etcd()
}

/// The running etcd, if its settings are known and are not the config's.
fn outdated<'a>(pass: &mut Pass<'a>) -> Flow<Option<&'a Running>> {
    facts::held(pass)?;
    let Unit::Running { with, .. } = pass.look::<Unit>(WATCHFUL).quietly()? else { return idle() };
    Ok(with.settings.as_ref().is_some_and(|settings| *settings != Settings::of(&pass.config.etcd)).then_some(with))
}

/// For a member that serves. It is noted long before the restart, since a reboot brings the new settings in too.
pub fn note_way_back(pass: &mut Pass<'_>) -> Flow {
    match (outdated(pass)?.and_then(|running| running.settings.clone()), &pass.notes.settings_trial) {
        (Some(back_to), None) => act(NoteChange::SettingsTrial(Some(SettingsTrial { back_to, failure: None }))),
        _ => Ok(()),
    }
}

/// What etcd would start with now.
pub fn next_settings(pass: &Pass<'_>) -> Settings {
    let wanted = Settings::of(&pass.config.etcd);
    match &pass.notes.settings_trial {
        Some(trial) if failure(pass, &wanted).is_some() => trial.back_to.clone(),
        _ => wanted,
    }
}

/// Why these have failed, here or on another member.
fn failure(pass: &Pass<'_>, settings: &Settings) -> Option<String> {
    let here = pass.notes.settings_trial.as_ref().and_then(|trial| trial.failure.clone());
    let known = facts::last_record(pass).and_then(|record| record.failed_settings.clone());
    let mut failures = here.into_iter().chain(known.map(|failed| (failed.digest, failed.why)));
    failures.find(|(digest, _)| *digest == settings.digest()).map(|(_, why)| why)
}
