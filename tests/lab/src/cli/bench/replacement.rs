//! A replacement instance's way to serving, beside the floor and a model of kube-aws's schedule. In each run all three
//! take the same follower's berth after a power loss, once its volume and its ENI are free.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_cloud::Delays;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::healing::AGENT_STARTED;
use super::scripted::{self, SETTLING_WRITES, Schedule, Script, free};
use super::{Figures, IMPATIENT, Run, chart};
use crate::harness::{BerthStatus, Lab};
use crate::spec::Pace;

/// As a boot's event names them. The last also holds `serving`.
const PHASES: [&str; 5] = ["claim", "attach", "mount", "address", "etcd_start"];

type Phases = [Duration; PHASES.len()];

pub fn run(run: &Run) -> Result<Figures> {
    let lab = scripted::lab_for(run)?;
    let (mut agent, mut floor, mut baseline) = (Vec::new(), Vec::new(), Vec::new());
    for number in 1..=run.runs {
        let berth = &scripted::follower(&lab, number)?;
        let (writer, script) = (lab.writer_with(IMPATIENT), Script::for_berth(&lab, berth, run)?);
        lab.suspend_launches(None);
        for (schedule, runs) in [(Schedule::Floor, &mut floor), (Schedule::KubeAws, &mut baseline)] {
            writer.wait_for_more(SETTLING_WRITES);
            vacate(&lab, berth, run)?;
            let instance = script.launch(schedule)?;
            let served = lab.first_read_through(berth.endpoint());
            let ends = PHASES.map(|phase| (phase != PHASES[4]).then(|| script.passed(&instance, phase)));
            runs.push(between(script.passed(&instance, "start"), ends, served));
        }
        writer.wait_for_more(SETTLING_WRITES);
        agent.push(by_agent(&lab, berth, run)?);
        lab.wait_healthy();
        writer.finish();
        run.tell_beside(number, [&agent, &floor, &baseline].map(|runs| totals(runs)[number - 1]));
    }
    if let Some(path) = &run.options.chart {
        let bars = [("Berth", &agent), ("The floor", &floor), ("A model of kube-aws", &baseline)];
        let svg = chart::stacked_bars(&PHASES, &bars.map(|(name, runs)| (name, means(runs))));
        std::fs::write(path, svg).with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(Figures::beside(totals(&agent), &totals(&floor), Some(&totals(&baseline))))
}

fn totals(runs: &[Phases]) -> Vec<Duration> {
    runs.iter().map(|phases| phases.iter().sum()).collect()
}

/// Unlike medians, they add up to the whole.
fn means(runs: &[Phases]) -> Vec<f64> {
    let mean = |phase: usize| runs.iter().map(|phases| phases[phase].as_secs_f64()).sum::<f64>() / runs.len() as f64;
    (0..PHASES.len()).map(mean).collect()
}

/// The leader's writes to a dead member block for five seconds before it gives their stream up. A successor that came
/// meanwhile would wait for that, however fast it was, so a launch's delay is waited out.
fn vacate(lab: &Lab, berth: &BerthStatus, run: &Run) -> Result<String> {
    let old = free(lab, berth)?;
    if run.options.spec.cloud.cloud == Pace::Typical {
        std::thread::sleep(Delays::typical().launch);
    }
    Ok(old)
}

fn by_agent(lab: &Lab, berth: &BerthStatus, run: &Run) -> Result<Phases> {
    let old = vacate(lab, berth, run)?;
    lab.resume_launches(None);
    let served = lab.first_read_through(berth.endpoint());
    let instance = lab.wait_for_new_holder(&berth.name, &old);
    let boot = lab.wait_for("the boot's event", || {
        let listed: Value = serde_json::from_str(&lab.berth(&["events", "--kind=boot", "--json"]).stdout).ok()?;
        listed["events"].as_array()?.iter().find(|event| event["instance"] == instance.as_str()).cloned()
    });
    let (mut end, mut ends): (Timestamp, _) = (serde_json::from_value(boot["time"].clone())?, [None; PHASES.len()]);
    for phase in boot["phases"].as_array().context("a boot without phases")?.iter().rev() {
        if let Some(index) = PHASES[..4].iter().position(|name| phase["name"] == *name) {
            ends[index] = Some(end);
        }
        end -= SignedDuration::from_millis(phase["took_ms"].as_i64().context("a phase without a time")?);
    }
    Ok(between(lab.wait_for_log(&instance, AGENT_STARTED).time, ends, served))
}

/// They add up to the time until `served`. The last phase ends then, and any other with no end took no time.
fn between(mut began: Timestamp, mut ends: [Option<Timestamp>; PHASES.len()], served: Timestamp) -> Phases {
    ends[PHASES.len() - 1] = Some(served);
    ends.map(|end| {
        let end = end.unwrap_or(began).min(served).max(began);
        end.duration_since(std::mem::replace(&mut began, end)).unsigned_abs()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_add_up_to_the_whole_even_if_one_is_missing_or_out_of_order() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let ends = [Some(at(11)), None, Some(at(15)), Some(at(14)), None];
        assert_eq!(between(at(10), ends, at(17)), [1, 0, 4, 0, 2].map(Duration::from_secs));
    }
}
