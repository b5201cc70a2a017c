//! `berth backup verify --local`: a proof on this machine, from the bucket alone.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use berth_backup::{Proof, ProofName};
use berth_core::config::format_size;
use berth_core::observe::HostEtcd;
use berth_core::record::Errand;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Achieved;
use super::args::{Local, Mode};
use super::progress::Stages;
use crate::backups::{Store, Wanted};
use crate::cli::output::{DRY_RUN, note, say};
use crate::cli::point::explain;
use crate::cli::target::Target;
use crate::host::programs::Finder;
use crate::proof::{Disk, Trial, Unproven};
use crate::scratch::Programs;

const WAY_OUT: &str = "pass --etcd-dir, the folder of an unpacked etcd release";

pub async fn verify(target: &Target, args: &Local, mode: &Mode) -> Result<()> {
    let etcd_dir = args.etcd_dir.as_ref().map(std::path::absolute).transpose()?;
    let (version, directory) = match Finder::default().find(etcd_dir.as_deref()).await? {
        HostEtcd::Found { version, directory } => (version, directory),
        HostEtcd::Missing { cause } if etcd_dir.is_some() => bail!("{cause}; {WAY_OUT}"),
        _ => bail!("PATH leads to no etcd that runs; {WAY_OUT}"),
    };
    let programs = Programs { directory, owner: None, limits: None };
    // Any call shows that the tool is there, and this one does so before the download.
    programs.can_bump().await?;
    // /tmp is often in memory.
    let parent = args.work_dir.clone().or(env::var_os("TMPDIR").map(PathBuf::from)).unwrap_or("/var/tmp".into());
    let place = tempfile::Builder::new().prefix("berth-proof-").tempdir_in(&parent);
    let place = place.with_context(|| format!("cannot work in {}; pass --work-dir", parent.display()))?;

    let (began, store) = (Instant::now(), Store::new(target.bucket.clone()));
    let newest =
        store.resolve(&store.catalog().await?, &Wanted::Newest).await.map_err(|error| explain(error, &store))?;
    let work = format!("{} into etcd {version}, from {}", newest.point, format_size(newest.stored_size()));
    if mode.dry_run {
        say(format_args!("Restore {work}, in {}.", parent.display()));
        say(DRY_RUN);
        return Ok(());
    }
    note(format_args!("Restoring {work}."));
    let disk = Disk::private(place.path());
    let (trial, stages) = (Trial { store: store.clone(), programs, disk, live: None }, Stages::default());
    let outcome = trial.run(&newest.point, stages.teller()).await;
    drop(stages);
    let proven = match outcome {
        Ok(proven) => proven,
        Err(Unproven::Bad(why) | Unproven::Damaged { why, .. }) => bail!("the backups failed their proof: {why}"),
        Err(Unproven::Skipped(why)) => bail!("cannot try {}: {why}; pass --work-dir", newest.point),
        Err(Unproven::Unfinished(error)) => return Err(error.context("the backups could not be proven")),
    };

    let took = began.elapsed();
    if !proven.with_log {
        note("warning: this release of Berth does not know that etcd's storage format, so the log is left out");
    }
    if proven
        .etcd_version
        .parse()
        .is_ok_and(|source: berth_core::etcd::EtcdVersion| source.series() != version.series())
    {
        note(format_args!("warning: the backups are of etcd {}, and were tried with {version}", proven.etcd_version));
    }
    let achieved = Achieved::new(proven.revision, Some(proven.keys), took);
    achieved.tell(Errand::Proof, mode);
    if args.leave_note {
        let proof = Proof {
            name: ProofName::new(proven.chain.snapshot.name, achieved.revision, Timestamp::now()),
            took_ms: achieved.took_ms,
            comparison: proven.comparison,
            by: target.account().caller().await?,
        };
        store.put_proof(&proof).await.context("the backups are sound, but the note of that cannot be written")?;
    }
    Ok(())
}
