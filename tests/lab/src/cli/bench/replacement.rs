//! A replacement instance's way to serving, beside the floor and a model of kube-aws's schedule. In each run all three
//! take the same follower's berth after a power loss, once its volume and its ENI are free.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::figures::median_seconds;
use super::healing::AGENT_STARTED;
use super::{Figures, IMPATIENT, Run, chart};
use crate::harness::{BerthStatus, FaultKind, Lab};
use crate::spec::Address;

/// As a boot's event names them. The last also holds `serving`.
const PHASES: [&str; 5] = ["claim", "attach", "mount", "address", "etcd_start"];
const KUBE_AWS_POLL_SECONDS: u8 = 3;
const SETTLING_WRITES: usize = 200;

/// Prints the part of the script's variables that only a holder knows.
const WHAT_THE_HOLDER_HAS: &str = r#"
    mapfile -d '' etcd </proc/$(systemctl show --value --property=MainPID berth-etcd)/cmdline
    ETCD=${etcd[*]@Q} CERTIFICATES=$(tar -czC / run/berth/tls | base64 -w0)
    declare -p ETCD CERTIFICATES"#;

type Phases = [Duration; PHASES.len()];

pub fn run(run: &Run) -> Result<Figures> {
    ensure!(run.options.spec.cluster.address == Address::Eni, "the script knows only --address eni");
    // A script writes no reports.
    let lab = run.setup().set("healing.fencing", "false").up();
    let (mut agent, mut floor, mut baseline) = (Vec::new(), Vec::new(), Vec::new());
    for number in 1..=run.runs {
        let status = lab.wait_healthy();
        // A leader's death would cost an election to the first of the three alone.
        let followers = status.followers();
        let berth = *followers.iter().cycle().nth(number).context("there is no follower to replace")?;
        let writer = lab.writer_with(IMPATIENT);
        let known = variables(&lab, berth, &run.options.spec.cloud.region)?;
        lab.suspend_launches(None);
        // The leader's streams to a dead member hold up its successor, so each of the three must find them open.
        writer.wait_for_more(SETTLING_WRITES);
        floor.push(by_script(&lab, berth, &format!("{known} POLL=0"))?);
        writer.wait_for_more(SETTLING_WRITES);
        baseline.push(by_script(&lab, berth, &format!("{known} POLL={KUBE_AWS_POLL_SECONDS}"))?);
        writer.wait_for_more(SETTLING_WRITES);
        agent.push(by_agent(&lab, berth)?);
        lab.wait_healthy();
        writer.finish();
        let [agent, floor, baseline] = [&agent, &floor, &baseline].map(|runs| totals(runs)[number - 1].as_secs_f64());
        eprintln!("{} {number}/{}: {agent:.3} s, floor {floor:.3} s, baseline {baseline:.3} s", run.name, run.runs);
    }
    if let Some(path) = &run.options.chart {
        let bars = [("Berth", &agent), ("The floor", &floor), ("A model of kube-aws", &baseline)];
        let svg = chart::stacked_bars(&PHASES, &bars.map(|(name, runs)| (name, means(runs))));
        std::fs::write(path, svg).with_context(|| format!("writing {}", path.display()))?;
    }
    let least_floor = totals(&floor).into_iter().min().unwrap_or_default();
    let [median, floor, baseline] = [&agent, &floor, &baseline].map(|runs| median_seconds(&totals(runs)));
    Ok(Figures::of(totals(&agent))
        .with("floor_seconds", floor)
        .with("least_floor_seconds", least_floor.as_secs_f64())
        .with("kube_aws_model_seconds", baseline)
        .with("seconds_over_the_floor", median - floor)
        .with("times_the_floor", median / floor))
}

fn totals(runs: &[Phases]) -> Vec<Duration> {
    runs.iter().map(|phases| phases.iter().sum()).collect()
}

/// Unlike medians, they add up to the whole.
fn means(runs: &[Phases]) -> Vec<f64> {
    let mean = |phase: usize| runs.iter().map(|phases| phases[phase].as_secs_f64()).sum::<f64>() / runs.len() as f64;
    (0..PHASES.len()).map(mean).collect()
}

fn variables(lab: &Lab, berth: &BerthStatus, region: &str) -> Result<String> {
    let addresses = lab.world().addresses;
    let address = addresses.iter().find(|address| address.holder.as_deref() == Some(berth.instance()));
    let (address, volume) = address.zip(berth.volume.as_ref()).context("the holder lacks its ENI or its volume")?;
    let held = lab.on(berth.instance(), WHAT_THE_HOLDER_HAS).ok();
    Ok(format!("{held}\nVOLUME={volume} INTERFACE={} ADDRESS={} REGION={region}", address.id, address.ip))
}

/// Returns the instance that held it.
fn free(lab: &Lab, berth: &BerthStatus) -> Result<String> {
    let holder = lab.holder(&berth.name).context("the berth has no holder")?;
    lab.fault(FaultKind::PowerOff, &[&holder]);
    lab.wait_until("the volume and the ENI to be free", || {
        let world = lab.world();
        let (volumes, addresses) =
            (world.volumes.iter().map(|it| &it.holder), world.addresses.iter().map(|it| &it.holder));
        volumes.chain(addresses).flatten().all(|other| *other != holder)
    });
    Ok(holder)
}

fn by_script(lab: &Lab, berth: &BerthStatus, variables: &str) -> Result<Phases> {
    free(lab, berth)?;
    let user_data = format!("#!/bin/bash\n{variables}\n{}", include_str!("scripted.sh"));
    let instance = lab.launch_in(berth.zone.as_deref().context("the berth has no zone")?, &user_data);
    let served = lab.first_read_through(berth.endpoint());
    let passed = |mark: &str| lab.wait_for_log(&instance, &format!("the script has passed: {mark}")).time;
    Ok(between(passed("start"), PHASES.map(|phase| (phase != PHASES[4]).then(|| passed(phase))), served))
}

fn by_agent(lab: &Lab, berth: &BerthStatus) -> Result<Phases> {
    let old = free(lab, berth)?;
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
