//! What an agent has measured of its host and its member, for `berth advise`. It covers the last week at most, and
//! only the time since the agent started. What could not be measured is absent.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageReport {
    pub instance_type: Option<String>,
    /// `x86_64` or `aarch64`.
    pub architecture: Option<String>,
    pub cpus: Option<u64>,
    /// What the kernel has, which is a little less than the instance type's.
    pub memory_bytes: Option<u64>,
    /// For how long the member has been measured. Time in which it did not run does not count.
    pub seconds: u64,
    /// The most that the kernel could not have reclaimed. The database's pages are not in it.
    pub memory_peak_bytes: Option<u64>,
    /// Of all cores. Time that the hypervisor took counts as busy.
    pub cpu_percent: Option<Load>,
    /// Reads and writes on the berth's volume.
    pub iops: Option<Load>,
    pub throughput_mib: Option<Load>,
    /// Of etcd's write-ahead log.
    pub fsyncs: u64,
    pub fsync_p99_micros: Option<u64>,
    /// The same of the last five minutes.
    pub recent_fsync_p99_micros: Option<u64>,
    pub growth: Option<Growth>,
}

/// Of the averages between samples, which are a minute apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub p95: u64,
    pub peak: u64,
}

/// Of the database's file. One that shrinks has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Growth {
    pub bytes_a_day: u64,
    pub seconds: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_still_read() {
        let json = r#"{"instance_type":"m6i.large","cpus":2,"memory_bytes":8,"seconds":60,"memory_peak_bytes":1,
            "cpu_percent":{"p95":3,"peak":4},"iops":{"p95":5,"peak":6},"throughput_mib":null,"fsyncs":7,
            "fsync_p99_micros":900,"growth":{"bytes_a_day":10,"seconds":11},"of_a_later_release":true}"#;
        let read: UsageReport = serde_json::from_str(json).unwrap();
        assert_eq!((read.cpu_percent, read.fsync_p99_micros), (Some(Load { p95: 3, peak: 4 }), Some(900)));
        assert_eq!((read.memory_peak_bytes, read.growth), (Some(1), Some(Growth { bytes_a_day: 10, seconds: 11 })));
    }
}
