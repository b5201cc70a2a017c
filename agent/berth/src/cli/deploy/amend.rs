//! `--set` and `--unset`: single keys of the agent's config, over all that it has.

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::parse_size;
use toml::Value;

use super::args::DeployArgs;
use super::parameters::{MEMBERS, VOLUME_IOPS, VOLUME_SIZE, VOLUME_THROUGHPUT};
use super::settings::Settings;
use super::template::Template;
use crate::cli::output::note;

const GIB: u64 = 1 << 30;
/// These become parameters where the template has them.
const OF_VOLUMES: [(&str, &str); 3] =
    [("volume.size", VOLUME_SIZE), ("volume.iops", VOLUME_IOPS), ("volume.throughput", VOLUME_THROUGHPUT)];

impl DeployArgs {
    pub fn amends(&self) -> bool {
        !self.set.is_empty() || !self.unset.is_empty()
    }
}

pub fn amend(base: &Settings, args: &DeployArgs, template: &Template) -> Result<Settings> {
    let (mut keys, mut lifted) = (base.rest.clone(), base.lifted.clone());
    let mut parameters = Vec::new();
    let of_volumes = |key: &str| OF_VOLUMES.iter().find(|(own, name)| *own == key && template.has(name)).map(|it| it.1);
    for key in &args.unset {
        ensure!(args.set.iter().all(|(other, _)| other != key), "--set and --unset both name {key}");
        match (keys.remove(key), of_volumes(key).or(Settings::parameter_for(key))) {
            (Some(_), _) => {}
            (None, Some(name)) => bail!("{key} is the stack's parameter {name}; set that with --parameter"),
            // No error, so that the same command can be run again.
            (None, None) => note(format_args!("warning: the config does not set {key}")),
        }
    }
    for (key, text) in &args.set {
        ensure!(!["cluster", "bucket", "prefix"].contains(&key.as_str()), "--set cannot set {key}; use --{key}");
        let is_alike = |(other, value): &(String, String)| other != key || value == text;
        ensure!(args.set.iter().all(is_alike), "--set gives {key} twice, with different values");
        match of_volumes(key) {
            Some(name) => {
                keys.remove(key);
                parameters.push((name.to_owned(), if name == VOLUME_SIZE { gib(text)? } else { text.clone() }));
            }
            None if !template.has(MEMBERS) && key.starts_with("volume.") => {
                bail!("a pool's stack makes its volumes, and has no parameter for {key}; --template pool may bring one")
            }
            None => drop(keys.insert(key.clone(), value(text))),
        }
    }
    let mut amended = Settings::of_keys("the config with --set", &keys)?;
    lifted.extend(amended.lifted.into_iter().chain(parameters));
    amended.lifted = lifted;
    Ok(amended)
}

fn gib(size: &str) -> Result<String> {
    Ok(parse_size(size).context("--set volume.size")?.div_ceil(GIB).to_string())
}

/// Whole numbers, booleans, lists, tables and quoted text are read as TOML, and the rest as text.
fn value(text: &str) -> Value {
    let parsed = text.parse().ok().filter(|value| !matches!(value, Value::Float(_) | Value::Datetime(_)));
    parsed.unwrap_or_else(|| text.into())
}
