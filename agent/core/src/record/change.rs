//! The only way in which the record changes.

use std::fmt;

use super::{Advance, Answer, Ask, Defrag, Errand, FailedSettings, Phase, VersionChange};
use super::{Berth, Fence, Finished, Life, Order, Pause, Record, Request, Turn};
use crate::etcd::EtcdVersion;
use crate::model::{BerthName, ClusterId, Host, MemberId, Size, Token, Unknown, VolumeId, Zone};

/// Keeps the record small. The `retired` tag protects volumes that have dropped off the list.
const FORMER_VOLUMES_KEPT: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Take an unfinished founding over. The new token makes the first attempt's data worthless.
    TakeOverFounding {
        berth: BerthName,
        volume: VolumeId,
        token: Token,
    },
    Founded {
        volume: VolumeId,
        token: Token,
        cluster_id: ClusterId,
        member: MemberId,
    },
    /// Make a volume its berth's current one, or correct the entry of the current one.
    Seat {
        berth: BerthName,
        volume: VolumeId,
        member: Option<MemberId>,
        zone: Zone,
        host: Host,
        endpoint: String,
    },
    /// The berth's member has been removed, and this volume is never to be claimed again.
    RetireVolume {
        berth: BerthName,
        volume: VolumeId,
    },
    TakeTurn(Turn),
    ReturnTurn(BerthName),
    Pause(Pause),
    Resume,
    FollowSizeTag(Size),
    Fence(Fence),
    File(Request),
    Finish(Finished),
    /// Take the recovery that has this ID a step on.
    Recovery {
        id: Token,
        advance: Advance,
    },
    /// The operator has been told how the epoch with this token came about.
    ReportOrigin(Token),
    Ask(Errand, Ask),
    /// To the ask with this ID, if it is still the latest.
    Answer(Errand, Token, Answer),
    Versions(VersionChange),
    /// `None` lets the members try them again.
    FailedSettings(Option<FailedSettings>),
    /// What is left of the defragmentation that has this ID.
    Defrag {
        id: Token,
        left: Defrag,
    },
    /// No member is left that is not a berth's.
    EndAdoption,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster is already founded")]
    AlreadyFounded,
    #[error("the cluster is still being founded; try again when `berth status` shows a member")]
    NotFounded,
    #[error("another holder has taken the founding over")]
    NotTheFounder,
    #[error("{0} is retired, and can never be current again")]
    VolumeRetired(VolumeId),
    #[error("{0} is not the berth's current volume")]
    NotCurrent(VolumeId),
    #[error("{0} belongs to another berth")]
    OtherBerth(VolumeId),
    #[error("{0} has the turn")]
    TurnTaken(BerthName),
    #[error("{0} does not have the turn")]
    TurnNotHeld(BerthName),
    #[error("{0} is under way; wait for it to end")]
    Busy(String),
    #[error("that request is no longer running")]
    NotRunning,
    #[error("{0} is the last berth, and cannot be retired")]
    LastBerth(BerthName),
    #[error(
        "the record does not know the members' versions yet; every member must serve, and an agent must know upgrades"
    )]
    VersionsUnknown,
    #[error("no upgrade is under way")]
    NoUpgrade,
    #[error("no roll leads back to etcd {0}")]
    NeedsSwitch(EtcdVersion),
    #[error("the old members cannot be sealed, so a new epoch could run beside them; run `berth migrate finish` first")]
    Adopting,
    #[error("the old members would not trust new CAs; run `berth migrate finish` first")]
    SharedCas,
}

