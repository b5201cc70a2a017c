//! LZW as Go's `compress/lzw` writes it for Gardener: codes of 9 to 12 bits, the lowest bit first, and no header.
//! Despite the suffix `.Z`, this is not the format of `compress`.

use std::io::{self, BufRead, ErrorKind, Read};

const CLEAR: usize = 256;
const END: usize = 257;
const FIRST_WIDTH: u32 = 9;
const LAST_WIDTH: u32 = 12;

pub struct Decoder<R> {
    source: io::Bytes<R>,
    bits: u32,
    bit_count: u32,
    width: u32,
    /// For each code, an earlier one and the byte that follows it.
    table: Vec<(usize, u8)>,
    /// The code that the next one read will define, together with `previous`.
    open: usize,
    previous: Option<usize>,
    /// Decoded and not yet given, the last first.
    pending: Vec<u8>,
    has_ended: bool,
}

impl<R: BufRead> Decoder<R> {
    pub fn new(source: R) -> Self {
        Self {
            source: source.bytes(),
            bits: 0,
            bit_count: 0,
            width: FIRST_WIDTH,
            table: vec![(0, 0); 1 << LAST_WIDTH],
            open: END,
            previous: None,
            pending: Vec::new(),
            has_ended: false,
        }
    }

    fn code(&mut self) -> io::Result<usize> {
        while self.bit_count < self.width {
            self.bits |= u32::from(self.source.next().ok_or(ErrorKind::UnexpectedEof)??) << self.bit_count;
            self.bit_count += 8;
        }
        let code = self.bits & ((1 << self.width) - 1);
        (self.bits, self.bit_count) = (self.bits >> self.width, self.bit_count - self.width);
        Ok(code as usize)
    }

    fn step(&mut self) -> io::Result<()> {
        match self.code()? {
            CLEAR => (self.width, self.open, self.previous) = (FIRST_WIDTH, END, None),
            END => self.has_ended = true,
            code if code > self.open => return Err(ErrorKind::InvalidData.into()),
            code => self.expand(code),
        }
        Ok(())
    }

    fn expand(&mut self, code: usize) {
        // A code may be used as it is defined. It is then the previous one, and that one's first byte again.
        let repeated = self.previous.filter(|_| code == self.open);
        self.pending.extend(repeated.map(|_| 0));
        let mut link = repeated.unwrap_or(code);
        while link > END {
            self.pending.push(self.table[link].1);
            link = self.table[link].0;
        }
        let first = link as u8;
        self.pending.push(first);
        if repeated.is_some() {
            self.pending[0] = first;
        }
        if let Some(previous) = self.previous {
            self.table[self.open] = (previous, first);
        }
        // A full table stays as it is until it is cleared.
        self.previous = Some(code).filter(|_| self.open + 1 < self.table.len());
        self.open += usize::from(self.previous.is_some());
        self.width += u32::from(self.open == 1 << self.width);
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        for (count, byte) in buffer.iter_mut().enumerate() {
            while self.pending.is_empty() && !self.has_ended {
                self.step()?;
            }
            let Some(next) = self.pending.pop() else { return Ok(count) };
            *byte = next;
        }
        Ok(buffer.len())
    }
}
