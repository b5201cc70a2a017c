//! A restore or a recovery as the record holds it: a request in two phases, and the one write that opens an epoch.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Finished, Life, Order, Record, Refusal, Request};
use crate::etcd::EtcdVersion;
use crate::model::{
    BackupPoint, BerthName, DataSource, Epoch, MemberId, Reach, Staged, Token, Unknown, VolumeId, Zone,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    pub goal: Goal,
    /// Their volumes are neither waited for nor used, and their holders may be terminated.
    pub given_up: Vec<BerthName>,
    pub phase: Phase,
    /// The volume on which the new epoch's first member is made.
    pub founder: Option<VolumeId>,
    pub last_backup: Option<LastBackup>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Goal {
    Backup(BackupPoint),
    Import {
        name: Token,
        revision: i64,
        /// Uncompressed.
        bytes: u64,
    },
    /// Whatever loses least, provided that it is no worse than what the operator was shown.
    Best {
        at_least: Reach,
    },
    /// Every write, on a version that no roll leads to.
    Switch {
        etcd: EtcdVersion,
    },
}

impl Goal {
    /// It gives the cluster's data up for other data.
    pub fn is_restore(&self) -> bool {
        matches!(self, Self::Backup(_) | Self::Import { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The source is being verified. No member has been touched.
    Preparing,
    /// Every holder seals its stamp and stops its member.
    Sealing,
}

/// The snapshot of the old epoch's end, which lets another restore undo this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LastBackup {
    Taken,
    Failed(String),
}

/// Where an epoch after the first came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub by: String,
    pub at: Timestamp,
    pub berth: BerthName,
    pub volume: VolumeId,
    pub member: MemberId,
    pub from: DataSource,
    /// The source's last.
    pub revision: i64,
    pub first_revision: i64,
    pub last_backup: Option<LastBackup>,
    /// A command has followed it to its end. Until then, the same command again only does that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reported: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Advance {
    Appoint(VolumeId),
    Seal,
    NoteLastBackup(LastBackup),
    /// Ends the request, and the old epoch.
    Open {
        volume: VolumeId,
        zone: Zone,
        endpoint: String,
        staged: Box<Staged>,
        at: Timestamp,
    },
}

impl Recovery {
    pub fn new(goal: Goal, given_up: Vec<BerthName>) -> Self {
        Self { goal, given_up, phase: Phase::Preparing, founder: None, last_backup: None }
    }
}

impl Record {
    pub fn recovery(&self) -> Option<(&Request, &Recovery)> {
        let request = self.request.as_ref()?;
        if let Order::Recover(recovery) = &request.order { Some((request, recovery)) } else { None }
    }

    /// The request for which every stamp is to be sealed now.
    pub fn sealing(&self) -> Option<&Token> {
        self.recovery().filter(|(_, recovery)| recovery.phase == Phase::Sealing).map(|(request, _)| &request.id)
    }

    /// The one that this request would open. Its token is the request's, so no two attempts share one.
    pub fn epoch_after(&self, request: &Request) -> Epoch {
        Epoch { number: self.epoch.number + 1, token: request.id.clone() }
    }

    /// One that names no member was made in place of a lost one, or has outlived them all. It cannot vouch that no
    /// later epoch was opened, nor say which volumes have voters.
    pub fn knows_members(&self) -> bool {
        self.berths.values().any(|entry| entry.member.is_some())
    }

    /// Drops all that means nothing in the next.
    pub(crate) fn end_epoch(&mut self) {
        for entry in self.berths.values_mut() {
            entry.former_member = entry.member.take().or(entry.former_member);
        }
        (self.turn, self.request, self.failed_recovery, self.origin) = (None, None, None, None);
    }

    pub(super) fn advanced(&self, id: &Token, advance: &Advance) -> Result<Self, Refusal> {
        let (request, recovery) = self.recovery().filter(|(it, _)| it.id == *id).ok_or(Refusal::NotRunning)?;
        let mut recovery = recovery.clone();
        match advance {
            Advance::Appoint(volume) => recovery.founder = Some(volume.clone()),
            Advance::Seal => recovery.phase = Phase::Sealing,
            Advance::NoteLastBackup(outcome) => recovery.last_backup = Some(outcome.clone()),
            Advance::Open { volume, zone, endpoint, staged, at } => {
                let Staged { staging, cluster_id, member, revision, .. } = Staged::clone(staged);
                let is_founder =
                    recovery.founder.as_ref() == Some(volume) && staging.epoch == self.epoch_after(request);
                if !is_founder || recovery.phase != Phase::Sealing {
                    return Err(Refusal::NotTheFounder);
                }
                let mut emptied = self.clone();
                emptied.end_epoch();
                emptied.etcd.iter_mut().for_each(|versions| versions.start_epoch(staging.etcd, &request.by));
                let (berth, host) = (staging.berth, staging.host);
                let (volume, zone, endpoint) = (volume.clone(), zone.clone(), endpoint.clone());
                let seat = Change::Seat { berth, volume: volume.clone(), member: Some(member), zone, host, endpoint };
                return Ok(Self {
                    epoch: staging.epoch,
                    life: Life::Founded { cluster_id },
                    last_request: Some(Finished { id: id.clone(), failure: None }),
                    origin: Some(Origin {
                        by: request.by.clone(),
                        at: *at,
                        berth,
                        volume,
                        member,
                        from: staging.from,
                        revision,
                        first_revision: staging.first_revision.unwrap_or(revision),
                        last_backup: recovery.last_backup,
                        reported: false,
                        unknown: Unknown::new(),
                    }),
                    ..emptied.apply(&seat)?
                });
            }
        }
        let request = Request { order: Order::Recover(recovery), ..request.clone() };
        Ok(Self { serial: self.serial + 1, request: Some(request), ..self.clone() })
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backup(point) => write!(f, "a restore to revision {}", point.revision),
            Self::Import { .. } => write!(f, "a restore from an uploaded snapshot"),
            Self::Best { .. } => write!(f, "a recovery from lost quorum"),
            Self::Switch { etcd } => write!(f, "a switch to etcd {etcd}"),
        }
    }
}

impl fmt::Display for Advance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Appoint(volume) => write!(f, "the new epoch is prepared on {volume}"),
            Self::Seal => write!(f, "every member is to be sealed"),
            Self::NoteLastBackup(LastBackup::Taken) => write!(f, "the old epoch's last backup is taken"),
            Self::NoteLastBackup(LastBackup::Failed(why)) => write!(f, "the old epoch's last backup failed: {why}"),
            Self::Open { staged, .. } => {
                let Staged { staging, revision, .. } = &**staged;
                write!(f, "epoch {} opens on {}, from revision {revision}", staging.epoch.number, staging.berth)
            }
        }
    }
}
