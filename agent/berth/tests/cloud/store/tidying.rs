//! Merging and pruning, against a bucket that fails and holds other things.

use std::time::Duration;

use berth_backup::{merge, retention};
use berth_core::model::Stored;
use berth_core::record::{Change, Order, Request};

use super::*;

pub const BRIEF: retention::Policy =
    retention::Policy { window: Duration::from_secs(5), hourly: 0, daily: 0, weekly: 0 };

impl Rig {
    /// Returns what it found damaged.
    pub async fn tidy(&self, policy: &retention::Policy) -> Result<Vec<Name>, StoreError> {
        let (mut listing, mut damaged, now) = (self.store.listing().await?, Vec::new(), at(9999));
        self.store.merge(&mut listing, &mut damaged, &merge::Policy::default(), now).await?;
        self.store.prune(&mut listing, &damaged, policy, now).await?;
        Ok(damaged.into_iter().map(|damage| damage.name).collect())
    }
}

#[tokio::test]
async fn every_second_stays_restorable_wherever_a_merge_fails() {
    let rig = Rig::new().await;
    rig.chain(5).await;
    rig.log(8..=13).await;
    for action in ["GetObject", "PutObject", "DeleteObject"] {
        rig.fake.fail(Service::S3, action, Failure::ReplyLost, 99);
        rig.tidy(&retention::Policy::default()).await.unwrap_err();
        rig.fake.cloud().heal();
        assert_eq!(rig.reaches(&rig.store, Wanted::Time(at(23))).await, 23);
    }
    rig.tidy(&retention::Policy::default()).await.unwrap();
    assert_eq!(rig.store.catalog().await.unwrap().segments().count(), 1);
    assert_eq!(rig.reaches(&rig.store, Wanted::Newest).await, 50);
}

#[tokio::test]
async fn a_damaged_segment_is_named_and_nothing_around_it_is_lost() {
    let rig = Rig::new().await;
    let (_, segments) = rig.chain(3).await;
    rig.flip_a_byte(&segments[1]);
    let before = rig.names_in(NAME);
    assert_eq!(rig.tidy(&retention::Policy::default()).await.unwrap(), [segments[1].clone()]);
    assert_eq!(rig.names_in(NAME), before);
}

#[tokio::test]
async fn pruning_takes_what_is_old_and_only_what_berth_wrote() {
    let rig = Rig::new().await;
    rig.chain(2).await;
    let foreign = [format!("{}/log/notes.seg", epoch()), "mine.db".to_owned()];
    foreign.iter().for_each(|name| rig.fake.put(&format!("lab/backups/{name}"), vec![1]));
    let snapshot = rig.snapshot(20).await;
    let segment = rig.log(21..=400).await;
    rig.tidy(&BRIEF).await.unwrap();
    let kept = [segment.to_string(), foreign[0].clone(), snapshot.to_string(), snapshot.manifest().to_string()];
    assert_eq!(rig.names_in(NAME), [&kept[..], &foreign[1..]].concat());
}

#[tokio::test]
async fn only_the_records_epoch_may_prune_and_not_under_a_request() {
    let (rig, record) = (Rig::new().await, founded());
    rig.chain(1).await;
    let may = async || {
        rig.store.may_prune(&rig.store.listing().await.unwrap(), &record.identity, &record.epoch).await.unwrap()
    };
    assert!(may().await);
    let (mut restored, mut refounded) = ((*record).clone(), (*record).clone());
    (restored.epoch.number, refounded.identity) = (2, "another".into());
    let order = Order::Roll { instances: Vec::new() };
    let request = Request { id: "id".into(), by: "me".into(), at: at(0), order, unknown: Default::default() };
    for other in [restored.encode(), refounded.encode(), record.apply(&Change::File(request)).unwrap().encode(), vec![]]
    {
        rig.fake.put("lab/record.json", other);
        assert!(!may().await);
    }

    // An old version of the record has been put back.
    rig.fake.put("lab/record.json", record.encode());
    let later = SnapshotName::new(backup_epoch(&restored.epoch), 1000, 1000, at(50));
    rig.store.save_file(&rig.file(&sample(0)), later, origin()).await.unwrap();
    assert!(!may().await);
}
