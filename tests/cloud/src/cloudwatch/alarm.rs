//! CloudWatch User Guide, "Evaluating an alarm" and "Configuring how CloudWatch alarms treat missing data".

use super::{Metric, Minute, Series};
use crate::names::spelled;
use crate::{ApiError, ApiResult, Time};

/// How many more periods than it needs an alarm looks back. AWS gives only an example, in which it is two.
const EXTRA_PERIODS: u64 = 2;
const DESCRIPTION_MAX: usize = 1024;

spelled! {
    AlarmState { Ok = "OK", Alarm = "ALARM", InsufficientData = "INSUFFICIENT_DATA" }
}

spelled! {
    Statistic { SampleCount = "SampleCount", Average = "Average", Sum = "Sum", Minimum = "Minimum", Maximum = "Maximum" }
}

spelled! {
    Comparison {
        AtLeast = "GreaterThanOrEqualToThreshold",
        Above = "GreaterThanThreshold",
        Below = "LessThanThreshold",
        AtMost = "LessThanOrEqualToThreshold",
    }
}

spelled! {
    MissingData { Missing = "missing", Ignore = "ignore", Breaching = "breaching", NotBreaching = "notBreaching" }
}

#[derive(Clone, Debug)]
pub struct AlarmRule {
    pub description: String,
    pub metric: Metric,
    pub statistic: Statistic,
    pub period_seconds: u64,
    pub evaluation_periods: u64,
    pub datapoints_to_alarm: u64,
    pub comparison: Comparison,
    pub threshold: f64,
    pub missing_data: MissingData,
    pub alarm_actions: Vec<String>,
    pub ok_actions: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Alarm {
    pub rule: AlarmRule,
    pub state: AlarmState,
    /// Oldest first.
    pub history: Vec<StateChange>,
    evaluated: Minute,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateChange {
    pub time: Time,
    pub to: AlarmState,
    /// The actions' ARNs. The model has no SNS, so nothing more comes of them.
    pub notified: Vec<String>,
}

impl Alarm {
    pub(super) fn new(rule: AlarmRule, now: Minute) -> Self {
        Self { rule, state: AlarmState::InsufficientData, history: Vec::new(), evaluated: now }
    }

    /// Once a minute, over whole minutes.
    pub(super) fn evaluate_until(&mut self, now: Minute, series: &Series) {
        while self.evaluated < now {
            self.evaluated += 1;
            let verdict = self.rule.judge(&self.rule.range(self.evaluated, series));
            if let Some(to) = verdict.filter(|state| *state != self.state) {
                let notified = match to {
                    AlarmState::Alarm => self.rule.alarm_actions.clone(),
                    AlarmState::Ok => self.rule.ok_actions.clone(),
                    AlarmState::InsufficientData => Vec::new(),
                };
                self.history.push(StateChange { time: Time::from_millis(self.evaluated * 60_000), to, notified });
                self.state = to;
            }
        }
    }
}

impl AlarmRule {
    /// API Reference, "PutMetricAlarm".
    pub(super) fn validate(&self) -> ApiResult<()> {
        let flaw = if self.period_seconds == 0 || !self.period_seconds.is_multiple_of(60) {
            "The lab models only periods that are multiples of 60."
        } else if !(1..=self.evaluation_periods).contains(&self.datapoints_to_alarm) {
            "DatapointsToAlarm must be from 1 to EvaluationPeriods."
        } else if self.period_seconds.saturating_mul(self.evaluation_periods) > 24 * 3600 {
            "Metrics cannot be checked across more than a day."
        } else if self.description.chars().count() > DESCRIPTION_MAX {
            "AlarmDescription is longer than 1024 characters."
        } else if self.alarm_actions.iter().chain(&self.ok_actions).any(|action| !action.starts_with("arn:")) {
            "An action must be an ARN."
        } else {
            return Ok(());
        };
        Err(ApiError::validation(flaw))
    }

    /// Whether each period of the evaluation range that has data breaches, newest first.
    fn range(&self, now: Minute, series: &Series) -> Vec<Option<bool>> {
        let length = self.period_seconds / 60;
        let period = |age: u64| {
            let end = now.saturating_sub(age * length);
            let values: Vec<_> = series.range(end.saturating_sub(length)..end).flat_map(|it| it.1).copied().collect();
            (!values.is_empty()).then(|| self.is_breached_by(&values))
        };
        (0..self.evaluation_periods + EXTRA_PERIODS).map(period).collect()
    }

    fn is_breached_by(&self, values: &[f64]) -> bool {
        let (count, each) = (values.len() as f64, values.iter().copied());
        let value = match self.statistic {
            Statistic::SampleCount => count,
            Statistic::Average => each.sum::<f64>() / count,
            Statistic::Sum => each.sum(),
            Statistic::Minimum => each.fold(f64::INFINITY, f64::min),
            Statistic::Maximum => each.fold(f64::NEG_INFINITY, f64::max),
        };
        match self.comparison {
            Comparison::AtLeast => value >= self.threshold,
            Comparison::Above => value > self.threshold,
            Comparison::Below => value < self.threshold,
            Comparison::AtMost => value <= self.threshold,
        }
    }

    /// `None` keeps the state.
    fn judge(&self, range: &[Option<bool>]) -> Option<AlarmState> {
        let (wanted, needed) = (self.evaluation_periods as usize, self.datapoints_to_alarm as usize);
        let real: Vec<_> = range.iter().flatten().take(wanted).collect();
        let (breaching, lacking) = (real.iter().filter(|it| ***it).count(), wanted - real.len());
        // "Avoiding premature transitions to alarm state": nothing but breaches, of which one is old enough.
        let is_unrefuted = breaching == real.len() && range[needed - 1..].iter().any(Option::is_some);
        let is_alarm = match self.missing_data {
            _ if breaching >= needed => true,
            MissingData::Breaching => breaching + lacking >= needed,
            MissingData::NotBreaching => false,
            MissingData::Ignore if real.is_empty() || is_unrefuted => return None,
            MissingData::Missing if real.is_empty() => return Some(AlarmState::InsufficientData),
            MissingData::Missing | MissingData::Ignore => is_unrefuted,
        };
        Some(if is_alarm { AlarmState::Alarm } else { AlarmState::Ok })
    }
}
