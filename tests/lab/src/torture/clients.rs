//! Clients that read, put, swap, take leases and watch, each through one member at a time, and note all that they see.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::{
    Client, Compare, CompareOp, EventType, KeyValue, PutOptions, ResponseHeader, Txn, TxnOp, WatchOptions,
};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::history::{Action, Answer, Call, Change, History, LEASED, Outcome};
use crate::enter::ClientHost;
use crate::harness::{Access, Lab, as_client, must};

const PREFIX: &str = "/torture/";
const CALLERS: u64 = 4;
const WATCHERS: u64 = 2;
/// Few, so that the callers get in each other's way.
const KEYS: u8 = 4;
const PAUSE: Duration = Duration::from_millis(30);
/// A member that takes longer is left for another.
const DEADLINE: Duration = Duration::from_secs(1);
const LEASE_SECONDS: i64 = 3;

#[must_use = "only `finish` gives the history"]
pub struct Clients {
    shared: Arc<Shared>,
    callers: Vec<JoinHandle<Result<Vec<Call>>>>,
    watchers: Vec<JoinHandle<Result<Vec<Change>>>>,
    exports: BTreeMap<i64, BTreeMap<String, String>>,
}

struct Shared {
    started: Instant,
    answers: AtomicUsize,
    /// The highest revision in an answer.
    served: AtomicI64,
    is_ending: AtomicBool,
    /// The revision at which the watchers stop.
    last: AtomicI64,
}

impl Clients {
    pub fn start(lab: &Lab, seed: u64) -> Self {
        let (answers, is_ending, last) = (AtomicUsize::new(0), AtomicBool::new(false), AtomicI64::new(i64::MAX));
        let shared = Arc::new(Shared { started: Instant::now(), answers, served: AtomicI64::new(0), is_ending, last });
        let mut seeds = Rng::with_seed(seed);
        let callers = (0..CALLERS).map(|name| spawn(lab, &shared, seeds.fork(), async move |it| it.call(name).await));
        let callers = callers.collect();
        let watchers = (0..WATCHERS).map(|_| spawn(lab, &shared, seeds.fork(), Session::watch)).collect();
        Self { shared, callers, watchers, exports: BTreeMap::new() }
    }

    #[track_caller]
    pub fn wait_for_answers(&self, lab: &Lab, count: usize) {
        let wanted = self.shared.answers.load(Relaxed) + count;
        lab.wait_until(&format!("{count} more answers"), || self.shared.answers.load(Relaxed) >= wanted);
    }

    /// Notes what the backups restore for the latest revision.
    #[track_caller]
    pub fn export_backup(&mut self, lab: &Lab) {
        let revision = self.shared.served.load(Relaxed);
        lab.wait_for_backup(revision);
        let listed =
            lab.in_export(&format!("--to-revision {revision}"), "", &format!("restored get {PREFIX} --prefix"));
        let mut lines = listed.lines().map(String::from);
        self.exports.insert(revision, std::iter::from_fn(|| lines.next().zip(lines.next())).collect());
    }

    /// For a cluster that serves. It waits for the leases to run out.
    #[track_caller]
    pub fn finish(mut self, lab: &Lab) -> History {
        self.shared.is_ending.store(true, Relaxed);
        let calls = join(lab, std::mem::take(&mut self.callers)).concat();
        let endpoint = lab.wait_healthy().leader().endpoint().to_owned();
        let last = lab.wait_for("the leases to run out", || {
            let state = lab.state_at(&endpoint, 0);
            state.keys.values().all(|entry| entry.lease == 0).then_some(state.revision)
        });
        self.shared.last.store(last, Relaxed);
        self.watchers.push(spawn(lab, &self.shared, Rng::new(), Session::watch));
        let mut watches = join(lab, std::mem::take(&mut self.watchers));
        let mut log = watches.pop().unwrap_or_default();
        log.retain(|change| change.revision <= last);
        let epochs = must(serde_json::from_value(lab.record()["epoch"]["number"].take()).context("the record's epoch"));
        History { calls, watches, log, exports: std::mem::take(&mut self.exports), epochs }
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, Relaxed);
        self.shared.last.store(0, Relaxed);
    }
}

fn spawn<T: Send + 'static>(
    lab: &Lab,
    shared: &Arc<Shared>,
    random: Rng,
    work: impl AsyncFnOnce(Session) -> T + Send + 'static,
) -> JoinHandle<Result<T>> {
    let (control, shared) = (lab.control().clone(), shared.clone());
    std::thread::spawn(move || {
        as_client(&control, async |host| Ok(work(Session { host, shared, random, client: None }).await))
    })
}

#[track_caller]
fn join<T>(lab: &Lab, threads: Vec<JoinHandle<Result<T>>>) -> Vec<T> {
    lab.wait_until("the clients to end", || threads.iter().all(JoinHandle::is_finished));
    must(threads.into_iter().map(|thread| thread.join().ok().context("a client panicked")?).collect())
}

struct Session {
    host: ClientHost,
    shared: Arc<Shared>,
    random: Rng,
    client: Option<Client>,
}

