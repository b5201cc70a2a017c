//! The job beside the loop that streams the leader's revisions to the bucket.

use berth_cloud::Service;
use berth_core::model::{BackupPoint, Now};
use berth_core::observe::Backups;

use super::Timed;
use crate::clock::millis;
use crate::etcd::Node;
use crate::site::Backup;
use crate::world::{Event, World};

impl World<'_> {
    pub(super) fn list_backups(&mut self, node: Node) -> Timed<Backups> {
        self.call(node, Service::S3, "ListObjectsV2", |_, bucket| Ok(bucket.list_backups()))
    }

    /// An upload may land after its writer has died, or its epoch has ended.
    pub fn cut_segments(&mut self) {
        self.after(millis(self.site.config.backup.segment_interval), Event::CutSegments);
        for node in 0..self.daemons.len() {
            if let Some(backup) = self.segment(node) {
                let delay = self.lag();
                self.after(delay, Event::Upload(node, backup.into()));
            }
        }
    }

    fn segment(&mut self, node: Node) -> Option<Backup> {
        let (now, wall) = (self.now(), self.site.wall_clock(node));
        let wal = self.etcd.wal(self.etcd.on(node).filter(|process| process.current)?.wal);
        let daemon = self.daemons[node].as_mut().filter(|daemon| !daemon.paused)?;
        let steady = daemon.steady(now);
        let situation = daemon.agent.situation(Now { steady, wall });
        let serving = situation.serving.filter(|serving| serving.leads && serving.member == wal.member)?;
        let point = BackupPoint { epoch: serving.epoch, revision: self.etcd.logs[wal.committed].revision, as_of: None };
        let is_saved = |it: &Backup| self.etcd.logs.contains(wal.committed, it.log);
        (!self.site.bucket.backup_of(&point).is_some_and(is_saved)).then_some(Backup {
            point,
            log: wal.committed,
            term: wal.term,
            identity: serving.identity,
            cluster_id: serving.cluster_id,
            size: situation.record?.size,
            saved: now,
            damaged: false,
        })
    }

    pub fn upload(&mut self, node: Node, backup: Backup) -> Timed<()> {
        let saved = self.now();
        self.call(node, Service::S3, "PutObject", |_, bucket| {
            bucket.backups.push(Backup { saved, ..backup });
            Ok(())
        })
    }
}
