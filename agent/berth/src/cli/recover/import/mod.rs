//! Data that an operator brings, made into one snapshot on this machine. The agents see only that.

mod source;

use std::cell::RefCell;
use std::env;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_backup::import::{self, Converted, GUESSED_TTL, Kind, Options, Refusal, Stage};
use berth_core::config::{format_duration, format_size};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{DataSource, Token};
use berth_core::record::{Goal, Record};
use nix::sys::statvfs::statvfs;

pub use self::source::Source;
use crate::backups::{Progress, Store};
use crate::cli::backup::progress::Bar;
use crate::cli::output::counted;
use crate::cli::target::Target;

/// Of the disk, for whatever else runs here.
const SPARE_BYTES: u64 = 32 << 20;

pub struct Import {
    source: Source,
    converted: Converted,
    /// Begins with the fingerprint, so that the record tells which data a request is for. The rest is random, since
    /// an earlier upload of the same data may be swept at any moment.
    name: Token,
}

impl Import {
    /// Changes nothing. All of the data is sound if this succeeds.
    pub async fn prepare(target: &Target, source: &Source, until: Option<i64>) -> Result<Self> {
        let converted = convert(target, source, until).await.with_context(|| format!("cannot restore {source}"))?;
        let name = format!("{}{:016x}", fingerprint(&converted), fastrand::u64(..)).into();
        Ok(Self { source: source.clone(), converted, name })
    }

    pub fn goal(&self) -> Goal {
        let snapshot = &self.converted.snapshot;
        let revision = snapshot.content.map_or(0, |content| content.revision);
        Goal::Import { name: self.name.clone(), revision, bytes: snapshot.size }
    }

    pub fn is_goal(&self, goal: &Goal) -> bool {
        matches!(goal, Goal::Import { name, .. } if self.is_named(name))
    }

    pub fn is_origin_of(&self, record: &Record) -> bool {
        let from = record.origin.as_ref().map(|origin| &origin.from);
        matches!(from, Some(DataSource::Import { name, .. }) if self.is_named(name))
    }

    fn is_named(&self, name: &Token) -> bool {
        name.as_str().starts_with(&fingerprint(&self.converted))
    }

    /// `way_out` is given the minor version that the data needs.
    pub fn ensure_readable_by(&self, etcd: EtcdVersion, way_out: impl Fn(String) -> String) -> Result<()> {
        match self.converted.snapshot.etcd.filter(|series| *series > etcd.series()) {
            None => Ok(()),
            Some((major, minor)) => Err(anyhow!(
                "cannot restore {}: it is data of etcd {major}.{minor}, and the cluster has the older {etcd}, which \
                 may misread it; {}",
                self.source,
                way_out(format!("{major}.{minor}"))
            )),
        }
    }

    pub fn ensure_within(&self, quota: u64) -> Result<()> {
        let size = self.converted.snapshot.size;
        let (source, takes, allowed) = (&self.source, format_size(size), format_size(quota));
        ensure!(
            size < quota,
            "cannot restore {source}: its data takes {takes}, so etcd would refuse every write; raise etcd.quota from \
             {allowed}"
        );
        Ok(())
    }

    /// The first line goes on from `lead`.
    pub fn describe(&self, lead: &str) -> Vec<String> {
        let Converted { snapshot, kind, name, passed_over } = &self.converted;
        let mut facts = Vec::new();
        if let Some(content) = snapshot.content {
            facts.extend([format!("revision {}", content.revision), counted(content.keys, "key")]);
        }
        facts.push(format_size(snapshot.size));
        facts.extend(snapshot.etcd.map(|(major, minor)| format!("of etcd {major}.{minor}")));
        let mut lines = vec![format!("{lead} {}: {}.", self.source, facts.join(", "))];
        lines.extend(match kind {
            Kind::File if self.source.to_string().ends_with(name) => None,
            Kind::File => Some(format!("That is its file {name}.")),
            Kind::FileOfChain => Some("warning: no delta is applied; for that, name the chain's folder".to_owned()),
            Kind::Kops => Some(format!("That is the newest whole backup of kops in it, {name}.")),
            Kind::Gardener { deltas } => {
                Some(format!("That is Gardener's full snapshot {name} and {}.", counted(*deltas, "delta")))
            }
        });
        lines.extend(passed_over.iter().map(|why| format!("warning: passed over: {why}")));
        if snapshot.was_raw {
            lines.push(
                "warning: this is a member's own database, which has no checksum. Unless that member had stopped \
                 cleanly, its last writes are only in its WAL, and are missing here"
                    .to_owned(),
            );
        }
        if let Some(guessed @ 1..) = snapshot.content.map(|content| content.guessed_leases) {
            let (leases, ttl) = (counted(guessed, "lease"), Duration::from_secs(GUESSED_TTL.unsigned_abs()));
            lines.push(format!(
                "The TTL of {leases} is in no backup. Such a lease keeps its ID and gets {}; then its keys go, unless \
                 it is renewed.",
                format_duration(ttl)
            ));
        }
        if snapshot.content.is_some_and(|content| content.has_auth) {
            lines.push("It has etcd's auth on, and brings its own users and roles. The agents need TLS then.".into());
        }
        lines
    }

    pub async fn upload(&self, target: &Target) -> Result<()> {
        let snapshot = &self.converted.snapshot;
        let bar = Mutex::new(Bar::new("Uploading", snapshot.size));
        let show = move |progress| {
            if let Progress::Uploading { done, .. } = progress {
                bar.lock().unwrap_or_else(PoisonError::into_inner).show(done);
            }
        };
        let uploaded = Store::new(target.bucket.clone()).put_import(&self.name, snapshot.file.try_clone()?, show).await;
        uploaded.map(drop).with_context(|| format!("cannot upload the data of {}, so nothing is filed", self.source))
    }
}

fn fingerprint(converted: &Converted) -> String {
    hex::encode(&converted.snapshot.checksum[..8])
}

async fn convert(target: &Target, source: &Source, until: Option<i64>) -> Result<Converted> {
    let (shelf, contents) = source.open(&target.sdk).await?;
    let work = move || {
        let directory = temporary_directory();
        let place = directory.display();
        let disk = statvfs(&directory).with_context(|| format!("cannot use {place}; TMPDIR chooses another place"))?;
        let free = disk.blocks_available().saturating_mul(disk.fragment_size());
        let options = Options { until, directory: &directory, room: free.saturating_sub(SPARE_BYTES) };
        let shown = RefCell::new(None);
        let show = |stage, berth_backup::Progress { done, total }| {
            let (mut shown, what) = (shown.borrow_mut(), if stage == Stage::Reading { "Reading" } else { "Folding" });
            shown.take_if(|(of, _)| *of != (stage, total));
            shown.get_or_insert_with(|| ((stage, total), Bar::new(what, total))).1.show(done);
        };
        import::convert(&*shelf, &contents, options, &show).map_err(|refusal| match refusal {
            Refusal::Gap { reached, .. } => anyhow!("{refusal}; `--to-revision {reached}` does without the rest"),
            Refusal::NoRoom => anyhow!(
                "{refusal}: {place} has {} free, and needs twice the database's size; TMPDIR chooses another place",
                format_size(free)
            ),
            other => other.into(),
        })
    };
    tokio::task::spawn_blocking(work).await?
}

/// `/tmp` is often memory.
fn temporary_directory() -> PathBuf {
    let on_disk = PathBuf::from("/var/tmp");
    if env::var_os("TMPDIR").is_none() && tempfile::tempfile_in(&on_disk).is_ok() { on_disk } else { env::temp_dir() }
}
