//! How the record's versions change.

use std::fmt;

use jiff::Timestamp;

use super::{Allowed, Answer, Declined, Record, Refusal, Rehearsal, Stage, Upgrade, Versions};
use crate::etcd::EtcdVersion;
use crate::model::{Token, Unknown};
use crate::software::Digest;

const DECLINED_KEPT: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum VersionChange {
    /// Ends any upgrade.
    Settle(EtcdVersion),
    Begin {
        id: Token,
        to: EtcdVersion,
        at: Timestamp,
    },
    Enter(Stage),
    Hurry,
    /// By a roll. Refused where only a switch can do it.
    RollBack {
        id: Token,
        to: EtcdVersion,
        by: String,
        at: Timestamp,
    },
    /// etcd has refused to lower the cluster's version.
    GiveUpDowngrade(String),
    Decline(Declined),
    /// No config wants this declined version any more.
    Forget(EtcdVersion),
    Allow(Allowed),
    Archive(EtcdVersion, Option<Digest>),
    /// The bucket has the archive of a version that is to be rehearsed, if `archive` is given.
    Rehearse {
        rehearsal: Rehearsal,
        archive: Option<Digest>,
    },
    Rehearsed {
        id: Token,
        answer: Answer,
        took_ms: Option<u64>,
        at: Timestamp,
    },
}

impl Record {
    pub(super) fn change_versions(&mut self, change: &VersionChange) -> Result<(), Refusal> {
        let versions = match change {
            VersionChange::Settle(version) => self.etcd.get_or_insert_with(|| Versions::new(*version)),
            _ => self.etcd.as_mut().ok_or(Refusal::VersionsUnknown)?,
        };
        let is_reversed = versions.upgrade.as_ref().is_some_and(Upgrade::is_reversed);
        match change {
            VersionChange::Begin { .. } | VersionChange::Hurry | VersionChange::Allow(_) if is_reversed => {
                return Err(Refusal::Busy("a rollback".to_owned()));
            }
            VersionChange::Settle(version) => versions.settle(*version),
            VersionChange::Begin { id, to, at } => versions.begin(id, versions.settled, *to, *at),
            VersionChange::Enter(stage) => versions.enter(stage.clone())?,
            VersionChange::Hurry => versions.upgrade.as_mut().ok_or(Refusal::NoUpgrade)?.hurried = true,
            VersionChange::RollBack { id, to, by, at } => versions.roll_back(id, *to, by, *at)?,
            VersionChange::GiveUpDowngrade(why) => {
                let version = versions.upgrade.as_ref().ok_or(Refusal::NoUpgrade)?.from;
                versions.settle(versions.settled);
                versions.decline(Declined { version, why: why.clone(), failed: true });
            }
            VersionChange::Decline(declined) => versions.decline(declined.clone()),
            VersionChange::Forget(version) => versions.declined.retain(|declined| declined.version != *version),
            VersionChange::Allow(allowed) => {
                versions.declined.retain(|declined| declined.version != allowed.version);
                versions.allowed = Some(allowed.clone());
            }
            VersionChange::Archive(version, digest) => drop(versions.archives.insert(*version, *digest)),
            VersionChange::Rehearse { rehearsal, archive } => {
                versions.archives.extend(archive.map(|digest| (rehearsal.etcd, Some(digest))));
                versions.rehearsal = Some(rehearsal.clone());
            }
            VersionChange::Rehearsed { id, answer, took_ms, at } => versions.answer(id, answer, *took_ms, *at)?,
        }
        if !matches!(change, VersionChange::Archive(..)) {
            versions.drop_unnamed_archives();
        }
        Ok(())
    }
}

impl Versions {
    /// A new epoch has opened on this version. What it leaves behind is not taken up again unasked.
    pub(super) fn start_epoch(&mut self, etcd: EtcdVersion, by: &str) {
        let left = self.upgrade.as_ref().map_or(self.settled, |upgrade| upgrade.to);
        if left.series() > etcd.series() {
            self.decline(Declined { version: left, why: format!("{by} opened an epoch on {etcd}"), failed: false });
        }
        self.settle(etcd);
        self.rehearsal = None;
        self.drop_unnamed_archives();
    }

    fn settle(&mut self, version: EtcdVersion) {
        let ended = self.upgrade.take();
        let was_upgraded = ended.as_ref().is_some_and(|upgrade| upgrade.is_taken_by(version));
        // A repeated rollback must not go a second step back.
        let was_rolled_back = !was_upgraded && ended.as_ref().is_some_and(Upgrade::is_reversed);
        if was_rolled_back || version.series() < self.settled.series() {
            self.previous = None;
        } else if version != self.settled && (was_upgraded || version.series() > self.settled.series()) {
            self.previous = Some(self.settled);
        }
        self.settled = version;
        self.declined.retain(|declined| declined.version != version);
    }

    fn decline(&mut self, declined: Declined) {
        // Should the upgrade be taken up again, it gets a whole soak.
        if let Some(upgrade) = self.upgrade.as_mut().filter(|upgrade| upgrade.to == declined.version)
            && matches!(upgrade.stage, Stage::Soaking { .. } | Stage::Crossing)
        {
            (upgrade.stage, upgrade.hurried) = (Stage::Rolling, false);
        }
        // No host may have that version any more, and an open rehearsal holds up every other.
        self.rehearsal.take_if(|rehearsal| rehearsal.answer.is_none() && rehearsal.etcd == declined.version);
        self.declined.retain(|earlier| earlier.version != declined.version);
        self.declined.push(declined);
        self.declined.drain(..self.declined.len().saturating_sub(DECLINED_KEPT));
    }

