//! [CloudFormation: AWS::CloudWatch::Alarm]

use super::properties::{Parsed, properties, read};
use super::{Context, Failure, Resolved};
use crate::{AlarmRule, Comparison, Metric, MissingData, Statistic};

properties! {
    struct Alarm {
        alarm_name: String,
        #[serde(default)]
        alarm_description: String,
        namespace: String,
        metric_name: String,
        #[serde(default)]
        dimensions: Vec<Dimension>,
        statistic: Statistic,
        period: Parsed<u64>,
        evaluation_periods: Parsed<u64>,
        datapoints_to_alarm: Option<Parsed<u64>>,
        comparison_operator: Comparison,
        threshold: Parsed<f64>,
        treat_missing_data: Option<MissingData>,
        #[serde(default)]
        alarm_actions: Vec<String>,
        #[serde(default, rename = "OKActions")]
        ok_actions: Vec<String>,
    }

    struct Dimension {
        name: String,
        value: String,
    }
}

pub fn put(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let alarm: Alarm = read(&wanted.properties)?;
    if context.resource.physical_id != alarm.alarm_name && context.cloud.alarms().contains_key(&alarm.alarm_name) {
        return Err(format!("{} already exists", alarm.alarm_name).into());
    }
    let dimensions = alarm.dimensions.into_iter().map(|it| (it.name, it.value)).collect();
    let rule = AlarmRule {
        description: alarm.alarm_description,
        metric: Metric { namespace: alarm.namespace, name: alarm.metric_name, dimensions },
        statistic: alarm.statistic,
        period_seconds: alarm.period.0,
        evaluation_periods: alarm.evaluation_periods.0,
        datapoints_to_alarm: alarm.datapoints_to_alarm.unwrap_or(alarm.evaluation_periods).0,
        comparison: alarm.comparison_operator,
        threshold: alarm.threshold.0,
        missing_data: alarm.treat_missing_data.unwrap_or(MissingData::Missing),
        alarm_actions: alarm.alarm_actions,
        ok_actions: alarm.ok_actions,
    };
    context.cloud.put_alarm(&alarm.alarm_name, rule)?;
    context.resource.physical_id = alarm.alarm_name;
    Ok(())
}
