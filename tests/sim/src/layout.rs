//! The cluster that a run is about.

use std::time::Duration;

use berth_cloud::Delays;
use berth_core::config::{AddressKind, Config, Filesystem, ManagedRecords, Secret, VolumeConfig};
use berth_core::etcd::EtcdVersion;
use berth_core::model::Size;
use fastrand::Rng;

use crate::site::digest_of;

pub const DOMAIN: &str = "sim.internal";
pub const LAUNCH_HOOK: &str = "berth-arrive";

#[derive(Clone, Debug)]
pub struct Layout {
    pub size: u8,
    pub shape: Shape,
    pub address: AddressKind,
    /// ENIs are advertised by name.
    pub domain: bool,
    pub tls: Tls,
    pub signals: bool,
    pub launch_hook: bool,
    pub evacuates: bool,
    pub pace: Pace,
    pub filesystem: Filesystem,
    pub backups: bool,
    /// `recovery.automatic`.
    pub automatic: bool,
    /// The one that the cluster is founded with.
    pub etcd: EtcdVersion,
    pub pin: Pin,
    /// `maintenance.defrag_percent` is set.
    pub defragments: bool,
}

/// How the first config names its etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    None,
    /// The image brings it.
    Version,
    /// The agent fetches it from the bucket.
    Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The agents create the volumes.
    GroupPerBerth,
    /// One group over ready-made volumes in one zone, with this many instances too many.
    Pool { spares: u8 },
    /// One group over three ready-made volumes in three zones.
    SpreadPool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    Off,
    Managed,
    /// Leaves last a minute.
    ShortLived,
    UsersCas,
}

/// How long AWS takes, and with it how long the agents' timers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Instant,
    /// A tenth of the typical delays.
    Brisk,
    /// Typical delays, and the default timers.
    Typical,
}

pub fn weighted<T: Copy>(rng: &mut Rng, choices: &[(u32, T)]) -> T {
    let mut draw = rng.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    let is_drawn = |(weight, _): &&(u32, T)| draw.checked_sub(*weight).map(|rest| draw = rest).is_none();
    choices.iter().find(is_drawn).expect("the draw is below the sum").1
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            size: 3,
            shape: Shape::GroupPerBerth,
            address: AddressKind::Eni,
            domain: false,
            tls: Tls::Managed,
            signals: true,
            launch_hook: false,
            evacuates: false,
            pace: Pace::Brisk,
            filesystem: Filesystem::Ext4,
            backups: false,
            automatic: false,
            etcd: EtcdVersion::new(3, 5, 28),
            pin: Pin::None,
            defragments: false,
        }
    }
}

impl Layout {
    pub fn draw(rng: &mut Rng) -> Self {
        let pool = Shape::Pool { spares: rng.u8(..2) };
        let shape = weighted(rng, &[(6, Shape::GroupPerBerth), (3, pool), (1, Shape::SpreadPool)]);
        let size = if shape == Shape::SpreadPool { 3 } else { weighted(rng, &[(5, 1), (36, 3), (8, 5), (1, 7)]) };
        let address = weighted(rng, &[(2, AddressKind::Eni), (1, AddressKind::Eip), (1, AddressKind::Dns)]);
        Self {
            size,
            shape,
            address,
            domain: address == AddressKind::Dns || (address == AddressKind::Eni && rng.u8(..3) == 0),
            tls: weighted(rng, &[(1, Tls::Off), (6, Tls::Managed), (2, Tls::ShortLived), (1, Tls::UsersCas)]),
            signals: rng.u8(..4) > 0,
            launch_hook: rng.u8(..5) == 0,
            evacuates: shape == Shape::GroupPerBerth && address != AddressKind::Eni && rng.u8(..4) == 0,
            pace: weighted(rng, &[(20, Pace::Instant), (29, Pace::Brisk), (1, Pace::Typical)]),
            filesystem: if rng.bool() { Filesystem::Ext4 } else { Filesystem::Xfs },
            ..Self::default()
        }
    }

    pub(crate) fn first_size(&self) -> Size {
        self.size.try_into().expect("a layout has 1, 3, 5 or 7 berths")
    }

