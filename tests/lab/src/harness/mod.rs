//! What scenarios are written with. A method that returns no `Result` panics when it fails, and a lab that is dropped during a panic
//! saves its journals and prints their end.
//!
//! ```text
//! let lab = Setup::new().address(Address::Eip).set("healing.fence_after", "6s").up();
//! let writer = lab.writer();
//! let leader = lab.wait_healthy().leader().clone();
//! lab.fault(FaultKind::Terminate, &[&leader.name]);
//! assert_eq!(lab.wait_replaced(&leader).member_id, leader.member_id);
//! writer.finish();
//! ```
//!
//! A `host` is an instance ID or a berth, which stands for its holder. A `volume` is a volume ID or a berth.

mod access;
mod backups;
mod bucket;
mod bystanders;
mod cloud;
mod command;
mod etcd;
mod judge;
mod plain;
mod prometheus;
mod setup;
mod share;
mod state;
mod status;
mod writer;

use std::path::PathBuf;
use std::process::Child;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use berth_cloud::{CallFault, Failure, Fault, Service, Tags};
use serde::de::DeserializeOwned;

pub use self::bystanders::Bystanders;
pub use self::cloud::{agent_user_data, berth_tags};
pub use self::command::{Output, Running};
pub(crate) use self::etcd::{Access, as_client};
pub use self::judge::{Kept, Verdict, Violation};
pub use self::plain::{EC_SEC1, Pki, PlainMember, RSA_PKCS1, RSA_PKCS8, plain_flags};
pub use self::prometheus::Prometheus;
pub use self::setup::{Setup, lab_binary};
pub use self::share::Share;
pub use self::state::{Entry, State};
pub use self::status::{BerthStatus, Health, Role, Status};
pub use self::writer::{Pacing, Writer};
pub use crate::control::*;
pub use crate::kernel::image::Image;
pub use crate::place::{BUCKET, CLUSTER, STACK};
use crate::spec::LabSpec;
pub use crate::spec::{Address, DEFAULT_DOMAIN, DEFAULT_IMAGE};

const JOURNAL_TAIL: usize = 80;

/// A running lab, which ends when this value is dropped or its process dies.
pub struct Lab {
    control: Control,
    spec: LabSpec,
    keeper: Child,
    _share: Share,
    expected_denials: Mutex<Vec<String>>,
    /// How long any wait lasts before it fails.
    pub patience: Duration,
}

/// Unwraps with the whole chain of causes, and blames the scenario's line.
#[track_caller]
pub(crate) fn must<T>(result: anyhow::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

/// Polls until `probe` gives a value. It looks often at first, and leaves the CPU to the lab in a long wait.
fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        let probing = Instant::now();
        if let Some(value) = probe() {
            return Some(value);
        }
        if began.elapsed() > limit {
            return None;
        }
        let pause = (began.elapsed() / 20).max(probing.elapsed() * 2);
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(500)));
    }
}

impl Lab {
    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> T {
        must(self.control.ask(&request))
    }

    #[track_caller]
    pub fn tell(&self, request: Request) {
        must(self.control.tell(&request));
    }

    /// The lab's control channel, for requests that are expected to fail.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Waits until `probe` gives a value. `what` completes "waited for ...".
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, probe: impl FnMut() -> Option<T>) -> T {
        self.wait_within(self.patience, what, probe)
    }

    #[track_caller]
    pub fn wait_within<T>(&self, limit: Duration, what: &str, probe: impl FnMut() -> Option<T>) -> T {
        match poll(limit, probe) {
            Some(value) => value,
            None => panic!("waited {limit:?} for {what}"),
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, || condition().then_some(()));
    }

    /// Checks again and again that `condition` is true throughout `span`.
    #[track_caller]
    pub fn holds_for(&self, span: Duration, what: &str, mut condition: impl FnMut() -> bool) {
        assert!(poll(span, || (!condition()).then_some(())).is_none(), "it did not hold for {span:?} that {what}");
    }

    #[track_caller]
    pub fn journal(&self) -> Vec<JournalEntry> {
        self.ask(Request::Journal(None))
    }

    /// The journal of an instance, or of all that a berth has had.
    #[track_caller]
    pub fn journal_of(&self, host: &str) -> Vec<JournalEntry> {
        self.ask(Request::Journal(Some(host.into())))
    }

    /// Waits for the first entry of [`Self::journal_of`] that contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, host: &str, text: &str) -> JournalEntry {
        self.wait_for(&format!("{host} to log {text:?}"), || {
            let journal = self.control.journal(Some(host)).ok()?;
            journal.into_iter().find(|entry| entry.instance.is_some() && entry.message.contains(text))
        })
    }

    fn save_evidence(&self) -> anyhow::Result<PathBuf> {
        let name = std::thread::current().name().unwrap_or("lab").replace("::", "-");
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix(&format!("berth-lab-failure-{name}-")).tempdir()?.keep();
        // The daemon's log is there even if the daemon no longer answers.
        let _ = std::fs::copy(self.control.dir.log(), directory.join("daemon.log"));
        let journal = self.control.journal(None)?;
        let calls: Vec<serde_json::Value> = self.control.ask(&Request::Calls)?;
        std::fs::write(
            directory.join("journal.txt"),
            String::from_iter(journal.iter().map(|line| format!("{line}\n"))),
        )?;
        std::fs::write(directory.join("calls.jsonl"), String::from_iter(calls.iter().map(|call| format!("{call}\n"))))?;
        std::fs::write(directory.join("world.json"), serde_json::to_string_pretty(&self.control.world()?)?)?;

        // etcd says so much that it would push out all the rest.
        let telling: Vec<_> = journal.iter().filter(|entry| entry.source != "berth-etcd").collect();
        telling[telling.len().saturating_sub(JOURNAL_TAIL)..].iter().for_each(|entry| eprintln!("{entry}"));
        Ok(directory)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let world = self.control.world();
        let (failures, denials, grants) = world.map(|it| (it.failures, it.denials, it.grants)).unwrap_or_default();
        let denials = self.unexpected(denials);
        if std::thread::panicking() || !failures.is_empty() || !denials.is_empty() {
            match self.save_evidence() {
                Ok(directory) => eprintln!("The whole journal and the API calls are in {}", directory.display()),
                Err(error) => eprintln!("The journals could not be saved: {error:#}"),
            }
        }
        denials.iter().for_each(|denial| eprintln!("IAM denied {denial}"));
        let stopped = crate::lifecycle::stop(&self.control.dir);
        let _ = self.keeper.wait();
        if !std::thread::panicking() {
            must(stopped);
            must(access::note_grants(&grants));
            assert!(failures.is_empty(), "the lab itself failed: {}", failures.join("; "));
            assert!(denials.is_empty(), "IAM denied what the scenario did not expect: {}", denials.join("; "));
        }
    }
}
