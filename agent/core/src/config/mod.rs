//! The agent's configuration: its types, their defaults, and the reader that turns TOML files into them.

mod cluster_name;
mod keys;
mod names;
mod problem;
mod reader;
mod rules;
mod types;
mod units;
mod value;
mod volume_type;
mod window;

pub use cluster_name::{BadClusterName, ClusterName};
pub use names::{parse_bucket, parse_prefix};
pub use problem::{ConfigErrors, Problem, printable};
pub use reader::{FILE_BYTES_MAX, read};
pub use types::{
    AddressConfig, AddressKind, BackupConfig, Config, DiskConfig, EtcdConfig, EventsConfig, Filesystem, HealingConfig,
    LifecycleConfig, MaintenanceConfig, ManagedRecords, MetricsConfig, RecoveryConfig, Secret, SignalConfig, TlsConfig,
    UpgradeConfig, VolumeConfig,
};
pub use units::{BadDuration, BadSize, format_duration, format_size, parse_duration, parse_size};
pub use window::Window;
