//! Restores and recoveries: one epoch ends, and another opens.

mod automatic;
mod bad_input;
mod files;
mod kubernetes;
mod leases;
mod lost_quorum;
mod new_stack;
mod restore;

use berth_lab::harness::*;

use crate::checks::*;

fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "1s").set("backup.segment_interval", "500ms")
}

#[track_caller]
fn restore(lab: &Lab, flags: &[&str]) -> Output {
    lab.berth(&[&["restore", "--confirm", CLUSTER], flags].concat())
}

#[track_caller]
fn recover(lab: &Lab, flags: &[&str]) -> Output {
    lab.berth(&[&["recover", "--confirm", CLUSTER], flags].concat())
}

/// Both streams of a command that must succeed.
#[track_caller]
fn told(output: &Output) -> String {
    format!("{}\n{}", output.ok(), output.stderr)
}

#[track_caller]
fn assert_says(text: &str, all: &[&str]) {
    all.iter().for_each(|words| assert!(text.contains(words), "{words:?} is not in:\n{text}"));
}

/// Asserts that the command refuses with these words, and returns all that it said.
#[track_caller]
fn refused(output: &Output, all: &[&str]) -> String {
    let text = output.failed();
    assert_eq!(output.code, Some(1), "{text}");
    assert_says(&text, all);
    text
}

/// Returns the write's revision.
#[track_caller]
fn put(lab: &Lab, through: &BerthStatus, key: &str, value: &str) -> i64 {
    let reply = lab.with_etcd(through.endpoint(), lab.patience, async |client| client.put(key, value, None).await);
    reply.unwrap().header().unwrap().revision()
}

#[track_caller]
fn epoch(lab: &Lab) -> u64 {
    lab.record()["epoch"]["number"].as_u64().unwrap()
}

/// Waits until every berth of `before` has a new voter, in this epoch of another cluster ID.
#[track_caller]
fn wait_reborn(lab: &Lab, before: &Status, number: u64) -> Status {
    lab.wait_until(&format!("epoch {number}"), || epoch(lab) >= number);
    let after = lab.wait_status("a healthy cluster of new members", |status| {
        let is_new = |old: &BerthStatus| status.find(&old.name).is_some_and(|new| new.member_id != old.member_id);
        status.is_healthy() && status.with_role(Role::Leader).len() == 1 && before.berths.iter().all(is_new)
    });
    assert_eq!((&after.json["epoch"], &after.json["voters"]), (&number.into(), &before.berths.len().into()));
    assert_ne!(after.json["cluster_id"], before.json["cluster_id"]);
    after
}

/// What the member held when its epoch opened, whatever has been written or has expired since.
#[track_caller]
fn opening_state(lab: &Lab, berth: &BerthStatus) -> State {
    lab.state_at(berth.endpoint(), lab.record()["origin"]["first_revision"].as_i64().unwrap())
}

/// Whether a database that was set aside on the host's volume has this text.
#[track_caller]
fn has_aside(lab: &Lab, host: &str, text: &str) -> bool {
    lab.on(host, &format!("grep -qr {text} {VOLUME}/aside")).succeeded()
}

/// Asserts that no request runs and no stamp was ever sealed.
#[track_caller]
fn assert_nothing_begun(lab: &Lab) {
    assert_eq!((epoch(lab), &lab.record()["request"]), (1, &serde_json::Value::Null));
    assert!(said_anywhere(lab, "seal the stamp").is_empty());
}
