//! A stack's life by `berth deploy` and `berth destroy`. Its updates are in `planned` and `healing::zones`.

mod borrowing;
mod cluster;
mod pool;

use berth_lab::harness::*;

pub const OTHER_TYPE: &str = "m6i.xlarge";

#[track_caller]
pub fn deploy(lab: &Lab, flags: &[&str]) -> Output {
    lab.let_signals_end();
    lab.berth(&[&["deploy", "--yes"], flags].concat())
}

#[track_caller]
pub fn assert_has_the_other_type(lab: &Lab, berth: &BerthStatus) {
    let described = lab.aws("ec2", "DescribeInstances", &[("InstanceId.1", berth.instance())]);
    assert!(described.contains(&format!("<instanceType>{OTHER_TYPE}<")), "{described}");
}

/// Under the name by which the harness looks for the stack. The command must not return before the cluster is whole.
#[track_caller]
fn create(lab: &Lab, flags: &[&str]) -> Status {
    let subnets = Vec::from_iter(lab.world().zones.into_iter().map(|zone| zone.subnet)).join(",");
    let config = "AgentConfig=healing.report_interval = '1s'\naddress.record_ttl = '1s'";
    let said = deploy(lab, &[&["--stack", STACK, "--subnets", &subnets, "--parameter", config], flags].concat()).ok();
    assert_eq!(lab.stack().status, "CREATE_COMPLETE");
    let status = lab.wait_healthy();
    assert!(status.berths.len() == 3 && status.berths.iter().all(|berth| said.contains(berth.endpoint())), "{said}");
    status
}

/// Asserts that a final backup is taken and the volumes are kept, and that the command says so.
#[track_caller]
fn destroy(lab: &Lab, status: &Status) -> String {
    let said = lab.berth(&["destroy", "--confirm", CLUSTER]).ok();
    let last = said.split_once("Took a final backup, at revision ").unwrap().1.split('.').next().unwrap();
    assert!(lab.catalog().snapshots().any(|snapshot| snapshot.name.lower.to_string() == last), "{said}");
    let (world, kept) = (lab.world(), said.split_once("Kept, and still billed").unwrap().1);
    assert!(world.stack.is_none() && lab.running().is_empty());
    for berth in &status.berths {
        let volume = world.volumes.iter().find(|volume| Some(&volume.id) == berth.volume.as_ref()).unwrap();
        assert_eq!((&*volume.state, &*volume.tags["berth:state"]), ("available", "used"));
        assert!(kept.contains(&volume.id), "{said}");
    }
    said
}
