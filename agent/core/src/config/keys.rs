//! Every key, and how its value is read.
//!
//! To add one: a field with its default in `types.rs`, a line here, and a row in docs/configuration.md. A rule that
//! involves a second key goes in `rules.rs`.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::{GIB, MIB, TIB};

use super::value::{Parsed, Value};
use super::volume_type::VOLUME_TYPES;
use super::{AddressKind, Config, Filesystem, ManagedRecords, Secret, VolumeConfig, names};
use crate::etcd::{EtcdVersion, ExtraFlag, Support};

const YEAR: Duration = Duration::from_hours(365 * 24);

const PORT: RangeInclusive<u16> = 1024..=u16::MAX; // etcd runs unprivileged.
/// Wide, since tests shorten timers. The ends only rule out a busy loop and an overflow.
const TIMER: RangeInclusive<Duration> = Duration::from_millis(10)..=YEAR;
const GRACE: RangeInclusive<Duration> = Duration::ZERO..=YEAR;
/// etcd's own limit on the election timeout.
const RAFT_TIMER: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(50);
/// A hook's heartbeat timeout is at most two hours.
const HOOK_HEARTBEAT: RangeInclusive<Duration> = *TIMER.start()..=Duration::from_hours(1);
const LIFETIME: RangeInclusive<Duration> = Duration::from_secs(10)..=YEAR.saturating_mul(100);
/// Each segment is a request to S3 that is paid for.
const SEGMENT_INTERVAL: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_hours(1);
const BACKUP_TIMER: RangeInclusive<Duration> = Duration::from_secs(1)..=YEAR;
const KEPT: RangeInclusive<u32> = 0..=10_000;
/// The templates' alarms take a minute without data for silence.
const PUBLISH_INTERVAL: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_mins(1);
const HISTORY: RangeInclusive<Duration> = Duration::from_hours(1)..=YEAR.saturating_mul(100);

pub(super) struct Key {
    /// `table.name`, or a bare name at the top of the file.
    pub path: &'static str,
    pub set: fn(&mut Config, Value) -> Parsed<()>,
}

impl Key {
    /// Empty at the top of the file.
    pub fn table(&self) -> &'static str {
        self.path.rsplit_once('.').map_or("", |(table, _)| table)
    }

    pub fn name(&self) -> &'static str {
        self.path.rsplit_once('.').map_or(self.path, |(_, name)| name)
    }
}

macro_rules! keys {
    (|$config:ident, $value:ident| $($path:literal => $field:expr, $read:expr;)*) => {
        &[$(Key {
            path: $path,
            set: |$config, $value| {
                $field = $read?;
                Ok(())
            },
        }),*]
    };
}