impl Record {
    /// The next version of the record. Write it on the condition that this one is still in the bucket.
    pub fn apply(&self, change: &Change) -> Result<Self, Refusal> {
        let mut next = self.clone();
        next.serial += 1;
        match change {
            Change::TakeOverFounding { berth, volume, token } => {
                require(self.cluster_id().is_none(), Refusal::AlreadyFounded)?;
                next.life = Life::Founding { berth: *berth, volume: volume.clone() };
                next.epoch.token = token.clone();
            }
            Change::Founded { volume, token, cluster_id, member } => {
                let Life::Founding { berth, volume: founder } = &self.life else { return Err(Refusal::AlreadyFounded) };
                require(founder == volume && self.epoch.token == *token, Refusal::NotTheFounder)?;
                next.current(*berth, volume)?.member = Some(*member);
                next.life = Life::Founded { cluster_id: *cluster_id };
            }
            Change::Seat { berth, volume, member, zone, host, endpoint } => {
                require(!self.has_retired(volume), Refusal::VolumeRetired(volume.clone()))?;
                let is_current = self.volume_of(*berth) == Some(volume);
                require(is_current || !self.has_used(volume), Refusal::OtherBerth(volume.clone()))?;
                let entry = next.berths.entry(*berth).or_insert_with(|| Berth {
                    volume: None,
                    member: None,
                    former_member: None,
                    zone: zone.clone(),
                    host: host.clone(),
                    endpoint: endpoint.clone(),
                    former_volumes: Vec::new(),
                    retired: false,
                    unknown: Unknown::new(),
                });
                if !is_current {
                    entry.retire_volume();
                    entry.retired = false;
                }
                (entry.volume, entry.member) = (Some(volume.clone()), *member);
                entry.former_member = entry.former_member.filter(|_| member.is_none());
                (entry.zone, entry.host, entry.endpoint) = (zone.clone(), host.clone(), endpoint.clone());
            }
            Change::RetireVolume { berth, volume } => next.current(*berth, volume)?.retire_volume(),
            Change::TakeTurn(turn) => {
                require(self.cluster_id().is_some(), Refusal::NotFounded)?;
                if let Some(held) = self.turn.as_ref().filter(|held| held.berth != turn.berth) {
                    return Err(Refusal::TurnTaken(held.berth));
                }
                next.turn = Some(turn.clone());
            }
            Change::ReturnTurn(berth) => {
                require(next.turn.take().is_some_and(|turn| turn.berth == *berth), Refusal::TurnNotHeld(*berth))?;
            }
            Change::Pause(pause) => next.pause = Some(pause.clone()),
            Change::Resume => next.pause = None,
            Change::Ask(errand, ask) => {
                require(self.cluster_id().is_some(), Refusal::NotFounded)?;
                *next.ask_mut(*errand) = Some(ask.clone());
            }
            Change::Answer(errand, id, answer) => next.answer(*errand, id, answer)?,
            Change::Versions(change) => next.change_versions(change)?,
            Change::FailedSettings(failed) => next.failed_settings.clone_from(failed),
            Change::Defrag { id, left } => {
                let request = next.request.as_mut().filter(|request| request.id == *id);
                request.ok_or(Refusal::NotRunning)?.order = Order::Defrag(left.clone());
            }
            Change::EndAdoption => next.adoption = None,
            Change::FollowSizeTag(size) => {
                require(self.cluster_id().is_some(), Refusal::NotFounded)?;
                (next.size, next.size_tag) = (*size, Some(*size));
                // A retired berth that comes into the size anew is wanted anew, and so is one that is all that is left.
                let is_deserted = next.wanted_berths().next().is_none();
                for (_, entry) in
                    next.berths.iter_mut().filter(|(berth, _)| is_deserted || !self.size.includes(**berth))
                {
                    entry.retired = false;
                }
            }
            Change::Fence(fence) => next.last_fence = Some(fence.clone()),
            Change::File(request) => {
                require(self.cluster_id().is_some(), Refusal::NotFounded)?;
                require(self.adoption.is_none() || !matches!(request.order, Order::Recover(_)), Refusal::Adopting)?;
                let changes_trust = matches!(request.order, Order::RotateCa { .. } | Order::DropOldCa { .. });
                require(self.adoption.is_none() || !changes_trust, Refusal::SharedCas)?;
                if let Some(running) = &self.request {
                    // What lost quorum has stalled must not stand in the way of its cure.
                    require(request.order.displaces(&running.order), Refusal::Busy(running.order.to_string()))?;
                    let failure = Some(format!("{} took its place", request.order));
                    next.last_request = Some(Finished { id: running.id.clone(), failure });
                }
                if let Order::Retire { berth } = request.order {
                    require(self.wanted_berths().any(|other| other != berth), Refusal::LastBerth(berth))?;
                    if let Some(entry) = next.berths.get_mut(&berth) {
                        entry.retired = true;
                    }
                }
                next.request = Some(request.clone());
            }
            Change::Finish(finished) => {
                require(next.request.take().is_some_and(|request| request.id == finished.id), Refusal::NotRunning)?;
                next.last_request = Some(finished.clone());
                if let Some((request, recovery)) = self.recovery() {
                    next.failed_recovery = Some(finished.clone());
                    // The last backup has the end of one log, which the epoch may yet give to other writes.
                    if recovery.phase == Phase::Sealing && recovery.goal.is_restore() {
                        let by = "a restore that stopped short";
                        next.snapshot_ask = Some(Ask::new(request.id.clone(), by, request.at));
                    }
                }
            }
            Change::Recovery { id, advance } => return self.advanced(id, advance),
            Change::ReportOrigin(token) => {
                next.origin.as_mut().filter(|_| self.epoch.token == *token).ok_or(Refusal::NotRunning)?.reported = true;
            }
        }
        Ok(next)
    }

