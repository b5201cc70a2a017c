//! `berth advise`: from what the agents have measured to an instance type, a quota and a volume that fit each other.
//! docs/sizing.md has the rules in words.

mod compute;
mod history;
mod instances;
mod recent;
mod speed;
mod storage;
#[cfg(test)]
mod tests;

use bytesize::{GIB, MIB};
use serde::Serialize;

pub use self::history::{History, Sample};
pub use self::recent::RecentFsyncs;
pub use self::speed::{FSYNC_MICROS_MAX, FSYNCS_MIN};
use crate::model::{BerthName, UsageReport};
use crate::observe::Capacity;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const WEEK: u64 = 7 * DAY;
/// A shorter span may hold nothing but a member's start.
const SPAN_TO_JUDGE: u64 = HOUR;
/// Of what there is, in percent. Sizes are short above the first, and rates above the second.
const SIZE_LIMIT: u64 = 80;
const RATE_LIMIT: u64 = 70;

/// What is known of one berth.
#[derive(Clone, Debug)]
pub struct Member {
    pub berth: BerthName,
    pub usage: UsageReport,
    pub db_bytes: u64,
    pub db_used_bytes: u64,
    pub quota: u64,
    /// Used and all bytes.
    pub filesystem: Option<(u64, u64)>,
    pub volume: Option<Capacity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Advice {
    /// For each subject, the member that is worst off.
    pub findings: Vec<Finding>,
    pub changes: Vec<Change>,
    /// What no setting mends, and what could not be judged.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub subject: Subject,
    pub verdict: Verdict,
    pub berth: BerthName,
    /// In the subject's unit.
    pub measured: Option<u64>,
    /// Above this, it is short.
    pub threshold: Option<u64>,
    /// Over how long it was measured. Zero for a size as it is now.
    pub seconds: u64,
}

/// Each with what is measured of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Bytes: the peak in use, and the database as it will be.
    Memory,
    /// Percent, at the 95th percentile.
    Cpu,
    /// Microseconds, at the 99th percentile.
    Fsync,
    /// At the 95th percentile.
    Iops,
    /// MiB/s, at the 95th percentile.
    Throughput,
    /// Bytes a day. It has no threshold, and counts toward memory, quota and volume.
    Growth,
    /// Bytes: the database as it will be.
    Quota,
    /// Bytes: what is in use, the growth, and a second copy of the database.
    Volume,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Fine,
    TooLittleData,
    Short,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub setting: Setting,
    pub from: String,
    pub to: String,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Setting {
    InstanceType,
    Quota,
    VolumeSize,
    Iops,
    Throughput,
}

/// The config's key, where it has one.
impl From<Setting> for &str {
    fn from(setting: Setting) -> Self {
        match setting {
            Setting::InstanceType => "instance-type",
            Setting::Quota => "etcd.quota",
            Setting::VolumeSize => "volume.size",
            Setting::Iops => "volume.iops",
            Setting::Throughput => "volume.throughput",
        }
    }
}

/// `is_complete` says that no member is missing. One that is may be the busiest, so nothing is then made smaller.
pub fn advise(members: &[Member], is_complete: bool) -> Advice {
    let mut advice = Advice::default();
    // Each rule takes what the ones before it have decided.
    let quota = storage::quota(members, &mut advice);
    compute::instance_type(members, quota, is_complete, &mut advice);
    let gib_for_iops = speed::rates(members, &mut advice);
    storage::volume_size(members, quota, gib_for_iops, &mut advice);
    advice.findings.sort_by_key(|finding| finding.subject as u8);
    advice.changes.sort_by_key(|change| change.setting);
    advice
}

impl Advice {
    /// Keeps and gives the finding of the member that is worst off.
    fn judge(&mut self, members: &[Member], find: impl Fn(&Member) -> Finding) -> Option<Finding> {
        let share = |it: &Finding| {
            (u128::from(it.measured.unwrap_or_default()) << 32) / u128::from(it.threshold.unwrap_or(1).max(1))
        };
        let worst = members.iter().rev().map(find).max_by_key(|finding| (finding.verdict, share(finding)))?;
        self.findings.push(worst.clone());
        Some(worst)
    }

    fn change(&mut self, setting: Setting, from: impl ToString, to: impl ToString, why: impl Into<String>) {
        self.changes.push(Change { setting, from: from.to_string(), to: to.to_string(), why: why.into() });
    }
}

impl Member {
    /// A figure that holds as it is now, or at any peak.
    fn size(&self, subject: Subject, measured: Option<u64>, threshold: Option<u64>, seconds: u64) -> Finding {
        let verdict = match measured.zip(threshold) {
            Some((measured, threshold)) if measured > threshold => Verdict::Short,
            Some(_) => Verdict::Fine,
            None => Verdict::TooLittleData,
        };
        Finding { subject, verdict, berth: self.berth, measured, threshold, seconds }
    }

    /// A percentile, which means nothing over a short span.
    fn rate(&self, subject: Subject, measured: Option<u64>, threshold: Option<u64>) -> Finding {
        let finding = self.size(subject, measured, threshold, self.usage.seconds);
        if finding.seconds < SPAN_TO_JUDGE { Finding { verdict: Verdict::TooLittleData, ..finding } } else { finding }
    }
}

impl Finding {
    fn is_short(&self) -> bool {
        self.verdict == Verdict::Short
    }
}

/// Reports are outside input, so no figure in them may overflow a rule.
fn percent_of(amount: u64, percent: u64) -> u64 {
    (u128::from(amount) * u128::from(percent) / 100).try_into().unwrap_or(u64::MAX)
}
