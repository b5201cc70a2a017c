//! Databases that no etcd at hand would make.

use super::*;
use crate::{bolt, inspect};

/// A bucket's name, a key and its value. A name with `/` is a bucket within a bucket.
type Row = (String, Vec<u8>, Vec<u8>);

fn row(bucket: &str, key: &[u8], value: &[u8]) -> Row {
    (bucket.into(), key.into(), value.into())
}

fn position(revision: i64, is_delete: bool) -> Vec<u8> {
    let mut key = Vec::new();
    Position { revision, index: 0, is_delete }.encode(&mut key);
    key
}

fn event(revision: i64, is_delete: bool, key: &str) -> Row {
    let mut stored = Vec::new();
    KeyValue { key: key.as_bytes(), ..KeyValue::default() }.encode(&mut stored);
    row("key", &position(revision, is_delete), &stored)
}

fn compacted(field: &[u8], revision: i64) -> Row {
    row("meta", field, &position(revision, false))
}

/// `rows` are in order. Every bucket's sequence is 7.
fn write(path: &Path, rows: &[Row]) {
    let (file, mut buckets) = (File::create(path).unwrap(), Tree::default());
    let mut writer = Writer::new(&file, 16 << 10).unwrap();
    for rows in rows.chunk_by(|a, b| a.0 == b.0) {
        let (mut tree, mut names) = (Tree::default(), Vec::from_iter(rows[0].0.split('/')));
        rows.iter().for_each(|(_, key, value)| tree.put(&mut writer, key, value).unwrap());
        for name in names.drain(1..).rev() {
            let inner = std::mem::take(&mut tree);
            tree.put_bucket(&mut writer, name.as_bytes(), inner, 7).unwrap();
        }
        buckets.put_bucket(&mut writer, names[0].as_bytes(), tree, 7).unwrap();
    }
    writer.finish(buckets, 0).unwrap();
}

fn read(reader: &Reader, bucket: &Bucket, path: &str, rows: &mut Vec<Row>) {
    let visit = |key: &[u8], value: Value| {
        match value {
            Value::Bytes(value) => rows.push(row(&path[1..], key, value)),
            Value::Bucket(inner) => {
                let before = rows.len();
                read(reader, &inner, &format!("{path}/{}", str::from_utf8(key).unwrap()), rows);
                assert!(inner.sequence == 7 || rows.len() == before);
            }
        }
        Ok(())
    };
    reader.each(bucket, visit).unwrap();
}

fn folded(rows: &[Row], options: Options) -> Result<(Folded, Vec<Row>)> {
    let directory = tempfile::tempdir().unwrap();
    let (base, out) = (directory.path().join("base"), directory.path().join("out"));
    write(&base, rows);
    let folded = fold(&base, &[], &out, &options, |_| ControlFlow::Continue(()))?;
    let (file, mut rows) = (File::open(out).unwrap(), Vec::new());
    let database = bolt::Database::open(&file).unwrap();
    read(&database.reader(), &database.root(), "", &mut rows);
    Ok((folded, rows))
}

#[test]
fn what_is_not_known_is_copied_and_the_old_members_are_not() {
    let mut rows = vec![
        row("alarm", b"full", b""),
        row("future/inner/most", b"a", &[1; 40_000]),
        row("future/inner/most", b"b", b""),
        event(2, false, "a"),
        row("members", b"1a", b"{}"),
        row("members_removed", b"2b", b"removed"),
        row("meta", b"new field", b"1"),
    ];
    let (_, found) = folded(&rows, Options::default()).unwrap();
    rows.retain(|(bucket, ..)| !bucket.starts_with("members"));
    assert_eq!(found, rows);
}

#[test]
fn a_compaction_that_was_under_way_is_finished() {
    // It has removed revisions 2 and 3, and the delete at 8 with which the history ended.
    let events = [event(4, false, "a"), event(5, false, "a"), event(6, false, "b"), event(7, true, "b")];
    let meta = |finished| [compacted(FINISHED_COMPACTION, finished), compacted(SCHEDULED_COMPACTION, 8)];
    for history in [History::Keep, History::CompactAt(5), History::CompactAt(99)] {
        let (result, rows) =
            folded(&[&events[..], &meta(1)].concat(), Options { history, ..Options::default() }).unwrap();
        assert_eq!((result.revision, result.compacted, result.keys), (8, 8, 1));
        assert_eq!(rows, [&events[1..2], &meta(8)].concat());
    }
}

#[test]
fn a_storage_version_must_be_known() {
    let with = |version: &str| [event(2, false, "a"), row("meta", b"storageVersion", version.as_bytes())];
    for version in ["", "3.6.0", "3.7.0"] {
        assert_eq!(folded(&with(version), Options::default()).unwrap().1, with(version));
    }
    for version in ["3.8.0", "3.60.0", "4.0.0", "next"] {
        let error = folded(&with(version), Options::default()).unwrap_err();
        assert!(matches!(error, Error::UnknownStorage(_)) && !error.is_damage(), "{version}");
    }

    let (file, [key, meta]) = (tempfile::NamedTempFile::new().unwrap(), with("3.8.0"));
    write(file.path(), &[key, meta.clone()]);
    assert!(!inspect(file.as_file()).unwrap().is_foldable());
    write(file.path(), &[row("key", b"of a new kind", b""), meta]);
    assert!(matches!(inspect(file.as_file()), Err(Error::UnknownStorage(_))));
}

#[test]
fn another_programs_database_is_no_snapshot() {
    for rows in [[row("blocks", b"a", b"b")], [row("meta", b"a", b"b")]] {
        assert!(matches!(folded(&rows, Options::default()), Err(Error::NotA(_))));
    }
}
