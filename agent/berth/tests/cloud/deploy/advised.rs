//! `berth advise`, and the `berth deploy` line that it prints.

use berth_cloud::{Condition, VolumeSpec};
use berth_core::model::{Load, Report, Stored, UpkeepReport, UsageReport};
use serde_json::{Value, json};

use super::*;
use crate::scene::{berth, founded, report};

const GIB: u64 = 1 << 30;
const LINE: &str = "berth deploy --cluster lab --region us-east-1 --instance-type m6i.xlarge --set etcd.quota=4GiB \
    --set volume.size=20GiB --set volume.iops=6000 --set volume.throughput=250";

/// Three members on the default volumes, at rest for two hours but for what `strain` does to etcd-1's report.
fn measure(fake: &Fake, strain: fn(&mut Report)) {
    let mut record = (*founded()).clone();
    for number in 0..3 {
        let (zone, volume_type) = ("us-east-1a".into(), Some("gp3".into()));
        let spec = VolumeSpec { zone, size_gib: Some(20), volume_type, ..VolumeSpec::default() };
        let volume = Some(fake.cloud().create_volume(spec).unwrap().id.as_str().into());
        record.berths.get_mut(&berth(number)).unwrap().volume.clone_from(&volume);
        let low = Some(Load { p95: 5, peak: 9 });
        let usage = UsageReport {
            instance_type: Some("m6i.large".into()),
            memory_bytes: Some(7 * GIB),
            memory_peak_bytes: Some(GIB),
            seconds: 7200,
            cpu_percent: low,
            iops: low,
            throughput_mib: low,
            ..UsageReport::default()
        };
        let upkeep = UpkeepReport { quota: Some(2 * GIB), filesystem_bytes: Some(20 * GIB), ..UpkeepReport::default() };
        let (usage, upkeep) = (Some(usage), Some(upkeep));
        let mut report = Report { volume, usage, upkeep, free_bytes: Some(17 * GIB), ..report(number) };
        if number == 1 {
            strain(&mut report);
        }
        fake.publish(&report);
    }
    fake.put("lab/record.json", record.encode());
}

/// As the instances of a new pool do. The stand-ins send only the other forms of signal.
fn signal_handles(fake: &Fake) {
    let mut cloud = fake.cloud();
    cloud.run_for(Duration::from_secs(60));
    for instance in Vec::from_iter(cloud.instances().cloned()) {
        let script = String::from_utf8_lossy(&instance.user_data);
        let Some(url) = script.lines().find_map(|line| line.strip_prefix("handle_url = ")) else { continue };
        let [key, bucket, ..] = Vec::from_iter(url.split('?').next().unwrap().rsplit('/'))[..] else { panic!("{url}") };
        let body = json!({ "Status": "SUCCESS", "UniqueId": instance.id, "Reason": "serving", "Data": "" });
        cloud.put_object(bucket, key, body.to_string().into_bytes(), &Condition::None).unwrap();
    }
}

#[tokio::test]
async fn the_advised_line_runs_on_both_layouts() {
    let mut desk = Desk::start().await;
    measure(&desk.fake, |report| {
        report.member.as_mut().unwrap().db_bytes = 1800 << 20;
        let (usage, steady) = (report.usage.as_mut().unwrap(), |p95| Some(Load { p95, peak: p95 }));
        (usage.cpu_percent, usage.iops, usage.throughput_mib) = (steady(85), steady(2900), steady(120));
    });
    let ran = desk.fake.berth("advise").await;
    ran.says_all(0, &["Change volume.iops from 3000 to 6000", &format!("\n  {LINE}\n")]);
    let cpu = ran.out.lines().find(|line| line.starts_with("CPU")).unwrap();
    assert_eq!(Vec::from_iter(cpu.split_whitespace().skip(3)), ["etcd-1", "85%", "70%", "2h", "SHORT"]);
    let answer: Value = serde_json::from_str(&desk.fake.berth("advise --json").await.out).unwrap();
    assert_eq!(answer["command"], json!(Vec::from_iter(LINE.split(' '))));
    assert_eq!(
        answer["findings"][1],
        json!({"subject": "cpu", "verdict": "short", "berth": "etcd-1", "measured": 85, "threshold": 70, "seconds": 7200})
    );
    assert_eq!(desk.writes(), 0);
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sizing.md")).unwrap();
    assert!(page.contains(&ran.out), "the example in docs/sizing.md should be:\n{}", ran.out);

    for (layout, iops, throughput) in [("cluster", "iops = 6000", "throughput = 250"), ("pool", "6000", "250")] {
        desk.fake.reset();
        desk.agents = StandIns::new(&desk.fake);
        desk.ask_for(&format!("--yes --no-wait --template {layout}")).await.says(0, "Create the stack");
        signal_handles(&desk.fake);
        desk.agents.settle();
        desk.update(LINE.trim_start_matches("berth deploy ")).await;
        let parameters = desk.parameters();
        let place = |name| parameters.get(name).unwrap_or(&parameters["AgentConfig"]);
        assert_eq!(parameters["InstanceType"], "m6i.xlarge");
        assert!(parameters["AgentConfig"].contains("quota = \"4GiB\""), "{parameters:#?}");
        assert!(
            place("VolumeIops").contains(iops) && place("VolumeThroughput").contains(throughput),
            "{parameters:#?}"
        );
    }
}

#[tokio::test]
async fn advice_says_what_it_could_not_judge() {
    let fake = Fake::healthy().await;
    fake.berth("advise").await.says(1, "its agent is of a release that does not measure");
    measure(&fake, |report| report.member = None);
    let words = ["too little data", "etcd-1 is left out: its etcd does not answer", "Nothing to change, as far as"];
    fake.berth("advise").await.says_all(0, &words);
    fake.fail(berth_cloud::Service::Ec2, "DescribeVolumes", berth_cloud::Failure::Denied, 1);
    fake.berth("advise").await.says(0, "IOPS and throughput are unknown");
}
