//! What the record and the reports say of the backups.

use berth_core::model::{Report, Stored, WriterReport};
use berth_core::record::{Answer, Ask, Change, Errand, Record, Refusal};
use jiff::Timestamp;

use super::assert_opens_whole;

const ASKS: &str = include_str!("samples/record-v1-asks.json");
const REPORT: &str = include_str!("samples/report-v1-backups.json");

#[test]
fn the_samples_open_whole() {
    assert_opens_whole::<Record>(ASKS);
    assert_opens_whole::<Report>(REPORT);
}

#[test]
fn only_the_latest_ask_is_answered_and_only_once_even_under_a_request() {
    let record = Record::decode(ASKS.as_bytes()).unwrap();
    assert!(record.request.is_some() && record.open_ask(Errand::Snapshot).is_none());
    let asked = record.apply(&Change::Ask(Errand::Snapshot, Ask::new("later".into(), "me", Timestamp::MIN))).unwrap();
    let answer = |errand, id: &str| Change::Answer(errand, id.into(), Answer::Done { revision: 9 });
    assert_eq!(asked.apply(&answer(Errand::Snapshot, "first")), Err(Refusal::NotRunning));
    assert_eq!(asked.apply(&answer(Errand::Proof, "later")), Err(Refusal::NotRunning));

    let answered = asked.apply(&answer(Errand::Snapshot, "later")).unwrap();
    assert_eq!(answered.ask(Errand::Snapshot).unwrap().answer, Some(Answer::Done { revision: 9 }));
    assert_eq!(answered.apply(&answer(Errand::Snapshot, "later")), Err(Refusal::NotRunning));
}

#[test]
fn a_segment_is_no_reason_to_write_a_report_and_an_end_of_trouble_is() {
    let report = Report::decode(REPORT.as_bytes()).unwrap();
    let is_news = |change: fn(&mut WriterReport)| {
        let mut next = report.clone();
        change(next.backup.as_mut().unwrap().writer.as_mut().unwrap());
        !next.says_the_same_as(&report)
    };
    assert!(!is_news(|writer| (writer.saved_revision, writer.complete_until) = (Some(99), Some(Timestamp::MAX))));
    assert!(is_news(|writer| writer.copy.as_mut().unwrap().trouble = None));
    assert!(is_news(|writer| writer.last_snapshot = None));
}
