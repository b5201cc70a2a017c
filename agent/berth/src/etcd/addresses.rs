//! Where clients would find the members.

use std::net::{IpAddr, Ipv4Addr};

use berth_core::model::Host;
use berth_core::observe::PeerAddresses;
use futures::future::join_all;
use tokio::net::lookup_host;

/// Not through the host's resolver thread, which the berth's own address must never queue for.
pub async fn addresses_of(hosts: Vec<Host>) -> PeerAddresses {
    PeerAddresses(join_all(hosts.into_iter().map(look_up)).await.into_iter().collect())
}

async fn look_up(host: Host) -> (Host, Vec<Ipv4Addr>) {
    let answers = lookup_host((host.as_str(), 0)).await.into_iter().flatten();
    let ips = answers.filter_map(|answer| if let IpAddr::V4(ip) = answer.ip() { Some(ip) } else { None }).collect();
    (host, ips)
}
