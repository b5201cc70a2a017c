//! An etcd that serves one data directory to this process alone.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_core::model::{ClusterId, MemberId};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, ConnectOptions, StatusResponse};
use nix::sys::signal::Signal;
use tokio::time::{sleep, timeout};

use super::Programs;
use super::identity::{Identity, LOOPBACK};
use super::process::{Cause, Failed, Process};
use crate::host::programs::SERVER;

const POLL: Duration = Duration::from_millis(10);
/// A port that was free a moment ago may be taken by the time that etcd asks for it.
const PORT_TRIES: u32 = 5;
/// A failed call is explained by etcd's end, if that follows within this time.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// etcd dials its peers through a proxy if it is told of one, and nothing can listen on this port.
const NO_WAY_OUT: &str = "http://127.0.0.1:0";

const FLAGS: [&str; 12] = [
    "--listen-peer-urls=https://127.0.0.1:0",
    "--initial-advertise-peer-urls=https://127.0.0.1:0",
    "--name=scratch",
    "--initial-cluster=scratch=https://127.0.0.1:0",
    // A directory without a member is then an error, and not a new cluster.
    "--initial-cluster-state=existing",
    "--quota-backend-bytes=-1",
    // A sole voter waits for one election, and leases run down from then on.
    "--heartbeat-interval=10",
    "--election-timeout=50",
    "--enable-grpc-gateway=false",
    "--logger=zap",
    "--log-outputs=stderr",
    "--log-level=error",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The directory's member is its cluster's only one. Any other would wait for its peers for ever.
    Alone,
    /// Removes every other member first. It changes the log for good, so it is for a copy.
    ForceNewCluster,
}

/// A running scratch etcd, which is killed when this is dropped.
pub struct Scratch {
    client: Client,
    process: Process,
    pub cluster_id: ClusterId,
    pub member_id: MemberId,
    /// When it first answered. Leases that expire take it further.
    pub revision: i64,
}

impl Programs {
    /// Returns once etcd has applied its whole log.
    pub async fn start(&self, data: &Path, start: Start) -> Result<Scratch> {
        let data = self.hand_over(data.to_owned()).await?;
        let mut tries = 0;
        loop {
            tries += 1;
            match self.start_once(data.clone(), start).await {
                Err(error) if Failed::cause_of(&error) == Some(Cause::PortTaken) && tries < PORT_TRIES => {}
                result => return result.context("cannot start a scratch etcd"),
            }
        }
    }

    async fn start_once(&self, data: PathBuf, start: Start) -> Result<Scratch> {
        let port = TcpListener::bind((LOOPBACK, 0)).and_then(|listener| listener.local_addr());
        let url = format!("https://{}", port.context("finding a free port")?);
        let identity = Identity::generate()?;
        let (add_tls, urls) = (identity.for_server()?, url.clone());
        let mut process = self.spawn(SERVER, move |command| {
            let mut data_dir = OsString::from("--data-dir=");
            data_dir.push(data);
            command.args(FLAGS).arg(data_dir).env("HTTP_PROXY", NO_WAY_OUT).env("HTTPS_PROXY", NO_WAY_OUT);
            command.args([format!("--listen-client-urls={urls}"), format!("--advertise-client-urls={urls}")]);
            command.args((start == Start::ForceNewCluster).then_some("--force-new-cluster"));
            add_tls(command);
        })?;

        let mut client =
            Client::connect([url], Some(ConnectOptions::default().with_tls(identity.for_client()))).await?;
        let status = tokio::select! {
            status = caught_up(&mut client) => status,
            ending = process.ended() => bail!(ending?.failure()),
        };
        let header = status.header().context("its status has no header")?;
        let (cluster_id, member_id) = (ClusterId(header.cluster_id()), MemberId(header.member_id()));
        Ok(Scratch { client, process, cluster_id, member_id, revision: header.revision() })
    }
}

/// Not by a read, which an alarm may forbid.
async fn caught_up(client: &mut Client) -> StatusResponse {
    loop {
        match client.status().await {
            Ok(status) if status.leader() != 0 && status.raft_applied_index() >= status.raft_index() => return status,
            _ => sleep(POLL).await,
        }
    }
}

impl Scratch {
    /// It is etcd's `root`.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Whichever member they name.
    pub async fn disarm_alarms(&self) -> Result<()> {
        let mut client = self.client();
        let raised = client.alarm(AlarmAction::Get, AlarmType::None, None).await.context("listing alarms")?;
        for alarm in raised.alarms() {
            let mut of = AlarmOptions::new();
            of.with_member(alarm.member_id());
            client.alarm(AlarmAction::Deactivate, alarm.alarm(), Some(of)).await.context("disarming an alarm")?;
        }
        Ok(())
    }

    /// Once this returns, etcd is gone and `member/snap/db` holds all that it had applied.
    pub async fn stop(self) -> Result<()> {
        // A snapshot begins with a commit. A shutdown would add nothing but a second in which leases run down.
        let committed = async { self.client().snapshot().await?.message().await }.await;
        self.kill().await;
        committed.map(drop).context("the scratch etcd did not write its database")
    }

    /// Returns once it has let go of its files.
    pub async fn kill(mut self) {
        self.process.signal(Signal::SIGKILL);
        let _ = self.process.ended().await;
    }

    /// After a call has failed: how etcd ended, if it has. If not, it is killed.
    pub async fn end(mut self) -> Option<Failed> {
        match timeout(LAST_WORDS, self.process.ended()).await {
            Ok(ending) => ending.ok().map(|ending| ending.failure()),
            Err(_) => {
                self.kill().await;
                None
            }
        }
    }
}
