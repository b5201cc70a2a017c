//! What the operator does after the bucket is ready.

use std::ops::RangeInclusive;
use std::path::Path;

use berth_core::config::{Config, VolumeConfig};
use berth_core::model::Size;
use berth_core::record::Wiring;

use super::checks::Shape;
use crate::cli::output::quoted;

const GIB: u64 = 1 << 30;
/// What the shipped templates' security groups open.
const TEMPLATE_PORTS: RangeInclusive<u16> = 2379..=2381;
/// A volume holds the database, and at times two copies: a defragmentation's and a proof's.
const COPIES: u64 = 3;

pub struct Deployment<'a> {
    /// Those that name the cluster.
    pub flags: String,
    pub file: Option<&'a Path>,
    pub config: &'a Config,
    pub size: Size,
}

impl Deployment<'_> {
    pub fn steps(&self, shape: &Shape) -> Vec<String> {
        let (flags, cluster) = (&self.flags, &self.config.cluster);
        let Wiring { client_port, peer_port, .. } = shape.wiring;
        let mut lines = vec![
            "Next:".to_owned(),
            format!(
                "  1. In the old members' security group, open TCP {client_port} and {peer_port} to the berths' subnets."
            ),
            format!(
                "  2. Deploy the berths. PeerCidr opens their port {peer_port} to the old members, whose range it is:"
            ),
            format!("       {}", self.command(shape)),
        ];
        if !TEMPLATE_PORTS.contains(&client_port) || !TEMPLATE_PORTS.contains(&peer_port) {
            lines.push("     The shipped templates do not open these ports: use your own, with these settings.".into());
        }
        lines.extend([
            format!(
                "  3. Let clients reach the berths' port {client_port}, and point them at `berth endpoints {flags}`."
            ),
            format!("  4. Remove the old members: berth migrate finish {flags} --confirm {cluster}"),
            "Until then, `berth migrate` shows how far it is, and `berth migrate abort` backs out.".to_owned(),
        ]);
        lines
    }

    fn command(&self, shape: &Shape) -> String {
        let ((major, minor), Self { flags, size, .. }) = (shape.etcd.series(), self);
        let mut words = vec![format!("berth deploy {flags} --members {size} --etcd {major}.{minor}")];
        words.extend(self.file.map(|path| format!("--config {}", quoted(&path.to_string_lossy()))));
        words.extend(self.settings(shape).iter().map(|setting| format!("--set {setting}")));
        words.push("--subnets SUBNETS --parameter PeerCidr=CIDR".to_owned());
        words.join(" ")
    }

    /// Those in which the config does not suit the cluster.
    fn settings(&self, shape: &Shape) -> Vec<String> {
        let (own, theirs, etcd) = (Wiring::of(self.config), shape.wiring, &self.config.etcd);
        let is_free = |port: &u16| ![theirs.client_port, theirs.peer_port].contains(port);
        let metrics_port = TEMPLATE_PORTS.into_iter().find(is_free).filter(|_| !is_free(&etcd.metrics_port));
        // A member that is over its quota stops the writes of the whole cluster.
        let quota = shape.quota.unwrap_or(0).max(shape.db_bytes / 4 * 5);
        let quota = (quota > etcd.quota).then(|| quota.div_ceil(GIB));
        let volume = (shape.db_bytes * COPIES).div_ceil(GIB).max(quota.unwrap_or(0) * 2);
        let planned = self.config.volume.as_ref().map_or(VolumeConfig::default().size, |volume| volume.size);
        let settings = [
            (own.tls != theirs.tls).then(|| format!("tls.enabled={}", theirs.tls)),
            (own.client_port != theirs.client_port).then(|| format!("etcd.client_port={}", theirs.client_port)),
            (own.peer_port != theirs.peer_port).then(|| format!("etcd.peer_port={}", theirs.peer_port)),
            metrics_port.map(|port| format!("etcd.metrics_port={port}")),
            quota.map(|gib| format!("etcd.quota={gib}GiB")),
            (volume > planned / GIB).then(|| format!("volume.size={volume}GiB")),
        ];
        settings.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(wiring: Wiring, db_bytes: u64, quota: Option<u64>) -> String {
        let config = &Config::new("prod".parse().unwrap(), "bucket");
        let deployment = Deployment { flags: String::new(), file: None, config, size: Size::SMALLEST };
        let shape = Shape { wiring, etcd: "3.5.30".parse().unwrap(), members: Vec::new(), db_bytes, quota };
        deployment.settings(&shape).join(" ")
    }

    #[test]
    fn the_berths_get_the_clusters_ports_and_no_less_room() {
        let usual = Wiring { tls: true, client_port: 2379, peer_port: 2380 };
        assert_eq!(settings(usual, GIB, Some(2 * GIB)), "");
        assert_eq!(settings(usual, GIB, Some(16 * GIB - 1)), "etcd.quota=16GiB volume.size=32GiB");
        assert_eq!(settings(usual, 8 * GIB, None), "etcd.quota=10GiB volume.size=24GiB");
        assert_eq!(
            settings(Wiring { tls: false, client_port: 4002, peer_port: 2381 }, 0, None),
            "tls.enabled=false etcd.client_port=4002 etcd.peer_port=2381 etcd.metrics_port=2379"
        );
    }
}
