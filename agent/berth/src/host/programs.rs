//! etcd's programs: finding the host's, and keeping a copy on the volume.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::observe::HostEtcd;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::worker::Overdue;
use super::{Owner, files, tool};

pub const SERVER: &str = "etcd";
/// In the order of preference for working on files. etcd 3.4 has no etcdutl.
pub const TOOLS: [&str; 2] = ["etcdutl", "etcdctl"];
/// A new instance's root disk fetches each block from S3 when it is first read.
const VERSION_DEADLINE: Duration = Duration::from_secs(60);

/// Runs `etcd --version` only when the file has changed.
#[derive(Default)]
pub struct Finder(Mutex<Option<(Fingerprint, EtcdVersion)>>);

type Fingerprint = (u64, u64, i64, i64);

impl Finder {
    pub async fn find(&self, bin_dir: Option<&Path>) -> Result<HostEtcd> {
        let directories = match bin_dir {
            Some(directory) => vec![directory.to_owned()],
            None => std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect(),
        };
        let found = directories.iter().find_map(|directory| Some((directory, executable(&directory.join(SERVER))?)));
        let Some((directory, file)) = found else {
            let places: Vec<_> = directories.iter().map(|directory| directory.display().to_string()).collect();
            return Ok(HostEtcd::Missing { cause: format!("there is no program `etcd` in {}", places.join(", ")) });
        };

        let fingerprint = (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
        let mut known = self.0.lock().await;
        let version = match *known {
            Some((same, version)) if same == fingerprint => version,
            _ => {
                let program = directory.join(SERVER);
                match tool::run(ask_version(&program), VERSION_DEADLINE).await.and_then(|said| version_in(&said)) {
                    Ok(version) => version,
                    Err(error) if error.is::<Overdue>() => return Err(error),
                    Err(error) => {
                        let cause = format!("{} does not tell its version: {error:#}", program.display());
                        return Ok(HostEtcd::Missing { cause });
                    }
                }
            }
        };
        *known = Some((fingerprint, version));
        Ok(HostEtcd::Found { version, directory: directory.clone() })
    }
}

fn executable(path: &Path) -> Option<Metadata> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// etcd 3.4 does nothing on Graviton without this variable.
pub fn consent_to_architecture() -> Option<(&'static str, &'static str)> {
    cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64"))
}

fn ask_version(program: &Path) -> Command {
    let mut command = tool::command(program);
    command.arg("--version").envs(consent_to_architecture());
    command
}

fn version_in(output: &Output) -> Result<EtcdVersion> {
    Ok(EtcdVersion::from_version_output(&tool::success(SERVER, output)?)?)
}

/// For a worker's thread.
pub fn version_of(program: &Path) -> Result<EtcdVersion> {
    once_written(|| tool::run_blocking(&mut ask_version(program)))
}

/// For a worker's thread, and a program that only the bucket vouches for. It gets no more rights than etcd has.
pub fn version_as(owner: Owner, program: &Path, runtime: &Handle) -> Result<EtcdVersion> {
    // The child has none of the descriptors that a path on the volume leads through.
    let program = program.canonicalize()?;
    once_written(|| {
        let mut command = ask_version(&program);
        command.uid(owner.uid).gid(owner.gid);
        runtime.block_on(tool::run(command, VERSION_DEADLINE))
    })
}

fn once_written(ask: impl Fn() -> Result<Output>) -> Result<EtcdVersion> {
    let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ExecutableFileBusy;
    let began = Instant::now();
    loop {
        match ask() {
            // A child that another thread forked while the file was being written has it open until its own exec.
            Err(error) if error.downcast_ref().is_some_and(is_busy) && began.elapsed() < VERSION_DEADLINE => {
                std::thread::sleep(Duration::from_millis(10));
            }
            said => return version_in(&said?),
        }
    }
}

/// Fills `target` with the programs in `from`. It appears whole or not at all.
pub fn copy(from: &Path, version: EtcdVersion, target: &Path) -> Result<()> {
    files::replace_directory(target, |draft| fill(draft, from, version))
}

fn fill(draft: &Path, from: &Path, version: EtcdVersion) -> Result<()> {
    let server = from.join(SERVER);
    let server = server.canonicalize().with_context(|| format!("finding {}", server.display()))?;
    let beside = |name| [server.with_file_name(name), from.join(name)].into_iter().find(|at| executable(at).is_some());
    let mut sources: Vec<(&str, PathBuf)> = vec![(SERVER, server.clone())];
    sources.extend(TOOLS.into_iter().filter_map(|name| Some((name, beside(name)?))));
    for (name, source) in sources {
        files::ensure_room(draft, fs::metadata(&source)?.len())?;
        let mut copy = File::create_new(draft.join(name))?;
        let copied = File::open(&source).and_then(|mut source| io::copy(&mut source, &mut copy));
        copied.with_context(|| format!("copying {}", source.display()))?;
        copy.set_permissions(Permissions::from_mode(0o755))?;
        copy.sync_all()?;
    }
    // A package upgrade may have come between the look and the copy.
    let found = version_of(&server)?;
    ensure!(found == version, "{} is etcd {found}, not {version}", server.display());
    Ok(())
}
