//! Blank volumes never make a second cluster.

use berth_lab::harness::*;
use serde_json::{Value, json};

use crate::checks::*;

const SWAPPED: [(&str, &str); 2] = [("etcd-0", "a"), ("etcd-1", "b")];

/// A cluster with no instance left, whose first two volumes have been swapped for blank ones.
struct Swapped {
    lab: Lab,
    writer: Writer,
    before: Status,
    blanks: [String; 2],
    third_hash: String,
}

impl Swapped {
    fn new() -> Self {
        let lab = Setup::new().up();
        let (writer, before) = (lab.writer(), lab.wait_healthy());
        writer.wait_for_more(20);
        // A power loss takes with it what the journal has yet to write.
        wait_said(&lab, "to found the cluster");
        power_off_unreplaced(&lab, &BERTHS);
        let blanks = SWAPPED.map(|(berth, zone)| {
            tag_as(&lab, &lab.volume_of(berth).unwrap(), None);
            lab.create_volume(zone, berth_tags(berth))
        });
        Self { third_hash: lab.hash_volume("etcd-2"), lab, writer, before, blanks }
    }

    /// Boots the pair, and returns the reasons that status gives for them.
    fn boot_the_pair(&self, code: &str) -> [String; 2] {
        let lab = &self.lab;
        SWAPPED.iter().for_each(|(berth, _)| lab.resume_launches(Some(berth)));
        let holders = SWAPPED.map(|(berth, _)| lab.wait_for("a holder", || lab.holder(berth)));
        let reasons = holders.each_ref().map(|holder| wait_for_reason(lab, holder, code));
        lab.holds_for(A_WHILE * 2, "neither starts etcd", || {
            holders.iter().all(|holder| said(lab, holder, "start etcd").is_empty())
        });
        assert!(!lab.status().is_healthy());
        assert!(lab.berth(&["status"]).failed().contains(&reasons[0][..24]));
        assert_eq!(lab.hash_volume("etcd-2"), self.third_hash);
        reasons
    }

    /// The old volumes bring the old cluster back.
    fn swap_back(self) {
        let lab = &self.lab;
        power_off_unreplaced(lab, &SWAPPED.map(|(berth, _)| berth));
        for ((berth, _), blank) in SWAPPED.iter().zip(&self.blanks) {
            tag_as(lab, blank, None);
            tag_as(lab, self.before.berth(berth).volume.as_deref().unwrap(), Some(berth));
        }
        lab.resume_launches(None);
        assert_back_whole(lab, &self.before);
        assert_eq!(said_anywhere(lab, "to found the cluster").len(), 1);
        self.writer.finish();
    }
}

#[test]
fn two_blank_volumes_wait_for_a_quorum() {
    let swapped = Swapped::new();
    let record = swapped.lab.object("lab/record.json");
    for reason in swapped.boot_the_pair("no_quorum") {
        assert!(reason.contains("nothing is changed until enough members are back"), "{reason}");
    }
    assert_eq!(swapped.lab.object("lab/record.json"), record);
    swapped.swap_back();
}

#[test]
fn they_found_nothing_even_when_the_bucket_has_been_emptied() {
    let swapped = Swapped::new();
    empty_the_bucket(&swapped.lab);
    let third = swapped.lab.volume_of("etcd-2").unwrap();
    for reason in swapped.boot_the_pair("record_missing") {
        assert!(reason.contains(&third) && reason.contains("no new cluster is founded"), "{reason}");
    }
    assert_eq!(swapped.lab.object("lab/record.json"), None);
    swapped.swap_back();
}

#[test]
fn a_blank_volume_in_a_live_cluster_replaces_its_berths_member() {
    let lab = Setup::new().pool().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let (old, etcd) = (before.berth("etcd-0"), etcd_pids(&lab, &BERTHS[1..]));
    power_off_unreplaced(&lab, &["etcd-0"]);
    tag_as(&lab, old.volume.as_deref().unwrap(), None);
    let blank = lab.create_volume("a", berth_tags("etcd-0"));
    lab.resume_launches(None);

    let new = lab.wait_replaced(old);
    assert_eq!((new.volume.as_ref(), &new.endpoint), (Some(&blank), &old.endpoint));
    assert_ne!(new.member_id, old.member_id);
    lab.wait_for_log(new.instance(), "as a new learner");
    assert_eq!(lab.etcdctl(&["member", "list"]).ok().lines().count(), 3);
    assert_eq!(etcd_pids(&lab, &BERTHS[1..]), etcd);
    writer.finish();
}

#[test]
fn a_record_from_the_time_of_the_founding_is_not_taken_over() {
    let lab = Setup::new().set("healing.learner_timeout", "10s").set("healing.report_interval", "1s").up();
    let (writer, before, others) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&BERTHS[..2]));
    let mut record: Value = serde_json::from_str(&lab.object("lab/record.json").unwrap()).unwrap();
    record["life"] = json!({ "state": "founding", "berth": "etcd-0", "volume": before.berth("etcd-0").volume });
    (record["berths"], record["serial"]) = (json!({}), json!(1));
    lab.order(Order::PutObject("lab/record.json".into(), Some(record.to_string())));
    lab.fault(FaultKind::LoseVolume, &["etcd-2"]);
    let reason = wait_for_reason(&lab, before.berth("etcd-2").instance(), "record_outdated");
    assert!(reason.contains("delete record.json"), "{reason}");

    lab.order(Order::PutObject("lab/record.json".into(), None));
    lab.wait_status("a third voter", |status| status.is_healthy() && status.json["voters"] == 3);
    assert_eq!(said_anywhere(&lab, "to found the cluster").len(), 1);
    lab.assert_untouched(&others);
    writer.finish();
}
