//! For how long a planned replacement has a follower out, with a watch open on it. The floor and the model of kube-aws
//! hand the same berth over in the same run.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::figures::median_seconds;
use super::scripted::{self, SETTLING_WRITES, Schedule, Script};
use super::{Figures, IMPATIENT, Run};
use crate::harness::{BerthStatus, FaultKind, Lab, Order};

const ETCD_STOPS: &str = "received signal; shutting down";

pub fn run(run: &Run) -> Result<Figures> {
    let lab = scripted::lab_for(run)?;
    let (mut agent, mut floor, mut baseline, mut bare) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for number in 1..=run.runs {
        let (berth, writer) = (&scripted::follower(&lab, number)?, lab.writer_with(IMPATIENT));
        writer.wait_for_more(SETTLING_WRITES);
        agent.push(by_agent(&lab, berth)?);

        lab.wait_healthy();
        let script = Script::for_berth(&lab, berth, run)?;
        lab.suspend_launches(None);
        lab.on(&berth.name, "systemctl disable --now berth").ok();
        for (schedule, runs) in [(Schedule::Floor, &mut floor), (Schedule::KubeAws, &mut baseline)] {
            writer.wait_for_more(SETTLING_WRITES);
            let (old, new) = (scripted::holder(&lab, berth)?, script.launch(schedule)?);
            script.passed(&new, "claim");
            let stopped = script.leave(&old)?;
            let out = span(stopped, lab.first_read_through(berth.endpoint()));
            runs.push(out);
            if matches!(schedule, Schedule::Floor) {
                bare.push(out.saturating_sub(span(script.passed(&new, "mount"), script.passed(&new, "address"))));
            }
            lab.fault(FaultKind::PowerOff, &[&old]);
        }
        scripted::free(&lab, berth)?;
        lab.resume_launches(None);
        lab.first_read_through(berth.endpoint());
        lab.wait_healthy();
        writer.finish();
        run.tell_beside(number, [&agent, &floor, &baseline].map(|runs| runs[number - 1]));
    }
    let (own, bare) = (median_seconds(&agent), median_seconds(&bare));
    Ok(Figures::beside(agent, &floor, Some(&baseline))
        .with("floor_without_the_eni_seconds", bare)
        .with("times_the_floor_without_the_eni", own / bare))
}

fn span(from: Timestamp, until: Timestamp) -> Duration {
    until.duration_since(from).unsigned_abs()
}

fn by_agent(lab: &Lab, berth: &BerthStatus) -> Result<Duration> {
    let old = scripted::holder(lab, berth)?;
    let served = std::thread::scope(|scope| {
        let (opened, is_open) = std::sync::mpsc::channel();
        // It ends with the member, and so tells when a read can no longer go through the old one.
        let watching = scope.spawn(move || {
            lab.with_etcd(berth.endpoint(), lab.patience, async move |client| {
                let mut watch = client.watch("/bench/nobody-writes-this", None).await?;
                let _ = opened.send(());
                while let Ok(Some(_)) = watch.message().await {}
                Ok(())
            })
        });
        is_open.recv().context("the watch did not open")?;
        lab.order(Order::TerminateInGroup(vec![old.clone()]));
        watching.join().ok().context("the watch failed")??;
        anyhow::Ok(lab.first_read_through(berth.endpoint()))
    })?;
    Ok(span(lab.wait_for_log(&old, ETCD_STOPS).time, served))
}
