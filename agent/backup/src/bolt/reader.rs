//! Reads a file that may be damaged in any way, a page at a time.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{
    BRANCH_PAGE, BUCKET_ELEMENT, BUCKET_HEADER, ELEMENT, LEAF_PAGE, META_SIZE, Meta, PAGE_HEADER, PAGE_SIZES, u16_at,
    u32_at, u64_at,
};
use crate::{Error, Result};

/// Every branch has two children or more, so no real tree comes near it.
const MAX_DEPTH: usize = 48;
const BAD_PAGE: Error = Error::Damaged("a page of its database is not valid");

pub struct Database<'a> {
    file: &'a File,
    meta: Meta,
}

#[derive(Clone)]
pub struct Bucket {
    root: Root,
    pub sequence: u64,
}

#[derive(Clone)]
enum Root {
    Page(u64),
    Inline(Vec<u8>),
}

pub enum Value<'a> {
    Bytes(&'a [u8]),
    Bucket(Bucket),
}

type Visit<'v> = dyn FnMut(&[u8], Value) -> Result<()> + 'v;

impl<'a> Database<'a> {
    pub fn open(file: &'a File) -> Result<Self> {
        let length = file.metadata().map_err(read_failed)?.len();
        let meta_at = |at: usize| {
            let mut page = vec![0; length.saturating_sub(at as u64).min(META_SIZE as u64) as usize];
            file.read_exact_at(&mut page, at as u64).map_err(read_failed).map(|()| Meta::parse(&page))
        };
        // A crash may have torn either of the two. Without the first, the second's place has to be guessed.
        let mut best = meta_at(0)?;
        for at in best.as_ref().map_or(PAGE_SIZES.to_vec(), |first| vec![first.page_size]) {
            if let Ok(second) = meta_at(at)?
                && second.page_size == at
                && !best.as_ref().is_ok_and(|first| first.transaction >= second.transaction)
            {
                best = Ok(second);
            }
        }
        let meta = best?;
        if meta.size() > length { Err(Error::Truncated) } else { Ok(Self { file, meta }) }
    }

    pub fn size(&self) -> u64 {
        self.meta.size()
    }

    pub fn page_size(&self) -> usize {
        self.meta.page_size
    }

    /// The bucket that holds the others.
    pub fn root(&self) -> Bucket {
        Bucket { root: Root::Page(self.meta.root), sequence: self.meta.sequence }
    }

    pub fn reader(&self) -> Reader<'a> {
        Reader { file: self.file, meta: self.meta, pages_read: Cell::new(0) }
    }
}

/// Good for reading each bucket once. It refuses to read more pages than the file has, which bounds the time and the
/// memory that a loop or a shared page can cost.
pub struct Reader<'a> {
    file: &'a File,
    meta: Meta,
    pages_read: Cell<u64>,
}

