//! The commands of docs/runbooks, as the pages have them, with a real Prometheus looking on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use berth_lab::harness::{Lab, Output, Prometheus, Setup, lab_binary};

use crate::checks::BERTHS;

/// A page, and for each of its rehearsals the alerts that fire.
type Page = (&'static str, &'static [&'static [&'static str]]);

const OF_QUORUM: &[Page] = &[
    ("restored.md", &[&["BerthRestored"]]),
    ("no-quorum.md", &[&["BerthNoQuorum"], &["BerthNoQuorum"]]),
    ("slow.md", &[&["BerthElections"]]),
];
const OF_INSTANCES: &[Page] = &[
    ("stuck.md", &[&["BerthPaused", "BerthOperationStuck"]]),
    ("silence.md", &[&["BerthSilent", "BerthAgentDown"]]),
    ("member-down.md", &[&["BerthNoFailureTolerated", "BerthMemberDown"]]),
    ("volumes.md", &[&["BerthVolumeFailing", "BerthWaiting"]]),
    ("aws.md", &[&["BerthAwsThrottled"]]),
];
const OF_DATA: &[Page] = &[
    // A leader that is elected during the outage has no chain to fall behind.
    ("backups.md", &[&["BerthBackupBehind|BerthBackupChainBroken", "BerthAwsFailing"]]),
    ("disk-full.md", &[&["BerthDiskNearlyFull", "BerthNoRoomToDefragment"]]),
    ("divergence.md", &[&["BerthCorruptAlarm"]]),
    ("database-full.md", &[&["BerthNoSpace", "BerthDatabaseLarge"]]),
    ("certificates.md", &[&["BerthCertificateExpiring", "BerthCertificateExpiresSoon"]]),
];

const INDEX: &str = "README.md";
const HEAL: &str = "berth-lab heal\n";
/// Exit codes 3 to 5 are what these two found, and no failure of theirs. Waiting for health is another matter.
const PRELUDE: &str = r#"set -o pipefail
berth() {
    command berth "$@" && return
    local code=$?
    [[ ($* == status || $* == doctor) && $code == [345] ]] || return $code
}
"#;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/runbooks")
}

fn read(page: &str) -> String {
    std::fs::read_to_string(folder().join(page)).unwrap_or_else(|error| panic!("docs/runbooks/{page}: {error}"))
}

fn blocks(page: &str) -> Vec<String> {
    read(page).split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect()
}

fn is_rehearsal(block: &str) -> bool {
    block.contains("berth-lab ") && block != HEAL
}

/// The lab that the index describes.
fn lab() -> Lab {
    let [line] = &blocks(INDEX)[..] else { panic!("the index should have one block of commands") };
    let settings = line.split("--set ").skip(1).map(|rest| rest.split_whitespace().next().unwrap());
    let settings = settings.map(|setting| setting.split_once('=').unwrap());
    settings.fold(Setup::new(), |setup, (key, value)| setup.set(key, value)).up()
}

struct Reader<'a> {
    lab: &'a Lab,
    prometheus: Prometheus<'a>,
    /// For the files that the commands write.
    directory: tempfile::TempDir,
}

impl Reader<'_> {
    fn follow(&self, (page, rehearsals): Page) {
        let blocks = blocks(page);
        let parts = Vec::from_iter(blocks.chunk_by(|_, next| !is_rehearsal(next)));
        assert_eq!(parts.len(), rehearsals.len(), "the rehearsals of {page}");
        for (part, alerts) in parts.into_iter().zip(rehearsals) {
            eprintln!("{:.0} {page}", jiff::Timestamp::now());
            alerts.iter().for_each(|alert| self.prometheus.wait_cleared(alert));
            self.run(&part[0]);
            alerts.iter().for_each(|alert| self.prometheus.wait_firing(alert));
            part[1..].iter().for_each(|block| self.run(block));
            alerts.iter().for_each(|alert| self.prometheus.wait_cleared(alert));
        }
    }

    fn run(&self, block: &str) {
        let here = format!("cd {}\n", self.directory.path().display());
        let comment = block.lines().next().unwrap();
        if block.contains("berth-lab ") {
            let path = format!("PATH={}:$PATH\n", lab_binary().parent().unwrap().display());
            self.again(|| self.lab.outside(&format!("{here}{path}{block}")));
        } else if comment == "# On each instance" {
            BERTHS.iter().for_each(|berth| self.again(|| self.lab.on(berth, block)));
        } else if let Some(berth) = comment.strip_prefix("# On the instance of ") {
            self.again(|| self.lab.on(berth, block));
        } else {
            // A line at a time, so that what is done is not done again. One that sets a variable goes with the next.
            let lines = block.replace("\\\n", "");
            for lines in Vec::from_iter(lines.lines()).split_inclusive(|line| !line.contains("=$(")) {
                self.again(|| self.lab.sh(&format!("{here}{PRELUDE}{}", lines.join("\n"))));
            }
        }
    }

    /// A reader is slower than this test, which may come before the agents have reported what the page describes.
    fn again(&self, command: impl Fn() -> Output) {
        self.lab.wait_until("the page's command to succeed", || {
            let output = command();
            if !output.succeeded() {
                eprintln!("{} ended with {:?}: {}{}", output.command, output.code, output.stdout, output.stderr);
            }
            output.succeeded()
        });
    }
}

fn follow(pages: &[Page]) {
    let lab = lab();
    let reader = Reader { lab: &lab, prometheus: lab.prometheus(), directory: tempfile::tempdir().unwrap() };
    pages.iter().for_each(|page| reader.follow(*page));
    lab.wait_healthy();
}

#[test]
#[ignore = "long: tests/run --full"]
fn the_runbooks_for_lost_quorum_and_restores_work() {
    follow(OF_QUORUM);
}

#[test]
#[ignore = "long: tests/run --full"]
fn the_runbooks_for_instances_and_aws_work() {
    follow(OF_INSTANCES);
}

#[test]
#[ignore = "long: tests/run --full"]
fn the_runbooks_for_data_and_certificates_work() {
    follow(OF_DATA);
}

#[test]
fn every_alert_links_to_a_runbook_that_starts_with_its_rehearsal_and_is_run() {
    let run = BTreeSet::from_iter([OF_QUORUM, OF_INSTANCES, OF_DATA].concat().iter().map(|(page, _)| page.to_string()));
    let files = std::fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(BTreeSet::from_iter(files.filter(|name| name != INDEX)), run);
    for page in &run {
        assert!(read(page).lines().nth(2) == Some("```sh") && is_rehearsal(&blocks(page)[0]), "{page}");
    }

    let (index, mut linked) = (read(INDEX), BTreeSet::new());
    for (alert, rule) in super::alerts::rules() {
        let link = rule.lines().find_map(|line| line.trim().strip_prefix("runbook_url: docs/runbooks/"));
        let page = link.unwrap_or_else(|| panic!("{alert} has no runbook"));
        let row = index.lines().find(|row| row.contains(&format!("]({page})")));
        assert!(row.is_some_and(|row| row.contains(&format!("`{alert}`"))), "the index lacks {alert} beside {page}");
        linked.insert(page.to_owned());
    }
    assert_eq!(linked, run);
}
