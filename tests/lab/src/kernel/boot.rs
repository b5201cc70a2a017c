//! An instance's firmware. It starts as process 1 of a new PID namespace, builds the root filesystem, and becomes
//! systemd.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags};
use nix::sched::{CloneFlags, unshare};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::image::{self, ETCD_MOUNT, LAYER};
use super::shelf::EtcdShelf;
use super::{bind, mount, put, remount, unshare_mounts};

pub const SYSTEMD: &str = "/lib/systemd/systemd";

/// CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT, CAP_SYS_TIME, CAP_MAC_ADMIN and CAP_SYSLOG, which act on the kernel
/// that an instance shares with this machine.
const WITHHELD_CAPABILITIES: [libc::c_ulong; 6] = [16, 17, 22, 25, 33, 34];

#[derive(Debug, Serialize, Deserialize)]
pub struct BootPlan {
    /// The instance's directory, below the daemon's working directory.
    pub home: PathBuf,
    pub host_name: String,
    pub cgroup: Cgroup,
    pub shelf: EtcdShelf,
    /// Directories of this machine, and where the instance sees them.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// What a first boot puts on the root disk.
    pub etcd: Option<String>,
    pub without_agent: bool,
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

pub fn boot(plan: &Path) -> Result<Infallible> {
    let plan: BootPlan = serde_json::from_slice(&std::fs::read(plan)?)?;
    plan.cgroup.join()?;
    unshare_mounts()?;
    unshare(CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWCGROUP)?;
    nix::unistd::sethostname(&plan.host_name)?;
    nix::unistd::setsid()?;

    std::env::set_current_dir(mount_root(&plan)?)?;
    nix::unistd::pivot_root(".", ".").context("changing the root")?;
    nix::mount::umount2(".", MntFlags::MNT_DETACH)?;
    std::env::set_current_dir("/")?;
    // As on a real host, a mount reaches the services that have namespaces of their own.
    remount(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_SHARED)?;

    plan.etcd.as_deref().map(image::install_etcd).transpose()?;
    if plan.without_agent {
        image::remove_agent()?;
    }
    for (path, content) in &plan.files {
        put(path, content, if content.starts_with(b"#!") { 0o755 } else { 0o644 })?;
    }
    withhold_capabilities()?;
    let error = Command::new(SYSTEMD).arg("--unit=multi-user.target").env_clear().env("container", "berth-lab").exec();
    Err(error).context("starting systemd")
}

fn mount_root(plan: &BootPlan) -> Result<PathBuf> {
    let (home, root) = (&plan.home, plan.home.join("root"));
    let none = MsFlags::empty();
    let layers = format!("lowerdir={LAYER}:/,upperdir={0}/disk,workdir={0}/work,index=off", home.display());
    mount("overlay", &root, none, &layers)?;
    bind(&home.join("dev"), &root.join("dev"))?;
    mount("tmpfs", &root.join("tmp"), none, "mode=1777")?;
    mount("tmpfs", &root.join("run"), none, "mode=755")?;
    // The journal outlives the instance, for `berth-lab logs`.
    std::fs::create_dir_all(root.join("run/log/journal"))?;
    bind(&home.join("journal"), &root.join("run/log/journal"))?;
    bind_read_only(&plan.shelf.0, &root.join(ETCD_MOUNT.trim_start_matches('/')))?;
    for (source, target) in &plan.mounts {
        let target = root.join(target.strip_prefix("/")?);
        std::fs::create_dir_all(&target)?;
        bind_read_only(source, &target)?;
    }

    let proc = root.join("proc");
    mount("proc", &proc, none, "")?;
    // Only the network's settings belong to the instance alone.
    bind(&proc.join("sys"), &proc.join("sys"))?;
    bind(&proc.join("sys/net"), &proc.join("sys/net"))?;
    bind(&home.join("boot_id"), &proc.join("sys/kernel/random/boot_id"))?;
    remount(&proc.join("sys"), READ_ONLY)?;
    if proc.join("sysrq-trigger").exists() {
        bind_read_only(&proc.join("sysrq-trigger"), &proc.join("sysrq-trigger"))?;
    }

    mount("sysfs", &root.join("sys"), MsFlags::MS_RDONLY, "")?;
    bind_read_only(&home.join("block"), &root.join("sys/block"))?;
    mount("cgroup2", &root.join("sys/fs/cgroup"), none, "")?;
    Ok(root)
}

const READ_ONLY: MsFlags = MsFlags::MS_BIND.union(MsFlags::MS_REMOUNT).union(MsFlags::MS_RDONLY);

fn bind_read_only(source: &Path, target: &Path) -> Result<()> {
    bind(source, target)?;
    remount(target, READ_ONLY)
}

/// Takes effect at the next exec. It only makes system calls, so it may run between fork and exec.
pub fn withhold_capabilities() -> std::io::Result<()> {
    for capability in WITHHELD_CAPABILITIES {
        // SAFETY: this prctl takes one integer and touches no memory.
        nix::errno::Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) })?;
    }
    Ok(())
}
