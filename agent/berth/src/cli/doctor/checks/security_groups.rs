//! Whether the rules let each member reach each other one, on the ports of peers and of clients.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::config::Config;
use berth_core::record::Wiring;

use crate::aws::{Nic, Party, Rule, SecurityGroup};
use crate::cli::doctor::diagnosis::{Checked, Clean, Findings, Unanswered};
use crate::cli::doctor::evidence::Evidence;
use crate::cli::output::list;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    In,
    Out,
}

/// A rule that is missing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Gap<'a> {
    way: Way,
    port: u16,
    group: Option<&'a String>,
    party: Option<&'a String>,
}

pub(super) fn check(seen: &Evidence, found: &mut Findings) -> Checked {
    let groups = seen.security_groups.as_ref()?;
    let recorded = seen.state.as_ref()?.record().and_then(|record| record.wiring);
    let wiring = recorded.unwrap_or_else(|| Wiring::of(&Config::new(seen.cluster.clone(), "")));
    let ports = format!("{} and {}", wiring.client_port, wiring.peer_port);
    exposure(seen, groups, wiring, found);

    // Peer traffic leaves by the berth's address, and the agent's calls on the client port by the primary one.
    let (berths, mut ends) = (seen.berths()?, Vec::new());
    for berth in &berths {
        let Some(serving) = seen.serving_nic(berth)? else {
            found.unanswered(format!("{} has no network interface just now", berth.name));
            continue;
        };
        ends.push((berth.name, serving, berth.holder().and_then(|holder| seen.primary_nic(holder))));
    }
    let mut gaps = BTreeMap::<Gap<'_>, (BTreeSet<_>, BTreeSet<_>)>::new();
    for &(caller, address, primary) in &ends {
        let sources = [(wiring.peer_port, Some(address)), (wiring.client_port, primary)];
        let sources = sources.into_iter().filter_map(|(port, nic)| Some((port, nic?)));
        for (port, from) in sources {
            for &(called, to, _) in ends.iter().filter(|(called, ..)| *called != caller) {
                for (way, own, other) in [(Way::In, to, from), (Way::Out, from, to)] {
                    found.part(|_| {
                        if !allows(groups, way, own, other, port)? {
                            let gap = Gap {
                                way,
                                port,
                                group: own.security_groups.first(),
                                party: other.security_groups.first(),
                            };
                            let (callers, reached) = gaps.entry(gap).or_default();
                            callers.insert(caller);
                            reached.insert(called);
                        }
                        Ok(())
                    });
                }
            }
        }
    }
    for (gap, (callers, called)) in gaps {
        let role = if gap.port == wiring.peer_port { "peer" } else { "client" };
        let (way, verb) = if gap.way == Way::In { ("inbound", "ingress") } else { ("outbound", "egress") };
        let problem =
            format!("no {way} rule lets {} reach the {role} port {} of {}", list(callers), gap.port, list(called));
        let command = gap.group.zip(gap.party).map(|(group, party)| {
            let flags = [
                ("group-id", group as _),
                ("protocol", &"tcp" as _),
                ("port", &gap.port as _),
                ("source-group", party as _),
            ];
            seen.aws(&format!("ec2 authorize-security-group-{verb}"), &flags)
        });
        found.error("port_closed", problem, "add one").command(command);
    }
    Ok(Clean::Passed(match berths.len() {
        1 => format!("{ports} are not open to every address"),
        _ => format!("the members may reach each other on {ports}"),
    }))
}

/// Whether the groups of `own` let it take a connection from `other`, or open one to it.
fn allows(groups: &[SecurityGroup], way: Way, own: &Nic, other: &Nic, port: u16) -> Checked<bool> {
    let groups = groups.iter().filter(|group| own.security_groups.contains(&group.id));
    let rules = groups.flat_map(|group| if way == Way::In { &group.inbound } else { &group.outbound });
    let mut unread = None;
    for Rule { party, .. } in rules.filter(|rule| rule.ports.contains(&port)) {
        match party {
            Party::Range(range) if range.contains(&other.ip) => return Ok(true),
            Party::Group(id) if other.security_groups.contains(id) => return Ok(true),
            Party::PrefixList(id) => unread = Some(id),
            Party::Range(_) | Party::Group(_) => {}
        }
    }
    unread.map_or(Ok(false), |id| Err(Unanswered(format!("port {port} depends on what the prefix list {id} holds"))))
}

fn exposure(seen: &Evidence, groups: &[SecurityGroup], wiring: Wiring, found: &mut Findings) {
    let ports = [wiring.client_port, wiring.peer_port];
    for group in groups {
        let is_open = |rule: &&Rule| matches!(rule.party, Party::Range(range) if range.prefix_len() == 0);
        let open = |port: &&u16| group.inbound.iter().filter(is_open).any(|rule| rule.ports.contains(port));
        let open = Vec::from_iter(ports.iter().filter(open));
        if open.is_empty() {
            continue;
        }
        let problem = format!("{} opens port {} to every address", group.id, list(open));
        let fix =
            "admit the members' and the clients' groups instead, and revoke the rule for 0.0.0.0/0 that this shows";
        let finding = if wiring.tls {
            found.warn("port_exposed", problem, fix)
        } else {
            found.error("port_exposed", format!("{problem}, and TLS is off"), fix)
        };
        finding.command(seen.aws("ec2 describe-security-groups", &[("group-ids", &group.id)]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_counts_by_its_way_its_ports_and_its_party() {
        let nic = |group: &str| Nic {
            id: "eni-1".into(),
            vpc: "vpc-1".into(),
            ip: [10, 0, 0, 9].into(),
            instance: None,
            is_primary: false,
            security_groups: vec![group.into()],
            elastic_ip: None,
            node_of_tag: None,
        };
        let judge = |way, port, party: Party| {
            let outbound = vec![Rule { ports: 2379..=2380, party }];
            let groups = [SecurityGroup { id: "sg-own".into(), inbound: Vec::new(), outbound }];
            allows(&groups, way, &nic("sg-own"), &nic("sg-other"), port).ok()
        };
        let range = |text: &str| Party::Range(text.parse().unwrap());
        assert_eq!(judge(Way::Out, 2380, range("10.0.0.0/24")), Some(true));
        assert_eq!(judge(Way::Out, 2380, Party::Group("sg-other".into())), Some(true));
        assert_eq!(judge(Way::In, 2380, range("10.0.0.0/24")), Some(false));
        assert_eq!(judge(Way::Out, 2381, range("10.0.0.0/24")), Some(false));
        assert_eq!(judge(Way::Out, 2380, range("10.0.1.0/24")), Some(false));
        assert_eq!(judge(Way::Out, 2380, Party::Group("sg-own".into())), Some(false));
        assert_eq!(judge(Way::Out, 2380, Party::PrefixList("pl-1".into())), None);
    }
}
