//! Custom metrics of standard resolution, and alarms on single metrics.

mod alarm;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::alarm::{Alarm, AlarmRule, AlarmState, Comparison, MissingData, StateChange, Statistic};
use crate::{ApiError, ApiResult, Cloud, Time};

// CloudWatch API Reference, "PutMetricData".
const DATA_MAX: usize = 1000;
const DIMENSIONS_MAX: usize = 30;
const PAST_MAX: Duration = Duration::from_hours(14 * 24);
const FUTURE_MAX: Duration = Duration::from_hours(2);

/// CloudWatch User Guide, "Metrics concepts": each combination of dimensions is a metric of its own, and a bill.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub namespace: String,
    pub name: String,
    pub dimensions: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Datum {
    pub metric: Metric,
    pub value: f64,
    /// Without it, the time of the call.
    pub time: Option<Time>,
}

/// Minutes since the Unix epoch. Nothing finer is kept.
type Minute = u64;
type Series = BTreeMap<Minute, Vec<f64>>;

fn minute_of(time: Time) -> Minute {
    time.as_millis() / 60_000
}

#[derive(Debug, Default)]
pub(crate) struct CloudWatch {
    metrics: BTreeMap<Metric, Series>,
    alarms: BTreeMap<String, Alarm>,
}

impl CloudWatch {
    /// Data is never taken in while time passes, so this needs no timer.
    pub(crate) fn evaluate_until(&mut self, now: Time) {
        for alarm in self.alarms.values_mut() {
            alarm.evaluate_until(minute_of(now), self.metrics.get(&alarm.rule.metric).unwrap_or(&Series::new()));
        }
    }
}

impl Cloud {
    /// All of the data is taken, or none.
    pub fn put_metric_data(&mut self, data: Vec<Datum>) -> ApiResult<()> {
        if !(1..=DATA_MAX).contains(&data.len()) {
            return Err(ApiError::invalid_value(format!("MetricData must have 1 to {DATA_MAX} members.")));
        }
        if let Some(flaw) = data.iter().find_map(|datum| datum.flaw(self.now)) {
            return Err(ApiError::invalid_value(flaw));
        }
        for Datum { metric, value, time } in data {
            let series = self.cloudwatch.metrics.entry(metric).or_default();
            series.entry(minute_of(time.unwrap_or(self.now))).or_default().push(value);
        }
        Ok(())
    }

    /// Each metric, with the values of its latest minute in the order of their arrival.
    pub fn metrics(&self) -> impl Iterator<Item = (&Metric, &[f64])> {
        self.cloudwatch.metrics.iter().filter_map(|(metric, series)| Some((metric, &series.last_key_value()?.1[..])))
    }

    /// API Reference, "PutMetricAlarm": a new alarm starts without data, and an update keeps the state.
    pub fn put_alarm(&mut self, name: &str, rule: AlarmRule) -> ApiResult<()> {
        rule.validate()?;
        match self.cloudwatch.alarms.get_mut(name) {
            Some(alarm) => alarm.rule = rule,
            None => drop(self.cloudwatch.alarms.insert(name.to_owned(), Alarm::new(rule, minute_of(self.now)))),
        }
        Ok(())
    }

    pub fn delete_alarm(&mut self, name: &str) -> ApiResult<()> {
        let missing = || ApiError::new("ResourceNotFound", format!("There is no alarm {name}.")).with_status(404);
        self.cloudwatch.alarms.remove(name).map(drop).ok_or_else(missing)
    }

    /// By name.
    pub fn alarms(&self) -> &BTreeMap<String, Alarm> {
        &self.cloudwatch.alarms
    }
}

impl Datum {
    fn flaw(&self, now: Time) -> Option<&'static str> {
        let Metric { namespace, name, dimensions } = &self.metric;
        let fits = |text: &str, bytes_max| !text.trim().is_empty() && text.len() <= bytes_max && text.is_ascii();
        if !fits(namespace, 255) || namespace.starts_with("AWS/") {
            Some("A namespace has 1 to 255 ASCII characters, and does not begin with AWS/.")
        } else if !fits(name, 255) {
            Some("A metric's name has 1 to 255 ASCII characters.")
        } else if dimensions.len() > DIMENSIONS_MAX || dimensions.iter().any(|(k, v)| !fits(k, 255) || !fits(v, 1024)) {
            Some("A metric has at most 30 dimensions, each with a name and a value in ASCII.")
        } else if !self.value.is_finite() {
            Some("NaN and infinite values are not supported.")
        } else if self.time.is_some_and(|time| now.since(time) > PAST_MAX || time.since(now) > FUTURE_MAX) {
            Some("A timestamp is at most two weeks in the past and two hours in the future.")
        } else {
            None
        }
    }
}
