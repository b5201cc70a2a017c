//! The Linux mechanisms that stand in for EC2's hardware. Nothing here knows AWS's APIs.

pub mod boot;
pub mod cgroup;
pub mod cloud_init;
pub mod disk;
pub mod image;
pub mod machine;
pub mod network;
pub mod shelf;
pub mod unreadable;

use std::ffi::{CStr, CString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::mount::MsFlags;

/// The PATH of the lab's own tools and of its instances.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Runs a tool with `input` on its standard input, and returns its standard output.
pub fn run(command: &mut Command, input: &str) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut child = command
        .env("PATH", SYSTEM_PATH)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("starting {program} (tests/setup installs it)"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // A tool that exits without reading is judged by its status below.
        let _ = stdin.write_all(input.as_bytes());
    }
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{program} failed: {}\n{input}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Writes a file, creating the directories above it.
pub fn put(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    make_parent(path)?;
    // Writing through a symbolic link would change whatever it points at.
    let _ = std::fs::remove_file(path);
    std::fs::write(path, content).with_context(|| format!("writing {}", path.display()))?;
    Ok(std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?)
}

/// Makes `path` a symbolic link to `target`, creating the directories above it.
pub fn link(path: &Path, target: impl AsRef<Path>) -> Result<()> {
    make_parent(path)?;
    let _ = std::fs::remove_file(path);
    std::os::unix::fs::symlink(target, path).with_context(|| format!("linking {}", path.display()))
}

fn make_parent(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    std::fs::create_dir_all(parent).with_context(|| format!("creating {}", parent.display()))
}

fn set_attribute(path: &Path, name: &CStr, value: &[u8]) -> Result<()> {
    let file = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: both names end in NUL, and the value has the length given.
    let result = unsafe { libc::setxattr(file.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0) };
    nix::errno::Errno::result(result).map(drop).with_context(|| format!("setting {name:?} on {}", path.display()))
}

pub fn mount(kind: &str, target: &Path, flags: MsFlags, options: &str) -> Result<()> {
    nix::mount::mount(Some(kind), target, Some(kind), flags, Some(options))
        .with_context(|| format!("mounting {kind} on {}", target.display()))
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    nix::mount::mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("binding {} to {}", source.display(), target.display()))
}

/// Changes the flags or the propagation of an existing mount.
pub fn remount(target: &Path, flags: MsFlags) -> Result<()> {
    nix::mount::mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("changing the mount at {}", target.display()))
}

/// Gives the calling thread mounts of its own, which reach no other namespace.
pub fn unshare_mounts() -> Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).context("creating a mount namespace")?;
    remount(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE)
}

/// Waits for something that the kernel finishes within moments. Returns whether it happened in time.
pub fn settles(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    true
}

/// Runs `work` on a thread of its own, for work that moves its thread into other namespaces.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