    pub(crate) fn config(&self) -> Config {
        let seconds = Duration::from_secs;
        let mut config = Config::new("sim".parse().expect("that is a cluster's name"), crate::site::BUCKET);
        config.address.kind = self.address;
        config.address.domain = self.domain.then(|| DOMAIN.to_owned());
        if self.address != AddressKind::Dns {
            config.address.manage_records = ManagedRecords::None;
        }
        config.volume = (self.shape == Shape::GroupPerBerth).then(VolumeConfig::default);
        config.disk.filesystem = self.filesystem;
        (config.backup.enabled, config.recovery.automatic) = (self.backups, self.automatic);
        config.etcd.version = (self.pin != Pin::None).then_some(self.etcd);
        config.etcd.sha256 = (self.pin == Pin::Digest).then(|| digest_of(self.etcd));
        config.maintenance.defrag_percent = self.defragments.then_some(50);
        config.upgrade.soak = seconds(if self.pace == Pace::Typical { 60 } else { 15 });
        match self.tls {
            Tls::Off => config.tls.enabled = false,
            Tls::Managed => {}
            Tls::ShortLived => config.tls.leaf_lifetime = seconds(60),
            Tls::UsersCas => {
                let tls = &mut config.tls;
                for path in
                    [&mut tls.peer_ca_cert, &mut tls.peer_ca_key, &mut tls.client_ca_cert, &mut tls.client_ca_key]
                {
                    *path = Some("/etc/berth/ca.pem".into());
                }
            }
        }
        if self.signals {
            (config.signal.stack, config.signal.group) = (Some("stack".into()), Some("Group".into()));
            match self.shape {
                Shape::GroupPerBerth => config.signal.wait_condition = Some("Ready".into()),
                _ => config.signal.handle_url = Some(Secret::new("https://handle.invalid/")),
            }
        }
        config.lifecycle.launch_hook = self.launch_hook.then(|| LAUNCH_HOOK.to_owned());
        config.healing.evacuate_after =
            self.evacuates.then(|| seconds(if self.pace == Pace::Typical { 300 } else { 30 }));
        config.healing.hash_check_interval = seconds(120);
        if self.pace != Pace::Typical {
            (config.disk.probe_deadline, config.disk.attach_deadline) = (seconds(5), seconds(10));
            (config.lifecycle.heartbeat_interval, config.lifecycle.successor_grace) = (seconds(8), seconds(20));
            config.etcd.start_timeout = seconds(60);
            config.signal.failure_after = seconds(240);
            let maintenance = &mut config.maintenance;
            (maintenance.trial, maintenance.defrag_pause) = (seconds(4), seconds(2));
            maintenance.restart_timeout = seconds(20);
            let healing = &mut config.healing;
            (healing.fence_after, healing.fence_interval) = (seconds(12), seconds(30));
            (healing.learner_timeout, healing.size_steady_for) = (seconds(15), seconds(3));
            healing.hash_check_interval = seconds(20);
        }
        config
    }

    pub(crate) fn delays(&self) -> Delays {
        let typical = Delays::typical();
        match self.pace {
            Pace::Typical => typical,
            Pace::Instant => Delays { impaired_notice: Duration::from_secs(60), ..Delays::instant() },
            Pace::Brisk => Delays {
                jitter: true,
                api_call: typical.api_call / 2,
                volume_create: typical.volume_create / 10,
                volume_attach: typical.volume_attach / 10,
                volume_detach: typical.volume_detach / 10,
                volume_resize: typical.volume_resize / 10,
                volume_optimize: typical.volume_optimize / 10,
                interface_attach: typical.interface_attach / 10,
                interface_detach: typical.interface_detach / 10,
                interface_lag: typical.interface_lag / 10,
                address_association: typical.address_association / 10,
                record_change: typical.record_change / 10,
                launch: typical.launch / 10,
                termination: typical.termination / 10,
                shutdown_limit: typical.shutdown_limit / 10,
                impaired_notice: typical.impaired_notice / 5,
                launch_retry: typical.launch_retry / 10,
            },
        }
    }

    pub(crate) fn hook_timeout(&self) -> Duration {
        Duration::from_secs(if self.pace == Pace::Typical { 120 } else { 60 })
    }
}
