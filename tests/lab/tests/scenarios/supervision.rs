//! etcd outlives its agent, and the agent brings etcd back.

use std::time::Duration;

use berth_lab::harness::*;
use jiff::Timestamp;

use crate::checks::*;

fn property(lab: &Lab, host: &str, name: &str) -> String {
    lab.on(host, &format!("systemctl show --value --property={name} berth")).ok()
}

#[track_caller]
fn wait_for_unit_status(lab: &Lab, host: &str, text: &str) {
    lab.wait_until(&format!("systemd to show {text:?}"), || property(lab, host, "StatusText").contains(text));
}

fn kill(lab: &Lab, host: &str, unit: &str, signal: &str) {
    lab.on(host, &format!("kill -{signal} {}", lab.pid_of(host, unit).unwrap())).ok();
}

#[test]
fn etcd_outlives_a_restart_a_kill_and_a_stop_of_its_agent() {
    let lab = Setup::new().up();
    let writer = lab.writer();
    let before = lab.wait_healthy();
    let (etcd, leader) = (etcd_pids(&lab, &BERTHS), before.leader());
    let serving = format!("serving as {}, member {}", leader.name, leader.member_id.as_deref().unwrap());
    let began = Timestamp::now();

    for blow in [
        "systemctl restart berth",
        "systemctl kill --signal=KILL berth",
        "systemctl stop berth; systemctl is-active berth-etcd; systemctl start berth",
    ] {
        let struck = Timestamp::now();
        lab.on(&leader.name, blow).ok();
        logged_after(&lab, &leader.name, struck, "berth agent started");
        wait_for_unit_status(&lab, &leader.name, &serving);
        writer.wait_for_more(10);
        assert_eq!(etcd_pids(&lab, &BERTHS), etcd, "after `{blow}`");
    }
    assert!(said(&lab, &leader.name, "hand leadership").iter().all(|line| line.time < began));
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn a_killed_etcd_is_back_within_two_seconds() {
    let lab = Setup::new().up();
    let writer = lab.writer();
    let before = lab.wait_healthy();
    let follower = before.followers()[0].instance();

    // A busy machine can only add time, so the best of a few tries is the agent's own.
    let mut outages = Vec::new();
    while !outages.iter().any(|seconds| *seconds <= 2.0) {
        assert!(outages.len() < 25, "etcd was away for {outages:?} seconds");
        let began = Timestamp::now();
        kill(&lab, follower, "berth-etcd", "KILL");
        let died = logged_after(&lab, follower, began, "berth-etcd.service: Main process exited").time;
        let back = logged_after(&lab, follower, died, "ready to serve client requests").time;
        outages.push(back.duration_since(died).as_secs_f64());
        lab.berth(&["status", "--wait", "100s"]).ok();
    }
    eprintln!("etcd was away for {outages:?} seconds");
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn the_watchdog_replaces_a_frozen_agent_and_leaves_a_waiting_one() {
    let lab = Setup::new().members(1).empty();
    let quick = "[Service]\nWatchdogSec=10s\nLimitCORE=0\n";
    lab.define_image(
        DEFAULT_IMAGE,
        Image::default().with_file("/etc/systemd/system/berth.service.d/quick.conf", quick),
    );
    lab.create_stack();
    let before = lab.wait_healthy();
    let (writer, etcd) = (lab.writer(), etcd_pids(&lab, &["etcd-0"]));

    for service in [Service::Ec2, Service::S3, Service::Metadata] {
        lab.inject(CallFault::new(service, Failure::Slow(Duration::from_secs(60))));
    }
    lab.holds_for(Duration::from_secs(12), "the agent lives", || property(&lab, "etcd-0", "NRestarts") == "0");
    lab.heal();

    let frozen = Timestamp::now();
    kill(&lab, "etcd-0", "berth", "STOP");
    let noticed = logged_after(&lab, "etcd-0", frozen, "Watchdog timeout").time;
    logged_after(&lab, "etcd-0", noticed, "berth agent started");
    wait_for_unit_status(&lab, "etcd-0", "serving as etcd-0");
    assert_eq!(etcd_pids(&lab, &["etcd-0"]), etcd);
    assert_back_whole(&lab, &before);
    writer.finish();
}

/// Kills etcd, and has each later start run `script` first for as long as /run/trouble exists.
fn trouble_etcd(lab: &Lab, script: &str) -> Timestamp {
    let wrap = format!(
        "touch /run/trouble; cd /var/lib/berth/volume/bin/*; mv etcd real\n\
         cat >etcd <<'END'\n#!/bin/sh\nwhile [ -e /run/trouble ]; do {script}; done\nexec \"${{0%/*}}/real\" \"$@\"\nEND\n\
         chmod 755 etcd"
    );
    lab.on("etcd-0", &wrap).ok();
    let began = Timestamp::now();
    kill(lab, "etcd-0", "berth-etcd", "KILL");
    began
}

fn steps_after(lab: &Lab, since: Timestamp, step: &str) -> Vec<Timestamp> {
    let lines = said(lab, "etcd-0", step).into_iter().filter(|line| !line.message.starts_with("waiting"));
    lines.map(|line| line.time).filter(|time| *time > since).collect()
}

#[test]
fn an_etcd_that_keeps_dying_is_restarted_ever_more_slowly() {
    let lab = Setup::new().members(1).up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let began = trouble_etcd(&lab, "exit 1");

    let reason = wait_for_reason(&lab, before.leader().instance(), "etcd_exited");
    assert!(reason.contains("journalctl -u berth-etcd"), "{reason}");
    wait_for_unit_status(&lab, "etcd-0", &reason);
    let starts = lab.wait_for("a long pause between two starts", || {
        let starts = steps_after(&lab, began, "start etcd");
        starts.windows(2).any(|pair| pair[1].duration_since(pair[0]).as_secs() >= 3).then_some(starts)
    });
    assert!(starts.len() <= 12, "etcd was started at {starts:?}");
    lab.on("etcd-0", "rm /run/trouble").ok();
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn a_slow_start_is_given_all_of_its_time() {
    let lab = Setup::new().set("etcd.start_timeout", "10s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let began = trouble_etcd(&lab, "sleep 0.2");

    wait_for_reason(&lab, before.berth("etcd-0").instance(), "starting");
    let started = logged_after(&lab, "etcd-0", began, "done: start etcd").time;
    let stopped = logged_after(&lab, "etcd-0", started, "done: stop etcd").time;
    assert!(stopped.duration_since(started).as_secs() >= 9, "started at {started}, and stopped at {stopped}");
    logged_after(&lab, "etcd-0", stopped, "done: start etcd");
    lab.on("etcd-0", "rm /run/trouble").ok();
    assert_back_whole(&lab, &before);
    writer.finish();
}
