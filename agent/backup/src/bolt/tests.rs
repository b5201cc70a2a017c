use std::fs::File;
use std::os::unix::fs::FileExt;

use super::*;

const PAGE_SIZE: usize = 1024;

type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// The entries are in the top-level tree, which is like any other.
fn write(entries: &Entries) -> File {
    let (file, mut tree) = (tempfile::tempfile().unwrap(), Tree::default());
    let mut writer = Writer::new(&file, PAGE_SIZE).unwrap();
    entries.iter().for_each(|(key, value)| tree.put(&mut writer, key, value).unwrap());
    assert_eq!(writer.finish(tree, 0).unwrap(), file.metadata().unwrap().len());
    file
}

fn read(file: &File) -> Result<Entries> {
    let (database, mut entries) = (Database::open(file)?, Vec::new());
    database.reader().each(&database.root(), |key, value| {
        let Value::Bytes(value) = value else { panic!("a bucket") };
        entries.push((key.to_vec(), value.to_vec()));
        Ok(())
    })?;
    assert_eq!(database.reader().last_key(&database.root())?.as_ref(), entries.last().map(|(key, _)| key));
    Ok(entries)
}

/// Each page's ID, flags and number of elements.
fn pages(file: &File) -> Vec<(u64, u16, u16)> {
    let (mut pages, mut id, mut header) = (Vec::new(), 2, [0; PAGE_HEADER]);
    while file.read_exact_at(&mut header, id * PAGE_SIZE as u64).is_ok() {
        pages.push((id, u16_at(&header, 8).unwrap(), u16_at(&header, 10).unwrap()));
        id += 1 + u64::from(u32_at(&header, 12).unwrap());
    }
    pages
}

fn entries(count: usize, key_size: usize) -> Entries {
    (0..count).map(|number| (format!("{number:0key_size$}").into(), vec![number as u8; number * 37 % 1500])).collect()
}

#[test]
fn a_tree_of_any_size_reads_back_and_has_no_branch_with_one_child() {
    for (count, key_size) in (0..150).flat_map(|count| [(count, 150), (count / 3, 2000)]) {
        let entries = entries(count, key_size);
        let file = write(&entries);
        assert!(read(&file).unwrap() == entries, "{count} keys of {key_size} bytes");
        assert!(pages(&file).iter().all(|&(_, flags, children)| flags == LEAF_PAGE || children >= 2), "{count} keys");
    }
}

#[test]
fn either_meta_page_will_do_and_the_later_counts() {
    let entries = entries(9, 4);
    for torn in [0, PAGE_SIZE as u64] {
        let file = write(&entries);
        file.write_all_at(&[0xff; 8], torn + 40).unwrap();
        assert_eq!(read(&file).unwrap(), entries);
    }
    for id in 0..2 {
        let file = write(&entries);
        let pages = file.metadata().unwrap().len() / PAGE_SIZE as u64;
        let first_leaf_only = Meta { page_size: PAGE_SIZE, root: 2, sequence: 0, pages, transaction: 8 + id };
        file.write_all_at(&first_leaf_only.to_page(id), id * PAGE_SIZE as u64).unwrap();
        assert!(read(&file).unwrap().len() < entries.len());
    }
}

#[test]
fn a_loop_or_a_shared_page_is_damage() {
    let file = write(&entries(20, 4));
    let (root, flags, _) = pages(&file).pop().unwrap();
    assert_eq!(flags, BRANCH_PAGE);
    for child in [root, 2] {
        let second_child = root * PAGE_SIZE as u64 + (PAGE_HEADER + ELEMENT + 8) as u64;
        file.write_all_at(&child.to_le_bytes(), second_child).unwrap();
        assert!(read(&file).unwrap_err().is_damage());
    }
}
