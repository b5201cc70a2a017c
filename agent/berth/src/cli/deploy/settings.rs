//! The agent's config, on its way into the parameter `AgentConfig`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::{self, AddressKind, Config};
use berth_core::etcd::EtcdVersion;
use toml::{Table, Value};

use super::parameters::*;
use super::template::Layout;
use crate::aws::Pairs;
use crate::config_file::read_small_file;

/// Keys that the stack must know too, to build resources and policies from. They become its parameters.
const LIFTED: [(&str, &str); 13] = [
    ("cluster", CLUSTER),
    ("bucket", BUCKET),
    ("prefix", PREFIX),
    ("address.kind", ADDRESS),
    ("address.domain", DOMAIN),
    ("address.hosted_zone_id", HOSTED_ZONE),
    ("address.service_name", SERVICE_NAME),
    ("volume.kms_key", VOLUME_KEY),
    ("backup.kms_key", "BackupKmsKeyArn"),
    ("backup.copy_bucket", "BackupCopyBucket"),
    ("backup.copy_region", "BackupCopyRegion"),
    ("backup.copy_prefix", "BackupCopyPrefix"),
    ("backup.copy_kms_key", "BackupCopyKmsKeyArn"),
];
/// What the templates' security groups open.
const OPEN_PORTS: RangeInclusive<u16> = 2379..=2381;
const THE_STACKS: [&str; 4] = ["signal.stack", "signal.group", "signal.wait_condition", "signal.handle_url"];

#[derive(Clone)]
pub struct Settings {
    /// Its name and text, so that a problem is told with its line.
    source: (String, String),
    pub lifted: Pairs,
    /// The other keys, by their dotted names.
    pub(super) rest: BTreeMap<String, Value>,
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = read_small_file(path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = String::from_utf8(bytes).with_context(|| format!("{} is not UTF-8", path.display()))?;
        Self::parse(&path.display().to_string(), &text)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let Ok(table) = text.trim_start_matches('\u{feff}').parse() else {
            // The agent's reader words this better, and repeats no secret.
            config::read(&[(name, text)])?;
            bail!("{name} is not TOML");
        };
        let mut rest = flatten(table);
        let lift = |(key, parameter): &(&str, &str)| {
            let text = rest.get(*key)?.as_str()?.to_owned();
            rest.remove(*key).map(|_| ((*parameter).to_owned(), text))
        };
        let lifted = LIFTED.iter().filter_map(lift).collect();
        Ok(Self { source: (name.to_owned(), text.to_owned()), lifted, rest })
    }

    pub(super) fn of_keys(name: &str, keys: &BTreeMap<String, Value>) -> Result<Self> {
        Self::parse(name, &nest(keys.iter().map(|(key, value)| (key.as_str(), value.clone())))?)
    }

    /// The parameter that the stack keeps this key in, if that is not `AgentConfig`.
    pub(super) fn parameter_for(key: &str) -> Option<&'static str> {
        LIFTED.iter().find(|(lifted, _)| *lifted == key).map(|(_, name)| *name)
    }

    pub fn etcd_version(&self) -> Option<EtcdVersion> {
        self.text_of("etcd.version")?.parse().ok()
    }

    /// What agents will wish for. The config outranks the parameter.
    pub(super) fn etcd_wish(&self, parameters: &Parameters) -> Option<EtcdVersion> {
        self.etcd_version().or_else(|| parameters.get(ETCD_VERSION).parse().ok())
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.rest.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    /// The keys that differ from those of `old`. Their values are not for showing, since some are secrets.
    pub fn changed_keys<'a>(&'a self, old: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.rest.keys().chain(old.rest.keys());
        keys.filter(|key| self.rest.get(*key) != old.rest.get(*key)).map(String::as_str).collect()
    }

    /// Without comments, which would count against CloudFormation's limit and replace instances when they change.
    pub fn to_parameter(&self) -> Result<String> {
        if let Some(key) = THE_STACKS.iter().find(|key| self.rest.contains_key(**key)) {
            bail!("{} sets {key}, which the stack sets for each member; remove it", self.source.0);
        }
        nest(self.rest.iter().map(|(key, value)| (key.as_str(), value.clone())))
    }

    /// Reads it as an agent would, over what the template writes.
    pub(super) fn check(&self, parameters: &Parameters) -> Result<Config> {
        let of_stack = LIFTED.into_iter().chain([("etcd.version", ETCD_VERSION), ("etcd.sha256", ETCD_DIGEST)]);
        let mut base: Vec<(&str, Value)> =
            of_stack.filter_map(|(key, name)| Some((key, parameters.given(name)?.into()))).collect();
        let manage_records = match parameters.given(HOSTED_ZONE) {
            Some(_) if parameters.address() == AddressKind::Dns => true.into(),
            Some(_) if parameters.given(SERVICE_NAME).is_some() => "service".into(),
            _ => false.into(),
        };
        base.push(("address.manage_records", manage_records));
        let has_alarms = parameters.get(CLOUDWATCH) == "true";
        base.push(("metrics.cloudwatch", has_alarms.into()));
        if parameters.layout() == Layout::Cluster {
            base.push(("volume.size", format!("{}GiB", parameters.get(VOLUME_SIZE)).into()));
        }
        let config = config::read(&[("the stack's parameters".to_owned(), nest(base)?), self.source.clone()])?;

        let (name, staged) = (&self.source.0, parameters.get(ETCD_VERSION));
        ensure!(
            OPEN_PORTS.contains(&config.etcd.client_port) && OPEN_PORTS.contains(&config.etcd.peer_port),
            "{name} moves etcd to ports that the stack's security groups do not open; leave the ports as they are"
        );
        // Off, the stack's alarms would fire. On, the role would lack the right, unless a policy of the user's has it.
        let publishes = config.metrics.cloudwatch;
        ensure!(
            publishes == has_alarms || (publishes && parameters.given("ExtraPolicyArns").is_some()),
            "{name} sets metrics.cloudwatch, which goes with the stack's alarms and role; use --parameter \
             {CLOUDWATCH}={publishes}"
        );
        if let Some(wanted) = self.text_of("etcd.version").and(config.etcd.version)
            && parameters.given(ETCD_DIGEST).is_some()
            && self.text_of("etcd.sha256").is_none()
        {
            ensure!(
                wanted.to_string() == staged,
                "{name} asks for etcd {wanted}, and the stack would have {staged}; drop one, as by --unset etcd.version"
            );
        }
        Ok(config)
    }
}

/// The config has one level of tables. An empty one is kept, since `[volume]` has a meaning.
fn flatten(table: Table) -> BTreeMap<String, Value> {
    let entries = table.into_iter().flat_map(|(name, value)| match value {
        Value::Table(inner) if !inner.is_empty() => {
            inner.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)).collect()
        }
        value => vec![(name, value)],
    });
    entries.collect()
}

fn nest<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Result<String> {
    let mut root = Table::new();
    for (name, value) in entries {
        let (table, key) = match name.split_once('.') {
            Some((section, key)) => (root.entry(section).or_insert_with(|| Table::new().into()).as_table_mut(), key),
            None => (Some(&mut root), name),
        };
        table.with_context(|| format!("the config has no key {name}"))?.insert(key.to_owned(), value);
    }
    Ok(toml::to_string(&root)?)
}