impl Session {
    /// Gives None if the request fails, and takes the next one to any member.
    async fn ask<T>(&mut self, request: impl AsyncFnOnce(Client) -> Result<T>) -> Option<T> {
        let attempt = async {
            let client = match self.client.take() {
                Some(client) => client,
                None => {
                    self.host.refresh()?;
                    let access = Access::of(&self.host)?;
                    access.client(self.random.choice(&access.endpoints).context("there is no member")?).await?
                }
            };
            let reply = timeout(DEADLINE, request(client.clone())).await??;
            self.client = Some(client);
            anyhow::Ok(reply)
        };
        let reply = attempt.await.ok();
        if reply.is_none() {
            sleep(PAUSE * 3).await;
        }
        reply
    }

    async fn call(mut self, name: u64) -> Vec<Call> {
        let (mut calls, mut modified) = (Vec::new(), HashMap::new());
        while !self.shared.is_ending.load(Relaxed) {
            sleep(PAUSE).await;
            let (key, value) = (format!("{PREFIX}{}", self.random.u8(..KEYS)), format!("{name}-{}", calls.len()));
            let expected = modified.get(&key).copied().unwrap_or_default();
            let call = match self.random.u8(..20) {
                0..8 => self.perform(key, Action::Get, None).await,
                8..11 => self.perform(key, Action::Put { value }, None).await,
                // Nothing overwrites these, so a backup that has lost one shows it to the end.
                11 => self.perform(format!("{PREFIX}once/{value}"), Action::Put { value }, None).await,
                12..18 => self.perform(key, Action::Swap { expected, value }, None).await,
                _ => match self.put_with_lease(value).await {
                    Some(call) => call,
                    None => continue,
                },
            };
            match &call.answer {
                Some(Answer { outcome: Outcome::Found(Some(Change { revision, .. })), .. })
                | Some(Answer { outcome: Outcome::Written, revision, .. }) => {
                    modified.insert(call.key.clone(), *revision);
                }
                _ => {}
            }
            calls.push(call);
            // Otherwise all would end up with the member that has lasted longest.
            self.client.take_if(|_| self.random.u8(..100) == 0);
        }
        calls
    }

    /// Half of the leases are revoked, and the others run out.
    async fn put_with_lease(&mut self, value: String) -> Option<Call> {
        let mut until = self.shared.started.elapsed() + Duration::from_secs(LEASE_SECONDS.unsigned_abs());
        let lease = self.ask(async |mut client| Ok(client.lease_grant(LEASE_SECONDS, None).await?.id())).await?;
        let call = self.perform(format!("{LEASED}{value}"), Action::Put { value }, Some(lease)).await;
        if self.random.bool() {
            until = until.min(self.shared.started.elapsed());
            self.ask(async |mut client| Ok(client.lease_revoke(lease).await?)).await;
        }
        Some(Call { leased_until: Some(until), ..call })
    }

    async fn perform(&mut self, key: String, action: Action, lease: Option<i64>) -> Call {
        let started = self.shared.started;
        let answer = |header: Option<&ResponseHeader>, outcome| {
            let header = header.context("a reply without a header")?;
            Ok(Answer { ended: started.elapsed(), cluster: header.cluster_id(), revision: header.revision(), outcome })
        };
        let request = async |mut client: Client| match &action {
            Action::Get => {
                let reply = client.get(&*key, None).await?;
                answer(reply.header(), Outcome::Found(reply.kvs().first().map(put_of)))
            }
            Action::Put { value } => {
                let options = lease.map(|lease| PutOptions::new().with_lease(lease));
                answer(client.put(&*key, &**value, options).await?.header(), Outcome::Written)
            }
            Action::Swap { expected, value } => {
                let swap = Txn::new().when([Compare::mod_revision(&*key, CompareOp::Equal, *expected)]);
                let reply = client.txn(swap.and_then([TxnOp::put(&*key, &**value, None)])).await?;
                answer(reply.header(), if reply.succeeded() { Outcome::Written } else { Outcome::Refused })
            }
        };
        let began = started.elapsed();
        let answer = self.ask(request).await;
        self.shared.answers.fetch_add(answer.iter().count(), Relaxed);
        self.shared.served.fetch_max(answer.as_ref().map_or(0, |answer| answer.revision), Relaxed);
        Call { key, action, began, answer, leased_until: None }
    }

    /// As any client does, it opens its watch again after the last revision that it saw.
    async fn watch(mut self) -> Vec<Change> {
        let (mut seen, shared) = (Vec::new(), self.shared.clone());
        let position = |seen: &[Change]| seen.last().map_or(1, |change| change.revision);
        let is_done = |seen: &[Change]| position(seen) >= shared.last.load(Relaxed);
        while !is_done(&seen) {
            let options = WatchOptions::new().with_prefix().with_start_revision(position(&seen) + 1);
            let opened = self.ask(async |mut client| Ok(client.watch(PREFIX, Some(options)).await?)).await;
            let Some(mut stream) = opened else { continue };
            while !is_done(&seen)
                && let Ok(Ok(Some(reply))) = timeout(DEADLINE * 2, stream.message()).await
            {
                seen.extend(reply.events().iter().filter_map(|event| {
                    let change = put_of(event.kv()?);
                    Some(if event.event_type() == EventType::Put { change } else { Change { value: None, ..change } })
                }));
            }
            self.client = None;
            sleep(PAUSE).await;
        }
        seen
    }
}

fn put_of(pair: &KeyValue) -> Change {
    let [key, value] = [pair.key(), pair.value()].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    Change { revision: pair.mod_revision(), key, value: Some(value) }
}
