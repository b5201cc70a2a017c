//! What an etcd holds at one revision, boiled down so that two can be compared without holding either.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{self, SHA256};
use etcd_client::{Client, CompactionOptions, Error, GetOptions, KeyValue};
use tokio::time::{Instant, sleep, timeout};

use crate::etcd::KeyPages;

/// A hash reads the whole database.
const CALL_DEADLINE: Duration = Duration::from_mins(10);
/// Each costs a call.
const LEASES_CHECKED: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Rests as long as each page took, for a member that has clients.
    Gentle,
    Full,
}

pub struct Content {
    pub keys: u64,
    /// Of every key, value, revision, version and lease.
    digest: Vec<u8>,
    /// Some of the leases, each with one of its keys.
    leases: BTreeMap<i64, Vec<u8>>,
}

/// etcd's own hash, which covers every revision since the last compaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    hash: u32,
    compacted: i64,
}

/// `None` when etcd says that the revision has been compacted.
async fn call<T>(what: &'static str, call: impl Future<Output = Result<T, Error>>) -> Result<Option<T>> {
    match timeout(CALL_DEADLINE, call).await.context(what)? {
        Err(Error::GRpcStatus(status)) if status.message().ends_with("has been compacted") => Ok(None),
        Err(Error::GRpcStatus(status)) => Err(anyhow::anyhow!("{}", status.message())).context(what),
        result => result.map(Some).context(what),
    }
}

impl Content {
    /// `None` once the revision has been compacted. The member must have reached it.
    pub async fn read(client: &Client, revision: i64, pace: Pace) -> Result<Option<Self>> {
        let mut content = Self { keys: 0, digest: Vec::new(), leases: BTreeMap::new() };
        let (mut digest, mut pages) = (digest::Context::new(&SHA256), KeyPages::new(client, revision));
        loop {
            let began = Instant::now();
            match call("reading the keys", pages.next()).await? {
                None => return Ok(None),
                Some(None) => return Ok(Some(Self { digest: digest.finish().as_ref().to_owned(), ..content })),
                Some(Some(page)) => page.iter().for_each(|pair| content.add(pair, &mut digest)),
            }
            if pace == Pace::Gentle {
                sleep(began.elapsed()).await;
            }
        }
    }

    fn add(&mut self, pair: &KeyValue, digest: &mut digest::Context) {
        let lengths = [pair.key(), pair.value()].map(|bytes| bytes.len() as i64);
        for number in [pair.create_revision(), pair.mod_revision(), pair.version(), pair.lease()].iter().chain(&lengths)
        {
            digest.update(&number.to_be_bytes());
        }
        digest.update(pair.key());
        digest.update(pair.value());
        self.keys += 1;
        if pair.lease() != 0 && self.leases.len() < LEASES_CHECKED {
            self.leases.entry(pair.lease()).or_insert_with(|| pair.key().to_owned());
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// A lease that a key names and etcd does not know, which would make that key live for ever.
    pub async fn missing_lease(&self, client: &Client) -> Result<Option<i64>> {
        let mut client = client.clone();
        for (&lease, key) in &self.leases {
            let life = call("looking a lease up", client.lease_time_to_live(lease, None)).await?;
            if life.is_some_and(|life| life.granted_ttl() > 0) {
                continue;
            }
            // One that has expired since the start has taken its keys along.
            let found =
                call("reading a key", client.get(key.clone(), Some(GetOptions::new().with_keys_only()))).await?;
            if found.is_some_and(|found| !found.kvs().is_empty()) {
                return Ok(Some(lease));
            }
        }
        Ok(None)
    }
}

impl History {
    /// `None` when there is none to hash, since the revision is the last compaction's or an earlier one.
    pub async fn read(client: &Client, revision: i64) -> Result<Option<Self>> {
        let hash = call("hashing the history", client.clone().hash_kv(revision)).await?;
        let history = hash.map(|hash| Self { hash: hash.hash(), compacted: hash.compact_version() });
        Ok(history.filter(|history| history.compacted < revision))
    }

    /// Compacts `scratch` as far as this one was, since only then do hashes compare. `None` if it is further already.
    pub async fn is_same_in(self, scratch: &Client, revision: i64) -> Result<Option<bool>> {
        if self.compacted > 0 {
            let options = CompactionOptions::new().with_physical();
            call("compacting", scratch.clone().compact(self.compacted, Some(options))).await?;
        }
        let theirs = Self::read(scratch, revision).await?;
        Ok(theirs
            .filter(|theirs| theirs.compacted.max(0) == self.compacted.max(0))
            .map(|theirs| theirs.hash == self.hash))
    }
}
