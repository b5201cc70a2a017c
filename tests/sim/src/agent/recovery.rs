//! The looks and steps of a restore or a recovery.

use std::sync::Arc;

use berth_cloud::Service;
use berth_core::model::{BackupPoint, DataSource, Staged, Staging, Stamp, Stored, Survey};
use berth_core::observe::StagedData;
use berth_core::step::{Done, RecoveryStep};

use super::host::{Setback, failure, timed};
use super::{Act, Timed};
use crate::etcd::{EntryId, Node, WalId};
use crate::site::{Backup, Files, Prepared, Stage};
use crate::world::World;

/// The last revision in every snapshot that the operator imports. It is another cluster's, and beyond our own.
pub const IMPORTED_REVISION: i64 = 7_500_000_000;

/// Why a step cannot be done at all, or else its result.
type Unless<T> = Result<Result<T, String>, Setback>;

/// The three durable moves of an installation.
fn install(files: &mut Files, stamp: &Arc<Stamp>, moves: u8) {
    let Some(wal) = files.prepared().map(|prepared| prepared.wal) else { return };
    if wal.is_some() {
        files.set_data_aside();
    }
    if let (Stage::Ready(prepared), Some(_), 2..) = (&mut files.stage, wal, moves) {
        (files.wal, files.has_data) = (prepared.wal.take(), true);
    }
    if moves >= 3 {
        files.stamp = Some(stamp.clone());
    }
}

