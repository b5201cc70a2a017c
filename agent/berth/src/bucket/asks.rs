//! An agent's asks and answers in the record.

use std::sync::Arc;

use berth_core::model::{Fault, FaultKind, Token};
use berth_core::observe::BucketRecord;
use berth_core::record::{Answer, Ask, Change, Errand};
use berth_core::step::BucketStep;

use super::Bucket;

const ATTEMPTS: u32 = 5;

impl Bucket {
    /// Does nothing if the ask has been answered or replaced.
    pub async fn answer_ask(&self, errand: Errand, id: &Token, answer: Answer) -> Result<(), Fault> {
        self.change_if_it_applies(Change::Answer(errand, id.clone(), answer)).await
    }

    pub async fn ask_for_snapshot(&self, by: &str) -> Result<(), Fault> {
        let ask = Ask::new(format!("{:032x}", fastrand::u128(..)).into(), by, jiff::Timestamp::now());
        self.change_if_it_applies(Change::Ask(Errand::Snapshot, ask)).await
    }

    async fn change_if_it_applies(&self, change: Change) -> Result<(), Fault> {
        let mut attempt = 1;
        loop {
            let BucketRecord::Present { record, etag } = self.record().await? else { return Ok(()) };
            let Ok(next) = record.apply(&change) else { return Ok(()) };
            let step = BucketStep::ChangeRecord { change: change.clone(), next: Arc::new(next), expect: etag };
            match self.execute(step).await {
                Err(fault) if fault.kind == FaultKind::Conflict && attempt < ATTEMPTS => attempt += 1,
                outcome => return outcome.map(drop),
            }
        }
    }
}
