use proptest::prelude::*;

use super::*;
use crate::config;
use crate::model::{Growth, Load};

/// A quiet member of the default stack, measured for two days.
fn quiet(number: u8) -> Member {
    let usage = UsageReport {
        instance_type: Some("m6i.large".into()),
        architecture: None,
        cpus: Some(2),
        memory_bytes: Some(7700 * MIB),
        seconds: 2 * DAY,
        memory_peak_bytes: Some(600 * MIB),
        cpu_percent: load(8),
        iops: load(200),
        throughput_mib: load(2),
        fsyncs: 100_000,
        fsync_p99_micros: Some(3000),
        recent_fsync_p99_micros: None,
        growth: growth(0),
    };
    Member {
        berth: BerthName::new(number).unwrap(),
        usage,
        db_bytes: 200 * MIB,
        db_used_bytes: 150 * MIB,
        quota: 8 * GIB,
        filesystem: Some((GIB, 20 * GIB)),
        volume: Some(Capacity { size_gib: 20, iops: Some(3000), throughput: Some(125) }),
    }
}

fn load(p95: u64) -> Option<Load> {
    Some(Load { p95, peak: p95 })
}

fn growth(bytes_a_day: u64) -> Option<Growth> {
    Some(Growth { bytes_a_day, seconds: 2 * DAY })
}

fn on(member: &mut Member, instance_type: &str, gib: u64) {
    (member.usage.instance_type, member.usage.memory_bytes) = (Some(instance_type.into()), Some(gib * 960 * MIB));
}

fn holding(member: &mut Member, bytes: u64) {
    (member.db_bytes, member.db_used_bytes) = (bytes, bytes);
}

fn three(change: impl Fn(&mut Member)) -> [Member; 3] {
    let mut members = [0, 1, 2].map(quiet);
    members.iter_mut().for_each(change);
    members
}

fn changes(advice: &Advice) -> String {
    Vec::from_iter(advice.changes.iter().map(|change| format!("{}={}", <&str>::from(change.setting), change.to)))
        .join(" ")
}

/// Its name, what differs from a quiet cluster, the changes, and words of its notes.
type Case = (&'static str, fn(&mut Member), &'static str, &'static str);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("quiet", |_| {}, "", ""),
    ("memory", |m| m.usage.memory_peak_bytes = Some(7 * GIB), "instance-type=m6i.xlarge", ""),
    ("memory on arm", |m| { on(m, "c7g.medium", 2); holding(m, 3 * GIB) }, "instance-type=c7g.xlarge", ""),
    ("one busy leader", |m| m.usage.cpu_percent = load(if m.berth.number() == 1 { 85 } else { 9 }), "instance-type=m6i.xlarge", ""),
    ("busy for minutes", |m| (m.usage.cpu_percent, m.usage.iops, m.usage.seconds) = (load(99), load(3000), 600), "", ""),
    ("burstable and busy", |m| { on(m, "t4g.medium", 4); m.usage.cpu_percent = load(35) }, "instance-type=m7g.large", ""),
    ("burstable and full", |m| { on(m, "t3.micro", 1) }, "instance-type=t3.small", ""),
    ("unknown family", |m| { on(m, "i3.large", 1) }, "", "sizes beside i3.large are unknown"),
    ("text for a type", |m| { on(m, "m6i;x.large", 1) }, "", "are unknown"),
    ("largest size", |m| { on(m, "c6i.4xlarge", 32); m.usage.cpu_percent = load(90) }, "", "each size that this command knows"),
    ("amid a roll", |m| if m.berth.number() == 0 { on(m, "t3.nano", 1) }, "", "instance types differ"),
    ("idle for days", |m| on(m, "m6i.2xlarge", 32), "", ""),
    ("idle for a week", |m| { on(m, "m6i.2xlarge", 32); m.usage.seconds = WEEK }, "instance-type=m6i.xlarge", ""),
    ("one peak in the week", |m| { on(m, "m6i.xlarge", 16); m.usage.seconds = WEEK; m.usage.cpu_percent = Some(Load { p95: 5, peak: 40 }) }, "", ""),
    ("idle, with a large quota", |m| { on(m, "c6i.xlarge", 8); m.usage.seconds = WEEK }, "", ""),
    ("small quota", |m| { m.quota = 2 * GIB; holding(m, 1800 * MIB) }, "etcd.quota=4GiB volume.size=20GiB", ""),
    ("fragmented", |m| (m.quota, m.db_bytes) = (2 * GIB, 1800 * MIB), "", "`berth defrag`"),
    ("growing", |m| m.usage.growth = growth(250 * MIB), "instance-type=m6i.xlarge etcd.quota=16GiB volume.size=40GiB", "8GiB at most"),
    ("a quota beyond memory", |m| { on(m, "c6i.large", 4); m.quota = 2 * GIB; holding(m, 2100 * MIB) }, "instance-type=c6i.xlarge etcd.quota=8GiB volume.size=20GiB", ""),
    ("full volume", |m| m.filesystem = Some((17 * GIB, 20 * GIB)), "volume.size=35GiB", ""),
    ("filesystem behind", |m| m.filesystem = Some((4 * GIB, 5 * GIB)), "", "smaller than its volume"),
    ("iops", |m| m.usage.iops = load(2900), "volume.size=20GiB volume.iops=6000", ""),
    ("iops beyond the size", |m| { m.usage.iops = load(9000); m.volume.as_mut().unwrap().iops = Some(10_000) }, "volume.size=36GiB volume.iops=18000", ""),
    ("throughput beyond the iops", |m| { m.usage.throughput_mib = load(500); m.volume.as_mut().unwrap().throughput = Some(600) }, "volume.size=20GiB volume.iops=4000 volume.throughput=1000", ""),
    ("slow and not busy", |m| m.usage.fsync_p99_micros = Some(25_000), "", "more IOPS would not help"),
    ("slow on gp2", |m| (m.usage.fsync_p99_micros, m.volume) = (Some(25_000), Some(Capacity { size_gib: 20, ..Capacity::default() })), "", "no IOPS to set"),
    ("slow and undescribed", |m| (m.usage.fsync_p99_micros, m.volume) = (Some(25_000), None), "", "IOPS are unknown"),
    ("slow but seldom", |m| (m.usage.fsync_p99_micros, m.usage.fsyncs) = (Some(25_000), 50), "", ""),
];

