//! The history that `berth events` shows, and the agent's entries in the journal.

use std::time::{Duration, Instant};

use berth_lab::harness::*;
use serde_json::Value;

use crate::checks::*;

/// Longer than two rounds of anything that an idle agent does often.
const QUIET: Duration = Duration::from_secs(12);

/// Waits for the first event whose fields contain these texts.
#[track_caller]
fn wait_for_event(lab: &Lab, fields: &[(&str, &str)]) -> Value {
    lab.wait_for(&format!("an event with {fields:?}"), || {
        let history: Value = serde_json::from_str(&lab.berth(&["events", "--since", "1h", "--json"]).ok()).unwrap();
        let fits =
            |event: &&Value| fields.iter().all(|(name, text)| event[name].as_str().is_some_and(|it| it.contains(text)));
        history["events"].as_array().unwrap().iter().find(fits).cloned()
    })
}

/// Waits for the event of a new instance's boot, and asserts that it has every phase.
#[track_caller]
fn assert_boot_is_timed(lab: &Lab, instance: &str) {
    let boot = wait_for_event(lab, &[("kind", "boot"), ("instance", instance), ("message", "serving after")]);
    let mut names =
        Vec::from_iter(boot["phases"].as_array().unwrap().iter().map(|phase| phase["name"].as_str().unwrap()));
    // Either may come first.
    names[3..5].sort();
    assert_eq!(names, ["agent_start", "claim", "attach", "address", "mount", "etcd_start", "serving"]);
}

/// Waits for the first of the agent's entries that the journal finds by these fields.
#[track_caller]
fn entry(lab: &Lab, host: &str, matches: &str) -> Value {
    let query = format!("journalctl --quiet --output=json SYSLOG_IDENTIFIER=berth {matches}");
    lab.wait_for(&query, || serde_json::from_str(lab.on(host, &query).ok().lines().next()?).ok())
}

#[test]
#[ignore = "long: tests/run --full"]
fn the_history_tells_of_a_founding_a_request_and_a_leaver_and_an_idle_cluster_says_nothing() {
    let lab = Setup::new().set("disk.attach_deadline", "10m").up();
    let before = lab.wait_healthy();
    let (old, other) = (before.followers()[0].clone(), before.followers()[1].clone());
    wait_for_event(&lab, &[("kind", "cluster"), ("message", "is founded")]);
    before.berths.iter().for_each(|berth| assert_boot_is_timed(&lab, berth.instance()));

    let mount = entry(&lab, &old.name, "STEP=mount OUTCOME=done");
    assert_eq!(
        ["CLUSTER", "BERTH", "INSTANCE", "LANE", "PRIORITY"].map(|field| mount[field].as_str().unwrap_or_default()),
        [CLUSTER, &old.name, old.instance(), "holding", "6"]
    );
    let serving = entry(&lab, &old.name, "ROLE=follower");
    assert!(serving["MESSAGE"].as_str().unwrap().starts_with(&format!("serving as {}", old.name)), "{serving}");

    // A starved machine can make a probe fail, which is news. So any one span will do, and no periodic line has one.
    let said_so_far = || (said_anywhere(&lab, "").len(), lab.objects(BUCKET, "lab/events/").len());
    let mut last = (said_so_far(), Instant::now());
    lab.wait_until("a span with no line and no event", || {
        let (looked, now) = (Instant::now(), said_so_far());
        if now != last.0 {
            last = (now, Instant::now());
        }
        looked > last.1 + QUIET
    });

    lab.berth(&["member", "replace", &other.name, "--yes"]).ok();
    let filed = wait_for_event(&lab, &[("berth", &other.name), ("message", "member begins"), ("by", "arn:aws:")]);
    let (asker, removed) = (filed["by"].as_str().unwrap(), format!("removed member {}", other.member_id.unwrap()));
    wait_for_event(&lab, &[("kind", "member"), ("message", &removed), ("by", asker)]);
    wait_for_event(&lab, &[("kind", "request"), ("message", "member is done"), ("by", asker)]);

    // The successor has to wait, since nothing can be detached yet.
    lab.wait_healthy();
    lab.inject(CallFault::new(Service::Ec2, Failure::Down).action("DetachVolume"));
    let known = lab.running();
    let terminate = [("InstanceId", old.instance()), ("ShouldDecrementDesiredCapacity", "false")];
    lab.aws("autoscaling", "TerminateInstanceInAutoScalingGroup", &terminate);
    let new = wait_for_newcomer(&lab, &known);
    assert_eq!(entry(&lab, old.instance(), "STEP=detach_volume OUTCOME=failed")["PRIORITY"], "4");
    assert_eq!(entry(&lab, &new, "OUTCOME=waiting CODE=volume_in_use")["LANE"], "holding");
    wait_for_event(&lab, &[("kind", "claim"), ("instance", old.instance()), ("message", "began to release")]);
    lab.heal();
    wait_for_event(&lab, &[("kind", "claim"), ("instance", &new), ("message", old.volume.as_ref().unwrap())]);
    assert_boot_is_timed(&lab, &new);
}

#[test]
fn events_outlast_an_outage_of_s3_and_a_restart_of_the_agent() {
    let lab = Setup::new().members(1).up();
    let before = lab.wait_healthy();
    let holder = before.leader().instance();
    assert_boot_is_timed(&lab, holder);

    let began = jiff::Timestamp::now();
    lab.fault(FaultKind::ApiDown, &["s3"]);
    lab.on(holder, &format!("kill -KILL {}", lab.pid_of(holder, "berth-etcd").unwrap())).ok();
    logged_after(&lab, holder, began, "done: start etcd");
    logged_after(&lab, holder, began, "cannot write events");
    lab.wait_until("etcd to serve", || lab.serves(before.leader().endpoint()));
    lab.on(holder, "systemctl restart berth").ok();
    let healed = jiff::Timestamp::now();
    lab.heal();

    for message in ["etcd ended with signal 9", "the agent was stopped"] {
        let event = wait_for_event(&lab, &[("berth", "etcd-0"), ("message", message)]);
        let time = event["time"].as_str().unwrap().parse().unwrap();
        assert!((began..healed).contains(&time), "{event}");
    }
    wait_for_event(&lab, &[("kind", "agent"), ("message", "started beside a running etcd")]);
}
