//! Raising a volume's size, IOPS and throughput.

use berth_core::model::{Fault, FaultKind, VolumeId};
use berth_core::observe::Capacity;
use berth_core::step::{Done, Outcome};

use super::execute::saturate;
use super::fault::{During, Failure};
use super::{Aws, interpret};

const ACTION: &str = "ec2:ModifyVolume";

impl Aws {
    /// Looks again first, since the planner's description may be minutes old. So it lowers nothing that someone has
    /// raised since, and spends none of the day's four modifications on what is done.
    pub(super) async fn enlarge_volume(&self, volume: &VolumeId, to: Capacity) -> Outcome {
        let Some(described) = self.ec2.volume(volume.as_str()).await? else {
            return Err(Fault::new(FaultKind::Refused, ACTION, format!("EC2 does not know {volume}")));
        };
        let now = interpret::capacity(&described)?;
        let raised = |now: Option<u32>, to: Option<u32>| now.zip(to).filter(|(now, to)| to > now).map(|(_, to)| to);
        let size = Some(to.size_gib).filter(|size| *size > now.size_gib);
        let (iops, throughput) = (raised(now.iops, to.iops), raised(now.throughput, to.throughput));
        if (size, iops, throughput) == (None, None, None) {
            return Ok(Done::NothingToDo);
        }
        let call = (self.ec2.client.modify_volume().volume_id(volume.as_str()))
            .set_size(size.map(saturate))
            .set_iops(iops.map(|iops| saturate(iops.into())))
            .set_throughput(throughput.map(|rate| saturate(rate.into())));
        call.send().await.during(ACTION).map(|_| Done::Plain).map_err(explain)
    }
}

/// EC2's own words follow, since they name the time at which the next modification is allowed.
fn explain(failure: Failure) -> Fault {
    let limit = if failure.is("IncorrectModificationState") {
        "EBS is still carrying out the volume's last modification, which takes from minutes to hours"
    } else if failure.is("VolumeModificationRateExceeded") {
        "EBS allows a volume four modifications in 24 hours, so the next must wait until the first of them is a day old"
    } else {
        return failure.into();
    };
    Fault::new(FaultKind::Refused, ACTION, format!("{limit}; the agent will try again ({})", failure.fault.detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ebs_limits_are_said_to_pass() {
        let words = |code| explain(Failure::answered(ACTION, 400, code, "No.")).detail;
        assert!(words("IncorrectModificationState").contains("minutes to hours; the agent will try again"));
        assert_eq!(words("InvalidParameterValue"), "InvalidParameterValue: No");
    }
}
