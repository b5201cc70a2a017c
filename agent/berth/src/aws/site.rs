//! What EC2 says of the place where a cluster is to run.

use std::collections::BTreeSet;

use aws_config::SdkConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{
    self as sdk, AccountAttributeName, ImageState, LocationType, RouteState, VpcAttributeName, VpcEndpointType,
};
use berth_core::model::{Fault, SubnetId, Zone};
use serde::Serialize;

use super::fault::{During, incomplete};
use super::interpret::{ADDRESSES, SUBNETS};
use super::inventory::filter;

const IMAGES: &str = "ec2:DescribeImages";
/// The standard image, and not `al2023-ami-minimal-`, which has no agent for Session Manager.
pub(crate) const AMAZON_LINUX: &str = "al2023-ami-2023.";

pub(crate) struct Site(Client);

#[derive(Clone, Debug)]
pub(crate) struct Subnet {
    pub id: SubnetId,
    pub vpc: String,
    pub zone: Zone,
    pub gives_public_ips: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub id: String,
    pub name: String,
    /// In EC2's spelling.
    pub architecture: String,
    pub is_available: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    None,
    /// Of use only to an instance with a public address.
    InternetGateway,
    /// A NAT gateway, a transit gateway, a firewall or the like. What lies beyond cannot be seen.
    Relay,
}

pub(crate) struct Network {
    tables: Vec<sdk::RouteTable>,
    endpoints: Vec<sdk::VpcEndpoint>,
}

#[derive(Serialize)]
pub(crate) struct VpcDns {
    pub resolves: bool,
    pub has_host_names: bool,
}

impl VpcDns {
    /// By the names of the VPC's attributes.
    pub fn settings_off(&self) -> impl Iterator<Item = &'static str> {
        let settings = [("enableDnsSupport", self.resolves), ("enableDnsHostnames", self.has_host_names)];
        settings.into_iter().filter(|(_, is_on)| !is_on).map(|(name, _)| name)
    }
}

impl Site {
    pub fn new(sdk: &SdkConfig) -> Self {
        Self(Client::new(sdk))
    }

    /// Those that exist.
    pub async fn subnets(&self, ids: BTreeSet<&str>) -> Result<Vec<Subnet>, Fault> {
        let pages = self.0.describe_subnets().filters(filter("subnet-id", ids)).into_paginator();
        let subnet = |raw: sdk::Subnet| {
            let gives_public_ips = raw.map_public_ip_on_launch == Some(true);
            let (id, zone) = (raw.subnet_id?.into(), raw.availability_zone?.into());
            Some(Subnet { id, vpc: raw.vpc_id?, zone, gives_public_ips })
        };
        let raw = pages.items().send().try_collect().await.during(SUBNETS)?;
        raw.into_iter().map(subnet).collect::<Option<_>>().ok_or_else(|| incomplete(SUBNETS, "subnet"))
    }

    pub async fn dns(&self, vpc: &str) -> Result<VpcDns, Fault> {
        const ACTION: &str = "ec2:DescribeVpcAttribute";
        let ask = async |name| {
            let answer = self.0.describe_vpc_attribute().vpc_id(vpc).attribute(name).send().await.during(ACTION)?;
            let flag = answer.enable_dns_support.or(answer.enable_dns_hostnames).and_then(|flag| flag.value);
            flag.ok_or_else(|| incomplete(ACTION, "value"))
        };
        let (resolves, has_host_names) =
            tokio::try_join!(ask(VpcAttributeName::EnableDnsSupport), ask(VpcAttributeName::EnableDnsHostnames))?;
        Ok(VpcDns { resolves, has_host_names })
    }

    pub async fn network(&self, vpc: &str) -> Result<Network, Fault> {
        let tables = self.0.describe_route_tables().filters(filter("vpc-id", [vpc])).into_paginator();
        let tables = tables.items().send().try_collect().await.during("ec2:DescribeRouteTables")?;
        let endpoints = self.0.describe_vpc_endpoints().filters(filter("vpc-id", [vpc])).into_paginator();
        let endpoints = endpoints.items().send().try_collect().await.during("ec2:DescribeVpcEndpoints")?;
        Ok(Network { tables, endpoints })
    }

    /// The region's quota of Elastic IPs, and how many count against it.
    pub async fn elastic_ips(&self) -> Result<(usize, usize), Fault> {
        const ACTION: &str = "ec2:DescribeAccountAttributes";
        let call = self.0.describe_account_attributes();
        let call = call.attribute_names(AccountAttributeName::from("vpc-max-elastic-ips"));
        let answer = call.send().await.during(ACTION)?;
        let value = answer.account_attributes().first().and_then(|attribute| attribute.attribute_values().first());
        let quota =
            value.and_then(|it| it.attribute_value()?.parse().ok()).ok_or_else(|| incomplete(ACTION, "quota"))?;
        let addresses = self.0.describe_addresses().send().await.during(ADDRESSES)?;
        // Those from a pool that the account has brought do not count.
        let counts = |address: &&sdk::Address| address.public_ipv4_pool().is_none_or(|pool| pool == "amazon");
        Ok((quota, addresses.addresses().iter().filter(counts).count()))
    }

