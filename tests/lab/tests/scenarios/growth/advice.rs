//! `berth advise` on what real agents have measured.

use serde_json::Value;

use super::*;
use crate::planned::wait_handed_over;

#[track_caller]
fn wait_for_advice(lab: &Lab, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
    lab.wait_for(what, || serde_json::from_str(&lab.berth(&["advise", "--json"]).stdout).ok().filter(&is_it))
}

fn finding<'a>(advice: &'a Value, subject: &str) -> &'a Value {
    advice["findings"].as_array().unwrap().iter().find(|finding| finding["subject"] == subject).unwrap()
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_live_cluster_is_measured_and_the_advised_line_mends_it() {
    let lab = setup().set("etcd.quota", "16MiB").set("maintenance.defrag_pause", "0s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let rates = ["cpu", "fsync", "iops", "throughput"];
    let advice = wait_for_advice(&lab, "memory and every rate to be measured", |advice| {
        rates.iter().chain(&["memory"]).all(|subject| finding(advice, subject)["measured"].as_u64() > Some(0))
    });
    assert!(rates.iter().all(|subject| finding(&advice, subject)["verdict"] == "too_little_data"), "{advice:#}");
    assert_eq!(finding(&advice, "iops")["threshold"], 2100);
    assert_eq!(finding(&advice, "quota")["verdict"], "fine");

    lab.wait_until("the quota to be spent", || write_ballast(&lab, before.leader(), 16).is_err());
    let advice = wait_for_advice(&lab, "the alarm to be noted", |advice| {
        advice["notes"].to_string().contains("NOSPACE") && advice["command"].to_string().contains("etcd.quota")
    });
    let spent = finding(&advice, "quota");
    assert_eq!(spent["verdict"], "short");
    let page = lab.berth(&["advise"]).ok();
    lab.let_signals_end();
    lab.sh(&format!("{} --yes", page.lines().last().unwrap())).ok();
    wait_handed_over(&lab, &before.berths);
    lab.berth(&["defrag", "--yes"]).ok();
    wait_for_advice(&lab, "the new quota to do", |advice| {
        let quota = finding(advice, "quota");
        quota["verdict"] == "fine" && quota["threshold"].as_u64() > spent["threshold"].as_u64()
    });
    assert_eq!(writer.finish().members, 3);
}
