//! The templates' alarms, on the model's clock.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_cloud::cloudformation::{StackSpec, StackStatus};
use berth_cloud::{AlarmState, Datum, Metric};

use crate::world::{NAME, World};

pub const TOPIC: &str = "arn:aws:sns:us-east-1:123456789012:pager";
const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");
const MINUTE: Duration = Duration::from_mins(1);

/// What an agent of an idle cluster publishes on the day before its certificates are renewed.
const IDLE: [(&str, f64); 7] = [
    ("Heartbeat", 1.0),
    ("Writable", 1.0),
    ("FailuresTolerated", 1.0),
    ("BackupLag", 2.0),
    ("QuotaUsed", 0.1),
    ("DiskUsed", 3.0),
    ("CertificateDays", 10.1),
];

impl World {
    /// Each minute, an agent for each list publishes those values in place of an idle one's.
    fn publish(&mut self, minutes: u32, agents: &[&[(&str, f64)]]) {
        for _ in 0..minutes {
            for changes in agents {
                let datum = |(name, idle): (&str, f64)| {
                    let dimensions = [("Cluster".to_owned(), NAME.to_owned())].into();
                    let value = changes.iter().find(|(changed, _)| *changed == name).map_or(idle, |it| it.1);
                    Datum {
                        metric: Metric { namespace: "Berth".into(), name: name.into(), dimensions },
                        value,
                        time: None,
                    }
                };
                self.cloud.put_metric_data(IDLE.map(datum).into()).expect("the data is sound");
            }
            self.cloud.run_for(MINUTE);
        }
    }

    fn idle(&mut self, minutes: u32) {
        self.publish(minutes, &[&[], &[], &[]]);
    }

    fn alarms_in(&self, state: AlarmState) -> Vec<&str> {
        let found = self.cloud.alarms().iter().filter(|(_, alarm)| alarm.state == state);
        found.filter_map(|(name, _)| name.strip_prefix("prod-")).collect()
    }
}

fn paging(shipped: fn(&berth_cloud::Cloud, &str) -> StackSpec) -> World {
    let mut world = World::create(|cloud| shipped(cloud, NAME).parameter("AlarmTopicArn", TOPIC));
    world.idle(5);
    world
}

#[test]
fn an_idle_cluster_raises_none_and_nor_does_a_roll_or_an_election() {
    for shipped in [StackSpec::cluster, StackSpec::pool] {
        let mut world = paging(shipped);
        let since = world.cloud.now();
        world.idle(24 * 60);
        world.publish(10, &[&[("FailuresTolerated", 0.0)], &[("FailuresTolerated", 0.0), ("Writable", 0.0)]]);
        world.publish(1, &[&[("Writable", 0.0)]]);
        world.publish(2, &[]);
        world.idle(5);
        assert_eq!(world.alarms_in(AlarmState::Ok).len(), 7);
        assert!(world.cloud.alarms().values().flat_map(|alarm| &alarm.history).all(|change| change.time <= since));
    }
}

#[test]
fn each_alarm_fires_alone_tells_the_topic_and_clears() {
    // The last two fields: whether it takes every agent's word, and for how many minutes.
    let cases = [
        ("no-writes", ("Writable", 0.0), true, 2),
        ("no-redundancy", ("FailuresTolerated", 0.0), true, 15),
        ("backup-lag", ("BackupLag", 901.0), true, 2),
        ("database-full", ("QuotaUsed", 91.0), false, 3),
        ("disk-full", ("DiskUsed", 91.0), false, 3),
        ("certificates", ("CertificateDays", 6.9), false, 3),
    ];
    for shipped in [StackSpec::cluster, StackSpec::pool] {
        let mut world = paging(shipped);
        for (alarm, change, is_unanimous, minutes) in cases {
            let bad = &[change][..];
            let agents = if is_unanimous { [bad, bad, bad] } else { [&[], bad, &[]] };
            world.publish(minutes - 1, &agents);
            assert_eq!(world.alarms_in(AlarmState::Alarm), [""; 0], "{alarm} is early");
            world.publish(1, &agents);
            assert_eq!(world.alarms_in(AlarmState::Alarm), [alarm]);
            world.idle(1);
            assert_eq!(world.alarms_in(AlarmState::Ok).len(), 7, "{alarm} stays");
            let history = &world.cloud.alarms()[&format!("prod-{alarm}")].history;
            let told: Vec<_> = history.iter().rev().take(2).map(|it| (it.to, it.notified.join(" "))).collect();
            assert_eq!(told, [(AlarmState::Ok, TOPIC.to_owned()), (AlarmState::Alarm, TOPIC.to_owned())]);
        }
    }
}

