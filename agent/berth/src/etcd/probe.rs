//! Asks a member how it is, and whether it serves.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use berth_core::etcd::EtcdVersion;
use berth_core::model::{ClusterId, Host, MemberId};
use berth_core::observe::{Member, MemberStatus, Peers, Probe};
use etcd_client::{Client, GetOptions, StatusResponse};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::Members;
use super::clients::address_of;
use super::error::{Answer, CallError};
use super::knock::{Port, Ports, knock};

/// For a whole probe.
const DEADLINE: Duration = Duration::from_secs(1);
/// A kept connection that is silent for this long may lead to where the member used to be.
const DOUBT_AFTER: Duration = Duration::from_millis(250);
/// The TCP connections start this late, because etcd logs each of them as a failed handshake.
const KNOCK_AFTER: Duration = Duration::from_millis(500);
/// Nothing writes this key.
pub(super) const READ_KEY: &str = "\0berth-probe";

impl Members {
    /// Probes all of them at once.
    pub async fn peers(&self, hosts: &[Host]) -> Peers {
        self.clients.retain_peers(hosts);
        let probes = join_all(hosts.iter().map(|host| self.probe(Some(host)))).await;
        Peers(hosts.iter().cloned().zip(probes).collect())
    }

    /// A member that is starting holds the connection until it serves, so a waiting probe learns of that at once.
    pub async fn probe(&self, via: Option<&Host>) -> Probe {
        let deadline = Instant::now() + DEADLINE;
        let (mut client, response) = match self.status_or_failure(via, deadline).await {
            Ok(answered) => answered,
            Err(failure) => {
                self.clients.forget(via);
                return failure;
            }
        };
        let mut status = match read_status(&response) {
            Ok(status) => status,
            Err(cause) => return Probe::Rejected { cause },
        };
        // A learner refuses the read, and without a leader it could only wait.
        if !status.learner && status.leader.is_some() {
            status.members = timeout_at(deadline, current_members(&mut client)).await.ok().and_then(Result::ok);
        }
        Probe::Answered(status)
    }

    async fn status_or_failure(&self, via: Option<&Host>, deadline: Instant) -> Result<Answered, Probe> {
        let address = address_of(via);
        let knock = || knock(&address, &self.config.etcd, deadline);
        let mut status =
            pin!(async { timeout_at(deadline, self.status(via)).await.unwrap_or(Err(CallError::TimedOut)) });
        let (result, ports) = tokio::select! {
            result = &mut status => (result, None),
            ports = async { sleep(KNOCK_AFTER).await; knock().await } => (status.await, Some(ports)),
        };
        match (result, ports) {
            (Ok(answered), _) => Ok(answered),
            (Err(error), Some(ports)) => Err(explain(error, ports)),
            (Err(CallError::TimedOut), None) => Err(Probe::Unreachable),
            (Err(error), None) => Err(explain(error, knock().await)),
        }
    }

    /// Over the kept connection, or else over a new one, which is then kept.
    async fn status(&self, via: Option<&Host>) -> Result<Answered, CallError> {
        let anew = async {
            let mut fresh = self.clients.fresh(via).await?;
            let answered = (fresh.client.clone(), fresh.client.status().await?);
            self.clients.keep(via, fresh);
            Ok(answered)
        };
        let Some(mut kept) = self.clients.kept(via) else { return anew.await };
        let mut as_before = pin!(async move { kept.status().await.map(|response| (kept, response)) });
        match tokio::time::timeout(DOUBT_AFTER, &mut as_before).await {
            Ok(Ok(answered)) => Ok(answered),
            Ok(Err(_)) => anew.await,
            Err(_) => tokio::select! {
                Ok(answered) = as_before => Ok(answered),
                result = anew => result,
            },
        }
    }
}

type Answered = (Client, StatusResponse);

fn explain(error: CallError, ports: Ports) -> Probe {
    match (error, ports.client.max(ports.peer)) {
        (error @ CallError::Etcd { .. }, _) => Probe::Rejected { cause: error.to_string() },
        (CallError::Transport(cause), _) if ports.client == Port::Open => Probe::Rejected { cause },
        (_, Port::Open) => Probe::Mute,
        (_, Port::Closed) => Probe::Refused,
        (_, Port::Silent) => Probe::Unreachable,
    }
}

fn read_status(response: &StatusResponse) -> Result<MemberStatus, String> {
    let header = response.header().ok_or("its status has no header")?;
    let version = response.version();
    Ok(MemberStatus {
        id: MemberId(header.member_id()),
        cluster_id: ClusterId(header.cluster_id()),
        leader: (response.leader() != 0).then(|| MemberId(response.leader())),
        learner: response.is_learner(),
        version: version.parse::<EtcdVersion>().map_err(|error| format!("it runs version {version:?}: {error}"))?,
        raft_index: response.raft_index(),
        applied_index: response.raft_applied_index(),
        revision: header.revision(),
        db_bytes: response.db_size().try_into().unwrap_or(0),
        db_used_bytes: response.raft_used_db_size().try_into().unwrap_or(0),
        no_space: response.errors().iter().any(|error| error.contains("NOSPACE")),
        corrupt: response.errors().iter().any(|error| error.contains("CORRUPT")),
        storage: series_in(response.storage_version()),
        members: None,
    })
}

pub(super) fn series_in(version: &str) -> Option<(u32, u32)> {
    version.parse().ok().map(EtcdVersion::series)
}

/// Returns once the member has applied everything that the cluster had committed when the call began. The caller
/// sets the deadline.
pub(super) async fn linearizable_read(client: &mut Client) -> Result<(), CallError> {
    loop {
        let Err(error) = client.get(READ_KEY, Some(GetOptions::new().with_count_only())).await else { return Ok(()) };
        let error = CallError::from(error);
        match error.answer() {
            // A handover of leadership must not make every member look unwell.
            Some(Answer::LeaderChanged) => {}
            // etcd waits for the quorum's word before it looks at permissions, so this refusal proves as much.
            Some(Answer::Unauthorised) => return Ok(()),
            _ => return Err(error),
        }
    }
}

/// etcd lists members from local state, with or without quorum. Hence the read before it.
async fn current_members(client: &mut Client) -> Result<Arc<[Member]>, CallError> {
    linearizable_read(client).await?;
    let list = client.member_list().await?;
    let members = list.members().iter().map(|member| {
        let peer_url = member.peer_urls().first().cloned().unwrap_or_default();
        Member {
            id: MemberId(member.id()),
            name: member.name().to_owned(),
            host: Host::of_url(&peer_url).unwrap_or_else(|| peer_url.as_str().into()),
            peer_url,
            learner: member.is_learner(),
        }
    });
    Ok(members.collect())
}
