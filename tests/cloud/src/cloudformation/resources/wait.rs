//! What a resource waits for before its operation is complete.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::super::signals::{SignalStatus, handle_bodies};
use super::properties::{IsoDuration, Parsed, at_most, properties, read};
use super::roll::Roll;
use super::{DELETION_PATIENCE, Failure};
use crate::{Cloud, Lifecycle, ModificationState, Time, Volume, VolumeState};

/// [CloudFormation: CreationPolicy attribute]
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(12 * 60 * 60);
/// How long a new group may take to fill. AWS documents no figure.
const GROUP_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// The signals so far, by unique ID.
pub type Inbox = BTreeMap<String, SignalStatus>;

pub enum Progress {
    Waiting,
    /// Something happened that is worth an event, and there may be more to do at once.
    Advanced(String),
    Done,
}

#[derive(Debug)]
pub enum Wait {
    VolumeCreated,
    /// Until the volume has its new size. AWS does not say whether CloudFormation waits for the optimization too.
    VolumeModified,
    GroupInService {
        deadline: Time,
        signals: Option<Countdown>,
    },
    Signals(Countdown),
    Handle {
        url: String,
        countdown: Countdown,
    },
    Roll(Roll),
    Deletion {
        deadline: Time,
    },
}

#[derive(Debug)]
pub struct Countdown {
    count: usize,
    deadline: Time,
    inbox: Inbox,
}

properties! {
    struct CreationPolicy {
        resource_signal: Option<ResourceSignal>,
    }

    struct ResourceSignal {
        count: Option<Parsed<usize>>,
        timeout: Option<Parsed<IsoDuration>>,
    }
}

fn deadline_in(cloud: &mut Cloud, timeout: Duration) -> Time {
    let deadline = cloud.now() + timeout;
    cloud.wake_at(deadline);
    deadline
}

/// The number of signals, unless one of them is a FAILURE.
pub fn refuse_failures<'a>(
    mut signals: impl Iterator<Item = (&'a String, &'a SignalStatus)>,
) -> Result<usize, Failure> {
    signals.try_fold(0, |count, (id, status)| match status {
        SignalStatus::Success => Ok(count + 1),
        SignalStatus::Failure => Err(format!("Received FAILURE signal with UniqueId {id}").into()),
    })
}

impl Countdown {
    pub(super) fn new(
        cloud: &mut Cloud,
        count: Option<Parsed<usize>>,
        timeout: Duration,
    ) -> Result<Countdown, Failure> {
        let deadline = deadline_in(cloud, at_most("Timeout", timeout, MAX_TIMEOUT)?);
        Ok(Countdown { count: count.map_or(1, |count| count.0), deadline, inbox: Inbox::new() })
    }

    pub(super) fn of_creation_policy(cloud: &mut Cloud, policy: &Value) -> Result<Option<Countdown>, Failure> {
        let Some(signal) = read::<CreationPolicy>(policy)?.resource_signal else { return Ok(None) };
        Countdown::new(cloud, signal.count, signal.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0.0)).map(Some)
    }

    fn poll(&self, now: Time) -> Result<Progress, Failure> {
        match self.count.saturating_sub(refuse_failures(self.inbox.iter())?) {
            0 => Ok(Progress::Done),
            _ if now < self.deadline => Ok(Progress::Waiting),
            missing => {
                Err(format!("Failed to receive {missing} resource signal(s) within the specified duration").into())
            }
        }
    }

    /// A repeated unique ID is a retransmission, and ignored [CloudFormation: Create wait conditions in a template].
    fn collect(&mut self, cloud: &Cloud, url: &str) -> Result<(), Failure> {
        for (_, body) in handle_bodies(cloud, url) {
            let body = body.map_err(|error| format!("WaitCondition received a malformed message: {error}"))?;
            if *self.inbox.entry(body.unique_id.clone()).or_insert(body.status) == SignalStatus::Failure {
                let (reason, id) = (body.reason, body.unique_id);
                return Err(format!("WaitCondition received failed message: '{reason}' for uniqueId: {id}").into());
            }
        }
        Ok(())
    }
}

impl Wait {
    pub fn deletion(cloud: &mut Cloud) -> Wait {
        Wait::Deletion { deadline: deadline_in(cloud, DELETION_PATIENCE) }
    }

    pub(super) fn group_in_service(cloud: &mut Cloud, signals: Option<Countdown>) -> Wait {
        Wait::GroupInService { deadline: deadline_in(cloud, GROUP_PATIENCE), signals }
    }

    /// Where SignalResource delivers, if this wait listens to it.
    pub fn inbox(&mut self) -> Option<&mut Inbox> {
        match self {
            Wait::Signals(countdown) | Wait::GroupInService { signals: Some(countdown), .. } => {
                Some(&mut countdown.inbox)
            }
            Wait::Roll(roll) => Some(&mut roll.inbox),
            _ => None,
        }
    }

    pub(in super::super) fn poll(&mut self, cloud: &mut Cloud, physical_id: &str) -> Result<Progress, Failure> {
        match self {
            Wait::VolumeCreated => match cloud.volume(&physical_id.into()).map(|volume| volume.state) {
                Some(VolumeState::Creating) => Ok(Progress::Waiting),
                Some(VolumeState::Available | VolumeState::InUse) => Ok(Progress::Done),
                _ => Err("The volume did not become available".into()),
            },
            Wait::VolumeModified => match cloud.volume(&physical_id.into()).map(Volume::modification_state) {
                Some(Some(ModificationState::Modifying)) => Ok(Progress::Waiting),
                Some(_) => Ok(Progress::Done),
                None => Err("The volume was deleted during its modification".into()),
            },
            Wait::GroupInService { deadline, signals } => {
                let signalled = signals.as_ref().map_or(Ok(Progress::Done), |countdown| countdown.poll(cloud.now()))?;
                let group = cloud.group(physical_id).ok_or("The group was deleted during its creation")?;
                let serving = group.instances.iter().filter(|instance| instance.lifecycle == Lifecycle::InService);
                match serving.count() >= group.desired as usize {
                    true => Ok(signalled),
                    false if cloud.now() < *deadline => Ok(Progress::Waiting),
                    false => {
                        Err(format!("Group did not stabilize. {}", group.launch_error.as_deref().unwrap_or("")).into())
                    }
                }
            }
            Wait::Signals(countdown) => countdown.poll(cloud.now()),
            Wait::Handle { url, countdown } => {
                countdown.collect(cloud, url)?;
                countdown.poll(cloud.now())
            }
            Wait::Roll(roll) => roll.poll(cloud, physical_id),
            // The sweep drives a deletion, and needs only its deadline from here.
            Wait::Deletion { .. } => Ok(Progress::Waiting),
        }
    }

    pub fn abandon(self, cloud: &mut Cloud, physical_id: &str) {
        if let Wait::Roll(roll) = self {
            roll.end(cloud, physical_id);
        }
    }
}