pub(super) const KEYS: &[Key] = keys! { |c, v|
    "cluster" => c.cluster, v.text_as(str::parse);
    "bucket" => c.bucket, v.text_as(names::parse_bucket);
    "prefix" => c.prefix, v.text_as(names::parse_prefix);

    "address.kind" => c.address.kind, v.one_of(&AddressKind::ALL, AddressKind::as_str);
    "address.domain" => c.address.domain, v.optional_text(names::domain);
    "address.hosted_zone_id" => c.address.hosted_zone_id, v.optional_text(names::hosted_zone_id);
    "address.manage_records" => c.address.manage_records, managed_records(v);
    "address.record_ttl" => c.address.record_ttl, record_ttl(v);
    "address.service_name" => c.address.service_name, v.optional_text(names::domain);

    "volume.size" => volume(c).size, v.size(GIB / 2..=64 * TIB).map(|bytes| bytes.next_multiple_of(GIB));
    "volume.type" => volume(c).volume_type, volume_type(v);
    "volume.iops" => volume(c).iops, v.optional(|v| v.number(1..=u32::MAX));
    "volume.throughput" => volume(c).throughput, v.optional(|v| v.number(1..=u32::MAX));
    "volume.encrypted" => volume(c).encrypted, v.switch();
    "volume.kms_key" => volume(c).kms_key, v.optional_text(names::identifier);
    "volume.tags" => volume(c).tags, v.tags(&volume(c).tags);

    "disk.filesystem" => c.disk.filesystem, v.one_of(&Filesystem::ALL, Filesystem::as_str);
    "disk.probe_interval" => c.disk.probe_interval, v.duration(TIMER);
    "disk.probe_deadline" => c.disk.probe_deadline, v.duration(TIMER);
    "disk.attach_deadline" => c.disk.attach_deadline, v.duration(TIMER);
    "disk.keep_aside" => c.disk.keep_aside, v.duration(Duration::ZERO..=*HISTORY.end());
    "disk.max_size" => c.disk.max_size, v.optional(|v| v.size(GIB..=64 * TIB));

    "etcd.version" => c.etcd.version, v.optional(etcd_version);
    "etcd.sha256" => c.etcd.sha256, v.optional_text(str::parse);
    "etcd.url" => c.etcd.url, v.optional(secret_url);
    "etcd.bin_dir" => c.etcd.bin_dir, v.path();
    "etcd.client_port" => c.etcd.client_port, v.number(PORT);
    "etcd.peer_port" => c.etcd.peer_port, v.number(PORT);
    "etcd.metrics_port" => c.etcd.metrics_port, v.number(PORT);
    "etcd.quota" => c.etcd.quota, v.size(MIB..=TIB);
    "etcd.heartbeat_interval" => c.etcd.heartbeat_interval, v.duration(RAFT_TIMER);
    "etcd.election_timeout" => c.etcd.election_timeout, v.duration(RAFT_TIMER);
    "etcd.start_timeout" => c.etcd.start_timeout, v.duration(TIMER);
    "etcd.extra_flags" => c.etcd.extra_flags, v.list(extra_flag);

    "tls.enabled" => c.tls.enabled, v.switch();
    "tls.leaf_lifetime" => c.tls.leaf_lifetime, v.duration(LIFETIME);
    "tls.ca_lifetime" => c.tls.ca_lifetime, v.duration(LIFETIME);
    "tls.client_lifetime" => c.tls.client_lifetime, v.duration(LIFETIME);
    "tls.signing_interval" => c.tls.signing_interval, v.duration(TIMER);
    "tls.extra_names" => c.tls.extra_names, v.list(|v| v.text_as(names::certificate_name));
    "tls.peer_ca_cert" => c.tls.peer_ca_cert, v.path();
    "tls.peer_ca_key" => c.tls.peer_ca_key, v.path();
    "tls.client_ca_cert" => c.tls.client_ca_cert, v.path();
    "tls.client_ca_key" => c.tls.client_ca_key, v.path();
    "tls.peer_cert" => c.tls.peer_cert, v.path();
    "tls.peer_key" => c.tls.peer_key, v.path();
    "tls.server_cert" => c.tls.server_cert, v.path();
    "tls.server_key" => c.tls.server_key, v.path();
    "tls.agent_cert" => c.tls.agent_cert, v.path();
    "tls.agent_key" => c.tls.agent_key, v.path();

    "signal.stack" => c.signal.stack, v.optional_text(names::identifier);
    "signal.group" => c.signal.group, v.optional_text(names::logical_id);
    "signal.wait_condition" => c.signal.wait_condition, v.optional_text(names::logical_id);
    "signal.handle_url" => c.signal.handle_url, v.optional(secret_url);
    "signal.failure_after" => c.signal.failure_after, v.duration(TIMER);

    "lifecycle.termination_hook" => c.lifecycle.termination_hook, v.text_as(names::hook);
    "lifecycle.launch_hook" => c.lifecycle.launch_hook, v.optional_text(names::hook);
    "lifecycle.heartbeat_interval" => c.lifecycle.heartbeat_interval, v.duration(HOOK_HEARTBEAT);
    "lifecycle.successor_grace" => c.lifecycle.successor_grace, v.duration(GRACE);

    "healing.fencing" => c.healing.fencing, v.switch();
    "healing.fence_after" => c.healing.fence_after, v.duration(TIMER);
    "healing.fence_interval" => c.healing.fence_interval, v.duration(GRACE);
    "healing.learner_timeout" => c.healing.learner_timeout, v.duration(TIMER);
    "healing.size_steady_for" => c.healing.size_steady_for, v.duration(GRACE);
    "healing.hash_check_interval" => c.healing.hash_check_interval, v.duration(TIMER);
    "healing.evacuate_after" => c.healing.evacuate_after, v.optional(|v| v.duration(TIMER));
    "healing.report_interval" => c.healing.report_interval, v.duration(TIMER);

    "backup.enabled" => c.backup.enabled, v.switch();
    "backup.segment_interval" => c.backup.segment_interval, v.duration(SEGMENT_INTERVAL);
    "backup.snapshot_interval" => c.backup.snapshot_interval, v.duration(BACKUP_TIMER);
    "backup.upkeep_interval" => c.backup.upkeep_interval, v.duration(BACKUP_TIMER);
    "backup.window" => c.backup.window, v.duration(BACKUP_TIMER);
    "backup.keep_hourly" => c.backup.keep_hourly, v.number(KEPT);
    "backup.keep_daily" => c.backup.keep_daily, v.number(KEPT);
    "backup.keep_weekly" => c.backup.keep_weekly, v.number(KEPT);
    "backup.kms_key" => c.backup.kms_key, v.optional_text(names::key_arn);
    "backup.copy_bucket" => c.backup.copy_bucket, v.optional_text(names::parse_bucket);
    "backup.copy_region" => c.backup.copy_region, v.optional_text(names::region);
    "backup.copy_prefix" => c.backup.copy_prefix, v.text_as(names::parse_prefix);
    "backup.copy_kms_key" => c.backup.copy_kms_key, v.optional_text(names::key_arn);
    "backup.proof_interval" => c.backup.proof_interval, v.duration(BACKUP_TIMER);
    "backup.proof_memory" => c.backup.proof_memory, v.size(16 * MIB..=TIB);

    "recovery.automatic" => c.recovery.automatic, v.switch();

    "upgrade.soak" => c.upgrade.soak, v.duration(GRACE);

    "maintenance.window" => c.maintenance.window, v.optional_text(str::parse);
    "maintenance.hold_scale_in" => c.maintenance.hold_scale_in, v.switch();
    "maintenance.trial" => c.maintenance.trial, v.duration(GRACE);
    "maintenance.restart_timeout" => c.maintenance.restart_timeout, v.duration(TIMER);
    "maintenance.defrag_percent" => c.maintenance.defrag_percent, v.optional(|v| v.number(1..=99));
    "maintenance.defrag_min_gain" => c.maintenance.defrag_min_gain, v.size(MIB..=TIB);
    "maintenance.defrag_pause" => c.maintenance.defrag_pause, v.duration(GRACE);

    "metrics.port" => c.metrics.port, port_or_off(v);
    "metrics.cloudwatch" => c.metrics.cloudwatch, v.switch();
    "metrics.cloudwatch_interval" => c.metrics.cloudwatch_interval, v.duration(PUBLISH_INTERVAL);

    "events.keep" => c.events.keep, v.duration(HISTORY);
};

