//! Small files that survive a power loss whole.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use berth_core::config::format_size;

/// More than any document's own limit, so that its decoder is the one to refuse it.
pub const READ_LIMIT: u64 = 4 << 20;

/// A file of etcd's write-ahead log, and a little more.
const SPARE_BYTES: u64 = 72 << 20;

/// Fails unless the filesystem can take `bytes`, and etcd could still begin its next log there.
pub fn ensure_room(directory: &Path, bytes: u64) -> anyhow::Result<()> {
    let space = nix::sys::statvfs::statvfs(directory)?;
    let (free, needed) = (space.blocks_available().saturating_mul(space.fragment_size()), bytes + SPARE_BYTES);
    let [free_size, needed_size] = [free, needed].map(format_size);
    anyhow::ensure!(free >= needed, "the disk is full, with {free_size} free of the {needed_size} needed; enlarge it");
    Ok(())
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    // On a stranger's volume the name could be a link to one of the host's files, or a pipe.
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    let Some(file) = if_present(file)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(READ_LIMIT).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// The names in a directory, sorted. A missing directory has none.
pub fn names(directory: &Path) -> io::Result<Vec<String>> {
    let entries = if_present(fs::read_dir(directory))?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = draft_of(path);
    if_present(fs::remove_file(&draft))?;
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}

/// Has `fill` make the directory's content, and sync it. The directory appears whole or not at all.
pub fn replace_directory(path: &Path, fill: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let draft = draft_of(path);
    if_present(fs::remove_dir_all(&draft))?;
    ensure_directory(&draft, 0o755)?;
    if let Err(error) = fill(&draft) {
        // Half a copy would take space from etcd.
        let _ = fs::remove_dir_all(&draft);
        return Err(error);
    }
    File::open(&draft)?.sync_all()?;
    if_present(fs::remove_dir_all(path))?;
    fs::rename(&draft, path)?;
    Ok(sync_parent(path)?)
}

pub fn remove(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path))?.map_or(Ok(()), |()| sync_parent(path))
}

/// Gives it this mode whatever the umask, and whether or not it existed.
pub fn ensure_directory(path: &Path, mode: u32) -> io::Result<()> {
    let existing = if_present(fs::metadata(path))?;
    if existing.as_ref().is_some_and(|found| found.is_dir() && found.permissions().mode() & 0o7777 == mode) {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    sync_parent(path)
}

/// Leads to the open file, whatever has become of its name.
pub fn path_of(file: &File) -> PathBuf {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string())
}

pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("draft")
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
