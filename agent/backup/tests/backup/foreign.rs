//! Writes backups as kops and Gardener do. The commands' tests and the lab's scenarios include this file too.

#![allow(dead_code, reason = "each of those uses a part")]

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use etcd_client::{Client, EventType, WatchOptions};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// By name.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn write(folder: &Path, files: &Files) {
    for (name, bytes) in files {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), bytes).unwrap();
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A whole backup of that day, under a cluster's folder.
pub fn kops(cluster: &str, day: u8, snapshot: &[u8]) -> Files {
    let folder = format!("{cluster}2026-03-{day:02}T10:00:00Z-000001");
    let mark = json!({ "etcdVersion": "3.5.16", "timestamp": "1772359200", "clusterSpec": { "memberCount": 3 } });
    Files::from([
        (format!("{folder}/etcd.backup.gz"), gzip(snapshot)),
        (format!("{folder}/_etcd_backup.meta"), mark.to_string().into()),
        (format!("{cluster}control/etcd-cluster-spec"), b"{}".to_vec()),
    ])
}

/// Of a full snapshot, without a folder or a suffix.
pub fn full_name(revision: i64) -> String {
    format!("Full-00000000-{revision:08}-{}", 1_772_359_200 + revision)
}

pub fn delta_name(revisions: &RangeInclusive<i64>) -> String {
    format!("Incr-{:08}-{:08}-{}", revisions.start(), revisions.end(), 1_772_359_200 + revisions.end())
}

/// Those of the events that are of these revisions, uncompressed.
pub fn delta(events: &[Value], revisions: &RangeInclusive<i64>) -> Vec<u8> {
    let is_within = |event: &&Value| revisions.contains(&event["etcdEvent"]["kv"]["mod_revision"].as_i64().unwrap());
    with_checksum(Value::from_iter(events.iter().filter(is_within).cloned()).to_string().into())
}

pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Sha256::digest(&bytes));
    bytes
}

/// In the usual layout, with gzip.
pub fn gardener(snapshot: &[u8], revision: i64, events: &[Value], deltas: &[RangeInclusive<i64>]) -> Files {
    let deltas = deltas.iter().map(|revisions| (delta_name(revisions), delta(events, revisions)));
    let all = deltas.chain([(full_name(revision), snapshot.to_vec())]);
    all.map(|(name, bytes)| (format!("v2/{name}.gz"), gzip(&bytes))).collect()
}

/// The numbers are the create revision, the mod revision, the version and the lease. Go leaves out what is zero.
pub fn event(is_delete: bool, key: &[u8], value: &[u8], [created, modified, version, lease]: [i64; 4]) -> Value {
    let mut pair = json!({
        "key": BASE64_STANDARD.encode(key), "create_revision": created, "mod_revision": modified, "version": version,
        "value": BASE64_STANDARD.encode(value), "lease": lease,
    });
    pair.as_object_mut().unwrap().retain(|_, field| *field != 0 && *field != "");
    let event = if is_delete { json!({ "type": 1, "kv": pair }) } else { json!({ "kv": pair }) };
    json!({ "etcdEvent": event, "time": "2026-03-01T10:00:00.123456789Z" })
}

/// Revision N puts the key `secret-N`.
pub fn puts(revisions: RangeInclusive<i64>) -> Vec<Value> {
    revisions.map(|n| event(false, format!("secret-{n}").as_bytes(), b"secret", [n, n, 1, 0])).collect()
}

/// What etcd did in these revisions.
pub async fn watch(client: &mut Client, revisions: RangeInclusive<i64>) -> Result<Vec<Value>, etcd_client::Error> {
    let options = WatchOptions::new().with_all_keys().with_start_revision(*revisions.start());
    let (mut stream, mut events, mut last) = (client.watch("", Some(options)).await?, Vec::new(), 0);
    while last < *revisions.end() {
        for seen in stream.message().await?.unwrap().events() {
            let (pair, is_delete) = (seen.kv().unwrap(), seen.event_type() == EventType::Delete);
            last = pair.mod_revision();
            let numbers = [pair.create_revision(), last, pair.version(), pair.lease()];
            events.push(event(is_delete, pair.key(), pair.value(), numbers));
        }
    }
    Ok(events)
}
