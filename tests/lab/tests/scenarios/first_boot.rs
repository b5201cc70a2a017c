//! A first boot whose agents are killed after every step.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_lab::harness::*;

use crate::checks::*;

const KILLER: &str = "\
[Service]
ExecStartPre=mkfifo /run/agent-log
ExecStart=/opt/kill-after-steps
SyslogIdentifier=killer
Nice=-20
";

const WATCHED: &str = "\
[Unit]
Requires=killer.service
After=killer.service
[Service]
ExecStart=
ExecStart=sh -c 'echo pid $$$$ >&2; exec /usr/bin/berth run'
StandardError=file:/run/agent-log
RestartSec=10ms
";

const FOUNDING: [&str; 16] = [
    "note",
    "attach_volume",
    "tag_volume",
    "format",
    "mount",
    "create_keys",
    "create_record",
    "write_stamp",
    "save_keys",
    "issue_leaves",
    "keep_binaries",
    "change_record",
    "save_record",
    "start_etcd",
    "stop_etcd",
    "signal",
];

/// A kill can come too late on a busy machine. A kind that was missed is then tried in a new lab.
const ROUNDS: usize = 4;

const KILLER_FILES: [(&str, &str); 3] = [
    ("/opt/kill-after-steps", include_str!("kill_after_steps.sh")),
    ("/etc/systemd/system/killer.service", KILLER),
    ("/etc/systemd/system/berth.service.d/watched.conf", WATCHED),
];

/// An image whose agent is killed whenever it has finished a step for the first time.
pub fn deadly_image() -> Image {
    KILLER_FILES.iter().fold(Image::default(), |image, (path, text)| image.with_file(path, text))
}

/// The same from now on, for a host that runs.
pub fn arm_killer(lab: &Lab, host: &str) {
    let install = |(path, text): (&str, &str)| format!("install -D <(cat <<'END'\n{text}END\n) {path}\n");
    lab.on(host, &(KILLER_FILES.map(install).concat() + "systemctl daemon-reload; systemctl restart berth")).ok();
}

/// The rest of each of the killer's lines that start with `prefix`.
pub fn killer_said(lab: &Lab, prefix: &str) -> Vec<String> {
    let lines = lab.journal().into_iter().filter(|entry| entry.source == "killer");
    lines.filter_map(|entry| entry.message.strip_prefix(prefix).map(str::to_owned)).collect()
}

/// Returns the kinds of step right after which an agent died.
fn boot_under_fire(setup: Setup, members: usize, kinds: &BTreeSet<String>) -> BTreeSet<String> {
    let lab = setup.members(members as u8).empty();
    lab.define_image(DEFAULT_IMAGE, deadly_image());
    // With replies that take a moment, a kill also lands between a call's effect and its reply.
    for service in [Service::Ec2, Service::S3] {
        lab.inject(CallFault::new(service, Failure::Slow(Duration::from_millis(20))));
    }
    let writer = lab.writer();
    lab.create_stack();
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    let status = lab.wait_healthy();
    lab.wait_until("a kill after the signal", || killer_said(&lab, "killed after ").contains(&"signal".into()));
    writer.finish();

    let world = lab.world();
    assert_eq!([status.berths.len(), world.volumes.len(), world.instances.len()], [members; 3]);
    assert_eq!(lab.etcdctl(&["member", "list"]).ok().matches(", started, ").count(), members);
    assert!(world.volumes.iter().all(|volume| volume.tags["berth:state"] == "used"));
    assert!(world.stack.unwrap().signals.iter().all(|signal| signal.success));
    let taken = BTreeSet::from_iter(killer_said(&lab, "killed after "));
    // An unclean stop is the only other thing that a kill may bring about.
    assert!(taken.difference(kinds).all(|kind| kind == "check_data"), "a first boot also took {taken:?}");
    killer_said(&lab, "hit ").into_iter().collect()
}

fn converges(setup: &Setup, members: usize, own_kinds: &[&str]) {
    let kinds = BTreeSet::from_iter(FOUNDING.iter().chain(own_kinds).map(ToString::to_string));
    let mut missed = kinds.clone();
    for _ in 0..ROUNDS {
        missed = &missed - &boot_under_fire(setup.clone(), members, &kinds);
        if missed.is_empty() {
            return;
        }
    }
    panic!("no agent died right after {missed:?}");
}

#[test]
fn three_members_with_interfaces_converge_to_one_cluster() {
    converges(&Setup::new(), 3, &["create_volume", "attach_interface", "configure_link", "add_learner", "promote"]);
}

#[test]
fn a_member_with_an_elastic_ip_converges() {
    converges(&Setup::new().address(Address::Eip), 1, &["create_volume", "associate_eip"]);
}

#[test]
fn a_member_with_a_name_converges() {
    converges(&Setup::new().address(Address::Dns), 1, &["create_volume", "upsert_name"]);
}

#[test]
fn a_founding_that_loses_every_instance_is_finished_by_their_successors() {
    let lab = Setup::new().empty();
    // etcd never gets to run on these instances.
    let gated = "[Service]\nExecStartPre=sh -c 'touch /run/berth-etcd/held; sleep infinity'\n";
    lab.define_image(
        DEFAULT_IMAGE,
        Image::default().with_file("/etc/systemd/system/berth-etcd.service.d/held.conf", gated),
    );
    let writer = lab.writer();
    lab.create_stack();
    lab.wait_until("three instances", || lab.running().len() == 3);
    lab.wait_until("the founder to start etcd", || {
        BERTHS.iter().any(|berth| lab.on(berth, "test -e /run/berth-etcd/held").succeeded())
    });

    // A power loss takes with it what the journal has yet to write.
    wait_said(&lab, "done: create the record");
    lab.define_image(DEFAULT_IMAGE, Image::default());
    lab.fault(FaultKind::PowerOff, &BERTHS);
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    lab.wait_healthy();
    assert_eq!(said_anywhere(&lab, "done: create the record").len(), 1);
    assert_eq!(lab.world().volumes.len(), 3);
    writer.finish();
}
