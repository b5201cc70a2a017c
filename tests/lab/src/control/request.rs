//! What a lab can be asked.
//!
//! Where a request names a host, that is an instance ID or a berth, which stands for its holder. Where it names a
//! volume, that is a volume ID or a berth, which stands for its current volume. A zone is its name or its letter.

use std::net::Ipv4Addr;
use std::time::Duration;

use berth_cloud::{Fault, Tags};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::kernel::image::Image;
use crate::spec::ClusterSpec;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Replies with a [`World`](super::World).
    World,
    /// Replies with a list of [`Call`](super::Call).
    Calls,
    /// Replies with the [`JournalEntry`](super::JournalEntry) list of an instance, of all that were ever a berth's,
    /// or of the whole lab.
    Journal(Option<String>),
    /// Replies with a [`ClientDoor`](super::ClientDoor).
    ClientDoor,
    /// Replies with a host's [`HostDoor`](super::HostDoor).
    HostDoor(String),
    /// Hits all targets at the same moment.
    Fault(FaultKind, Vec<String>),
    Heal,
    Cloud(Order),
    Trouble(Trouble),
    /// Reaches a volume behind AWS's back.
    Volume(String, VolumeWork),
    /// Defines the image with this ID for instances launched from now on.
    Image(String, Image),
}

/// The faults of `berth-lab fault`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum FaultKind {
    /// Terminate the berth's holder through EC2, with a clean shutdown
    Terminate,
    /// Cut the holder's power for good, losing what it has not synced
    PowerOff,
    /// Reboot the holder cleanly
    Reboot,
    /// Freeze every process of the holder
    Hang,
    /// Cut the holder off from its peers, clients and AWS
    Isolate,
    /// Delete the berth's volume for good
    LoseVolume,
    /// Overwrite the start of the member's database with noise, and crash its etcd
    Corrupt,
    /// Make the holder's reads and writes on the volume hang
    StallDisk,
    /// Cut off a zone and refuse launches in it
    ZoneDown,
    /// Make a service answer with server errors
    ApiDown,
    /// Make a service refuse every call for its rate
    Throttle,
}

/// Something done to AWS, by an operator or by chance. No fault stands in its way, except for [`Order::Api`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Inject(Fault),
    /// Gives the typical delays from now on, with no jitter, and with none for a launch or a termination.
    SteadyDelays,
    CreateStack(ClusterSpec),
    /// Changes these parameters and keeps the others.
    UpdateStack(Vec<(String, String)>),
    DeleteStack,
    /// Replies with the instance's ID.
    Launch(Launch),
    Stop(String),
    Start(String),
    /// A power loss after which the same instance boots again.
    PowerCycle(String),
    /// A power loss after which the instance is stopped, and keeps its volume.
    PowerDown(String),
    /// A power loss that EC2 does not notice.
    PowerDownUnnoticed(String),
    /// Terminates hosts through Auto Scaling, so that their hooks run.
    TerminateInGroup(Vec<String>),
    SpotNotice {
        host: String,
        notice: Duration,
    },
    ScheduledEvent {
        host: String,
        code: String,
        after: Duration,
    },
    /// Suspends an Auto Scaling process, such as `Launch`, in a berth's group or in all groups.
    Suspend {
        berth: Option<String>,
        process: String,
    },
    Resume {
        berth: Option<String>,
        process: String,
    },
    /// Replies with the volume's ID.
    CreateVolume {
        zone: String,
        size_gib: u32,
        tags: Tags,
    },
    /// Replies with the interface's ID.
    CreateInterface {
        zone: String,
        tags: Tags,
    },
    /// Replies with the zone's ID.
    CreateHostedZone(String),
    /// Writes an A record in the hosted zone that has the name.
    PointName(String, Ipv4Addr),
    /// Sets a tag of an EC2 resource, or removes it.
    Tag {
        resource: String,
        key: String,
        value: Option<String>,
    },
    /// Makes a group look like one that Terraform or a person has made. No call to AWS can.
    TakeOutOfStack(String),
    /// Creates or replaces a role with this one policy.
    PutRole {
        name: String,
        policy: serde_json::Value,
    },
    /// Creates or replaces a managed policy. Replies with its ARN.
    PutPolicy {
        name: String,
        policy: serde_json::Value,
    },
    /// Opens a TCP port of the members' security group, or of the default group if there is no stack, to a range.
    Admit(u16, ipnet::Ipv4Net),
    CreateBucket {
        name: String,
        region: String,
    },
    /// Replies with a map from each key under the prefix to its object, in hexadecimal.
    GetObjects {
        bucket: String,
        prefix: String,
    },
    /// Writes an object that is given in hexadecimal.
    PutBytes(String, String),
    /// Replies with the keys in the lab's bucket.
    ListObjects,
    /// Replies with the object's text, or null.
    GetObject(String),
    /// Writes an object, or deletes it.
    PutObject(String, Option<String>),
    /// Writes an object from a file of this machine.
    PutFile(String, std::path::PathBuf),
    /// Any call of EC2, Auto Scaling or CloudFormation, with its query parameters. Replies with the XML.
    Api {
        service: String,
        action: String,
        parameters: Vec<(String, String)>,
    },
}

/// An instance outside any group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub zone: String,
    /// Added to the cluster's tag.
    pub tags: Tags,
    /// The default is the user data of the stack's first launch template.
    pub user_data: Option<String>,
    pub image: Option<String>,
    /// A role such as `client`. The instance is then no node: it lacks the cluster's tag, and is in the stack's
    /// security group for clients.
    pub role: Option<String>,
    /// Puts it in the VPC's default security group, and in none of the stack's.
    pub outsider: bool,
}

/// Faults below AWS's APIs. Healing ends them all.
#[derive(Debug, Serialize, Deserialize)]
pub enum Trouble {
    /// The two groups of hosts cannot reach each other. AWS and the client host reach both.
    Partition(Vec<String>, Vec<String>),
    /// Whoever holds the berth receives at most this much from other hosts.
    SlowNetwork { berth: String, bytes_per_second: u32 },
    /// The volume's present attachment moves at most this much.
    SlowDisk { volume: String, bytes_per_second: u64 },
    /// From the next attachment or boot on, the device appears this long after EC2 says `attached`.
    LateDevice { volume: String, delay: Duration },
    /// From the next attachment or boot on, reads fail with EIO. Writes land.
    FailingReads { volume: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum VolumeWork {
    /// Replies with a digest of the content.
    Hash,
    /// Zeroes a volume that no running host has.
    Blank,
    /// Overwrites a volume that no running host has with the content of this one.
    CopyFrom(String),
    /// Runs a shell script with `$DEVICE` set to a volume that no running host has, and `$MOUNT` to an empty
    /// directory. Its mounts end with it. Replies with its output.
    Script(String),
}
