//! The volume's IOPS and throughput, and the fsync latency that they serve.

use super::{Advice, Finding, Member, RATE_LIMIT, Setting, Subject, Verdict, percent_of};
use crate::model::{Load, UsageReport};
use crate::observe::Capacity;

/// etcd's FAQ asks for a 99th percentile below this.
pub const FSYNC_MICROS_MAX: u64 = 10_000;
/// With fewer, the 99th percentile is a handful of them.
pub const FSYNCS_MIN: u64 = 1000;
/// Within the limits of gp3, io1 and io2 alike.
const IOPS_MAX: u64 = 64_000;
const THROUGHPUT_MAX: u64 = 2000;
/// gp3 takes a MiB/s for each so many IOPS.
const IOPS_A_MIB: u64 = 4;

/// Gives the size in GiB that the new rates need, or zero if they stay.
pub(super) fn rates(members: &[Member], advice: &mut Advice) -> u64 {
    let fsync = advice.judge(members, |it| {
        let finding = it.rate(Subject::Fsync, it.usage.fsync_p99_micros, Some(FSYNC_MICROS_MAX));
        if it.usage.fsyncs < FSYNCS_MIN { Finding { verdict: Verdict::TooLittleData, ..finding } } else { finding }
    });
    let iops = Rate::judge(members, advice, Subject::Iops, |usage| usage.iops, |volume| volume.iops);
    let throughput = Rate::judge(members, advice, Subject::Throughput, |it| it.throughput_mib, |it| it.throughput);

    let new_throughput = throughput.and_then(|rate| rate.raise(rate.wanted, 25, THROUGHPUT_MAX));
    let for_throughput = new_throughput.unwrap_or_default() * IOPS_A_MIB;
    let new_iops = iops.and_then(|rate| rate.raise(rate.wanted.max(for_throughput), 500, IOPS_MAX));
    if let Some((rate, to)) = throughput.zip(new_throughput) {
        advice.change(Setting::Throughput, rate.least, to, "twice what is measured");
    }
    if let Some(rate) = iops {
        // The config checks the throughput against `volume.iops`, which the volumes may have outgrown.
        match new_iops {
            Some(to) if rate.wanted >= for_throughput => {
                advice.change(Setting::Iops, rate.least, to, "twice what is measured");
            }
            _ if new_throughput.is_some() => {
                let to = new_iops.unwrap_or(rate.most);
                advice.change(Setting::Iops, rate.least, to, "EBS bounds the throughput by the IOPS");
            }
            _ => {}
        }
    }

    let is_raised = new_iops.or(new_throughput).is_some();
    if [iops, throughput].iter().flatten().any(|rate| rate.wanted > 0) && !is_raised {
        advice.notes.push("The volumes are near the highest rates that this command advises.".into());
    } else if fsync.is_some_and(|finding| finding.is_short()) && !is_raised {
        advice.notes.push(match iops {
            Some(_) => "fsync is slow though the volumes are below their limits, so more IOPS would not help. Look at \
                        the instance type's EBS bandwidth, or change the volumes to io2."
                .into(),
            None if members.iter().any(|it| it.volume.is_none()) => "fsync is slow, and the IOPS are unknown.".into(),
            None => "fsync is slow, and the volumes have no IOPS to set. gp3 and io2 have.".into(),
        });
    }
    let Some(to) = new_iops.or(iops.map(|rate| rate.most)).filter(|_| is_raised) else { return 0 };
    members.iter().filter_map(|member| member.volume).map(|volume| gib_for(to, volume)).max().unwrap_or_default()
}

/// gp3 takes 500 IOPS a GiB, and 3000 at any size. io1 takes 50, and is told from io2 only by having more than that.
fn gib_for(iops: u64, volume: Capacity) -> u64 {
    let may_be_io1 = volume.iops.is_some_and(|now| u64::from(now) <= volume.size_gib.saturating_mul(50));
    match volume.throughput {
        Some(_) if iops <= 3000 => 1,
        None if may_be_io1 => iops.div_ceil(50),
        _ => iops.div_ceil(500),
    }
}

#[derive(Clone, Copy)]
struct Rate {
    /// Of what the volumes have.
    least: u64,
    most: u64,
    /// Zero unless it is short.
    wanted: u64,
}

impl Rate {
    /// `None` unless every volume has that rate to set.
    fn judge(
        members: &[Member],
        advice: &mut Advice,
        subject: Subject,
        used: fn(&UsageReport) -> Option<Load>,
        set: fn(Capacity) -> Option<u32>,
    ) -> Option<Self> {
        let limit = |member: &Member| member.volume.and_then(set).map(u64::from);
        // Such as gp2. A volume that could not be described is another matter, and has its finding.
        if members.iter().any(|member| member.volume.is_some() && limit(member).is_none()) {
            return None;
        }
        let p95 = |member: &Member| used(&member.usage).map(|load| load.p95);
        let find = |it: &Member| it.rate(subject, p95(it), limit(it).map(|limit| percent_of(limit, RATE_LIMIT)));
        advice.judge(members, find);
        let limits: Vec<u64> = members.iter().map(limit).collect::<Option<_>>()?;
        let busiest = members.iter().filter(|member| find(member).is_short()).filter_map(p95).max();
        let wanted = percent_of(busiest.unwrap_or_default(), 200);
        Some(Self { least: *limits.iter().min()?, most: *limits.iter().max()?, wanted })
    }

    /// Never below what a volume has.
    fn raise(self, wanted: u64, step: u64, max: u64) -> Option<u64> {
        let wanted = wanted.min(max);
        (wanted > self.least).then(|| wanted.next_multiple_of(step).max(self.most))
    }
}
