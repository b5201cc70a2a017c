//! The support archive. It is meant to leave the company, so two things guard it: only what is named here goes in,
//! as values that Berth has read and not as files, and then every text in it is scrubbed.

mod etcd_log;
mod host;
mod resources;
mod scrub;

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_core::config::printable;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use self::scrub::Scrubber;
use super::diagnosis::Diagnosis;
use super::evidence::{Evidence, Looker};
use crate::bucket::Listed;
use crate::cli::output::{self, counted, note};
use crate::cli::status::Overview;
use crate::cli::target::Target;
use crate::events::Query;

const FORMAT: u32 = 1;
const MODE: u32 = 0o600;
const EVENTS_MAX: usize = 500;
const BACKUPS_MAX: usize = 10_000;

struct Bundle {
    scrubber: Scrubber,
    files: Vec<(String, String)>,
    left_out: Vec<String>,
}

/// Before any work. Only the creation itself is proof against a race.
pub(super) fn ensure_free(path: &Path) -> Result<()> {
    ensure!(path.symlink_metadata().is_err(), "{} exists, and is left as it is; name another file", path.display());
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(directory.is_dir(), "there is no directory {}; create it, or name another file", directory.display());
    Ok(())
}

/// `config` is the file that `--config` names.
pub(super) async fn write(
    path: &Path,
    target: &Target,
    config: Option<&Path>,
    seen: &Evidence,
    diagnosis: &Diagnosis,
) -> Result<()> {
    let (looker, recent) = (Looker::default(), Query { last: Some(EVENTS_MAX), ..Query::default() });
    let (overview, events, backups, host) = tokio::join!(
        Overview::take(target),
        looker.at("the events", target.bucket.events(&recent)),
        looker.at("the backups", target.bucket.list_many(crate::bucket::BACKUPS)),
        host::read(&target.cluster, config),
    );
    let scrubber = Scrubber::new(host.iter().flat_map(|host| host.secrets.clone()));
    let mut bundle = Bundle { scrubber, files: Vec::new(), left_out: Vec::new() };

    bundle.text("doctor.txt", diagnosis.page());
    bundle.json("doctor.json", diagnosis);
    bundle.text("status.txt", overview.page());
    bundle.json("status.json", &overview);
    bundle.json("resources.json", &resources::describe(seen));
    if let Some(state) = bundle.unless_failed("record.json and reports.json", seen.state.as_ref()) {
        if let Some(record) = bundle.unless_failed("record.json", state.record().ok_or("none can be read")) {
            bundle.json("record.json", record);
        }
        let reports = state.look.listing.reports.iter().map(|stored| match &stored.report {
            Ok(report) => json!({ "key": stored.key, "stored": stored.modified, "report": **report }),
            // The reason would quote whatever is there.
            Err(_) => json!({ "key": stored.key, "stored": stored.modified, "report": null }),
        });
        bundle.json("reports.json", &Vec::from_iter(reports));
    }
    if let Some(history) = bundle.unless_failed("events.json", events) {
        bundle.json("events.json", &history.events);
    }
    if let Some((listed, _)) = bundle.unless_failed("backups.txt", backups) {
        bundle.text("backups.txt", listing(listed));
    }
    if let Some(host) = host {
        for (name, lines) in [("host/config.txt", host.config), ("host/journal.txt", host.journal)] {
            if let Some(lines) = bundle.unless_failed(name, lines.map_err(|error| format!("{error:#}"))) {
                bundle.text(name, lines);
            }
        }
    }
    bundle.finish(path, seen)
}

/// The newest, in the order of their names.
fn listing(mut listed: Vec<Listed>) -> Vec<String> {
    listed.sort_by_key(|object| object.modified);
    let older = listed.drain(..listed.len().saturating_sub(BACKUPS_MAX)).count();
    listed.sort_by(|a, b| a.key.cmp(&b.key));
    let lines = listed.iter().map(|Listed { key, bytes, modified }| format!("{modified:.0} {bytes:>12} {key}"));
    lines.chain((older > 0).then(|| format!("and {}", counted(older, "older object")))).collect()
}

impl Bundle {
    fn unless_failed<T>(&mut self, what: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|why| self.left_out.push(format!("{what}: {why}"))).ok()
    }

    fn text(&mut self, name: &str, lines: Vec<String>) {
        let lines = lines.iter().map(|line| format!("{}\n", printable(&self.scrubber.text(line))));
        self.files.push((name.to_owned(), lines.collect()));
    }

    fn json(&mut self, name: &str, value: &impl Serialize) {
        let mut value = serde_json::to_value(value).unwrap_or(Value::Null);
        self.scrubber.json(&mut value);
        self.files.push((name.to_owned(), output::json(&value) + "\n"));
    }

    fn finish(mut self, path: &Path, seen: &Evidence) -> Result<()> {
        let made = Timestamp::now();
        let manifest = json!({
            "format": FORMAT, "berth_version": env!("CARGO_PKG_VERSION"), "made": made,
            "cluster": seen.cluster, "region": seen.region, "left_out": self.left_out,
        });
        self.json("manifest.json", &manifest);
        let folder = format!("berth-{}-{}", seen.cluster, made.strftime("%Y%m%dT%H%M%SZ"));
        let written = self.pack(&folder, made).and_then(|archive| create(path, &archive));
        written.with_context(|| format!("cannot write the bundle {}", path.display()))?;
        self.left_out.iter().for_each(|why| note(format_args!("warning: the bundle lacks {why}")));
        note(format_args!("Wrote {} to {}.", counted(self.files.len(), "file"), path.display()));
        Ok(())
    }

    fn pack(&self, folder: &str, made: Timestamp) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, content) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(MODE);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(made.as_second().try_into().unwrap_or(0));
            archive.append_data(&mut header, format!("{folder}/{name}"), content.as_bytes())?;
        }
        archive.into_inner()?.finish()
    }
}

/// Follows no link, and leaves no part of an archive behind.
fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(MODE).open(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(path)))
}
