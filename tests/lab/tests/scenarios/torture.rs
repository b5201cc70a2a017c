//! The clients and the checker of `berth-lab torture`, on real members.

use berth_lab::harness::*;
use berth_lab::torture::{self, Clients, check};

use crate::checks::*;

/// No agent can notice this with one member, and the cluster ID stays the same.
#[test]
fn the_checker_catches_the_writes_that_a_rewound_volume_has_lost() {
    let lab = Setup::new().members(1).set("healing.report_interval", "1s").up();
    let (clients, earlier) = (Clients::start(&lab, 1), lab.create_volume("a", Tags::new()));
    for (from, onto) in [("etcd-0", &*earlier), (&*earlier, "etcd-0")] {
        clients.wait_for_answers(&lab, 200);
        let before = lab.wait_healthy();
        power_off_unreplaced(&lab, &["etcd-0"]);
        lab.copy_volume(from, onto);
        lab.resume_launches(None);
        assert_back_whole(&lab, &before);
    }
    clients.wait_for_answers(&lab, 200);
    let violations = check(&clients.finish(&lab));
    assert!(matches!(violations[..], [torture::Violation::Lost { .. }, ..]), "{violations:?}");
}

/// This seed switches to another epoch in its third round.
#[test]
fn a_few_minutes_of_torture_lose_nothing() {
    let _share = Share::for_members(5);
    let mut torture = std::process::Command::new(lab_binary());
    let output = torture.args(["torture", "--seed=33", "--for=2m", "--volumes-in-memory"]).output().unwrap();
    let [said, complained] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success() && said.contains("whole again") && said.contains("Passed: "), "{said}{complained}");
}
