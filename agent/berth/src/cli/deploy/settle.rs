//! The parameters that only EC2 can supply.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_core::model::BerthName;

use super::parameters::{IMAGE, INSTANCE_TYPE, Parameters, VPC};
use super::software::{Agent, Architecture};
use super::template::Template;
use crate::aws::{Site, Subnet};
use crate::cli::output::note;

const LATEST_IMAGE: &str = "latest";

/// Sets what follows from the subnets: the VPC, and a pool's zones.
pub async fn settle_subnets(
    site: &Site,
    wanted: &mut Parameters,
    given: &Parameters,
    template: &Template,
) -> Result<BTreeMap<BerthName, Subnet>> {
    let berths = wanted.berths();
    let has_subnets = ["Subnet0", "Subnet1", "Subnet2"].iter().all(|name| wanted.given(name).is_some());
    ensure!(has_subnets, "a new cluster needs its subnets: pass --subnets with three IDs, in three zones");
    // Also those that no member uses yet, since CloudFormation refuses a stack for any of them.
    let named = wanted.0.iter().filter(|(name, id)| name.starts_with("Subnet") && !id.is_empty());
    let ids: BTreeSet<_> = named.map(|(_, id)| id.as_str()).collect();
    let found = site.subnets(ids.clone()).await?;
    let find = |id: &str| {
        let subnet = found.iter().find(|subnet| subnet.id.as_str() == id).cloned();
        subnet.with_context(|| format!("this account and region have no subnet {id}; check the ID and --region"))
    };
    let vpc =
        given.given(VPC).map_or_else(|| find(wanted.get("Subnet0")).map(|it| it.vpc), |vpc| Ok(vpc.to_owned()))?;
    for id in ids {
        let other = find(id)?.vpc;
        ensure!(other == vpc, "the subnets must all be in {vpc}, and {id} is in {other}");
    }
    let subnets = berths.into_iter().map(|berth| Ok((berth, find(wanted.subnet(berth))?)));
    let subnets: BTreeMap<_, _> = subnets.collect::<Result<_>>()?;
    wanted.set(VPC, vpc);
    for (berth, subnet) in &subnets {
        let name = format!("Zone{}", berth.number());
        if template.has(&name) {
            wanted.set(&name, &subnet.zone);
        }
    }
    Ok(subnets)
}

/// The stack gets an ID and never an alias, so that no later update changes the image unasked. Gives the instances'
/// architecture; where EC2 does not tell it, the checks say so.
pub async fn settle_image(site: &Site, wanted: &mut Parameters, agent: Option<&Agent>) -> Result<Architecture> {
    let of_type = site.architectures_of(wanted.get(INSTANCE_TYPE)).await.unwrap_or_default();
    let architecture = Architecture::among(&of_type).or(agent.map(|it| it.architecture)).unwrap_or(Architecture::OWN);
    if wanted.given(IMAGE).is_none_or(|image| image == LATEST_IMAGE) {
        let image = site.newest_amazon_linux(architecture.as_str()).await?;
        let image = image.with_context(|| format!("found no Amazon Linux 2023 for {architecture}; pass --ami"))?;
        note(format_args!("The newest Amazon Linux is {}, {}.", image.id, image.name));
        wanted.set(IMAGE, image.id);
    }
    Ok(architecture)
}
