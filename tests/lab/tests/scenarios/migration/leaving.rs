//! The commands of docs/leaving.md, as the page has them.

use super::*;
use crate::checks::BERTHS;

const PAGE: &str = include_str!("../../../../../docs/leaving.md");

/// The first block of commands under this heading.
fn commands(heading: &str) -> &'static str {
    let (_, section) = PAGE.split_once(&format!("# {heading}\n")).unwrap();
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_pages_commands_run_the_volumes_with_plain_etcd_and_lose_nothing() {
    let lab = Setup::new().up();
    let (status, writer) = (lab.wait_healthy(), lab.writer());
    let first = status.berth("etcd-0").endpoint();
    let lease = lease(&lab, first);
    writer.wait_for_more(20);

    lab.sh(commands("Pause the agents")).ok();
    for berth in &status.berths {
        lab.on(&berth.name, commands("Run each member under a plain unit")).ok();
        lab.wait_until("the plain member to serve", || lab.serves(berth.endpoint()));
    }
    for berth in BERTHS {
        assert_eq!([lab.pid_of(berth, "berth"), lab.pid_of(berth, "berth-etcd")], [None, None]);
    }
    assert_eq!(writer.finish().members, 3);
    assert_eq!(members(&lab, first), BERTHS);
    assert_lease_lives(&lab, first, lease);

    let state = lab.state_at(first, 0);
    lab.on("etcd-0", "systemctl stop etcd").ok();
    let keys = lab.on("etcd-0", commands("One volume alone")).ok();
    assert_eq!(Vec::from_iter(keys.split_whitespace()), Vec::from_iter(state.keys.keys()));
}
