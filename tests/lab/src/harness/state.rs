//! All that etcd holds at one revision.

use std::collections::BTreeMap;
use std::time::Duration;

use etcd_client::{GetOptions, KeyValue};

use super::{BerthStatus, Lab, poll};

const READ_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct State {
    pub cluster: u64,
    /// The cluster's at the time of the read, whichever was asked for.
    pub revision: i64,
    pub keys: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: String,
    pub created: i64,
    pub modified: i64,
    pub version: i64,
    pub lease: i64,
}

fn entry(pair: &KeyValue) -> (String, Entry) {
    let [key, value] = [pair.key(), pair.value()].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let (created, modified) = (pair.create_revision(), pair.mod_revision());
    (key, Entry { value, created, modified, version: pair.version(), lease: pair.lease() })
}

impl Lab {
    /// The keys that start with a slash, by a linearizable read that it waits for. Revision 0 is the latest.
    #[track_caller]
    pub fn state_at(&self, endpoint: &str, revision: i64) -> State {
        let mut last_error = String::new();
        let state = poll(self.patience, || {
            let options = GetOptions::new().with_prefix().with_revision(revision);
            let reply = self.with_etcd(endpoint, READ_LIMIT, async |client| {
                client.kv_client().max_decoding_message_size(usize::MAX).get("/", Some(options)).await
            });
            let reply = reply.inspect_err(|error| last_error = format!("{error:#}")).ok()?;
            let (header, keys) = (reply.header()?, reply.kvs().iter().map(entry).collect());
            Some(State { cluster: header.cluster_id(), revision: header.revision(), keys })
        });
        let Some(state) = state else { panic!("{endpoint} did not give revision {revision}: {last_error}") };
        state
    }

    /// It needs no quorum. Revision 0 is the latest.
    #[track_caller]
    pub fn hash_at(&self, berth: &BerthStatus, revision: i64) -> u32 {
        let hash = || self.with_etcd(berth.endpoint(), READ_LIMIT, async |client| client.hash_kv(revision).await).ok();
        self.wait_for(&format!("{}'s hash at revision {revision}", berth.name), hash).hash()
    }

    #[track_caller]
    pub fn assert_same_hashes(&self, revision: i64) {
        let hashes = Vec::from_iter(self.wait_healthy().berths.iter().map(|berth| self.hash_at(berth, revision)));
        assert!(hashes.iter().all(|hash| *hash == hashes[0]), "the hashes at revision {revision} are {hashes:?}");
    }
}
