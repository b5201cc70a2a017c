//! What an agent can see, as plain values. Each source is looked at on its own, and may be unknown on its own.

mod bucket;
mod cloud;
mod disk;
mod etcd;
mod host;
mod keys;
mod recovery;

pub use bucket::{BucketKeys, BucketRecord, Reports};
pub use cloud::{
    Association, Attachment, AttachmentState, Capacity, Eip, Group, GroupMember, Groups, Instance, InstanceState,
    Interface, InterfaceAttachment, Inventory, Lifecycle, Me, NameTag, Notices, ServiceEntry, StackState, Usage,
    Volume, VolumeState, ZoneEntry,
};
pub use disk::{Content, Data, Disk, DiskHealth, Mounted, StampFile, UNUSABLE_TAIL};
pub use etcd::{Member, MemberStatus, PeerAddresses, Peers, Probe};
pub use host::{Exit, HostEtcd, LinkState, Resolution, Running, Unit};
pub use keys::{KeyFacts, Leaves, Rotation, Tls};
pub use recovery::{Backups, NewestBackup, StagedData};

use crate::model::{DeviceName, Fault, Host, Link, Moment, Survey, VolumeId};

/// What the observers are to look at. When a part of it changes, what was seen through that part is void.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Focus {
    /// For `Disk` and `DiskHealth`: the claimed volume.
    pub disk: Option<(VolumeId, DeviceName)>,
    /// For `Inventory`: volumes to describe even if their tags are gone.
    pub volumes: Vec<VolumeId>,
    /// For `Link`.
    pub link: Option<Link>,
    /// For `Resolution` and `ZoneEntry`: the berth's own DNS name.
    pub name: Option<Host>,
    /// For `Peers` and `PeerAddresses`.
    pub peers: Vec<Host>,
}

/// The outcome of the looks at one source.
#[derive(Clone, Debug)]
pub struct Seen<T> {
    /// The last success, with the moment at which that look began.
    pub value: Option<(Moment, T)>,
    /// Set while the latest look has failed.
    pub fault: Option<Fault>,
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self { value: None, fault: None }
    }
}

/// Ties a type to its source.
pub trait Observable: Sized {
    const SOURCE: Source;

    fn within(observations: &Observations) -> &Seen<Self>;
}

macro_rules! sources {
    ($($source:ident: $field:ident, $type:ty, $words:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Source { $($source),* }

        impl Source {
            pub const ALL: &[Self] = &[$(Self::$source),*];
            pub const COUNT: usize = Self::ALL.len();
        }

        impl std::fmt::Display for Source {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$source => $words),* })
            }
        }

        /// One successful look.
        #[derive(Clone, Debug)]
        #[allow(clippy::large_enum_variant, reason = "each is moved once, into `Observations`")]
        pub enum Reading { $($source($type)),* }

        #[derive(Clone, Debug, Default)]
        pub struct Observations { $($field: Seen<$type>),* }

        impl Observations {
            pub fn accept(&mut self, source: Source, began: Moment, result: Result<Reading, Fault>) {
                match result {
                    $(Ok(Reading::$source(value)) => self.$field = Seen { value: Some((began, value)), fault: None },)*
                    Err(fault) => match source { $(Source::$source => self.$field.fault = Some(fault)),* },
                }
            }
        }

        $(
            impl From<$type> for Reading {
                fn from(value: $type) -> Self {
                    Self::$source(value)
                }
            }

            impl Observable for $type {
                const SOURCE: Source = Source::$source;

                fn within(observations: &Observations) -> &Seen<Self> {
                    &observations.$field
                }
            }
        )*
    };
}

sources! {
    Notices: notices, Notices, "the instance's metadata";
    Inventory: inventory, Inventory, "EC2";
    Groups: groups, Groups, "Auto Scaling";
    Stack: stack, StackState, "the stack";
    ZoneEntry: zone_entry, ZoneEntry, "Route 53";
    ServiceEntry: service_entry, ServiceEntry, "the cluster-wide name in Route 53";
    Record: record, BucketRecord, "the record";
    Reports: reports, Reports, "the other agents' reports";
    BucketKeys: bucket_keys, BucketKeys, "the CAs in the bucket";
    Disk: disk, Disk, "the disk";
    DiskHealth: disk_health, DiskHealth, "the disk's health";
    Link: link, LinkState, "the network interface";
    Resolution: resolution, Resolution, "DNS";
    Tls: tls, Tls, "the certificates";
    HostEtcd: host_etcd, HostEtcd, "the host's etcd";
    Unit: unit, Unit, "berth-etcd.service";
    Local: local, Probe, "the local member";
    Peers: peers, Peers, "the other members";
    PeerAddresses: peer_addresses, PeerAddresses, "the members' addresses in DNS";
    Backups: backups, Backups, "the backups";
    Survey: survey, Survey, "how far the volume's data goes";
    Staged: staged, StagedData, "the data staged for a new epoch";
}
