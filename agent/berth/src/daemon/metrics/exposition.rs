//! One scrape as OpenMetrics text.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::lookups::Findings;
use super::table::GROUPS;
use super::vitals::Vitals;
use crate::aws::Calls;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A counter's name ends in this, and no other's does.
const COUNTER_SUFFIX: &str = "_total";

/// All that the metrics are read from.
#[derive(Debug)]
pub(super) struct Scrape {
    /// As old as they may be.
    pub vitals: Option<Vitals>,
    pub findings: Findings,
    pub calls: BTreeMap<String, Calls>,
}

impl Scrape {
    /// A loop that hangs must not go on saying that its member serves.
    pub fn live(&self) -> Option<&Vitals> {
        self.vitals.as_ref().filter(|vitals| vitals.is_live())
    }
}

pub(super) struct Metric {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
    /// Gives none for what is not known.
    pub read: fn(&Scrape) -> Option<Vec<Sample>>,
}

/// The labels' values, in the metric's order, and the value.
pub(super) type Sample = (Vec<String>, f64);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let berth = self.vitals.as_ref().and_then(|vitals| vitals.report.berth);
        for metric in GROUPS.iter().flat_map(|(_, metrics)| *metrics) {
            let Some(samples) = (metric.read)(self).filter(|samples| !samples.is_empty()) else { continue };
            let counter = metric.name.strip_suffix(COUNTER_SUFFIX);
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(metric.name), metric.help, None, kind)?;
            for (values, value) in samples {
                let own = metric.labels.iter().copied().zip(values);
                let labels = Vec::from_iter(berth.map(|berth| ("berth", berth.to_string())).into_iter().chain(own));
                let mut series = family.encode_family(&labels)?;
                match counter {
                    Some(_) => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                    None => series.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }
}

pub(super) fn encode(scrape: Scrape) -> Result<String, fmt::Error> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode(&mut text, &registry)?;
    Ok(text)
}
