//! A stack's parameters: what they mean, and how flags change them.

use anyhow::{Result, bail, ensure};
use berth_core::config::AddressKind;
use berth_core::model::{BerthName, Size};

use super::args::DeployArgs;
use super::etcd::Etcd;
use super::software::Agent;
use super::template::{Layout, Template};
use crate::aws::Pairs;

pub const CLUSTER: &str = "ClusterName";
pub const BUCKET: &str = "Bucket";
pub const PREFIX: &str = "BucketPrefix";
pub const MEMBERS: &str = "Members";
pub const VPC: &str = "VpcId";
pub const ADDRESS: &str = "AddressKind";
pub const DOMAIN: &str = "DomainName";
pub const HOSTED_ZONE: &str = "HostedZoneId";
pub const SERVICE_NAME: &str = "ServiceName";
pub const IMAGE: &str = "ImageId";
pub const INSTANCE_TYPE: &str = "InstanceType";
pub const VOLUME_SIZE: &str = "VolumeSize";
pub const VOLUME_IOPS: &str = "VolumeIops";
pub const VOLUME_THROUGHPUT: &str = "VolumeThroughput";
pub const EXTRA_USER_DATA: &str = "ExtraUserData";
pub const VOLUME_KEY: &str = "VolumeKmsKeyArn";
pub const CLOUDWATCH: &str = "CloudWatch";
pub const AGENT_CONFIG: &str = "AgentConfig";
pub const AGENT_DIGEST: &str = "AgentSha256";
pub const ETCD_VERSION: &str = "EtcdVersion";
pub const ETCD_DIGEST: &str = "EtcdSha256";

/// A change of one of these would cut the members off from their data, or from each other.
const FIXED: [&str; 8] = [CLUSTER, BUCKET, PREFIX, VPC, ADDRESS, DOMAIN, HOSTED_ZONE, VOLUME_KEY];
const FIXED_IN_A_POOL: [&str; 7] = ["Subnet0", "Subnet1", "Subnet2", "Zone0", "Zone1", "Zone2", "CreateTimeout"];
/// The berths that have a subnet of their own. Later ones share these unless they are given one.
const FIRST_BERTHS: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters(pub Pairs);

impl Parameters {
    /// Empty if it is not set, as in the templates.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.to_owned(), value.to_string());
    }

    /// `None` is the image's own.
    pub fn set_agent(&mut self, agent: Option<&Agent>) {
        self.set(AGENT_DIGEST, agent.map(|agent| agent.upload.digest.to_string()).unwrap_or_default());
    }

    pub fn set_etcd(&mut self, etcd: Option<&Etcd>) {
        self.set(ETCD_VERSION, etcd.map(|etcd| etcd.version.to_string()).unwrap_or_default());
        self.set(ETCD_DIGEST, etcd.map(|etcd| etcd.upload.digest.to_string()).unwrap_or_default());
    }

    pub fn layout(&self) -> Layout {
        Layout::of(&self.0)
    }

    pub fn size(&self) -> u8 {
        self.get(MEMBERS).parse().unwrap_or(FIRST_BERTHS)
    }

    pub fn berths(&self) -> Vec<BerthName> {
        (0..self.size()).filter_map(BerthName::new).collect()
    }

    pub fn address(&self) -> AddressKind {
        AddressKind::ALL.into_iter().find(|kind| kind.as_str() == self.get(ADDRESS)).unwrap_or(AddressKind::Eni)
    }

    pub fn subnet(&self, berth: BerthName) -> &str {
        let own = self.given(&format!("Subnet{}", berth.number()));
        own.unwrap_or_else(|| self.get(&format!("Subnet{}", berth.number() % FIRST_BERTHS)))
    }

    pub fn host_name(&self, berth: BerthName) -> Option<String> {
        self.given(DOMAIN).map(|domain| format!("{berth}.{domain}"))
    }

    /// The names in the hosted zone that agents may write, at any size. The stack does not remove their records.
    pub fn names_kept_by_agents(&self) -> Vec<String> {
        let berths = Size::LARGEST.berths().filter(|_| self.address() == AddressKind::Dns);
        let names = berths.filter_map(|berth| self.host_name(berth)).chain(self.given(SERVICE_NAME).map(Into::into));
        names.filter(|_| self.given(HOSTED_ZONE).is_some()).collect()
    }

    /// Why these cannot follow `old` on a running stack.
    pub fn forbidden_changes(&self, old: &Self) -> Vec<String> {
        let is_pool = old.layout() == Layout::Pool;
        let fixed = FIXED.iter().chain(FIXED_IN_A_POOL.iter().filter(|_| is_pool));
        // A zone that holds no member's name may be added, for the cluster-wide one.
        let is_free = |name: &str| name == HOSTED_ZONE && old.given(HOSTED_ZONE).or(old.given(DOMAIN)).is_none();
        let changed = fixed.filter(|name| self.get(name) != old.get(name) && !is_free(name));
        let mut refusals = Vec::from_iter(changed.map(|name| {
            let (from, to) = (old.get(name), self.get(name));
            format!("{name} is fixed once a cluster exists: it is {from:?}, and cannot become {to:?}")
        }));
        let size = |parameters: &Self| parameters.get(VOLUME_SIZE).parse::<u32>().ok();
        if is_pool && size(self) < size(old) {
            refusals.push(format!("{VOLUME_SIZE} cannot fall below {}: EBS volumes only grow", old.get(VOLUME_SIZE)));
        }
        refusals
    }
}

