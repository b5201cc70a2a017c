//! Keeps the second bucket up to date. The other tasks only leave word here, so it never holds them up.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_backup::{SegmentName, retention};
use jiff::Timestamp;
use tokio::sync::{Notify, mpsc};

use super::ledger::{Ledger, Part};
use super::tenure::Tenure;
use crate::backups::{Listing, Mirror};

/// With more waiting, a listing finds them.
const SEGMENTS_WAITING_MAX: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Copy {
    mirror: Mirror,
    fresh: mpsc::Sender<(SegmentName, u64)>,
    offered: tokio::sync::Mutex<mpsc::Receiver<(SegmentName, u64)>>,
    is_behind: Notify,
    /// The first bucket as it was just pruned, and by which policy.
    to_prune: Mutex<Option<(Listing, retention::Policy)>>,
}

impl Copy {
    pub fn new(mirror: Mirror) -> Self {
        let (fresh, offered) = mpsc::channel(SEGMENTS_WAITING_MAX);
        Self { mirror, fresh, offered: offered.into(), is_behind: Notify::new(), to_prune: Mutex::default() }
    }

    pub fn offer(&self, segment: SegmentName, size: u64) {
        if self.fresh.try_send((segment, size)).is_err() {
            self.wake();
        }
    }

    pub fn wake(&self) {
        self.is_behind.notify_one();
    }

    pub fn prune(&self, first: Listing, policy: retention::Policy) {
        *self.to_prune.lock().unwrap_or_else(PoisonError::into_inner) = Some((first, policy));
        self.wake();
    }

    /// Apart from `catch_up`, so that new segments do not wait for a large snapshot.
    async fn follow(&self, tenure: &Tenure) {
        let mut offered = self.offered.lock().await;
        while let Some((segment, size)) = offered.recv().await {
            match self.mirror.follow(segment, size).await {
                Ok(true) => self.tell(tenure),
                Ok(false) | Err(_) => self.wake(),
            }
        }
    }

    async fn catch_up(&self, tenure: &Tenure) {
        let (mut tries, mut prunings) =
            (tenure.tries(Part::Copy, LONGEST_PAUSE), tenure.tries(Part::CopyUpkeep, LONGEST_PAUSE));
        loop {
            while tries.judge(self.mirror.catch_up().await).await.is_none() {}
            self.tell(tenure);
            let to_prune = self.to_prune.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some((first, policy)) = to_prune {
                prunings.judge(self.mirror.prune(&first, &policy, Timestamp::now()).await).await;
            }
            self.is_behind.notified().await;
        }
    }

    fn tell(&self, tenure: &Tenure) {
        let revision = self.mirror.revision();
        tenure.note(|ledger| ledger.copied = revision);
    }
}

pub async fn run(tenure: Arc<Tenure>) {
    let Some(copy) = &tenure.copy else { return std::future::pending().await };
    tenure.until(Ledger::has_begun).await;
    tokio::join!(copy.follow(&tenure), copy.catch_up(&tenure));
}
