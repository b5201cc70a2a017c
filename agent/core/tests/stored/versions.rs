//! How upgrades, upkeep and an adoption are stored, and how they change the record.

use berth_core::etcd::EtcdVersion;
use berth_core::model::{Notes, Report, Staged, Stamp, Stored};
use berth_core::record::{Advance, Allowed, Answer, Change, Declined, Order, Record, Refusal, Rehearsal, Stage};
use berth_core::record::{VersionChange, Versions};
use jiff::Timestamp;
use serde_json::json;

use super::{assert_holds, assert_opens_whole, decode, value};

const UPGRADING: &str = include_str!("samples/record-v1-upgrading.json");
const ADOPTING: &str = include_str!("samples/record-v1-adopting.json");
const OLD: EtcdVersion = EtcdVersion::new(3, 4, 23);
const NEW: EtcdVersion = EtcdVersion::new(3, 5, 30);
const AT: Timestamp = Timestamp::UNIX_EPOCH;

fn soaking() -> Record {
    Record::decode(UPGRADING.as_bytes()).expect("the sample")
}

fn after(record: Record, changes: &[VersionChange]) -> Result<Versions, Refusal> {
    let changed = changes.iter().try_fold(record, |record, change| record.apply(&Change::Versions(change.clone())))?;
    Ok(changed.etcd.expect("versions"))
}

fn stage(versions: &Versions) -> Option<Stage> {
    versions.upgrade.as_ref().map(|upgrade| upgrade.stage.clone())
}

fn roll_back(to: EtcdVersion) -> VersionChange {
    VersionChange::RollBack { id: "r".into(), to, by: "somebody".to_owned(), at: AT }
}

fn allow(version: EtcdVersion) -> VersionChange {
    VersionChange::Allow(Allowed { version, without_rehearsal: false })
}

#[test]
fn every_released_form_opens_whole_and_is_understood() {
    assert_opens_whole::<Record>(UPGRADING);
    assert_opens_whole::<Record>(ADOPTING);
    assert_opens_whole::<Notes>(include_str!("samples/notes-v1-on-trial.json"));
    assert_opens_whole::<Report>(include_str!("samples/report-v1-upkeep.json"));
    for stamp in [include_str!("samples/stamp-v1-on-trial.json"), include_str!("samples/stamp-v1-gone-back.json")] {
        assert_opens_whole::<Stamp>(stamp);
        assert!(Stamp::decode(stamp.as_bytes()).unwrap().trial.is_some());
    }
    assert!(soaking().unknown.is_empty() && matches!(soaking().upgrade().unwrap().stage, Stage::Soaking { .. }));
    let orders: Vec<Order> = serde_json::from_str(include_str!("samples/orders-v1-upkeep.json")).unwrap();
    assert!(matches!(orders[..], [Order::Defrag(_), Order::DropOldMembers, Order::Recover(_)]), "{orders:?}");
    let stages: Vec<Stage> = serde_json::from_str(include_str!("samples/stages-v1.json")).unwrap();
    assert!(!stages.iter().any(|stage| matches!(stage, Stage::Other(_))), "{stages:?}");
}

#[test]
fn a_later_releases_stage_and_fields_are_kept_and_not_rolled_back() {
    let mut later = value(UPGRADING);
    later["etcd"]["canary"] = json!(true);
    later["etcd"]["upgrade"]["stage"] = json!({ "name": "migrating", "step": 2 });
    later["etcd"]["rehearsal"]["attempt"] = json!(3);
    let record: Record = decode(&later).unwrap();
    assert_holds(&value(record.apply(&Change::Resume).unwrap().encode())["etcd"], &later["etcd"], "etcd");
    assert!(matches!(after(record, &[roll_back(OLD)]), Err(Refusal::Busy(_))));
}

#[test]
fn the_data_needs_the_new_minor_only_from_the_last_member_on() {
    assert_eq!(soaking().etcd.unwrap().needed(), OLD);
    assert_eq!(after(soaking(), &[VersionChange::Enter(Stage::Crossing)]).unwrap().needed(), NEW);
    let done = after(soaking(), &[VersionChange::Settle(NEW)]).unwrap();
    assert_eq!((done.settled, done.previous, &done.upgrade), (NEW, Some(OLD), &None));
    assert_eq!(done.archives.keys().collect::<Vec<_>>(), [&OLD, &NEW]);
}

