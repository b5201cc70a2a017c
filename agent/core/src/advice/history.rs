//! Condenses an agent's samples into its [`UsageReport`], in bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{DAY, HOUR, MIB, WEEK};
use crate::model::{Growth, Load, UsageReport};

/// The history is forgotten a period at a time, so it spans a week and up to one period more.
const PERIOD: u64 = 6 * HOUR;
const PERIODS: usize = (WEEK / PERIOD) as usize + 1;

/// The host and its member at one moment. Counters run since the boot, the attachment or etcd's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub memory_used_bytes: Option<u64>,
    /// Busy and all ticks.
    pub cpu: Option<(u64, u64)>,
    /// Operations and bytes.
    pub disk: Option<(u64, u64)>,
    /// How many took at most so many microseconds.
    pub fsyncs: BTreeMap<u64, u64>,
    pub db_bytes: u64,
}

#[derive(Debug, Default)]
pub struct History {
    last: Option<(Duration, Sample)>,
    /// Oldest first.
    periods: VecDeque<Period>,
}

#[derive(Debug, Default)]
struct Period {
    seconds: u64,
    memory_peak: Option<u64>,
    db_peak: u64,
    cpu: Spread,
    iops: Spread,
    throughput: Spread,
    /// How many took up to so many microseconds, and longer than the bound before.
    fsyncs: BTreeMap<u64, u64>,
}

/// For how many seconds a figure had each value.
#[derive(Debug, Default)]
struct Spread {
    seconds: BTreeMap<u64, u64>,
    peak: u64,
}

impl History {
    /// `now` is by a steady clock.
    pub fn add(&mut self, now: Duration, sample: Sample) {
        if self.periods.back().is_none_or(|period| period.seconds >= PERIOD) {
            self.periods.drain(..self.periods.len().saturating_sub(PERIODS - 1));
            self.periods.push_back(Period::default());
        }
        let Some(period) = self.periods.back_mut() else { return };
        period.memory_peak = period.memory_peak.max(sample.memory_used_bytes);
        period.db_peak = period.db_peak.max(sample.db_bytes);
        if let Some((then, last)) = &self.last {
            period.add_change(now.saturating_sub(*then).as_secs().max(1), last, &sample);
        }
        self.last = Some((now, sample));
    }

    /// The member does not run. The time until the next sample says nothing about its load.
    pub fn interrupt(&mut self) {
        self.last = None;
    }

    pub fn seconds(&self) -> u64 {
        self.periods.iter().map(|period| period.seconds).sum()
    }

    /// Without what the instance is, which the caller knows.
    pub fn report(&self) -> UsageReport {
        let fsyncs = merge(self.periods.iter().map(|period| &period.fsyncs));
        UsageReport {
            seconds: self.seconds(),
            memory_peak_bytes: self.periods.iter().filter_map(|period| period.memory_peak).max(),
            cpu_percent: self.load(|period| &period.cpu),
            iops: self.load(|period| &period.iops),
            throughput_mib: self.load(|period| &period.throughput),
            fsyncs: fsyncs.values().sum(),
            fsync_p99_micros: percentile(&fsyncs, 99).map(|(_, between)| between),
            growth: self.growth(),
            ..UsageReport::default()
        }
    }

    fn load(&self, of: fn(&Period) -> &Spread) -> Option<Load> {
        let peak = self.periods.iter().map(|period| of(period).peak).max()?;
        let (p95, _) = percentile(&merge(self.periods.iter().map(|period| &of(period).seconds)), 95)?;
        Some(Load { p95: p95.min(peak), peak })
    }

    /// From the peak of the first half to that of the second, so that regular defragmentation does not hide it.
    fn growth(&self) -> Option<Growth> {
        let whole = Vec::from_iter(self.periods.iter().filter(|period| period.seconds >= PERIOD));
        let (first, second) = whole[whole.len() % 2..].split_at(whole.len() / 2);
        let span = |half: &[&Period]| half.iter().map(|period| period.seconds).sum::<u64>();
        let peak = |half: &[&Period]| half.iter().map(|period| period.db_peak).max();
        let (grown, seconds) = (peak(second)?.saturating_sub(peak(first)?), span(first) + span(second));
        (seconds >= DAY).then(|| Growth { bytes_a_day: grown.saturating_mul(DAY) / span(second), seconds })
    }
}

impl Period {
    /// A counter that has fallen began again, and tells nothing this time.
    fn add_change(&mut self, seconds: u64, last: &Sample, sample: &Sample) {
        let rise = |last: Option<(u64, u64)>, now: Option<(u64, u64)>| {
            now?.0.checked_sub(last?.0).zip(now?.1.checked_sub(last?.1))
        };
        self.seconds += seconds;
        if let Some((busy, all)) = rise(last.cpu, sample.cpu).filter(|(_, all)| *all > 0) {
            self.cpu.add((100 * busy).div_ceil(all), seconds);
        }
        if let Some((operations, bytes)) = rise(last.disk, sample.disk) {
            self.iops.add(operations.div_ceil(seconds), seconds);
            self.throughput.add(bytes.div_ceil(seconds * MIB), seconds);
        }
        let risen = sample.fsyncs.iter().map(|(bound, now)| Some((*bound, now.checked_sub(*last.fsyncs.get(bound)?)?)));
        let mut faster = 0;
        for (bound, count) in risen.collect::<Option<Vec<_>>>().unwrap_or_default() {
            *self.fsyncs.entry(bound).or_default() += count.saturating_sub(faster);
            faster = faster.max(count);
        }
    }
}