#[test]
fn each_case_gets_its_advice() {
    for (name, change, expected, words) in CASES {
        let advice = advise(&three(change), true);
        let notes = advice.notes.concat();
        assert_eq!(changes(&advice), *expected, "{name}: {advice:#?}");
        assert!(notes.contains(words) && notes.is_empty() == words.is_empty(), "{name}: {notes}");
    }
}

#[test]
fn a_finding_names_the_worst_member_with_its_figure_threshold_and_span() {
    let advice = advise(&three(|it| it.usage.cpu_percent = load(70 + u64::from(it.berth.number() == 2))), true);
    let short = Vec::from_iter(advice.findings.iter().filter(|finding| finding.verdict != Verdict::Fine));
    let (subject, verdict, berth) = (Subject::Cpu, Verdict::Short, quiet(2).berth);
    assert_eq!(
        short,
        [&Finding { subject, verdict, berth, measured: Some(71), threshold: Some(70), seconds: 2 * DAY }]
    );
}

#[test]
fn too_little_data_is_said_and_shrinks_nothing() {
    let advice = advise(&three(|member| (member.usage, member.volume) = (UsageReport::default(), None)), true);
    let judged = advice.findings.iter().filter(|finding| finding.verdict != Verdict::TooLittleData);
    assert_eq!(Vec::from_iter(judged.map(|finding| finding.subject)), [Subject::Quota, Subject::Volume]);
    assert_eq!((advice.findings.len(), changes(&advice)), (8, String::new()));

    let mut idle = three(|member| on(member, "m6i.2xlarge", 32));
    idle.iter_mut().for_each(|member| member.usage.seconds = WEEK);
    assert_eq!(changes(&advise(&idle, false)), "");
    idle[1].usage.seconds = 6 * DAY;
    assert_eq!(changes(&advise(&idle, true)), "");
}

proptest! {
    #[test]
    fn the_config_takes_whatever_is_advised(figures in prop::array::uniform8((any::<u64>(), 0..64u32))) {
        let [memory, cpu, iops, throughput, grown, db, quota, used] = figures.map(|(bits, shift)| bits >> shift);
        let advice = advise(&three(|member| {
            let usage = &mut member.usage;
            (usage.memory_peak_bytes, usage.cpu_percent, usage.growth) = (Some(memory), load(cpu), growth(grown));
            (usage.iops, usage.throughput_mib) = (load(iops), load(throughput));
            (member.quota, member.filesystem) = (quota, Some((used, 20 * GIB)));
            holding(member, db);
        }), true);
        let keys = advice.changes.iter().filter(|change| change.setting != Setting::InstanceType).map(|change| {
            let quote = if change.to.ends_with("iB") { "'" } else { "" };
            format!("{} = {quote}{}{quote}\n", <&str>::from(change.setting), change.to)
        });
        let text = format!("cluster = 'a'\nbucket = 'abc'\n{}", String::from_iter(keys));
        prop_assert!(config::read(&[("advice", &text)]).is_ok(), "{text}");
    }
}