/// The tables' names, each once.
pub(super) fn tables() -> impl Iterator<Item = &'static str> {
    KEYS.chunk_by(|a, b| a.table() == b.table()).map(|keys| keys[0].table()).filter(|table| !table.is_empty())
}

pub(super) fn volume(config: &mut Config) -> &mut VolumeConfig {
    config.volume.get_or_insert_default()
}

fn volume_type(value: Value) -> Parsed<String> {
    value.one_of(&VOLUME_TYPES.each_ref(), |kind| kind.name).map(|kind| kind.name.to_owned())
}

fn managed_records(value: Value) -> Parsed<ManagedRecords> {
    match (value.switch(), value.text()) {
        (Ok(true), _) => Ok(ManagedRecords::All),
        (Ok(false), _) => Ok(ManagedRecords::None),
        (_, Ok("service")) => Ok(ManagedRecords::Service),
        _ => Err(value.mismatch("true, false or \"service\"")),
    }
}

fn port_or_off(value: Value) -> Parsed<Option<u16>> {
    if value.number(0..=0u16).is_ok() || value.switch() == Ok(false) {
        return Ok(None);
    }
    value.optional(|port| port.number(PORT)).map_err(|why| format!("{why}; 0 turns the port off"))
}

fn record_ttl(value: Value) -> Parsed<Duration> {
    let ttl = value.duration(Duration::ZERO..=Duration::from_hours(24))?;
    if ttl.subsec_nanos() == 0 { Ok(ttl) } else { Err("a TTL is a whole number of seconds".to_owned()) }
}

