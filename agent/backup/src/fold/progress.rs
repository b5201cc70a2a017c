//! One measure of progress over a fold's passes.

use std::ops::ControlFlow;

use crate::{Error, Result};

/// How many bytes pass between two reports.
const STEP: u64 = 1 << 20;

/// In units of work, which are roughly bytes. `total` stays the same, and `done` ends there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

pub struct Meter<'a> {
    report: &'a mut dyn FnMut(Progress) -> ControlFlow<()>,
    /// Each stage's share of the total.
    shares: [u64; 4],
    stage: usize,
    /// How many bytes this stage is expected to take, and has taken.
    expected: u64,
    bytes: u64,
    reported: u64,
}

impl<'a> Meter<'a> {
    pub fn new(report: &'a mut dyn FnMut(Progress) -> ControlFlow<()>, shares: [u64; 4]) -> Self {
        // Sizes come from names, which may claim anything.
        let shares = shares.map(|share| share.min(u64::MAX / 4));
        Self { report, shares, stage: 0, expected: shares[0], bytes: 0, reported: 0 }
    }

    /// With 0, it only offers the chance to cancel.
    pub fn advance(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes as u64;
        if bytes == 0 || self.bytes - self.reported >= STEP { self.report() } else { Ok(()) }
    }

    pub fn next_stage(&mut self) -> Result<()> {
        self.stage += 1;
        (self.expected, self.bytes) = (self.share(), 0);
        self.report()
    }

    /// Its size is known only now.
    pub fn last_stage(&mut self, bytes: u64) -> Result<()> {
        self.next_stage()?;
        self.expected = bytes;
        Ok(())
    }

    fn share(&self) -> u64 {
        self.shares.get(self.stage).copied().unwrap_or(0)
    }

    fn report(&mut self) -> Result<()> {
        self.reported = self.bytes;
        let part =
            u128::from(self.share()) * u128::from(self.bytes.min(self.expected)) / u128::from(self.expected.max(1));
        let done = self.shares[..self.stage].iter().sum::<u64>() + part as u64;
        (self.report)(Progress { done, total: self.shares.iter().sum() }).continue_value().ok_or(Error::Cancelled)
    }
}
