//! Finds the config files and reads their bytes. `berth_core::config` says what they mean.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use berth_core::config::{self, Config, ConfigErrors, FILE_BYTES_MAX, Problem};

pub const DEFAULT_PATH: &str = "/etc/berth/config.toml";

const DROP_IN_DIR: &str = "config.d";
/// With the limit on each file, this bounds the memory that a wrong directory can take.
const DROP_INS_MAX: usize = 100;

/// Each file's name and bytes.
pub type Files = Vec<(String, Vec<u8>)>;

pub fn load(path: &Path) -> Result<Config, ConfigErrors> {
    config::read(&gather(path)?)
}

/// Reads `path`, then each `*.toml` in the `config.d` beside it, in name order.
pub fn gather(path: &Path) -> Result<Files, ConfigErrors> {
    let problem = |path: &Path, error| Problem::of_file(path.display().to_string(), format!("cannot read it: {error}"));
    let directory = path.with_file_name(DROP_IN_DIR);
    let drop_ins = drop_ins(&directory).map_err(|error| problem(&directory, error));

    let (mut files, mut problems) = (Vec::new(), Vec::new());
    for path in std::iter::once(path).chain(drop_ins.iter().flatten().map(PathBuf::as_path)) {
        match read_small_file(path) {
            Ok(bytes) => files.push((path.display().to_string(), bytes)),
            Err(error) => problems.push(problem(path, error)),
        }
    }
    problems.extend(drop_ins.err());
    if problems.is_empty() { Ok(files) } else { Err(ConfigErrors(problems)) }
}

fn drop_ins(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return if directory.exists() { Err(error) } else { Ok(Vec::new()) };
        }
        entries => entries?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().as_encoded_bytes().to_ascii_lowercase();
        // Editors leave hidden lock and swap files.
        if name.ends_with(b".toml") && !name.starts_with(b".") {
            paths.push(entry.path());
        }
        if paths.len() > DROP_INS_MAX {
            return Err(io::Error::other(format!("it holds more than {DROP_INS_MAX} config files")));
        }
    }
    paths.sort();
    Ok(paths)
}

/// The contents of a regular file of at most 1 MiB. It neither waits on a FIFO nor opens a device.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let kind = fs::metadata(path)?.file_type();
    if !kind.is_file() {
        let kinds = [(kind.is_dir(), "a directory"), (kind.is_fifo(), "a pipe"), (kind.is_socket(), "a socket")];
        let kind = kinds.into_iter().find_map(|(is, name)| is.then_some(name)).unwrap_or("a device");
        return Err(io::Error::other(format!("it is {kind}, not a regular file")));
    }
    // Without blocking, in case a FIFO has taken the file's place since.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > FILE_BYTES_MAX {
        return Err(io::Error::other("it is larger than 1 MiB, the limit for such a file; check the path"));
    }
    Ok(bytes)
}
