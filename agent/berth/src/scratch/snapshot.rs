//! etcd's own tool for snapshot files.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::process::{Cause, Failed};
use super::{Programs, on_thread};
use crate::host::files;
use crate::host::programs::TOOLS;

/// The only member of the cluster that a restore makes. Its ID and the cluster's follow from the URL and the token.
#[derive(Clone, Debug)]
pub struct NewMember {
    pub name: String,
    pub peer_url: String,
    pub token: String,
}

#[derive(Clone, Debug)]
pub struct Restore {
    pub file: PathBuf,
    /// Must not exist. It appears whole or not at all, by way of `DATA.draft`.
    pub data: PathBuf,
    pub member: NewMember,
    /// Adds this to the file's revision, and marks all that is older as compacted.
    pub bump: Option<u64>,
    /// False for a copy of a member's database, which does not end in a SHA-256.
    pub has_trailer: bool,
}

impl Programs {
    pub async fn restore(&self, Restore { file, data, member, bump, has_trailer }: Restore) -> Result<()> {
        let (draft, target) = (files::draft_of(&data), data.clone());
        let (made, left) = (draft.clone(), draft.clone());
        let make_draft = move || {
            ensure!(!target.try_exists()?, "{} exists already", target.display());
            files::if_present(fs::remove_dir_all(&made))?;
            DirBuilder::new().mode(0o700).create(&made).with_context(|| format!("creating {}", made.display()))
        };
        let file = self.hand_over(file).await?;
        on_thread(make_draft).await?;
        // etcd 3.4 wants to make the directory itself.
        let restored = self.hand_over(draft).await?.join("data");

        let NewMember { name, peer_url, token } = member;
        let mut flags = vec![
            format!("--name={name}"),
            format!("--initial-cluster={name}={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster-token={token}"),
            format!("--skip-hash-check={}", !has_trailer),
        ];
        flags.extend(bump.into_iter().flat_map(|by| [format!("--bump-revision={by}"), "--mark-compacted".into()]));
        let mut arguments = vec!["restore".into(), file.into(), "--data-dir".into(), restored.clone().into()];
        arguments.extend(flags.into_iter().map(OsString::from));
        let result = self.snapshot_tool(arguments).await;

        let has_worked = result.is_ok();
        let finish = move || {
            if has_worked {
                sync_tree(&restored)?;
                fs::rename(&restored, &data)?;
                files::sync_parent(&data)?;
            }
            Ok(fs::remove_dir_all(&left)?)
        };
        let finished = on_thread(finish).await.context("putting the restored directory in place");
        match result {
            Err(error) if bump.is_some() && Failed::cause_of(&error) == Some(Cause::UnknownFlag) => bail!(
                "the etcd in {} cannot raise a snapshot's revision; that takes 3.4.27, 3.5.10 or a later patch",
                self.directory.display()
            ),
            result => result.context("etcd cannot restore the snapshot").and(finished),
        }
    }

    /// Whether `restore` takes a bump.
    pub async fn can_bump(&self) -> Result<bool> {
        Ok(self.snapshot_tool(vec!["restore".into(), "--help".into()]).await?.contains("--bump-revision"))
    }

    /// The revision of the file's newest key, which a bump is added to. The store's own is higher if a compaction has
    /// removed the newest revisions. This checks the database's structure, but not the SHA-256.
    pub async fn revision_of(&self, file: &Path) -> Result<i64> {
        #[derive(Deserialize)]
        struct Status {
            revision: i64,
        }
        let file = self.hand_over(file.to_owned()).await?;
        let said = self.snapshot_tool(vec!["status".into(), file.into(), "--write-out=json".into()]).await;
        let said = said.context("etcd cannot read the snapshot")?;
        let status = said.lines().find_map(|line| serde_json::from_str::<Status>(line).ok());
        Ok(status.context("etcd's `snapshot status` named no revision")?.revision)
    }

    async fn snapshot_tool(&self, arguments: Vec<OsString>) -> Result<String> {
        self.tool([vec!["snapshot".into()], arguments].concat()).await
    }

    pub(super) async fn tool(&self, arguments: Vec<OsString>) -> Result<String> {
        let directory = self.directory.clone();
        let find = move || {
            let found = TOOLS.into_iter().find(|name| directory.join(name).is_file());
            found.with_context(|| format!("there is neither etcdutl nor etcdctl in {}", directory.display()))
        };
        let mut process = self.spawn(on_thread(find).await?, |command| {
            command.args(arguments);
        })?;
        Ok(process.ended().await?.output()?)
    }
}

/// The tool leaves some of its directories unsynced.
fn sync_tree(path: &Path) -> std::io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}
