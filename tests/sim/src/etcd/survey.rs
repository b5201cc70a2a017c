//! What a data directory's files say, with no etcd to ask.

use berth_core::model::{DataSurvey, LogEnd, Survey};

use super::{Etcd, WalId};

/// How many committed entries the database lacks, of an etcd that was not stopped in good order.
const UNFLUSHED: usize = 2;

impl Etcd {
    pub fn survey(&self, id: WalId, is_flushed: bool) -> Survey {
        let wal = self.wal(id);
        if let Some(damage) = wal.damage {
            return Survey::Damage { cause: format!("{damage:?}") };
        }
        let applied = self.logs.back_from(wal.committed).take(if is_flushed { 1 } else { 1 + UNFLUSHED }).last();
        let Some(applied) = applied.map(|entry| &self.logs[entry]) else { return Survey::Nothing };
        let last = &self.logs[wal.last];
        let known =
            self.logs.back_from(wal.last).take_while(|it| self.logs[*it].index >= self.logs[wal.committed].index);
        let mut voters: Vec<Vec<_>> = known.map(|entry| self.logs[entry].roster.voters().collect()).collect();
        voters.reverse();
        voters.dedup();
        Survey::Data(DataSurvey {
            cluster_id: wal.cluster,
            revision: applied.revision,
            term: last.term,
            log: LogEnd { index: last.index, unapplied: last.index - applied.index },
            voters,
            db_bytes: 1 << 20,
        })
    }
}
