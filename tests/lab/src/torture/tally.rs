//! A run proves nothing if its faults miss, or if all its operations are refused.

use std::fmt;

use anyhow::{Result, ensure};

/// A share of fewer tries says little.
const ENOUGH: usize = 12;

#[derive(Default)]
pub struct Tally {
    pub faults: Attempts,
    pub operations: Attempts,
}

#[derive(Default)]
pub struct Attempts {
    hits: usize,
    tries: usize,
}

impl Attempts {
    pub fn count(&mut self, is_hit: bool) {
        (self.hits, self.tries) = (self.hits + usize::from(is_hit), self.tries + 1);
    }

    fn is_below_one_in(&self, number: usize) -> bool {
        self.tries >= ENOUGH && self.hits * number < self.tries
    }
}

impl Tally {
    pub fn check(&self) -> Result<()> {
        let is_blunt = self.faults.hits == 0 || self.faults.is_below_one_in(2) || self.operations.is_below_one_in(4);
        ensure!(!is_blunt, "only {self}, too few to prove anything");
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, operations } = self;
        write!(f, "{} of {} faults struck, ", faults.hits, faults.tries)?;
        write!(f, "and {} of {} operations succeeded", operations.hits, operations.tries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_whose_faults_miss_or_whose_operations_fail_does_not_pass() {
        let passes = |(struck, faults), (succeeded, operations)| {
            let (faults, operations) =
                (Attempts { hits: struck, tries: faults }, Attempts { hits: succeeded, tries: operations });
            Tally { faults, operations }.check().is_ok()
        };
        assert!(passes((1, 3), (0, 2)) && passes((10, 20), (3, 12)));
        assert!(!passes((0, 3), (2, 2)) && !passes((9, 20), (12, 12)) && !passes((20, 20), (2, 12)));
    }
}
