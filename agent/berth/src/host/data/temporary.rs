//! The files that etcd writes beside its database, each as large as that, and renames once they are whole.

use std::ffi::OsStr;
use std::path::Path;
use std::{fs, io};

use super::SNAPSHOTS;
use crate::host::files;

/// `db.tmp.NUMBER`, and `db.tmp` in the first releases of 3.4.
pub fn is_defragmentation_file(file: &Path) -> bool {
    file.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with("db.tmp"))
}

/// The leader's database, while it arrives.
fn is_download(name: &str) -> bool {
    name.strip_prefix("tmp").is_some_and(|number| number.parse::<u64>().is_ok())
}

pub fn has_defragmentation_file(data: &Path) -> bool {
    files::names(&data.join(SNAPSHOTS)).unwrap_or_default().iter().any(|name| is_defragmentation_file(name.as_ref()))
}

/// For a stopped member. etcd never reads these again. It deletes the first kind only if it gets far enough, which on
/// a volume that they have filled it may not, and the second kind never.
pub fn remove_temporary_files(data: &Path) -> io::Result<()> {
    let directory = data.join(SNAPSHOTS);
    // etcd's user could have put a link to anywhere here.
    if !directory.is_dir() || directory.ancestors().take(3).any(Path::is_symlink) {
        return Ok(());
    }
    let names = files::names(&directory)?;
    let mut temporary = names.iter().filter(|name| is_defragmentation_file(name.as_ref()) || is_download(name));
    temporary.try_for_each(|name| fs::remove_file(directory.join(name)))
}
