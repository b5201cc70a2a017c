//! What the backups read from the local member. Each stream has a connection of its own, so that one that waits for
//! S3 holds up no other call.

use std::sync::Arc;
use std::time::Duration;

use berth_backup::Auth;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{ClusterId, Fault};
use etcd_client::{Client, GetOptions, ResponseHeader, SnapshotStreaming};
use tokio::time::timeout;

use super::Members;
use super::error::{Answer, CallError};
use super::local::metrics_fault;
use super::probe::READ_KEY;
use super::route;
use super::watch::Watch;
use crate::host::Paths;

const DEADLINE: Duration = Duration::from_secs(5);
/// A snapshot's first piece waits for a commit, and for a defragmentation if one runs.
const SILENCE_MAX: Duration = Duration::from_mins(1);
/// It grows with each change to users and roles. Every other way to learn of those writes to the raft log.
const AUTH_METRIC: &str = "etcd_debugging_auth_revision ";
/// The auth revision of a cluster that has never had a user.
const AUTH_UNTOUCHED: u64 = 1;

#[derive(Clone)]
pub struct Feed {
    members: Arc<Members>,
    cluster_id: ClusterId,
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub revision: i64,
    pub raft_term: u64,
    pub applied_index: u64,
    pub db_bytes: u64,
    pub etcd: EtcdVersion,
}

pub struct SnapshotStream(SnapshotStreaming);

impl Feed {
    /// An answer from any other cluster is a fault.
    pub fn new(members: Arc<Members>, cluster_id: ClusterId) -> Self {
        Self { members, cluster_id }
    }

    /// By a linearizable read, so no write that has been acknowledged is later.
    pub async fn revision(&self) -> Result<i64, Fault> {
        let read = async {
            let response = self.client().await?.get(READ_KEY, Some(GetOptions::new().with_count_only())).await?;
            Ok(self.check(response.header())?.revision())
        };
        within(DEADLINE, "reading etcd's revision", read).await
    }

    pub async fn progress(&self) -> Result<Progress, Fault> {
        let read = async {
            let status = self.client().await?.status().await?;
            Ok(Progress {
                revision: self.check(status.header())?.revision(),
                raft_term: status.raft_term(),
                applied_index: status.raft_applied_index(),
                db_bytes: status.db_size().try_into().unwrap_or_default(),
                etcd: status.version().parse().map_err(|_| CallError::Transport("it names no version".to_owned()))?,
            })
        };
        within(DEADLINE, "asking for etcd's status", read).await
    }

    pub fn quota(&self) -> u64 {
        self.members.settings().quota
    }

    /// The TTL that a lease was granted with, or `None` once it has ended.
    pub async fn granted_ttl(&self, lease: i64) -> Result<Option<i64>, Fault> {
        let read = async { Ok(self.client().await?.lease_time_to_live(lease, None).await?.granted_ttl()) };
        within(DEADLINE, "looking a lease up", read).await.map(|ttl| (ttl > 0).then_some(ttl))
    }

    /// Through the member's socket if that serves, and otherwise through its client port.
    pub fn watch(&self, after: i64) -> Result<Watch, Fault> {
        let port = self.members.clients.local_channel().map_err(|error| error.into_fault("watching etcd".into()))?;
        Ok(Watch::new(route::by_socket(Paths::default().etcd_socket()), port, self.cluster_id, after))
    }

    pub async fn snapshot(&self) -> Result<SnapshotStream, Fault> {
        let open = async {
            let mut client = self.members.clients.fresh(None).await?.client;
            self.check(client.status().await?.header())?;
            Ok(SnapshotStream(client.snapshot().await?))
        };
        within(SILENCE_MAX, "taking a snapshot", open).await
    }

    /// `known` is the last answer, which spares a call.
    pub async fn auth(&self, known: Option<Auth>) -> Result<Auth, Fault> {
        let revision = self.auth_revision().await?;
        // Turning auth off moves the revision, and turning it on does not.
        let enabled = match known {
            _ if revision == AUTH_UNTOUCHED => false,
            Some(known) if known.enabled && known.revision == revision => true,
            _ => within(DEADLINE, "asking whether etcd's auth is on", self.is_auth_on()).await?,
        };
        Ok(Auth { revision, enabled })
    }

    async fn auth_revision(&self) -> Result<u64, Fault> {
        let metrics = self.members.metrics().await?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(AUTH_METRIC)?.parse::<f64>().ok());
        value.map(|value| value as u64).ok_or_else(|| metrics_fault(format!("they lack {}", AUTH_METRIC.trim_end())))
    }

    /// 3.4 has no call for this, but it says why a user without a name cannot log in.
    async fn is_auth_on(&self) -> Result<bool, CallError> {
        let answer = self.client().await?.auth_client().authenticate(String::new(), String::new()).await;
        match answer.map_err(CallError::from) {
            Err(error) if error.answer() == Some(Answer::AuthOff) => Ok(false),
            Err(error) if error.answer() != Some(Answer::BadLogin) => Err(error),
            _ => Ok(true),
        }
    }

    /// For calls whose answers are large.
    pub async fn own_client(&self) -> Result<Client, Fault> {
        within(DEADLINE, "connecting to etcd", async { Ok(self.members.clients.fresh(None).await?.client) }).await
    }

    async fn client(&self) -> Result<Client, CallError> {
        match self.members.clients.kept(None) {
            Some(client) => Ok(client),
            None => Ok(self.members.clients.fresh(None).await?.client),
        }
    }

    fn check<'a>(&self, header: Option<&'a ResponseHeader>) -> Result<&'a ResponseHeader, CallError> {
        let header = header.filter(|header| ClusterId(header.cluster_id()) == self.cluster_id);
        header.ok_or_else(|| CallError::Transport("the member is of another cluster".to_owned()))
    }
}

impl SnapshotStream {
    /// The database, and then its SHA-256.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let read = async { Ok(self.0.message().await?.map(|message| message.blob().to_vec())) };
        within(SILENCE_MAX, "taking a snapshot", read).await
    }
}

async fn within<T>(
    deadline: Duration,
    action: &str,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, Fault> {
    let result = timeout(deadline, call).await.unwrap_or(Err(CallError::TimedOut));
    result.map_err(|error| error.into_fault(action.to_owned()))
}
