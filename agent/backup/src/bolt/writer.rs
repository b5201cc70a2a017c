//! Writes a file by bulk load: leaves are filled in order, and each level of branches grows over the one below.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::{BRANCH_PAGE, BUCKET_ELEMENT, ELEMENT, LEAF_PAGE, Meta, PAGE_HEADER, page_header};
use crate::{Error, Result};

/// bbolt panics when it deletes under a branch with a single child.
const MIN_ELEMENTS: usize = 2;
const BUFFER_SIZE: usize = 1 << 20;

pub struct Writer<'a> {
    file: BufWriter<&'a File>,
    page_size: usize,
    pages: u64,
    padding: Vec<u8>,
}

/// One bucket on its way into the file. Keys must come in order.
#[derive(Default)]
pub struct Tree {
    leaf: Node,
    /// The lowest level first.
    branches: Vec<Node>,
}

/// Elements that await their page.
#[derive(Default)]
struct Node {
    elements: Vec<Element>,
    /// Their keys and values, end to end.
    data: Vec<u8>,
}

struct Element {
    key_size: usize,
    value_size: usize,
    /// On a leaf its flags, on a branch its child.
    word: u64,
}

impl<'a> Writer<'a> {
    /// `file` must be empty.
    pub fn new(file: &'a File, page_size: usize) -> Result<Self> {
        let mut file = BufWriter::with_capacity(BUFFER_SIZE, file);
        file.write_all(&vec![0; 2 * page_size]).map_err(write_failed)?;
        Ok(Self { file, page_size, pages: 2, padding: vec![0; page_size] })
    }

    /// Takes the tree of the top-level buckets, and returns the file's size.
    pub fn finish(mut self, buckets: Tree, sequence: u64) -> Result<u64> {
        let root = buckets.finish(&mut self)?;
        self.file.flush().map_err(write_failed)?;
        let meta = Meta { page_size: self.page_size, root, sequence, pages: self.pages, transaction: 0 };
        for id in 0..2 {
            // bbolt writes transaction N to page N % 2.
            let page = Meta { transaction: id, ..meta }.to_page(id);
            self.file.get_ref().write_all_at(&page, id * self.page_size as u64).map_err(write_failed)?;
        }
        Ok(meta.size())
    }

    /// Moves a node's first `count` elements to a page. Returns that page's first key and its ID.
    fn page(&mut self, flags: u16, node: &mut Node, count: usize) -> Result<(Vec<u8>, u64)> {
        let (mut table, mut data_size) = (Vec::with_capacity(count * ELEMENT), 0);
        let first_key = node.data[..node.elements.first().map_or(0, |first| first.key_size)].to_vec();
        for (number, Element { key_size, value_size, word }) in node.elements.drain(..count).enumerate() {
            let offset = (count - number) * ELEMENT + data_size;
            data_size += key_size + value_size;
            let [offset, key_size, value_size] = [offset, key_size, value_size].map(|size| size as u128);
            let element = match flags {
                BRANCH_PAGE => offset | key_size << 32 | u128::from(word) << 64,
                _ => u128::from(word) | offset << 32 | key_size << 64 | value_size << 96,
            };
            table.extend_from_slice(&element.to_le_bytes());
        }
        let size = PAGE_HEADER + table.len() + data_size;
        if size > i32::MAX as usize {
            return Err(Error::Damaged("it holds a value that is too large for bbolt"));
        }
        let (id, pages) = (self.pages, size.div_ceil(self.page_size));
        let header = page_header(id, flags, count as u16, pages as u32 - 1);
        for part in [&header[..], &table, &node.data[..data_size], &self.padding[..pages * self.page_size - size]] {
            self.file.write_all(part).map_err(write_failed)?;
        }
        node.data.drain(..data_size);
        self.pages += pages as u64;
        Ok((first_key, id))
    }
}

impl Tree {
    pub fn put(&mut self, writer: &mut Writer, key: &[u8], value: &[u8]) -> Result<()> {
        self.add(writer, key, value, 0)
    }

    pub fn put_bucket(&mut self, writer: &mut Writer, name: &[u8], bucket: Tree, sequence: u64) -> Result<()> {
        let value = [bucket.finish(writer)?, sequence].map(u64::to_le_bytes);
        self.add(writer, name, value.as_flattened(), BUCKET_ELEMENT)
    }

    fn add(&mut self, writer: &mut Writer, key: &[u8], value: &[u8], flags: u32) -> Result<()> {
        let (count, size) = (self.leaf.elements.len(), self.leaf.size());
        // Small elements also fill the rest of the last page that large ones began.
        if count >= MIN_ELEMENTS && size + ELEMENT + key.len() + value.len() > size.next_multiple_of(writer.page_size) {
            let (first_key, id) = writer.page(LEAF_PAGE, &mut self.leaf, count)?;
            self.link(writer, 0, &first_key, id)?;
        }
        self.leaf.push(key, value, flags.into());
        Ok(())
    }

    fn link(&mut self, writer: &mut Writer, level: usize, key: &[u8], child: u64) -> Result<()> {
        if level == self.branches.len() {
            self.branches.push(Node::default());
        }
        let node = &mut self.branches[level];
        node.push(key, &[], child);
        // Some stay behind, so that the level's last page has enough too.
        if node.size() > writer.page_size && node.elements.len() >= 2 * MIN_ELEMENTS {
            let (first_key, id) = writer.page(BRANCH_PAGE, node, node.elements.len() - MIN_ELEMENTS)?;
            self.link(writer, level + 1, &first_key, id)?;
        }
        Ok(())
    }

    /// Returns the root page.
    fn finish(mut self, writer: &mut Writer) -> Result<u64> {
        let count = self.leaf.elements.len();
        let (mut key, mut id) = writer.page(LEAF_PAGE, &mut self.leaf, count)?;
        let mut level = 0;
        while level < self.branches.len() {
            self.link(writer, level, &key, id)?;
            let node = &mut self.branches[level];
            (key, id) = writer.page(BRANCH_PAGE, node, node.elements.len())?;
            level += 1;
        }
        Ok(id)
    }
}

impl Node {
    fn push(&mut self, key: &[u8], value: &[u8], word: u64) {
        self.elements.push(Element { key_size: key.len(), value_size: value.len(), word });
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
    }

    fn size(&self) -> usize {
        PAGE_HEADER + self.elements.len() * ELEMENT + self.data.len()
    }
}

fn write_failed(error: io::Error) -> Error {
    Error::io("write the folded snapshot")(error)
}
