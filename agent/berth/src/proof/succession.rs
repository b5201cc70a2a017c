//! Has another release of etcd take over the data that a proof has restored, as a roll or a switch would.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::config::format_duration;
use etcd_client::{Client, PutOptions};
use tokio::time::{Instant, timeout};

use super::content::{Content, Pace};
use super::{DATA, Disk, Proven, Unproven, room, scratch_member};
use crate::scratch::{Release, Restore, Scratch, Start, on_thread};

const TRIED_KEY: &str = "\0berth-rehearsal";
/// In seconds. It outlasts any stall of the scratch etcd.
const TRIED_TTL: i64 = 3600;
const WRITE_DEADLINE: Duration = Duration::from_mins(2);

pub struct Succession<'a> {
    /// As the trial has left it.
    pub disk: &'a Disk,
    pub proven: &'a Proven,
    pub from: Release,
    pub to: Release,
    /// On the same data directory. Otherwise by a restore of its database.
    pub in_place: bool,
    pub start_timeout: Duration,
}

impl Succession<'_> {
    /// Gives how long it took until the successor served. Every failure but want of room is `Unproven::Bad`.
    pub async fn run(&self) -> Result<Duration, Unproven> {
        let result = tokio::select! {
            result = self.take_over() => result,
            no_room = self.disk.runs_low() => Err(no_room.into()),
        };
        result.map_err(|error| match Unproven::from(error) {
            skipped @ Unproven::Skipped(_) => skipped,
            why => Unproven::Bad(format!("etcd {} fails on a copy of the cluster's data: {why}", self.to.version)),
        })
    }

    async fn take_over(&self) -> Result<Duration> {
        let (began, data) = (Instant::now(), self.disk.directory.join(DATA));
        if !self.in_place {
            self.restore_anew(data.clone()).await?;
        }
        let started = timeout(self.start_timeout, self.to.programs.start(&data, Start::Alone)).await.ok();
        let scratch =
            started.with_context(|| format!("it does not serve within {}", format_duration(self.start_timeout)))??;
        let took = began.elapsed();
        match self.examine(&scratch).await {
            Ok(()) => scratch.kill().await,
            Err(error) => return Err(scratch.end().await.map_or(error, Into::into)),
        }
        Ok(took)
    }

    async fn restore_anew(&self, data: PathBuf) -> Result<()> {
        let file = self.disk.directory.join("database");
        let (old, database) = (data.clone(), file.clone());
        let take_database = move || {
            fs::rename(old.join("member/snap/db"), &database)?;
            fs::remove_dir_all(old)?;
            Ok(fs::metadata(database)?.len())
        };
        self.disk.require(on_thread(take_database).await?.saturating_add(room::LOG_BYTES)).await?;
        let restore = Restore { file, data, member: scratch_member(), bump: None, has_trailer: false };
        self.from.restore_for(&self.to, restore).await
    }

    async fn examine(&self, scratch: &Scratch) -> Result<()> {
        let (client, Proven { revision, content, .. }) = (scratch.client(), self.proven);
        ensure!(scratch.revision >= *revision, "it is at revision {}, and not {revision}", scratch.revision);
        let held = Content::read(&client, *revision, Pace::Full).await?.context("it has compacted the history")?;
        ensure!(held.is_same_as(content), "its {} keys differ from the {} of the backups", held.keys, content.keys);
        let missing = held.missing_lease(&client).await?;
        ensure!(missing.is_none(), "it lacks the lease {:x}, which a key names", missing.unwrap_or_default());
        timeout(WRITE_DEADLINE, write(client, *revision)).await.context("it does not answer a write")?
    }
}

async fn write(mut client: Client, after: i64) -> Result<()> {
    let lease = client.lease_grant(TRIED_TTL, None).await.context("it grants no lease")?.id();
    client.put(TRIED_KEY, "", Some(PutOptions::new().with_lease(lease))).await.context("it takes no write")?;
    let read = client.get(TRIED_KEY, None).await.context("it answers no read")?;
    let is_kept = read.kvs().first().is_some_and(|pair| pair.lease() == lease && pair.mod_revision() > after);
    ensure!(is_kept, "it has lost a write that it acknowledged");
    Ok(())
}