    fn begin(&mut self, id: &Token, from: EtcdVersion, to: EtcdVersion, since: Timestamp) {
        let (id, stage) = (id.clone(), Stage::Preparing);
        self.upgrade = Some(Upgrade { id, from, to, since, stage, hurried: false, unknown: Unknown::new() });
        for version in [from, to] {
            self.archives.entry(version).or_default();
        }
    }

    fn enter(&mut self, stage: Stage) -> Result<(), Refusal> {
        let upgrade = self.upgrade.as_mut().ok_or(Refusal::NoUpgrade)?;
        match stage {
            // The last member waits for a proof that began after this. One that is open starts again under a new ID.
            Stage::Soaking { .. } => {
                let open = self.rehearsal.take().filter(|it| it.answer.is_none());
                self.rehearsal = open.map(|open| Rehearsal { id: format!("{}-again", open.id).into(), ..open });
            }
            Stage::GoingBack { .. } if self.settled != upgrade.from => {
                (self.settled, self.previous) = (upgrade.from, None);
            }
            _ => {}
        }
        upgrade.stage = stage;
        Ok(())
    }

    fn roll_back(&mut self, id: &Token, to: EtcdVersion, by: &str, at: Timestamp) -> Result<(), Refusal> {
        let (left, by_a_roll) =
            (self.upgrade.as_ref().map_or(self.settled, |it| it.to), Stage::GoingBack { downgraded: false });
        let stage = match &self.upgrade {
            Some(upgrade) if upgrade.from != to || matches!(upgrade.stage, Stage::Other(_)) => {
                return Err(Refusal::Busy(format!("the upgrade from etcd {} to {}", upgrade.from, upgrade.to)));
            }
            Some(upgrade) if upgrade.is_reversed() => upgrade.stage.clone(),
            Some(_) => by_a_roll,
            None if to != left && to.series() == left.series() => by_a_roll,
            None if left.can_downgrade_to(to) => Stage::Downgrading,
            None => return Err(Refusal::NeedsSwitch(to)),
        };
        self.begin(id, to, left, at);
        self.enter(stage)?;
        self.declined.retain(|declined| declined.version != to);
        self.decline(Declined { version: left, why: format!("{by} rolled it back"), failed: false });
        Ok(())
    }

    fn answer(&mut self, id: &Token, answer: &Answer, took_ms: Option<u64>, at: Timestamp) -> Result<(), Refusal> {
        let open = self.rehearsal.as_mut().filter(|it| it.id == *id && it.answer.is_none());
        let rehearsal = open.ok_or(Refusal::NotRunning)?;
        (rehearsal.answer, rehearsal.took_ms, rehearsal.at) = (Some(answer.clone()), took_ms, at);
        let version = rehearsal.etcd;
        if let Answer::Failed { why } = answer
            && self.upgrade.as_ref().is_some_and(|upgrade| upgrade.to == version && !upgrade.is_reversed())
        {
            self.decline(Declined { version, why: format!("its rehearsal failed: {why}"), failed: true });
        }
        Ok(())
    }

    /// Keeps the record small. The objects stay in the bucket.
    fn drop_unnamed_archives(&mut self) {
        let upgrade = self.upgrade.iter().flat_map(|upgrade| [upgrade.from, upgrade.to]);
        let rehearsed = self.rehearsal.as_ref().map(|rehearsal| rehearsal.etcd);
        let named: Vec<_> = upgrade.chain([self.settled]).chain(self.previous).chain(rehearsed).collect();
        self.archives.retain(|version, _| named.contains(version));
    }
}

impl fmt::Display for VersionChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settle(version) => write!(f, "the cluster runs etcd {version}"),
            Self::Begin { to, .. } => write!(f, "an upgrade to etcd {to} begins"),
            Self::Enter(stage) => write!(f, "the upgrade is {stage}"),
            Self::Hurry => write!(f, "the upgrade is to finish now"),
            Self::RollBack { to, .. } => write!(f, "a rollback to etcd {to} begins"),
            Self::GiveUpDowngrade(why) => write!(f, "the rollback failed: {why}"),
            Self::Decline(Declined { version, why, .. }) => write!(f, "no member is to take etcd {version}: {why}"),
            Self::Forget(version) => write!(f, "no config wants etcd {version} any more"),
            Self::Allow(Allowed { version, .. }) => write!(f, "members may take etcd {version}"),
            Self::Archive(version, Some(_)) => write!(f, "the bucket has etcd {version}"),
            Self::Archive(version, None) => write!(f, "etcd {version} is wanted in the bucket"),
            Self::Rehearse { rehearsal, .. } => write!(f, "etcd {} is to be rehearsed", rehearsal.etcd),
            Self::Rehearsed { answer: Answer::Done { .. }, .. } => write!(f, "the rehearsal has passed"),
            Self::Rehearsed { answer: Answer::Failed { why }, .. } => write!(f, "the rehearsal failed: {why}"),
        }
    }
}