impl Spread {
    /// Values are rounded up by at most a sixteenth, which bounds the number of entries.
    fn add(&mut self, value: u64, seconds: u64) {
        let step = (value.next_power_of_two() / 32).max(1);
        *self.seconds.entry(value.next_multiple_of(step)).or_default() += seconds;
        self.peak = self.peak.max(value);
    }
}

fn merge<'a>(parts: impl Iterator<Item = &'a BTreeMap<u64, u64>>) -> BTreeMap<u64, u64> {
    let mut all = BTreeMap::new();
    parts.flatten().for_each(|(bound, weight)| *all.entry(*bound).or_default() += weight);
    all
}

/// The bound that the percentile lies under, and its place between that and the bound before, as Prometheus has it.
pub(super) fn percentile(weights: &BTreeMap<u64, u64>, percent: u64) -> Option<(u64, u64)> {
    let mut rank = (weights.values().sum::<u64>() * percent).div_ceil(100).max(1);
    let mut lower = 0;
    for (&upper, &weight) in weights {
        if rank <= weight {
            return Some((upper, lower + (upper - lower) * rank / weight));
        }
        (rank, lower) = (rank - weight, upper);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample a minute. `minute` gives that minute's CPU percent and operations a second, and the database's size.
    fn history(minutes: u64, minute: impl Fn(u64) -> (u64, u64, u64)) -> History {
        let (mut history, mut busy, mut operations) = (History::default(), 0, 0);
        for now in 0..=minutes {
            let (cpu, iops, db_bytes) = minute(now);
            (busy, operations) = (busy + cpu, operations + 60 * iops);
            let (cpu, disk) = (Some((busy, 100 * now)), Some((operations, 4096 * operations)));
            let fsyncs = [(1000, 90 * now), (8000, 98 * now), (16_000, 100 * now)].into();
            history.add(
                Duration::from_mins(now),
                Sample { memory_used_bytes: Some(db_bytes), cpu, disk, fsyncs, db_bytes },
            );
        }
        history
    }

    #[test]
    fn a_rare_burst_is_the_peak_and_a_common_one_the_percentile() {
        let bursts = |every| history(200, |now| if now % every == 0 { (90, 2900, 0) } else { (10, 20, 0) }).report();
        assert_eq!(bursts(50).cpu_percent, Some(Load { p95: 10, peak: 90 }));
        assert_eq!(bursts(10).iops, Some(Load { p95: 2900, peak: 2900 }));
        assert_eq!(bursts(10).throughput_mib, Some(Load { p95: 12, peak: 12 }));
        assert_eq!((bursts(10).fsyncs, bursts(10).fsync_p99_micros), (20_000, Some(12_000)));
    }

    #[test]
    fn what_is_over_a_week_old_is_forgotten() {
        let report = history(9 * 24 * 60, |now| if now < 24 * 60 { (99, 0, 99) } else { (5, 0, 7) }).report();
        assert_eq!((report.cpu_percent, report.memory_peak_bytes), (Some(Load { p95: 5, peak: 5 }), Some(7)));
        assert!((WEEK..=WEEK + PERIOD).contains(&report.seconds));
    }

    #[test]
    fn growth_takes_a_day_to_tell_and_is_not_hidden_by_defragmentation() {
        let growth = |minutes, size: fn(u64) -> u64| history(minutes, |now| (0, 0, size(now))).report().growth;
        assert_eq!(growth(23 * 60, |now| now), None);
        assert_eq!(growth(24 * 60, |now| now), Some(Growth { bytes_a_day: 1440, seconds: DAY }));
        assert_eq!(growth(96 * 60, |now| now + now % 720 * 100).map(|it| it.bytes_a_day), Some(1440));
        assert_eq!(growth(96 * 60, |now| 9000 - now).map(|it| it.bytes_a_day), Some(0));
    }

    #[test]
    fn neither_a_pause_nor_a_counter_that_begins_again_is_measured() {
        let mut history = history(10, |_| (10, 20, 0));
        let before = history.report();
        let restarted = Sample { disk: Some((1, 1)), fsyncs: [(1000, 1), (16_000, 5)].into(), ..Sample::default() };
        history.add(Duration::from_mins(11), restarted.clone());
        history.interrupt();
        history.add(Duration::from_mins(99), restarted);
        assert_eq!(history.report(), UsageReport { seconds: 660, ..before });
    }
}
