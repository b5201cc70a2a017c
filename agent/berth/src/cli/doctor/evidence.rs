//! All that the checks go by. Each part is what was seen, or why it could not be.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use berth_core::config::{AddressKind, ClusterName, format_duration};
use berth_core::model::{BerthName, Fault, FaultKind, GroupName, Host, InstanceId, Report, SetupReport};
use berth_core::observe::{BucketRecord, Groups, Interface, Inventory, Usage, Volume, VolumeState};
use berth_core::record::{Berth, Record};
use berth_core::status::{AgedReport, Status};
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use super::diagnosis::{Checked, Unanswered};
use crate::aws::{Account, Hook, HostedZone, Nic, Node, SecurityGroup, Site, VpcDns, ZoneScope};
use crate::bucket::{Encryption, LifecycleRule, StoredIssued};
use crate::cli::status::Look;
use crate::cli::target::Target;
use crate::pki::Trust;

/// For one look, with its retries and pages. A look that needs the result of a failed one is not tried.
const LOOK_DEADLINE: Duration = Duration::from_secs(20);

pub(super) type Seen<T> = Result<T, Fault>;

pub(super) struct Evidence {
    pub cluster: ClusterName,
    pub region: String,
    /// The AWS profile, if a flag names one.
    pub profile: Option<String>,
    pub bucket: String,
    /// The prefix of the cluster's keys.
    pub folder: String,
    pub caller: Seen<String>,
    /// Of the looks below.
    pub denials: Vec<Fault>,
    pub state: Seen<State>,
    pub settings: BucketSettings,
    pub clients: Seen<(Vec<StoredIssued>, Option<Trust>)>,
    pub inventory: Seen<Inventory>,
    /// Those with the cluster's tag, and any other that has one of its instances.
    pub groups: Seen<Groups>,
    pub untagged_groups: Vec<GroupName>,
    pub hooks: BTreeMap<GroupName, Seen<Vec<Hook>>>,
    pub nodes: Seen<Vec<Node>>,
    /// The nodes', and the berths'.
    pub nics: Seen<Vec<Nic>>,
    pub security_groups: Seen<Vec<SecurityGroup>>,
    /// With the VPC's ID. Absent when members go by IP addresses alone, and while there is no interface.
    pub vpc_dns: Option<Seen<(String, VpcDns)>>,
    /// Absent unless the agents' config names one.
    pub zone: Option<ZoneEvidence>,
}

/// The record and the reports.
pub(super) struct State {
    pub look: Look,
    pub status: Status,
    pub reports: Vec<AgedReport>,
    /// By this machine's clock, before and after S3 told its own.
    pub asked: (Timestamp, Timestamp),
}

