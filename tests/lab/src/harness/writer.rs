//! The checking writer: numbered keys, written without pause through all members, and read back at the end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::{Client, GetOptions};
use jiff::Timestamp;
use tokio::time::error::Elapsed;
use tokio::time::{sleep, timeout};

use super::etcd::{Access, as_client};
use super::judge::{Acknowledgement, ENOUGH_WRITES, Holdings, Kept, Verdict, judge, longest_gap, value_of};
use super::{Lab, must, poll};
use crate::control::Control;
use crate::enter::ClientHost;
use crate::kernel::on_own_thread;

/// How long a member that failed a write is passed over, as a client's balancer would.
const REST: Duration = Duration::from_millis(500);
/// A connection to a host that lost its power never fails by itself.
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const LOOK_FOR_MEMBERS_EVERY: Duration = Duration::from_millis(500);
const READ_BACK_LIMIT: Duration = Duration::from_secs(10);
const PAGE: i64 = 5000;

#[derive(Clone, Copy, Debug)]
pub struct Pacing {
    /// How long one write may take before the writer moves on to another member.
    pub deadline: Duration,
    pub interval: Duration,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { deadline: Duration::from_millis(400), interval: Duration::from_millis(25) }
    }
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    /// The endpoints of members that the record does not name.
    strangers: Vec<String>,
    /// No write goes to a member that has failed until it answers again.
    reconnects_aside: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    access: Access,
    history: Vec<Acknowledgement>,
    last_error: String,
    timeouts: Vec<(Timestamp, String)>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn access(&self, host: &ClientHost) -> Result<Access> {
        let mut access = Access::of(host)?;
        access.endpoints.extend(self.strangers.iter().cloned());
        Ok(access)
    }

    fn stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

#[must_use = "only `finish` checks the writes"]
pub struct Writer {
    control: Control,
    patience: Duration,
    prefix: String,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl Lab {
    /// Starts writing to the members in the record. It follows members and CAs as they change, and may start before
    /// there is a cluster. On a cluster that serves, it returns after the first acknowledgement.
    pub fn writer(&self) -> Writer {
        self.writer_with(Pacing::default())
    }

    pub fn writer_with(&self, pacing: Pacing) -> Writer {
        self.start_writer(pacing, Shared::default())
    }

    /// Like etcd's own client, it reconnects in the background, and so spends no write on a member that is down.
    pub fn balancing_writer(&self, pacing: Pacing) -> Writer {
        self.start_writer(pacing, Shared { reconnects_aside: true, ..Shared::default() })
    }

    /// Also writes through members that are no berth's, and reads back from them.
    pub fn writer_also_through(&self, endpoints: impl IntoIterator<Item = String>) -> Writer {
        self.start_writer(Pacing::default(), Shared { strangers: Vec::from_iter(endpoints), ..Shared::default() })
    }

    fn start_writer(&self, pacing: Pacing, shared: Shared) -> Writer {
        let (shared, prefix) = (Arc::new(shared), format!("/lab/writer-{:08x}/", fastrand::u32(..)));
        let (control, state) = (self.control.clone(), shared.clone());
        let follower = std::thread::spawn(move || follow_members(&control, &state));
        let (control, state, keys) = (self.control.clone(), shared.clone(), prefix.clone());
        let writer = std::thread::spawn(move || as_client(&control, async |_| write(&state, &keys, pacing).await));
        let threads = vec![follower, writer];
        let writer = Writer { control: self.control.clone(), patience: self.patience, prefix, shared, threads };
        if self.ask::<crate::control::ClientDoor>(crate::control::Request::ClientDoor).endpoints.is_empty() {
            return writer;
        }
        poll(Duration::from_secs(5), || (writer.acknowledged() > 0).then_some(()));
        writer
    }
}

impl Writer {
    pub fn acknowledged(&self) -> usize {
        self.shared.state().history.len()
    }

    /// The longest time so far between two acknowledgements.
    pub fn longest_gap(&self) -> Duration {
        longest_gap(&self.shared.state().history)
    }

    /// When each write began that had no answer by its deadline, and its endpoint.
    pub fn timeouts(&self) -> Vec<(Timestamp, String)> {
        self.shared.state().timeouts.clone()
    }

    /// Waits until `count` more writes are acknowledged, which shows that the cluster serves now.
    #[track_caller]
    pub fn wait_for_more(&self, count: usize) {
        let wanted = self.acknowledged() + count;
        let reached = poll(self.patience, || (self.acknowledged() >= wanted).then_some(()));
        let last_error = self.shared.state().last_error.clone();
        assert!(reached.is_some(), "waited {:?} for {count} more writes. The last error: {last_error}", self.patience);
    }

    /// Waits until the cluster takes writes, stops, and asserts that every member that answers has every
    /// acknowledged write, and that only one cluster ever served.
    #[track_caller]
    pub fn finish(self) -> Verdict {
        self.finish_after(&[])
    }

    /// The same after restores or recoveries. `ended` says what is left of each epoch before the present one.
    #[track_caller]
    pub fn finish_after(mut self, ended: &[Kept]) -> Verdict {
        self.wait_for_more(ENOUGH_WRITES);
        must(self.stop());
        passed(self.judge_now(ended))
    }

    /// Asserts the same, and goes on writing.
    #[track_caller]
    pub fn check_after(&self, ended: &[Kept]) -> Verdict {
        self.wait_for_more(ENOUGH_WRITES);
        passed(self.judge_now(ended))
    }

    /// Stops and judges, without asserting anything.
    #[track_caller]
    pub fn verdict(mut self) -> Verdict {
        must(self.stop());
        self.judge_now(&[])
    }

