//! Values that are possible alone and impossible together.

use std::collections::BTreeSet;

use super::units::{format_duration, format_size};
use super::volume_type::{Iops, VOLUME_TYPES};
use super::{AddressKind, Config, VolumeConfig};
use crate::model::BerthName;

/// etcd exits below this ratio of election timeout to heartbeat.
const HEARTBEATS_PER_ELECTION_MIN: u32 = 5;
/// A gp3 volume gives a quarter of a MiB/s for each of its IOPS.
const IOPS_PER_MIB: u32 = 4;

pub(super) struct Conflict {
    /// The keys involved. The first that a file has set takes the blame.
    pub keys: Vec<&'static str>,
    pub message: String,
}

struct Rules<'a> {
    config: &'a Config,
    conflicts: Vec<Conflict>,
}

/// `given` holds the keys that some file has set.
pub(super) fn conflicts(config: &Config, given: &BTreeSet<&str>) -> Vec<Conflict> {
    let mut rules = Rules { config, conflicts: Vec::new() };
    rules.address();
    rules.service_name();
    if let Some(volume) = &config.volume {
        rules.volume(volume);
        // The default quota is a ceiling that a small test cluster never nears.
        if given.contains("etcd.quota") && config.etcd.quota > volume.size {
            let message = format!("the quota does not fit on a volume of {}", format_size(volume.size));
            rules.refuse(&["etcd.quota", "volume.size"], message + "; lower it, or raise `volume.size`");
        }
    }
    rules.etcd_source();
    rules.ports();
    rules.timers();
    rules.tls();
    rules.cloud_formation();
    rules.backup_copy();
    rules.conflicts
}

