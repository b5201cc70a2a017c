//! What it takes to hand data from one release of etcd to another.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use berth_core::etcd::EtcdVersion;

use super::process::{Cause, Failed};
use super::{Programs, Restore};
use crate::host::programs::SERVER;

/// From this minor on, the database names its storage version, and `etcdutl migrate` lowers that.
const VERSIONED_STORAGE: (u32, u32) = (3, 6);

#[derive(Clone, Debug)]
pub struct Release {
    pub version: EtcdVersion,
    pub programs: Programs,
}

impl Release {
    /// Makes a data directory for `target` of this release's snapshot. The newer tool does it: that knows both formats,
    /// and 3.4's leaves the old members in the database, where 3.6 would one day find them.
    pub async fn restore_for(&self, target: &Self, restore: Restore) -> Result<()> {
        let (newer, data) = (if self.version > target.version { self } else { target }, restore.data.clone());
        newer.programs.restore(restore).await?;
        let (major, minor) = target.version.series();
        if self.version.series() >= VERSIONED_STORAGE && self.version.series() > (major, minor) {
            // The restored log is empty, so no entry of the newer format stands in the way.
            let to = format!("--target-version={major}.{minor}");
            let migrated = self.programs.on_directory(&["migrate", &to], &data).await;
            migrated.with_context(|| format!("etcd {} cannot rewrite its data for {major}.{minor}", self.version))?;
        }
        Ok(())
    }

    /// The name of the first that etcd does not know, or whose value it cannot parse. A value may be a secret.
    pub async fn refused_flag(&self, flags: Vec<String>) -> Result<Option<String>> {
        let Err(failed) = self.parse(flags.clone()).await? else { return Ok(None) };
        self.parse(Vec::new()).await??;
        for flag in flags {
            if self.parse(vec![flag.clone()]).await?.is_err() {
                return Ok(flag.split('=').next().map(str::to_owned));
            }
        }
        Err(failed.into())
    }

    /// etcd parses all its flags before it prints its version, and does nothing else.
    async fn parse(&self, flags: Vec<String>) -> Result<Result<String, Failed>> {
        let mut process = self.programs.spawn(SERVER, |command| {
            command.args(flags).arg("--version");
        })?;
        Ok(process.ended().await?.output())
    }
}

impl Programs {
    /// For 3.5.18 or a later patch, and a directory with a member's log and raft snapshots.
    pub async fn has_v2_data(&self, data: &Path) -> Result<bool> {
        match self.on_directory(&["check", "v2store"], data).await {
            Err(error) if Failed::cause_of(&error) == Some(Cause::V2Data) => Ok(true),
            checked => checked.map(|()| false).context("looking for data of the v2 API"),
        }
    }

    async fn on_directory(&self, command: &[&str], data: &Path) -> Result<()> {
        let mut arguments = Vec::from_iter(command.iter().map(OsString::from));
        arguments.extend(["--data-dir".into(), self.hand_over(data.to_owned()).await?.into()]);
        self.tool(arguments).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::scratch::NewMember;

    /// No etcd after 3.5 is at hand, so a script stands in for the tool.
    fn release(root: &Path, version: &str, script: &str) -> Release {
        let directory = root.join(version);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("etcdutl"), format!("#!/bin/sh\n{script}")).unwrap();
        fs::set_permissions(directory.join("etcdutl"), fs::Permissions::from_mode(0o755)).unwrap();
        Release { version: version.parse().unwrap(), programs: Programs { directory, owner: None, limits: None } }
    }

    #[tokio::test]
    async fn the_newer_tool_restores_and_from_3_6_on_it_migrates_downwards() {
        for (from, to, expected) in [
            ("3.5.16", "3.4.23", "3.5.16 snapshot restore\n"),
            ("3.4.23", "3.5.16", "3.5.16 snapshot restore\n"),
            ("3.5.30", "3.6.11", "3.6.11 snapshot restore\n"),
            ("3.6.12", "3.6.11", "3.6.12 snapshot restore\n"),
            ("3.6.11", "3.5.30", "3.6.11 snapshot restore\n3.6.11 migrate --target-version=3.5\n"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let calls = root.path().join("calls");
            let [from, to] = [from, to].map(|version| {
                let script = format!("echo {version} $1 $2 >>{}; [ $1 = migrate ] || mkdir $5", calls.display());
                release(root.path(), version, &script)
            });
            let member = NewMember { name: "a".into(), peer_url: "http://127.0.0.1:0".into(), token: "t".into() };
            let (file, data) = (from.programs.directory.join("etcdutl"), root.path().join("data"));
            from.restore_for(&to, Restore { file, data, member, bump: None, has_trailer: true }).await.unwrap();
            assert_eq!(fs::read_to_string(calls).unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn v2_data_is_told_from_a_check_that_fails() {
        let root = tempfile::tempdir().unwrap();
        for (script, expected) in [
            ("echo No custom content found in v2store.", Some(false)),
            ("echo Error: detected custom content in v2store; exit 1", Some(true)),
            ("echo Error: detected custom v2 content in WAL records; exit 1", Some(true)),
            ("exit 1", None),
        ] {
            let found = release(root.path(), "3.5.32", script).programs.has_v2_data(root.path()).await;
            assert_eq!(found.ok(), expected, "{script}");
        }
    }
}
