//! Volumes and filesystems that grow under a member, and the advice on sizes.

mod advice;
mod full;
mod online;

use berth_lab::harness::*;

use crate::checks::*;
use crate::planned::{shows, write_ballast};

const GIB: u64 = 1 << 30;

fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "1s").set("disk.probe_interval", "1s").parameter("VolumeSize", "1")
}

/// As `df` has it: `size` or `avail`.
#[track_caller]
fn bytes(lab: &Lab, berth: &str, column: &str) -> u64 {
    lab.on(berth, &format!("df --output={column} -B1 {VOLUME} | tail -1")).ok().parse().unwrap()
}

/// A filesystem keeps a part of its volume for itself.
#[track_caller]
fn wait_grown(lab: &Lab, berth: &str, gib: u64) {
    let fills = (gib * GIB * 9 / 10)..=(gib * GIB);
    lab.wait_until(&format!("{berth}'s filesystem to fill {gib}GiB"), || fills.contains(&bytes(lab, berth, "size")));
}

/// The blocks are only allocated, so they take no room on this machine.
#[track_caller]
fn fill(lab: &Lab, berth: &str, leave: u64) {
    let length = bytes(lab, berth, "avail") - leave;
    lab.on(berth, &format!("fallocate -l {length} $(mktemp {VOLUME}/filler.XXXX)")).ok();
}

/// As its user.
#[track_caller]
fn enlarge(lab: &Lab, berth: &str, gib: u64) {
    lab.aws("ec2", "ModifyVolume", &[("VolumeId", &lab.volume_of(berth).unwrap()), ("Size", &gib.to_string())]);
}
