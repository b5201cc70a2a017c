//! Unpacking etcd's archive. Nothing in it is read before its SHA-256 has matched, and it chooses no path and no mode.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{self, SHA256};
use berth_core::config::{format_size, printable};
use berth_core::etcd::EtcdVersion;
use berth_core::software::Digest;
use flate2::read::MultiGzDecoder;

use crate::host::files;
use crate::host::programs::{SERVER, TOOLS};

/// An upstream release is a tenth of this.
const UNPACKED_BYTES_MAX: u64 = 768 << 20;

/// Each message follows the archive's name.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("has the SHA-256 {found}, not {wanted}")]
    Digest { found: Digest, wanted: Digest },
    #[error("is not a whole .tar.gz ({0})")]
    Format(String),
    #[error("unpacks to more than {}", format_size(UNPACKED_BYTES_MAX))]
    Size,
    #[error("has `{0}` twice")]
    Twice(&'static str),
    #[error("has no regular file `etcd` at its top or one folder down")]
    NoServer,
    #[error("has an etcd that does not run here ({0})")]
    DoesNotRun(String),
    #[error("has etcd {found}, not {wanted}")]
    Version { found: EtcdVersion, wanted: EtcdVersion },
}

impl Unfit {
    /// For an archive that the config names.
    pub fn way_out(&self) -> String {
        match self {
            Self::Digest { .. } => "supply the right file, or correct etcd.sha256".into(),
            Self::Format(_) | Self::NoServer => "supply one such as etcd's own releases".into(),
            Self::Size => "supply an archive of etcd alone".into(),
            Self::Twice(_) => "supply an archive of one etcd".into(),
            Self::DoesNotRun(_) => format!("supply one for Linux on {}", std::env::consts::ARCH),
            Self::Version { .. } => "correct etcd.version".into(),
        }
    }
}

/// `target` appears whole or not at all. An error that is no [`Unfit`] is this host's.
pub fn unpack(
    archive: &Path,
    digest: Digest,
    version: EtcdVersion,
    target: &Path,
    version_of: impl FnOnce(&Path) -> Result<EtcdVersion>,
) -> Result<()> {
    let found = digest_of(archive)?;
    ensure!(found == digest, Unfit::Digest { found, wanted: digest });
    files::replace_directory(target, |draft| {
        extract(File::open(archive)?, draft)?;
        let server = draft.join(SERVER);
        ensure!(server.exists(), Unfit::NoServer);
        let found = version_of(&server).map_err(|error| Unfit::DoesNotRun(error.root_cause().to_string()))?;
        ensure!(found == version, Unfit::Version { found, wanted: version });
        Ok(())
    })
}

pub fn digest_of(path: &Path) -> Result<Digest> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, digest::Context::new(&SHA256), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(<[u8; 32]>::try_from(hasher.finish().as_ref())?.into()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

fn extract(archive: File, directory: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(archive).take(UNPACKED_BYTES_MAX));
    for entry in archive.entries().map_err(blame)? {
        let mut entry = entry.map_err(blame)?;
        ensure!(entry.raw_file_position().saturating_add(entry.size()) < UNPACKED_BYTES_MAX, Unfit::Size);
        let name = program_at(&entry.path().map_err(blame)?);
        let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) else { continue };
        files::ensure_room(directory, entry.size())?;
        let mut file = match File::create_new(directory.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(Unfit::Twice(name).into()),
            file => file?,
        };
        let copied = io::copy(&mut entry, &mut file).map_err(blame)?;
        ensure!(copied == entry.size(), Unfit::Format("it ends early".into()));
        file.set_permissions(Permissions::from_mode(0o755))?;
        file.sync_all()?;
    }
    Ok(())
}

/// What the system reports is the disk's fault. The rest comes from the decoders, which may quote the archive.
fn blame(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(_) => error.into(),
        None => Unfit::Format(printable(&error.to_string()).to_string().chars().take(80).collect()).into(),
    }
}

fn program_at(path: &Path) -> Option<&'static str> {
    let parts: Vec<_> = path.components().filter(|part| *part != Component::CurDir).collect();
    let ([Component::Normal(name)] | [Component::Normal(_), Component::Normal(name)]) = parts[..] else { return None };
    std::iter::once(SERVER).chain(TOOLS).find(|program| name == *program)
}