    /// In EC2's spelling. Empty if the region has no such type.
    pub async fn architectures_of(&self, instance_type: &str) -> Result<Vec<String>, Fault> {
        let call = self.0.describe_instance_types().instance_types(instance_type.into());
        let answer = match call.send().await.during("ec2:DescribeInstanceTypes") {
            Err(failure) if failure.is("InvalidInstanceType") => return Ok(Vec::new()),
            answer => answer?,
        };
        let processors = answer.instance_types().iter().filter_map(|raw| raw.processor_info());
        Ok(processors.flat_map(|it| it.supported_architectures()).map(|it| it.as_str().to_owned()).collect())
    }

    pub async fn zones_offering(&self, instance_type: &str) -> Result<BTreeSet<Zone>, Fault> {
        let call = self.0.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
        let pages = call.filters(filter("instance-type", [instance_type])).into_paginator();
        let offerings = pages.items().send().try_collect().await.during("ec2:DescribeInstanceTypeOfferings")?;
        Ok(offerings.into_iter().filter_map(|offering| Some(offering.location?.into())).collect())
    }

    pub async fn image(&self, id: &str) -> Result<Option<Image>, Fault> {
        const ABSENT: [&str; 3] = ["InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "InvalidAMIID.Malformed"];
        match self.0.describe_images().image_ids(id).send().await.during(IMAGES) {
            Err(failure) if ABSENT.iter().any(|code| failure.is(code)) => Ok(None),
            answer => answer?.images().first().map(image).transpose(),
        }
    }

    pub async fn newest_amazon_linux(&self, architecture: &str) -> Result<Option<Image>, Fault> {
        let name = format!("{AMAZON_LINUX}*");
        let filters = [("name", &*name), ("architecture", architecture), ("state", "available")];
        let filters = filters.map(|(name, value)| filter(name, [value]));
        let pages = self.0.describe_images().owners("amazon").set_filters(Some(filters.into())).into_paginator();
        let images = pages.items().send().try_collect().await.during(IMAGES)?;
        images.iter().max_by_key(|raw| (raw.creation_date(), raw.name())).map(image).transpose()
    }
}

fn image(raw: &sdk::Image) -> Result<Image, Fault> {
    let (id, architecture) = raw.image_id().zip(raw.architecture()).ok_or_else(|| incomplete(IMAGES, "image"))?;
    Ok(Image {
        id: id.to_owned(),
        name: raw.name().unwrap_or_default().to_owned(),
        architecture: architecture.as_str().to_owned(),
        is_available: raw.state() == Some(&ImageState::Available),
    })
}

impl Network {
    /// A subnet with no table of its own uses the VPC's main one.
    fn table(&self, subnet: &SubnetId) -> Option<&sdk::RouteTable> {
        let with = |test: &dyn Fn(&sdk::RouteTableAssociation) -> bool| {
            self.tables.iter().find(|table| table.associations().iter().any(test))
        };
        with(&|it| it.subnet_id() == Some(subnet.as_str())).or_else(|| with(&|it| it.main() == Some(true)))
    }

    pub fn exit(&self, subnet: &SubnetId) -> Exit {
        let is_default = |route: &&sdk::Route| {
            route.destination_cidr_block() == Some("0.0.0.0/0") && route.state() == Some(&RouteState::Active)
        };
        match self.table(subnet).and_then(|table| table.routes().iter().find(is_default)) {
            None => Exit::None,
            Some(route) if route.gateway_id().is_some_and(|id| id.starts_with("igw-")) => Exit::InternetGateway,
            Some(_) => Exit::Relay,
        }
    }

    /// Whether the service's usual name leads from the subnet to an endpoint.
    pub fn has_endpoint(&self, subnet: &SubnetId, service: &str) -> bool {
        let table = self.table(subnet).and_then(|table| table.route_table_id());
        self.endpoints.iter().any(|endpoint| {
            let is_used = match endpoint.vpc_endpoint_type() {
                Some(VpcEndpointType::Gateway) => endpoint.route_table_ids().iter().any(|id| Some(&**id) == table),
                _ => endpoint.private_dns_enabled() == Some(true),
            };
            let name = endpoint.service_name().unwrap_or_default().trim_end_matches(".cn");
            // EC2 answers in lower case, unlike its model.
            let is_up = endpoint.state().is_some_and(|state| state.as_str().eq_ignore_ascii_case("available"));
            is_used && is_up && name.rsplit('.').next() == Some(service)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnets_own_table_outranks_the_main_one_for_routes_and_gateways() {
        let (main, own) = (sdk::RouteTableAssociation::builder().main(true), sdk::RouteTableAssociation::builder());
        let route = sdk::Route::builder().destination_cidr_block("0.0.0.0/0").nat_gateway_id("nat-1");
        let main = sdk::RouteTable::builder().route_table_id("rtb-main").associations(main.build());
        let own = sdk::RouteTable::builder().route_table_id("rtb-own").associations(own.subnet_id("own").build());
        let gateway = sdk::VpcEndpoint::builder().vpc_endpoint_type(VpcEndpointType::Gateway).state("available".into());
        let network = Network {
            tables: vec![main.routes(route.state(RouteState::Active).build()).build(), own.build()],
            endpoints: vec![gateway.service_name("com.amazonaws.eu-west-1.s3").route_table_ids("rtb-own").build()],
        };
        let seen_from = |subnet: &str| (network.exit(&subnet.into()), network.has_endpoint(&subnet.into(), "s3"));
        assert_eq!([seen_from("own"), seen_from("other")], [(Exit::None, true), (Exit::Relay, false)]);
    }
}
