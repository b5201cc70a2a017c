//! The figures in the kernel's files, as proc(5) describes them, and in etcd's metrics.

use std::collections::BTreeMap;
use std::path::Path;

/// Whatever the device's own is.
const SECTOR_BYTES: u64 = 512;

/// The numbers after `start`, on the first line that has it.
fn numbers(text: &str, start: &str) -> Option<Vec<u64>> {
    let line = text.lines().find_map(|line| line.strip_prefix(start))?;
    Some(line.split_whitespace().map_while(|word| word.parse().ok()).collect())
}

/// The bytes that cannot be reclaimed, and all.
pub(super) fn memory(meminfo: &str) -> Option<(u64, u64)> {
    let bytes = |name| Some(numbers(meminfo, name)?.first()? << 10);
    let all = bytes("MemTotal:")?;
    Some((all.checked_sub(bytes("MemAvailable:")?)?, all))
}

/// Busy and all ticks. The columns after `steal` repeat a part of the first two.
pub(super) fn cpu(stat: &str) -> Option<(u64, u64)> {
    let [user, nice, system, idle, iowait, irq, softirq, steal, ..] = numbers(stat, "cpu ")?[..] else { return None };
    let busy = user + nice + system + irq + softirq + steal;
    Some((busy, busy + idle + iowait))
}

pub(super) fn cpus(stat: &str) -> Option<u64> {
    let count = stat.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count();
    u64::try_from(count).ok().filter(|count| *count > 0)
}

/// The operations and bytes of the device that is mounted at `mount_point`.
pub(super) fn disk(mountinfo: &str, mount_point: &Path, diskstats: &str) -> Option<(u64, u64)> {
    let mut mounts = mountinfo.lines().map(|line| Vec::from_iter(line.split(' ')));
    let mount = mounts.rfind(|fields| fields.get(4).is_some_and(|at| Path::new(at) == mount_point))?;
    let (major, minor) = mount[2].split_once(':')?;
    let mut devices = diskstats.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let device = devices.find(|fields| fields.starts_with(&[major, minor]))?;
    let field = |index: usize| device.get(index)?.parse::<u64>().ok();
    Some((field(3)? + field(7)?, (field(5)? + field(9)?) * SECTOR_BYTES))
}

/// How many took at most so many microseconds. Those beyond the last bound count as taking twice that.
pub(super) fn fsyncs(metrics: &str) -> BTreeMap<u64, u64> {
    let mut counts = BTreeMap::new();
    for line in metrics.lines() {
        let bucket = line.strip_prefix("etcd_disk_wal_fsync_duration_seconds_bucket{le=\"");
        let Some((bound, count)) = bucket.and_then(|rest| rest.split_once("\"} ")) else { continue };
        let (Ok(bound), Ok(count)) = (bound.parse::<f64>(), count.parse::<f64>()) else { continue };
        let beyond = || 2 * counts.last_key_value().map_or(0, |(last, _)| *last);
        counts.insert(if bound.is_finite() { (bound * 1e6).round() as u64 } else { beyond() }, count as u64);
    }
    counts
}

pub(super) fn db_bytes(metrics: &str) -> Option<u64> {
    let value = metrics.lines().find_map(|line| line.strip_prefix("etcd_mvcc_db_total_size_in_bytes "))?;
    value.parse::<f64>().ok().map(|bytes| bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_files_are_read() {
        assert_eq!(
            memory("MemTotal:   8000 kB\nMemFree: 1 kB\nMemAvailable:  6000 kB\n"),
            Some((2000 << 10, 8000 << 10))
        );
        let stat = "cpu  10 1 4 80 3 0 1 1 7 0\ncpu0 5 1 2 40 3 0 1 1 7 0\ncpu1 5 0 2 40 0 0 0 0 0 0\nintr 9\n";
        assert_eq!((cpu(stat), cpus(stat)), (Some((17, 100)), Some(2)));
        let mounts = "20 1 259:1 / / rw - xfs /dev/nvme0n1p1 rw\n31 20 259:4 / /data rw - ext4 /dev/nvme1n1 rw\n";
        let stats = " 259 1 nvme0n1p1 9 9 9 9 9 9 9 9 0 9 9\n 259 4 nvme1n1 5 1 40 2 100 7 800 30 0 20 32\n";
        assert_eq!(disk(mounts, Path::new("/data"), stats), Some((105, 840 * 512)));
        assert_eq!(disk(mounts, Path::new("/other"), stats), None);
        assert_eq!((memory(""), cpu("cpu  1 2"), cpus("")), (None, None, None));
    }

    #[test]
    fn etcds_metrics_are_read() {
        let metrics = "# TYPE etcd_mvcc_db_total_size_in_bytes gauge\netcd_mvcc_db_total_size_in_bytes 2.048e+07\n\
            etcd_disk_wal_fsync_duration_seconds_bucket{le=\"0.001\"} 7\n\
            etcd_disk_wal_fsync_duration_seconds_bucket{le=\"8.192\"} 1.2e+06\n\
            etcd_disk_wal_fsync_duration_seconds_bucket{le=\"+Inf\"} 1.200001e+06\n";
        assert_eq!(db_bytes(metrics), Some(20_480_000));
        assert_eq!(fsyncs(metrics), [(1000, 7), (8_192_000, 1_200_000), (16_384_000, 1_200_001)].into());
    }
}
