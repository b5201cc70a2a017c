//! What a lab is made of: its cloud and its cluster. These are the options of `berth-lab up`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::kernel::shelf::EtcdShelf;

/// The image that instances have unless they name another.
pub const DEFAULT_IMAGE: &str = "ami-00000000000000001";
/// The domain of `--address dns`. RFC 2606 keeps `.test` out of the real DNS.
pub const DEFAULT_DOMAIN: &str = "etcd.lab.test";

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct CloudSpec {
    /// The etcd on the instances' PATH: 3.4, 3.5, a full version, or the path of any etcd or of its folder
    #[arg(long, default_value = "3.5", value_name = "VERSION|PATH")]
    pub etcd: String,
    /// How long AWS takes over things
    #[arg(long, value_enum, default_value_t = Pace::Instant, value_name = "PACE")]
    pub cloud: Pace,
    /// How many zones the region has. With 1, all members share a zone
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=6))]
    pub zones: u8,
    #[arg(long, default_value = "eu-west-1", value_parser = region)]
    pub region: String,
    /// Keep volumes in memory, so that this machine's disk has no say in timings
    #[arg(long)]
    pub volumes_in_memory: bool,
    /// A folder with etcd and etcdctl in a subfolder for each version
    #[arg(long, env = "BERTH_ETCD_DIR", default_value = EtcdShelf::DEFAULT, value_name = "DIR")]
    pub etcd_dir: PathBuf,
}

impl CloudSpec {
    /// The server that `--etcd` names, unless that is a version.
    pub fn own_etcd(&self) -> Option<PathBuf> {
        let is_version = self.etcd.split('.').all(|part| part.parse::<u32>().is_ok());
        let path = PathBuf::from(&self.etcd);
        (!is_version).then(|| if path.is_dir() { path.join("etcd") } else { path })
    }

    /// The server that the instances start with. Its tools lie beside it.
    pub fn etcd_server(&self) -> Result<PathBuf> {
        let shelved = || Ok(self.etcd_dir.join(EtcdShelf(self.etcd_dir.clone()).newest(&self.etcd)?).join("etcd"));
        self.own_etcd().map_or_else(shelved, Ok)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Pace {
    Instant,
    Typical,
}

impl Pace {
    /// How long a cluster may take to start or to replace a member before that counts as a failure.
    pub fn patience(self) -> Duration {
        Duration::from_secs(if self == Self::Instant { 300 } else { 1200 })
    }
}

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct ClusterSpec {
    /// 1, 3, 5 or 7
    #[arg(long, default_value_t = 3, value_parser = members, value_name = "N")]
    pub members: u8,
    /// How peers and clients find a member
    #[arg(long, value_enum, default_value_t = Address::Eni, value_name = "KIND")]
    pub address: Address,
    /// Override a key of the agent's config, such as etcd.quota=16MiB
    #[arg(long, value_parser = assignment, value_name = "KEY=VALUE")]
    pub set: Vec<(String, String)>,
    /// The shipped template to build the cluster from
    #[arg(long, value_enum, default_value_t = Template::Cluster)]
    pub template: Template,
    /// Override a parameter of the template
    #[arg(long, value_parser = assignment, value_name = "NAME=VALUE")]
    pub parameter: Vec<(String, String)>,
    /// Create this hosted zone and name the members in it [default for dns: etcd.lab.test]
    #[arg(long)]
    pub domain: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Address {
    Eni,
    Eip,
    Dns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Template {
    /// A group for each berth
    Cluster,
    /// One group over three ready-made berths
    Pool,
}

#[derive(Clone, Debug, Parser)]
pub struct LabSpec {
    #[command(flatten)]
    pub cluster: ClusterSpec,
    #[command(flatten)]
    pub cloud: CloudSpec,
}

impl Default for LabSpec {
    fn default() -> Self {
        Self::parse_from(["berth-lab"])
    }
}

impl ClusterSpec {
    pub fn domain(&self) -> Option<&str> {
        self.domain.as_deref().or((self.address == Address::Dns).then_some(DEFAULT_DOMAIN))
    }

    /// Refuses settings that every agent would refuse, since an agent without a config cannot signal its failure.
    pub fn check(&self) -> Result<()> {
        let address = match (self.address, self.domain()) {
            (Address::Eip, _) => "kind = 'eip'".into(),
            (Address::Dns, domain) => format!("kind = 'dns'\ndomain = {:?}", domain.unwrap_or_default()),
            (Address::Eni, domain) => format!("domain = {:?}", domain.unwrap_or_default()),
        };
        let template =
            format!("cluster = 'lab'\nbucket = 'lab'\n[address]\nmanage_records = false\n{address}\n[volume]");
        berth_core::config::read(&[("the template", template), ("--set", self.agent_config()?)])?;
        Ok(())
    }

    /// The `--set` options as TOML.
    pub fn agent_config(&self) -> Result<String> {
        let mut root = toml::Table::new();
        for (key, value) in &self.set {
            let mut path: Vec<&str> = key.split('.').collect();
            let last = path.pop().unwrap_or_default();
            let mut table = &mut root;
            for part in path {
                let entry = table.entry(part).or_insert_with(|| toml::Table::new().into());
                table = entry.as_table_mut().with_context(|| format!("--set {key:?}: {part:?} has a value already"))?;
            }
            table.insert(last.into(), toml_value(value));
        }
        Ok(toml::to_string(&root)?)
    }
}

/// Numbers, booleans, lists, tables and quoted strings are read as TOML. The rest is text, `3.5` included.
fn toml_value(text: &str) -> toml::Value {
    match text.parse() {
        Ok(toml::Value::Float(_) | toml::Value::Datetime(_)) | Err(_) => text.into(),
        Ok(value) => value,
    }
}

fn assignment(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.trim().into())),
        _ => bail!("write it as KEY=VALUE"),
    }
}

fn members(text: &str) -> Result<u8> {
    text.parse().ok().filter(|count| [1, 3, 5, 7].contains(count)).context("a cluster has 1, 3, 5 or 7 members")
}

fn region(text: &str) -> Result<String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    ensure!(plain && text.ends_with(|last: char| last.is_ascii_digit()), "a region looks like us-east-1");
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(settings: &[&str]) -> Result<toml::Table> {
        let arguments = settings.iter().flat_map(|setting| ["--set", setting]);
        Ok(LabSpec::try_parse_from(std::iter::once("up").chain(arguments))?.cluster.agent_config()?.parse()?)
    }

    #[test]
    fn settings_become_typed_toml() {
        let found = config(&[
            "etcd.quota=16MiB",
            "etcd.version=3.5",
            "etcd.client_port=4001",
            "tls.enabled=false",
            r#"etcd.extra_flags=["--a=b"]"#,
            "prefix=a\"\nb = 1",
        ]);
        let wanted = toml::toml! {
            prefix = "a\"\nb = 1"
            etcd = { quota = "16MiB", version = "3.5", client_port = 4001, extra_flags = ["--a=b"] }
            tls = { enabled = false }
        };
        assert_eq!(found.unwrap(), wanted);
    }

    #[test]
    fn malformed_settings_are_refused() {
        for settings in [&["quota"][..], &["=1"], &["etcd=1", "etcd.quota=1"]] {
            assert!(config(settings).is_err(), "{settings:?}");
        }
    }
}
