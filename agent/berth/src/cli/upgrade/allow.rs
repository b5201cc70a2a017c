//! `berth upgrade allow`: an operator's word for a version.

use anyhow::{Result, anyhow};
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Allowed, Change, VersionChange, Versions};

use super::{change, survey_versions, versions};
use crate::cli::args::Consent;
use crate::cli::consent::{Proposal, Risk};
use crate::cli::output::say;
use crate::cli::target::Target;

pub async fn allow(target: &Target, version: EtcdVersion, without_rehearsal: bool, consent: &Consent) -> Result<()> {
    let survey = survey_versions(target).await?;
    let (versions, allowed) = (versions(&survey.record)?, Allowed { version, without_rehearsal });
    // No word lifts these.
    versions.settled.check_upgrade(version).map_err(|why| anyhow!(why))?;
    if stands(versions, &allowed) {
        say(format_args!("etcd {version} is allowed already."));
        return Ok(());
    }
    survey.record.apply(&Change::Versions(VersionChange::Allow(allowed)))?;

    let mut lines = vec![format!("Members whose config wants etcd {version} will take it, one at a time.")];
    lines.extend(versions.declined(version).map(|declined| format!("It was declined, since {}.", declined.why)));
    lines.extend((!version.is_tested()).then(|| untested(version)));
    if without_rehearsal {
        lines.push("No backup is proven first, and the version is NOT REHEARSED.".to_owned());
    }
    if consent.obtain(target, &Proposal { risk: Risk::Disruption, lines }).await?.is_none() {
        return Ok(());
    }
    allow_version(target, version, without_rehearsal).await?;
    say(format_args!("Allowed etcd {version}."));
    match survey.status.berths.iter().any(|row| row.wanted_etcd == Some(version)) {
        true => say("`berth upgrade status` shows how far the members have come."),
        false => say(format_args!(
            "No config wants it yet: berth deploy --cluster {} --etcd-version {version}",
            target.cluster
        )),
    }
    Ok(())
}

/// For a command that has asked the operator itself.
pub async fn allow_version(target: &Target, version: EtcdVersion, without_rehearsal: bool) -> Result<()> {
    let allowed = Allowed { version, without_rehearsal };
    change(target, |versions| Ok((!stands(versions, &allowed)).then(|| VersionChange::Allow(allowed.clone())))).await
}

fn stands(versions: &Versions, allowed: &Allowed) -> bool {
    versions.allowed.as_ref() == Some(allowed) && versions.declined(allowed.version).is_none()
}

pub fn untested(version: EtcdVersion) -> String {
    let (major, minor) = version.series();
    format!(
        "Berth has NEVER BEEN RUN with etcd {major}.{minor}. Its rules for that come from etcd's source and guides."
    )
}
