//! What an agent takes while nothing happens. Each member in each run is one sample.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::figures::{mebibytes, median, worst};
use super::{Figures, Run};
use crate::harness::Lab;

/// One round of an agent's slowest looks at AWS.
const SPAN_SECONDS: u64 = 120;
/// For the signals of the stack's creation to end.
const SETTLING: Duration = Duration::from_secs(20);

/// Prints the agent's resident KiB, those of them that no file backs, and the milliseconds of CPU that it and its ended children have had.
const GAUGE: &str = r#"cd /proc/$(systemctl show --value --property=MainPID berth)
    awk '/^(VmRSS|RssAnon)/ { print $2 }' status
    awk -v hz="$(getconf CLK_TCK)" '{ print int(($14 + $15 + $16 + $17) * 1000 / hz) }' stat"#;

struct Reading {
    at: Timestamp,
    resident_bytes: u64,
    own_bytes: u64,
    cpu: Duration,
}

fn read(lab: &Lab, instance: &str) -> Result<Reading> {
    let said = lab.on(instance, GAUGE).ok();
    let numbers = said.lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    let [resident, own, millis] = numbers.try_into().ok().with_context(|| format!("{instance} said {said:?}"))?;
    let cpu = Duration::from_millis(millis);
    Ok(Reading { at: Timestamp::now(), resident_bytes: resident << 10, own_bytes: own << 10, cpu })
}

pub fn run(run: &Run) -> Result<Figures> {
    let lab = run.setup().up();
    // A new cluster is proven at once, and then not for hours.
    lab.berth(&["backup", "verify"]).ok();
    std::thread::sleep(SETTLING.mul_f64(run.options.scale));
    let instances = Vec::from_iter(lab.wait_healthy().berths.iter().map(|berth| berth.instance().to_owned()));
    let read_all = || instances.iter().map(|instance| read(&lab, instance)).collect::<Result<Vec<_>>>();

    let (mut memory, mut own_memory, mut cpu, mut calls) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for number in 1..=run.runs {
        let before = read_all()?;
        std::thread::sleep(Duration::from_secs(run.scaled(SPAN_SECONDS)));
        let (after, mut made) = (read_all()?, lab.calls());
        made.retain(|call| ["ec2", "autoscaling"].contains(&call.service.as_str()));
        for (instance, (first, last)) in instances.iter().zip(before.iter().zip(&after)) {
            let seconds = last.at.duration_since(first.at).as_secs_f64();
            let own = made.iter().filter(|call| call.instance.as_ref() == Some(instance));
            let used = last.cpu.checked_sub(first.cpu).context("the agent restarted")?;
            memory.push(mebibytes(last.resident_bytes));
            own_memory.push(mebibytes(last.own_bytes));
            cpu.push(100.0 * used.as_secs_f64() / seconds);
            calls.push(60.0 * own.filter(|call| (first.at..last.at).contains(&call.time)).count() as f64 / seconds);
        }
        eprintln!("{} {number}/{}", run.name, run.runs);
    }
    Ok(Figures::default()
        .with("median_resident_mib", median(&memory))
        .with("worst_resident_mib", worst(&memory))
        .with("median_own_mib", median(&own_memory))
        .with("median_core_percent", median(&cpu))
        .with("worst_core_percent", worst(&cpu))
        .with("median_calls_per_minute", median(&calls))
        .with("worst_calls_per_minute", worst(&calls)))
}