    fn judge_now(&self, ended: &[Kept]) -> Verdict {
        // Before the reads, which owe nothing to a later write.
        let history = self.shared.state().history.clone();
        let members = poll(self.patience, || {
            let read_back = async |host| Ok(read_back(&self.shared.access(&host)?, &self.prefix).await);
            let read = on_own_thread(|| as_client(&self.control, read_back));
            read.ok().filter(|members| !members.is_empty())
        });
        judge(&history, &members.unwrap_or_default(), ended)
    }

    fn stop(&mut self) -> Result<()> {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        self.threads.drain(..).try_for_each(|thread| thread.join().ok().context("the writer panicked")?)
    }
}

#[track_caller]
fn passed(verdict: Verdict) -> Verdict {
    let violations: Vec<_> = verdict.violations.iter().map(ToString::to_string).collect();
    assert!(violations.is_empty(), "{}", violations.join("\n"));
    verdict
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// On a thread of its own, because a new certificate takes time that must not show as a gap.
fn follow_members(control: &Control, shared: &Shared) -> Result<()> {
    let mut host = ClientHost::enter(control)?;
    while !shared.stopped() {
        let access = shared.access(&host)?;
        shared.state().access = access;
        std::thread::park_timeout(LOOK_FOR_MEMBERS_EVERY);
        host.refresh()?;
    }
    Ok(())
}

struct Member {
    /// The client, and when it was made or last had a write acknowledged.
    client: Option<(Client, Instant)>,
    /// The member with the earliest is next.
    due: Instant,
    reconnecting: Option<tokio::task::JoinHandle<Client>>,
}

async fn reconnect(access: Access, endpoint: String) -> Client {
    loop {
        let attempt = async {
            let mut client = access.client(&endpoint).await.ok()?;
            client.status().await.is_ok().then_some(client)
        };
        match timeout(RECONNECT_AFTER, attempt).await {
            Ok(Some(client)) => return client,
            _ => sleep(REST).await,
        }
    }
}

async fn write(shared: &Shared, prefix: &str, pacing: Pacing) -> Result<()> {
    let started = Instant::now();
    let mut members: BTreeMap<String, Member> = BTreeMap::new();
    for number in (0..).take_while(|_| !shared.stopped()) {
        sleep(pacing.interval).await;
        let access = shared.state().access.clone();
        members.retain(|endpoint, _| access.endpoints.contains(endpoint));
        for endpoint in &access.endpoints {
            let new = Member { client: None, due: started, reconnecting: None };
            let member = members.entry(endpoint.clone()).or_insert(new);
            if let Some(reconnected) = member.reconnecting.take_if(|task| task.is_finished()) {
                member.client = Some((reconnected.await?, Instant::now()));
            }
        }
        let ready = members.iter_mut().filter(|(_, member)| member.reconnecting.is_none());
        let Some((endpoint, member)) = ready.min_by_key(|(_, member)| member.due) else { continue };

        let attempt = async {
            let (client, alive) = match &mut member.client {
                Some(connected) => connected,
                none => none.insert((access.client(endpoint).await?, Instant::now())),
            };
            let reply = timeout(pacing.deadline, client.put(key(prefix, number), value_of(number), None)).await??;
            *alive = Instant::now();
            let header = reply.header().context("a reply without a header")?;
            anyhow::Ok(Acknowledgement {
                number,
                at: started.elapsed(),
                revision: header.revision(),
                cluster: header.cluster_id(),
            })
        };
        let began = Timestamp::now();
        match attempt.await {
            Ok(acknowledgement) => {
                shared.state().history.push(acknowledgement);
                member.due = Instant::now();
            }
            Err(error) => {
                shared.state().last_error = format!("{endpoint}: {error:#}");
                shared.state().timeouts.extend(error.is::<Elapsed>().then(|| (began, endpoint.clone())));
                member.client.take_if(|(_, alive)| alive.elapsed() > RECONNECT_AFTER);
                member.due = Instant::now() + REST;
                if shared.reconnects_aside {
                    member.reconnecting = Some(tokio::spawn(reconnect(access.clone(), endpoint.clone())));
                }
            }
        }
    }
    Ok(())
}

fn key(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:010}")
}

/// The holdings of every member through which linearizable reads go.
async fn read_back(access: &Access, prefix: &str) -> Vec<Holdings> {
    let read = async |endpoint: &str| loop {
        match holdings(access, endpoint, prefix).await {
            Err(error) if format!("{error:#}").contains("leader changed") => {}
            other => break other,
        }
    };
    let reads = access.endpoints.iter().map(|endpoint| timeout(READ_BACK_LIMIT, read(endpoint)));
    futures::future::join_all(reads).await.into_iter().flatten().flatten().collect()
}

async fn holdings(access: &Access, endpoint: &str, prefix: &str) -> Result<Holdings> {
    let mut client = access.client(endpoint).await?;
    let mut keys = BTreeMap::new();
    loop {
        let from = key(prefix, keys.last_key_value().map_or(0, |(last, _)| last + 1));
        let page = client.get(from, Some(GetOptions::new().with_range(format!("{prefix}~")).with_limit(PAGE))).await?;
        for pair in page.kvs() {
            let number = pair.key_str()?.trim_start_matches(prefix).parse()?;
            keys.insert(number, (String::from_utf8_lossy(pair.value()).into(), pair.mod_revision()));
        }
        if !page.more() {
            let cluster = page.header().context("a reply without a header")?.cluster_id();
            return Ok(Holdings { endpoint: endpoint.into(), cluster, keys });
        }
    }
}
