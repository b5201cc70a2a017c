//! Whether the members can reach AWS and find each other.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::config::AddressKind;
use berth_core::model::{Fault, Zone};
use berth_core::observe::BucketRecord;
use berth_core::status::majority;

use super::{Check, Findings, Subject, list};
use crate::aws::{Exit, HostedZone};
use crate::cli::deploy::parameters::{CLOUDWATCH, DOMAIN, HOSTED_ZONE, SERVICE_NAME, VPC};
use crate::cli::deploy::template::Layout;

/// What every agent calls, by the names of their VPC endpoints.
const SERVICES: [&str; 4] = ["autoscaling", "cloudformation", "ec2", "s3"];

pub(super) fn zones(Subject { wanted, subnets, .. }: &Subject<'_>, found: &mut Findings) {
    let zones = Vec::from_iter(subnets.values().map(|subnet| &subnet.zone));
    if wanted.layout() == Layout::Pool && BTreeSet::from_iter(&zones).len() == 2 {
        found.refuse(Check::Zones, "a pool needs three zones, or one; for any other spread use --template cluster");
    } else if let Some(why) = fragility(&zones) {
        found.warn(Check::Zones, why);
    }
}

/// Why one failure would stop a cluster whose members are in these zones.
pub fn fragility(zones: &[&Zone]) -> Option<String> {
    let size = zones.len();
    if size == 1 {
        return Some("a sole member is down whenever its instance fails, and has no second copy".into());
    }
    let mut shares = zones.iter().map(|zone| (zone, zones.iter().filter(|other| *other == zone).count()));
    let (zone, share) = shares.find(|(_, share)| *share >= majority(size))?;
    Some(format!("{zone} holds {share} of {size} members, so its failure stops etcd; use three zones"))
}

pub(super) async fn routes(subject: &Subject<'_>, found: &mut Findings) -> Result<(), Fault> {
    let wanted = subject.wanted;
    let network = subject.site.network(wanted.get(VPC)).await?;
    let uses_eips = wanted.address() == AddressKind::Eip;
    let services = SERVICES.into_iter().chain((!wanted.names_kept_by_agents().is_empty()).then_some("route53"));
    for (id, subnet) in BTreeMap::from_iter(subject.subnets.values().map(|subnet| (&subnet.id, subnet))) {
        let cause = match network.exit(id) {
            Exit::InternetGateway if uses_eips || subnet.gives_public_ips => continue,
            _ if uses_eips => {
                let why = format!("{id} has no route to an internet gateway, as Elastic IPs need; use --address eni");
                found.refuse(Check::Route, why);
                continue;
            }
            Exit::Relay => continue,
            Exit::InternetGateway => "gives instances no public address for its internet gateway",
            Exit::None => "has no working default route",
        };
        let missing: Vec<_> = services.clone().filter(|service| !network.has_endpoint(id, service)).collect();
        if !missing.is_empty() {
            let why = format!("{id} {cause}, and no endpoint for {}; add those, or a NAT gateway", list(missing));
            found.refuse(Check::Route, why);
        } else if wanted.get(CLOUDWATCH) == "true" && !network.has_endpoint(id, "monitoring") {
            let way_out = format!("add it, or pass --parameter {CLOUDWATCH}=false");
            let why = format!("{id} {cause}, and no endpoint for monitoring, so the alarms will fire; {way_out}");
            found.warn(Check::Route, why);
        }
    }
    Ok(())
}

pub(super) async fn vpc_dns(Subject { site, wanted, .. }: &Subject<'_>, found: &mut Findings) -> Result<(), Fault> {
    let vpc = wanted.get(VPC);
    let dns = site.dns(vpc).await?;
    let off = list(dns.settings_off());
    if !off.is_empty() && wanted.address() == AddressKind::Eip {
        found.refuse(Check::Dns, format!("members find each other by their EC2 host names; turn on {off} in {vpc}"));
    } else if !dns.resolves {
        found.warn(Check::Dns, format!("{vpc} has enableDnsSupport off, so agents need a resolver of your own"));
    }
    Ok(())
}

pub(super) async fn hosted_zone(subject: &Subject<'_>, found: &mut Findings) -> Result<(), Fault> {
    let Subject { place, wanted, running, .. } = subject;
    let Some(id) = wanted.given(HOSTED_ZONE) else {
        if let (Some(domain), None) = (wanted.given(DOMAIN), running) {
            found.warn(Check::Dns, format!("without --hosted-zone, you must keep the records in {domain} yourself"));
        }
        return Ok(());
    };
    if wanted.given(DOMAIN).or(wanted.given(SERVICE_NAME)).is_none() {
        found.refuse(Check::Dns, "--hosted-zone needs --domain, or the parameter ServiceName");
    }
    let zone = HostedZone::new(&place.target.sdk, id);
    let Some(scope) = zone.scope().await? else {
        found.refuse(Check::Dns, format!("the account has no hosted zone {id}"));
        return Ok(());
    };
    for name in [DOMAIN, SERVICE_NAME].iter().filter_map(|name| wanted.given(name)) {
        if !scope.covers(name) {
            found.refuse(Check::Dns, format!("{name} is not in the hosted zone {id}, which is {}", scope.domain));
        }
    }
    if scope.vpcs.is_some() {
        let (vpc, dns) = (wanted.get(VPC), subject.site.dns(wanted.get(VPC)).await?);
        if !scope.is_seen_by(vpc) {
            found.refuse(Check::Dns, format!("the private zone {id} is not associated with {vpc}; associate it"));
        } else if !dns.resolves || !dns.has_host_names {
            let why = format!("a private zone needs enableDnsSupport and enableDnsHostnames; turn both on in {vpc}");
            found.refuse(Check::Dns, why);
        }
    }

    // Agents overwrite whatever has their name. Only a cluster that has run before can have left records of its own.
    let is_new = running.is_none()
        && (!place.has_bucket || matches!(place.target.bucket.record().await?, BucketRecord::Absent { .. }));
    let members = subject.subnets.keys().filter(|_| is_new).filter_map(|berth| wanted.host_name(*berth));
    let is_fresh = |name: &&str| running.map_or(is_new, |running| running.get(SERVICE_NAME) != *name);
    for name in members.chain(wanted.given(SERVICE_NAME).filter(is_fresh).map(Into::into)) {
        if zone.has(&name).await? {
            found.refuse(Check::Dns, format!("{name} has a record already; delete it, or choose another name"));
        }
    }
    Ok(())
}

pub(super) async fn elastic_ips(subject: &Subject<'_>, found: &mut Findings) -> Result<(), Fault> {
    let needed = subject.subnets.len().saturating_sub(subject.running.map_or(0, |running| running.berths().len()));
    if subject.wanted.address() != AddressKind::Eip || needed == 0 {
        return Ok(());
    }
    let (quota, used) = subject.site.elastic_ips().await?;
    if used + needed > quota {
        let why = format!(
            "this needs {needed} more Elastic IPs, and {used} of the region's {quota} are taken; release some, or have \
             the quota raised"
        );
        found.refuse(Check::Quota, why);
    }
    Ok(())
}