pub(super) struct BucketSettings {
    pub is_versioned: Seen<bool>,
    pub encryption: Seen<Option<Encryption>>,
    pub public_access_block: Seen<[(&'static str, bool); 4]>,
    pub lifecycle: Seen<Option<Vec<LifecycleRule>>>,
}

pub(super) struct ZoneEvidence {
    pub id: String,
    pub scope: Seen<Option<ZoneScope>>,
    /// The A record of each of the cluster's names, if it has one.
    pub records: BTreeMap<Host, Seen<Option<Vec<Ipv4Addr>>>>,
}

/// Bounds each look, and keeps the denials.
#[derive(Default)]
pub(super) struct Looker(RefCell<Vec<Fault>>);

impl Looker {
    pub(super) async fn at<T>(&self, what: &str, look: impl Future<Output = Seen<T>>) -> Seen<T> {
        let late = |_| {
            let detail = format!("timed out after {}", format_duration(LOOK_DEADLINE));
            Err(Fault::new(FaultKind::Undecided, format!("the look at {what}"), detail))
        };
        let seen = timeout(LOOK_DEADLINE, look).await.unwrap_or_else(late);
        self.0.borrow_mut().extend(seen.as_ref().err().filter(|fault| fault.kind == FaultKind::Denied).cloned());
        seen
    }
}

impl Evidence {
    pub(super) async fn gather(target: &Target, profile: Option<String>) -> Self {
        let (looker, account, bucket) = (Looker::default(), target.account(), &target.bucket);
        let cluster = async {
            let state = looker.at("the record and the reports", State::read(target)).await;
            let known = state.as_ref().ok();
            let ec2 = Ec2Evidence::gather(&looker, target, &account, known);
            let (ec2, zone) = tokio::join!(ec2, ZoneEvidence::gather(&looker, target, known));
            (state, ec2, zone)
        };
        let clients = async { tokio::try_join!(bucket.list_issued(), bucket.trust()) };
        let ((state, ec2, zone), caller, clients, is_versioned, encryption, public_access_block, lifecycle) = tokio::join!(
            cluster,
            looker.at("the caller", account.caller()),
            looker.at("the clients' certificates", clients),
            looker.at("the versioning", bucket.is_versioned()),
            looker.at("the encryption", bucket.default_encryption()),
            looker.at("the public access block", bucket.public_access_block()),
            looker.at("the lifecycle rules", bucket.lifecycle_rules()),
        );
        let Ec2Evidence { inventory, groups, untagged_groups, hooks, nodes, nics, security_groups, vpc_dns } = ec2;
        Self {
            cluster: target.cluster.clone(),
            region: target.region.clone(),
            profile,
            bucket: bucket.name().to_owned(),
            folder: bucket.folder(),
            caller,
            denials: looker.0.into_inner(),
            state,
            settings: BucketSettings { is_versioned, encryption, public_access_block, lifecycle },
            clients,
            inventory,
            groups,
            untagged_groups,
            hooks,
            nodes,
            nics,
            security_groups,
            vpc_dns,
            zone,
        }
    }

    pub(super) fn setup(&self) -> Option<&SetupReport> {
        self.state.as_ref().ok()?.setup()
    }

    pub(super) fn address_kind(&self) -> Checked<AddressKind> {
        let has_interfaces = self.inventory.as_ref().is_ok_and(|inventory| !inventory.interfaces.is_empty());
        let state = self.state.as_ref()?;
        let by_name = state.record().filter(|record| !record.berths.is_empty()).map(|_| AddressKind::Dns);
        let kind = state.address_kind().or(has_interfaces.then_some(AddressKind::Eni)).or(by_name);
        kind.ok_or_else(|| Unanswered("neither a report nor the record tells the kind of address".into()))
    }

    /// The berths that should have a member: by the record, or without one by the tags.
    pub(super) fn berths(&self) -> Checked<Vec<Mooring<'_>>> {
        let (record, inventory) = (self.state.as_ref()?.record(), self.inventory.as_ref()?);
        let names: BTreeSet<BerthName> = match record {
            Some(record) => record.wanted_berths().collect(),
            None => {
                let of_groups = self.groups.iter().flat_map(|groups| &groups.0).map(|group| &group.berth);
                let of_volumes = inventory.volumes.iter().filter(|volume| is_usable(volume)).map(|volume| &volume.name);
                of_volumes.chain(of_groups).flatten().flatten().copied().collect()
            }
        };
        if names.is_empty() {
            return Err(Unanswered(format!("neither a record nor a tag names a berth of {}", self.cluster)));
        }
        Ok(names.into_iter().map(|name| Mooring::new(name, record, inventory)).collect())
    }

    pub(super) fn primary_nic(&self, instance: &InstanceId) -> Option<&Nic> {
        self.nics.iter().flatten().find(|nic| nic.is_primary && nic.instance.as_ref() == Some(instance))
    }

    /// The interface at which peers and clients reach the berth. Only an ENI is there without a holder.
    pub(super) fn serving_nic(&self, berth: &Mooring<'_>) -> Checked<Option<&Nic>> {
        let nics = self.nics.as_ref()?;
        if self.address_kind()? != AddressKind::Eni {
            return Ok(berth.holder().and_then(|holder| self.primary_nic(holder)));
        }
        let by_ip = |ip| nics.iter().find(|nic| nic.ip == ip);
        let by_tag = || nics.iter().find(|nic| berth.interfaces.first().is_some_and(|own| own.id == nic.id));
        Ok(berth.entry.and_then(|entry| entry.host.as_ip()).and_then(by_ip).or_else(by_tag))
    }
}

/// What the record and EC2 have of one berth.
pub(super) struct Mooring<'a> {
    pub name: BerthName,
    pub entry: Option<&'a Berth>,
    /// The record's, or else the first with the berth's tags.
    pub volume: Option<&'a Volume>,
    /// All usable volumes with the berth's tags.
    pub candidates: Vec<&'a Volume>,
    pub interfaces: Vec<&'a Interface>,
}

