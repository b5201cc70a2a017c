//! Everything around the agents and etcd: AWS, the machines, their volumes, and the network between them.

mod backups;
mod machine;
mod medium;
mod network;
mod software;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_cloud::{ApiResult, Cloud, Condition};
use berth_core::config::Config;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{BerthName, Etag, InstanceId, Report, Stored, VolumeId, tag};
use berth_core::observe::KeyFacts;
use berth_core::record::Record;
use jiff::Timestamp;

pub use backups::Backup;
pub use machine::{Machine, MediumId, Mount, Nic, Service, Stall, System};
pub use medium::{Files, Medium, Prepared, Stage, Structure, Surface};
pub use network::Network;
pub use software::{Culprit, Flaw, Setup, Symptom, digest_of, flag};

use crate::clock::{DAWN, Millis};
use crate::etcd::Node;

pub const BUCKET: &str = "bucket";
const RECORD_KEY: &str = "sim/record.json";

pub struct Site {
    pub now: Millis,
    /// The first. Later ones differ only in `[etcd]`.
    pub config: Arc<Config>,
    /// What a new instance gets.
    pub setup: Setup,
    pub flaws: Vec<Flaw>,
    pub cloud: Cloud,
    pub bucket: Bucket,
    pub machines: Vec<Machine>,
    pub media: Vec<Medium>,
    pub network: Network,
}

/// The bucket's objects, decoded. Calls for them still pass the cloud's gate.
#[derive(Default)]
pub struct Bucket {
    pub record: Option<(Arc<Record>, Etag)>,
    pub keys: Option<KeyFacts>,
    pub reports: BTreeMap<InstanceId, Arc<Report>>,
    pub backups: Vec<Backup>,
    pub software: Vec<EtcdVersion>,
}

impl Bucket {
    /// The record goes through S3's own conditions, and through its encoding.
    pub fn put_record(&mut self, cloud: &mut Cloud, record: &Record, expect: Option<&Etag>) -> ApiResult<()> {
        let condition = expect.map_or(Condition::Absent, |etag| Condition::Matches(etag.to_string()));
        let object = cloud.put_object(BUCKET, RECORD_KEY, record.encode(), &condition)?;
        let stored = Record::decode(&object.body).expect("a record can be read back");
        self.record = Some((Arc::new(stored), object.etag.as_str().into()));
        Ok(())
    }

    pub fn lose_record(&mut self, cloud: &mut Cloud) {
        cloud.delete_object(BUCKET, RECORD_KEY, &Condition::None).expect("the bucket exists");
        self.record = None;
    }
}

impl Site {
    pub fn record(&self) -> Option<&Arc<Record>> {
        self.bucket.record.as_ref().map(|(record, _)| record)
    }

    pub fn node_of(&self, instance: &str) -> Option<Node> {
        self.machines.iter().position(|machine| machine.id.as_str() == instance)
    }

    pub fn medium_of(&self, volume: &str) -> Option<MediumId> {
        self.media.iter().position(|medium| medium.volume.as_str() == volume)
    }

    pub fn volume(&self, volume: &VolumeId) -> Option<&berth_cloud::Volume> {
        self.cloud.volume(&volume.as_str().into())
    }

    pub fn is_superseded(&self, medium: &Medium) -> bool {
        self.state_tag(&medium.volume) == Some("superseded")
    }

    pub fn state_tag(&self, volume: &VolumeId) -> Option<&str> {
        self.volume(volume)?.tags.get(tag::STATE).map(String::as_str)
    }

    /// The medium behind the block device with this ID.
    pub fn device(&self, node: Node, volume: &VolumeId) -> Option<MediumId> {
        self.machines[node].devices().iter().copied().find(|medium| self.media[*medium].volume == *volume)
    }

    pub fn holder(&self, berth: BerthName) -> Option<Node> {
        let holds = |machine: &Machine| machine.devices().iter().any(|medium| self.media[*medium].berth == berth);
        self.machines.iter().position(holds)
    }

    pub fn powered(&self) -> impl Iterator<Item = Node> {
        (0..self.machines.len()).filter(|node| self.machines[*node].system.is_some())
    }

    /// Only for a machine that has power.
    pub fn system(&mut self, node: Node) -> &mut System {
        self.machines[node].system.as_mut().expect("the machine has power")
    }

    pub fn is_stalled(&self, node: Node, medium: MediumId) -> bool {
        self.media[medium].stalled || self.machines[node].system.as_ref().is_some_and(|system| system.io_stalled)
    }

    pub fn true_time(&self) -> Timestamp {
        timestamp(self.now, 0)
    }

    pub fn wall_clock(&self, node: Node) -> Timestamp {
        timestamp(self.now, self.machines[node].skew)
    }
}

fn timestamp(now: Millis, skew: i64) -> Timestamp {
    Timestamp::from_millisecond((DAWN + now).cast_signed() + skew).expect("runs last minutes")
}
