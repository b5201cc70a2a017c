//! Names, routes and handshakes between machines.

use std::net::Ipv4Addr;

use berth_cloud::Resolution;
use berth_core::model::Host;

use super::{Site, Stall};
use crate::etcd::{Node, Wires};
use crate::keys::Party;

#[derive(Default)]
pub struct Network {
    /// Pairs that cannot reach each other, though both reach the rest.
    pub cuts: Vec<(Node, Node)>,
    /// The resolver's answers since the cloud last changed by itself.
    answers: Vec<(Host, Option<Ipv4Addr>)>,
}

impl Network {
    pub fn forget_names(&mut self) {
        self.answers.clear();
    }
}

impl Site {
    pub fn resolve(&mut self, host: &Host) -> Option<Ipv4Addr> {
        if let Some((_, answer)) = self.network.answers.iter().find(|(name, _)| name == host) {
            return *answer;
        }
        let answer = host.as_ip().or_else(|| match self.cloud.resolve(host.as_str()) {
            Resolution::Found { addresses, .. } => addresses.first().copied(),
            Resolution::NoSuchName { .. } => None,
        });
        self.network.answers.push((host.clone(), answer));
        answer
    }

    pub fn reaches(&self, from: Node, to: Node) -> bool {
        let (a, b) = (&self.machines[from], &self.machines[to]);
        let is_cut = self.network.cuts.iter().any(|cut| *cut == (from, to) || *cut == (to, from));
        from == to || (a.island == b.island && !a.in_lost_zone && !b.in_lost_zone && !is_cut)
    }

    /// The machine that answers a peer's question for the version at this host. That needs neither quorum nor data.
    pub fn tells_version(&mut self, from: Node, host: &Host) -> Option<Node> {
        let to = self.route(from, host).filter(|to| self.peers_shake_hands(from, *to, host))?;
        let machine = &self.machines[to];
        let is_mute = machine.service()?.stall == Some(Stall::Wedged { tells_version: false });
        (!is_mute && !machine.is_hung()).then_some(to)
    }

    /// The agent reads its CAs afresh for each connection.
    fn agent(&self, node: Node) -> Option<Party<'_>> {
        let shows = self.machines[node].leaves()?;
        Some(Party { shows, trusts: &shows.keys, clock: self.wall_clock(node) })
    }

    fn member(&self, node: Node) -> Option<Party<'_>> {
        Some(Party { trusts: self.machines[node].service()?.trusts.as_ref()?, ..self.agent(node)? })
    }

    /// Whether the agent on `from` gets past TLS to the member on `to`. `host` is absent for the local one.
    pub fn agent_shakes_hands(&self, from: Node, to: Node, host: Option<&Host>) -> bool {
        let agree = |(client, server): (Party<'_>, Party<'_>)| {
            client.agrees_with(server) && host.is_none_or(|host| server.shows.host == *host)
        };
        !self.config.tls.enabled || self.agent(from).zip(self.member(to)).is_some_and(agree)
    }
}

impl Wires for Site {
    fn route(&mut self, from: Node, host: &Host) -> Option<Node> {
        let ip = self.resolve(host)?;
        self.machines.iter().rposition(|machine| machine.answers_at(ip)).filter(|to| self.reaches(from, *to))
    }

    /// A peer also compares the caller's certificate with its source address, which is the primary one.
    fn peers_shake_hands(&self, from: Node, to: Node, host: &Host) -> bool {
        let agree = |(client, server): (Party<'_>, Party<'_>)| {
            client.agrees_with(server)
                && server.shows.host == *host
                && client.shows.ips.contains(&self.machines[from].me.ip)
        };
        !self.config.tls.enabled || self.member(from).zip(self.member(to)).is_some_and(agree)
    }

    fn is_frozen(&self, node: Node) -> bool {
        let machine = &self.machines[node];
        machine.is_hung()
            || machine.service().is_some_and(|service| service.stall.is_some())
            || machine.mounted().is_some_and(|medium| self.is_stalled(node, medium))
    }
}
