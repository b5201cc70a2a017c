//! Whether a replacement would find each berth's volume and address, and the policy would let it take them.

use std::fmt::Display;

use berth_core::config::AddressKind;
use berth_core::iam::NODE_OF;
use berth_core::model::{BerthName, tag};
use berth_core::observe::{Group, NameTag};

use crate::cli::doctor::diagnosis::{Checked, Clean, Findings};
use crate::cli::doctor::evidence::{Evidence, Mooring};
use crate::cli::output::{counted, list};

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    found.part(|found| groups(seen, found));
    found.part(|found| spelling(seen, found));
    let berths = seen.berths()?;
    for berth in &berths {
        volume(seen, berth, found);
        found.part(|found| address(seen, berth, found));
    }
    found.part(|found| nodes(seen, &berths, found));
    Ok(Clean::Passed(format!("{}, each with one volume and one address", counted(berths.len(), "berth"))))
}

fn berth_tags(seen: &Evidence, resource: &dyn Display, berth: BerthName) -> String {
    seen.tag_command(resource, &[(tag::CLUSTER, &seen.cluster), (tag::NAME, &berth)])
}

fn untag(seen: &Evidence, resource: &dyn Display) -> String {
    seen.aws("ec2 delete-tags", &[("resources", resource), ("tags", &format!("Key={}", tag::NAME))])
}

fn spelling(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let inventory = seen.inventory.as_ref()?;
    let volumes = inventory.volumes.iter().filter(|it| it.has_cluster_tag).map(|it| (it.id.as_str(), &it.name));
    let interfaces = inventory.interfaces.iter().map(|it| (it.id.as_str(), &it.name));
    let eips = inventory.eips.iter().map(|it| (it.id.as_str(), &it.name));
    volumes.chain(interfaces).chain(eips).for_each(|(id, name)| bad_name(id, name, found));
    Ok(())
}

fn bad_name(resource: &str, name: &NameTag, found: &mut Findings) {
    if let Some(Err(cause)) = name {
        let problem = format!("the {} tag of {resource} is wrong: {cause}", tag::NAME);
        found.error("bad_name_tag", problem, "set it to the berth's name, or delete it");
    }
}

fn volume(seen: &Evidence, berth: &Mooring<'_>, found: &mut Findings) {
    let (name, recorded) = (berth.name, berth.entry.and_then(|entry| entry.volume.as_ref()));
    let creates = seen.setup().is_some_and(|setup| setup.creates_volumes);
    let supply =
        format!("create a blank volume in its zone, tagged {}={} and {}={name}", tag::CLUSTER, seen.cluster, tag::NAME);
    let Some(volume) = berth.volume else {
        let problem = recorded.map_or(format!("{name} has no volume"), |id| format!("{name}'s volume {id} is gone"));
        if creates || !berth.candidates.is_empty() {
            let fix = "wait for its instance to take a new one, which needs the others' quorum; if that lasts, see";
            found.warn("no_volume", problem, fix).command(seen.berth("status"));
        } else {
            found.error("no_volume", problem, supply);
        }
        return;
    };
    let id = &volume.id;
    if !volume.has_cluster_tag || volume.name != Some(Ok(name)) {
        let problem = format!("{name}'s volume {id} lacks its tags, so a replacement may be unable to attach it");
        found.error("untagged_volume", problem, "put them back").command(berth_tags(seen, id, name));
    }
    if volume.usage.is_none() && berth.entry.is_some_and(|entry| entry.member.is_some()) {
        let problem = format!("{name}'s volume {id} lacks {}, which guards its data if the record is lost", tag::STATE);
        found
            .warn("no_state_tag", problem, "have your tool ignore that tag, and put it back")
            .command(seen.tag_command(id, &[(tag::STATE, &"used")]));
    }
    if volume.shared {
        let problem = format!("{name}'s volume {id} has Multi-Attach or multi-zone replication on, so it is no lock");
        found.error("shared_volume", problem, format!("turn that off, or {supply}"));
    }
    for other in berth.candidates.iter().map(|other| &other.id).filter(|other| *other != id) {
        if recorded.is_some() {
            let problem = format!("{other} is tagged as {name}, whose volume is {id}");
            found
                .warn("two_volumes", problem, "unless it is to replace that one, untag it")
                .command(untag(seen, other));
        } else {
            let problem = format!("{id} and {other} are both tagged as {name}, so neither is claimed");
            found.error("two_volumes", problem, format!("delete {} from the one that is not wanted", tag::NAME));
        }
    }
}

