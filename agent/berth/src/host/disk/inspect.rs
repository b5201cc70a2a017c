//! What an unmounted device holds. "Blank" leads to mkfs, so it takes positive evidence.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use berth_core::config::{Filesystem, printable};
use berth_core::observe::Content;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::peek;
use crate::host::tool;

const MIB: u64 = 1 << 20;
pub const EXT4_SUPERBLOCK: usize = 1024;

/// Fails only when the host lacks a tool. Trouble with the device is `Content::Unreadable`.
pub fn inspect(device: &Path, label: &str) -> Result<Content> {
    let unreadable = |error: io::Error| Content::Unreadable { cause: error.to_string() };
    // blkid answers alike for a blank device and for one that it cannot read.
    let raw = match RawDevice::open(device) {
        Ok(raw) => raw,
        Err(error) => return Ok(unreadable(error)),
    };
    let probe = tool::run_blocking(tool::command("blkid").args(["-p", "-o", "export"]).arg(device))?;
    let said = String::from_utf8_lossy(&probe.stdout);
    let value = |key: &str| said.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    match probe.status.code() {
        Some(0) => {}
        Some(2) if probe.stderr.is_empty() => {}
        Some(8) => return Ok(Content::Foreign { kind: "several signatures at once".into() }),
        _ => return Ok(Content::Unreadable { cause: format!("blkid failed: {}", tool::complaint(&probe)) }),
    }

    // An Atari table has no magic number, so blkid finds one in the noise that a new encrypted volume reads as.
    if let Some(table) = value("PTTYPE").filter(|table| *table != "atari") {
        return Ok(Content::Foreign { kind: format!("{} partition table", printable(table)) });
    }
    let Some(name) = value("TYPE") else {
        return Ok(raw
            .has_remnant()
            .map_or_else(unreadable, |has| if has { Content::Remnant } else { Content::Blank }));
    };
    let Some(kind) = Filesystem::ALL.into_iter().find(|kind| kind.as_str() == name) else {
        return Ok(Content::Foreign { kind: printable(name).to_string() });
    };
    let stamp = match kind {
        Filesystem::Ext4 => peek::ext4_stamp(device, raw.ext4_needs_recovery())?,
        Filesystem::Xfs => peek::xfs_stamp(device)?,
    };
    let labelled = value("LABEL") == Some(label);
    Ok(stamp.map_or_else(unreadable, |stamp| Content::Filesystem { kind, labelled, stamp }))
}

struct RawDevice {
    file: File,
    size: u64,
    front: Vec<u8>,
}

impl RawDevice {
    /// Reads both ends, where signatures are.
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let size = file.seek(SeekFrom::End(0))?;
        if size < MIB {
            return Err(io::Error::other(format!("the device has a size of {size} bytes")));
        }
        // The device must answer, not the cache, and reading ahead of each superblock would only cost time.
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
        let mut front = vec![0; MIB as usize];
        file.read_exact_at(&mut front, size - MIB)?;
        file.read_exact_at(&mut front, 0)?;
        Ok(Self { file, size, front })
    }

    /// The flag `INCOMPAT_RECOVER`.
    fn ext4_needs_recovery(&self) -> bool {
        self.front[EXT4_SUPERBLOCK + 96] & 4 != 0
    }

    fn has_remnant(&self) -> io::Result<bool> {
        if self.front.chunks(512).any(is_superblock) {
            return Ok(true);
        }
        let mut sector = [0; 512];
        for offset in ext4_backups().chain(xfs_backups(self.size)).filter(|offset| offset + 512 <= self.size) {
            self.file.read_exact_at(&mut sector, offset)?;
            if is_superblock(&sector) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// ext4 keeps copies at the start of these block groups. A group has eight blocks for each byte of a block.
fn ext4_backups() -> impl Iterator<Item = u64> {
    [1024, 2048, 4096].into_iter().flat_map(|block: u64| {
        let first_block = u64::from(block == 1024);
        [1, 3, 5, 7, 9, 25, 27, 49].map(|group| (group * 8 * block + first_block) * block)
    })
}

/// xfs keeps a copy at the start of each allocation group, and mkfs divides a device into 4, 8, 16 or 32 of them. If
/// the volume has grown since, a quarter of its first size is still a multiple of 256 MiB.
fn xfs_backups(size: u64) -> impl Iterator<Item = u64> {
    let groups = [4, 8, 16, 32].map(|count| (size / 4096).div_ceil(count) * 4096);
    // On striped storage mkfs takes a stripe unit off.
    let as_made = groups.into_iter().flat_map(|group| [group, group - 4096, 2 * group, 3 * group]);
    as_made.chain((1..=(size >> 30).min(256)).map(|gibibytes| gibibytes * 256 * MIB))
}

/// Each test takes in about 64 bits, so that noise does not pass.
fn is_superblock(sector: &[u8]) -> bool {
    let word = |at: usize| [sector[at], sector[at + 1], sector[at + 2], sector[at + 3]];
    let (block_shift, blocks_in_group) = (u32::from_le_bytes(word(24)), u32::from_le_bytes(word(32)));
    let ext4 = sector[56..58] == [0x53, 0xEF] && block_shift <= 6 && blocks_in_group == 8192 << block_shift;
    let xfs = sector.starts_with(b"XFSB") && u32::from_be_bytes(word(4)).is_power_of_two();
    // The headers that follow xfs's superblock.
    ext4 || xfs || sector.starts_with(b"XAGF\0\0\0\x01") || sector.starts_with(b"XAGI\0\0\0\x01")
}
