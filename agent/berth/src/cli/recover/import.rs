//! A snapshot file that an operator brings.

use std::fs::File;
use std::io::{Seek, sink};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use berth_backup::{Error, inspect, snapshot};
use berth_core::model::Token;

use crate::backups::{Progress, Store};
use crate::cli::backup::progress::Bar;

/// What a file that is sound from end to end holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checked {
    /// Zero for a storage format that cannot be read here.
    pub revision: i64,
    /// Uncompressed.
    pub bytes: u64,
}

pub fn check(path: &Path) -> Result<Checked> {
    let mut file = File::open(path)?;
    let bytes = snapshot::import(&file, sink())?;
    if bytes != file.metadata()?.len() {
        // Only the plain database says how far it goes.
        let plain = tempfile::tempfile().context("making a temporary file")?;
        file.rewind()?;
        snapshot::import(&file, &plain).context("unpacking it; TMPDIR chooses where")?;
        file = plain;
    }
    match inspect(&file) {
        Ok(found) => Ok(Checked { revision: found.revision, bytes }),
        Err(Error::UnknownStorage(_)) => Ok(Checked { revision: 0, bytes }),
        Err(error) => Err(error.into()),
    }
}

pub async fn upload(store: &Store, name: &Token, path: &Path, checked: Checked) -> Result<()> {
    let bar = Mutex::new(Bar::new("Uploading", path.metadata()?.len()));
    let show = move |progress| {
        if let Progress::Uploading { done, .. } = progress {
            bar.lock().unwrap_or_else(PoisonError::into_inner).show(done);
        }
    };
    let uploaded = store.put_import(name, path, show).await?;
    anyhow::ensure!(uploaded.size == checked.bytes, "it has changed since it was checked");
    Ok(())
}
