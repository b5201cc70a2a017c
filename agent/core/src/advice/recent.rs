//! How long fsyncs take now, where the history has a week's.

use std::collections::{BTreeMap, VecDeque};

use super::history::percentile;

/// They span five minutes once they are a minute apart.
const SAMPLES: usize = 6;

/// The latest readings of etcd's histogram, oldest first: how many fsyncs took at most so many microseconds.
#[derive(Debug, Default)]
pub struct RecentFsyncs(VecDeque<BTreeMap<u64, u64>>);

impl RecentFsyncs {
    pub fn add(&mut self, reading: BTreeMap<u64, u64>) {
        let total = |reading: &BTreeMap<u64, u64>| reading.values().max().copied();
        // etcd has restarted.
        if self.0.back().is_some_and(|last| total(last) > total(&reading)) {
            self.0.clear();
        }
        self.0.drain(..self.0.len().saturating_sub(SAMPLES - 1));
        self.0.push_back(reading);
    }

    /// An idle member syncs nothing, so its figure is of all the time since it started.
    pub fn p99_micros(&self) -> Option<u64> {
        let newest = self.0.back()?;
        let since = |start: &BTreeMap<u64, u64>| {
            let mut faster = 0;
            let weights = newest.iter().map(|(bound, count)| {
                let risen = count.saturating_sub(start.get(bound).copied().unwrap_or(0));
                (*bound, risen.saturating_sub(std::mem::replace(&mut faster, risen)))
            });
            percentile(&weights.collect(), 99).map(|(_, between)| between)
        };
        since(self.0.front()?).or_else(|| since(&BTreeMap::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_spell_shows_at_once_and_is_forgotten() {
        let mut recent = RecentFsyncs::default();
        assert_eq!(recent.p99_micros(), None);
        let mut add = |fast: u64, slow: u64| {
            recent.add([(1000, fast), (64_000, fast + slow)].into());
            recent.p99_micros()
        };
        assert_eq!(add(1_000_000, 0), Some(990));
        assert_eq!(add(1_000_000, 100), Some(63_370));
        let later = Vec::from_iter((1..=5).map(|minute| add(1_000_000 + 100 * minute, 100)));
        assert!(later[3] > Some(50_000) && later[4] == Some(990), "{later:?}");
        assert_eq!(add(0, 100), Some(63_370));
    }
}