impl Rules<'_> {
    fn refuse(&mut self, keys: &[&'static str], message: impl Into<String>) {
        self.conflicts.push(Conflict { keys: keys.to_vec(), message: message.into() });
    }

    fn address(&mut self) {
        let address = &self.config.address;
        match (address.kind, &address.domain, &address.hosted_zone_id) {
            (AddressKind::Dns, None, _) => {
                self.refuse(&["address.kind", "address.domain"], "the kind \"dns\" needs `address.domain`");
            }
            (AddressKind::Eip, Some(_), _) => self.refuse(
                &["address.domain", "address.kind"],
                "the kind \"eip\" advertises the public EC2 host name; remove the domain, or use \"eni\" or \"dns\"",
            ),
            (_, Some(_), None) if address.manages_berth_names() => self.refuse(
                &["address.domain", "address.hosted_zone_id", "address.manage_records"],
                "a domain needs `address.hosted_zone_id`, or `manage_records = false` if you keep the records yourself",
            ),
            (_, None, Some(_)) if address.service_name.is_none() => self.refuse(
                &["address.hosted_zone_id", "address.domain"],
                "a hosted zone needs `address.domain` or `address.service_name`",
            ),
            _ => {}
        }
    }

    fn service_name(&mut self) {
        let address = &self.config.address;
        if address.managed_service_name().is_some() && address.hosted_zone_id.is_none() {
            self.refuse(
                &["address.service_name", "address.hosted_zone_id", "address.manage_records"],
                "this name needs `address.hosted_zone_id`, or `manage_records = false` if you keep its record yourself",
            );
        }
        if let Some((label, rest)) = address.service_name.as_ref().and_then(|name| name.split_once('.'))
            && address.domain.as_deref() == Some(rest)
            && label.parse::<BerthName>().is_ok()
        {
            self.refuse(&["address.service_name", "address.domain"], format!("that is {label}'s name; choose another"));
        }
    }

    fn volume(&mut self, volume: &VolumeConfig) {
        if volume.kms_key.is_some() && !volume.encrypted {
            self.refuse(&["volume.kms_key", "volume.encrypted"], "a KMS key needs `encrypted = true`");
        }
        let Some(kind) = VOLUME_TYPES.iter().find(|kind| kind.name == volume.volume_type) else { return };
        let name = kind.name;
        if !kind.size_gib.contains(&volume.size_gib()) {
            let (least, most) = (kind.size_gib.start(), kind.size_gib.end());
            self.refuse(
                &["volume.size", "volume.type"],
                format!("the type {name} takes a size of {least} to {most}GiB"),
            );
        }
        if let Some(fault) = iops_fault(kind.iops.as_ref(), volume) {
            self.refuse(&["volume.iops", "volume.type", "volume.size"], format!("the type {name} {fault}"));
        }
        let iops = volume.iops.or(kind.iops.as_ref().and_then(|iops| iops.baseline)).unwrap_or_default();
        let fault = match (volume.throughput, &kind.throughput) {
            (Some(_), None) => "has no throughput to set; remove it, or use gp3".to_owned(),
            (Some(wanted), Some(range)) if !range.contains(&wanted) => {
                format!("takes a throughput of {} to {} MiB/s", range.start(), range.end())
            }
            (Some(wanted), Some(_)) if wanted * IOPS_PER_MIB > iops => {
                format!("needs `iops` of at least {} for {wanted} MiB/s", wanted * IOPS_PER_MIB)
            }
            _ => return,
        };
        self.refuse(&["volume.throughput", "volume.type", "volume.iops"], format!("the type {name} {fault}"));
    }

    fn etcd_source(&mut self) {
        let etcd = &self.config.etcd;
        if etcd.sha256.is_none() {
            if etcd.url.is_some() {
                self.refuse(&["etcd.url", "etcd.sha256"], "a download needs `etcd.sha256`, the archive's checksum");
            }
        } else if etcd.version.is_none() {
            self.refuse(&["etcd.sha256", "etcd.version"], "an archive needs `etcd.version`, the release that it holds");
        } else if etcd.bin_dir.is_some() {
            let message = "has no effect while `etcd.sha256` names an archive to fetch; remove one of the two";
            self.refuse(&["etcd.bin_dir", "etcd.sha256"], message);
        }
    }

    fn ports(&mut self) {
        let agents = self.config.metrics.port.map(|port| ("metrics.port", port));
        let ports: Vec<_> = self.config.etcd.ports().into_iter().chain(agents).collect();
        for (index, &(key, port)) in ports.iter().enumerate() {
            if let Some((other, _)) = ports[..index].iter().find(|(_, other)| *other == port) {
                self.refuse(&[key, other], format!("`{other}` and `{key}` are both {port}; each needs its own port"));
            }
        }
    }

    fn timers(&mut self) {
        let Config { etcd, healing, tls, .. } = self.config;
        if etcd.election_timeout < etcd.heartbeat_interval * HEARTBEATS_PER_ELECTION_MIN {
            let [election, heartbeat] = [etcd.election_timeout, etcd.heartbeat_interval].map(format_duration);
            self.refuse(
                &["etcd.election_timeout", "etcd.heartbeat_interval"],
                format!(
                    "`election_timeout` ({election}) must be at least {HEARTBEATS_PER_ELECTION_MIN} times \
                     `heartbeat_interval` ({heartbeat})"
                ),
            );
        }
        if healing.fencing && healing.fence_after <= healing.report_interval {
            let [fence, report] = [healing.fence_after, healing.report_interval].map(format_duration);
            self.refuse(
                &["healing.fence_after", "healing.report_interval", "healing.fencing"],
                format!(
                    "`fence_after` ({fence}) must be longer than `report_interval` ({report}), or a holder looks \
                     silent between two reports"
                ),
            );
        }
        if tls.leaf_lifetime > tls.ca_lifetime {
            let [leaf, ca] = [tls.leaf_lifetime, tls.ca_lifetime].map(format_duration);
            let message = format!("`leaf_lifetime` ({leaf}) cannot be longer than `ca_lifetime` ({ca})");
            self.refuse(&["tls.leaf_lifetime", "tls.ca_lifetime"], message);
        }
    }

    fn tls(&mut self) {
        let tls = &self.config.tls;
        let ca_certs = [("tls.peer_ca_cert", &tls.peer_ca_cert), ("tls.client_ca_cert", &tls.client_ca_cert)];
        let ca_keys = [("tls.peer_ca_key", &tls.peer_ca_key), ("tls.client_ca_key", &tls.client_ca_key)];
        let ready = [
            ("tls.peer_cert", &tls.peer_cert),
            ("tls.peer_key", &tls.peer_key),
            ("tls.server_cert", &tls.server_cert),
            ("tls.server_key", &tls.server_key),
            ("tls.agent_cert", &tls.agent_cert),
            ("tls.agent_key", &tls.agent_key),
        ];
        let ((ready_set, ready_unset), (ca_certs_set, ca_certs_unset)) = (split(&ready), split(&ca_certs));
        let (ca_keys_set, ca_keys_unset) = split(&ca_keys);
        let mut for_issuing = ca_keys_set.clone();
        for_issuing.extend((!tls.extra_names.is_empty()).then_some("tls.extra_names"));

        if !tls.enabled {
            for key in [ready_set, ca_certs_set, for_issuing].concat() {
                self.refuse(&[key, "tls.enabled"], "has no effect while `tls.enabled` is false; remove one of the two");
            }
        } else if !ready_set.is_empty() {
            self.all_or_none("ready certificates", ready_set, [ready_unset, ca_certs_unset].concat());
            for key in for_issuing {
                self.refuse(&[key], "has no effect with ready certificates, since the agent issues none; remove it");
            }
        } else {
            let (given, missing) = ([ca_certs_set, ca_keys_set].concat(), [ca_certs_unset, ca_keys_unset].concat());
            self.all_or_none("your own CAs", given, missing);
        }
    }

    fn all_or_none(&mut self, what: &str, given: Vec<&'static str>, missing: Vec<&'static str>) {
        if !given.is_empty() && !missing.is_empty() {
            let message = format!("{what} also need `{}`", missing.join("`, `"));
            self.refuse(&[given, missing].concat(), message);
        }
    }

    fn backup_copy(&mut self) {
        let Config { backup, bucket, .. } = self.config;
        let Some(copy) = &backup.copy_bucket else {
            let settings = [("backup.copy_region", &backup.copy_region), ("backup.copy_kms_key", &backup.copy_kms_key)];
            let prefix = (!backup.copy_prefix.is_empty()).then_some("backup.copy_prefix");
            for key in split(&settings).0.into_iter().chain(prefix) {
                self.refuse(&[key, "backup.copy_bucket"], "has no effect without `backup.copy_bucket`");
            }
            return;
        };
        if copy == bucket {
            self.refuse(&["backup.copy_bucket", "bucket"], "the copy needs another bucket than the cluster's own");
        }
        let home = backup.copy_kms_key.as_ref().and_then(|arn| arn.split(':').nth(3));
        if let Some((home, region)) = home.zip(backup.copy_region.as_deref()).filter(|(home, region)| home != region) {
            let message =
                format!("the key is in {home} and the bucket in {region}; S3 uses keys of its own region only");
            self.refuse(&["backup.copy_kms_key", "backup.copy_region"], message);
        }
    }

    fn cloud_formation(&mut self) {
        let Config { signal, lifecycle, .. } = self.config;
        if signal.stack.is_none() {
            for key in split(&[("signal.group", &signal.group), ("signal.wait_condition", &signal.wait_condition)]).0 {
                self.refuse(&[key, "signal.stack"], "a signal to a resource needs `signal.stack`");
            }
        }
        if lifecycle.launch_hook.as_ref() == Some(&lifecycle.termination_hook) {
            let keys = ["lifecycle.launch_hook", "lifecycle.termination_hook"];
            self.refuse(&keys, "the launch hook and the termination hook need different names");
        }
    }
}

fn iops_fault(limits: Option<&Iops>, volume: &VolumeConfig) -> Option<String> {
    match (limits, volume.iops) {
        (None, Some(_)) => Some("has no IOPS to set; remove `iops`, or use gp3, io1 or io2".to_owned()),
        (Some(Iops { baseline: None, .. }), None) => Some("needs `iops`".to_owned()),
        (Some(Iops { range, per_gib_max, baseline }), Some(wanted)) => {
            let by_size = (volume.size_gib() * per_gib_max).max(baseline.unwrap_or_default().into());
            let (least, most) = (u64::from(*range.start()), by_size.min((*range.end()).into()));
            let size = format_size(volume.size);
            (!(least..=most).contains(&wanted.into())).then(|| format!("takes {least} to {most} IOPS at {size}"))
        }
        (_, None) => None,
    }
}

/// The keys that have a value, and those that have none.
fn split<T>(keys: &[(&'static str, &Option<T>)]) -> (Vec<&'static str>, Vec<&'static str>) {
    let having = |set: bool| keys.iter().filter(|(_, value)| value.is_some() == set).map(|(key, _)| *key).collect();
    (having(true), having(false))
}
