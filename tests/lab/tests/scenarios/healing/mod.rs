//! What nobody planned: dead holders, lost data, lost zones, and certificates that run out.

mod bucket;
mod certificates;
mod damage;
mod fencing;
mod own_certificates;
mod volumes;
mod zones;

use berth_lab::harness::*;

use crate::checks::*;

fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "1s")
}

/// Waits until the berth has another member than before, and asserts that it came in as a learner and alone.
#[track_caller]
fn wait_rebuilt(lab: &Lab, old: &BerthStatus) -> BerthStatus {
    let status = lab.wait_status(&format!("a healthy cluster with a new member at {}", old.name), |status| {
        status.is_healthy() && status.berth(&old.name).member_id != old.member_id
    });
    let new = status.berth(&old.name).clone();
    // The journal may trail the status.
    let promotion = lab.wait_for_log(new.instance(), &format!("promote member {}", new.member_id.as_ref().unwrap()));
    let starts = said(lab, new.instance(), "start etcd");
    let last_start = starts.iter().rfind(|start| start.time < promotion.time).unwrap();
    assert!(last_start.message.contains("as a new learner"), "{last_start}");
    assert_eq!(status.json["voters"], 3);
    new
}

/// Ends the berth's instance, works on its volume while nobody has it, and lets a successor start.
#[track_caller]
fn between_holders(lab: &Lab, berth: &str, end: FaultKind, work: impl FnOnce()) {
    lab.suspend_launches(None);
    lab.fault(end, &[berth]);
    lab.wait_until("the volume to be free", || lab.holder(berth).is_none());
    work();
    lab.resume_launches(None);
}

#[track_caller]
fn volume(lab: &Lab, berth: &BerthStatus) -> VolumeView {
    lab.world().volumes.into_iter().find(|volume| Some(&volume.id) == berth.volume.as_ref()).unwrap()
}

/// Waits until the volume that the berth had is free and tagged as given up.
#[track_caller]
fn wait_retired(lab: &Lab, old: &BerthStatus) {
    lab.wait_until(&format!("{}'s old volume to be retired and free", old.name), || {
        let volume = volume(lab, old);
        volume.holder.is_none() && volume.tags["berth:state"] == "retired"
    });
}

/// How many data directories have been set aside on the host's volume.
#[track_caller]
fn set_aside(lab: &Lab, host: &str) -> usize {
    lab.on(host, &format!("shopt -s nullglob; printf '%s\\n' {VOLUME}/aside/*/member")).ok().lines().count()
}

/// The calls with which agents have had an instance terminated.
#[track_caller]
fn terminations(lab: &Lab) -> Vec<Call> {
    lab.calls().into_iter().filter(|call| call.instance.is_some() && call.action.starts_with("Terminate")).collect()
}

/// Asserts that all three members have the same keys and values. Equal cluster IDs would not show that.
#[track_caller]
fn assert_same_data(lab: &Lab) {
    let status = lab.wait_healthy();
    assert_eq!(status.berths.len(), 3);
    lab.assert_same_hashes(lab.state_at(status.leader().endpoint(), 0).revision);
}
