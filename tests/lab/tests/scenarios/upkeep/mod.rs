//! Reloading the config, the maintenance window, defragmentation, and a full database.

mod config;
mod defrag;
mod no_space;
mod window;

use berth_lab::harness::*;
use jiff::Timestamp;

use crate::checks::*;
use crate::planned::{shows, write_ballast};

const MIB: u64 = 1 << 20;
const DROP_IN: &str = "/etc/berth/config.d/90-upkeep.toml";

fn setup() -> Setup {
    let setup = Setup::new().set("healing.report_interval", "1s").set("maintenance.trial", "1s");
    setup.set("maintenance.defrag_pause", "2s")
}

/// Replaces the scenario's part of the host's config, and then runs `command`.
fn configure(lab: &Lab, host: &str, config: &str, command: &str) -> Output {
    lab.on(host, &format!("cat >{DROP_IN} <<'END'\n{config}\nEND\n{command}"))
}

#[track_caller]
fn reload_all(lab: &Lab, config: &str) {
    for berth in BERTHS {
        configure(lab, berth, config, "systemctl reload berth").ok();
    }
}

/// Waits until every member's process has this argument, and the last has given the turn back.
#[track_caller]
fn wait_for_argument(lab: &Lab, argument: &str) {
    let script = "tr '\\0' '\\n' </proc/$(systemctl show --value --property=MainPID berth-etcd)/cmdline";
    for berth in BERTHS {
        let has_it = || lab.on(berth, script).stdout.lines().any(|line| line == argument);
        lab.wait_until(&format!("{berth} to run with {argument}"), has_it);
    }
    wait_at_rest(lab);
}

#[track_caller]
fn wait_for_quota(lab: &Lab, bytes: u64) {
    wait_for_argument(lab, &format!("--quota-backend-bytes={bytes}"));
}

#[track_caller]
fn wait_at_rest(lab: &Lab) {
    lab.wait_until("the turn to come back", || lab.record()["turn"].is_null());
    // Not for a healthy cluster, which one under the NOSPACE alarm never is.
    lab.wait_status("three voters to serve", |status| status.mentions("3 of 3 voters serve"));
}

#[track_caller]
fn wait_until_all_show(lab: &Lab, berths: &[&str], code: &str) -> Status {
    lab.wait_status(&format!("{berths:?} to show {code}"), |status| berths.iter().all(|it| shows(status, it, code)))
}

/// Whether no member has what [`fragment`] leaves. By etcd's word, since it sets room aside in the file.
fn all_are_small(lab: &Lab, status: &Status) -> bool {
    status.berths.iter().all(|berth| {
        let said = lab.with_etcd(berth.endpoint(), lab.patience, async |client| client.status().await);
        said.is_ok_and(|said| said.db_size().unsigned_abs() < 4 * MIB)
    })
}

/// Leaves 8 MiB of free pages in every member's database.
#[track_caller]
fn fragment(lab: &Lab, through: &BerthStatus) {
    write_ballast(lab, through, 32).unwrap();
    let dropped = lab.with_etcd(through.endpoint(), lab.patience, async |client| {
        client.delete("/ballast/", Some(etcd_client::DeleteOptions::new().with_prefix())).await?;
        let revision = client.put("/compacted", "", None).await?.header().unwrap().revision();
        client.compact(revision, None).await
    });
    dropped.unwrap();
}

/// One defragmentation, by etcd's own log.
#[derive(Debug)]
struct Stall {
    berth: String,
    began: Timestamp,
    ended: Timestamp,
    was_leading: bool,
}

/// Asserts that no leader was defragmented, and that the cluster had all its members for the pause between any two.
#[track_caller]
fn stalls_in_turn(lab: &Lab) -> Vec<Stall> {
    let log = Vec::from_iter(lab.journal().into_iter().filter(|entry| entry.source == "berth-etcd"));
    let starts = log.iter().enumerate().filter(|(_, entry)| entry.message.contains("starting defragment"));
    let stalls = Vec::from_iter(starts.map(|(at, start)| {
        let says = |entry: &JournalEntry, text| entry.instance == start.instance && entry.message.contains(text);
        let end = log[at..].iter().find(|entry| says(entry, "finished defragment\""));
        let role = log[..at].iter().rfind(|entry| says(entry, " became ")).unwrap();
        Stall {
            berth: start.berth.clone().unwrap(),
            began: start.time,
            ended: end.map_or(Timestamp::MAX, |entry| entry.time),
            was_leading: role.message.contains(" became leader "),
        }
    }));
    assert!(stalls.iter().all(|stall| !stall.was_leading), "a leader was defragmented: {stalls:#?}");
    let has_pause = |pair: &[Stall]| pair[1].began.duration_since(pair[0].ended).as_secs() >= 2;
    assert!(stalls.windows(2).all(has_pause), "no pause between two members: {stalls:#?}");
    stalls
}

/// The same once the journal, which trails, has a whole defragmentation of every member.
fn stalls_of_all(lab: &Lab) -> Vec<Stall> {
    for berth in BERTHS {
        lab.wait_for_log(berth, "finished defragment\"");
    }
    stalls_in_turn(lab)
}

#[track_caller]
fn assert_each_once(mut berths: Vec<String>) {
    berths.sort();
    assert_eq!(berths, BERTHS);
}
