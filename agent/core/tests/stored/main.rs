//! What users have stored opens, whole, in every later release. Never edit a sample: add one for each new format.

mod backups;
mod changes;
mod recovery;
mod versions;

use berth_core::model::{BadDocument, Notes, Report, Staged, Stamp, Stored};
use berth_core::record::{Change, Order, Purpose, Record};
use serde_json::{Value, json};

const RECORD: &str = include_str!("samples/record-v1.json");
const STAMP: &str = include_str!("samples/stamp-v1.json");
const SEALED_STAMP: &str = include_str!("samples/stamp-v2.json");
const STAGED: &str = include_str!("samples/staged-v1.json");
const RESTORING: &str = include_str!("samples/record-v1-restoring.json");
const RESTORED: &str = include_str!("samples/record-v1-restored.json");

fn value(bytes: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(bytes.as_ref()).expect("JSON")
}

fn decode<T: Stored>(document: &Value) -> Result<T, BadDocument> {
    T::decode(document.to_string().as_bytes())
}

/// Later releases may add fields, and may lose none.
fn assert_holds(written: &Value, sample: &Value, path: &str) {
    match sample {
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            assert_holds(
                written.get(key).unwrap_or_else(|| panic!("{path}.{key} is lost")),
                field,
                &format!("{path}.{key}"),
            );
        }),
        _ => assert_eq!(written, sample, "{path}"),
    }
}

fn assert_opens_whole<T: Stored>(sample: &str) {
    let opened = T::decode(sample.as_bytes()).expect("a released format");
    assert_holds(&value(opened.encode()), &value(sample), T::WHAT);
}

#[test]
fn every_released_format_opens_whole() {
    assert_opens_whole::<Record>(RECORD);
    assert_opens_whole::<Stamp>(STAMP);
    assert_opens_whole::<Notes>(include_str!("samples/notes-v1.json"));
    assert_opens_whole::<Report>(include_str!("samples/report-v1.json"));
    assert_opens_whole::<Stamp>(SEALED_STAMP);
    assert_opens_whole::<Staged>(STAGED);
    assert_opens_whole::<Record>(RESTORING);
    assert_opens_whole::<Record>(RESTORED);
    assert_opens_whole::<Report>(include_str!("samples/report-v1-sealed.json"));
    assert_opens_whole::<Report>(include_str!("samples/report-v1-on-call.json"));
}

#[test]
fn only_a_sealed_stamp_has_the_later_format() {
    let (plain, sealed) = (Stamp::decode(STAMP.as_bytes()).unwrap(), Stamp::decode(SEALED_STAMP.as_bytes()).unwrap());
    assert_eq!(value(plain.with_seal(sealed.seal.clone()).encode()), value(SEALED_STAMP));
    assert_eq!(value(sealed.with_seal(None).encode()), value(STAMP));
}

#[test]
fn every_released_recovery_is_understood() {
    let sample = include_str!("samples/recoveries-v1.json");
    let orders: Vec<Order> = serde_json::from_str(sample).unwrap();
    assert!(matches!(orders[..], [Order::Recover(_), Order::Recover(_)]), "{orders:?}");
    assert_eq!(serde_json::to_value(orders).unwrap(), value(sample));
    let record = Record::decode(RESTORING.as_bytes()).unwrap();
    assert!(record.sealing().is_some() && record.wiring.is_some() && record.unknown.is_empty());
}

#[test]
fn every_released_order_is_understood() {
    let orders: Vec<Order> = serde_json::from_str(include_str!("samples/orders-v1.json")).unwrap();
    assert_eq!(orders.len(), 5);
    assert!(!orders.iter().any(|order| matches!(order, Order::Other(_))), "{orders:?}");
    let record = Record::decode(RECORD.as_bytes()).unwrap();
    assert!(matches!(record.request.unwrap().order, Order::Roll { .. }));
    assert_eq!(record.turn.unwrap().purpose, Purpose::Leave);
}

#[test]
fn a_change_keeps_what_a_later_release_wrote() {
    let mut later = value(RECORD);
    later["backups"] = json!({ "proven": 7 });
    later["berths"]["etcd-0"]["etcd"] = json!("3.6.11");
    later["turn"]["purpose"] = json!("defragment");
    later["turn"]["attempt"] = json!(2);
    later["request"]["order"] = json!({ "kind": "restore", "to_revision": 12 });
    later["request"]["phase"] = json!("sealing");

    let changed = decode::<Record>(&later).unwrap().apply(&Change::Resume).unwrap();

    (later["serial"], later["pause"]) = (json!(42), Value::Null);
    assert_holds(&value(changed.encode()), &later, "record");
}

#[test]
fn a_newer_format_is_refused_whatever_its_shape() {
    let refusal = decode::<Stamp>(&json!({ "format": 3, "cluster": ["anything"] })).unwrap_err();
    assert_eq!(refusal.to_string(), "the stamp has format 3, and this release reads up to 2; run a newer Berth");
}

#[test]
fn no_part_of_a_document_passes_for_the_whole() {
    let whole = STAMP.trim_end();
    for length in 0..whole.len() {
        assert!(matches!(Stamp::decode(&whole.as_bytes()[..length]), Err(BadDocument::Malformed { .. })), "{length}");
    }
    assert_eq!(Stamp::decode(&vec![b' '; Stamp::MAX_BYTES + 1]), Err(BadDocument::TooLarge { what: "stamp" }));
}
