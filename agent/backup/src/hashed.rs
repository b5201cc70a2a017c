//! Streams that keep the SHA-256 of what passes through them.

use std::io::{self, BufRead, BufReader, Read, Write};

use aws_lc_rs::digest::{Context, SHA256};

use crate::Error;

pub const HASH_SIZE: usize = 32;
pub const BUFFER_SIZE: usize = 128 << 10;

#[derive(Clone)]
pub struct Sha256(Context);

impl Sha256 {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The hash of everything so far.
    pub fn sum(&self) -> [u8; HASH_SIZE] {
        let mut sum = [0; HASH_SIZE];
        sum.copy_from_slice(self.0.clone().finish().as_ref());
        sum
    }
}

pub struct HashedWriter<W> {
    pub inner: W,
    pub hash: Sha256,
    pub size: u64,
}

impl<W> HashedWriter<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hash: Sha256::new(), size: 0 }
    }
}

impl<W: Write> Write for HashedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hash.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Hashes what was consumed, not what was buffered, so that a checksum may follow a zstd frame.
pub struct HashedReader<R> {
    inner: BufReader<R>,
    pub hash: Sha256,
    has_failed: bool,
}

impl<R: Read> HashedReader<R> {
    pub fn new(inner: R) -> Self {
        Self { inner: BufReader::with_capacity(BUFFER_SIZE, inner), hash: Sha256::new(), has_failed: false }
    }

    /// Tells a failure of the source from a decoder's complaint about the bytes that it gave.
    pub fn explain(&self, error: io::Error) -> Error {
        match error.kind() {
            _ if self.has_failed => Error::io("read it")(error),
            io::ErrorKind::UnexpectedEof => Error::Truncated,
            _ => Error::Damaged("it does not decompress"),
        }
    }
}

impl<R: Read> BufRead for HashedReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while let Err(error) = self.inner.fill_buf() {
            if error.kind() != io::ErrorKind::Interrupted {
                self.has_failed = true;
                return Err(error);
            }
        }
        Ok(self.inner.buffer())
    }

    fn consume(&mut self, count: usize) {
        self.hash.update(&self.inner.buffer()[..count]);
        self.inner.consume(count);
    }
}

impl<R: Read> Read for HashedReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}
