//! The user that etcd runs as.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};

const USER: &str = "berth-etcd";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub(super) fn of_etcd() -> Result<Self> {
        let user = nix::unistd::User::from_name(USER).with_context(|| format!("looking up the user {USER}"))?;
        let user = user.with_context(|| format!("there is no user {USER}; run `systemd-sysusers` to create it"))?;
        Ok(Self { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    /// Takes over a tree without following links. The user's number differs from image to image.
    pub(crate) fn adopt(self, path: &Path) -> io::Result<()> {
        let found = fs::symlink_metadata(path)?;
        if (found.uid(), found.gid()) != (self.uid, self.gid) {
            lchown(path, Some(self.uid), Some(self.gid))?;
        }
        if found.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| self.adopt(&entry?.path()))?;
        }
        Ok(())
    }
}
