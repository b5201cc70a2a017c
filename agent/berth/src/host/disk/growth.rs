//! How much of its device a filesystem spans, and making it span the rest.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use berth_core::observe::UNUSABLE_TAIL;
use nix::sys::statfs::fstatfs;

use super::filesystem;
use super::inspect::EXT4_SUPERBLOCK;
use crate::host::tool;

const EXT4_INCOMPAT_64BIT: u64 = 0x80;
/// nix has no name for it with musl.
const XFS_MAGIC: u32 = u32::from_be_bytes(*b"XFSB");
const CAP_SYS_RESOURCE: u32 = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub filesystem_bytes: u64,
    pub device_bytes: u64,
}

impl Extent {
    /// Not by `statvfs`, which leaves the filesystem's own tables out, and so cannot tell whether the device has more.
    pub fn of_mounted(root: &File, device: &Path) -> io::Result<Self> {
        if !is_xfs(root)? {
            return Self::of_ext4(device);
        }
        Ok(Self { filesystem_bytes: xfs_bytes(root)?, device_bytes: File::open(device)?.seek(SeekFrom::End(0))? })
    }

    /// A mounted ext4 keeps its superblock in the device's own cache, so this is current and reads no disk.
    fn of_ext4(device: &Path) -> io::Result<Self> {
        let (mut device, mut superblock) = (File::open(device)?, [0; 512]);
        device.read_exact_at(&mut superblock, EXT4_SUPERBLOCK as u64)?;
        let word = |at: usize| u64::from(u32::from_le_bytes([0, 1, 2, 3].map(|byte| superblock[at + byte])));
        let high_blocks = if word(0x60) & EXT4_INCOMPAT_64BIT == 0 { 0 } else { word(0x150) };
        let (blocks, block_bytes) = (high_blocks << 32 | word(0x4), 1024 << word(0x18).min(6));
        Ok(Self { filesystem_bytes: blocks.saturating_mul(block_bytes), device_bytes: device.seek(SeekFrom::End(0))? })
    }

    pub fn can_grow(self) -> bool {
        self.device_bytes.saturating_sub(self.filesystem_bytes) > UNUSABLE_TAIL
    }
}

fn is_xfs(root: &File) -> io::Result<bool> {
    Ok(u32::try_from(fstatfs(root)?.filesystem_type().0) == Ok(XFS_MAGIC))
}

/// xfs writes past the device's cache, so only the kernel knows its superblock.
fn xfs_bytes(root: &File) -> io::Result<u64> {
    /// `struct xfs_fsop_geom_v1`.
    #[repr(C)]
    #[derive(Default)]
    struct Geometry {
        block_bytes: u32,
        _between: [u32; 7],
        data_blocks: u64,
        _rest: [u64; 9],
    }
    nix::ioctl_read!(ask_geometry, b'X', 100, Geometry);
    let mut geometry = Geometry::default();
    // SAFETY: the request's number holds the size of `Geometry`, so the kernel writes no more, and any bits are valid.
    unsafe { ask_geometry(root.as_raw_fd(), &raw mut geometry) }?;
    Ok(geometry.data_blocks.saturating_mul(geometry.block_bytes.into()))
}

pub fn grow_mounted(root: &File, device: &Path, point: &Path) -> Result<()> {
    if is_xfs(root)? {
        return run("xfs_growfs", point);
    }
    ensure!(
        may_grow_mounted_ext4(),
        "without CAP_SYS_RESOURCE ext4 grows only at its next mount; give the agent that, or reboot this instance"
    );
    run("resize2fs", device)
}

/// Only where there is no other way, since this has no journal to fall back on.
pub fn grow_unmounted_ext4(device: &Path) -> Result<()> {
    if may_grow_mounted_ext4() || !Extent::of_ext4(device)?.can_grow() {
        return Ok(());
    }
    filesystem::e2fsck(device, "-fp")?;
    run("resize2fs", device)
}

/// In doubt it may.
fn may_grow_mounted_ext4() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    held.is_none_or(|held| held & 1 << CAP_SYS_RESOURCE != 0)
}

/// Given no size, both programs fill the device.
fn run(program: &str, target: &Path) -> Result<()> {
    tool::success(program, &tool::run_blocking(tool::command(program).arg(target))?).map(drop)
}
