//! CloudWatch API Reference, "PutMetricData" and "DescribeAlarms".

mod rpc;

use std::time::Duration;

use berth_cloud::{Access, Alarm, AlarmState, ApiError, ApiResult, Caller, Cloud, Datum, Metric, Service, Time};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::rpc::Rpc;
use super::params::unknown_action;
use super::{Reply, Request, query};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct PutMetricData {
    namespace: String,
    metric_data: Vec<MetricDatum>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct MetricDatum {
    metric_name: String,
    #[serde(default)]
    dimensions: Vec<Dimension>,
    value: f64,
    timestamp: Option<f64>,
    /// It matters only to an alarm that names a unit, which none here can.
    #[serde(rename = "Unit")]
    _unit: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Dimension {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct DescribeAlarms {
    alarm_names: Option<Vec<String>>,
    #[serde(default)]
    alarm_name_prefix: String,
    state_value: Option<AlarmState>,
}

pub(super) fn serve(cloud: &mut Cloud, caller: &Caller, request: &Request) -> Reply {
    let Some((rpc, action)) = Rpc::of(request) else {
        let error = ApiError::new("InvalidAction", "The lab's CloudWatch speaks CBOR and JSON only.");
        return Reply { delay: Duration::ZERO, response: Some(query::error_response(&error)) };
    };
    let outcome = cloud.call(caller, Service::CloudWatch, action, |cloud| {
        let input = rpc.read(request.body())?;
        // CloudWatch User Guide, "Using condition keys to limit access to CloudWatch namespaces".
        let access = Access::new(Service::CloudWatch, action, "*");
        cloud.authorize(caller, &[access.with("cloudwatch:namespace", input["Namespace"].as_str())])?;
        let output = match action {
            "PutMetricData" => put_metric_data(cloud, parse(input)?)?,
            "DescribeAlarms" => describe_alarms(cloud, &parse(input)?),
            _ => return Err(unknown_action(action)),
        };
        Ok(rpc.respond(200, &output))
    });
    Reply::new(outcome, |error| rpc.refuse(error))
}

fn parse<T: DeserializeOwned>(input: Value) -> ApiResult<T> {
    serde_json::from_value(input).map_err(|error| ApiError::validation(error.to_string()))
}

fn put_metric_data(cloud: &mut Cloud, PutMetricData { namespace, metric_data }: PutMetricData) -> ApiResult<Value> {
    let datum = |given: MetricDatum| Datum {
        metric: Metric {
            namespace: namespace.clone(),
            name: given.metric_name,
            dimensions: given.dimensions.into_iter().map(|it| (it.name, it.value)).collect(),
        },
        value: given.value,
        time: given.timestamp.map(|seconds| Time::from_millis((seconds * 1000.0) as u64)),
    };
    cloud.put_metric_data(metric_data.into_iter().map(datum).collect())?;
    Ok(json!({}))
}

fn describe_alarms(cloud: &Cloud, wanted: &DescribeAlarms) -> Value {
    let is_wanted = |(name, alarm): &(&String, &Alarm)| {
        name.starts_with(&wanted.alarm_name_prefix)
            && wanted.alarm_names.as_ref().is_none_or(|names| names.contains(name))
            && wanted.state_value.is_none_or(|state| state == alarm.state)
    };
    let describe = |(name, Alarm { rule, state, .. }): (&String, &Alarm)| {
        let dimensions = rule.metric.dimensions.iter().map(|(name, value)| json!({ "Name": name, "Value": value }));
        json!({
            "AlarmName": name,
            "AlarmDescription": rule.description,
            "StateValue": state,
            "Namespace": rule.metric.namespace,
            "MetricName": rule.metric.name,
            "Dimensions": Vec::from_iter(dimensions),
            "Statistic": rule.statistic,
            "Period": rule.period_seconds,
            "EvaluationPeriods": rule.evaluation_periods,
            "DatapointsToAlarm": rule.datapoints_to_alarm,
            "ComparisonOperator": rule.comparison,
            "Threshold": rule.threshold,
            "TreatMissingData": rule.missing_data,
            "AlarmActions": rule.alarm_actions,
            "OKActions": rule.ok_actions,
        })
    };
    json!({ "MetricAlarms": Vec::from_iter(cloud.alarms().iter().filter(is_wanted).map(describe)) })
}