impl<'a> Mooring<'a> {
    fn new(name: BerthName, record: Option<&'a Record>, inventory: &'a Inventory) -> Self {
        let entry = record.and_then(|record| record.berths.get(&name));
        let is_candidate = |volume: &&Volume| {
            let is_former = record.is_some_and(|record| record.has_retired(&volume.id));
            volume.has_cluster_tag && volume.name == Some(Ok(name)) && is_usable(volume) && !is_former
        };
        let candidates = Vec::from_iter(inventory.volumes.iter().filter(is_candidate));
        let volume = match entry.and_then(|entry| entry.volume.as_ref()) {
            Some(id) => inventory.volume(id).filter(|volume| volume.state != VolumeState::Gone),
            None => candidates.first().copied(),
        };
        let interfaces = inventory.interfaces.iter().filter(|interface| interface.name == Some(Ok(name))).collect();
        Self { name, entry, volume, candidates, interfaces }
    }

    pub(super) fn holder(&self) -> Option<&'a InstanceId> {
        self.volume?.holder()
    }
}

fn is_usable(volume: &Volume) -> bool {
    volume.state != VolumeState::Gone && volume.usage != Some(Usage::Retired)
}

/// EC2's own name for an Elastic IP, which is in no hosted zone.
fn names_an_eip(host: &Host) -> bool {
    host.as_str().starts_with("ec2-")
}

impl State {
    async fn read(target: &Target) -> Seen<Self> {
        let before = Timestamp::now();
        let look = Look::at(target).await?;
        let (status, reports) = (look.status(target), look.reports(&BTreeSet::new()));
        Ok(Self { look, status, reports, asked: (before, Timestamp::now()) })
    }

    /// By S3's clock.
    pub(super) fn now(&self) -> Timestamp {
        self.look.listing.now
    }

    pub(super) fn record(&self) -> Option<&Record> {
        if let BucketRecord::Present { record, .. } = &self.look.record { Some(record) } else { None }
    }

    /// The newest word on it, however old: a config outlasts its instances.
    fn setup(&self) -> Option<&SetupReport> {
        let told = self.reports.iter().filter_map(|aged| Some((aged.age, aged.report.setup.as_ref()?)));
        told.min_by_key(|(age, _)| *age).map(|(_, setup)| setup)
    }

    /// Agents of an earlier release do not tell it, and a name in a domain may be of either other kind.
    fn address_kind(&self) -> Option<AddressKind> {
        let by_host = || {
            let host = &self.record()?.berths.values().next()?.host;
            host.as_ip().map(|_| AddressKind::Eni).or(names_an_eip(host).then_some(AddressKind::Eip))
        };
        self.setup().map(|setup| setup.address).or_else(by_host)
    }

    fn hosts(&self) -> impl Iterator<Item = (BerthName, &Host)> {
        let berths = self.record().into_iter().flat_map(|record| record.berths.iter().filter(|it| record.wants(*it.0)));
        berths.map(|(name, entry)| (*name, &entry.host))
    }

    /// The berths that go by a name in the user's domain.
    pub(super) fn names(&self) -> impl Iterator<Item = (BerthName, &Host)> {
        self.hosts().filter(|(_, host)| host.as_ip().is_none() && !names_an_eip(host))
    }

    pub(super) fn service_name(&self) -> Option<Host> {
        self.setup()?.service_name.as_deref().map(Host::from)
    }

    pub(super) fn uses_dns(&self) -> bool {
        self.service_name().is_some() || self.hosts().any(|(_, host)| host.as_ip().is_none())
    }

    pub(super) fn fresh(&self) -> impl Iterator<Item = &Report> {
        self.reports.iter().filter(|aged| aged.is_fresh()).map(|aged| &*aged.report)
    }

    /// The fresh report of each wanted berth's holder, or why there is none. It has one entry at least.
    pub(super) fn holders(&self) -> Vec<Checked<(BerthName, &Report)>> {
        let rows = self.status.berths.iter().filter(|row| row.wanted);
        let holders = Vec::from_iter(rows.map(|row| {
            let report = self.fresh().find(|report| Some(&report.instance) == row.instance.as_ref());
            Ok((row.name, report.ok_or_else(|| Unanswered(format!("{} has no holder that reports", row.name)))?))
        }));
        if holders.is_empty() { vec![Err(Unanswered("no holder of a berth reports".into()))] } else { holders }
    }
}

struct Ec2Evidence {
    inventory: Seen<Inventory>,
    groups: Seen<Groups>,
    untagged_groups: Vec<GroupName>,
    hooks: BTreeMap<GroupName, Seen<Vec<Hook>>>,
    nodes: Seen<Vec<Node>>,
    nics: Seen<Vec<Nic>>,
    security_groups: Seen<Vec<SecurityGroup>>,
    vpc_dns: Option<Seen<(String, VpcDns)>>,
}

