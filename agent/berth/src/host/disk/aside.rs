//! Data directories that were set aside: naming them, and deleting those that have had their time.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::host::files;

pub const ASIDE: &str = "aside";
const TIME: &str = "%Y%m%dT%H%M%SZ";
/// Only a directory with this file is ever deleted. Earlier releases wrote none, and promised to keep their data.
const MARK: &str = "DELETE-LATER";
const MARK_TEXT: &str = "Berth deletes this directory after disk.keep_aside, once a later backup is proven. To keep it, delete this file.\n";

/// The number keeps names apart and in order whatever the clock says.
pub fn next_name(aside: &Path, now: Timestamp) -> io::Result<PathBuf> {
    let numbers = files::names(aside)?.into_iter().filter_map(|name| name.split('-').next()?.parse::<u32>().ok());
    let number = numbers.max().map_or(1, |last| last.saturating_add(1));
    Ok(aside.join(format!("{number:04}-{}", now.strftime(TIME))))
}

/// The directory is etcd's user's, so this must follow no link that it finds there.
pub fn mark(directory: &Path) -> io::Result<()> {
    files::replace(&directory.join(MARK), MARK_TEXT.as_bytes(), 0o644)
}

/// The names of the marked directories that were set aside before `time`.
pub fn marked_before(aside: &Path, time: Timestamp) -> io::Result<Vec<String>> {
    let mut names = files::names(aside)?;
    names.retain(|name| {
        let directory = aside.join(name);
        // Names are cut to the second.
        time_in(name).is_some_and(|at| at.as_second() < time.as_second())
            && !directory.is_symlink()
            && directory.join(MARK).is_file()
    });
    Ok(names)
}

fn time_in(name: &str) -> Option<Timestamp> {
    let time = jiff::civil::DateTime::strptime(TIME, name.split_once('-')?.1).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}

/// The mark goes last, so that a repeat finishes what a crash has left.
pub fn delete(directory: &Path) -> io::Result<()> {
    for name in files::names(directory)?.iter().filter(|name| *name != MARK) {
        let path = directory.join(name);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    fs::remove_dir_all(directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_marked_and_earlier_is_deleted() {
        let (aside, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (aside, at) = (aside.path(), |second| Timestamp::from_second(second).unwrap());
        let set_aside = |second| {
            let directory = next_name(aside, at(second)).unwrap();
            fs::create_dir_all(directory.join("member/wal")).unwrap();
            directory
        };
        let (unmarked, early, late) = (set_aside(10), set_aside(20), set_aside(30));
        let renamed = aside.join("mine");
        fs::create_dir(&renamed).unwrap();
        std::os::unix::fs::symlink(&elsewhere, next_name(aside, at(10)).unwrap()).unwrap();
        [&early, &late, &renamed, elsewhere.path()].into_iter().for_each(|it| mark(it).unwrap());

        assert_eq!(marked_before(aside, at(30)).unwrap(), ["0002-19700101T000020Z"]);
        delete(&early).unwrap();
        assert!(!early.exists() && unmarked.exists() && late.exists());
    }
}
