//! Changes that are planned: the turn and the pause, replacing instances, and scaling.

mod pause;
mod replacement;
mod roll;
mod scale;
mod stack;
mod strain;
pub mod witness;

use std::time::Duration;

use berth_lab::harness::*;
use serde_json::Value;

/// How long something must not happen. It spans several rounds of every look that could lead to it.
const A_WHILE: Duration = Duration::from_secs(4);

fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "1s").set("healing.size_steady_for", "1s")
}

fn record(lab: &Lab) -> Value {
    serde_json::from_str(&lab.object("lab/record.json").unwrap()).unwrap()
}

fn group_of(lab: &Lab, instance: &str) -> String {
    lab.instance(instance).group.unwrap()
}

#[track_caller]
pub fn tag_size(lab: &Lab, group: &str, size: &str) {
    let tag = [
        ("Tags.member.1.ResourceId", group),
        ("Tags.member.1.Key", "berth:size"),
        ("Tags.member.1.Value", size),
        ("Tags.member.1.PropagateAtLaunch", "false"),
    ];
    lab.aws("autoscaling", "CreateOrUpdateTags", &tag);
}

/// Through Auto Scaling, so that the termination hooks run.
fn terminate<'a>(lab: &Lab, berths: impl IntoIterator<Item = &'a BerthStatus>) {
    lab.order(Order::TerminateInGroup(berths.into_iter().map(|berth| berth.instance().into()).collect()));
}

fn still_holds(lab: &Lab, berth: &BerthStatus) -> bool {
    lab.holder(&berth.name) == berth.instance
}

/// Whether the berth's wait, or one of its notices, has this code.
pub fn shows(status: &Status, berth: &str, code: &str) -> bool {
    let mut rows = status.json["berths"].as_array().into_iter().flatten();
    rows.find(|row| row["name"] == berth).is_some_and(|row| {
        row["waiting_code"] == code || row["notices"].as_array().unwrap().iter().any(|notice| notice["code"] == code)
    })
}

#[track_caller]
fn wait_for_reason(lab: &Lab, berth: &str, code: &str) -> Status {
    lab.wait_status(&format!("{berth} to wait with the code {code}"), |status| shows(status, berth, code))
}

/// Waits for an instance, other than the holder, that was launched for the berth and is not on its way out.
#[track_caller]
fn wait_for_successor(lab: &Lab, berth: &BerthStatus) -> InstanceView {
    let group = Some(group_of(lab, berth.instance()));
    lab.wait_for(&format!("a successor for {}", berth.name), || {
        let staying = |it: &InstanceView| it.lifecycle.as_ref().is_some_and(|state| !state.starts_with("Terminating"));
        let is_beside = |it: &InstanceView| it.group == group && Some(&it.zone) == berth.zone.as_ref();
        lab.running().into_iter().rfind(|it| is_beside(it) && staying(it) && it.id != berth.instance())
    })
}

/// Waits until the berths have new holders and the old ones are gone, and asserts that nothing else about them changed.
#[track_caller]
pub fn wait_handed_over<'a>(lab: &Lab, berths: impl IntoIterator<Item = &'a BerthStatus>) -> Status {
    let berths: Vec<_> = berths.into_iter().collect();
    berths.iter().for_each(|old| lab.wait_for_state(old.instance(), "terminated"));
    let status = lab.wait_status("a healthy cluster on the new instances", |status| {
        let is_new = |old: &&BerthStatus| status.berth(&old.name).instance != old.instance;
        // No handover clears the NOSPACE alarm.
        let is_only_full = status.json["no_space"] == true && status.json["problems"][1].is_null();
        (status.is_healthy() || is_only_full) && status.with_role(Role::Leader).len() == 1 && berths.iter().all(is_new)
    });
    for old in berths {
        let new = status.berth(&old.name);
        assert_eq!((&new.volume, &new.endpoint, &new.member_id), (&old.volume, &old.endpoint, &old.member_id));
    }
    status
}

/// The calls of this action that the instance made and AWS accepted.
fn calls_by(lab: &Lab, instance: &str, action: &str) -> Vec<Call> {
    let is_it = |call: &Call| call.instance.as_deref() == Some(instance) && call.action == action;
    lab.calls().into_iter().filter(|call| is_it(call) && call.error.is_none()).collect()
}

fn pause(lab: &Lab) {
    lab.berth(&["pause", "--for", "1h"]).ok();
}

fn resume(lab: &Lab) {
    lab.berth(&["resume"]).ok();
}

/// Writes values of 256 KiB through one member, and tells whether etcd took them all.
pub fn write_ballast(lab: &Lab, through: &BerthStatus, values: u32) -> anyhow::Result<()> {
    lab.with_etcd(through.endpoint(), lab.patience, async |client| {
        for number in 0..values {
            // The load itself may cost an election.
            while let Err(error) = client.put(format!("/ballast/{number}"), vec![b'x'; 256 << 10], None).await {
                if !["leader", "timed out", "too many requests"].iter().any(|it| error.to_string().contains(it)) {
                    return Err(error);
                }
            }
        }
        Ok(())
    })
}

fn move_leadership(lab: &Lab, to: &str) {
    lab.wait_status(&format!("{to} to lead"), |status| {
        let [leader] = status.with_role(Role::Leader)[..] else { return false };
        let heir = u64::from_str_radix(status.berth(to).member_id.as_ref().unwrap(), 16).unwrap();
        if leader.name != to {
            // The status trails, so a second try may reach a member that no longer leads.
            let _ = lab.with_etcd(leader.endpoint(), A_WHILE, async |client| client.move_leader(heir).await);
        }
        leader.name == to
    });
}
