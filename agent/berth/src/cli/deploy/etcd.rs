//! Turns `--etcd` into an archive that agents can fetch.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_core::etcd::{EtcdVersion, Support};
use berth_core::software::{ARCHIVE_BYTES_MAX, Digest, etcd_key};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::args::{EtcdArg, EtcdChoice, EtcdSource, Release};
use super::release;
use super::software::{Architecture, Upload, read_file};
use super::standing::Standing;
use crate::cli::output::note;
use crate::cli::target::Target;
use crate::host::programs::{self, SERVER, TOOLS};

pub const DEFAULT: EtcdChoice = EtcdChoice::Named(EtcdArg::Release(Release::Series(3, 5)));
const UNKNOWN_SERIES: &str = "Berth runs etcd 3.4 to 3.7; name one of those";

pub struct Etcd {
    pub(super) upload: Upload,
    pub version: EtcdVersion,
}

struct Archive {
    bytes: Vec<u8>,
    version: EtcdVersion,
    architecture: Architecture,
}

impl EtcdArg {
    /// The release that this stands for, with no download. `None` for a file, which tells only when it is read.
    pub fn version(&self, source: &EtcdSource) -> Result<Option<EtcdVersion>> {
        let Self::Release(release) = *self else { return Ok(None) };
        let version = match (release, source.folder()) {
            (Release::Exact(version), _) => version,
            (_, Some(shelf)) => folder_of(release, shelf)?.0,
            (_, None) => release.newest_of(release::NEWEST).context(UNKNOWN_SERIES)?,
        };
        Ok(Some(version))
    }

    /// For judging a path from one minor to another, also where the source lacks the series.
    pub fn likely_version(&self, source: &EtcdSource) -> Option<EtcdVersion> {
        let Self::Release(release) = self else { return None };
        self.version(source).ok().flatten().or_else(|| release.newest_of(release::NEWEST))
    }
}

impl EtcdChoice {
    /// `None` for the image's own.
    pub(super) async fn obtain(&self, source: &EtcdSource, architecture: Architecture) -> Result<Option<Etcd>> {
        match self {
            Self::Image => Ok(None),
            Self::Named(wish) => Etcd::obtain(wish, source, architecture).await.map(Some),
        }
    }
}

impl EtcdSource {
    fn folder(&self) -> Option<&Path> {
        (!self.place.contains("://")).then(|| Path::new(&self.place))
    }
}

impl Etcd {
    /// For the instances that run now. Changes nothing.
    pub(in crate::cli) async fn for_cluster(target: &Target, wish: &EtcdArg, source: &EtcdSource) -> Result<Self> {
        Self::obtain(wish, source, architecture_of(target).await?).await
    }

    pub fn digest(&self) -> Digest {
        self.upload.digest
    }

    /// Puts it in the bucket, unless it is there.
    pub(in crate::cli) async fn stage(&self, target: &Target) -> Result<()> {
        let upload = &self.upload;
        if !target.bucket.holds(&upload.key, Some(&upload.digest)).await? {
            note(format_args!("Uploading {upload}."));
            target.bucket.upload(&upload.key, upload.bytes.clone(), &upload.digest).await?;
        }
        Ok(())
    }

    pub(super) async fn obtain(wish: &EtcdArg, source: &EtcdSource, architecture: Architecture) -> Result<Self> {
        let archive = match (wish, source.folder()) {
            (EtcdArg::File(path), _) => Archive::load(path)?,
            (EtcdArg::Release(release), Some(shelf)) => Archive::load(&folder_of(*release, shelf)?.1)?,
            (EtcdArg::Release(_), None) => {
                let version = wish.version(source)?.context(UNKNOWN_SERIES)?;
                ensure_supported(version)?;
                let bytes = release::download(&source.place, version, architecture).await?;
                Archive::inspect(bytes).with_context(|| format!("cannot use the download of etcd {version}"))?
            }
        };
        let version = archive.version;
        if let EtcdArg::Release(release) = wish {
            ensure!(release.newest_of([version]).is_some(), "--etcd-source has etcd {version} under another's name");
        }
        let found = archive.architecture;
        ensure!(found == architecture, "this etcd is for {found}, and the instances are {architecture}");
        ensure_supported(version)?;
        if let Support::Warned(warning) = version.support() {
            note(format_args!("warning: {warning}"));
        }
        let upload = Upload::new(format!("etcd {version}"), archive.bytes, |digest| etcd_key(version, digest));
        Ok(Self { upload, version })
    }
}

