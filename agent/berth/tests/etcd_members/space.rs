//! The steps that give a full database its space back.

use berth_core::etcd::EtcdVersion;
use berth_core::step::{Done, EtcdStep};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, Txn, TxnOp};

use crate::rig::{Rig, eventually, with_etcd};
use crate::{BOTH, NEWEST};

async fn sole_member(rig: Rig, flags: &[&str]) -> (Rig, Client) {
    let mut rig = rig.without_tls();
    rig.start(1, &[1], flags);
    rig.serving(None).await;
    (rig, Client::connect(["127.0.0.1:2379"], None).await.unwrap())
}

async fn step(rig: &Rig, step: EtcdStep) -> Done {
    rig.members.execute(step).await.unwrap()
}

async fn put_many(client: &mut Client, prefix: &str, count: usize, size: usize) {
    let puts = Vec::from_iter((0..count).map(|key| TxnOp::put(format!("{prefix}{key:06}"), vec![7; size], None)));
    for batch in puts.chunks(((1 << 20) / size).clamp(1, 128)) {
        client.txn(Txn::new().and_then(batch)).await.unwrap();
    }
}

#[test]
fn compacting_defragmenting_and_disarming_end_no_space_and_none_minds_being_repeated() {
    with_etcd(BOTH, async |rig| {
        let (rig, mut client) = sole_member(rig, &["--quota-backend-bytes=4000000"]).await;
        assert!(!rig.serving(None).await.no_space);
        while client.put("key", vec![7; 100_000], None).await.is_ok() {}
        let full = eventually("the alarm", async || Some(rig.serving(None).await).filter(|it| it.no_space)).await;
        assert!(full.db_used_bytes > 2_000_000 && full.storage.is_none(), "{full:?}");
        // As a member that has left since would have.
        let mut gone = AlarmOptions::new();
        gone.with_member(1);
        client.alarm(AlarmAction::Activate, AlarmType::Nospace, Some(gone)).await.unwrap();

        let compact = EtcdStep::Compact { revision: full.revision };
        assert_eq!(step(&rig, compact.clone()).await, Done::Plain);
        assert_eq!(step(&rig, compact).await, Done::NothingToDo);
        assert_eq!(step(&rig, EtcdStep::Defragment { request: None }).await, Done::Plain);
        let small = rig.serving(None).await;
        assert!(small.db_bytes < 500_000 && small.no_space, "{small:?}");

        let disarm = EtcdStep::Disarm { request: "request".into() };
        assert_eq!(step(&rig, disarm.clone()).await, Done::Plain);
        assert_eq!(step(&rig, disarm).await, Done::NothingToDo);
        assert!(!rig.serving(None).await.no_space);
        client.put("key", "small", None).await.unwrap();

        let downgrade = EtcdStep::Downgrade { upgrade: "upgrade".into(), to: EtcdVersion::new(3, 4, 23) };
        assert!(matches!(step(&rig, downgrade).await, Done::Damaged(why) if why.contains("cannot downgrade")));
    });
}

#[test]
fn the_measure_is_within_a_tenth_of_what_defragmenting_leaves() {
    with_etcd(NEWEST, async |rig| {
        let (rig, mut client) = sole_member(rig, &[]).await;
        // The last are too large for the page that the small keys before them have led up to.
        for (prefix, count, size) in [("a", 500, 2500), ("b", 6000, 20), ("c", 20, 1 << 20)] {
            put_many(&mut client, prefix, count, size).await;
            put_many(&mut client, prefix, count / 10, size).await;
            let revision = rig.serving(None).await.revision;
            let Done::Measured(measured) = step(&rig, EtcdStep::Measure { revision }).await else { panic!() };
            step(&rig, EtcdStep::Compact { revision }).await;
            step(&rig, EtcdStep::Defragment { request: None }).await;
            let left = rig.serving(None).await.db_bytes;
            println!("measured {measured}, left {left}");
            assert!(measured.abs_diff(left) < left / 10);
        }
    });
}
