//! Packing etcd's programs as a .tar.gz. The same programs give the same bytes on every host and in every release, so
//! that agents agree on the archive's name. No compressor promises that, and etcd has a better use for the CPU. So the
//! gzip's blocks are stored ones.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Crc;

use crate::host::files;
use crate::host::programs::{SERVER, TOOLS};

/// RFC 1952: deflate, with no name, time or system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const BLOCK_BYTES: usize = u16::MAX as usize;

pub fn pack(programs: &Path, mut archive: impl Write) -> Result<()> {
    archive.write_all(&GZIP_HEADER)?;
    let mut tar = tar::Builder::new(StoredBlocks { archive, block: Vec::new(), crc: Crc::new() });
    for name in std::iter::once(SERVER).chain(TOOLS) {
        let file = File::open(programs.join(name));
        let file = if name == SERVER { file.map(Some) } else { files::if_present(file) };
        let Some(file) = file.with_context(|| format!("opening {name}"))? else { continue };
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(file.metadata()?.len());
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        tar.append_data(&mut header, name, file)?;
    }
    Ok(tar.into_inner()?.finish()?)
}

struct StoredBlocks<W> {
    archive: W,
    block: Vec<u8>,
    crc: Crc,
}

impl<W: Write> StoredBlocks<W> {
    /// RFC 1951, section 3.2.4.
    fn write_block(&mut self, is_last: bool) -> io::Result<()> {
        let [low, high] = (self.block.len() as u16).to_le_bytes();
        self.archive.write_all(&[is_last.into(), low, high, !low, !high])?;
        self.archive.write_all(&self.block)?;
        self.crc.update(&self.block);
        self.block.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.write_block(true)?;
        self.archive.write_all([self.crc.sum(), self.crc.amount()].map(u32::to_le_bytes).as_flattened())
    }
}

impl<W: Write> Write for StoredBlocks<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            self.write_block(false)?;
        }
        let taken = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
