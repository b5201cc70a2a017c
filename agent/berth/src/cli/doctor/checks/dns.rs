//! Whether each of the cluster's names leads to the member that it stands for.

use std::net::Ipv4Addr;

use berth_core::config::AddressKind;
use berth_core::model::{Host, Report};
use serde_json::json;

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::{Evidence, State, ZoneEvidence};
use crate::cli::output::list;

/// That of the agents' own records, by default.
const TTL_SECONDS: u32 = 10;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let state = seen.state.as_ref()?;
    if state.record().is_none_or(|record| record.berths.is_empty()) {
        return Err(Unanswered("no record tells the members' addresses".into()));
    } else if !state.uses_dns() {
        return Ok(Clean::Skipped("the members go by IP address".into()));
    }
    found.part(|found| vpc(seen, found));
    for report in state.fresh() {
        for reason in report.waiting.iter().chain(&report.notices).filter(|reason| reason.code == "not_resolving") {
            let fix = "wait for a change to spread; if the record is right, check the resolver that the instance uses";
            found.error("not_resolving", format!("on {}, {}", report.instance, reason.message), fix);
        }
    }
    let Some(zone) = &seen.zone else { return by_the_agents(state, found) };
    if matches!(zone.scope, Ok(None)) {
        let fix = "set address.hosted_zone_id to the zone that has the members' names";
        found.error("no_hosted_zone", format!("the account has no hosted zone {}", zone.id), fix);
    } else {
        found.part(|found| scope(seen, zone, found));
        found.part(|found| records(seen, state, zone, found));
    }
    Ok(Clean::Passed(format!("the records in {} point at the holders", zone.id)))
}

fn vpc(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let (vpc, dns) = seen.vpc_dns.as_ref().ok_or_else(|| Unanswered("no interface tells the VPC".into()))?.as_ref()?;
    let is_private = |zone: &ZoneEvidence| zone.scope.iter().flatten().any(|scope| scope.vpcs.is_some());
    // With a resolver of the user's own, any other name works without them.
    if seen.address_kind()? == AddressKind::Eip || seen.zone.as_ref().is_some_and(is_private) {
        for setting in dns.settings_off() {
            let flag = if setting == "enableDnsSupport" { "enable-dns-support" } else { "enable-dns-hostnames" };
            found
                .error("vpc_dns_off", format!("{vpc} has {setting} off, which the members' names need"), "turn it on")
                .command(seen.aws("ec2 modify-vpc-attribute", &[("vpc-id", vpc), (flag, &json!({ "Value": true }))]));
        }
    }
    Ok(())
}

fn scope(seen: &Evidence, zone: &ZoneEvidence, found: &mut Findings) -> Checked<()> {
    let Some(scope) = zone.scope.as_ref()? else { return Ok(()) };
    let id = &zone.id;
    for name in zone.records.keys().filter(|name| !scope.covers(name.as_str())) {
        let problem = format!("{name} is not in the hosted zone {id}, which is {}", scope.domain);
        found.error("outside_zone", problem, "set address.hosted_zone_id to the zone that has that name");
    }
    if let Some(nic) = seen.nics.as_ref()?.first().filter(|nic| !scope.is_seen_by(&nic.vpc)) {
        let vpc = format!("VPCRegion={},VPCId={}", seen.region, nic.vpc);
        found
            .error("zone_unseen", format!("the private zone {id} is not associated with {}", nic.vpc), "associate it")
            .command(seen.aws("route53 associate-vpc-with-hosted-zone", &[("hosted-zone-id", id), ("vpc", &vpc)]));
    }
    Ok(())
}

fn records(seen: &Evidence, state: &State, zone: &ZoneEvidence, found: &mut Findings) -> Checked<()> {
    let (mut members, mut serving) = (Vec::new(), Vec::new());
    for berth in seen.berths()? {
        let ip = seen.serving_nic(&berth)?.map(|nic| nic.ip);
        members.extend(ip);
        serving.extend(ip.filter(|_| state.status.berth(berth.name).is_some_and(|row| row.serving == Some(true))));
        let Some((_, name)) = state.names().find(|(of, _)| *of == berth.name) else { continue };
        found.part(|found| {
            let ip = ip.ok_or_else(|| Unanswered(format!("{} has no holder for {name} to point at", berth.name)))?;
            let listed = listed(zone, name)?;
            if listed != [ip] {
                let problem = format!("{name} {}, and {} is at {ip}", points(&listed), berth.name);
                found.error("wrong_record", problem, "point it there").command(upsert(seen, zone, name, &[ip]));
            }
            Ok(())
        });
    }
    if let Some(name) = state.service_name() {
        let listed = listed(zone, &name)?;
        if listed.is_empty() || listed.iter().any(|ip| !members.contains(ip)) {
            let problem = format!("{name} {}, and the members are at {}", points(&listed), list(&members));
            let command = (!serving.is_empty()).then(|| upsert(seen, zone, &name, &serving));
            found.error("wrong_record", problem, "point it at those that serve").command(command);
        }
    }
    Ok(())
}

/// Empty without an A record.
fn listed(zone: &ZoneEvidence, name: &Host) -> Checked<Vec<Ipv4Addr>> {
    match zone.records.get(name).map(Result::as_ref).transpose()?.cloned().flatten() {
        Some(ips) if ips.is_empty() => Err(Unanswered(format!("{name} is an alias"))),
        ips => Ok(ips.unwrap_or_default()),
    }
}

fn points(listed: &[Ipv4Addr]) -> String {
    if listed.is_empty() { "has no A record".into() } else { format!("points at {}", list(listed)) }
}

fn upsert(seen: &Evidence, zone: &ZoneEvidence, name: &Host, ips: &[Ipv4Addr]) -> String {
    let values = Vec::from_iter(ips.iter().map(|ip| json!({ "Value": ip })));
    let set = json!({ "Name": name, "Type": "A", "TTL": TTL_SECONDS, "ResourceRecords": values });
    let batch = json!({ "Changes": [{ "Action": "UPSERT", "ResourceRecordSet": set }] });
    seen.aws("route53 change-resource-record-sets", &[("hosted-zone-id", &zone.id), ("change-batch", &batch)])
}

/// For names that are in no zone that the agents know. A name is right if the right member has answered under it.
fn by_the_agents(state: &State, found: &mut Findings) -> Checked {
    let unlisted = |name: &Host| format!("no report names the hosted zone of {name}");
    for (berth, name) in state.names() {
        let vouches = |report: &Report| {
            report.berth != Some(berth)
                && report.peers.iter().any(|it| it.berth == Some(berth) && it.serving == Some(true))
        };
        if !state.fresh().any(vouches) {
            found.unanswered(format!("{}, and no peer finds {berth} serving there", unlisted(name)));
        }
    }
    if let Some(name) = state.service_name() {
        return Err(Unanswered(format!("{}; set address.hosted_zone_id", unlisted(&name))));
    }
    Ok(Clean::Passed(match state.names().next() {
        Some(_) => "the agents find each member under its name".into(),
        None => "the VPC resolves the Elastic IPs' host names".into(),
    }))
}
