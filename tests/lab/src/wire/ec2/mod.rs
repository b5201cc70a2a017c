//! EC2's actions. Parameters and replies have the names that each action's page in the EC2 API Reference gives them.

mod account;
mod instances;
mod network;
mod rules;
mod volumes;

use berth_cloud::{ApiError, ApiResult, Cloud, Filter, Tags};

pub(super) use self::instances::template_ref;
use super::params::{Params, unknown_action};
use super::xml::Xml;

type Handler = fn(&mut Cloud, &Params, &mut Xml) -> ApiResult<()>;

pub(super) fn handle(cloud: &mut Cloud, action: &str, mut params: Params, xml: &mut Xml) -> ApiResult<()> {
    let handler = handler(action).ok_or_else(|| unknown_action(action))?;
    // The gate has already refused a caller that lacks permission, which is all that a dry run asks.
    if params.take("DryRun").is_some_and(|value| value == "true") {
        let message = "Request would have succeeded, but DryRun flag is set.";
        return Err(ApiError::new("DryRunOperation", message).with_status(412));
    }
    handler(cloud, &params, xml)
}

fn handler(action: &str) -> Option<Handler> {
    Some(match action {
        "CreateTags" => create_tags,
        "DeleteTags" => delete_tags,

        "CreateVolume" => volumes::create,
        "ModifyVolume" => volumes::modify,
        "DeleteVolume" => volumes::delete,
        "AttachVolume" => volumes::attach,
        "DetachVolume" => volumes::detach,
        "DescribeVolumes" => volumes::describe,
        "DescribeVolumesModifications" => volumes::describe_modifications,
        "DescribeVolumeStatus" => volumes::describe_status,

        "RunInstances" => instances::run,
        "StartInstances" => instances::start,
        "StopInstances" => instances::stop,
        "RebootInstances" => instances::reboot,
        "TerminateInstances" => instances::terminate,
        "DescribeInstances" => instances::describe,
        "CreateLaunchTemplate" => instances::create_template,
        "CreateLaunchTemplateVersion" => instances::create_template_version,
        "DeleteLaunchTemplate" => instances::delete_template,
        "DescribeLaunchTemplates" => instances::describe_templates,

        "CreateNetworkInterface" => network::create_interface,
        "DeleteNetworkInterface" => network::delete_interface,
        "AttachNetworkInterface" => network::attach_interface,
        "DetachNetworkInterface" => network::detach_interface,
        "DescribeNetworkInterfaces" => network::describe_interfaces,
        "AllocateAddress" => network::allocate_address,
        "ReleaseAddress" => network::release_address,
        "AssociateAddress" => network::associate_address,
        "DisassociateAddress" => network::disassociate_address,
        "DescribeAddresses" => network::describe_addresses,
        "DescribeSubnets" => network::describe_subnets,
        "DescribeSecurityGroups" => network::describe_security_groups,
        "AuthorizeSecurityGroupIngress" => rules::authorize,
        "RevokeSecurityGroupIngress" => rules::revoke,
        "DescribeVpcs" => network::describe_vpcs,
        "DescribeAvailabilityZones" => network::describe_zones,

        "DescribeImages" => account::describe_images,
        "DescribeInstanceTypes" => account::describe_instance_types,
        "DescribeInstanceTypeOfferings" => account::describe_offerings,
        "DescribeAccountAttributes" => account::describe_account_attributes,
        "DescribeVpcAttribute" => account::describe_vpc_attribute,
        "DescribeRouteTables" => account::describe_route_tables,
        "DescribeVpcEndpoints" => account::describe_endpoints,
        _ => return None,
    })
}

fn create_tags(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let tags = read_tags(params)?;
    if tags.is_empty() {
        return Err(params.missing("Tag"));
    }
    tagged_resources(cloud, params)?.into_iter().try_for_each(|id| cloud.create_tags(id, &tags))?;
    done(xml)
}

/// A tag given with a value is deleted only if it has that value. No tags means all but AWS's own.
fn delete_tags(cloud: &mut Cloud, params: &Params, xml: &mut Xml) -> ApiResult<()> {
    let named = params.structs("Tag");
    let doomed = |(key, value): &(&String, &String)| {
        let names = |tag: &Params| tag.get("Key") == Some(key) && tag.get("Value").is_none_or(|given| given == *value);
        !key.starts_with("aws:") && (named.is_empty() || named.iter().any(names))
    };
    for id in tagged_resources(cloud, params)? {
        let keys: Vec<_> = cloud.tags(id)?.iter().filter(doomed).map(|(key, _)| key.clone()).collect();
        cloud.delete_tags(id, &keys)?;
    }
    done(xml)
}

/// The resources of a tagging call, once all of them are known to exist.
fn tagged_resources<'a>(cloud: &Cloud, params: &'a Params) -> ApiResult<Vec<&'a str>> {
    params.only(&["ResourceId", "Tag"])?;
    params.required("ResourceId.1")?;
    params.list("ResourceId").into_iter().map(|id| cloud.tags(id).map(|_| id)).collect()
}

fn read_tags(params: &Params) -> ApiResult<Tags> {
    let read = |tag: &Params| match tag.required("Key")? {
        key if key.starts_with("aws:") => Err(ApiError::invalid_value("Tag keys starting with 'aws:' are reserved.")),
        key => Ok((key.to_owned(), tag.owned("Value").unwrap_or_default())),
    };
    params.structs("Tag").iter().map(read).collect()
}

/// The tags that a creating call gives to each kind of resource that it makes.
fn specified_tags<const N: usize>(params: &Params, kinds: [&str; N]) -> ApiResult<[Tags; N]> {
    let mut tags = kinds.map(|_| Tags::new());
    for specification in params.structs("TagSpecification") {
        let kind = specification.required("ResourceType")?;
        let index =
            kinds.iter().position(|known| *known == kind).ok_or_else(|| specification.invalid("ResourceType"))?;
        tags[index].extend(read_tags(&specification)?);
    }
    Ok(tags)
}

fn write_tags(xml: &mut Xml, tags: &Tags) {
    if !tags.is_empty() {
        xml.list("tagSet", "item", tags, |xml, (key, value)| {
            xml.text("key", key).text("value", value);
        });
    }
}

fn done(xml: &mut Xml) -> ApiResult<()> {
    xml.text("return", true);
    Ok(())
}

/// Runs a Describe call whose IDs are in the list `id_list`, and returns the page that was asked for.
///
/// EC2 Developer Guide, "Pagination in the Amazon EC2 API": a page size cannot be given together with IDs.
fn described<'a, Id: From<&'a str>, T>(
    params: &'a Params,
    id_list: &str,
    xml: &mut Xml,
    describe: impl FnOnce(&[Id], &[Filter]) -> ApiResult<Vec<T>>,
) -> ApiResult<Vec<T>> {
    params.only(&[id_list, "Filter", "MaxResults", "NextToken"])?;
    let ids = params.ids(id_list);
    let size = match params.parsed("MaxResults")? {
        Some(_) if !ids.is_empty() => {
            let message = format!("The parameter {id_list} cannot be used with the parameter MaxResults");
            return Err(ApiError::new("InvalidParameterCombination", message));
        }
        Some(..5) => return Err(params.invalid("MaxResults")),
        size => size.unwrap_or(usize::MAX),
    };
    let all = describe(&ids, &params.filters("Filter", "Value")?)?;
    let (items, next) = super::page(all, params.parsed("NextToken")?, size);
    xml.optional("nextToken", next);
    Ok(items)
}
