//! What a lab tells. All of it is the truth, whatever faults make AWS's own answers say.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use berth_cloud::Tags;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::kernel::cgroup::Cgroup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct World {
    pub zones: Vec<ZoneView>,
    /// Oldest first, terminated ones included.
    pub instances: Vec<InstanceView>,
    /// Without root volumes.
    pub volumes: Vec<VolumeView>,
    /// ENIs other than primary ones, and EIPs.
    pub addresses: Vec<AddressView>,
    pub stack: Option<StackView>,
    /// Each berth's current volume.
    pub berths: BTreeMap<String, String>,
    /// What policies have refused, each once, as `CALLER: ACTION on resource: ARN WHY`.
    pub denials: Vec<String>,
    /// What the stack's role allows, as `SID ACTION`, and whether a call has needed it.
    pub grants: BTreeMap<String, bool>,
    /// CloudWatch's metrics by name, each with the last value that came.
    pub metrics: BTreeMap<String, f64>,
    /// The state of each of its alarms.
    pub alarms: BTreeMap<String, String>,
    /// What the lab should have done and could not.
    pub failures: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneView {
    pub name: String,
    pub subnet: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceView {
    pub id: String,
    /// As EC2 spells it: `running`, `shutting-down`...
    pub state: String,
    pub zone: String,
    pub private_ip: Ipv4Addr,
    pub image: String,
    pub tags: Tags,
    /// The decoy disk, which nothing should ever write.
    pub root_volume: Option<String>,
    pub group: Option<String>,
    /// As Auto Scaling spells it: `InService`, `Terminating:Wait`...
    pub lifecycle: Option<String>,
}

impl InstanceView {
    /// It runs, and its group, if it has one, has not begun to terminate it.
    pub fn is_in_service(&self) -> bool {
        self.state == "running" && self.lifecycle.as_ref().is_none_or(|lifecycle| lifecycle == "InService")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VolumeView {
    pub id: String,
    pub zone: String,
    pub state: String,
    pub holder: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressView {
    pub id: String,
    pub ip: Ipv4Addr,
    pub holder: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StackView {
    /// As CloudFormation spells it: `CREATE_COMPLETE`...
    pub status: String,
    /// Why the last operation failed.
    pub failure: Option<String>,
    pub outputs: BTreeMap<String, String>,
    pub signals: Vec<SignalView>,
}

impl StackView {
    pub fn in_progress(&self) -> bool {
        self.status.ends_with("_IN_PROGRESS")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignalView {
    pub time: Timestamp,
    /// The logical ID.
    pub resource: String,
    pub unique_id: String,
    pub success: bool,
    /// Whether it came through a wait-condition handle's URL.
    pub by_handle: bool,
    pub reason: Option<String>,
    /// Why CloudFormation did not count it.
    pub refusal: Option<String>,
}

/// One line of `berth-lab calls`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub time: Timestamp,
    pub instance: Option<String>,
    pub service: String,
    pub action: String,
    pub error: Option<String>,
}

/// A line of an instance's journal, or, with the source `lab`, something that the lab did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    pub time: Timestamp,
    pub instance: Option<String>,
    pub berth: Option<String>,
    /// The program: `berth`, `etcd`, `systemd`, `user-data`...
    pub source: String,
    pub message: String,
}

impl JournalEntry {
    pub const LAB: &str = "lab";
    /// The source of something that the lab should have done and could not.
    pub const LAB_FAILURE: &str = "lab-failure";
}

impl fmt::Display for JournalEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [berth, instance] = [&self.berth, &self.instance].map(|name| name.as_deref().unwrap_or("-"));
        write!(f, "{} {berth:<6} {instance:<19} ", self.time.strftime("%H:%M:%S%.3f"))?;
        // Whatever runs on an instance writes this text, so it must not steer the terminal.
        for character in self.source.chars().chain(": ".chars()).chain(self.message.chars()) {
            match character {
                '\n' => f.write_str("\n    ")?,
                '\t' => f.write_str(" ")?,
                control if control.is_control() => write!(f, "{}", control.escape_default())?,
                plain => write!(f, "{plain}")?,
            }
        }
        Ok(())
    }
}

/// The way onto the client host. Paths are the daemon's.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClientDoor {
    pub network: PathBuf,
    pub cgroup: Cgroup,
    pub region: String,
    /// The client URL of every current member.
    pub endpoints: Vec<String>,
    /// Changes when the CAs in the bucket do. `None` while there are none.
    pub authorities: Option<String>,
    pub short_lived_certificates: bool,
    /// What comes before the cluster's name in the bucket.
    pub prefix: String,
    pub roles: Vec<String>,
    /// The folder with a subfolder for each etcd version.
    pub etcd_dir: PathBuf,
}

/// The way onto an instance. Paths are the daemon's.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostDoor {
    /// The directory of its process 1 under `/proc`.
    pub process: PathBuf,
    pub cgroup: Cgroup,
}
