//! What clients notice of an upgrade from etcd 3.4 to 3.5, and of the way back. A lost write fails a run.

use std::time::Duration;

use super::backups::fill;
use super::figures::mebibytes;
use super::{Figures, IMPATIENT, Run, must};
use crate::harness::{DEFAULT_IMAGE, Image, Kept, Lab, Setup};
use crate::kernel::image::ETCD_MOUNT;

const DATABASE_SIZE: u64 = 100_000_000;
const OLD: &str = "3.4";
const NEW: &str = "3.5";

pub fn upgrade(run: &Run) -> Figures {
    measure(run, run.setup(), |lab| {
        let writer = lab.writer_with(IMPATIENT);
        take_the_labs_etcd(lab);
        writer.finish().longest_gap
    })
}

pub fn rollback(run: &Run) -> Figures {
    // Only the way there is shorter for this.
    measure(run, run.setup().set("maintenance.trial", "1s"), |lab| {
        take_the_labs_etcd(lab);
        let writer = lab.writer_with(IMPATIENT);
        lab.berth(&["upgrade", "rollback", "--yes"]).ok();
        assert_all_run(lab, OLD);
        writer.finish_after(&[Kept::All]).longest_gap
    })
}

/// Each run has a new cluster of the old minor, filled and backed up.
fn measure(run: &Run, setup: Setup, gap: impl Fn(&Lab) -> Duration) -> Figures {
    let mut bytes = 0;
    let samples = run.samples(|_| {
        let lab = setup.clone().empty();
        lab.define_image(DEFAULT_IMAGE, Image { etcd: Some(OLD.to_owned()), ..Image::default() });
        lab.create_stack();
        lab.wait_for_stack();
        let (leader, size) = (lab.wait_healthy().leader().clone(), run.scaled(DATABASE_SIZE));
        let (filled, revision) = must(lab.with_etcd(leader.endpoint(), lab.patience, async |it| fill(it, size).await));
        lab.wait_for_backup(revision);
        lab.berth(&["backup", "now"]).ok();
        assert_all_run(&lab, OLD);
        bytes = filled;
        gap(&lab)
    });
    Figures::of(samples).with("database_mib", mebibytes(bytes))
}

/// By the config and a reload, with both rehearsals and without the soak.
fn take_the_labs_etcd(lab: &Lab) {
    let version = lab.sh("etcd --version | sed -n 's/^etcd Version: //p'").ok();
    assert!(version.starts_with(NEW), "this benchmark goes from {OLD} to the lab's etcd; pass --etcd {NEW}");
    let config = format!("[etcd]\nversion = '{version}'\nbin_dir = '{ETCD_MOUNT}/{version}'");
    for berth in lab.wait_healthy().berths {
        lab.on(&berth.name, &format!("echo \"{config}\" >/etc/berth/config.d/90-bench.toml; systemctl reload berth"))
            .ok();
    }
    lab.wait_until("the upgrade to begin", || !lab.record()["etcd"]["upgrade"].is_null());
    lab.berth(&["upgrade", "finish", "--yes"]).ok();
    assert_all_run(lab, NEW);
}

fn assert_all_run(lab: &Lab, series: &str) {
    for berth in lab.wait_healthy().berths {
        let status = must(lab.with_etcd(berth.endpoint(), lab.patience, async |client| client.status().await));
        assert!(status.version().starts_with(series), "{} runs etcd {}", berth.name, status.version());
    }
}
