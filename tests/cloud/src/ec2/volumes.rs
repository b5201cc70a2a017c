//! EBS volumes: their creation and loss.

use std::sync::Arc;
use std::time::Duration;

use super::{Modification, Resource, VolumeAttachment};
use crate::cloud::Timer;
use crate::names::spelled;
use crate::{ApiError, ApiResult, Cloud, Effect, InstanceId, Tags, Time, VolumeId, Zone};

/// AWS does not say how long it remembers a client token. This is the EBS CSI driver's experience.
const TOKEN_MEMORY: Duration = Duration::from_secs(12 * 3600);

spelled! {
    VolumeState {
        Creating = "creating",
        Available = "available",
        InUse = "in-use",
        Deleting = "deleting",
        Error = "error",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeSpec {
    pub zone: Zone,
    pub size_gib: Option<u32>,
    pub volume_type: Option<String>,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub encrypted: bool,
    pub kms_key: Option<String>,
    /// The model keeps no snapshots: any well-formed ID will do, and a size must come with it.
    pub snapshot: Option<String>,
    pub client_token: Option<String>,
    pub multi_attach: bool,
    pub multi_zone: bool,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub id: VolumeId,
    pub zone: Zone,
    pub state: VolumeState,
    pub size_gib: u32,
    pub volume_type: String,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub encrypted: bool,
    pub kms_key: Option<String>,
    pub snapshot: Option<String>,
    pub multi_attach: bool,
    /// The zone of a multi-zone volume's replica, where it can have a second attachment.
    pub standby_zone: Option<Zone>,
    pub attachments: Vec<VolumeAttachment>,
    pub tags: Tags,
    /// An instance's own disk, which comes and goes with it.
    pub root: bool,
    /// It fails its status checks.
    pub impaired: bool,
    pub created: Time,
    /// The latest, and those of the 24 hours before it. Oldest first.
    pub modifications: Vec<Modification>,
    /// When `creating` or `deleting` ends.
    pub(super) due: Time,
}

#[derive(Debug)]
pub(super) struct SpentToken {
    spec: VolumeSpec,
    volume: Arc<Volume>,
}

impl Volume {
    /// The instance of its first attachment, in whatever state that is.
    pub fn holder(&self) -> Option<&InstanceId> {
        self.attachments.first().map(|attachment| &attachment.instance)
    }

    /// The ranges are those of EC2 API Reference, "CreateVolume".
    pub(super) fn check(&self) -> ApiResult<()> {
        let kind = self.volume_type.as_str();
        let (sizes, iops) = match kind {
            "gp2" => (1..=16_384, None),
            "gp3" => (1..=65_536, Some(3000..=80_000)),
            "io1" => (4..=16_384, Some(100..=64_000)),
            "io2" => (4..=65_536, Some(100..=256_000)),
            "st1" | "sc1" => (125..=16_384, None),
            "standard" => (1..=1024, None),
            _ => return Err(ApiError::new("UnknownVolumeType", format!("Unsupported volume type '{kind}'."))),
        };
        // EBS User Guide, "Amazon EBS volume types": IOPS are bounded by the size, and gp3's throughput by its IOPS.
        let iops_by_size = match kind {
            "io1" => self.size_gib.saturating_mul(50),
            "io2" => self.size_gib.saturating_mul(1000),
            _ => self.size_gib.saturating_mul(500).max(3000),
        };
        let provisioned = kind.starts_with("io");
        let misfit = |what: &str| {
            Err(ApiError::new("InvalidParameterCombination", format!("The parameter {what} for {kind} volumes.")))
        };
        let out_of_range = |what: &str, value: u32| {
            Err(ApiError::invalid_value(format!("A {what} of {value} is out of range for {kind} volumes.")))
        };
        match (self.iops, iops, self.throughput) {
            _ if !sizes.contains(&self.size_gib) => out_of_range("size", self.size_gib),
            _ if self.multi_attach && !provisioned => misfit("multiAttachEnabled is not supported"),
            (None, ..) if provisioned => misfit("iops must be specified"),
            (Some(_), None, _) => misfit("iops is not supported"),
            (Some(iops), Some(range), _) if !range.contains(&iops) => out_of_range("number of IOPS", iops),
            (Some(iops), ..) if iops > iops_by_size => out_of_range("ratio of IOPS to GiB", iops / self.size_gib),
            (.., Some(_)) if kind != "gp3" => misfit("throughput is not supported"),
            (.., Some(throughput)) if !(125..=2000).contains(&throughput) => out_of_range("throughput", throughput),
            (Some(iops), _, Some(throughput)) if throughput * 4 > iops => out_of_range("throughput", throughput),
            _ => Ok(()),
        }
    }

    pub(super) fn fill_in_defaults(&mut self) {
        if self.volume_type == "gp3" {
            self.iops.get_or_insert(3000);
            self.throughput.get_or_insert(125);
        }
    }
}

impl Cloud {
    pub fn volume(&self, id: &VolumeId) -> Option<&Volume> {
        self.ec2.volumes.get(id).map(Arc::as_ref)
    }

    /// Root volumes are among them, as they are on AWS.
    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.ec2.volumes.values()
    }

    pub(super) fn find_volume(&self, id: &VolumeId) -> ApiResult<Arc<Volume>> {
        self.ec2.volumes.get(id).cloned().ok_or_else(|| Volume::not_found(id))
    }

    pub(super) fn edit_volume(&mut self, id: &VolumeId, change: impl FnOnce(&mut Volume)) {
        self.ec2.volumes.edit(self.now, id, change);
    }

    /// EC2 API Reference, "CreateVolume".
    pub fn create_volume(&mut self, spec: VolumeSpec) -> ApiResult<Arc<Volume>> {
        if let Some(earlier) = self.replay_creation(&spec)? {
            return Ok(earlier);
        }
        self.check_volume_spec(&spec)?;
        let mut volume = self.draft_volume(spec.clone());
        volume.check()?;
        volume.due = self.after(|delays| delays.volume_create);
        self.set_timer(volume.due, Timer::Volume(volume.id.clone()));
        let volume = self.ec2.volumes.insert(self.now, volume.id.clone(), volume);
        if let Some(token) = spec.client_token.clone() {
            self.ec2.volume_tokens.insert(token, SpentToken { spec, volume: volume.clone() });
        }
        Ok(volume)
    }

    /// EC2 Developer Guide, "Ensuring idempotency in Amazon EC2 API requests". A token whose volume is gone makes no
    /// second one; the refusal's code is the one that the EBS CSI driver meets.
    fn replay_creation(&self, spec: &VolumeSpec) -> ApiResult<Option<Arc<Volume>>> {
        let spent = spec.client_token.as_ref().and_then(|token| self.ec2.volume_tokens.get(token));
        let Some(spent) = spent.filter(|spent| self.now.since(spent.volume.created) < TOKEN_MEMORY) else {
            return Ok(None);
        };
        match self.find_volume(&spent.volume.id) {
            Ok(volume) if spent.spec == *spec => Ok(Some(volume)),
            _ => Err(ApiError::new("IdempotentParameterMismatch", "The client token was used for another request.")),
        }
    }

    fn check_volume_spec(&self, spec: &VolumeSpec) -> ApiResult<()> {
        super::tags::check(&spec.tags)?;
        if !self.subnets().iter().any(|subnet| subnet.zone == spec.zone) {
            return Err(ApiError::new("InvalidZone.NotFound", format!("The zone '{}' does not exist.", spec.zone)));
        }
        if spec.size_gib.is_none() {
            return Err(ApiError::new("MissingParameter", "The request must contain the parameter size"));
        }
        if spec.client_token.as_ref().is_some_and(|token| token.len() > 64 || !token.is_ascii()) {
            return Err(ApiError::invalid_value("A client token has at most 64 ASCII characters."));
        }
        if spec.kms_key.is_some() && !spec.encrypted {
            return Err(ApiError::new("InvalidParameterDependency", "The parameter KmsKeyId requires Encrypted."));
        }
        if let Some(snapshot) = spec.snapshot.as_ref().filter(|snapshot| !snapshot.starts_with("snap-")) {
            return Err(ApiError::new("InvalidSnapshotID.Malformed", format!("Invalid id: \"{snapshot}\"")));
        }
        if spec.multi_zone && self.subnets().len() < 2 {
            return Err(ApiError::invalid_value("There is no second Availability Zone for the standby replica."));
        }
        Ok(())
    }

    pub(super) fn draft_volume(&mut self, spec: VolumeSpec) -> Volume {
        let other_zone = self.subnets().iter().map(|subnet| &subnet.zone).find(|zone| **zone != spec.zone).cloned();
        let mut volume = Volume {
            id: self.new_id("vol"),
            zone: spec.zone,
            state: VolumeState::Creating,
            size_gib: spec.size_gib.unwrap_or_default(),
            volume_type: spec.volume_type.unwrap_or_else(|| "gp2".into()),
            iops: spec.iops,
            throughput: spec.throughput,
            encrypted: spec.encrypted,
            kms_key: spec.kms_key,
            snapshot: spec.snapshot,
            multi_attach: spec.multi_attach,
            standby_zone: other_zone.filter(|_| spec.multi_zone),
            attachments: Vec::new(),
            tags: spec.tags,
            root: false,
            impaired: false,
            created: self.now,
            modifications: Vec::new(),
            due: self.now,
        };
        volume.fill_in_defaults();
        volume
    }

    /// EC2 API Reference, "DeleteVolume".
    pub fn delete_volume(&mut self, id: &VolumeId) -> ApiResult<()> {
        let volume = self.find_volume(id)?;
        if let Some(holder) = volume.holder() {
            return Err(ApiError::new("VolumeInUse", format!("Volume {id} is currently attached to {holder}")));
        }
        if volume.state == VolumeState::Creating {
            return Err(incorrect_state(&volume));
        }
        let due = self.after(|delays| delays.volume_create);
        self.edit_volume(id, |volume| (volume.state, volume.due) = (VolumeState::Deleting, due));
        self.set_timer(due, Timer::Volume(id.clone()));
        Ok(())
    }

    /// The volume vanishes, even from under a running instance.
    pub fn lose_volume(&mut self, id: &VolumeId) -> ApiResult<()> {
        let volume = self.find_volume(id)?;
        self.tear_out(&volume);
        self.remove_volume(&volume);
        Ok(())
    }

    /// The volume's hardware fails for good, and it stays listed as `error`: EBS User Guide, "Volume states".
    pub fn fail_volume(&mut self, id: &VolumeId) -> ApiResult<()> {
        let volume = self.find_volume(id)?;
        if volume.state == VolumeState::Creating {
            return Err(incorrect_state(&volume));
        }
        self.tear_out(&volume);
        self.edit_volume(id, |volume| volume.state = VolumeState::Error);
        Ok(())
    }

    /// Changes only what DescribeVolumeStatus says. Stalling the I/O is up to the host.
    pub fn impair_volume(&mut self, id: &VolumeId, impaired: bool) -> ApiResult<()> {
        self.find_volume(id)?;
        self.edit_volume(id, |volume| volume.impaired = impaired);
        Ok(())
    }

    pub(super) fn remove_volume(&mut self, volume: &Volume) {
        self.ec2.volumes.remove(self.now, &volume.id);
        if !volume.root && volume.state != VolumeState::Creating {
            self.emit(Effect::VolumeDeleted { volume: volume.id.clone() });
        }
    }

    pub(crate) fn progress_volume(&mut self, id: &VolumeId) {
        self.progress_modification(id);
        let Ok(volume) = self.find_volume(id) else { return };
        if self.zone_is_down(&volume.zone) || volume.due > self.now {
            return;
        }
        match volume.state {
            VolumeState::Creating => {
                self.edit_volume(id, |volume| volume.state = VolumeState::Available);
                let snapshot = volume.snapshot.clone();
                self.emit(Effect::VolumeCreated { volume: id.clone(), size_gib: volume.size_gib, snapshot });
            }
            VolumeState::Deleting => self.remove_volume(&volume),
            _ => volume.attachments.iter().for_each(|attachment| self.progress_attachment(id, attachment)),
        }
    }
}

pub(super) fn incorrect_state(volume: &Volume) -> ApiError {
    ApiError::new("IncorrectState", format!("Volume '{}' is in the '{}' state.", volume.id, volume.state))
}