fn etcd_version(value: Value) -> Parsed<EtcdVersion> {
    let version: EtcdVersion = value.text_as(str::parse)?;
    match version.support() {
        Support::Refused(reason) => Err(reason),
        Support::Fine | Support::Warned(_) => Ok(version),
    }
}

fn extra_flag(value: Value) -> Parsed<String> {
    let flag = value.text()?;
    ExtraFlag::parse(flag).map(|_| flag.to_owned()).map_err(|error| error.to_string())
}

/// Not through `text_as`, which repeats what it refuses.
fn secret_url(value: Value) -> Parsed<Secret> {
    Ok(Secret::new(names::url(value.text()?)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::read;

    /// Read at run time, because the page is no part of the packaged crate.
    fn reference() -> String {
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md")).unwrap()
    }

    /// The key and the default of each row in the page's tables of keys.
    fn documented() -> Vec<(String, String)> {
        let page = reference();
        let tables = page.split("\n\n").filter(|block| block.starts_with("| Key | Default |"));
        let rows = tables.flat_map(|table| table.lines().skip(2)).map(|row| row.split('|').collect::<Vec<_>>());
        rows.map(|cells| (cells[1].trim().trim_matches('`').to_owned(), cells[2].trim().to_owned())).collect()
    }

    #[test]
    fn the_reference_lists_every_key_and_no_other() {
        let documented: Vec<_> = documented().into_iter().map(|(key, _)| key).collect();
        assert_eq!(documented, KEYS.iter().map(|key| key.path).collect::<Vec<_>>());
    }

    #[test]
    fn the_reference_gives_the_real_defaults() {
        let lines = documented().into_iter().map(|(key, default)| match default.as_str() {
            "required" => format!("{key} = 'prod'\n"),
            "none" => format!("{key} = ''\n"),
            value => format!("{key} = {}\n", value.trim_matches('`')),
        });
        let expected = Config { volume: Some(VolumeConfig::default()), ..Config::new("prod".parse().unwrap(), "prod") };
        assert_eq!(read(&[("defaults", lines.collect::<String>())]), Ok(expected));
    }

    #[test]
    fn the_examples_in_the_reference_are_valid() {
        let page = reference();
        let examples: Vec<_> = page.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        assert!(examples.len() >= 2);
        for example in &examples {
            read(&[("least", examples[0]), ("example", example)]).unwrap();
        }
    }

    #[test]
    fn each_key_sets_the_field_of_its_name() {
        let samples =
            ["'x1'", "'/x1'", "'Z1'", "'17s'", "'3GiB'", "4000", "false", "'xfs'", "'dns'", "'io2'", "'3.7.1'"];
        let digest = format!("'{}'", "a".repeat(64));
        let (region, kms) = ("'eu-west-1'", "'arn:aws:kms:eu-west-1:123456789012:key/1'");
        let more = ["'my-bucket'", &digest, "'https://a'", "['--a']", "['a']", "{ a = 'b' }", "true", region, kms];
        let more = [&more[..], &["'1:00-2:00 UTC'", "50", "'3h'"]].concat();
        let before = Config { volume: Some(VolumeConfig::default()), ..Config::new("a".parse().unwrap(), "") };
        let shown_before = format!("{before:?}");
        for key in KEYS {
            let mut after = before.clone();
            let mut values = samples.iter().chain(&more).map(|text| toml::de::DeValue::parse(text).unwrap());
            let is_set = values.any(|value| (key.set)(&mut after, Value(value.get_ref())).is_ok() && after != before);
            assert!(is_set, "{}", key.path);
            let shown = format!("{after:?}");
            let (changed, _) = shown.split(", ").zip(shown_before.split(", ")).find(|(new, old)| new != old).unwrap();
            assert!(changed.contains(&format!("{}:", key.name())), "{} set {changed}", key.path);
        }
    }
}
