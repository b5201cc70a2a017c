//! Many clusters in one account. They share only AWS's rate limits, so each runs alone and their calls are merged. That
//! is exact for as long as no call is throttled.

use std::collections::BTreeMap;

use berth_cloud::{Afterwards, Service};

use crate::clock::{DAWN, MINUTE, Millis, SECOND};
use crate::story::Story;
use crate::world::World;
use crate::{Blow, Ending, Failure, Layout, Mishap, Pace};

/// One round of an agent's slowest looks.
const ROUND: Millis = 2 * MINUTE;
const ROUNDS_AT_REST: u64 = 5;

/// What an account may ask of one action in one region.
#[derive(Clone, Copy)]
struct Limit {
    burst: f64,
    per_second: f64,
}

/// EC2 Developer Guide, "Request throttling for the Amazon EC2 API". Auto Scaling publishes none, and is given EC2's.
const DESCRIBING: Limit = Limit { burst: 100.0, per_second: 20.0 };
const CHANGING: Limit = Limit { burst: 50.0, per_second: 5.0 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    pub calls: usize,
    pub throttled: usize,
    /// The most of the burst that was ever used up, from 0 to 1.
    pub deepest: f64,
}

/// The first berth's instance dies in every cluster at the same moment. Gives the demand on each action of EC2 and Auto
/// Scaling until all are whole again.
pub fn lose_a_zone(seeds: impl Iterator<Item = u64>) -> Result<BTreeMap<String, Demand>, Failure> {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    for seed in seeds {
        let calls = calls_of(3, seed, |world| {
            world.strike(&Mishap::Host(0, Blow::PowerLoss(Afterwards::Terminate)));
            world.run_for(ROUND);
        })?;
        calls.into_iter().for_each(|(time, action)| times.entry(action).or_default().push(time));
    }
    let limit = |action: &str| if action.starts_with("Describe") { DESCRIBING } else { CHANGING };
    Ok(times.into_iter().map(|(action, times)| (action.clone(), limit(&action).meet(times))).collect())
}

/// Each member's calls a minute to EC2 and Auto Scaling, on average.
pub fn calls_at_rest(size: u8, seed: u64) -> Result<f64, Failure> {
    let span = ROUND * ROUNDS_AT_REST;
    let calls = calls_of(size, seed, |world| world.run_for(span))?;
    let count = calls.iter().filter(|(time, _)| *time < span).count();
    Ok(count as f64 / f64::from(size) / (span / MINUTE) as f64)
}

/// Each with its time since `event` began, on the default timers and the typical delays.
fn calls_of(size: u8, seed: u64, event: impl FnOnce(&mut World<'_>)) -> Result<Vec<(Millis, String)>, Failure> {
    let layout = Layout { size, pace: Pace::Typical, backups: true, ..Layout::default() };
    let mut world = World::new(seed, layout, Story::default(), None);
    world.converge();
    // The clusters were not all made in the same second.
    let age = ROUND + world.rng.u64(..ROUND);
    world.run_for(age);
    world.site.cloud.log_calls();
    let began = DAWN + world.now();
    event(&mut world);
    if world.converge() != Some(Ending::Whole) {
        return Err(world.failure.unwrap_or(Failure::Unsettled("it waits".into())));
    }
    let calls = world.site.cloud.take_calls().into_iter();
    let limited = calls.filter(|call| matches!(call.service, Service::Ec2 | Service::AutoScaling));
    Ok(limited.map(|call| (call.time.as_millis() - began, call.action)).collect())
}

impl Limit {
    /// A token bucket, full at first.
    fn meet(self, mut times: Vec<Millis>) -> Demand {
        times.sort_unstable();
        let (mut demand, mut used, mut last) = (Demand { calls: times.len(), throttled: 0, deepest: 0.0 }, 0.0, 0);
        for time in times {
            let refill = self.per_second * (time - std::mem::replace(&mut last, time)) as f64 / SECOND as f64;
            used = f64::max(used - refill, 0.0);
            if used + 1.0 > self.burst {
                demand.throttled += 1;
            } else {
                used += 1.0;
            }
            demand.deepest = demand.deepest.max(used / self.burst);
        }
        demand
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_takes_its_burst_at_once_and_then_its_rate() {
        let burst_and_then = |later: usize| [vec![0; 50], vec![2 * SECOND; later]].concat();
        assert_eq!(CHANGING.meet(vec![0; 25]), Demand { calls: 25, throttled: 0, deepest: 0.5 });
        assert_eq!(CHANGING.meet(burst_and_then(10)).throttled, 0);
        assert_eq!(CHANGING.meet(burst_and_then(13)).throttled, 3);
    }
}
