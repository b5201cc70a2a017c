//! What a configuration holds, and its defaults. Fields carry the names of their keys; docs/configuration.md says
//! what each one does.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::GIB;
use serde::{Deserialize, Serialize};

use super::{ClusterName, Window};
use crate::etcd::EtcdVersion;
use crate::software::Digest;

const DAY_HOURS: u64 = 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub cluster: ClusterName,
    pub bucket: String,
    /// Empty, or ends with a slash.
    pub prefix: String,
    pub address: AddressConfig,
    /// Without it the agent creates no volumes.
    pub volume: Option<VolumeConfig>,
    pub disk: DiskConfig,
    pub etcd: EtcdConfig,
    pub tls: TlsConfig,
    pub signal: SignalConfig,
    pub lifecycle: LifecycleConfig,
    pub healing: HealingConfig,
    pub backup: BackupConfig,
    pub recovery: RecoveryConfig,
    pub upgrade: UpgradeConfig,
    pub maintenance: MaintenanceConfig,
    pub metrics: MetricsConfig,
    pub events: EventsConfig,
}

impl Config {
    /// The configuration that a file with these two keys alone gives.
    pub fn new(cluster: ClusterName, bucket: impl Into<String>) -> Self {
        Self {
            cluster,
            bucket: bucket.into(),
            prefix: String::new(),
            address: AddressConfig::default(),
            volume: None,
            disk: DiskConfig::default(),
            etcd: EtcdConfig::default(),
            tls: TlsConfig::default(),
            signal: SignalConfig::default(),
            lifecycle: LifecycleConfig::default(),
            healing: HealingConfig::default(),
            backup: BackupConfig::default(),
            recovery: RecoveryConfig::default(),
            upgrade: UpgradeConfig::default(),
            maintenance: MaintenanceConfig::default(),
            metrics: MetricsConfig::default(),
            events: EventsConfig::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AddressKind {
    Eni,
    Eip,
    Dns,
}

impl AddressKind {
    pub const ALL: [Self; 3] = [Self::Eni, Self::Eip, Self::Dns];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Eni => "eni",
            Self::Eip => "eip",
            Self::Dns => "dns",
        }
    }
}

impl fmt::Display for AddressKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AddressConfig {
    pub kind: AddressKind,
    /// In lower case, with no dot at the end.
    pub domain: Option<String>,
    /// The bare ID, without `/hostedzone/`.
    pub hosted_zone_id: Option<String>,
    pub manage_records: ManagedRecords,
    pub record_ttl: Duration,
    /// Spelled as `domain` is.
    pub service_name: Option<String>,
}

/// Which DNS records the agent writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManagedRecords {
    All,
    /// That of `service_name`, and not the berths' own.
    Service,
    None,
}

impl AddressConfig {
    pub fn manages_berth_names(&self) -> bool {
        self.manage_records == ManagedRecords::All
    }

    pub fn managed_service_name(&self) -> Option<&str> {
        self.service_name.as_deref().filter(|_| self.manage_records != ManagedRecords::None)
    }
}

