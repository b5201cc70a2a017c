//! Each of the lab's faults, held still: the status gives its cause and the next step, and an alert fires and clears.

use berth_lab::harness::*;

use super::screen::wait_screen;
use crate::checks::*;

const VICTIM: &str = "etcd-2";
const NO_FAILURE_TOLERATED: &str = "BerthNoFailureTolerated";

/// Nobody is fenced while a scenario lasts, and a slow machine makes no report stale for long.
fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "2s").set("healing.fence_after", "1h")
}

struct Drill<'a> {
    lab: &'a Lab,
    prometheus: Prometheus<'a>,
}

impl<'a> Drill<'a> {
    fn new(lab: &'a Lab) -> Self {
        Self { lab, prometheus: lab.prometheus() }
    }

    /// For a fault that has struck, and lasts until `mend`.
    #[track_caller]
    fn expect(&self, screen: &str, steps: &[&str], alert: &str, mend: impl FnOnce()) {
        wait_screen(self.lab, screen, steps);
        self.prometheus.wait_firing(alert);
        mend();
        self.lab.wait_status("a healthy cluster with nothing to do", |status| {
            status.is_healthy() && status.json["next"][0]["code"] == "nothing"
        });
        self.prometheus.wait_cleared(alert);
    }
}

#[test]
#[ignore = "long: tests/run --full"]
fn an_instance_that_goes_down_is_explained() {
    let lab = setup().up();
    let drill = Drill::new(&lab);
    wait_screen(&lab, "healthy", &["nothing"]);

    for (fault, screen) in [(FaultKind::Terminate, "terminate"), (FaultKind::PowerOff, "power-off")] {
        lab.suspend_launches(None);
        lab.fault(fault, &[VICTIM]);
        drill.expect(screen, &["no_holder"], NO_FAILURE_TOLERATED, || lab.resume_launches(None));
    }

    // Without its agent, the host stays as it is in the middle of a reboot.
    lab.wait_for_boot(VICTIM);
    lab.on(VICTIM, "systemctl disable berth; touch /run/this-boot").ok();
    lab.fault(FaultKind::Reboot, &[VICTIM]);
    drill.expect("reboot", &["holder_rebooting"], NO_FAILURE_TOLERATED, || {
        let start = "test ! -e /run/this-boot; systemctl enable --now berth";
        lab.wait_until("the agent to start in the next boot", || lab.on(VICTIM, start).succeeded());
    });

    power_off_unreplaced(&lab, &["etcd-1", VICTIM]);
    drill.expect("lost-quorum", &["no_quorum"], "BerthNoQuorum", || lab.resume_launches(None));
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_holder_that_falls_silent_is_explained() {
    let lab = setup().up();
    let drill = Drill::new(&lab);
    for (fault, target, screen, step) in [
        (FaultKind::Hang, VICTIM, "hang", "holder_hung"),
        (FaultKind::Isolate, VICTIM, "isolate", "holder_unreachable"),
        (FaultKind::ZoneDown, "c", "zone-down", "holder_unreachable"),
    ] {
        lab.fault(fault, &[target]);
        drill.expect(screen, &[step], NO_FAILURE_TOLERATED, || lab.heal());
    }

    lab.fault(FaultKind::Hang, &BERTHS);
    drill.expect("all-hung", &["agents_silent"], "BerthSilent", || lab.heal());

    // That screen's advice, which must hold with etcd's auth on too.
    let etcdctl = |line: &str| lab.berth(&Vec::from_iter(["etcdctl"].into_iter().chain(line.split(' '))));
    let succeeds = |line: &str| lab.wait_for(line, || Some(etcdctl(line)).filter(Output::succeeded));
    let health = succeeds("-- endpoint health");
    assert_eq!(format!("{}{}", health.stdout, health.stderr).matches("is healthy").count(), 3);
    for line in ["role add root", "user add root:secret", "user grant-role root root", "auth enable"] {
        // A call that an election cut short may have been carried out.
        lab.wait_until(line, || {
            let output = etcdctl(&format!("-- --command-timeout=60s {line}"));
            output.succeeded() || output.stderr.contains("already exists")
        });
    }
    succeeds("-- put greeting hello");
    assert_eq!(succeeds("--berth etcd-1 -- get greeting --print-value-only").ok(), "hello");
    lab.wait_until("a stranger to be refused", || {
        etcdctl("--name stranger -- get greeting").failed().contains("permission denied")
    });
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_volume_in_trouble_is_explained_and_the_advice_mends_it() {
    let setup = setup().pool().set("tls.enabled", "false").set("healing.fencing", "false");
    let lab = setup.set("disk.probe_interval", "1s").set("disk.probe_deadline", "5s").up();
    let drill = Drill::new(&lab);
    let victim = lab.wait_healthy().berth(VICTIM).clone();
    let write =
        || lab.wait_until("a write", || lab.berth(&["etcdctl", "--berth", "etcd-0", "put", "a", "b"]).succeeded());

    write();
    lab.berth(&["pause", "--for", "1h"]).ok();
    drill.prometheus.wait_value("sum(berth_paused)", 3.0);
    lab.fault(FaultKind::Corrupt, &[VICTIM]);
    drill.expect("corrupt", &["paused"], NO_FAILURE_TOLERATED, || drop(lab.berth(&["resume"]).ok()));

    lab.fault(FaultKind::StallDisk, &[VICTIM]);
    write();
    drill.expect("stall-disk", &["disk_failing"], "BerthVolumeFailing", || {
        lab.aws("ec2", "TerminateInstances", &[("InstanceId.1", victim.instance())]);
        lab.heal();
        lab.wait_for_new_holder(VICTIM, victim.instance());
    });

    lab.fault(FaultKind::LoseVolume, &[VICTIM]);
    drill.expect("lose-volume", &["supply_volume"], NO_FAILURE_TOLERATED, || {
        lab.create_volume(victim.zone.as_deref().unwrap(), berth_tags(VICTIM));
    });
}

#[test]
#[ignore = "long: tests/run --full"]
fn an_outage_of_aws_and_the_loss_of_most_volumes_are_explained() {
    let lab = setup().up();
    let drill = Drill::new(&lab);
    for (fault, name, step, alert) in [
        (FaultKind::ApiDown, "api-down", "aws_down", "BerthAwsFailing"),
        (FaultKind::Throttle, "throttle", "aws_throttled", "BerthAwsThrottled"),
    ] {
        // Members serve without EC2. It takes a successor to be held up.
        lab.fault(fault, &["ec2"]);
        lab.fault(FaultKind::PowerOff, &[VICTIM]);
        lab.wait_status("the successor's wait", |status| status.json["spares"][0]["waiting_code"] == "failed");
        drill.expect(&format!("{name}-ec2"), &[step, "holder_unreachable"], alert, || lab.heal());

        lab.fault(fault, &["s3"]);
        drill.expect(&format!("{name}-s3"), &["bucket_down"], alert, || lab.heal());
    }

    lab.fault(FaultKind::LoseVolume, &["etcd-1", VICTIM]);
    drill.expect("lose-two-volumes", &["recovery_needed"], "BerthNoQuorum", || {
        lab.wait_until("the recovery", || lab.berth(&["recover", "--confirm", CLUSTER]).succeeded());
    });
}
