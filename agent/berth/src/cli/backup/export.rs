//! `berth backup export`.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use berth_backup::Point;
use berth_core::config::format_size;

use super::args::Export;
use super::progress::Stages;
use crate::backups::{Recipe, Store, StoreError, Wanted};
use crate::cli::output::{DRY_RUN, counted, note, say};
use crate::cli::target::Target;

pub async fn export(target: &Target, Export { file, point, force, dry_run }: &Export) -> Result<()> {
    let name = file.display();
    ensure!(file != Path::new("-"), "a snapshot is not written in order, so it cannot go to a pipe; name a file");
    if let Ok(found) = file.symlink_metadata() {
        ensure!(found.is_file(), "{name} exists, and is no plain file; name one");
        ensure!(*force, "{name} exists; pass --force to replace it");
    }
    let directory = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().prefix(".berth-").tempfile_in(directory).map_err(|error| error.kind());
    let draft = draft.map_err(std::io::Error::from).with_context(|| format!("cannot write {name}"))?.into_temp_path();

    let (store, chain) = (Store::new(target.bucket.clone()), point.resolve(target).await?);
    if *dry_run {
        say(format_args!("Write {name}: {}, from {} of backups.", chain.point, format_size(chain.stored_size())));
        say(DRY_RUN);
        return Ok(());
    }
    let (as_of, goal) = (point.as_of(&chain).unwrap_or(jiff::Timestamp::MAX), chain.point);
    let make = async |wanted| {
        // The snapshot's alarms may have been disarmed long before that point.
        let (recipe, stages) = (Recipe { drop_alarms: true, ..Recipe::default() }, Stages::default());
        store.materialize(&wanted, &draft, recipe, stages.teller()).await
    };
    let made = match make(Wanted::PointAsOf(goal.epoch.clone(), goal.revision, as_of)).await {
        Err(StoreError::Refused(why)) if !point.is_given() => {
            make(Wanted::Furthest).await.ok().filter(|made| made.folded.is_none()).context(why)?
        }
        Err(error @ StoreError::NoRoom { .. }) => bail!("{goal} can be restored, but {error}"),
        made => made.with_context(|| format!("cannot export {goal}"))?,
    };
    made.damaged.iter().for_each(|damage| note(format_args!("warning: {damage}; other backups made up for it")));
    let kept = if *force { draft.persist(file) } else { draft.persist_noclobber(file) };
    kept.map_err(|error| error.error).with_context(|| format!("cannot write {name}"))?;
    File::open(directory).and_then(|directory| directory.sync_all()).with_context(|| format!("cannot sync {name}"))?;

    match made.folded {
        Some(folded) => {
            let (point, size) = (Point { time: folded.time.unwrap_or(goal.time), ..goal }, format_size(folded.size));
            say(format_args!("Wrote {name}: {point}, {}, {size}.", counted(folded.keys, "key")));
        }
        None => {
            note("warning: this release of Berth does not know that etcd's storage format, so the log is left out");
            let snapshot = &made.chain.snapshot.name;
            say(format_args!(
                "Wrote {name}: the full snapshot of {:.0}, at revision {}.",
                snapshot.time, snapshot.lower
            ));
        }
    }
    Ok(())
}