    fn current(&mut self, berth: BerthName, volume: &VolumeId) -> Result<&mut Berth, Refusal> {
        let entry = self.berths.get_mut(&berth).filter(|entry| entry.volume.as_ref() == Some(volume));
        entry.ok_or_else(|| Refusal::NotCurrent(volume.clone()))
    }
}

impl Berth {
    fn retire_volume(&mut self) {
        (self.member, self.former_member) = (None, None);
        self.former_volumes.extend(self.volume.take());
        let excess = self.former_volumes.len().saturating_sub(FORMER_VOLUMES_KEPT);
        self.former_volumes.drain(..excess);
    }
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TakeOverFounding { berth, .. } => write!(f, "{berth} takes the founding over"),
            Self::Founded { cluster_id, .. } => write!(f, "cluster {cluster_id} is founded"),
            Self::Seat { berth, volume, member: Some(member), host, .. } => {
                write!(f, "{berth} is member {member} on {volume} at {host}")
            }
            Self::Seat { berth, volume, member: None, .. } => write!(f, "{volume} is {berth}'s volume"),
            Self::RetireVolume { berth, volume } => write!(f, "{berth}'s {volume} is retired"),
            Self::TakeTurn(turn) => write!(f, "{} takes the turn", turn.berth),
            Self::ReturnTurn(berth) => write!(f, "{berth}'s turn is over"),
            Self::Pause(pause) => write!(f, "paused until {}", pause.until),
            Self::Resume => write!(f, "resumed"),
            Self::Ask(errand, _) => write!(f, "{errand} is asked for"),
            Self::Answer(errand, ..) => write!(f, "the ask for {errand} is answered"),
            Self::Versions(change) => change.fmt(f),
            Self::FailedSettings(Some(failed)) => write!(f, "etcd's new settings have failed: {}", failed.why),
            Self::FailedSettings(None) => write!(f, "etcd's new settings may be tried again"),
            Self::Defrag { left, .. } => write!(f, "the defragmentation has {:?} left", left.berths),
            Self::EndAdoption => write!(f, "every member is a berth's"),
            Self::FollowSizeTag(size) => write!(f, "the size is {size}"),
            Self::Fence(fence) => write!(f, "{}'s holder {} is to be replaced", fence.berth, fence.instance),
            Self::Recovery { advance, .. } => advance.fmt(f),
            Self::ReportOrigin(_) => write!(f, "the operator knows of this epoch"),
            Self::File(request) => write!(f, "{} begins", request.order),
            Self::Finish(Finished { failure: None, .. }) => write!(f, "the request is done"),
            Self::Finish(Finished { failure: Some(why), .. }) => write!(f, "the request failed: {why}"),
        }
    }
}
