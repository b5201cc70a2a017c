//! How a restore or a recovery changes the record.

use berth_core::model::{BerthName, Staged, Stored};
use berth_core::record::{Advance, Change, Errand, Finished, Order, Phase, Record, Refusal, Request};

fn decode<T: Stored>(sample: &str) -> T {
    T::decode(sample.as_bytes()).expect("the sample")
}

fn sealing() -> Record {
    decode(super::RESTORING)
}

fn request() -> Request {
    sealing().request.expect("the sample has one")
}

fn preparing() -> Record {
    let mut request = request();
    if let Order::Recover(recovery) = &mut request.order {
        recovery.phase = Phase::Preparing;
    }
    Record { request: Some(request), ..sealing() }
}

fn advance(advance: Advance) -> Change {
    Change::Recovery { id: request().id, advance }
}

fn open(volume: &str, staged: Staged) -> Change {
    advance(Advance::Open {
        volume: volume.into(),
        zone: "eu-west-1a".into(),
        endpoint: "https://10.0.1.10:2379".to_owned(),
        staged: staged.into(),
        at: "2026-12-02T09:00:20Z".parse().expect("a time"),
    })
}

fn open_as_staged() -> Change {
    open("vol-0a11111111111111a", decode(super::STAGED))
}

fn cancel() -> Change {
    Change::Finish(Finished { id: request().id, failure: Some("cancelled".to_owned()) })
}

#[test]
fn one_write_opens_the_epoch_and_cannot_be_repeated() {
    let turn = decode::<Record>(super::RECORD).turn;
    let opened = Record { turn, ..sealing() }.apply(&open_as_staged()).unwrap();
    assert_eq!(opened, decode(super::RESTORED));
    assert_eq!(opened.apply(&open_as_staged()), Err(Refusal::NotRunning));
    assert_eq!(opened.apply(&cancel()), Err(Refusal::NotRunning));
}

#[test]
fn only_the_founder_opens_it_and_only_after_the_seal_and_with_this_requests_data() {
    assert_eq!(preparing().apply(&open_as_staged()), Err(Refusal::NotTheFounder));
    assert!(preparing().apply(&advance(Advance::Seal)).unwrap().apply(&open_as_staged()).is_ok());

    let taken_over = sealing().apply(&advance(Advance::Appoint("vol-0b22222222222222b".into()))).unwrap();
    assert_eq!(taken_over.apply(&open_as_staged()), Err(Refusal::NotTheFounder));

    let mut earlier: Staged = decode(super::STAGED);
    earlier.staging.epoch.token = "an earlier request".into();
    assert_eq!(sealing().apply(&open("vol-0a11111111111111a", earlier)), Err(Refusal::NotTheFounder));
}

#[test]
fn a_founder_on_a_new_volume_retires_the_berths_old_one() {
    let record = sealing().apply(&advance(Advance::Appoint("vol-new".into()))).unwrap();
    let record = record.apply(&open("vol-new", decode(super::STAGED))).unwrap();
    assert_eq!(record.volume_of(BerthName::FIRST), Some(&"vol-new".into()));
    assert!(record.has_retired(&"vol-0a11111111111111a".into()));
}

#[test]
fn a_cancelled_restore_leaves_the_epoch_and_asks_for_a_snapshot_if_it_had_sealed() {
    let cancelled = sealing().apply(&cancel()).unwrap();
    assert_eq!((&cancelled.epoch, &cancelled.berths), (&sealing().epoch, &sealing().berths));
    assert_eq!(cancelled.failed_recovery.as_ref().map(|it| &it.id), Some(&request().id));
    assert_eq!(cancelled.apply(&open_as_staged()), Err(Refusal::NotRunning));
    assert!(cancelled.open_ask(Errand::Snapshot).is_some());
    assert!(preparing().apply(&cancel()).unwrap().open_ask(Errand::Snapshot).is_none());
}

#[test]
fn a_recovery_takes_the_place_of_any_known_request_but_another_recovery() {
    let rolling: Record = decode(super::RECORD);
    let displaced = rolling.apply(&Change::File(request())).unwrap().last_request.unwrap();
    assert_eq!(displaced.id, rolling.request.as_ref().unwrap().id);
    assert!(displaced.failure.is_some());

    assert!(matches!(sealing().apply(&Change::File(request())), Err(Refusal::Busy(_))));
    let later = Request { order: Order::Other("defragment".into()), ..request() };
    assert!(matches!(
        Record { request: Some(later), ..rolling }.apply(&Change::File(request())),
        Err(Refusal::Busy(_))
    ));
}
