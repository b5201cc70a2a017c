//! Changing the version of etcd, and going back from each stage.

mod refusals;
mod reload;
mod stack;
mod switch;

use std::time::Duration;

use berth_lab::harness::*;
use berth_lab::spec::LabSpec;
use serde_json::Value;

use crate::checks::*;
use crate::planned::shows;

const OLD: &str = "3.4";
const NEW: &str = "3.5";
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

fn setup() -> Setup {
    let setup = Setup::new().set("healing.report_interval", "1s").set("backup.segment_interval", "500ms");
    setup.set("maintenance.trial", "1s").etcd(OLD)
}

/// The lab's newest of a series.
fn release(series: &str) -> String {
    let mut cloud = LabSpec::default().cloud;
    cloud.etcd = series.to_owned();
    cloud.etcd_server().unwrap().parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned()
}

/// Replaces the scenario's part of these holders' configs.
#[track_caller]
fn reload(lab: &Lab, berths: &[&str], config: &str) {
    for berth in berths {
        let file = "/etc/berth/config.d/90-upgrade.toml";
        lab.on(berth, &format!("cat >{file} <<'END'\n{config}\nEND\nsystemctl reload berth")).ok();
    }
}

#[track_caller]
fn want(lab: &Lab, berths: &[&str], series: &str) {
    let version = release(series);
    reload(lab, berths, &format!("[etcd]\nversion = '{version}'\nbin_dir = '/opt/etcd/{version}'"));
}

#[track_caller]
fn upgrade(lab: &Lab, arguments: &[&str]) -> Output {
    lab.berth(&[&["upgrade"], arguments, &["--yes"]].concat())
}

#[track_caller]
fn assert_says(text: &str, all: &[&str]) {
    all.iter().for_each(|words| assert!(text.contains(words), "{words:?} is not in:\n{text}"));
}

fn versions(lab: &Lab) -> Value {
    lab.record()["etcd"].clone()
}

/// Waits until this many members themselves say that they run 3.5, the rest say 3.4, and none has the turn.
#[track_caller]
fn wait_upgraded(lab: &Lab, count: usize) -> Status {
    let berths = lab.wait_healthy().berths;
    let running = |series: &str| {
        let ask = |berth: &BerthStatus| lab.with_etcd(berth.endpoint(), ANSWER_LIMIT, async |it| it.status().await);
        berths.iter().filter(|berth| ask(berth).is_ok_and(|status| status.version().starts_with(series))).count()
    };
    lab.wait_until(&format!("{count} members to run {NEW}, and the others {OLD}"), || {
        running(NEW) == count && running(OLD) == berths.len() - count && lab.record()["turn"].is_null()
    });
    lab.wait_healthy()
}

#[track_caller]
fn wait_soaking(lab: &Lab) -> Status {
    lab.wait_until("the soak", || versions(lab)["upgrade"]["stage"]["name"] == "soaking");
    wait_upgraded(lab, 2)
}

/// Waits until no upgrade is open, and the record and every member have this series.
#[track_caller]
fn wait_settled(lab: &Lab, series: &str) -> Status {
    lab.wait_until(&format!("the record to settle on {series}"), || {
        let versions = versions(lab);
        versions["upgrade"].is_null() && versions["settled"] == release(series)
    });
    wait_upgraded(lab, if series == NEW { lab.record()["size"].as_u64().unwrap() as usize } else { 0 })
}

/// A checking writer, and a key whose lease a client keeps alive.
struct Clients {
    writer: Writer,
    lease: String,
    leased: Entry,
    _keeper: Running,
}

impl Clients {
    const LEASED: &str = "/leased";
    /// In seconds.
    const TTL: u32 = 30;

    #[track_caller]
    fn start(lab: &Lab) -> Self {
        let lease = lab.sh(&format!("etcdctl lease grant {} | cut -d' ' -f2", Self::TTL)).ok();
        let keep = format!("while sleep 0.2; do etcdctl lease keep-alive {lease} || true; done");
        let _keeper = lab.spawn(&["bash", "-ec", &keep]);
        lab.etcdctl_ok(&["put", "--lease", &lease, Self::LEASED, "alive"]);
        Self { writer: lab.writer(), lease, leased: state(lab, 0).keys[Self::LEASED].clone(), _keeper }
    }

    /// Asserts that no write is lost over this many switches, and that the lease still holds its key.
    #[track_caller]
    fn finish(self, lab: &Lab, switches: usize) {
        self.writer.finish_after(&vec![Kept::All; switches]);
        assert_eq!(state(lab, 0).keys.get(Self::LEASED), Some(&self.leased));
        let life = lab.etcdctl(&["lease", "timetolive", "--keys", &self.lease]).ok();
        assert_says(&life, &[&format!("granted with TTL({}s)", Self::TTL), Self::LEASED]);
    }
}

#[track_caller]
fn state(lab: &Lab, revision: i64) -> State {
    lab.state_at(lab.wait_healthy().leader().endpoint(), revision)
}