impl World<'_> {
    pub(super) fn survey(&mut self, node: Node) -> Timed<Survey> {
        if self.site.machines[node].mounted().is_none() {
            return (Ok(Survey::Nothing), 0);
        }
        let data = self.files(node, "survey the data").map(|files| (files.wal, files.has_data, files.unclean));
        timed(data.map(|data| match data {
            (Some(wal), _, unclean) => self.etcd.survey(wal, !unclean),
            (None, true, _) => Survey::Damage { cause: "there is no WAL".into() },
            (None, false, _) => Survey::Nothing,
        }))
    }

    pub(super) fn staged(&mut self, node: Node) -> Timed<StagedData> {
        if self.site.machines[node].mounted().is_none() {
            return (Ok(StagedData::Absent), 0);
        }
        timed(self.files(node, "read the staged data").map(|files| match &files.stage {
            Stage::Absent => StagedData::Absent,
            Stage::Partial => StagedData::Partial,
            Stage::Ready(prepared) => StagedData::Ready(prepared.note.clone().into()),
        }))
    }

    pub(super) fn recovery_step(&mut self, act: &Act, step: &RecoveryStep) -> Timed<Done> {
        let node = act.node;
        if self.site.machines[node].mounted() != act.mounted {
            return timed(Err(failure("work on the volume", "it was unmounted")));
        }
        let result = match step {
            RecoveryStep::Stage(staging) => self.stage(node, staging),
            RecoveryStep::BackUpVolume { identity, epoch, cluster_id, size, term, .. } => {
                self.stopped_data(node).and_then(|wal| {
                    let log = match wal {
                        Ok(wal) => self.etcd.wal(wal).last,
                        Err(why) => return Ok(Err(why)),
                    };
                    let backup = Backup {
                        point: BackupPoint {
                            epoch: epoch.clone(),
                            revision: self.etcd.logs[log].revision,
                            as_of: None,
                        },
                        log,
                        term: *term,
                        identity: identity.clone(),
                        cluster_id: *cluster_id,
                        size: *size,
                        saved: self.now(),
                        damaged: false,
                    };
                    self.tally.count("last backups");
                    let (uploaded, delay) = self.upload(node, backup);
                    uploaded.map(Ok).map_err(|fault| (fault, delay))
                })
            }
            RecoveryStep::Install(_) if self.site.machines[node].service().is_some() => {
                Err(failure("install the staged data", "etcd is running"))
            }
            RecoveryStep::Install(stamp) => {
                self.site.system(node).exit = None;
                return self.write(node, "install the staged data", |files| install(files, stamp, 3));
            }
            RecoveryStep::Discard => self.files(node, "discard").map(|files| files.stage = Stage::Absent).map(Ok),
        };
        timed(result.map(|done| done.map_or_else(Done::Damaged, |()| Done::Plain)))
    }

    /// What a step leaves behind whose agent dies.
    pub(super) fn recovery_step_halfway(&mut self, act: &Act, step: &RecoveryStep) {
        let (node, moves) = (act.node, self.rng.u8(1..=3));
        let machine = &self.site.machines[node];
        match step {
            _ if machine.mounted() != act.mounted => {}
            RecoveryStep::Stage(_) if moves < 3 => {
                self.tally.count("stagings cut short");
                drop(self.write(node, "stage", |files| files.stage = Stage::Partial));
            }
            RecoveryStep::Install(stamp) if moves < 3 && machine.service().is_none() => {
                self.judge_before(act);
                self.tally.count("installations cut short");
                self.tell_of(node, format_args!("the installation is cut short after {moves} of 3 moves"));
                drop(self.write(node, "install", |files| install(files, stamp, moves)));
            }
            _ => drop(self.execute(act)),
        }
    }

    fn stopped_data(&mut self, node: Node) -> Unless<WalId> {
        let wal = self.files(node, "read the data")?.wal;
        if self.site.machines[node].service().is_some() {
            self.fail(crate::Failure::Unsettled("a running member's files are copied".into()));
        }
        Ok(wal.filter(|wal| self.etcd.wal(*wal).damage.is_none()).ok_or("the volume's data is damaged".into()))
    }

    fn fetch_backup(&mut self, node: Node, point: &BackupPoint) -> Unless<EntryId> {
        let (found, delay) = self.call(node, Service::S3, "GetObject", |_, bucket| {
            Ok(bucket.backup_of(point).filter(|backup| !backup.damaged).map(|backup| backup.log))
        });
        Ok(found.map_err(|fault| (fault, delay))?.ok_or("the backup is damaged".into()))
    }

    fn source(&mut self, node: Node, from: &DataSource) -> Unless<Option<EntryId>> {
        let log = match from {
            DataSource::Import { .. } => {
                let (fetched, delay) = self.call(node, Service::S3, "GetObject", |_, _| Ok(Ok(None)));
                return fetched.map_err(|fault| (fault, delay));
            }
            DataSource::Backup(point) => self.fetch_backup(node, point)?,
            DataSource::Volume { unless_behind } => {
                match (self.stopped_data(node)?.map(|wal| self.etcd.wal(wal).last), unless_behind) {
                    (Ok(log), Some(point)) if self.etcd.logs[log].revision < point.revision => {
                        self.fetch_backup(node, point)?
                    }
                    (log, _) => log,
                }
            }
        };
        Ok(log.map(Some))
    }

    fn stage(&mut self, node: Node, staging: &Staging) -> Unless<()> {
        self.files(node, "stage")?.stage = Stage::Partial;
        if self.site.machines[node].mounted().is_some_and(|medium| self.site.media[medium].full) {
            return Ok(Err("the volume is full".into()));
        }
        self.find_binaries(node, &[staging.etcd, staging.source_etcd.unwrap_or(staging.etcd)])?;
        let source = match self.source(node, &staging.from)? {
            Ok(source) => source,
            Err(why) => {
                self.tally.count("sources refused");
                return Ok(Err(why));
            }
        };
        let peer_url = staging.host.peer_url(&self.site.config);
        let revision = source.map_or(IMPORTED_REVISION, |log| self.etcd.logs[log].revision);
        let first = staging.first_revision.unwrap_or(revision);
        let wal = self.etcd.found(&peer_url, staging.epoch.token.as_str(), first, staging.etcd);
        let note = Staged {
            format: Staged::FORMAT,
            staging: staging.clone(),
            cluster_id: self.etcd.wal(wal).cluster,
            member: self.etcd.wal(wal).member,
            revision,
            db_bytes: 1 << 20,
        };
        let prepared = Prepared { note, wal: Some(wal), source };
        self.judge.epochs.staged.push(prepared.clone());
        self.files(node, "stage")?.stage = Stage::Ready(prepared.into());
        Ok(Ok(()))
    }
}
