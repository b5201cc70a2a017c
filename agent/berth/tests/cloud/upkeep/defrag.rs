use berth_core::record::{Defrag, Errand, Order};

use super::*;

fn order(compact_to: Option<i64>, berths: &[u8]) -> Order {
    Order::Defrag(Defrag { compact_to, berths: berths.iter().copied().map(berth).collect() })
}

/// The alarm is raised, `used` MiB of the file are in use, and `live` would outlast a compaction.
fn full(used: u64, live: u64) -> impl Fn(u8, &mut Report) + Copy {
    move |number, report| {
        let upkeep = upkeep(report);
        (upkeep.no_space, upkeep.db_used_bytes) = (true, Some(used * MIB));
        if number == 1 {
            (upkeep.live_bytes, upkeep.live_revision) = (Some(live * MIB), Some(700));
        }
    }
}

#[tokio::test]
async fn the_leader_comes_last_and_the_sizes_are_those_reported_afterwards() {
    let fake = Fake::on(NEW).await;
    let shrunk = |_, report: &mut Report| {
        report.member.iter_mut().filter(|_| fake.record().last_request.is_some()).for_each(|it| it.db_bytes = 11 * MIB);
    };
    let (ran, request) = tokio::join!(fake.among_agents("defrag --yes", shrunk), fake.finish_request(None));
    assert_eq!(request.order, order(None, &[0, 2, 1]));
    ran.says(0, "etcd-0  from 60MiB to about 10MiB");
    ran.says(0, "etcd-1  was 60MiB, is 11MiB");

    fake.among_agents("defrag etcd-1 etcd-2 --yes --no-wait", |_, _| ()).await.says(0, "Filed");
    fake.berth("defrag etcd-1,etcd-2 --no-wait").await.says(0, "Already under way");
    fake.berth("defrag etcd-0 --yes").await.says(1, "berth request cancel");
    fake.berth("defrag --compact --confirm lab").await.says(1, "berth request cancel");
    assert_eq!(fake.record().request.unwrap().order, order(None, &[2, 1]));
}

#[tokio::test]
async fn nothing_is_filed_without_room_consent_or_every_member() {
    let fake = Fake::on(NEW).await;
    let before = fake.record();
    let cramped = |number, report: &mut Report| report.free_bytes = Some(if number == 2 { 9 * MIB } else { 1 << 30 });
    for (command, code, words) in [
        ("defrag --yes", 1, "etcd-2's volume has 9MiB free"),
        ("defrag etcd-0 --dry-run", 0, "dry run"),
        ("defrag etcd-0", 1, "pass --yes"),
        ("defrag etcd-0 --compact --yes", 1, "pass --confirm lab"),
        ("defrag etcd-5 --yes", 1, "not one of the cluster's berths"),
    ] {
        fake.among_agents(command, cramped).await.says(code, words);
    }
    let one_down = |number, report: &mut Report| _ = report.member.take_if(|_| number == 2);
    fake.among_agents("defrag --yes", one_down).await.says(1, "needs every member to serve");
    assert_eq!(fake.record(), before);
}

#[tokio::test]
async fn under_the_alarm_no_history_is_dropped_in_vain_or_unasked() {
    let fake = Fake::on(NEW).await;
    let before = fake.record();
    let ran = fake.among_agents("status", full(60, 5)).await;
    ran.says(3, "DEGRADED: writes are refused for want of space");
    ran.says(3, "`berth defrag` clears it");
    fake.berth("roll --dry-run").await.says(0, "dry run");

    let ran = fake.among_agents("defrag --yes", full(60, 5)).await;
    ran.says(1, "All HISTORY before revision 700 is DROPPED");
    ran.says(1, "--yes is not enough");
    for command in ["defrag --confirm lab", "defrag --compact --confirm lab"] {
        fake.among_agents(command, full(60, 59)).await.says(1, "berth deploy --cluster lab --set etcd.quota=128MiB");
    }
    fake.among_agents("defrag --yes", full(50, 5)).await.says(1, "--yes is not enough");
    let mostly_live = fake.among_agents("defrag --dry-run", full(50, 45)).await;
    mostly_live.says(0, "from 60MiB to about 50MiB");
    fake.among_agents("defrag etcd-0 --yes", full(10, 5)).await.says(1, "would raise the NOSPACE alarm again");
    assert_eq!(fake.record(), before);

    fake.among_agents("defrag --yes --no-wait", full(10, 5)).await.says(0, "Then the NOSPACE alarm is cleared");
    assert_eq!(fake.finish_request(None).await.order, order(None, &[0, 2, 1]));
}

#[tokio::test]
async fn a_compaction_waits_for_a_new_measure_and_for_a_snapshot() {
    let fake = Fake::on(NEW).await;
    let no_snapshot = fake.answer_ask(Errand::Snapshot, Answer::Failed { why: "the bucket is full".into() });
    let (ran, _) = tokio::join!(fake.among_agents("defrag --confirm lab", full(60, 5)), no_snapshot);
    ran.says(1, "no history is dropped");
    assert_eq!(fake.record().request, None);

    let looks = fake.count("ListObjectsV2");
    let agents = |number, report: &mut Report| match fake.record().last_request {
        // From before the last keys were deleted.
        None if fake.count("ListObjectsV2") < looks + 6 => {
            full(60, 59)(number, report);
            upkeep(report).live_revision = Some(650);
        }
        None => full(60, 5)(number, report),
        Some(_) => {}
    };
    let work = async {
        let then = fake.answer_ask(Errand::Snapshot, Answer::Done { revision: 700 }).await;
        (then.request, fake.finish_request(None).await.order)
    };
    let (ran, orders) = tokio::join!(fake.among_agents("defrag --confirm lab", agents), work);
    ran.says(0, "The NOSPACE alarm is cleared");
    assert_eq!(orders, (None, order(Some(700), &[0, 2, 1])));
}

#[tokio::test]
async fn after_a_raised_quota_the_alarm_is_cleared_even_on_full_volumes() {
    let fake = Fake::on(NEW).await;
    let raised = |number, report: &mut Report| {
        full(60, 59)(number, report);
        upkeep(report).quota = Some(128 * MIB);
        report.free_bytes = Some(MIB);
    };
    fake.among_agents("defrag --yes --no-wait", raised).await.says(0, "Filed");
    assert_eq!(fake.record().request.unwrap().order, order(None, &[]));
}
