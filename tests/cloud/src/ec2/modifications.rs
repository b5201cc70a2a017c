//! EC2 API Reference, "ModifyVolume", and EBS User Guide, "Monitor the progress of Amazon EBS volume modifications".

use std::time::Duration;

use super::describe::unknown_filter;
use super::volumes::incorrect_state;
use super::{Filter, Volume, VolumeState};
use crate::cloud::Timer;
use crate::names::spelled;
use crate::{ApiError, ApiResult, Cloud, Effect, Time, VolumeId};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MODIFICATIONS_A_DAY: usize = 4;

spelled! {
    ModificationState {
        Modifying = "modifying",
        Optimizing = "optimizing",
        Completed = "completed",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeUpdate {
    pub size_gib: Option<u32>,
    pub volume_type: Option<String>,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub multi_attach: Option<bool>,
}

/// What a modification can change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeShape {
    pub size_gib: u32,
    pub volume_type: String,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub multi_attach: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Modification {
    pub state: ModificationState,
    pub original: VolumeShape,
    pub target: VolumeShape,
    pub started: Time,
    /// When `optimizing` begins, and with it the new shape.
    takes_effect: Time,
    completes: Time,
}

impl Modification {
    pub fn ended(&self) -> Option<Time> {
        (self.state == ModificationState::Completed).then_some(self.completes)
    }

    /// In percent.
    pub fn progress(&self, now: Time) -> u128 {
        let since = |time: Time| time.since(self.takes_effect).as_millis();
        match self.state {
            ModificationState::Modifying => 0,
            ModificationState::Optimizing => (100 * since(now) / since(self.completes).max(1)).min(99),
            ModificationState::Completed => 100,
        }
    }
}

impl Volume {
    pub fn modification_state(&self) -> Option<ModificationState> {
        self.modifications.last().map(|modification| modification.state)
    }

    fn shape(&self) -> VolumeShape {
        let Self { size_gib, iops, throughput, multi_attach, .. } = *self;
        VolumeShape { size_gib, volume_type: self.volume_type.clone(), iops, throughput, multi_attach }
    }

    /// The shape that `update` asks for, if the volume can take it.
    fn updated(&self, update: VolumeUpdate) -> ApiResult<VolumeShape> {
        let mut new = self.clone();
        if let Some(kind) = update.volume_type.filter(|kind| *kind != self.volume_type) {
            (new.volume_type, new.iops, new.throughput) = (kind, None, None);
        }
        new.size_gib = update.size_gib.unwrap_or(self.size_gib);
        new.iops = update.iops.or(new.iops);
        new.throughput = update.throughput.or(new.throughput);
        new.multi_attach = update.multi_attach.unwrap_or(self.multi_attach);
        new.fill_in_defaults();
        new.check()?;
        if new.size_gib < self.size_gib {
            return Err(ApiError::invalid_value("New size cannot be smaller than existing size"));
        }
        // EBS User Guide, "Enable Multi-Attach": only while the volume is not attached.
        if new.multi_attach != self.multi_attach && self.state == VolumeState::InUse {
            return Err(incorrect_state(self));
        }
        Ok(new.shape())
    }
}

impl Cloud {
    /// Never smaller, one at a time, and at most four times in 24 hours.
    pub fn modify_volume(&mut self, id: &VolumeId, update: VolumeUpdate) -> ApiResult<Modification> {
        let volume = self.find_volume(id)?;
        if !matches!(volume.state, VolumeState::Available | VolumeState::InUse) {
            return Err(incorrect_state(&volume));
        }
        let target = volume.updated(update)?;
        if let Some(state) = volume.modification_state().filter(|state| *state != ModificationState::Completed) {
            let message = format!("Volume {id} cannot be modified in modification state {state}");
            return Err(ApiError::new("IncorrectModificationState", message));
        }
        let mut recent = volume.modifications.clone();
        recent.retain(|modification| self.now.since(modification.started) < DAY);
        if recent.len() >= MODIFICATIONS_A_DAY {
            let next = recent[0].started + DAY;
            let message = format!("Volume {id} has reached its modification rate limit. Wait until {next}.");
            return Err(ApiError::new("VolumeModificationRateExceeded", message));
        }

        let takes_effect = self.after(|delays| delays.volume_resize);
        let completes = takes_effect + self.delay(|delays| delays.volume_optimize);
        let (state, original, started) = (ModificationState::Modifying, volume.shape(), self.now);
        let modification = Modification { state, original, target, started, takes_effect, completes };
        recent.push(modification.clone());
        self.edit_volume(id, |volume| volume.modifications = recent);
        for due in [takes_effect, completes] {
            self.set_timer(due, Timer::Volume(id.clone()));
        }
        Ok(modification)
    }

    /// EC2 API Reference, "DescribeVolumesModifications": each volume's latest.
    pub fn describe_modifications(
        &self,
        ids: &[VolumeId],
        filters: &[Filter],
    ) -> ApiResult<Vec<(VolumeId, Modification)>> {
        let mut found = Vec::new();
        for volume in self.describe_volumes(ids, &[])? {
            match volume.modifications.last() {
                Some(latest) => found.push((volume.id.clone(), latest.clone())),
                None if ids.is_empty() => {}
                None => {
                    let message = format!("Modification for volume '{}' does not exist.", volume.id);
                    return Err(ApiError::new("InvalidVolumeModification.NotFound", message));
                }
            }
        }
        for filter in filters {
            let field: fn(&VolumeId, &Modification) -> String = match filter.name.as_str() {
                "volume-id" => |id, _| id.to_string(),
                "modification-state" => |_, it| it.state.to_string(),
                "original-size" => |_, it| it.original.size_gib.to_string(),
                "target-size" => |_, it| it.target.size_gib.to_string(),
                _ => return Err(unknown_filter(filter)),
            };
            found.retain(|(id, modification)| filter.accepts(&field(id, modification)));
        }
        Ok(found)
    }

    pub(super) fn progress_modification(&mut self, id: &VolumeId) {
        let Ok(volume) = self.find_volume(id) else { return };
        let Some(latest) = volume.modifications.last().filter(|_| !self.zone_is_down(&volume.zone)) else { return };
        let state = match self.now {
            now if now < latest.takes_effect => return,
            now if now < latest.completes => ModificationState::Optimizing,
            _ => ModificationState::Completed,
        };
        if state == latest.state {
            return;
        }
        let VolumeShape { size_gib, volume_type, iops, throughput, multi_attach } = latest.target.clone();
        self.edit_volume(id, |volume| {
            (volume.size_gib, volume.volume_type) = (size_gib, volume_type);
            (volume.iops, volume.throughput, volume.multi_attach) = (iops, throughput, multi_attach);
            volume.modifications.last_mut().into_iter().for_each(|latest| latest.state = state);
        });
        if size_gib > volume.size_gib && !volume.root {
            self.emit(Effect::VolumeResized { volume: id.clone(), size_gib });
        }
    }
}
