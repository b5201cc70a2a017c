//! How large a database would be without its history, by packing its keys as a defragmentation does.

use berth_core::step::Done;
use etcd_client::Client;
use tokio::time::{Instant, sleep};

use super::KeyPages;
use super::error::CallError;

const PAGE: u64 = 4096;
const PAGE_HEADER: u64 = 16;
/// etcd has bbolt fill a leaf to nine tenths. One that is larger all the same takes several pages.
const LEAF_FILL: u64 = PAGE * 9 / 10;
const LEAF_PAIRS_MIN: u64 = 2;
/// bbolt's element (16), the revision that is its key (17), and the numbers and lengths in etcd's record.
const PAIR_OVERHEAD: u64 = 16 + 17 + 20;
/// A branch page leads to this many leaves.
const FANOUT: u64 = 100;
/// The meta pages, and the buckets for members, users and alarms.
const EMPTY_PAGES: u64 = 5;

#[derive(Default)]
struct Tree {
    full_pages: u64,
    leaf_bytes: u64,
    leaf_pairs: u64,
}

impl Tree {
    fn add(&mut self, pair_bytes: usize) {
        let bytes = pair_bytes as u64 + PAIR_OVERHEAD;
        if self.leaf_pairs >= LEAF_PAIRS_MIN && PAGE_HEADER + self.leaf_bytes + bytes > LEAF_FILL {
            *self = Self { full_pages: self.leaf_pages(), ..Self::default() };
        }
        self.leaf_bytes += bytes;
        self.leaf_pairs += 1;
    }

    fn leaf_pages(&self) -> u64 {
        self.full_pages + (PAGE_HEADER + self.leaf_bytes).div_ceil(PAGE)
    }

    fn bytes(&self) -> u64 {
        (EMPTY_PAGES + self.leaf_pages() + self.leaf_pages() / FANOUT) * PAGE
    }
}

/// Rests as long as each page took, since the member has clients.
pub(super) async fn measure(client: Client, revision: i64) -> Result<Done, CallError> {
    let (mut pages, mut tree) = (KeyPages::new(&client, revision), Tree::default());
    loop {
        let began = Instant::now();
        let Some(pairs) = pages.next().await? else { return Ok(Done::Measured(tree.bytes())) };
        pairs.iter().for_each(|pair| tree.add(pair.key().len() + pair.value().len()));
        sleep(began.elapsed()).await;
    }
}