impl Reader<'_> {
    /// Shows `visit` a bucket's entries in order.
    pub fn each(&self, bucket: &Bucket, mut visit: impl FnMut(&[u8], Value) -> Result<()>) -> Result<()> {
        let mut previous = Vec::new();
        self.walk(&self.root_page(bucket)?, 0, &mut |key, value| {
            if *key <= *previous {
                return Err(Error::Damaged("its database's keys are out of order"));
            }
            key.clone_into(&mut previous);
            visit(key, value)
        })
    }

    pub fn last_key(&self, bucket: &Bucket) -> Result<Option<Vec<u8>>> {
        self.last_under(&self.root_page(bucket)?, 0)
    }

    fn walk(&self, page: &[u8], depth: usize, visit: &mut Visit) -> Result<()> {
        for (key, element) in elements(page, depth).ok_or(BAD_PAGE)? {
            match element {
                Element::Child(id) => self.walk(&self.page(id)?, depth + 1, visit)?,
                Element::Bytes(value) => visit(key, Value::Bytes(value))?,
                Element::Bucket(value) => visit(key, Value::Bucket(Bucket::parse(value).ok_or(BAD_PAGE)?))?,
            }
        }
        Ok(())
    }

    fn last_under(&self, page: &[u8], depth: usize) -> Result<Option<Vec<u8>>> {
        for (key, element) in elements(page, depth).ok_or(BAD_PAGE)?.into_iter().rev() {
            let Element::Child(id) = element else { return Ok(Some(key.to_vec())) };
            if let Some(key) = self.last_under(&self.page(id)?, depth + 1)? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn root_page(&self, bucket: &Bucket) -> Result<Vec<u8>> {
        match &bucket.root {
            Root::Page(id) => self.page(*id),
            Root::Inline(page) => Ok(page.clone()),
        }
    }

    fn page(&self, id: u64) -> Result<Vec<u8>> {
        let Meta { page_size, pages, .. } = self.meta;
        if !(2..pages).contains(&id) {
            return Err(BAD_PAGE);
        }
        let (at, mut page) = (id * page_size as u64, vec![0; page_size]);
        self.file.read_exact_at(&mut page, at).map_err(read_failed)?;
        let count = u64::from(u32_at(&page, 12).ok_or(BAD_PAGE)?) + 1;
        self.pages_read.set(self.pages_read.get() + count);
        if u64_at(&page, 0) != Some(id) || id + count > pages || self.pages_read.get() > pages {
            return Err(BAD_PAGE);
        }
        if count > 1 {
            // What the elements take, and not what the header claims: one flipped bit there could ask for gigabytes.
            let size = used(&page).unwrap_or(usize::MAX).clamp(page_size, count as usize * page_size);
            let first = std::mem::replace(&mut page, vec![0; size]);
            page[..page_size].copy_from_slice(&first);
            self.file.read_exact_at(&mut page[page_size..], at + page_size as u64).map_err(read_failed)?;
        }
        Ok(page)
    }
}

impl Bucket {
    fn parse(value: &[u8]) -> Option<Self> {
        let root = match u64_at(value, 0)? {
            0 => Root::Inline(value.get(BUCKET_HEADER..).filter(|page| u16_at(page, 8) == Some(LEAF_PAGE))?.to_vec()),
            id => Root::Page(id),
        };
        Some(Self { root, sequence: u64_at(value, 8)? })
    }
}

enum Element<'a> {
    Child(u64),
    Bytes(&'a [u8]),
    Bucket(&'a [u8]),
}

/// Where the key of the element at `at` starts, where it ends, and where its value ends.
fn extent(page: &[u8], at: usize) -> Option<[usize; 3]> {
    let word = |offset| u32_at(page, at + offset).map(|word| word as usize);
    let (offset, key_size, value_size) = match u16_at(page, 8)? {
        BRANCH_PAGE => (word(0)?, word(4)?, 0),
        _ => (word(4)?, word(8)?, word(12)?),
    };
    Some([at + offset, at + offset + key_size, at + offset + key_size + value_size])
}

fn used(page: &[u8]) -> Option<usize> {
    let last = usize::from(u16_at(page, 10)?).checked_sub(1)?;
    extent(page, PAGE_HEADER + last * ELEMENT).map(|[_, _, end]| end)
}

fn elements(page: &[u8], depth: usize) -> Option<Vec<(&[u8], Element<'_>)>> {
    let (flags, count) = (u16_at(page, 8)?, usize::from(u16_at(page, 10)?));
    if depth > MAX_DEPTH || !(flags == LEAF_PAGE || flags == BRANCH_PAGE && count > 0) {
        return None;
    }
    let mut taken = PAGE_HEADER + count * ELEMENT;
    let element = |at| {
        let [start, middle, end] = extent(page, at)?;
        // bbolt lays them out in order. If they could overlap, a small page could stand for any amount of data.
        if start < std::mem::replace(&mut taken, end) {
            return None;
        }
        let element = match flags {
            BRANCH_PAGE => Element::Child(u64_at(page, at + 8)?),
            _ if u32_at(page, at)? & BUCKET_ELEMENT != 0 => Element::Bucket(page.get(middle..end)?),
            _ => Element::Bytes(page.get(middle..end)?),
        };
        Some((page.get(start..middle)?, element))
    };
    (0..count).map(|number| PAGE_HEADER + number * ELEMENT).map(element).collect()
}

fn read_failed(error: io::Error) -> Error {
    Error::io("read the database")(error)
}
