//! Proves the backups by restoring them: the newest chain goes into a scratch etcd, which is then held against a live
//! member if there is one. The daemon and `berth backup verify --local` both come here.

mod content;
mod room;
mod succession;

use std::path::Path;

use anyhow::{Context, anyhow};
use berth_backup::{Chain, Comparison, Name, Point, Unrestorable};
use etcd_client::Client;

use self::content::{Content, History, Pace};
pub use self::room::{Disk, NoRoom, memory_limit};
pub use self::succession::Succession;
use crate::backups::{Materialized, Progress, Recipe, Store, StoreError, Wanted};
use crate::scratch::{Cause, Failed, NewMember, Programs, Restore, Start, on_thread};

/// The restored data directory, in the trial's.
const DATA: &str = "data";

/// Why there is no proof.
#[derive(Debug, thiserror::Error)]
pub enum Unproven {
    #[error("{why}")]
    Damaged { why: String, objects: Vec<Name> },
    /// The chain has a gap, or restores to something else than the cluster holds.
    #[error("{0}")]
    Bad(String),
    #[error(transparent)]
    Skipped(#[from] NoRoom),
    /// This says nothing about the backups.
    #[error("{0:#}")]
    Unfinished(anyhow::Error),
}

pub struct Proven {
    pub chain: Chain,
    pub revision: i64,
    pub keys: u64,
    pub comparison: Comparison,
    /// False when etcd's storage format is unknown, so that only the full snapshot was tried.
    pub with_log: bool,
    /// That of the etcd which the snapshot is from.
    pub etcd_version: String,
    content: Content,
}

pub struct Trial {
    pub store: Store,
    pub programs: Programs,
    /// Its directory is empty, and the caller removes it.
    pub disk: Disk,
    /// A member of the newest point's epoch that has reached that point.
    pub live: Option<Client>,
}

/// What the live member held at one revision.
struct Witness {
    content: Content,
    history: Option<History>,
}

impl Trial {
    /// Dropping the future ends the work.
    pub async fn run(
        &self,
        newest: &Point,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Proven, Unproven> {
        tokio::select! {
            result = self.restore_and_compare(newest, progress) => result,
            no_room = self.disk.runs_low() => Err(no_room.into()),
        }
    }

    async fn restore_and_compare(
        &self,
        newest: &Point,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Proven, Unproven> {
        let (file, data) = (self.disk.directory.join("snapshot"), self.disk.directory.join(DATA));
        // The member is read at once, since a compaction may take the revision while the chain is being restored.
        let (made, mut witness) = tokio::try_join!(self.fetch(&file, progress), self.witness(newest.revision))?;
        if made.chain.point.epoch != newest.epoch {
            return Err(anyhow!("the cluster has been restored meanwhile").into());
        }
        let last = match made.folded {
            Some(folded) => folded.revision,
            None => self.programs.revision_of(&file).await?.max(made.revision()),
        };
        let mut revision = if witness.is_some() { newest.revision } else { last };
        if !(made.folded.map_or(last, |folded| folded.snapshot_revision)..=last).contains(&revision) {
            (revision, witness) = (last, self.witness(last).await?);
        }

        self.restore(&file, &data, made.folded.map_or(made.manifest.digest.size, |folded| folded.size)).await?;
        let scratch = self.programs.start(&data, Start::Alone).await?;
        let keys = made.folded.filter(|folded| folded.revision == revision).map(|folded| folded.keys);
        let verdict = match scratch.revision < last {
            true => Err(Unproven::Bad(format!("it restores to revision {}, and not to {last}", scratch.revision))),
            false => compare(&scratch.client(), revision, keys, witness).await,
        };
        if let Err(Unproven::Unfinished(error)) = verdict {
            return Err(scratch.end().await.map_or(error, Into::into).into());
        }
        scratch.kill().await;
        let ((content, comparison), with_log) = (verdict?, made.folded.is_some());
        let (chain, etcd_version) = (made.chain, made.manifest.etcd_version);
        Ok(Proven { chain, revision, keys: content.keys, comparison, with_log, etcd_version, content })
    }

    /// Damage counts even when another chain leads round it.
    async fn fetch(
        &self,
        file: &Path,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Materialized, Unproven> {
        let (in_background, spare_bytes) = (self.disk.is_shared, self.disk.reserve().await?);
        let recipe = Recipe { drop_alarms: true, in_background, spare_bytes, ..Recipe::default() };
        let made = match self.store.materialize(&Wanted::Furthest, file, recipe, progress).await {
            Err(StoreError::NoRoom { needed, free, .. }) => return Err(self.disk.lacks(needed, free).into()),
            made => made?,
        };
        if made.damaged.is_empty() {
            return Ok(made);
        }
        let damage = String::from_iter(made.damaged.iter().map(|damage| format!("{damage}; ")));
        let why = format!("{damage}the newest point that can be restored is {}", made.chain.point);
        Err(Unproven::Damaged { why, objects: made.damaged.into_iter().map(|damage| damage.name).collect() })
    }

    async fn restore(&self, file: &Path, data: &Path, size: u64) -> Result<(), Unproven> {
        self.disk.require(size.saturating_add(room::LOG_BYTES)).await?;
        let (file, member) = (file.to_owned(), scratch_member());
        let restore = Restore { file: file.clone(), data: data.into(), member, bump: None, has_trailer: true };
        self.programs.restore(restore).await?;
        Ok(on_thread(move || Ok(std::fs::remove_file(file)?)).await?)
    }

    /// `None` without a member, or when it has compacted the revision.
    async fn witness(&self, revision: i64) -> Result<Option<Witness>, Unproven> {
        let Some(live) = &self.live else { return Ok(None) };
        let read = async {
            let Some(content) = Content::read(live, revision, Pace::Gentle).await? else { return Ok(None) };
            // Without a key, etcd's hash depends on how far a compaction has got.
            let history = if content.keys == 0 { None } else { History::read(live, revision).await? };
            anyhow::Ok(Some(Witness { content, history }))
        };
        read.await.context("the member cannot be read").map_err(Unproven::Unfinished)
    }
}

fn scratch_member() -> NewMember {
    NewMember { name: "proof".into(), peer_url: "https://127.0.0.1:0".into(), token: "proof".into() }
}

/// `keys` is how many folding counted. Gives what etcd has.
async fn compare(
    scratch: &Client,
    revision: i64,
    keys: Option<u64>,
    witness: Option<Witness>,
) -> Result<(Content, Comparison), Unproven> {
    let bad = |what: String| Err(Unproven::Bad(format!("restored to revision {revision}, {what}")));
    let Some(restored) = Content::read(scratch, revision, Pace::Full).await? else {
        return bad("it has that revision compacted".to_owned());
    };
    if let Some(keys) = keys.filter(|keys| *keys != restored.keys) {
        return bad(format!("it has {} keys, and not the {keys} of the backups", restored.keys));
    }
    if let Some(lease) = restored.missing_lease(scratch).await? {
        return bad(format!("it lacks the lease {lease:x}, which a key names"));
    }
    let comparison = match witness {
        None => History::read(scratch, revision).await.map(|_| Comparison::Opened)?,
        Some(Witness { content, .. }) if !content.is_same_as(&restored) => {
            return bad(format!("its {} keys differ from the member's {}", restored.keys, content.keys));
        }
        Some(Witness { history: None, .. }) => Comparison::Keys,
        Some(Witness { history: Some(history), .. }) => match history.is_same_in(scratch, revision).await? {
            Some(true) => Comparison::Hash,
            Some(false) => return bad("it has the member's keys, and another history".to_owned()),
            None => Comparison::Keys,
        },
    };
    Ok((restored, comparison))
}

impl From<anyhow::Error> for Unproven {
    fn from(error: anyhow::Error) -> Self {
        match Failed::cause_of(&error) {
            Some(Cause::BadData(_)) => Self::Bad(format!("{error:#}")),
            Some(Cause::DiskFull) => NoRoom("the disk ran full".to_owned()).into(),
            Some(Cause::OutOfMemory) => {
                NoRoom("the scratch etcd needs more memory than `backup.proof_memory` and the host allow".into()).into()
            }
            _ => error.downcast().map_or_else(Self::Unfinished, Self::Skipped),
        }
    }
}

impl From<StoreError> for Unproven {
    fn from(error: StoreError) -> Self {
        match &error {
            StoreError::Unrestorable { why, damaged } if **why == Unrestorable::NoSnapshot && damaged.is_empty() => {
                Self::Unfinished(error.into())
            }
            StoreError::Unrestorable { damaged, .. } if damaged.is_empty() => Self::Bad(error.to_string()),
            StoreError::Unrestorable { damaged, .. } => {
                Self::Damaged { why: error.to_string(), objects: damaged.iter().map(|it| it.name.clone()).collect() }
            }
            StoreError::Damaged(damage) => Self::Damaged { why: error.to_string(), objects: vec![damage.name.clone()] },
            _ => Self::Unfinished(error.into()),
        }
    }
}
