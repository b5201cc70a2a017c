//! Which etcd the cluster runs, and how far a change of it has come. That has no say in the health.

use jiff::Timestamp;
use serde::Serialize;

use super::BerthStatus;
use crate::etcd::EtcdVersion;
use crate::model::{BerthName, InstanceId};
use crate::record::{Allowed, Answer, Declined, Rehearsal, Stage, Upgrade, Versions};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VersionStatus {
    /// What the data needs.
    pub settled: EtcdVersion,
    /// What the last upgrade came from.
    pub previous: Option<EtcdVersion>,
    pub upgrade: Option<UpgradeStatus>,
    /// The latest.
    pub rehearsal: Option<RehearsalStatus>,
    pub declined: Vec<Declined>,
    pub allowed: Option<Allowed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UpgradeStatus {
    pub from: EtcdVersion,
    pub to: EtcdVersion,
    pub since: Timestamp,
    pub stage: UpgradeStage,
    pub soak_until: Option<Timestamp>,
    pub hurried: bool,
    /// The berths whose members are seen to run the new version.
    pub upgraded: Vec<BerthName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeStage {
    Preparing,
    Rolling,
    Soaking,
    Crossing,
    /// The new version is declined, and members that have taken it keep it.
    Halted,
    Downgrading,
    GoingBack,
    /// One of a later release.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RehearsalStatus {
    pub etcd: EtcdVersion,
    pub in_place: bool,
    pub at: Timestamp,
    pub instance: Option<InstanceId>,
    /// Absent while it runs.
    pub passed: Option<bool>,
    pub revision: Option<i64>,
    pub failure: Option<String>,
    pub took_ms: Option<u64>,
}

impl VersionStatus {
    pub(super) fn assess(versions: &Versions, berths: &[BerthStatus]) -> Self {
        Self {
            settled: versions.settled,
            previous: versions.previous,
            upgrade: versions.upgrade.as_ref().map(|upgrade| UpgradeStatus::assess(upgrade, versions, berths)),
            rehearsal: versions.rehearsal.as_ref().map(RehearsalStatus::of),
            declined: versions.declined.clone(),
            allowed: versions.allowed.clone(),
        }
    }
}

impl UpgradeStatus {
    fn assess(upgrade: &Upgrade, versions: &Versions, berths: &[BerthStatus]) -> Self {
        let (stage, soak_until) = match upgrade.stage {
            Stage::Other(_) => (UpgradeStage::Unknown, None),
            Stage::Downgrading => (UpgradeStage::Downgrading, None),
            Stage::GoingBack { .. } => (UpgradeStage::GoingBack, None),
            _ if versions.declined(upgrade.to).is_some() => (UpgradeStage::Halted, None),
            Stage::Preparing => (UpgradeStage::Preparing, None),
            Stage::Rolling => (UpgradeStage::Rolling, None),
            Stage::Soaking { until } => (UpgradeStage::Soaking, Some(until)),
            Stage::Crossing => (UpgradeStage::Crossing, None),
        };
        let upgraded = berths.iter().filter(|row| row.etcd.is_some_and(|running| upgrade.is_taken_by(running)));
        let Upgrade { from, to, since, hurried, .. } = *upgrade;
        Self { from, to, since, stage, soak_until, hurried, upgraded: upgraded.map(|row| row.name).collect() }
    }
}

impl RehearsalStatus {
    fn of(rehearsal: &Rehearsal) -> Self {
        let (passed, revision, failure) = match &rehearsal.answer {
            None => (None, None, None),
            Some(Answer::Done { revision }) => (Some(true), Some(*revision), None),
            Some(Answer::Failed { why }) => (Some(false), None, Some(why.clone())),
        };
        let Rehearsal { etcd, in_place, at, took_ms, .. } = *rehearsal;
        Self { etcd, in_place, at, instance: rehearsal.instance.clone(), passed, revision, failure, took_ms }
    }
}
