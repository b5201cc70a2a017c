//! What real agents publish to CloudWatch, under the template's role. The alarms' timing is tested on the model's clock.

use berth_lab::harness::*;
use serde_json::Value;

use crate::checks::*;

const CANNOT: &str = "cannot publish to CloudWatch";
/// Not by the AWS CLI, whose older releases speak a protocol that the lab's CloudWatch does not.
const DESCRIBE_ALARMS: &str = "curl -fsS --aws-sigv4 aws:amz:$AWS_REGION:monitoring --user $AWS_ACCESS_KEY_ID:secret \
    -H 'X-Amz-Target: GraniteServiceVersion20100801.DescribeAlarms' -d '{}' $AWS_ENDPOINT_URL";

fn wait_metric(lab: &Lab, name: &str, value: f64) {
    lab.wait_until(&format!("{name} to be {value}"), || lab.world().metrics.get(name) == Some(&value));
}

#[test]
fn agents_publish_what_the_alarms_watch_and_do_without_cloudwatch() {
    let lab = Setup::new().set("metrics.cloudwatch_interval", "1s").set("healing.fencing", "false").up();
    let status = lab.wait_healthy();
    lab.wait_until("the stack's alarms", || lab.world().alarms.len() == 7);
    let watched: Value = serde_json::from_str(&lab.sh(DESCRIBE_ALARMS).ok()).unwrap();
    let watched = watched["MetricAlarms"].as_array().unwrap();
    assert_eq!(watched.len(), 7);
    lab.wait_until("every alarm's metric to be within its threshold", || {
        let metrics = lab.world().metrics;
        watched.iter().all(|alarm| {
            let (value, threshold) = (metrics.get(alarm["MetricName"].as_str().unwrap()), alarm["Threshold"].as_f64());
            let is_floor = alarm["ComparisonOperator"] == "LessThanThreshold";
            value.zip(threshold).is_some_and(|(value, limit)| if is_floor { *value >= limit } else { *value <= limit })
        })
    });
    let metrics = lab.world().metrics;
    assert_eq!(metrics.len(), 7, "{metrics:?}");
    assert!((29.0..=30.1).contains(&metrics["CertificateDays"]) && metrics["QuotaUsed"] > 0.0, "{metrics:?}");

    let (writer, instance) = (lab.writer(), status.leader().instance());
    let refused = || calls_by(&lab, instance, "PutMetricData").iter().filter(|call| call.error.is_some()).count();
    let complaints = || lab.journal_of(instance).iter().filter(|entry| entry.message.contains(CANNOT)).count();
    let before = complaints();
    lab.fault(FaultKind::ApiDown, &["monitoring"]);
    lab.wait_until("the complaint", || complaints() > before);
    let (so_far, said) = (refused(), complaints());
    lab.wait_until("three more tries", || refused() >= so_far + 3);
    assert_eq!(complaints(), said);
    writer.wait_for_more(10);
    lab.wait_healthy();
    lab.heal();
    lab.wait_for_log(instance, "metrics reach CloudWatch again");
    writer.finish();

    lab.fault(FaultKind::Hang, &["etcd-1"]);
    wait_metric(&lab, "FailuresTolerated", 0.0);
    lab.fault(FaultKind::Hang, &["etcd-2"]);
    wait_metric(&lab, "Writable", 0.0);
    lab.heal();
    wait_metric(&lab, "Writable", 1.0);
    wait_metric(&lab, "FailuresTolerated", 1.0);
}