#[test]
fn silence_fires_and_so_does_a_cluster_that_never_spoke() {
    for shipped in [StackSpec::cluster, StackSpec::pool] {
        let mut world = World::create(|cloud| shipped(cloud, NAME));
        for minutes in [1, 5] {
            world.publish(minutes, &[]);
            assert_eq!(world.alarms_in(AlarmState::Alarm), ["no-writes", "silence"]);
            world.idle(1);
            assert_eq!(world.alarms_in(AlarmState::Ok).len(), 7);
            world.idle(20);
        }
        assert!(world.cloud.alarms().values().flat_map(|alarm| &alarm.history).all(|it| it.notified.is_empty()));
    }
}

#[test]
fn the_alarms_follow_the_parameters_and_go_with_the_stack() {
    let mut world = World::create(|cloud| StackSpec::cluster(cloud, NAME).parameter("Members", 1));
    assert_eq!((world.cloud.alarms().len(), world.cloud.alarms().contains_key("prod-no-redundancy")), (6, false));
    let before = world.instance_ids();
    let changes = [("Members", "3"), ("AlarmTopicArn", TOPIC), ("RunbookUrl", "https://wiki.test/berth/")];
    world.change(&changes, StackStatus::UpdateComplete);
    assert!(world.instance_ids().is_superset(&before));
    let rule = &world.cloud.alarms()["prod-no-redundancy"].rule;
    assert!(rule.description.ends_with(" https://wiki.test/berth/member-down.md"), "{rule:?}");
    assert!(world.cloud.alarms().values().all(|alarm| alarm.rule.alarm_actions == [TOPIC]));

    world.change(&[("CloudWatch", "false"), ("AlarmTopicArn", "")], StackStatus::UpdateComplete);
    assert_eq!(world.cloud.alarms().len(), 0);
    let role = world.stack().resource("NodeRole").unwrap().properties().to_string();
    assert!(!role.contains("cloudwatch") && crate::world::setting(world.instances()[0], "cloudwatch").is_none());

    world.change(&[("CloudWatch", "true")], StackStatus::UpdateComplete);
    assert_eq!(world.cloud.alarms().len(), 7);
    world.delete(StackStatus::DeleteComplete);
    assert_eq!(world.cloud.alarms().len(), 0);
}

#[test]
fn each_alarm_has_a_runbook_and_its_row_in_the_docs() {
    let (world, page) = (World::cluster(), std::fs::read_to_string(format!("{DOCS}/cloudwatch.md")).unwrap());
    let mut rows = BTreeSet::from_iter(page.lines().filter(|row| row.starts_with("| `STACK-")));
    for (name, berth_cloud::Alarm { rule, .. }) in world.cloud.alarms() {
        let runbook = rule.description.rsplit_once("Runbook: docs/").unwrap().1;
        assert!(std::fs::exists(format!("{DOCS}/{runbook}")).unwrap(), "{name} links to {runbook}");
        let side = if rule.comparison == berth_cloud::Comparison::Below { "below" } else { "above" };
        let row = format!(
            "| `{}` | {} of `{}` {side} {} | {} | {} | [{}]({runbook}) |",
            name.replace(NAME, "STACK"),
            rule.statistic,
            rule.metric.name,
            rule.threshold,
            rule.evaluation_periods,
            if rule.missing_data == berth_cloud::MissingData::Breaching { "Fires" } else { "No data" },
            runbook.trim_start_matches("runbooks/").trim_end_matches(".md"),
        );
        assert!(rows.remove(row.as_str()), "docs/cloudwatch.md lacks the row\n{row}");
    }
    assert_eq!(rows, BTreeSet::new());
}
