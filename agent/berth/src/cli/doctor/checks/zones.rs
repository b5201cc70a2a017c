//! Whether the cluster outlasts a zone, and whether replacements come up where the volumes are.

use std::collections::BTreeMap;

use berth_core::config::AddressKind;
use berth_core::model::Zone;
use berth_core::observe::Group;

use crate::cli::deploy::fragility;
use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::{Evidence, Mooring};
use crate::cli::output::list;

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    found.part(|found| placement(seen, found));
    // The record is enough for the spread, so that is judged while EC2 is down too.
    let zones: Vec<Option<&Zone>> = match (seen.berths(), seen.state.as_ref()?.record()) {
        (Ok(berths), _) => berths.iter().map(zone_of).collect(),
        (_, Some(record)) => record.wanted_berths().map(|name| Some(&record.berths.get(&name)?.zone)).collect(),
        (Err(why), None) => return Err(why),
    };
    let zones: Option<Vec<_>> = zones.into_iter().collect();
    let zones = zones.ok_or_else(|| Unanswered("a berth has no volume yet, and so no zone".into()))?;
    if let Some(problem) = fragility(&zones) {
        let fix = match zones.len() {
            1 => "grow to three members, by `berth deploy --members 3` or your own tool",
            _ => "move a berth, by `berth deploy --subnets` or `berth member move`",
        };
        found.warn("zone_spread", problem, fix);
    }
    Ok(Clean::Passed("no zone holds a majority, and each group launches where its volumes are".into()))
}

fn zone_of<'a>(berth: &Mooring<'a>) -> Option<&'a Zone> {
    berth.volume.map(|volume| &volume.zone).or(berth.entry.map(|entry| &entry.zone))
}

fn placement(seen: &Evidence, found: &mut Findings) -> Checked<()> {
    let berths = seen.berths()?;
    let placed = || berths.iter().filter_map(|berth| Some((berth, berth.volume?)));
    for (berth, volume) in placed() {
        for interface in berth.interfaces.iter().filter(|interface| interface.zone != volume.zone) {
            let (name, there) = (berth.name, &volume.zone);
            let problem =
                format!("{name}'s address {} is in {}, and its volume in {there}", interface.id, interface.zone);
            found.error("address_zone", problem, format!("move the berth's tags to an ENI in {there}"));
        }
    }

    let groups = &seen.groups.as_ref()?.0;
    let can_move = seen.setup().is_some_and(|setup| setup.creates_volumes && setup.address != AddressKind::Eni);
    for (berth, volume) in placed() {
        let (name, there) = (berth.name, &volume.zone);
        for group in groups.iter().filter(|group| group.berth == Some(Ok(name)) && group.zones != [there.clone()]) {
            let problem = format!(
                "the group {} launches in {}, and {name}'s volume is in {there}",
                group.name,
                list(&group.zones)
            );
            let fix = format!("give the group one subnet, in {there}");
            if can_move && group.zones.len() == 1 {
                found.warn("group_zone", problem, format!("nothing, if {name} is being moved; otherwise {fix}"));
            } else {
                found.error("group_zone", problem, fix);
            }
        }
    }

    let has_own_group = |berth: &Mooring<'_>| groups.iter().any(|group| group.berth == Some(Ok(berth.name)));
    let mut pooled = BTreeMap::<_, Vec<_>>::new();
    for (berth, volume) in placed().filter(|(berth, _)| !has_own_group(berth)) {
        pooled.entry(&volume.zone).or_default().push(berth.name);
    }
    pool(&Vec::from_iter(groups.iter().filter(|group| group.berth.is_none())), &pooled, found);
    Ok(())
}

/// `berths` are those that have no group of their own, by zone.
fn pool(pools: &[&Group], berths: &BTreeMap<&Zone, Vec<impl ToString>>, found: &mut Findings) {
    let (names, members) = (list(pools.iter().map(|pool| &pool.name)), || pools.iter().flat_map(|pool| &pool.members));
    let is_full = members().count() >= berths.values().map(Vec::len).sum();
    for (zone, here) in berths.iter().filter(|_| !pools.is_empty()) {
        let here_list = list(here.iter().map(ToString::to_string));
        if !pools.iter().any(|pool| pool.zones.contains(zone)) {
            let problem = format!("the group {names} launches nothing in {zone}, which has the volumes of {here_list}");
            found.error("group_zone", problem, format!("add a subnet in {zone} to the group"));
        } else if is_full && members().filter(|member| member.zone == **zone).count() < here.len() {
            let problem = format!("the group {names} has too few of its instances in {zone} for {here_list}");
            let fix = format!("see that {zone} offers the instance type, and terminate the spare in another zone");
            found.error("pool_unbalanced", problem, fix);
        }
    }
}
