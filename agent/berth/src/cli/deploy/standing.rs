//! How the cluster stands before a deployment, by its record and its agents' reports.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_core::etcd::EtcdVersion;
use berth_core::model::{BerthName, Fault, Report};
use berth_core::observe::BucketRecord;
use berth_core::record::{Record, Versions};
use berth_core::status::Status;

use crate::cli::status::Look;
use crate::cli::target::Target;

/// The default is that of a cluster of which nothing is known.
#[derive(Default)]
pub struct Standing {
    pub record: Option<Arc<Record>>,
    pub status: Option<Status>,
    /// Only those that are fresh.
    pub reports: Vec<Arc<Report>>,
}

impl Standing {
    pub async fn of(target: &Target) -> Result<Self, Fault> {
        let look = Look::steady(target).await?;
        let fresh = look.reports(&BTreeSet::new()).into_iter().filter(|aged| aged.is_fresh());
        let (reports, status) = (fresh.map(|aged| aged.report).collect(), Some(look.status(target)));
        let record = if let BucketRecord::Present { record, .. } = look.record { Some(record) } else { None };
        Ok(Self { record, status, reports })
    }

    pub fn versions(&self) -> Option<&Versions> {
        self.record.as_ref()?.etcd.as_ref()
    }

    /// The one that an upgrade starts from. Agents that know no upgrades tell it only in their reports.
    pub fn etcd(&self) -> Option<EtcdVersion> {
        let oldest = || self.reports.iter().filter_map(|report| Some(report.member.as_ref()?.etcd)).min();
        self.versions().map(|versions| versions.settled).or_else(oldest)
    }

    pub fn is_adopting(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.adoption.is_some())
    }

    /// Whether some agent is of a release that knows no upgrades.
    pub fn has_old_agents(&self) -> bool {
        self.reports.iter().any(|report| report.upkeep.is_none())
    }

    pub fn has_quorum(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.failures_tolerated.is_some())
    }

    pub fn voters(&self) -> usize {
        self.status.as_ref().map_or(0, |status| status.voters)
    }

    /// Whether the member that stays at any size serves.
    pub fn first_serves(&self) -> bool {
        self.status.as_ref().and_then(|status| status.berth(BerthName::FIRST)?.serving) == Some(true)
    }
}