fn address(seen: &Evidence, berth: &Mooring<'_>, found: &mut Findings) -> Checked<()> {
    let (kind, name) = (seen.address_kind()?, berth.name);
    // Each tagged one, with the instance that has it.
    let tagged: Vec<_> = match kind {
        AddressKind::Dns => return Ok(()),
        AddressKind::Eni => {
            berth.interfaces.iter().map(|it| (it.id.as_str(), it.attachment.as_ref().map(|it| &it.instance))).collect()
        }
        AddressKind::Eip => {
            let own = seen.inventory.as_ref()?.eips.iter().filter(|eip| eip.name == Some(Ok(name)));
            own.map(|it| (it.id.as_str(), it.association.as_ref().and_then(|it| it.instance.as_ref()))).collect()
        }
    };
    match tagged[..] {
        [] => {
            let problem = format!("no {kind} is tagged as {name}'s, so a replacement would have no address");
            let fix = format!("give it the tags {}={} and {}={name}", tag::CLUSTER, seen.cluster, tag::NAME);
            let in_use = address_in_use(seen, berth, kind);
            found.error("no_address", problem, fix).command(in_use.map(|id| berth_tags(seen, &id, name)));
        }
        [(id, Some(with))] => {
            if let Some(holder) = berth.holder().filter(|holder| *holder != with) {
                let problem = format!("{name}'s address {id} is with {with}, and its volume with {holder}");
                let fix = format!("wait for a handover to end; if {with} is none of the cluster's, take {id} from it");
                found.warn("address_apart", problem, fix);
            }
        }
        [_] => {}
        _ => {
            let problem = format!("{} are all tagged as {name}", list(tagged.iter().map(|(id, _)| id)));
            let mut idle = tagged.iter().filter(|(_, with)| with.is_none());
            let spare = idle.next().filter(|_| idle.count() + 2 == tagged.len());
            found
                .error("two_addresses", problem, format!("delete {} from those that are not wanted", tag::NAME))
                .command(spare.map(|(id, _)| untag(seen, id)));
        }
    }
    Ok(())
}

/// The one that the berth's holder has, whatever its tags.
fn address_in_use<'a>(seen: &'a Evidence, berth: &Mooring<'_>, kind: AddressKind) -> Option<&'a str> {
    let nic = seen.serving_nic(berth).ok()?;
    if kind == AddressKind::Eip {
        return nic?.elastic_ip.as_ref().map(|id| id.as_str());
    }
    let holder = berth.holder()?;
    let mut extra = seen.nics.iter().flatten().filter(|it| it.instance.as_ref() == Some(holder) && !it.is_primary);
    let sole = extra.next().filter(|_| extra.next().is_none());
    nic.or(sole).map(|nic| nic.id.as_str())
}

fn nodes(seen: &Evidence, berths: &[Mooring<'_>], found: &mut Findings) -> Checked<()> {
    let cluster = Some(seen.cluster.as_str());
    for node in seen.nodes.as_ref()? {
        let id = &node.id;
        if node.cluster_tag.as_deref() != cluster {
            let problem = format!(
                "{id} lacks {}={}, by which the policy lets it attach and be fenced",
                tag::CLUSTER,
                seen.cluster
            );
            found
                .error(
                    "untagged_instance",
                    problem,
                    "have its launch template or group tag instances, and tag this one",
                )
                .command(seen.tag_command(id, &[(tag::CLUSTER, &seen.cluster)]));
        }
        let name: NameTag = node.name_tag.as_deref().map(str::parse);
        bad_name(id.as_str(), &name, found);
        if let (Some(Ok(tagged)), Some(held)) = (name, berths.iter().find(|berth| berth.holder() == Some(id)))
            && tagged != held.name
        {
            let problem = format!("{id} holds {} and is tagged as {tagged}", held.name);
            found.warn("wrong_name_tag", problem, "mend the tag").command(berth_tags(seen, id, held.name));
        }
    }
    if seen.address_kind()? == AddressKind::Eip {
        for nic in seen.nics.as_ref()?.iter().filter(|nic| nic.is_primary && nic.node_of_tag.as_deref() != cluster) {
            let problem = format!("{} lacks {NODE_OF}, by which the policy lets it take an Elastic IP", nic.id);
            found
                .error("untagged_interface", problem, "have the launch template tag interfaces, and tag this one")
                .command(seen.tag_command(&nic.id, &[(NODE_OF, &seen.cluster)]));
        }
    }
    Ok(())
}

fn groups(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let set = |group: &Group, key: &str, value: &dyn Display| {
        let tag = serde_json::json!([{
            "ResourceId": group.name, "ResourceType": "auto-scaling-group",
            "Key": key, "Value": value.to_string(), "PropagateAtLaunch": key == tag::CLUSTER,
        }]);
        seen.aws("autoscaling create-or-update-tags", &[("tags", &tag)])
    };
    for group in &seen.groups.as_ref()?.0 {
        let name = &group.name;
        bad_name(&format!("the group {name}"), &group.berth, found);
        if seen.untagged_groups.contains(name) {
            let problem = format!(
                "the group {name} lacks {}={}, by which the policy lets agents end its hooks",
                tag::CLUSTER,
                seen.cluster
            );
            found.error("untagged_group", problem, "tag it").command(set(group, tag::CLUSTER, &seen.cluster));
        }
        if let Some(Err(cause)) = &group.size_tag {
            let size = seen.state.as_ref().ok().and_then(|state| state.status.size);
            found
                .error(
                    "bad_size_tag",
                    format!("the {} tag of the group {name} is wrong: {cause}", tag::SIZE),
                    "set it to the cluster's size",
                )
                .command(size.map(|size| set(group, tag::SIZE, &size)));
        }
    }
    Ok(())
}
