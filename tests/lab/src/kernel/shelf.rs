//! The etcd versions on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::image::ETCD_PROGRAMS;
use super::run;

/// A directory with one subdirectory for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EtcdShelf(pub PathBuf);

impl EtcdShelf {
    pub const DEFAULT: &str = "/var/cache/berth/etcd";

    /// The newest version that is `wanted` or belongs to that series.
    pub fn newest(&self, wanted: &str) -> Result<String> {
        let found = (self.versions())
            .filter(|version| version == wanted || version.starts_with(&format!("{wanted}.")))
            .max_by_key(|version| version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>());
        match found {
            Some(version) => Ok(version),
            None => bail!("{} has no etcd {wanted}. Run tests/setup, or set BERTH_ETCD_DIR", self.0.display()),
        }
    }

    fn versions(&self) -> impl Iterator<Item = String> {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|it| it.path().join("etcd").is_file()).filter_map(|it| it.file_name().into_string().ok())
    }

    /// A new shelf in `directory` that also has `server` and the tools beside it, and the version that they are under.
    pub fn with(&self, server: &Path, directory: PathBuf) -> Result<(Self, String)> {
        let said = run(Command::new(server).arg("--version"), "");
        let said = said.with_context(|| format!("cannot run {} as etcd", server.display()))?;
        let version = said.lines().find_map(|line| line.strip_prefix("etcd Version: "));
        let version = version.map(str::trim).filter(|version| !version.contains('/'));
        let version = version.with_context(|| format!("{} does not say which etcd it is", server.display()))?;

        let others = self.versions().filter(|other| other != version).map(|it| (self.0.join(&it).join("etcd"), it));
        for (server, version) in others.chain([(server.to_owned(), version.to_owned())]) {
            std::fs::create_dir_all(directory.join(&version))?;
            for name in ETCD_PROGRAMS {
                let source = if name == "etcd" { server.clone() } else { server.with_file_name(name) };
                // Instances see only the shelf, so a symbolic link would lead nowhere.
                let (Ok(source), target) = (source.canonicalize(), directory.join(&version).join(name)) else {
                    continue;
                };
                let placed =
                    std::fs::hard_link(&source, &target).or_else(|_| std::fs::copy(&source, &target).map(drop));
                placed.with_context(|| format!("copying {}", source.display()))?;
            }
        }
        Ok((Self(directory), version.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::put;

    #[test]
    fn the_newest_patch_of_a_series_is_chosen_by_number() {
        let directory = tempfile::tempdir().unwrap();
        for version in ["3.5.9", "3.5.16", "3.50.1", "3.4.23"] {
            put(&directory.path().join(version).join("etcd"), "", 0o755).unwrap();
        }
        let shelf = EtcdShelf(directory.path().into());
        assert_eq!(shelf.newest("3.5").unwrap(), "3.5.16");
        assert_eq!(shelf.newest("3.5.9").unwrap(), "3.5.9");
        assert!(shelf.newest("3.6").unwrap_err().to_string().contains("tests/setup"));
    }

    #[test]
    fn an_etcd_by_path_joins_the_shelf_under_the_version_that_it_tells() {
        let directory = tempfile::tempdir().unwrap();
        let at = |path: &str| directory.path().join(path);
        put(&at("shelf/3.5.16/etcd"), "", 0o755).unwrap();
        put(&at("own/server"), "#!/bin/sh\necho 'etcd Version: 3.5.99'", 0o755).unwrap();
        put(&at("own/etcdctl"), "#!/bin/sh\necho hello", 0o755).unwrap();
        let (shelf, version) = EtcdShelf(at("shelf")).with(&at("own/server"), at("new")).unwrap();
        assert_eq!(
            [version, shelf.newest("3.5").unwrap(), shelf.newest("3.5.16").unwrap()],
            ["3.5.99", "3.5.99", "3.5.16"]
        );
        assert!(at("new/3.5.99/etcdctl").is_file());
        let refusal = shelf.with(&at("own/etcdctl"), at("other")).unwrap_err();
        assert!(refusal.to_string().contains("does not say which etcd it is"));
    }
}