impl Ec2Evidence {
    async fn gather(looker: &Looker, target: &Target, account: &Account, state: Option<&State>) -> Self {
        let entries = state.and_then(State::record).into_iter().flat_map(|record| record.berths.values());
        let volumes = Vec::from_iter(entries.filter_map(|entry| entry.volume.clone()));
        let kind = state.and_then(State::address_kind).unwrap_or(AddressKind::Eni);
        let (inventory, mut groups) = tokio::join!(
            looker.at("the volumes and addresses", account.inventory(kind, &volumes)),
            looker.at("the groups", account.groups(None)),
        );

        let nodes = async {
            let mut ids = BTreeSet::from_iter(copied(&inventory)?.instances.iter().map(|it| it.id.clone()));
            ids.extend(groups.iter().flat_map(|it| &it.0).flat_map(|group| &group.members).map(|it| it.id.clone()));
            ids.extend(state.into_iter().flat_map(State::fresh).map(|report| report.instance.clone()));
            account.nodes(&ids).await
        };
        let nodes = looker.at("the instances", nodes).await;
        let tagged_count = groups.as_ref().map_or(0, |groups| groups.0.len());
        if let (Ok(tagged), Ok(nodes)) = (&groups, &nodes) {
            groups = looker.at("the groups", with_untagged(account, tagged.clone(), nodes)).await;
        }

        let untagged_groups = groups.iter().flat_map(|it| &it.0).skip(tagged_count).map(|it| it.name.clone()).collect();
        let hooks = join_all(
            groups
                .iter()
                .flat_map(|it| &it.0)
                .map(async |group| (group.name.clone(), looker.at("the hooks", account.hooks(&group.name)).await)),
        );
        let nics = async {
            let ids = Vec::from_iter(copied(&inventory)?.interfaces.iter().map(|it| it.id.clone()));
            account.nics(copied(&nodes)?, &ids).await
        };
        let (hooks, nics) = tokio::join!(hooks, looker.at("the interfaces", nics));

        let security_groups = async { account.security_groups(copied(&nics)?).await };
        let vpc_dns = async {
            let vpc = copied(&nics).map(|nics| nics.first().map(|nic| nic.vpc.clone())).transpose();
            let vpc = vpc.filter(|_| state.is_some_and(State::uses_dns))?;
            let look = async { Ok((copied(&vpc)?.clone(), Site::new(&target.sdk).dns(copied(&vpc)?).await?)) };
            Some(looker.at("the VPC", look).await)
        };
        let (security_groups, vpc_dns) = tokio::join!(looker.at("the security groups", security_groups), vpc_dns);
        Self {
            inventory,
            groups,
            untagged_groups,
            hooks: hooks.into_iter().collect(),
            nodes,
            nics,
            security_groups,
            vpc_dns,
        }
    }
}

/// Passes the fault of a look on to one that needs it.
fn copied<T>(seen: &Seen<T>) -> Seen<&T> {
    seen.as_ref().map_err(Fault::clone)
}

/// Appends the groups that have one of `nodes` and lack the cluster's tag.
async fn with_untagged(account: &Account, mut groups: Groups, nodes: &[Node]) -> Seen<Groups> {
    for node in nodes {
        if node.group.as_ref().is_some_and(|name| groups.0.iter().all(|group| group.name != *name)) {
            let found = account.groups(Some(&node.id)).await?.0;
            groups.0.extend(found.into_iter().filter(|group| Some(&group.name) == node.group.as_ref()));
        }
    }
    Ok(groups)
}

impl ZoneEvidence {
    async fn gather(looker: &Looker, target: &Target, state: Option<&State>) -> Option<Self> {
        let state = state?;
        let id = state.setup()?.hosted_zone.clone()?;
        let zone = HostedZone::new(&target.sdk, &id);
        let scope = looker.at("the hosted zone", zone.scope()).await;
        // One at a time, since the whole account shares a few requests a second.
        let (mut records, mut last) = (BTreeMap::new(), Ok(None));
        for name in state.names().map(|(_, host)| host.clone()).chain(state.service_name()) {
            if last.is_ok() {
                last = looker.at("the DNS records", zone.addresses(name.as_str())).await;
            }
            records.insert(name, last.clone());
        }
        Some(Self { id, scope, records })
    }
}
