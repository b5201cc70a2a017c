//! Reading every key without holding them all.

use std::ops::RangeInclusive;

use etcd_client::{Client, Error, GetOptions, KeyValue, KvClient};
use tonic::Code;

/// A page is sized by the largest pair of the one before it. etcd walks the rest of its index for each.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_KEYS: RangeInclusive<usize> = 1..=2000;
const FIRST_KEYS: usize = 8;
/// Where large values follow small ones, a page beyond this is dropped unread and asked for again.
const PAGE_BYTES_MAX: usize = 4 * PAGE_BYTES;

pub struct KeyPages {
    store: KvClient,
    revision: i64,
    /// `None` after the last page.
    from: Option<Vec<u8>>,
    limit: usize,
}

impl KeyPages {
    /// The member must have reached the revision.
    pub fn new(client: &Client, revision: i64) -> Self {
        Self { store: client.kv_client(), revision, from: Some(vec![0]), limit: FIRST_KEYS }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<KeyValue>>, Error> {
        let Some(from) = self.from.clone() else { return Ok(None) };
        let mut page = loop {
            let options = GetOptions::new().with_from_key().with_revision(self.revision).with_serializable();
            let most = if self.limit == 1 { usize::MAX } else { PAGE_BYTES_MAX };
            let mut store = self.store.clone().max_decoding_message_size(most);
            match store.get(from.clone(), Some(options.with_limit(self.limit as i64))).await {
                Err(error) if is_too_large(&error) && self.limit > 1 => self.limit = self.limit.div_ceil(8),
                page => break page?,
            }
        };
        let (has_more, pairs) = (page.more(), page.take_kvs());
        self.from = pairs.last().filter(|_| has_more).map(|last| [last.key(), &[0]].concat());
        let largest = pairs.iter().map(|pair| pair.key().len() + pair.value().len()).max().unwrap_or(1);
        self.limit = (PAGE_BYTES / largest.max(1)).clamp(*PAGE_KEYS.start(), *PAGE_KEYS.end()).min(self.limit * 4);
        Ok(Some(pairs))
    }
}

/// The first code is the client's for its limit and etcd's for a compacted revision. The second is the server's for its.
fn is_too_large(error: &Error) -> bool {
    matches!(error, Error::GRpcStatus(status)
        if matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted) && !status.message().starts_with("etcdserver: "))
}
