//! bbolt's file format: a B+ tree of buckets, each a B+ tree of its own. Numbers are little-endian.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::{Bucket, Database, Reader, Value};
pub use writer::{Tree, Writer};

use crate::{Error, Result};

/// A page begins with its ID (8 bytes), flags (2), number of elements (2) and number of further pages (4).
const PAGE_HEADER: usize = 16;
/// On a branch: the key's offset and size (4 each), and the child (8).
/// On a leaf: flags, the key's offset and size, and the value's size (4 each). An offset counts from its element.
const ELEMENT: usize = 16;
/// A bucket's value: its root page and its sequence. With root 0, its one leaf follows.
const BUCKET_HEADER: usize = 16;

const BRANCH_PAGE: u16 = 1;
const LEAF_PAGE: u16 = 2;
const META_PAGE: u16 = 4;
const BUCKET_ELEMENT: u32 = 1;

const MAGIC: u32 = 0xed0c_daed;
const VERSION: u32 = 2;
const META_SIZE: usize = PAGE_HEADER + 64;
const PAGE_SIZES: [usize; 7] = [1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 15, 1 << 16];
/// etcd keeps none either: bbolt finds the free pages when it opens the file.
const NO_FREELIST: u64 = u64::MAX;

/// Pages 0 and 1. The valid one with the later transaction counts.
#[derive(Clone, Copy)]
pub struct Meta {
    page_size: usize,
    root: u64,
    sequence: u64,
    pages: u64,
    transaction: u64,
}

impl Meta {
    pub fn parse(page: &[u8]) -> Result<Self> {
        if page.is_empty() {
            return Err(Error::Empty);
        }
        if u32_at(page, 16) != Some(MAGIC) {
            return Err(Error::NotA("an etcd snapshot"));
        }
        let field = |at| u64_at(page, PAGE_HEADER + at).ok_or(Error::Truncated);
        if field(56)? != fnv(&page[PAGE_HEADER..META_SIZE - 8]) {
            return Err(Error::Damaged("its first page is not valid"));
        }
        let (version, page_size) = (field(0)? >> 32, field(8)? as u32 as usize);
        if version != u64::from(VERSION) {
            return Err(Error::UnknownFormat { what: "bbolt file", found: version });
        }
        if !PAGE_SIZES.contains(&page_size) {
            return Err(Error::Damaged("its page size is not valid"));
        }
        Ok(Self { page_size, root: field(16)?, sequence: field(24)?, pages: field(40)?, transaction: field(48)? })
    }

    /// Of the pages in use. A member's file is longer.
    pub fn size(&self) -> u64 {
        self.pages.saturating_mul(self.page_size as u64)
    }

    fn to_page(self, id: u64) -> Vec<u8> {
        let mut page = page_header(id, META_PAGE, 0, 0).to_vec();
        page.extend([MAGIC, VERSION, self.page_size as u32, 0].map(u32::to_le_bytes).as_flattened());
        let numbers = [self.root, self.sequence, NO_FREELIST, self.pages, self.transaction];
        page.extend(numbers.map(u64::to_le_bytes).as_flattened());
        page.extend(fnv(&page[PAGE_HEADER..]).to_le_bytes());
        page.resize(self.page_size, 0);
        page
    }
}

/// Whether a file that begins so may be a database. A crash may have torn either meta page.
pub fn has_magic(head: &[u8]) -> bool {
    [0].iter().chain(&PAGE_SIZES).any(|page| u32_at(head, page + PAGE_HEADER) == Some(MAGIC))
}

fn page_header(id: u64, flags: u16, count: u16, overflow: u32) -> [u8; PAGE_HEADER] {
    (u128::from(id) | u128::from(flags) << 64 | u128::from(count) << 80 | u128::from(overflow) << 96).to_le_bytes()
}

fn fnv(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_le_bytes)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}