/// What the flags and the config file ask for. `lifted` holds the file's keys that are parameters.
pub fn given(args: &DeployArgs, lifted: &Pairs, template: &Template) -> Result<Parameters> {
    if let Some((name, _)) = args.parameter.iter().find(|(name, _)| [CLUSTER, BUCKET, PREFIX].contains(&&**name)) {
        bail!("--parameter cannot set {name}; use --cluster, --bucket and --prefix");
    }
    let is_pool = !template.has(MEMBERS);
    ensure!(!is_pool || args.members.is_none_or(|size| size.count() == FIRST_BERTHS), "a pool always has 3 members");
    let flags = [
        (MEMBERS, args.members.filter(|_| !is_pool).map(|size| size.to_string())),
        (INSTANCE_TYPE, args.instance_type.clone()),
        (IMAGE, args.ami.clone()),
        (ADDRESS, args.address.clone()),
        (DOMAIN, args.domain.clone()),
        (HOSTED_ZONE, args.hosted_zone.clone()),
    ];
    let flags = flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let subnets = spread(&args.subnets, if is_pool { FIRST_BERTHS } else { Size::LARGEST.count() })?;

    let mut given = Pairs::new();
    for (name, value) in flags.chain(subnets).chain(args.parameter.clone()).chain(lifted.clone()) {
        if !template.has(&name) {
            bail!("the template has no parameter {name}; it has {}", Vec::from_iter(template.names()).join(", "));
        }
        let value = match &*name {
            DOMAIN | SERVICE_NAME => value.trim_end_matches('.').to_lowercase(),
            HOSTED_ZONE => value.trim_start_matches("/hostedzone/").to_owned(),
            _ => value,
        };
        let earlier = given.insert(name.clone(), value.clone());
        ensure!(earlier.is_none_or(|earlier| earlier == value), "{name} is given twice, with different values");
    }
    Ok(Parameters(given))
}

/// Deals the subnets out in turn. A later berth's is left empty where the template's default is the same.
fn spread(subnets: &[String], berths: u8) -> Result<Vec<(String, String)>> {
    let (berths, first) = (usize::from(berths), usize::from(FIRST_BERTHS));
    ensure!(subnets.len() <= berths, "--subnets takes at most {berths} subnets");
    let dealt: Vec<_> = subnets.iter().map(|id| id.trim()).cycle().take(berths).collect();
    let own = |k: usize| if k >= first && dealt[k] == dealt[k % first] { "" } else { dealt[k] };
    Ok((0..dealt.len()).map(|k| (format!("Subnet{k}"), own(k).to_owned())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_are_dealt_in_turn() {
        for (given, dealt) in [("a", "aaaaaaa"), ("ab", "abababa"), ("abc", "abcabca"), ("abcde", "abcdeab")] {
            let subnets: Vec<_> = given.chars().map(String::from).collect();
            let parameters = Parameters(spread(&subnets, 7).unwrap().into_iter().collect());
            assert_eq!(String::from_iter(Size::LARGEST.berths().map(|berth| parameters.subnet(berth))), dealt);
        }
        assert_eq!(spread(&[], 7).unwrap(), []);
    }
}
