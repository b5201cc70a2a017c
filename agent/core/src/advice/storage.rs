//! The quota and the volume's size.

use super::{Advice, Finding, GIB, MIB, Member, SIZE_LIMIT, Setting, Subject, Verdict, percent_of};
use crate::config::format_size;

/// How far growth is projected.
const DAYS_AHEAD: u64 = 30;
/// The largest that etcd suggests. It warns of a larger one at its start.
const SUGGESTED_QUOTA: u64 = 8 * GIB;
/// The largest that the config takes.
const QUOTA_MAX: u64 = 1024 * GIB;
/// The largest that the templates take, and that every SSD type has.
const VOLUME_GIB_MAX: u64 = 16_384;
/// In percent of the quota: the database, a defragmentation's copy, and the logs and binaries beside them.
const VOLUME_FOR_QUOTA: u64 = 250;

/// The quota that the cluster is to have.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quota {
    pub bytes: u64,
    pub is_raised: bool,
}

impl Member {
    /// Growth that is unknown counts as none, and its finding says so.
    fn growth_ahead(&self) -> u64 {
        self.usage.growth.map_or(0, |growth| growth.bytes_a_day.saturating_mul(DAYS_AHEAD))
    }

    pub(super) fn db_ahead(&self) -> u64 {
        self.db_bytes.saturating_add(self.growth_ahead())
    }

    fn growth_seconds(&self) -> u64 {
        self.usage.growth.map_or(0, |growth| growth.seconds)
    }

    /// What is in use, the growth, and a second copy of the database for a defragmentation or a restore.
    fn space_ahead(&self) -> Option<u64> {
        let copy = self.db_used_bytes.saturating_add(self.growth_ahead());
        Some(self.filesystem?.0.saturating_add(self.growth_ahead()).saturating_add(copy))
    }
}

pub(super) fn quota(members: &[Member], advice: &mut Advice) -> Quota {
    advice.judge(members, |member| match member.usage.growth {
        Some(growth) => {
            let finding = member.size(Subject::Growth, Some(growth.bytes_a_day), None, growth.seconds);
            Finding { verdict: Verdict::Fine, ..finding }
        }
        None => member.size(Subject::Growth, None, None, member.usage.seconds),
    });
    let finding = advice.judge(members, |it| {
        it.size(Subject::Quota, Some(it.db_ahead()), Some(percent_of(it.quota, SIZE_LIMIT)), it.growth_seconds())
    });
    let now = members.iter().map(|member| member.quota).max().unwrap_or_default();
    let kept = Quota { bytes: now, is_raised: false };
    if !finding.is_some_and(|finding| finding.is_short()) {
        return kept;
    }
    let live = members.iter().map(|it| it.db_used_bytes.saturating_add(it.growth_ahead())).max().unwrap_or_default();
    let doubled = live.min(QUOTA_MAX / 2) * 2;
    if doubled <= now {
        let live = format_size(live);
        advice.notes.push(format!("The data needs only {live} of the database's file. `berth defrag` frees the rest."));
        return kept;
    }
    let mut bytes = doubled.next_power_of_two().max(MIB);
    if now < SUGGESTED_QUOTA && live <= percent_of(SUGGESTED_QUOTA, SIZE_LIMIT) {
        bytes = bytes.min(SUGGESTED_QUOTA);
    }
    if bytes > SUGGESTED_QUOTA {
        advice.notes.push("etcd suggests a quota of 8GiB at most. See first that the history is compacted.".into());
    }
    let why = format!("the data needs {}, and should have room to grow", format_size(live));
    advice.change(Setting::Quota, format_size(now), format_size(bytes), why);
    Quota { bytes, is_raised: true }
}

pub(super) fn volume_size(members: &[Member], quota: Quota, gib_for_iops: u64, advice: &mut Advice) {
    let finding = advice.judge(members, |it| {
        let threshold = it.filesystem.map(|(_, all)| percent_of(all, SIZE_LIMIT));
        it.size(Subject::Volume, it.space_ahead(), threshold, it.growth_seconds())
    });
    let size_gib = |it: &Member| it.volume.map(|volume| volume.size_gib).or(Some(it.filesystem?.1.div_ceil(GIB)));
    let sizes = || members.iter().filter_map(size_gib);
    let Some((least, most)) = sizes().min().zip(sizes().max()) else { return };

    let for_data = finding.filter(Finding::is_short).and_then(|_| members.iter().filter_map(Member::space_ahead).max());
    let for_quota = percent_of(quota.bytes, VOLUME_FOR_QUOTA).div_ceil(GIB);
    let needs = [
        (for_data.map_or(0, |bytes| percent_of(bytes, 200).div_ceil(GIB)), "twice what the data and its copy need"),
        (if quota.is_raised { for_quota } else { 0 }, "two and a half times the quota"),
        (gib_for_iops, "EBS bounds the IOPS by the size"),
    ];
    let (needed, why) = needs.into_iter().max().unwrap_or_default();
    // The config checks both against `volume.size`, which the volumes may have outgrown.
    let is_checked = quota.is_raised || gib_for_iops > 0;
    // A stack refuses a size below any volume's.
    let size = needed.min(VOLUME_GIB_MAX).max(most);
    if needed > least || is_checked {
        let why = if needed > least { why } else { "the other settings are checked against it" };
        advice.change(Setting::VolumeSize, format!("{least}GiB"), format!("{size}GiB"), why);
    } else if for_data.is_some() {
        advice.notes.push("A filesystem is smaller than its volume. `berth status` says why it has not grown.".into());
    }
    if for_quota > size {
        let quota = format_size(quota.bytes);
        advice
            .notes
            .push(format!("A database that grew to its quota of {quota} would need volumes of {for_quota}GiB."));
    }
}
