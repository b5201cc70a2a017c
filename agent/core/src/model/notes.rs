//! What an agent keeps on its instance's root disk, so that neither a crash nor a reboot needs AWS to remind it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Address, BerthName, DeviceName, InstanceId, Stored, VolumeId};
use crate::etcd::Settings;
use crate::software::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    pub format: u32,
    /// Notes that came with an image name another instance, and are ignored.
    pub instance: InstanceId,
    pub claim: Option<Claim>,
    /// Signals that need no further sending.
    pub signalled: BTreeMap<SignalForm, Verdict>,
    /// Counts stuck attachments. Each spoils its device name until the next reboot.
    pub spoiled_devices: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings_trial: Option<SettingsTrial>,
}

/// The config has changed since etcd last served, and etcd has yet to serve with the change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingsTrial {
    pub back_to: Settings,
    /// The settings that failed here and why, until the record knows.
    pub failure: Option<(Digest, String)>,
}

/// Written before `AttachVolume` is called, and dropped only when the volume is surely not attached. So a lost reply
/// or a stale description cannot lead to a second claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub berth: BerthName,
    pub volume: VolumeId,
    pub device: DeviceName,
    pub address: Address,
    pub phase: ClaimPhase,
    /// The volume was tagged so, and no record has been seen since. Its member must not start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClaimPhase {
    Attaching,
    /// The block device has been seen.
    Held,
    /// There is no way back from here, since a detach cannot be cancelled.
    Releasing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalForm {
    Group,
    WaitCondition,
    Handle,
    LaunchHook,
}

impl fmt::Display for SignalForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Group => "the group",
            Self::WaitCondition => "the wait condition",
            Self::Handle => "the wait condition's handle",
            Self::LaunchHook => "the launch hook",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Success,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoteChange {
    Claim(Claim),
    /// The attachment never finished: release it, and use another device name next time.
    GiveUpAttaching,
    DropClaim,
    Signalled(SignalForm, Verdict),
    SettingsTrial(Option<SettingsTrial>),
}

impl Notes {
    pub fn new(instance: InstanceId) -> Self {
        Self {
            format: Self::FORMAT,
            instance,
            claim: None,
            signalled: BTreeMap::new(),
            spoiled_devices: 0,
            settings_trial: None,
        }
    }

    pub fn with(&self, change: &NoteChange) -> Self {
        let mut next = self.clone();
        match change {
            NoteChange::Claim(claim) => next.claim = Some(claim.clone()),
            NoteChange::GiveUpAttaching => {
                next.spoiled_devices += 1;
                if let Some(claim) = &mut next.claim {
                    claim.phase = ClaimPhase::Releasing;
                }
            }
            NoteChange::DropClaim => next.claim = None,
            NoteChange::SettingsTrial(trial) => next.settings_trial.clone_from(trial),
            NoteChange::Signalled(form, verdict) => {
                next.signalled.insert(*form, *verdict);
            }
        }
        next
    }
}

impl Stored for Notes {
    const WHAT: &'static str = "agent's notes file";
    const FORMAT: u32 = 1;
}