/// As the agents report it. Where none does, this machine's is assumed, and the rehearsal would refuse a wrong one.
async fn architecture_of(target: &Target) -> Result<Architecture> {
    let standing = Standing::of(target).await.context("cannot tell the instances' architecture")?;
    Ok(match standing.reports.iter().find_map(|report| report.usage.as_ref()?.architecture.as_deref()) {
        Some("x86_64") => Architecture::X86,
        Some("aarch64") => Architecture::Arm,
        _ => Architecture::OWN,
    })
}

fn ensure_supported(version: EtcdVersion) -> Result<()> {
    if let Support::Refused(why) = version.support() { bail!(why) } else { Ok(()) }
}

impl Release {
    pub fn newest_of(self, versions: impl IntoIterator<Item = EtcdVersion>) -> Option<EtcdVersion> {
        let fits = |version: &EtcdVersion| match self {
            Self::Series(major, minor) => version.series() == (major, minor),
            Self::Exact(exact) => *version == exact,
        };
        versions.into_iter().filter(fits).max()
    }
}

fn folder_of(release: Release, shelf: &Path) -> Result<(EtcdVersion, PathBuf)> {
    let entries = fs::read_dir(shelf).with_context(|| format!("cannot read --etcd-source {}", shelf.display()))?;
    let versioned = |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()));
    let mut folders: std::collections::BTreeMap<EtcdVersion, _> = entries.flatten().filter_map(versioned).collect();
    let found = release.newest_of(folders.keys().copied()).and_then(|version| folders.remove_entry(&version));
    found.with_context(|| {
        let versions = Vec::from_iter(folders.keys().map(ToString::to_string)).join(", ");
        format!("{} lacks that etcd; it has [{versions}]", shelf.display())
    })
}

impl Archive {
    fn load(path: &Path) -> Result<Self> {
        let server = if path.is_dir() { path.join(SERVER) } else { path.to_owned() };
        let archive = read_file(&server).and_then(|bytes| match bytes[..] {
            [0x1f, 0x8b, ..] => Self::inspect(bytes),
            _ => Self::pack(&server, bytes),
        });
        archive.with_context(|| format!("cannot use {} as etcd", server.display()))
    }

    /// Takes the tools that lie beside the server too. Nothing is compressed and nothing dated: the digest is part of
    /// the launch templates, so the same programs must give the same bytes in every release of Berth.
    fn pack(server: &Path, program: Vec<u8>) -> Result<Self> {
        let architecture = Architecture::of_program(&program)?;
        let version = version_of(&program)?;
        let mut files = vec![(SERVER, program)];
        for tool in TOOLS.into_iter().filter(|tool| server.with_file_name(tool).exists()) {
            files.push((tool, read_file(&server.with_file_name(tool)).with_context(|| format!("reading {tool}"))?));
        }
        let mut tar = tar::Builder::new(Vec::new());
        for (name, bytes) in files {
            let mut header = tar::Header::new_ustar();
            header.set_mode(0o755);
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, format!("etcd-v{version}-linux/{name}"), &bytes[..])?;
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
        std::io::Write::write_all(&mut gzip, &tar.into_inner()?)?;
        Ok(Self { bytes: gzip.finish()?, version, architecture })
    }

    /// A release tells its version by its folder's name, so one for another architecture need not be run.
    fn inspect(bytes: Vec<u8>) -> Result<Self> {
        const DAMAGED: &str = "it is not a whole .tar.gz";
        let mut tar = tar::Archive::new(MultiGzDecoder::new(&bytes[..]).take(ARCHIVE_BYTES_MAX));
        let mut server = None;
        for entry in tar.entries()? {
            let mut entry = entry.context(DAMAGED)?;
            let path = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
            let (folder, name) = path.split_once('/').unwrap_or(("", &path));
            if name == SERVER && entry.header().entry_type().is_file() {
                let mut program = Vec::new();
                entry.read_to_end(&mut program).context(DAMAGED)?;
                let named = folder.strip_prefix("etcd-").and_then(|rest| rest.split_once("-linux")?.0.parse().ok());
                server = Some((program, named));
            }
        }
        // gzip's checksum is at the very end.
        std::io::copy(&mut tar.into_inner(), &mut std::io::sink()).context(DAMAGED)?;
        let (program, named) = server.context("it has no file `etcd` at its top or one folder down")?;
        let architecture = Architecture::of_program(&program)?;
        let version = named.map_or_else(|| version_of(&program), Ok)?;
        Ok(Self { bytes, version, architecture })
    }
}

/// Runs a copy, since a download is seldom executable.
fn version_of(program: &[u8]) -> Result<EtcdVersion> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join(SERVER);
    fs::write(&path, program).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o700)))?;
    programs::version_of(&path)
        .context("it does not tell its version here; pass a .tar.gz with it in a folder named etcd-vX.Y.Z-linux")
}
