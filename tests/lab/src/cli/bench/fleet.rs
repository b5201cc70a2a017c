//! What many members and many clusters ask of AWS, by simulation.

use anyhow::{Result, anyhow};
use berth_sim::fleet::{calls_at_rest, lose_a_zone};

use super::figures::{median, worst};
use super::{Figures, Run};

const CLUSTERS: u64 = 50;

pub fn run(run: &Run) -> Result<Figures> {
    let failed = |failure| anyhow!("a simulated cluster failed: {failure}");
    let (clusters, mut throttled, mut deepest) = (run.scaled(CLUSTERS), Vec::new(), Vec::new());
    let (mut three, mut seven) = (Vec::new(), Vec::new());
    for number in 0..run.runs as u64 {
        let demands = lose_a_zone(number * clusters..(number + 1) * clusters).map_err(failed)?;
        throttled.push(demands.values().map(|demand| demand.throttled as f64).sum());
        deepest.push(demands.values().map(|demand| 100.0 * demand.deepest).fold(0.0, f64::max));
        three.push(calls_at_rest(3, number).map_err(failed)?);
        seven.push(calls_at_rest(7, number).map_err(failed)?);
    }
    Ok(Figures::default()
        .with("clusters", clusters as f64)
        .with("most_calls_throttled", worst(&throttled))
        .with("median_burst_used_percent", median(&deepest))
        .with("worst_burst_used_percent", worst(&deepest))
        .with("member_of_three_calls_per_minute", median(&three))
        .with("member_of_seven_calls_per_minute", median(&seven)))
}