impl Default for AddressConfig {
    fn default() -> Self {
        Self {
            kind: AddressKind::Eni,
            domain: None,
            hosted_zone_id: None,
            manage_records: ManagedRecords::All,
            record_ttl: Duration::from_secs(10),
            service_name: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VolumeConfig {
    /// In bytes, and always a whole number of GiB.
    pub size: u64,
    /// The key `type`, as EC2 spells it.
    pub volume_type: String,
    pub iops: Option<u32>,
    /// In MiB/s.
    pub throughput: Option<u32>,
    pub kms_key: Option<String>,
    pub encrypted: bool,
    pub tags: BTreeMap<String, String>,
}

impl VolumeConfig {
    /// The size in EC2's unit.
    pub fn size_gib(&self) -> u64 {
        self.size.div_ceil(GIB)
    }
}

impl Default for VolumeConfig {
    fn default() -> Self {
        Self {
            size: 20 * GIB,
            volume_type: "gp3".to_owned(),
            iops: None,
            throughput: None,
            kms_key: None,
            encrypted: true,
            tags: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filesystem {
    Ext4,
    Xfs,
}

impl Filesystem {
    pub const ALL: [Self; 2] = [Self::Ext4, Self::Xfs];

    /// The name that `mount` and `blkid` use too.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

impl fmt::Display for Filesystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DiskConfig {
    pub filesystem: Filesystem,
    pub probe_interval: Duration,
    pub probe_deadline: Duration,
    pub attach_deadline: Duration,
    pub keep_aside: Duration,
    /// In bytes.
    pub max_size: Option<u64>,
}

impl Default for DiskConfig {
    fn default() -> Self {
        Self {
            filesystem: Filesystem::Ext4,
            probe_interval: Duration::from_secs(5),
            probe_deadline: Duration::from_secs(30),
            attach_deadline: Duration::from_secs(90),
            keep_aside: Duration::from_hours(7 * 24),
            max_size: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EtcdConfig {
    pub version: Option<EtcdVersion>,
    /// Of the archive to fetch. Without it, the host's etcd is used.
    pub sha256: Option<Digest>,
    /// Where that archive is, if not in the bucket.
    pub url: Option<Secret>,
    pub bin_dir: Option<PathBuf>,
    pub client_port: u16,
    pub peer_port: u16,
    pub metrics_port: u16,
    /// In bytes.
    pub quota: u64,
    pub heartbeat_interval: Duration,
    pub election_timeout: Duration,
    pub start_timeout: Duration,
    /// Each is `--name` or `--name=value`.
    pub extra_flags: Vec<String>,
}

impl EtcdConfig {
    /// Each port that etcd listens on, after its key.
    pub(super) fn ports(&self) -> [(&'static str, u16); 3] {
        [
            ("etcd.client_port", self.client_port),
            ("etcd.peer_port", self.peer_port),
            ("etcd.metrics_port", self.metrics_port),
        ]
    }
}

impl Default for EtcdConfig {
    fn default() -> Self {
        Self {
            version: None,
            sha256: None,
            url: None,
            bin_dir: None,
            client_port: 2379,
            peer_port: 2380,
            metrics_port: 2381,
            quota: 8 * GIB,
            heartbeat_interval: Duration::from_millis(100),
            election_timeout: Duration::from_secs(1),
            start_timeout: Duration::from_mins(10),
            extra_flags: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsConfig {
    pub enabled: bool,
    pub leaf_lifetime: Duration,
    pub ca_lifetime: Duration,
    pub client_lifetime: Duration,
    pub signing_interval: Duration,
    /// DNS names and IP addresses.
    pub extra_names: Vec<String>,
    pub peer_ca_cert: Option<PathBuf>,
    pub peer_ca_key: Option<PathBuf>,
    pub client_ca_cert: Option<PathBuf>,
    pub client_ca_key: Option<PathBuf>,
    pub peer_cert: Option<PathBuf>,
    pub peer_key: Option<PathBuf>,
    pub server_cert: Option<PathBuf>,
    pub server_key: Option<PathBuf>,
    pub agent_cert: Option<PathBuf>,
    pub agent_key: Option<PathBuf>,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            leaf_lifetime: Duration::from_hours(30 * DAY_HOURS),
            ca_lifetime: Duration::from_hours(3650 * DAY_HOURS),
            client_lifetime: Duration::from_hours(30 * DAY_HOURS),
            signing_interval: Duration::from_secs(15),
            extra_names: Vec::new(),
            peer_ca_cert: None,
            peer_ca_key: None,
            client_ca_cert: None,
            client_ca_key: None,
            peer_cert: None,
            peer_key: None,
            server_cert: None,
            server_key: None,
            agent_cert: None,
            agent_key: None,
        }
    }
}

/// Text that must reach no log. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SignalConfig {
    pub stack: Option<String>,
    pub group: Option<String>,
    pub wait_condition: Option<String>,
    pub handle_url: Option<Secret>,
    pub failure_after: Duration,
}

impl Default for SignalConfig {
    fn default() -> Self {
        Self {
            stack: None,
            group: None,
            wait_condition: None,
            handle_url: None,
            failure_after: Duration::from_mins(20),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LifecycleConfig {
    pub termination_hook: String,
    pub launch_hook: Option<String>,
    pub heartbeat_interval: Duration,
    pub successor_grace: Duration,
}

impl Default for LifecycleConfig {
    fn default() -> Self {
        Self {
            termination_hook: "berth-leave".to_owned(),
            launch_hook: None,
            heartbeat_interval: Duration::from_secs(30),
            successor_grace: Duration::from_mins(2),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HealingConfig {
    pub fencing: bool,
    pub fence_after: Duration,
    pub fence_interval: Duration,
    pub learner_timeout: Duration,
    pub size_steady_for: Duration,
    pub hash_check_interval: Duration,
    pub evacuate_after: Option<Duration>,
    pub report_interval: Duration,
}

impl Default for HealingConfig {
    fn default() -> Self {
        Self {
            fencing: true,
            fence_after: Duration::from_secs(30),
            fence_interval: Duration::from_mins(10),
            learner_timeout: Duration::from_secs(60),
            size_steady_for: Duration::from_secs(10),
            hash_check_interval: Duration::from_hours(1),
            evacuate_after: None,
            report_interval: Duration::from_secs(5),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BackupConfig {
    pub enabled: bool,
    pub segment_interval: Duration,
    pub snapshot_interval: Duration,
    pub upkeep_interval: Duration,
    pub window: Duration,
    pub keep_hourly: u32,
    pub keep_daily: u32,
    pub keep_weekly: u32,
    /// A key's ARN.
    pub kms_key: Option<String>,
    pub copy_bucket: Option<String>,
    pub copy_region: Option<String>,
    /// Empty, or ends with a slash.
    pub copy_prefix: String,
    /// A key's ARN.
    pub copy_kms_key: Option<String>,
    pub proof_interval: Duration,
    /// In bytes.
    pub proof_memory: u64,
}

impl Default for BackupConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            segment_interval: Duration::from_secs(2),
            snapshot_interval: Duration::from_hours(1),
            upkeep_interval: Duration::from_mins(5),
            window: Duration::from_hours(DAY_HOURS),
            keep_hourly: 48,
            keep_daily: 14,
            keep_weekly: 8,
            kms_key: None,
            copy_bucket: None,
            copy_region: None,
            copy_prefix: String::new(),
            copy_kms_key: None,
            proof_interval: Duration::from_hours(6),
            proof_memory: GIB,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecoveryConfig {
    pub automatic: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UpgradeConfig {
    pub soak: Duration,
}

impl Default for UpgradeConfig {
    fn default() -> Self {
        Self { soak: Duration::from_hours(1) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MaintenanceConfig {
    pub window: Option<Window>,
    pub hold_scale_in: bool,
    pub trial: Duration,
    pub restart_timeout: Duration,
    /// Of the database's file.
    pub defrag_percent: Option<u64>,
    /// In bytes.
    pub defrag_min_gain: u64,
    pub defrag_pause: Duration,
}

impl Default for MaintenanceConfig {
    fn default() -> Self {
        Self {
            window: None,
            hold_scale_in: false,
            trial: Duration::from_secs(10),
            restart_timeout: Duration::from_mins(2),
            defrag_percent: None,
            defrag_min_gain: 100 << 20,
            defrag_pause: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MetricsConfig {
    /// Without it the agent listens nowhere. Never one of etcd's ports.
    pub port: Option<u16>,
    pub cloudwatch: bool,
    pub cloudwatch_interval: Duration,
}

impl MetricsConfig {
    /// Of the metrics in CloudWatch.
    pub const NAMESPACE: &str = "Berth";
}

impl Default for MetricsConfig {
    fn default() -> Self {
        Self { port: Some(2382), cloudwatch: false, cloudwatch_interval: Duration::from_mins(1) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventsConfig {
    pub keep: Duration,
}

impl Default for EventsConfig {
    fn default() -> Self {
        Self { keep: Duration::from_hours(400 * DAY_HOURS) }
    }
}
