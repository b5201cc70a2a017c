//! Whether berths can join a cluster as it is. Every finding is listed, each with its way out.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use berth_core::config::format_size;
use berth_core::etcd::{EtcdVersion, Support};
use berth_core::model::{BerthName, MemberId};
use berth_core::record::{OldMember, Wiring};
use etcd_client::{AlarmAction, AlarmType};
use futures::future::join_all;

use super::dial::{Endpoint, call};
use super::survey::{Seen, Survey};
use crate::cli::output::note;
use crate::pki::Visitor;

const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";

#[derive(Default)]
pub struct Findings {
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Findings {
    pub fn refuse(&mut self, why: impl Into<String>) {
        self.errors.push(why.into());
    }

    pub fn warn(&mut self, why: impl Into<String>) {
        self.warnings.push(why.into());
    }

    /// Prints them all, and fails if one is a refusal.
    pub fn tell(self) -> Result<()> {
        self.warnings.iter().for_each(|why| note(format_args!("warning: {why}")));
        self.errors.iter().for_each(|why| note(format_args!("error: {why}")));
        ensure!(self.errors.is_empty(), "nothing has changed");
        Ok(())
    }
}

/// What the record and the deployment need to know of the cluster.
pub struct Shape {
    pub wiring: Wiring,
    /// The oldest that a member runs.
    pub etcd: EtcdVersion,
    pub members: Vec<OldMember>,
    /// The largest member's.
    pub db_bytes: u64,
    /// The largest, if a member's metrics tell it.
    pub quota: Option<u64>,
}

/// `None` only after a refusal.
pub async fn judge(survey: &Survey, visitor: Option<&Visitor>, found: &mut Findings) -> Option<Shape> {
    survey.members.iter().for_each(|member| membership(member, survey, found));
    let (wiring, etcd) = (wiring(survey, visitor.is_some(), found), version(survey, found));
    alarms_and_auth(survey, found).await;
    peer_ports(survey, visitor, found).await;
    let db_bytes = survey.serving().map(|(_, state)| state.db_bytes).max()?;
    let quota = quota(survey, visitor, db_bytes, found).await;

    let old = |it: &Seen| Some(OldMember { id: it.id, name: it.name.clone(), host: it.peer.clone()?.host });
    Some(Shape {
        wiring: wiring?,
        etcd: etcd?,
        members: survey.members.iter().filter_map(old).collect(),
        db_bytes,
        quota,
    })
}

fn membership(member: &Seen, survey: &Survey, found: &mut Findings) {
    let (id, name) = (member.id, member.label());
    let remove = format!("`etcdctl member remove {id}`");
    if member.learner {
        return found.refuse(format!("{name} is a learner, and etcd allows only one; promote it, or run {remove}"));
    } else if member.name.is_empty() {
        return found.refuse(format!("{name} was added and has never started; start it, or run {remove}"));
    }
    // A joiner lists every member as NAME=URL, and etcd compares that with its own list.
    let rename = "restart it with another --name, which keeps its data and its ID";
    if name.parse::<BerthName>().is_ok() {
        found.refuse(format!("member {id} is named {name}, as a berth is; {rename}"));
    } else if name.contains([',', '=', '&', ';', '%']) {
        found.refuse(format!("member {id} is named {name:?}, which a joiner cannot list; {rename}"));
    } else if survey.members.iter().any(|other| other.name == name && other.id < id) {
        found.refuse(format!("member {id} is named {name}, as another is; {rename}"));
    }

    let update = format!("give it one that berths can reach, with `etcdctl member update {id} --peer-urls=URL`");
    let is_reachable = |peer: &&Endpoint| match peer.host.as_ip() {
        Some(ip) => !ip.is_loopback() && ip != Ipv4Addr::UNSPECIFIED,
        None => peer.host.as_str() != "localhost" && !peer.host.as_str().starts_with('['),
    };
    let Some(peer) = member.peer.as_ref().filter(is_reachable).filter(|_| member.peer_urls.len() == 1) else {
        return found.refuse(format!("{name}'s peer URLs are {}; {update}", member.peer_urls.join(",")));
    };
    if let Some((_, domain)) = peer.host.as_str().split_once('.').filter(|(it, _)| it.parse::<BerthName>().is_ok()) {
        found.warn(format!("{name} is at {}; deploy with another --domain than {domain}, or with none", peer.host));
    }
    if let Err(cause) = &member.state {
        let place = member.endpoint.as_ref().map_or_else(|| peer.host.to_string(), Endpoint::to_string);
        found.refuse(format!(
            "{name} does not serve at {place}: {cause:#}; berths call a member at the host of its peer URL, so it must \
             listen there, with a certificate for that host from the given CA; if it is gone, run {remove}"
        ));
    }
}

fn wiring(survey: &Survey, tls: bool, found: &mut Findings) -> Option<Wiring> {
    let peers = || survey.members.iter().filter_map(|member| member.peer.as_ref());
    if let Some(peer) = peers().find(|peer| peer.tls != tls) {
        found.refuse(format!(
            "clients {} TLS, and the peer URL {peer} differs; a berth has it on both ports or on neither, so make the \
             members alike first",
            if tls { "use" } else { "do without" }
        ));
    }
    let peer_ports: BTreeSet<_> = peers().map(|peer| peer.port).collect();
    if peer_ports.len() > 1 {
        found.refuse(format!("the members have the peer ports {peer_ports:?}; move them to one, a member at a time"));
    }
    if survey.client_port.is_none() {
        found.refuse("the members advertise no common client port; move them to one, a member at a time");
    }
    Some(Wiring { tls, client_port: survey.client_port?, peer_port: *peer_ports.first()? })
}

fn version(survey: &Survey, found: &mut Findings) -> Option<EtcdVersion> {
    let versions: BTreeSet<_> = survey.serving().map(|(_, state)| state.version).collect();
    let (oldest, newest) = (*versions.first()?, *versions.last()?);
    if oldest.series() != newest.series() {
        found.refuse(format!("members run both etcd {oldest} and {newest}; finish that upgrade first"));
    }
    match oldest.support() {
        Support::Refused(why) => found.refuse(format!(
            "{why}; upgrade the members with their own tool first, or start from a snapshot with `berth deploy --from`"
        )),
        _ if !oldest.is_tested() => found.warn(format!("Berth has never been run with the minor of etcd {oldest}")),
        Support::Fine | Support::Warned(_) => {}
    }
    Some(oldest)
}

async fn alarms_and_auth(survey: &Survey, found: &mut Findings) {
    let mut client = survey.client.clone();
    match call(client.alarm(AlarmAction::Get, AlarmType::None, None)).await {
        Ok(answer) => {
            for raised in answer.alarms() {
                let (member, (alarm, cure)) = (MemberId(raised.member_id()), name_and_cure(raised.alarm()));
                found.refuse(format!("member {member} has raised {alarm}; {cure}, then run `etcdctl alarm disarm`"));
            }
        }
        Err(cause) => found.refuse(format!("the alarms cannot be listed: {cause:#}; try again")),
    }
    // With auth on, this takes the role that changes of membership take.
    if let Err(cause) = call(client.role_list()).await {
        found.refuse(format!("the agents could not administer etcd: {cause:#}; give their user the role root"));
    }
}

fn name_and_cure(alarm: AlarmType) -> (&'static str, &'static str) {
    match alarm {
        AlarmType::Nospace => ("NOSPACE", "compact and defragment, or raise the quota"),
        AlarmType::Corrupt | AlarmType::None => ("CORRUPT", "replace that member"),
    }
}

async fn peer_ports(survey: &Survey, visitor: Option<&Visitor>, found: &mut Findings) {
    let peers: Vec<_> = survey.serving().filter_map(|(member, _)| Some((member, member.peer.as_ref()?))).collect();
    let knock = async |peer: &Endpoint| match peer.is_open().await {
        true => Some(peer.page("/version", visitor.map(|it| &it.peer)).await),
        false => None,
    };
    for ((member, peer), answer) in peers.iter().zip(join_all(peers.iter().map(|(_, peer)| knock(peer))).await) {
        let name = member.label();
        match answer.map(|page| page.map_err(|cause| cause.to_string())) {
            Some(Ok(_)) => {}
            None => found.warn(format!("{name}'s peer port {peer} is closed to this machine, so it is not checked")),
            Some(Err(cause)) if cause.contains("invalid peer certificate") => found.refuse(format!(
                "{name}'s peer certificate would not be accepted: {cause}; if the peers have a CA of their own, pass \
                 --peer-ca-cert and --peer-ca-key"
            )),
            Some(Err(cause)) if visitor.is_some_and(|it| it.is_bound_to_address) => found.warn(format!(
                "{name} refuses `tls.peer_cert` from this machine ({cause}), as it does if it checks source addresses"
            )),
            Some(Err(cause)) => found.refuse(format!(
                "{name} would refuse a berth at {peer}: {cause}; it must trust the peer CA, and have no \
                 --peer-cert-allowed-cn or --peer-cert-allowed-hostname"
            )),
        }
    }
}

/// etcd's status has it only from 3.6 on.
async fn quota(survey: &Survey, visitor: Option<&Visitor>, db_bytes: u64, found: &mut Findings) -> Option<u64> {
    let endpoints = survey.serving().filter_map(|(member, _)| member.endpoint.as_ref());
    let pages = join_all(endpoints.map(|it| it.page("/metrics", visitor.map(|it| &it.client)))).await;
    let read = |page: String| page.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC)?.parse::<f64>().ok());
    let quotas: BTreeSet<_> = pages.into_iter().flatten().filter_map(read).map(|bytes| bytes as u64).collect();
    match quotas.first() {
        None => {
            found.warn("no member's metrics tell its quota; set etcd.quota to at least their --quota-backend-bytes")
        }
        Some(least) if db_bytes > least / 10 * 9 => found.warn(format!(
            "the database has {} of the old members' quota of {}, which holds until they are removed",
            format_size(db_bytes),
            format_size(*least)
        )),
        Some(_) => {}
    }
    quotas.last().copied()
}