#[test]
fn a_failure_halts_the_upgrade_and_a_second_try_soaks_anew() {
    let rehearsal = Rehearsal::new("x".into(), NEW, true, "somebody", AT);
    let answer = Answer::Failed { why: "it crashed".to_owned() };
    let mut changes = vec![
        VersionChange::Hurry,
        VersionChange::Rehearse { rehearsal, archive: None },
        VersionChange::Rehearsed { id: "x".into(), answer, took_ms: None, at: AT },
    ];
    assert!(after(soaking(), &changes).unwrap().declined(NEW).is_some_and(|declined| declined.failed));
    changes.push(allow(NEW));
    let again = after(soaking(), &changes).unwrap();
    assert_eq!((again.declined(NEW), stage(&again)), (None, Some(Stage::Rolling)));
    assert!(!again.upgrade.unwrap().hurried);
}

#[test]
fn a_rollback_takes_the_way_that_the_versions_allow() {
    let by_a_roll = Some(Stage::GoingBack { downgraded: false });
    let before_the_point = after(soaking(), &[roll_back(OLD)]).unwrap();
    assert_eq!((stage(&before_the_point), before_the_point.settled), (by_a_roll.clone(), OLD));
    assert!(before_the_point.declined(NEW).is_some());
    assert!(matches!(after(soaking(), &[roll_back(OLD), allow(NEW)]), Err(Refusal::Busy(_))));

    let settled = |version| VersionChange::Settle(version);
    assert_eq!(after(soaking(), &[settled(NEW), roll_back(OLD)]), Err(Refusal::NeedsSwitch(OLD)));
    let patch = EtcdVersion::new(3, 5, 28);
    let to_a_patch = after(soaking(), &[settled(NEW), roll_back(patch)]).unwrap();
    assert_eq!((stage(&to_a_patch), to_a_patch.settled), (by_a_roll, patch));

    let next = EtcdVersion::new(3, 6, 11);
    let mut changes = vec![settled(NEW), settled(next), roll_back(NEW)];
    let asked = after(soaking(), &changes).unwrap();
    assert_eq!((stage(&asked), asked.needed()), (Some(Stage::Downgrading), next));
    changes.push(VersionChange::Enter(Stage::GoingBack { downgraded: true }));
    assert_eq!(after(soaking(), &changes).unwrap().needed(), NEW);
}

#[test]
fn an_epoch_on_the_old_minor_is_not_upgraded_again_unasked() {
    let mut staged = Staged::decode(super::STAGED.as_bytes()).unwrap();
    (staged.staging.etcd, staged.staging.first_revision) = (OLD, None);
    let etcd = after(soaking(), &[VersionChange::Settle(NEW)]).ok();
    let sealing = Record { etcd, ..Record::decode(super::RESTORING.as_bytes()).unwrap() };
    let (volume, zone, revision) = ("vol-0a11111111111111a".into(), "eu-west-1a".into(), staged.revision);
    let advance = Advance::Open { volume, zone, endpoint: String::new(), staged: staged.into(), at: AT };
    let opened = sealing.apply(&Change::Recovery { id: sealing.request.clone().unwrap().id, advance }).unwrap();
    let versions = opened.etcd.unwrap();
    assert_eq!((versions.settled, versions.previous), (OLD, None));
    assert!(versions.declined(NEW).is_some());
    assert_eq!(opened.origin.unwrap().first_revision, revision);
}

#[test]
fn the_declined_versions_stay_few() {
    let decline = |patch| Declined { version: EtcdVersion::new(3, 5, patch), why: String::new(), failed: true };
    let changes: Vec<_> = (100..200).map(decline).map(VersionChange::Decline).collect();
    assert_eq!(after(soaking(), &changes).unwrap().declined, (196..200).map(decline).collect::<Vec<_>>());
}

#[test]
fn no_epoch_opens_beside_another_tools_members() {
    let restore = Change::File(Record::decode(super::RESTORING.as_bytes()).unwrap().request.unwrap());
    let adopting = Record::decode(ADOPTING.as_bytes()).unwrap();
    assert_eq!(adopting.apply(&restore), Err(Refusal::Adopting));
    assert!(adopting.apply(&Change::EndAdoption).unwrap().apply(&restore).is_ok());
}
