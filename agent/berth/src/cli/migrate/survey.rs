//! What a running cluster says of itself, asked as a berth would ask it. Nothing here judges or changes it.

use anyhow::{Context, Result, bail, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{ClusterId, MemberId};
use etcd_client::{Client, GetOptions};
use futures::future::join_all;

use super::dial::{Endpoint, call};
use crate::pki::Visitor;

/// Nothing writes this key.
const READ_KEY: &str = "\0berth-migrate";

pub struct Survey {
    pub cluster_id: ClusterId,
    /// The port that every started member advertises to clients.
    pub client_port: Option<u16>,
    pub members: Vec<Seen>,
    /// Of the member that gave the list.
    pub client: Client,
}

pub struct Seen {
    pub id: MemberId,
    /// Empty until it has started.
    pub name: String,
    pub learner: bool,
    pub peer_urls: Vec<String>,
    /// Its first peer URL.
    pub peer: Option<Endpoint>,
    /// Where a berth would call it: at the host of its peer URL.
    pub endpoint: Option<Endpoint>,
    pub state: Result<State>,
}

/// Of a member through which a linearizable read has gone.
pub struct State {
    pub version: EtcdVersion,
    pub db_bytes: u64,
    pub is_leader: bool,
    pub client: Client,
}

impl Seen {
    pub fn label(&self) -> String {
        if self.name.is_empty() { format!("member {}", self.id) } else { self.name.clone() }
    }
}

impl Survey {
    /// One endpoint that answers is enough, since every member is then called at its own address.
    pub async fn take(endpoints: &[Endpoint], visitor: Option<&Visitor>) -> Result<Self> {
        let (mut lists, mut failures) = (Vec::new(), Vec::new());
        for (endpoint, list) in endpoints.iter().zip(join_all(endpoints.iter().map(|it| list(it, visitor))).await) {
            match list {
                Ok(list) => lists.push((endpoint, list)),
                Err(error) => failures.push(format!("{endpoint}: {error:#}")),
            }
        }
        let Some((first, (cluster_id, listed, client))) = lists.first() else {
            bail!("no member gives its cluster's members ({})", failures.join("; "));
        };
        if let Some((other, (id, ..))) = lists.iter().find(|(_, (id, ..))| id != cluster_id) {
            bail!("{first} is of the cluster {cluster_id}, and {other} of {id}; give the members of one");
        }

        let ports = |member: &etcd_client::Member| -> Vec<u16> {
            let urls = member.client_urls().iter().filter_map(|url| url.parse::<Endpoint>().ok());
            urls.filter(|url| url.tls == first.tls).map(|url| url.port).collect()
        };
        let started = || listed.iter().filter(|member| !member.name().is_empty());
        let client_port = started().flat_map(ports).find(|port| started().all(|member| ports(member).contains(port)));
        let visit = async |member: &etcd_client::Member| {
            let (id, peer_urls) = (MemberId(member.id()), member.peer_urls().to_vec());
            let peer = peer_urls.first().and_then(|url| url.parse::<Endpoint>().ok());
            let port = client_port.or(ports(member).first().copied());
            let endpoint = peer.clone().zip(port).map(|(peer, port)| Endpoint { tls: first.tls, port, ..peer });
            let state = state(endpoint.as_ref(), visitor, *cluster_id, id).await;
            Seen { id, name: member.name().to_owned(), learner: member.is_learner(), peer_urls, peer, endpoint, state }
        };
        let mut members = join_all(listed.iter().map(visit)).await;
        members.sort_by_key(Seen::label);
        Ok(Self { cluster_id: *cluster_id, client_port, members, client: client.clone() })
    }

    pub fn serving(&self) -> impl Iterator<Item = (&Seen, &State)> {
        self.members.iter().filter_map(|member| Some((member, member.state.as_ref().ok()?)))
    }
}

/// etcd lists members from local state, with or without quorum. Hence the read before it.
async fn list(endpoint: &Endpoint, visitor: Option<&Visitor>) -> Result<(ClusterId, Vec<etcd_client::Member>, Client)> {
    let mut client = endpoint.client(visitor).await?;
    read(&mut client).await?;
    let list = call(client.member_list()).await?;
    let cluster_id = ClusterId(list.header().context("its answer has no header")?.cluster_id());
    Ok((cluster_id, list.members().to_vec(), client))
}

async fn state(at: Option<&Endpoint>, visitor: Option<&Visitor>, cluster: ClusterId, id: MemberId) -> Result<State> {
    let mut client = at.context("it advertises no client URL of the same scheme")?.client(visitor).await?;
    let status = call(client.status()).await?;
    let header = status.header().context("its answer has no header")?;
    let (found, of) = (MemberId(header.member_id()), ClusterId(header.cluster_id()));
    ensure!((found, of) == (id, cluster), "what answers there is member {found} of the cluster {of}");
    read(&mut client).await?;
    let version = status.version().parse().with_context(|| format!("it runs version {:?}", status.version()))?;
    Ok(State {
        version,
        db_bytes: status.db_size().try_into().unwrap_or(0),
        is_leader: status.leader() == id.0,
        client,
    })
}

async fn read(client: &mut Client) -> Result<()> {
    let Err(error) = call(client.get(READ_KEY, Some(GetOptions::new().with_count_only()))).await else { return Ok(()) };
    if ["user name is empty", "user name not found", "permission denied"].contains(&error.to_string().as_str()) {
        bail!(
            "{error}: etcd's auth is on, and the agents must be its `root`, which takes TLS, --client-cert-auth on \
             every member, and a certificate of that name; see to those, or run `etcdctl auth disable`"
        );
    }
    Err(error)
}
