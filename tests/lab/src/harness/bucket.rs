//! The cluster's record and backups, behind the agents' backs. No fault stands in the way.

use std::collections::BTreeMap;

use anyhow::Context;
use berth_backup::Catalog;
use serde_json::Value;

use super::{CLUSTER, Lab, Order, Request, must};

impl Lab {
    /// The objects of any bucket whose keys start with `prefix`.
    #[track_caller]
    pub fn objects(&self, bucket: &str, prefix: &str) -> BTreeMap<String, Vec<u8>> {
        let order = Order::GetObjects { bucket: bucket.into(), prefix: prefix.into() };
        let objects: BTreeMap<String, String> = self.ask(Request::Cloud(order));
        must(objects.into_iter().map(|(key, bytes)| Ok((key, hex::decode(bytes)?))).collect())
    }

    #[track_caller]
    pub fn put_object(&self, key: &str, bytes: &[u8]) {
        self.order(Order::PutBytes(key.into(), hex::encode(bytes)));
    }

    #[track_caller]
    pub fn delete_object(&self, key: &str) {
        self.order(Order::PutObject(key.into(), None));
    }

    #[track_caller]
    pub fn record(&self) -> Value {
        let text = must(self.object(&format!("{CLUSTER}/record.json")).context("there is no record"));
        must(serde_json::from_str(&text).context("reading the record"))
    }

    /// What the names of the backups tell. Its sizes mean nothing.
    #[track_caller]
    pub fn catalog(&self) -> Catalog {
        let folder = format!("{CLUSTER}/backups/");
        Catalog::new(self.object_keys().iter().filter_map(|key| Some((key.strip_prefix(&folder)?, 1))))
    }
}
