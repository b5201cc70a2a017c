//! CloudWatch's metrics and alarms.

use std::time::Duration;

use berth_cloud::AlarmState::{Alarm, InsufficientData, Ok};
use berth_cloud::{AlarmRule, AlarmState, Cloud, Comparison, Datum, Metric, MissingData, Settings, Statistic};

fn metric() -> Metric {
    Metric { namespace: "Test".into(), name: "Load".into(), dimensions: [("Host".into(), "a".into())].into() }
}

fn rule(datapoints_to_alarm: u64, missing_data: MissingData) -> AlarmRule {
    AlarmRule {
        description: String::new(),
        metric: metric(),
        statistic: Statistic::Maximum,
        period_seconds: 60,
        evaluation_periods: 3,
        datapoints_to_alarm,
        comparison: Comparison::Above,
        threshold: 1.0,
        missing_data,
        alarm_actions: Vec::new(),
        ok_actions: Vec::new(),
    }
}

/// Of a new alarm after its first evaluation. `points` has a sign for each minute: `0` good, `X` bad, `-` missing.
fn state(points: &str, rule: AlarmRule) -> AlarmState {
    let mut cloud = Cloud::new(Settings::default());
    for (minute, point) in points.chars().enumerate() {
        if point != '-' {
            let datum = Datum { metric: metric(), value: if point == 'X' { 2.0 } else { 1.0 }, time: None };
            cloud.put_metric_data(vec![datum]).expect("the datum is sound");
        }
        // Another dimension makes another metric.
        let other = Datum { metric: Metric { dimensions: [].into(), ..metric() }, value: 2.0, time: None };
        cloud.put_metric_data(vec![other]).expect("the datum is sound");
        if minute + 1 == points.len() {
            cloud.put_alarm("load", rule.clone()).expect("the rule is sound");
        }
        cloud.run_for(Duration::from_mins(1));
    }
    cloud.alarms()["load"].state
}

/// The cases are those of the User Guide, "How alarm state is evaluated when data is missing".
#[test]
fn missing_data_is_treated_as_the_guide_shows() {
    const KEPT: AlarmState = InsufficientData;
    let treatments = [MissingData::Missing, MissingData::Ignore, MissingData::Breaching, MissingData::NotBreaching];
    for (needed, points, expected) in [
        (3, "0-X-X", [Ok; 4]),
        (3, "0----", [Ok; 4]),
        (3, "-----", [InsufficientData, KEPT, Alarm, Ok]),
        (3, "0XX-X", [Alarm; 4]),
        (3, "--X--", [Alarm, KEPT, Alarm, Ok]),
        (2, "0-X-X", [Alarm; 4]),
        (2, "00X0X", [Alarm; 4]),
        (2, "0-X--", [Ok, Ok, Alarm, Ok]),
        (2, "----0", [Ok, Ok, Alarm, Ok]),
        (2, "---X-", [Alarm, KEPT, Alarm, Ok]),
    ] {
        assert_eq!(treatments.map(|it| state(points, rule(needed, it))), expected, "{needed} of 3 in {points}");
    }
    assert_ne!(state("----X", rule(3, MissingData::Missing)), Alarm);
}

#[test]
fn one_bad_datum_spoils_its_call_and_a_bad_rule_makes_no_alarm() {
    let mut cloud = Cloud::new(Settings::default());
    let good = Datum { metric: metric(), value: 1.0, time: None };
    for bad in [
        Datum { value: f64::NAN, ..good.clone() },
        Datum { time: Some(cloud.now() + Duration::from_hours(3)), ..good.clone() },
        Datum { metric: Metric { namespace: "AWS/EC2".into(), ..metric() }, ..good.clone() },
        Datum { metric: Metric { dimensions: [("Host".into(), String::new())].into(), ..metric() }, ..good.clone() },
    ] {
        assert_eq!(cloud.put_metric_data(vec![good.clone(), bad]).unwrap_err().code, "InvalidParameterValue");
    }
    let sound = rule(3, MissingData::Missing);
    for bad in [
        AlarmRule { period_seconds: 90, ..sound.clone() },
        AlarmRule { datapoints_to_alarm: 4, ..sound.clone() },
        AlarmRule { ok_actions: vec![String::new()], ..sound.clone() },
    ] {
        assert_eq!(cloud.put_alarm("load", bad).unwrap_err().code, "ValidationError");
    }
    assert_eq!((cloud.metrics().count(), cloud.alarms().len()), (0, 0));
}
