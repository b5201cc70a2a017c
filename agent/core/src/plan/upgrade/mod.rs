//! Changing the version of etcd. The config names the one that is wanted, the stamp and the record know what the data
//! needs, and the data wins.

mod binaries;
mod course;
mod follow;
mod last_member;
mod rehearsal;
mod track;

pub(super) use binaries::{archive, obtain};
pub(super) use follow::{Update, follow_wish, update};
pub(super) use last_member::allows_removal;
pub(super) use rehearsal::rehearse;
pub(super) use track::track;

use super::engine::{Flow, Pass};
use super::facts::{self, Current, Quorum};
use crate::etcd::EtcdVersion;
use crate::model::Report;
use crate::observe::Member;
use crate::record::{Change, VersionChange};

fn change<T>(record: Current<'_>, change: VersionChange) -> Flow<T> {
    record.change(Change::Versions(change))
}

/// True only when every member's holder has just said so.
fn is_wanted_by_none(pass: &mut Pass<'_>, quorum: Quorum<'_>, version: EtcdVersion) -> Flow<bool> {
    let reports = facts::live_reports(pass, pass.config.healing.report_interval)?;
    Ok(unreported(quorum, &reports).is_none() && reports.iter().all(|report| report.wanted_etcd() != Some(version)))
}

fn unreported<'a>(quorum: Quorum<'a>, reports: &[&Report]) -> Option<&'a Member> {
    let runs = |report: &Report, id| report.member.as_ref().is_some_and(|member| member.id == id);
    quorum.members.iter().find(|member| !reports.iter().any(|report| runs(report, member.id)))
}
