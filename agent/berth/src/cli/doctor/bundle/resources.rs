//! What AWS has of the cluster, field by field.

use berth_core::observe::{Eip, Group, Interface, NameTag, Volume};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::doctor::evidence::{Evidence, Seen};

pub(super) fn describe(seen: &Evidence) -> Value {
    let settings = &seen.settings;
    let zone = seen.zone.as_ref().map(|zone| {
        let records = zone.records.iter().map(|(name, ips)| (name.to_string(), plain(ips)));
        json!({ "id": zone.id, "scope": plain(&zone.scope), "records": Value::from_iter(records) })
    });
    json!({
        "volumes": each(&seen.inventory, |it| it.volumes.iter().map(volume)),
        "berth_interfaces": each(&seen.inventory, |it| it.interfaces.iter().map(interface)),
        "elastic_ips": each(&seen.inventory, |it| it.eips.iter().map(eip)),
        "groups": each(&seen.groups, |it| it.0.iter().map(|it| group(seen, it))),
        "instances": plain(&seen.nodes),
        "interfaces": plain(&seen.nics),
        "security_groups": plain(&seen.security_groups),
        "vpc_dns": seen.vpc_dns.as_ref().map(plain),
        "hosted_zone": zone,
        "bucket": {
            "name": seen.bucket,
            "versioned": plain(&settings.is_versioned),
            "encryption": plain(&settings.encryption),
            "public_access_block": plain(&settings.public_access_block),
            "lifecycle_rules": plain(&settings.lifecycle),
        },
    })
}

fn plain(seen: &Seen<impl Serialize>) -> Value {
    seen.as_ref().map_or_else(|fault| json!({ "unknown": fault.to_string() }), |value| json!(value))
}

fn each<'a, T, I: Iterator<Item = Value>>(seen: &'a Seen<T>, items: impl FnOnce(&'a T) -> I) -> Value {
    plain(&seen.as_ref().map(|all| Vec::from_iter(items(all))).map_err(Clone::clone))
}

fn name(tag: &NameTag) -> Option<String> {
    tag.as_ref().map(|name| name.as_ref().map_or_else(|bad| bad.0.clone(), ToString::to_string))
}

fn volume(it: &Volume) -> Value {
    json!({
        "id": it.id, "zone": it.zone, "state": format!("{:?}", it.state), "instance": it.holder(),
        "attachment": it.attachment.as_ref().map(|at| format!("{:?} as {}", at.state, at.device)),
        "has_cluster_tag": it.has_cluster_tag, "name_tag": name(&it.name), "state_tag": it.usage.map(|it| it.to_string()),
        "from_snapshot": it.from_snapshot, "shared": it.shared,
        "size_gib": it.capacity.size_gib, "iops": it.capacity.iops, "throughput": it.capacity.throughput,
    })
}

fn interface(it: &Interface) -> Value {
    let attachment = it.attachment.as_ref().map(|at| format!("{:?}", at.state));
    json!({ "id": it.id, "zone": it.zone, "name_tag": name(&it.name), "link": it.link, "attachment": attachment })
}

fn eip(it: &Eip) -> Value {
    let instance = it.association.as_ref().map(|association| &association.instance);
    json!({ "id": it.id, "name_tag": name(&it.name), "public_ip": it.public_ip, "instance": instance })
}

fn group(seen: &Evidence, it: &Group) -> Value {
    let members = it.members.iter().map(|member| (member.id.to_string(), format!("{:?}", member.lifecycle)));
    json!({
        "name": it.name, "name_tag": name(&it.berth), "size_tag": it.size_tag.iter().flatten().next(),
        "desired": it.desired, "zones": it.zones, "subnets": it.subnets, "in_stack": it.in_stack,
        "instances": Value::from_iter(members), "hooks": seen.hooks.get(&it.name).map(plain),
    })
}
