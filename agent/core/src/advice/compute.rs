//! The instance type.

use super::instances::InstanceType;
use super::storage::Quota;
use super::{Advice, Finding, Member, RATE_LIMIT, SIZE_LIMIT, Setting, Subject, Verdict, WEEK, percent_of};
use crate::config::format_size;

/// About the share of its CPUs that a burstable instance earns credits for.
const BURSTABLE_LIMIT: u64 = 20;
/// A smaller type must be at most this full, in percent, so that the advice does not swing back.
const FULL_AFTER_SHRINKING: u64 = 50;

impl Member {
    /// etcd maps its whole database, and is slow once that does not stay in memory.
    fn memory_ahead(&self) -> Option<u64> {
        Some(self.usage.memory_peak_bytes?.saturating_add(self.db_ahead()))
    }

    fn instance(&self) -> Option<InstanceType> {
        InstanceType::parse(self.usage.instance_type.as_deref()?)
    }

    /// Its memory and the given CPU load on another type, in percent.
    fn load_on(&self, other: &InstanceType, cpu: u64) -> Option<(u128, u128)> {
        let now = self.instance()?;
        let memory = u128::from(self.usage.memory_bytes?) * u128::from(other.memory) / u128::from(now.memory);
        let needed = u128::from(self.memory_ahead()?) * 100;
        Some((needed.div_ceil(memory.max(1)), (u128::from(cpu) * u128::from(now.cpus)).div_ceil(other.cpus.into())))
    }
}

pub(super) fn instance_type(members: &[Member], quota: Quota, is_complete: bool, advice: &mut Advice) {
    let memory = advice.judge(members, |it| {
        let threshold = it.usage.memory_bytes.map(|bytes| percent_of(bytes, SIZE_LIMIT));
        it.size(Subject::Memory, it.memory_ahead(), threshold, it.usage.seconds)
    });
    let cpu = advice.judge(members, |it| {
        let limit = if it.instance().is_some_and(|it| it.is_burstable()) { BURSTABLE_LIMIT } else { RATE_LIMIT };
        it.rate(Subject::Cpu, it.usage.cpu_percent.map(|load| load.p95), Some(limit))
    });
    let (Some(memory), Some(cpu), Some(first)) = (memory, cpu, members.first()) else { return };
    let is_short = memory.is_short() || cpu.is_short();

    let name = first.usage.instance_type.as_deref();
    if members.iter().any(|member| member.usage.instance_type.as_deref() != name) {
        return advice
            .notes
            .push("The members' instance types differ or are not all known, so none is advised.".into());
    }
    let Some(now) = first.instance() else {
        let name = name.unwrap_or("their type");
        let note = format!("The instances may be too small, and the sizes beside {name} are unknown. Choose a larger.");
        return advice.notes.extend((is_short || quota.is_raised).then_some(note));
    };

    if is_short || (quota.is_raised && quota.bytes > now.memory) {
        grow(members, &now, quota, [&memory, &cpu], advice);
    } else if is_complete && members.iter().all(|member| member.usage.seconds >= WEEK) && cpu.verdict == Verdict::Fine {
        shrink(members, &now, quota, advice);
    }
}

fn grow(members: &[Member], now: &InstanceType, quota: Quota, [memory, cpu]: [&Finding; 2], advice: &mut Advice) {
    let busy = cpu.measured.filter(|_| cpu.is_short()).unwrap_or_default();
    let is_enough = |other: &&InstanceType| {
        let mut loads = members.iter().filter_map(|member| member.load_on(other, busy));
        *other != now
            && (other.cpus >= now.cpus && other.memory >= now.memory)
            && (!quota.is_raised || other.memory >= quota.bytes)
            && loads.all(|(memory, cpu)| memory <= SIZE_LIMIT.into() && cpu <= RATE_LIMIT.into())
    };
    let own_family = if cpu.is_short() { Vec::new() } else { now.sizes() };
    let steady = now.steady();
    let Some(larger) = own_family.iter().chain(&steady).find(is_enough) else {
        let needed = format_size(memory.measured.unwrap_or_default().max(quota.bytes));
        let note = format!("{now} is too small, and so is each size that this command knows of its family.");
        return advice.notes.push(format!("{note} Choose a type with more CPUs, and well over {needed} of memory."));
    };
    let why = match (memory.is_short(), cpu.is_short()) {
        (true, true) => "memory and CPU are short",
        (true, false) => "memory is short",
        (false, true) if now.is_burstable() => "a burstable type runs out of credits under this load",
        (false, true) => "CPU is short",
        (false, false) => "a database as large as the quota must fit in memory",
    };
    advice.change(Setting::InstanceType, now, larger, why);
}

/// By the peaks, and not by percentiles: a member that is starved at its worst minute loses its leadership.
fn shrink(members: &[Member], now: &InstanceType, quota: Quota, advice: &mut Advice) {
    let Some(smaller) = now.smaller().filter(|smaller| smaller.memory >= quota.bytes) else { return };
    let fullest = |member: &Member| {
        let (memory, cpu) = member.load_on(&smaller, member.usage.cpu_percent?.peak)?;
        Some(memory.max(cpu))
    };
    let fullest = members.iter().map(fullest).collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
    if let Some(percent) = fullest.filter(|percent| *percent <= FULL_AFTER_SHRINKING.into()) {
        let why = format!(
            "a week's peaks of memory and CPU would fill {percent}% of it, and up to {FULL_AFTER_SHRINKING}% is allowed"
        );
        advice.change(Setting::InstanceType, now, smaller, why);
    }
}
