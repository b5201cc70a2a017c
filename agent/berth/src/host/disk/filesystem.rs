//! Making, mounting and unmounting a filesystem.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use berth_core::config::{ClusterName, Filesystem};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, umount2};
use sha2::{Digest, Sha256};

use crate::host::{files, tool};

/// Spelt out because a volume moves between images, and an older e2fsck refuses a newer mkfs's defaults.
const EXT4_FEATURES: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,\
                             sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum";
const EXT4_QUICKLY: &str = "lazy_itable_init=1,lazy_journal_init=1,nodiscard";
/// How long an unmount waits for the agent's own looks and probes to let go.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

/// What e2fsck says when it is the one that falls short.
const NOT_THE_VOLUMES_FAULT: [&str; 5] = ["newer version", "is mounted", "is in use", "busy", "emory"];

/// The filesystem itself is damaged. No other failure may cost a volume its berth.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Broken(String);

/// Twelve characters, which is all that xfs allows.
pub fn label(cluster: &ClusterName) -> String {
    format!("berth-{}", hex::encode(&Sha256::digest(cluster.to_string())[..3]))
}

/// Both programs refuse a device that is mounted anywhere.
pub fn format(device: &Path, kind: Filesystem, label: &str) -> Result<()> {
    let program = format!("mkfs.{kind}");
    let options: &[&str] = match kind {
        Filesystem::Ext4 => &["-F", "-b", "4096", "-i", "262144", "-m", "1", "-O", EXT4_FEATURES, "-E", EXT4_QUICKLY],
        Filesystem::Xfs => &["-f", "-K"],
    };
    let output = tool::run_blocking(tool::command(&program).args(["-q", "-L", label]).args(options).arg(device))?;
    tool::success(&program, &output)?;
    Ok(())
}

/// Makes only the repairs that lose nothing. For xfs that is the replay of its log, which the mount does.
pub fn check(device: &Path, kind: Filesystem) -> Result<()> {
    if kind == Filesystem::Ext4 { e2fsck(device, "-p") } else { Ok(()) }
}

pub fn e2fsck(device: &Path, flags: &str) -> Result<()> {
    let output = tool::run_blocking(tool::command("e2fsck").arg(flags).arg(device))?;
    let complaint = tool::complaint(&output);
    match output.status.code() {
        // The two low bits say that something was repaired, and the next two that something could not be.
        Some(0..=3) => Ok(()),
        Some(4..=15) if !NOT_THE_VOLUMES_FAULT.iter().any(|words| complaint.contains(words)) => {
            bail!(Broken(format!("e2fsck cannot repair it safely: {complaint}")));
        }
        _ => bail!("e2fsck ended with {}: {complaint}", output.status),
    }
}

pub fn mount(device: &Path, kind: Filesystem, point: &Path) -> Result<()> {
    point.parent().map(|parent| files::ensure_directory(parent, 0o755)).transpose()?;
    // While nothing is mounted, etcd's user can neither enter it nor write to it.
    files::ensure_directory(point, 0o000).with_context(|| format!("creating {}", point.display()))?;
    let options = match kind {
        Filesystem::Ext4 => "errors=remount-ro",
        // The kernel remembers the UUID of a volume that vanished while in use, and would refuse its return.
        Filesystem::Xfs => "nouuid",
    };
    let flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOATIME;
    let Err(errno) = nix::mount::mount(Some(device), point, Some(kind.as_str()), flags, Some(options)) else {
        return Ok(());
    };
    let refusal = format!("the kernel refused, and `dmesg` says why: {errno}");
    match errno {
        Errno::EIO | Errno::EUCLEAN | Errno::EBADMSG => bail!(Broken(refusal)),
        // EINVAL is also what a kernel says to features that are newer than itself.
        _ => bail!(refusal),
    }
}

pub fn unmount(point: &Path) -> Result<()> {
    // An unmount flushes nothing while another mount namespace still has the filesystem. A failure to flush must not
    // keep a broken volume mounted.
    if let Err(error) = File::open(point).and_then(|root| Ok(nix::unistd::syncfs(root)?)) {
        tracing::warn!("flushing {} failed: {error}", point.display());
    }
    let began = Instant::now();
    loop {
        match umount2(point, MntFlags::UMOUNT_NOFOLLOW) {
            Err(Errno::EBUSY) if began.elapsed() < BUSY_PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            Err(Errno::EBUSY) => bail!("it is in use, and `fuser -vm {}` says by whom", point.display()),
            result => return Ok(result?),
        }
    }
}

pub fn detach(point: &Path) -> Result<()> {
    Ok(umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW)?)
}
