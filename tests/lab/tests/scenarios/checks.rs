//! Steps and assertions that scenarios of several subjects share.

use std::time::Duration;

use berth_lab::harness::*;
use jiff::Timestamp;
use serde_json::Value;

pub const BERTHS: [&str; 3] = ["etcd-0", "etcd-1", "etcd-2"];
pub const VOLUME: &str = "/var/lib/berth/volume";
pub const SERVICES: [&str; 5] = ["ec2", "s3", "autoscaling", "route53", "cloudformation"];

/// Long enough for an agent to look again, and to retry, several times.
pub const A_WHILE: Duration = Duration::from_secs(3);

/// The agent's lines that contain `text`, on an instance or on all that a berth has had.
#[track_caller]
pub fn said(lab: &Lab, host: &str, text: &str) -> Vec<JournalEntry> {
    of_agent(lab.journal_of(host), text)
}

#[track_caller]
pub fn said_anywhere(lab: &Lab, text: &str) -> Vec<JournalEntry> {
    of_agent(lab.journal(), text)
}

/// The same once there is one such line, since the journal trails what it tells of.
#[track_caller]
pub fn wait_said(lab: &Lab, text: &str) -> Vec<JournalEntry> {
    lab.wait_for(&format!("an agent to log {text:?}"), || Some(said_anywhere(lab, text)).filter(|it| !it.is_empty()))
}

fn of_agent(journal: Vec<JournalEntry>, text: &str) -> Vec<JournalEntry> {
    journal.into_iter().filter(|entry| entry.source == "berth" && entry.message.contains(text)).collect()
}

/// Waits for the first line after `since` that contains `text`, whoever wrote it.
#[track_caller]
pub fn logged_after(lab: &Lab, host: &str, since: Timestamp, text: &str) -> JournalEntry {
    lab.wait_for(&format!("{host} to log {text:?} again"), || {
        lab.journal_of(host).into_iter().find(|entry| entry.time > since && entry.message.contains(text))
    })
}

#[track_caller]
pub fn calls_by(lab: &Lab, instance: &str, action: &str) -> Vec<Call> {
    lab.calls().into_iter().filter(|call| call.instance.as_deref() == Some(instance) && call.action == action).collect()
}

#[track_caller]
pub fn signals_of(lab: &Lab, instance: &str) -> Vec<SignalView> {
    lab.stack().signals.into_iter().filter(|signal| signal.unique_id == instance).collect()
}

/// Waits until `berth status` shows that the instance waits for a reason with this code, and returns the message.
#[track_caller]
pub fn wait_for_reason(lab: &Lab, instance: &str, code: &str) -> String {
    let reason = |status: &Status| {
        let mut rows = ["berths", "spares"].into_iter().filter_map(|list| status.json[list].as_array()).flatten();
        let row: &Value = rows.find(|row| row["instance"] == instance && row["waiting_code"] == code)?;
        row["waiting"].as_str().map(str::to_owned)
    };
    reason(&lab.wait_status(&format!("{instance} to wait with {code}"), |status| reason(status).is_some())).unwrap()
}

/// Waits for the running instance that is not among `known`, and until it has booted.
#[track_caller]
pub fn wait_for_newcomer(lab: &Lab, known: &[InstanceView]) -> String {
    let is_new = |instance: &InstanceView| known.iter().all(|old| old.id != instance.id);
    let newcomer = lab.wait_for("a new instance", || lab.running().into_iter().find(is_new)).id;
    lab.wait_for_boot(&newcomer);
    newcomer
}

/// Waits until every berth of `before` serves, and asserts that each has its old volume, endpoint and member.
#[track_caller]
pub fn assert_back_whole(lab: &Lab, before: &Status) -> Status {
    for berth in &before.berths {
        lab.wait_until(&format!("{} to serve", berth.name), || lab.serves(berth.endpoint()));
    }
    let is_current = |berth: &BerthStatus| berth.instance == lab.holder(&berth.name);
    let after = lab.wait_status("a healthy cluster, as its present holders report it", |status| {
        status.is_healthy() && status.with_role(Role::Leader).len() == 1 && status.berths.iter().all(is_current)
    });
    let identities = |status: &Status| {
        let identity =
            |it: &BerthStatus| (it.name.clone(), it.volume.clone(), it.endpoint.clone(), it.member_id.clone());
        (
            status.json["cluster_id"].clone(),
            status.json["epoch"].clone(),
            Vec::from_iter(status.berths.iter().map(identity)),
        )
    };
    assert_eq!(identities(&after), identities(before));
    after
}

/// Terminates the leader's instance, and asserts that another takes over its berth as it was.
#[track_caller]
pub fn replace_leader(lab: &Lab) -> BerthStatus {
    let before = lab.wait_healthy();
    let leader = before.leader();
    lab.fault(FaultKind::Terminate, &[&leader.name]);
    lab.wait_for_new_holder(&leader.name, leader.instance());
    assert_back_whole(lab, &before).berth(&leader.name).clone()
}

/// Reboots a holder cleanly, and returns once the agent of the next boot has started.
#[track_caller]
pub fn reboot(lab: &Lab, instance: &str) {
    let began = Timestamp::now();
    lab.fault(FaultKind::Reboot, &[instance]);
    logged_after(lab, instance, began, "berth agent started");
}

#[track_caller]
pub fn etcd_pids(lab: &Lab, hosts: &[&str]) -> Vec<u32> {
    hosts.iter().map(|host| lab.pid_of(host, "berth-etcd").unwrap()).collect()
}

/// Sets the tags that give a volume or an address to a berth, or removes them.
#[track_caller]
pub fn tag_as(lab: &Lab, resource: &str, berth: Option<&str>) {
    for (key, value) in berth_tags(berth.unwrap_or_default()) {
        lab.order(Order::Tag { resource: resource.into(), key, value: berth.and(Some(value)) });
    }
}

#[track_caller]
pub fn empty_the_bucket(lab: &Lab) {
    lab.object_keys().into_iter().for_each(|key| lab.order(Order::PutObject(key, None)));
}

/// Cuts the power of these berths' holders for good, and waits until their volumes are free.
#[track_caller]
pub fn power_off_unreplaced(lab: &Lab, berths: &[&str]) {
    lab.suspend_launches(None);
    lab.fault(FaultKind::PowerOff, berths);
    lab.wait_until("the volumes to be free", || berths.iter().all(|berth| lab.holder(berth).is_none()));
}

/// For `ExtraUserData`: the agent starts only after [`open_gate`].
pub const GATE: &str = "touch /run/gate; while [ -e /run/gate ]; do sleep 0.1; done";

#[track_caller]
pub fn open_gate(lab: &Lab, host: &str) {
    lab.wait_until(&format!("{host} to be at its gate"), || lab.on(host, "rm /run/gate").succeeded());
}
