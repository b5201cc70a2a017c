//! The few metrics that go to CloudWatch. docs/cloudwatch.md says what each one means.

use aws_sdk_cloudwatch::types::{Dimension, MetricDatum, StandardUnit};
use berth_core::config::MetricsConfig;
use berth_core::model::Fault;

use super::Aws;
use super::fault::During;

/// CloudWatch bills each combination of dimensions as a metric. So all agents share these, and an alarm's statistic
/// picks among their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    Heartbeat,
    Writable,
    FailuresTolerated,
    BackupLag,
    QuotaUsed,
    DiskUsed,
    CertificateDays,
}

impl Gauge {
    pub const ALL: [Self; 7] = [
        Self::Heartbeat,
        Self::Writable,
        Self::FailuresTolerated,
        Self::BackupLag,
        Self::QuotaUsed,
        Self::DiskUsed,
        Self::CertificateDays,
    ];

    fn name_and_unit(self) -> (&'static str, StandardUnit) {
        match self {
            Self::Heartbeat => ("Heartbeat", StandardUnit::Count),
            Self::Writable => ("Writable", StandardUnit::None),
            Self::FailuresTolerated => ("FailuresTolerated", StandardUnit::Count),
            Self::BackupLag => ("BackupLag", StandardUnit::Seconds),
            Self::QuotaUsed => ("QuotaUsed", StandardUnit::Percent),
            Self::DiskUsed => ("DiskUsed", StandardUnit::Percent),
            Self::CertificateDays => ("CertificateDays", StandardUnit::None),
        }
    }
}

impl Aws {
    /// One call. It gives no time, so that a host's wrong clock cannot make its agent look silent.
    pub async fn publish(&self, values: &[(Gauge, f64)]) -> Result<(), Fault> {
        let cluster = Dimension::builder().name("Cluster").value(self.config.cluster.to_string()).build();
        let datum = |(gauge, value): &(Gauge, f64)| {
            let (name, unit) = gauge.name_and_unit();
            MetricDatum::builder().metric_name(name).dimensions(cluster.clone()).unit(unit).value(*value).build()
        };
        // One that is no number would spoil the call for the others.
        let data = values.iter().filter(|(_, value)| value.is_finite()).map(datum).collect();
        let call = self.cloudwatch.put_metric_data().namespace(MetricsConfig::NAMESPACE).set_metric_data(Some(data));
        call.send().await.during("cloudwatch:PutMetricData")?;
        Ok(())
    }
}
